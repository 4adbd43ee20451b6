"""Index in time that no call wants, with a way back to an ordinary share of the processor.

However nice a thread is, a call that arrives on its core waits for the rest of its time slice. A thread of Linux's idle
class gives way at once, but on a busy core it all but stops, perhaps while it holds the index lock and its process's
interpreter lock. So another process watches it, and it enters that class only where it has the right to leave again.
"""

import contextlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from playhead.spool.reader import segments

_LEAST_SHARE = 0.03
"""A thread that wants a core and gets less of one than this is starving. One tireless caller leaves it about 0.1."""
_MOST_SPOOL_BYTES = 256 << 20


def use_idle_time() -> None:
    """Put the calling thread in the idle class, if it may leave it again. Threads that it starts later inherit that."""
    with ThreadPoolExecutor(1) as trial:
        may_leave = trial.submit(lambda: set_idle(0, is_idle=True) and set_idle(0, is_idle=False)).result()
    if may_leave:
        set_idle(0, is_idle=True)


def set_idle(thread: int, *, is_idle: bool) -> bool:
    """Move a thread into the idle class or out of it, and return whether it moved. A process's id is its main thread's.

    A thread that the user has put in any other class stays there.
    """
    if sys.platform == "linux":
        old, new = (os.SCHED_OTHER, os.SCHED_IDLE) if is_idle else (os.SCHED_IDLE, os.SCHED_OTHER)
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(thread) == old:
                os.sched_setscheduler(thread, new, os.sched_param(0))
                return True
    return False


class _Sample(NamedTuple):
    at: float
    cpu_s: float
    is_runnable: bool


class StarvationWatch:
    """Takes a process's main thread out of the idle class when it starves or falls far behind, until it next rests."""

    def __init__(self, process: int, spool: Path) -> None:
        self._process, self._spool = process, spool
        self._last = _Sample(time.monotonic(), 0, is_runnable=False)
        self._is_raised = False

    def check(self) -> None:
        """Compare the thread with how it was at the last check, which should be under a second ago."""
        try:
            last, now = self._last, self._take_sample()
            is_far_behind = now.is_runnable and sum(each.size for each in segments(self._spool)) > _MOST_SPOOL_BYTES
        except OSError:  # Nothing tells how it is doing.
            set_idle(self._process, is_idle=False)
            return
        self._last, ran_little = now, now.cpu_s - last.cpu_s < _LEAST_SHARE * (now.at - last.at)
        if not self._is_raised:
            if is_far_behind or (ran_little and last.is_runnable and now.is_runnable):
                self._is_raised = set_idle(self._process, is_idle=False)
        elif ran_little and not (last.is_runnable or now.is_runnable):
            self._is_raised = not set_idle(self._process, is_idle=True)

    def _take_sample(self) -> _Sample:
        fields = Path(f"/proc/{self._process}/task/{self._process}/stat").read_bytes().rpartition(b")")[2].split()
        cpu_s = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return _Sample(time.monotonic(), cpu_s, is_runnable=fields[0] == b"R")

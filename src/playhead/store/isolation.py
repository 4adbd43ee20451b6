"""Keeps one bad call from stopping the indexer.

A batch that fails, hangs or keeps crashing its process is committed again one call at a time, to find the cause.
"""

import contextlib
import faulthandler
import signal
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from playhead.db.database import name_value_error
from playhead.errors import PlayheadError, StoreError
from playhead.exchange import Exchange, blank_exchange
from playhead.wire import DEFAULT_API

_MAX_CRASHES = 3
"""A process may be killed for any reason, so a call is blamed only after several crashes while storing it."""
_CPU_S = 10
_CPU_S_PER_MB = 2
"""A batch that takes more processor time than these allow has hung. Waiting for a lock or a service takes none."""

_PROBE = blank_exchange(DEFAULT_API.name, "probe")

Commit = Callable[..., set[str]]
"""Stores a batch and returns the new ids. With `probe`, it ends by raising `ProbeRollback`."""

_ends_when_hung = False


class _Hung(BaseException):
    """Raised in a commit that has hung. It is no `Exception`, so that nothing takes it for a fault in one call."""


class _StoreAttempt(NamedTuple):
    """One try at storing something, with the file that counts the crashes of earlier tries."""

    crash_file: BinaryIO | None
    keeps_crashing: bool


class ProbeRollback(Exception):
    """Undoes a transaction that has shown that the store works."""


class Unstorable(StoreError):
    """Some exchanges of a batch can never be stored as they are. The others were stored."""

    def __init__(self, exchanges: Sequence[Exchange], reasons: Sequence[str]) -> None:
        self.exchanges = exchanges
        named = ", ".join(f"{each.id} ({reason})" for each, reason in zip(exchanges, reasons, strict=True))
        super().__init__(f"These calls could not be stored, though the others were: {named}.")


def end_process_when_hung() -> None:
    """Let a hang that cannot be interrupted end this process. It is for a server's process, which is started again."""
    global _ends_when_hung
    _ends_when_hung = True


def commit_isolating(
    batch: Sequence[Exchange], folder: Path, commit: Commit, finish: Commit | None = None, *, extra_s: float = 0
) -> set[str]:
    """Commit the batch whole or, if its contents are at fault, one exchange at a time. Needs the index lock.

    `finish` is a `commit` that also notes the batch as done. `folder` counts the attempts that crashed their process.
    `extra_s` is the time that evaluators may take over one exchange. A fault of the store itself is raised as it is.
    """
    finish = finish or commit
    if not batch:
        return finish(batch)
    stored: set[str] = set()
    refused, reasons = [], []
    with _count_attempt(folder, f"batch {batch[0].id}") as whole, contextlib.ExitStack() as kept_open:
        if isinstance(result := _try_commit(finish, batch, whole, extra_s), set):
            return result
        for exchange in batch:
            with contextlib.ExitStack() as stack:
                attempt = stack.enter_context(_count_attempt(folder, exchange.id))
                result = _try_commit(commit, [exchange], attempt, extra_s)
                if attempt.keeps_crashing:  # Its count must survive a crash on a later exchange.
                    kept_open.push(stack.pop_all())
            if isinstance(result, set):
                stored |= result
            else:
                refused.append(exchange)
                reasons.append(result)
    if refused:
        # A store that refuses everything is itself at fault, and the exchanges wait until it is repaired.
        with contextlib.suppress(ProbeRollback):
            commit([_PROBE], probe=True)
        raise Unstorable(refused, reasons)
    return stored | finish([])


def _try_commit(commit: Commit, batch: Sequence[Exchange], attempt: _StoreAttempt, extra_s: float) -> set[str] | str:
    """Return the new ids, or the kind of error that the batch caused. The error's own words could quote a request."""
    if attempt.keeps_crashing:
        return "it kept killing or hanging the indexer"
    size = sum(len(each.request) + len(each.response) + len(each.asked.body if each.asked else b"") for each in batch)
    limit_s = _CPU_S + _CPU_S_PER_MB * size / 1e6 + extra_s
    try:
        with _ending_after(2 * limit_s, attempt.crash_file), _interrupting_after(limit_s):
            return commit(batch)
    except _Hung:
        return "it hung the indexer"
    except MemoryError:
        return "there was not enough memory for it"
    except (OSError, ImportError):
        raise
    except PlayheadError as error:
        if (name := name_value_error(error)) is None:
            raise
        return name
    except Exception as error:
        return type(error).__name__


@contextlib.contextmanager
def _interrupting_after(cpu_s: float) -> Iterator[None]:
    """Raise `_Hung` in the block. Only the main thread runs signal handlers, and Windows has no such timer."""
    is_main = threading.current_thread() is threading.main_thread()
    if sys.platform == "win32" or not is_main or signal.getsignal(signal.SIGVTALRM) != signal.SIG_DFL:
        yield
        return
    deadline = time.thread_time() + cpu_s

    def check(*_: object) -> None:
        if time.thread_time() > deadline:  # The timer counts the other threads too.
            raise _Hung

    signal.signal(signal.SIGVTALRM, check)
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_s, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)


@contextlib.contextmanager
def _ending_after(cpu_s: float, crash_file: BinaryIO | None) -> Iterator[None]:
    """Have the system end a server's process, even inside C code or on another thread.

    The traceback goes to the crash file, where its length counts as enough crashes.
    """
    if sys.platform == "win32" or not _ends_when_hung or crash_file is None:
        yield
        return
    faulthandler.register(signal.SIGPROF, crash_file, all_threads=False, chain=True)
    signal.setitimer(signal.ITIMER_PROF, cpu_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.unregister(signal.SIGPROF)


@contextlib.contextmanager
def _count_attempt(folder: Path, name: str) -> Iterator[_StoreAttempt]:
    """Count the attempts of this name that never ended. Each adds a byte to a file that only a crash leaves."""
    path, crash_file, crashes = folder / f"attempt-{zlib.crc32(name.encode()):08x}", None, 0
    with contextlib.ExitStack() as stack:
        stack.callback(path.unlink, missing_ok=True)
        with contextlib.suppress(OSError):  # A full disk is for the commit to report.
            crash_file = stack.enter_context(path.open("ab", buffering=0))
            crashes = crash_file.tell()
            crash_file.write(b".")
        yield _StoreAttempt(crash_file, crashes >= _MAX_CRASHES)

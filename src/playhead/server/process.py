"""Tune memory, limits and priority in a process that exists to serve. A host program is left alone."""

import contextlib
import gc
import os
import sys
import threading

from playhead.server.priority import set_idle
from playhead.telemetry.logs import start_logging


def collect_garbage_rarely(every: int = 5_000) -> None:
    """Collect garbage less often than Python's every 700 objects, since calls make many objects and few cycles."""
    gc.freeze()
    gc.set_threshold(every)


def reuse_memory() -> None:
    """Free one large block, after which glibc keeps such blocks for the next call and need not fault them in again."""
    bytes(2 << 20)


def give_back_memory() -> None:
    """Return freed memory to the system. glibc otherwise keeps whatever lies below the top of its heap."""
    if sys.platform == "linux":
        import ctypes

        with contextlib.suppress(AttributeError):  # musl has no such call, and no need of it.
            ctypes.CDLL(None).malloc_trim(0)


def allow_many_connections() -> None:
    """Raise the limit on open files. Each stream takes two sockets, and many systems allow 256 or 1,024 by default."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def become_child() -> threading.Event:
    """Lower this process's priority, and return an event that is set when its parent ends and standard input closes."""
    start_logging()
    if sys.platform != "win32":
        os.nice(5)
    stop = threading.Event()

    def await_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        set_idle(os.getpid(), is_idle=False)  # Nobody watches its last work.
        stop.set()

    threading.Thread(target=await_parent, daemon=True).start()
    return stop

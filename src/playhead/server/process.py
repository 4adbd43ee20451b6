"""Limits and habits of a process that exists to serve. A host program's own are left alone."""

import contextlib
import gc
import os
import sys
import threading

from playhead.telemetry.logs import start_logging


def collect_garbage_rarely(every: int = 5_000) -> None:
    """Calls make many objects and few cycles, so the default of a collection every 700 objects is mostly waste."""
    gc.freeze()
    gc.set_threshold(every)


def reuse_memory() -> None:
    """Free one large block, after which glibc keeps such blocks for the next call and need not fault them in again."""
    bytes(2 << 20)


def give_back_memory() -> None:
    """glibc keeps what is freed anywhere below the top of its heap, until it is asked for it."""
    if sys.platform == "linux":
        import ctypes

        with contextlib.suppress(AttributeError):  # musl has no such call, and no need of it.
            ctypes.CDLL(None).malloc_trim(0)


def allow_many_connections() -> None:
    """Each open stream takes two sockets, and many systems allow a process 256 or 1,024 by default."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def become_child() -> threading.Event:
    """Yield to the gateway. The event is set when standard input closes, which it does however the parent ends."""
    start_logging()
    if sys.platform != "win32":
        os.nice(5)
    stop = threading.Event()

    def await_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=await_parent, daemon=True).start()
    return stop

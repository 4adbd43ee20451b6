"""Keep one exchange that cannot be stored from holding up all those behind it."""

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

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from playhead.errors import PlayheadError, StoreError
from playhead.exchange import Exchange

_MOST_DEATHS = 3
"""A process may be killed for any reason, so it takes several deaths in one place to blame what it was storing."""
_CPU_S = 10
_CPU_S_PER_MB = 2
"""A batch that takes more processor time than these allow has hung. Waiting for a lock or a service takes none."""
_PAST_A_LIMIT = "54"
"""The class of PostgreSQL's errors for a value that is too large or too complex."""

_PLAIN = Exchange(id="rehearsal", started_us=0, api="openai-chat", provider="", base_url="", path="")

Commit = Callable[..., set[str]]
"""Stores a batch, and gives the new ids. With `rehearsal`, it ends by raising `TestRollback`."""


_ends_when_hung = False


class _Hung(BaseException):
    """No `except Exception` on the way may take this for a fault in reading one call."""


class _StoreAttempt(NamedTuple):
    tally: BinaryIO | None
    is_deadly: bool


class TestRollback(Exception):
    """Undoes a transaction that has shown that the store works."""


class Unstorable(StoreError):
    """Some exchanges of a batch can never be stored as they are. The others now are."""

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

    `finish` is a `commit` that also notes the batch as done. `folder` remembers the attempts that killed their process.
    `extra_s` is the time that evaluators may take over one exchange. A fault of the store itself is raised as it is.
    """
    finish = finish or commit
    if not batch:
        return finish(batch)
    stored: set[str] = set()
    refused, reasons = [], []
    with _attempt(folder, f"batch {batch[0].id}") as whole, contextlib.ExitStack() as blamed:
        if isinstance(result := _tried(finish, batch, whole, extra_s), set):
            return result
        for exchange in batch:
            with contextlib.ExitStack() as stack:
                attempt = stack.enter_context(_attempt(folder, exchange.id))
                result = _tried(commit, [exchange], attempt, extra_s)
                if attempt.is_deadly:  # Its tally must outlast a death over a later exchange.
                    blamed.push(stack.pop_all())
            if isinstance(result, set):
                stored |= result
            else:
                refused.append(exchange)
                reasons.append(result)
    if refused:
        # A store that refuses everything is itself at fault, and the exchanges wait until it is mended.
        with contextlib.suppress(TestRollback):
            commit([_PLAIN], rehearsal=True)
        raise Unstorable(refused, reasons)
    return stored | finish([])


def _tried(commit: Commit, batch: Sequence[Exchange], attempt: _StoreAttempt, extra_s: float) -> set[str] | str:
    """The new ids, or the kind of error that the batch caused. The error's own words could quote a request."""
    if attempt.is_deadly:
        return "it kept killing or hanging the indexer"
    size = sum(len(each.request) + len(each.response) + len(each.asked.body if each.asked else b"") for each in batch)
    limit_s = _CPU_S + _CPU_S_PER_MB * size / 1e6 + extra_s
    try:
        with _ending_after(2 * limit_s, attempt.tally), _interrupting_after(limit_s):
            return commit(batch)
    except _Hung:
        return "it hung the indexer"
    except MemoryError:
        return "there was not enough memory for it"
    except (OSError, ImportError):
        raise
    except PlayheadError as error:
        cause = error.__context__
        if not isinstance(cause, DBAPIError) or not _refuses_the_values(cause):
            raise
        return type(cause.orig).__name__
    except Exception as error:
        return type(error).__name__


def _refuses_the_values(error: DBAPIError) -> bool:
    state = getattr(error.orig, "sqlstate", None) or ""
    return isinstance(error, DataError | IntegrityError) or state.startswith(_PAST_A_LIMIT)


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
def _ending_after(cpu_s: float, tally: BinaryIO | None) -> Iterator[None]:
    """Have the system end a server's process, even inside C code or on another thread.

    The traceback goes to the tally, where its length counts as enough deaths.
    """
    if sys.platform == "win32" or not _ends_when_hung or tally is None:
        yield
        return
    faulthandler.register(signal.SIGPROF, tally, all_threads=False, chain=True)
    signal.setitimer(signal.ITIMER_PROF, cpu_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.unregister(signal.SIGPROF)


@contextlib.contextmanager
def _attempt(folder: Path, name: str) -> Iterator[_StoreAttempt]:
    """Whether too many attempts of this name never ended. Each adds a byte to a file that only a death leaves."""
    path, tally, deaths = folder / f"attempt-{zlib.crc32(name.encode()):08x}", None, 0
    with contextlib.ExitStack() as stack:
        stack.callback(path.unlink, missing_ok=True)
        with contextlib.suppress(OSError):  # A full disk is for the commit to report.
            tally = stack.enter_context(path.open("ab", buffering=0))
            deaths = tally.tell()
            tally.write(b".")
        yield _StoreAttempt(tally, deaths >= _MOST_DEATHS)

"""Keep one exchange that cannot be stored from holding up all those behind it."""

import contextlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from playhead.errors import PlayheadError, StoreError
from playhead.exchange import Exchange

_MOST_DEATHS = 3
"""A process may be killed for any reason, so it takes several deaths in one place to blame what it was storing."""
_PAST_A_LIMIT = "54"
"""The class of PostgreSQL's errors for a value that is too large or too complex."""

_PLAIN = Exchange(id="rehearsal", started_us=0, api="openai-chat", provider="", base_url="", path="")

Commit = Callable[..., set[str]]
"""Stores a batch, and gives the new ids. With `rehearsal`, it ends by raising `Rehearsed`."""


class Rehearsed(Exception):
    """Undoes a transaction that has shown that the store works."""


class Unstorable(StoreError):
    """Some exchanges of a batch can never be stored as they are. The others now are."""

    def __init__(self, exchanges: Sequence[Exchange], reasons: Sequence[str]) -> None:
        self.exchanges = exchanges
        named = ", ".join(f"{each.id} ({reason})" for each, reason in zip(exchanges, reasons, strict=True))
        super().__init__(f"These calls could not be stored, though the others were: {named}.")


def commit_isolating(batch: Sequence[Exchange], folder: Path, commit: Commit, finish: Commit | None = None) -> set[str]:
    """Commit the batch whole or, if its contents are at fault, one exchange at a time. Needs the index lock.

    `finish` is a `commit` that also notes the batch as done. `folder` remembers the attempts that killed their process.
    A fault of the store itself is raised as it is.
    """
    finish = finish or commit
    if not batch:
        return finish(batch)
    stored: set[str] = set()
    refused, reasons = [], []
    with _attempt(folder, f"batch {batch[0].id}") as is_deadly:
        if not is_deadly and isinstance(result := _tried(finish, batch), set):
            return result
        for exchange in batch:
            with _attempt(folder, exchange.id) as is_deadly:
                result = "it kept killing the indexer" if is_deadly else _tried(commit, [exchange])
            if isinstance(result, set):
                stored |= result
            else:
                refused.append(exchange)
                reasons.append(result)
    if refused:
        # A store that refuses everything is itself at fault, and the exchanges wait until it is mended.
        with contextlib.suppress(Rehearsed):
            commit([_PLAIN], rehearsal=True)
        raise Unstorable(refused, reasons)
    return stored | finish([])


def _tried(commit: Commit, batch: Sequence[Exchange]) -> set[str] | str:
    """The new ids, or the kind of error that the batch caused. The error's own words could quote a request."""
    try:
        return commit(batch)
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
def _attempt(folder: Path, name: str) -> Iterator[bool]:
    """Whether too many attempts of this name never ended. Each adds a byte to a file that only a death leaves."""
    tally, deaths = folder / f"attempt-{zlib.crc32(name.encode()):08x}", 0
    with contextlib.suppress(OSError), tally.open("ab") as file:  # A full disk is for the commit to report.
        deaths = file.tell()
        file.write(b".")
    try:
        yield deaths >= _MOST_DEATHS
    finally:
        tally.unlink(missing_ok=True)

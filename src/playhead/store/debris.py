"""What deleted pieces have left behind. It is kept in the store, so that work which is cut short can be finished."""

import msgspec
from sqlalchemy import Connection

from playhead.store import notes

_NOTE = "debris"


class PendingCleanup(msgspec.Struct):
    last_piece: int = 0
    """The highest id of a deleted piece. Its words may still be indexed, so no new piece may have it."""
    pieces: int = 0
    """How many were deleted since the store was last compacted."""


def read_cleanup(connection: Connection) -> PendingCleanup:
    return msgspec.json.decode(notes.get(connection, _NOTE) or b"{}", type=PendingCleanup)


def write_cleanup(connection: Connection, debris: PendingCleanup) -> None:
    notes.put(connection, _NOTE, msgspec.json.encode(debris))

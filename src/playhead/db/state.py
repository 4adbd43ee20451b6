"""Small values that every process of a store shares, such as spool offsets and pending cleanup."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, delete, insert, select, update

from playhead.db.schema import notes, offsets, state
from playhead.db.sql import delete_rows, insert_rows, look_up

_OFFSETS = select(offsets)

_CLEANUP = "debris"


def get(connection: Connection, name: str) -> bytes | None:
    data: bytes | None = look_up(connection, notes.c.name, notes.c.data, [name]).get(name)
    return data


def get_by_prefix(connection: Connection, prefix: str) -> dict[str, bytes]:
    return dict(connection.execute(select(notes.c.name, notes.c.data).where(notes.c.name.startswith(prefix))).all())


def put(connection: Connection, name: str, data: bytes) -> None:
    connection.execute(delete(notes).where(notes.c.name == name))
    connection.execute(insert(notes).values(name=name, data=data))


def remove_if_unchanged(connection: Connection, name: str, data: bytes) -> None:
    connection.execute(delete(notes).where(notes.c.name == name, notes.c.data == data))


def read_offsets(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(_OFFSETS).all())


def write_offset(connection: Connection, segment: str, position: int) -> None:
    remove_offsets(connection, [segment])
    insert_rows(connection, offsets, [(segment, position)])


def remove_offsets(connection: Connection, segments: Collection[str]) -> None:
    delete_rows(connection, offsets.c.segment, segments)


def remove_offsets_before(connection: Connection, time_ns: int) -> None:
    """Remove the offsets of the segments that were begun before a moment. A segment's name starts with its time."""
    connection.execute(delete(offsets).where(offsets.c.segment < f"{time_ns:020}"))


class PendingCleanup(msgspec.Struct):
    """Tracks the deleted pieces that still need index cleanup and compaction."""

    last_piece: int = 0
    """The highest id of a deleted piece. Its words may still be indexed, so no new piece may have it."""
    pieces: int = 0
    """How many were deleted since the store was last compacted."""


def read_cleanup(connection: Connection) -> PendingCleanup:
    return msgspec.json.decode(get(connection, _CLEANUP) or b"{}", type=PendingCleanup)


def write_cleanup(connection: Connection, cleanup: PendingCleanup) -> None:
    put(connection, _CLEANUP, msgspec.json.encode(cleanup))


def invalidate_caches(connection: Connection) -> None:
    """Tell other processes that what they remember of links and pieces may be out of date."""
    connection.execute(update(state).values(generation=state.c.generation + 1))

"""How far each segment of the spool has been stored."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, select

from playhead.store.schema import offsets
from playhead.store.sql import delete_rows, insert_rows

_ALL = select(offsets)


def read_offsets(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(_ALL).all())


def write_offset(connection: Connection, segment: str, position: int) -> None:
    remove(connection, [segment])
    insert_rows(connection, offsets, [(segment, position)])


def remove(connection: Connection, segments: Collection[str]) -> None:
    delete_rows(connection, offsets.c.segment, segments)


def remove_older(connection: Connection, time_ns: int) -> None:
    """Of the segments begun before a moment, which is how their names start."""
    connection.execute(delete(offsets).where(offsets.c.segment < f"{time_ns:020}"))

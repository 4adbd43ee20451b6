"""How far each segment of the spool has been stored."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, insert, select

from playhead.store.schema import offsets
from playhead.store.sql import groups


def read(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(select(offsets.c.segment, offsets.c.position)).all())


def write(connection: Connection, segment: str, position: int) -> None:
    remove(connection, [segment])
    connection.execute(insert(offsets), {"segment": segment, "position": position})


def remove(connection: Connection, segments: Collection[str]) -> None:
    for group in groups(list(segments)):
        connection.execute(delete(offsets).where(offsets.c.segment.in_(group)))


def remove_older(connection: Connection, time_ns: int) -> None:
    """Of the segments begun before a moment, which is how their names start."""
    connection.execute(delete(offsets).where(offsets.c.segment < f"{time_ns:020}"))

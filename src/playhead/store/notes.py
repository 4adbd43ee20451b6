"""Small values by name, which every process that uses the store shares."""

from sqlalchemy import Connection, delete, insert, select

from playhead.store.schema import notes
from playhead.store.sql import look_up


def get(connection: Connection, name: str) -> bytes | None:
    data: bytes | None = look_up(connection, notes.c.name, notes.c.data, [name]).get(name)
    return data


def starting_with(connection: Connection, prefix: str) -> dict[str, bytes]:
    return dict(connection.execute(select(notes.c.name, notes.c.data).where(notes.c.name.startswith(prefix))).all())


def put(connection: Connection, name: str, data: bytes) -> None:
    connection.execute(delete(notes).where(notes.c.name == name))
    connection.execute(insert(notes).values(name=name, data=data))

"""The traits of calls that were withheld or forgotten, by which a span about one of them is recognised."""

from collections.abc import Collection, Iterable, Sequence

import msgspec
from sqlalchemy import Connection, func, select

from playhead.db.schema import records, withheld
from playhead.db.sql import insert_rows, look_up
from playhead.exchange import Traits

_decode = msgspec.msgpack.Decoder(Traits).decode


def add(connection: Connection, calls: Iterable[Traits]) -> list[Traits]:
    """Store those that are new, and return them."""
    by_id = {call.id: call for call in calls}
    known = find_stored_ids(connection, by_id)
    new = [call for id, call in by_id.items() if id not in known]
    insert_rows(connection, withheld, [(call.id, call.start, msgspec.msgpack.encode(call)) for call in new])
    return new


def find_stored_ids(connection: Connection, ids: Iterable[str]) -> set[str]:
    return set(look_up(connection, withheld.c.id, withheld.c.started, ids))


def read(connection: Connection, start: int, end: int) -> list[Traits]:
    """The traits of the calls that began between two times, in microseconds."""
    return [*map(_decode, connection.scalars(select(withheld.c.traits).where(withheld.c.started.between(start, end))))]


def read_latest(connection: Connection, limit: int) -> list[Traits]:
    query = select(withheld.c.traits).order_by(withheld.c.started.desc()).limit(limit)
    return [*map(_decode, connection.scalars(query))]


def find_overlapping(
    connection: Connection, formats: Collection[str], earliest: int, start: int, end: int
) -> Sequence[int]:
    """The records imported from these formats that ran between `start` and `end`, and began from `earliest` on."""
    began, ends = records.c.created, records.c.created + func.coalesce(records.c.latency, 0) * 1000
    query = select(records.c.seq).where(began.between(earliest, end), ends >= start, records.c.source.in_(formats))
    return connection.scalars(query).all()

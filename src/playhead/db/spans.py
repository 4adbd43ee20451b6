"""The spans of tools and retrievers. Each belongs to one record, or waits a while for one."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, select

from playhead.db.schema import exchanges, records, spans
from playhead.db.sql import delete_rows, groups, insert_rows, select_in, to_label
from playhead.exchange import Labels
from playhead.spans import ToolSpan

WAIT_S = 3600
"""How long a span is kept while no call is known to which it belongs."""

_decode = msgspec.msgpack.Decoder(tuple[ToolSpan, Labels]).decode


class StoredSpan(NamedTuple):
    """A span with its own labels. It is `settled` unless a call that begins later could suit it better."""

    span: ToolSpan
    labels: Labels
    received: int
    settled: bool = False
    is_fixed: bool = False
    """Whether it came with its record, as from an export."""


class NearbyCall(NamedTuple):
    """An application's call. Times are microseconds."""

    seq: int
    id: str
    started: int
    ended: int
    trace: str | None
    session: str | None
    user: str | None


_CALLS = (
    select(
        records.c.seq, exchanges.c.id, *[records.c[name] for name in ("created", "latency", *NearbyCall._fields[4:])]
    )
    .join(exchanges, exchanges.c.seq == records.c.seq)
    .where(records.c.kind == "call")
)
_STORED = select(spans.c.data, spans.c.received, spans.c.settled)


def put(connection: Connection, given: Sequence[StoredSpan]) -> None:
    """Store spans, each in place of any with its id."""
    remove(connection, [each.span.id for each in given])
    rows = [
        (
            span.id,
            span.record,
            labels.trace_id and to_label(labels.trace_id),
            None if is_fixed else span.started_us,
            span.marked or span.call_id is not None,
            settled,
            received,
            msgspec.msgpack.encode((span, labels)),
        )
        for span, labels, received, settled, is_fixed in given
    ]
    insert_rows(connection, spans, rows)


def remove(connection: Connection, ids: Iterable[str]) -> None:
    delete_rows(connection, spans.c.id, ids)


def is_empty(connection: Connection) -> bool:
    return connection.exec_driver_sql("SELECT 1 FROM spans LIMIT 1").first() is None


def find_stored_ids(connection: Connection, ids: Iterable[str]) -> set[str]:
    return {id for (id,) in select_in(connection, select(spans.c.id), spans.c.id, ids)}


def read(connection: Connection, record_ids: Iterable[str]) -> list[ToolSpan]:
    """The spans of these records, oldest first."""
    found = [_decode(data)[0] for (data,) in select_in(connection, select(spans.c.data), spans.c.record, record_ids)]
    return sorted(found, key=lambda span: (span.started_us, span.id))


def load(connection: Connection, ids: Iterable[str]) -> list[StoredSpan]:
    return [StoredSpan(*_decode(data), *rest) for data, *rest in select_in(connection, _STORED, spans.c.id, ids)]


def scan(connection: Connection) -> Iterator[tuple[ToolSpan, Labels]]:
    """Every span, with its labels."""
    for group in groups(connection.scalars(select(spans.c.id)).all()):
        yield from (each[:2] for each in load(connection, group))


def find_movable(connection: Connection, traces: Collection[str], first: int, last: int, reach: int) -> set[str]:
    """The spans that may belong to new calls, which are on these traces and began from `first` to `last`."""
    query = select(spans.c.id).where(spans.c.started.is_not(None), ~spans.c.settled | (spans.c.started >= first))
    near = query.where(spans.c.started.between(first - reach, last + reach), spans.c.by_content)
    on_traces = select_in(connection, query, spans.c.trace, map(to_label, traces))
    return {*connection.scalars(near), *(id for (id,) in on_traces)}


def list_traces(connection: Connection, start: int, end: int) -> dict[str, str | None]:
    """The trace of each span that began between two times."""
    return dict(connection.execute(select(spans.c.id, spans.c.trace).where(spans.c.started.between(start, end))).all())


def find_calls_on(connection: Connection, trace: str) -> list[NearbyCall]:
    """The calls on a trace, oldest first."""
    query = _CALLS.where(records.c.trace == to_label(trace)).order_by(records.c.created)
    return [_make_call(*row) for row in connection.execute(query)]


def find_calls_near(connection: Connection, moment: int, reach: int, limit: int) -> list[NearbyCall]:
    """At most `limit` calls on each side of a moment, and within `reach` of it, oldest first."""
    created = records.c.created
    before = _CALLS.where(created.between(moment - reach, moment)).order_by(created.desc()).limit(limit)
    after = _CALLS.where(created.between(moment + 1, moment + reach)).order_by(created).limit(limit)
    return [_make_call(*row) for row in (*connection.execute(before).all()[::-1], *connection.execute(after))]


def _make_call(
    seq: int, id: str, created: int, latency: float | None, trace: str | None, session: str | None, user: str | None
) -> NearbyCall:
    return NearbyCall(seq, id, created, created + round((latency or 0) * 1000), trace, session, user)


def find_live_records(connection: Connection, ids: Iterable[str]) -> set[str]:
    return {id for (id,) in select_in(connection, select(exchanges.c.id), exchanges.c.id, ids)}


def erase_of(connection: Connection, seqs: Sequence[int], *, whole_traces: bool) -> None:
    """Remove the spans of records that are about to be erased, and perhaps all the others on their traces."""
    connection.execute(delete(spans).where(spans.c.record.in_(select(exchanges.c.id).where(exchanges.c.seq.in_(seqs)))))
    if whole_traces:
        connection.execute(
            delete(spans).where(spans.c.trace.in_(select(records.c.trace).where(records.c.seq.in_(seqs))))
        )


def expire(connection: Connection, wait_s: float = WAIT_S) -> None:
    """Remove the spans that have waited in vain for a call."""
    connection.execute(delete(spans).where(spans.c.record.is_(None), spans.c.received <= time.time() - wait_s))


def copy(old: Connection, new: Connection) -> None:
    """Copy the spans whose records the target has."""
    for ids in groups(old.scalars(select(spans.c.id).where(spans.c.record.is_not(None))).all()):
        rows = old.execute(select(spans).where(spans.c.id.in_(ids))).all()
        live, known = find_live_records(new, [row.record for row in rows]), find_stored_ids(new, ids)
        insert_rows(new, spans, [tuple(row) for row in rows if row.record in live and row.id not in known])

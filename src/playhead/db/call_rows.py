"""The few figures of each call that triage needs, read without its summary."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, cast, func, select, true

from playhead.db.schema import NUMBERS, records, steps

_BUCKETS = 1_000_003
_MULTIPLIER = 618_034
"""The golden share of `_BUCKETS`, which spreads consecutive numbers evenly."""


class TriageRow(NamedTuple):
    """`thread` is the number that the steps of a thread share."""

    seq: int
    thread: int
    is_final: bool
    created: int
    outcome: str
    user: str | None
    session: str | None
    tokens: int | None
    input_tokens: int | None
    latency: float | None


def read_rows(connection: Connection, condition: ColumnElement[bool], share: float = 1) -> Iterator[TriageRow]:
    """The calls that meet the condition, oldest first. A `share` below 1 takes that share of the threads, whole."""
    own, step = records.c, steps.alias()
    thread = func.coalesce(step.c.root, own.seq)
    query = select(own.seq, thread, func.coalesce(step.c.final, true()), own.created, own.outcome, own.user)
    query = query.add_columns(own.session, NUMBERS["tokens"], own.input_tokens, own.latency).where(condition)
    if share < 1:
        query = query.where(cast(thread, BigInteger) * _MULTIPLIER % _BUCKETS < int(share * _BUCKETS))
    query = query.select_from(records.outerjoin(step, step.c.seq == own.seq)).order_by(own.created, own.seq)
    return map(TriageRow._make, connection.execute(query.execution_options(yield_per=5000)))


def find_among(connection: Connection, condition: ColumnElement[bool], numbers: set[int]) -> tuple[list[int], int]:
    """Those of `numbers` that meet the condition, and how many records meet it in all."""
    found, total = list[int](), 0
    query = select(records.c.seq).where(condition).execution_options(yield_per=5000)
    for part in connection.scalars(query).partitions():
        found += filter(numbers.__contains__, part)
        total += len(part)
    return found, total

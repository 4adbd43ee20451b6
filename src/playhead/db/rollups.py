"""Running totals of plain calls, by period and `RollupKey`. They remain after the records are erased."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Column, Connection, delete, func, select
from sqlalchemy.sql.visitors import replacement_traverse

from playhead.db.feedback import OVERALL_VOTE
from playhead.db.filter_sql import where_listed, where_matching
from playhead.db.schema import PARTLY_SCORED, PENDING, records, rollups, scores
from playhead.db.sql import delete_rows, groups, insert_rows, look_up, select_in
from playhead.db.stats import RollupTotals, add_totals
from playhead.filters import Filter

MINUTE, HOUR, DAY = 60, 3600, 86_400
SECOND_US = 1_000_000
_ALL_TIME = 60 * 365 * DAY
"""So wide that the totals of all time take a row or two for each key."""
_WIDTHS = (MINUTE, 15 * MINUTE, HOUR, DAY, _ALL_TIME)
_FILTER_FIELDS = {"scenario", "prompt", "version", "provider", "model", "imported"}
_MEASURES = ("created", "outcome", "cost", "score", "latency", "input_tokens", "output_tokens", "estimated")
_AFTER_SEQ = records.c.keys()[1:]

_pick_kind = itemgetter(_AFTER_SEQ.index("kind"))
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(RollupTotals).decode


class RollupKey(NamedTuple):
    """What the calls of one rollup share."""

    scenario: str
    prompt: str | None
    version: str | None
    provider: str
    requested_model: str | None
    resolved_model: str | None
    served_model: str | None
    imported: bool = False

    @property
    def model(self) -> str | None:
        return self.resolved_model or self.served_model or self.requested_model


Cells = dict[tuple[int, RollupKey], RollupTotals]
"""Totals by the start of their period, in seconds, and their key."""

_KEY_COLUMNS = [rollups.c[name] for name in RollupKey._fields]
_CALL = [records.c[name] for name in (*RollupKey._fields, *_MEASURES)]
_pick_call = itemgetter(*[_AFTER_SEQ.index(column.name) for column in _CALL])


def add(connection: Connection, rows: Iterable[tuple[Any, ...]]) -> None:
    """Count new records, given as `records.make_row` makes them."""
    _apply(connection, _total_calls((_pick_call(row) for row in rows if _pick_kind(row) == "call"), MINUTE))


@contextlib.contextmanager
def track_changes(connection: Connection, numbers: Sequence[int]) -> Iterator[None]:
    """Update the totals with whatever the block changes in these records."""
    before = _read_calls(connection, numbers)
    yield
    # A row that was missing is being mended, and was counted when it first came.
    after = _read_calls(connection, list(before))
    changed = [seq for seq in after if after[seq] != before[seq]]
    change = _total_calls((after[seq] for seq in changed), MINUTE)
    for key, totals in _total_calls((before[seq] for seq in changed), MINUTE).items():
        add_totals(change, key, totals, -1)
    _apply(connection, change)


def rename(connection: Connection, scenarios: Iterable[str], name: str) -> None:
    """Count the calls of these scenarios under another name."""
    minutes: Cells = {}
    for group in groups(list(scenarios)):
        chosen = rollups.c.scenario.in_(group)
        query = select(rollups.c.start, rollups.c.tally, *_KEY_COLUMNS[1:])
        for start, data, *rest in connection.execute(query.where(chosen, rollups.c.width == MINUTE)):
            add_totals(minutes, (start, RollupKey(name, *rest)), _decode(data))
        connection.execute(delete(rollups).where(chosen))
    _apply(connection, minutes)


def read_time_span(connection: Connection) -> tuple[int, int] | None:
    """The start of the first minute with a call, and the end of the last."""
    first, last = (
        connection.scalar(select(end(rollups.c.start)).where(rollups.c.width == MINUTE)) for end in (func.min, func.max)
    )
    return None if first is None or last is None else (first, last + MINUTE)


def can_answer(filter: Filter) -> bool:
    return all(term.field in _FILTER_FIELDS for term in filter.terms)


def read(connection: Connection, filter: Filter, since: int, until: int, step: int) -> Cells:
    """The matching calls, for each `step`. A filter on what rollups do not hold has to read the records."""
    if not can_answer(filter):
        during = records.c.created.between(since * SECOND_US, until * SECOND_US - 1)
        calls = select(*_CALL, OVERALL_VOTE).where(during, where_listed(filter)).execution_options(yield_per=1000)
        return _total_calls(connection.execute(calls), step)
    query = select(rollups.c.start, rollups.c.tally, *_KEY_COLUMNS).where(
        rollups.c.width == max(width for width in _WIDTHS if step % width == 0),
        rollups.c.start.between(since, until - 1),
        replacement_traverse(where_matching(filter), {}, _to_rollup_column),
    )
    cells: Cells = {}
    for start, data, *labels in connection.execute(query):
        add_totals(cells, (start - start % step, RollupKey(*labels)), _decode(data))
    return cells


def read_with_partial_scores(connection: Connection, filter: Filter, since: int, until: int, step: int) -> Cells:
    """Like `read`, but a call to which an evaluator gave no score counts by its other scores.

    Otherwise a broken evaluator would silence an alert. A call that awaits a judge stays unscored, since the mean of
    its other scores is not comparable.
    """
    cells = read(connection, filter, since, until, step)
    partly_scored = select(*[records.c[name] for name in ("created", "partial_score", *RollupKey._fields)]).where(
        PARTLY_SCORED,
        records.c.created.between(since * SECOND_US, until * SECOND_US - 1),
        records.c.seq.not_in(select(scores.c.seq).where(PENDING)),
        where_listed(filter),
    )
    for created, score, *labels in connection.execute(partly_scored):
        if totals := cells.get((created // SECOND_US // step * step, RollupKey(*labels))):
            totals.add_score(score)
    return cells


def read_all_time(connection: Connection) -> dict[RollupKey, RollupTotals]:
    query = select(rollups.c.tally, *_KEY_COLUMNS).where(rollups.c.width == _ALL_TIME)
    totals: dict[RollupKey, RollupTotals] = {}
    for data, *labels in connection.execute(query):
        add_totals(totals, RollupKey(*labels), _decode(data))
    return totals


def _to_rollup_column(element: Any, **_: Any) -> Any:
    return rollups.c[element.name] if isinstance(element, Column) else None


def _read_calls(connection: Connection, numbers: Sequence[int]) -> dict[int, Sequence[Any]]:
    query = select(records.c.seq, *_CALL, OVERALL_VOTE).where(records.c.kind == "call")
    return {row[0]: row[1:] for row in select_in(connection, query, records.c.seq, numbers)}


def _total_calls(calls: Iterable[Sequence[Any]], step: int) -> Cells:
    sums: dict[tuple[int, Sequence[Any]], RollupTotals] = {}
    split = len(RollupKey._fields)
    for call in calls:
        created = call[split]
        key = (created // (step * SECOND_US) * step, call[:split])
        if (totals := sums.get(key)) is None:
            totals = sums[key] = RollupTotals(created, created)
        totals.count(*call[split:])
    return {(start, RollupKey(*labels)): totals for (start, labels), totals in sums.items()}


def _apply(connection: Connection, minutes: Cells) -> None:
    sums: dict[tuple[Any, ...], RollupTotals] = {}
    for (start, labels), totals in minutes.items():
        for width in _WIDTHS:
            add_totals(sums, (width, start - start % width, *labels), totals)
    keys = {blake2b(_encode(key), digest_size=16).digest(): key for key in sums}
    stored = look_up(connection, rollups.c.id, rollups.c.tally, keys)
    for id, data in stored.items():
        sums[keys[id]].absorb(_decode(data))
    delete_rows(connection, rollups.c.id, stored)
    rows = [(id, *key, _encode(sums[key])) for id, key in keys.items() if sums[key].calls > 0]
    insert_rows(connection, rollups, rows)

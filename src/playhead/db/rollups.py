"""Running totals of plain calls, by period and `RollupKey`. They remain after the records are erased.

Rows of negative width total the erased calls alone, so the difference is the total of the records that are kept.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Column, Connection, delete, false, func, or_, select
from sqlalchemy.sql.visitors import replacement_traverse

from playhead.db.database import Database
from playhead.db.feedback import OVERALL_VOTE
from playhead.db.filter_sql import Condition, where_listed, where_matching
from playhead.db.schema import PARTLY_SCORED, PENDING, records, rollups, scores
from playhead.db.sql import delete_rows, groups, insert_rows, look_up, select_in
from playhead.db.stats import RollupTotals, add_totals
from playhead.filters import Filter

MINUTE, HOUR, DAY = 60, 3600, 86_400
SECOND_US = 1_000_000
_ALL_TIME = 60 * 365 * DAY
"""So wide that the totals of all time take a row or two for each key."""
_WIDTHS = (MINUTE, 15 * MINUTE, HOUR, DAY, _ALL_TIME)
KEPT_WIDTHS = _WIDTHS[1:]
"""The widths at which erased calls are totalled too."""
_ERASED_WIDTHS = tuple(-width for width in KEPT_WIDTHS)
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


def total_rows(rows: Iterable[tuple[Any, ...]]) -> Cells:
    """Total new records, given as `records.make_row` makes them."""
    return _total_calls((_pick_call(row) for row in rows if _pick_kind(row) == "call"), MINUTE)


def add(connection: Connection, totals: Cells) -> None:
    _apply(connection, totals)


@contextlib.contextmanager
def track_changes(connection: Connection, numbers: Sequence[int]) -> Iterator[None]:
    """Update the totals with whatever the block changes in these records."""
    before = _read_calls(connection, numbers)
    yield
    # A row that was missing is being mended, and was counted when it first came.
    after = _read_calls(connection, list(before))
    changed = [seq for seq in after if after[seq] != before[seq]]
    change = _total_calls((after[seq] for seq in changed), MINUTE)
    _subtract(change, _total_calls((before[seq] for seq in changed), MINUTE))
    _apply(connection, change)


@contextlib.contextmanager
def track_erased(connection: Connection, numbers: Sequence[int], renamed: Mapping[str, str] = {}) -> Iterator[None]:
    """Count as erased whatever the block takes from these records, and no longer so whatever it gives back.

    `renamed` gives the new names of the scenarios that `rename` has taken out of the totals.
    """

    def total() -> Cells:
        calls = _read_calls(connection, numbers).values()
        return _total_calls(((renamed.get(name, name), *rest) for name, *rest in calls), KEPT_WIDTHS[0])

    change = total()
    yield
    _subtract(change, total())
    _apply(connection, change, _ERASED_WIDTHS)


def recount_erased(database: Database) -> None:
    """Count as erased whatever the totals hold and the records do not, such as what release 0.1.0 erased."""
    with database.reading() as connection:
        hours = connection.scalars(select(rollups.c.start).where(rollups.c.width.in_([HOUR, -HOUR])).distinct()).all()
    for hour in hours:
        since, until = hour * SECOND_US, (hour + HOUR) * SECOND_US
        with database.writing() as connection:
            change = read_kept(connection, Filter(), since, until, KEPT_WIDTHS[:1])
            _subtract(change, total_records(connection, _where_during(Filter(), since, until), KEPT_WIDTHS[0]))
            _apply(connection, {cell: each for cell, each in change.items() if not each.is_empty()}, _ERASED_WIDTHS)


def rename(connection: Connection, scenarios: Iterable[str], name: str) -> None:
    """Count the calls of these scenarios under another name."""
    names = list(scenarios)
    for widths in (_WIDTHS, _ERASED_WIDTHS):
        cells: Cells = {}
        for group in groups(names):
            chosen = rollups.c.scenario.in_(group)
            query = select(rollups.c.start, rollups.c.tally, *_KEY_COLUMNS[1:])
            for start, data, *rest in connection.execute(query.where(chosen, rollups.c.width == widths[0])):
                add_totals(cells, (start, RollupKey(name, *rest)), _decode(data))
            connection.execute(delete(rollups).where(chosen, rollups.c.width.in_(widths)))
        _apply(connection, cells, widths)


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
        return total_records(connection, _where_during(filter, since * SECOND_US, until * SECOND_US), step)
    query = select(rollups.c.start, rollups.c.tally, *_KEY_COLUMNS).where(
        rollups.c.width == max(width for width in _WIDTHS if step % width == 0),
        rollups.c.start.between(since, until - 1),
        replacement_traverse(where_matching(filter), {}, _to_rollup_column),
    )
    cells: Cells = {}
    for start, data, *labels in connection.execute(query):
        add_totals(cells, (start - start % step, RollupKey(*labels)), _decode(data))
    return cells


def read_kept(connection: Connection, filter: Filter, since_us: int, until_us: int, widths: Sequence[int]) -> Cells:
    """The matching calls that are not erased, in the widest periods that fit. `can_answer` must hold for the filter."""
    cells: Cells = {}
    gaps, periods = [(since_us, until_us)], []
    for width in reversed(widths):
        length, left = width * SECOND_US, []
        for start, end in gaps:
            first, last = -(-start // length), end // length
            if first < last:
                periods += [
                    (rollups.c.width == each) & rollups.c.start.between(first * width, last * width - 1)
                    for each in (width, -width)
                ]
            left += [(start, first * length), (last * length, end)] if first < last else [(start, end)]
        gaps = [(start, end) for start, end in left if start < end]
    for gap in gaps:
        cells |= total_records(connection, _where_during(filter, *gap), widths[0])
    query = select(rollups.c.width, rollups.c.start, rollups.c.tally, *_KEY_COLUMNS).where(
        or_(false(), *periods), replacement_traverse(where_matching(filter), {}, _to_rollup_column)
    )
    for width, start, data, *labels in connection.execute(query):
        add_totals(cells, (start, RollupKey(*labels)), _decode(data), 1 if width > 0 else -1)
    return cells


def total_records(connection: Connection, condition: Condition, step: int) -> Cells:
    """Total the records that meet a condition, for each `step`."""
    calls = select(*_CALL, OVERALL_VOTE).where(condition).execution_options(yield_per=1000)
    return _total_calls(connection.execute(calls), step)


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


def _where_during(filter: Filter, since_us: int, until_us: int) -> Condition:
    return records.c.created.between(since_us, until_us - 1) & where_listed(filter)


def _subtract(cells: Cells, others: Cells) -> None:
    for key, totals in others.items():
        add_totals(cells, key, totals, -1)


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


def _apply(connection: Connection, cells: Cells, widths: Sequence[int] = _WIDTHS) -> None:
    sums: dict[tuple[Any, ...], RollupTotals] = {}
    for width in widths:  # Each is a multiple of the one before, whose totals are fewer than the first ones.
        narrower, cells = cells, {}
        for (start, labels), totals in narrower.items():
            add_totals(cells, (start - start % abs(width), labels), totals)
        sums |= {(width, start, *labels): totals for (start, labels), totals in cells.items()}
    keys = {blake2b(_encode(key), digest_size=16).digest(): key for key in sums}
    stored = look_up(connection, rollups.c.id, rollups.c.tally, keys)
    for id, data in stored.items():
        sums[keys[id]].absorb(_decode(data))
    delete_rows(connection, rollups.c.id, stored)
    # A restored call may be derived otherwise than when it was erased, which leaves a difference but no call.
    kept = {key for key, each in sums.items() if (each.calls > 0 if key[0] > 0 else not each.is_empty())}
    rows = [(id, *key, _encode(sums[key])) for id, key in keys.items() if key in kept]
    insert_rows(connection, rollups, rows)

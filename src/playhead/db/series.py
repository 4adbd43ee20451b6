"""Figures over time, read from the rollups."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import Connection

from playhead.db import paging, records, rollups, sampling, schema
from playhead.db.filter_sql import where_listed
from playhead.db.rollups import DAY, HOUR, MINUTE, SECOND_US, Cells, RollupKey
from playhead.db.stats import RollupTotals, Totals, add_totals
from playhead.errors import PlayheadError
from playhead.filters import Filter, Term
from playhead.filters.parse import format_term

Aspect = Literal["prompt version", "model", "served model"]
Split = Literal["scenario", "model", "version"]
Range = Literal["1h", "24h", "7d", "30d", "all"]

_FORGOTTEN_AFTER = 30
"""A value that returns after this many calls without it counts as a change, as when a prompt is rolled back."""
_LENGTHS: dict[Range, int] = {"1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR)
_MAX_PERIODS = 120

_NAMED_GROUPS = 5
_MAX_MARKS = 50
_PERIODS_BEFORE = 12
"""The periods before the window that are also read, to know the earlier value of a change near its start."""


class SeriesChange(NamedTuple):
    at_us: int
    what: Aspect
    of: str
    before: str
    after: str


def find_changes(cells: Cells) -> list[SeriesChange]:
    """The changes of prompt version and model in these totals, oldest first."""
    histories: dict[tuple[Aspect, str], dict[int, dict[str, RollupTotals]]] = defaultdict(lambda: defaultdict(dict))
    for (start, key), tally in cells.items():
        # Without the latencies, which are slow to add and not needed.
        bare = RollupTotals(tally.first_us, tally.last_us, tally.calls)
        for what, of, value in _list_aspects(key):
            add_totals(histories[what, of][start], value, bare)
    return sorted(change for scope, periods in histories.items() for change in _find_changes_in(*scope, periods))


def _list_aspects(key: RollupKey) -> Iterator[tuple[Aspect, str, str]]:
    if key.prompt and key.version:
        yield "prompt version", key.prompt, key.version
    if key.model:
        model = f"{key.provider}/{key.model}"
        yield "model", key.scenario, model
        if key.served_model:
            yield "served model", model, key.served_model


def _find_changes_in(what: Aspect, of: str, periods: dict[int, dict[str, RollupTotals]]) -> Iterator[SeriesChange]:
    calls, seen_at = 0, dict[str, int]()
    usual: tuple[str, RollupTotals] | None = None
    ended_us: dict[str, int] = {}
    latest: SeriesChange | None = None
    ordered = [values for _, values in sorted(periods.items())]
    for place, values in enumerate(ordered, 1):
        for value, tally in sorted(values.items(), key=lambda item: item[1].first_us):
            if usual and value != usual[0]:
                follows = usual[1].last_us < tally.first_us and usual[0] in values
                leads = tally.calls == max(each.calls for each in values.values())
                if value in seen_at:
                    is_change = (follows or leads) and calls - seen_at[value] >= _FORGOTTEN_AFTER
                else:
                    # Values that run side by side from the start are a mixture.
                    is_change = follows or bool(seen_at)
                if is_change:
                    latest = SeriesChange(tally.first_us, what, of, usual[0], value)
                    yield latest
            if not usual or value == usual[0] or usual[1].last_us < tally.first_us:
                usual = value, tally
        calls += sum(tally.calls for tally in values.values())
        seen_at.update(dict.fromkeys(values, calls))
        ended_us.update({value: tally.last_us for value, tally in values.items()})
        # A marked change is marked again where it is undone, however soon, as after a failover.
        if (
            latest
            and (back := values.get(latest.before))
            and back.first_us > ended_us[latest.after]
            and _stays_away(latest.after, ordered[place : place + _FORGOTTEN_AFTER], back.calls)
        ):
            yield SeriesChange(back.first_us, what, of, latest.after, latest.before)
            latest = None


def _stays_away(value: str, later: Iterable[dict[str, RollupTotals]], calls: int) -> bool:
    """Whether a value that has been absent for `calls` calls stays absent for `_FORGOTTEN_AFTER` in all."""
    for values in later:
        if calls >= _FORGOTTEN_AFTER or value in values:
            break
        calls += sum(tally.calls for tally in values.values())
    return calls >= _FORGOTTEN_AFTER


def name_group(key: RollupKey, by: Split) -> str | None:
    if by == "version":
        return " ".join(filter(None, (key.prompt, key.version))) or None
    return key.model if by == "model" else key.scenario


def build_filter(members: Collection[RollupKey], others: Collection[RollupKey], by: Split) -> str | None:
    """A filter that selects the members and none of the others, if there is one. A call can match several models."""
    held = [set(_list_terms(key, by)) for key in members]
    shared, used = set.intersection(*held), set.union(*held)
    naming = [each for each in _list_name_terms(next(iter(members)), by) if each in shared]
    excluded: list[str] = []
    for terms in sorted({tuple(_list_terms(key, by)) for key in others}):
        if set(naming) <= set(terms) and not set(excluded) & set(terms):
            if not (distinct := [each for each in terms if each not in used]):
                return None
            excluded.append(distinct[0])
    return " ".join([*naming, *[f"not:{each}" for each in excluded]])


def _list_name_terms(key: RollupKey, by: Split) -> list[str]:
    names = {"prompt": key.prompt, "version": key.version} if by == "version" else {by: name_group(key, by)}
    return [format_term(field, name) for field, name in names.items() if name]


def _list_terms(key: RollupKey, by: Split) -> list[str]:
    """The filter terms that the key's calls match, the broadest first."""
    naming = _list_name_terms(key, by)
    aliases = (key.requested_model, key.served_model) if by == "model" else ()
    anything = [f"{each.partition(':')[0]}:*" for each in naming]
    return [*anything, *naming, *[format_term(by, name) for name in aliases if name]]


class Window(NamedTuple):
    """The time covered, in seconds. Both ends are multiples of `step`. `range` is None if they were given."""

    range: Range | None
    since: int
    until: int
    step: int


def choose_window(during: Range | tuple[datetime, datetime] | None, traffic: tuple[int, int]) -> Window:
    """The time to show: by default all the `traffic`, or 30 days if it is older than that and still goes on."""
    if isinstance(during, tuple):
        since, until = (moment.timestamp() for moment in during)
        if since >= until:
            raise PlayheadError("The range ends before it starts. Give a `since` that is earlier than `until`.")
        return _align(None, since, until)
    now, (first, last) = time.time(), traffic
    if first <= now:
        last = min(last, math.ceil(now))  # A call dated in the future would squeeze the others into one period.
    chosen: Range = during or ("30d" if first < now - _LENGTHS["30d"] < last else "all")
    if chosen == "all":
        return _align(chosen, min(first, last - HOUR), last)
    return _align(chosen, now - _LENGTHS[chosen], now)


def _align(range: Range | None, since: float, until: float) -> Window:
    # A step of slack, so that a range which was widened to whole periods keeps its step.
    least = (until - since) / (_MAX_PERIODS + 1)
    step = next((step for step in _STEPS if step >= least), math.ceil(least / DAY) * DAY)
    return Window(range, math.floor(since / step) * step, math.ceil(until / step) * step, step)


class SeriesLine(msgspec.Struct, frozen=True, kw_only=True):
    """One line of a chart: the figures of some calls over time. Latency percentiles are within about 2%."""

    name: str | None = None
    """None for calls that have no such value, and for a line of several groups."""
    groups: int
    filter: str | None
    """Added to the series' own filter, it selects these calls. None if no filter tells them from the rest."""
    total: Totals
    points: list[Totals | None]
    """One for each period; None where it had no call."""


class SeriesMark(msgspec.Struct, frozen=True, kw_only=True):
    """A change of prompt version or model. `of` is the prompt, the scenario or the model that it happened to."""

    at: datetime
    what: Aspect
    of: str
    before: str
    after: str
    record: str | None
    """The first record after it, unless that has been removed."""


class Series(msgspec.Struct, frozen=True, kw_only=True):
    """Figures for each period of `step_s` seconds from `since`."""

    recorded: bool
    """Whether the store has had any call at all."""
    range: Range | None
    since: datetime
    until: datetime
    step_s: int
    whole: SeriesLine
    lines: list[SeriesLine]
    """The busiest groups, then all the others as one."""
    marks: list[SeriesMark]
    lacks_pruned: bool = False
    """Whether the filter had to read the records, of which retention has removed some."""
    sampled_one_in: int = 1
    """Above 1, every figure is estimated from a random sample of one in so many calls, and there are no marks."""


def build_series(
    connection: Connection | None,
    filter: Filter,
    by: Split,
    during: Range | tuple[datetime, datetime] | None,
    *,
    exact: bool = False,
) -> Series:
    """Build the series for a filter. With no connection, it is that of an empty store."""
    traffic, now = rollups.read_time_span(connection) if connection else None, int(time.time())
    chosen, since, until, step = choose_window(during, traffic or (now, now))
    start = since - _PERIODS_BEFORE * step
    earlier, one_in = _read_cells(connection, filter, start, until, step, exact) if connection else ({}, 1)
    cells = {cell: tally for cell, tally in earlier.items() if cell[0] >= since}
    # A sample would put each change too late, and take a rare value for a new one.
    changes = find_changes(earlier) if one_in == 1 else []
    found = [change for change in changes if change.at_us >= since * SECOND_US][-_MAX_MARKS:]
    periods, split, keys = range(since, until, step), _split(cells, by), {key for _, key in cells}
    return Series(
        recorded=traffic is not None,
        range=chosen,
        since=datetime.fromtimestamp(since, UTC),
        until=datetime.fromtimestamp(until, UTC),
        step_s=step,
        whole=_build_line(cells, periods, keys, by, ""),
        lines=[
            _build_line(cells, periods, members, by, build_filter(members, keys - members, by)) for members in split
        ],
        marks=[_build_mark(connection, filter, change) for change in found if connection],
        sampled_one_in=one_in,
    )


def _read_cells(
    connection: Connection, filter: Filter, since: int, until: int, step: int, exact: bool
) -> tuple[Cells, int]:
    """The totals, and how many calls each one that was read stands for."""
    if rollups.can_answer(filter):
        return rollups.read(connection, filter, since, until, step), 1
    during = Filter((*filter.terms, Term("time", ">=", since * SECOND_US, below=until * SECOND_US)))
    condition, one_in = (
        (paging.where_indexed(connection, during), 1) if exact else sampling.choose_sample(connection, during)
    )
    cells: Cells = {}
    for cell, tally in rollups.total_records(connection, condition, step).items():
        add_totals(cells, cell, tally, one_in)
    return cells, one_in


def _split(cells: Cells, by: Split) -> list[set[RollupKey]]:
    calls, members = Counter[str | None](), dict[str | None, set[RollupKey]]()
    for (_, key), tally in cells.items():
        calls[name := name_group(key, by)] += tally.calls
        members.setdefault(name, set()).add(key)
    ranked = [members[name] for name in sorted(calls, key=lambda name: (-calls[name], name or ""))]
    rest = set[RollupKey]().union(*ranked[_NAMED_GROUPS:])
    return ranked[:_NAMED_GROUPS] + ([rest] if rest else [])


def _build_line(cells: Cells, periods: range, members: set[RollupKey], by: Split, filter: str | None) -> SeriesLine:
    total, tallies = RollupTotals(0, 0), dict[int, RollupTotals]()
    for (start, key), tally in cells.items():
        if key in members:
            add_totals(tallies, start, tally)
    for tally in tallies.values():
        total.absorb(tally)
    names = {name_group(key, by) for key in members}
    return SeriesLine(
        groups=len(names),
        name=names.pop() if len(names) == 1 else None,
        filter=filter,
        total=total.totals(),
        points=[tallies[start].totals() if start in tallies else None for start in periods],
    )


def _build_mark(connection: Connection, filter: Filter, change: SeriesChange) -> SeriesMark:
    first = records.find_newest(connection, where_listed(filter) & (schema.records.c.created == change.at_us), 1)
    return SeriesMark(
        at=datetime.fromtimestamp(change.at_us / SECOND_US, UTC),
        what=change.what,
        of=change.of,
        before=change.before,
        after=change.after,
        record=records.read_summary(connection, first[0].seq).id if first else None,
    )

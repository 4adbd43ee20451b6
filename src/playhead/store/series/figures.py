"""Totals for each period and group, with the marks between them."""

import time
from collections import Counter
from datetime import UTC, datetime
from itertools import chain

import msgspec
from sqlalchemy import Connection

from playhead.filters import Filter
from playhead.store import records, rollups, schema
from playhead.store.conditions import listed
from playhead.store.rollups import SECOND_US, Cells, RollupKey
from playhead.store.series.changes import Aspect, SeriesChange, changes
from playhead.store.series.splits import Split, filter_for, name_of
from playhead.store.series.window import Range, window
from playhead.store.statistics import Totals
from playhead.store.tallies import RollupTotals, gather

_NAMED_GROUPS = 5
_MAX_MARKS = 50
_PERIODS_BEFORE = 12
"""Read too, to know what a change near the start is a change from."""


class SeriesPoint(msgspec.Struct, frozen=True, kw_only=True):
    """The figures of some calls. Latency percentiles are within about 2%."""

    name: str | None = None
    """None for calls that have no such value, and for a line of several groups."""
    groups: int
    filter: str | None
    """Added to the series' own filter, it selects these calls. None if no filter tells them from the rest."""
    total: Totals
    points: list[Totals | None]
    """One for each period; None where it had no call."""


class SeriesMark(msgspec.Struct, frozen=True, kw_only=True):
    """A change of recipe. `of` is the prompt, the scenario or the model that it happened to."""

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
    whole: SeriesPoint
    lines: list[SeriesPoint]
    """The busiest groups, then all the others as one."""
    marks: list[SeriesMark]
    lacks_pruned: bool = False
    """Whether the filter had to read the records, of which retention has removed some."""


def series(
    connection: Connection | None, filter: Filter, by: Split, during: Range | tuple[datetime, datetime] | None
) -> Series:
    """With no connection, that of an empty store."""
    traffic, now = rollups.extent(connection) if connection else None, int(time.time())
    chosen, since, until, step = window(during, traffic or (now, now))
    earlier = rollups.read(connection, filter, since - _PERIODS_BEFORE * step, until, step) if connection else {}
    cells = {key: tally for key, tally in earlier.items() if key[0] >= since}
    found = [change for change in changes(earlier) if change.at_us >= since * SECOND_US][-_MAX_MARKS:]
    periods, split, recipes = range(since, until, step), _split(cells, by), {recipe for _, recipe in cells}
    return Series(
        recorded=traffic is not None,
        range=chosen,
        since=datetime.fromtimestamp(since, UTC),
        until=datetime.fromtimestamp(until, UTC),
        step_s=step,
        whole=_line(cells, periods, recipes, by, ""),
        lines=[_line(cells, periods, members, by, filter_for(members, recipes - members, by)) for members in split],
        marks=[_mark(connection, filter, change) for change in found if connection],
    )


def _split(cells: Cells, by: Split) -> list[set[RollupKey]]:
    calls, members = Counter[str | None](), dict[str | None, set[RollupKey]]()
    for (_, recipe), tally in cells.items():
        calls[name := name_of(recipe, by)] += tally.calls
        members.setdefault(name, set()).add(recipe)
    ranked = [members[name] for name in sorted(calls, key=lambda name: (-calls[name], name or ""))]
    rest = set(chain.from_iterable(ranked[_NAMED_GROUPS:]))
    return ranked[:_NAMED_GROUPS] + ([rest] if rest else [])


def _line(cells: Cells, periods: range, members: set[RollupKey], by: Split, filter: str | None) -> SeriesPoint:
    total, tallies = RollupTotals(0, 0), dict[int, RollupTotals]()
    for (start, recipe), tally in cells.items():
        if recipe in members:
            gather(tallies, start, tally)
    for tally in tallies.values():
        total.absorb(tally)
    names = {name_of(recipe, by) for recipe in members}
    return SeriesPoint(
        groups=len(names),
        name=names.pop() if len(names) == 1 else None,
        filter=filter,
        total=total.totals(),
        points=[tallies[start].totals() if start in tallies else None for start in periods],
    )


def _mark(connection: Connection, filter: Filter, change: SeriesChange) -> SeriesMark:
    first = records.newest(connection, listed(filter) & (schema.records.c.created == change.at_us), 1)
    return SeriesMark(
        at=datetime.fromtimestamp(change.at_us / SECOND_US, UTC),
        what=change.what,
        of=change.of,
        before=change.before,
        after=change.after,
        record=records.summary(connection, first[0].seq).id if first else None,
    )

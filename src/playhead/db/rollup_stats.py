"""`stats` of many calls, read from the rollups less the erased calls. All but the latency percentiles stay exact."""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from operator import attrgetter

from sqlalchemy import Connection, select

from playhead.db import paging, rollups, schema
from playhead.db.records import microseconds
from playhead.db.rollups import DAY, KEPT_WIDTHS, SECOND_US, RollupKey
from playhead.db.sql import look_up, read_max
from playhead.db.stats import RollupTotals, Stats, add_totals, rank_groups
from playhead.filters import Filter, Term
from playhead.filters.times import parse_zone

MOST_READ = 20_000
"""Up to this many calls are read one by one, which gives exact percentiles."""

_NAMES: dict[str, Callable[[RollupKey], str | None]] = {
    "model": lambda key: key.resolved_model or key.served_model,
    **{name: attrgetter(name) for name in ("scenario", "prompt", "version", "provider")},
}
_LAST_DAY = 2_932_000 * DAY
"""Shortly before the year 10000, which no date can hold."""


def read_stats(connection: Connection, filter: Filter, by: str, limit: int | None) -> Stats | None:
    """None if the calls are few, or if the filter or the grouping needs more than rollups hold."""
    timeless = Filter(tuple(term for term in filter.terms if term.field != "time"))
    times = [term for term in filter.terms if term.field == "time"]
    if by not in (*_NAMES, "day") or not rollups.can_answer(timeless) or any(term.negated for term in times):
        return None
    if read_max(connection, schema.records.c.seq) <= MOST_READ:
        return None
    zone = parse_zone(filter.zone) if filter.zone else UTC
    widths = _list_widths_within_days(connection, zone) if by == "day" else KEPT_WIDTHS
    if not widths or not (traffic := rollups.read_time_span(connection)):
        return None

    @lru_cache(maxsize=1)
    def name_day(start: int) -> str:
        return datetime.fromtimestamp(start, zone).date().isoformat()

    whole, groups, recipes = RollupTotals(0, 0), dict[str | None, RollupTotals](), dict[str | None, RollupKey]()
    cells = rollups.read_kept(connection, timeless, *_find_bounds(times, traffic, widths[-1]), widths)
    if any(tally.calls < 0 for tally in cells.values()):  # Only `reindex` mends such totals.
        return None
    for (start, key), tally in cells.items():
        if tally.calls:
            add_totals(groups, name := name_day(start) if by == "day" else _NAMES[by](key), tally)
            recipes[name] = key
    for tally in groups.values():
        whole.absorb(tally)
    if whole.calls <= MOST_READ:
        return None
    named = (
        tally.totals(_find_spelling(connection, recipes[name], name) if by == "model" and name else name)
        for name, tally in sorted(groups.items(), key=lambda item: item[0] or "")
    )
    return Stats(by=by, groups=rank_groups(named, by, limit), group_count=len(groups), total=whole.totals())


def _find_bounds(times: list[Term], traffic: tuple[int, int], widest: int) -> tuple[int, int]:
    """The first microsecond that the terms allow, and the one after the last. An open end suits the widest rollups."""
    since, until = traffic[0] // widest * widest * SECOND_US, (traffic[1] // widest + 1) * widest * SECOND_US
    for term in times:
        for op, moment in ((term.op, term.value), ("<", term.below)):
            if isinstance(moment, datetime) and op in (">=", ">", "="):
                since = max(since, microseconds(moment) + (op == ">"))
            if isinstance(moment, datetime) and op in ("<", "<=", "="):
                until = min(until, microseconds(moment) + (op != "<"))
    return since, until


def _list_widths_within_days(connection: Connection, zone: tzinfo | None) -> tuple[int, ...]:
    """The widths of the rollups that never reach across a midnight in this zone."""
    days = connection.scalars(select(schema.rollups.c.start).where(schema.rollups.c.width == DAY).distinct()).all()
    if not all(DAY < day < _LAST_DAY for day in days):
        return ()
    moments = (datetime.fromtimestamp(day + end, UTC).astimezone(zone) for day in days for end in (0, DAY))
    offsets = {offset.total_seconds() for moment in moments if (offset := moment.utcoffset())}
    return tuple(width for width in KEPT_WIDTHS if width <= DAY and all(each % width == 0 for each in offsets))


def _find_spelling(connection: Connection, key: RollupKey, model: str) -> str:
    """A model's name as its newest call spells it. Rollups hold it in lower case."""
    unresolved = (Term("resolved_model", "=", "*", negated=True), Term("served_model", "=", model))
    terms = (Term("resolved_model", "=", model),) if key.resolved_model else unresolved
    newest = [seq for _, seq in paging.find_page(connection, Filter(terms), 1, None)]
    spellings = look_up(connection, schema.records.c.seq, schema.records.c.model, newest).values()
    return next((each for each in spellings if each.lower() == model), model)

"""The totals that an alert judges by, which pruning must not bend."""

import contextlib
from collections.abc import Iterable, Iterator

import msgspec
from sqlalchemy import Connection, select

from playhead.alerts.detect import TrafficTotals, minutes_from
from playhead.filters import Filter, parse_filter
from playhead.settings.alerts import AlertSettings
from playhead.store import notes, rollups
from playhead.store.conditions import listed
from playhead.store.database import Database
from playhead.store.rollups import HOUR, MINUTE, SECOND_US, Cells, RollupKey
from playhead.store.schema import PARTLY_SCORED, PENDING, records, scores
from playhead.store.tallies import RollupTotals

_NOTE = "alert totals: "


class SavedTotals(msgspec.Struct):
    """The hours before `until`, as they were when they ended."""

    where: str
    until: int = 0
    cells: list[tuple[tuple[int, RollupKey], RollupTotals]] = []


def traffic_of(database: Database, alert: AlertSettings, now: int, *, keep: bool) -> TrafficTotals:
    """With `keep`, the hours of a filter that rollups cannot answer are remembered, and read only once."""
    filter, edge = parse_filter(alert.where).without_imports(), minutes_from(now)
    # The widest window, and the baseline before it.
    since = (now - 2 * max(alert.baseline_s, alert.window_s)) // HOUR * HOUR
    with database.reading() as connection:
        minutes = _read(connection, filter, edge, now + 1, MINUTE)
        if rollups.can_answer(filter) or not keep:
            return TrafficTotals(_read(connection, filter, since, edge, HOUR) | minutes, now)
        name = _NOTE + alert.name
        kept = msgspec.json.decode(data, type=SavedTotals) if (data := notes.get(connection, name)) else None
        if kept is None or kept.where != alert.where:
            kept = SavedTotals(alert.where)
        hours = {key: tally for key, tally in kept.cells if since <= key[0] < edge}
        hours |= _read(connection, filter, max(since, kept.until), edge, HOUR)
    if kept.until != edge:
        with database.writing() as connection:
            notes.put(connection, name, msgspec.json.encode(SavedTotals(alert.where, edge, list(hours.items()))))
    return TrafficTotals(hours | minutes, now)


@contextlib.contextmanager
def changing_kept(database: Database) -> Iterator[Iterable[SavedTotals]]:
    """What every alert remembers, to be changed in place, with no other writer."""
    with database.writing() as connection:
        noted = notes.starting_with(connection, _NOTE)
        found = {name: msgspec.json.decode(data, type=SavedTotals) for name, data in noted.items()}
        yield found.values()
        for name, kept in found.items():
            notes.put(connection, name, msgspec.json.encode(kept))


def _read(connection: Connection, filter: Filter, since: int, until: int, step: int) -> Cells:
    """A call that awaits a judge counts as unscored, since the mean of its other scores is not comparable.

    One to which an evaluator gave no score counts by its other scores, or a broken evaluator would silence the alert.
    """
    cells = rollups.read(connection, filter, since, until, step)
    partly_scored = select(*[records.c[name] for name in ("created", "partial_score", *RollupKey._fields)]).where(
        PARTLY_SCORED,
        records.c.created.between(since * SECOND_US, until * SECOND_US - 1),
        records.c.seq.not_in(select(scores.c.seq).where(PENDING)),
        listed(filter),
    )
    for created, score, *recipe in connection.execute(partly_scored):
        if tally := cells.get((created // SECOND_US // step * step, RollupKey(*recipe))):
            tally.add_score(score)
    return cells

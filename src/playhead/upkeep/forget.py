"""Erasing records for good, from every place in the store that holds their text."""

from collections.abc import Iterator, Sequence

import msgspec

from playhead.alerts.forgetting import forget_in_alerts
from playhead.errors import FilterError
from playhead.filters import Filter, parse_filter
from playhead.fleet.consume import drain_batches
from playhead.ingest import mirror
from playhead.ingest.store import Store, store_or_default
from playhead.progress import Progress
from playhead.store import erasure, rollups, spent
from playhead.store.database import Database
from playhead.store.sql import groups
from playhead.telemetry.labels import forget_scenarios
from playhead.text import counted
from playhead.upkeep.reach import Reach
from playhead.upkeep.traces import Traces, empty_spool

_BEYOND = "Copies that were promoted, exported, shared or backed up are beyond this command: delete them yourself."
_BEYOND_IN_A_FLEET = (
    "PostgreSQL's write-ahead log, replicas and backups keep the old rows until they expire,"
    " and so does a bucket that keeps versions. Run this on each gateway's machine too, for its own files."
)
_STAND_IN = "(forgotten)"


class Forgotten(msgspec.Struct, frozen=True, kw_only=True):
    """What `forget` erased or, in a dry run, would erase."""

    dry_run: bool
    records: int = 0
    """Those that match the filter."""
    related: int = 0
    """Their other replays and trials, and the calls that judged or embedded any of them."""
    findings: int = 0
    still_sharing: int = 0
    """Records that stay, though they hold the filter's words or repeat the messages of an erased call."""
    unfinished: tuple[str, ...] = ()
    """What could not be scrubbed yet, and what to do about it."""
    notes: tuple[str, ...] = (_BEYOND,)
    """Where copies may remain."""


def forget(
    filter: str | Sequence[str] | Filter,
    *,
    dry_run: bool = False,
    store: Store | None = None,
    progress: Progress | None = None,
) -> Forgotten:
    """Erase the matching records of every kind, and all that was made from them. This cannot be undone.

    The store is scrubbed even if nothing matches, so running it again finishes a run that was cut short.
    """
    if not (parsed := parse_filter(filter)).terms:
        raise FilterError("Say what to forget, such as `user:ada` or `id:3f2a91c0`. An empty filter would erase all.")
    with store_or_default(store) as opened, opened.database.explaining():
        return _forget(opened, parsed, dry_run, progress)


def _forget(store: Store, filter: Filter, dry_run: bool, progress: Progress | None) -> Forgotten:
    database = store.database
    store.catch_up()
    unfinished = [f"The batch {name} cannot be read. Delete it from the bucket." for name in drain_batches(store)]
    if not database.exists():
        return Forgotten(dry_run=dry_run)
    mirror.pull(store.settings)
    with database.reading() as connection:
        reach = Reach(connection, filter)
        names, marks, sharing = reach.names(), reach.marks(), reach.sharing()
    traces = Traces(store.settings, filter, reach.targets.values())
    notes = [_BEYOND] if database.is_embedded else [_BEYOND, _BEYOND_IN_A_FLEET]
    if not dry_run:
        # The files go before the records that lead to them, so that a second run finds whatever the first one left.
        unfinished += traces.remove(names)
        if kept := traces.remove_damaged(names):
            notes.append(f"No filter can be applied to the {counted(len(kept), 'file')} left in {kept[0].parent}.")
        _unname(database, filter, names, marks)
        _erase(database, list(reach.targets))
        unfinished += _scrub(store, progress)
    return Forgotten(
        dry_run=dry_run,
        records=reach.matched,
        related=len(reach.targets) - reach.matched,
        findings=len(traces.findings),
        still_sharing=sharing,
        unfinished=tuple(unfinished),
        notes=tuple(notes),
    )


def _unname(database: Database, filter: Filter, names: set[str], marks: set[str]) -> None:
    """Totals outlive their records, and keep their labels."""
    with database.writing() as connection:
        rollups.rename(connection, names, _STAND_IN)
        spent.blank(connection, names, marks)
        forget_scenarios(connection, names)
    words = {str(term.value) for term in filter.terms if term.field == "text" and not term.negated}
    forget_in_alerts(database, names, names | marks | words, _STAND_IN)


def _erase(database: Database, seqs: Sequence[int]) -> None:
    for group in groups(seqs):
        with database.writing() as connection:
            erasure.erase(connection, group, "forgotten")


def _scrub(store: Store, progress: Progress | None) -> Iterator[str]:
    """Gives a warning for each place where erased text may remain."""
    yield from empty_spool(store)
    drain_batches(store)  # A gateway may have uploaded what was in its spool meanwhile.
    erasure.collect(store.database, scrub=True, progress=progress)
    if not erasure.empty_log(store.database):
        yield (
            f"Another program is reading the store at {store.settings.store_path}, so the text may remain in its"
            " database and write-ahead log. Close that program, and run this again."
        )

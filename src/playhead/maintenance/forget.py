"""Erasing records for good, from every place in the store that holds their text."""

from collections.abc import Iterator, Sequence

import msgspec

from playhead.db import chain, delete, pruned_lineage, rollups, spans, spending
from playhead.db.database import Database
from playhead.db.sql import groups
from playhead.errors import FilterError
from playhead.filters import Filter, parse_filter
from playhead.fleet.consume import drain_batches
from playhead.gateway.budgets.ledger import holders_in
from playhead.maintenance.derived_files import DerivedFiles, empty_spool
from playhead.maintenance.erased_feedback import find_matching_votes
from playhead.maintenance.erased_spans import find_matching_spans
from playhead.maintenance.erasure_scope import ErasureScope
from playhead.maintenance.migrate import has_embedded_records
from playhead.progress import Progress
from playhead.store import feedback, file_sync, forget_filters, withheld
from playhead.store.store import Store, store_or_default
from playhead.text import counted

_OTHER_COPIES = (
    "Copies that were promoted, exported, shared or backed up are beyond this command: delete them yourself."
)
_OTHER_COPIES_IN_A_FLEET = (
    "PostgreSQL's write-ahead log, replicas and backups keep the old rows until they expire,"
    " and so does a bucket that keeps versions. Run this on each gateway's machine too, for its own files."
)
_UNTRACEABLE = (
    "The store holds {} made from records that Playhead 0.1.0 pruned, and no filter can tell whose those were."
    " To erase all such calls, forget `not:is:call until:DAY` with the day of the upgrade."
)
_PLACEHOLDER = "(forgotten)"


class Forgotten(msgspec.Struct, frozen=True, kw_only=True):
    """What `forget` erased or, in a dry run, would erase."""

    dry_run: bool
    records: int = 0
    """Those that match the filter."""
    related: int = 0
    """The other calls that hold their text: replays, trials, and the calls that judged or embedded any of them."""
    pruned: int = 0
    """Records that were pruned already, and can never be imported again."""
    findings: int = 0
    spans: int = 0
    """The spans of tools that match by their own text or labels. The others go with their calls."""
    feedback: int = 0
    """The votes that match by their own words or by who gave them. The others go with their calls."""
    still_sharing: int = 0
    """Records that stay, though they hold the filter's words or repeat the messages of an erased call."""
    unfinished: tuple[str, ...] = ()
    """Where text could not be removed yet, and what to do about it."""
    notes: tuple[str, ...] = (_OTHER_COPIES,)
    """Where copies may remain."""


def forget(
    filter: str | Sequence[str] | Filter,
    *,
    dry_run: bool = False,
    store: Store | None = None,
    progress: Progress | None = None,
) -> Forgotten:
    """Erase the matching records of every kind, and all that was made from them. This cannot be undone.

    Leftover text is removed even if nothing matches, so running it again finishes a run that was cut short.
    """
    if not (parsed := parse_filter(filter, long_words=True)).terms:
        raise FilterError("Say what to forget, such as `user:ada` or `id:3f2a91c0`. An empty filter would erase all.")
    with store_or_default(store) as opened, opened.database.explaining():
        return _forget(opened, parsed, dry_run, progress)


def finish_forgetting(store: Store) -> None:
    """Remove the leftover text of records that the indexer has erased, if there are any."""
    if store.database.read_or(None, withheld.read_pending_cleanup):
        with store.database.explaining():
            _forget(store, None, False, None)


def _forget(store: Store, filter: Filter | None, dry_run: bool, progress: Progress | None) -> Forgotten:
    database = store.database
    store.catch_up()
    unfinished = [f"The batch {name} cannot be read. Delete it from the bucket." for name in drain_batches(store)]
    if not database.exists():
        return Forgotten(dry_run=dry_run)
    file_sync.pull(store.settings)
    notes = [_OTHER_COPIES] if database.is_embedded else [_OTHER_COPIES, _OTHER_COPIES_IN_A_FLEET]
    with database.reading() as connection:
        token = withheld.read_pending_cleanup(connection)
        scope = ErasureScope(connection, filter)
        matching_spans = find_matching_spans(connection, scope) if filter else []
        matching_votes = find_matching_votes(connection, scope) if filter else {}
        files = DerivedFiles(store.settings, filter, scope)
        names = scope.find_unused_names(holders_in(store.settings.store_path / "budgets"))
        releases_and_tags, sharing = scope.find_unused_releases_and_tags(), scope.count_sharing()
        if untraceable := scope.count_untraceable():
            notes.append(_UNTRACEABLE.format(counted(untraceable, "call")))
        # The files go before the records that lead to them, so that a second run finds whatever the first one left.
        if not dry_run and (kept := files.remove_damaged(names | releases_and_tags)):
            notes.append(f"No filter can be applied to the {counted(len(kept), 'file')} left in {kept[0].parent}.")
    if not dry_run:
        unfinished += files.remove(names)
        if filter:
            with database.writing() as connection:
                forget_filters.save(connection, filter, scope.threads)
                feedback.erase(connection, matching_votes)
                spans.remove(connection, matching_spans)
                spans.expire(connection, 0)  # A span with no call yet could be anyone's.
        _remove_labels(database, scope, names, releases_and_tags)
        _erase(database, scope, dict.fromkeys(names, _PLACEHOLDER))
        unfinished += _remove_leftover_text(store, progress)
        if filter and not database.is_embedded and has_embedded_records(store.settings):
            unfinished.append(
                f"The embedded index in {store.settings.store_path} is not in use, and still holds its records."
                " Once `playhead migrate` has copied them, delete its index.sqlite files and run this again."
            )
        if token and not unfinished:
            with database.writing() as connection:
                withheld.clear_pending_cleanup(connection, token)
    return Forgotten(
        dry_run=dry_run,
        records=scope.matched,
        related=len(scope.targets) - scope.matched,
        pruned=len(scope.list_pruned()),
        findings=len(files.findings),
        spans=len(matching_spans),
        feedback=len(matching_votes),
        still_sharing=sharing,
        unfinished=tuple(unfinished),
        notes=tuple(notes),
    )


def _remove_labels(database: Database, scope: ErasureScope, names: set[str], releases_and_tags: set[str]) -> None:
    """Take the labels out of totals, metrics and alerts, which outlive their records."""
    # `import` and `prune` load this module, and seldom need these.
    from playhead.alerts.check import forget_in_alerts
    from playhead.telemetry.store_metrics import forget_scenarios

    with database.writing() as connection:
        rollups.rename(connection, names, _PLACEHOLDER)
        spending.blank_labels(connection, names, releases_and_tags)
        forget_scenarios(connection, names)
    forget_in_alerts(
        database, names, names | releases_and_tags | {phrase.value for phrase in scope.phrases}, _PLACEHOLDER
    )


def _erase(database: Database, scope: ErasureScope, renamed: dict[str, str]) -> None:
    """Erase the records. Pruned ones are marked first, so that a run that is cut short can still find the rest."""
    for ids in groups([*[each.id for each in scope.list_pruned()], *[each.id for each in scope.targets.values()]]):
        with database.writing() as connection:
            chain.mark_forgotten(connection, ids)
    for seqs in groups(list(scope.targets)):
        with database.writing() as connection:
            withheld.add_stored_calls(connection, seqs)
            delete.erase(connection, seqs, "forgotten", renamed)
    for ids in groups(list(scope.ids)):
        with database.writing() as connection:
            pruned_lineage.remove(connection, ids)


def _remove_leftover_text(store: Store, progress: Progress | None) -> Iterator[str]:
    """Empty the spool and rewrite the database. Yields a warning for each place where erased text may remain."""
    yield from empty_spool(store)
    drain_batches(store)  # A gateway may have uploaded what was in its spool meanwhile.
    delete.collect_garbage(store.database, rewrite=True, progress=progress)
    if not delete.empty_log(store.database):
        yield (
            f"Another program is reading the store at {store.settings.store_path}, so the text may remain in its"
            " database and write-ahead log. Close that program, and run this again."
        )

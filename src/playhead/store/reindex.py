"""Derive the records and the word index again. The store stays whole and usable, even if this is cut short."""

import logging
from collections.abc import Iterator, Mapping
from itertools import chain

from playhead.db import attributes, exchanges, records, rollups, scores, state, steps
from playhead.db.bodies import CachingReader
from playhead.db.database import Database
from playhead.db.search_rebuild import WordsRebuild
from playhead.progress import Progress
from playhead.store import file_sync
from playhead.store.derive import IndexEntry, derive
from playhead.store.snapshots import Snapshots

log = logging.getLogger("playhead")

_OUTDATED = "outdated records"
"""The note that a migration sets to true if its release derives records differently from the one before."""


def reindex(database: Database, progress: Progress | None) -> int:
    """Rebuild the records, and return their number. Each exchange and each piece is one step of `progress`."""
    with database.explaining(), database.lock("reindex"):
        return _rebuild(database, progress)


def reindex_if_outdated(database: Database, progress: Progress | None) -> None:
    """Reindex a store whose records an earlier release derived. One that is cut short starts again the next time."""
    if _is_outdated(database):
        with database.explaining(), database.or_its_copy() as writable, writable.lock("reindex"):
            if _is_outdated(writable):  # Another process may have done it meanwhile.
                _rebuild(writable, progress)


def _is_outdated(database: Database) -> bool:
    with database.reading() as connection:
        return state.get(connection, _OUTDATED) == b"true"


def _rebuild(database: Database, progress: Progress | None) -> int:
    with database.reading() as connection:
        last_seq, last_piece = exchanges.read_last_numbers(connection)
    file_sync.pull(database.settings)
    words, rebuilt = WordsRebuild(database), 0

    def index_words(seq: int, last: int, replies: Mapping[int, str]) -> None:
        for _ in chain([None], words.advance(last, replies)):
            if progress:
                progress(seq + min(words.reached, last_piece), last_seq + last_piece)

    # The words keep pace with the records, so that no reply is parsed twice.
    for seq, piece, entries in _rebuild_records(database, last_seq):
        rebuilt += len(entries)
        index_words(seq, piece, {at: entry.answer_text for at, entry in entries.items() if entry.answer_text})
    index_words(last_seq, last_piece, {})
    words.publish()
    rollups.recount_erased(database)
    if _is_outdated(database):
        with database.writing() as connection:
            state.put(connection, _OUTDATED, b"false")
    database.shrink()
    return rebuilt


def _rebuild_records(database: Database, last: int) -> Iterator[tuple[int, int, dict[int, IndexEntry]]]:
    """Rebuild batch by batch. After each, yield its last sequence number, its last piece and its entries."""
    seq, snapshots, reader = 0, Snapshots(database.settings.store_path), CachingReader()
    while seq < last:
        with database.reading() as connection:
            batch, seq = exchanges.load_batch(connection, first := seq + 1, last, log.warning, reader)
            before = {batch[number].id: each for number, each in records.read_ratings(connection, batch).items()}
            piece = exchanges.read_last_response(connection, first, seq)
        entries: dict[int, IndexEntry] = {}
        # Slow scores are queued once, when a call is first indexed.
        for is_missing in (False, True):
            group = {number: each for number, each in batch.items() if (each.id not in before) == is_missing}
            derived = derive(list(group.values()), snapshots, slow_scores=is_missing, before=before)
            entries.update(zip(group, derived, strict=True))
        with database.writing() as connection:
            # One that was erased meanwhile must not come back.
            entries = {at: entries[at] for at in exchanges.list_numbers(connection, first, seq) if at in entries}
            changed = records.find_changed(connection, {at: entry.row for at, entry in entries.items()})
            # A later score changes the row that it is merged into.
            with rollups.track_changes(connection, list(changed.keys() | scores.find_scored(connection, entries))):
                records.remove(connection, changed)
                records.add(connection, changed)
                attributes.renew(connection, {at: entry.attributes for at, entry in entries.items()})
                scores.merge(connection, list(entries))
            steps.renew(connection, {at: entry.clues for at, entry in entries.items()})
        yield seq, piece, entries

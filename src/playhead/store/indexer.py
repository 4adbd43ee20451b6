"""Moves exchanges from the spool into the store. Whoever holds the index lock does it, one batch at a time.

`Indexer.drain` reads each segment from its stored offset (`read_batch`), derives the records (`prepare_calls`), and
writes them with the new offset in one transaction (`Indexer._commit`). `Indexer.sweep` then deletes the segment.
"""

import contextlib
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import filelock

from playhead.db import attributes, clock, exchanges, records, rollups, scores, spans, state, steps, tags, traits
from playhead.db.backend import LOCK_TIMEOUT_S
from playhead.db.bodies import Bodies, BodyWriter
from playhead.db.database import Connection, Database
from playhead.db.exchanges import BATCH_BYTES, BATCH_COUNT, Packed
from playhead.db.sqlite import folder_lock
from playhead.errors import StoreError
from playhead.exchange import Exchange
from playhead.progress import Progress
from playhead.record import Cost, Score
from playhead.spool import manifests
from playhead.spool.reader import Damage, Segment, deleted_segments, segments, set_aside
from playhead.store import feedback, file_sync, withheld
from playhead.store.derive import IndexEntry, derive
from playhead.store.health import note_progress
from playhead.store.isolation import Commit, ProbeRollback, Unstorable, commit_isolating
from playhead.store.snapshots import Snapshots
from playhead.store.spans import settle

log = logging.getLogger("playhead")

_RESTORE_TIMEOUT_S = 2
_CLOCK_AND_RESERVE_EVERY_S = 60
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.02, 0.25
_FASTEST_BYTES_PER_S = 200e6
"""While another indexer has the lock, there is no use in looking again before it can have stored the backlog."""
_SKIPPED = "Skipped %d bytes at offset %d of the spool file %s: %s. %s."
_CUT_SHORT = "The spool file %s was cut to %d bytes after more had been indexed."


class ImportedExtras(NamedTuple):
    """The tags, scores and price row that a record had in another store. With None, they come from its exchange."""

    tags: tuple[str, ...] | None = None
    scores: tuple[Score, ...] | None = None
    cost: Cost | None = None


class PreparedCall(NamedTuple):
    """An exchange with everything that is needed to write it."""

    exchange: Exchange
    bodies: Bodies
    entry: IndexEntry


class _ReadyBatch(NamedTuple):
    calls: Sequence[PreparedCall]
    packed: list[Packed]
    totals: rollups.Cells


class Indexer:
    """Fills one store from its spool. Thread-safe, and safe beside the indexers of other processes."""

    def __init__(self, database: Database, spool: Path) -> None:
        self._database, self._spool = database, spool
        self._upkeep_due = 0.0
        self._bodies = BodyWriter()
        self._snapshots = Snapshots(database.settings.store_path)

    @property
    def _lock(self) -> filelock.FileLock:
        return folder_lock(self._database.indexing_folder(), "index")

    def drain(self, progress: Progress | None = None) -> bool:
        """Store everything that is in the spool at this moment, and return whether there was anything to store."""
        with self._database.explaining():
            self._await_restoring()
            backlog = self._measure_backlog(segments(self._spool))
            total, left, deadline = sum(backlog.values()), 0, 0.0
            while backlog:
                if sum(backlog.values()) != left:
                    left, deadline = sum(backlog.values()), time.monotonic() + LOCK_TIMEOUT_S
                    if progress:
                        progress(total - left, total)
                elif time.monotonic() > deadline:
                    raise StoreError(
                        f"Another process holds {self._lock.lock_file} and has been stuck for {LOCK_TIMEOUT_S} seconds."
                        " Resume or end it; calls wait in the spool meanwhile."
                    )
                wait_s = min(_SHORTEST_WAIT_S + left / _FASTEST_BYTES_PER_S, _LONGEST_WAIT_S)
                with contextlib.suppress(filelock.Timeout), self._lock.acquire(timeout=wait_s):
                    if self._store_batch(oldest := next(iter(backlog))):
                        del backlog[oldest]
                backlog = self._measure_backlog(list(backlog))
        self.sweep()
        if total and progress:
            progress(total, total)
        return total > 0

    def store(
        self, batch: Sequence[Exchange], *, beside: Mapping[str, ImportedExtras] | None = None, slow_scores: bool = True
    ) -> set[str]:
        """Index exchanges that did not come from this spool, and return the ids of the new ones."""
        self._database.require_writable()
        with self._database.explaining():
            try:
                with self._lock.acquire(timeout=LOCK_TIMEOUT_S):
                    commit = partial(self._commit, beside=beside, slow_scores=slow_scores)
                    return self._commit_isolating(batch, commit)
            except filelock.Timeout:
                raise StoreError(
                    f"Another indexer has been stuck for {LOCK_TIMEOUT_S} seconds. Resume or end it."
                ) from None

    def sweep(self) -> None:
        """Remove the segments that are sealed and wholly stored, unless someone else is indexing.

        Calls that were lost because a segment was deleted or cut short are reported.
        """
        with self._database.explaining():
            sealed = {segment.name for segment in self._list_segments() if segment.is_sealed()}
            if not sealed or self._database.is_read_only:
                return
            with contextlib.suppress(filelock.Timeout), self._lock.acquire(blocking=False):
                stored = self._read_offsets()
                # Listed again, since a segment may have grown just before it was sealed.
                for segment in self._list_segments():
                    if segment.name in sealed and (reached := stored.get(segment.name, 0)) >= segment.size:
                        if reached > segment.size > 0:
                            log.warning(_CUT_SHORT, segment.name, segment.size)
                        unread = manifests.read_ids(segment.path, reached)
                        manifests.report_missing(segment.path, self._find_missing(unread))
                        segment.remove()
                for file, ids in manifests.read_lost_calls(self._spool).items():
                    if ids and not self._find_missing(ids):  # They were tried again, or imported.
                        file.unlink(missing_ok=True)
                # In a shared database, the other offsets are those of other machines.
                ours = stored.keys() if self._database.is_embedded else stored.keys() & sealed
                if stale := ours - {segment.name for segment in segments(self._spool)}:
                    with self._database.writing() as connection:
                        state.remove_offsets(connection, stale)

    def lost(self) -> list[str]:
        """The ids of the calls that were written to this spool, and never reached the store."""
        with self._database.explaining():
            ids: set[str] = set()
            if self._database.is_read_only:  # Nothing can be noted there, and no manifest is removed.
                sealed = [segment for segment in self._list_segments() if segment.is_sealed()]
                ids.update(id for segment in sealed for id in manifests.read_ids(segment.path, 0))
            self.drain()
            return self._find_missing(ids.union(*manifests.read_lost_calls(self._spool).values()))

    def _find_missing(self, ids: Collection[str]) -> list[str]:
        if not ids or not self._database.exists():
            return sorted(ids)
        with self._database.reading() as connection:
            stored = exchanges.find_stored_ids(connection, ids) | traits.find_stored_ids(connection, ids)
            stored |= spans.find_stored_ids(connection, ids)
        return sorted(set(ids) - stored)

    def _list_segments(self) -> list[Segment]:
        return [*segments(self._spool), *deleted_segments(self._spool)]

    def _await_restoring(self) -> None:
        """Give a writer the moment that it needs to put back a segment that was deleted under it."""
        deadline = time.monotonic() + _RESTORE_TIMEOUT_S
        while time.monotonic() < deadline and not all(each.is_sealed() for each in deleted_segments(self._spool)):
            time.sleep(0.02)

    def _read_offsets(self) -> dict[str, int]:
        return self._database.read_or({}, state.read_offsets)

    def _measure_backlog(self, goal: list[Segment]) -> dict[Segment, int]:
        """The bytes still to be stored of each segment that has any. A removed segment has none."""
        stored = self._read_offsets() if goal else {}
        left = {segment: segment.size - stored.get(segment.name, 0) for segment in goal}
        return {segment: size for segment, size in left.items() if size > 0 and segment.path.exists()}

    def _store_batch(self, segment: Segment) -> bool:
        """Store a segment's next frames. True if there were none: what is left is a frame still being written."""
        start = self._read_offsets().get(segment.name, 0)
        batch, end = read_batch(segment, start)
        if end > start:
            reached = (segment.name, end)
            try:
                self._commit_isolating(batch, self._commit, partial(self._commit, reached=reached))
            except Unstorable as error:
                if self._database.is_read_only:
                    log.error("%s", error)
                else:
                    kept = set_aside(self._spool, error.exchanges)
                    log.error("%s To try them again, move the .spool files in %s to %s.", error, kept, self._spool)
                    manifests.note_lost(segment.path, [each.id for each in error.exchanges])
                self._commit([], reached)
            note_progress(self._spool)
        return end == start

    def _commit_isolating(self, batch: Sequence[Exchange], commit: Commit, finish: Commit | None = None) -> set[str]:
        folder, evaluators = self._database.indexing_folder(), self._database.settings.evaluators or ()
        extra_s = sum(each.timeout_s or 1 for each in evaluators)
        new = commit_isolating(batch, folder, commit, finish, extra_s=extra_s)
        if time.monotonic() >= self._upkeep_due:
            # Pruning needs both to be there already: an earlier sample of the clock, and room on a full disk.
            clock.read_trusted_time(folder)
            self._database.keep_reserve()
            self._upkeep_due = time.monotonic() + _CLOCK_AND_RESERVE_EVERY_S
        return new

    def _commit(
        self,
        found: Sequence[Exchange],
        reached: tuple[str, int] | None = None,
        *,
        beside: Mapping[str, ImportedExtras] | None = None,
        slow_scores: bool = True,
        probe: bool = False,
    ) -> set[str]:
        """Store the new exchanges in one transaction, and return their ids.

        `reached` is the segment that they came from, and the offset that follows them.
        """
        batch: dict[str, Exchange] = {}
        for exchange in found:
            if not (exchange.withheld or exchange.span):
                batch.setdefault(exchange.id, exchange)
        stored: set[str] = set()
        if not reached:  # What follows an offset is nearly always new, and is checked below in any case.
            with self._database.reading() as connection:
                stored = exchanges.find_stored_ids(connection, batch)
        file_sync.push(self._database.settings)
        new = [exchange for exchange in batch.values() if exchange.id not in stored]
        calls = prepare_calls(new, self._snapshots, beside or {}, slow_scores=slow_scores)
        ready = _make_ready(calls)
        try:
            with self._database.reading() as connection:
                self._bodies.stage(connection, [call.bodies for call in calls])
            with self._database.writing(even_to_copy=True) as connection:
                ids = self._write(connection, ready)
                withheld.add_calls(connection, kept_out := [each.withheld for each in found if each.withheld])
                feedback.drop_waiting(connection, kept_out)
                settle(connection, found)
                if reached:
                    state.write_offset(connection, *reached)
                if probe:
                    raise ProbeRollback
        except BaseException:
            self._bodies.clear_cache()
            raise
        return ids

    def _write(self, connection: Connection, ready: _ReadyBatch) -> set[str]:
        """Add the calls to every table, and return the ids of those that are new and stay."""
        # Another machine may have stored some of them meanwhile.
        if stored := exchanges.find_stored_ids(connection, [each.id for each in ready.packed]):
            ready = _make_ready([call for call in ready.calls if call.exchange.id not in stored])
        calls, numbers = ready.calls, exchanges.add(connection, self._bodies, ready.packed)
        numbered = dict(zip(numbers, calls, strict=True))
        add_records(connection, numbered)
        rollups.add(connection, ready.totals)
        scores.queue(connection, [(seq, score) for seq, call in numbered.items() for score in call.entry.awaited])
        for seq, call in numbered.items():
            if call.entry.later:
                scores.put(connection, seq, call.entry.later)
        feedback.settle(connection, {seq: (call.exchange.id, call.entry.clues) for seq, call in numbered.items()})
        late = withheld.erase_late_calls(connection, {seq: call.exchange for seq, call in numbered.items()})
        return {call.exchange.id for call in calls} - late


def prepare_calls(
    batch: Sequence[Exchange], snapshots: Snapshots, extras: Mapping[str, ImportedExtras], *, slow_scores: bool
) -> list[PreparedCall]:
    """Parse, price, score and split each exchange. It needs no database, so other writers do not wait for it."""
    pinned, calls = {id: given.cost for id, given in extras.items()}, []
    for exchange, entry in zip(batch, derive(batch, snapshots, slow_scores=slow_scores, pinned=pinned), strict=True):
        if given := extras.get(exchange.id):
            entry = entry.with_given(given.tags, given.scores)
        calls.append(PreparedCall(exchange, Bodies(exchange, entry.answer_text), entry))
    return calls


def _make_ready(calls: Sequence[PreparedCall]) -> _ReadyBatch:
    packed = exchanges.pack([(call.exchange, call.bodies) for call in calls])
    return _ReadyBatch(calls, packed, rollups.total_rows([call.entry.row for call in calls]))


def add_records(connection: Connection, calls: Mapping[int, PreparedCall]) -> None:
    """Write the rows, links and tags that lists read, for exchanges that are stored under these sequence numbers."""
    records.add(connection, {seq: call.entry.row for seq, call in calls.items()})
    attributes.add(connection, {seq: call.entry.attributes for seq, call in calls.items()})
    steps.add(connection, {seq: call.entry.clues for seq, call in calls.items()})
    tags.add(connection, [(seq, tag) for seq, call in calls.items() for tag in call.entry.tags])


def read_batch(segment: Segment, start: int) -> tuple[list[Exchange], int]:
    """The exchanges in a segment's next frames, and the offset that follows them. Damage is logged and skipped."""
    batch, end = [], start
    for count, (item, end) in enumerate(segment.read(start, segment.size), 1):
        if isinstance(item, Damage):
            copy = f"They are kept at {item.kept_at}" if item.kept_at else "No copy of them could be kept"
            log.warning(_SKIPPED, item.size, item.offset, item.segment, item.reason, copy)
            manifests.note_lost(segment.path, manifests.read_ids(segment.path, item.offset, end))
        else:
            batch.append(item)
        if count >= BATCH_COUNT or end - start >= BATCH_BYTES:
            break
    return batch, end

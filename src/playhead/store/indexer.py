"""Move exchanges from the spool into the store. Whoever holds the lock does it, one batch at a time."""

import contextlib
import faulthandler
import logging
import signal
import sys
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import filelock

from playhead.db import clock, exchanges, records, rollups, scores, state, tags, traits
from playhead.db.backend import LOCK_TIMEOUT_S
from playhead.db.bodies import Bodies, BodyWriter
from playhead.db.database import Database, name_value_error
from playhead.db.exchanges import BATCH_BYTES, BATCH_COUNT
from playhead.db.sqlite import folder_lock
from playhead.errors import PlayheadError, StoreError
from playhead.exchange import Exchange
from playhead.progress import Progress
from playhead.record import Cost, Score
from playhead.spool import Damage, Segment, deleted_segments, manifests, segments, set_aside
from playhead.store import file_sync, withheld
from playhead.store.derive import derive
from playhead.store.health import note_progress
from playhead.store.snapshots import Snapshots
from playhead.wire import DEFAULT_API

_MAX_CRASHES = 3
"""A process may be killed for any reason, so it takes several deaths in one place to blame what it was storing."""
_CPU_S = 10
_CPU_S_PER_MB = 2
"""A batch that takes more processor time than these allow has hung. Waiting for a lock or a service takes none."""

_PROBE = Exchange(id="rehearsal", started_us=0, api=DEFAULT_API.name, provider="", base_url="", path="")

Commit = Callable[..., set[str]]
"""Stores a batch, and gives the new ids. With `rehearsal`, it ends by raising `_ProbeRollback`."""


_ends_when_hung = False


class _Hung(BaseException):
    """No `except Exception` on the way may take this for a fault in reading one call."""


class _StoreAttempt(NamedTuple):
    tally: BinaryIO | None
    is_deadly: bool


class _ProbeRollback(Exception):
    """Undoes a transaction that has shown that the store works."""


class Unstorable(StoreError):
    """Some exchanges of a batch can never be stored as they are. The others now are."""

    def __init__(self, exchanges: Sequence[Exchange], reasons: Sequence[str]) -> None:
        self.exchanges = exchanges
        named = ", ".join(f"{each.id} ({reason})" for each, reason in zip(exchanges, reasons, strict=True))
        super().__init__(f"These calls could not be stored, though the others were: {named}.")


def end_process_when_hung() -> None:
    """Let a hang that cannot be interrupted end this process. It is for a server's process, which is started again."""
    global _ends_when_hung
    _ends_when_hung = True


def commit_isolating(
    batch: Sequence[Exchange], folder: Path, commit: Commit, finish: Commit | None = None, *, extra_s: float = 0
) -> set[str]:
    """Commit the batch whole or, if its contents are at fault, one exchange at a time. Needs the index lock.

    `finish` is a `commit` that also notes the batch as done. `folder` remembers the attempts that killed their process.
    `extra_s` is the time that evaluators may take over one exchange. A fault of the store itself is raised as it is.
    """
    finish = finish or commit
    if not batch:
        return finish(batch)
    stored: set[str] = set()
    refused, reasons = [], []
    with _count_attempt(folder, f"batch {batch[0].id}") as whole, contextlib.ExitStack() as blamed:
        if isinstance(result := _try_commit(finish, batch, whole, extra_s), set):
            return result
        for exchange in batch:
            with contextlib.ExitStack() as stack:
                attempt = stack.enter_context(_count_attempt(folder, exchange.id))
                result = _try_commit(commit, [exchange], attempt, extra_s)
                if attempt.is_deadly:  # Its tally must outlast a death over a later exchange.
                    blamed.push(stack.pop_all())
            if isinstance(result, set):
                stored |= result
            else:
                refused.append(exchange)
                reasons.append(result)
    if refused:
        # A store that refuses everything is itself at fault, and the exchanges wait until it is mended.
        with contextlib.suppress(_ProbeRollback):
            commit([_PROBE], rehearsal=True)
        raise Unstorable(refused, reasons)
    return stored | finish([])


def _try_commit(commit: Commit, batch: Sequence[Exchange], attempt: _StoreAttempt, extra_s: float) -> set[str] | str:
    """The new ids, or the kind of error that the batch caused. The error's own words could quote a request."""
    if attempt.is_deadly:
        return "it kept killing or hanging the indexer"
    size = sum(len(each.request) + len(each.response) + len(each.asked.body if each.asked else b"") for each in batch)
    limit_s = _CPU_S + _CPU_S_PER_MB * size / 1e6 + extra_s
    try:
        with _ending_after(2 * limit_s, attempt.tally), _interrupting_after(limit_s):
            return commit(batch)
    except _Hung:
        return "it hung the indexer"
    except MemoryError:
        return "there was not enough memory for it"
    except (OSError, ImportError):
        raise
    except PlayheadError as error:
        if (name := name_value_error(error)) is None:
            raise
        return name
    except Exception as error:
        return type(error).__name__


@contextlib.contextmanager
def _interrupting_after(cpu_s: float) -> Iterator[None]:
    """Raise `_Hung` in the block. Only the main thread runs signal handlers, and Windows has no such timer."""
    is_main = threading.current_thread() is threading.main_thread()
    if sys.platform == "win32" or not is_main or signal.getsignal(signal.SIGVTALRM) != signal.SIG_DFL:
        yield
        return
    deadline = time.thread_time() + cpu_s

    def check(*_: object) -> None:
        if time.thread_time() > deadline:  # The timer counts the other threads too.
            raise _Hung

    signal.signal(signal.SIGVTALRM, check)
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_s, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)


@contextlib.contextmanager
def _ending_after(cpu_s: float, tally: BinaryIO | None) -> Iterator[None]:
    """Have the system end a server's process, even inside C code or on another thread.

    The traceback goes to the tally, where its length counts as enough deaths.
    """
    if sys.platform == "win32" or not _ends_when_hung or tally is None:
        yield
        return
    faulthandler.register(signal.SIGPROF, tally, all_threads=False, chain=True)
    signal.setitimer(signal.ITIMER_PROF, cpu_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.unregister(signal.SIGPROF)


@contextlib.contextmanager
def _count_attempt(folder: Path, name: str) -> Iterator[_StoreAttempt]:
    """Whether too many attempts of this name never ended. Each adds a byte to a file that only a death leaves."""
    path, tally, deaths = folder / f"attempt-{zlib.crc32(name.encode()):08x}", None, 0
    with contextlib.ExitStack() as stack:
        stack.callback(path.unlink, missing_ok=True)
        with contextlib.suppress(OSError):  # A full disk is for the commit to report.
            tally = stack.enter_context(path.open("ab", buffering=0))
            deaths = tally.tell()
            tally.write(b".")
        yield _StoreAttempt(tally, deaths >= _MAX_CRASHES)


log = logging.getLogger("playhead")


_RESTORE_TIMEOUT_S = 2
_CLOCK_AND_RESERVE_EVERY_S = 60


class ImportedExtras(NamedTuple):
    """The tags, scores and price row that a record had in another store. None leaves it those of its exchange."""

    tags: tuple[str, ...] | None = None
    scores: tuple[Score, ...] | None = None
    cost: Cost | None = None


class Indexer:
    """Thread-safe, and safe beside the indexers of other processes."""

    def __init__(self, database: Database, spool: Path) -> None:
        self._database, self._spool = database, spool
        self._upkeep_due = 0.0
        self._bodies = BodyWriter()
        self._snapshots = Snapshots(database.settings.store_path)

    @property
    def _lock(self) -> filelock.FileLock:
        return folder_lock(self._database.indexing_folder(), "index")

    def drain(self, progress: Progress | None = None) -> bool:
        """Return once all that is in the spool now is in the store, and say whether any of it was not."""
        with self._database.explaining():
            self._await_restoring()
            behind = self._behind(segments(self._spool))
            total, left, deadline = _sum_bytes(behind), None, 0.0
            while behind:
                if _sum_bytes(behind) != left:
                    left, deadline = _sum_bytes(behind), time.monotonic() + LOCK_TIMEOUT_S
                    if progress:
                        progress(total - left, total)
                elif time.monotonic() > deadline:
                    raise StoreError(
                        f"Another process holds {self._lock.lock_file} and has been stuck for {LOCK_TIMEOUT_S} seconds."
                        " Resume or end it; calls wait in the spool meanwhile."
                    )
                with contextlib.suppress(filelock.Timeout), self._lock.acquire(timeout=0.02):
                    if self._store_batch(oldest := next(iter(behind))):
                        del behind[oldest]
                behind = self._behind(list(behind))
        self.sweep()
        if total and progress:
            progress(total, total)
        return total > 0

    def store(
        self, batch: Sequence[Exchange], *, beside: Mapping[str, ImportedExtras] | None = None, slow_scores: bool = True
    ) -> set[str]:
        """Index exchanges that did not come from this spool, and give the ids of those that the store has never had."""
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

        The calls that a deleted or shortened one took with it are reported.
        """
        with self._database.explaining():
            sealed = {segment.name for segment in self._segments_and_deleted() if segment.is_sealed()}
            if not sealed or self._database.is_read_only:
                return
            with contextlib.suppress(filelock.Timeout), self._lock.acquire(blocking=False):
                stored = self._offsets()
                # Listed again, since a segment may have grown just before it was sealed.
                for segment in self._segments_and_deleted():
                    if segment.name in sealed and (reached := stored.get(segment.name, 0)) >= segment.size:
                        if reached > segment.size > 0:
                            _report_cut(segment)
                        unread = manifests.read_ids(segment.path, reached)
                        manifests.report_missing(segment.path, self._not_stored(unread))
                        segment.remove()
                for file, ids in manifests.read_lost_calls(self._spool).items():
                    if ids and not self._not_stored(ids):  # They were tried again, or imported.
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
                sealed = [segment for segment in self._segments_and_deleted() if segment.is_sealed()]
                ids.update(id for segment in sealed for id in manifests.read_ids(segment.path, 0))
            self.drain()
            return self._not_stored(ids.union(*manifests.read_lost_calls(self._spool).values()))

    def _not_stored(self, ids: Collection[str]) -> list[str]:
        if not ids or not self._database.exists():
            return sorted(ids)
        with self._database.reading() as connection:
            return sorted(
                set(ids) - exchanges.find_stored_ids(connection, ids) - traits.find_stored_ids(connection, ids)
            )

    def _segments_and_deleted(self) -> list[Segment]:
        return [*segments(self._spool), *deleted_segments(self._spool)]

    def _await_restoring(self) -> None:
        """Give a writer the moment that it needs to put back a segment that was deleted under it."""
        deadline = time.monotonic() + _RESTORE_TIMEOUT_S
        while time.monotonic() < deadline and not all(each.is_sealed() for each in deleted_segments(self._spool)):
            time.sleep(0.02)

    def _offsets(self) -> dict[str, int]:
        if not self._database.exists():
            return {}
        with self._database.reading() as connection:
            return state.read_offsets(connection)

    def _behind(self, goal: list[Segment]) -> dict[Segment, int]:
        """The bytes still to be stored of each segment that has any. A removed segment has none."""
        stored = self._offsets() if goal else {}
        left = {segment: segment.size - stored.get(segment.name, 0) for segment in goal}
        return {segment: size for segment, size in left.items() if size > 0 and segment.path.exists()}

    def _store_batch(self, segment: Segment) -> bool:
        """Store a segment's next frames. True if there were none: what is left is a frame still being written."""
        start = self._offsets().get(segment.name, 0)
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
            # Pruning needs both to be there already: an earlier reading of the clock, and room on a full disk.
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
        rehearsal: bool = False,
    ) -> set[str]:
        """`reached` is the segment that they came from, and the offset that follows them."""
        batch: dict[str, Exchange] = {}
        for exchange in found:
            if not exchange.withheld:
                batch.setdefault(exchange.id, exchange)
        stored: set[str] = set()
        if not reached:  # What follows an offset is nearly always new, and is checked below in any case.
            with self._database.reading() as connection:
                stored = exchanges.find_stored_ids(connection, batch)
        new = [exchange for exchange in batch.values() if exchange.id not in stored]
        file_sync.push(self._database.settings)
        pinned = {id: given.cost for id, given in (beside or {}).items()}
        by_id = {}
        for exchange, made in zip(
            new, derive(new, self._snapshots, slow_scores=slow_scores, pinned=pinned), strict=True
        ):
            given = beside.get(exchange.id) if beside else None
            by_id[exchange.id] = made.with_given(given.tags, given.scores) if given else made
        cut = [(exchange, Bodies(exchange, by_id[exchange.id].answer_text)) for exchange in new]
        try:
            with self._database.writing(even_to_copy=True) as connection:
                # Another machine may have stored some of them meanwhile.
                stored = exchanges.find_stored_ids(connection, by_id)
                cut = [(exchange, bodies) for exchange, bodies in cut if exchange.id not in stored]
                derived = [by_id[exchange.id] for exchange, _ in cut]
                numbers = exchanges.add(connection, self._bodies, cut)
                numbered = dict(zip(numbers, derived, strict=True))
                records.add(connection, {seq: each.row for seq, each in numbered.items()})
                rollups.add(connection, (each.row for each in derived))
                tags.add(connection, [(seq, tag) for seq, each in numbered.items() for tag in each.tags])
                scores.queue(connection, [(seq, score) for seq, each in numbered.items() for score in each.awaited])
                for seq, each in numbered.items():
                    if each.later:
                        scores.put(connection, seq, each.later)
                late = withheld.erase_late_calls(
                    connection, {seq: each for seq, (each, _) in zip(numbers, cut, strict=True)}
                )
                withheld.add_calls(connection, [each.withheld for each in found if each.withheld])
                if reached:
                    state.write_offset(connection, *reached)
                if rehearsal:
                    raise _ProbeRollback
        except BaseException:
            self._bodies.forget()
            raise
        return {exchange.id for exchange, _ in cut} - late


def read_batch(segment: Segment, start: int) -> tuple[list[Exchange], int]:
    """The exchanges in a segment's next frames, and the offset that follows them. Damage is logged and skipped."""
    batch, end = [], start
    for count, (item, end) in enumerate(segment.read(start, segment.size), 1):
        if isinstance(item, Damage):
            _report_damage(item)
            manifests.note_lost(segment.path, manifests.read_ids(segment.path, item.offset, end))
        else:
            batch.append(item)
        if count >= BATCH_COUNT or end - start >= BATCH_BYTES:
            break
    return batch, end


def _sum_bytes(behind: dict[Segment, int]) -> int:
    return sum(behind.values())


def _report_cut(segment: Segment) -> None:
    log.warning("The spool file %s was cut to %d bytes after more had been indexed.", segment.name, segment.size)


def _report_damage(damage: Damage) -> None:
    fate = f"They are kept at {damage.kept_at}" if damage.kept_at else "No copy of them could be kept"
    log.warning(
        "Skipped %d bytes at offset %d of the spool file %s: %s. %s.",
        *(damage.size, damage.offset, damage.segment, damage.reason, fate),
    )

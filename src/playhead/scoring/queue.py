"""The scores that records await, shared out among the workers of any number of processes."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime

import filelock

from playhead.db import exchanges, records, scores
from playhead.db.filter_sql import where_listed
from playhead.db.scores import ScoreJob
from playhead.errors import StoreError
from playhead.evaluators import Definition
from playhead.filters import Filter
from playhead.record import Score
from playhead.settings import Settings
from playhead.store import file_sync
from playhead.store.derive import complete_record
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store
from playhead.wire.parse import ParsedCall

_LOCKS = 61
"""Jobs share this many lock files. A prime, so that the jobs of one evaluator among several use them all."""


class ScoreQueue:
    """The pending scores. With a filter, it holds only those that the matching records await at this moment."""

    def __init__(self, settings: Settings, filter: Filter | None = None) -> None:
        self.judge_calls = 0
        """How many were counted through this queue."""
        self.store = Store(settings)
        self._database = self.store.database
        self._snapshots = Snapshots(settings.store_path)
        self._condition = where_listed(filter or Filter())
        if filter is not None and self._database.exists():
            with self._database.reading() as connection:
                self._condition &= scores.where_queued_by_now(connection)

    def close(self) -> None:
        self._database.close()

    def pending(self) -> dict[str, int]:
        """Count each evaluator's pending scores, including those that a worker has claimed."""
        return self._database.read_or({}, lambda connection: scores.count_pending(connection, self._condition))

    @contextlib.contextmanager
    def claim(self, name: str) -> Iterator[ScoreJob | None]:
        """Claim an evaluator's oldest free job. The claim is a file lock, so it ends if the process crashes."""
        with self._database.reading() as connection:
            jobs = scores.find_oldest_pending(connection, name, self._condition, _LOCKS)
        for job in jobs:
            with contextlib.ExitStack() as held:
                if self._lock(job, held):
                    yield job
                    return
        yield None

    def read(self, job: ScoreJob) -> tuple[Definition, ParsedCall]:
        """The evaluator as it was at the time of the call, and the call."""
        with self._database.reading() as connection:
            summary, exchange = records.read_summary(connection, job.seq), exchanges.load(connection, job.seq)
        file_sync.pull_for(self._database.settings, [exchange])
        if (snapshot := self._snapshots.get(exchange.snapshot or "")) is None:
            raise StoreError("The snapshot of this call's evaluators cannot be read.")
        definition = next(each for each in snapshot.evaluators if each.name == job.score.name)
        if not self._snapshots.may_run(exchange.snapshot or "", definition, self._database.settings):
            raise StoreError("This evaluator came in an import, and the settings do not name it.")
        return definition, complete_record(summary, exchange)

    def finish(self, job: ScoreJob, score: Score) -> None:
        with self._database.writing() as connection:
            scores.put(connection, job.seq, [score])

    def count_judge_call(self, name: str, cap: int) -> bool:
        """Count a call that is about to be made, unless the judge has had `cap` of them today."""
        with self._database.writing() as connection:
            counted = scores.count_judge_call(connection, name, datetime.now(UTC).date().isoformat(), cap)
        self.judge_calls += counted
        return counted

    def _lock(self, job: ScoreJob, held: contextlib.ExitStack) -> bool:
        lock = self._database.lock(f"claims/{job.id % _LOCKS}")
        with self._database.reading() as connection:
            try:
                held.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                return False
            # The last holder may have finished it since it was listed.
            return scores.is_pending(connection, job)

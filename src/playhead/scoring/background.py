"""Run a worker beside an indexer, or until some records are scored. It is imported only once there is work."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import msgspec

from playhead.errors import log_faults
from playhead.filters import Filter
from playhead.progress import Progress
from playhead.scoring.queue import ScoreQueue
from playhead.settings import Settings
from playhead.settings.watch import Adjust, Watcher

_POLL_S = 0.5
_RETRY_S = 5.0


class ScoringResult(msgspec.Struct, frozen=True, kw_only=True):
    """What `finish_scores` did. `done` includes null scores, and those that another process gave meanwhile."""

    done: int = 0
    pending: int = 0
    judge_calls: int = 0


def keep_scoring(settings: Settings, stop: threading.Event, *, adjust: Adjust | None) -> None:
    """Score until `stop` is set. Errors are logged; the scores stay pending."""
    watcher = Watcher(settings, accept=adjust)
    with contextlib.closing(ScoreQueue(settings)) as queue:
        pause = _POLL_S
        while not stop.wait(pause):
            pause = _RETRY_S
            with log_faults("Scores stay pending."):
                if queue.pending():
                    _work(queue, watcher.current(), stop, adjust)
                pause = _POLL_S


def finish_scores(
    settings: Settings,
    filter: Filter,
    *,
    patience_s: float = float("inf"),
    adjust: Adjust | None = None,
    on_start: Callable[[dict[str, int]], None] | None = None,
    progress: Progress | None = None,
) -> ScoringResult:
    """Compute the pending scores of the records that match. `on_start` gets their number for each evaluator."""
    with contextlib.closing(ScoreQueue(settings, filter)) as queue, ThreadPoolExecutor(1) as thread:
        if not (pending := queue.pending()):
            return ScoringResult()
        if on_start:
            on_start(pending)
        total = left = sum(pending.values())
        stop, deadline = threading.Event(), time.monotonic() + patience_s
        working = thread.submit(_work, queue, settings, stop, adjust)
        try:
            while left and time.monotonic() < deadline and not wait([working], timeout=0.05).done:
                left = sum(queue.pending().values())
                if progress:
                    progress(total - left, total)
        finally:
            stop.set()
        working.result()
        left = sum(queue.pending().values())
        return ScoringResult(done=total - left, pending=left, judge_calls=queue.judge_calls)


def _work(queue: ScoreQueue, settings: Settings, stop: threading.Event, adjust: Adjust | None) -> None:
    from playhead.gateway.core import Gateway
    from playhead.scoring.worker import ScoreWorker

    asyncio.run(ScoreWorker(queue, Gateway(settings, adjust=adjust), stop).run())

"""Compute pending scores in the background, sharing the queue with other workers."""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing

from msgspec.structs import replace

from playhead.db.blobs import ObjectsUnavailable
from playhead.db.scores import ScoreJob
from playhead.errors import PlayheadError, RecordNotFound, StoreError
from playhead.evaluators import Definition, definitions_of
from playhead.gateway import Call
from playhead.gateway.core import Gateway
from playhead.record import Score
from playhead.scoring.queue import ScoreQueue
from playhead.scoring.scorer import PARALLEL_CALLS, Scorer
from playhead.settings import Settings

_POLL_S = 0.25
_GRACE_S = 2.0


def daily_caps(settings: Settings) -> dict[str, int]:
    """Each judge's `max_calls_per_day`."""
    return {each.name: each.max_calls_per_day for each in definitions_of(settings) if each.type == "judge"}


class ScoreWorker:
    """Computes pending scores. Each evaluator has its own tasks, so that a slow one holds up no other."""

    def __init__(self, queue: ScoreQueue, gateway: Gateway, stop: threading.Event) -> None:
        self._queue, self._gateway, self._stop = queue, gateway, stop
        self._tasks: dict[asyncio.Task[None], str] = {}
        self._scorer = Scorer(gateway.settings, gateway, permit=self._keep_to_cap, store=queue.store)

    async def run(self) -> None:
        """Work until told to stop, or until the store fails. A job that is then cut short stays pending."""
        async with aclosing(self._gateway):
            with closing(self._scorer):
                try:
                    while not self._stop.is_set():
                        self._start_tasks()
                        await asyncio.to_thread(self._stop.wait, _POLL_S)
                finally:
                    await self._finish_tasks()

    def _start_tasks(self) -> None:
        for ended in [task for task in self._tasks if task.done()]:
            del self._tasks[ended]
            ended.result()
        busy = Counter(self._tasks.values())
        for name, waiting in self._queue.pending().items():
            for _ in range(min(waiting, PARALLEL_CALLS) - busy[name]):
                self._tasks[asyncio.create_task(self._work(name))] = name

    async def _work(self, name: str) -> None:
        while not self._stop.is_set():
            with self._queue.claim(name) as job:
                if job is None:
                    return
                self._queue.finish(job, await self._score(job))
            await asyncio.sleep(0)

    async def _score(self, job: ScoreJob) -> Score:
        try:
            definition, parsed = self._queue.read(job)
        except ObjectsUnavailable:
            raise
        except (StoreError, RecordNotFound) as error:
            return replace(job.score, reason=str(error))
        self._gateway.refresh()
        return await self._scorer.score_by(definition, parsed)

    @asynccontextmanager
    async def _keep_to_cap(self, definition: Definition, call: Call) -> AsyncIterator[None]:
        # Today's cap wins, so that lowering it stops the spending on a backlog too.
        cap = daily_caps(self._gateway.settings).get(definition.name)
        if cap is None:
            raise PlayheadError("The judge was removed from the settings before it scored this call.")
        if not self._queue.count_judge_call(definition.name, cap):
            raise PlayheadError(f"The judge had made its {cap} calls of the day (max_calls_per_day).")
        yield

    async def _finish_tasks(self) -> None:
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=_GRACE_S)
            for task in late:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

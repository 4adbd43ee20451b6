"""Send calls through the gateway from ordinary code, a few at a time."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from playhead.errors import StoreError
from playhead.exchange import Exchange
from playhead.gateway import Call, Gateway
from playhead.settings import Settings

Progress = Callable[[int, int], None]
"""Told how many are done, and how many there are."""

PARALLEL_CALLS = 4

_log = logging.getLogger(__name__)


def send_all(calls: Sequence[Call], settings: Settings, *, progress: Progress | None = None) -> list[Exchange]:
    """Send and record each call once, and give the exchanges in the order of `calls`.

    Ctrl-C starts no more calls, and is raised once those under way are recorded. A second one abandons them.
    """
    batch = _Batch(calls, settings)
    # A thread of its own, because the caller's may be running an event loop already, as a notebook's is.
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(contextvars.copy_context().run, asyncio.run, batch.run())
        try:
            _watch(sending, batch, progress)
        finally:
            if not sending.done():
                _wind_down(sending, batch)
    sending.result()
    return [batch.exchanges[place] for place in range(len(calls))]


class _Batch:
    """Calls, and the exchanges that they have made so far. Any thread may stop or abandon it."""

    def __init__(self, calls: Sequence[Call], settings: Settings) -> None:
        self.size = len(calls)
        self.exchanges: dict[int, Exchange] = {}
        self.stopped = False
        self._waiting = enumerate(calls)
        self._settings = settings
        self._workers: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        async with Gateway(self._settings) as gateway:
            self._workers = [asyncio.create_task(self._work(gateway)) for _ in range(PARALLEL_CALLS)]
            # One worker's error must not cut short the calls that the others are paying for.
            endings = await asyncio.gather(*self._workers, return_exceptions=True)
        for ending in endings:
            if isinstance(ending, Exception):
                raise ending
        if fault := gateway.recorder.fault:
            raise StoreError(f"Stopped, because calls cannot be recorded: {fault}. Free space or mend the store.")

    def abandon(self) -> None:
        for worker in self._workers:
            if not worker.done():
                worker.get_loop().call_soon_threadsafe(worker.cancel)

    async def _work(self, gateway: Gateway) -> None:
        for place, call in self._waiting:
            if self.stopped or gateway.recorder.fault:
                return
            self.exchanges[place] = await gateway.send(call)


def _watch(sending: Future[None], batch: _Batch, progress: Progress | None = None) -> None:
    finished = False
    while not finished:
        # Short waits, because on Windows Ctrl-C does not end a long one.
        finished = bool(wait([sending], timeout=0.1).done)
        if progress:
            progress(len(batch.exchanges), batch.size)


def _wind_down(sending: Future[None], batch: _Batch) -> None:
    batch.stopped = True
    try:
        _log.warning("Stopping once the calls under way are recorded. Press Ctrl-C again to abandon them.")
        _watch(sending, batch)
    finally:
        batch.abandon()

"""Run an experiment from ordinary code, with progress and a graceful Ctrl-C."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from playhead.experiments.lab import TrialRunner
from playhead.progress import Progress

T = TypeVar("T")

_log = logging.getLogger(__name__)


def run(lab: TrialRunner, work: Callable[[], Awaitable[T]], *, trials: int = 0, progress: Progress | None = None) -> T:
    """Await `work()` inside the lab. `progress` is told how many of the expected `trials` are done.

    Ctrl-C stops the lab, and is raised once `work` has ended. A second one cancels it, abandoning its calls.
    """
    tasks: list[asyncio.Task[Any]] = []

    async def in_lab() -> T:
        async with lab:
            tasks.append(task := asyncio.ensure_future(work()))
            return await task

    # A thread of its own, because the caller's may be running an event loop already, as a notebook's is.
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(contextvars.copy_context().run, lambda: asyncio.run(in_lab()))
        try:
            _wait(running, lambda: progress and progress(lab.finished_trials, trials))
        finally:
            if not running.done():
                lab.stopping = True
                _wind_down(running, tasks)
    return running.result()


def _wait(running: Future[Any], tick: Callable[[], object] = lambda: None) -> None:
    finished = False
    while not finished:
        # Short waits, because on Windows Ctrl-C does not end a long one.
        finished = bool(wait([running], timeout=0.1).done)
        tick()


def _wind_down(running: Future[Any], tasks: list[asyncio.Task[Any]]) -> None:
    try:
        _log.warning("Stopping once the calls under way are recorded. Press Ctrl-C again to abandon them.")
        _wait(running)
    finally:
        for task in tasks:
            if not task.done():
                task.get_loop().call_soon_threadsafe(task.cancel)

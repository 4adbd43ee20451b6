"""Make a plan's calls, and tell of them as they go."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from decimal import Decimal

import msgspec

from playhead.errors import PlayheadError
from playhead.evaluators import definitions_of
from playhead.experiments.allowance import SpendLimit
from playhead.experiments.lab import Trial, TrialRunner
from playhead.experiments.measure import measure
from playhead.experiments.results import Comparison, DiffSpan
from playhead.experiments.sample import ComparedRecord
from playhead.experiments.similarity import similarities
from playhead.experiments.words import word_diff
from playhead.gateway.call import Caller
from playhead.ingest.store import Store
from playhead.record import Evaluation
from playhead.web.workbench.planning import DraftJob
from playhead.web.workbench.recipe import ComparedAnswer, side_of
from playhead.wire import WireApi

_POLL_S = 0.05
_GROWTH = 1.03
"""A reply is read again once it has grown by this factor, so that all the readings together stay linear."""


class Queued(msgspec.Struct, tag="queued"):
    """A replay that is to be made, and the recorded answer. Later events name it by `number`."""

    number: int
    question: str
    old: ComparedAnswer


class TextDelta(msgspec.Struct, tag="words"):
    """More of an answer's text."""

    number: int
    text: str


class Compared(msgspec.Struct, tag="compared", kw_only=True):
    """A replay has been recorded. Today's evaluators scored both sides."""

    number: int
    old: ComparedAnswer
    new: ComparedAnswer
    text: tuple[DiffSpan, ...]
    tool_calls: tuple[DiffSpan, ...]
    comparison: Comparison


class Ended(msgspec.Struct, tag="ended"):
    """What was spent, and why the run ended early, if it did."""

    calls: int
    cost_usd: Decimal | None
    stopped: str | None


Event = Queued | TextDelta | Compared | Ended
_Tell = Callable[[Event], object]


async def replayed(
    store: Store, jobs: Sequence[DraftJob], allowance: SpendLimit, closing: threading.Event
) -> AsyncIterator[Event]:
    """The calls end once the events are no longer read, or `closing` is set."""
    loop, unread = asyncio.get_running_loop(), threading.Event()
    events: asyncio.Queue[Event | None] = asyncio.Queue()

    def work() -> None:
        run = _WorkbenchRun(store, allowance, lambda event: loop.call_soon_threadsafe(events.put_nowait, event))
        asyncio.run(run.until(jobs, lambda: unread.is_set() or closing.is_set()))

    # A thread of its own, so that scoring and comparing never hold up the server's loop.
    working = loop.run_in_executor(None, work)
    working.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while event := await events.get():
            yield event
        await working
    finally:
        unread.set()


class _WorkbenchRun:
    def __init__(self, store: Store, allowance: SpendLimit, tell: _Tell) -> None:
        self._store, self._tell = store, tell
        self._lab = TrialRunner(store.settings, allowance)
        self._definitions = definitions_of(store.settings)

    async def until(self, jobs: Sequence[DraftJob], is_unwanted: Callable[[], bool]) -> None:
        stopped = None
        try:
            async with self._lab:
                task = asyncio.ensure_future(self._replay_all(jobs))
                while not (task.done() or is_unwanted()):
                    await asyncio.wait([task], timeout=_POLL_S)
                task.cancel()
                await task
        except PlayheadError as error:
            stopped = str(error)
        except asyncio.CancelledError:
            stopped = "The run was stopped."
        spent = self._lab.allowance.spent
        self._tell(Ended(spent.calls, spent.usd, stopped))

    async def _replay_all(self, jobs: Sequence[DraftJob]) -> None:
        turns = list(enumerate(job for job in jobs for _ in range(job.times)))
        for number, job in turns:
            record = job.original.record
            self._tell(Queued(number, record.preview.question, side_of(ComparedRecord(record))))
        evaluations = await self._lab.together(self._lab.score(job.original, self._definitions) for job in jobs)
        rescored = {job.original.record.id: each for job, each in zip(jobs, evaluations, strict=True)}
        await self._lab.together(self._replay(number, job, rescored[job.original.record.id]) for number, job in turns)

    async def _replay(self, number: int, job: DraftJob, rescored: Evaluation) -> None:
        listener = _Listener(job.call.api, lambda text: self._tell(TextDelta(number, text)))
        trial = await self._lab.trial(job.call, self._definitions, like=job.original, caller=listener)
        self._tell(await asyncio.to_thread(self._compared, number, job, rescored, trial))

    def _compared(self, number: int, job: DraftJob, rescored: Evaluation, trial: Trial) -> Compared:
        before = ComparedRecord.load(self._store, job.original.record).scored(rescored)
        after = ComparedRecord.load(self._store, trial.reading.record).scored(trial.evaluation)
        slow = {definition.name for definition in self._definitions if definition.slow}
        if scores := [score for score in trial.evaluation.scores if score.name in slow]:
            self._store.add_scores(after.record.id, scores)
        [similarity] = similarities(before.text, [after.text], self._store.settings, allowance=None).scores
        old, new = side_of(before), side_of(after)
        return Compared(
            number=number,
            old=old,
            new=new,
            text=word_diff(old.text, new.text),
            tool_calls=word_diff(old.tool_calls, new.tool_calls),
            comparison=measure(before, after, similarity=similarity),
        )


class _Listener(Caller):
    """Passes on the words that a streamed reply has gained."""

    def __init__(self, api: WireApi, tell: Callable[[str], object]) -> None:
        self._api, self._tell = api, tell
        self._body = bytearray()
        self._bytes_read = self._characters_told = 0

    async def send(self, data: bytes) -> None:
        self._body += data
        if len(self._body) < self._bytes_read * _GROWTH:
            return
        self._bytes_read = len(self._body)
        text = self._api.read_response(bytes(self._body), 200).as_response().text or ""
        if words := text[self._characters_told :]:
            self._characters_told = len(text)
            self._tell(words)

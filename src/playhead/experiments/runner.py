"""The trial runner: it makes the calls of an experiment, scores and retries them, and keeps to the limits."""

import asyncio
import contextlib
import contextvars
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, cast

from msgspec.structs import replace

from playhead.errors import PlayheadError, ReplayRefused, StoreError
from playhead.evaluators import Definition
from playhead.exchange import Exchange
from playhead.experiments.cost import CostEstimator, Spend, SpendLimit
from playhead.gateway import Call, CallRefused, Gateway
from playhead.gateway.call import NOBODY, Caller
from playhead.gateway.routing import NEVER_BEGUN
from playhead.pricing import PriceBook, book_of, price_call
from playhead.progress import Progress
from playhead.record import Evaluation, Record
from playhead.scoring.scorer import Scorer, retry_after_s
from playhead.settings import Settings
from playhead.wire.failures import REPLAY_ADVICE, describe_failure, forbids_replay
from playhead.wire.parse import ParsedCall, read_exchange

PARALLEL_CALLS = 4

T = TypeVar("T")


class Stopped(PlayheadError):
    """Nothing was sent, because a cap leaves no room or the lab was told to stop."""


class Trial(NamedTuple):
    """One recorded call, read and priced, and its scores."""

    exchange: Exchange
    reading: ParsedCall
    evaluation: Evaluation


@dataclass(eq=False)
class _Reservation:
    """Work under way: what is held back for it, and the judges that it has asked."""

    call: Call | None
    like: ParsedCall | None
    held: Spend
    asked: set[str] = field(default_factory=set)


_current_turn: ContextVar[_Reservation] = ContextVar("turn")


class TrialRunner:
    """Belongs to the event loop in which it is entered. Any thread may set `stopping`, after which nothing starts."""

    def __init__(self, settings: Settings, allowance: SpendLimit | None = None) -> None:
        self.allowance = allowance or SpendLimit()
        self.finished_trials = 0
        self.stopping = False
        self._book = book_of(settings)
        self.forecaster = CostEstimator(settings, self._book)
        self._gateway = Gateway(settings)
        self._gateway.recorder.listeners.append(partial(charge, self._book, self.allowance))
        self._scorer = Scorer(settings, self._gateway, permit=self._permit_judge)
        self._slots = asyncio.Semaphore(PARALLEL_CALLS)
        self._released = asyncio.Event()
        self._turns: set[_Reservation] = set()

    async def __aenter__(self) -> Self:
        await self._gateway.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._scorer.close()
        await self._gateway.__aexit__()
        self._require_recording()

    async def trial(
        self,
        call: Call,
        definitions: Sequence[Definition] = (),
        *,
        like: ParsedCall | None = None,
        caller: Caller = NOBODY,
    ) -> Trial:
        """Send a call once and score its answer. `like`, the record that it repeats, sizes it and its judges.

        Raises Stopped, or ReplayRefused where the gateway will not send it. A provider's failure is a trial.
        """
        async with self._turn(call, definitions, like):
            try:
                exchange = await self._gateway.send(call, caller)
            except CallRefused as refusal:
                raise ReplayRefused(str(refusal)) from None
            reading = _priced(self._book, exchange)
            self.forecaster.learn(reading)
            evaluation = await self._scorer.score(reading, definitions)
        self.finished_trials += 1
        return Trial(exchange, reading, evaluation)

    async def score(self, reading: ParsedCall, definitions: Sequence[Definition]) -> Evaluation:
        """Score an answer that exists already. Raises Stopped where the caps leave no room for its judges."""
        async with self._turn(None, definitions, reading):
            return await self._scorer.score(reading, definitions)

    async def together(self, work: Iterable[Awaitable[T]]) -> list[T]:
        """Await all at once. An error stops the lab, and is raised once the calls under way, being paid for, end."""

        async def guarded(each: Awaitable[T]) -> T:
            try:
                return await each
            except Exception as error:
                self.stopping = self.stopping or not isinstance(error, Stopped)
                raise

        endings = await asyncio.gather(*map(guarded, work), return_exceptions=True)
        if errors := [ending for ending in endings if isinstance(ending, BaseException)]:
            raise min(errors, key=lambda error: isinstance(error, Stopped))
        return cast(list[T], endings)

    @contextlib.asynccontextmanager
    async def _turn(
        self, call: Call | None, definitions: Sequence[Definition], like: ParsedCall | None
    ) -> AsyncIterator[None]:
        """Wait for a free slot, and hold back from the allowance the most that the work could take."""
        async with self._slots:
            turn = _Reservation(call, like, self.forecaster.worst(call, definitions, like))
            while objection := self._objection(turn.held):
                if not self._turns:
                    raise Stopped(objection)
                self._released.clear()
                await self._released.wait()
                turn.held = self.forecaster.worst(call, definitions, like)
            if self.stopping:
                raise Stopped("The experiment was stopped.")
            self._require_recording()
            self._turns.add(turn)
            _current_turn.set(turn)
            try:
                yield
            finally:
                self._turns.remove(turn)
                self._released.set()

    def _permit_judge(self, definition: Definition) -> None:
        """A judge's first call is held back already. A retry needs room of its own."""
        turn = _current_turn.get()
        if definition.name in turn.asked:
            more = self.forecaster.worst(turn.call, [definition], turn.like)
            if objection := self._objection(more):
                raise Stopped(f"The judge's call failed, and cannot be tried again. {objection}")
            turn.held += more
        turn.asked.add(definition.name)

    def _objection(self, more: Spend) -> str | None:
        return self.allowance.objection(sum((turn.held for turn in self._turns), more)) if more.calls else None

    def _require_recording(self) -> None:
        if fault := self._gateway.recorder.fault:
            raise StoreError(f"Stopped, because calls cannot be recorded: {fault}. Free space or mend the store.")


def charge(book: PriceBook, allowance: SpendLimit, exchange: Exchange) -> None:
    """For a recorder to call, so that a judge's call and an abandoned one count too."""
    record = _priced(book, exchange).record
    execution, usd = record.execution, record.cost.usd
    unpriced = usd is None and exchange.status in range(200, 300)
    allowance.spent += Spend(
        calls=sum(attempt.error_code not in NEVER_BEGUN for attempt in execution.attempts),
        known_usd=usd or Decimal(0),
        unpriced=frozenset([f"{execution.provider}/{execution.resolved_model}"] if unpriced else []),
    )


def _priced(book: PriceBook, exchange: Exchange) -> ParsedCall:
    reading = read_exchange(exchange)
    usage, cost = price_call(book, exchange, reading)
    return reading._replace(record=replace(reading.record, usage=usage, cost=cost))


RETRIES = 5
_FIRST_PAUSE_S = 0.25
_GLANCE_S = 0.05
"""How often a pause looks whether the lab is stopping."""


class Outage(PlayheadError):
    """A provider stays down, or refuses the key or the account. `trial` is the last try."""

    def __init__(self, trial: Trial) -> None:
        record = trial.reading.record
        advice = "Wait until it is back, then run this again."
        if record.replay_class and forbids_replay(record.replay_class):
            advice = REPLAY_ADVICE[record.replay_class]
        super().__init__(
            f"The provider {record.execution.provider!r} keeps failing ({describe_failure(record)}). {advice} "
            f"See its reply with `playhead show {record.id}`."
        )
        self.trial = trial


def is_outage(record: Record) -> bool:
    """Whether a call failed in a way that may pass: a rate limit, a server's error, no answer, a broken stream."""
    return record.retry_class not in (None, "do_not_retry") or (record.status or 0) >= 500


def is_rate_limit(record: Record) -> bool:
    return record.retry_class == "retry_with_backoff"


def is_locked_out(record: Record) -> bool:
    """Whether the provider refused the key or the account, as it will for every call."""
    return forbids_replay(record.replay_class)


class RetryPolicy:
    """Makes a lab's trials, and tries again after an outage: `retries` times, or five after a rate limit."""

    def __init__(self, lab: TrialRunner, *, retries: int = RETRIES) -> None:
        self._lab, self._retries = lab, retries
        # The lab's own queue lies past the pause, so trials must wait here.
        self._slots = asyncio.Semaphore(PARALLEL_CALLS)
        self._resume_at = 0.0

    async def trial(
        self,
        call: Call,
        definitions: Sequence[Definition] = (),
        *,
        like: ParsedCall | None = None,
        on_retry: Callable[[Record], None] = lambda failed: None,
    ) -> Trial:
        """As `TrialRunner.trial`, but never gives an outage: it raises `Outage` once the retries are spent."""
        failures = 0
        async with self._slots:
            while True:
                await self._pause()
                trial = await self._lab.trial(call, definitions, like=like)
                record = trial.reading.record
                if is_locked_out(record):
                    raise Outage(trial)
                if not is_outage(record):
                    return trial
                if failures >= (RETRIES if is_rate_limit(record) else self._retries):
                    raise Outage(trial)
                on_retry(record)
                pause = max(_FIRST_PAUSE_S * 2**failures * random.uniform(0.5, 1), retry_after_s(trial.exchange))
                self._resume_at = max(self._resume_at, time.monotonic() + pause)
                failures += 1

    async def _pause(self) -> None:
        while not self._lab.stopping and (left := self._resume_at - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _GLANCE_S))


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

"""The trial runner. Every experiment spends through it, and it alone plans, caps, retries, reports and stops.

runner = TrialRunner(settings, SpendLimit(max_cost="0.50"))
plan = runner.plan([[spec]] * 8)

async def search():
    first = await runner.gather(runner.trial(spec) for _ in range(4))
    ...  # Choose the next batch from these results.

runner.run(search)
"""

import asyncio
import contextvars
import itertools
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing, asynccontextmanager, closing
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from msgspec.structs import replace

from playhead.errors import PlayheadError, ReplayRefused, StoreError
from playhead.evaluators import Definition, definitions_of
from playhead.exchange import Exchange
from playhead.experiments.cost import CostEstimator, Plan, Reservations, Spend, SpendLimit, Stopped, TrialSpec
from playhead.experiments.results import Silence
from playhead.experiments.running import WorkKind, announce_work
from playhead.gateway import Call, CallRefused
from playhead.gateway.call import NOBODY, Caller
from playhead.gateway.core import Gateway
from playhead.gateway.routing import NEVER_BEGUN
from playhead.pricing.book import book_of
from playhead.pricing.cost import price_call
from playhead.progress import Progress
from playhead.record import Evaluation, Record
from playhead.scoring.scorer import Scorer
from playhead.settings import Settings
from playhead.store.store import Store
from playhead.text import counted
from playhead.wire.failures import REPLAY_ADVICE, describe_failure, forbids_replay
from playhead.wire.parse import ParsedCall, read_exchange
from playhead.wire.retry import (
    LONGEST_PAUSE_S,
    RetryPolicy,
    is_outage,
    is_rate_limit,
    is_unknown_model,
    read_retry_after,
)

PARALLEL_CALLS = 4
RETRY = RetryPolicy()

_POLL_S = 0.05
_UPDATE_EVERY_S = 1.0
_GRACE_S = 1.0
"""How long the calls under way, which are paid for, may go on after a stop."""
_SILENT_AFTER_S = 5
_WARN_EVERY_S = 30
_NOTABLE_PAUSE_S = 0.5
_CUT_OFF = ("cancelled", "interrupted")

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Trial(NamedTuple):
    """What a trial gave: its recorded call, parsed and priced, and its scores."""

    exchange: Exchange
    parsed: ParsedCall
    evaluation: Evaluation


class Outage(PlayheadError):
    """A model cannot be reached, so its failure says nothing about the request. `trial` is the last try."""

    def __init__(self, trial: Trial) -> None:
        record = trial.parsed.record
        code, advice = "outage", "Wait until it is back, then run this again."
        if record.replay_class and forbids_replay(record.replay_class):
            code, advice = "locked_out", REPLAY_ADVICE[record.replay_class]
        elif is_unknown_model(record):
            code, advice = "unknown_model", f"Check that it has a model named {record.execution.resolved_model!r}."
        elif (read_retry_after(trial.exchange, trial.parsed) or 0) > LONGEST_PAUSE_S:
            advice = f"It asks for a wait of over {LONGEST_PAUSE_S} s. Try again later."
        super().__init__(
            f"The provider {record.execution.provider!r} keeps failing ({describe_failure(record)}): "
            f"{advice[0].lower()}{advice[1:]} See its reply with `playhead show {record.id}`.",
            code=code,
        )
        self.trial = trial


def is_unreachable(record: Record) -> bool:
    """Whether a call may have failed without its model ever seeing it."""
    return is_outage(record) or forbids_replay(record.replay_class) or is_unknown_model(record)


class TrialRunner:
    """Makes the trials of one experiment, within one spending limit.

    `plan` spends nothing. `run` is called once, and its work awaits `trial`, `score` and `gather`. With a `store`,
    the scores of configured judges and Python evaluators are saved, so that nobody pays for them again.
    """

    def __init__(self, settings: Settings, limit: SpendLimit | None = None, store: Store | None = None) -> None:
        self.limit = limit or SpendLimit()
        self.finished_trials = 0
        self._settings, self._store, self._book = settings, store, book_of(settings)
        self._estimator = CostEstimator(settings, self._book)
        self._slots = asyncio.Semaphore(PARALLEL_CALLS)
        # Room is held for a whole trial, so that an answer can be judged, and again for each call as it is sent.
        self._trial_room, self._call_room = Reservations(self.limit), Reservations(self.limit)
        self._under_way: dict[object, str] = {}
        """The provider of each call that has been sent and has not ended."""
        self._answered: dict[Hashable, Call] = {}
        """For each model, a call that it has answered."""
        self._should_stop: Callable[[], bool] = lambda: False
        self._abandon_at = math.inf
        self._paused_until = self._quiet_since = 0.0

    def plan(self, batches: Iterable[Sequence[TrialSpec]]) -> Plan:
        """Estimate batches of trials under the limit. A batch is what is of use only as a whole, such as a pair."""
        return self._estimator.plan(batches, self.limit)

    @property
    def spent(self) -> Spend:
        """What has been spent. The calls under way count as calls, and their cost is added when they end."""
        return self.limit.spent + Spend(calls=len(self._under_way))

    @property
    def silence(self) -> Silence | None:
        """The calls under way, if none has ended for some time."""
        providers, seconds = list(self._under_way.values()), int(time.monotonic() - self._quiet_since)
        return Silence(providers[0], seconds, len(providers)) if providers and seconds >= _SILENT_AFTER_S else None

    @property
    def stopping(self) -> bool:
        return self._abandon_at < math.inf

    @property
    def is_asked_to_stop(self) -> bool:
        """Whether a person or a caller asked for a stop, as opposed to a cap or an error."""
        return self._should_stop()

    def stop(self) -> None:
        """Start no more trials, and abandon those that do not end within a second. Any thread may call this."""
        self._abandon_at = min(self._abandon_at, time.monotonic() + _GRACE_S)

    def run(
        self,
        work: Callable[[], Awaitable[T]],
        *,
        progress: Progress | None = None,
        count: Callable[[], tuple[int, int]] = lambda: (0, 0),
        should_stop: Callable[[], bool] = lambda: False,
        on_update: Callable[[], object] = lambda: None,
        kind: WorkKind = "replay",
        page: str | None = None,
    ) -> T:
        """Await `work()` and give its result. Ctrl-C stops the runner, and is raised once the work has ended.

        `progress` gets what `count` gives, in the caller's thread. `on_update` is called between the steps of the
        work, at most once a second, when `spent` or `silence` has changed. Meanwhile every page lists the work as
        one of this `kind`, with a link to `page`, and can stop it.
        """
        with (
            announce_work(self._settings, kind) as listed,
            listed.count(self, page),
            # The caller's thread may be running an event loop already, as Jupyter's is.
            ThreadPoolExecutor(1) as thread,
        ):
            self._should_stop = lambda: listed.stop.is_set() or should_stop()
            context = contextvars.copy_context()
            running = thread.submit(context.run, lambda: asyncio.run(self._supervise(work, on_update)))
            try:
                finished = False
                while not finished:
                    # Short waits, because on Windows Ctrl-C does not end a long one.
                    finished = bool(wait([running], timeout=2 * _POLL_S).done)
                    if progress:
                        progress(*count())
            finally:
                if not running.done():
                    self.stop()
                    _log.warning("Stopping. The calls under way have one second to end.")
                    wait([running])
        return running.result()

    async def trial(
        self,
        spec: TrialSpec,
        *,
        retry: RetryPolicy | None = RETRY,
        on_retry: Callable[[Trial], object] = lambda failed: None,
        control: bool = False,
        caller: Caller = NOBODY,
    ) -> Trial:
        """Make one trial and score its answer. An outage is retried, so any error in the result is the request's own.

        With no `retry`, whatever the provider does is the result. With `control`, an unknown model is an outage too,
        and a failure that lasts is the result after all if the model still answers a call that it answered before.

        Raises `Stopped`, `Outage`, or `ReplayRefused` where the gateway will not send the call.
        """
        assert spec.call, "An answer that exists already is given to `score`."
        async with self._slots:
            for retried in itertools.count():
                while not self.stopping and (left_s := self._paused_until - time.monotonic()) > 0:
                    await asyncio.sleep(min(left_s, _POLL_S))
                trial = await self._attempt(spec, caller)
                record = trial.parsed.record
                if retry is None or (pause_s := retry.choose_pause(trial.exchange, trial.parsed, retried)) is None:
                    break
                on_retry(trial)
                self._pause(pause_s, record)
            self.note_answer(spec.call, record)
            is_result = not is_unreachable(record) or (is_unknown_model(record) and not (control or is_outage(record)))
            if retry and not is_result and not (control and await self._passes_control(spec.call, record)):
                raise Outage(trial)
        self.finished_trials += 1
        return trial

    async def score(
        self,
        parsed: ParsedCall,
        definitions: Sequence[Definition],
        on_failure: Callable[[Trial], object] = lambda failed: None,
    ) -> Evaluation:
        """Score an answer that exists already. Raises `Stopped` where the limit leaves no room for its judges.

        `on_failure` gets the last try of each judge's call that failed in spite of retries.
        """

        def report(exchange: Exchange) -> None:
            on_failure(Trial(exchange, read_exchange(exchange), Evaluation()))

        async with self._slots, self._reserve(TrialSpec(None, definitions, parsed)):
            return await self._await_until_stopped(self._scorer.score(parsed, definitions, report))

    async def gather(self, work: Iterable[Awaitable[T]], *, stop_on_error: bool = True) -> list[T]:
        """Await all at once. An error is raised only when the rest has ended, and a real one before `Stopped`."""

        async def guard(each: Awaitable[T]) -> T:
            try:
                return await each
            except Exception as error:
                if stop_on_error and not isinstance(error, Stopped):
                    self.stop()
                raise

        endings = await asyncio.gather(*map(guard, work), return_exceptions=True)
        if errors := [ending for ending in endings if isinstance(ending, BaseException)]:
            raise min(errors, key=lambda error: isinstance(error, Stopped))
        return cast(list[T], endings)

    def note_answer(self, call: Call, record: Record) -> None:
        """Remember a call that was answered, perhaps in an earlier run, as the control for its model."""
        if record.outcome == "ok":
            self._answered[_name_model(call, record)] = call

    async def send(self, call: Call, like: ParsedCall | None, deliver: Callable[[], Awaitable[Exchange]]) -> Exchange:
        """Await `deliver()`, which sends `call`, once the limit has room. It may be awaited in any event loop.

        This is for trials that make their calls through a gateway of their own, which must report to `charge`.
        """
        async with self._admit(call, like):
            self._require_running()
            return await self._await_until_stopped(deliver())

    def charge(self, exchange: Exchange) -> None:
        """Count a call against the limit. A recorder calls this, so that an abandoned call counts too."""
        parsed = self._price(exchange)
        self._estimator.learn(parsed)
        execution, usd = parsed.record.execution, parsed.record.cost.usd
        unpriced = usd is None and exchange.status in range(200, 300)
        spend = at_most = Spend(
            calls=sum(attempt.error_code not in NEVER_BEGUN for attempt in execution.attempts),
            known_usd=usd or Decimal(0),
            unpriced=frozenset([f"{execution.provider}/{execution.resolved_model}"] if unpriced else []),
        )
        # A provider may finish, and bill, a call that was cut off.
        if spend.calls and (unpriced or exchange.status is None or parsed.record.outcome in _CUT_OFF):
            bill = self._estimator.estimate_bill(parsed)
            at_most = replace(bill, calls=spend.calls, known_usd=max(bill.known_usd, spend.known_usd))
        self.limit.charge(spend, at_most)

    @cached_property
    def _gateway(self) -> Gateway:
        """Made on first use, because it writes to the store's folder and a plan must not."""
        gateway = Gateway(self._settings)
        gateway.recorder.listeners.append(self.charge)
        return gateway

    async def _supervise(self, work: Callable[[], Awaitable[T]], on_update: Callable[[], object]) -> T:
        self._scorer = Scorer(
            self._settings, self._gateway, permit=lambda _, call: self._admit(call, None), store=self._store
        )
        async with aclosing(self._gateway):
            with closing(self._scorer):
                task = asyncio.ensure_future(work())
                try:
                    await self._watch(task, on_update)
                except Exception:
                    self.stop()
                    await asyncio.gather(task, return_exceptions=True)
                    raise
        self._require_recording()
        return task.result()

    async def _watch(self, task: asyncio.Future[T], on_update: Callable[[], object]) -> None:
        reported, next_update, next_warning = (self.spent, self.silence), time.monotonic() + _UPDATE_EVERY_S, 0.0
        while not task.done():
            if self._should_stop():
                self.stop()
            now, silence = time.monotonic(), self.silence
            if silence and now >= next_warning:
                _log.warning("%s", describe_silence(silence))
                next_warning = now + _WARN_EVERY_S
            if now >= next_update and (self.spent, silence) != reported:
                reported = self.spent, silence
                on_update()
                next_update = time.monotonic() + _UPDATE_EVERY_S
            await asyncio.wait([task], timeout=_POLL_S)

    async def _attempt(self, spec: TrialSpec, caller: Caller) -> Trial:
        """One try of a trial. A subclass makes a trial of another shape here, such as a run of an application."""
        call = spec.call
        assert call
        async with self._reserve(spec):
            try:
                exchange = await self.send(call, spec.like, lambda: self._gateway.send(call, caller))
            except CallRefused as refusal:
                raise ReplayRefused(str(refusal)) from None
            parsed = self._price(exchange)
            evaluation = await self._score(parsed, spec.definitions)
        await self._save_slow_scores(exchange.id, spec.definitions, evaluation)
        return Trial(exchange, parsed, evaluation)

    async def _passes_control(self, call: Call, failed: Record) -> bool:
        control = self._answered.get(_name_model(call, failed))
        if control is None or is_rate_limit(failed) or forbids_replay(failed.replay_class):
            return False
        control = replace(control, origin=replace(control.origin, replay_key=None))
        return not is_unreachable((await self._attempt(TrialSpec(control), NOBODY)).parsed.record)

    async def _score(self, parsed: ParsedCall, definitions: Sequence[Definition]) -> Evaluation:
        return await self._await_until_stopped(self._scorer.score(parsed, definitions))

    async def _save_slow_scores(self, id: str, definitions: Sequence[Definition], evaluation: Evaluation) -> None:
        slow = {each.name for each in definitions if each.slow and each in definitions_of(self._settings)}
        if self._store and (scores := [score for score in evaluation.scores if score.name in slow]):
            await asyncio.to_thread(self._store.add_scores, id, scores)

    @asynccontextmanager
    async def _reserve(self, spec: TrialSpec) -> AsyncIterator[None]:
        """Hold back what a trial and its judges could take."""
        self._require_running()
        async with self._trial_room.hold(lambda: (worst := self._estimator.estimate(spec).worst, worst)):
            self._require_running()
            yield

    @asynccontextmanager
    async def _admit(self, call: Call, like: ParsedCall | None) -> AsyncIterator[None]:
        """Let one call start when the limit would hold even if every other call under way ran to its ceiling."""

        def size() -> tuple[Spend, Spend]:
            cost = self._estimator.estimate(TrialSpec(call, (), like))
            return cost.worst, cost.ceiling

        async with self._call_room.hold(size):
            if not self._under_way:
                self._quiet_since = time.monotonic()
            self._under_way[key := object()] = call.target.provider if call.target else call.route or call.provider
            try:
                yield
            finally:
                del self._under_way[key]
                self._quiet_since = time.monotonic()

    async def _await_until_stopped(self, work: Awaitable[T]) -> T:
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=_POLL_S))[0] and time.monotonic() < self._abandon_at:
                pass
        finally:
            # A cancelled call ends upstream too, and is recorded.
            if task.cancel():
                await asyncio.wait([task])
        if task.cancelled():
            self._require_running()
        return task.result()

    def _pause(self, seconds: float, failed: Record) -> None:
        """Hold up every trial, since the others would meet the same rate limit or outage."""
        now = time.monotonic()
        if seconds >= _NOTABLE_PAUSE_S and now >= self._paused_until:
            provider, cause = failed.execution.provider, describe_failure(failed)
            _log.warning("A call to %r failed (%s). Waiting %.1f s before the next try.", provider, cause, seconds)
        self._paused_until = max(self._paused_until, now + seconds)

    def _price(self, exchange: Exchange) -> ParsedCall:
        parsed = read_exchange(exchange)
        usage, cost = price_call(self._book, exchange, parsed)
        return parsed._replace(record=replace(parsed.record, usage=usage, cost=cost))

    def _require_running(self) -> None:
        if self._should_stop():
            self.stop()
        if self.stopping:
            raise Stopped("The experiment was stopped.")
        self._require_recording()

    def _require_recording(self) -> None:
        if fault := self._gateway.recorder.fault:
            raise StoreError(f"Stopped, because calls cannot be recorded: {fault}. Free space or repair the store.")


def describe_silence(silence: Silence) -> str:
    return (
        f"The provider {silence.provider!r} is silent or slow: no answer has come in {silence.seconds:,} s. "
        f"Still waiting for {counted(silence.calls, 'call')}."
    )


def _name_model(call: Call, record: Record) -> Hashable:
    """Equal for calls that go to the same model, or along the same route."""
    if call.route:
        return call.route, call.target and call.target[:2]
    return record.execution.provider, record.execution.resolved_model

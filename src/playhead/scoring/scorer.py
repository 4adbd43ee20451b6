"""Score a call now, with quick and slow evaluators alike."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager

from playhead.errors import PlayheadError
from playhead.evaluators import Definition, applies, evaluation_of, quick_score
from playhead.evaluators.definition import unknown_score
from playhead.evaluators.judge import find_obstacle, judge_request, judge_score
from playhead.evaluators.python import PythonRunner
from playhead.exchange import JSON_HEADERS, JUDGED, Exchange, Labels, Origin
from playhead.gateway import Call, Target
from playhead.gateway.core import Gateway
from playhead.record import Evaluation, Record, Score
from playhead.settings import Settings
from playhead.settings.schema import parse_model
from playhead.store.store import Store
from playhead.threads.history import read_whole
from playhead.wire import DEFAULT_API
from playhead.wire.failures import describe_failure
from playhead.wire.json_values import Object, dump
from playhead.wire.parse import ParsedCall, read_exchange
from playhead.wire.provenance import names_history
from playhead.wire.retry import RetryPolicy

PARALLEL_CALLS = 4
"""For each judge."""

_RETRY = RetryPolicy(retries=2, rate_limit_retries=2, first_pause_s=1)

_OnFailure = Callable[[Exchange], None] | None


def judge_call(
    name: str, model: str | None, body: Object, judged: Record, settings: Settings, earlier: Iterable[str] = ()
) -> Call:
    """Build a judge's call from `body`, an OpenAI chat request. `model` defaults to the judged record's own.

    If the judge is shown other records' text too, `judged` has a `JUDGED` tag for each. `earlier` are the records
    that its history was rebuilt from.
    """
    tags = (JUDGED + judged.id, *[tag for tag in judged.tags if tag.startswith(JUDGED)])
    route = model if model in settings.routes else None
    if model and not route:
        parse_model(model, settings.providers, lambda why: PlayheadError(f"The judge's model cannot be used. {why}"))
    target = Target(*settings.targets_of(model)[0]) if model else _own_target(judged, settings)
    return Call(
        api=DEFAULT_API,
        provider=target.provider,
        path=DEFAULT_API.path_at(),
        headers=JSON_HEADERS,
        body=dump(body | {"model": target.model}),
        labels=Labels(scenario=f"judge:{name}", tags=tags),
        origin=Origin(kind="internal", sources=(*(tag.removeprefix(JUDGED) for tag in tags), *earlier)),
        routable=True,
        target=None if route else target,
        route=route,
    )


def _own_target(judged: Record, settings: Settings) -> Target:
    execution = judged.execution
    provider = settings.providers.get(execution.provider)
    if provider is None or (not provider.serves(execution.base_url or "") and not judged.source):
        raise PlayheadError(
            f"The provider {execution.provider!r} is no longer at {execution.base_url}, so this call's text was not"
            " sent to it. Give the judge a model."
        )
    if not execution.resolved_model:
        raise PlayheadError("This call names no model that could judge it. Give the judge a model.")
    return Target(execution.provider, execution.resolved_model)


class Scorer:
    """Scores calls, in the gateway's event loop. Tasks may share it. It stores only the judges' own calls.

    Each call of a judge, retries included, is made inside `permit`. If that raises a `PlayheadError`, the score is
    null, with the error as its reason. History that the provider holds is rebuilt from `store`.
    """

    def __init__(
        self,
        settings: Settings,
        gateway: Gateway,
        *,
        permit: Callable[[Definition, Call], AbstractAsyncContextManager[None]],
        store: Store | None = None,
    ) -> None:
        self._store = store
        self._root, self._gateway, self._permit = settings.root, gateway, permit
        # Each evaluator has its own, so that one that hangs holds up no other.
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._runners: dict[str, tuple[PythonRunner, ThreadPoolExecutor]] = {}

    def close(self) -> None:
        """End the processes that run Python evaluators."""
        for runner, thread in self._runners.values():
            thread.shutdown(wait=False, cancel_futures=True)
            runner.close()

    async def score(
        self, parsed: ParsedCall, definitions: Iterable[Definition], on_failure: _OnFailure = None
    ) -> Evaluation:
        """The scores of the evaluators that apply, whatever their `sample`. `on_failure` gets a judge's failed call."""
        chosen = [each for each in definitions if applies(each, parsed, sampled=False)]
        return evaluation_of(await asyncio.gather(*[self.score_by(each, parsed, on_failure) for each in chosen]))

    async def score_by(self, definition: Definition, parsed: ParsedCall, on_failure: _OnFailure = None) -> Score:
        """One evaluator's score. A failure gives null, with the reason."""
        try:
            history = None
            if self._store and definition.reads_history and names_history(parsed.conversation):
                parsed, history = await asyncio.to_thread(read_whole, self._store, parsed)
            if not definition.slow:
                return quick_score(definition, parsed)
            if definition.type == "judge":
                if history and history.missing:
                    return unknown_score(definition, f"Not judged. {history.missing}")
                return await self._ask_judge(definition, parsed, history.earlier if history else (), on_failure)
            return await self._run_function(definition, parsed)
        except PlayheadError as error:
            return unknown_score(definition, str(error))
        except TimeoutError:
            return unknown_score(
                definition, f"The judge gave no answer in {definition.timeout_s:g} seconds (timeout_s)."
            )
        except Exception as error:
            return unknown_score(definition, f"The evaluator failed ({type(error).__name__}).")

    async def _run_function(self, definition: Definition, parsed: ParsedCall) -> Score:
        if definition.name not in self._runners:
            self._runners[definition.name] = PythonRunner(self._root), ThreadPoolExecutor(1)
        runner, thread = self._runners[definition.name]
        return await asyncio.wrap_future(thread.submit(runner.score, definition, parsed))

    async def _ask_judge(
        self, definition: Definition, parsed: ParsedCall, earlier: Iterable[str], on_failure: _OnFailure
    ) -> Score:
        if obstacle := find_obstacle(definition, parsed):
            return unknown_score(definition, obstacle)
        model, body = judge_request(definition, parsed)
        call, retried = judge_call(definition.name, model, body, parsed.record, self._gateway.settings, earlier), 0
        async with self._slots.setdefault(definition.name, asyncio.Semaphore(PARALLEL_CALLS)):
            while True:
                async with self._permit(definition, call):
                    exchange = await asyncio.wait_for(self._gateway.send(call), definition.timeout_s)
                _, answer, record = reply = read_exchange(exchange)
                if record.outcome == "ok":
                    return judge_score(definition, answer)
                if (pause_s := _RETRY.choose_pause(exchange, reply, retried)) is None:
                    if on_failure:
                        on_failure(exchange)
                    cause = describe_failure(record)
                    raise PlayheadError(f"The judge's call failed ({cause}). See it with `playhead show {record.id}`.")
                await asyncio.sleep(pause_s)
                retried += 1

"""Estimate what trials will cost, and hold an experiment to its limits."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from decimal import Decimal
from typing import NamedTuple

import msgspec

from playhead.conversation import Conversation
from playhead.errors import PlayheadError, option
from playhead.evaluators import Definition, applies
from playhead.evaluators.judge import judge_request
from playhead.gateway import Call
from playhead.pricing.book import PriceBook
from playhead.pricing.cost import estimate_input, quote
from playhead.settings import Settings
from playhead.settings.amounts import parse_dollars
from playhead.text import format_money
from playhead.wire import DEFAULT_API
from playhead.wire.apis.base import common_name
from playhead.wire.json_values import parse_object
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import names_history

_INPUT_MARGIN = 1.25
"""Another model's tokenizer may count more."""
_ANSWER_MARGIN = 2
"""An answer with no output limit is expected to be at most this many times the longest so far."""
_SHORTEST_ANSWER = 100
"""In tokens. It stands for an answer whose length nothing tells."""
_LONGEST_ANSWER = 400_000
"""In tokens. No model is expected to write more in one answer."""
_POLL_S = 0.005


class Stopped(PlayheadError):
    """A trial was not made. The code is `call_cap`, `cost_cap`, `unpriced`, or `stopped` if that was asked for."""

    code = "stopped"


class Spend(msgspec.Struct, frozen=True, kw_only=True):
    """Calls to providers, judges' and failed attempts included, and their cost."""

    calls: int = 0
    known_usd: Decimal = Decimal(0)
    unpriced: frozenset[str] = frozenset()
    """Each `provider/model` whose cost `known_usd` lacks."""

    @property
    def usd(self) -> Decimal | None:
        return None if self.unpriced else self.known_usd

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            calls=self.calls + other.calls,
            known_usd=self.known_usd + other.known_usd,
            unpriced=self.unpriced | other.unpriced,
        )


class SpendLimit:
    """Caps on calls and on US dollars, and what has been spent against them. None is no cap."""

    def __init__(self, *, max_calls: int | None = None, max_cost: Decimal | float | str | None = None) -> None:
        self.max_calls = max_calls
        self.max_cost = None if max_cost is None else _parse_cap(max_cost)
        self.spent = Spend()
        self._outer = _outer_limit.get()

    def charge(self, spend: Spend, at_most: Spend) -> None:
        """Count a call. An outer limit counts `at_most`, which is more where the provider's bill is not known."""
        self.spent += spend
        if self._outer:
            self._outer.charge(at_most, at_most)

    def refuse(self, more: Spend) -> Stopped | None:
        """The reason why this much more may not be spent, or None if it may."""
        total = self.spent + more
        if self.max_calls is not None and total.calls > self.max_calls:
            return Stopped(
                f"The cap on calls is {self.max_calls:,}, with {self.spent.calls:,} made, and going on could take "
                f"{more.calls:,} more, counting judges and failovers. Raise the cap.",
                code="call_cap",
            )
        if self.max_cost is None:
            return None
        if total.unpriced:
            other_way = "" if self._outer else f", or leave out {option('max_cost')}"
            return Stopped(
                f"No price is known for {', '.join(sorted(total.unpriced))}, so a cap on cost cannot be kept. "
                f"Add one under [[prices]] in playhead.toml{other_way}.",
                code="unpriced",
            )
        if total.known_usd > self.max_cost:
            return Stopped(
                f"The cap on cost is {format_money(self.max_cost)}, with {format_money(self.spent.known_usd)} spent, "
                f"and going on could cost {format_money(more.known_usd)} more. "
                f"Raise {option('max_cost')}, or lower the request's max_tokens.",
                code="cost_cap",
            )
        return None


_outer_limit: ContextVar[SpendLimit | None] = ContextVar("outer_limit", default=None)


@contextlib.contextmanager
def charging_to(limit: SpendLimit) -> Iterator[None]:
    """Count what the experiments in this block spend against `limit` too, however they end.

    The caller keeps to it, by giving each experiment no more than is left.
    """
    token = _outer_limit.set(limit)
    try:
        yield
    finally:
        _outer_limit.reset(token)


def _parse_cap(amount: Decimal | float | str) -> Decimal:
    with contextlib.suppress(ValueError):
        if (dollars := parse_dollars(amount)) <= 1_000_000:
            return dollars
    given = repr(amount) if isinstance(amount, str) else amount
    raise PlayheadError(f"{given} is no cap on cost. Give US dollars from 0 to a million, such as 0.50 or 1000.")


class Reservations:
    """Reserves part of a limit for the work under way. Work that must wait for room starts in order of arrival."""

    def __init__(self, limit: SpendLimit) -> None:
        self._limit = limit
        self._held: dict[object, Spend] = {}
        self._queue: deque[object] = deque()

    @contextlib.asynccontextmanager
    async def hold(self, size: Callable[[], tuple[Spend, Spend]]) -> AsyncIterator[None]:
        """`size` gives the room that the work needs in order to start, and the room that is then held for it.

        Raises `Stopped` if there is no room even when nothing else is under way.
        """
        self._queue.append(key := object())
        try:
            while self._queue[0] is not key:
                await asyncio.sleep(_POLL_S)
            while True:
                (needed, held), others = size(), dict(self._held)
                if not (refusal := self._limit.refuse(sum(others.values(), needed)) if needed.calls else None):
                    break
                if not others:
                    raise refusal
                # Polling, because an application's calls wait in the event loop of another thread.
                while self._held == others:
                    await asyncio.sleep(_POLL_S)
            self._held[key] = held
        finally:
            self._queue.remove(key)
        try:
            yield
        finally:
            del self._held[key]


class TrialSpec(NamedTuple):
    """A call to make, and the evaluators of its answer.

    `like` is a similar record, which gives their size. With no call, the spec stands for scoring its answer.
    """

    call: Call | None
    definitions: Sequence[Definition] = ()
    like: ParsedCall | None = None


class CostRange(NamedTuple):
    """What a trial and its judges may take."""

    likely: Spend
    """If the first target of each request answers, at the recorded length."""
    worst: Spend
    """If every target is tried, and the costliest answers up to its output limit, or twice the longest so far."""
    ceiling: Spend
    """The same, except that an answer with no output limit is as long as any model can write."""


class Plan(NamedTuple):
    """What some batches of trials are likely to take. `batches` and `likely` cover those that fit the limit."""

    batches: int
    likely: Spend
    refusal: Stopped | None
    """Why the first batch that does not fit would not be run."""
    likely_uncapped: Spend
    worst_uncapped: Spend


class _RequestSize(NamedTuple):
    """The providers and models that a request may go to, in order, and its size in tokens."""

    places: Sequence[tuple[str, str]]
    input_tokens: int
    likely_output: int = 0
    worst_output: int = 0
    ceiling_output: int = 0


class CostEstimator:
    """Estimates the cost of trials from their requests, and from the answers that it has seen."""

    def __init__(self, settings: Settings, book: PriceBook) -> None:
        self._settings, self._book = settings, book
        self._longest_answer = _SHORTEST_ANSWER
        self._output_limits_hold = True

    def learn(self, parsed: ParsedCall) -> None:
        """Take note of how long answers can be, and of a provider that writes past the request's output limit."""
        conversation, tokens = parsed.conversation, parsed.record.usage.output_tokens or 0
        self._longest_answer = max(self._longest_answer, tokens)
        if (limit := _param(conversation, "max_tokens")) and tokens > limit * (_param(conversation, "n") or 1):
            self._output_limits_hold = False

    def plan(self, batches: Iterable[Sequence[TrialSpec]], limit: SpendLimit) -> Plan:
        """Follows the runner's rule: a trial starts only if its worst case fits beside what is spent by then."""
        # Each spec is kept beside its cost, so that its id is not used again.
        known: dict[int, tuple[TrialSpec, CostRange]] = {}
        fitting, first_refusal = 0, None
        within = likely = worst = Spend()
        for batch in batches:
            spent, refusal = within, None
            for spec in batch:
                if id(spec) not in known:
                    known[id(spec)] = spec, self.estimate(spec)
                cost = known[id(spec)][1]
                if cost.worst.calls:
                    refusal = refusal or limit.refuse(spent + cost.worst)
                spent, likely, worst = spent + cost.likely, likely + cost.likely, worst + cost.worst
            if not refusal:
                fitting, within = fitting + 1, spent
            first_refusal = first_refusal or refusal
        return Plan(fitting, within, first_refusal, likely, worst)

    def estimate(self, spec: TrialSpec) -> CostRange:
        likely = worst = ceiling = Spend()
        answer_tokens = 0
        for request in self._list_requests(spec):
            input_tokens = round(request.input_tokens * _INPUT_MARGIN) + answer_tokens
            likely += self._price(request.places[:1], request.input_tokens, request.likely_output)
            worst += self._price(request.places, input_tokens, request.worst_output)
            ceiling += self._price(request.places, input_tokens, request.ceiling_output)
            # The judges, which follow the call, read its answer.
            answer_tokens = answer_tokens or (request.worst_output if spec.call else 0)
        return CostRange(likely, worst, ceiling)

    def estimate_bill(self, parsed: ParsedCall) -> Spend:
        """The worst case of a call whose provider never said what it used, such as one that was abandoned."""
        execution = parsed.record.execution
        size = self._measure([(execution.provider, execution.resolved_model or "")], parsed.conversation, None)
        return self._price(size.places, round(size.input_tokens * _INPUT_MARGIN), size.worst_output)

    def _list_requests(self, spec: TrialSpec) -> list[_RequestSize]:
        call, definitions, like = spec
        requests, places = [], []
        if like:
            self.learn(like)
            places = [(like.record.execution.provider, like.record.execution.resolved_model or "")]
        if call:
            conversation = call.api.read_request(call.path, parse_object(call.body) or {})
            places = self._list_places(call, conversation.model or (like and like.conversation.model) or "")
            size = self._measure(places, conversation, like)
            requests.append(_RequestSize(places, size.input_tokens) if call.api.is_embedding else size)
        for definition in definitions:
            if like and definition.type == "judge" and (call or applies(definition, like, sampled=False)):
                choice, body = judge_request(definition, like)
                question = DEFAULT_API.read_request("", body)
                requests.append(self._measure(self._settings.targets_of(choice) if choice else places, question, None))
        return requests

    def _list_places(self, call: Call, model: str) -> list[tuple[str, str]]:
        first = [(call.target.provider, call.target.model or model)] if call.target else []
        rest = self._settings.targets_of(call.route) if call.route else []
        return list(dict.fromkeys(first + rest)) or [(call.provider, model)]

    def _measure(
        self, places: Sequence[tuple[str, str]], conversation: Conversation, like: ParsedCall | None
    ) -> _RequestSize:
        input_tokens, output_tokens = estimate_input(conversation), _SHORTEST_ANSWER
        if like:
            # The provider's own count covers what an estimate cannot see, such as a stored conversation.
            usage = like.record.usage
            input_tokens += max((usage.input_tokens or 0) - estimate_input(like.conversation), 0)
            if names_history(conversation):  # `like` may have had its history written out.
                input_tokens = max(input_tokens, usage.input_tokens or 0)
            output_tokens = usage.output_tokens or output_tokens
        limit, choices = _param(conversation, "max_tokens"), _param(conversation, "n") or 1
        worst = (limit or _ANSWER_MARGIN * self._longest_answer) * choices
        ceiling = worst if limit and self._output_limits_hold else max(worst, _LONGEST_ANSWER * choices)
        return _RequestSize(places, input_tokens, min(output_tokens, worst), worst, ceiling)

    def _price(self, places: Sequence[tuple[str, str]], input_tokens: int, output_tokens: int) -> Spend:
        costs = {place: quote(self._book, *place, input_tokens, output_tokens) for place in places}
        return Spend(
            calls=len(places),
            known_usd=max(filter(None, costs.values()), default=Decimal(0)),
            unpriced=frozenset("/".join(place) for place, cost in costs.items() if cost is None),
        )


def _param(conversation: Conversation, name: str) -> int | None:
    """A count, under any API's name for it, among the parameters or in a group of them. Of two, the larger."""
    params = conversation.params
    groups: Iterable[dict[str, object]] = [params, *(group for group in params.values() if isinstance(group, dict))]
    values = (value for group in groups for key, value in group.items() if common_name(key) == name)
    return max((value for value in values if type(value) is int and value > 0), default=None)

"""Estimate what trials will cost, and hold an experiment to its limits."""

import contextlib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import msgspec

from playhead.conversation import Conversation
from playhead.errors import PlayheadError
from playhead.evaluators import Definition, applies
from playhead.evaluators.judge import judge_request
from playhead.gateway import Call
from playhead.pricing import PriceBook, quote
from playhead.pricing.cost import estimate_input
from playhead.settings import Settings
from playhead.settings.amounts import parse_dollars
from playhead.text import format_money
from playhead.wire import APIS
from playhead.wire.apis.base import common_name
from playhead.wire.json_values import parse_object
from playhead.wire.parse import ParsedCall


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

    def __mul__(self, times: int) -> "Spend":
        return Spend(calls=self.calls * times, known_usd=self.known_usd * times, unpriced=self.unpriced)


class SpendLimit:
    """Caps on calls and on US dollars, and what has been spent against them. None is no cap."""

    def __init__(self, *, max_calls: int | None = None, max_cost: Decimal | float | str | None = None) -> None:
        self.max_calls = max_calls
        self.max_cost = None if max_cost is None else _dollars(max_cost)
        self.spent = Spend()

    def objection(self, more: Spend) -> str | None:
        """Why this much more may not be spent. None if it may."""
        total = self.spent + more
        if self.max_calls is not None and total.calls > self.max_calls:
            return (
                f"The cap on calls is {self.max_calls:,}, with {self.spent.calls:,} made, and going on could take "
                f"{more.calls:,} more, counting judges and failovers. Raise the cap."
            )
        if self.max_cost is None:
            return None
        if total.unpriced:
            return (
                f"No price is known for {', '.join(sorted(total.unpriced))}, so a cap on cost cannot be kept. "
                "Add one under [[prices]] in playhead.toml, or leave out --max-cost."
            )
        if total.known_usd > self.max_cost:
            return (
                f"The cap on cost is {format_money(self.max_cost)}, with {format_money(self.spent.known_usd)} spent, "
                f"and going on could cost {format_money(more.known_usd)} more. "
                "Raise --max-cost, or lower the request's max_tokens."
            )
        return None


def _dollars(amount: Decimal | float | str) -> Decimal:
    with contextlib.suppress(ValueError):
        if (dollars := parse_dollars(amount)) <= 1_000_000:
            return dollars
    raise PlayheadError(f"{amount!r} is no cap on cost. Give US dollars from 0 to a million, such as 0.50 or 1000.")


_INPUT_MARGIN = 1.25
"""Another model's tokenizer may count more."""
_ANSWER_MARGIN = 2
"""An answer with no output limit is taken to be at most this many times the longest so far."""
_SHORTEST_ANSWER = 100
"""In tokens. It stands for an answer whose length nothing tells."""


class _RequestSize(NamedTuple):
    """The providers and models that a request may go to, in order, and its size in tokens."""

    places: Sequence[tuple[str, str]]
    input_tokens: int
    likely_output: int
    most_output: int


class CostEstimator:
    """Sizes a call and its judges by `like`, a record of much the same request. With no call, its judges alone."""

    def __init__(self, settings: Settings, book: PriceBook) -> None:
        self._settings, self._book = settings, book
        self._longest_answer = _SHORTEST_ANSWER

    def learn(self, reading: ParsedCall) -> None:
        """Take note of how long answers can be."""
        self._longest_answer = max(self._longest_answer, reading.record.usage.output_tokens or 0)

    def likely(self, call: Call | None, definitions: Sequence[Definition], like: ParsedCall | None) -> Spend:
        """If the first target of each request answers, at the length of `like`."""
        requests = self._requests(call, definitions, like)
        return sum((self._spend(each.places[:1], each.input_tokens, each.likely_output) for each in requests), Spend())

    def worst(self, call: Call | None, definitions: Sequence[Definition], like: ParsedCall | None) -> Spend:
        """If every target of each request is tried, and the dearest answers at the greatest length."""
        total, answer_tokens = Spend(), 0
        for request in self._requests(call, definitions, like):
            input_tokens = round(request.input_tokens * _INPUT_MARGIN) + answer_tokens
            total += self._spend(request.places, input_tokens, request.most_output)
            # The judges, which follow the call, read its answer.
            answer_tokens = answer_tokens or (request.most_output if call else 0)
        return total

    def _requests(
        self, call: Call | None, definitions: Sequence[Definition], like: ParsedCall | None
    ) -> list[_RequestSize]:
        requests, places = [], []
        if like:
            self.learn(like)
            places = [(like.record.execution.provider, like.record.execution.resolved_model or "")]
        if call:
            conversation = call.api.read_request(call.path, parse_object(call.body) or {})
            places = self._places(call, conversation.model or (like and like.conversation.model) or "")
            requests.append(self._sized(places, conversation, like))
        for definition in definitions:
            if like and definition.type == "judge" and (call or applies(definition, like, sampled=False)):
                choice, body = judge_request(definition, like)
                question = APIS["openai-chat"].read_request("", body)
                requests.append(self._sized(self._settings.targets_of(choice) if choice else places, question, None))
        return requests

    def _places(self, call: Call, model: str) -> list[tuple[str, str]]:
        first = [(call.target.provider, call.target.model or model)] if call.target else []
        rest = self._settings.targets_of(call.route) if call.route else []
        return list(dict.fromkeys(first + rest)) or [(call.provider, model)]

    def _sized(
        self, places: Sequence[tuple[str, str]], conversation: Conversation, like: ParsedCall | None
    ) -> _RequestSize:
        input_tokens, output_tokens = estimate_input(conversation), _SHORTEST_ANSWER
        if like:
            # The provider's own count covers what an estimate cannot see, such as a stored conversation.
            usage = like.record.usage
            input_tokens += max((usage.input_tokens or 0) - estimate_input(like.conversation), 0)
            output_tokens = usage.output_tokens or output_tokens
        most = _param(conversation, "max_tokens") or _ANSWER_MARGIN * self._longest_answer
        choices = _param(conversation, "n") or 1
        return _RequestSize(places, input_tokens, min(output_tokens, most * choices), most * choices)

    def _spend(self, places: Sequence[tuple[str, str]], input_tokens: int, output_tokens: int) -> Spend:
        costs = {place: quote(self._book, *place, input_tokens, output_tokens) for place in places}
        return Spend(
            calls=len(places),
            known_usd=max(filter(None, costs.values()), default=Decimal(0)),
            unpriced=frozenset("/".join(place) for place, cost in costs.items() if cost is None),
        )


def _param(conversation: Conversation, name: str) -> int | None:
    """A count, under any API's name for it, among the parameters or in a group of them."""
    params = conversation.params
    groups: Iterable[dict[str, object]] = [params, *(group for group in params.values() if isinstance(group, dict))]
    values = (value for group in groups for key, value in group.items() if common_name(key) == name)
    return next((value for value in values if type(value) is int and value > 0), None)

"""What a trial will take, before it is sent: at the likeliest, and at the worst."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from playhead.conversation import Conversation
from playhead.evaluators import Definition, applies
from playhead.evaluators.judge import judge_request
from playhead.experiments.allowance import Spend
from playhead.gateway import Call
from playhead.pricing import PriceBook, quote
from playhead.pricing.estimate import estimate_input
from playhead.settings import Settings
from playhead.wire import APIS
from playhead.wire.documents import parse_object
from playhead.wire.params import common_name
from playhead.wire.reading import ParsedCall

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
                requests.append(self._sized(self._named(choice) if choice else places, question, None))
        return requests

    def _places(self, call: Call, model: str) -> list[tuple[str, str]]:
        first = [(call.target.provider, call.target.model or model)] if call.target else []
        rest = self._named(call.route) if call.route else []
        return list(dict.fromkeys(first + rest)) or [(call.provider, model)]

    def _named(self, choice: str) -> list[tuple[str, str]]:
        if route := self._settings.routes.get(choice):
            return route.places
        provider, _, model = choice.partition("/")
        return [(provider, model)]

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

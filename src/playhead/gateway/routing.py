"""Choose the order of a route's targets, and decide when to fail over to the next."""

import asyncio
import contextlib
import math
import random
import re
import time
from collections import Counter
from decimal import Decimal
from typing import NamedTuple

from playhead.conversation import ApiError
from playhead.gateway.call import Target
from playhead.gateway.response_buffer import ResponseBuffer
from playhead.gateway.upstream import UpstreamFailure, UpstreamResponse
from playhead.gateway.upstream_request import LazyRequest
from playhead.pricing.book import PriceBook
from playhead.pricing.cost import estimate_input, quote
from playhead.settings.schema import RouteSettings
from playhead.wire import WireApi
from playhead.wire.failures import NOT_AN_ANSWER, classify, forbids_replay, implied_status
from playhead.wire.retry import is_invalid_request

_Place = tuple[str, str | None]

_ASSUMED_OUTPUT_TOKENS = 300
_PROBE_EVERY = 20
_NEWEST_WEIGHT = 0.3
_LONGEST_RETRY_AFTER_S = 600

_ERROR_BYTES = 1 << 16
_ERROR_TIMEOUT_S = 2
_START_OF_ANSWER = re.compile(rb'\s*(?:data:|event:|[\[{].*?"(?:choices|content|output|data|candidates)")', re.DOTALL)
_LONGEST_FIELD_NAME = len("event:")
NEVER_BEGUN = frozenset(
    {"connect_timeout", "connection_failed", "invalid_header", "no_credentials", "proxy_error", "tls_error"}
)
"""The failures that leave no doubt that the provider never saw the request."""


class Router:
    """Orders a route's targets. What it knows of their speed and failures outlasts edits to the settings."""

    def __init__(self) -> None:
        self._cooling_until: dict[_Place, float] = {}
        self._delays: dict[tuple[_Place, bool], float] = {}
        self._calls: Counter[str] = Counter()

    def targets(self, name: str, route: RouteSettings, request: LazyRequest, prices: PriceBook) -> list[Target]:
        """Return every target, best first. Those that are cooling down come last, since a doubtful try beats none."""
        places, reason = self._order_by_strategy(name, route, request, prices)
        now = time.monotonic()
        ordered = sorted(places, key=lambda place: self._cooling_until.get(place, 0) > now)
        first = Target(*ordered[0], reason if ordered[0] == places[0] else "cooldown")
        return [first, *[Target(*place, "failover") for place in ordered[1:]]]

    def note_success(self, target: Target, route: RouteSettings, request: LazyRequest, delay_s: float) -> None:
        place = target.provider, target.model
        self._cooling_until.pop(place, None)
        if route.strategy == "fastest":
            # A stream's first bytes come long before a whole answer does, so the two are not compared.
            key = place, request.conversation.stream
            mean = self._delays.get(key, delay_s)
            self._delays[key] = mean + _NEWEST_WEIGHT * (delay_s - mean)

    def note_failure(self, target: Target, route: RouteSettings, retry_after_s: float | None) -> None:
        asked = min(retry_after_s or 0, _LONGEST_RETRY_AFTER_S)
        cooldown_s = route.cooldown_s and max(route.cooldown_s, asked)
        self._cooling_until[target.provider, target.model] = time.monotonic() + cooldown_s

    def _order_by_strategy(
        self, name: str, route: RouteSettings, request: LazyRequest, prices: PriceBook
    ) -> tuple[list[tuple[str, str]], str]:
        places = route.places
        match route.strategy:
            case "failover":
                return places, "first_target"
            case "cheapest":
                tokens = estimate_input(request.conversation)
                costs = {place: quote(prices, *place, tokens, _ASSUMED_OUTPUT_TOKENS) for place in places}
                known = {place: cost for place, cost in costs.items() if cost is not None}
                places.sort(key=lambda place: known.get(place, Decimal("Infinity")))
                return places, "cheapest" if known else "first_target"
            case "weighted":
                # The first of these random waits to end is each target's with a chance in proportion to its weight.
                weights = route.weights or (1,) * len(places)
                waits = [random.expovariate(weight) if weight else math.inf for weight in weights]
                return [place for _, place in sorted(zip(waits, places, strict=True))], "weighted"
            case "fastest":
                return self._order_by_speed(name, places, request.conversation.stream)

    def _order_by_speed(
        self, name: str, places: list[tuple[str, str]], stream: bool
    ) -> tuple[list[tuple[str, str]], str]:
        """Put the quickest first. Each target is tried once to learn its speed, and now and then again."""
        places.sort(key=lambda place: self._delays.get((place, stream), 0))
        self._calls[name] += 1
        rounds, rest = divmod(self._calls[name], _PROBE_EVERY)
        if rest == 0 and len(places) > 1:
            places.insert(0, places.pop(1 + rounds % (len(places) - 1)))
            return places, "probe"
        return places, "fastest" if (places[0], stream) in self._delays else "probe"


class TargetFailure(NamedTuple):
    """A failure that another target might not have."""

    status: int | None
    code: str | None
    message: str | None
    error: ApiError | None = None
    """The provider's own error, if it sent one."""
    is_refusal: bool = False
    """Whether the target works, but found this request invalid. That counts only if Playhead may be the cause."""

    @property
    def may_have_acted(self) -> bool:
        """Whether the provider may have begun on the request, and so have run its hosted tools."""
        return self.code not in NEVER_BEGUN and self.status not in range(400, 500)


async def find_failure(reply: UpstreamResponse, api: WireApi, size: int) -> TargetFailure | None:
    """Return the target's failure, if the first `size` bytes of a good reply or the start of an error show one."""
    status, data, is_read_whole = reply.status, b"", size > 1
    try:
        if status < 300:
            data = await reply.peek(size)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ERROR_TIMEOUT_S):
                    data = await reply.peek(_ERROR_BYTES)
    except UpstreamFailure as failure:
        return TargetFailure(status, failure.code, str(failure))
    buffer = ResponseBuffer(_ERROR_BYTES)
    buffer.start(status, reply.headers)
    plain = buffer.add(data)
    # Nearly every reply is an answer, which need not be read here.
    if status < 300 and b"error" not in plain and _START_OF_ANSWER.match(plain) and not is_read_whole:
        return None
    if data and not plain and status < 300:  # Too little of a coded reply has come to read any of it.
        return None
    is_all = reply.arrived and len(plain) < _ERROR_BYTES
    return judge_reply(api, status, plain, is_all=is_all, must_be_whole=is_read_whole)


def judge_reply(api: WireApi, status: int, plain: bytes, *, is_all: bool, must_be_whole: bool) -> TargetFailure | None:
    """Return the failure that a reply shows, of which `plain` is the start or all."""
    if status < 300 and not plain:
        return TargetFailure(status, "empty_reply", "The provider's reply was empty.")
    answer = api.read_response(plain, status)
    error = answer.error
    if not answer.understood and (is_all or len(plain.strip()) > _LONGEST_FIELD_NAME):
        error = NOT_AN_ANSWER
    if error is None:
        is_cut_short = must_be_whole and is_all and not answer.whole
        return TargetFailure(status, "incomplete_reply", "The provider's reply broke off.") if is_cut_short else None
    meant = implied_status(error) if status < 300 else status
    retry_class, replay_class = classify(meant, error)
    if retry_class != "do_not_retry" or forbids_replay(replay_class) or meant in (403, 404) or meant >= 500:
        return TargetFailure(status, error.code, error.message, error)
    return TargetFailure(status, error.code, error.message, error, True) if is_invalid_request(meant, error) else None

"""The shop's last few days, written to the spool as the exchanges that a gateway would have left there."""

import math
import random
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate

from msgspec.structs import replace

from playhead.demo import customers
from playhead.demo.models import LARGE, PATH, SMALL, ReplyChunk, complete
from playhead.demo.shop import PROMPT, PROVIDER, ROUTE, STANDBY, SYSTEM_PROMPTS, Shop
from playhead.exchange import JSON_HEADERS, Exchange, Labels
from playhead.prompts.registry import Registry
from playhead.prompts.template import Template
from playhead.record import Attempt
from playhead.settings import Settings, load_settings
from playhead.spool.writer import SpoolWriter
from playhead.store.folder import prepare
from playhead.store.snapshots import Snapshots, make_snapshot
from playhead.store.store import open_store
from playhead.wire import DEFAULT_API
from playhead.wire.json_values import Object, dump

DAYS = 3
HOURS_SINCE_EDIT = 6
HELP_SCENARIO = "help-centre"

_HOUR_S = 3600
_DAY_S = 24 * _HOUR_S
_QUIET_END_S = 300
"""Time for the last visit to end before now."""
_VISITS_PER_HOUR = 13
_ORDERS_SHARE = 0.12
_BUSIEST_S_AGO = 3 * _HOUR_S
_OUTAGE_S_AGO = range(26 * _HOUR_S, 27 * _HOUR_S)
_OUTAGE_FAULTS = {
    429: ("rate_limit_exceeded", "Too many requests. Try again shortly."),
    503: ("overloaded", "The simulated provider is overloaded."),
}
_RESCUED_SHARE = 0.6
_HELP_CALLS = 120
_STALE_SHARE = 0.2
_DOWN_IF_MISLED, _DOWN_OTHERWISE, _UP_SHARE = 0.8, 0.02, 0.2
_COMPLAINTS = (f"You said {customers.STALE_PERIOD}, and the depot refused my parcel.", "That is wrong.", None)


def write_history(shop: Shop) -> int:
    """Release both versions of the prompt, store the calls made under each, and give their number."""
    settings = load_settings(shop.config)
    with closing(SpoolWriter(prepare(settings))) as writer:
        templates = [_release(shop, version, settings) for version in SYSTEM_PROMPTS]
        simulator = _TrafficSimulator(
            shop.provider.base_url, Snapshots(settings.store_path).keep(make_snapshot(settings))
        )
        exchanges = sorted(simulator.calls(*templates), key=lambda exchange: exchange.started_us)
        for exchange in exchanges:
            writer.append(exchange)
    _add_votes(shop, [each for each in exchanges if each.labels.scenario == HELP_SCENARIO])
    return len(exchanges)


def _add_votes(shop: Shop, calls: list[Exchange]) -> None:
    """The help centre has thumbs. Not everyone who is misled votes, and a few vote a right answer down."""
    chance = random.Random(0)
    with open_store(shop.config) as store:
        for call in calls:
            is_misled = customers.STALE_PERIOD.encode() in call.response
            if chance.random() < (_DOWN_IF_MISLED if is_misled else _DOWN_OTHERWISE):
                store.add_feedback(call.id, "down", comment=chance.choice(_COMPLAINTS) if is_misled else None)
            elif not is_misled and chance.random() < _UP_SHARE:
                store.add_feedback(call.id, "up")


def _release(shop: Shop, version: str, settings: Settings) -> Template:
    shop.release(version)
    registry = Registry(settings)
    template = registry.get(PROMPT)
    registry.keep_live(template)
    return template


class _TrafficSimulator:
    """Generates the calls. It is seeded, and its clock counts seconds before now, so every run is the same."""

    def __init__(self, base_url: str, snapshot: str) -> None:
        self._base_url, self._snapshot = base_url, snapshot
        self._chance = random.Random(0)
        self._now = time.time()
        self._ago = 0.0

    def calls(self, before_edit: Template, after_edit: Template) -> Iterator[Exchange]:
        for number, arrival in enumerate(self._arrivals(), 1):
            self._ago = arrival
            labels = Labels(session=f"chat-{number}", user=self._chance.choice(customers.NAMES))
            if self._chance.random() < _ORDERS_SHARE:
                yield from self._order_enquiry(replace(labels, scenario="orders"))
                continue
            for _ in range(self._chance.randint(1, 3)):
                template = before_edit if self._ago > HOURS_SINCE_EDIT * _HOUR_S else after_edit
                yield self._ask(template, labels)
                self._pause()
        yield from self._ask_help_centre()

    def _ask_help_centre(self) -> Iterator[Exchange]:
        """Calls with retrieved documents. Nothing changes, but the search sometimes finds a stale one."""
        for number in range(_HELP_CALLS, 0, -1):
            self._ago = (number + self._chance.random()) * _HOUR_S / 2
            labels = Labels(scenario=HELP_SCENARIO, session=f"help-{number}", user=self._chance.choice(customers.NAMES))
            messages = customers.ask_help_centre(self._chance, finds_stale=self._chance.random() < _STALE_SHARE)
            yield self._answer({"model": SMALL, "messages": messages}, labels)[0]

    def _arrivals(self) -> Iterator[float]:
        ago = float(DAYS * _DAY_S)
        while ago > _QUIET_END_S:
            yield ago
            rhythm = 1 + 0.6 * math.cos(math.tau * (ago - _BUSIEST_S_AGO) / _DAY_S)
            ago -= self._chance.gammavariate(4, 1 / 4) * _HOUR_S / (_VISITS_PER_HOUR * rhythm)

    def _pause(self) -> None:
        self._ago -= self._chance.uniform(8, 45)

    def _ask(self, template: Template, labels: Labels) -> Exchange:
        """A call by the prompt's route, which fails over in the outage."""
        scenario = self._chance.choice(list(customers.QUESTIONS))
        labels = replace(labels, scenario=scenario)
        variables = {"question": customers.question(scenario, self._chance)}
        messages = [{"role": role, "content": text} for role, text in template.render(variables)]
        body = {"messages": messages, "stream": True, **template.params, "model": LARGE}
        if int(self._ago) in _OUTAGE_S_AGO:
            exchange = self._fail_over(body, labels)
        else:
            exchange = replace(self._answer(body, labels)[0], routing_reason="first_target")
        return replace(exchange, route=ROUTE, requested_model=ROUTE, prompt=template.use(variables))

    def _fail_over(self, body: Object, labels: Labels) -> Exchange:
        """Sends the call to the standby provider, which is sometimes overloaded too."""
        wait_s = self._chance.uniform(0.6, 2.4)
        code, _ = _OUTAGE_FAULTS[503]
        attempt = Attempt(provider=PROVIDER, model=LARGE, status=503, error_code=code, latency_ms=round(wait_s * 1e3))
        body = body | {"model": SMALL}
        if self._chance.random() < _RESCUED_SHARE:
            exchange, _ = self._answer(body, labels, wait_s)
        else:
            status = self._chance.choice(list(_OUTAGE_FAULTS))
            code, message = _OUTAGE_FAULTS[status]
            error = dump({"error": {"message": message, "type": code, "code": code}})
            exchange = self._exchange(body, labels, status, "application/json", [ReplyChunk(wait_s + 0.1, error)])
        return replace(exchange, provider=STANDBY, routing_reason="failover", failed_attempts=(attempt,))

    def _order_enquiry(self, labels: Labels) -> Iterator[Exchange]:
        """The agent's loop: each thing that the customer says is one trace."""
        messages: list[Object] = [{"role": "system", "content": customers.AGENT_PROMPT}]
        body = {"model": SMALL, "messages": messages, "tools": customers.AGENT_TOOLS, "stream": True}
        for turn in customers.order_enquiry(self._chance):
            traced, unsent = replace(labels, trace_id=self._chance.randbytes(16).hex()), [turn]
            while unsent:
                messages += unsent
                exchange, message = self._answer(body, traced)
                yield exchange
                messages.append(message)
                unsent = [customers.tool_result(call, self._chance) for call in message.get("tool_calls", ())]
            self._pause()

    def _answer(self, body: Object, labels: Labels, after_s: float = 0) -> tuple[Exchange, Object]:
        message, content_type, (first, *rest) = complete(body, self._chance)
        parts = [ReplyChunk(after_s + first.wait_s, first.data), *rest]
        return self._exchange(body, labels, 200, content_type, parts), message

    def _exchange(
        self, body: Object, labels: Labels, status: int, content_type: str, parts: list[ReplyChunk]
    ) -> Exchange:
        """A call that starts now. The clock moves on to its end."""
        started_s, times_s = self._now - self._ago, list(accumulate(part.wait_s for part in parts))
        self._ago -= times_s[-1]
        return Exchange(
            id=self._chance.randbytes(12).hex(),
            started_us=round(started_s * 1e6),
            api=DEFAULT_API.name,
            provider=PROVIDER,
            base_url=self._base_url,
            path=PATH,
            request_headers=JSON_HEADERS,
            request=dump(body),
            status=status,
            response_headers=(("content-type", content_type),),
            response=b"".join(part.data for part in parts),
            latency_us=round(times_s[-1] * 1e6),
            chunks=tuple((round(at * 1e6), len(part.data)) for at, part in zip(times_s, parts, strict=True)),
            labels=labels,
            snapshot=self._snapshot,
        )

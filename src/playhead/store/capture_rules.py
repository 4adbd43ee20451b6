"""Capture rules: what of a call may reach the spool."""

import re
import time
from typing import Any, get_args

from msgspec.structs import replace

from playhead.exchange import Exchange, Headers
from playhead.filters import Filter, parse_filter
from playhead.pricing.book import PriceBook
from playhead.pricing.cost import price_call
from playhead.record import Activity, Capture, Preview, Record
from playhead.settings import Settings
from playhead.wire.parse import read_exchange

CAPTURE_HEADER = "x-playhead-capture"

_LEVELS: tuple[Capture, ...] = get_args(Capture)
_HEADER_VALUES: dict[str, Capture] = {
    **dict.fromkeys(("everything", "all", "full"), "everything"),
    **dict.fromkeys(("metadata", "metadata-only", "metadata_only"), "metadata"),
}
_HEADERS_KEPT = frozenset({"content-type", "user-agent", "retry-after", "retry-after-ms", "x-stainless-retry-count"})
_CODE = re.compile(r"[A-Za-z_.]{1,60}|\d{3}")
_AT_ONCE_S = 10
"""A tool that follows calls this close together may belong to any of them."""
_MOST_TRACES = 10_000
_NOTE = "Only this call's metadata was kept, as a capture rule or its caller asked."


def pick_stricter(first: Capture, second: Capture) -> Capture:
    return max(first, second, key=_LEVELS.index)


def parse_capture_header(headers: Headers) -> Capture:
    """The strictest level in a caller's headers. An unknown value keeps nothing, since it was meant to limit."""
    level: Capture = "everything"
    for name, value in headers:
        if name == CAPTURE_HEADER and value:
            level = pick_stricter(level, _HEADER_VALUES.get(value.strip().lower(), "nothing"))
    return level


class CaptureRules:
    """The `[[capture]]` rules of the settings. It is false if there are none."""

    def __init__(self, settings: Settings) -> None:
        self._rules = [(parse_filter(rule.where), rule.keep) for rule in settings.capture]
        self._caseless = [(filter.caseless(), keep) for filter, keep in self._rules]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def level_of(self, record: Record) -> Capture:
        """How much of a call may be kept.

        The record needs only its request. Another spelling of a label can only make less be kept.
        """
        return pick_stricter(_first_match(self._rules, record), _first_match(self._caseless, record))


def _first_match(rules: list[tuple[Filter, Capture]], record: Record) -> Capture:
    return next((keep for filter, keep in rules if filter.matches(record)), "everything")


def admit_span(carrier: Exchange, rules: CaptureRules, allowed: Capture) -> Exchange | None:
    """A tool's span as its own labels allow it to be kept. The store then applies what was decided for its call."""
    level = pick_stricter(allowed, rules.level_of(read_exchange(carrier).record)) if rules else allowed
    if carrier.span and level == "metadata":
        return replace(carrier, span=carrier.span.without_text())
    return None if level == "nothing" else carrier


class RecentlyWithheld:
    """What one process has lately withheld, so that the result of such a call's tool does not reach the spool."""

    def __init__(self) -> None:
        self._by_trace: dict[str, Capture] = {}
        self._latest: Capture = "everything"
        self._until = 0.0

    def note(self, trace: str | None, level: Capture) -> None:
        if level != "everything":
            self._latest, self._until = level, time.monotonic() + _AT_ONCE_S
            if trace:
                self._by_trace[trace] = pick_stricter(level, self._by_trace.get(trace, level))
                if len(self._by_trace) > _MOST_TRACES:
                    self._by_trace = dict(list(self._by_trace.items())[_MOST_TRACES // 2 :])
        elif self._until and time.monotonic() > self._until:
            self._latest = "everything"

    def level_of(self, trace: str | None) -> Capture:
        return self._by_trace.get(trace, "everything") if trace else self._latest


def strip_to_metadata(exchange: Exchange, prices: PriceBook) -> Exchange:
    """The exchange without any text of the request or the reply. It is priced now, since that needs the reply."""
    parsed = read_exchange(exchange)
    usage, cost = price_call(prices, exchange, parsed)
    record, path = parsed.record, exchange.path.partition("?")[0]
    is_named = exchange.labels.scenario or exchange.prompt
    attempts = tuple(
        replace(each, error_code=_keep_safe_code(each.error_code), error_message=None)
        for each in record.execution.attempts
    )
    kept = replace(
        record,
        capture="metadata",
        usage=usage,
        cost=cost,
        response=None,
        preview=Preview(),
        activity=Activity(_keep_safe_code(record.activity.finish), _keep_safe_code(record.activity.finish_reason)),
        error_code=_keep_safe_code(record.error_code),
        error_message=None,
        notes=(_NOTE,),
        # A fingerprint begins with words of the system prompt.
        scenario=record.scenario if is_named else f"withheld-{record.scenario.rpartition('-')[2]}",
        prompt=replace(record.prompt, variables=None),
        execution=replace(
            record.execution, params=_keep_numbers(record.execution.params), attempts=attempts, dropped=(), path=path
        ),
    )
    return Exchange(
        id=exchange.id,
        started_us=exchange.started_us,
        api=exchange.api,
        provider=exchange.provider,
        base_url=exchange.base_url,
        path=path,
        request_headers=_keep_safe_headers(exchange.request_headers),
        status=exchange.status,
        response_headers=_keep_safe_headers(exchange.response_headers),
        ending=exchange.ending,
        latency_us=exchange.latency_us,
        labels=exchange.labels,
        origin=exchange.origin,
        snapshot=exchange.snapshot,
        metadata=kept,
        source=exchange.source,
    )


def _keep_safe_code(code: str | None) -> str | None:
    return code if code is None or _CODE.fullmatch(code) else "other"


def _keep_numbers(params: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if isinstance(value, int | float) and _CODE.fullmatch(name)}


def _keep_safe_headers(headers: Headers) -> Headers:
    return tuple([pair for pair in headers if pair[0] in _HEADERS_KEPT])

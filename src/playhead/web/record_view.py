"""One record as its page shows it, in a size that does not grow with the record's."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal

import msgspec

from playhead.conversation import Message
from playhead.errors import RecordNotFound
from playhead.exchange import Exchange, Headers
from playhead.record import Record, Timing
from playhead.web.views import Excerpt, MessageView, Place, excerpt, json_text, message_view
from playhead.wire.advice import advice_for, cause_of
from playhead.wire.provenance import caveat
from playhead.wire.reading import ParsedCall

BodyName = Literal["request", "response", "asked"]
ValueName = Literal["params", "variables", "tools"]

_OPENING_MESSAGES = 2
_LATEST_MESSAGES = 10
_TIME_SLICES = 120
_LONGEST_FACT = 2000
_MOST_FACTS = 100

_VALUES: dict[ValueName, Callable[[ParsedCall], Any]] = {
    "params": lambda reading: reading.record.execution.params,
    "variables": lambda reading: reading.record.prompt.variables,
    "tools": lambda reading: [
        {field: value for field, value in msgspec.structs.asdict(tool).items() if value is not None}
        for tool in reading.conversation.tools
    ],
}


class Arrival(msgspec.Struct):
    """How a reply arrived: its bytes in each of equal `slices` of the time from the call's start to `end_ms`."""

    chunks: int
    end_ms: float
    longest_pause_ms: float | None
    slices: list[int]


class RecordView(msgspec.Struct, kw_only=True):
    """`record` is a summary, with long facts cut short. A long history has a gap between `opening` and `latest`."""

    record: dict[str, Any]
    opening: list[MessageView]
    latest: list[MessageView]
    answer: MessageView
    finish_reason: str | None
    caveat: str | None
    """Says so if the record was rebuilt, and what it lacks."""
    cause: str | None
    advice: dict[str, str]
    """Why the call failed, and what each of its retry and replay classes means."""
    tool_names: list[str]
    values: dict[ValueName, Excerpt]
    """As JSON text. Those that are empty are left out."""
    arrival: Arrival | None
    replays: int


class BodyView(msgspec.Struct):
    """The start of a body as text, and the address of its exact bytes."""

    name: BodyName
    size: int
    href: str
    preview: Excerpt
    headers: Headers


def record_view(reading: ParsedCall, replays: int) -> RecordView:
    record, count = reading.record, len(reading.conversation.messages)
    values = {name: value for name, read in _VALUES.items() if (value := read(reading))}
    return RecordView(
        record=brief(record),
        opening=message_views(reading, 0, _OPENING_MESSAGES),
        latest=message_views(reading, max(count - _LATEST_MESSAGES, _OPENING_MESSAGES), count),
        answer=message_view(message_at(reading, "answer"), record.id, "answer"),
        finish_reason=_cut_short(reading.answer.finish_reason),
        caveat=_cut_short(caveat(record.source)),
        cause=_cut_short(cause_of(record)),
        advice=advice_for(record),
        tool_names=_cut_short([tool.name for tool in reading.conversation.tools]),
        values={name: value_excerpt(reading, name) for name in values},
        arrival=_arrival(record.timing),
        replays=replays,
    )


def brief(record: Record) -> dict[str, Any]:
    """A summary without the parameters, which can hold a whole schema, and with long facts cut short."""
    summary = record.to_dict(summary=True)
    del summary["execution"]["params"]
    return {name: _cut_short(value) for name, value in summary.items()}


def message_views(reading: ParsedCall, start: int, end: int) -> list[MessageView]:
    messages = reading.conversation.messages[start:end]
    return [message_view(message, reading.record.id, place) for place, message in enumerate(messages, start)]


def message_at(reading: ParsedCall, place: Place) -> Message:
    if place == "answer":
        return Message("assistant", reading.answer.parts)
    messages = reading.conversation.messages
    if not 0 <= place < len(messages):
        raise RecordNotFound(f"This record has no message {place}. It has {len(messages)}, numbered from 0.")
    return messages[place]


def value_excerpt(reading: ParsedCall, name: ValueName, start: int = 0) -> Excerpt:
    return excerpt(json_text(_VALUES[name](reading)), f"/api/records/{reading.record.id}/values/{name}", start)


def body_views(exchange: Exchange) -> list[BodyView]:
    """The caller's own request is among them only where the provider was sent another."""
    headers = {"request": exchange.request_headers, "response": exchange.response_headers}
    return [
        BodyView(
            name, len(body), f"/api/records/{exchange.id}/{name}", body_excerpt(exchange, name), headers.get(name, ())
        )
        for name, body in _bodies(exchange).items()
    ]


def body_excerpt(exchange: Exchange, name: BodyName, start: int = 0) -> Excerpt:
    text = body_of(exchange, name).decode("utf-8", "replace")
    return excerpt(text, f"/api/records/{exchange.id}/bodies/{name}", start)


def body_of(exchange: Exchange, name: BodyName) -> bytes:
    """What was `asked` is the request itself, unless the gateway changed it."""
    return _bodies(exchange).get(name, exchange.request)


def _bodies(exchange: Exchange) -> dict[BodyName, bytes]:
    bodies: dict[BodyName, bytes] = {"request": exchange.request, "response": exchange.response}
    if exchange.asked and exchange.asked.body not in (b"", exchange.request):
        bodies["asked"] = exchange.asked.body
    return bodies


def _arrival(timing: Timing) -> Arrival | None:
    if not (chunks := timing.chunks):
        return None
    end_ms, slices = max(timing.latency_ms or 0, chunks[-1].at_ms, 1), [0] * _TIME_SLICES
    for chunk in chunks:
        slices[min(int(chunk.at_ms / end_ms * _TIME_SLICES), _TIME_SLICES - 1)] += chunk.size
    longest_pause = max((later.at_ms - earlier.at_ms for earlier, later in pairwise(chunks)), default=None)
    return Arrival(len(chunks), end_ms, longest_pause, slices)


def _cut_short(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cut_short(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cut_short(item) for item in value[:_MOST_FACTS]]
    return f"{value[:_LONGEST_FACT]}…" if isinstance(value, str) and len(value) > _LONGEST_FACT else value

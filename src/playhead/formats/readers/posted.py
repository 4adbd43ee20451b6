"""Calls that a program reports itself: the body of `POST /api/records`, or a file of the same."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from playhead.exchange import Exchange, Headers, stable_id
from playhead.formats.entries import Entry, FoundCall, RepeatCounter, Skipped, Unreadable, convert_entry
from playhead.formats.fields import read_microseconds
from playhead.formats.http_traffic import build_exchange, decode_base64, read_header_values
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers.reader import Context
from playhead.settings import Settings
from playhead.text import clipped
from playhead.wire.json_values import dump
from playhead.wire.masking.credentials import without_keys

NAME = "posted"

_A_WEEK_MS = 7 * 86_400_000
_Label = str | int | None
_Headers = dict[str, str | int | list[str]] | list[tuple[str, str]] | None


class PostedLabels(msgspec.Struct, forbid_unknown_fields=True):
    """What the gateway's `x-playhead-*` and `traceparent` headers say."""

    scenario: _Label = None
    session: _Label = None
    user: _Label = None
    release: _Label = None
    tags: list[str] | str | None = None
    traceparent: str | None = None
    capture: str | None = None


class PostedCall(msgspec.Struct, forbid_unknown_fields=True):
    """One request to a provider, and its reply."""

    url: Annotated[str, Meta(description="The whole URL that was called. Its end tells the API.")]
    request: Annotated[Any, Meta(description="The body as text, which is kept exactly, or as parsed JSON.")] = None
    request_base64: str | None = None
    response: Annotated[Any, Meta(description="Likewise. A stream is its whole text.")] = None
    response_base64: str | None = None
    status: Annotated[int | None, Meta(description="200 by default, if there is a response.")] = None
    headers: Annotated[_Headers, Meta(description="The request's.")] = None
    response_headers: _Headers = None
    started_at: Annotated[str | float | None, Meta(description="ISO 8601, or Unix seconds. By default, now.")] = None
    latency_ms: Annotated[float, Meta(ge=0, le=_A_WEEK_MS)] | None = None
    labels: PostedLabels | None = None
    id: Annotated[_Label, Meta(description="Your own name for the call. A second with this id adds nothing.")] = None


def recognises(data: Any) -> bool:
    return isinstance(data, dict) and "url" in data and ("request" in data or "request_base64" in data)


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    """One item for each entry, in order."""
    convert = partial(_read_exchange, context.settings, file.modified_us, RepeatCounter())
    return (convert_entry(entry, convert) for entry in entries)


def _check_call(data: Any) -> PostedCall:
    if not isinstance(data, dict) or "url" not in data:
        raise Unreadable("it is not an object with a url and a request; for an export, use `playhead import`")
    if "request_headers" in data and "headers" not in data:
        data = {"headers" if name == "request_headers" else name: value for name, value in data.items()}
    try:
        return msgspec.convert(data, PostedCall, strict=False)
    except msgspec.ValidationError as error:
        raise Unreadable(f"it is not in the form of a posted call: {clipped(str(error), 200)}") from None


def _read_exchange(settings: Settings, now_us: int, repeats: RepeatCounter, entry: Entry) -> Exchange:
    call = _check_call(entry.data)
    request = _read_body("request", call.request, call.request_base64)
    response = _read_body("response", call.response, call.response_base64)
    if not request:
        raise Unreadable("it has no request")
    started_us = read_microseconds(call.started_at)
    labels = msgspec.structs.asdict(call.labels or PostedLabels())
    label_headers = {name if name == "traceparent" else f"x-playhead-{name}": value for name, value in labels.items()}
    headers = _read_headers(call.headers) + _read_headers(label_headers)
    parsed = [name for name in ("request", "response") if not isinstance(getattr(call, name), str | None)]
    lacks = [f"the exact bytes of the {name}" for name in parsed]
    if started_us is None:
        lacks.append("the time of the call")
    if call.status is None and response:
        lacks.append("the HTTP status")
    exchange = build_exchange(
        format=NAME,
        url=call.url,
        settings=settings,
        request=request,
        status=call.status or (200 if response else None),
        response=response,
        request_headers=headers,
        response_headers=_read_headers(call.response_headers),
        latency_us=None if call.latency_ms is None else round(call.latency_ms * 1000),
        lacks=tuple(lacks),
        rebuilt=bool(parsed),
    )
    id = repeats.make_unique(_identify(exchange, started_us)) if call.id in (None, "") else stable_id(NAME, call.id)
    return replace(exchange, id=id, started_us=now_us if started_us is None else started_us)


def _identify(exchange: Exchange, started_us: int | None) -> str:
    """Make an id for a call that has none. The time of arrival is left out, since a second post changes it."""
    return stable_id(
        *(exchange.base_url.rpartition("@")[2], without_keys((), exchange.path)[1], exchange.request),
        *(exchange.status, exchange.response, started_us, exchange.latency_us),
        msgspec.json.encode(exchange.labels),
    )


def _read_body(name: str, value: Any, encoded: str | None) -> bytes:
    if encoded is None:
        return b"" if value is None else value.encode() if isinstance(value, str) else dump(value)
    if value is not None:
        raise Unreadable(f"it has both {name} and {name}_base64; give one")
    return decode_base64(encoded, f"its {name}_base64")


def _read_headers(given: _Headers) -> Headers:
    pairs = given.items() if isinstance(given, dict) else given or ()
    return tuple([(name, text) for name, value in pairs for text in read_header_values(value)])

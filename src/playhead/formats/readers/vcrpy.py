"""vcrpy's cassettes, and those of its relatives: LangChain's tests, Betamax, Ruby's VCR and go-vcr."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from playhead.exchange import Exchange, Headers
from playhead.formats.entries import Entry, FoundCall, Skipped, Unreadable, convert_entry
from playhead.formats.fields import read_microseconds
from playhead.formats.http_traffic import (
    HttpTraffic,
    build_exchange,
    decode_base64,
    find_api,
    read_header_values,
    read_status,
)
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers.reader import Context
from playhead.settings import Settings
from playhead.wire.json_values import Object, as_object, as_text, dump, encode_text, objects

NAME = "vcrpy"

_LISTS = ("interactions", "http_interactions")
_WRAPPER_KEYS = {"string", "base64_string", "encoding"}
_PLACEHOLDER = re.compile(
    r"\s*(?:https?://)?(?:<|%3C|\{\{?|\$\{?|\[(?=[A-Z_]+\])|__)\s*([A-Z][\w -]{0,60})[^/?]*", re.IGNORECASE
)
"""What a recorder's filter leaves in place of a secret address, such as `<HOST>`."""


def recognises(data: Any) -> bool:
    cassette = as_object(data)
    # LangChain keeps the requests and the responses in two lists.
    names = (*_LISTS, "responses") if any("uri" in each for each in objects(cassette.get("requests"))) else _LISTS
    return any(isinstance(cassette.get(name), list) for name in names)


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    convert = partial(_read_exchange, HttpTraffic(file, context.settings), context.settings)
    for cassette in entries:
        if not recognises(cassette.data):
            yield Skipped(cassette.file, cassette.line, "it is not a cassette")
        for interaction in _list_interactions(cassette):
            yield convert_entry(interaction, convert)


def _list_interactions(cassette: Entry) -> Iterator[Entry]:
    for name in _LISTS:
        yield from cassette.each(name)
    for index, request in enumerate(cassette.each("requests")):
        yield request._replace(data={"request": request.data, "response": cassette.at("responses", index).data})


def _read_exchange(traffic: HttpTraffic, settings: Settings, interaction: Entry) -> Exchange:
    request, response = as_object(interaction.at("request").data), as_object(interaction.at("response").data)
    method, url = as_text(request.get("method")), as_text(request.get("uri") or request.get("url"))
    if not (method and url):
        raise Unreadable("it has no request with a method and a uri")
    lacks = []
    if placeholder := _PLACEHOLDER.match(url):
        # No host is ever found under .invalid, so the record cannot lead a replay anywhere.
        host = "-".join(re.findall("[a-z0-9]+", placeholder[1].lower()))
        url = f"https://{host}.invalid{url[placeholder.end() :]}"
        lacks.append("the provider's address")
    find_api(method, url)
    if not response:
        raise Unreadable("it has no response")
    (sent, sent_exact), (received, received_exact) = _read_body(request), _read_body(response)
    parsed = [side for side, exact in (("request", sent_exact), ("reply", received_exact)) if not exact]
    if parsed:
        lacks.append(f"the exact bytes of the {' and the '.join(parsed)}")
    status = response.get("status_code") or response.get("code") or response.get("status")
    exchange = build_exchange(
        format=NAME,
        url=url,
        settings=settings,
        request=sent,
        request_headers=_read_headers(request),
        status=read_status(status.get("code") if isinstance(status, dict) else status),
        response=received,
        response_headers=_read_headers(response),
        rebuilt=bool(parsed),
        lacks=tuple(lacks),
    )
    return traffic.complete(exchange, read_microseconds(interaction.at("recorded_at").data))


def _read_headers(side: Object) -> Headers:
    headers = side.get("headers") or {}
    if not isinstance(headers, dict):
        raise Unreadable("its headers are not names with values")
    return tuple([(str(name), text) for name, value in headers.items() for text in read_header_values(value)])


def _read_body(side: Object) -> tuple[bytes, bool]:
    """The body, and whether those are the bytes that crossed the wire."""
    if side.get("parsed_body") is not None:
        return _read_content(side["parsed_body"])[0], False
    body = side.get("body", side.get("content"))
    if not (isinstance(body, dict) and body.keys() <= _WRAPPER_KEYS):
        return _read_content(body)
    if encoded := body.get("base64_string"):
        return decode_base64(encoded, "its base64_string"), True
    text = body.get("string")
    if isinstance(text, str) and as_text(body.get("encoding")).upper() == "ISO-8859-1":
        # Betamax reads a stream that names no charset as Latin-1.
        return text.encode("latin-1"), True
    return _read_content(text)


def _read_content(value: Any) -> tuple[bytes, bool]:
    chunks = [] if value is None else value if isinstance(value, list) else [value]
    if all(isinstance(chunk, str | bytes) for chunk in chunks):
        return b"".join([encode_text(chunk) if isinstance(chunk, str) else chunk for chunk in chunks]), True
    return dump(value), False

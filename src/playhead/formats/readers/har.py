"""HTTP Archives, as browsers, proxies, Polly.js and Playhead itself write them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from playhead.exchange import Exchange, Headers, header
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
from playhead.formats.readers import jsonl
from playhead.formats.readers.reader import Context
from playhead.settings import Settings
from playhead.wire.json_values import Object, as_object, as_text, encode_text, objects, parse

NAME = "har"
OWN_FIELD = "_playhead"
"""In Playhead's export, an entry's line of JSON Lines, less the headers and bodies that the entry itself holds."""

_LONGEST_MS = 10**10
_HEX_CHUNKS = re.compile(r'\["[0-9a-f]*+"(?:,"[0-9a-f]*+")*+\]')
_ERROR_CODE = re.compile(r"net::ERR_\w{1,60}", re.ASCII)


def recognises(data: Any) -> bool:
    return isinstance(as_object(as_object(data).get("log")).get("entries"), list)


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    traffic, export = HttpTraffic(file, context.settings), jsonl.ExportReader(context.settings)
    for archive in entries:
        if not recognises(archive.data):
            yield Skipped(archive.file, archive.line, "it is not an HTTP Archive")
        creator = as_text(archive.at("log", "creator", "name").data).lower()
        for entry in archive.each("log", "entries"):
            if entry.at(OWN_FIELD).data:
                yield convert_entry(_read_own_line(entry), export.read_line)
            else:
                yield convert_entry(entry, partial(_read_exchange, traffic, context.settings, creator))


def _read_own_line(entry: Entry) -> Entry:
    line = as_object(entry.at(OWN_FIELD).data)
    exchange = dict(as_object(line.get("exchange")))
    for side, holder in (("request", "postData"), ("response", "content")):
        content = as_object(entry.at(side, holder).data)
        text = content.get("text", "")
        exchange[side] = {"base64": text} if _is_base64(content) else text
        exchange[f"{side}_headers"] = [list(pair) for pair in _read_headers(as_object(entry.at(side).data))]
    return entry._replace(data=line | {"exchange": exchange})


def _read_exchange(traffic: HttpTraffic, settings: Settings, creator: str, entry: Entry) -> Exchange:
    request, response = as_object(entry.at("request").data), as_object(entry.at("response").data)
    method, url = as_text(request.get("method")), as_text(request.get("url"))
    if not (method and url):
        raise Unreadable("it has no request with a method and a url")
    find_api(method, url)
    if not response:
        raise Unreadable("it has no response")
    # A request that got no reply has the status 0, or -1 from Playwright.
    status = None if response.get("status") == -1 else read_status(response.get("status")) or None
    request_headers, response_headers = _read_headers(request), _read_headers(response)
    exchange = build_exchange(
        format=NAME,
        url=url,
        settings=settings,
        request=_read_body(as_object(request.get("postData")), request_headers, creator),
        request_headers=request_headers,
        status=status,
        response=_read_body(as_object(response.get("content")), response_headers, creator),
        response_headers=response_headers,
        latency_us=_read_latency_us(entry.at("time").data),
    )
    error = as_text(response.get("_error") or response.get("_failureText"))
    if error or status is None:
        exchange = _mark_failed(exchange, error)
    return traffic.complete(exchange, read_microseconds(entry.at("startedDateTime").data))


def _read_latency_us(time: Any) -> int | None:
    """Read the latency, for which tools write 0 or -1 where they do not know it."""
    try:
        ms = float(time or 0)
    except ValueError:
        raise Unreadable("its time is not a number of milliseconds") from None
    return round(ms * 1000) if 0 < ms < _LONGEST_MS else None


def _mark_failed(exchange: Exchange, error: str) -> Exchange:
    if error == "net::ERR_ABORTED":
        # A page's SDK also hangs up like this once it has a stream's last event.
        return exchange if exchange.status and not exchange.response else replace(exchange, ending="abandoned")
    said = f" ({error})" if _ERROR_CODE.fullmatch(error) else ""
    if exchange.status is None:
        return replace(exchange, failure=("no_reply", f"The request got no reply{said}."))
    return replace(exchange, ending="broken", failure=("broken_reply", f"The reply broke off{said}."))


def _read_headers(side: Object) -> Headers:
    named = [(as_text(each.get("name")).lower(), each.get("value")) for each in objects(side.get("headers"))]
    return tuple([(name, text) for name, value in named if name for text in read_header_values(value)])


def _is_base64(content: Object) -> bool:
    return as_text(content.get("encoding") or content.get("_encoding")).lower() == "base64"


def _read_body(content: Object, headers: Headers, creator: str) -> bytes:
    text = content.get("text") or ""
    if not isinstance(text, str):
        raise Unreadable("the text of a body is not a string")
    try:
        if _is_base64(content):
            return b"".join([decode_base64(chunk, "a body") for chunk in _read_chunks(text)])
        if content.get("_isBinary") or (header(headers, "content-encoding") and _HEX_CHUNKS.fullmatch(text)):
            return b"".join(map(bytes.fromhex, _read_chunks(text)))
    except ValueError:
        raise Unreadable("a body is not in the encoding that it names") from None
    if creator.startswith("mitmproxy") and content.get("mimeType") == "text/event-stream":
        # mitmproxy reads a stream that names no charset as Latin-1.
        with suppress(UnicodeError):
            text = text.encode("latin-1").decode()
    return encode_text(text)


def _read_chunks(text: str) -> list[str]:
    """Read the JSON array of encoded chunks in which Polly.js keeps a compressed body."""
    return list(parse(text, [text])) if text.startswith("[") else [text]

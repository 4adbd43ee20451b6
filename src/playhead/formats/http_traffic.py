"""Make exchanges from HTTP traffic that another tool recorded."""

import json
import re
from base64 import b64decode
from typing import Any

from msgspec.structs import replace

from playhead.exchange import Exchange, Headers, header, stable_id
from playhead.formats.entries import NoCall, RepeatCounter, Unreadable
from playhead.formats.fields import read_microseconds
from playhead.formats.inputs.files import InputFile
from playhead.formats.validation import ID
from playhead.gateway.content_encoding import Undecodable, decoder
from playhead.gateway.headers import ID_HEADER, for_provider, labels_of
from playhead.gateway.urls import place_of
from playhead.record import Source
from playhead.settings import Settings
from playhead.store.capture_rules import CAPTURE_HEADER
from playhead.wire import APIS, WireApi, api_for
from playhead.wire.frames import locate_frames
from playhead.wire.json_values import clean, decode_utf8, parse_object
from playhead.wire.masking.credentials import caller_key, without_keys
from playhead.wire.masking.mask import mask
from playhead.wire.provenance import REPLY_BODY, REQUEST_BODY

NOT_A_CALL = "it is not a call to a model API that Playhead reads"

_MAGIC = {b"\x1f\x8b": "gzip", b"\x78\x9c": "deflate", b"\x28\xb5": "zstd"}
_STARTS = (b"{", b"[", b"data:", b"event:")

_CREATED = re.compile(rb'"created(?:_at)?": ?(1\d{9})\b')


def build_exchange(
    *,
    format: str,
    url: str,
    settings: Settings,
    request: bytes,
    status: int | None,
    response: bytes,
    request_headers: Headers = (),
    response_headers: Headers = (),
    latency_us: int | None = None,
    lacks: tuple[str, ...] = (),
    rebuilt: bool = False,
) -> Exchange:
    """Build a call without its id and time. `status` is None if no reply came. Other traffic raises `NoCall`."""
    api = find_api("POST", url)
    try:
        provider, base_url, path = place_of(clean(url), settings)
    except ValueError:
        raise Unreadable("its URL is not a whole one, such as https://host/v1/messages") from None
    if status is not None and not 100 <= status <= 999:
        raise Unreadable("its status is not an HTTP status")
    request_headers, response_headers = _normalize_headers(request_headers), _normalize_headers(response_headers)
    return Exchange(
        id="",
        started_us=0,
        api=api.name,
        provider=provider,
        base_url=base_url,
        path=path,
        request_headers=(
            *for_provider(request_headers),
            *[pair for pair in request_headers if pair[0] == CAPTURE_HEADER],
        ),
        request=_decode_body(request, request_headers, settings),
        status=status,
        response_headers=response_headers,
        response=_restore_frames(_decode_body(response, response_headers, settings)),
        ending="unanswered" if status is None else "complete",
        latency_us=latency_us,
        key_header=caller_key(request_headers, path),
        labels=labels_of(request_headers, None),
        source=Source(format=format, rebuilt=rebuilt, lacks=lacks),
    )


def find_api(method: str, url: str) -> WireApi:
    """The API of a request. Raises `NoCall` unless it is a model call."""
    api, method = api_for(url.strip().partition("#")[0]), method.strip().upper()
    if api and not (method.isascii() and method.isalpha()):
        raise Unreadable("its method is not one of HTTP's, such as POST")
    if api is None or method != "POST":
        raise NoCall(NOT_A_CALL)
    return api


def _decode_body(body: bytes, headers: Headers, settings: Settings) -> bytes:
    """Decompress a body, or return it as it is if that fails.

    Recorders leave a stale Content-Encoding, or filter out a true one, so the bytes come before the header.
    """
    limit = settings.server.max_body_bytes
    coding = _MAGIC.get(body[:2]) or header(headers, "content-encoding")
    # Brotli alone has no mark, so it is believed only if it gives what an API would send.
    decode = decoder(coding or "br")
    if decode is None or decode_utf8(body) is not None:
        return body
    try:
        decoded = decode(body, limit)
    except Undecodable:
        return body
    if len(decoded) > limit:
        raise Unreadable(f"decompressed, a body is larger than {limit >> 20} MB; raise server.max_body_mb to take it")
    return decoded if decoded and (coding or decoded.lstrip().startswith(_STARTS)) else body


def _restore_frames(body: bytes) -> bytes:
    """Undo a recorder's reading of a binary stream as text. If that lost bytes, there is no reply to keep."""
    if not body.startswith(b"\0\0") or (text := decode_utf8(body)) is None:
        return body
    if "\ufffd" in text:
        return body if _count_framed(body) == len(body) else b""
    # Ruby escapes only the bytes that are not UTF-8, and other recorders read every byte as Latin-1.
    mixed = b"".join([each.encode("latin-1" if each <= "\xff" else "utf-8") for each in text])
    return max(body, mixed, key=_count_framed)


def _count_framed(body: bytes) -> int:
    return max([end for _, end in locate_frames(body)], default=0)


def _normalize_headers(headers: Headers) -> Headers:
    """Drop HTTP/2's pseudo-headers, and put the names in lower case."""
    return clean(tuple([(name.strip().lower(), value) for name, value in headers if not name.startswith(":")]))


class HttpTraffic:
    """Gives ids and times to the calls of one file, keeping their order."""

    def __init__(self, file: InputFile, settings: Settings) -> None:
        self._file, self._settings = file, settings
        self._repeats = RepeatCounter()
        self._position = 0

    def complete(self, exchange: Exchange, started_us: int | None) -> Exchange:
        """Complete an exchange from `build_exchange` with its id, its time and all that it lacks."""
        if not self._is_for_a_model(exchange):
            raise NoCall(NOT_A_CALL)
        if not exchange.request and not exchange.response:
            raise Unreadable("it has neither the request's body nor the reply's; record it again with content")
        lacks = []
        if not exchange.request:
            lacks.append(REQUEST_BODY)
        if not exchange.response and exchange.status is not None and exchange.ending == "complete":
            lacks.append(REPLY_BODY)
        stated_us = _read_date_header(exchange) if started_us is None else started_us
        at_us = stated_us
        if at_us is None:
            created = _CREATED.search(exchange.response)
            at_us = int(created[1]) * 10**6 if created else self._file.modified_us
            lacks.append(f"the time of the call (it is dated by its {'reply' if created else 'file'})")
        if stated_us is None or stated_us % 10**6 == 0:
            # Calls that share a second keep their order.
            at_us += self._position
        self._position += 1
        source = exchange.source or Source(format="")
        source = replace(source, lacks=(*source.lacks, *lacks))
        return replace(exchange, id=self._make_id(exchange, stated_us), started_us=at_us, source=source)

    def _is_for_a_model(self, exchange: Exchange) -> bool:
        """Whether it went to a model. Many sites have a /messages or a /responses of their own."""
        return (
            APIS[exchange.api].has_distinct_path
            or exchange.provider in self._settings.providers
            or "/deployments/" in exchange.path
            or b'"model"' in (exchange.request or exchange.response)
        )

    def _make_id(self, exchange: Exchange, stated_us: int | None) -> str:
        safe = mask(exchange)
        url = safe.base_url + without_keys((), safe.path)[1]
        bodies = [safe.request, safe.response]
        if exchange.source and exchange.source.rebuilt:
            bodies = list(map(_sort_keys, bodies))
        # A call that crossed a gateway may be in the store already.
        given = header(safe.response_headers, ID_HEADER) or ""
        return self._repeats.make_unique(given if ID.fullmatch(given) else stable_id(url, *bodies, stated_us))


def decode_base64(text: str, what: str) -> bytes:
    """Decode base64, which may have line breaks. `what` names the field in an error."""
    try:
        return b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Unreadable(f"{what} is not standard base64") from None


def read_header_values(value: Any) -> list[str]:
    """Read one value or several. YAML gives some as numbers or bytes."""
    if isinstance(value, list):
        return [text for each in value for text in read_header_values(each)]
    if isinstance(value, bytes):
        return [value.decode("utf-8", "replace")]
    return [] if value is None else [str(value).lower() if isinstance(value, bool) else str(value)]


def read_status(value: Any) -> int:
    """Read a status from 200, "200" or "200 OK"."""
    found = re.match(r"\s*(\d{1,3})\b", str(value))
    if found is None:
        raise Unreadable("its response has no status")
    return int(found[1])


def _sort_keys(body: bytes) -> bytes:
    """Sort a body's keys, since saving a file again may reorder those of a body that it holds parsed."""
    value = parse_object(body)
    return body if value is None else json.dumps(value, sort_keys=True).encode()


def _read_date_header(exchange: Exchange) -> int | None:
    try:
        return read_microseconds(header(exchange.response_headers, "date"))
    except Unreadable:
        # Recorders are often told to overwrite it.
        return None

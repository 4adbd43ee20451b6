"""An exchange from HTTP traffic that something other than the gateway saw."""

from playhead.exchange import Exchange, Headers, header
from playhead.formats.entries import NoCall, Unreadable
from playhead.gateway.codings import Undecodable, decoder
from playhead.gateway.headers import for_provider
from playhead.gateway.labels import labels_of
from playhead.gateway.places import place_of
from playhead.ingest.capture import CAPTURE_HEADER
from playhead.record import Source
from playhead.settings import Settings
from playhead.wire import WireApi, api_for
from playhead.wire.credentials import caller_key
from playhead.wire.documents import clean

NOT_A_CALL = "it is not a call to a model API that Playhead reads"

_MAGIC = {b"\x1f\x8b": "gzip", b"\x78\x9c": "deflate", b"\x28\xb5": "zstd"}
_STARTS = (b"{", b"[", b"data:", b"event:")


def captured(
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
    """The call, still without its id and time. Raises `NoCall` for other traffic. `status` is None if no reply came."""
    api = api_called("POST", url)
    try:
        provider, base_url, path = place_of(clean(url), settings)
    except ValueError:
        raise Unreadable("its URL is not a whole one, such as https://host/v1/messages") from None
    if status is not None and not 100 <= status <= 999:
        raise Unreadable("its status is not an HTTP status")
    request_headers, response_headers = _tidy(request_headers), _tidy(response_headers)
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
        request=_plain(request, request_headers, settings),
        status=status,
        response_headers=response_headers,
        response=_plain(response, response_headers, settings),
        ending="unanswered" if status is None else "complete",
        latency_us=latency_us,
        key_header=caller_key(request_headers, path),
        labels=labels_of(request_headers, None),
        source=Source(format=format, rebuilt=rebuilt, lacks=lacks),
    )


def api_called(method: str, url: str) -> WireApi:
    """Raises `NoCall` unless the request is a model call."""
    api, method = api_for(url.strip().partition("#")[0]), method.strip().upper()
    if api and not (method.isascii() and method.isalpha()):
        raise Unreadable("its method is not one of HTTP's, such as POST")
    if api is None or method != "POST":
        raise NoCall(NOT_A_CALL)
    return api


def _plain(body: bytes, headers: Headers, settings: Settings) -> bytes:
    """The body without its content coding; as it is, if that cannot be removed.

    Recorders leave a stale Content-Encoding, or filter out a true one, so the bytes come before the header.
    """
    limit = settings.server.max_body_bytes
    coding = _MAGIC.get(body[:2]) or header(headers, "content-encoding")
    # Brotli alone has no mark, so it is believed only if it gives what an API would send.
    decode = decoder(coding or "br")
    if decode is None or _is_text(body):
        return body
    try:
        decoded = decode(body, limit)
    except Undecodable:
        return body
    if len(decoded) > limit:
        raise Unreadable(f"decompressed, a body is larger than {limit >> 20} MB; raise server.max_body_mb to take it")
    return decoded if decoded and (coding or decoded.lstrip().startswith(_STARTS)) else body


def _is_text(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return True


def _tidy(headers: Headers) -> Headers:
    """Without HTTP/2's pseudo-headers, and with the names in lower case."""
    return clean(tuple([(name.strip().lower(), value) for name, value in headers if not name.startswith(":")]))

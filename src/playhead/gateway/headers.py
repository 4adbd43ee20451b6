"""Which headers cross the gateway, and how a provider's key is added."""

import re
from urllib.parse import quote

from playhead.exchange import Headers, Labels, header
from playhead.settings import ProviderSettings
from playhead.wire import APIS, USUAL_API
from playhead.wire.masking.credentials import KEY_HEADERS, caller_key, is_placeholder, without_keys

ID_HEADER = "x-playhead-id"
GATEWAY_HEADER = "x-playhead-gateway"
"""In the answer to /healthz, by which a client tells a gateway from a provider."""

CONTROL_CHARACTERS = bytes([*range(9), *range(10, 32), 127])

_HOP_BY_HOP = frozenset({
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection",
    "te", "trailer", "transfer-encoding", "upgrade",
})  # fmt: skip
_NOT_UPSTREAM = _HOP_BY_HOP | {"host", "content-length", "expect"}
_NOT_DOWNSTREAM = _HOP_BY_HOP | {ID_HEADER}
_PORTABLE = frozenset({
    "accept", "accept-encoding", "content-encoding", "content-type", "user-agent", "traceparent", "tracestate", "via",
    "x-stainless-retry-count", *[name for api in APIS.values() for name in api.portable_headers],
})  # fmt: skip
_ABOUT_THE_CALL = ("retry-after", "retry-after-ms", "x-should-retry", *{api.request_id_header for api in APIS.values()})

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")


def encode_head(first_line: str, headers: Headers, encoding: str) -> bytes:
    """Write the head of a request or a reply. Raises `ValueError` if anything in it holds a control character."""
    lines = [first_line, *map(": ".join, headers), "", ""]
    head = "\r\n".join(lines).encode(encoding, "replace")
    # The only ones may be the two that end each line.
    if len(head) - len(head.translate(None, CONTROL_CHARACTERS)) != 2 * (len(lines) - 1):
        raise ValueError("A header holds a control character.")
    return head


def for_provider(headers: Headers) -> Headers:
    """Return a request's headers without Playhead's own and those that belong to one connection."""
    dropped = _with_connection_options(headers, _NOT_UPSTREAM)
    return tuple([pair for pair in headers if pair[0] not in dropped and not pair[0].startswith("x-playhead-")])


def for_another_provider(headers: Headers) -> Headers:
    """Return only the headers that suit any provider of the API. The others may name an account."""
    return tuple([pair for pair in headers if pair[0] in _PORTABLE])


def for_caller_of_another_api(headers: Headers) -> Headers:
    """Return those of a reply's headers that stay true once its body is translated."""
    return tuple([pair for pair in headers if pair[0] in _ABOUT_THE_CALL])


def for_caller(headers: Headers) -> Headers:
    """Return a reply's headers without those that belong to one connection."""
    dropped = _with_connection_options(headers, _NOT_DOWNSTREAM)
    return tuple([pair for pair in headers if pair[0] not in dropped])


def _with_connection_options(headers: Headers, names: frozenset[str]) -> frozenset[str]:
    options = header(headers, "connection")
    return names if options is None else names.union(options.lower().replace(",", " ").split())


def with_key(
    headers: Headers, path: str, provider: ProviderSettings, key_header: str | None = None
) -> tuple[Headers, str, str | None]:
    """Add the provider's own key, unless the caller brought one. Return the headers, the path and where the key is."""
    if place := caller_key(headers, path):
        return headers, path, place
    key = provider.key
    if key is None:
        return headers, path, None
    place = (provider.api_key_header or key_header or USUAL_API[provider.api].key_header).lower()
    headers = tuple([pair for pair in headers if pair[0] not in KEY_HEADERS and pair[0] != place])
    _, path = without_keys((), path)
    if place == "key":
        path += f"{'&' if '?' in path else '?'}key={quote(key, safe='')}"
    else:
        headers += ((place, f"Bearer {key}" if place == "authorization" else key),)
    return headers, path, None if is_placeholder(key) else place


def labels_of(headers: Headers, session: str | None) -> Labels:
    """Read a call's labels from its headers.

    They are kept whole, or a rule could miss its call. A malformed `traceparent` is ignored.
    """
    values: dict[str, str] = {}
    tags: list[str] = []
    for name, value in headers:
        if name == "x-playhead-tags":
            tags += [tag.strip() for tag in value.split(",")]
        elif name.startswith("x-playhead-") or name == "traceparent":
            values[name] = value.strip()
    if not values and not tags:
        return Labels(session=session)
    trace = _TRACEPARENT.fullmatch(values.get("traceparent", "").lower())
    return Labels(
        scenario=values.get("x-playhead-scenario") or None,
        session=values.get("x-playhead-session") or session,
        user=values.get("x-playhead-user") or None,
        release=values.get("x-playhead-release") or None,
        tags=tuple(dict.fromkeys(filter(None, tags))),
        trace_id=trace[1] if trace else None,
        parent_span_id=trace[2] if trace else None,
    )

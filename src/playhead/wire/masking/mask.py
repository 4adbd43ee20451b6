"""Takes every credential out of an exchange before it is stored, and leaves all else exact.

Credentials are first found by where they stand: in a header, a URL or a body's field. Their values are then masked
wherever else the exchange repeats them. Nothing is masked merely for looking like a key.
"""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, islice
from urllib.parse import unquote

from msgspec.structs import replace

from playhead.exchange import Exchange, Headers, Labels, blank_exchange, masked_label
from playhead.record import Attempt
from playhead.wire import APIS, DEFAULT_API
from playhead.wire.frames import is_framed, rewrite_contents
from playhead.wire.masking.credentials import (
    SecretLocation,
    bare_key,
    find_credentials,
    find_string_fields,
    find_users,
    is_credential_header,
    is_identity_header,
    is_placeholder,
    locate_url_credentials,
    without_keys,
)

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]+")
_NUMBER = re.compile(rb"[\d.eE+-]+")
_DELTAS = {
    "content",
    "text",
    "delta",
    "arguments",
    "partialjson",
    "input",
    "thinking",
    "reasoning",
    "reasoningcontent",
    "refusal",
}

HEADER_MASK = "********"
# A shorter value would match ordinary text, so it is masked only where it stands. Short cookies are mostly settings.
_SHORTEST_SECRET = 8
_SHORTEST_COOKIE = 16
# Each value costs a pass over the bodies. Past this many in one body, the rest are masked only where they stand.
_MOST_BODY_SECRETS = 256
_COOKIE_HEADERS = ("cookie", "set-cookie")
_SIGN_IN_COOKIE = re.compile(r"sess|sid\b|token|auth|jwt|key|secret", re.IGNORECASE)
_EMAIL_ADDRESS = re.compile(r"[\w.+'-]++@[\w-]++(?:\.[\w-]++)++")


def mask(exchange: Exchange, known: tuple[str, ...] = ()) -> Exchange:
    """The exchange without its own credentials or the `known` keys. Bodies keep their size, and JSON stays valid."""
    secrets = set(_list_known_secrets(known))
    request_headers = _mask_headers(exchange.request_headers, exchange, secrets)
    response_headers = _mask_headers(exchange.response_headers, exchange, secrets)
    texts = _join_texts(exchange, request_headers + response_headers)
    in_urls = list(locate_url_credentials(texts))
    for start, end, secret in in_urls:
        if secret:
            secrets.update(_list_url_secrets(texts[start:end]))

    request, response = exchange.request, exchange.response
    in_request = find_credentials(request, media=True)
    in_response = find_credentials(response, media=False) if APIS[exchange.api].echoes_tools else []
    if in_request or in_response:
        secrets.update(_list_body_secrets(request, in_request), _list_body_secrets(response, in_response))
    if exchange.asked or exchange.prompt:
        exchange = _mask_callers_own(exchange, secrets)
    in_request += find_body_echoes(request, secrets)

    def mask_reply(text: bytes) -> bytes:
        in_response.extend(find_body_echoes(text, secrets))
        if in_request:
            # The model has seen a credential, and may write it out a token at a time.
            in_response.extend(find_split_echoes(text, secrets))
        return _blank(text, in_response)

    response = (
        rewrite_contents(response, mask_reply) if not in_response and is_framed(response) else mask_reply(response)
    )
    masked = replace(
        exchange,
        request_headers=request_headers,
        response_headers=response_headers,
        request=_blank(request, in_request),
        response=response,
        request_masked=exchange.request_masked or bool(in_request),
        response_masked=exchange.response_masked or bool(in_response),
    )
    return _mask_texts(masked, secrets) if in_urls or find_echoes(to_bytes(texts), secrets) else masked


def mask_body(body: bytes, known: tuple[str, ...] = ()) -> bytes:
    """Mask text that belongs to no call, as if it were a request's body."""
    return mask(replace(blank_exchange(DEFAULT_API.name), request=body), known).request


def mask_labels(labels: Labels, headers: Headers, known: tuple[str, ...] = ()) -> Labels:
    """The labels as the record of a request with these headers will have them."""
    bare = blank_exchange(DEFAULT_API.name)
    return mask(replace(bare, labels=labels, request_headers=headers), known).labels


def to_bytes(text: str) -> bytes:
    """UTF-8 that takes any string, whatever bytes it was read from."""
    return text.encode("utf-8", "surrogatepass")


def find_echoes(data: bytes, secrets: Iterable[str]) -> list[SecretLocation]:
    """Each place where one of the secrets stands whole."""
    return [
        SecretLocation(_skip_escape(data, found.start()), found.end())
        for secret in secrets
        if _choose_anchor(secret) in data
        for found in _compile_pattern(secret).finditer(data)
    ]


def find_body_echoes(body: bytes, secrets: Iterable[str]) -> list[SecretLocation]:
    """As `find_echoes`, but a key that is all digits is not mistaken for a JSON number, which asterisks would break."""
    places = find_echoes(body, secrets)
    if not any(_NUMBER.fullmatch(body, start, end) for start, end, _ in places):
        return places
    edges = [edge for field in find_string_fields(body) for edge in (field.start, field.end)]
    return [
        place
        for place in places
        if not edges or bisect_right(edges, place.start) % 2 or not _NUMBER.fullmatch(body, place.start, place.end)
    ]


def find_split_echoes(stream: bytes, secrets: Iterable[str]) -> Iterator[SecretLocation]:
    """The pieces of each secret that appears once a stream's deltas are joined."""
    channels = defaultdict(list)
    for field in find_string_fields(stream):
        if field.name in _DELTAS:
            channels[field.name].append(field)
    for fields in channels.values():
        deltas = [stream[field.start : field.end] for field in fields]
        edges = [0, *accumulate(map(len, deltas))]
        for start, end, _ in find_echoes(b"".join(deltas), secrets):
            for index in range(bisect_right(edges, start) - 1, bisect_right(edges, end - 1)):
                shift = fields[index].start - edges[index]
                yield SecretLocation(max(start, edges[index]) + shift, min(end, edges[index + 1]) + shift)


@lru_cache(maxsize=256)
def _choose_anchor(secret: str) -> bytes:
    """Return a secret's longest part that is never escaped. Looking for it is cheaper than building a pattern."""
    return to_bytes(max(_NEVER_ESCAPED.findall(secret), key=len, default=""))


@lru_cache(maxsize=64)
def _compile_pattern(secret: str) -> re.Pattern[bytes]:
    return re.compile(b"".join(map(_list_spellings, secret)))


def _list_spellings(character: str) -> bytes:
    plain = to_bytes(character)
    if _NEVER_ESCAPED.match(character):
        return re.escape(plain)
    # A tool call's arguments are JSON inside JSON, so an escape may itself be escaped.
    backslash = rb"\\{1,3}"
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).encode().split()
    spellings = [
        b"".join([backslash + b"u(?i:%b)" % unit for unit in units]),
        b"".join([b"%%(?:25)?(?i:%02x)" % byte for byte in plain]),
        backslash + re.escape(json.dumps(character)[-2].encode()),
        re.escape(plain),
    ]
    return b"(?:%b)" % b"|".join(spellings)


def _skip_escape(data: bytes, start: int) -> int:
    """Move a match that begins inside an escape to just after it, so that masking leaves the JSON valid."""
    before = start
    while before and data[before - 1] == ord("\\"):
        before -= 1
    return start + (start - before) % 2


def _mask_callers_own(exchange: Exchange, secrets: set[str]) -> Exchange:
    """Masks the request as the caller sent it, and a prompt's variables, and adds what they hold to `secrets`."""

    def clean(body: bytes) -> bytes:
        places = find_credentials(body, media=True)
        secrets.update(_list_body_secrets(body, places))
        return _blank(body, places + find_body_echoes(body, secrets))

    asked, prompt = exchange.asked, exchange.prompt
    return replace(
        exchange,
        asked=asked and replace(asked, path=without_keys((), asked.path)[1], body=clean(asked.body)),
        prompt=prompt and replace(prompt, variables=clean(prompt.variables)),
    )


def _mask_headers(headers: Headers, exchange: Exchange, secrets: set[str]) -> Headers:
    """Masks the headers that are credentials by name, and adds their values to `secrets`."""
    masked = list(headers)
    for index, (name, value) in enumerate(headers):
        if is_credential_header(name) and (found := _list_header_secrets(name, value)) is not None:
            masked[index] = name, HEADER_MASK
            secrets.update(_list_secret_cookies(name, value, exchange) if name in _COOKIE_HEADERS else found)
    return tuple(masked)


@lru_cache(maxsize=256)
def _list_header_secrets(name: str, value: str) -> tuple[str, ...] | None:
    """What to look for elsewhere, or None if the header holds only a placeholder."""
    if name in _COOKIE_HEADERS:
        return ()
    return None if is_placeholder(value) else () if is_identity_header(name) else _select_searchable([bare_key(value)])


def _list_secret_cookies(name: str, value: str, exchange: Exchange) -> list[str]:
    """The values of a header's cookies, other than those that only name the call's user or repeat its labels."""
    labels = exchange.labels
    others = (labels.session, labels.scenario, labels.release, *labels.tags)
    return [
        cookie
        for key, cookie in _read_cookies(name, value)
        if cookie not in (labels.user or "")
        and (_SIGN_IN_COOKIE.search(key) or cookie not in others)
        and not (to_bytes(cookie) in exchange.request and cookie in find_users(exchange.request))
    ]


@lru_cache(maxsize=256)
def _read_cookies(name: str, value: str) -> tuple[tuple[str, str], ...]:
    """The name and value of each that could be a credential."""
    pairs = [pair.partition("=") for pair in (value.split(";") if name == "cookie" else [value.partition(";")[0]])]
    long = [(key, unquote(text)) for key, _, raw in pairs if len(text := raw.strip(' "')) >= _SHORTEST_COOKIE]
    return tuple([pair for pair in long if _select_searchable(pair[1:]) and not _EMAIL_ADDRESS.fullmatch(pair[1])])


@lru_cache(maxsize=16)
def _list_known_secrets(known: tuple[str, ...]) -> tuple[str, ...]:
    return _select_searchable(map(bare_key, known))


def _list_url_secrets(value: str) -> tuple[str, ...]:
    """A value as written and as meant, and the password alone if it is `user:password`."""
    return _select_searchable([value, unquote(value), unquote(value.partition(":")[2])])


def _list_body_secrets(body: bytes, places: list[SecretLocation]) -> list[str]:
    secrets: list[str] = []
    # Whole fields come before parts of URLs, of which there may be thousands.
    ordered = sorted(places, key=lambda place: not body.endswith(b'"', 0, place.start))
    distinct = dict.fromkeys([body[start:end] for start, end, secret in ordered if secret])
    for raw in islice(distinct, _MOST_BODY_SECRETS):
        value = raw.decode("utf-8", "replace")
        with suppress(ValueError):
            value = json.loads(f'"{value}"')
        secrets += _list_url_secrets(bare_key(value))
    return secrets


def _select_searchable(values: Iterable[str]) -> tuple[str, ...]:
    return tuple([value for value in values if len(value) >= _SHORTEST_SECRET and not is_placeholder(value)])


def _blank(data: bytes, places: list[SecretLocation]) -> bytes:
    if not places:
        return data
    blanked = bytearray(data)
    for start, end, _ in places:
        blanked[start:end] = b"*" * (end - start)
    return bytes(blanked)


def _join_texts(exchange: Exchange, headers: Headers) -> str:
    """All that `_mask_texts` covers, as one text that is quick to search."""
    labels = exchange.labels
    parts = [value for _, value in headers]
    parts += (exchange.base_url, exchange.path, *exchange.notes, *(exchange.failure or ()), *labels.tags)
    parts += filter(None, (labels.scenario, labels.session, labels.user, labels.release))
    parts += [text for each in exchange.failed_attempts for text in (each.error_code, each.error_message) if text]
    return "\n".join(parts)


def _mask_texts(exchange: Exchange, secrets: set[str]) -> Exchange:
    """Masks what lies outside the bodies."""

    def clean(text: str) -> str:
        data = to_bytes(text)
        places = [*locate_url_credentials(data.decode("latin-1")), *find_echoes(data, secrets)]
        return _blank(data, places).decode("utf-8", "replace") if places else text

    def clean_attempt(attempt: Attempt) -> Attempt:
        code, message = attempt.error_code, attempt.error_message
        return replace(attempt, error_code=code and clean(code), error_message=message and clean(message))

    def clean_label(label: str) -> str:
        return label if clean(label) == label else masked_label(label)

    def clean_labels(labels: Labels) -> Labels:
        named = {name: getattr(labels, name) for name in ("scenario", "session", "user", "release")}
        cleaned = {name: clean_label(value) for name, value in named.items() if value}
        return replace(labels, tags=tuple(map(clean_label, labels.tags)), **cleaned)

    return replace(
        exchange,
        base_url=clean(exchange.base_url),
        path=clean(exchange.path),
        request_headers=tuple([(name, clean(value)) for name, value in exchange.request_headers]),
        response_headers=tuple([(name, clean(value)) for name, value in exchange.response_headers]),
        failure=exchange.failure and (exchange.failure[0], clean(exchange.failure[1])),
        failed_attempts=tuple(map(clean_attempt, exchange.failed_attempts)),
        labels=clean_labels(exchange.labels),
        notes=tuple(map(clean, exchange.notes)),
    )

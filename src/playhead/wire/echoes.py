"""Finds a known credential wherever it is repeated: plain, escaped for JSON, percent-encoded or split over a stream."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate

from playhead.wire.body_secrets import SecretLocation, string_fields

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]+")
_NUMBER = re.compile(rb"[\d.eE+-]+")
_DELTAS = {
    "content",
    "text",
    "delta",
    "arguments",
    "partialjson",
    "thinking",
    "reasoning",
    "reasoningcontent",
    "refusal",
}


def to_bytes(text: str) -> bytes:
    """UTF-8 that takes any string, whatever bytes it was read from."""
    return text.encode("utf-8", "surrogatepass")


def echoes(data: bytes, secrets: Iterable[str]) -> list[SecretLocation]:
    """Each place where one of the secrets stands whole."""
    return [
        SecretLocation(_after_escape(data, found.start()), found.end())
        for secret in secrets
        if _anchor(secret) in data
        for found in _pattern(secret).finditer(data)
    ]


def body_echoes(body: bytes, secrets: Iterable[str]) -> list[SecretLocation]:
    """As `echoes`, but a key that is all digits is not mistaken for a JSON number, which asterisks would break."""
    places = echoes(body, secrets)
    if not any(_NUMBER.fullmatch(body, start, end) for start, end, _ in places):
        return places
    edges = [edge for field in string_fields(body) for edge in (field.start, field.end)]
    return [
        place
        for place in places
        if not edges or bisect_right(edges, place.start) % 2 or not _NUMBER.fullmatch(body, place.start, place.end)
    ]


def split_echoes(stream: bytes, secrets: Iterable[str]) -> Iterator[SecretLocation]:
    """The pieces of each secret that appears once a stream's deltas are joined."""
    channels = defaultdict(list)
    for field in string_fields(stream):
        if field.name in _DELTAS:
            channels[field.name].append(field)
    for fields in channels.values():
        deltas = [stream[field.start : field.end] for field in fields]
        edges = [0, *accumulate(map(len, deltas))]
        for start, end, _ in echoes(b"".join(deltas), secrets):
            for index in range(bisect_right(edges, start) - 1, bisect_right(edges, end - 1)):
                shift = fields[index].start - edges[index]
                yield SecretLocation(max(start, edges[index]) + shift, min(end, edges[index + 1]) + shift)


@lru_cache(maxsize=256)
def _anchor(secret: str) -> bytes:
    """The longest part that every spelling shares. Looking for it is far cheaper than building the pattern."""
    return to_bytes(max(_NEVER_ESCAPED.findall(secret), key=len, default=""))


@lru_cache(maxsize=64)
def _pattern(secret: str) -> re.Pattern[bytes]:
    return re.compile(b"".join(map(_spellings, secret)))


def _spellings(character: str) -> bytes:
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


def _after_escape(data: bytes, start: int) -> int:
    """Masking the `n` of a `\\n` would leave JSON invalid, so a match that begins inside an escape begins after it."""
    before = start
    while before and data[before - 1] == ord("\\"):
        before -= 1
    return start + (start - before) % 2

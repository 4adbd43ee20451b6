"""Where to cut a request, so that what a later request sends again is made of the same pieces.

Only positions are chosen here, so the pieces always join into the exact body. No cut falls inside a JSON string.
"""

import codecs
import collections
import contextlib
import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw

MAX_PIECES = 4096

_LARGE_FIELD = 512
"""A field of the request this long, such as the tools, is a piece of its own."""
_LARGE_PART = 8192
"""So is a value this long inside a message or field, such as an image."""
_MAX_DESCENT = 6
_CACHE_MARKS = (b'"cache_control"', b'"cachePoint"')
"""Agents move one along their last few messages, so there even a short text is cut from what surrounds it."""
_MARKED_MESSAGES = 3

_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw]).decode
# Lists of numbers, such as token ids, are long and share nothing.
_LIST_OF_PARTS = re.compile(rb'\[\s*+["{]')
_SURROGATE = re.compile(rb"\\u[dD]")

_WORTH_REMEMBERING = range(16 << 10, 1 << 20)
"""Sizes of a prefix."""
_STRIDE = 8


class RequestSplit(NamedTuple):
    """`ends` holds the offset at which each piece ends."""

    ends: list[int]
    settled: int = 0
    """How many pieces come before the last message, or the last few, and so are likely to begin the next turn too."""


def cut(body: bytes, history_key: str, known: Sequence[int] = ()) -> RequestSplit:
    """A body that is not a JSON object is one piece. `known` are the settled ends of a body that this one continues."""
    if known:
        opening = b'{"%b":[""' % history_key.encode()
        ends, last_message = _cut_leniently(opening + body[known[-1] :], history_key)
        shift = known[-1] - len(opening)
        ends = [*known, *[end + shift for end in ends if end > len(opening)]]
    else:
        (ends, last_message), shift = _cut_leniently(body, history_key), 0
    settled = bisect_right(ends, last_message + shift) if last_message else 0
    while len(ends) >= MAX_PIECES:
        ends, settled = ends[1::2], 0
    return RequestSplit([*ends, len(body)], settled)


def history_end(body: bytes, history_key: str) -> int:
    """The offset at which a request's messages end; that of the body, where they cannot be found."""
    with contextlib.suppress(ValueError, RecursionError, KeyError):
        for history, start in _locate(body, [_fields(body)[history_key]], 0):
            return start + len(history)
    return len(body)


def _cut_leniently(body: bytes, history_key: str) -> tuple[list[int], int]:
    try:
        try:
            return _cut_request(body, history_key)
        except ValueError:
            return _cut_request(_make_strict_json(body), history_key)
    except (ValueError, RecursionError):
        return [], 0


def _make_strict_json(body: bytes) -> bytes:
    """A body of the same shape and length, without what Python's `json` accepts and msgspec does not."""
    twin = body.replace(codecs.BOM_UTF8, b"   ").replace(b"NaN", b"111").replace(b"Infinity", b"11111111")
    return _SURROGATE.sub(rb"\\u0", twin)


def _cut_request(body: bytes, history_key: str) -> tuple[list[int], int]:
    """The ends, and that of the last message that is settled."""
    fields, last_message = _fields(body), 0
    history = fields.get(history_key)
    chosen = [value for value in fields.values() if value is history or len(value) >= _LARGE_FIELD]
    ends: list[int] = []
    for value, start in _locate(body, chosen, 0):
        if value is history and _LIST_OF_PARTS.match(body, start):
            found, last_message = _cut_history(body, value, start)
            ends += found
        elif len(value) >= _LARGE_FIELD:
            ends += _cut_around(body, value, start)
    return list(dict.fromkeys(ends)), last_message


def _cut_history(body: bytes, history: Raw, start: int) -> tuple[list[int], int]:
    ends: list[int] = []
    end, before = start + 1, [0] * _MARKED_MESSAGES
    is_marked = any(body.rfind(mark, start, start + len(history)) >= 0 for mark in _CACHE_MARKS)
    large = _LARGE_FIELD if is_marked else _LARGE_PART
    for message in _elements(history):
        before.append(ends[-1] if ends else 0)
        while body[end] in b", \n\r\t":
            end += 1
        if (size := len(message)) >= large:
            ends += _cut_around(body, message, end, large)
        end += size
        ends.append(end)
    return ends, before[-_MARKED_MESSAGES if is_marked else -1]


def _cut_around(body: bytes, value: Raw, start: int, large: int = _LARGE_PART, depth: int = 0) -> list[int]:
    """Both ends of the innermost large values in `value`, or else its own."""
    children: Iterable[Raw] = ()
    if len(value) > large and depth < _MAX_DESCENT:
        if body.startswith(b"{", start):
            children = _fields(value).values()
        elif _LIST_OF_PARTS.match(body, start):
            children = _elements(value)
    parts = _locate(body, [child for child in children if len(child) >= large], start)
    ends = [end for child, at in parts for end in _cut_around(body, child, at, large, depth + 1)]
    return ends or [start, start + len(value)]


def _locate(body: bytes, values: list[Raw], position: int) -> Iterator[tuple[Raw, int]]:
    """Each of some successive values with its offset, which msgspec does not give."""
    for value in values:
        view = memoryview(value)
        # Searching for a long value is slow, and its first bytes nearly always lead to it.
        start = body.find(view[:32], position)
        if not body.startswith(view, start):
            start = body.find(view, position)
        if start < 0:  # A repeated key has put the values out of order.
            return
        yield value, start
        position = start + len(view)


class _Prefix(NamedTuple):
    """The settled pieces of a request."""

    data: bytes
    history_key: str
    ends: list[int]
    hashes: dict[int, bytes]
    running: "hashlib._Hash"


_NOTHING = _Prefix(b"", "", [], {}, hashlib.sha256())
_recent: collections.deque[_Prefix] = collections.deque(maxlen=32)


def cut_and_hash(body: bytes, history_key: str) -> tuple[list[int], dict[int, bytes]]:
    """Where each piece ends, and the hash of the first N pieces: for each N near the end, and some before that."""
    known = _find_known_prefix(body, history_key) if len(body) > _WORTH_REMEMBERING.start else _NOTHING
    ends, settled = cut(body, history_key, known.ends)
    if settled < len(known.ends):
        known = _NOTHING
    running, hashes, view, start = known.running.copy(), dict(known.hashes), memoryview(body), len(known.data)
    for count in range(len(known.ends) + 1, len(ends) + 1):
        if count % _STRIDE and count < len(ends) - _STRIDE and count != settled:
            continue
        running.update(view[start : ends[count - 1]])
        hashes[count], start = running.digest(), ends[count - 1]
        if count == settled and start in _WORTH_REMEMBERING:
            with contextlib.suppress(ValueError):  # One entry for each conversation keeps the memory small.
                _recent.remove(known)
            _recent.appendleft(_Prefix(body[:start], history_key, ends[:count], dict(hashes), running.copy()))
    return ends, hashes


def _find_known_prefix(body: bytes, history_key: str) -> _Prefix:
    for prefix in tuple(_recent):
        if prefix.history_key == history_key and body.startswith(prefix.data):
            return prefix
    return _NOTHING

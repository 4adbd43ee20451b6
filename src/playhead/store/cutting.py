"""Where to cut a request, so that what a later request sends again is made of the same pieces.

Only positions are chosen here, so the pieces always join into the exact body. No cut falls inside a JSON string.
"""

import codecs
import contextlib
import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw

MAX_PIECES = 4096

_LARGE_FIELD = 512
"""A field of the request this long, such as the tools, is a piece of its own."""
_LARGE_PART = 8192
"""So is a value this long inside a message or field, such as an image."""
_MAX_DESCENT = 6

_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw]).decode
# Lists of numbers, such as token ids, are long and share nothing.
_LIST_OF_PARTS = re.compile(rb'\[\s*+["{]')
_SURROGATE = re.compile(rb"\\u[dD]")


def cut(body: bytes, history_key: str) -> list[int]:
    """The offset at which each piece ends. A body that is not a JSON object is one piece."""
    ends: list[int] = []
    with contextlib.suppress(ValueError, RecursionError):
        try:
            ends = _cut_request(body, history_key)
        except ValueError:
            ends = _cut_request(_strict_twin(body), history_key)
    while len(ends) >= MAX_PIECES:
        ends = ends[1::2]
    return [*ends, len(body)]


def _strict_twin(body: bytes) -> bytes:
    """A body of the same shape and length, without what Python's `json` accepts and msgspec does not."""
    twin = body.replace(codecs.BOM_UTF8, b"   ").replace(b"NaN", b"111").replace(b"Infinity", b"11111111")
    return _SURROGATE.sub(rb"\\u0", twin)


def _cut_request(body: bytes, history_key: str) -> list[int]:
    fields = _fields(body)
    history = fields.get(history_key)
    chosen = [value for value in fields.values() if value is history or len(value) >= _LARGE_FIELD]
    ends: list[int] = []
    for value, start in _located(body, chosen, 0):
        if value is history and _LIST_OF_PARTS.match(body, start):
            ends += _cut_history(body, value, start)
        elif len(value) >= _LARGE_FIELD:
            ends += _cut_around(body, value, start)
    return list(dict.fromkeys(ends))


def _cut_history(body: bytes, history: Raw, start: int) -> list[int]:
    ends, end = [], start + 1
    for message in _elements(history):
        while body[end] in b", \n\r\t":
            end += 1
        if (size := len(message)) >= _LARGE_PART:
            ends += _cut_around(body, message, end)
        end += size
        ends.append(end)
    return ends


def _cut_around(body: bytes, value: Raw, start: int, depth: int = 0) -> list[int]:
    """Both ends of the innermost large values in `value`, or else its own."""
    children: Iterable[Raw] = ()
    if len(value) > _LARGE_PART and depth < _MAX_DESCENT:
        if body.startswith(b"{", start):
            children = _fields(value).values()
        elif _LIST_OF_PARTS.match(body, start):
            children = _elements(value)
    large = _located(body, [child for child in children if len(child) >= _LARGE_PART], start)
    return [end for child, at in large for end in _cut_around(body, child, at, depth + 1)] or [
        start,
        start + len(value),
    ]


def _located(body: bytes, values: list[Raw], position: int) -> Iterator[tuple[Raw, int]]:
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

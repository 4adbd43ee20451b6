"""Fit a JSON value into a context window. Whatever is left out leaves a mark that says how to fetch it."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from playhead.errors import PlayheadError, did_you_mean
from playhead.text import counted

MOST_BYTES = 18_000
"""For a result's value in both its forms, as structured content and as text."""

_LONGEST_KEY = 100
_FEWEST_KEYS = 50
"""A struct has no more fields than this, so it keeps them all."""
_MARK_CHARACTERS = 120
_DETAILS = frozenset(["chunks", "summary", "records", "variables"])
"""The lists and objects of these names go first."""
_ENDS_MATTER = frozenset(["messages", "steps"])


class _Limits(NamedTuple):
    characters: int
    items: int
    depth: int = 30
    keeps_details: bool = False


_WHOLE = _Limits(MOST_BYTES, MOST_BYTES, keeps_details=True)
_LEVELS = (
    _WHOLE,
    *(_Limits(*each) for each in [(6000, 100), (3000, 50), (2000, 30), (1200, 20), (800, 14), (500, 10), (300, 8)]),
    *(_Limits(*each) for each in [(200, 6), (200, 4), (120, 3), (120, 2)]),
    *(_Limits(120, 2, depth) for depth in (4, 2, 1, 0)),
)


def fits(value: Any) -> bool:
    text = msgspec.json.encode(value)
    return len(text) <= MOST_BYTES and len(text) + len(msgspec.json.encode(text.decode())) <= MOST_BYTES


def count_fitting(most: int, make: Callable[[int], Any]) -> int:
    """The largest count, from 1 to `most`, of which `make` gives a value that fits. It is 1 if none does."""
    return max(bisect_right(range(1, most + 1), False, key=lambda count: not fits(make(count))), 1)


def shorten(value: Any, pointer: str = "") -> tuple[Any, bool]:
    """The value with as little left out as will fit, and whether anything was."""
    short = next(each for limits in _LEVELS if fits(each := _cut(value, pointer, limits, 0)))
    return short, short != value


def read_part(value: Any, part: str, offset: int) -> dict[str, Any]:
    """One page of what a JSON Pointer names: characters of a text, or items of a list or an object."""
    pointer = ""
    for name in part.removeprefix("/").split("/") if part.strip("/") else ():
        value, pointer = _find_child(value, name, pointer), f"{pointer}/{name}"
    if not isinstance(value, str | list | dict):
        return {"part": pointer, "value": value}
    if offset and offset >= len(value):
        raise PlayheadError(f"The offset is past the end: this part's length is {len(value):,}. Give a smaller one.")
    page: Any
    if isinstance(value, str):
        page = value[offset : offset + count_fitting(MOST_BYTES, lambda count: value[offset : offset + count])]
    else:
        names = range(len(value)) if isinstance(value, list) else list(value)

        def read(count: int) -> Any:
            chosen = {name: value[name] for name in names[offset : offset + count]}
            return list(chosen.values()) if isinstance(value, list) else chosen

        count = count_fitting(min(len(value) - offset, MOST_BYTES), read)
        page = _cut(read(count), pointer, _WHOLE, 0, first=offset)
        if not fits(page):
            short = shorten(value[key := names[offset]], f"{pointer}/{_escape(key)}")[0]
            page = [short] if isinstance(value, list) else {_clip_key(str(key)): short}
    end = offset + len(page)
    following = end if end < len(value) else None
    return {"part": pointer, "offset": offset, "length": len(value), "next_offset": following, "value": page}


def _find_child(value: Any, name: str, pointer: str) -> Any:
    advice = "It has no parts."
    if isinstance(value, dict):
        children = {_escape(key): child for key, child in value.items()}
        if name in children:
            return children[name]
        advice = did_you_mean(name, islice(children, _FEWEST_KEYS))
    elif isinstance(value, list):
        if name.isdecimal() and len(name) < 10 and int(name) < len(value):
            return value[int(name)]
        advice = f"It has {counted(len(value), 'item')}, numbered from 0."
    raise PlayheadError(f"{pointer or 'The result'} has no part {name[:60]!r}. {advice}", code="part_not_found")


def _cut(value: Any, pointer: str, limits: _Limits, depth: int, first: int = 0) -> Any:
    if isinstance(value, str):
        # A verdict's summary and a call's answer stand near the top.
        kept = limits.characters * (3 if depth <= 2 else 1)
        if len(value) <= kept + _MARK_CHARACTERS:
            return value
        return f"{value[:kept]}… [left_out: {counted(len(value) - kept, 'character')}, part: {pointer}, offset: {kept}]"
    if not (value and isinstance(value, list | dict)):
        return value
    name = pointer.rpartition("/")[2]
    if depth >= limits.depth or (depth and name in _DETAILS and not limits.keeps_details):
        return _mark(len(value), pointer, 0)

    def cut_child(key: int | str, child: Any) -> Any:
        return _cut(child, f"{pointer}/{_escape(key)}", limits, depth + 1)

    if isinstance(value, dict):
        kept = max(limits.items, _FEWEST_KEYS)
        fields = {_clip_key(key): cut_child(key, child) for key, child in islice(value.items(), kept)}
        return fields | ({"…": _mark(len(value) - kept, pointer, kept)} if len(value) > kept else {})
    if len(value) <= limits.items + 1:
        return [cut_child(at, child) for at, child in enumerate(value, first)]
    tail = limits.items * 2 // 3 if name in _ENDS_MATTER else 0
    head = limits.items - tail
    return [
        *(cut_child(at, value[at]) for at in range(head)),
        _mark(len(value) - limits.items, pointer, head),
        *(cut_child(at, value[at]) for at in range(len(value) - tail, len(value))),
    ]


def _mark(count: int, pointer: str, offset: int) -> dict[str, Any]:
    return {"left_out": count, "part": pointer, "offset": offset}


def _clip_key(key: str) -> str:
    return key if len(key) <= _LONGEST_KEY else f"{key[:_LONGEST_KEY]}…"


def _escape(key: int | str) -> str:
    return _clip_key(str(key)).replace("~", "~0").replace("/", "~1")

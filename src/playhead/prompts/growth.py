"""What one rendering may spend, and how large the result of an operation would be."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from jinja2 import Undefined

MAX_CHARS = 32_000_000
"""Of the messages together, and of any one value on the way."""
MAX_MADE = 500_000_000
"""The characters of all those values."""
MAX_STEPS = 500_000
"""Turns of loops, and calls."""
MAX_WIDTH = 9_999
MAX_BITS = 4096

_T = TypeVar("_T")
_ITEM = 32
"""What a place in a list costs, in characters."""
_PERCENT_FIELD = re.compile(r"%%|%(?:\([^()]*+\))?([-+ #\d.*]*+)")
_BRACE_FIELD = re.compile(r"\{\{|\{[^{}:]*+([^{}]*+\{?)")
_NUMBER = re.compile(r"\d{1,99}")
_LAYOUT = re.compile(r"\D{0,6}(\d{1,99})\D{0,3}")


class RenderLimits:
    """One rendering's steps and values. Each method raises OverflowError past a limit."""

    def __init__(self) -> None:
        self._steps = self._made = 0
        # A template cannot change a list, and one that is kept here keeps its id.
        self._sizes: dict[int, tuple[object, int]] = {}

    def step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise OverflowError(f"its loops take more than the limit of {MAX_STEPS:,} steps")

    def size(self, value: Any) -> int:
        """About the length of a value as text. A list that holds one text twice is twice as long."""
        if isinstance(value, str | bytes):
            return len(value)
        if isinstance(value, int):
            return value.bit_length() // 3
        if not isinstance(value, Collection) or isinstance(value, range | Undefined):
            return 1
        if id(value) not in self._sizes:
            self._spend(_ITEM * len(value))
            items = chain(value, value.values()) if isinstance(value, Mapping) else value
            self._sizes[id(value)] = value, 2 * len(value) + sum(map(self.size, items))
        return self._sizes[id(value)][1]

    def made(self, value: _T) -> _T:
        """Count a value that the template has made."""
        if isinstance(value, int) and value.bit_length() > MAX_BITS:
            raise OverflowError("a number is too large")
        check_length(self.size(value))
        self._spend(len(value) if isinstance(value, str | bytes) else _ITEM)
        return value

    def _spend(self, characters: int) -> None:
        self._made += characters
        if self._made > MAX_MADE:
            raise OverflowError(f"its expressions make more than the limit of {MAX_MADE:,} characters")


METER: ContextVar[RenderLimits] = ContextVar("meter")


def check_length(length: int) -> None:
    if length > MAX_CHARS:
        raise OverflowError(f"it grows past the limit of {MAX_CHARS:,} characters")


def check_widths(*arguments: Any) -> None:
    if any(isinstance(argument, int) and abs(argument) > MAX_WIDTH for argument in arguments):
        raise OverflowError(f"it asks for a width past the limit of {MAX_WIDTH:,}")


def check_ahead(name: str, *args: Any, **kwargs: Any) -> None:
    """Refuse a filter or method whose result could be too large to make and measure afterwards."""
    if name in _PADDING:
        check_widths(*args[1:], *kwargs.values())
    if name in _LENGTHS:
        check_length(_LENGTHS[name](*args, **kwargs))


def _size(value: Any) -> int:
    return METER.get().size(value)


def _replaced(text: Any, old: Any, new: Any, count: int | None = None) -> int:
    if not isinstance(text, bytes):
        text, old, new = str(text), str(old), str(new)
    times = text.count(old) if count is None or count < 0 else min(count, text.count(old))
    return len(text) + times * (len(new) - len(old))


def _indented(text: Any, width: int | str = 4, *_: Any, **__: Any) -> int:
    return len(str(text).splitlines()) * (width if isinstance(width, int) else len(width))


def _wrapped(
    text: Any, width: int = 79, break_long_words: Any = True, wrapstring: Any = None, *_: Any, **__: Any
) -> int:
    return (len(text.splitlines()) + 2 * len(text) // max(width, 1)) * len(wrapstring or "")


def _translated(text: Any, table: Any, *_: Any) -> int:
    return len(text) * max(map(_size, table.values() if isinstance(table, dict) else table or ()), default=1)


def _formatted(field: re.Pattern[str], text: Any, /, *args: Any, **kwargs: Any) -> int:
    layouts, values = field.findall(str(text)), list(_spread([*args, *kwargs.values()]))
    layout = " ".join(layouts)
    widths = [int(number) for number in _NUMBER.findall(layout)]
    check_widths(*widths)
    if "*" in layout or "{" in layout:  # One of the values is a width.
        widths += [abs(value) for value in values if isinstance(value, int)]
        widths += [int(found[1]) for value in values if isinstance(value, str) and (found := _LAYOUT.fullmatch(value))]
    return len(layouts) * max([0, *widths, *map(_size, values)])


def _spread(args: Iterable[Any]) -> Iterable[Any]:
    """The values that a format can reach: its arguments, and the items of those."""
    for value in args:
        yield value
        yield from value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()


_PADDING = {
    "center",
    "ljust",
    "rjust",
    "zfill",
    "expandtabs",
    "to_bytes",
    "indent",
    "tojson",
    "batch",
    "slice",
    "round",
}
_LENGTHS: dict[str, Callable[..., int]] = {
    "replace": _replaced,
    "indent": _indented,
    "wordwrap": _wrapped,
    "format": partial(_formatted, _PERCENT_FIELD),
    "format_map": partial(_formatted, _BRACE_FIELD),
    "expandtabs": lambda text, tabsize=8: text.count("\t" if isinstance(text, str) else b"\t") * tabsize,
    "translate": _translated,
}

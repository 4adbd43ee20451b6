"""JSON values that know their lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from playhead.formats.entries import Entry, Skipped, Steps
from playhead.wire.documents import decode_prefix

NOT_UTF8 = "it is not UTF-8 text. Save the file as UTF-8"
TOO_DEEP = "it is nested too deeply, or holds a number of thousands of digits"
CUT_SHORT = "its JSON is cut short"

# A mark of byte order is left in the middle of a file when files are joined.
_GAP = re.compile("[ \t\r\n,:\ufeff\x1e]*")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def stray_byte(text: str, start: int = 0, end: int | None = None) -> int | None:
    """Where the first byte stands that could not be decoded."""
    found = None if text.isascii() else _STRAY_BYTE.search(text, start, len(text) if end is None else end)
    return found.start() if found else None


def json_values(text: str, file: str, first_line: int = 1) -> Iterator[Entry | Skipped]:
    """The values of a text, one after another; of an outer array, its items. They end at the first that is broken."""
    at, line, counted, in_array = 0, first_line, 0, False
    while (at := past_gap(text, at)) < len(text):
        if text[at] == ("]" if in_array else "["):
            at, in_array = at + 1, not in_array
            continue
        line, counted = line + text.count("\n", counted, at), at
        try:
            data, end = decode_prefix(text, at)
        except json.JSONDecodeError as error:
            yield Skipped(file, first_line + text.count("\n", 0, min(error.pos, len(text.rstrip()))), _fault(error))
            return
        except (ValueError, RecursionError):
            yield Skipped(file, line, TOO_DEEP)
            return
        if (stray := stray_byte(text, at, end)) is not None:
            yield Skipped(file, line + text.count("\n", at, stray), NOT_UTF8)
        else:
            yield Entry(data, file, LineFinder(text, at, line).line_of)
        at = end
    if in_array:
        yield Skipped(file, first_line + text.rstrip().count("\n"), "its JSON is cut short: an array is never closed")


def past_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def is_cut_short(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or error.pos >= len(error.doc.rstrip())


def _fault(error: json.JSONDecodeError) -> str:
    if is_cut_short(error):
        return CUT_SHORT
    return f"it is not valid JSON at column {error.colno} ({error.msg.removesuffix(' at').lower()})"


class LineFinder:
    """Finds the line of any part of one valid value, reading each array or object at most once."""

    def __init__(self, text: str, start: int, line: int) -> None:
        self._text, self._top = text, (start, line)
        self._children: dict[int, dict[Any, tuple[int, int]]] = {}

    def line_of(self, steps: Steps) -> int:
        place = self._top
        for step in steps:
            if place[0] not in self._children:
                self._children[place[0]] = dict(self._scan(*place))
            if (child := self._children[place[0]].get(step)) is None:
                break
            place = child
        return place[1]

    def _scan(self, start: int, line: int) -> Iterator[tuple[Any, tuple[int, int]]]:
        text, at, counted, index = self._text, start + 1, start, 0
        while text[start] in "{[" and text[at := past_gap(text, at)] not in "]}":
            key: Any = index
            if text[start] == "{":
                key, at = decode_prefix(text, at)
                at = past_gap(text, at)
            line, counted, index = line + text.count("\n", counted, at), at, index + 1
            yield key, (at, line)
            at = decode_prefix(text, at)[1]

"""Read JSON values with their line numbers, and an HTTP Archive one entry at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any

import msgspec

from playhead.formats.entries import Entry, Skipped, Steps, Unreadable
from playhead.formats.inputs.limits import LARGEST_MB, TOO_LARGE, read_whole
from playhead.wire.json_values import as_object, decode_prefix, parse

NOT_UTF8 = "it is not UTF-8 text. Save the file as UTF-8"
TOO_DEEP = "it is nested too deeply, or holds a number of thousands of digits"
CUT_SHORT = "its JSON is cut short"

# A mark of byte order is left in the middle of a file when files are joined.
_GAP = re.compile("[ \t\r\n,:\ufeff\x1e]*")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode

_ENTRIES = re.compile(r'"entries"\s*:\s*\[')
_BLOCK = 1 << 20
_LONGEST_TOKEN = 12
"""A block that ends within `false` or an escape gives an error up to this far before its end."""


def find_stray_byte(text: str, start: int = 0, end: int | None = None) -> int | None:
    """Where the first byte stands that could not be decoded."""
    found = None if text.isascii() else _STRAY_BYTE.search(text, start, len(text) if end is None else end)
    return found.start() if found else None


def read_json_line(text: str, file: str, line: int) -> Iterable[Entry | Skipped]:
    """Read one line. It is nearly always one object in strict JSON, whose text then need not be kept."""
    try:
        return [Entry(_decode_object(text), file, lambda _: line)]
    except (ValueError, RecursionError):
        return read_json_values(text, file, line)


def read_json_values(text: str, file: str, first_line: int = 1) -> Iterator[Entry | Skipped]:
    """Read the JSON values in a text, or the items of its outer array, up to the first that is broken."""
    at, line, counted, in_array = 0, first_line, 0, False
    while (at := skip_gap(text, at)) < len(text):
        if text[at] == ("]" if in_array else "["):
            at, in_array = at + 1, not in_array
            continue
        line, counted = line + text.count("\n", counted, at), at
        try:
            data, end = decode_prefix(text, at)
        except json.JSONDecodeError as error:
            yield Skipped(
                file, first_line + text.count("\n", 0, min(error.pos, len(text.rstrip()))), _describe_fault(error)
            )
            return
        except (ValueError, RecursionError):
            yield Skipped(file, line, TOO_DEEP)
            return
        if (stray := find_stray_byte(text, at, end)) is not None:
            yield Skipped(file, line + text.count("\n", at, stray), NOT_UTF8)
        else:
            yield Entry(data, file, LineFinder(text, at, line).find_line)
        at = end
    if in_array:
        yield Skipped(file, first_line + text.rstrip().count("\n"), "its JSON is cut short: an array is never closed")


def skip_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def is_cut_short(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or error.pos >= len(error.doc.rstrip())


def _describe_fault(error: json.JSONDecodeError) -> str:
    if is_cut_short(error):
        return CUT_SHORT
    return f"it is not valid JSON at column {error.colno} ({error.msg.removesuffix(' at').lower()})"


class LineFinder:
    """Finds the line of any part of one valid value, reading each array or object at most once."""

    def __init__(self, text: str, start: int, line: int) -> None:
        self._text, self._top = text, (start, line)
        self._children: dict[int, dict[Any, tuple[int, int]]] = {}

    def find_line(self, steps: Steps) -> int:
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
        while text[start] in "{[" and text[at := skip_gap(text, at)] not in "]}":
            key: Any = index
            if text[start] == "{":
                key, at = decode_prefix(text, at)
                at = skip_gap(text, at)
            line, counted, index = line + text.count("\n", counted, at), at, index + 1
            yield key, (at, line)
            at = decode_prefix(text, at)[1]


def read_har_heading(start: str) -> str:
    """Return an archive's text up to its first entry, or nothing if `start` does not hold all of that."""
    heading = start[: found.end()] if (found := _ENTRIES.search(start)) else ""
    return heading if as_object(as_object(parse(heading + "]}}")).get("log")).get("entries") == [] else ""


def read_har_values(stream: IO[str], file: str) -> Iterator[Entry | Skipped]:
    """Read an HTTP Archive as many archives of one entry each. Its heading must be in the first block."""
    text = stream.read(_BLOCK)
    heading = read_har_heading(text)
    log, at, counted, line = parse(heading + "]}}")["log"], len(heading), 0, 1
    while not text.startswith("]", at := skip_gap(text, at)):
        line, counted = line + text.count("\n", counted, at), at
        try:
            data, end = decode_prefix(text, at)
        except json.JSONDecodeError as error:
            if len(text) - at > LARGEST_MB << 20:
                raise Unreadable(TOO_LARGE) from None
            is_cut = is_cut_short(error)
            if (is_cut or len(text) - error.pos < _LONGEST_TOKEN) and (more := stream.read(_BLOCK + len(text) - at)):
                text, at, counted = text[at:] + more, 0, 0
                continue
            reason = CUT_SHORT if is_cut else "it is not valid JSON from here on"
            yield Skipped(file, line + text.count("\n", at, error.pos), reason)
            return
        except (ValueError, RecursionError):
            yield Skipped(file, line, TOO_DEEP)
            return
        if (stray := find_stray_byte(text, at, end)) is not None:
            yield Skipped(file, line + text.count("\n", at, stray), NOT_UTF8)
        else:
            yield Entry(
                {"log": log | {"entries": [data]}}, file, partial(_find_line, LineFinder(text[at:end], 0, line))
            )
        at = end
    # What is left is this archive without its entries, and any others that were joined to it.
    first_line = line + text.count("\n", counted, at) - heading.count("\n")
    yield from read_json_values(heading + text[at:] + read_whole(stream), file, first_line)


def _find_line(entry: LineFinder, steps: Steps) -> int:
    return entry.find_line(steps[len(("log", "entries", 0)) :])

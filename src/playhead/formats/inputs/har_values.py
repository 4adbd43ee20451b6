"""An HTTP Archive, an entry at a time. It is one JSON document, and the only one that is often huge."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

from playhead.formats.entries import Entry, Skipped, Steps, Unreadable
from playhead.formats.inputs.json_values import (
    CUT_SHORT,
    NOT_UTF8,
    TOO_DEEP,
    LineFinder,
    is_cut_short,
    json_values,
    past_gap,
    stray_byte,
)
from playhead.formats.inputs.streams import LARGEST_MB, TOO_LARGE, whole
from playhead.wire.documents import as_object, decode_prefix, parse

_ENTRIES = re.compile(r'"entries"\s*:\s*\[')
_BLOCK = 1 << 20
_LONGEST_TOKEN = 12
"""A block that ends within `false` or an escape gives an error up to this far before its end."""


def har_heading(start: str) -> str:
    """An archive's text up to its first entry. Empty unless `start` holds all of that."""
    heading = start[: found.end()] if (found := _ENTRIES.search(start)) else ""
    return heading if as_object(as_object(parse(heading + "]}}")).get("log")).get("entries") == [] else ""


def har_values(stream: IO[str], file: str) -> Iterator[Entry | Skipped]:
    """An archive for each entry of one whose heading is in the stream's first block. They end at broken JSON."""
    text = stream.read(_BLOCK)
    heading = har_heading(text)
    log, at, counted, line = parse(heading + "]}}")["log"], len(heading), 0, 1
    while not text.startswith("]", at := past_gap(text, at)):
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
        if (stray := stray_byte(text, at, end)) is not None:
            yield Skipped(file, line + text.count("\n", at, stray), NOT_UTF8)
        else:
            yield Entry({"log": log | {"entries": [data]}}, file, partial(_line_of, LineFinder(text[at:end], 0, line)))
        at = end
    # What is left is this archive without its entries, and any others that were joined to it.
    first_line = line + text.count("\n", counted, at) - heading.count("\n")
    yield from json_values(heading + text[at:] + whole(stream), file, first_line)


def _line_of(entry: LineFinder, steps: Steps) -> int:
    return entry.line_of(steps[len(("log", "entries", 0)) :])

"""From a file to its values, whether it is JSON, JSON Lines or YAML."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise

from playhead.formats.entries import Entry, Skipped, Unreadable
from playhead.formats.inputs.files import InputFile
from playhead.formats.inputs.json_values import har_heading, har_values, json_values
from playhead.formats.inputs.limits import LARGEST_MB, TOO_LARGE, metered, whole
from playhead.wire.json_values import parse

_LINES_SAMPLED = 100
_CASSETTE_KEY = re.compile(r"""[-\s"']*+(\w*interactions|requests?)["']?\s*:""", re.IGNORECASE)


def values_in(file: InputFile) -> Iterator[Entry | Skipped]:
    """Nothing for a file that is none of the three. JSON Lines and the entries of a HAR are read one at a time."""
    with file.open() as raw:
        stream = metered(raw, lambda _: None)
        # A byte that is not UTF-8 is kept as a surrogate for now, so that it costs only its own entry.
        text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek()), "surrogateescape")
        if har_heading(stream.peek().decode(text.encoding, "replace")):
            yield from har_values(text, file.name)
            return
        lines = _lines(text)
        head = list(_first(lines))
        filled = [line for line in head if not line.isspace()]
        opening = filled[0].lstrip()[:1] if filled else ""
        if _are_json_lines(filled):
            for number, line in enumerate(chain(head, lines), 1):
                yield from json_values(line, file.name, number)
        elif opening in ("{", "[") or "{" in map(str.rstrip, filled):
            yield from json_values("".join(head) + whole(text), file.name)
        elif any(map(_CASSETTE_KEY.match, filled)):
            from playhead.formats.inputs.yaml_values import yaml_values

            yield from yaml_values("".join(head) + whole(text), file.name)


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    for line in iter(partial(text.readline, LARGEST_MB << 20), ""):
        if len(line) == LARGEST_MB << 20:
            raise Unreadable(TOO_LARGE)
        yield line


def _first(lines: Iterable[str]) -> Iterator[str]:
    """Enough lines to tell the syntax by, however long they are."""
    size = 0
    for count, line in enumerate(islice(lines, _LINES_SAMPLED)):
        yield line
        if (size := size + len(line)) > 1 << 20 and count > 2:
            return


def _are_json_lines(lines: list[str]) -> bool:
    """Two whole objects in a row, with no comma between them, occur in no single document."""
    if len(lines) < 2 or lines[0].strip() in ("{", "["):
        return False
    is_whole = [isinstance(parse(line), dict) for line in lines]
    if any(first and second for first, second in pairwise(is_whole)):
        return True
    # In a document, a whole object on a line of its own is the last of its array, so a bracket follows it.
    following = [*lines[1:], ""]
    return any(
        sound and line.startswith("{") and not after.lstrip().startswith(("]", "}", ","))
        for sound, line, after in zip(is_whole, lines, following, strict=True)
    )

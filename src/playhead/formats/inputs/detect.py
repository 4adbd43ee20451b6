"""Read a file's values, whether it is JSON, JSON Lines or YAML."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, count, islice, pairwise, repeat

from playhead.formats.entries import Entry, Skipped, Unreadable
from playhead.formats.inputs.files import InputFile
from playhead.formats.inputs.json_values import read_har_heading, read_har_values, read_json_line, read_json_values
from playhead.formats.inputs.limits import LARGEST_MB, TOO_LARGE, meter_stream, read_whole
from playhead.wire.json_values import parse

_LINES_SAMPLED = 100
_CASSETTE_KEY = re.compile(r"""[-\s"']*+(\w*interactions|requests?)["']?\s*:""", re.IGNORECASE)


def read_values(file: InputFile) -> Iterator[Entry | Skipped]:
    """Read the values of JSON, JSON Lines or YAML, and nothing of other files. Lines and HAR entries come singly."""
    with file.open() as raw:
        stream = meter_stream(raw, lambda _: None)
        # A byte that is not UTF-8 is kept as a surrogate for now, so that it costs only its own entry.
        text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek()), "surrogateescape")
        if read_har_heading(stream.peek().decode(text.encoding, "replace")):
            yield from read_har_values(text, file.name)
            return
        lines = _split_lines(text)
        head = list(_take_first(lines))
        filled = [line for line in head if not line.isspace()]
        opening = filled[0].lstrip()[:1] if filled else ""
        if _are_json_lines(filled) or (len(head) == 1 and opening == "{"):
            # A line may be large, so nothing here keeps one that has been read.
            filled.clear()
            lines = chain((head.pop(0) for _ in range(len(head))), lines)
            yield from chain.from_iterable(map(read_json_line, lines, repeat(file.name), count(1)))
        elif opening in ("{", "[") or "{" in map(str.rstrip, filled):
            yield from read_json_values("".join(head) + read_whole(text), file.name)
        elif any(map(_CASSETTE_KEY.match, filled)):
            from playhead.formats.inputs.yaml_values import read_yaml_values

            yield from read_yaml_values("".join(head) + read_whole(text), file.name)


def _split_lines(text: io.TextIOWrapper) -> Iterator[str]:
    return map(_check_length, iter(partial(text.readline, LARGEST_MB << 20), ""))


def _check_length(line: str) -> str:
    if len(line) == LARGEST_MB << 20:
        raise Unreadable(TOO_LARGE)
    return line


def _take_first(lines: Iterable[str]) -> Iterator[str]:
    """Enough lines to tell the syntax by, however long they are."""
    size = 0
    for index, line in enumerate(islice(lines, _LINES_SAMPLED)):
        yield line
        if (size := size + len(line)) > 1 << 20 and index > 2:
            return


def _are_json_lines(lines: list[str]) -> bool:
    """Whether two whole objects stand in a row with no comma between, as they do in no single document."""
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

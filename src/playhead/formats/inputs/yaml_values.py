"""YAML as plain data: it runs no code, and its nesting and aliases are bounded."""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import yaml

from playhead.formats.entries import Entry, Skipped, Steps, Unreadable
from playhead.formats.inputs.json_values import NOT_UTF8, find_stray_byte
from playhead.formats.inputs.limits import MOST_GROWTH
from playhead.wire.json_values import MAX_DEPTH

_PYTHON = "tag:yaml.org,2002:python/"
_MOST_ALIASED_VALUES = 100_000
_ITEM = re.compile(r"^ *- ", re.MULTILINE)


class _CassetteLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads the few Python tags that vcrpy writes as the data that they hold."""


def _construct_field(key: str, loader: _CassetteLoader, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)[key][0]
    return loader.construct_sequence(node, deep=True)[0]


for _tag in (_PYTHON + "str", _PYTHON + "unicode", "tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value"):
    _CassetteLoader.add_constructor(_tag, _CassetteLoader.construct_yaml_str)
_CassetteLoader.add_constructor("!binary", _CassetteLoader.construct_yaml_binary)  # Ruby's spelling.
_CassetteLoader.add_constructor(_PYTHON + "tuple", _CassetteLoader.construct_yaml_seq)
_CassetteLoader.add_constructor(_PYTHON + "object/new:_io.BytesIO", partial(_construct_field, "state"))
_CassetteLoader.add_constructor(_PYTHON + "object/apply:builtins.iter", partial(_construct_field, "args"))


def read_yaml_values(text: str, file: str) -> Iterator[Entry | Skipped]:
    """Read a text's documents. If one is broken, read each item of its first list alone, to save the others."""
    found = _load_documents(text, file, 1)
    if isinstance(found[0], Entry) or not (first := _ITEM.search(text)):
        yield from found
        return
    heading = text[: first.start()].rstrip().rpartition("\n")[2] + "\n"
    starts = [item.start() for item in re.finditer(f"^{first[0]}", text, re.MULTILINE)]
    line = text.count("\n", 0, starts[0])
    for start, end in pairwise([*starts, len(text)]):
        yield from _load_documents(heading + text[start:end], file, line)
        line += text.count("\n", start, end)


def _load_documents(text: str, file: str, first_line: int) -> list[Entry] | list[Skipped]:
    if (stray := find_stray_byte(text)) is not None:
        return [Skipped(file, first_line + text.count("\n", 0, stray), NOT_UTF8)]
    try:
        _check_size(text)
        documents = list(yaml.load_all(text, _CassetteLoader)) or [None]
    except yaml.MarkedYAMLError as error:
        is_tag = "constructor for the tag" in (error.problem or "")
        reason = "it has a YAML tag that could run code" if is_tag else f"it is not valid YAML ({error.problem})"
        return [Skipped(file, first_line + (error.problem_mark.line if error.problem_mark else 0), reason)]
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return [Skipped(file, first_line + 1, "it is not valid YAML")]
    nodes = cache(lambda: list(yaml.compose_all(text, _CassetteLoader)))

    def locate(index: int, steps: Steps) -> int:
        return first_line + _find_line(nodes()[index], steps) if nodes() else first_line

    entries = [Entry(data, file, partial(locate, index)) for index, data in enumerate(documents)]
    return [item for entry in entries for item in list(entry.each()) or [entry]]


def _find_line(node: Any, steps: Steps) -> int:
    for step in steps:
        if isinstance(node, yaml.MappingNode):
            node = next((value for key, value in node.value if key.value == step), node)
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
    return int(node.start_mark.line)


def _check_size(text: str) -> None:
    """Count what the text would be with every alias written out, before anything is built from it."""
    values = characters = 0
    opened: list[tuple[str | None, int, int]] = []
    anchored: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(text, _CassetteLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = opened.pop()
            anchored[anchor] = values - values_before, characters - characters_before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1, len(event.value)
            values, characters = values + 1, characters + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in opened):
                raise Unreadable("a YAML alias in it refers to itself")
            more_values, more_characters = anchored.get(event.anchor, (0, 0))
            values, characters = values + more_values, characters + more_characters
            if values > len(text) + _MOST_ALIASED_VALUES or characters > MOST_GROWTH * len(text):
                raise Unreadable("its YAML aliases expand it far beyond its size")
        if len(opened) > MAX_DEPTH:
            raise Unreadable(f"it is nested more than {MAX_DEPTH} levels deep")

"""Change JSON text in place, so that all the rest keeps its spelling: numbers, escapes, key order and spacing."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from playhead.wire.json_values import decode_prefix, find_json_strings, parse, unescape_string

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_PUNCTUATION = re.compile(r"\s*([][{}:,])\s*")
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.", re.DOTALL)
_MOST_NESTED_TEXTS = 3


class Splice(NamedTuple):
    """New text for the characters from `start` to `end`."""

    start: int
    end: int
    text: str


class JsonNode:
    """A value, and where it stands in a JSON document. Members are found when they are first asked for."""

    def __init__(self, document: str, start: int, end: int, value: Any, parent: "JsonNode | None" = None) -> None:
        self.document, self.start, self.end, self.value, self.parent = document, start, end, value, parent
        self.root: JsonNode = parent.root if parent else self
        self.key: str | int = ""
        self.key_start = start
        self.holder: JsonNode | None = None
        """For the root of a document that is the text of a string, that string."""

    def __bool__(self) -> bool:
        return self is not ABSENT

    def __getitem__(self, key: str | int) -> "JsonNode":
        return self._by_key.get(key, ABSENT)

    @property
    def source(self) -> str:
        return self.document[self.start : self.end]

    @property
    def items(self) -> "list[JsonNode]":
        """An array's elements. As in `as_list`, null has none, and anything else stands for an array of itself."""
        return self.members if isinstance(self.value, list) else [] if self.value is None else [self]

    @cached_property
    def members(self) -> "list[JsonNode]":
        """The values in an object or an array."""
        members: list[JsonNode] = []
        at = self._skip(self.start + 1) if isinstance(self.value, dict | list) else self.end
        while at < self.end - 1:
            key, start = len(members), at
            if isinstance(self.value, dict):
                key, start = decode_prefix(self.document, at)
                start = self._skip(start)
            member = JsonNode(self.document, start, decode_prefix(self.document, start)[1], self.value[key], self)
            member.key, member.key_start, at = key, at, self._skip(member.end)
            members.append(member)
        return members

    @property
    def fields(self) -> "list[JsonNode]":
        """The members that count. Where a key is repeated, only the last does."""
        return list(self._by_key.values())

    @cached_property
    def embedded(self) -> "JsonNode":
        """The object or array that this string holds as JSON text."""
        root = read_json(self.value) if isinstance(self.value, str) else ABSENT
        if root:
            root.holder = self
        return root

    @cached_property
    def escapes(self) -> "Escapes":
        return Escapes(self.document[self.start + 1 : self.end - 1])

    def write(self, value: Any) -> str:
        """JSON for a changed copy of this node's value. What the two share is spelled as it is here.

        The copy may hold nodes in place of values.
        """
        if isinstance(value, JsonNode):
            return value.source
        if value is self.value:
            return self.source
        if isinstance(value, dict):
            return "{" + ",".join([f"{_quote(str(key))}:{self[key].write(each)}" for key, each in value.items()]) + "}"
        if isinstance(value, list):
            kept = {id(member.value): member for member in self.fields}
            return "[" + ",".join([kept.get(id(each), self[at]).write(each) for at, each in enumerate(value)]) + "]"
        return _quote(value)

    @cached_property
    def _by_key(self) -> "dict[str | int, JsonNode]":
        return {member.key: member for member in self.members}

    def _skip(self, at: int) -> int:
        return _BETWEEN_VALUES.match(self.document, at).end()  # type: ignore[union-attr]


ABSENT = JsonNode("null", 0, 4, None)
"""Stands for a value that is not there. It is the only node that is false."""


def read_json(text: str) -> JsonNode:
    """The root of a JSON object or array, or `ABSENT` if the text is anything else."""
    start = len(text) - len(text.lstrip())
    value = parse(text) if text.startswith(("{", "["), start) else None
    return ABSENT if value is None else JsonNode(text, start, len(text.rstrip()), value)


class Escapes:
    """Maps positions in a string's value to positions in what stands between its quotes."""

    def __init__(self, source: str) -> None:
        self.spans = [escape.span() for escape in _ESCAPE.finditer(source)]
        self._is_ascii = source.isascii() and "\\u" in source
        self._positions, self._extra = list[int](), [0]
        for start, end in self.spans:
            self._positions.append(start - self._extra[-1])
            self._extra.append(self._extra[-1] + end - start - 1)

    def escape(self, splice: Splice, offset: int) -> Splice:
        """The same change to the source, which starts at `offset`."""
        start, end = (offset + at + self._extra[bisect_left(self._positions, at)] for at in splice[:2])
        return Splice(start, end, json.dumps(splice.text, ensure_ascii=self._is_ascii)[1:-1])


class JsonEditor:
    """Collects changes to a document, and to the documents inside its strings, and then makes them all at once."""

    def __init__(self) -> None:
        self._splices = defaultdict[JsonNode, list[Splice]](list)
        self._removed = defaultdict[JsonNode, set[str | int]](set)

    def replace(self, node: JsonNode, value: Any) -> None:
        self._splices[node.root].append(Splice(node.start, node.end, node.write(value)))

    def splice(self, node: JsonNode, splice: Splice) -> None:
        """Changes part of a string's value, or of any other value's source."""
        if isinstance(node.value, str):
            self._splices[node.root].append(node.escapes.escape(splice, node.start + 1))
        else:
            self._splices[node.root].append(Splice(node.start + splice.start, node.start + splice.end, splice.text))

    def copy_member(self, member: JsonNode, into: JsonNode) -> None:
        """Puts a key and its value first in another object, which must have a member already."""
        text = member.document[member.key_start : member.end] + ","
        self._splices[into.root].append(Splice(into.start + 1, into.start + 1, text))

    def remove(self, node: JsonNode) -> bool:
        """Removes a member. Returns whether its object or array is left empty."""
        assert node.parent
        self._removed[node.parent].add(node.key)
        return len(self._removed[node.parent]) == len(node.parent.value)

    def finish(self, root: JsonNode) -> str:
        """The changed document."""
        for parent, keys in self._removed.items():
            self._splices[parent.root] += _cut_members(parent.members, keys)
        while inner := next((each for each in self._splices if each.holder), None):
            for splice in self._splices.pop(inner):
                self.splice(inner.holder or root, splice)
        return apply_splices(root.document, self._splices[root])


def _cut_members(members: list[JsonNode], keys: set[str | int]) -> Iterator[Splice]:
    """Remove members, each with the comma after it, or with the one before it if no later member stays."""
    last_kept = max((at for at, member in enumerate(members) if member.key not in keys), default=-1)
    for at, member in enumerate(members):
        if at > last_kept:
            yield Splice(members[at - 1].end if at else member.key_start, member.end, "")
        elif member.key in keys:
            yield Splice(member.key_start, members[at + 1].key_start, "")


def apply_splices(text: str, splices: Iterable[Splice]) -> str:
    """The changed text. A splice that lies inside another is dropped, and removals may overlap."""
    pieces, at = [], 0
    for start, end, new in sorted(splices, key=lambda each: (each.start, each.end > each.start, -each.end)):
        if start >= at or end > at:
            pieces += [text[at:start], new]
            at = end
    return "".join([*pieces, text[at:]])


def find_replacements(
    text: str, old: str, new: str, *, any_spacing: bool = False, depth: int = _MOST_NESTED_TEXTS
) -> list[Splice]:
    """The splices that replace each `old` in a text, also where JSON in the text has escaped it.

    Inside a JSON string, `new` is escaped too. With `any_spacing`, the spaces around JSON's punctuation may differ.
    """
    if old not in text and "\\" not in text and not any_spacing:
        return []
    found: list[Splice] = []
    inside_escape: set[int] = set()
    for string in find_json_strings(text) if depth else ():
        source, offset, value = string[1], string.start(1), unescape_string(string[1])
        if "\\" in source and value == source:  # It has a bad escape, so it is plain text.
            continue
        escapes = Escapes(source)
        found += [escapes.escape(each, offset) for each in find_replacements(value, old, new, depth=depth - 1)]
        inside_escape.update(offset + at for start, end in escapes.spans for at in range(start + 1, end))
    spellings = {re.escape(old): new}
    if any_spacing and '"' in old:
        spellings.setdefault(r"\s*".join(map(re.escape, filter(None, _PUNCTUATION.split(old)))), new)
    for is_ascii in (False, True):  # For JSON that stands in the middle of other text.
        escaped_old, escaped_new = (json.dumps(each, ensure_ascii=is_ascii)[1:-1] for each in (old, new))
        spellings.setdefault(re.escape(escaped_old), escaped_new)
    taken = {at for each in found for at in range(each.start, each.end)}
    for pattern, replacement in spellings.items():
        for match in re.finditer(pattern, text):
            if inside_escape.isdisjoint(match.span()) and taken.isdisjoint(span := range(*match.span())):
                found.append(Splice(*match.span(), replacement))
                taken.update(span)
    return found


def _quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)

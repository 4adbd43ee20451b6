"""The parts of a request, and where each stands in its body. `wire/editing.py` changes them.

These are kept apart from the neutral parts of a `Conversation`, which feed a prompt's hash.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

from playhead.conversation import Media, Part, Reasoning, Role, Text
from playhead.wire.json_source import ABSENT, JsonNode
from playhead.wire.json_values import Object

PartKind = Literal[
    "turn", "message", "text", "media", "reasoning", "tool_call", "tool_result", "other", "tool", "parameter", "field"
]

_DATA_IN_SCHEMAS = ("default", "const", "enum", "example", "examples", "input_examples")


@dataclass(eq=False)
class RequestPart:
    """Something in a request that can be changed or removed. It belongs to the one request that it was found in."""

    kind: PartKind
    node: JsonNode = field(default=ABSENT, repr=False)
    """What is taken out of the body when the part is removed."""
    children: "list[RequestPart]" = field(default_factory=list, repr=False)
    _: KW_ONLY
    content: JsonNode = field(default=ABSENT, repr=False)
    """The string, or the JSON value, that holds the part's own text."""
    role: Role | None = None
    """The role of the message that it is in."""
    name: str = ""
    """The name of a tool or parameter, a kind of media, or the path to a field such as `items[2].price`."""
    call_id: str | None = None
    where: str = ""
    """Where it stands, for a person: "the result of search, call 3"."""
    parent: "RequestPart | None" = field(default=None, repr=False)
    partner: "RequestPart | None" = field(default=None, repr=False)
    """A tool call's result, or a result's call."""
    wrapper: JsonNode = field(default=ABSENT, repr=False)
    """An object that holds several parts, and is removed with the last of them."""
    signature: JsonNode = field(default=ABSENT, repr=False)
    """A member that the first tool call of a message must have."""
    when_empty: dict[JsonNode, Any] = field(default_factory=dict, repr=False)
    """The values that the API requires, each with what it becomes when all its content is removed."""
    is_required: bool = False
    """Whether removing it would make the request invalid."""

    @property
    def text(self) -> str:
        """The text that edits count characters in. For a value that is not a string, it is its JSON."""
        value = self.content.value
        return value if isinstance(value, str) else self.content.source if self.content else ""

    @cached_property
    def fields(self) -> "list[RequestPart]":
        """The members of the JSON that it holds, as text or as a value. Each has fields of its own."""
        owner, fields = self, []
        while owner.kind == "field" and owner.parent:
            owner = owner.parent
        prefix = "" if owner is self else self.name
        for node in (self.content.embedded or self.content).fields:
            name = f"{prefix}[{node.key}]" if isinstance(node.key, int) else f"{prefix}.{node.key}".removeprefix(".")
            where = f"{name} in {owner.where}"
            fields.append(RequestPart("field", node, content=node, role=self.role, name=name, where=where, parent=self))
        return fields

    def walk(self) -> "Iterator[RequestPart]":
        """This part and all those inside it, in order, without their fields."""
        yield self
        for child in self.children:
            yield from child.walk()


def locate_message(node: JsonNode, role: Role, parts: list[RequestPart]) -> RequestPart:
    """A message, which is the tool's if it holds only results, as in the neutral form."""
    only_results = parts and role == "user" and all(part.kind == "tool_result" for part in parts)
    return RequestPart("message", node, parts, role="tool" if only_results else role)


def locate_content(content: JsonNode, locate_block: Callable[[JsonNode], RequestPart]) -> list[RequestPart]:
    """The parts of content that is a string, or a list of an API's blocks."""
    return [
        locate_block(node) if isinstance(node.value, dict) else locate_text(node)
        for node in (content.items if content.value != "" else ())
    ]


def locate_text(node: JsonNode) -> RequestPart:
    """A string that is a part by itself."""
    return RequestPart("text", node, content=node) if isinstance(node.value, str) else RequestPart("other", node)


def locate_block(node: JsonNode, read_part: Callable[[Object], Part]) -> RequestPart:
    """A block of text, media or reasoning. `read_part` is the API's reader, which tells them apart."""
    match read_part(node.value):
        case Text() if isinstance(node["text"].value, str):
            return RequestPart("text", node, content=node["text"])
        case Media(kind=kind):
            return RequestPart("media", node, name=kind)
        case Reasoning():
            return RequestPart("reasoning", node)
        case _:
            return RequestPart("other", node)


def locate_tool(node: JsonNode, name: str, wrapper: JsonNode = ABSENT) -> RequestPart:
    """A tool's definition. Its children are its description and the descriptions inside its schemas."""
    return RequestPart("tool", node, list(_locate_descriptions(node, ())), name=name, wrapper=wrapper)


def _locate_descriptions(node: JsonNode, names: tuple[str, ...]) -> Iterable[RequestPart]:
    for member in node.fields:
        if member.key == "description" and isinstance(member.value, str):
            yield RequestPart("text", member, content=member, name=".".join(names))
        elif member.key in ("properties", "$defs", "definitions"):
            for each in member.fields:
                yield from _locate_descriptions(each, (*names, str(each.key)))
        elif member.key not in _DATA_IN_SCHEMAS:
            yield from _locate_descriptions(member, names)

"""Pieces of the neutral form that several APIs build alike."""

from collections.abc import Callable
from typing import Any, Literal

from playhead.conversation import Media, Message, Other, Part, Role, Text, Tool, ToolCall, ToolResult
from playhead.wire.documents import Object, as_list, as_name, as_object, as_text, parse

MediaKind = Literal["image", "audio", "video", "document"]
Stop = Literal["end", "length", "tool_calls", "filtered", "other"]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_MEDIA_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}


def role_of(message: Object) -> Role:
    """A message's role. One that is missing or unknown is the user's."""
    return _ROLES.get(as_text(message.get("role")), "user")


def turn(role: Role, parts: tuple[Part, ...]) -> Message:
    """A message, which is the tool's if it holds only results, as some APIs send those in the user's name."""
    only_results = parts and isinstance(parts[0], ToolResult) and all(isinstance(part, ToolResult) for part in parts)
    return Message("tool" if only_results else role, parts)


def read_content(content: Any, read_part: Callable[[Object], Part]) -> tuple[Part, ...]:
    """Content that is a string, or a list of an API's parts."""
    if isinstance(content, str):
        return (Text(content),) if content else ()
    return tuple([read_part(item) if isinstance(item, dict) else bare(item) for item in as_list(content)])


def bare(value: Any) -> Part:
    """A value that stands where a part should."""
    return Text(value) if isinstance(value, str) else other(value)


def other(value: Any) -> Other:
    """A part with no neutral form."""
    return Other(as_name(as_object(value).get("type")) or "unknown", value)


def media_kind(media_type: str | None) -> MediaKind:
    """The kind of thing that a media type names."""
    return _MEDIA_KINDS.get((media_type or "").partition("/")[0].lower(), "document")


def media_at(kind: MediaKind, url: str | None, *, file_id: str | None = None, name: str | None = None) -> Media:
    """Media given by a URL, which may hold the data itself."""
    if url and url.startswith("data:"):
        head, _, data = url.partition(",")
        if head.endswith(";base64"):
            return Media(kind=kind, media_type=head[5:].partition(";")[0] or None, data=data, name=name)
    return Media(kind=kind, url=url, file_id=file_id, name=name)


def read_arguments(value: Any) -> Any:
    """A tool call's arguments: parsed if they are JSON text, and an empty object if there are none."""
    if isinstance(value, str):
        return parse(value, default=value) if value.strip() else {}
    return {} if value is None else value


def function_tool(definition: Object, parameters: Any) -> Tool:
    """A plain function on offer."""
    strict = definition.get("strict")
    return Tool(
        name=as_text(definition.get("name")),
        description=as_name(definition.get("description")),
        parameters=parameters,
        strict=strict if isinstance(strict, bool) else None,
    )


def native_tool(definition: Object) -> Tool:
    """A tool of a type that only its own API knows."""
    kind = as_text(definition.get("type"))
    name = as_name(definition.get("name")) or as_name(as_object(definition.get(kind)).get("name"))
    return Tool(name=name or kind, description=as_name(definition.get("description")), native=definition)


def stop_of(finish_reason: str | None, meanings: dict[str, Stop], parts: tuple[Part, ...]) -> Stop | None:
    """What a finish reason means. Some APIs end a turn that calls tools with their usual word."""
    if finish_reason is None:
        return None
    stop = meanings.get(finish_reason, "other")
    return "tool_calls" if stop == "end" and ToolCall in map(type, parts) else stop


def total(*counts: int | None) -> int | None:
    """The sum of the counts that are known, if any is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None

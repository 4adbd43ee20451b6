"""Messages in the shapes that traces hold: GenAI's, each provider's own, LangChain's and the AI SDK's."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from playhead.conversation import Media, Message, Other, Part, Reasoning, Text, ToolCall, ToolResult
from playhead.formats.spans.span import decode_json, get_first, get_word
from playhead.record import Api
from playhead.wire import APIS
from playhead.wire.apis.base import make_message, media_kind, read_arguments, read_media_url, read_role
from playhead.wire.apis.openai_common import read_part
from playhead.wire.json_values import Object, as_list, as_name, as_object, as_text, dump, objects

MISSING_MEDIA = "missing_media"
"""The kind of part that stands for an image or a file that the trace did not keep."""

_ROLES = {"human": "user", "ai": "assistant", "aimessagechunk": "assistant", "system": "system", "tool": "tool"}
_SPEAKERS = (*_ROLES, "user", "assistant", "model", "developer", "function")
_ITEMS = ("_call", "_call_output", "reasoning", "item_reference")
_NOT_KEPT = ("__REDACTED__", "@@@langfuseMedia:")


def read_messages(items: Any, role: str = "user") -> tuple[Message, ...]:
    """Read messages of any shape. `role` is for those that name none."""
    messages: list[Message] = []
    called: set[str] = set()
    for are_items, run in groupby(as_list(items), key=_is_item):
        if are_items:
            messages += _read_as("openai-responses", list(run))
        else:
            for item in run:
                messages.append(_read_message(_restore_tool_role(item, called), role))
                called.update(part.name for part in messages[-1].parts if isinstance(part, ToolCall))
    return tuple(messages)


def is_message(value: Any) -> bool:
    fields = _unwrap(as_object(value))
    has_content = bool(fields.keys() & {"content", "parts", "tool_calls", "function_call"})
    return (has_content and isinstance(fields.get("role"), str)) or _is_item(value)


def read_parts(content: Any) -> tuple[Part, ...]:
    if content == "":
        return ()
    return tuple(
        [_mark_unkept(_read_part(item)) if isinstance(item, dict) else make_text(item) for item in as_list(content)]
    )


def make_text(value: Any) -> Text:
    return Text(value if isinstance(value, str) else dump(value).decode())


def _restore_tool_role(item: Any, called: set[str]) -> Any:
    """Langfuse gives a tool's result the tool's name as its role. `called` names the tools called so far."""
    message = as_object(item)
    role, extras = as_text(message.get("role")), as_object(message.get("additional_kwargs"))
    has_call_id = bool(get_first(extras | message, "tool_call_id"))
    if role and role not in _SPEAKERS and (has_call_id or role in called):
        return {"name": role} | message | {"role": "tool"}
    return item


def _read_as(api: Api, history: list[Any]) -> tuple[Message, ...]:
    return APIS[api].read_request("", {APIS[api].history_key: history}).messages


def _is_item(value: Any) -> bool:
    """Whether it is one of the Responses API's items that are not messages."""
    fields = as_object(value)
    kind = as_text(fields.get("type"))
    return kind.endswith(_ITEMS) and kind != "tool_call" and "role" not in fields


def _unwrap(message: Object) -> Object:
    """A message's own fields. LangChain names the role as a type or a class, and may keep the fields one level down."""
    if "lc" in message and (path := as_list(message.get("id"))):
        kind = as_text(path[-1]).removesuffix("Chunk").removesuffix("Message")
        message = as_object(message.get("kwargs")) | {"type": kind}
    said = as_text(message.get("role") or message.get("type")).lower()
    if "role" not in message and said not in _ROLES:
        return message
    message = as_object(message.get("data")) | message
    return as_object(message.get("additional_kwargs")) | message | {"role": _ROLES.get(said, said)}


def _read_message(item: Any, default_role: str) -> Message:
    message = _unwrap(item) if isinstance(item, dict) else {"content": item}
    if message and not message.keys() & {"role", "content", "parts", "tool_calls"}:
        message = {"content": [item]}
    role = read_role({"role": message.get("role") or default_role})
    content = get_first(message, "parts", "content")
    parts = read_parts(content)
    if role == "tool" and not any(isinstance(part, ToolResult) for part in parts):
        call_id = get_word(message, "tool_call_id", "id")
        return Message(
            role, (ToolResult(parts=_read_result(content), call_id=call_id, name=get_word(message, "name")),)
        )
    thought = as_name(get_first(message, "reasoning_content", "reasoning"))
    calls = objects(decode_json(message.get("tool_calls"))) or objects(message.get("function_call") or None)
    refusal = [read_part({"type": "refusal", "refusal": said})] if (said := as_name(message.get("refusal"))) else []
    return make_message(
        role, (*([Reasoning(thought)] if thought else []), *parts, *refusal, *_list_new_calls(calls, parts))
    )


def _list_new_calls(calls: list[Object], parts: tuple[Part, ...]) -> Iterable[ToolCall]:
    """The tool calls that the content does not hold already. LangChain lists them in both places."""
    known = {part.id for part in parts if isinstance(part, ToolCall) and part.id}
    return [call for call in map(_read_call, calls) if call.id not in known]


def _read_call(call: Object) -> ToolCall:
    fields = call | as_object(call.get("function"))
    return ToolCall(
        name=get_word(fields, "name", "toolName") or "",
        arguments=read_arguments(get_first(fields, "arguments", "args", "input")),
        id=get_word(call, "call_id", "id", "toolCallId"),
    )


def _read_result(value: Any) -> tuple[Part, ...]:
    """What a tool gave: content, or any other value as its JSON."""
    if value is None or isinstance(value, str):
        return read_parts(value)
    if isinstance(value, list) and value and all("type" in as_object(item) for item in value):
        parts = read_parts(value)
        if not any(isinstance(part, Other) and part.kind != MISSING_MEDIA for part in parts):
            return parts
    return (make_text(value),)


def _read_part(part: Object) -> Part:
    match part.get("type"):
        case None:
            # A part that was cut short may have lost its type.
            if part.keys() <= {"content"}:
                return make_text(part.get("content", ""))
            read = _read_as("gemini", [{"parts": [{k: v for k, v in part.items() if v is not None}]}])[0].parts[0]
            return make_text(part) if isinstance(read, Other) else read
        case "text":
            said = get_first(part, "content", "text")
            return make_text("" if said is None else said)
        case "reasoning" | "thinking":
            return Reasoning(
                as_text(get_first(part, "content", "text", "thinking", "reasoning")), get_word(part, "signature")
            )
        case "tool_call" | "tool-call":
            return _read_call(part)
        case "tool_call_response" | "tool-result":
            return ToolResult(
                parts=_read_result(get_first(part, "response", "result", "output")),
                call_id=get_word(part, "id", "toolCallId"),
                name=get_word(part, "name", "toolName"),
            )
        case "tool_use" | "tool_result" | "redacted_thinking":
            return _read_as("anthropic-messages", [{"content": [part]}])[0].parts[0]
        case "image" | "document" if "source" in part:
            return _read_as("anthropic-messages", [{"content": [part]}])[0].parts[0]
        case "blob" | "binary" | "uri" | "image" | "image-url" | "audio-url" | "video-url" | "document-url":
            return _read_media(part)
        case "file" if "file" not in part:
            return _read_media(part)
        case _:
            return read_part(part)


def _read_media(part: Object) -> Media:
    media_type = get_word(part, "mime_type", "media_type", "mediaType", "mimeType")
    kind = media_kind(get_word(part, "modality") or media_type or part["type"].removesuffix("-url"))
    source = get_word(part, "uri", "url", "content", "data", "base64", "image")
    if source is None or ":" in source:
        return read_media_url(kind, source, file_id=get_word(part, "file_id"))
    return Media(kind=kind, media_type=media_type, data=source)


def _mark_unkept(part: Part) -> Part:
    if isinstance(part, Media):
        source = part.data or part.url or part.file_id
        if not source or source.startswith(_NOT_KEPT):
            return Other(MISSING_MEDIA, None)
    return part

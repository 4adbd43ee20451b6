"""Write the bodies of a call of which only the meaning was kept, with nothing added and nothing lost.

The call is first written as a chat completion, which can hold anything. For another API it is then translated, and
the result is used only if it reads back the same.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from playhead.conversation import (
    Answer,
    Conversation,
    Media,
    Message,
    Other,
    Part,
    Reasoning,
    Refusal,
    Tool,
    ToolCall,
    ToolResult,
)
from playhead.errors import Untranslatable
from playhead.record import FINISHES, Usage
from playhead.wire import DEFAULT_API, WireApi
from playhead.wire.apis.base import Stop
from playhead.wire.failures import UNFINISHED, find_finish_error
from playhead.wire.json_values import Object, dump, given, parse_object
from playhead.wire.translate.replies import read_reply
from playhead.wire.translate.requests import translate_request, write_url

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "end", "end_turn", "completed"), "end"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use"), "tool_calls"),
    **dict.fromkeys(("content_filter", "safety"), "filtered"),
}
_ID_SEED = {
    "thinking": {"type": "enabled"},
    "generationConfig": {"thinkingConfig": {"includeThoughts": True}},
    "reasoning": {"summary": "auto"},
}
"""Its hash gives ids to an answer that has none. It must stay as it is, as a pruned call is restored by its digest."""


def rebuild_request(api: WireApi, conversation: Conversation) -> Object | None:
    """A request's body, or None if the API cannot hold all of it. The default API and embedding APIs always can."""
    params = {name: value for name, value in conversation.params.items() if value is not None}
    body = given(model=conversation.model) | DEFAULT_API.without_stream("", params)[1]
    body |= given(model=conversation.model, user=conversation.user)
    if api.is_embedding:
        return body | {api.history_key: [message.text for message in conversation.messages]}
    body["messages"] = [written for message in conversation.messages for written in _write_messages(message)]
    body |= given(tools=list(map(_write_tool, conversation.tools)))
    if api is DEFAULT_API:
        return body
    # Other families would get a thinking budget that nobody asked for.
    if not conversation.model or ("reasoning_effort" in body and api.family != DEFAULT_API.family):
        return None
    try:
        body, _, dropped = translate_request(DEFAULT_API, "", body, api, conversation.model, is_rebuilt=True)
    except Untranslatable:
        return None
    read = api.read_request("", body)
    is_same = read.tools == conversation.tools and _list_parts(read) == _list_parts(conversation)
    return body if is_same and not dropped else None


def rebuild_reply(api: WireApi, answer: Answer) -> Object | None:
    """A reply's body, or None if the API cannot hold all of it. The default API always can."""
    failure: Object = {}
    if error := answer.error:
        failure["error"] = given(
            code=error.code, message=error.message or "The call failed, and no reason was recorded."
        )
    if failure and not answer.parts and not _list_counts(answer.usage):
        return failure
    answer = replace(answer, stop=answer.stop or _STOPS.get((answer.finish_reason or "").lower()))
    if api.is_embedding:
        return None if answer.parts else api.write_vectors(answer, []) | failure
    if api is DEFAULT_API:
        return _write_chat_reply(answer) | failure
    # Signatures would be packed into the ids of tool calls.
    parts = tuple([Reasoning(part.text) if isinstance(part, Reasoning) else part for part in answer.parts])
    neutral = read_reply(replace(answer, parts=parts), api, api, "", _ID_SEED, 0)
    neutral = replace(neutral, id=answer.id, model=answer.model, created=None, rebuilt_from=answer)
    _, [written] = api.write_reply(neutral)
    reply = {name: value for name, value in (parse_object(written) or {}).items() if value not in (None, {})}
    return reply | failure if not neutral.dropped and _reads_back(api, reply, answer) else None


def _list_parts(conversation: Conversation) -> list[tuple[str, object]]:
    """List the parts in order, ignoring how an API groups them and what it repeats in a call or a result."""
    return [(message.role, _reduce_part(part)) for message in conversation.messages for part in message.parts]


def _reduce_part(part: Part) -> object:
    if isinstance(part, ToolCall):
        return part.id, part.name, part.arguments
    return (part.call_id, part.parts) if isinstance(part, ToolResult) else part


def _reads_back(api: WireApi, reply: Object, answer: Answer) -> bool:
    read = api.read_response(dump(reply), 200)
    reason = answer.finish_reason or ""
    if (find_finish_error(reason) or reason.lower() in UNFINISHED) and read.finish_reason != reason:
        return False
    said, meant = (replace(each.as_response(), finish_reason=None, text=each.text) for each in (read, answer))
    return said == meant and _list_counts(read.usage) == _list_counts(answer.usage)


def _list_counts(usage: Usage) -> Object:
    details = (usage.cache_read_tokens, usage.cache_write_tokens, usage.reasoning_tokens)
    return given(input=usage.input_tokens, output=usage.output_tokens, details=details if any(details) else None)


def _write_chat_reply(answer: Answer) -> Object:
    message = _write_chat_message("assistant", tuple([part for part in answer.parts if not isinstance(part, Refusal)]))
    message |= given(refusal=answer.as_response().refusal)
    finish = FINISHES.get(answer.stop or "", answer.finish_reason)
    return given(
        id=answer.id,
        object="chat.completion",
        model=answer.model,
        choices=[{"index": 0, "message": message, "finish_reason": finish}],
        usage=DEFAULT_API.write_usage(answer.usage),
        service_tier=answer.service_tier,
    )


def _write_chat_message(role: str, parts: tuple[Part, ...]) -> Object:
    """One message of OpenAI's chat, with whatever parts it has."""
    calls = [_write_call(part) for part in parts if isinstance(part, ToolCall)]
    content = _write_content([part for part in parts if not isinstance(part, ToolCall | Reasoning)])
    reasoning = "\n".join([part.text for part in parts if isinstance(part, Reasoning) and part.text])
    message = {"role": role, "content": content or (None if calls else "")}
    return message | given(tool_calls=calls, reasoning_content=reasoning or None)


def _write_messages(message: Message) -> Iterator[Object]:
    results = [part for part in message.parts if isinstance(part, ToolResult)]
    for result in results:
        names = given(tool_call_id=result.call_id, name=None if result.call_id else result.name)
        yield _write_chat_message("tool", result.parts) | names
    rest = tuple([part for part in message.parts if not isinstance(part, ToolResult)])
    if rest or not results:
        yield _write_chat_message(message.role, rest)


def _write_content(parts: list[Part]) -> str | list[Any]:
    written = list(map(_write_part, parts))
    return written[0]["text"] if len(parts) == 1 and written[0].get("type") == "text" else written


def _write_part(part: Part) -> Object:
    match part:
        case Media():
            return _write_media(part)
        case Other(kind, value):
            return value if isinstance(value, dict) and value.get("type") == kind else {"type": kind, "value": value}
        case ToolCall() | ToolResult():
            return {"type": "text", "text": dump(part.name).decode()}
        case _:
            kind = str(part.__struct_config__.tag)
            return {"type": kind, kind: part.text}


def _write_media(media: Media) -> Object:
    url = write_url(media).replace("data:None;", "data:;", 1) if media.data or media.url else None
    if media.kind == "document":
        return {"type": "file", "file": given(filename=media.name, file_data=url, file_id=media.file_id)}
    if media.kind == "audio" and media.data:
        encoding = (media.media_type or "").partition("/")[2].replace("mpeg", "mp3")
        return {"type": "input_audio", "input_audio": given(data=media.data, format=encoding or None)}
    kind = f"{media.kind}_url"
    return {"type": kind, kind: given(url=url)} | given(file_id=media.file_id)


def _write_call(call: ToolCall) -> Object:
    arguments = call.arguments if isinstance(call.arguments, str | None) else dump(call.arguments).decode()
    return given(id=call.id, type="function", function=given(name=call.name, arguments=arguments))


def _write_tool(tool: Tool) -> Any:
    function = given(name=tool.name, description=tool.description, parameters=tool.parameters, strict=tool.strict)
    return tool.native or {"type": "function", "function": function}

"""A recorded conversation as a request. Unlike a translation, it may neither refuse, mend nor add anything."""

from collections.abc import Iterator
from typing import Any

from playhead.conversation import Conversation, Media, Message, Other, Part, Reasoning, Tool, ToolCall, ToolResult
from playhead.errors import Untranslatable
from playhead.record import Api
from playhead.wire import APIS
from playhead.wire.documents import Object, dump
from playhead.wire.translate.requests import translate_request
from playhead.wire.translate.requests.media import url_of
from playhead.wire.translate.requests.request import given

_STREAMING = ("stream", "stream_options")


def request_in(api: Api, conversation: Conversation) -> Object | None:
    """None if the API cannot hold all of it. OpenAI's chat and embeddings always can."""
    body = {name: value for name, value in conversation.params.items() if value is not None and name not in _STREAMING}
    body = given(model=conversation.model) | body | given(model=conversation.model, user=conversation.user)
    if api == "openai-embeddings":
        return body | {"input": [message.text for message in conversation.messages]}
    body["messages"] = [written for message in conversation.messages for written in _messages(message)]
    body |= given(tools=list(map(_tool, conversation.tools)))
    return body if api == "openai-chat" else _translate_request(body, api, conversation)


def chat_message(role: str, parts: tuple[Part, ...]) -> Object:
    """One message of OpenAI's chat, with whatever parts it has."""
    calls = [_call(part) for part in parts if isinstance(part, ToolCall)]
    content = _content([part for part in parts if not isinstance(part, ToolCall | Reasoning)])
    reasoning = "\n".join([part.text for part in parts if isinstance(part, Reasoning) and part.text])
    message = {"role": role, "content": content or (None if calls else "")}
    return message | given(tool_calls=calls, reasoning_content=reasoning or None)


def _translate_request(chat: Object, api: Api, conversation: Conversation) -> Object | None:
    # Other APIs would get a thinking budget that nobody asked for.
    if not conversation.model or ("reasoning_effort" in chat and APIS[api].family != "openai"):
        return None
    try:
        body, _, dropped = translate_request(APIS["openai-chat"], "", chat, APIS[api], conversation.model)
    except Untranslatable:
        return None
    if api == "anthropic-messages" and not chat.keys() & {"max_tokens", "max_completion_tokens"}:
        del body["max_tokens"]  # The writer's own default. A replay adds one.
    if api == "openai-responses":
        body = {name: value for name, value in body.items() if name != "store" or name in chat}
        for written, tool in zip(body.get("tools", ()), conversation.tools, strict=False):
            if tool.strict is None:
                del written["strict"]
    read = APIS[api].read_request("", body)
    is_same = read.tools == conversation.tools and _outline(read) == _outline(conversation)
    return body if is_same and not dropped else None


def _outline(conversation: Conversation) -> list[tuple[str, object]]:
    """The parts in order, without what APIs differ on: how they group them, and what a call or a result repeats."""
    return [(message.role, _gist(part)) for message in conversation.messages for part in message.parts]


def _gist(part: Part) -> object:
    if isinstance(part, ToolCall):
        return part.id, part.name, part.arguments
    return (part.call_id, part.parts) if isinstance(part, ToolResult) else part


def _messages(message: Message) -> Iterator[Object]:
    results = [part for part in message.parts if isinstance(part, ToolResult)]
    for result in results:
        names = given(tool_call_id=result.call_id, name=None if result.call_id else result.name)
        yield chat_message("tool", result.parts) | names
    rest = tuple([part for part in message.parts if not isinstance(part, ToolResult)])
    if rest or not results:
        yield chat_message(message.role, rest)


def _content(parts: list[Part]) -> str | list[Any]:
    written = list(map(_part, parts))
    return written[0]["text"] if len(parts) == 1 and written[0].get("type") == "text" else written


def _part(part: Part) -> Object:
    match part:
        case Media():
            return _media(part)
        case Other(kind, value):
            return value if isinstance(value, dict) and value.get("type") == kind else {"type": kind, "value": value}
        case ToolCall() | ToolResult():
            return {"type": "text", "text": dump(part.name).decode()}
        case _:
            kind = str(part.__struct_config__.tag)
            return {"type": kind, kind: part.text}


def _media(media: Media) -> Object:
    url = url_of(media).replace("data:None;", "data:;", 1) if media.data or media.url else None
    if media.kind == "document":
        return {"type": "file", "file": given(filename=media.name, file_data=url, file_id=media.file_id)}
    if media.kind == "audio" and media.data:
        encoding = (media.media_type or "").partition("/")[2].replace("mpeg", "mp3")
        return {"type": "input_audio", "input_audio": given(data=media.data, format=encoding or None)}
    kind = f"{media.kind}_url"
    return {"type": kind, kind: given(url=url)} | given(file_id=media.file_id)


def _call(call: ToolCall) -> Object:
    arguments = call.arguments if isinstance(call.arguments, str | None) else dump(call.arguments).decode()
    return given(id=call.id, type="function", function=given(name=call.name, arguments=arguments))


def _tool(tool: Tool) -> Any:
    function = given(name=tool.name, description=tool.description, parameters=tool.parameters, strict=tool.strict)
    return tool.native or {"type": "function", "function": function}

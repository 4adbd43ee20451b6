"""An exchange written from another tool's account of a call, which kept the meaning but not the bytes."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from playhead.conversation import (
    Answer,
    ApiError,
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
from playhead.exchange import Exchange, Labels, PromptUse
from playhead.gateway.urls import place_of
from playhead.record import Api, Source, Usage
from playhead.settings import Settings
from playhead.wire import APIS, USUAL_API, api_for, provenance
from playhead.wire.apis.base import Stop, total
from playhead.wire.failures import UNFINISHED, error_of_finish
from playhead.wire.json_values import Object, dump, parse_object
from playhead.wire.provenance import UNKNOWN_PROVIDER
from playhead.wire.translate.replies import translate_reply
from playhead.wire.translate.requests import anthropic, translate_request
from playhead.wire.translate.requests.media import url_of
from playhead.wire.translate.requests.neutral import given

_SPELLINGS = {
    "azure": "azure|^azai",
    "aws": "bedrock|^aws",
    "google": "vertex",
    "gemini": "gemini|^google|^gcp",
    "anthropic": "^(chat)?anthropic|^claude",
    "openai": "^(chat)?openai(chat|responses|embeddings?)?$",
    "mistral": "^mistral",
    "x-ai": "^xai",
}
_MAKERS = {
    "openai": r"gpt-(?!oss)|chatgpt|o\d\b|text-embedding-(3|ada)|ft:gpt",
    "anthropic": r"claude",
    "gemini": r"(models/)?gemini",
}
_FAMILIES = {"anthropic": "anthropic", "gemini": "gemini", "google": "gemini"}


class CallAddress(NamedTuple):
    """`base_url` is empty where the address is not known, and `path` where the endpoint is not."""

    provider: str
    api: Api
    base_url: str = ""
    path: str = ""

    def path_for(self, api: Api, model: str | None) -> str:
        if self.path and api == self.api:
            return self.path
        path = APIS[api].path_at(self.base_url)
        return APIS[api].with_model(path, {}, model)[0] if model else path


def place(settings: Settings, word: str | None, url: str | None, model: str | None, api: Api | None) -> CallAddress:
    """An address counts for more than a name, since any host that copies OpenAI's API gets called "openai"."""
    name = _named(word, settings) if word else _maker_of(model or "")
    api = api or _usual_api(name, model or "", settings)
    try:
        return _at(url or "", name, api, model, settings)
    except ValueError:  # No address, or not a whole one.
        return CallAddress(name, api)


def _at(url: str, name: str, api: Api, model: str | None, settings: Settings) -> CallAddress:
    address = urlsplit(url)
    if endpoint := api_for(address.path):
        provider, base_url, path = place_of(url, settings)
        return CallAddress(
            provider, endpoint.name, base_url, path.replace(":streamGenerate", ":generate").partition("?")[0]
        )
    base = f"{address.scheme}://{address.netloc}{address.path}".rstrip("/")
    if not address.path.strip("/"):  # Spans often give only the host.
        known = (each.base_url for each in settings.providers.values() if each.base_url.startswith(f"{base}/"))
        base = next(known, base)
    provider, base_url, _ = place_of(base + CallAddress(name, api, base).path_for(api, model), settings)
    if provider in settings.providers and settings.providers[provider].api != APIS[api].family:
        api = _usual_api(provider, model or "", settings)
    return CallAddress(provider, api, base_url)


def _named(word: str, settings: Settings) -> str:
    if word in settings.providers:
        return word
    letters = re.sub(r"[^a-z0-9]", "", word.lower())
    known = (name for name, pattern in _SPELLINGS.items() if re.search(pattern, letters))
    return next(known, re.sub(r"[^a-z0-9.-]+", "-", word.lower())[:64].strip("-") or UNKNOWN_PROVIDER)


def _maker_of(model: str) -> str:
    return next((name for name, pattern in _MAKERS.items() if re.match(pattern, model, re.I)), UNKNOWN_PROVIDER)


def _usual_api(name: str, model: str, settings: Settings) -> Api:
    if "embed" in model.lower():
        return "openai-embeddings"
    configured = settings.providers.get(name)
    return USUAL_API[configured.api if configured else _FAMILIES.get(name, "openai")].name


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


_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "end", "end_turn", "completed"), "end"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use"), "tool_calls"),
    **dict.fromkeys(("content_filter", "safety"), "filtered"),
}
_CHAT_FINISHES = {"end": "stop", "length": "length", "tool_calls": "tool_calls", "filtered": "content_filter"}
_WITH_REASONING = {"thinking": {"type": "enabled"}, "generationConfig": {"thinkingConfig": {"includeThoughts": True}}}
"""A request for which every API's writer keeps the reasoning."""


def reply_in(api: Api, answer: Answer) -> Object | None:
    """None if the API cannot hold all of it. OpenAI's chat and embeddings always can."""
    if answer.error and not answer.parts and not _counts(answer.usage):
        return {"error": _error(answer.error)}
    answer = replace(answer, stop=answer.stop or _STOPS.get((answer.finish_reason or "").lower()))
    failure = {"error": _error(answer.error)} if answer.error else {}
    if api == "openai-embeddings":
        usage = given(prompt_tokens=answer.usage.input_tokens)
        return {"object": "list", "data": []} | given(id=answer.id, model=answer.model, usage=usage) | failure
    if api == "openai-chat":
        return _chat(answer) | failure
    reply = _translate_reply(api, answer)
    return reply | failure if reply and _holds(api, reply, answer) else None


def _error(error: ApiError) -> Object:
    return given(code=error.code, message=error.message or "The call failed, and no reason was recorded.")


def _chat(answer: Answer) -> Object:
    message = chat_message("assistant", tuple([part for part in answer.parts if not isinstance(part, Refusal)]))
    message |= given(refusal=answer.as_response().refusal)
    finish = _CHAT_FINISHES.get(answer.stop or "", answer.finish_reason)
    return given(
        id=answer.id,
        object="chat.completion",
        model=answer.model,
        choices=[{"index": 0, "message": message, "finish_reason": finish}],
        usage=_openai_usage(answer.usage, "prompt_tokens", "completion_tokens"),
        service_tier=answer.service_tier,
    )


def _translate_reply(api: Api, answer: Answer) -> Object | None:
    # Signatures would be packed into the ids of tool calls.
    parts = tuple([Reasoning(part.text) if isinstance(part, Reasoning) else part for part in answer.parts])
    whole = replace(answer, parts=parts, error=None, whole=True, understood=True)
    written = translate_reply(
        whole, 200, APIS[api], APIS[api], "", _WITH_REASONING | {"reasoning": {"summary": "auto"}}
    )
    if written.dropped:
        return None
    reply, usage = parse_object(written.chunks[0]) or {}, answer.usage
    finish: Object = {} if answer.stop else {"finishReason" if api == "gemini" else "stop_reason": answer.finish_reason}
    if api == "gemini":
        reply["candidates"] = [given(**reply["candidates"][0] | finish)]
        reply |= {"responseId": answer.id, "modelVersion": answer.model, "usageMetadata": _gemini_usage(usage)}
    elif api == "anthropic-messages":
        reply |= finish | {"id": answer.id, "model": answer.model, "usage": _anthropic_usage(answer)}
    else:
        reply |= {"id": answer.id, "model": answer.model, "service_tier": answer.service_tier, "created_at": None}
        reply["usage"] = _openai_usage(usage, "input_tokens", "output_tokens")
    return {name: value for name, value in reply.items() if value not in (None, {})}


def _holds(api: Api, reply: Object, answer: Answer) -> bool:
    read = APIS[api].read_response(dump(reply), 200)
    reason = answer.finish_reason or ""
    if (error_of_finish(reason) or reason.lower() in UNFINISHED) and read.finish_reason != reason:
        return False
    said, meant = (replace(each.as_response(), finish_reason=None, text=each.text) for each in (read, answer))
    return said == meant and _counts(read.usage) == _counts(answer.usage)


def _counts(usage: Usage) -> Object:
    details = (usage.cache_read_tokens, usage.cache_write_tokens, usage.reasoning_tokens)
    return given(input=usage.input_tokens, output=usage.output_tokens, details=details if any(details) else None)


def _openai_usage(usage: Usage, input_key: str, output_key: str) -> Object:
    sent, written = usage.input_tokens, usage.output_tokens
    cache = given(cached_tokens=usage.cache_read_tokens, cache_write_tokens=usage.cache_write_tokens)
    counts = {
        input_key: sent,
        output_key: written,
        "total_tokens": None if sent is None or written is None else sent + written,
        f"{input_key}_details": cache,
        f"{output_key}_details": given(reasoning_tokens=usage.reasoning_tokens),
    }
    return given(**counts)


def _anthropic_usage(answer: Answer) -> Object:
    usage = answer.usage
    cached = total(usage.cache_read_tokens, usage.cache_write_tokens) or 0
    return given(
        input_tokens=None if usage.input_tokens is None else usage.input_tokens - cached,
        cache_read_input_tokens=usage.cache_read_tokens,
        cache_creation_input_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        output_tokens_details=given(thinking_tokens=usage.reasoning_tokens),
        service_tier=answer.service_tier,
    )


def _gemini_usage(usage: Usage) -> Object:
    written = usage.output_tokens
    return given(
        promptTokenCount=usage.input_tokens,
        candidatesTokenCount=None if written is None else written - (usage.reasoning_tokens or 0),
        cachedContentTokenCount=usage.cache_read_tokens,
        thoughtsTokenCount=usage.reasoning_tokens,
    )


_JSON = (("content-type", "application/json"),)
_STATUS = re.compile(r"(?:Error code: )?([45]\d\d)(?:$| - | [A-Z])")
"""How the official SDKs begin an error's message."""


def rebuilt(
    *,
    id: str,
    format: str,
    settings: Settings,
    started_us: int,
    conversation: Conversation,
    answer: Answer,
    provider: str | None = None,
    url: str | None = None,
    api: Api | None = None,
    latency_us: int | None = None,
    labels: Labels = Labels(),  # noqa: B008 (frozen)
    prompt: PromptUse | None = None,
    requested_model: str | None = None,
    status: int | None = None,
    lacks: Iterable[str] = (),
) -> Exchange:
    """The call in its provider's API, or in OpenAI chat's where that API could not hold it unchanged.

    `provider` is the other tool's word for it, and `url` an endpoint, a base URL or a host. `api` is needed only for
    embeddings whose model does not say so. Parameters have OpenAI chat's names. Counts in `answer.usage` must be the
    provider's own. No messages means that the prompt was not kept, and no parts that the answer was not.
    """
    model = conversation.model or answer.model
    where = place(settings, provider, url, model, api)
    conversation = replace(conversation, model=model)
    if status and status >= 300 and not answer.error:
        answer = replace(answer, error=ApiError())
    api, request, reply = where.api, request_in(where.api, conversation), reply_in(where.api, answer)
    if request is None or reply is None or (api == "openai-embeddings" and answer.parts):
        api, request, reply = "openai-chat", request_in("openai-chat", conversation), reply_in("openai-chat", answer)
    failure = None
    if answer.error and reply and len(reply) == 1:
        status = status or _status_in(answer.error)
        failure = None if status else (answer.error.code or "error", reply["error"]["message"])
    usage, succeeded, is_chat = answer.usage, answer.error is None, api != "openai-embeddings"
    missing = {
        provenance.PROMPT: not conversation.messages,
        provenance.ANSWER: succeeded and is_chat and not answer.parts,
        provenance.VECTORS: succeeded and not is_chat,
        provenance.MODEL: not model,
        provenance.PROVIDER: not (provider or where.base_url),
        provenance.OUTPUT_LIMIT: api == "anthropic-messages" and "max_tokens" not in (request or {}),
        provenance.COUNTS: succeeded and (usage.input_tokens is None or (is_chat and usage.output_tokens is None)),
        provenance.STATUS: failure is not None,
        provenance.CHUNKS: conversation.stream or answer.streamed,
        provenance.BYTES: True,
    }
    lacking = (*lacks, *[what for what, is_missing in missing.items() if is_missing])
    return Exchange(
        id=id,
        started_us=started_us,
        api=api,
        provider=where.provider,
        base_url=where.base_url,
        path=where.path_for(api, model),
        request_headers=_JSON + (anthropic.HEADERS if api == "anthropic-messages" else ()),
        request=dump(request),
        status=None if failure else status or 200,
        response_headers=() if failure else _JSON,
        response=b"" if failure else dump(reply),
        ending="unanswered" if failure else "complete",
        failure=failure,
        latency_us=latency_us,
        labels=labels,
        requested_model=requested_model,
        prompt=prompt,
        source=Source(format=format, rebuilt=True, lacks=tuple(dict.fromkeys(lacking))),
    )


def _status_in(error: ApiError) -> int | None:
    found = _STATUS.match(error.code or "") or _STATUS.match(error.message or "")
    return int(found[1]) if found else None

"""A recorded answer as a reply. What the other tool did not keep is left out, where a translation would fill it in."""

from msgspec.structs import replace

from playhead.conversation import Answer, ApiError, Reasoning, Refusal
from playhead.formats.rebuilding.request import chat_message
from playhead.record import Api, Usage
from playhead.wire import APIS
from playhead.wire.documents import Object, dump, parse_object
from playhead.wire.failures import UNFINISHED, error_of_finish
from playhead.wire.parts import Stop, total
from playhead.wire.translate.replies import translate_reply
from playhead.wire.translate.requests.request import given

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

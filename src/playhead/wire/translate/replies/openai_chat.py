"""Replies of OpenAI's chat completions."""

from collections.abc import Iterator

from playhead.conversation import Reasoning, Refusal, Text
from playhead.wire.documents import Object, as_object, dump
from playhead.wire.translate.calls import arguments_text
from playhead.wire.translate.replies.draft import EVENT_STREAM, JSON, NeutralReply, ReplyToolCall, Written, event
from playhead.wire.translate.replies.openai_usage import write_usage

_FINISHES = {"end": "stop", "length": "length", "tool_calls": "tool_calls", "filtered": "content_filter"}


def write_chat(draft: NeutralReply) -> Written:
    """A completion, or the chunks of one."""
    message = _message(draft)
    is_legacy_call = draft.stop == "tool_calls" and "function_call" in message
    finish = "function_call" if is_legacy_call else _FINISHES[draft.stop]
    head = {"id": draft.id, "object": "chat.completion", "created": draft.created, "model": draft.model}
    usage = write_usage(draft, "prompt_tokens", "completion_tokens")
    if draft.body.get("stream") is not True:
        return JSON, [dump(head | {"choices": _choices("message", message, finish), "usage": usage})]
    chunks: list[Object] = [{"choices": _choices("delta", delta, None)} for delta in _deltas(message)]
    chunks.append({"choices": _choices("delta", {}, finish)})
    if usage and as_object(draft.body.get("stream_options")).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    head["object"] = "chat.completion.chunk"
    return EVENT_STREAM, [*[event(head | chunk) for chunk in chunks], b"data: [DONE]\n\n"]


def _choices(key: str, message: Object, finish: str | None) -> list[Object]:
    return [{"index": 0, key: message, "logprobs": None, "finish_reason": finish}]


def _message(draft: NeutralReply) -> Object:
    pieces = draft.pieces
    calls = [piece for piece in pieces if isinstance(piece, ReplyToolCall)]
    text = "".join([piece.text for piece in pieces if isinstance(piece, Text)])
    refusal = "".join([piece.text for piece in pieces if isinstance(piece, Refusal)])
    message: Object = {"role": "assistant", "content": text or (None if calls or refusal else "")}
    message["refusal"] = refusal or None
    if reasoning := "\n".join([piece.text for piece in pieces if isinstance(piece, Reasoning)]):
        message["reasoning_content"] = reasoning
    if calls and draft.body.get("functions") and not draft.body.get("tools"):
        message["function_call"] = _legacy_call(draft, calls)
    elif calls:
        message["tool_calls"] = [
            {"id": call.id_with_state, "type": "function", "function": _function(call)} for call in calls
        ]
    return message


def _legacy_call(draft: NeutralReply, calls: list[ReplyToolCall]) -> Object:
    """A caller that offers `functions` takes one call, with no id."""
    if len(calls) > 1:
        draft.dropped.append("reply: tool calls after the first")
    if calls[0].state:
        draft.dropped.append("reply: the tool call's signature")
    return _function(calls[0])


def _function(call: ReplyToolCall) -> Object:
    return {"name": call.name, "arguments": arguments_text(call.arguments)}


def _deltas(message: Object) -> Iterator[Object]:
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    for field in ("reasoning_content", "content", "refusal", "function_call"):
        if message.get(field):
            yield {field: message[field]}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{"index": index} | call]}

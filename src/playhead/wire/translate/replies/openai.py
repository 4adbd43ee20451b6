"""Write a reply of OpenAI's chat completions or Responses API."""

from collections.abc import Iterator

from playhead.conversation import Reasoning, Refusal, Text
from playhead.wire.json_values import Object, as_object, dump
from playhead.wire.translate.calls import arguments_text
from playhead.wire.translate.replies.neutral import (
    EVENT_STREAM,
    JSON,
    NeutralReply,
    Piece,
    ReplyToolCall,
    Written,
    event,
)
from playhead.wire.translate.signatures import MARK


def write_usage(draft: NeutralReply, input_key: str, output_key: str) -> Object | None:
    """The counts, which chat and Responses give alike under different names. None if the provider gave none."""
    if not draft.is_counted:
        return None
    usage = draft.usage
    sent, written = usage.input_tokens or 0, usage.output_tokens or 0
    cache = {"cached_tokens": usage.cache_read_tokens or 0, "cache_write_tokens": usage.cache_write_tokens or 0}
    return {
        input_key: sent,
        output_key: written,
        "total_tokens": sent + written,
        f"{input_key}_details": cache,
        f"{output_key}_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }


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


_CAUSES = {"length": "max_output_tokens", "filtered": "content_filter"}
_ECHOED: Object = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}
"""The settings that a response repeats, with their defaults."""
_PART_EVENTS = {
    "output_text": ("content_part", "output_text", "text"),
    "refusal": ("content_part", "refusal", "refusal"),
    "summary_text": ("reasoning_summary_part", "reasoning_summary_text", "text"),
}
"""For each type of part: the name of its own events, the name of its text's events, and the field with that text."""


def write_responses(draft: NeutralReply) -> Written:
    """A response, or the events of one."""
    cause = _CAUSES.get(draft.stop)
    pieces = draft.shown(with_reasoning=bool(draft.body.get("reasoning")))
    response = {
        "id": draft.id,
        "object": "response",
        "created_at": draft.created,
        "model": draft.model,
        "status": "incomplete" if cause else "completed",
        "error": None,
        "incomplete_details": cause and {"reason": cause},
        "output": [_item(piece, f"{draft.key}{index}") for index, piece in enumerate(pieces)],
        "usage": write_usage(draft, "input_tokens", "output_tokens"),
        "store": False,
        **{name: default if draft.body.get(name) is None else draft.body[name] for name, default in _ECHOED.items()},
    }
    if draft.body.get("stream") is not True:
        return JSON, [dump(response)]
    return EVENT_STREAM, [
        event({"type": f"response.{name}", "sequence_number": number} | fields)
        for number, (name, fields) in enumerate(_events(response))
    ]


def _item(piece: Piece, key: str) -> Object:
    if isinstance(piece, Reasoning):
        return {"id": f"rs_{MARK}{key}", "type": "reasoning", "summary": [{"type": "summary_text", "text": piece.text}]}
    if isinstance(piece, ReplyToolCall):
        call = {"call_id": piece.id_with_state, "name": piece.name, "arguments": arguments_text(piece.arguments)}
        return {"id": f"fc_{key}", "type": "function_call", "status": "completed"} | call
    part: Object = {"type": "output_text", "text": piece.text, "annotations": [], "logprobs": []}
    if isinstance(piece, Refusal):
        part = {"type": "refusal", "refusal": piece.text}
    return {"id": f"msg_{key}", "type": "message", "status": "completed", "role": "assistant", "content": [part]}


def _events(response: Object) -> Iterator[tuple[str, Object]]:
    begun: Object = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index}
        empty = {field: type(item[field])() for field in ("arguments", "content", "summary") if field in item}
        yield "output_item.added", place | {"item": item | empty | {"status": "in_progress"}}
        for name, fields in _item_events(item):
            yield name, place | {"item_id": item["id"]} | fields
        yield "output_item.done", place | {"item": item}
    yield response["status"], {"response": response}


def _item_events(item: Object) -> Iterator[tuple[str, Object]]:
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", {"delta": item["arguments"]}
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
        return
    holder = "summary" if item["type"] == "reasoning" else "content"
    [part] = item[holder]
    part_event, text_event, field = _PART_EVENTS[part["type"]]
    place: Object = {f"{holder}_index": 0}
    logprobs: Object = {"logprobs": []} if "logprobs" in part else {}
    yield f"{part_event}.added", place | {"part": part | {field: ""}}
    yield f"{text_event}.delta", place | logprobs | {"delta": part[field]}
    yield f"{text_event}.done", place | logprobs | {field: part[field]}
    yield f"{part_event}.done", place | {"part": part}

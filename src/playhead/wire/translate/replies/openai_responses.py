"""Replies of OpenAI's Responses API."""

from collections.abc import Iterator

from playhead.conversation import Reasoning, Refusal
from playhead.wire.documents import Object, dump
from playhead.wire.translate.calls import arguments_text
from playhead.wire.translate.replies.draft import EVENT_STREAM, JSON, NeutralReply, Piece, ReplyToolCall, Written, event
from playhead.wire.translate.replies.openai_usage import write_usage
from playhead.wire.translate.signatures import MARK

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

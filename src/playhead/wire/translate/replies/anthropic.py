"""Replies of Anthropic's Messages API."""

from collections.abc import Iterator

from playhead.conversation import Reasoning
from playhead.record import Usage
from playhead.wire.json_values import Object, as_object, dump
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

_STOP_REASONS = {"end": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "filtered": "refusal"}
_DELTAS = {"text": "text_delta", "thinking": "thinking_delta", "signature": "signature_delta"}
"""The kind of delta that carries each field of a block."""


def write(draft: NeutralReply) -> Written:
    """A message, or the events of one."""
    thinks = as_object(draft.body.get("thinking")).get("type") not in (None, "disabled")
    message = {
        "id": draft.id,
        "type": "message",
        "role": "assistant",
        "model": draft.model,
        "content": [_block(draft, piece) for piece in draft.shown(with_reasoning=thinks)],
        "stop_reason": "refusal" if draft.is_refusal else _STOP_REASONS[draft.stop],
        "stop_sequence": None,
        "usage": _usage(draft.usage),
    }
    if draft.body.get("stream") is not True:
        return JSON, [dump(message)]
    return EVENT_STREAM, map(event, _events(message))


def _block(draft: NeutralReply, piece: Piece) -> Object:
    if isinstance(piece, Reasoning):
        return {"type": "thinking", "thinking": piece.text, "signature": MARK}
    if isinstance(piece, ReplyToolCall):
        arguments = draft.arguments_object(piece)
        return {"type": "tool_use", "id": piece.id_with_state, "name": piece.name, "input": arguments}
    return {"type": "text", "text": piece.text}


def _usage(usage: Usage) -> Object:
    cache_read, cache_write = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    counts: Object = {
        # Anthropic counts cached tokens apart from input.
        "input_tokens": max(0, (usage.input_tokens or 0) - cache_read - cache_write),
        "cache_read_input_tokens": cache_read,
        "cache_creation_input_tokens": cache_write,
        "output_tokens": usage.output_tokens or 0,
    }
    if usage.reasoning_tokens:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return counts


def _events(message: Object) -> Iterator[Object]:
    begun = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | begun}
    for index, block in enumerate(message["content"]):
        empty = {field: type(block[field])() for field in (*_DELTAS, "input") if field in block}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for field in empty:
            yield {"type": "content_block_delta", "index": index, "delta": _delta(block, field)}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _delta(block: Object, field: str) -> Object:
    if field == "input":
        return {"type": "input_json_delta", "partial_json": dump(block[field]).decode()}
    return {"type": _DELTAS[field], field: block[field]}

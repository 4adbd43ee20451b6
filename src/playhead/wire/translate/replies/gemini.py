"""Replies of Google's generateContent."""

from urllib.parse import parse_qsl

from playhead.conversation import Reasoning
from playhead.record import Usage
from playhead.wire import APIS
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
from playhead.wire.translate.signatures import packed_signature

_FINISHES = {"end": "STOP", "length": "MAX_TOKENS", "tool_calls": "STOP", "filtered": "SAFETY"}


def write(draft: NeutralReply) -> Written:
    """A response. Gemini's streams are sequences of responses, so a stream is a sequence of one."""
    asked = APIS["gemini"].read_request(draft.path, draft.body | {"contents": []})
    thinking = as_object(asked.params.get("thinkingConfig"))
    pieces = draft.shown(with_reasoning=bool(thinking.get("includeThoughts") or thinking.get("include_thoughts")))
    candidate = {
        "content": {"role": "model", "parts": [_part(draft, piece) for piece in pieces] or [{"text": ""}]},
        "finishReason": "SAFETY" if draft.is_refusal else _FINISHES[draft.stop],
        "index": 0,
    }
    response: Object = {"candidates": [candidate], "modelVersion": draft.model, "responseId": draft.id}
    if draft.is_counted:
        response["usageMetadata"] = _usage(draft.usage)
    if not asked.stream:
        return JSON, [dump(response)]
    if ("alt", "sse") in parse_qsl(draft.path.partition("?")[2]):
        return EVENT_STREAM, [event(response)]
    return JSON, [dump([response])]


def _part(draft: NeutralReply, piece: Piece) -> Object:
    if isinstance(piece, Reasoning):
        return {"text": piece.text, "thought": True}
    if not isinstance(piece, ReplyToolCall):
        return {"text": piece.text}
    part: Object = {"functionCall": {"id": piece.id, "name": piece.name, "args": draft.arguments_object(piece)}}
    return part | {"thoughtSignature": packed_signature(piece.state)} if piece.state else part


def _usage(usage: Usage) -> Object:
    sent, written = usage.input_tokens or 0, usage.output_tokens or 0
    thoughts = min(usage.reasoning_tokens or 0, written)
    # Gemini counts thoughts apart from the answer, and leaves out these two when they are zero.
    optional = {"cachedContentTokenCount": usage.cache_read_tokens, "thoughtsTokenCount": thoughts}
    counts = {"promptTokenCount": sent, "candidatesTokenCount": written - thoughts, "totalTokenCount": sent + written}
    return counts | {name: count for name, count in optional.items() if count}

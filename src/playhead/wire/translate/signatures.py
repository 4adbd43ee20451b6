"""Carry the opaque state that a provider wants back with a tool's result through a caller of another API.

The state is a call's own signature, and the signed reasoning that led to it. Nothing is stored: it is packed into the
call's id, or into a Gemini caller's `thoughtSignature`, because applications send those back unchanged.

A reply is written with `pack_id` or `pack_signature`. A request that is translated goes through `unpack_messages`
first, and one that is not goes through `without_packed`.
"""

import re
import zlib
from base64 import b64encode, urlsafe_b64decode, urlsafe_b64encode
from typing import Any

import msgspec
from msgspec.structs import replace

from playhead.conversation import Message, Part, Reasoning, ToolCall, ToolResult
from playhead.wire.json_values import as_object, as_text, dump, parse_object

MARK = "cGxheWhlYWQx"
"""Begins whatever is packed. It is whole base64, so it survives an SDK that decodes a signature and encodes it again.

Alone, it labels reasoning that Playhead wrote, which no provider would take back.
"""
STAND_IN = "skip_thought_signature_validator"
"""What Gemini takes in place of the signature of a call that it did not make."""
PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
"""Anthropic limits an id's characters, and OpenAI its length."""

UNSIGNED = "unsigned"
"""Stands for the signature of reasoning that its model wants back as plain text."""

_WANTS_TEXT_BACK = re.compile(r"deepseek|kimi", re.IGNORECASE)
_MAX_STATE_BYTES = 4 * 2**20
_MAX_EXPANSION = 20
"""Signatures do not compress, and prose compresses far less than this."""
_ID_KEYS = frozenset({"id", "call_id", "tool_call_id", "tool_use_id", "toolUseId"})
_SIGNATURE_KEYS = frozenset({"thoughtSignature", "thought_signature"})
_LABEL_KEYS = {"thinking": "signature", "thought": "signature", "reasoning": "id"}
"""Where each kind of reasoning block bears the mark."""


class ToolCallState(msgspec.Struct, frozen=True, array_like=True):
    """What the API named `issuer` wants back with one tool call."""

    issuer: str
    signature: str | None
    thoughts: tuple[Reasoning, ...]


def wants_text_back(issuer: str, model: str | None) -> bool:
    """Whether a model's reasoning must return with a tool's result even if it is unsigned."""
    return issuer == "openai-chat" and bool(_WANTS_TEXT_BACK.search(model or ""))


def pack_id(call_id: str, state: ToolCallState) -> str:
    """A call's id with its state after it, in characters that every API allows in an id."""
    return f"{call_id}_{MARK}{urlsafe_b64encode(_deflate(state)).decode().rstrip('=')}"


def pack_signature(state: ToolCallState) -> str:
    """A call's state as a Gemini `thoughtSignature`."""
    return MARK + b64encode(_deflate(state)).decode()


def unpack_messages(messages: tuple[Message, ...], target: str) -> tuple[Message, ...]:
    """A caller's messages, ready to be written for the API named `target`.

    Every id of a call or a result is plain again. Every signature that is left, on a `ToolCall` or on `Reasoning`, was
    issued by `target` and must be sent to it; all others are None. Signed reasoning is back where its issuer put it,
    in place of the caller's unsigned copy. State that is damaged or too large counts as absent.
    """
    return tuple([Message(message.role, _unpack_parts(message.parts, target)) for message in messages])


def has_packed(body: bytes) -> bool:
    """Whether a request may hold something from a translated reply that `without_packed` would take out."""
    return MARK.encode() in body


def without_packed(body: bytes) -> bytes:
    """A request as a provider of the caller's own API accepts it: plain ids, and no other API's reasoning or state."""
    document = parse_object(body)
    plain = _strip_state(document)
    return body if plain == document else dump(plain)


def _unpack_parts(parts: tuple[Part, ...], target: str) -> tuple[Part, ...]:
    opening: tuple[Reasoning, ...] = ()
    rest: list[Part] = []
    has_called = False
    for part in parts:
        if isinstance(part, ToolCall):
            state = _read_state(part, target)
            if has_called:
                rest += state.thoughts
            else:
                opening, has_called = state.thoughts, True
            rest.append(replace(part, id=_strip_id(part.id), signature=state.signature))
        elif isinstance(part, ToolResult):
            rest.append(replace(part, call_id=_strip_id(part.call_id)))
        else:
            rest.append(Reasoning(part.text) if isinstance(part, Reasoning) else part)
    if opening:
        rest = [part for part in rest if not isinstance(part, Reasoning) or part.signature]
    return (*opening, *rest)


def _deflate(state: ToolCallState) -> bytes:
    encoded = msgspec.json.encode(state)
    deflated = zlib.compress(encoded)
    # Thinking that goes round in circles would compress past what unpacking accepts.
    return deflated if len(encoded) <= _MAX_EXPANSION * len(deflated) else zlib.compress(encoded, level=0)


def _read_state(call: ToolCall, issuer: str) -> ToolCallState:
    absent = ToolCallState(issuer, None, ())
    packed = (call.id or "").partition(MARK)[2] or (call.signature or "").partition(MARK)[2]
    if not packed:
        return absent
    limit = min(_MAX_STATE_BYTES, _MAX_EXPANSION * len(packed))
    try:
        state = msgspec.json.decode(
            zlib.decompressobj().decompress(urlsafe_b64decode(packed + "=="), limit), type=ToolCallState
        )
    except (ValueError, RecursionError, zlib.error, msgspec.DecodeError):
        return absent
    return state if state.issuer == issuer else absent


def _strip_id(call_id: str | None) -> str | None:
    return call_id and call_id.partition(f"_{MARK}")[0]


def _strip_state(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return dict(zip(value, map(_strip_state, value.values(), value), strict=True))
    if isinstance(value, list):
        return [_strip_state(item) for item in value if not _is_our_reasoning(item)]
    if isinstance(value, str) and key in _ID_KEYS:
        return _strip_id(value)
    return STAND_IN if key in _SIGNATURE_KEYS and as_text(value).startswith(MARK) else value


def _is_our_reasoning(item: Any) -> bool:
    block = as_object(item)
    if "reasoningContent" in block:
        return as_object(as_object(block["reasoningContent"]).get("reasoningText")).get("signature") == MARK
    key = _LABEL_KEYS.get(as_text(block.get("type")))
    return key is not None and MARK in as_text(block.get(key))

"""What there is to search for in a piece of a request, and in an answer."""

import contextlib
import json
import re

import msgspec

from playhead.conversation import Answer, Reasoning, Refusal, ToolCall
from playhead.exchange import Exchange
from playhead.wire.documents import STRING, unescape_json, unescape_string
from playhead.wire.reading import ParsedCall, read_exchange

_AFTER_KEY = r"(\s*+:\s*+(\d{3,}+)?)?"
_KEYS_AND_VALUES = re.compile(STRING + _AFTER_KEY, re.DOTALL)
_WITHOUT_INNER_QUOTES = re.compile(r'"([^"]*+)"?' + _AFTER_KEY)
"""The same where no quote is escaped, and several times as quick."""
_PROTOCOL_KEYS = frozenset(
    {"role", "type", "model", "id", "call_id", "tool_call_id", "tool_use_id", "media_type", "mime_type", "mimeType"}
    | {"signature", "thought_signature", "thoughtSignature", "encrypted_content"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "budget_tokens", "seed"}
)
_LARGE_PIECE = 1 << 16
_decode_string = msgspec.json.Decoder(str).decode


def request_text(piece: bytes | memoryview) -> str:
    """The strings and the longer numbers in a stretch of JSON, without keys or the protocol's own words."""
    if len(piece) > _LARGE_PIECE:
        # A large piece is nearly always one string, and decoding that directly makes fewer copies of it.
        with contextlib.suppress(ValueError):
            return unescape_json(_decode_string(piece))
    source = str(piece, errors="replace")
    if '"' not in source:
        return source
    values, key = [], ""
    pattern = _KEYS_AND_VALUES if '\\"' in source or source.endswith("\\") else _WITHOUT_INNER_QUOTES
    for string, colon, number in pattern.findall(source):
        if colon:
            key = string
        if (value := number if colon else string) and key not in _PROTOCOL_KEYS:
            values.append(unescape_json(unescape_string(value)) if "\\" in value else value)
    return "\n".join(values)


def searchable_answer(exchange: Exchange) -> str:
    """The `reply_text` of an exchange that has yet to be read. `exchange` needs no request."""
    try:
        return reply_text(exchange, read_exchange(exchange))
    except MemoryError:
        raise
    except Exception:
        return ""


def reply_text(exchange: Exchange, reading: ParsedCall) -> str:
    """What the word index holds for an exchange's response."""
    # All the calls with no reply share one empty piece, which must not take on the error of any.
    return answer_text(reading.answer) if exchange.response else ""


def answer_text(answer: Answer) -> str:
    """The text, reasoning, refusal, tool calls and error of an answer."""
    texts = [answer.text]
    for part in answer.parts:
        if isinstance(part, Reasoning | Refusal):
            texts.append(part.text)
        elif isinstance(part, ToolCall):
            texts += part.name, json.dumps([part.arguments], ensure_ascii=False)
    if answer.error and answer.error.message:
        texts.append(answer.error.message)
    return "\n".join(map(unescape_json, texts))

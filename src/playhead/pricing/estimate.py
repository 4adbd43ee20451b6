"""Token counts where a provider gave none, from the length of the text. No tokenizer is needed."""

from math import ceil

from msgspec.structs import replace

from playhead.conversation import Answer, Conversation, Media, Other, Part, ToolCall, ToolResult
from playhead.record import Usage
from playhead.wire.documents import dump

_PER_CHARACTER = 0.25
# Scripts that need more bytes of UTF-8 also need more tokens: about 0.55 a Cyrillic letter, 0.85 a Chinese one.
_PER_EXTRA_BYTE = 0.3
_PER_MESSAGE = 4
_PER_MEDIA = 1000


def estimate_input(conversation: Conversation) -> int:
    """Roughly how many tokens a request holds."""
    messages = sum([_PER_MESSAGE + _parts(message.parts) for message in conversation.messages])
    tools = sum([_json([tool.name, tool.description, tool.parameters]) for tool in conversation.tools])
    return ceil(messages + tools)


def completed_usage(conversation: Conversation, answer: Answer) -> Usage:
    """The provider's counts, with estimates for those that are missing or that stopped before the answer did."""
    usage = answer.usage
    if not usage.estimated:
        return usage
    sent, written = usage.input_tokens, usage.output_tokens
    if sent is None:
        sent = max(estimate_input(conversation), (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0))
    if written is None or not answer.whole:
        written = max(written or 0, ceil(_parts(answer.parts)))
    return replace(usage, input_tokens=sent, output_tokens=written)


def _parts(parts: tuple[Part, ...]) -> float:
    return sum(map(_part, parts))


def _part(part: Part) -> float:
    match part:
        case Media():
            return _PER_MEDIA
        case ToolCall():
            return _json([part.name, part.arguments])
        case ToolResult():
            return _parts(part.parts)
        case Other():
            # It may hold encoded data of any size, which is not charged as text.
            return min(_json(part.value), _PER_MEDIA)
        case _:
            return _text(part.text)


def _json(value: object) -> float:
    return _text(dump(value).decode())


def _text(text: str) -> float:
    extra_bytes = 0 if text.isascii() else len(text.encode("utf-8", "replace")) - len(text)
    return len(text) * _PER_CHARACTER + extra_bytes * _PER_EXTRA_BYTE

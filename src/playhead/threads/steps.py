"""What a call adds to the calls before it, though it sends their whole history again."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple, Self

import msgspec
from rapidfuzz.distance import Prefix

from playhead.conversation import Media, Message, ToolCall, ToolResult

Relation = Literal["starts", "joins", "continues", "repeats", "trims", "branches"]
"""How a call relates to an earlier one. `starts` and `joins` match none, and `joins` arrives with a history."""

_MAX_NEW_AFTER_TRIM = 100
_CONVINCING_RUN = 8

_encode = msgspec.json.Encoder(order="deterministic").encode


class Outline(NamedTuple):
    """A call with a number in place of each message, so that it is small to keep and quick to compare."""

    system: list[int]
    sent: list[int]
    answer: list[int]

    @classmethod
    def of(cls, messages: Sequence[Message], answer: Message) -> Self:
        hashes = [_hash_message(message) for message in messages]
        start = len(list(takewhile(lambda message: message.role == "system", messages)))
        return cls(hashes[:start], hashes[start:], [_hash_message(answer)] if answer.parts else [])


class Addition(NamedTuple):
    relation: Relation
    places: list[int]
    """The positions of the new messages in the request."""
    back: int | None = None
    """How many calls ago the related one was made."""
    dropped: int = 0
    """How many of that call's messages are no longer sent."""
    system_changed: bool = False


class _Match(NamedTuple):
    """How well an earlier call matches. The greatest explains the most, then is closest in kind and in time."""

    known: int
    whole: bool
    same_system: bool
    place: int
    relation: Relation


def find_addition(call: Outline, earlier: Sequence[Outline], messages: Sequence[Message]) -> Addition:
    """Find what `call`, whose messages are `messages`, adds to the `earlier` calls, which are oldest first."""
    matches = [_match(call, other, place) for place, other in enumerate(earlier)]
    best = max(matches, default=None)
    if best is None or not best.known:
        return _add_unrelated(call, earlier, messages)
    other, start = earlier[best.place], len(call.system)
    before = Counter(other.sent + other.answer)
    # A summary that stands for the trimmed messages is new too.
    places = [start + at for at, hashed in enumerate(call.sent) if at >= best.known or hashed not in before]
    dropped = (before - Counter(call.sent[: best.known])).total() if best.relation == "trims" else 0
    system = [] if best.same_system else list(range(start))
    return Addition(best.relation, system + places, len(earlier) - best.place, dropped, not best.same_system)


def _add_unrelated(call: Outline, earlier: Sequence[Outline], messages: Sequence[Message]) -> Addition:
    start = len(call.system)
    system = [] if any(other.system == call.system for other in earlier) else list(range(start))
    answers = [at for at, message in enumerate(messages[:-1]) if message.role == "assistant"]
    if earlier and answers:
        return Addition("joins", [*system, *range(answers[-1] + 1, len(messages))])
    return Addition("starts", [*system, *range(start, len(messages))])


def _match(call: Outline, other: Outline, place: int) -> _Match:
    history = other.sent + other.answer
    known = Prefix.similarity(call.sent, history)
    relation: Relation = "repeats" if call.sent == other.sent else "continues"
    if known < len(other.sent):
        end = _find_end(history, call.sent)
        known, relation = (end, "trims") if end > known else (known, "branches")
    return _Match(known, relation != "branches", call.system == other.system, place, relation)


def _find_end(history: list[int], sent: list[int]) -> int:
    """Where the last messages of `history` end in `sent`, or 0."""
    tail = history[-_CONVINCING_RUN:][::-1]
    ends = range(max(1, len(sent) - _MAX_NEW_AFTER_TRIM), len(sent) + 1)
    runs = [(Prefix.similarity(sent[max(0, end - _CONVINCING_RUN) : end][::-1], tail), end) for end in ends]
    run, end = max(runs, default=(0, 0))
    # One message alike, such as "OK", may be chance, unless it is all that was kept.
    return end if run > 1 or run == end else 0


def _hash_message(message: Message) -> int:
    """Hash a message without what applications change when they send it back: reasoning, ids and outer spaces."""
    calls = [(part.name, part.arguments) for part in message.parts if isinstance(part, ToolCall)]
    given = [part for part in message.parts if isinstance(part, Media | ToolResult)]
    return hash(_encode((message.role, message.text.strip(), calls, given)))

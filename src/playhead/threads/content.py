"""What each step of a thread adds, though its request holds the whole history again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
from rapidfuzz.distance import Prefix

from playhead.conversation import Answer, Media, Message, Other, Part, Refusal, Text, ToolCall, ToolResult
from playhead.store.store import Store
from playhead.threads.thread import Step, Thread
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import uses_stored_history

_CACHED_CALLS = 16


class ToolStep(msgspec.Struct, frozen=True):
    """A tool call, and its result if a later request held one."""

    call: ToolCall
    result: ToolResult | None = None
    result_step: int | None = None
    """The number of the step whose request holds the result."""


class StepContent(msgspec.Struct, frozen=True):
    """What a step was newly told, and what it answered."""

    step: Step
    messages: tuple[Message, ...]
    """The new messages, without the tool results that stand beside the previous step's calls."""
    answer: Answer
    tools: tuple[ToolStep, ...]
    system_changed: bool = False
    dropped: int = 0
    """How many messages of the history are no longer sent."""


class _Added(NamedTuple):
    messages: list[Message]
    system_changed: bool = False
    dropped: int = 0


def read_step(store: Store, thread: Thread, step: Step) -> StepContent:
    """What one step added. It reads at most three calls, however long the thread is."""
    return next(read_steps(store, thread, [step]))


def read_steps(store: Store, thread: Thread, steps: Iterable[Step] | None = None) -> Iterator[StepContent]:
    """What each of `steps` added; by default, every step of the thread. Neighbours share the work of reading."""

    @lru_cache(_CACHED_CALLS)
    def read(number: int) -> ParsedCall:
        return store.reading(thread.steps[number - 1].record.id)

    @lru_cache(_CACHED_CALLS)
    def added(number: int) -> _Added:
        step = thread.steps[number - 1]
        if step.parent is None or step.depth != thread.steps[step.parent - 1].depth:
            return _Added(list(read(number).conversation.messages))
        return _find_added(read(step.parent), read(number))

    def pair(step: Step) -> tuple[ToolStep, ...]:
        calls = [part for part in read(step.number).answer.parts if isinstance(part, ToolCall)]
        if not calls or not (following := thread.next_step(step)):
            return tuple(map(ToolStep, calls))
        results = pair_results(calls, added(following.number).messages)
        return tuple(
            ToolStep(call, result, result and following.number) for call, result in zip(calls, results, strict=True)
        )

    for step in thread.steps if steps is None else steps:
        messages, system_changed, dropped = added(step.number)
        if (parent := thread.parent(step)) and thread.next_step(parent) is step:
            messages = _without(messages, [tool.result for tool in pair(parent)])
        yield StepContent(step, tuple(messages), read(step.number).answer, pair(step), system_changed, dropped)


def pair_results(calls: Sequence[ToolCall], messages: Iterable[Message]) -> list[ToolResult | None]:
    """The result of each call among the messages: by its id, or by name and order where either has no id."""
    results = [part for message in messages for part in message.parts if isinstance(part, ToolResult)]
    paired: list[ToolResult | None] = []
    for call in calls:
        fits = (
            at
            for at, result in enumerate(results)
            if (result.call_id == call.id if result.call_id and call.id else result.name in (None, call.name))
        )
        at = next(fits, None)
        paired.append(None if at is None else results.pop(at))
    return paired


def _without(messages: Iterable[Message], parts: Iterable[Part | None]) -> list[Message]:
    shown = set(map(id, parts))
    rest = (Message(each.role, tuple(part for part in each.parts if id(part) not in shown)) for each in messages)
    return [message for message in rest if message.parts]


def _find_added(before: ParsedCall, call: ParsedCall) -> _Added:
    (old_system, old), (system, sent) = _split(before.conversation.messages), _split(call.conversation.messages)
    is_held = uses_stored_history(call.conversation)
    changed = list(map(_keys, system)) != list(map(_keys, old_system)) and bool(system or not is_held)
    # Nearly always the history is sent again as it was, and then it need not be looked into.
    same = len(old) if sent[: len(old)] == old else 0
    if is_held and len(sent) > same and not _keys(sent[same]) & _keys(Message("assistant", before.answer.parts)):
        return _Added([*(system if changed else ()), *sent], changed)
    history = [*old[same:], Message("assistant", before.answer.parts)]
    new, dropped = _subtract(sent[same:], history)
    lost = 0 if is_held else sum(at < len(history) - 1 for at in dropped)
    return _Added([*(system if changed else ()), *new], changed, lost)


def _subtract(sent: Sequence[Message], history: Sequence[Message]) -> tuple[list[Message], list[int]]:
    """The messages of `sent` without the parts that `history` has, and the places of its messages that are gone.

    Parts are compared, since applications split and merge messages when they send them back.
    """
    old = [(at, key) for at, each in enumerate(history) for part in each.parts if (key := _key(each, part))]
    new = [(part, key) for each in sent for part in each.parts if (key := _key(each, part))]
    old_keys, new_keys = [key for _, key in old], [key for _, key in new]
    known = Prefix.similarity(old_keys, new_keys)
    if known < len(old_keys):
        # What follows the last answer is new, even if the same words were sent before.
        answers = (at + 1 for at in reversed(range(len(new))) if new_keys[at][0] and new_keys[at] == old_keys[-1])
        known = next(answers, len(new))
    unused = Counter(old_keys)
    fresh = {id(part) for part, _ in new[known:]}
    for part, key in new[:known]:
        if unused[key]:
            unused[key] -= 1
        else:
            fresh.add(id(part))
    gone = set()
    for at, key in old:
        if unused[key]:
            unused[key] -= 1
            gone.add(at)
    kept = (Message(each.role, tuple(part for part in each.parts if id(part) in fresh)) for each in sent)
    return [message for message in kept if message.parts], sorted(gone)


def _split(messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
    start = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    return messages[:start], messages[start:]


def _keys(message: Message) -> set[tuple[bool, str]]:
    return {key for part in message.parts if (key := _key(message, part))}


def _key(message: Message, part: Part) -> tuple[bool, str] | None:
    """A part without what applications change when they send it back: reasoning, signatures and outer spaces."""
    is_answer = message.role == "assistant"
    match part:
        case Text(text) | Refusal(text):
            return (is_answer, text.strip()) if text.strip() else None
        case ToolCall():
            return True, repr((part.name, part.arguments))
        case ToolResult() | Media():
            return is_answer, repr(part)
        case Other() if not is_answer:
            return False, repr(part)
    return None

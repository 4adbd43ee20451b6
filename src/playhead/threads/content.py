"""What each step of a thread adds, though its request holds the whole history again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from rapidfuzz.distance import Prefix

from playhead.conversation import Answer, Media, Message, Other, Part, Refusal, Text, ToolCall, ToolResult
from playhead.spans import ToolSpan
from playhead.store.store import Store
from playhead.threads.history import load_history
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
    result_place: int | None = None
    """The index of its message in that request."""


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
    places: tuple[int, ...] = ()
    """The index in the request of each of `messages`."""


class _Added(NamedTuple):
    messages: dict[int, Message]
    """By their index in the request."""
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
            return _Added(dict(enumerate(read(number).conversation.messages)))
        return _find_added(read(step.parent), read(number))

    def pair(step: Step, new: dict[int, Message]) -> tuple[ToolStep, ...]:
        calls = [part for part in read(step.number).answer.parts if isinstance(part, ToolCall)]
        places = {id(part): place for place, message in new.items() for part in message.parts}
        following = thread.next_step(step)
        return tuple(
            ToolStep(call, result, following.number, places[id(result)]) if result and following else ToolStep(call)
            for call, result in zip(calls, pair_results(calls, new.values()), strict=True)
        )

    for step in thread.steps if steps is None else steps:
        new, system_changed, dropped = added(step.number)
        if (parent := thread.parent(step)) and thread.next_step(parent) is step:
            shown = {id(tool.result) for tool in pair(parent, new)}
            new = _keep(new.items(), {id(part) for each in new.values() for part in each.parts} - shown)
        answer, following = read(step.number).answer, thread.next_step(step)
        has_calls = any(isinstance(part, ToolCall) for part in answer.parts)
        tools = pair(step, added(following.number).messages if following and has_calls else {})
        yield StepContent(step, tuple(new.values()), answer, tools, system_changed, dropped, tuple(new))


def read_spans(store: Store, steps: Sequence[Step]) -> dict[str | None, list[ToolSpan]]:
    """The spans that followed each step, by the id of its record. Any other id has none."""
    spans = defaultdict(list)
    for span in store.spans([step.record.id for step in steps]):
        spans[span.record].append(span)
    return spans


def find_missing_history(store: Store, step: Step) -> str | None:
    """Why the history before a step cannot be shown. A step with a parent has it above."""
    return None if step.parent else load_history(store, step.record.id).missing


def thread_json(store: Store, thread: Thread) -> dict[str, Any]:
    """What `show --json` gives for a thread."""
    spans = read_spans(store, thread.steps)
    steps = [
        msgspec.structs.asdict(step := content.step)
        | {
            "record": step.record.id,
            "is_final": step in thread.finals,
            "summary": step.record.to_dict(summary=True),
            "messages": content.messages,
            "dropped": content.dropped,
            "missing_history": find_missing_history(store, step),
            "answer": content.answer.as_response(),
            "tools": [{"call": each.call, "result": each.result} for each in content.tools],
            "spans": spans[step.record.id],
        }
        for content in read_steps(store, thread)
    ]
    totals = {name: getattr(thread, name) for name in ("started_at", "duration_ms", "cost_usd", "unpriced", "errors")}
    return {"thread": thread.ref, "final": thread.final.record.id, **totals, "steps": steps}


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


def _keep(messages: Iterable[tuple[int, Message]], part_ids: set[int]) -> dict[int, Message]:
    kept = ((at, each.role, tuple(part for part in each.parts if id(part) in part_ids)) for at, each in messages)
    return {at: Message(role, parts) for at, role, parts in kept if parts}


def _find_added(before: ParsedCall, call: ParsedCall) -> _Added:
    (old_system, old), (system, sent) = _split(before.conversation.messages), _split(call.conversation.messages)
    is_held, answer = uses_stored_history(call.conversation), Message("assistant", before.answer.parts)
    changed = list(map(_keys, system)) != list(map(_keys, old_system)) and bool(system or not is_held)
    new = dict(enumerate(system)) if changed else {}
    if is_held and not any(_keys(message) & _keys(answer) for message in sent):
        return _Added(new | dict(enumerate(sent, len(system))), changed)
    # Nearly always the history is sent again as it was, and then it need not be looked into.
    same = len(old) if sent[: len(old)] == old else 0
    history = [*old[same:], answer]
    fresh, gone = _subtract(sent[same:], history)
    dropped = 0 if is_held else len(gone - {len(history) - 1})
    return _Added(new | _keep(enumerate(sent[same:], len(system) + same), fresh), changed, dropped)


def _subtract(sent: Sequence[Message], history: Sequence[Message]) -> tuple[set[int], set[int]]:
    """The identities of the parts of `sent` that `history` lacks, and the places of its messages that are gone.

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
    return fresh, gone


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

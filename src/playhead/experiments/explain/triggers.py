"""What the records say about a trigger: the step that brought it in, and the other calls that hold it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache

from msgspec.structs import replace

from playhead.conversation import Message, Part, Text, ToolCall, ToolResult
from playhead.errors import FilterError
from playhead.experiments.explain.passages import Passage
from playhead.experiments.explain.results import Trigger
from playhead.filters import Filter, Term
from playhead.store.store import Store
from playhead.text import counted, safe
from playhead.threads.history import HistoryReader, whole_call
from playhead.wire.json_values import arguments_text, unescape_json
from playhead.wire.parse import ParsedCall, read_answer_text, read_arguments

_RECENT_DAYS = 7
_MOMENT = "%Y-%m-%dT%H:%M:%S.%fZ"
_LONGEST_PHRASE = 300
_MOST_STEPS = 50
_MOST_LOOKED_UP = 12
_SHORTEST_OUTPUT = 12
"""A shorter text may be in an earlier answer by chance."""


def describe_triggers(passages: Sequence[Passage], subject: ParsedCall, store: Store) -> tuple[Trigger, ...]:
    """A trigger for each passage. A text that is repeated makes only one."""
    if not passages:  # Most rounds have none, and a long history is slow to rebuild.
        return ()
    subject = whole_call(store, subject)
    places = defaultdict[object, list[Passage]](list)
    for passage in passages:
        places[passage if passage.kind == "media" else passage.text].append(passage)
    steps, triggers = cache(lambda: list(_list_steps(subject, store))), list[Trigger]()
    for first, *others in places.values():
        where = f"{first.where} (and in {counted(len(others), 'other place')})" if others else first.where
        trigger = Trigger(
            text=first.text, where=where, kind=first.kind, is_missing=first.is_missing, media_index=first.media_index
        )
        if not (first.is_missing or first.kind == "media") and len(triggers) < _MOST_LOOKED_UP:
            step = _find_step(unescape_json(first.text), subject.conversation.messages, steps)
            trigger = _with_other_calls(replace(trigger, record=step), subject, store)
        triggers.append(trigger)
    return tuple(triggers)


def _with_other_calls(trigger: Trigger, subject: ParsedCall, store: Store) -> Trigger:
    if phrase := _find_phrase(trigger.text, subject, store):
        until = datetime.now(UTC)
        since = until - timedelta(days=_RECENT_DAYS)
        others = f"{phrase} since:{since:{_MOMENT}} until:{until:{_MOMENT}} not:id:{subject.record.id}"
        recent = f"{phrase} since:{_RECENT_DAYS}d"
        return replace(trigger, filter=recent, other_calls=store.count(others), other_calls_filter=others)
    return trigger


def _find_phrase(text: str, subject: ParsedCall, store: Store) -> str | None:
    """The text as a phrase of a filter, if a search for it finds the subject. Not all of a request is indexed."""
    words = " ".join("".join(each if safe(each) == each else " " for each in unescape_json(text)).split())
    if len(words) > _LONGEST_PHRASE:
        words = words[:_LONGEST_PHRASE].rsplit(" ", 1)[0]
    phrase = '"{}"'.format(" ".join(re.sub(r'["*]', " ", words).split()))
    try:
        return phrase if store.count(f"{phrase} id:{subject.record.id}") else None
    except FilterError:
        return None


def _find_step(text: str, messages: Sequence[Message], steps: Callable[[], list[ParsedCall]]) -> str | None:
    """The earlier step that wrote the text, or else asked for the tool's result with it, or else first sent it."""
    holders = [message for message in messages if holds(message.parts, text)]
    if not holders or holders[0].role == "system":
        return None
    results = (part for part in holders[0].parts if isinstance(part, ToolResult) and holds(part.parts, text))
    asked = {part.call_id for part in results} - {None}
    wrote = called = sent = None
    for step in steps():
        if any(holds(message.parts, text) for message in step.conversation.messages):
            sent = step.record.id if _continues(messages, step) else sent
            continue
        said = "\n".join([read_answer_text(step.answer), *read_arguments(step.answer)])
        if len(text) >= _SHORTEST_OUTPUT and text in said:
            wrote = wrote or step.record.id
        calls = {part.id for part in step.answer.parts if isinstance(part, ToolCall)}
        is_just_before = len(_drop_system(step.conversation.messages)) + 1 == _drop_system(messages).index(holders[0])
        if calls and _continues(messages, step) and (calls & asked or (is_just_before and holders[0].role == "tool")):
            called = called or step.record.id
    return wrote or called or sent


def _list_steps(subject: ParsedCall, store: Store) -> Iterator[ParsedCall]:
    """The earlier calls of the subject's trace or session, and of its conversation. Each kind is newest first."""
    record = subject.record
    labels = [
        Term(field, "=", name) for field, name in (("trace", record.trace_id), ("session", record.session)) if name
    ]
    seen, histories = set[str](), HistoryReader(store)
    for terms in [*((label,) for label in labels), ()]:
        for each in store.find(Filter(terms), limit=_MOST_STEPS, summary=True, before=record.id):
            if each.id not in seen and each.user == record.user:
                seen.add(each.id)
                step, _ = histories.read_whole(store.reading(each.id))
                if terms or _continues(subject.conversation.messages, step):
                    yield step


def _continues(messages: Sequence[Message], step: ParsedCall) -> bool:
    """Whether a conversation goes on from an earlier call's messages and its answer."""
    own, earlier = _drop_system(messages), _drop_system(step.conversation.messages)
    if not (0 < len(earlier) < len(own) and list(map(_outline, own[: len(earlier)])) == list(map(_outline, earlier))):
        return False
    return _outline(own[len(earlier)]) == _outline(Message("assistant", step.answer.parts))


def _outline(message: Message) -> object:
    """What stays the same in a message when an application sends it again."""
    calls = [(part.name, part.arguments) for part in message.parts if isinstance(part, ToolCall)]
    return message.role, "".join(_list_texts(message.parts, with_calls=False)).strip(), calls


def _drop_system(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role != "system"]


def holds(parts: Sequence[Part], text: str) -> bool:
    return any(text in unescape_json(each) for each in _list_texts(parts, with_calls=True))


def _list_texts(parts: Sequence[Part], *, with_calls: bool) -> Iterator[str]:
    for part in parts:
        if isinstance(part, Text):
            yield part.text
        elif isinstance(part, ToolResult):
            yield from _list_texts(part.parts, with_calls=with_calls)
        elif isinstance(part, ToolCall) and with_calls:
            yield arguments_text(part.arguments)

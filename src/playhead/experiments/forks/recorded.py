"""A recorded run as a fork needs it: each step's whole request, its tool calls, and their results."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from playhead.conversation import Answer, Message, Text, ToolCall, ToolResult, text_of
from playhead.exchange import Exchange
from playhead.experiments.forks.spec import Unknowable
from playhead.links import NESTED, REPEATING
from playhead.record import ToolUse
from playhead.threads.content import pair_results
from playhead.threads.history import CallSource, History, HistoryReader
from playhead.threads.thread import Step, Thread
from playhead.wire import APIS, WireApi
from playhead.wire.json_values import Object, arguments_text, identity, parse_object
from playhead.wire.parse import ParsedCall, read_exchange
from playhead.wire.turns import list_items, read_item, readdress, split_results, write_result

_CACHED_REQUESTS = 64
_NAMES_AN_ANSWER = re.compile("final|answer", re.IGNORECASE)


class Result(NamedTuple):
    """A tool's result. `record` is the call whose request held it, and `native` is its JSON there."""

    text: str
    record: str | None = None
    api: WireApi | None = None
    native: Object | None = None
    has_media: bool = False

    @property
    def identity(self) -> Hashable:
        """Equal for results that tell the model the same."""
        blank = ToolCall(name="", arguments={})
        if self.has_media or (self.native and self.native.get("is_error")):
            return identity(readdress(self.native or {}, blank))
        return self.text

    def write(self, api: WireApi, call: ToolCall) -> Object:
        if self.native and api is self.api:
            return readdress(self.native, call)
        if self.has_media:
            raise Unknowable(f"The result of {call.name} holds media, and was recorded in another API.")
        return write_result(api, call, self.text)


class Place(NamedTuple):
    """An answer is the items from `start` to `middle` of a history, and its results go on to `end`."""

    start: int
    middle: int
    end: int


class Request:
    """A request's history, in which earlier answers and their results can be found."""

    def __init__(self, api: WireApi, body: Object) -> None:
        self.api, self.body, self.items = api, body, list_items(api, body)
        self.messages = [read_item(api, item) for item in self.items]

    @cached_property
    def places(self) -> dict[Hashable, list[Place]]:
        """Where each answer stands, by what it does."""
        places, start, count = defaultdict(list), 0, len(self.messages)
        while start < count:
            middle = next((at for at in range(start, count) if self.messages[at].role != "assistant"), count)
            end = next((at for at in range(middle, count) if not holds_result(self.messages[at])), count)
            if middle > start:
                place = Place(start, middle, end)
                places[action_of(self.answer_at(place))].append(place)
            start = max(end, start + 1)
        return dict(places)

    def answer_at(self, place: Place) -> Answer:
        return Answer(parts=tuple(part for each in self.messages[place.start : place.middle] for part in each.parts))

    def find(self, answer: Answer, expected_at: int) -> Place | None:
        """Where an answer stands. `expected_at` is where it would be if the history had only grown since."""
        found = self.places.get(action_of(answer), []) if answer.parts else []
        if ids := _list_ids(answer):
            # Another step may have made the same calls, and a program may give calls ids of its own.
            same = [place for place in found if _list_ids(self.answer_at(place)) == ids]
            found = same or [place for place in found if place.start == expected_at]
        found = [place for place in found if place.start == expected_at] or found
        if len(found) > 1:
            raise Unknowable("The history was rearranged, and holds the same answer in several places.")
        return found[0] if found else None

    def read_results(self, place: Place, calls: Sequence[ToolCall], record: str | None) -> list[Result | None]:
        """The result of each of `calls`, which the answer at `place` made, perhaps under other ids."""
        held = [each for item in self.items[place.middle : place.end] for each in split_results(self.api, item)[0]]
        natives, own = {id(part): native for part, native in held}, calls_of(self.answer_at(place))
        by_key = defaultdict[Hashable, list[Result | None]](list)
        for call, part in zip(own, pair_results(own, [Message("tool", tuple(each for each, _ in held))]), strict=True):
            has_media = part is not None and not all(isinstance(each, Text) for each in part.parts)
            by_key[key_of(call)].append(
                Result(text_of(part.parts), record, self.api, natives[id(part)], has_media) if part else None
            )
        return [by_key[key_of(call)].pop(0) for call in calls]


class RecordedRun:
    """Reads a thread's calls as they are asked for. `steps` are those that led to its final answer."""

    def __init__(self, store: CallSource, thread: Thread, cached: int = _CACHED_REQUESTS) -> None:
        self.store, self.thread, self.steps = store, thread, thread.branch()
        self._reader = HistoryReader(store)
        self._answers: dict[int, Answer] = {}
        self._lengths: dict[int, int] = {}
        self._texts: dict[int, set[str]] = {}
        self._results: dict[int, list[Result | None]] = {}
        self._history = lru_cache(cached)(self._read_history)
        self._call = lru_cache(cached)(self._read_call)
        self._request = lru_cache(cached)(self._read_request)

    def steps_from(self, start: int) -> list[Step]:
        """The steps that a fork from this number goes through, if it goes as the recorded run did."""
        used = {step.number for step in self.steps}
        return [each for each in self.thread.steps[start - 1 :] if each.number in used or each.depth]

    def exchange(self, step: Step) -> Exchange:
        """With any history that the provider holds written out."""
        return self.history(step).exchange

    def history(self, step: Step) -> History:
        return self._history(step.number)

    def call(self, step: Step) -> ParsedCall:
        return self._call(step.number)

    def request(self, step: Step) -> Request:
        return self._request(step.number)

    def answer(self, step: Step) -> Answer:
        if step.number not in self._answers:
            reply = self.store.response(step.record.id)
            self._answers[step.number] = APIS[step.record.api].read_response(reply, step.record.status or 200)
        return self._answers[step.number]

    def calls(self, step: Step) -> list[ToolCall]:
        return calls_of(self.answer(step))

    def repeats(self, step: Step, answer: Answer) -> bool:
        """Whether an answer makes the step's own tool calls, or, with none, has its text."""
        return action_of(answer) == action_of(self.answer(step))

    def is_answer(self, step: Step, answer: Answer) -> bool:
        """Whether it ends its agent's turn: it calls no tool, or the one that takes the answer."""
        calls = calls_of(answer)
        return not calls or any(call.name in self.answer_tools for call in calls)

    def find(self, step: Step, later: Request) -> Place | None:
        """Where a step's answer stands in a later request."""
        if step.number not in self._lengths:
            self._lengths[step.number] = len(self.request(step).items)
        return later.find(self.answer(step), self._lengths[step.number])

    def texts(self, step: Step) -> set[str]:
        """The texts of a step's request, apart from tool calls and results."""
        if step.number not in self._texts:
            messages = self.call(step).conversation.messages
            parts = (part for message in messages for part in message.parts)
            self._texts[step.number] = {sys.intern(part.text) for part in parts if isinstance(part, Text)}
        return self._texts[step.number]

    def results(self, step: Step) -> list[Result | None]:
        """The result of each of a step's calls, or None where no stored request holds it as such."""
        if step.number not in self._results:
            self._results[step.number] = self._read_results(step)
        return self._results[step.number]

    @cached_property
    def made(self) -> dict[Hashable, list[tuple[Step, int]]]:
        """For a tool and its arguments, each step that made the call, with its index among that step's calls."""
        made = defaultdict[Hashable, list[tuple[Step, int]]](list)
        for step in self.thread.steps:
            for index, call in enumerate(self.calls(step)):
                made[key_of(call)].append((step, index))
        return dict(made)

    @cached_property
    def tool_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(call.name for step in self.thread.steps for call in self.calls(step)))

    @cached_property
    def answer_tools(self) -> set[str]:
        """The tools with which agents ended. One that an agent elsewhere went on after is an ordinary tool."""
        ends = [step for step in self.steps if not self.next_step(step)]
        names = {call.name for step in ends for call in self.calls(step)}
        for step in self.thread.steps:
            following = self.next_step(step)
            used = names.intersection(call.name for call in self.calls(step))
            if used and following and following.kind != "handoff":
                # A program may refuse an answer, and let the agent try again.
                is_retried = all(map(_NAMES_AN_ANSWER.search, used))
                if not (is_retried or self.call(following).conversation.messages[-1].is_from_user):
                    names -= used
        return names

    def next_step(self, step: Step) -> Step | None:
        """The same agent's next step, or that of the one it handed off to, though a summary may stand between."""
        if (following := self.thread.next_step(step)) is None:
            summaries = (self.line_from(each)[-1] for each in self.thread.children(step) if each.kind == "summary")
            following = next(filter(None, map(self.thread.next_step, summaries)), None)
        return following if following and following.depth == step.depth else None

    def handoffs(self, step: Step) -> list[ToolCall]:
        """The calls with which a step passed the run to another agent."""
        following = self.next_step(step)
        if not (following and following.kind == "handoff"):
            return []
        return [call for call in self.calls(step) if call.name not in self._ordinary_tools] or self.calls(step)

    def line_to(self, last: Step) -> list[Step]:
        """The steps of one agent, and of those that handed off to it, without attempts that were made again."""
        line, is_used = [], True
        for step in reversed(self.thread.path_to(last)):
            if step.depth > last.depth:
                continue
            line += [step] * is_used
            if step.kind in NESTED:
                break
            is_used = step.kind not in REPEATING
        return line[::-1]

    def line_from(self, first: Step) -> list[Step]:
        last = first
        while later := [each for each in self.thread.children(last) if each.depth == first.depth]:
            last = later[-1]
        return self.line_to(last)

    def subagents(self, step: Step, index: int) -> list[list[Step]]:
        """The lines of steps that one of a step's tool calls ran."""
        calls = self.calls(step)
        firsts = [each for each in self.thread.children(step) if each.kind == "subagent"]
        named = [each for each in firsts if each.via == calls[index].name]
        namesakes = [at for at, call in enumerate(calls) if call.name == calls[index].name]
        if named and len(namesakes) > 1:
            if len(named) != len(namesakes):
                raise Unknowable(f"It is not known which call of step {step.number} started which sub-agent.")
            named = [named[namesakes.index(index)]]
        own = [each for each in firsts if each.via == calls[index].id or (not each.via and len(calls) == 1)]
        return list(map(self.line_from, own or named))

    @cached_property
    def _ordinary_tools(self) -> set[str]:
        steps = [step for step in self.thread.steps if (each := self.next_step(step)) and each.kind != "handoff"]
        return {call.name for step in steps for call in self.calls(step)}

    def _read_history(self, number: int) -> History:
        return self._reader.load(self.store.exchange(self.thread.steps[number - 1].record.id))

    def _read_call(self, number: int) -> ParsedCall:
        step = self.thread.steps[number - 1]
        return read_exchange(self.exchange(step))._replace(record=self.store.get(step.record.id))

    def _read_request(self, number: int) -> Request:
        exchange = self.exchange(self.thread.steps[number - 1])
        return Request(APIS[exchange.api], parse_object(exchange.request) or {})

    def _read_results(self, step: Step) -> list[Result | None]:
        calls = self.calls(step)
        results: list[Result | None] = [None] * len(calls)
        for later in self._list_readers(step) if calls else ():
            if place := self.find(step, self.request(later)):
                results = self.request(later).read_results(place, calls, later.record.id)
                break
        return results

    def _list_readers(self, step: Step) -> Iterator[Step]:
        yield from filter(None, [self.next_step(step)])
        yield from (child for child in self.thread.children(step) if child.kind in NESTED)


def calls_of(answer: Answer) -> list[ToolCall]:
    return [part for part in answer.parts if isinstance(part, ToolCall)]


def key_of(call: ToolCall | ToolUse) -> tuple[str, str]:
    """Equal for calls of one tool with the same arguments, however they are spelled."""
    plain = json.loads(
        json.dumps(call.arguments), parse_float=lambda text: int(n) if (n := float(text)) % 1 == 0 else n
    )
    return call.name, json.dumps(plain, sort_keys=True)


def action_of(answer: Answer) -> Hashable:
    return tuple(sorted(map(key_of, calls_of(answer)))) or answer.text.strip()


def said_in(answer: Answer) -> str:
    """What a program takes for the answer: the arguments of its last call, or else its text."""
    calls = calls_of(answer)
    return arguments_text(calls[-1].arguments) if calls else answer.text


def holds_result(message: Message) -> bool:
    return ToolResult in map(type, message.parts)


def _list_ids(answer: Answer) -> set[str]:
    return {call.id for call in calls_of(answer) if call.id}

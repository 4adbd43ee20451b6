"""A fork with no program. The recorded run shows what the program does with an answer, and the fork does the same.

Each live request is the recorded one of the same place, rewritten. An agent may take more steps than it did, or fewer,
until it hands off or answers. Where the recording cannot show what comes next, the fork is unknown.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from playhead.conversation import Answer, ToolCall
from playhead.experiments.forks.quotes import find_quotes, list_texts, pair_fields
from playhead.experiments.forks.recorded import RecordedRun, Result, calls_of, key_of, said_in
from playhead.experiments.forks.rewriting import (
    Turn,
    append,
    describe_missing,
    rewrite,
    subagent_result,
    turn_of,
    whole_exchange,
)
from playhead.experiments.forks.spec import ForkSpec, Unknowable
from playhead.experiments.forks.tool_results import ResultFinder, Source
from playhead.experiments.runner import Trial
from playhead.threads.thread import Step
from playhead.wire import APIS
from playhead.wire.failures import describe_failure
from playhead.wire.json_values import Object, dump, parse
from playhead.wire.parse import ParsedCall
from playhead.wire.turns import list_items, read_item

Send = Callable[[RecordedRun, Step, bytes | None, Iterable[str]], Awaitable[Trial]]
"""Sends a step's request, or another body in its place, which holds text of the given records."""
_Swaps = dict[int, Sequence[Turn]]

_NAMES_ITS_TARGET = re.compile(r"(transfer|hand_?off|delegate)_?(back_?)?to", re.IGNORECASE)
_MOST_LABEL_WORDS = 3
_SPARE_STEPS = 10


def most_live_steps(recorded: int) -> int:
    """A fork that is longer than this is given up."""
    return 2 * recorded + _SPARE_STEPS


class Walk:
    """One fork. `live` holds its calls, and `answers` every answer that was not played back."""

    def __init__(self, run: RecordedRun, finder: ResultFinder, spec: ForkSpec, send: Send) -> None:
        self._run, self._finder, self._spec, self._send = run, finder, spec, send
        self.live: list[str] = []
        self.answers: list[ParsedCall] = []
        self.borrowed: list[str] = []
        self._sources: dict[str, None] = {}
        self._used: set[tuple[int, int]] = set()
        self._unused = {*spec.answers, *spec.results}
        self._first_changed = min([spec.start, *spec.answers, *(number for number, _ in spec.results)])
        self._steps_left = most_live_steps(sum(step.number >= spec.start for step in run.thread.steps))
        self._inputs: dict[int | None, list[list[Step]]] = {}
        for step in run.steps:
            if step.consumed_by and step.depth and (line := run.line_to(step))[0].kind != "subagent":
                self._inputs.setdefault(step.consumed_by, []).append(line)

    async def finish(self) -> Turn:
        """The fork's final answer. Raises `Unknowable`."""
        run, swaps = self._run, _Swaps()
        main = run.line_to(run.thread.final)
        await self._run_other_threads(main, swaps)
        final = await self._run_line(main, swaps)
        await self._run_guardrails(swaps)
        if self._unused:
            raise Unknowable("The fork never came to the answer or the result that was to be replaced.")
        return final or turn_of(run, main[-1])

    async def _run_line(
        self, line: Sequence[Step], swaps: _Swaps, task: Mapping[str, str] | None = None
    ) -> Turn | None:
        """The line's last answer, or None if that is the recorded one. With a new `task`, no step is played back."""
        at = fed = 0
        last: Turn | None = None
        while at < len(line):
            for each in line[fed : at + 1]:
                for source in self._inputs.get(each.number, ()):
                    if turn := await self._run_line(source, dict(swaps), None if task is None else {}):
                        swaps[source[-1].number] = [turn]
            fed = at + 1
            if task is None and self._spec.is_played(line[at]):
                await self._play(line[at], swaps)
                at, last = at + 1, None
            else:
                at, last = await self._go_live(line, at, swaps, task)
        return last

    async def _play(self, step: Step, swaps: _Swaps) -> None:
        """Keep a step's answer, and take up any result of it that has changed."""
        run = self._run
        has_subagent = any(child.kind == "subagent" for child in run.thread.children(step))
        if not (has_subagent or any(number == step.number for number, _ in self._spec.results)):
            return
        sources = [Source(run, step, at) for at in range(len(run.calls(step)))]
        results = [await self._take(source, run.calls(step)[source.at], swaps) for source in sources]
        if results != run.results(step):
            swaps[step.number] = [turn_of(run, step)._replace(results=results)]

    async def _go_live(
        self, line: Sequence[Step], at: int, swaps: _Swaps, task: Mapping[str, str] | None
    ) -> tuple[int, Turn]:
        """Do the work of one recorded step. Gives the place in the line to go on from, and the last turn."""
        run, step = self._run, line[at]
        end = next((to for to in range(at, len(line) - 1) if self._ends_stage(line[to])), len(line) - 1)
        given = self._spec.answers.get(step.number) if task is None else None
        body = None if given is not None or not (swaps or task) else rewrite(run, step, swaps, task or {})
        turns: list[Turn] = []
        while True:
            if given is not None and not turns:
                self._unused.discard(step.number)
                turn = self._note(turn_of(run, step, given), step)
            else:
                turn = await self._ask(run, step, body)
            if run.is_answer(step, turn.answer):
                return self._end_turn(line, at, end, [*turns, turn], swaps)
            sources = [self._find_source(call, step, line[end]) for call in calls_of(turn.answer)]
            pairs = list(zip(sources, calls_of(turn.answer), strict=True))
            turns.append(turn := turn._replace(results=[await self._take(*pair, swaps) for pair in pairs]))
            handoffs = [each for each in sources if isinstance(each, Source) and each.hands_off]
            if len(handoffs) > 1:
                raise Unknowable("The model handed off to several agents at once.")
            if handoffs and handoffs[0].step is line[end]:
                swaps |= {each.number: [] for each in line[at:end]} | {line[end].number: turns}
                return end + 1, turn
            if not handoffs and at < end:
                swaps[step.number] = turns
                return at + 1, turn
            whole_exchange(run, step)
            body = append(APIS[step.record.api], body or rewrite(run, step, swaps, task or {}), turn)
            if handoffs:
                turn = await self._hand_over(handoffs[0], step, body, swaps)
                return self._end_turn(line, at, None, [*turns, turn], swaps)

    def _ends_stage(self, step: Step) -> bool:
        return bool(self._run.handoffs(step)) or self._run.is_answer(step, self._run.answer(step))

    def _end_turn(
        self, line: Sequence[Step], at: int, end: int | None, turns: list[Turn], swaps: _Swaps
    ) -> tuple[int, Turn]:
        """An agent has answered. `end` is where the same agent ended in the recording, if it was in it."""
        run, turn = self._run, turns[-1]
        ends = (to for to in range(at, len(line) - 1) if run.is_answer(line[to], run.answer(line[to])))
        to = next(ends, len(line) - 1)
        recorded = run.answer(line[to])
        if to < len(line) - 1:
            if to != end or _list_names(recorded) != _list_names(turn.answer):
                raise Unknowable(f"The fork answered in another way than step {line[to].number}, which has a sequel.")
            if line[to + 1].kind == "handoff" and not _decides_alike(recorded, turn.answer):
                raise Unknowable(f"The answer of step {line[to].number} may choose the next agent, and it has changed.")
            turns[-1] = turn._replace(results=run.results(line[to]))
        swaps |= {each.number: [] for each in line[at:to]} | {line[to].number: turns}
        return to + 1, turn

    async def _hand_over(self, source: Source, step: Step, body: Object, swaps: _Swaps) -> Turn:
        """Go on with the agent that a hand-off led to elsewhere, if that agent was given the history as it was."""
        other, api = source.run, APIS[step.record.api]
        agent = other.next_step(source.step)
        assert agent
        whole_exchange(other, agent)
        before, after = other.request(source.step), other.request(agent)
        old, new = ([each for each in side.messages if each.role != "system"] for side in (before, after))
        if after.api is not api or new[: len(old)] != old or not other.find(source.step, after):
            raise Unknowable("The model handed off to an agent whose history only the program can write.")
        system = [item for item, message in zip(after.items, after.messages, strict=True) if message.role == "system"]
        history = [item for item in list_items(api, body) if read_item(api, item).role != "system"]
        body = after.body | {api.history_key: system + history}
        while not other.is_answer(agent, (turn := await self._ask(other, agent, body)).answer):
            pairs = [(self._find_source(call, step, None), call) for call in calls_of(turn.answer)]
            turn = turn._replace(results=[await self._take(*pair, swaps) for pair in pairs])
            body = append(api, body, turn)
            for each, _ in pairs:
                if isinstance(each, Source) and each.hands_off:
                    return await self._hand_over(each, step, body, swaps)
        return turn

    def _find_source(self, call: ToolCall, step: Step, stage_end: Step | None) -> Source | Result:
        """The recorded call that stands for a live one, or its result in a run of the program."""
        run, finder = self._run, self._finder
        for own in run.handoffs(stage_end) if stage_end else ():
            if key_of(own) == key_of(call) or (own.name == call.name and _NAMES_ITS_TARGET.match(call.name)):
                assert stage_end
                return Source(run, stage_end, run.calls(stage_end).index(own))
        source = finder.find_own(call, min(self._first_changed, step.number), self._used)
        if source and (source.result or source.step is step):
            self._used.add((source.step.number, source.at))
            return source
        for each in sorted(run.thread.steps, key=lambda each: (each is not step, each.number < step.number)):
            for at, own in enumerate(run.calls(each)):
                if own.name == call.name and run.subagents(each, at):
                    return Source(run, each, at)
        if found := finder.find_seen(call) or finder.borrow(call):
            return found
        raise Unknowable(describe_missing(call), "tool_not_recorded")

    async def _take(self, source: Source | Result, call: ToolCall, swaps: _Swaps) -> Result | None:
        """The result of a call. A sub-agent behind it runs, as far as it is live."""
        if isinstance(source, Result):
            return source
        result, place = source.result, (source.step.number, source.at)
        if result and result.record:
            self._sources[result.record] = None
        if source.run is not self._run:
            assert result
            self.borrowed += [result.record] if result.record and result.record not in self.borrowed else []
            return result
        recorded = self._run.calls(source.step)[source.at]
        if place in self._spec.results and key_of(call) == key_of(recorded):
            self._unused.discard(place)
            return Result(self._spec.results[place])
        swaps = dict(swaps)
        for line in self._run.subagents(source.step, source.at):
            task = None if key_of(call) == key_of(recorded) else self._find_task(line[0], recorded, call)
            if turn := await self._run_line(line, swaps, task):
                result = subagent_result(self._run, line[-1], result, turn.answer)
        return result

    def _find_task(self, first: Step, old: ToolCall, new: ToolCall) -> dict[str, str]:
        texts = list(self._run.texts(first))
        found = find_quotes(texts, dump(old.arguments).decode(), dump(new.arguments).decode())
        if not found:
            raise Unknowable(f"Only the program knows how {new.name[:100]} makes a task of these arguments.")
        return found

    async def _run_other_threads(self, main: Sequence[Step], swaps: _Swaps) -> None:
        """In a session or a trace, the work that no link joins to the final answer."""
        run = self._run
        root = run.thread.path_to(main[0])[0]
        for first in run.thread.steps[: main[-1].number]:
            if first.parent or first.depth or first is root:
                continue
            line = run.line_from(first)
            if not (turn := await self._run_line(line, dict(swaps))):
                continue
            swaps[line[-1].number] = [turn]
            old, new = said_in(run.answer(line[-1])), said_in(turn.answer)
            later = (step for step in run.thread.steps[line[-1].number : main[-1].number])
            if old != new and not any(find_quotes(run.texts(step), old, new) for step in later):
                raise Unknowable(f"Only the program knows what becomes of the answer of step {line[-1].number}.")

    async def _run_guardrails(self, swaps: _Swaps) -> None:
        run = self._run
        used = {None, *(step.number for step in run.steps)}
        for first in run.thread.steps:
            if first.kind == "guardrail" and first.parent in used and not first.consumed_by:
                line = run.line_from(first)
                turn = await self._run_line(line, dict(swaps))
                if turn and not _decides_alike(run.answer(line[-1]), turn.answer, is_verdict=True):
                    raise Unknowable(f"The guardrail at step {first.number} decided otherwise than in the recording.")

    async def _ask(self, run: RecordedRun, step: Step, body: Object | None) -> Turn:
        if not self._steps_left:
            raise Unknowable(f"The fork was given up after {len(self.live):,} calls with no answer.", "too_long")
        self._steps_left -= 1
        trial = await self._send(run, step, None if body is None else dump(body), self._sources)
        self.live.append(trial.exchange.id)
        return self._note(turn_of(run, step, trial), step)

    def _note(self, turn: Turn, step: Step) -> Turn:
        record = turn.parsed.record
        if record.outcome != "ok":
            raise Unknowable(f"The call for step {step.number} failed: {describe_failure(record)}.", "step_failed")
        self._sources[record.id] = None
        self.answers.append(turn.parsed)
        return turn


def _list_names(answer: Answer) -> list[str]:
    return [call.name for call in calls_of(answer)]


def _decides_alike(old: Answer, new: Answer, *, is_verdict: bool = False) -> bool:
    """Whether two answers differ only in prose, on which a program does not branch. A verdict has its word first."""
    before, after = (parse(text, default=text) for text in (said_in(old), said_in(new)))
    if isinstance(before, str) and isinstance(after, str):
        words: list[Any] = [re.findall(r"\w+", each.casefold()) for each in (before, after)]
        if is_verdict:
            return words[0] == words[1] or (words[0][:1] == words[1][:1] and words[0][:1] in (["yes"], ["no"]))
        return words[0] == words[1] or min(map(len, words)) > _MOST_LABEL_WORDS
    pairs = pair_fields(before, after)
    return pairs is not None and all(
        len(text.split()) > _MOST_LABEL_WORDS for text in list_texts(list(map(list, pairs)))
    )

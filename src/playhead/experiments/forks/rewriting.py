"""Write the request that a program would have sent at a recorded step, had earlier steps gone another way."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from playhead.conversation import Answer, Text, ToolCall
from playhead.exchange import Exchange
from playhead.experiments.forks.quotes import DISTINCT, find_quotes, is_quoted, list_texts, replace_quotes
from playhead.experiments.forks.recorded import (
    Place,
    RecordedRun,
    Request,
    Result,
    calls_of,
    holds_result,
    key_of,
    said_in,
)
from playhead.experiments.forks.spec import Unknowable
from playhead.experiments.runner import Trial
from playhead.threads.thread import Step
from playhead.wire import APIS, WireApi
from playhead.wire.json_values import Object, arguments_text, clean, parse, parse_object
from playhead.wire.parse import ParsedCall
from playhead.wire.turns import as_reply, list_items, split_results, write_answer, write_results


class Turn(NamedTuple):
    """An answer, and the results of its calls. A result of None is the recorded one, whose text no request holds."""

    parsed: ParsedCall
    reply: bytes
    results: Sequence[Result | None] = ()
    is_stored: bool = True
    """False for an answer that the user wrote."""

    @property
    def answer(self) -> Answer:
        return self.parsed.answer

    def write(self, api: WireApi) -> list[Object]:
        """As items of a history."""
        answer, reply, own = self.answer, self.reply, APIS[self.parsed.record.api]
        if own is not api:
            answer = api.read_response(reply := as_reply(answer, own, api, api.public_path, {})[1], 200)
        return write_answer(api, answer, reply) + self.write_results(api, calls_of(answer))

    def write_results(self, api: WireApi, calls: Sequence[ToolCall]) -> list[Object]:
        written = []
        for call, result in zip(calls, self.results or [None] * len(calls), strict=True):
            if result is None:
                raise Unknowable(describe_missing(call), "tool_not_recorded")
            written.append(result.write(api, call))
        return write_results(api, written)


Swaps = Mapping[int, Sequence[Turn]]
"""What took the place of recorded steps: nothing, one turn, or several of which the last does what the step did."""


def describe_missing(call: ToolCall) -> str:
    return f"No result is recorded for {call.name[:100]} with the arguments {arguments_text(call.arguments)[:200]}."


def turn_of(run: RecordedRun, step: Step, answer: str | Trial | None = None) -> Turn:
    """A step's recorded answer, or another. A JSON object stands for the arguments of a step's one tool call."""
    if isinstance(answer, Trial):
        return Turn(answer.parsed, answer.exchange.response)
    recorded = run.call(step)
    if answer is None:
        return Turn(recorded, run.exchange(step).response)
    api, calls, value = APIS[step.record.api], run.calls(step), parse(answer)
    if len(calls) == 1 and isinstance(value, dict):
        written = Answer(parts=(replace(calls[0], arguments=clean(value)),), stop="tool_calls")
    else:
        written = Answer(parts=(Text(clean(answer)),), stop="end")
    written = replace(written, id=f"fork-{step.record.id}", model=recorded.answer.model, whole=True)
    written = api.read_response(reply := as_reply(written, api, api, api.public_path, {})[1], 200)
    record = replace(recorded.record, response=written.as_response(), outcome="ok")
    return Turn(recorded._replace(answer=written, record=record), reply, is_stored=False)


def subagent_result(run: RecordedRun, last: Step, recorded: Result | None, answer: Answer) -> Result | None:
    """The result of the call that started a sub-agent, had its `last` step given this answer."""
    old, new = said_in(run.answer(last)), said_in(answer)
    if old == new:
        return recorded
    if not (recorded and (found := find_quotes([recorded.text], old, new))) or recorded.has_media:
        raise Unknowable(f"Only the program knows how the answer of step {last.number} becomes a tool's result.")
    return Result(replace_quotes(recorded.text, found))


def whole_exchange(run: RecordedRun, step: Step) -> Exchange:
    history = run.history(step)
    if history.missing:
        raise Unknowable(f"Step {step.number} cannot be changed. {history.missing}", "history_missing")
    return history.exchange


def append(api: WireApi, body: Object, turn: Turn) -> Object:
    return body | {api.history_key: [*list_items(api, body), *turn.write(api)]}


def rewrite(run: RecordedRun, into: Step, swaps: Swaps, task: Mapping[str, str] = {}) -> Object:
    """The request of `into` with the swaps made, whether its history holds their steps or its text quotes them.

    `task` holds the replacements for a sub-agent that is given another task. Raises `Unknowable`.
    """
    if not (swaps or task):
        return parse_object(run.exchange(into).request) or {}
    whole_exchange(run, into)
    request = run.request(into)
    api, items, body = request.api, list[Any](request.items), dict(request.body)
    steps = [run.thread.steps[number - 1] for number in swaps]
    places = {step.number: run.find(step, request) for step in steps}
    taken = {at for place in places.values() if place for at in range(place.start, place.middle)}
    # Only the program's own texts can quote. Tool calls and results come with the steps that they belong to.
    free = [
        at
        for at, message in enumerate(request.messages)
        if at not in taken and not holds_result(message) and ToolCall not in map(type, message.parts)
    ]
    keys = [key for key in api.system_keys if key in body]
    texts = list(list_texts([[items[at] for at in free], [body[key] for key in keys]]))
    replacements = dict(task)
    for step in steps:
        for old, new in _find_copies(run, step, swaps[step.number], into, texts, places[step.number]).items():
            if replacements.setdefault(old, new) != new:
                raise Unknowable(f"Step {into.number} quotes a text that several steps gave, and they now differ.")
    for at in free if replacements else ():
        items[at] = replace_quotes(items[at], replacements)
    body |= {key: replace_quotes(body[key], replacements) for key in keys}
    found = {place: step for step in steps if (place := places[step.number])}
    if len(found) < sum(map(bool, places.values())):
        raise Unknowable(f"Step {into.number} holds only one of several answers that were alike.")
    for place, step in sorted(found.items(), key=lambda each: each[0], reverse=True):
        items[place.start : place.end] = _write_swap(run, step, swaps[step.number], request, place)
    return body | {api.history_key: items}


def _write_swap(run: RecordedRun, step: Step, turns: Sequence[Turn], into: Request, place: Place) -> list[Any]:
    api, calls, own = into.api, run.calls(step), run.results(step)
    notes = [rest for item in into.items[place.middle : place.end] if (rest := split_results(api, item)[1])]
    if _drops_tools(run, step, into) and not calls:
        turns = turns[-1:]
    held = into.read_results(place, calls, None)
    if [each and each.text for each in held] != [each and each.text for each in own] and turns:
        # The program has shortened these results since it first sent them.
        if not _is_same(run, step, turns):
            raise Unknowable(f"The program alters the results of step {step.number} later on, in an unknown way.")
        return into.items[place.start : place.end]
    if len(turns) == 1 and turns[0].is_stored and turns[0].parsed.record.id == step.record.id:
        ids = {key_of(call): call.id for call in calls_of(into.answer_at(place))}
        is_renamed = {call.id for call in calls} != {call.id for call in calls_of(into.answer_at(place))}
        named = [replace(call, id=ids[key_of(call)]) for call in calls] if is_renamed else calls
        return [*into.items[place.start : place.middle], *turns[0].write_results(api, named), *notes]
    return [*(item for turn in turns for item in turn.write(api)), *notes]


def _find_copies(
    run: RecordedRun, step: Step, turns: Sequence[Turn], into: Step, texts: list[str], place: Place | None
) -> dict[str, str]:
    """The replacements for what the texts of `into` quote of a step's answer and results."""
    if len(turns) == 1 and _is_same(run, step, turns) and turns[0].answer.text == run.answer(step).text:
        return {}
    seen = run.texts(step)
    texts = [text for text in texts if text not in seen]
    lost = Unknowable(f"Step {into.number} was made from step {step.number}, in a way that only the program knows.")
    is_next = into.parent == step.number and into.kind != "subagent"
    if not place and is_next and len(turns) > 1 and run.calls(step) and not _drops_tools(run, step, run.request(into)):
        raise lost
    replacements: dict[str, str] = {}
    is_needed = step.consumed_by == into.number and not place
    # Where a text that this request should hold is not found, the program may have reworded it.
    follows = is_next and into.kind in ("continues", "handoff")
    takes_over = into.kind == "handoff" or (into.kind == "summary" and not _outlasts(run, step, into))
    expected = {each.text for each in run.results(step) if each and (follows or takes_over)}
    if follows and run.is_answer(step, run.answer(step)):
        expected.add(said_in(run.answer(step)))
    for old, new in _pair_texts(run, step, turns, ends_only=is_needed):
        must_show = is_needed or (not place and old in expected)
        if old is None:
            # No request held this result as such, so any that follows may hold it in the program's own words.
            if not place and (is_next or into.kind == "summary"):
                raise lost
            continue
        if not old.strip() or old == new or (len(old) < DISTINCT and (place or not (is_next or must_show))):
            continue
        # A system prompt that has only a new date in it is no copy of what it said before.
        fresh = [text for text in texts if not any(old in each and each[:DISTINCT] == text[:DISTINCT] for each in seen)]
        if new is None:
            if (must_show and not is_needed) or is_quoted(fresh, old):
                raise lost
        elif (found := find_quotes(fresh, old, new)) is None or (must_show and not found):
            raise lost
        else:
            replacements |= found
    return replacements


def _outlasts(run: RecordedRun, step: Step, summary: Step) -> bool:
    """Whether a step stays in the history beside a summary, so that the summariser need not have read it."""
    return bool(summary.consumed_by and run.find(step, run.request(run.thread.steps[summary.consumed_by - 1])))


def _pair_texts(
    run: RecordedRun, step: Step, turns: Sequence[Turn], *, ends_only: bool
) -> Iterator[tuple[str | None, str | None]]:
    """Each text of a step's that a program could copy, and the one that stands for it now, if one does."""
    answer, calls, results = run.answer(step), run.calls(step), run.results(step)
    if turns and (ends_only or run.is_answer(step, answer)):
        yield said_in(answer), said_in(turns[-1].answer)
        return
    now = calls_of(turns[0].answer) if len(turns) == 1 else []
    is_alike = bool(turns) and [call.name for call in calls] == [call.name for call in now]
    yield answer.text, turns[0].answer.text if is_alike else None
    for index, (call, result) in enumerate(zip(calls, results, strict=True)):
        if not is_alike:
            yield arguments_text(call.arguments), None
            yield call.id or "", None
            if result or not any(key_of(call) in map(key_of, calls_of(turn.answer)) for turn in turns):
                yield result and result.text, None
            continue
        if key_of(call) != key_of(now[index]):
            yield arguments_text(call.arguments), arguments_text(now[index].arguments)
        if turns[0].results and (other := turns[0].results[index]):
            yield result and result.text, other.text


def _is_same(run: RecordedRun, step: Step, turns: Sequence[Turn]) -> bool:
    if len(turns) != 1 or not run.repeats(step, turns[0].answer):
        return False

    def tell(calls: Sequence[ToolCall], results: Sequence[Result | None]) -> set[object]:
        return {(key_of(call), each and each.identity) for call, each in zip(calls, results, strict=False)}

    return tell(run.calls(step), run.results(step)) == tell(calls_of(turns[0].answer), turns[0].results)


def _drops_tools(run: RecordedRun, step: Step, into: Request) -> bool:
    """Whether the program is seen to take all tool calls out of the history between a step and a later request."""
    return not any(map(holds_result, into.messages)) and any(map(holds_result, run.request(step).messages))

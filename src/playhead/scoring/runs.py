"""Score an agent's run: its final answer, and its steps for the checks that begin with `any:`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import cast

from msgspec.structs import replace

from playhead.evaluators import Definition, applies, evaluation_of, quick_score
from playhead.evaluators.definition import unknown_score
from playhead.record import Evaluation, Score
from playhead.wire import APIS
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import ANSWER, lacks

ScoreCall = Callable[[ParsedCall, Sequence[Definition]], Awaitable[Evaluation]]
"""Such as `TrialRunner.score`."""


async def score_run(
    score: ScoreCall, steps: Sequence[ParsedCall], final: ParsedCall | None, definitions: Sequence[Definition]
) -> Evaluation:
    """The run's scores. `steps` are all its calls, played back or live, with or without the final one.

    `final` is None for a run that did not get to its answer. Then only a step that settles an `any:` check gives a
    score, and the others are unknown.
    """
    scores: dict[str, Score] = {}
    ended = final is not None and _has_answer(final)
    if on_final := [each for each in definitions if not each.steps]:
        if final and ended:
            scores = {each.name: each for each in (await score(final, on_final)).scores}
        else:
            scores = {each.name: unknown_score(each, "The run has no final answer to check.") for each in on_final}
    calls = [step for step in steps if not (final and step.record.id == final.record.id)] + ([final] if final else [])
    for definition in definitions:
        if definition.steps:
            scores[definition.name] = await _score_steps(score, calls, definition, ended=ended)
    return evaluation_of(scores[each.name] for each in definitions if each.name in scores)


def quick_score_run(steps: Sequence[ParsedCall], final: ParsedCall, definitions: Sequence[Definition]) -> Evaluation:
    """The same for evaluators that are not `slow`, which need no event loop."""
    return score_run_now(quick_score, steps, final, definitions)


def score_run_now(
    score_by: Callable[[Definition, ParsedCall], Score],
    steps: Sequence[ParsedCall],
    final: ParsedCall,
    definitions: Sequence[Definition],
) -> Evaluation:
    """The same with a function that blocks until it has an evaluator's score."""

    async def score(parsed: ParsedCall, chosen: Sequence[Definition]) -> Evaluation:
        return evaluation_of(score_by(each, parsed) for each in chosen if applies(each, parsed, sampled=False))

    try:
        score_run(score, steps, final, definitions).send(None)
    except StopIteration as done:
        return cast(Evaluation, done.value)
    raise AssertionError("Nothing is awaited that could suspend.")


def has_passed(evaluation: Evaluation) -> bool | None:
    """False if a score failed. Otherwise None if one is unknown, or if there is none."""
    results = {score.passed for score in evaluation.scores}
    return False if False in results else True if results == {True} else None


def join_turns(turns: Sequence[Evaluation], definitions: Sequence[Definition]) -> Evaluation:
    """The scores of a conversation: its last turn's, except that any turn can settle an `any:` check."""
    scores = {score.name: score for score in turns[-1].scores}
    for definition in definitions:
        if definition.steps:
            found = [score for turn in turns for score in turn.scores if score.name == definition.name]
            settling = [score for score in found if score.passed is (definition.steps == "any")]
            if chosen := settling or [score for score in found if score.passed is None]:
                scores[definition.name] = chosen[0]
    return evaluation_of(scores.values())


async def _score_steps(score: ScoreCall, steps: Sequence[ParsedCall], definition: Definition, *, ended: bool) -> Score:
    """Stops at the first step that settles it, since a judge is paid for each."""
    settling, last, doubt = definition.steps == "any", None, None if ended else "The run did not get to its end."
    for number, step in enumerate(steps, 1):
        if step.record.outcome in ("error", "cancelled") and not step.answer.parts:
            continue
        if not _has_answer(step):
            doubt = doubt if APIS[step.record.api].is_embedding else f"The answer of step {number} is not known."
            continue
        for found in (await score(step, [definition])).scores:
            if found.passed is settling:
                return replace(found, reason=found.reason and f"Step {number}: {found.reason}")
            if found.passed is None:
                doubt = f"Step {number}: {found.reason}"
            last = found
    if doubt or last is None:
        return unknown_score(definition, doubt or "It applies to no step.")
    return replace(last, reason="No step passes it." if settling else None)


def _has_answer(step: ParsedCall) -> bool:
    return step.record.outcome == "ok" and step.answer.understood and not lacks(step.record.source, ANSWER)

"""The course of an explanation: what "good" means, which two recipes to contrast, and then the trials."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from playhead.conversation import Answer
from playhead.errors import ReplayRefused, option
from playhead.evaluators import Definition, definitions_of
from playhead.experiments.cost import Stopped
from playhead.experiments.explain.answer_test import AnswerClassifier, SequentialTest, p_value
from playhead.experiments.explain.grading import Grader, default_yardstick, is_defective, regrade, yardstick_of
from playhead.experiments.explain.posterior import Arm
from playhead.experiments.explain.rates import GradedAnswer, PassHistory, fell, history_of, tally
from playhead.experiments.explain.recipes import RecipeDiff, RecipeDiffs
from playhead.experiments.explain.search import SIBLING, Choice, Search
from playhead.experiments.explain.state import AnswerShift, ExplainState, keeps_failing
from playhead.experiments.runner import PARALLEL_CALLS, Trial
from playhead.gateway import Call
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import ANSWER, lacks

_FEWEST_FOR_A_SEARCH = 32
_PAIRS = (12, 24)
"""How many siblings are replayed by each look at their answers."""
_FEWEST_PAIRS = 9
_DIFFERENT, _ALIKE = 0.005, 0.3
"""The p-values that end those looks."""


class Investigation:
    """Fills a state, and calls `publish` whenever it holds more."""

    def __init__(self, grader: Grader, state: ExplainState, ends: RecipeDiffs, publish: Callable[[], None]) -> None:
        self._grader, self._state, self._ends, self._publish = grader, state, ends, publish
        self._subject = grader.reading(state.subject.id)
        self._yardstick = default_yardstick(grader.store.settings)
        self._call_of: Callable[[Arm], Call] = state.contrast.call

    async def pursue(self, checks: Sequence[Definition], against: str | None) -> None:
        await self._choose_yardstick(checks, against)
        first, *others = await self._likeliest_first(against)
        self._turn_to(first)
        await (self._compare_answers() if self._state.by_likeness else self._compare_rates())
        if others and self._is_worth_trying(others[0]):
            self._turn_to(others[0])
            await self._compare_rates()

    async def _choose_yardstick(self, checks: Sequence[Definition], against: str | None) -> None:
        state, settings = self._state, self._grader.store.settings
        yardstick = yardstick_of(checks or definitions_of(settings), self._subject)
        if checks and not yardstick.definitions:
            raise Stopped("No check applies to this record, because of its `where`. Give another check.")
        if not checks:
            earlier = self._ends.backward.siblings if self._ends.backward else ()
            siblings = (*earlier, *self._ends.onward.siblings)
            state.regrading = await regrade(self._grader, self._subject, yardstick, siblings, against)
        vintage = ""
        if (regrading := state.regrading) and regrading.matters and regrading.yardstick != yardstick:
            # Under the new evaluators, a regression at the same time could be hidden among their failures.
            yardstick, vintage = regrading.yardstick, ", as it was before the change"
        if not checks:
            yardstick = yardstick.without_unknown(self._subject.record.evaluation.scores)
        if checks or yardstick.measures_quality:
            self._yardstick = yardstick
        elif lacks(self._subject.record.source, ANSWER):
            raise Stopped(f"This record lacks the answer, so nothing says what a good one is. Give {option('check')}.")
        else:
            state.by_likeness = not is_defective(self._subject, settings)
        state.good_means = f"satisfy {self._yardstick.names}{vintage}"

    async def _likeliest_first(self, against: str | None) -> list[RecipeDiff]:
        """The ends from which the cause may be seen."""
        onward, backward, subject = self._ends.onward, self._ends.backward, self._subject.record.id
        if not (backward and backward.parts):
            return [onward]
        if against or self._state.by_likeness:
            return [onward if onward.parts else backward]
        if await self._grader.passes(subject, self._yardstick) is not False:
            return [onward]
        own = await self._history(onward)
        if own.since:
            return [onward, backward]
        before = await self._grader.marks(backward.siblings, self._yardstick)
        broke_there = not onward.parts or fell(before, [*own.baseline, GradedAnswer(subject, False)])
        return [backward, onward] if broke_there else [onward, backward]

    def _is_worth_trying(self, other: RecipeDiff) -> bool:
        """A request that fails whatever was tried may have been broken, or mended, at the other end."""
        found = self._state.conclusion
        has_more_to_tell = bool(other.parts) or not (found and found.hard_input)
        return keeps_failing(self._state) and has_more_to_tell and self._grader.calls_left >= _FEWEST_FOR_A_SEARCH

    def _turn_to(self, contrast: RecipeDiff) -> None:
        state = self._state
        state.contrast, state.trials, state.conclusion = contrast, [], None
        self._call_of = functools.cache(contrast.call)

    async def _history(self, contrast: RecipeDiff) -> PassHistory:
        marks = await self._grader.marks(contrast.siblings, self._yardstick)
        return history_of(marks, lambda id: self._grader.reading(id).record)

    async def _compare_rates(self) -> None:
        state = self._state
        state.history = await self._history(state.contrast)
        state.later = await self._grader.marks(state.contrast.later, self._yardstick, free=True)
        await self._search(state.history.baseline, self._grader.mark_of)

    async def _search(self, baseline: Sequence[GradedAnswer], mark_of: Callable[[Trial], GradedAnswer | None]) -> None:
        state = self._state
        search = Search([part.weight for part in state.contrast.parts], tally(baseline))
        passing = [mark.id for mark in baseline if mark.passed]
        siblings = itertools.cycle(self._replayable(random.sample(passing, len(passing))))

        async def attempt(choice: Choice) -> None:
            trial = await (self._replay_next(siblings) if choice == SIBLING else self._send(choice))
            if mark := mark_of(trial):
                search.record(choice, mark.passed)
                state.trials.append((choice, mark))

        while not (state.conclusion and state.conclusion.settled):
            try:
                await self._grader.runner.gather(map(attempt, search.choose(PARALLEL_CALLS)))
            finally:
                state.conclusion = search.conclusion()
            self._publish()

    async def _compare_answers(self) -> None:
        state = self._state
        likeness = await self._compare_recipes() if state.everything else None
        if not likeness:
            await self._compare_with_stored()
        elif len(state.everything) > 1:
            # The answers that taught the likeness would flatter it, so the search draws its own.
            state.trials = []
            await self._search((), lambda trial: _marked(trial.reading, likeness))

    async def _compare_recipes(self) -> AnswerClassifier | None:
        state, test, old, new = self._state, SequentialTest(), list[ParsedCall](), list[ParsedCall]()
        sides = {frozenset[int](): old, state.everything: new}

        async def draw(arm: Arm) -> None:
            sides[arm].append(self._noted(arm, await self._send(arm)))

        while size := test.next_size():
            await self._grader.runner.gather([draw(arm) for _ in range(size - len(old)) for arm in sides])
            if test.look(_answers(old), _answers(new)) == "differ":
                likeness = self._learn("recipe", old, new)
                state.trials = [(arm, _marked(each, likeness)) for arm in sides for each in sides[arm]]
                return likeness
            self._publish()
        state.shift = AnswerShift(None)
        return None

    async def _compare_with_stored(self) -> None:
        """Replay the oldest siblings, which are the likeliest to be from before an update."""
        state, fresh = self._state, list[ParsedCall]()
        siblings = list(itertools.islice(self._replayable(state.contrast.siblings), _PAIRS[-1]))
        if len(siblings) < _FEWEST_PAIRS:
            return

        async def draw(call: Call, sibling: ParsedCall) -> ParsedCall:
            return self._noted(SIBLING, await self._replay(call, sibling))

        for size in _PAIRS:
            fresh += await self._grader.runner.gather(itertools.starmap(draw, siblings[len(fresh) : size]))
            stored = [sibling for _, sibling in siblings[:size]]
            chance = p_value(_answers(stored), _answers(fresh), paired=True)
            if chance <= _DIFFERENT:
                likeness = self._learn("model", stored, fresh)
                state.history = PassHistory([_marked(each, likeness) for each in stored])
                state.trials = [(SIBLING, _marked(each, likeness)) for each in fresh]
                return
            if chance >= _ALIKE:
                break
            self._publish()
        state.shift = AnswerShift(None)

    def _learn(
        self, source: Literal["recipe", "model"], old: list[ParsedCall], new: list[ParsedCall]
    ) -> AnswerClassifier:
        likeness = AnswerClassifier(_answers(old), _answers(new))
        self._state.shift = AnswerShift(source, likeness.difference)
        self._state.good_means = "be like the earlier answers in wording, length and tool calls"
        return likeness

    def _noted(self, choice: Choice, trial: Trial) -> ParsedCall:
        if mark := self._grader.mark_of(trial):
            self._state.trials.append((choice, mark))
        return trial.reading

    async def _send(self, arm: Arm) -> Trial:
        return await self._grader.trial(self._call_of(arm), self._yardstick, self._subject)

    async def _replay_next(self, siblings: Iterator[tuple[Call, ParsedCall]]) -> Trial:
        if sibling := next(siblings, None):
            return await self._replay(*sibling)
        raise Stopped(
            f"None of the similar calls can be replayed safely. Use {option('force', True)} to send them anyway."
        )

    async def _replay(self, call: Call, sibling: ParsedCall) -> Trial:
        trial = await self._grader.trial(call, self._yardstick, sibling)
        for names, reading in ((self._state.served_then, sibling), (self._state.served_now, trial.reading)):
            names.update(filter(None, [reading.record.execution.served_model]))
        return trial

    def _replayable(self, ids: Sequence[str]) -> Iterator[tuple[Call, ParsedCall]]:
        for id in ids:
            try:
                yield self._state.contrast.sibling_call(id), self._grader.reading(id)
            except ReplayRefused:
                continue


def _answers(readings: Sequence[ParsedCall]) -> list[Answer]:
    return [reading.answer for reading in readings]


def _marked(reading: ParsedCall, likeness: AnswerClassifier) -> GradedAnswer:
    return GradedAnswer(reading.record.id, likeness.is_like_old(reading.answer))

"""The steps of an explanation: decide what passes, choose two recipes to compare, and run the trials."""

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
from playhead.experiments.explain.grading import Grader, default_criteria, is_defective, regrade, select_criteria
from playhead.experiments.explain.posterior import Arm
from playhead.experiments.explain.rates import GradedAnswer, PassHistory, fell, history_of, tally
from playhead.experiments.explain.recipes.mix import RecipeDiff
from playhead.experiments.explain.recipes.select import RecipeDiffs
from playhead.experiments.explain.search import SIBLING, Choice, Search
from playhead.experiments.explain.state import AnswerShift, ExplainState, keeps_failing
from playhead.experiments.runner import PARALLEL_CALLS, Trial
from playhead.gateway import Call
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import ANSWER, lacks

_FEWEST_FOR_A_SEARCH = 32
_PAIRS = (12, 24)
"""How many siblings have been replayed by the first and the second test of their answers."""
_FEWEST_PAIRS = 9
_DIFFERENT, _ALIKE = 0.005, 0.3
"""The p-values at which the answers count as different, or as alike."""


class Investigation:
    """Runs the trials, keeps their results in `state`, and calls `publish` after each batch."""

    def __init__(self, grader: Grader, state: ExplainState, diffs: RecipeDiffs, publish: Callable[[], object]) -> None:
        self._grader, self._state, self._diffs, self._publish = grader, state, diffs, publish
        self._subject = grader.load(state.subject.id)
        self._criteria = default_criteria(grader.store.settings)
        self._call_of: Callable[[Arm], Call] = state.diff.call

    async def run(self, checks: Sequence[Definition], against: str | None) -> None:
        await self._choose_criteria(checks, against)
        first, *others = await self._rank_diffs(against)
        self._select_diff(first)
        await (self._compare_answers() if self._state.compares_answers else self._compare_rates())
        if others and self._is_worth_trying(others[0]):
            self._select_diff(others[0])
            await self._compare_rates()

    async def _choose_criteria(self, checks: Sequence[Definition], against: str | None) -> None:
        state, settings = self._state, self._grader.store.settings
        criteria = select_criteria(checks or definitions_of(settings), self._subject)
        if checks and not criteria.definitions:
            raise Stopped("No check applies to this record, because of its `where`. Give another check.")
        if not checks:
            earlier = self._diffs.backward.siblings if self._diffs.backward else ()
            siblings = (*earlier, *self._diffs.forward.siblings)
            state.regrading = await regrade(self._grader, self._subject, criteria, siblings, against)
        remark = ""
        if (regrading := state.regrading) and regrading.matters and regrading.criteria != criteria:
            # Under the new evaluators, a regression at the same time could be hidden among their failures.
            criteria, remark = regrading.criteria, ", as it was before the change"
        if not checks:
            criteria = criteria.without_unknown(self._subject.record.evaluation.scores)
        if checks or criteria.measures_quality:
            self._criteria = criteria
        elif lacks(self._subject.record.source, ANSWER):
            raise Stopped(f"This record lacks the answer, so nothing says what a good one is. Give {option('check')}.")
        else:
            state.compares_answers = not is_defective(self._subject, settings)
        state.good_means = f"satisfy {self._criteria.names}{remark}"

    async def _rank_diffs(self, against: str | None) -> list[RecipeDiff]:
        """Order the comparisons with an earlier and a later recipe by how likely each is to show the cause."""
        forward, backward, subject = self._diffs.forward, self._diffs.backward, self._subject.record.id
        if not (backward and backward.parts):
            return [forward]
        if against or self._state.compares_answers:
            return [forward if forward.parts else backward]
        if await self._grader.passes(subject, self._criteria) is not False:
            return [forward]
        own = await self._history(forward)
        if own.since:
            return [forward, backward]
        before = await self._grader.grade_stored(backward.siblings, self._criteria)
        broke_there = not forward.parts or fell(before, [*own.baseline, GradedAnswer(subject, False)])
        return [backward, forward] if broke_there else [forward, backward]

    def _is_worth_trying(self, other: RecipeDiff) -> bool:
        """Whether to try the other comparison too, because the request failed in every arm of the first."""
        found = self._state.conclusion
        has_more_to_tell = bool(other.parts) or not (found and found.hard_input)
        return keeps_failing(self._state) and has_more_to_tell and self._grader.calls_left >= _FEWEST_FOR_A_SEARCH

    def _select_diff(self, diff: RecipeDiff) -> None:
        state = self._state
        state.diff, state.trials, state.conclusion = diff, [], None
        self._call_of = functools.cache(diff.call)

    async def _history(self, diff: RecipeDiff) -> PassHistory:
        grades = await self._grader.grade_stored(diff.siblings, self._criteria)
        return history_of(grades, lambda id: self._grader.load(id).record)

    async def _compare_rates(self) -> None:
        state = self._state
        state.history = await self._history(state.diff)
        state.later = await self._grader.grade_stored(state.diff.later, self._criteria, free=True)
        await self._search(state.history.baseline, self._grader.grade_trial)

    async def _search(
        self, baseline: Sequence[GradedAnswer], grade_trial: Callable[[Trial], GradedAnswer | None]
    ) -> None:
        state = self._state
        search = Search([part.weight for part in state.diff.parts], tally(baseline))
        passing = [grade.id for grade in baseline if grade.passed]
        siblings = itertools.cycle(self._replayable(random.sample(passing, len(passing))))

        async def attempt(choice: Choice) -> None:
            trial = await (self._replay_next(siblings) if choice == SIBLING else self._send(choice))
            if grade := grade_trial(trial):
                search.record(choice, grade.passed)
                state.trials.append((choice, grade))

        while not (state.conclusion and state.conclusion.settled):
            try:
                await self._grader.runner.gather(map(attempt, search.choose(PARALLEL_CALLS)))
            finally:
                state.conclusion = search.conclusion()
            self._publish()

    async def _compare_answers(self) -> None:
        """Test whether the answers differ at all, for when no evaluator says which are good."""
        state = self._state
        classifier = await self._test_recipes() if state.everything else None
        if not classifier:
            await self._compare_with_stored()
        elif len(state.everything) > 1:
            # The classifier was trained on these answers and would overrate them, so the search makes new ones.
            state.trials = []
            await self._search((), lambda trial: _classify(trial.parsed, classifier))

    async def _test_recipes(self) -> AnswerClassifier | None:
        """Sample both whole recipes. If their answers differ, give a classifier that tells them apart."""
        state, test, old, new = self._state, SequentialTest(), list[ParsedCall](), list[ParsedCall]()
        sides = {frozenset[int](): old, state.everything: new}

        async def draw(arm: Arm) -> None:
            sides[arm].append(self._record_trial(arm, await self._send(arm)))

        while size := test.next_size():
            await self._grader.runner.gather([draw(arm) for _ in range(size - len(old)) for arm in sides])
            if test.look(_answers(old), _answers(new)) == "differ":
                classifier = self._learn("recipe", old, new)
                state.trials = [(arm, _classify(each, classifier)) for arm in sides for each in sides[arm]]
                return classifier
            self._publish()
        state.shift = AnswerShift(None)
        return None

    async def _compare_with_stored(self) -> None:
        """Replay the oldest siblings, which are the likeliest to be from before an update."""
        state, fresh = self._state, list[ParsedCall]()
        siblings = list(itertools.islice(self._replayable(state.diff.siblings), _PAIRS[-1]))
        if len(siblings) < _FEWEST_PAIRS:
            return

        async def draw(call: Call, sibling: ParsedCall) -> ParsedCall:
            return self._record_trial(SIBLING, await self._replay(call, sibling))

        for size in _PAIRS:
            fresh += await self._grader.runner.gather(itertools.starmap(draw, siblings[len(fresh) : size]))
            stored = [sibling for _, sibling in siblings[:size]]
            chance = p_value(_answers(stored), _answers(fresh), paired=True)
            if chance <= _DIFFERENT:
                classifier = self._learn("model", stored, fresh)
                state.history = PassHistory([_classify(each, classifier) for each in stored])
                state.trials = [(SIBLING, _classify(each, classifier)) for each in fresh]
                return
            if chance >= _ALIKE:
                break
            self._publish()
        state.shift = AnswerShift(None)

    def _learn(
        self, source: Literal["recipe", "model"], old: list[ParsedCall], new: list[ParsedCall]
    ) -> AnswerClassifier:
        classifier = AnswerClassifier(_answers(old), _answers(new))
        self._state.shift = AnswerShift(source, classifier.difference)
        self._state.good_means = "be like the earlier answers in wording, length and tool calls"
        return classifier

    def _record_trial(self, choice: Choice, trial: Trial) -> ParsedCall:
        if grade := self._grader.grade_trial(trial):
            self._state.trials.append((choice, grade))
        return trial.parsed

    async def _send(self, arm: Arm) -> Trial:
        return await self._grader.trial(self._call_of(arm), self._criteria, self._subject)

    async def _replay_next(self, siblings: Iterator[tuple[Call, ParsedCall]]) -> Trial:
        if sibling := next(siblings, None):
            return await self._replay(*sibling)
        raise Stopped(
            f"None of the similar calls can be replayed safely. Use {option('force', True)} to send them anyway."
        )

    async def _replay(self, call: Call, sibling: ParsedCall) -> Trial:
        trial = await self._grader.trial(call, self._criteria, sibling)
        for names, parsed in ((self._state.served_then, sibling), (self._state.served_now, trial.parsed)):
            names.update(filter(None, [parsed.record.execution.served_model]))
        return trial

    def _replayable(self, ids: Sequence[str]) -> Iterator[tuple[Call, ParsedCall]]:
        for id in ids:
            try:
                yield self._state.diff.sibling_call(id), self._grader.load(id)
            except ReplayRefused:
                continue


def _answers(calls: Sequence[ParsedCall]) -> list[Answer]:
    return [parsed.answer for parsed in calls]


def _classify(parsed: ParsedCall, classifier: AnswerClassifier) -> GradedAnswer:
    return GradedAnswer(parsed.record.id, classifier.is_like_old(parsed.answer))

"""The steps of an explanation: decide what passes, choose the parts to test, run the trials, and follow up."""

import functools
import itertools
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from playhead.conversation import Answer
from playhead.errors import Note, ReplayRefused, option
from playhead.evaluators import Definition, definitions_of
from playhead.experiments.cost import Stopped
from playhead.experiments.explain.answer_test import AnswerClassifier, SequentialTest, p_value
from playhead.experiments.explain.follow_up import Cut, Shrinker, write_edits
from playhead.experiments.explain.grading import Grader, default_criteria, is_defective, regrade, select_criteria
from playhead.experiments.explain.non_answers import find_sources, is_non_answer, passes_without_answering
from playhead.experiments.explain.passages import Passage, RequestPassages, find_passages
from playhead.experiments.explain.posterior import Arm, PartPrior
from playhead.experiments.explain.rates import GradedAnswer, PassHistory, fell, history_of, tally
from playhead.experiments.explain.recipes.mix import RecipeDiff
from playhead.experiments.explain.recipes.select import RecipeDiffs
from playhead.experiments.explain.search import SIBLING, WORTH_A_FURTHER_CALL, Choice, Search
from playhead.experiments.explain.state import (
    AnswerShift,
    ExplainState,
    Judgement,
    TestedFix,
    find_cure,
    is_improvement,
    is_only_source,
    judge,
    keeps_failing,
)
from playhead.experiments.explain.triggers import describe_triggers
from playhead.experiments.request import Edit
from playhead.experiments.runner import PARALLEL_CALLS, Trial
from playhead.gateway import Call
from playhead.wire.editing import LocatedRequest
from playhead.wire.parse import ParsedCall, read_answer_text
from playhead.wire.provenance import ANSWER, lacks

_FEWEST_FOR_A_SEARCH = 32
_PAIRS = (12, 24)
"""How many siblings have been replayed by the first and the second test of their answers."""
_FEWEST_PAIRS = 9
_DIFFERENT, _ALIKE = 0.005, 0.3
"""The p-values at which the answers count as different, or as alike."""
_MOST_COMPARED = 30
"""How many siblings' requests are read for the passages' priors."""
_SOURCE_SUSPICION = 10
"""How much more a passage is suspected if it holds the very text that the answer must not."""
_FIX_TRIALS = 3
_SHRINKING_SHARE = 0.25
"""A search that has no suspect leaves this share of the cap for shrinking."""


class Investigation:
    """Runs the trials, keeps their results in `state`, and calls `publish` after each batch."""

    partner_odds = WORTH_A_FURTHER_CALL

    def __init__(self, grader: Grader, state: ExplainState, diffs: RecipeDiffs, publish: Callable[[], object]) -> None:
        self._grader, self._state, self._diffs, self._publish = grader, state, diffs, publish
        self._subject = grader.load(state.subject.id)
        self._criteria = default_criteria(grader.store.settings)
        self._call_under: Callable[[Arm], Call] = state.diff.call
        self._reserved_calls = 0
        self._passages: RequestPassages | None = None
        self._leaves: dict[int, int] = {}
        """For each passage under test, from its number as a part to its place in `_passages.leaves`."""
        self._sources = Arm()
        """The passages under test that hold text which the checks ban."""

    async def run(self, checks: Sequence[Definition], against: str | None, *, shrink: bool = False) -> None:
        state = self._state
        await self._choose_criteria(checks, against)
        self._reserved_calls = int(shrink * _SHRINKING_SHARE * self._grader.calls_left)
        if not state.compares_answers:
            state.subject_fails = await self._grader.passes(state.subject.id, self._criteria) is False
        state.smallest = [GradedAnswer(state.subject.id, False)] if state.subject_fails else []
        first, *others = await self._rank_diffs(against)
        self._select_diff(first)
        await (self._compare_answers() if self._state.compares_answers else self._compare_rates())
        if others and self._is_worth_trying(others[0]):
            self._select_diff(others[0])
            await self._compare_rates()
        if not state.compares_answers:
            await self._test_fix(judge(state))
            if shrink:
                await self._shrink(judge(state))

    async def _choose_criteria(self, checks: Sequence[Definition], against: str | None) -> None:
        state, settings = self._state, self._grader.store.settings
        criteria = select_criteria(checks or definitions_of(settings), self._subject)
        if checks and not criteria.definitions:
            raise Stopped("No check applies to this record, because of its `where`. Give another check.")
        state.check_names = tuple(each.name for each in criteria.definitions)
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
        state.silence_passes = passes_without_answering(self._criteria)

    async def _rank_diffs(self, against: str | None) -> list[RecipeDiff]:
        """Order the comparisons with an earlier and a later recipe by how likely each is to show the cause."""
        forward, backward, subject = self._diffs.forward, self._diffs.backward, self._subject.record.id
        if not (backward and backward.parts):
            return [forward]
        if against or self._state.compares_answers:
            return [forward if forward.parts else backward]
        if not self._state.subject_fails:
            return [forward]
        own = await self._history(forward)
        if own.since:
            return [forward, backward]
        before = backward.select_similar(await self._grader.grade_stored(backward.siblings, self._criteria))
        broke_there = not forward.parts or fell(before, [*own.baseline, GradedAnswer(subject, False)])
        return [backward, forward] if broke_there else [forward, backward]

    def _is_worth_trying(self, other: RecipeDiff) -> bool:
        """Whether to try the other comparison too, because the request failed in every arm of the first.

        It is tried as well if a trigger is one of its changes, since that text is then an edit and not input.
        """
        found, state = self._state.conclusion, self._state
        is_edit = any(_is_among_lines(each.text, part.lines) for each in state.triggers for part in other.parts)
        has_more_to_tell = bool(other.parts) or not (found and found.hard_input)
        is_open = is_edit or (keeps_failing(state) and has_more_to_tell)
        return is_open and self._grader.calls_left >= _FEWEST_FOR_A_SEARCH

    def _select_diff(self, diff: RecipeDiff) -> None:
        state = self._state
        state.diff, state.trials, state.conclusion = diff, [], None
        state.passages, state.set_names, state.triggers, state.non_answers = {}, {}, (), set()
        self._call_under = functools.cache(diff.call)
        self._passages, self._leaves, self._sources = None, {}, Arm()

    async def _history(self, diff: RecipeDiff) -> PassHistory:
        grades = diff.select_similar(await self._grader.grade_stored(diff.siblings, self._criteria))
        return history_of(grades, lambda id: self._grader.load(id).record)

    async def _compare_rates(self) -> None:
        state = self._state
        state.history = await self._history(state.diff)
        later = await self._grader.grade_stored(state.diff.later, self._criteria, free=True)
        state.later = state.diff.select_similar(later)
        if state.subject_fails:
            self._add_passages()
        await self._search(state.history.baseline, self._grader.grade_trial)

    def _cut_subject(self) -> RequestPassages:
        """The subject's passages, with priors from the stored answers of its siblings."""
        if self._passages:
            return self._passages
        state, store = self._state, self._grader.store
        call = self._call_under(state.as_recorded & state.changes)
        siblings = [*state.history.baseline, *(state.later if state.diff.subject_is == "new" else ())]
        siblings.reverse()
        siblings.sort(key=lambda grade: not state.diff.asks_the_same(grade.id))
        requests: dict[bool, dict[str, LocatedRequest]] = {True: {}, False: {}}
        for id, passed in siblings:
            is_comparable = id != state.subject.id and self._grader.load(id).record.api == state.subject.api
            if is_comparable and len(requests[passed]) < _MOST_COMPARED:
                requests[passed][id] = LocatedRequest(call.api, store.request(id))
        answer = read_answer_text(self._subject.answer)
        self._passages = find_passages(
            call, state.subject.id, answer=answer, passing=requests[True], failing=requests[False]
        )
        return self._passages

    def _add_passages(self) -> None:
        """Put the subject's passages under test, except for those that a change of the recipe covers already."""
        state, found = self._state, self._cut_subject()
        leaves = list(enumerate(found.leaves))
        if state.changes:
            other = find_passages(self._call_under(state.changes - state.as_recorded), state.subject.id)
            texts = {each.text for each in other.leaves}
            leaves = [(at, each) for at, each in leaves if (each.text in texts) != each.is_missing]
        parts = {at: number for number, (at, _) in enumerate(leaves, len(state.changes))}
        self._leaves = {number: at for at, number in parts.items()}
        state.passages = {parts[at]: each for at, each in leaves}
        for members, _, where in found.sets:
            if members <= parts.keys():
                state.set_names[Arm(parts[at] for at in members)] = where
        own = {number: each.text for number, each in state.passages.items() if not each.is_missing}
        self._sources = find_sources(own, self._criteria, self._subject)

    def _make_prior(self, number: int, passage: Passage) -> PartPrior:
        suspicion = passage.suspicion * (_SOURCE_SUSPICION if number in self._sources else 1)
        return PartPrior(suspicion, passage.needed, passage.group, is_passage=True)

    def _require_answer(self, grade: GradedAnswer, trial: Trial, removed: Collection[int]) -> GradedAnswer:
        """Fail a trial without some passages that passed only by giving no answer.

        The pass stands if all that was removed holds the banned text, as the model then had no other source for it.
        """
        if not (grade.passed and removed and self._is_non_answer(trial)):
            return grade
        self._state.non_answers.add(grade.id)
        return grade._replace(passed=self._sources.issuperset(removed))

    def _is_non_answer(self, trial: Trial) -> bool:
        """Whether a reply gives no answer. That is let through where a judge usually wants it of similar calls."""
        original = self._subject.answer
        if not (self._state.silence_passes and is_non_answer(trial.parsed.answer, original)):
            return False
        is_judged = any(each.slow for each in self._criteria.definitions)
        usual = [self._grader.load(id).answer for id, passed in self._state.history.baseline if is_judged and passed]
        return 2 * sum(is_non_answer(each, original) for each in usual) <= len(usual)

    async def _search(
        self, baseline: Sequence[GradedAnswer], grade_trial: Callable[[Trial], GradedAnswer | None]
    ) -> None:
        state = self._state
        priors = [PartPrior(part.weight) for part in state.diff.parts]
        priors += itertools.starmap(self._make_prior, state.passages.items())
        sets, calls = [*state.set_names], self._grader.calls_left
        search = Search(priors, tally(baseline), sets=sets, max_calls=calls, partner_odds=self.partner_odds)
        passing = [grade.id for grade in baseline if grade.passed]
        siblings = itertools.cycle(self._replayable(random.sample(passing, len(passing))))

        async def attempt(choice: Choice) -> None:
            trial = await (self._replay_next(siblings) if choice == SIBLING else self._send(choice))
            if grade := grade_trial(trial):
                if choice != SIBLING:
                    grade = self._require_answer(grade, trial, state.passages.keys() - choice)
                search.record(choice, grade.passed)
                state.trials.append((choice, grade))

        # If the banned text has no other source, only its removal alone passes, and the search might not try that.
        batch: list[Choice] = [state.everything - self._sources, state.everything] * 2 if self._sources else []
        while not (state.conclusion and state.conclusion.settled):
            if state.conclusion and not state.conclusion.parts and self._grader.calls_left < self._reserved_calls:
                state.stop_reason = Note("call_cap", "The search ended early, to leave some calls for shrinking.")
                return
            try:
                await self._grader.runner.gather(map(attempt, batch or search.choose(PARALLEL_CALLS)))
            finally:
                batch, state.conclusion = [], search.conclusion()
                passages = [state.passages[part] for part in judge(state).triggers]
                state.triggers = describe_triggers(passages, self._subject, self._grader.store)
            self._publish()

    async def _test_fix(self, judgement: Judgement) -> None:
        """Find the edits that undo the fault, and try their very request unless the search has done so."""
        state = self._state
        cured, failing = find_cure(state, judgement), self._find_failing_arm(judgement)
        if cured is None or judgement.suspects or not judgement.present_in(failing):
            return
        failures = (grade.id for grade in state.own(failing.__eq__) if not grade.passed)
        record = state.subject.id if failing == state.as_recorded else next(failures, None)
        changes = [self._undo(part) for part in judgement.blamed if part not in cured]
        bad = self._make_call(failing)
        if not record or None in changes:
            return
        good = self._make_call(failing - (set(judgement.blamed) - cured))
        if not (edited := write_edits(list(dict.fromkeys(filter(None, changes))), bad, good)):
            return
        call = replace(bad, body=edited.body, origin=good.origin)
        arms = {arm for arm, _ in state.trials if arm != SIBLING and state.passages.keys() - arm <= {*judgement.blamed}}
        same = {arm for arm in arms if _is_same_request(self._make_call(arm), call)}
        trials = state.own(same.__contains__, cut=judgement.triggers)
        lacking = max(_FIX_TRIALS - len(trials), 0)
        if not self._can_afford(lacking):
            return
        must_answer = bool(judgement.triggers) and not is_only_source(state, judgement)
        fresh = (self._try(call, must_answer=must_answer) for _ in range(lacking))
        trials += filter(None, await self._grader.runner.gather(fresh))
        if tally(trials).passed > tally(trials).failed:
            state.fix = TestedFix(record, edited.edits, trials)

    def _find_failing_arm(self, judgement: Judgement) -> Arm:
        """The subject's request if it failed, and otherwise that request under the new recipe."""
        state = self._state
        is_own = state.subject_fails and (judgement.present_in(state.as_recorded) or not judgement.at_fault)
        return state.as_recorded if is_own or is_improvement(state, judgement) else state.everything

    def _undo(self, part: int) -> Edit | None:
        """The old and new text of the edit that takes a part back, if there is one."""
        if passage := self._state.passages.get(part):
            return None if passage.kind == "media" else ("", passage.text) if passage.is_missing else (passage.text, "")
        lines = self._state.diff.parts[part].lines
        added, removed = ([line[2:] for line in lines if line.startswith(sign)] for sign in "+-")
        # `--edit` fills in no variable.
        is_plain = len(added) <= 1 and "{{" not in "".join(removed) and added != removed
        return ("".join(added), "\n".join(removed)) if is_plain else None

    async def _shrink(self, judgement: Judgement) -> None:
        """Remove every passage that the failure and its cure can do without."""
        state, failing = self._state, self._find_failing_arm(judgement)
        whole = state.own(failing.__eq__)
        state.smallest = whole = whole if tally(whole).failed else state.smallest
        if judgement.verdict == "noise" or not whole:
            return
        found, blamed = self._cut_subject(), set(judgement.blamed)
        triggers = {self._leaves[part] for part in judgement.triggers}
        lines = [line for part in judgement.at_fault for line in state.diff.parts[part].lines]
        removable = [
            at
            for at, each in enumerate(found.leaves)
            if not (each.is_missing or at in triggers or _is_among_lines(each.text, lines))
        ]
        cured = (failing & state.changes) ^ set(judgement.at_fault)
        must_answer = not is_only_source(state, judgement)

        async def try_failing(cut: Cut) -> GradedAnswer | None:
            call = found.apply(self._call_under(failing & state.changes), cut, drop_markers=True)
            trial = await self._grader.trial(call, self._criteria, self._subject)
            grade = self._grader.grade_trial(trial)
            # An error, or "I don't know", in place of a wrong answer is another failure than the one to be kept.
            before, after = self._subject, trial.parsed
            is_silent = is_non_answer(after.answer, before.answer) and not is_non_answer(before.answer, before.answer)
            is_other = state.subject_fails and (is_silent or after.record.outcome != before.record.outcome)
            return grade._replace(passed=True) if grade and is_other else grade

        async def try_cured(cut: Cut) -> GradedAnswer | None:
            call = found.apply(self._call_under(cured), cut | triggers, drop_markers=True)
            return await self._try(call, must_answer=must_answer)

        def keep(trials: list[GradedAnswer]) -> None:
            state.smallest = trials or whole

        passing = (arm for arm, grade in state.trials if arm != SIBLING and grade.passed and not blamed & arm)
        cuts = (Cut(self._leaves[part] for part in state.passages.keys() - arm) for arm in passing)
        head_start = max(cuts, key=len, default=Cut()).intersection(removable) if blamed else Cut()
        shrinker = Shrinker(try_failing, try_cured if blamed else None, self._can_afford, keep)
        await shrinker.run(sorted(removable, key=lambda at: found.leaves[at].needed), head_start)

    def _can_afford(self, trials: int) -> bool:
        judges = sum(each.type == "judge" for each in self._criteria.definitions)
        return self._grader.calls_left >= trials * (1 + judges)

    async def _try(self, call: Call, *, must_answer: bool) -> GradedAnswer | None:
        """Make and grade one trial outside the search."""
        trial = await self._grader.trial(call, self._criteria, self._subject)
        grade = self._grader.grade_trial(trial)
        return grade._replace(passed=False) if grade and must_answer and self._is_non_answer(trial) else grade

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
        return await self._grader.trial(self._make_call(arm), self._criteria, self._subject)

    def _make_call(self, arm: Arm) -> Call:
        call = self._call_under(arm & self._state.changes)
        off = [leaf for part, leaf in self._leaves.items() if part not in arm]
        return self._cut_subject().apply(call, off) if off else call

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


def _is_among_lines(text: str, lines: Sequence[str]) -> bool:
    """Whether a passage is, or is part of, one of the lines of a change."""
    return any(text in line or (line[2:].strip() and line[2:] in text) for line in lines)


def _is_same_request(one: Call, other: Call) -> bool:
    return (one.body, one.target) == (other.body, other.target)


def _answers(calls: Sequence[ParsedCall]) -> list[Answer]:
    return [parsed.answer for parsed in calls]


def _classify(parsed: ParsedCall, classifier: AnswerClassifier) -> GradedAnswer:
    return GradedAnswer(parsed.record.id, classifier.is_like_old(parsed.answer))

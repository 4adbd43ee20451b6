"""The stages of explaining a thread: look for a slip, a bad result, a changed recipe and a passage, cheapest first."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from playhead.errors import Note
from playhead.experiments.blame.inside import explain_request, is_cured_without_oddities
from playhead.experiments.blame.recipes import RecipeTest, list_recipe_tests, run_recipe_test
from playhead.experiments.blame.search import Probe, StepSearch
from playhead.experiments.blame.sources import find_source
from playhead.experiments.blame.tool_results import ResultTest, run_result_test
from playhead.experiments.blame.trials import RunTrials
from playhead.experiments.cost import Stopped
from playhead.experiments.explain.rates import GradedAnswer, tally
from playhead.experiments.explain.results import BlamedStep, Trigger
from playhead.experiments.explain.state import ExplainState, Judgement, judge
from playhead.experiments.request import Edit
from playhead.experiments.runner import PARALLEL_CALLS, Trial
from playhead.threads.thread import Step
from playhead.wire.parse import read_answer_text

_PROBABLY_NO_SLIP = 0.55
"""At this chance, requests are searched for a passage before more is spent on forks."""
_LEFT_FOR_PASSAGES = 4
"""They are searched too once the calls that are left are no longer so many times those that were made."""
_FEWEST_FOR_A_SEARCH = 16
_FEWEST_REPEATS = 2
_HABIT = 0.4
"""A slip that the model makes this often may have a cause in its request."""
_FIX_FORKS = 2
_LOOKS_AT_A_CALL = 3
_MOST_RESULTS_SPLICED, _MOST_RESULTS_FORKED = 15, 3
"""Where more results than this differ from other runs', the tools' results vary anyway."""


@dataclass
class BlameState:
    """Everything that has been found so far. `steps` are those that led to the final answer, which is the last."""

    steps: Sequence[Step]
    search: StepSearch
    good_means: str
    passes: bool = False
    """Whether the recorded run passes."""
    grades: defaultdict[Probe, list[GradedAnswer]] = field(default_factory=lambda: defaultdict(list))
    better: dict[int, str] = field(default_factory=dict)
    """For a step's number, the record of another answer with which the run passed."""
    blamed: BlamedStep | None = None
    result: ResultTest | None = None
    """The test that found a tool's result at fault."""
    recipe: RecipeTest | None = None
    """The latest test of a recipe on whole forks."""
    inside: ExplainState | None = None
    """The search of one request that found the changes or passages at fault."""
    triggers: tuple[Trigger, ...] = ()
    paraphrases: list[Trigger] = field(default_factory=list)
    fix: tuple[int, tuple[Edit, ...], list[GradedAnswer]] | None = None
    """A step's number, edits, and the forks from that step with those edits."""
    stop_reason: Note | None = None

    @property
    def slip(self) -> int | None:
        """The place in `steps` of the step that slipped, if another answer of it was seen to cure the run."""
        at = self.search.culprit
        return at if at is not None and self.steps[at].number in self.better else None


class BlameInvestigation:
    """Runs the trials, keeps their results in `state`, and calls `publish` after each batch."""

    def __init__(self, trials: RunTrials, state: BlameState, publish: Callable[[], object]) -> None:
        self._trials, self._state, self._publish = trials, state, publish
        self._others = defaultdict[int, list[Trial]](list)
        """For each step, the fresh answers that did something else than the recorded one."""
        self._spliced: set[str] = set()
        self._cures: dict[int, Trial] = {}
        self._searched: set[int] = set()
        """The steps whose requests have had a whole search."""
        self._was_cut_short = False
        """Whether the latest search of a request ran out of calls."""

    async def run(self) -> None:
        state = self._state
        state.passes = await self._trials.grade_recorded()
        if state.passes:
            return
        if not (is_found := await self._find_odd_result()):
            await self._find_slip(give_up_at=0)
            if await self._find_bad_result():
                return
            # Even a slip that never repeats may be a change's doing, which spoils some step or other in most runs.
            if await self._find_changed_recipe():
                return
            is_found = state.slip is not None or await self._find_cause(is_brief=True)
        if not (is_found or await self._find_slip(_PROBABLY_NO_SLIP) or await self._find_cause(is_brief=False)):
            await self._find_slip(give_up_at=1)
            if not (state.inside or state.slip is not None) and state.search.needs_calls:
                state.stop_reason = Note("call_cap", "The calls that are left do not pay for the next trial.")
        if (at := state.slip) is not None:
            state.inside, state.triggers, state.paraphrases = None, (), []
            state.blamed, seen = _blame(state.steps[at]), state.search.trials[at].resample
            if seen.yes >= max(_FEWEST_REPEATS, _HABIT * seen.known):
                await self._search_inside(state.steps[at])
        await self._test_fix()

    async def _find_slip(self, give_up_at: float) -> bool:
        """Stops before a fork that no splice has suggested, once the chance that no step slipped is `give_up_at`."""
        search, trials = self._state.search, self._trials
        while probes := search.choose(trials.calls_left, PARALLEL_CALLS):
            kind, at = probes[0]
            is_dear = kind == "fork" and at < len(search.trials) - 1 and not search.has_nominee
            has_spent_share = give_up_at < 1 and trials.calls_left < _LEFT_FOR_PASSAGES * trials.runner.spent.calls
            if is_dear and (search.no_slip >= give_up_at or has_spent_share):
                break
            await trials.runner.gather(map(self._make, probes))
            self._publish()
        return self._state.slip is not None

    async def _find_odd_result(self) -> bool:
        """Follow up a field or sentence that stands out among the results, before each step is asked again."""
        state, trials, final = self._state, self._trials, self._state.steps[-1]
        if not trials.is_graded_alone(final.record.id) or any(list_recipe_tests(trials)):
            return False
        for _ in range(_FEWEST_REPEATS):
            await self._make(Probe("fork", len(state.steps) - 1))
        if state.search.trials[-1].fork.yes or not await is_cured_without_oddities(trials, final):
            return False
        return await self._search_inside(final, is_brief=True) and await self._rule_out_slip()

    async def _find_bad_result(self) -> bool:
        state, trials = self._state, self._trials
        # A fork with the program gets fresh results, so it may have passed for those and not for its answer.
        is_spliced = state.slip is not None and state.search.trials[state.slip].splice.yes
        if is_spliced or self._final_mostly_passes:
            return False
        others = await trials.list_other_results()
        for by_forks, most in ((False, _MOST_RESULTS_SPLICED), (True, _MOST_RESULTS_FORKED)):
            for other in others if len(others) <= most else ():
                test = await run_result_test(trials, other, by_forks=by_forks)
                if test.is_at_fault:
                    state.result, state.blamed = test, replace(_blame(other.step), part="tool_result")
                    return True
        return False

    async def _find_changed_recipe(self) -> bool:
        state, trials, final = self._state, self._trials, self._state.steps[-1]
        for test in list_recipe_tests(trials):
            # A change that spoils the final answer itself is found in that one request, for far fewer calls.
            is_last = test.step.record.scenario == final.record.scenario and not self._final_mostly_passes
            if is_last and await self._is_cured_by_other_recipe(final) and await self._search_inside(final):
                return True
            state.recipe = test
            await run_recipe_test(trials, test)
            if test.at_fault:
                return True
            self._publish()
        return False

    @property
    def _final_mostly_passes(self) -> bool:
        final = tally(self._state.grades[Probe("fork", len(self._state.steps) - 1)])
        return final.passed > final.failed

    async def _make(self, probe: Probe) -> None:
        state, step = self._state, self._state.steps[probe.step]
        if probe.kind == "resample":
            await self._resample(probe.step)
            return
        if probe.kind == "splice":
            answer = await self._choose_answer(probe.step)
            grade = await self._trials.splice(step, answer)
            if grade and grade.passed:
                self._cures[probe.step] = answer
                state.search.trials[probe.step].is_corrected = self._trials.corrects(step, answer)
        elif fresh := await self._resample(probe.step):
            answer, grade = fresh, await self._trials.fork(step, fresh)
        else:
            grade = None
        state.search.record(probe, grade and grade.passed)
        if grade:
            state.grades[probe].append(grade)
            if grade.passed and not self._trials.repeats(step, answer):
                state.better.setdefault(step.number, answer.exchange.id)

    async def _resample(self, at: int) -> Trial | None:
        step = self._state.steps[at]
        answer = await self._trials.sample(step)
        repeats = answer and self._trials.repeats(step, answer)
        self._state.search.record(Probe("resample", at), repeats)
        if answer and not repeats:
            self._others[at].append(answer)
        return answer

    async def _choose_answer(self, at: int) -> Trial:
        """The answer whose splice has passed, or else a new one, since the last may have been a detour."""
        if at in self._cures:
            return self._cures[at]
        if all(each.exchange.id in self._spliced for each in self._others[at]):
            await self._resample(at)
        answer = max(reversed(self._others[at]), key=lambda each: each.exchange.id not in self._spliced)
        self._spliced.add(answer.exchange.id)
        return answer

    async def _find_cause(self, *, is_brief: bool) -> bool:
        """Look for a passage that the model follows every time, which no fork shows."""
        state = self._state
        if self._final_mostly_passes:
            return False
        # Where a sub-agent's answer is the only source, removing it cures nothing, but correcting it does.
        consumed = [step for step in reversed(state.steps) if step.consumed_by]
        failing = await self._trials.find_failing_step()
        steps = [failing, *consumed]
        if is_brief:
            # The final request holds only a sub-agent's words, so the request that has their source goes first.
            steps = [*[step for step in consumed if step.depth and failing is state.steps[-1]][:1], failing]
        for step in steps:
            if step.number not in self._searched and await self._search_inside(step, is_brief=is_brief):
                if step.consumed_by and state.triggers:
                    text = read_answer_text(self._trials.store.reading(step.record.id).answer)
                    where, id = f"the answer of step {step.number}", step.record.id
                    state.paraphrases.insert(0, Trigger(text=text, where=where, record=id, kind="answer"))
                return await self._rule_out_slip()
        return False

    async def _rule_out_slip(self) -> bool:
        """Whether the passages stand as the cause. A result may do harm only because its call should not be made."""
        state = self._state
        if not (blamed := state.blamed):
            return bool(state.inside and judge(state.inside).verdict == "changed")
        at = [step.number for step in state.steps].index(blamed.number)
        seen = state.search.trials[at].resample
        if blamed.part == "answer":
            return True
        # If the calls ran out now, the result would be named before its call had been looked at.
        state.blamed = None
        for _ in range(_LOOKS_AT_A_CALL):
            if seen.yes > seen.no:
                break
            await self._resample(at)
        if not seen.yes:
            await self._make(Probe("fork", at))
            await self._find_slip(give_up_at=1 if blamed.number in state.better else 0)
        state.blamed = blamed
        return True

    async def _is_cured_by_other_recipe(self, step: Step) -> bool:
        trials = self._trials
        for diff in filter(None, trials.compare_recipes(step)):
            for _ in range(_FEWEST_REPEATS if diff.parts else 0):
                other = frozenset(range(len(diff.parts)) if diff.subject_is == "old" else ())
                answer = await trials.sample(step, diff.call(other))
                if answer and await trials.leads_to_pass(step, answer):
                    return True
        return False

    async def _search_inside(self, step: Step, *, is_traced: bool = False, is_brief: bool = False) -> bool:
        """Search a step's request, and then that of the step which wrote the passage at fault, if one did."""
        state = self._state
        self._was_cut_short = self._trials.calls_left < _FEWEST_FOR_A_SEARCH
        if self._was_cut_short:
            return False
        inside = await explain_request(self._trials, step, self._publish, must_answer=not is_traced, is_brief=is_brief)
        if not (inside and inside.stop_reason and inside.stop_reason.code == "no_lead"):
            self._searched.add(step.number)
        self._was_cut_short = bool(inside and inside.stop_reason and inside.stop_reason.code == "call_cap")
        found = judge(inside) if inside else Judgement("inconclusive")
        if not (inside and (found.blamed or found.drifted)):
            return False
        state.paraphrases += state.triggers
        state.inside, state.triggers = inside, inside.triggers if found.triggers else ()
        if found.verdict == "changed":
            state.blamed = None
        store, thread, passages = self._trials.store, self._trials.thread, map(inside.passages.get, found.triggers)
        sources = {each.text: at for each in passages if each and (at := find_source(store, thread, step, each))}
        state.triggers = tuple(
            replace(each, record=sources[each.text].record) if each.text in sources else each for each in state.triggers
        )
        if found.verdict != "changed" and (source := min(sources.values(), key=_number, default=None)):
            state.blamed = None
            if source.part == "answer":
                await self._search_inside(thread.steps[source.number - 1], is_traced=True)
            # Until its own request has been searched, a step may only have passed the fault on.
            if source.part == "answer" and state.inside is inside and self._was_cut_short:
                state.stop_reason = Note("call_cap", f"The calls ran out on the way back through step {source.number}.")
            elif state.inside and judge(state.inside).verdict != "changed":
                state.blamed = state.blamed or source
        return True

    async def _test_fix(self) -> None:
        """Fork with the edits that cure an earlier step. A cure of the final request has been tested as it is."""
        state, trials = self._state, self._trials
        if not (state.inside and state.inside.fix) or trials.is_graded_alone(state.inside.subject.id):
            return
        step, edits, grades = trials.thread.find_step(state.inside.subject.id), state.inside.fix.edits, []
        for _ in range(_FIX_FORKS):
            try:
                grades.append(await trials.fork(step, edits=edits))
            except Stopped:
                break
        state.fix = step.number, edits, list(filter(None, grades))


def _blame(step: Step) -> BlamedStep:
    return BlamedStep(number=step.number, record=step.record.id, part="answer")


def _number(step: BlamedStep) -> int:
    return step.number

"""Search one step's request for changes and passages at fault, judging each answer by how the run would end."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from playhead.errors import Note, ReplayRefused
from playhead.evaluators import Definition
from playhead.experiments.blame.trials import RunTrials
from playhead.experiments.cost import Stopped
from playhead.experiments.explain.grading import Grader, PassCriteria, Unscorable
from playhead.experiments.explain.investigation import Investigation
from playhead.experiments.explain.non_answers import passes_without_answering
from playhead.experiments.explain.passages import Passage, find_passages
from playhead.experiments.explain.posterior import PartPrior
from playhead.experiments.explain.rates import GradedAnswer
from playhead.experiments.explain.report import USUAL_CALLS
from playhead.experiments.explain.state import ExplainState
from playhead.experiments.runner import Trial
from playhead.gateway import Call
from playhead.threads.thread import Step
from playhead.wire.parse import ParsedCall

_MOST_UNKNOWN = 8
_BRIEF_TRIALS = 12
_FEWEST_ALIKE, _ODD_SUSPICION, _USUAL_NEED = 3, 20, 0.3
_SHARE_OF_CALLS = 0.5
"""One request may take this share of the calls that are left, or as many as one record's explanation, if more."""


async def explain_request(
    trials: RunTrials, step: Step, publish: Callable[[], object], *, must_answer: bool, is_brief: bool
) -> ExplainState | None:
    """What the search of a step's request found, or None if it cannot be sent again.

    Without `must_answer`, a reply such as "I don't know" may pass, which shows where the step had its words from.
    A brief search gives up, with the code `no_lead`, if none of its first trials passes.
    """
    try:
        diffs = trials.compare_recipes(step)
    except ReplayRefused:
        return None
    state = ExplainState(trials.store.get(step.record.id), diffs.forward)
    grader = _StepGrader(trials, step, diffs.forward.call(frozenset()).body, is_brief=is_brief)
    state.silence_passes = must_answer and bool(trials.checks) and passes_without_answering(PassCriteria(trials.checks))
    try:
        await _StepInvestigation(grader, state, diffs, publish).run(trials.checks, None)
    except (Stopped, Unscorable) as stop:
        if trials.runner.stopping or stop.code in ("cost_cap", "unpriced"):
            raise
        state.stop_reason = Note(stop.code, str(stop))
    return state


async def is_cured_without_oddities(trials: RunTrials, step: Step) -> bool:
    """Whether the run passes once all that stands out among a request's tool results is cut. It is only a lead."""
    try:
        call = trials.compare_recipes(step).forward.call(frozenset())
    except ReplayRefused:
        return False
    found = find_passages(call, step.record.id)
    shapes = _count_shapes(found.leaves)
    odd = [at for at, each in enumerate(found.leaves) if _is_among_alike(each, shapes) and _is_odd(each, shapes)]
    answer = await trials.sample(step, found.apply(call, odd)) if odd else None
    return bool(answer and await trials.leads_to_pass(step, answer))


class _StepInvestigation(Investigation):
    partner_odds = 0.05
    """A confirmed passage names its step, so only a likely partner is looked for."""

    async def _choose_criteria(self, checks: Sequence[Definition], against: str | None) -> None:
        self._criteria = PassCriteria(tuple(checks))

    def _add_passages(self) -> None:
        super()._add_passages()
        self._shapes = _count_shapes(self._state.passages.values())

    def _make_prior(self, number: int, passage: Passage) -> PartPrior:
        """An agent's results are much alike, and it needs most of each. So what stands out among them goes first."""
        prior = super()._make_prior(number, passage)
        if not _is_among_alike(passage, self._shapes):
            return prior
        if _is_odd(passage, self._shapes):
            return prior._replace(weight=_ODD_SUSPICION * prior.weight)
        return prior._replace(needed=max(prior.needed, _USUAL_NEED))


def _count_shapes(passages: Iterable[Passage]) -> Counter[str]:
    return Counter(_mask_numbers(each) for each in passages if each.role == "tool")


def _is_among_alike(passage: Passage, shapes: Counter[str]) -> bool:
    return passage.role == "tool" and max(shapes.values()) >= _FEWEST_ALIKE


def _is_odd(passage: Passage, shapes: Counter[str]) -> bool:
    return shapes[_mask_numbers(passage)] < _FEWEST_ALIKE


def _mask_numbers(passage: Passage) -> str:
    return re.sub(r"\d+", "0", passage.text)


class _StepGrader(Grader):
    """Passes an answer of one step if the run ends well with it."""

    def __init__(self, trials: RunTrials, step: Step, body: bytes, *, is_brief: bool) -> None:
        allowed = min(trials.calls_left, max(USUAL_CALLS, int(_SHARE_OF_CALLS * trials.calls_left)))
        super().__init__(trials.store, trials.runner, trials.finding_id, trials.runner.spent.calls + allowed)
        self._trials, self._step, self._body = trials, step, body
        self._results: dict[str, bool | None] = {}
        self._is_brief = is_brief
        # Answers that were paid for serve as controls, unless another recipe may have the same body.
        forward, backward = trials.compare_recipes(step)
        self._resamples = [] if forward.parts or (backward and backward.parts) else list(trials.resamples[step.number])

    async def trial(self, call: Call, criteria: PassCriteria, like: ParsedCall) -> Trial:
        if self.calls_left <= 0:
            raise Stopped(f"The search of step {self._step.number} used its share of the calls.", code="call_cap")
        if self._is_brief and len(self._results) >= _BRIEF_TRIALS:
            raise Stopped(f"No cut of step {self._step.number} has cured the run.", code="no_lead")
        is_own = like.record.id == self._step.record.id
        if is_own and call.body == self._body and self._resamples:
            trial = self._resamples.pop(0)
        else:
            trial = await super().trial(call, PassCriteria(()), like)
        if is_own:
            passed = await self._trials.leads_to_pass(self._step, trial)
            # A cut that leads where no result is known shows no cure. Left unrecorded, it would be chosen again.
            is_lost = passed is None and call.body != self._body and bool(trial.parsed.answer.as_response().tool_calls)
            self._results[trial.exchange.id] = False if is_lost else passed
            self._is_brief = self._is_brief and not passed
        else:
            self._results[trial.exchange.id] = await self._trials.grade_alone(trial.parsed)
        return trial

    def grade_trial(self, trial: Trial) -> GradedAnswer | None:
        if list(self._results.values())[-_MOST_UNKNOWN:] == [None] * _MOST_UNKNOWN:
            raise Unscorable(f"Other answers of step {self._step.number} could not be followed to the run's end.")
        passed = self._results[trial.exchange.id]
        return None if passed is None else GradedAnswer(trial.exchange.id, passed)

    async def passes(self, id: str, criteria: PassCriteria) -> bool | None:
        if id == self._step.record.id:
            return False
        return await super().passes(id, criteria)

    async def grade_stored(
        self, ids: Sequence[str], criteria: PassCriteria, *, free: bool = False
    ) -> list[GradedAnswer]:
        """Only final answers can be held to the run's checks."""
        if not self._trials.is_graded_alone(self._step.record.id):
            return []
        return await super().grade_stored(ids, criteria, free=free)

"""What an explanation has learnt so far, and the verdict that this supports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from playhead.errors import Note
from playhead.experiments.explain.grading import Regrading
from playhead.experiments.explain.posterior import Arm
from playhead.experiments.explain.rates import GradedAnswer, PassHistory, tally
from playhead.experiments.explain.recipes.mix import RecipeDiff
from playhead.experiments.explain.results import Verdict
from playhead.experiments.explain.search import LIKELY, SIBLING, Choice, Conclusion
from playhead.record import Record

_NEAR_CERTAIN = 0.95
_WORTH_NAMING = 0.1
"""A suspect has at least this share of the likeliest one's chance."""
_FEWEST_FOR_A_RATE = 8
_MOSTLY = 0.75


class AnswerShift(NamedTuple):
    """What comparing the answers themselves showed, and the difference in words."""

    source: Literal["recipe", "model"] | None
    difference: str = ""


@dataclass
class ExplainState:
    """Everything that an investigation has found so far. `diff` holds the two recipes under test."""

    subject: Record
    diff: RecipeDiff
    good_means: str = ""
    regrading: Regrading | None = None
    history: PassHistory = field(default_factory=PassHistory)
    later: list[GradedAnswer] = field(default_factory=list)
    """The stored answers under the new recipe."""
    trials: list[tuple[Choice, GradedAnswer]] = field(default_factory=list)
    conclusion: Conclusion | None = None
    compares_answers: bool = False
    """Whether nothing defines "good", so that the answers themselves are compared."""
    shift: AnswerShift | None = None
    served_then: set[str] = field(default_factory=set)
    served_now: set[str] = field(default_factory=set)
    """The names of the models that answered under the old recipe: in the records, and in their replays."""
    stop_reason: Note | None = None
    """Why the experiment ended before it was sure."""

    def own(self, wanted: Callable[[Arm], bool] = lambda arm: True) -> list[GradedAnswer]:
        """The trials of the subject's request, in the arms that `wanted` accepts."""
        return [grade for choice, grade in self.trials if choice != SIBLING and wanted(choice)]

    @property
    def replayed(self) -> list[GradedAnswer]:
        """The trials that replayed a sibling."""
        return [grade for choice, grade in self.trials if choice == SIBLING]

    @property
    def everything(self) -> Arm:
        return frozenset(range(len(self.diff.parts)))


class Judgement(NamedTuple):
    """The verdict on the model's behaviour, leaving out any change of evaluators. Parts are given by number."""

    verdict: Verdict
    at_fault: tuple[int, ...] = ()
    together: bool = False
    drifted: bool = False
    suspects: tuple[tuple[int, float], ...] = ()
    """Parts that may be at fault, with their chances. If `at_fault` is set too, it is not known which of those are."""
    cleared: tuple[int, ...] = ()
    confidence: float | None = None

    def present_in(self, arm: Arm) -> bool:
        return arm.issuperset(self.at_fault) if self.together else not arm.isdisjoint(self.at_fault)


def judge(state: ExplainState, *, outage: bool = False) -> Judgement:
    """Give the verdict that the trials so far support."""
    found, shift, parts = state.conclusion, state.shift, tuple(sorted(state.everything))
    if outage:
        return Judgement("inconclusive")
    if shift and shift.source != "recipe":
        drifted = shift.source == "model"
        return Judgement("changed" if drifted else "noise", drifted=drifted, cleared=parts)
    if found and found.confidence >= LIKELY and (found.parts or found.drifted):
        cleared = tuple(part for part in parts if part not in found.parts and found.part_chances[part] < 1 - LIKELY)
        return Judgement("changed", found.parts, found.together, found.drifted, (), cleared, found.confidence)
    if shift:
        return _judge_suspects(state, _chances_given_a_change(state), 1.0)
    if found and found.confidence >= LIKELY and len(state.own()) >= _FEWEST_FOR_A_RATE:
        return _judge_unchanged(state, found)
    if found and state.trials:
        return _judge_suspects(state, found.part_chances, found.change_chance - found.drift_chance)
    return Judgement("inconclusive")


def keeps_failing(state: ExplainState) -> bool:
    """Whether no change is at fault, and yet the request mostly fails."""
    found, own = state.conclusion, tally(state.own())
    if not found or found.parts or found.drifted or state.compares_answers or own.total < _FEWEST_FOR_A_RATE:
        return False
    return found.hard_input or own.failed >= _MOSTLY * own.total


def _judge_unchanged(state: ExplainState, found: Conclusion) -> Judgement:
    cleared = tuple(sorted(state.everything))
    if found.hard_input:
        return Judgement("input", cleared=cleared, confidence=found.confidence)
    if keeps_failing(state) and not (state.history.baseline and tally(state.own()).passed):
        return Judgement("inconclusive")
    return Judgement("noise", cleared=cleared, confidence=found.confidence)


def _chances_given_a_change(state: ExplainState) -> tuple[float, ...]:
    """Each part's chance, where the two whole recipes are known to differ."""
    if found := state.conclusion:
        return tuple(min(chance / found.change_chance, 1.0) for chance in found.part_chances)
    weights = [part.weight for part in state.diff.parts]
    return tuple(weight / sum(weights) for weight in weights)


def _judge_suspects(state: ExplainState, chances: tuple[float, ...], change_chance: float) -> Judgement:
    """Give a verdict where no one set of parts is likely enough, but all the suspects may be of one kind."""
    least = _WORTH_NAMING * max(chances, default=0)
    suspects = tuple(sorted((each for each in enumerate(chances) if each[1] >= least), key=lambda each: -each[1]))
    if not suspects:
        return Judgement("inconclusive")
    kinds = [part.kind for part in state.diff.parts]
    kind = kinds[suspects[0][0]]
    confidence = change_chance - sum(chance for part, chance in enumerate(chances) if kinds[part] != kind)
    if confidence < _NEAR_CERTAIN:
        return Judgement("inconclusive", suspects=suspects)
    at_fault = tuple(sorted(part for part, _ in suspects if kinds[part] == kind))
    return Judgement(
        "changed",
        at_fault,
        suspects=suspects if len(at_fault) > 1 else (),
        confidence=None if state.compares_answers else confidence,
    )

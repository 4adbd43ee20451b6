"""What an explanation has learnt so far, and the verdict that this supports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from playhead.errors import Note
from playhead.experiments.explain.grading import Regrading
from playhead.experiments.explain.posterior import Arm
from playhead.experiments.explain.rates import GradedAnswer, PassHistory, tally
from playhead.experiments.explain.recipes import RecipeDiff
from playhead.experiments.explain.results import Verdict
from playhead.experiments.explain.search import LIKELY, SIBLING, Choice, Conclusion
from playhead.record import Record


class AnswerShift(NamedTuple):
    """What comparing the answers themselves showed, and the difference in words."""

    source: Literal["recipe", "model"] | None
    difference: str = ""


@dataclass
class ExplainState:
    subject: Record
    contrast: RecipeDiff
    good_means: str = ""
    regrading: Regrading | None = None
    history: PassHistory = field(default_factory=PassHistory)
    later: list[GradedAnswer] = field(default_factory=list)
    """The stored answers under the new recipe."""
    trials: list[tuple[Choice, GradedAnswer]] = field(default_factory=list)
    conclusion: Conclusion | None = None
    by_likeness: bool = False
    """Whether nothing defines "good", so that the answers themselves are compared."""
    shift: AnswerShift | None = None
    served_then: set[str] = field(default_factory=set)
    served_now: set[str] = field(default_factory=set)
    """The names of the models that answered under the old recipe: in the records, and in their replays."""
    obstacle: Note | None = None
    """Why the inquiry ended before it was sure."""

    def own(self, wanted: Callable[[Arm], bool] = lambda arm: True) -> list[GradedAnswer]:
        """The trials of the request under study."""
        return [mark for choice, mark in self.trials if choice != SIBLING and wanted(choice)]

    @property
    def replayed(self) -> list[GradedAnswer]:
        """The trials of its siblings."""
        return [mark for choice, mark in self.trials if choice == SIBLING]

    @property
    def everything(self) -> Arm:
        return frozenset(range(len(self.contrast.parts)))


_NEAR_CERTAIN = 0.95
_WORTH_NAMING = 0.1
"""A suspect has at least this share of the likeliest one's chance."""
_FEWEST_FOR_A_RATE = 8
_MOSTLY = 0.75


class Judgement(NamedTuple):
    """About the model's behaviour alone: the evaluators are settled apart. Parts are given by their numbers."""

    verdict: Verdict
    guilty: tuple[int, ...] = ()
    together: bool = False
    drifted: bool = False
    suspects: tuple[tuple[int, float], ...] = ()
    """With their chances. Where there are `guilty` parts too, it is not known which of those are at fault."""
    cleared: tuple[int, ...] = ()
    confidence: float | None = None

    def present_in(self, arm: Arm) -> bool:
        return arm.issuperset(self.guilty) if self.together else not arm.isdisjoint(self.guilty)


def judge(notebook: ExplainState, *, outage: bool = False) -> Judgement:
    found, shift, parts = notebook.conclusion, notebook.shift, tuple(sorted(notebook.everything))
    if outage:
        return Judgement("inconclusive")
    if shift and shift.source != "recipe":
        drifted = shift.source == "model"
        return Judgement("changed" if drifted else "noise", drifted=drifted, cleared=parts)
    if found and found.confidence >= LIKELY and (found.parts or found.drifted):
        cleared = tuple(part for part in parts if part not in found.parts and found.part_chances[part] < 1 - LIKELY)
        return Judgement("changed", found.parts, found.together, found.drifted, (), cleared, found.confidence)
    if shift:
        return _among_suspects(notebook, _given_a_change(notebook), 1.0)
    if found and found.confidence >= LIKELY and len(notebook.own()) >= _FEWEST_FOR_A_RATE:
        return _unchanged(notebook, found)
    if found and notebook.trials:
        return _among_suspects(notebook, found.part_chances, found.change_chance - found.drift_chance)
    return Judgement("inconclusive")


def keeps_failing(notebook: ExplainState) -> bool:
    """Whether no change is at fault, and yet the request mostly fails."""
    found, own = notebook.conclusion, tally(notebook.own())
    if not found or found.parts or found.drifted or notebook.by_likeness or own.total < _FEWEST_FOR_A_RATE:
        return False
    return found.hard_input or own.failed >= _MOSTLY * own.total


def _unchanged(notebook: ExplainState, found: Conclusion) -> Judgement:
    cleared = tuple(sorted(notebook.everything))
    if found.hard_input:
        return Judgement("input", cleared=cleared, confidence=found.confidence)
    if keeps_failing(notebook) and not (notebook.history.baseline and tally(notebook.own()).passed):
        return Judgement("inconclusive")
    return Judgement("noise", cleared=cleared, confidence=found.confidence)


def _given_a_change(notebook: ExplainState) -> tuple[float, ...]:
    """Each part's chance, where the two whole recipes are known to differ."""
    if found := notebook.conclusion:
        return tuple(min(chance / found.change_chance, 1.0) for chance in found.part_chances)
    weights = [part.weight for part in notebook.contrast.parts]
    return tuple(weight / sum(weights) for weight in weights)


def _among_suspects(notebook: ExplainState, chances: tuple[float, ...], change_chance: float) -> Judgement:
    """No set of parts is likely enough, but all the likely ones may be of one kind."""
    least = _WORTH_NAMING * max(chances, default=0)
    suspects = tuple(sorted((each for each in enumerate(chances) if each[1] >= least), key=lambda each: -each[1]))
    if not suspects:
        return Judgement("inconclusive")
    kinds = [part.kind for part in notebook.contrast.parts]
    kind = kinds[suspects[0][0]]
    confidence = change_chance - sum(chance for part, chance in enumerate(chances) if kinds[part] != kind)
    if confidence < _NEAR_CERTAIN:
        return Judgement("inconclusive", suspects=suspects)
    guilty = tuple(sorted(part for part, _ in suspects if kinds[part] == kind))
    return Judgement(
        "changed",
        guilty,
        suspects=suspects if len(guilty) > 1 else (),
        confidence=None if notebook.by_likeness else confidence,
    )

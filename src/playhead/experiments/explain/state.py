"""What an explanation has learnt so far, and the verdict that this supports."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from playhead.errors import Note
from playhead.experiments.explain.grading import Regrading
from playhead.experiments.explain.passages import Passage
from playhead.experiments.explain.posterior import Arm
from playhead.experiments.explain.rates import GradedAnswer, PassHistory, tally
from playhead.experiments.explain.recipes.mix import RecipeDiff
from playhead.experiments.explain.results import Shrunk, Trigger, Verdict
from playhead.experiments.explain.search import LIKELY, SIBLING, Choice, Conclusion
from playhead.experiments.request import Edit
from playhead.record import Record

_NEAR_CERTAIN = 0.95
_WORTH_NAMING = 0.1
"""A suspect has at least this share of the likeliest one's chance."""
_FEWEST_FOR_A_RATE = 8
_FEWEST_FAILURES = 4
_MOSTLY = 0.75


class AnswerShift(NamedTuple):
    """What comparing the answers themselves showed, and the difference in words."""

    source: Literal["recipe", "model"] | None
    difference: str = ""


class TestedFix(NamedTuple):
    """Edits to a record's request that make it pass, and the trials of exactly that request."""

    record: str
    edits: tuple[Edit, ...]
    trials: Sequence[GradedAnswer]


@dataclass
class ExplainState:
    """Everything that an investigation has found so far. `diff` holds the two recipes under test."""

    subject: Record
    diff: RecipeDiff
    good_means: str = ""
    subject_fails: bool = False
    check_names: tuple[str, ...] = ()
    silence_passes: bool = False
    """Whether the checks would pass a reply that gives no answer."""
    regrading: Regrading | None = None
    history: PassHistory = field(default_factory=PassHistory)
    later: list[GradedAnswer] = field(default_factory=list)
    """The stored answers under the new recipe."""
    passages: dict[int, Passage] = field(default_factory=dict)
    """The passages under test, by their numbers as parts. These follow the numbers of the recipe's changes."""
    set_names: dict[Arm, str] = field(default_factory=dict)
    """What to call some sets of passages, such as all the sentences of one document."""
    trials: list[tuple[Choice, GradedAnswer]] = field(default_factory=list)
    non_answers: set[str] = field(default_factory=set)
    """The trials without some passages that passed the checks only by giving no answer."""
    conclusion: Conclusion | None = None
    triggers: tuple[Trigger, ...] = ()
    """The passages of the conclusion, once they are confirmed."""
    fix: TestedFix | None = None
    smallest: list[GradedAnswer] = field(default_factory=list)
    """The answers to the smallest request found that fails."""
    shrunk: Shrunk | None = None
    notes: list[Note] = field(default_factory=list)
    compares_answers: bool = False
    """Whether nothing defines "good", so that the answers themselves are compared."""
    shift: AnswerShift | None = None
    served_then: set[str] = field(default_factory=set)
    served_now: set[str] = field(default_factory=set)
    """The names of the models that answered under the old recipe: in the records, and in their replays."""
    stop_reason: Note | None = None
    """Why the experiment ended before it was sure."""

    def own(self, wanted: Callable[[Arm], bool] = lambda arm: True, *, cut: Sequence[int] = ()) -> list[GradedAnswer]:
        """The trials of the subject's request, in the arms that `wanted` accepts.

        Those that lack a passage outside `cut` are left out, since they may have failed for want of it.
        """
        kept = frozenset(self.passages).difference(cut)
        return [grade for arm, grade in self.trials if arm != SIBLING and kept <= arm and wanted(arm)]

    @property
    def replayed(self) -> list[GradedAnswer]:
        """The trials that replayed a sibling."""
        return [grade for choice, grade in self.trials if choice == SIBLING]

    @property
    def changes(self) -> Arm:
        return frozenset(range(len(self.diff.parts)))

    @property
    def everything(self) -> Arm:
        return self.changes.union(self.passages)

    @property
    def as_recorded(self) -> Arm:
        """The arm that is the subject's request."""
        return self.everything if self.diff.subject_is == "new" else frozenset(self.passages)


class Judgement(NamedTuple):
    """The verdict on the model's behaviour, leaving out any change of evaluators. Parts are given by number."""

    verdict: Verdict
    at_fault: tuple[int, ...] = ()
    """The changes at fault."""
    together: bool = False
    drifted: bool = False
    suspects: tuple[tuple[int, float], ...] = ()
    """Parts that may be at fault, with their chances. If `at_fault` is set too, it is not known which of those are."""
    cleared: tuple[int, ...] = ()
    confidence: float | None = None
    triggers: tuple[int, ...] = ()
    """The passages at fault."""

    @property
    def blamed(self) -> tuple[int, ...]:
        return self.at_fault + self.triggers

    def present_in(self, arm: Arm) -> bool:
        return arm.issuperset(self.blamed) if self.together else not arm.isdisjoint(self.blamed)


def judge(state: ExplainState, *, outage: bool = False) -> Judgement:
    """Give the verdict that the trials so far support."""
    found, shift, parts = state.conclusion, state.shift, tuple(sorted(state.changes))
    if outage:
        return Judgement("inconclusive")
    if shift and shift.source != "recipe":
        drifted = shift.source == "model"
        return Judgement("changed" if drifted else "noise", drifted=drifted, cleared=parts)
    if found and state.passages and not found.settled and not (found.parts and found.confirmed):
        # The search was cut short. It may have cleared the recipe and the model, though not every passage.
        suspects = () if found.confirmed else _list_suspects(found.part_chances)
        confidence, own = 1 - found.change_chance - found.drift_chance, tally(state.own())
        if found.hard_input and confidence >= LIKELY and own.failed >= max(_FEWEST_FAILURES, _MOSTLY * own.total):
            return Judgement("input", suspects=suspects, cleared=parts, confidence=confidence)
        if suspects:
            return Judgement("inconclusive", suspects=suspects)
    if found and found.confidence >= LIKELY and (found.parts or found.drifted):
        cleared = tuple(part for part in parts if part not in found.parts and found.part_chances[part] < 1 - LIKELY)
        changes = tuple(part for part in found.parts if part not in state.passages)
        triggers = tuple(part for part in found.parts if part in state.passages)
        verdict: Verdict = "changed" if changes or found.drifted else "input"
        return Judgement(verdict, changes, found.together, found.drifted, (), cleared, found.confidence, triggers)
    if shift:
        return _judge_suspects(state, _chances_given_a_change(state), 1.0)
    if found and found.confidence >= LIKELY and len(state.own()) >= _FEWEST_FOR_A_RATE:
        return _judge_unchanged(state, found)
    if found and state.trials:
        return _judge_suspects(state, found.part_chances[: len(parts)], found.change_chance - found.drift_chance)
    return Judgement("inconclusive")


def keeps_failing(state: ExplainState) -> bool:
    """Whether no change is at fault, and yet the request mostly fails."""
    found, own = state.conclusion, tally(state.own())
    if not found or found.parts or found.drifted or state.compares_answers or own.total < _FEWEST_FOR_A_RATE:
        return False
    return found.hard_input or own.failed >= _MOSTLY * own.total


def split_trials(state: ExplainState, judgement: Judgement) -> tuple[list[GradedAnswer], list[GradedAnswer]]:
    """The trials without the parts at fault, and those with them."""
    without = state.own(lambda arm: not judgement.present_in(arm), cut=judgement.triggers)
    return without, state.own(judgement.present_in)


def find_cure(state: ExplainState, judgement: Judgement) -> Arm | None:
    """The arm without the fault, and with every other passage, that has passed most often."""
    passing = {grade.id for grade in split_trials(state, judgement)[0] if grade.passed}
    cures = Counter(arm for arm, grade in state.trials if arm != SIBLING and grade.id in passing)
    return max(cures, key=cures.__getitem__, default=None) if judgement.blamed else None


def is_improvement(state: ExplainState, judgement: Judgement) -> bool:
    without, with_ = map(tally, split_trials(state, judgement))
    return not state.compares_answers and with_.passed * without.total > without.passed * with_.total


def is_only_source(state: ExplainState, judgement: Judgement) -> bool:
    """Whether the model mostly gives no answer without the triggers, so that it had nothing else to go on."""
    passing = [grade.id for grade in split_trials(state, judgement)[0] if grade.passed]
    return bool(judgement.triggers) and 2 * len(state.non_answers.intersection(passing)) > len(passing)


def find_relied_on(state: ExplainState) -> list[Passage]:
    """The passages that every trial with no answer lacked, and no trial that answered."""
    cuts = [
        (state.passages.keys() - arm, grade.id in state.non_answers) for arm, grade in state.trials if arm != SIBLING
    ]
    if not (silent := [cut for cut, is_silent in cuts if is_silent]):
        return []
    relied = set.intersection(*silent).difference(*(cut for cut, is_silent in cuts if not is_silent))
    return [state.passages[part] for part in sorted(relied)]


def _judge_unchanged(state: ExplainState, found: Conclusion) -> Judgement:
    cleared, own = tuple(sorted(state.changes)), tally(state.own())
    if found.hard_input:
        return Judgement("input", cleared=cleared, confidence=found.confidence)
    if own.failed >= own.passed:
        return Judgement("inconclusive")
    return Judgement("noise", cleared=cleared, confidence=found.confidence)


def _chances_given_a_change(state: ExplainState) -> tuple[float, ...]:
    """Each part's chance, where the two whole recipes are known to differ."""
    if found := state.conclusion:
        return tuple(min(chance / found.change_chance, 1.0) for chance in found.part_chances)
    weights = [part.weight for part in state.diff.parts]
    return tuple(weight / sum(weights) for weight in weights)


def _list_suspects(chances: tuple[float, ...]) -> tuple[tuple[int, float], ...]:
    least = _WORTH_NAMING * max(chances, default=0)
    return tuple(sorted((each for each in enumerate(chances) if each[1] >= least), key=lambda each: -each[1]))


def _judge_suspects(state: ExplainState, chances: tuple[float, ...], change_chance: float) -> Judgement:
    """Give a verdict where no one set of parts is likely enough, but all the suspects may be of one kind."""
    if not (suspects := _list_suspects(chances)):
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

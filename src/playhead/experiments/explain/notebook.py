"""All that an explanation has learnt so far. The inquiry writes it, and a report can be made from it at any time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from playhead.experiments.explain.history import PassHistory
from playhead.experiments.explain.posterior import Arm
from playhead.experiments.explain.rates import GradedAnswer
from playhead.experiments.explain.recipes import RecipeDiff
from playhead.experiments.explain.regrading import Regrading
from playhead.experiments.explain.search import SIBLING, Choice, Conclusion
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
    obstacle: str | None = None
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

"""Pass rates: their intervals, and whether one is really below another."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from playhead.experiments.explain.posterior import PassCount
from playhead.experiments.explain.results import Arm, Rate
from playhead.experiments.stats import fisher_p_value, wilson_interval
from playhead.record import Record

SIGNIFICANT = 0.05


class GradedAnswer(NamedTuple):
    """A record's id, and whether its answer passed."""

    id: str
    passed: bool


def tally(grades: Sequence[GradedAnswer]) -> PassCount:
    passed = sum(grade.passed for grade in grades)
    return PassCount(passed, len(grades) - passed)


def rate_of(count: int, total: int) -> Rate:
    """The share, with Wilson's interval."""
    rate, low, high = wilson_interval(count, total)
    return Rate(rate=rate, low=low, high=high)


def arm_of(name: str, grades: Sequence[GradedAnswer], *, stored: bool = False) -> Arm:
    passed = tally(grades).passed
    rate, low, high = wilson_interval(passed, len(grades))
    ids = tuple(grade.id for grade in grades)
    return Arm(name=name, passed=passed, trials=len(ids), rate=rate, low=low, high=high, stored=stored, records=ids)


def fell(before: Sequence[GradedAnswer], after: Sequence[GradedAnswer]) -> bool:
    return fisher_p_value(tally(before), tally(after)) < SIGNIFICANT


class PassHistory(NamedTuple):
    """Stored answers, oldest first. `since` is empty unless their pass rate clearly fell at some point."""

    baseline: Sequence[GradedAnswer] = ()
    since: Sequence[GradedAnswer] = ()


def history_of(grades: Sequence[GradedAnswer], record_of: Callable[[str], Record]) -> PassHistory:
    """Split the answers where their pass rate fell: where the served model changed, or else at the steepest fall."""
    served = [record_of(grade.id).execution.served_model for grade in grades]
    renamings = sorted({served.index(name) for name in served} - {0})
    for cuts in (renamings, range(1, len(grades))):
        chance, cut = min(
            ((fisher_p_value(tally(grades[:cut]), tally(grades[cut:])), cut) for cut in cuts), default=(1.0, 0)
        )
        # The best of many cuts looks like a fall by luck, so it must be as many times less likely.
        if cut and chance * len(cuts) < SIGNIFICANT:
            return PassHistory(grades[:cut], grades[cut:])
    return PassHistory(grades)

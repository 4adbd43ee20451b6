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


def tally(marks: Sequence[GradedAnswer]) -> PassCount:
    passed = sum(mark.passed for mark in marks)
    return PassCount(passed, len(marks) - passed)


def rate_of(count: int, total: int) -> Rate:
    """The share, with Wilson's interval."""
    rate, low, high = wilson_interval(count, total)
    return Rate(rate=rate, low=low, high=high)


def arm_of(name: str, marks: Sequence[GradedAnswer], *, stored: bool = False) -> Arm:
    passed = tally(marks).passed
    share = rate_of(passed, len(marks))
    return Arm(
        name=name,
        passed=passed,
        trials=len(marks),
        rate=share.rate,
        low=share.low,
        high=share.high,
        stored=stored,
        records=tuple(mark.id for mark in marks),
    )


def fell(before: Sequence[GradedAnswer], after: Sequence[GradedAnswer]) -> bool:
    return fisher_p_value(tally(before), tally(after)) < SIGNIFICANT


class PassHistory(NamedTuple):
    """Stored answers, oldest first. `since` is empty unless their pass rate clearly fell at some point."""

    baseline: Sequence[GradedAnswer] = ()
    since: Sequence[GradedAnswer] = ()


def history_of(marks: Sequence[GradedAnswer], record_of: Callable[[str], Record]) -> PassHistory:
    """Cut where the served model's name changed, or else where the fall is steepest."""
    served = [record_of(mark.id).execution.served_model for mark in marks]
    renamings = sorted({served.index(name) for name in served} - {0})
    for cuts in (renamings, range(1, len(marks))):
        chance, cut = min(
            ((fisher_p_value(tally(marks[:cut]), tally(marks[cut:])), cut) for cut in cuts), default=(1.0, 0)
        )
        # The best of many cuts looks like a fall by luck, so it must be as many times less likely.
        if cut and chance * len(cuts) < SIGNIFICANT:
            return PassHistory(marks[:cut], marks[cut:])
    return PassHistory(marks)

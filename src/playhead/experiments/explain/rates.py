"""Pass rates: their intervals, and whether one is really below another."""

from collections.abc import Callable, Sequence
from math import comb, sqrt
from typing import NamedTuple

from playhead.experiments.explain.posterior import PassCount
from playhead.experiments.explain.results import Arm, Rate
from playhead.record import Record

SIGNIFICANT = 0.05

_Z = 1.96


class GradedAnswer(NamedTuple):
    """A record's id, and whether its answer passed."""

    id: str
    passed: bool


def tally(marks: Sequence[GradedAnswer]) -> PassCount:
    passed = sum(mark.passed for mark in marks)
    return PassCount(passed, len(marks) - passed)


def rate_of(count: int, total: int) -> Rate:
    """The share, with Wilson's interval."""
    middle = (count + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return Rate(rate=round(count / total, 4), low=round(abs(middle - reach), 4), high=round(middle + reach, 4))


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


def chance_of_fall(before: Sequence[GradedAnswer], after: Sequence[GradedAnswer]) -> float:
    """How often chance alone would put so few of the passes after: Fisher's exact test, one-sided."""
    passed, failed = tally([*before, *after])
    ways = sum(comb(passed, few) * comb(failed, len(after) - few) for few in range(tally(after).passed + 1))
    return ways / comb(passed + failed, len(after))


def fell(before: Sequence[GradedAnswer], after: Sequence[GradedAnswer]) -> bool:
    return chance_of_fall(before, after) < SIGNIFICANT


class PassHistory(NamedTuple):
    """Stored answers, oldest first. `since` is empty unless their pass rate clearly fell at some point."""

    baseline: Sequence[GradedAnswer] = ()
    since: Sequence[GradedAnswer] = ()


def history_of(marks: Sequence[GradedAnswer], record_of: Callable[[str], Record]) -> PassHistory:
    """Cut where the served model's name changed, or else where the fall is steepest."""
    served = [record_of(mark.id).execution.served_model for mark in marks]
    renamings = sorted({served.index(name) for name in served} - {0})
    for cuts in (renamings, range(1, len(marks))):
        chance, cut = min(((chance_of_fall(marks[:cut], marks[cut:]), cut) for cut in cuts), default=(1.0, 0))
        # The best of many cuts looks like a fall by luck, so it must be as many times less likely.
        if cut and chance * len(cuts) < SIGNIFICANT:
            return PassHistory(marks[:cut], marks[cut:])
    return PassHistory(marks)

"""Pass rates: their intervals, and whether one is really below another."""

from collections.abc import Sequence
from math import comb, sqrt
from typing import NamedTuple

from playhead.experiments.explain.posterior import PassCount
from playhead.experiments.explain.results import Arm, Rate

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

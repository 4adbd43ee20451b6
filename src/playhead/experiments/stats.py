"""The statistics behind the verdicts of impact, explain, the suite and alerts.

A paired difference is one record's mean over its repeats, new less old: repeats of a request are not independent
evidence about other requests.
"""

import functools
import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

Verdict = Literal["better", "worse", "unchanged", "inconclusive"]

FALSE_ALARMS = 0.05
MARGIN = 0.15
SAMPLE = 40
LOOKS = (1, 3, 5)
"""How many times each record has been replayed under each recipe when a verdict is tried."""

_INDEPENDENT_LOOKS = 2
"""The looks share most of their data, so together they raise false alarms no more than two would."""
_Z = 1.96
"""The normal quantile for a 95% interval."""


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def wilson_interval(count: int, total: int) -> Interval:
    """A share with its 95% Wilson interval, to four decimals."""
    middle = (count + _Z**2 / 2) / (total + _Z**2)
    half_width = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return Interval(round(count / total, 4), round(abs(middle - half_width), 4), round(middle + half_width, 4))


def exact_interval(count: int, total: int) -> Interval:
    """A share with its 95% Clopper-Pearson interval, to four decimals. It holds even for a handful of trials."""
    low, high = 1 - _find_upper_bound(total - count, total), _find_upper_bound(count, total)
    return Interval(round(count / total, 4), round(low, 4), round(high, 4))


def _find_upper_bound(count: int, total: int) -> float:
    """Find by bisection the rate at which at most `count` of `total` has a chance of 2.5%."""
    if count == total:
        return 1.0
    ways = math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)
    low, high = count / total, 1.0
    for _ in range(24):
        rate = (low + high) / 2
        chance = term = math.exp(ways + count * math.log(rate) + (total - count) * math.log1p(-rate))
        for few in range(count, 0, -1):
            term *= few * (1 - rate) / ((total - few + 1) * rate)
            chance += term
            if term < 1e-12:
                break
        low, high = (rate, high) if chance > FALSE_ALARMS / 2 else (low, rate)
    return high


def binomial_cdf(passed: int, trials: int, rate: float) -> float:
    """The chance of at most this many passes, if each trial passes at `rate`."""
    return sum(math.comb(trials, few) * rate**few * (1 - rate) ** (trials - few) for few in range(passed + 1))


def fisher_p_value(before: tuple[int, int], after: tuple[int, int]) -> float:
    """The chance that so few of the passes come after: Fisher's exact test, one-sided. Each is (passed, failed)."""
    passed, failed, drawn = before[0] + after[0], before[1] + after[1], sum(after)
    ways = sum(math.comb(passed, few) * math.comb(failed, drawn - few) for few in range(after[0] + 1))
    return ways / math.comb(passed + failed, drawn)


def divergence(share: float, expected: float) -> float:
    """The log likelihood ratio, for one trial, of a share against the expected one (Kullback and Leibler)."""
    outcomes = ((share, expected), (1 - share, 1 - expected))
    return sum(seen * math.log(seen / due) for seen, due in outcomes if seen > 0 and due > 0)


def confidence_for(tests: int) -> float:
    """The level at which this many intervals, each tried at every look, keep false alarms to 5% in all."""
    return 1 - FALSE_ALARMS / (tests * _INDEPENDENT_LOOKS)


def share_interval(deltas: Sequence[float], confidence: float) -> Interval:
    """The interval for the mean of differences between values from 0 to 1, such as scores."""
    count, mean = len(deltas), fmean(deltas)
    # Adding half a record that fell from 1 to 0, and half of one that rose, keeps a small sample from looking certain.
    size = count + 1
    centre = mean * count / size
    variance = (math.fsum(delta**2 for delta in deltas) + 1 - size * centre**2) / count
    half_width = max(_quantile(confidence, count) * math.sqrt(variance / size), _unseen_share(count))
    return Interval(mean, max(centre - half_width, -1), min(centre + half_width, 1))


def amount_interval(deltas: Sequence[float], confidence: float) -> Interval:
    """The interval for the mean of two or more unbounded differences, such as in latency."""
    mean = fmean(deltas)
    half_width = _quantile(confidence, len(deltas) - 1) * stdev(deltas) / math.sqrt(len(deltas))
    return Interval(mean, mean - half_width, mean + half_width)


def verdict_of(interval: Interval, margin: float = MARGIN) -> Verdict:
    if interval.high < 0:
        return "worse"
    if interval.low > 0:
        return "better"
    return "unchanged" if -margin <= interval.low and interval.high <= margin else "inconclusive"


def is_worth_repeating(deltas: Sequence[float], confidence: float, margin: float = MARGIN) -> bool:
    """Whether the verdict is open, and there is noise that repeats could average out."""
    return any(deltas) and verdict_of(share_interval(deltas, confidence), margin) == "inconclusive"


def _unseen_share(count: int) -> float:
    """The largest share of the traffic that a sample of this size misses altogether one time in twenty."""
    return 1 - math.pow(FALSE_ALARMS, 1 / count)


@functools.lru_cache(maxsize=1024)
def _quantile(confidence: float, degrees: int) -> float:
    """Find by bisection the t for which this share of Student's distribution lies between -t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_share(angle, degrees) < confidence else (low, angle)
    return math.sqrt(degrees) * math.tan(high)


def _central_share(angle: float, degrees: int) -> float:
    """The share of Student's distribution within sqrt(degrees) * tan(angle) of zero, by its exact finite series.

    See Abramowitz and Stegun, Handbook of Mathematical Functions, 26.7.3 and 26.7.4.
    """
    odd, cosine = degrees % 2, math.cos(angle)
    total, term = 0.0, math.sin(angle) * cosine**odd
    for step in range(odd + 1, degrees, 2):
        total += term
        term *= cosine * cosine * step / (step + 1)
    return (angle + total) * 2 / math.pi if odd else total

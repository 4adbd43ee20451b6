"""Each measure of a scenario's calls as a share, so that one test serves for all of them.

A share's variance is bounded, so neither noisy scores nor one very slow or costly call can pass for a change.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from playhead.settings.alerts import Measure
from playhead.store.tallies import RollupTotals

_LEAST_DISPERSION = 0.5


class ScenarioCalls:
    """One scenario's calls, period by period."""

    def __init__(self, periods: Sequence[RollupTotals]) -> None:
        self.periods = periods
        self.tally = RollupTotals(0, 0)
        for period in periods:
            self.tally.absorb(period)
        self.totals = self.tally.totals()

    @cached_property
    def costs(self) -> list[tuple[float, int]]:
        """Each period's cost, and its number of priced calls, the cheapest calls first."""
        costs = [(float(each.cost), each.priced) for each in self.periods if each.priced]
        return sorted(costs, key=lambda each: each[0] / each[1])


class Measurement(NamedTuple):
    """A measure in the baseline or in the window. `share` grows as things get worse, and rests on `trials`."""

    value: float
    share: float
    trials: float
    calls: int


Pair = tuple[Measurement, Measurement]


class MeasureReader(NamedTuple):
    """One way to read a measure. `least` is the smallest change that matters."""

    measure: Measure
    read: Callable[[ScenarioCalls, ScenarioCalls], Pair | None]
    least: float
    is_relative: bool = False

    def change(self, pair: Pair) -> float:
        """How much worse it got, in units of the least change."""
        before, after = pair
        if self.is_relative:
            return (after.value / before.value - 1) / self.least
        return (after.share - before.share) / self.least


def pooled(pairs: Sequence[Pair]) -> Pair:
    """Weigh each scenario's baseline by its calls in the window, so that a new mix of scenarios is no change."""
    calls = sum(after.calls for _, after in pairs)
    weights = [after.calls / calls for _, after in pairs]

    def mean(sides: Sequence[Measurement]) -> Measurement:
        weighted = list(zip(weights, sides, strict=True))
        return Measurement(
            value=sum(weight * side.value for weight, side in weighted),
            share=sum(weight * side.share for weight, side in weighted),
            trials=1 / sum(weight**2 / side.trials for weight, side in weighted),
            calls=sum(side.calls for side in sides),
        )

    return mean([before for before, _ in pairs]), mean([after for _, after in pairs])


def evidence(pair: Pair) -> float:
    """The log of how much likelier the calls are with a share for each side than with one for both. 0 for a fall."""
    before, after = pair
    common = sum(side.share * side.trials for side in pair) / sum(side.trials for side in pair)
    if not before.share < common < after.share:
        return 0
    return sum(side.trials * _divergence(side.share, common) for side in pair)


def _divergence(share: float, expected: float) -> float:
    outcomes = ((share, expected), (1 - share, 1 - expected))
    return sum(seen * math.log(seen / due) for seen, due in outcomes if seen > 0 and due > 0)


def _score(before: ScenarioCalls, after: ScenarioCalls) -> Pair | None:
    sides = [
        Measurement(totals.score, 1 - totals.score, totals.scored_calls, totals.scored_calls)
        for totals in (before.totals, after.totals)
        if totals.score is not None
    ]
    return (sides[0], sides[1]) if sides[1:] else None


def _errors(before: ScenarioCalls, after: ScenarioCalls) -> Pair:
    def side(tally: RollupTotals) -> Measurement:
        rate = tally.errors / tally.calls
        return Measurement(rate, rate, tally.calls, tally.calls)

    return side(before.tally), side(after.tally)


def _latency(percent: int, before: ScenarioCalls, after: ScenarioCalls) -> Pair | None:
    """The share of calls that are slower than the baseline's percentile."""
    if (mark := before.tally.bin_at(percent)) is None or not after.tally.latencies:
        return None

    def side(calls: ScenarioCalls) -> Measurement:
        bins = calls.tally.latencies
        timed, slower = sum(bins.values()), sum(count for bin, count in bins.items() if bin > mark)
        return Measurement(getattr(calls.totals, f"latency_p{percent}_ms"), slower / timed, timed, timed)

    return side(before), side(after)


def _cost(before: ScenarioCalls, after: ScenarioCalls) -> Pair | None:
    """A call's mean cost as a share of the two means' sum, leaving out the window's dearest period."""
    if not (before.tally.cost > 0 and after.costs):
        return None
    usual, kept = float(before.tally.cost) / before.tally.priced, after.costs[:-1] or after.costs
    priced = sum(calls for _, calls in kept)
    mean = sum(cost for cost, _ in kept) / priced
    spread = sum(calls * (cost / calls / usual - 1) ** 2 for cost, calls in before.costs) / len(before.costs)
    # Near a half, this share has a sixteenth of the cost's relative variance, where a trial has a quarter.
    worth = 4 / max(spread, _LEAST_DISPERSION)
    return (
        Measurement(usual, 0.5, worth * before.tally.priced, before.tally.priced),
        Measurement(mean, mean / (mean + usual), worth * priced, priced),
    )


GAUGES = {
    "score": MeasureReader("score", _score, 0.1),
    "error rate": MeasureReader("errors", _errors, 0.05),
    "median latency": MeasureReader("latency", partial(_latency, 50), 0.5, is_relative=True),
    "p95 latency": MeasureReader("latency", partial(_latency, 95), 1.0, is_relative=True),
    "cost per call": MeasureReader("cost", _cost, 0.5, is_relative=True),
}

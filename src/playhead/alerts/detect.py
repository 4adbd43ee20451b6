"""Whether traffic has got worse than its own baseline, and whether it has recovered. Totals in, verdicts out.

A share's variance is bounded, so neither noisy scores nor one very slow or costly call can pass for a change.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import msgspec

from playhead.db.rollups import DAY, HOUR, MINUTE, Cells
from playhead.db.stats import RollupTotals
from playhead.experiments.stats import divergence
from playhead.settings.alerts import AlertSettings, Measure

_LEAST_DISPERSION = 0.5
_CONVINCING = 18
"""Chance gives this much evidence less than once in 60 million looks."""
_WIDENING = 4
_PLENTY = 20
"""A window with this many times `min_calls` need not be widened."""
_LEAST_CHANGE = {"low": 2, "normal": 1, "high": 0.5}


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


Scenarios = dict[str, ScenarioCalls]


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


def _pool(pairs: Sequence[Pair]) -> Pair:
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


def _weigh_evidence(pair: Pair) -> float:
    """The log of how much likelier the calls are with a share for each side than with one for both. 0 for a fall."""
    before, after = pair
    common = sum(side.share * side.trials for side in pair) / sum(side.trials for side in pair)
    if not before.share < common < after.share:
        return 0
    return sum(side.trials * divergence(side.share, common) for side in pair)


def _score(before: ScenarioCalls, after: ScenarioCalls) -> Pair | None:
    sides = [
        Measurement(totals.score, 1 - totals.score, totals.scored_calls, totals.scored_calls)
        for totals in (before.totals, after.totals)
        if totals.score is not None
    ]
    return (sides[0], sides[1]) if sides[1:] else None


def _rate(counted: str, before: ScenarioCalls, after: ScenarioCalls) -> Pair:
    def side(tally: RollupTotals) -> Measurement:
        rate = getattr(tally, counted) / tally.calls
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


_READERS = {
    "score": MeasureReader("score", _score, 0.1),
    "error rate": MeasureReader("errors", partial(_rate, "errors"), 0.05),
    "rate of thumbs down": MeasureReader("feedback", partial(_rate, "down"), 0.02),
    "median latency": MeasureReader("latency", partial(_latency, 50), 0.5, is_relative=True),
    "p95 latency": MeasureReader("latency", partial(_latency, 95), 1.0, is_relative=True),
    "cost per call": MeasureReader("cost", _cost, 0.5, is_relative=True),
}


class Regression(msgspec.Struct, frozen=True, kw_only=True):
    """A change for the worse, in the `calls` from `since`: those of one scenario, or of all."""

    measure: Measure
    figure: str
    before: float | str
    after: float | str
    calls: int
    since: int
    scenario: str | None = None


class TrafficTotals(NamedTuple):
    """Totals up to `now`: by the minute for the last hour or two, and by the hour before that."""

    cells: Cells
    now: int

    def between(self, since: int, until: int) -> Cells:
        return {key: tally for key, tally in self.cells.items() if since <= key[0] < until}

    def since(self, start: int) -> Cells:
        return self.between(start, self.now + 1)

    def period_at(self, moment: int) -> int:
        return moment - moment % (HOUR if moment < minutes_from(self.now) else MINUTE)

    def without(self, since: int, until: int) -> "TrafficTotals":
        gap = range(self.period_at(since), until)
        return TrafficTotals({key: tally for key, tally in self.cells.items() if key[0] not in gap}, self.now)


def minutes_from(now: int) -> int:
    return now - now % HOUR - HOUR


def window_starts(alert: AlertSettings, traffic: TrafficTotals) -> Iterator[int]:
    """The configured window, then ever wider ones, up to the baseline's length."""
    width = alert.window_s
    while width <= max(alert.baseline_s, alert.window_s):
        yield traffic.period_at(traffic.now - width)
        width *= _WIDENING


def detect(alert: AlertSettings, traffic: TrafficTotals, measures: Collection[Measure]) -> list[Regression]:
    """Find at most one regression for each measure, from the narrowest window that shows it."""
    found: dict[Measure, Regression] = {}
    readers = {figure: reader for figure, reader in _READERS.items() if reader.measure in measures}
    for number, start in enumerate(window_starts(alert, traffic)):
        recent, earlier = traffic.since(start), traffic.between(start - alert.baseline_s, start)
        if number == 0 and "model" in measures and (newcomer := _find_new_model(alert, earlier, recent, start)):
            found["model"] = newcomer
        window, baseline = _by_scenario(recent), _by_scenario(earlier)
        same_hours = _by_scenario(_at_these_hours(earlier, start, traffic.now))
        for figure, reader in list(readers.items()):
            pairs = _measure_pairs(reader, baseline, window)
            if reader.measure not in found and (
                worst := _find_worst(alert, reader, pairs, _measure_pairs(reader, same_hours, window))
            ):
                scenario, (before, after) = worst
                found[reader.measure] = Regression(
                    measure=reader.measure,
                    figure=figure,
                    before=before.value,
                    after=after.value,
                    calls=after.calls,
                    since=start,
                    scenario=scenario,
                )
            if pairs and min(after.calls for _, after in pairs.values()) >= _PLENTY * alert.min_calls:
                del readers[figure]
        if not readers:
            break
    return list(found.values())


def has_recovered(alert: AlertSettings, traffic: TrafficTotals, shift: Regression, opened: int) -> bool:
    """Say whether the calls since `opened` are like the earlier baseline. It takes as many as showed the problem."""
    baseline = _by_scenario(traffic.between(shift.since - alert.baseline_s, shift.since))
    for start in window_starts(alert, traffic):
        recent = traffic.since(max(start, opened))
        if shift.measure == "model":
            served = _count_served(recent)
            if served.total() >= alert.min_calls:
                return start >= opened and shift.after not in served
        else:
            reader = _READERS[shift.figure]
            pair = _measure_pairs(reader, baseline, _by_scenario(recent)).get(shift.scenario)
            if pair and pair[1].calls >= shift.calls:
                return reader.change(pair) < _LEAST_CHANGE[alert.sensitivity] / 2
    return False


def _by_scenario(cells: Cells) -> Scenarios:
    periods = defaultdict[str, list[RollupTotals]](list)
    for (_, recipe), tally in cells.items():
        periods[recipe.scenario].append(tally)
    return {scenario: ScenarioCalls(each) for scenario, each in periods.items()}


def _at_these_hours(earlier: Cells, start: int, now: int) -> Cells:
    """The calls of earlier days at about the window's time of day."""
    first, length = start - HOUR, now - start + HOUR
    return {key: tally for key, tally in earlier.items() if key[0] < first and (key[0] - first) % DAY <= length}


def _measure_pairs(reader: MeasureReader, baseline: Scenarios, window: Scenarios) -> dict[str | None, Pair]:
    """Measure the baseline and the window for each scenario, and for all of them together under the key None."""
    # A new scenario has no usual score, latency or cost, but it should fail no more often than the others.
    others = (
        ScenarioCalls([each.tally for each in baseline.values()]) if baseline and reader.measure == "errors" else None
    )
    pairs: dict[str | None, Pair] = {
        scenario: pair
        for scenario, calls in window.items()
        if (usual := baseline.get(scenario, others)) and (pair := reader.read(usual, calls))
    }
    return {None: _pool(list(pairs.values())), **pairs} if pairs else {}


def _find_worst(
    alert: AlertSettings, reader: MeasureReader, pairs: dict[str | None, Pair], daily: dict[str | None, Pair]
) -> tuple[str | None, Pair] | None:
    def is_enough(pair: Pair) -> bool:
        return min(side.calls for side in pair) >= alert.min_calls

    least = _LEAST_CHANGE[alert.sensitivity]
    shifted = [
        (scenario, pair)
        for scenario, pair in pairs.items()
        if is_enough(pair) and reader.change(pair) >= least and _weigh_evidence(pair) >= _CONVINCING
        if not (scenario in daily and is_enough(daily[scenario]) and reader.change(daily[scenario]) < least)
    ]
    return max(shifted, key=lambda each: round(_weigh_evidence(each[1]), 6), default=None)


def _count_served(cells: Cells, scenarios: Collection[str] | None = None) -> Counter[str]:
    served = Counter[str]()
    for (_, recipe), tally in cells.items():
        if recipe.served_model and (scenarios is None or recipe.scenario in scenarios):
            served[recipe.served_model] += tally.calls
    return served


def _find_new_model(alert: AlertSettings, earlier: Cells, recent: Cells, start: int) -> Regression | None:
    shared = {recipe.scenario for _, recipe in earlier} & {recipe.scenario for _, recipe in recent}
    usual, known = _count_served(earlier, shared), _count_served(earlier)
    for model, calls in _count_served(recent, shared).most_common():
        if model not in known and usual.total() >= alert.min_calls:
            before = usual.most_common(1)[0][0]
            return Regression(
                measure="model", figure="served model", before=before, after=model, calls=calls, since=start
            )
    return None

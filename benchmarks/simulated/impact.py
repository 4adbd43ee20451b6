"""`impact` on a change that harms one scenario, or none."""

from random import Random

from playhead.experiments import stats
from playhead.experiments.impact.results import Verdict
from simulated.traffic import Input, Outcome, Traffic


def impact(drop: float, random: Random) -> Outcome:
    """The first scenario is the one that drops. Calls are counted for it alone."""
    scenarios = random.choice([1, 3, 8])
    confidence = stats.confidence_for(scenarios)
    size = stats.SAMPLE if drop else random.choice([5, 15, stats.SAMPLE])
    # A filter that picks failures makes any change look good, to a method that trusts the stored answers.
    only_failures = not drop and random.random() < 0.3

    verdicts, calls, flips = [], [], []
    for scenario in range(scenarios):
        traffic = Traffic(random, 0 if scenario else drop)
        records = [traffic.pick(passed=False) if only_failures else traffic.draw() for _ in range(size)]
        verdict, repeats = _verdict(traffic, records, confidence)
        verdicts.append(verdict)
        calls.append(2 * size * repeats)
        flips.append(traffic.passes(records[0].rate, harmed=True) != records[0].passed)
    alarm = not {"worse", "better"}.isdisjoint(verdicts)
    right = verdicts[0] == ("worse" if drop else "unchanged")
    return Outcome(alarm, right, calls[0], flips[0], verdicts[0] == "unchanged")


def _verdict(traffic: Traffic, records: list[Input], confidence: float) -> tuple[Verdict, int]:
    """A scenario's verdict, and how often each record was replayed under each recipe."""
    sums = [0] * len(records)
    for repeats in range(1, stats.LOOKS[-1] + 1):
        for place, record in enumerate(records):
            sums[place] += traffic.passes(record.rate, harmed=True) - traffic.passes(record.rate)
        deltas = [total / repeats for total in sums]
        if repeats in stats.LOOKS and not stats.is_worth_repeating(deltas, confidence):
            break
    return stats.verdict_of(stats.share_interval(deltas, confidence)), repeats

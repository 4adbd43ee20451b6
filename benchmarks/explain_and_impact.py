"""False alarms, power and calls of `explain` and `impact` on simulated traffic, as Markdown tables. Seeded."""

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from random import Random
from statistics import fmean, median

from simulated.answers import compare
from simulated.explain import Case, explain
from simulated.impact import impact, search_slices
from simulated.traffic import WORDINGS, Outcome
from simulated.triggers import Shape, count_leave_one_out_calls, find_triggers

Cases = dict[str, tuple[Callable[[Random], Outcome], int]]
"""By name: one run, and how many to make."""

_SOME_SIBLINGS = (20, 60, 200)

UNCHANGED: Cases = {
    "`explain`, 0 to 20 harmless edits": (partial(explain, Case(edits=(0, 1, 2, 4, 8, 20))), 400),
    "`explain` with no check": (partial(compare, 0, 1), 700),
    "`impact`, 1 to 8 scenarios": (partial(impact, 0), 2000),
}
EXPLAIN: Cases = {
    **{
        f"1 of 1 to 8 edits, drop {drop}": (partial(explain, Case(drop, causes=1)), 60) for drop in (0.2, 0.4, 0.6, 0.8)
    },
    **{f"1 of 20 edits, drop {drop}": (partial(explain, Case(drop, (20,), 1)), 50) for drop in (0.6, 0.8)},
    "Either of 2 in 8 edits, drop 0.7": (partial(explain, Case(0.7, (8,), 2)), 50),
    "2 of 8 edits, only together, drop 0.7": (partial(explain, Case(0.7, (8,), 2, together=True)), 50),
    "Model update, drop 0.3": (partial(explain, Case(0.3, (0,), drifted=True, siblings=_SOME_SIBLINGS)), 60),
    "Model update, drop 0.6": (partial(explain, Case(0.6, (0,), drifted=True, siblings=_SOME_SIBLINGS)), 60),
    "The same beside 4 harmless edits": (partial(explain, Case(0.6, (4,), drifted=True, siblings=_SOME_SIBLINGS)), 60),
    "No check: a fact changes in every answer": (partial(compare, 1, 1), 50),
    "No check: a fact changes in half of them": (partial(compare, 0.5, 1), 50),
    "No check: answers are 1.5 times as long": (partial(compare, 0, 1.5), 50),
}
IMPACT: Cases = {f"Drop {drop}": (partial(impact, drop), 300) for drop in (0.05, 0.1, 0.15, 0.2, 0.3, 0.5)}
SLICES: Cases = {
    "None, noisy answers": (partial(search_slices, 0, 0), 300),
    "None, 5% always lose and 5% always gain": (partial(search_slices, 0, 0, churn=0.05), 200),
    **{
        f"{share:.0%} drop {drop}": (partial(search_slices, share, drop), 100)
        for share in (0.03, 0.06, 0.12)
        for drop in (0.5, 0.9)
    },
    "3% drop 0.5, `--sample 200`": (partial(search_slices, 0.03, 0.5, sample=200), 100),
}
TRIGGERS = {
    **{f"1 of {size:,} passages": Shape(size) for size in (5, 25, 60, 300, 1500)},
    "Nothing is needed": Shape(needed=0),
    "The needed passage is foreseen": Shape(foreseen=True),
    "4 are needed": Shape(needed=4),
    "12 of 13 are needed": Shape(13, needed=12),
    "1 field in 12 results that are all needed": Shape(36, keyed=True),
    "1 key in all of those results": Shape(36, culprits=12, keyed=True),
    "Either of 2": Shape(culprits=2),
    "2 only together": Shape(culprits=2, together=True),
    "Pass rates 0.9 and 0.4": Shape(good=0.9, bad=0.4),
    "Pass rates 0.6 and 0.1": Shape(good=0.6),
    "Misleading priors, no similar calls": Shape(hint=0.1, siblings=0),
    "Beside 60 harmless edits": Shape(changes=60),
    "No trigger, never passes": Shape(culprits=0, bad=0),
    "No trigger, pass rate 0.1": Shape(culprits=0),
    "No trigger, pass rate 0.5": Shape(culprits=0, bad=0.5),
    "No trigger, pass rate 0.9": Shape(culprits=0, bad=0.9),
}
_TRIGGER_RUNS = 40
_HIGHEST_ACCURACY = 0.98
"""So few runs cannot show a higher accuracy, so leave-one-out is never asked for more."""


def false_alarms(outcomes: list[Outcome]) -> dict[str, str]:
    alarms, runs = sum(outcome.alarm for outcome in outcomes), len(outcomes)
    low, high = 1 - upper_bound(runs - alarms, runs), upper_bound(alarms, runs)
    return {"False alarms (95% interval)": f"{alarms / runs:.1%} ({low:.1%} to {high:.1%})"}


def upper_bound(hits: int, runs: int) -> float:
    """The upper end of the Clopper-Pearson interval: the rate at which so few hits are seen one time in forty."""
    ways = [math.log(math.comb(runs, count)) for count in range(hits + 1)]
    low, high = 0.0, 1.0
    for _ in range(30):
        rate = (low + high) / 2
        chance = sum(math.exp(way + n * math.log(rate) + (runs - n) * math.log1p(-rate)) for n, way in enumerate(ways))
        low, high = (rate, high) if chance > 0.025 else (low, rate)
    return high


def power(outcomes: list[Outcome]) -> dict[str, str]:
    return {
        "Right": f"{fmean(outcome.right for outcome in outcomes):.0%}",
        "Inexact": f"{fmean(outcome.alarm and not outcome.right for outcome in outcomes):.0%}",
    }


def print_table(title: str, cases: Cases, measure: Callable[[list[Outcome]], dict[str, str]], share: float) -> None:
    rows = []
    for name, (run, count) in cases.items():
        print(f"{title}: {name}", file=sys.stderr)
        outcomes = [run(Random(f"{name} {number}")) for number in range(round(count * share))]
        flipped = fmean(outcome.flipped for outcome in outcomes)
        rows.append(
            {
                title: name,
                "Runs": str(len(outcomes)),
                **measure(outcomes),
                "Said no change": f"{fmean(outcome.cleared for outcome in outcomes):.0%}",
                "Median calls": f"{median(outcome.calls for outcome in outcomes):.0f}",
                "Exact match differs": f"{flipped:.0%} / {1 - (1 - flipped) / WORDINGS:.0%}",
            }
        )
    print_rows(rows)


def print_triggers(share: float) -> None:
    rows = []
    for name, shape in TRIGGERS.items():
        print(f"Triggers: {name}", file=sys.stderr)
        outcomes = [find_triggers(shape, Random(f"{name} {number}")) for number in range(round(_TRIGGER_RUNS * share))]
        right = fmean(outcome.right for outcome in outcomes)
        baseline = count_leave_one_out_calls(shape, min(right, _HIGHEST_ACCURACY))
        rows.append(
            {
                "Triggers": name,
                "Right": f"{sum(outcome.right for outcome in outcomes)} of {len(outcomes)}",
                "Wrong": str(sum(outcome.wrong for outcome in outcomes)),
                "Median calls": f"{median(outcome.calls for outcome in outcomes):.0f}",
                "Leave-one-out calls": f"{baseline:,}" if baseline else "",
            }
        )
    print_rows(rows)


def print_rows(rows: list[dict[str, str]]) -> None:
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(cells), "|")
    print(flush=True)


def print_slices(share: float) -> None:
    print(
        "| Slice | Runs | Found | Only another slice | Passes `--strict` | Median extra calls |",
        "|" + " --- |" * 6,
        sep="\n",
    )
    for name, (run, count) in SLICES.items():
        outcomes = [run(Random(f"{name} {number}")) for number in range(round(count * share))]
        passed, calls = fmean(each.cleared for each in outcomes), median(each.calls for each in outcomes)
        print(
            f"| {name} | {len(outcomes)} |",
            " | ".join(power(outcomes).values()),
            f"| {passed:.0%} | {calls:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="make a twentieth of the runs")
    parser.add_argument("--slices", action="store_true", help="print only the table of impact's slices")
    parser.add_argument("--triggers", action="store_true", help="print only the table of explain's triggers")
    arguments = parser.parse_args()
    share = 0.05 if arguments.quick else 1
    everything = not (arguments.slices or arguments.triggers)
    if everything:
        print_table("Nothing changed", UNCHANGED, false_alarms, share)
        print_table("`explain`", EXPLAIN, power, share)
        print_table("`impact`", IMPACT, power, share)
    if everything or arguments.triggers:
        print_triggers(share)
    if everything or arguments.slices:
        print_slices(share)


if __name__ == "__main__":
    main()

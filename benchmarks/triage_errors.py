"""How often triage finds a planted kind of failure, and reports a false one, as Markdown tables. Seeded."""

import argparse
from random import Random
from statistics import fmean

from explain_and_impact import print_rows
from simulated.triage import Kind, TriageOutcome, Week, triage

from playhead.experiments.stats import exact_interval

SIZES = (10, 25, 50, 100, 200)
RATES = (0.1, 0.2, 0.3, 0.6, 0.9)
MIXES = {
    "A label": (Week(), [Kind(100, 0.3, "label")]),
    "A phrase, on one model only": (Week(), [Kind(100, 0.3, "pair")]),
    "A phrase, from midweek on": (Week(), [Kind(100, 0.3, "onset")]),
    "Three kinds at once": (Week(), [Kind(100, 0.3), Kind(100, 0.3, "label"), Kind(100, 0.3, "pair")]),
    "A phrase, among users who often complain": (Week(users=200), [Kind(100, 0.3)]),
}
WITH_NONE = {
    "1.5% of calls fail": Week(),
    "20% of calls fail": Week(calls=1000, background=0.2),
    "200 calls, of which 5% fail": Week(calls=200, background=0.05),
    "A few users cast most votes": Week(users=200),
    "Long threads get more votes": Week(calls=1000, long_threads=True),
    "10,000 calls, so that text is sampled": Week(calls=10_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="runs of each kind; five times as many have none")
    parser.add_argument("--part", choices=("planted", "none"), help="only the runs with kinds, or those with none")
    arguments = parser.parse_args()
    if arguments.part != "none":
        print_planted(arguments.runs)
    if arguments.part != "planted":
        print_false(5 * arguments.runs)


def simulate(week: Week, kinds: list[Kind], runs: int) -> list[TriageOutcome]:
    return [triage(week, kinds, Random(f"{tuple(week)} {list(map(tuple, kinds))} {number}")) for number in range(runs)]


def print_planted(runs: int) -> None:
    cells = {(size, rate): simulate(Week(), [Kind(size, rate)], runs) for size in SIZES for rate in RATES}
    found = {cell: f"{fmean(each.found for each in outcomes):.0%}" for cell, outcomes in cells.items()}
    print_rows(
        [{"Calls of the kind": str(size), **{f"{it:.0%} fail": found[size, it] for it in RATES}} for size in SIZES]
    )
    every, rows = [each for outcomes in cells.values() for each in outcomes], []
    for name, (week, kinds) in MIXES.items():
        every += (outcomes := simulate(week, kinds, runs))
        rows.append({"What they share": name, "Found": f"{fmean(each.found for each in outcomes) / len(kinds):.0%}"})
    print_rows(rows)
    print(f"A false group beside a kind: {sum(each.false > 0 for each in every)} of {len(every)} runs\n")


def print_false(runs: int) -> None:
    counts = {}
    for name, week in WITH_NONE.items():
        outcomes = simulate(week, [], runs if week.calls <= Week().calls else runs // 5)
        counts[name] = sum(each.false > 0 for each in outcomes), len(outcomes)
    counts["All"] = sum(false for false, _ in counts.values()), sum(total for _, total in counts.values())
    print_rows(
        [
            {
                "Traffic": name,
                "Runs": str(total),
                "With a false group": str(false),
                "95% interval": "{0.low:.1%} to {0.high:.1%}".format(exact_interval(false, total)),
            }
            for name, (false, total) in counts.items()
        ]
    )


if __name__ == "__main__":
    main()

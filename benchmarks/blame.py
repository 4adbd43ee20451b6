"""Accuracy, false blame and calls of the search for a slip, beside plain bisection, as Markdown tables. Seeded."""

import argparse
from collections import defaultdict
from random import Random
from statistics import fmean, median

from explain_and_impact import print_rows
from simulated.blame import BlameOutcome, Fault, Run, bisect, blame

LENGTHS = (5, 10, 15, 30, 60)
FAULTS = {
    "Wrong argument": Fault(),
    "Wrong argument, made 4 times in 10": Fault(repeats=0.4),
    "Wrong tool, on which later steps depend": Fault(splices=False),
    "Skipped step": Fault(splices=False, is_omission=True),
    "A slip that a splice elsewhere hides": Fault(splices=False, is_masked=True),
    "Early stop": Fault(is_last=True),
    "Wrong text in a sub-agent": Fault(is_text=True),
    "A slip that 1 run in 7 survives": Fault(recovery=0.15),
    "Wrong tool result, so no slip": Fault(has_slip=False),
    "No fault, passes 3 times in 10": Fault(has_slip=False, recovery=0.3),
}


def summarize(outcomes: list[BlameOutcome]) -> tuple[str, str, str]:
    right, wrong, calls = zip(*outcomes, strict=True)
    return f"{fmean(right):.0%}", f"{fmean(wrong):.1%}", f"{median(calls):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40, help="how many runs of each fault and length")
    runs = parser.parse_args().runs
    groups = defaultdict[tuple[str, str], list[tuple[BlameOutcome, BlameOutcome]]](list)
    for name, fault in FAULTS.items():
        for steps in LENGTHS:
            for number in range(runs):
                ours, plain = (each(Run(fault, steps, Random(f"{name} {steps} {number}"))) for each in (blame, bisect))
                for group in (("Fault", name), ("Steps", str(steps)), ("Fault", "All")):
                    groups[group].append((ours, plain))
    groups["Fault", "All"] = groups.pop(("Fault", "All"))
    columns = ("Right", "False blame", "Median calls", "Bisection: right", "Its false blame", "Its median calls")
    for title in ("Steps", "Fault"):
        rows = []
        for (kind, name), pairs in groups.items():
            if kind == title:
                figures = [figure for side in zip(*pairs, strict=True) for figure in summarize(list(side))]
                rows.append({title: name, "Runs": str(len(pairs)), **dict(zip(columns, figures, strict=True))})
        print_rows(rows)


if __name__ == "__main__":
    main()

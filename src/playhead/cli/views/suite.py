"""A run of the live suite."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from playhead.fixtures.suite.results import FixtureResult, SuiteResult
from playhead.text import counted, for_money, one_line, short_id

_STYLES = {"passed": "green", "regressed": "red", "error": "red", "skipped": "dim"}
_WIDTH = len("inconclusive")


def suite_view(result: SuiteResult) -> list[Text]:
    """A line for each fixture, the reason under any that did not pass, then the totals."""
    verdicts = Counter(each.verdict for each in result.fixtures)
    totals = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    cost = for_money(result.cost_usd)
    spent = f"Made {counted(result.calls, 'call')} of at most {result.max_calls:,}, {cost}."
    return [
        *[line for each in result.fixtures for line in _lines(each, result.threshold)],
        Text(),
        Text(f"{counted(len(result.fixtures), 'fixture')}: {totals}.", "bold green" if result.ok else "bold red"),
        Text(f"The threshold is a pass rate of {_percent(result.threshold)}. {spent}"),
        *[Text(note, "yellow") for note in result.notes],
    ]


def _lines(fixture: FixtureResult, usual_threshold: float) -> Iterator[Text]:
    tally = f"{fixture.passed}/{fixture.trials}" if fixture.trials else ""
    remarks = [f"{fixture.case} case"] if fixture.case else []
    if fixture.threshold not in (None, usual_threshold):
        remarks.append(f"threshold {_percent(fixture.threshold)}")
    yield Text.assemble(
        (fixture.verdict.ljust(_WIDTH), _STYLES.get(fixture.verdict, "yellow")),
        f" {tally:>5}  {one_line(fixture.path)}",
        (f"  ({', '.join(remarks)})" if remarks else "", "dim"),
    )
    if fixture.reason:
        yield Text(f"  {one_line(fixture.reason)}")
    if fixture.failed_replay:
        yield Text(f"  playhead show {short_id(fixture.failed_replay)}", "dim")


def _percent(rate: float) -> str:
    return f"{rate * 100:g}%"

"""Runs of the live suite, and cases, as people read them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from playhead.cli.views.diff import Item
from playhead.cli.views.record import join_known
from playhead.fixtures.case_notes import Case, load_fixtures
from playhead.fixtures.cases.markdown import format_pass_count, list_expectations
from playhead.fixtures.fixture import Fixture
from playhead.fixtures.suite.results import FixtureResult, SuiteResult
from playhead.text import UNKNOWN, clipped, counted, for_money, format_money, one_line, safe, short_id
from playhead.wire.parse import read_exchange

if TYPE_CHECKING:
    from playhead.fixtures.cases.verify import CaseVerification

_STYLES = {"passed": "green", "regressed": "red", "error": "red", "skipped": "dim"}
_WIDTH = len("inconclusive")
_LONGEST_TEXT = 300


def suite_view(result: SuiteResult) -> list[Text]:
    """A line for each fixture, the reason under any that did not pass, then the totals."""
    verdicts = Counter(each.verdict for each in result.fixtures)
    totals = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    cost = for_money(result.cost_usd)
    spent = f"Made {counted(result.calls, 'call')} of at most {result.max_calls:,}, {cost}."
    return [
        *[line for each in result.fixtures for line in _fixture_view(each, result.threshold)],
        Text(),
        Text(f"{counted(len(result.fixtures), 'fixture')}: {totals}.", "bold green" if result.ok else "bold red"),
        Text(f"The threshold is a pass rate of {_percent(result.threshold)}. {spent}"),
        *[Text(note, "yellow") for note in result.notes],
    ]


def _fixture_view(fixture: FixtureResult, usual_threshold: float) -> Iterator[Text]:
    tally = f"{fixture.passed}/{fixture.trials}" if fixture.trials else ""
    remarks = [f"{fixture.case} case"] if fixture.case else []
    if fixture.steps:
        remarks.append(f"a run of {counted(fixture.steps, 'step')}")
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


def cases_view(cases: Sequence[Case]) -> Table:
    table = Table("NAME", "STATUS", "FIXTURES", "OPENED", "CLOSED", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for case in cases:
        cells = case.name, case.status, str(len(case.fixtures)), case.opened or UNKNOWN, case.closed or UNKNOWN
        table.add_row(*map(one_line, cells))
    return table


def case_view(case: Case) -> Iterator[RenderableType]:
    """The note as it was written, then each call as it was recorded."""
    dates = join_known(case.opened and f"opened {case.opened}", case.closed and f"closed {case.closed}")
    facts = join_known(f"threshold {case.threshold:.0%}", dates)
    yield Text.assemble((f"{one_line(case.name)} is {case.status}", "bold"), f" ({one_line(facts)})\n")
    for line in safe(case.note).split("\n"):
        yield Text(line, "bold" if line.startswith("#") else "")
    for path, fixture in load_fixtures(Path(case.path)).items():
        yield Text(f"\n{one_line(path.name)}", "cyan")
        for label, text in _facts(fixture).items():
            yield Item(Text(one_line(clipped(text, _LONGEST_TEXT)) or UNKNOWN), f"  {label:<10}")


def _facts(fixture: Fixture) -> dict[str, str]:
    conversation, answer, record = read_exchange(fixture.exchange())
    questions = [message.text for message in conversation.messages if message.role == "user"]
    calls = [f"→ {call.name}" for call in record.response.tool_calls] if record.response else []
    failure = None if record.outcome == "ok" else f"({join_known(record.outcome, record.error_code)})"
    return {
        "recipe": join_known(
            record.execution.resolved_model, join_known(record.prompt.name, record.prompt.version, by="@")
        ),
        "asked": questions[-1] if questions else "",
        "answered": join_known(failure, answer.text, *calls, by=" "),
        "expects": "(a step of a run)" if fixture.is_only_step else join_known(*list_expectations(fixture.expect)),
    }


def verification_view(result: "CaseVerification") -> Iterator[RenderableType]:
    """Each fixture's replays, and what they mean for the case."""
    suite = result.suite
    for fixture in suite.fixtures:
        unmet = fixture.path in result.unmet
        mark = ("not met  ", "red") if unmet else ("met      ", "green")
        if fixture.is_step and not unmet:
            mark = ("skipped  ", "dim")
        yield Text.assemble(mark, f"{one_line(Path(fixture.path).name)}: {format_pass_count(fixture)}")
        if unmet and fixture.reason:
            yield Item(Text(one_line(fixture.reason)), " " * len(mark[0]))
    yield Text(f"\n{one_line(_conclude(result))}", "bold")
    yield from (Text(one_line(note)) for note in suite.notes)
    cost = None if suite.cost_usd is None else format_money(suite.cost_usd)
    yield Text(f"{join_known(counted(suite.calls, 'call'), cost)}.", "dim")


def _conclude(result: "CaseVerification") -> str:
    case = result.case
    if not result.ok:
        bar = f"Every fixture must be shown to pass {case.threshold:.0%} of its replays."
        return f"{case.name} stays open. {bar}" if case.status == "open" else f"{case.name} no longer holds. {bar}"
    if case.status == "open":
        return f"{case.name} meets its checks. Run `playhead case close {case.name}`."
    return f"{case.name} meets its checks and is closed. `playhead test` on its folder guards it."

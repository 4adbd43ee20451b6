"""What `impact` shows to people."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from playhead.cli.views.diff import Item, words_view
from playhead.cli.views.tables import FigureTable
from playhead.experiments.impact.report import Report, WorstCase, report_of, worst_cases
from playhead.experiments.impact.results import Impact
from playhead.experiments.results import DiffSpan
from playhead.store.store import Store

_VERDICT_STYLES = {"worse": "red", "better": "green", "inconclusive": "yellow", "unchanged": ""}


def impact_view(result: Impact, store: Store) -> Iterator[RenderableType]:
    """One sentence, the slices that lose, the scenarios' figures, the warnings, and the records that got worst."""
    report = report_of(result)
    yield Item(Text(report.headline, "bold"), "")
    for label, text in report.facts.items():
        yield Item(Text(text, "dim"), f"{label}:".ljust(12))
    if report.slices:
        yield Text("\nSlices that lose", "bold")
    for found in report.slices:
        verdict = (found.verdict, _VERDICT_STYLES[found.verdict])
        yield Item(Text.assemble((found.name, "bold"), ": ", verdict, ". ", found.remarks), "- ")
        yield Text(f"  {found.command}", "cyan", no_wrap=True, overflow="ignore")
    if report.rows:
        yield from (Text(), _scores(report), Text(), _measures(report))
        if report.remarked:
            yield Text()
            yield from (Item(Text.assemble((row.name, "bold"), ": ", row.remarks), "- ") for row in report.remarked)
        yield Item(Text(f"\n{' '.join(report.key)}", "dim"), "")
    if report.warnings:
        yield Text()
        yield from (Item(Text(warning, "yellow"), "! ") for warning in report.warnings)
    if cases := worst_cases(result, store, most=3, longest=400):
        yield Text("\nThe records that got worst", "bold")
        for case in cases:
            yield from _case_view(case)
    yield Text(f"\n{report.spent}", "dim")


def _scores(report: Report) -> FigureTable:
    table = FigureTable(["SCENARIO", "VERDICT", "RECORDS", "SCORE", "INTERVAL", *["SAME TOOL"] * report.has_tools])
    for row in report.rows:
        cells = [row.name, row.verdict, row.records, row.score.change, row.score.interval]
        table.add([*cells, *[row.same_tool] * report.has_tools], style=_VERDICT_STYLES[row.verdict])
    return table


def _measures(report: Report) -> FigureTable:
    table = FigureTable(["SCENARIO", *map(str.upper, report.rows[0].measures)])
    for row in report.rows:
        table.add([row.name, *(figure.change for figure in row.measures.values())])
        if any(intervals := [figure.interval for figure in row.measures.values()]):
            table.add(["", *intervals], style="dim")
    return table


def _case_view(case: WorstCase) -> Iterator[RenderableType]:
    yield Text.assemble("\n", (case.record, "cyan"), "  ", (case.scenario, "bold"), "  ", (case.reason, "dim"))
    yield Item(Text(case.question), "> ")
    titles = [Text.assemble((answer.title, "bold"), " ", (answer.caption, "dim")) for answer in case.answers]
    columns = [Column(title, ratio=1, overflow="fold") for title in titles]
    table = Table(*columns, box=box.MINIMAL, show_edge=False, expand=True, header_style="", border_style="dim")
    table.add_row(*(_words(answer.spans) for answer in case.answers))
    yield table


def _words(spans: Sequence[DiffSpan]) -> Text:
    """Mark the changed words of an answer, without folding what both answers share, as `words_view` would."""
    return Text.assemble(*(span.text if span.kind == "same" else words_view([span]) for span in spans))

"""Budgets, findings and totals as tables."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group
from rich.text import Text

from playhead.cli.views.listing import join_cells
from playhead.db.stats import Stats, Totals
from playhead.experiments.findings import Finding, kind_of
from playhead.gateway.budgets.limits import BudgetStatus
from playhead.text import UNKNOWN, format_duration, format_money, format_time, one_line, short_id

_GAP = "  "
_LEAST_NAME = 8


class FigureTable:
    """A Rich view with a line for each row. Where room is short the name is cut, never a figure."""

    def __init__(self, titles: Sequence[str]) -> None:
        self._rows: list[tuple[list[str], str]] = []
        self.add(titles, style="bold")

    def add(self, cells: Sequence[str], *, style: str = "") -> None:
        self._rows.append(([one_line(cell) for cell in cells], style))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        wanted, *widths = [max(map(cell_len, column)) for column in zip(*[row for row, _ in self._rows], strict=True)]
        room = max(options.max_width - sum(widths) - len(_GAP) * len(widths), _LEAST_NAME)
        for (name, *figures), style in self._rows:
            line = Text(name, style, overflow="ellipsis")
            line.align("left", min(wanted, room))
            for figure, width in zip(figures, widths, strict=True):
                line.append(_GAP + figure.rjust(width))
            yield line


def line_table(titles: Sequence[str], rows: Iterable[Sequence[Text]]) -> Group:
    """Lay out left-aligned columns with one line for each row. A line is cut at the terminal's edge."""
    lines = [[Text(title, "bold") for title in titles], *rows]
    for column in zip(*lines, strict=True):
        width = max(cell.cell_len for cell in column)
        for cell in column:
            cell.align("left", width)
    return Group(*map(join_cells, lines))


def budgets_table(statuses: Iterable[BudgetStatus]) -> FigureTable:
    table = FigureTable(["BUDGET", "SPENT", "LIMIT", "PERIOD", "RESETS (UTC)", "STATE"])
    for each in statuses:
        name = f"{each.name}: {each.holder or f'(no {each.per})'}" if each.per else each.name
        money = map(format_money, (each.spent_usd, each.limit_usd))
        style = "" if each.state == "ok" else "red"
        table.add([name, *money, each.period, f"{each.resets_at:%Y-%m-%d}", each.state], style=style)
    return table


def findings_view(results: Sequence[Finding]) -> Group:
    """List findings. One that is not done shows its status in place of a verdict."""
    rows = []
    for each in results:
        verdict = each.verdict if each.status == "done" else each.status
        cells = short_id(each.id), format_time(each.created_at), kind_of(each), verdict, one_line(each.summary)
        rows.append([Text(cell) for cell in cells])
    return line_table(("ID", "TIME", "KIND", "VERDICT", "SUMMARY"), rows)


def stats_table(stats: Stats) -> FigureTable:
    table = FigureTable(
        [
            stats.by.upper() if stats.by.isidentifier() else stats.by,
            "CALLS",
            "ERRORS",
            "COST",
            "TOKENS",
            "P50",
            "P95",
            "P99",
            "SCORE",
            *(["DOWN"] if stats.total.rated_calls else []),
        ]
    )

    def figures(totals: Totals) -> list[str]:
        return [*_format_totals(totals), *([f"{totals.down_rate or 0:.1%}"] if stats.total.rated_calls else [])]

    for group in stats.groups:
        table.add([group.key or ("(none failed)" if stats.by == "failed" else f"(no {stats.by})"), *figures(group)])
    table.add(["Total", *figures(stats.total)], style="bold")
    return table


def _format_totals(totals: Totals) -> list[str]:
    partly_priced = totals.cost_usd is not None and totals.unpriced_calls
    about = "~" if totals.estimated_calls else ""
    return [
        f"{totals.calls:,}",
        f"{totals.errors:,}",
        f"{'≥' if partly_priced else ''}{about if totals.cost_usd else ''}{format_money(totals.cost_usd)}",
        _format_tokens(totals, about),
        *(
            ("~" if totals.latency_estimated else "") + format_duration(each)
            for each in (totals.latency_p50_ms, totals.latency_p95_ms, totals.latency_p99_ms)
        ),
        UNKNOWN if totals.score is None else f"{totals.score:.2f}",
    ]


def _format_tokens(totals: Totals, about: str) -> str:
    if totals.input_tokens is None and totals.output_tokens is None:
        return UNKNOWN
    count = (totals.input_tokens or 0) + (totals.output_tokens or 0)
    for unit, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= size:
            return f"{about}{count / size:.1f}{unit}"
    return f"{about}{count}"

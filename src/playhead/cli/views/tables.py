"""Budgets, findings and totals as tables."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group
from rich.text import Text

from playhead.db.stats import Stats, Totals
from playhead.experiments.findings import Finding, kind_of
from playhead.gateway.budgets import BudgetStatus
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


def budgets_table(standings: Iterable[BudgetStatus]) -> FigureTable:
    table = FigureTable(["BUDGET", "SPENT", "LIMIT", "PERIOD", "RESETS (UTC)", "STATE"])
    for each in standings:
        name = f"{each.name}: {each.holder or f'(no {each.per})'}" if each.per else each.name
        money = map(format_money, (each.spent_usd, each.limit_usd))
        style = "" if each.state == "ok" else "red"
        table.add([name, *money, each.period, f"{each.resets_at:%Y-%m-%d}", each.state], style=style)
    return table


_TITLES = ("ID", "TIME", "KIND", "VERDICT", "SUMMARY")


def findings_view(results: Sequence[Finding]) -> Group:
    """One that is not done shows its status in place of a verdict."""
    rows = [_TITLES, *map(_row, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [Text("  ".join(map(str.ljust, row, widths)).rstrip(), no_wrap=True, overflow="ellipsis") for row in rows]
    lines[0].stylize("bold")
    return Group(*lines)


def _row(result: Finding) -> tuple[str, ...]:
    verdict = result.verdict if result.status == "done" else result.status
    return short_id(result.id), format_time(result.created_at), kind_of(result), verdict, one_line(result.summary)


def stats_table(stats: Stats) -> FigureTable:
    table = FigureTable([stats.by.upper(), "CALLS", "ERRORS", "COST", "TOKENS", "P50", "P95", "P99", "SCORE"])
    for group in stats.groups:
        table.add([group.key or f"(no {stats.by})", *_figures(group)])
    table.add(["Total", *_figures(stats.total)], style="bold")
    return table


def _figures(totals: Totals) -> list[str]:
    partly_priced = totals.cost_usd is not None and totals.unpriced_calls
    about = "~" if totals.estimated_calls else ""
    return [
        f"{totals.calls:,}",
        f"{totals.errors:,}",
        f"{'≥' if partly_priced else ''}{about if totals.cost_usd else ''}{format_money(totals.cost_usd)}",
        _tokens(totals, about),
        *map(format_duration, (totals.latency_p50_ms, totals.latency_p95_ms, totals.latency_p99_ms)),
        UNKNOWN if totals.score is None else f"{totals.score:.2f}",
    ]


def _tokens(totals: Totals, about: str) -> str:
    if totals.input_tokens is None and totals.output_tokens is None:
        return UNKNOWN
    count = (totals.input_tokens or 0) + (totals.output_tokens or 0)
    for unit, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= size:
            return f"{about}{count / size:.1f}{unit}"
    return f"{about}{count}"

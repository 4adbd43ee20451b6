"""Totals as a table."""

from playhead.cli.views.figures import FigureTable
from playhead.store.statistics import Stats, Totals
from playhead.text import UNKNOWN, format_duration, format_money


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

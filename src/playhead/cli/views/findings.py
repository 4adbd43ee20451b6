"""Findings as a table, one line each."""

from collections.abc import Sequence

from rich.console import Group
from rich.text import Text

from playhead.experiments.findings import Finding, kind_of
from playhead.text import format_time, one_line, short_id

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

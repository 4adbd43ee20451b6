"""Prompts and their versions, as tables and as a diff."""

from collections.abc import Iterable, Sequence
from difflib import unified_diff
from typing import Any

from rich.table import Table
from rich.text import Text

from playhead.prompts.template import Template, short_hash
from playhead.text import UNKNOWN, format_time, one_line, safe

_STYLES = {"-": "red", "+": "green", "@": "cyan"}


def prompts_view(prompts: Sequence[dict[str, Any]]) -> Table:
    rows = [
        (
            prompt["name"],
            prompt["version"],
            str(prompt["versions"]),
            prompt["model"],
            ", ".join(prompt["variables"] or ()),
            "(no usable file)" if prompt["error"] else "(imported)" if prompt["imported"] else prompt["description"],
        )
        for prompt in prompts
    ]
    return _table(("NAME", "VERSION", "VERSIONS", "MODEL", "VARIABLES", "DESCRIPTION"), rows)


def log_view(versions: Sequence[dict[str, Any]]) -> Table:
    rows = [
        (
            version["version"] + (" (current)" if version["current"] else "" if version["saved"] else " (unconfirmed)"),
            short_hash(version["template_hash"]),
            format_time(version["first_used"]) if version["first_used"] else "never",
            f"{version['calls']:,}",
            version["description"],
        )
        for version in versions
    ]
    return _table(("VERSION", "HASH", "FIRST USED", "CALLS", "DESCRIPTION"), rows)


def diff_lines(old: Template, new: Template) -> list[str]:
    texts = [template.text.split("\n")[:-1] for template in (old, new)]
    titles = [f"{template.name}@{template.version} ({short_hash(template.hash)})" for template in (old, new)]
    return list(unified_diff(texts[0], texts[1], titles[0], titles[1], lineterm=""))


def diff_view(lines: Sequence[str]) -> Text:
    return Text("\n").join(Text(safe(line), _STYLES.get(line[:1], "")) for line in lines)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str | None]]) -> Table:
    """Make a table whose long cells fold onto further lines."""
    table = Table(box=None, pad_edge=False)
    for title in titles:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*[one_line(cell or UNKNOWN) for cell in row])
    return table

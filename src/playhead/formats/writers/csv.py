"""A row of metadata for each record, as CSV that a spreadsheet can open safely."""

import codecs
import csv
import re
from collections.abc import Iterator
from datetime import UTC
from decimal import Decimal

from playhead.formats.writers.writer import Output
from playhead.json_output import plain
from playhead.record import Record
from playhead.store.store import Store
from playhead.text import one_line
from playhead.votes import overall_vote

NAME = "csv"
SUFFIX = ".csv"

_LONGEST_CELL = 32_000
"""Excel's limit is 32,767."""
# Where lists are separated by semicolons, a spreadsheet starts a new cell at each, whatever the quotes around it.
_FORMULA = re.compile(r"""(^|;)(?=[\s"\u200b\ufeff]*[=+\-@＝＋－＠])""")
# What would be taken for a number, a date or a truth value, and respelled: 007, 12e45, 1.10, 3-4, mar-1, but not 42.
_FIGURE = re.compile(
    r"(?![1-9]\d{0,10}$)[\d.($][\d\s.,:/%()+\-]*(?:e[+\-]?\d+)?|true|false"
    r"|(?:\d+[ \-/])?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[ \-/]?\d+",
    re.IGNORECASE,
)

Cell = str | bool | int | float | Decimal | None


def write(records: Iterator[Record], store: Store, output: Output) -> None:
    # Without the byte order mark, Excel reads the file in the system's code page.
    table = csv.writer(codecs.getwriter("utf-8-sig")(output.file))
    for number, record in enumerate(records):
        row = _write_row(record)
        if number == 0:
            table.writerow(row)
        table.writerow(map(_write_cell, row.values()))


def _write_row(record: Record) -> dict[str, Cell]:
    execution, usage, source = record.execution, record.usage, record.source
    return {
        "id": record.id,
        "created_at": record.created_at.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z"),
        "kind": record.kind,
        "api": record.api,
        "provider": execution.provider,
        "requested_model": execution.requested_model,
        "resolved_model": execution.resolved_model,
        "served_model": execution.served_model,
        "route": execution.route,
        "stream": execution.stream,
        "outcome": record.outcome,
        "status": record.status,
        "error_code": record.error_code,
        "latency_ms": record.timing.latency_ms,
        "first_chunk_ms": record.timing.first_chunk_ms,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "usage_estimated": usage.estimated,
        "cost_usd": record.cost.usd,
        "score": record.evaluation.reliability_score,
        "scenario": record.scenario,
        "prompt_name": record.prompt.name,
        "prompt_version": record.prompt.version,
        "session": record.session,
        "user": record.user,
        "release": record.release,
        "tags": ", ".join(record.tags),
        "trace_id": record.trace_id,
        "request_id": record.request_id,
        "replay_of": record.replay_of,
        "capture": record.capture,
        "source": source.format if source else None,
        "rebuilt": source is not None and source.rebuilt,
        "feedback": overall_vote(record.feedback),
        "feedback_comments": " | ".join(filter(None, (each.comment for each in record.feedback))),
    }


def _write_cell(value: Cell) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return _escape(value)
    return str(value).lower() if isinstance(value, bool) else plain(Decimal(str(value)))


def _escape(value: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run or convert."""
    text = _FORMULA.sub(r"\1'", one_line(value[:_LONGEST_CELL]))
    return (f"'{text}" if _FIGURE.fullmatch(text) else text)[:_LONGEST_CELL]

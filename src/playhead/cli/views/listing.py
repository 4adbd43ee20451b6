"""Records as a table, one line each, with as many columns as the terminal has room for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

from playhead.evaluators.definition import is_unmeasured
from playhead.record import Record
from playhead.text import UNKNOWN, format_duration, format_money, format_time, one_line, short_id
from playhead.threads.totals import ThreadRow
from playhead.votes import overall_vote

_GAP = "  "
_LEAST_TEXT = 22
"""The narrowest that a question or an answer is worth showing."""


class Column(NamedTuple):
    """A column of the list. Columns get room in the order of `rank`, and those of rank 0 always get it."""

    title: str
    value: Callable[[Record], str | None]
    rank: int
    widest: int = 20
    style: str = ""
    align: Literal["left", "right"] = "left"
    stretches: bool = False


def _outcome(record: Record) -> str:
    failed_with_status = record.outcome == "error" and (record.status or 0) >= 300
    return f"error {record.status}" if failed_with_status else record.outcome


def _tokens(record: Record) -> str | None:
    counts = (record.usage.input_tokens, record.usage.output_tokens)
    if counts == (None, None):
        return None
    return _estimate_mark(record) + "→".join(UNKNOWN if n is None else str(n) for n in counts)


def _cost(record: Record) -> str:
    return (_estimate_mark(record) if record.cost.usd else "") + format_money(record.cost.usd)


def _estimate_mark(record: Record) -> str:
    return "~" if record.usage.estimated else ""


def _prompt(record: Record) -> str | None:
    name, version = record.prompt.name, record.prompt.version
    return f"{name}@{version}" if name and version else name


def _route(record: Record) -> str | None:
    """The route, with the number of tries if it took several."""
    route, tries = record.execution.route, len(record.execution.attempts)
    return f"{route} ×{tries}" if route and tries > 1 else route


def _score(record: Record) -> str:
    """The mean score so far, followed by an ellipsis while a score is pending."""
    mean = None if is_unmeasured(record.evaluation.scores) else record.evaluation.reliability_score
    is_pending = any(score.is_pending for score in record.evaluation.scores)
    return ("" if mean is None else f"{mean:.2f}") + ("…" if is_pending else "")


_COLUMNS = (
    Column("ID", lambda r: short_id(r.id), 0, style="cyan"),
    Column("TIME", lambda r: format_time(r.created_at), 0, style="dim"),
    Column("MODEL", lambda r: r.execution.resolved_model or r.execution.served_model, 0),
    Column("OUTCOME", _outcome, 0),
    Column("TOOK", lambda r: format_duration(r.timing.latency_ms), 4, align="right"),
    Column("TOKENS", _tokens, 9, align="right"),
    Column("COST", _cost, 3, align="right"),
    Column("SCORE", _score, 2, align="right"),
    Column("VOTE", lambda r: overall_vote(r.feedback), 1),
    Column("REPLAY OF", lambda r: r.replay_of and short_id(r.replay_of), 1, style="cyan"),
    Column("TAGS", lambda r: ",".join(r.tags), 6, widest=16, style="magenta"),
    Column("PROMPT", _prompt, 7, widest=16),
    Column("ROUTE", _route, 8, widest=16),
    Column("SCENARIO", lambda r: None if r.scenario == r.prompt.name else r.scenario, 10, widest=16),
    Column("QUESTION", lambda r: r.preview.question, 0, widest=_LEAST_TEXT, stretches=True),
    Column("ANSWER", lambda r: r.preview.answer or r.error_code, 5, widest=_LEAST_TEXT, stretches=True),
)


class Listing:
    """A Rich view of records. It is laid out here because Rich's own tables are slow with many rows."""

    def __init__(self, records: Sequence[Record], more: Sequence[Column] = ()) -> None:
        self._records = records
        columns = (*_COLUMNS[:2], *more, *_COLUMNS[2:])
        cells = {column: [one_line(column.value(record) or UNKNOWN) for record in records] for column in columns}
        self._cells = {column: values for column, values in cells.items() if set(values) - {UNKNOWN}}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        widths = self._widths(options.max_width)
        yield join_cells([_fit_cell(column.title, column, width, "bold") for column, width in widths.items()])
        for row, record in enumerate(self._records):
            alarm = "" if record.outcome == "ok" else "red"
            yield join_cells(
                [_fit_cell(self._cells[c][row], c, width, c.style or alarm) for c, width in widths.items()]
            )

    def _widths(self, room: int) -> dict[Column, int]:
        """The columns that fit, in the table's order. The text columns share what room is left."""
        wanted = {column: max(map(cell_len, [column.title, *values])) for column, values in self._cells.items()}
        widths: dict[Column, int] = {}
        room += len(_GAP)
        for column in sorted(wanted, key=lambda column: column.rank):
            width = min(wanted[column], column.widest)
            if column.rank == 0 or width + len(_GAP) <= room:
                widths[column] = width
                room -= width + len(_GAP)
        stretching = sorted((column for column in widths if column.stretches), key=wanted.__getitem__)
        for served, column in enumerate(stretching):
            extra = min(room // (len(stretching) - served), wanted[column] - widths[column])
            widths[column] = max(widths[column] + extra, 1)
            room -= extra
        return {column: widths[column] for column in wanted if column in widths}


def thread_listing(rows: Sequence[ThreadRow]) -> Listing:
    """A line for each final answer, with the first question and the totals of its thread."""
    steps = {final.id: str(totals.steps) for final, totals in rows}
    records = [
        replace(
            final,
            timing=replace(final.timing, latency_ms=totals.duration_ms),
            usage=totals.usage,
            cost=replace(final.cost, usd=totals.cost_usd),
            preview=replace(final.preview, question=totals.question),
        )
        for final, totals in rows
    ]
    return Listing(records, [Column("STEPS", lambda record: steps[record.id], 0, align="right")])


def _fit_cell(value: str, column: Column, width: int, style: str) -> Text:
    cell = Text(value, style, overflow="ellipsis")
    cell.align(column.align, width)
    return cell


def join_cells(cells: Sequence[Text]) -> Text:
    line = Text(_GAP, no_wrap=True, overflow="ellipsis").join(cells)
    line.rstrip()
    return line

"""What a record says beside its conversation: the recipe above it, and how the call ended below."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from playhead.cli.views.conversation import Indented
from playhead.cli.views.facts import facts_of, joined
from playhead.conversation import Tool
from playhead.record import Record
from playhead.text import one_line
from playhead.wire.advice import advice_for, cause_of
from playhead.wire.provenance import caveat

_LABEL_WIDTH = 12
_LONGEST_FACT = 240


class RecordHeader:
    """A record's id and time, then a line for each fact that is known. Without `full`, a long fact is cut short."""

    def __init__(self, record: Record, tools: Sequence[Tool], *, full: bool) -> None:
        self._record, self._tools, self._full = record, tools, full

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        record = self._record
        time = f"{record.created_at.astimezone():%Y-%m-%d %H:%M:%S %z}"
        outcome = (record.outcome, "green" if record.outcome == "ok" else "bold red")
        yield Text.assemble((record.id, "bold cyan"), "  ", (time, "dim"), "  ", outcome)
        if said := caveat(record.source):
            yield Text(one_line(said), "yellow")
        room = max(options.max_width - _LABEL_WIDTH, 1)
        for label, facts in facts_of(record, self._tools).items():
            lines = [line for fact in facts if fact for line in self._wrapped(fact, console, room)]
            for number, line in enumerate(lines):
                line.rstrip()
                yield Text.assemble((("" if number else label).ljust(_LABEL_WIDTH), "dim"), line)

    def _wrapped(self, fact: str, console: Console, room: int) -> Iterable[Text]:
        text = Text(one_line(fact))
        if not self._full:
            text.truncate(_LONGEST_FACT, overflow="ellipsis")
        return text.wrap(console, room)


def ending_view(record: Record) -> Iterator[RenderableType]:
    """What went wrong and what to do about it, then the record's notes. Nothing for a plain success."""
    if cause := cause_of(record):
        status = str(record.status) if (record.status or 0) >= 300 else None
        yield Text("\n" + one_line(joined(record.outcome, status, record.error_code, by=" ")), "bold red")
        yield Indented(cause)
        yield from (Indented(f"{advice} ({name})", "dim") for name, advice in advice_for(record).items())
    masked = ["A credential in this call was masked before it was stored."] if record.masked else []
    if notes := [*record.notes, *masked]:
        yield Text("\nnotes", "bold")
        yield from map(Indented, notes)

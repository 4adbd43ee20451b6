"""How commands write: data to standard output, everything else to standard error."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from playhead.encoding import to_json

if TYPE_CHECKING:
    from rich.console import RenderableType

UNKNOWN = "-"

_CONTROLS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
_BAR_AFTER_S = 0.5
_LINE_EVERY_S = 3.0


def safe(text: str) -> str:
    """Recorded text, with whatever could steer a terminal spelled out. Line breaks and tabs stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Recorded text, safe and on one line."""
    return " ".join(safe(text).split())


def display(*views: "RenderableType") -> None:
    """Draw each view on standard output. No string in it is read as markup or as an emoji code."""
    from playhead.cli.views.console import Terminal

    terminal = Terminal()
    for view in views:
        terminal.print(view)


def write_json(value: Any) -> None:
    """One line of JSON on standard output, from plain values or Structs."""
    sys.stdout.buffer.write(to_json(value) + b"\n")


def tell(message: str) -> None:
    """A message for people, on standard error. It is not wrapped, so a command in it can be copied."""
    sys.stdout.flush()
    print(safe(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Give a `(done, total)` callback. Work that lasts gets a bar on a terminal, and a line now and then elsewhere."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (_BAR_AFTER_S if on_terminal else _LINE_EVERY_S)
    move_bar = None

    def report(done: int, total: int) -> None:
        nonlocal due, move_bar
        if time.monotonic() < due:
            return
        if on_terminal:
            from playhead.cli.views.console import progress_bar

            move_bar = move_bar or stack.enter_context(progress_bar(label))
            move_bar(done, total)
        else:
            tell(f"{label}: {done / max(total, 1):.0%}")
            due = time.monotonic() + _LINE_EVERY_S

    with ExitStack() as stack:
        yield report


def short_id(record_id: str) -> str:
    """Enough of an id to name a record."""
    return record_id[:8]


def counted(number: int, noun: str) -> str:
    """`1 call`, `1,200 calls`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_time(moment: datetime) -> str:
    """Local time, as briefly as is clear: the time for today, the day too for this year, else the date."""
    local, today = moment.astimezone(), datetime.now().astimezone().date()
    if local.date() == today:
        return f"{local:%H:%M:%S}"
    return f"{local:%b %d %H:%M}" if local.year == today.year else f"{local:%Y-%m-%d}"


def format_duration(ms: float | None) -> str:
    """`812ms`, `1.2s`, `3m05s`."""
    if ms is None:
        return UNKNOWN
    if ms < 999.5:
        return f"{ms:.0f}ms"
    if ms < 59_950:
        return f"{ms / 1000:.1f}s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes}m{seconds:02}s"


def format_money(usd: Decimal | None) -> str:
    """Dollars, with two decimals or, for less than one, three significant digits."""
    if usd is None:
        return UNKNOWN
    places = max(2, 2 - usd.adjusted()) if usd else 2
    return f"{'-' if usd < 0 else ''}${abs(usd):,.{places}f}"


def format_size(size: int) -> str:
    """`812 B`, `1.2 kB`, `20.0 MB`."""
    if size < 1000:
        return f"{size} B"
    return f"{size / 1000:.1f} kB" if size < 1_000_000 else f"{size / 1_000_000:.1f} MB"

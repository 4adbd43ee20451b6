"""Formatting recorded text, money, times and sizes for people to read."""

import re
import unicodedata
from datetime import datetime
from decimal import Decimal
from typing import Literal

UNKNOWN = "-"

_CONTROLS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
# Combining marks are not word characters, apart from the two half-width Japanese ones.
_MANY_MARKS = re.compile(r"((?:[^\w\x00-\u02ff]|[\uff9e\uff9f]){64})")


def normalize(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """`unicodedata.normalize` in linear time.

    The standard function takes quadratic time to sort a run of combining marks, so a very long run is done in parts.
    """
    if text.isascii():
        return text
    parts = _MANY_MARKS.split(text) if len(text) > 64 else [text]
    return "".join([unicodedata.normalize(form, "".join(parts[at : at + 2])) for at in range(0, len(parts), 2)])


def safe(text: str) -> str:
    """Escape the characters in recorded text that could control a terminal. Line breaks and tabs stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Recorded text, safe and on one line."""
    return " ".join(safe(text).split())


def clipped(text: str, longest: int) -> str:
    """Recorded text, safe, and cut short where it is long."""
    shown = safe(text[: longest + 1])
    return shown if len(shown) <= longest else f"{shown[: longest - 1]}…"


def backtick_fence(text: str, fewest: int = 1) -> str:
    """A run of backticks that nothing in the text can close."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def code_span(text: str) -> str:
    """Recorded text as Markdown's inline code, in which no link or markup works."""
    fence, line = backtick_fence(text), one_line(text)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line or ' '}`"


def short_id(record_id: str) -> str:
    """Enough of an id to name a record."""
    return record_id[:8]


def counted(number: int, noun: str) -> str:
    """`1 call`, `1,200 calls`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(ms: float | None) -> str:
    """`812ms`, `1.2s`, `3m05s`."""
    if ms is None:
        return UNKNOWN
    if ms < 999.5:
        return f"{ms:.0f}ms"
    if ms < 59_950:
        return f"{round(ms / 100) / 10}s"
    minutes, seconds = divmod(int(ms / 1000 + 0.5), 60)
    return f"{minutes}m{seconds:02}s"


def format_money(usd: Decimal | None) -> str:
    """Dollars, with two decimals or, for less than one, three significant digits."""
    if usd is None:
        return UNKNOWN
    places = max(2, 2 - usd.adjusted()) if usd else 2
    return f"{'-' if usd < 0 else ''}${abs(usd):,.{places}f}"


def for_money(usd: Decimal | None, hedge: str = "") -> str:
    """`for $0.0123`, `for about $1.50`, `at an unknown price`."""
    return "at an unknown price" if usd is None else " ".join(filter(None, ["for", hedge, format_money(usd)]))


def format_time(moment: datetime) -> str:
    """Local time, as briefly as is clear: the time for today, the day too for this year, else the date."""
    local, today = moment.astimezone(), datetime.now().astimezone().date()
    if local.date() == today:
        return f"{local:%H:%M:%S}"
    return f"{local:%b %d %H:%M}" if local.year == today.year else f"{local:%Y-%m-%d}"


def format_size(size: int) -> str:
    """`812 B`, `1.2 kB`, `20.0 MB`."""
    if size < 1000:
        return f"{size} B"
    return f"{size / 1000:.1f} kB" if size < 1_000_000 else f"{size / 1_000_000:.1f} MB"

"""Values as an application wrote them in its own log."""

from decimal import Decimal, InvalidOperation
from typing import Any

from playhead.encoding import plain
from playhead.formats.entries import Entry, Unreadable
from playhead.wire.documents import as_count, as_text, clean

_LEAST_USD, _MOST_USD = Decimal("1e-12"), 10**6


def label(value: Any) -> str | None:
    """A name. A version or an id may have been written as a number."""
    return clean(str(value) if type(value) in (int, float) else as_text(value)).strip() or None


def text(entry: Entry, key: str) -> str:
    """Empty if it is absent."""
    value = entry.at(key).data
    if not isinstance(value, str | None):
        raise Unreadable(f"its {key} is not text")
    return value or ""


def count(entry: Entry, key: str) -> int | None:
    """A whole number, which may be in quotes. Anything else is unknown."""
    value = entry.at(key).data
    return as_count(float(value) if isinstance(value, str) and value.strip().isdecimal() else value)


def cost_note(application: str, usd: Any) -> tuple[str, ...]:
    """A record's cost names the prices behind it, so another tool's figure is kept as a note."""
    try:
        amount = Decimal(str(usd))
        return (f"{application} put the cost at ${plain(amount)}.",) if _LEAST_USD <= amount < _MOST_USD else ()
    except InvalidOperation:
        return ()

"""Read times and other values as other tools write them."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from email.utils import parsedate_to_datetime
from typing import Any

from playhead.exchange import EPOCH
from playhead.filters.times import YEAR_LAST, parse_moment
from playhead.formats.entries import Entry, Unreadable
from playhead.json_output import plain
from playhead.settings.amounts import serial_time
from playhead.wire.json_values import as_count, as_text, clean

_LEAST_USD, _MOST_USD = Decimal("1e-12"), 10**6

_NUMBER = re.compile(r"\d{9,}(\.\d*)?")
_HTTP_DATE = re.compile(
    r"([A-Z]+,? +)?(\d\d?[ -][A-Z]+[ -]\d+ [\d:]+( (GMT|UTC?|Z|[ECMP][SD]T|[-+]\d{4}))?|[A-Z]+ +\d\d? [\d:]+ \d{4})"
)
_LAST_SECOND = 10**10
"""In the year 2286. A larger number counts something smaller than seconds."""
_ADVICE = "write it like 2026-03-14T09:30:00Z"


def read_label(value: Any) -> str | None:
    """Read a name. A version or an id may have been written as a number."""
    return clean(str(value) if type(value) in (int, float) else as_text(value)).strip() or None


def read_text_field(entry: Entry, key: str) -> str:
    """Read a text field, which is empty if it is absent."""
    value = entry.at(key).data
    if not isinstance(value, str | None):
        raise Unreadable(f"its {key} is not text")
    return value or ""


def read_count(entry: Entry, key: str) -> int | None:
    """Read a whole number, which may be in quotes. Anything else is unknown."""
    value = entry.at(key).data
    return as_count(float(value) if isinstance(value, str) and value.strip().isdecimal() else value)


def note_cost(application: str, usd: Any) -> tuple[str, ...]:
    """Keep another tool's cost as a note, because a record's own cost must name the prices behind it."""
    try:
        amount = Decimal(str(usd))
        return (f"{application} put the cost at ${plain(amount)}.",) if _LEAST_USD <= amount < _MOST_USD else ()
    except InvalidOperation:
        return ()


def read_microseconds(value: Any) -> int | None:
    """Read a time as microseconds since 1970, from ISO 8601, an HTTP date, Unix seconds or a spreadsheet's number.

    Returns None if there is no value. A time without a zone is in UTC.
    """
    if isinstance(value, str):
        value = value.strip().upper()
    if value is None or value == "":
        return None
    try:
        count = _count_microseconds(value)
    except (ValueError, OverflowError):
        raise Unreadable(f"its time cannot be read: {_ADVICE}") from None
    if not 0 <= count < _LAST_SECOND * 10**6:
        raise Unreadable(f"its time is before 1970 or far in the future: {_ADVICE}, or in Unix seconds")
    return count


def _count_microseconds(value: Any) -> int:
    value = serial_time(value) or value
    if type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return round(float(value) * 10**6)
    moment = _parse_time(value.isoformat() if isinstance(value, date) else str(value))
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def _parse_time(text: str) -> datetime:
    if YEAR_LAST.match(text):
        raise Unreadable(f"its time does not say which is the day and which the month: {_ADVICE}")
    if _HTTP_DATE.fullmatch(text):
        return parsedate_to_datetime(text)
    # Go writes the zone's name after the offset.
    text = text.removesuffix("UTC").removesuffix("GMT").rstrip()
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return parse_moment(text)

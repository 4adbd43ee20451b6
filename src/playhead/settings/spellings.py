"""Amounts of money and dates, as people type them in settings and price lists. A bad one raises ValueError."""

import re
import unicodedata
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal

from playhead.errors import FilterError
from playhead.filters.times import CLOCK, parse_period

DateOrder = Literal["dmy", "mdy"]

_LONGEST = 60
_DOLLARS = re.compile(r"us\$|usd|\$|(?:/|per)(?:1?m(?:illion|tok)?)(?:tokens)?$")
OTHER_CURRENCY = re.compile(
    r"[€£¥￥₹₩₽元円]|(?<![a-z])(?:eur|euros?|gbp|cny|rmb|yuan|jpy|inr|krw|rub|cad|aud|chf|brl|hkd|sgd|cents)(?![a-z])",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?")
_EITHER_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+\.\d+")
_YEAR_LAST = re.compile(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)")
_CLOCK_AT_END = re.compile(f"[ t]{CLOCK}$")


class AmbiguousDate(ValueError):
    """The day and the month could be either way round."""


def has_decimal_comma(text: str) -> bool:
    """Whether an amount has a comma that cannot be a mark of thousands."""
    digits = _digits(text)
    return digits.count(",") == 1 and "." not in digits and not _EITHER_COMMA.fullmatch(digits)


def parse_amount(value: object, *, decimal_comma: bool = False) -> Decimal:
    """US dollars. A float counts as its shortest spelling, which is the one that was typed."""
    text = str(value)[: _LONGEST + 1]
    if OTHER_CURRENCY.search(text):
        raise ValueError("is not in US dollars. Convert it first")
    digits = _digits(text)
    if _GROUPED.fullmatch(digits):
        digits = digits.replace(",", "")
    elif _EITHER_COMMA.fullmatch(digits) and not decimal_comma:
        raise ValueError(f"could mean {digits.replace(',', '.')} or {digits.replace(',', '')}. Write the one you mean")
    digits = "0" if digits == "free" else digits.replace(",", ".")
    if len(text) > _LONGEST or not _NUMBER.fullmatch(digits):
        raise ValueError("is not a price. Write US dollars as a number of 0 or more, such as 1.25")
    return Decimal(digits)


def parse_day(value: object, *, order: DateOrder | None = None) -> date:
    """The day as it is written: a time of day after it is left out."""
    words = _CLOCK_AT_END.sub("", " ".join(str(value)[:_LONGEST].lower().split()))
    if numbers := _YEAR_LAST.fullmatch(words):
        first, second, year = numbers.groups()
        if order:
            day, month = (first, second) if order == "dmy" else (second, first)
            words = f"{year if len(year) == 4 else f'20{year}'}-{month}-{day}"
        elif len(year) == 2 or (int(first) != int(second) and max(int(first), int(second)) <= 12):
            raise AmbiguousDate("could be read as more than one date. Write it as year-month-day, such as 2026-08-27")
    # An age such as `2d`, or `today`, would name another day each time it was read.
    if re.search(r"\d{4}", words) and not words[-1].isalpha():
        try:
            return parse_period(words, datetime.now(UTC))[0].date()
        except FilterError:
            pass
    raise ValueError("is not a date. Write it as year-month-day, such as 2026-08-27")


def _digits(text: str) -> str:
    return _DOLLARS.sub("", "".join(unicodedata.normalize("NFKC", text).lower().split()))

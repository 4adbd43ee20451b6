"""Amounts of money and dates, as people type them in settings and price lists. A bad one raises ValueError."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Literal

from playhead.filters.times import ENDS_IN_CLOCK, YEAR_LAST, parse_moment
from playhead.text import normalize

DateOrder = Literal["dmy", "mdy"]

_LONGEST = 60
_DOLLARS = re.compile(r"us\$|usd|\$")
_UNIT = re.compile(
    r"(?:/|per)(?:(?P<million>1?m(?:illion)?|1[,.]?000[,.]?000)|(?P<thousand>1?k|1?thousand|1[,.]?000)|1?(?=tok))"
    r"(?:input|output)?(?:tok(?:ens?)?)?$"
)
OTHER_CURRENCY = re.compile(
    r"[€£¥￥₹₩₽元円]|(?<![a-z])(?:eur|euros?|gbp|cny|rmb|yuan|jpy|inr|krw|rub|cad|aud|chf|brl|hkd|sgd|cents)(?![a-z])",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?")
_EITHER_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")
_EITHER_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+\.\d+")
_GROUPED_BY_POINTS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+,\d+")
_MINUS_ONE = re.compile(r"[-\N{MINUS SIGN}]1(?:[.,]0+)?")
_SERIAL = re.compile(r"\d{5}(?:[.,]\d+)?")
_SERIAL_DAYS = range(36_526, 73_051)
"""The years 2000 to 2099."""
_SERIAL_ZERO = datetime(1899, 12, 30, tzinfo=UTC)


class AmbiguousDate(ValueError):
    """The day and the month could be either way round."""


def has_decimal_comma(text: str) -> bool:
    """Whether an amount has a comma that cannot be a mark of thousands."""
    digits, _ = _split_amount(text)
    if "." in digits:
        return bool(_GROUPED_BY_POINTS.fullmatch(digits))
    return digits.count(",") == 1 and not _EITHER_COMMA.fullmatch(digits)


def is_minus_one(text: str) -> bool:
    """Whether an amount is -1, which lists such as OpenRouter's give for a price that varies."""
    return bool(_MINUS_ONE.fullmatch(_split_amount(text)[0]))


def parse_amount(value: object, *, decimal_comma: bool = False, exponent: int = 0) -> Decimal:
    """Parse a price in US dollars. A float counts as its shortest spelling, which is the one that was typed.

    An amount that names its unit, as `$0.5 / 1K tokens` does, is given for a million tokens. Any other is multiplied
    by ten to the `exponent`.
    """
    text = str(value)[: _LONGEST + 1]
    if OTHER_CURRENCY.search(text):
        raise ValueError("is not in US dollars. Convert it first")
    digits, own_exponent = _split_amount(text)
    if _GROUPED.fullmatch(digits):
        digits = digits.replace(",", "")
    elif _GROUPED_BY_POINTS.fullmatch(digits):
        digits = digits.replace(".", "")
    elif (_EITHER_POINT if decimal_comma else _EITHER_COMMA).fullmatch(digits):
        whole, rest = digits[:-4], digits[-3:]
        raise ValueError(f"could mean {whole}.{rest} or {whole}{rest}. Write {whole}.{rest}0 or {whole}{rest}")
    digits = "0" if digits == "free" else digits.replace(",", ".")
    if len(text) > _LONGEST or not _NUMBER.fullmatch(digits):
        raise ValueError("is not a price. Write US dollars as a number of 0 or more, such as 1.25")
    return Decimal(digits).scaleb(exponent if own_exponent is None else own_exponent)


def parse_dollars(value: object) -> Decimal:
    """A sum of US dollars, written in any way that a price can be, but with no unit."""
    if _split_amount(str(value)[:_LONGEST])[1] is not None:
        raise ValueError("is a rate, not a sum")
    return parse_amount(value)


def serial_time(value: object) -> datetime | None:
    """The time that a spreadsheet's serial number stands for, such as 46261.5 for noon on 2026-08-27."""
    text = str(value).strip()
    if not _SERIAL.fullmatch(text) or int(text[:5]) not in _SERIAL_DAYS:
        return None
    return _SERIAL_ZERO + timedelta(milliseconds=round(float(text.replace(",", ".")) * 86_400_000))


def parse_day(value: object, *, order: DateOrder | None = None) -> date:
    """Parse a date. A time of day after it is ignored."""
    if moment := serial_time(value):
        return moment.date()
    words = ENDS_IN_CLOCK.sub("", " ".join(str(value)[:_LONGEST].lower().split()))
    if numbers := YEAR_LAST.fullmatch(words):
        first, second, year = numbers.groups()
        if order:
            day, month = (first, second) if order == "dmy" else (second, first)
            words = f"{year if len(year) == 4 else f'20{year}'}-{month}-{day}"
        elif len(year) == 2 or (int(first) != int(second) and max(int(first), int(second)) <= 12):
            raise AmbiguousDate("could be read as more than one date. Write it as year-month-day, such as 2026-08-27")
    try:
        return parse_moment(words).date()
    except ValueError:
        raise ValueError("is not a date. Write it as year-month-day, such as 2026-08-27") from None


def _split_amount(text: str) -> tuple[str, int | None]:
    """The number and, if a unit follows it, the power of ten that makes it the price of a million tokens."""
    bare = _DOLLARS.sub("", "".join(normalize("NFKC", text).lower().split()))
    if unit := _UNIT.search(bare):
        return bare[: unit.start()], 0 if unit["million"] else 3 if unit["thousand"] else 6
    return bare, None

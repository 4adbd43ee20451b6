"""The days and months, in UTC, that spending is counted in."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple


class Period(NamedTuple):
    start: datetime
    end: datetime


def period_at(moment: datetime, length: Literal["day", "month"]) -> Period:
    day = datetime(moment.year, moment.month, moment.day, tzinfo=UTC)
    if length == "day":
        return Period(day, day + timedelta(days=1))
    first = day.replace(day=1)
    return Period(first, (first + timedelta(days=31)).replace(day=1))

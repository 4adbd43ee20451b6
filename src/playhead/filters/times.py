"""Durations, dates and times, as people write them."""

import contextlib
import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from playhead.errors import FilterError

DAY = timedelta(days=1)
CLOCK = r"(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(?:z|utc|gmt)?([+-]\d\d(?::?\d\d)?)?"
ENDS_IN_CLOCK = re.compile(f"[ t]{CLOCK}$")
YEAR_LAST = re.compile(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)")
"""A date in numbers whose day and month could be either way round."""

_SECONDS = {
    **dict.fromkeys(["ms"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["w", "week", "weeks"], 7 * 86_400),
}
_AMOUNT = re.compile(r"(\d{1,9}+(?:\.\d++)?|\.\d++) ?([a-z]++) ?")
_DURATION = re.compile(f"(?:{_AMOUNT.pattern})+")
_WITHOUT_YEAR = re.compile(r"[a-z]{3,9} \d\d?|\d\d? [a-z]{3,9}")
_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")


def parse_duration(text: str) -> timedelta:
    """A length of time such as `90s`, `30m`, `2h`, `7d`, `2w` or `1h30m`."""
    if (duration := _match_duration(_tidy(text))) is None:
        raise FilterError(f"{text!r} is not a duration. Write a number and a unit, such as 90s, 30m, 2h, 7d or 2w.")
    return duration


def parse_zone(name: str) -> tzinfo | None:
    """A time zone such as `Asia/Tokyo`, `UTC` or `+09:00`. For `local` it is None, as `astimezone` takes it."""
    import zoneinfo

    words = name.lower()
    if words in ("local", "utc", "gmt", "z"):
        return None if words == "local" else UTC
    with contextlib.suppress(ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        if offset := re.fullmatch(r"(?:utc|gmt)?([+-])(\d\d?)(?::?([0-5]\d))?", words):
            return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
        # zoneinfo imports each part of a name as a package.
        if re.fullmatch(r"(?:[a-z][\w+-]*/){0,3}[a-z][\w+-]*", words):
            return zoneinfo.ZoneInfo(name)
    raise FilterError(f"{name[:60]!r} is not a time zone. Write one such as Asia/Tokyo, +09:00, UTC or local.")


def parse_period(text: str, now: datetime, zone: tzinfo | None = UTC) -> tuple[datetime, datetime]:
    """The start and end of the day that `text` names; a moment is both. With no offset, it is in `zone`."""
    words = _tidy(text)
    if re.fullmatch(CLOCK, words):
        words = f"today {words}"
    try:
        if (ago := _match_duration(words.removesuffix(" ago"))) is not None:
            return now - ago, now - ago
        if clock := ENDS_IN_CLOCK.search(words):
            time_of_day = _parse_time(clock, zone)
            day = _parse_date(words[: clock.start()], now.astimezone(time_of_day.tzinfo))
            moment = datetime.combine(day, time_of_day).astimezone(UTC)
            return moment, moment
        start = datetime.combine(_parse_date(words, now.astimezone(zone)), time(tzinfo=zone))
        # The day is added before the conversion, since it is not 24 hours long where clocks change.
        return start.astimezone(UTC), (start + DAY).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise FilterError(
            f"{text!r} is not a time. Write an age (30m, 2h, 7d), today, yesterday, a date (2026-11-02) "
            "or a date and time (2026-11-02T14:10+01:00), in quotes if it has spaces."
        ) from None


def parse_moment(text: str) -> datetime:
    """A date from a file, with or without a time of day, in UTC unless it says otherwise. Raises ValueError.

    An age, `today` or a date with no year is refused, since it would name another time whenever it was read.
    """
    with contextlib.suppress(FilterError):
        moment, later = (parse_period(text, datetime(year, 1, 1, tzinfo=UTC))[0] for year in (2000, 2100))
        if moment == later:
            return moment
    raise ValueError(text)


def _tidy(text: str) -> str:
    return " ".join(text.lower().split())


def _match_duration(words: str) -> timedelta | None:
    if _DURATION.fullmatch(words):
        with contextlib.suppress(KeyError, OverflowError):
            return timedelta(seconds=sum(float(count) * _SECONDS[unit] for count, unit in _AMOUNT.findall(words)))
    return None


def _parse_time(clock: re.Match[str], zone: tzinfo | None) -> time:
    hour, rest, half, offset = clock.groups()
    if half and not 1 <= int(hour) <= 12:
        raise ValueError(hour)
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    found = time.fromisoformat(f"{hours:02}{rest}{offset or 'Z'}")
    return found if offset or clock[0].endswith(("z", "utc", "gmt")) else found.replace(tzinfo=zone)


def _parse_date(words: str, now: datetime) -> date:
    if words in ("today", "yesterday"):
        return now.date() - DAY * (words == "yesterday")
    parts = " ".join(re.split(r"(?<=\d)(?:st|nd|rd|th)\b ?|[-/., ]+", words)).strip()
    if (numbers := YEAR_LAST.fullmatch(parts)) and len(numbers[3]) == 4:
        low, high, year = *sorted(map(int, numbers.group(1, 2))), int(numbers[3])
        if low != high <= 12:
            raise FilterError(
                f"{words!r} could mean {date(year, low, high)} or {date(year, high, low)}. Write the one you mean."
            )
        return date(year, low, high)
    for spelling in _DATE_FORMATS:
        with contextlib.suppress(ValueError):
            return datetime.strptime(parts, spelling).replace(tzinfo=UTC).date()
    if _WITHOUT_YEAR.fullmatch(parts):
        # It is the latest such day. Tomorrow counts, since a list in another time zone may show it.
        for year in range(now.year, now.year - 5, -1):
            with contextlib.suppress(ValueError):
                if (day := _parse_date(f"{parts} {year}", now)) <= now.date() + DAY:
                    return day
    return date.fromisoformat(words)

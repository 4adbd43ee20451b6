"""The stretch of time that a series covers, and the length of its periods."""

import math
import time
from datetime import datetime
from typing import Literal, NamedTuple

from playhead.errors import PlayheadError
from playhead.store.rollups import DAY, HOUR, MINUTE

Range = Literal["1h", "24h", "7d", "30d", "all"]

_LENGTHS: dict[Range, int] = {"1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR)
_MAX_PERIODS = 120


class Window(NamedTuple):
    """In seconds. Both ends are multiples of `step`. `range` is None where the ends were given."""

    range: Range | None
    since: int
    until: int
    step: int


def window(during: Range | tuple[datetime, datetime] | None, traffic: tuple[int, int]) -> Window:
    """By default all the `traffic`, or 30 days of it if it is older than that and still goes on."""
    if isinstance(during, tuple):
        since, until = (moment.timestamp() for moment in during)
        if since >= until:
            raise PlayheadError("The range ends before it starts. Give a `since` that is earlier than `until`.")
        return _aligned(None, since, until)
    now, (first, last) = time.time(), traffic
    if first <= now:
        last = min(last, math.ceil(now))  # A call dated in the future would squeeze the others into one period.
    chosen: Range = during or ("30d" if first < now - _LENGTHS["30d"] < last else "all")
    if chosen == "all":
        return _aligned(chosen, min(first, last - HOUR), last)
    return _aligned(chosen, now - _LENGTHS[chosen], now)


def _aligned(range: Range | None, since: float, until: float) -> Window:
    # A step of slack, so that a range which was widened to whole periods keeps its step.
    least = (until - since) / (_MAX_PERIODS + 1)
    step = next((step for step in _STEPS if step >= least), math.ceil(least / DAY) * DAY)
    return Window(range, math.floor(since / step) * step, math.ceil(until / step) * step, step)

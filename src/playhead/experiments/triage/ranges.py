"""Filter terms that bound a number: a start or an end in time, a size, a latency. It does no I/O."""

import math
from collections.abc import Hashable, Iterable, Sequence
from datetime import timedelta
from typing import NamedTuple

from playhead.exchange import EPOCH
from playhead.experiments.stats import divergence

_STEPS = (0.01, 0.03, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9)
"""The shares of the threads that the candidate bounds select."""
_SECOND = 10**6
_ROUND_TIMES = (*(seconds * _SECOND for seconds in (86_400, 3600, 600, 60, 10, 1)), 10**5, 10**4, 1000, 1)
_ROUND_NUMBERS = tuple(step * 10**power for power in range(7, -1, -1) for step in (5, 1))
_SLACK = 1
"""A rounder bound is preferred if it loses at most this much log likelihood."""


class Observed(NamedTuple):
    """One thread, or a call that is in none."""

    outcome: float
    """From 0 if it is fine to 1 if it failed."""
    source: Hashable | None = None
    """What its failure may have in common with other threads', such as a user."""
    answers: int = 1
    time: int | None = None
    """In microseconds since 1970."""
    tokens: int | None = None
    latency: float | None = None
    voter: str | None = None
    """Who voted it down, where that is one named person."""


class Range(NamedTuple):
    """One side of one of a thread's numbers."""

    field: str
    head: str
    is_lower: bool = True

    def find_change(self, threads: Iterable[Observed], usual: float) -> tuple["Bound | None", float, bool]:
        """The bound inside which most fail, its log likelihood ratio, and whether those outside it are near `usual`."""
        known = ((value, each.outcome) for each in threads if (value := getattr(each, self.field)) is not None)
        points = sorted(known, reverse=self.is_lower)
        size, total, bad = len(points), sum(outcome for _, outcome in points), 0.0
        gains, outside = [], []
        for count, (value, outcome) in enumerate(points[:-1], 1):
            bad += outcome
            outside.append(rest := max(total - bad, 0) / (size - count))
            is_cut = value != points[count][0] and bad / count > rest
            sides = ((count, bad / count), (size - count, rest)) if is_cut else ()
            gains.append(sum([n * divergence(rate, total / size) for n, rate in sides]))
        if not any(gains):
            return None, 0, False
        first = last = best = gains.index(max(gains))
        while first and gains[first - 1] >= gains[best] - _SLACK:
            first -= 1
        while last + 1 < len(gains) and gains[last + 1] >= gains[best] - _SLACK:
            last += 1
        inside = sum(outcome for _, outcome in points[: best + 1]) / (best + 1)
        low, high = sorted((points[first][0], points[last + 1][0]))
        return Bound(self, self._round(low, high)), gains[best], outside[best] - usual < (inside - usual) / 4

    def _round(self, low: float, high: float) -> int:
        """The roundest number above `low`, and at most `high`."""
        for step in _ROUND_TIMES if self.field == "time" else _ROUND_NUMBERS:
            if (value := math.floor(high / step) * step) > low:
                return value
        return math.floor(high)


SINCE, UNTIL = Range("time", "since:"), Range("time", "until:", is_lower=False)
RANGES = (SINCE, UNTIL, Range("tokens", "tokens>="), Range("latency", "latency>="))


class Bound(NamedTuple):
    """A range from a value on, or up to it."""

    range: Range
    value: int

    def holds(self, thread: Observed) -> bool:
        found = getattr(thread, self.range.field)
        return found is not None and (found >= self.value) == self.range.is_lower

    def format(self) -> str:
        if self.range.field != "time":
            return f"{self.range.head}{self.value}{'ms' * (self.range.field == 'latency')}"
        moment = EPOCH + timedelta(microseconds=self.value)
        fraction = f".{moment:%f}".rstrip("0.")
        seconds = f":{moment:%S}{fraction}" if moment.second or fraction else ""
        return f"{self.range.head}{moment:%Y-%m-%dT%H:%M}{seconds}Z"


class Bounds:
    """The candidate bounds for some threads. `named` has each bound that was given a term."""

    def __init__(self, threads: Sequence[Observed], ranges: Iterable[Range]) -> None:
        self.named: dict[str, Bound] = {}
        for kind in ranges:
            known = (value for each in threads if (value := getattr(each, kind.field)) is not None)
            if values := sorted(known, reverse=kind.is_lower):
                for share in _STEPS:
                    self.name(Bound(kind, int(values[int(share * len(values))])))
        self._candidates = list(self.named.items())

    def name(self, bound: Bound) -> str:
        self.named[term := bound.format()] = bound
        return term

    def list_terms(self, thread: Observed) -> list[str]:
        return [term for term, bound in self._candidates if bound.holds(thread)]

    def holds(self, term: str, thread: Observed) -> bool:
        return term in self.named and self.named[term].holds(thread)

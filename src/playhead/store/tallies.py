"""The figures of some calls, in a form that can be added to and taken from."""

import math
from decimal import MAX_PREC, Context, Decimal
from typing import TypeVar

import msgspec

from playhead.encoding import plain
from playhead.store.statistics import Totals

_BINS_PER_E = 24
"""Puts a percentile within about 2% of its true value."""
_SHORTEST_MS = 0.01
_SCORE_UNITS = 10**9
"""Whole numbers, so that taking a score away leaves nothing behind."""
_exact = Context(prec=MAX_PREC)

Key = TypeVar("Key")


class RollupTotals(msgspec.Struct, array_like=True):
    """Stored as it stands, so fields may only be added at the end."""

    first_us: int
    last_us: int
    calls: int = 0
    errors: int = 0
    priced: int = 0
    cost: Decimal = Decimal(0)
    scored: int = 0
    score: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    latencies: dict[int, int] = {}
    """How many calls fell in each bin of a logarithmic scale."""
    estimated: int = 0

    def count(
        self,
        created: int,
        outcome: str,
        cost: float | None,
        score: float | None,
        latency: float | None,
        input_tokens: int | None,
        output_tokens: int | None,
        estimated: bool,
    ) -> None:
        if created < self.first_us:
            self.first_us = created
        if created > self.last_us:
            self.last_us = created
        self.calls += 1
        self.estimated += estimated
        self.errors += outcome in ("error", "interrupted")
        self.input_tokens += input_tokens or 0
        self.output_tokens += output_tokens or 0
        if cost is not None:
            self.priced += 1
            # The shortest spelling of the float is the decimal that it was made from, up to 15 digits.
            self.cost = _exact.add(self.cost, Decimal(repr(cost)))
        if score is not None:
            self.scored += 1
            self.score += round(score * _SCORE_UNITS)
        if latency is not None:
            bin = round(math.log(max(latency, _SHORTEST_MS)) * _BINS_PER_E)
            self.latencies[bin] = self.latencies.get(bin, 0) + 1

    def absorb(self, other: "RollupTotals", sign: int = 1) -> None:
        """Add the other's calls, or with a `sign` of -1 take them away."""
        self.first_us, self.last_us = min(self.first_us, other.first_us), max(self.last_us, other.last_us)
        self.calls += sign * other.calls
        self.estimated += sign * other.estimated
        self.errors += sign * other.errors
        self.priced += sign * other.priced
        self.cost = _exact.fma(sign, other.cost, self.cost)
        self.scored += sign * other.scored
        self.score += sign * other.score
        self.input_tokens += sign * other.input_tokens
        self.output_tokens += sign * other.output_tokens
        bins = self.latencies
        if not bins and sign == 1:
            bins.update(other.latencies)
            return
        for bin, calls in other.latencies.items():
            bins[bin] = bins.get(bin, 0) + sign * calls

    def totals(self, key: str | None = None) -> Totals:
        return Totals(
            key=key,
            calls=self.calls,
            errors=self.errors,
            error_rate=self.errors / self.calls if self.calls else None,
            cost_usd=Decimal(plain(self.cost)) if self.priced else None,
            unpriced_calls=self.calls - self.priced,
            estimated_calls=self.estimated,
            input_tokens=self.input_tokens or None,
            output_tokens=self.output_tokens or None,
            latency_p50_ms=self._percentile(50),
            latency_p95_ms=self._percentile(95),
            latency_p99_ms=self._percentile(99),
            score=self.score / self.scored / _SCORE_UNITS if self.scored else None,
            scored_calls=self.scored,
        )

    def add_score(self, score: float) -> None:
        """Give a score to a call that was counted as unscored."""
        self.scored += 1
        self.score += round(score * _SCORE_UNITS)

    def bin_at(self, percent: int) -> int | None:
        """The bin of `latencies` that holds this percentile."""
        left = sum(self.latencies.values()) * percent / 100
        for bin, calls in sorted(self.latencies.items()):
            if calls and (left := left - calls) <= 0:
                return bin
        return None

    def latency_bins(self) -> list[tuple[float, int]]:
        """The middle of each bin in milliseconds, and its calls, from the quickest."""
        return [(math.exp(bin / _BINS_PER_E), calls) for bin, calls in sorted(self.latencies.items())]

    def _percentile(self, percent: int) -> float | None:
        return None if (bin := self.bin_at(percent)) is None else round(math.exp(bin / _BINS_PER_E), 2)


def gather(tallies: dict[Key, RollupTotals], key: Key, tally: RollupTotals, sign: int = 1) -> None:
    """Add `tally` to the one kept under `key`."""
    if key not in tallies:
        tallies[key] = RollupTotals(tally.first_us, tally.last_us)
    tallies[key].absorb(tally, sign)

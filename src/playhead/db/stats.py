"""Totals over calls: the sums that rollups store, and the exact figures of `stats`. Money is added as decimals."""

import heapq
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Connection, case, func, null, select

from playhead.db.feedback import OVERALL_VOTE
from playhead.db.filter_sql import Condition, where_matching
from playhead.db.records import unpack
from playhead.db.schema import attributes, records
from playhead.db.sql import make_storable
from playhead.errors import PlayheadError, did_you_mean
from playhead.exchange import EPOCH
from playhead.filters import parse_filter
from playhead.filters.terms import METADATA, is_attribute
from playhead.filters.times import parse_zone
from playhead.json_output import plain
from playhead.record import Preview

_BINS_PER_E = 24
"""Puts a percentile within about 2% of its true value."""
_SHORTEST_MS = 0.01
_SCORE_UNITS = 10**9
"""Whole numbers, so that taking a score away leaves nothing behind."""
_exact = Context(prec=MAX_PREC)

Key = TypeVar("Key")

_columns = records.c
_KEYS: dict[str, ColumnElement[Any]] = {
    "day": _columns.created // 60_000_000,  # The minute, since SQLite knows no time zones.
    **{name: _columns[name] for name in ("model", "scenario", "prompt", "version", "provider")},
    **{name: _columns[name] for name in ("session", "user", "release", "finish")},
    "feedback": OVERALL_VOTE,
}

_SIDES = {"request": attrgetter("question"), "answer": attrgetter("answer")}
_GROUPINGS = (*_KEYS, *_SIDES, "tool", "tool_error", "failed", f"{METADATA}KEY")
_FIGURES = (*_columns["outcome", "estimated", "usd", "input_tokens", "output_tokens", "latency", "score"], OVERALL_VOTE)


class _Previewed(msgspec.Struct):
    preview: Preview = Preview()


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """The figures of some calls. Each covers the calls for which it is known, and is None if there are none."""

    key: str | None = None
    """The value that the calls share; None where they have none."""
    calls: int
    errors: int
    """Calls that failed or broke off. One that its caller cancelled is no error."""
    error_rate: float | None
    cost_usd: Decimal | None
    unpriced_calls: int
    estimated_calls: int
    """Calls for which the provider gave no final token counts. With any, the tokens and the cost are estimates."""
    input_tokens: int | None
    output_tokens: int | None
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    latency_p99_ms: float | None
    latency_estimated: bool = False
    """Whether the percentiles come from running totals, which put them within about 2%."""
    score: float | None
    """The mean reliability score."""
    scored_calls: int
    rated_calls: int = 0
    """Calls with any vote."""
    down_calls: int = 0
    """Calls with a thumb down."""
    down_rate: float | None = None
    """Their share of all the calls, rated or not."""


class Stats(msgspec.Struct, frozen=True, kw_only=True):
    """Totals for each value of the field `by`: the costliest first, or for `day` the newest."""

    by: str
    groups: tuple[Totals, ...]
    group_count: int
    total: Totals
    """Of every group, also those past the limit. A call that is in several groups counts once."""


class RollupTotals(msgspec.Struct, array_like=True):
    """Sums over some calls, to which other sums can be added. A stored format: fields may only be added at the end."""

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
    rated: int = 0
    down: int = 0

    def count(
        self,
        created: int,
        outcome: str,
        cost: float | str | None,
        score: float | None,
        latency: float | None,
        input_tokens: int | None,
        output_tokens: int | None,
        estimated: bool,
        vote: str | None = None,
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
        if vote:
            self.rated += 1
            self.down += vote == "down"
        if cost is not None:
            self.priced += 1
            # The shortest spelling of the float is the decimal that it was made from, up to 15 digits.
            self.cost = _exact.add(self.cost, Decimal(str(cost)))
        if score is not None:
            self.scored += 1
            self.score += round(score * _SCORE_UNITS)
        if latency is not None:
            bin = round(math.log(max(latency, _SHORTEST_MS)) * _BINS_PER_E)
            self.latencies[bin] = self.latencies.get(bin, 0) + 1

    def absorb(self, other: "RollupTotals", sign: int = 1) -> None:
        """Add the other's calls, `sign` times over. With -1 it takes them away."""
        self.first_us, self.last_us = min(self.first_us, other.first_us), max(self.last_us, other.last_us)
        self.calls += sign * other.calls
        self.estimated += sign * other.estimated
        self.errors += sign * other.errors
        self.rated += sign * other.rated
        self.down += sign * other.down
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

    def is_empty(self) -> bool:
        sums = (self.calls, self.errors, self.priced, self.cost, self.scored, self.score, self.estimated, self.rated)
        return not any((*sums, self.down, self.input_tokens, self.output_tokens, *self.latencies.values()))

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
            latency_estimated=any(self.latencies.values()),
            score=round(self.score / self.scored / _SCORE_UNITS, 9) if self.scored else None,
            scored_calls=self.scored,
            rated_calls=self.rated,
            down_calls=self.down,
            down_rate=self.down / self.calls if self.calls else None,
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


def add_totals(tallies: dict[Key, RollupTotals], key: Key, tally: RollupTotals, sign: int = 1) -> None:
    """Add `tally` to the one kept under `key`."""
    if key not in tallies:
        tallies[key] = RollupTotals(tally.first_us, tally.last_us)
    tallies[key].absorb(tally, sign)


class _ExactTotals(RollupTotals):
    """Totals that keep each latency, for exact percentiles, and that tell zero tokens from an unknown number."""

    each_latency: "array[float]" = msgspec.field(default_factory=lambda: array("d"))
    has_input: bool = False
    has_output: bool = False

    def count_rows(self, rows: Iterable[Sequence[Any]]) -> None:
        for _, outcome, estimated, usd, input_tokens, output_tokens, latency, score, vote, _ in rows:
            self.count(0, outcome, usd, score, None, input_tokens, output_tokens, estimated, vote)
            self.has_input |= input_tokens is not None
            self.has_output |= output_tokens is not None
            if latency is not None:
                self.each_latency.append(latency)

    def absorb_exactly(self, other: "_ExactTotals") -> None:
        self.absorb(other)
        self.each_latency += other.each_latency
        self.has_input |= other.has_input
        self.has_output |= other.has_output

    def totals(self, key: str | None = None) -> Totals:
        self.each_latency = array("d", sorted(self.each_latency))
        return msgspec.structs.replace(
            super().totals(key),
            input_tokens=self.input_tokens if self.has_input else None,
            output_tokens=self.output_tokens if self.has_output else None,
        )

    def _percentile(self, percent: int) -> float | None:
        """By nearest rank: the least value that this share of the values does not exceed."""
        ordered = self.each_latency
        return ordered[(len(ordered) * percent - 1) // 100] if ordered else None


def parse_grouping(by: str) -> str:
    """The field that `by` names, or else `by` itself if it is a filter, such as `is:tool_error`."""
    field = (by := make_storable(by.strip())).lower()
    if _is_filter(by):
        parse_filter([by])
        return by
    if field.startswith(METADATA) and (key := by[len(METADATA) :]):
        return METADATA + key
    if field not in _GROUPINGS:
        raise PlayheadError(
            f"Calls cannot be grouped by {by[:60]!r}. {did_you_mean(field, _GROUPINGS)}"
            " A term such as is:tool_error also serves."
        )
    return field


def _is_filter(by: str) -> bool:
    return any(sign in by.partition('"')[0] + by.rpartition('"')[2] for sign in ":<>=")


def read_figures(
    connection: Connection, condition: Condition, by: str, zone: str | None = None
) -> Iterable[Sequence[Any]]:
    """A row for each record in each of its groups, with those of a group together.

    A row is the key, the figures, and a mark that is set on all but one of the rows of a record.
    """
    query = select(*_FIGURES).where(condition).execution_options(yield_per=1000)
    if by in _SIDES:
        rows = connection.execute(query.add_columns(_columns.summary))
        previews = (((unpack(summary, _Previewed) or _Previewed()).preview, figures) for *figures, summary in rows)
        keyed = [(_SIDES[by](preview) or None, *figures, None) for preview, figures in previews]
        return sorted(keyed, key=lambda row: row[0] or "")
    key: ColumnElement[Any]
    is_repeat: ColumnElement[Any] = null()
    if _is_filter(by):
        terms = parse_filter([by, f"zone:{zone}"] if zone else [by])
        key = case((where_matching(terms), "yes"), else_="no")
    elif is_attribute(by):
        if by.startswith(f'{METADATA}"'):
            by = METADATA + by.removeprefix(METADATA).strip('"')
        key, other = attributes.c.value, attributes.alias()
        is_own = (attributes.c.seq == _columns.seq) & (attributes.c.field == by)
        query = query.select_from(records.outerjoin(attributes, is_own))
        is_repeat = (
            key
            > select(func.min(other.c.value)).where(other.c.seq == _columns.seq, other.c.field == by).scalar_subquery()
        )
    else:
        key = _KEYS[by]
    key = key.label("key")
    return connection.execute(query.with_only_columns(key, *_FIGURES, is_repeat).order_by(key.nulls_first()))


def summarise(rows: Iterable[Sequence[Any]], by: str, limit: int | None, zone: str | None = None) -> Stats:
    """Total the rows of `read_figures`. Groups past the limit are dropped on the way, so there may be any number."""
    whole, group_count, tzinfo = _ExactTotals(0, 0), 0, parse_zone(zone) if zone else UTC

    @lru_cache(maxsize=1)
    def day_of(minute: int) -> str:
        return (EPOCH + timedelta(minutes=minute)).astimezone(tzinfo).date().isoformat()

    def groups() -> Iterator[Totals]:
        nonlocal group_count
        for key, group in groupby(rows, (lambda row: day_of(row[0])) if by == "day" else itemgetter(0)):
            tally, repeats = _ExactTotals(0, 0), _ExactTotals(0, 0)
            for is_repeat, run in groupby(group, itemgetter(-1)):
                (repeats if is_repeat else tally).count_rows(run)
            whole.absorb_exactly(tally)
            if repeats.calls:
                tally.absorb_exactly(repeats)
            group_count += 1
            yield tally.totals(key)

    kept = rank_groups(groups(), by, limit)
    return Stats(by=by, groups=kept, group_count=group_count, total=whole.totals())


def rank_groups(groups: Iterable[Totals], by: str, limit: int | None) -> tuple[Totals, ...]:
    def rank(totals: Totals) -> tuple[Any, ...]:
        return (totals.key,) if by == "day" else (totals.cost_usd or 0, totals.calls)

    return tuple(heapq.nlargest(limit, groups, rank) if limit else sorted(groups, key=rank, reverse=True))

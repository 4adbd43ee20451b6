"""Find slices: short filters that select records with unusually bad outcomes. It does no I/O.

A slice is one filter term or two. The best one is taken, its records are removed, and the rest are searched again, so
one cause gives one slice and not dozens that overlap.

A slice's p-value is Hoeffding's bound, which holds for any outcomes from 0 to 1 drawn without replacement. It is
corrected by a weighted Bonferroni rule. A term's weight is its share of all the occurrences of terms, and likewise for
pairs, so the weights add up to 1 without a list of every term that might have been tried.
"""

import functools
import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from playhead.experiments.stats import FALSE_ALARMS, divergence
from playhead.filters.folding import words_of
from playhead.filters.parse import format_term
from playhead.filters.terms import METADATA, names_in
from playhead.record import Record

_FIELDS = ("prompt", "version", "provider", "api", "release", "tag", "scenario", "user", "session")
_ACTIVITY_FIELDS = ("tool_error", "tool", "finish")
_LONGEST_LABEL = 200
_LEVELS = 20
"""Outcomes are rounded to this many steps, so that a sum over a slice is a few counts of bits."""
_MOST_BAD_RECORDS = 2000
"""The candidates come from at most this many of the bad records."""
_MOST_COUNTED = 400_000
"""Whenever the bad records have given this many different terms, the rarer half are dropped."""
_MOST_BITS = 1 << 29
"""Each candidate takes one bit for each record. Beyond 64 MB, the terms that fewest bad records hold are left out."""
_PAIRED = (10, 200)
"""Each of the ten best terms is tried together with each of the best 200."""
_TEXT_TERM = re.compile(r'(request:|answer:)?"')
_MOSTLY = 0.9
_MOST_MERGED = 3


class Slice(NamedTuple):
    """The records that hold all of `terms`."""

    terms: tuple[str, ...]
    members: tuple[int, ...]
    """Their positions, including any that an earlier slice holds too."""
    p_value: float
    """A bound on the chance that some slice would look this bad if outcomes had nothing to do with terms."""
    weight: float = 1
    """Its share of the false alarms, by which a caller must divide the p-value of any further test on these records."""


def find_slices(
    outcomes: Sequence[float],
    read_terms: Callable[[int], Collection[str]],
    *,
    level: float = FALSE_ALARMS,
    least: int = 3,
) -> Iterator[Slice]:
    """Give the slices of at least `least` records whose p-value is at most `level`, the clearest first.

    An outcome is 0 if it is fine, and higher the worse it is. `read_terms` gives the terms of the record at a position,
    and is called once or twice for each. Of terms that select the same records, the one that it lists first is used.
    A `level` of 1 gives mere suspects, for a caller that will test them on fresh data.
    """
    if not any(outcomes):
        return
    index = _TermIndex(outcomes, read_terms, least)
    left = (1 << len(outcomes)) - 1
    while best := index.find_best(left):
        terms, holders, p_value, weight = best
        if p_value > level:
            return
        yield Slice(terms, tuple(at for at, bit in enumerate(f"{holders:b}"[::-1]) if bit == "1"), p_value, weight)
        left &= ~holders


def list_label_terms(record: Record) -> list[str]:
    """The filter terms for a record's model, recipe, labels, tools, finish and metadata.

    `failed:` is left out, since it is itself an outcome.
    """
    route = record.execution
    models = (route.requested_model, route.resolved_model, route.served_model)
    named = [("model", model.lower()) for model in models if model]
    named += [(field, name) for field in _FIELDS + _ACTIVITY_FIELDS for name in names_in(record, field) if name]
    named += [(METADATA + key, value) for key, value in record.activity.metadata if key.isprintable()]
    # A filter takes a star for a wildcard, and the index holds only the start of a long label.
    terms = [
        format_term(field, name)
        for field, name in named
        if name.isprintable() and "*" not in name and len(name) <= _LONGEST_LABEL
    ]
    return [
        *dict.fromkeys(terms),
        *["is:tool_error"] * bool(record.activity.tool_errors),
        *["is:stream"] * route.stream,
    ]


def list_text_terms(text: str, field: str | None = None) -> list[str]:
    """The filter terms for a text's words, the longest first as they tell most, and then for its two-word phrases.

    With the `field` `request` or `answer`, they search only that side of a call.
    """
    words: dict[str, None] = {}
    phrases: dict[str, None] = {}
    for line in dict.fromkeys(text.splitlines()):
        found = words_of(line)
        words |= dict.fromkeys(found)
        for first, second in pairwise(found):
            if len(first) == len(second) == 1 and _is_unspaced(first) and _is_unspaced(second):
                words[first + second] = None
            else:
                phrases[f"{first} {second}"] = None
    # Folded words hold no quotes.
    head = f"{field}:" if field else ""
    return [f'{head}"{each}"' for each in (*sorted(words, key=len, reverse=True), *phrases)]


@functools.cache
def _is_unspaced(character: str) -> bool:
    """Whether it is of a script without spaces, in which a search takes each character for a word."""
    return len(words_of(character * 2)) == 2


class _TermIndex:
    """The records that hold each candidate term. A set of records is an integer with one bit for each."""

    def __init__(self, outcomes: Sequence[float], read_terms: Callable[[int], Collection[str]], least: int) -> None:
        self._least, size, worst = least, len(outcomes), max(outcomes)
        bad = [at for at, outcome in enumerate(outcomes) if outcome]
        seen: Counter[str] = Counter()
        for at in bad[:: math.ceil(len(bad) / _MOST_BAD_RECORDS)]:
            seen.update(read_terms(at))
            if len(seen) > _MOST_COUNTED:
                seen = Counter(dict(seen.most_common(_MOST_COUNTED // 2)))
        common = seen.most_common(_MOST_BITS // size)
        bits = {term: bytearray(size // 8 + 1) for term, count in common if count >= min(least, 2)}
        steps: defaultdict[int, bytearray] = defaultdict(lambda: bytearray(size // 8 + 1))
        counts = []
        for at, outcome in enumerate(outcomes):
            terms, byte, bit = read_terms(at), at // 8, 1 << at % 8
            counts.append(len(terms))
            for row in filter(None, map(bits.get, terms)):
                row[byte] |= bit
            if step := round(outcome / worst * _LEVELS):
                steps[step][byte] |= bit
        self._outcomes = [(step / _LEVELS, int.from_bytes(row, "little")) for step, row in steps.items()]
        self._terms: dict[int, str] = {}
        everywhere = 0
        for term in list(bits):
            holders = int.from_bytes(bits.pop(term), "little")
            everywhere += holders.bit_count() == size
            self._terms.setdefault(holders, term)
        self._occurrences = [sum(math.comb(count - everywhere, length) for count in counts) for length in (1, 2)]

    def find_best(self, left: int) -> tuple[tuple[str, ...], int, float, float] | None:
        """The terms, holders, p-value and weight of the slice that best tells bad from good in `left`."""
        size, total = left.bit_count(), self._sum(left)

        def rank(candidates: Iterable[tuple[int, ...]], most: int) -> list[tuple[float, tuple[int, ...]]]:
            """The best by the log likelihood ratio of two rates, inside and outside, against one."""
            scored = []
            for parts in candidates:
                inside = parts[0] & parts[-1] & left
                count, bad = inside.bit_count(), self._sum(inside)
                if self._least <= count < size and bad * size > total * count + 1e-9:
                    sides = ((count, bad), (size - count, total - bad))
                    scored.append((sum(n * divergence(sum_ / n, total / size) for n, sum_ in sides), parts))
            return heapq.nlargest(most, scored, key=lambda each: each[0])

        def describe(parts: tuple[int, ...]) -> tuple[tuple[str, ...], int, float, float]:
            holders = parts[0] & parts[-1]
            count, bad = (holders & left).bit_count(), self._sum(holders & left)
            weight = holders.bit_count() / self._occurrences[len(parts) - 1] / 2
            chance = math.exp(-count * divergence(bad / count, total / size))
            return tuple(self._terms[each] for each in parts), holders, min(chance / weight, 1), weight

        if not (singles := rank(((holders,) for holders in self._terms), _PAIRED[1])):
            return None
        tops = [parts for _, parts in singles]
        pairs = rank((first + second for at, first in enumerate(tops[: _PAIRED[0]]) for second in tops[at + 1 :]), 1)
        # A second term must gain more than the best of so many would by chance.
        price = math.log(max(self._occurrences[1] / self._occurrences[0], len(tops)))
        if not pairs or pairs[0][0] - price <= singles[0][0]:
            return describe(tops[0])
        score, pair = pairs[0]
        # A common word and one more term may happen to fit unrelated causes. Then each cause has a narrower term that
        # is clear alone, and a few of those select the same bad records as sharply.
        if any(_TEXT_TERM.match(self._terms[each]) for each in pair):
            narrower = [
                holders
                for (holders,) in tops
                if self._sum(holders & left & pair[0] & pair[1]) >= _MOSTLY * self._sum(holders & left)
                and describe((holders,))[2] <= FALSE_ALARMS
            ]
            for first in narrower[: _PAIRED[0]]:
                union = first
                for _ in range(_MOST_MERGED - 1):
                    [(union_score, (union,))] = rank([(union | each,) for each in narrower], 1)
                    if union_score >= score - 1:
                        return describe((first,))
        return describe(pair)

    def _sum(self, records: int) -> float:
        return sum([outcome * (records & holders).bit_count() for outcome, holders in self._outcomes])

"""Find the groups of threads that fail unusually often. It does no I/O, so a simulation can measure its errors.

The slice finder proposes groups, and each is then tested on every thread. The steps of a thread are one observation.
Threads from one source, such as a user, are not independent either, so a group must pass one of two tests: that it
fails more with each source counted once, or that it fails more than the other threads of the same sources.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from playhead.experiments.slices import Slice, find_slices
from playhead.experiments.stats import FALSE_ALARMS, divergence
from playhead.experiments.triage.ranges import RANGES, SINCE, UNTIL, Bound, Bounds, Observed

__all__ = ["Found", "Observed", "Search", "count_reads", "find_groups"]

ReadTerms = Callable[[Sequence[int]], Iterable[Collection[str]]]
Select = Callable[[tuple[str, ...]], Collection[int]]

_MOST_FAILED, _MOST_PASSED = 2000, 3000
"""Text is read from at most so many threads of each kind."""
_BATCH = 50
_MOST_PROPOSALS = 40
_MOST_MISSES = 2
_FEWEST = 3
_MANY_VOTERS = 5
_LEAST_RATIO = 1.5
"""In enough traffic any small difference is significant. A group must fail this many times as often as the rest."""
_CHANGE = math.log(1000)
"""The log likelihood ratio that shows a start or an end in time."""


class Found(NamedTuple):
    """A group. `members` are the positions of its threads, and the times are in microseconds since 1970."""

    terms: tuple[str, ...]
    members: frozenset[int]
    p_value: float
    began: int | None = None
    ended: int | None = None


class Search(NamedTuple):
    """`dependent` has the proposals that were clear only if each thread of a source counted as fresh evidence."""

    groups: list[Found]
    dependent: list[Found]


def find_groups(
    threads: Sequence[Observed],
    read_terms: ReadTerms,
    select: Select | None = None,
    *,
    without: Collection[int] = (),
    ranges: bool = True,
) -> Search:
    """The groups among `threads`, the clearest first. The positions in `without` are no evidence for or against any.

    `read_terms` gives the terms of the threads at some positions. `select` gives the positions that a filter of some
    terms selects, and by default reads every thread. With `ranges`, times, sizes and latencies are candidates too.
    """
    left = set(range(len(threads))).difference(without)
    found = Search([], [])
    if sum(threads[at].outcome > 0 for at in left) < _FEWEST:
        return found
    sample = _draw_sample(threads, left)
    bounds = Bounds([threads[at] for at in sample], RANGES if ranges else ())

    @lru_cache(maxsize=1)
    def read_batch(number: int) -> list[list[str]]:
        batch = sample[number * _BATCH : (number + 1) * _BATCH]
        return [[*terms, *bounds.list_terms(threads[at])] for at, terms in zip(batch, read_terms(batch), strict=True)]

    def scan(terms: tuple[str, ...]) -> list[int]:
        every = enumerate(read_terms(range(len(threads))))
        return [at for at, held in every if all(term in held or bounds.holds(term, threads[at]) for term in terms)]

    outcomes = [threads[at].outcome for at in sample]
    proposals = find_slices(outcomes, lambda at: read_batch(at // _BATCH)[at % _BATCH], level=1, least=_FEWEST)
    tester, misses = _Tester(threads, left, bounds, select or scan), 0
    for proposal in islice(proposals, _MOST_PROPOSALS):
        # A sample that leaves out passing threads hides some of the evidence, so its doubtful proposals are tried too.
        if proposal.p_value > FALSE_ALARMS and (len(sample) == len(threads) - len(without) or misses == _MOST_MISSES):
            break
        misses += not tester.test(proposal, len(sample), found) and proposal.p_value > FALSE_ALARMS
    return found


def count_reads(threads: Sequence[Observed]) -> int:
    """How many threads a search will ask `read_terms` for."""
    failed = sum(each.outcome > 0 for each in threads)
    return 2 * min(failed, _MOST_FAILED) + min(len(threads) - failed, _MOST_PASSED)


def _draw_sample(threads: Sequence[Observed], positions: set[int]) -> list[int]:
    """Failed threads and then passing ones, each drawn at random and in their own order."""
    dice, sample = random.Random(0), []
    for has_failed, most in ((True, _MOST_FAILED), (False, _MOST_PASSED)):
        kind = [at for at in sorted(positions) if (threads[at].outcome > 0) == has_failed]
        sample += sorted(dice.sample(kind, min(most, len(kind))))
    return sample


class _Tester:
    """Tests proposals on the threads that no earlier one has taken."""

    def __init__(self, threads: Sequence[Observed], left: set[int], bounds: Bounds, select: Select) -> None:
        self._threads, self._left, self._bounds = threads, left, bounds
        self._select = lru_cache(maxsize=8)(lambda terms: frozenset(select(terms)))
        self._worst = max(each.outcome for each in threads)
        self._voters = len({each.voter for each in threads if each.voter})

    def test(self, proposal: Slice, sampled: int, found: Search) -> bool:
        """Add the proposal to `found` if it holds, and say whether it is a group."""
        # Two terms may hold in different steps of a thread, and then no call has both.
        for terms in dict.fromkeys([proposal.terms, *((term,) for term in proposal.terms)]):
            members = self._select(terms)
            share = len(members) / len(self._threads) / (len(proposal.members) / sampled)
            plain, guarded = self._find_chances(members & self._left)
            weight = proposal.weight * min(share, 1)
            if guarded < FALSE_ALARMS * weight:
                found.groups.append(group := self._refine(terms, guarded / weight))
                self._left -= group.members
                return True
            if plain < FALSE_ALARMS * weight:
                found.dependent.append(Found(terms, members, plain / weight))
                self._left -= members
                break
        return False

    def _find_chances(self, inside: Collection[int]) -> tuple[float, float]:
        """Bounds on the chance of so many failures: were all threads independent, and allowing for their sources."""
        threads, size = self._threads, len(inside)
        if not _FEWEST <= size < len(self._left):
            return 1, 1
        bad, total = (sum(threads[at].outcome for at in each) for each in (inside, self._left))
        rate, rest = bad / size, (total - bad) / (len(self._left) - size)
        if rate < min(rest * _LEAST_RATIO, (self._worst + rest) / 2):
            return 1, 1
        plain = self._test_threads(inside, self._left)
        if plain > FALSE_ALARMS:
            return plain, plain
        by_source = _average(self._list_outcomes(self._left))
        due = sum(by_source[source] for source, _ in self._list_outcomes(inside)) / size
        within, between = self._bound(size, rate, due), self._test_sources(inside, by_source, rate)
        return plain, max(plain, min(within, between), self._test_without_voter(inside))

    def _test_threads(self, inside: Collection[int], among: Collection[int]) -> float:
        threads, size = self._threads, len(inside)
        if not size:
            return 1
        # A thread with more answers has more chances of a vote, and more words too.
        by_length = _average((threads[at].answers.bit_length(), threads[at].outcome) for at in among)
        due = sum(by_length[threads[at].answers.bit_length()] for at in inside) / size
        usual = sum(threads[at].outcome for at in among) / len(among)
        return self._bound(size, sum(threads[at].outcome for at in inside) / size, max(due, usual))

    def _test_sources(self, inside: Collection[int], by_source: dict[Hashable, float], rate: float) -> float:
        """Count each source once: by its rate, and again by how near that comes to the group's.

        The second way sees many sources that each fail now and then. It compares those with as many threads.
        """
        rates = _average(self._list_outcomes(inside))
        by_rate = self._bound(len(rates), fmean(rates.values()), fmean(by_source.values()))
        sides = []
        for positions in (inside, self._left.difference(inside)):
            sizes = Counter(source for source, _ in self._list_outcomes(positions))
            each = _average(self._list_outcomes(positions)).items()
            sides.append([(sizes[source].bit_length(), min(own / rate, 1) * self._worst) for source, own in each])
        by_size = _average([*sides[0], *sides[1]])
        near, due = fmean(value for _, value in sides[0]), fmean(by_size[size] for size, _ in sides[0])
        return min(by_rate, self._bound(len(rates), near, due))

    def _test_without_voter(self, inside: Collection[int]) -> float:
        """Where many people vote, a group may not rest on one of them. A lone reviewer's votes are all there is."""
        threads = self._threads
        failed = [at for at in inside if threads[at].outcome]
        ((voter, votes),) = Counter(threads[at].voter for at in failed).most_common(1)
        if voter is None or 2 * votes <= len(failed) or self._voters < _MANY_VOTERS:
            return 0
        others = {at for at in self._left if threads[at].voter != voter}
        return self._test_threads(others.intersection(inside), others)

    def _list_outcomes(self, positions: Iterable[int]) -> Iterator[tuple[Hashable, float]]:
        for at in positions:
            thread = self._threads[at]
            yield (at,) if thread.source is None else thread.source, thread.outcome

    def _bound(self, count: int, rate: float, due: float) -> float:
        """Hoeffding's bound on the chance that so many outcomes have this mean, where `due` is expected."""
        return math.exp(-count * divergence(rate / self._worst, due / self._worst)) if rate > due else 1

    def _refine(self, terms: tuple[str, ...], p_value: float) -> Found:
        """Move each bound from the search's coarse steps to where the rate changes, and look for a start and an end."""
        plain = tuple(term for term in terms if term not in self._bounds.named)
        bounds = {bound.range: bound for term in terms if (bound := self._bounds.named.get(term))}
        pool = sorted(self._select(plain) & self._left if plain else self._left)
        for kind in (*bounds, SINCE, UNTIL, SINCE):
            others = [bound for bound in bounds.values() if bound.range != kind]
            inside = [self._threads[at] for at in pool if all(bound.holds(self._threads[at]) for bound in others)]
            bound, gain, is_normal_outside = kind.find_change(inside, self._rate_without(pool))
            if bound and (kind in bounds or (gain > _CHANGE and is_normal_outside)):
                bounds[kind] = bound
        terms = (*plain, *(self._bounds.name(bound) for bound in bounds.values()))
        members = self._select(terms)
        began, ended = (int(bounds[kind].value) if kind in bounds else None for kind in (SINCE, UNTIL))
        return Found(terms, members, p_value, began or self._find_first(members), ended)

    def _rate_without(self, positions: Iterable[int]) -> float:
        rest = self._left.difference(positions) or self._left
        return sum(self._threads[at].outcome for at in rest) / len(rest)

    def _find_first(self, members: frozenset[int]) -> int | None:
        """When the group's first thread came, if there was too much traffic before it for that to be chance."""
        times = [time for at in members if (time := self._threads[at].time) is not None]
        if not times:
            return None
        first = Bound(SINCE, min(times))
        share = sum(map(first.holds, self._threads)) / len(self._threads)
        return min(times) if -len(times) * math.log(share) > _CHANGE else None


def _average(pairs: Iterable[tuple[Hashable, float]]) -> dict[Hashable, float]:
    sums: defaultdict[Hashable, float] = defaultdict(float)
    counts: Counter[Hashable] = Counter()
    for key, value in pairs:
        sums[key] += value
        counts[key] += 1
    return {key: total / counts[key] for key, total in sums.items()}

"""Search one scenario for groups of records that lose, and test each on fresh replays. It does no I/O.

A group is chosen for looking bad, so the replays that pointed to it are no evidence. The evidence is a bet on each
fresh pair that it will lose. If losses are no likelier than gains, the chance that a stake of 1 ever grows to N is at
most 1/N (Ville's inequality), so the test may stop as soon as the answer is clear.
"""

import math
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import chain, cycle, islice
from statistics import fmean
from typing import NamedTuple, TypeVar

from playhead.experiments.slices import Slice, find_slices
from playhead.experiments.stats import FALSE_ALARMS, LOOKS, fisher_p_value

EXTRA_REPEATS = 3
"""The search may make this many more pairs for each record of the sample."""
FEWEST_RECORDS = 3
"""A slice has at least this many records, replayed or not."""
MOST_PAIRS = 40
"""One test ends after this many pairs."""

_BET = 0.8
_BATCH = 4
_MOST_TESTS = 4
_MOST_SUSPECTS = 12
_SUSPICIOUS = math.log(5)
"""The evidence of three losses and no gain."""

_Result = TypeVar("_Result")
_Steps = Generator[list[str], None, _Result]
"""Yields records to replay once more under each recipe. Their differences are added to `deltas` before it goes on."""


class LosingSlice(NamedTuple):
    terms: tuple[str, ...]
    members: tuple[str, ...]
    """The records that its filter selects, among those that have been replayed or may be."""
    is_confirmed: bool = False


class LossSearch:
    """`deltas` has each record's differences in score, new less old, one for each pair.

    `read_terms` gives a record's filter terms, and `select` the ids of the replayable records that match some terms.
    """

    def __init__(
        self,
        deltas: Mapping[str, Sequence[float]],
        read_terms: Callable[[str], Collection[str]],
        select: Callable[[tuple[str, ...]], Sequence[str]],
        *,
        margin: float,
        scenarios: int,
        is_worse: bool,
    ) -> None:
        self.deltas = {id: list(each) for id, each in deltas.items()}
        self._read_terms, self._select = read_terms, select
        self._margin, self._scenarios, self._is_worse = margin, scenarios, is_worse
        self._mean = fmean(map(fmean, deltas.values())) if deltas else 0
        self._pairs_left, self._tests = EXTRA_REPEATS * len(deltas), 0
        self._first_pairs = self._count_first_pairs(deltas)
        self._rejected: set[str] = set()
        self.slices: list[LosingSlice] = []
        """Those that are confirmed, and last the one whose test has not ended."""
        self._suspects = [] if is_worse else list(filter(self._is_losing, deltas))

    @property
    def unexplained(self) -> list[str]:
        """The records outside every slice that lose and have not been cleared, if there are several."""
        left = self._leave_out_slices(self._suspects)
        return left if len(left) > 1 else []

    def run(self) -> _Steps[None]:
        # Most single losses are noise, which a few repeats show at little cost.
        for repeats in range(LOOKS[0], LOOKS[-1]):
            unsure = [id for id in self._suspects if len(self.deltas[id]) <= repeats and self._is_losing(id)]
            yield from self._replay(unsure[: self._pairs_left // 2])
        self._suspects = [id for id in self._suspects if self._is_suspicious([id])]
        tried = set()
        for _ in range(_MOST_SUSPECTS):
            if self._tests == _MOST_TESTS or not (found := self._find_suspect()):
                break
            members = tuple(self._leave_out_slices(selected := self._select(found.terms)))
            if members not in tried and len(members) >= FEWEST_RECORDS and self._is_suspicious(members):
                tried.add(members)
                self.slices.append(suspect := LosingSlice(found.terms, tuple(selected)))
                is_confirmed = yield from self._confirm(members)
                if is_confirmed is None:
                    return
                self.slices[-1:] = [suspect._replace(is_confirmed=True)] if is_confirmed else []
                if is_confirmed:
                    continue
            self._rejected.add(found.terms[-1])
        if self.unexplained and (yield from self._test(self.unexplained, -self._margin)) is False:
            self._suspects = []

    def _find_suspect(self) -> Slice | None:
        ids = self._leave_out_slices(self.deltas)
        # Where the whole scenario loses, any group of it does, so only one that clearly stands out is worth paying for.
        found = islice(self._find_slices(ids, FALSE_ALARMS if self._is_worse else 1), _MOST_TESTS)
        return next((each for each in found if self._is_suspicious([ids[at] for at in each.members])), None)

    def _find_slices(self, ids: Sequence[str], level: float) -> Iterator[Slice]:
        losses = [-fmean(self.deltas[id]) if self._is_losing(id) else 0 for id in ids]

        def read_terms(at: int) -> list[str]:
            return [term for term in self._read_terms(ids[at]) if term not in self._rejected]

        return find_slices(losses, read_terms, level=level, least=1)

    def _confirm(self, members: Sequence[str]) -> _Steps[bool | None]:
        """Whether these records lose, by more than the scenario does, and for what they share."""
        further = [id for id in members if id not in self.deltas]
        replayed = [id for id in members if id in self.deltas]
        is_losing = yield from self._test(further + replayed, min(self._mean, 0) - self._margin)
        if not is_losing:
            return is_losing
        # Repeats show that these records lose, but any few records share some word by chance. So further records with
        # the word must lose more often than the sample did, or the slice must stand out among all that were possible.
        if -math.log(fisher_p_value(self._first_pairs, self._count_first_pairs(further))) >= self._needed:
            return True
        ids = self._leave_out_slices(self.deltas) + [id for id in members if id in self.deltas]
        described = {ids[at] for each in self._find_slices(ids, FALSE_ALARMS) for at in each.members}
        losers = {id for id in members if id in self.deltas and self._is_losing(id)}
        return 2 * len(losers & described) > len(losers)

    def _test(self, records: Sequence[str], bar: float) -> _Steps[bool | None]:
        """Whether fresh pairs of these records, taken in turn, lose with a mean below `bar`. None if pairs run out."""
        self._tests += 1
        turns, fresh = cycle(records), list[float]()
        size = min(_BATCH, len(records))
        for _ in range(MOST_PAIRS // size):
            if not self._pairs_left:
                return None
            fresh += yield from self._replay(list(islice(turns, size)))
            mean = fmean(fresh or [0])
            if mean < bar and _weigh(fresh) >= self._needed:
                return True
            if mean >= (bar if len(fresh) > 2 * _BATCH else 0):
                return False
        return False

    def _replay(self, records: list[str]) -> _Steps[list[float]]:
        before = {id: len(self.deltas.get(id, ())) for id in records[: self._pairs_left]}
        self._pairs_left -= len(before)
        yield list(before)
        return [delta for id, known in before.items() for delta in self.deltas.get(id, [])[known:]]

    @property
    def _needed(self) -> float:
        """The evidence that the latest test needs. The chances of all the tests of a run add up to `FALSE_ALARMS`."""
        return math.log(self._tests * (self._tests + 1) * self._scenarios / FALSE_ALARMS)

    def _count_first_pairs(self, records: Iterable[str]) -> tuple[int, int]:
        """How many of these records held in their first pair, and how many lost."""
        lost = [self.deltas[id][0] < -self._margin for id in records if id in self.deltas]
        return len(lost) - sum(lost), sum(lost)

    def _is_losing(self, id: str) -> bool:
        return fmean(self.deltas[id]) < -self._margin

    def _is_suspicious(self, records: Iterable[str]) -> bool:
        known = [self.deltas[id] for id in records if id in self.deltas]
        return _weigh(chain(*known)) >= _SUSPICIOUS and fmean(map(fmean, known)) < -self._margin

    def _leave_out_slices(self, records: Iterable[str]) -> list[str]:
        covered = {id for each in self.slices for id in each.members}
        return [id for id in records if id not in covered]


def _weigh(deltas: Iterable[float]) -> float:
    """The logarithm of what a stake of 1 has become, after a bet on a loss in each pair."""
    return sum(math.log1p(-math.copysign(_BET, delta)) for delta in deltas if delta)

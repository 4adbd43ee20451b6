"""The order of a run: every record once, then repeats in the scenarios whose verdict is open."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from playhead.experiments.allowance import Spend
from playhead.experiments.impact.assessment import Assessment
from playhead.experiments.impact.pairs import PairReplayer, ReplayedPair
from playhead.experiments.impact.recipes import SampledRecord, ScenarioSample
from playhead.experiments.impact.statistics import LOOKS
from playhead.experiments.lab import PARALLEL_CALLS, Stopped, TrialRunner

_Turn = tuple[ScenarioSample, SampledRecord, int, bool]
"""A record, which of its repeats this is, and whether the new recipe goes first."""


class Rounds:
    """Scenarios take turns, so a run that is cut short has spread evenly. `stopped` then says why it was."""

    def __init__(
        self,
        lab: TrialRunner,
        replayer: PairReplayer,
        groups: Sequence[ScenarioSample],
        *,
        confidence: float,
        margin: float,
    ) -> None:
        self._lab, self._replayer, self._confidence, self._margin = lab, replayer, confidence, margin
        self._pairs: dict[ScenarioSample, list[ReplayedPair]] = {group: [] for group in groups}
        self.planned = sum(len(group.subjects) for group in groups)
        self.stopped: str | None = None

    @property
    def done(self) -> int:
        """How many of the `planned` pairs are made. The plan grows when a scenario needs repeats."""
        return sum(map(len, self._pairs.values()))

    def likely_spend(self, repeats: int) -> Spend:
        turns = _turns(list(self._pairs), range(repeats))
        return sum((self._replayer.likely_spend(subject, repeat) for _, subject, repeat, _ in turns), Spend())

    def assessments(self) -> dict[ScenarioSample, Assessment]:
        return {
            group: Assessment(group, list(pairs), confidence=self._confidence, margin=self._margin)
            for group, pairs in self._pairs.items()
        }

    async def play(self, after_pair: Callable[[], None]) -> None:
        groups = list(self._pairs)
        for start, end in zip((0, *LOOKS), LOOKS, strict=False):
            if start:
                assessments = self.assessments()
                groups = [group for group in groups if assessments[group].is_worth_repeating]
            turns = list(_turns(groups, range(start, end)))
            self.planned, queue = self.done + len(turns), iter(turns)
            await self._lab.together(self._work(queue, after_pair) for _ in range(PARALLEL_CALLS // 2))
            if self.stopped:
                return

    async def _work(self, queue: Iterator[_Turn], after_pair: Callable[[], None]) -> None:
        for group, subject, repeat, new_first in queue:
            try:
                pair = await self._replayer.pair(subject, repeat, new_first=new_first)
            except Stopped as stop:
                self.stopped = self.stopped or str(stop)
            else:
                self._pairs[group].append(pair)
                after_pair()
            if self.stopped:
                return


def _turns(groups: Sequence[ScenarioSample], repeats: range) -> Iterator[_Turn]:
    for repeat in repeats:
        for number, row in enumerate(zip_longest(*(group.subjects for group in groups))):
            for group, subject in zip(groups, row, strict=True):
                if subject:
                    # The second of two like requests may find the provider's cache warm.
                    yield group, subject, repeat, (number + repeat) % 2 == 1

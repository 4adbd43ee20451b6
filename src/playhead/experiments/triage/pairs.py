"""Replay several calls of a group as they were and with a remedy, and see whether the remedy cures them."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from playhead.experiments.comparison import verdict
from playhead.experiments.cost import TrialSpec
from playhead.experiments.explain.grading import PassCriteria
from playhead.experiments.explain.non_answers import find_sources, is_non_answer, passes_without_answering
from playhead.experiments.runner import RETRY, TrialRunner
from playhead.experiments.stats import fisher_p_value
from playhead.experiments.triage.remedies import Remedied
from playhead.gateway import Call
from playhead.wire.parse import ParsedCall

LOOKS = (6, 12, 24)
"""How many pairs have been replayed when a result is tried."""
FEWEST_CALLS = 3
_LEVEL = 0.005
"""For each look. A group has three looks at each of three remedies at most."""

Result = Literal["cures", "no_help", "not_reproduced", "unclear"]


class Pair(NamedTuple):
    original: ParsedCall
    criteria: PassCriteria
    as_recorded: Call
    remedied: Remedied

    @property
    def specs(self) -> list[TrialSpec]:
        calls = self.as_recorded, self.remedied.call
        return [TrialSpec(call, self.criteria.for_trials, self.original) for call in calls]


class PairedTest:
    """Both sides are replayed afresh, since calls that were picked for failing would pass more often by chance."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        self.scored = self.passed_with = self.passed_without = 0

    async def run(self, runner: TrialRunner) -> Result:
        pairs, sent = itertools.cycle(self.pairs), 0
        for size in LOOKS:
            batch = list(itertools.islice(pairs, size - sent))
            # A few at a time, so that a cap does not leave every pair half done.
            for start in range(0, len(batch), 2):
                await runner.gather(self._try(runner, pair) for pair in batch[start : start + 2])
            sent = size
            failed_with, failed_without = self.scored - self.passed_with, self.scored - self.passed_without
            chance = fisher_p_value((self.passed_without, failed_without), (self.passed_with, failed_with))
            if chance <= _LEVEL and 2 * failed_without <= failed_with:
                return "cures"
            if not self.scored:
                break
            if not failed_with:
                return "not_reproduced"
            if failed_without >= failed_with >= LOOKS[0] - 1:
                return "no_help"
        return "unclear"

    async def _try(self, runner: TrialRunner, pair: Pair) -> None:
        # Where the failure is an error, a retry would hide it.
        is_error = pair.original.record.outcome != "ok"
        before, after = await runner.gather(
            runner.trial(spec, retry=None if is_error else RETRY) for spec in pair.specs
        )
        with_it, without = (verdict(each.parsed.record, each.evaluation) for each in (before, after))
        if with_it is None or without is None:
            return
        self.scored += 1
        self.passed_with += with_it
        self.passed_without += without and (is_error or not _evades(pair, after.parsed))


def _evades(pair: Pair, reply: ParsedCall) -> bool:
    """Whether a reply passes only by giving no answer. That cures it if what was removed held the banned words."""
    return (
        passes_without_answering(pair.criteria)
        and is_non_answer(reply.answer, pair.original.answer)
        and not find_sources(dict(enumerate(pair.remedied.removed)), pair.criteria, pair.original)
    )

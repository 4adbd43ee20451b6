"""Test a tool's result against the one that the same call got in other runs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from playhead.experiments.blame.trials import OtherResult, RunTrials
from playhead.experiments.explain.rates import GradedAnswer, fell, tally

_FIRST_TRIES, _MOST_TRIES = 2, 8


@dataclass
class ResultTest:
    """The trials with another result in the place of the run's own, and those with its own."""

    other: OtherResult
    by_forks: bool
    with_other: list[GradedAnswer] = field(default_factory=list)
    with_own: list[GradedAnswer] = field(default_factory=list)

    @property
    def is_at_fault(self) -> bool:
        return fell(self.with_other, self.with_own)


async def run_result_test(trials: RunTrials, other: OtherResult, *, by_forks: bool) -> ResultTest:
    """Splices cost a call each. Only forks show the harm of a result that led later steps astray."""
    test, make = ResultTest(other, by_forks), trials.fork_with_result if by_forks else trials.splice_result

    async def add(grades: list[GradedAnswer], trial: Callable[[], Awaitable[GradedAnswer | None]]) -> None:
        grades += filter(None, [await trial()])

    for tries in range(1, _MOST_TRIES + 1):
        await add(test.with_other, partial(make, other))
        if tally(test.with_other).passed and not test.is_at_fault:
            await add(test.with_own, partial(make, other._replace(text=other.own_text)))
        is_alike = 2 * tally(test.with_own).passed >= tally(test.with_other).passed
        if test.is_at_fault or (is_alike and tries >= _FIRST_TRIES + by_forks):
            break
    return test

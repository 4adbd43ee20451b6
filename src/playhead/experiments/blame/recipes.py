"""Test a change of an agent's recipe on whole forks, since it may spoil many steps, each a little."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from playhead.errors import ReplayRefused
from playhead.experiments.blame.trials import RunTrials
from playhead.experiments.explain.posterior import Arm
from playhead.experiments.explain.rates import GradedAnswer, tally
from playhead.experiments.explain.recipes.mix import RecipeDiff
from playhead.experiments.stats import fisher_p_value
from playhead.threads.thread import Step

_FIRST_TRIES, _MOST_FORKS = 3, 24
_LUCK = 0.015
"""The forks are compared after each one, so the usual bar would let too much chance through."""
_PASSES_FOR_A_HALF, _TRIES_OF_A_HALF = 2, 5


@dataclass
class RecipeTest:
    """An agent's first step, its recipe beside another, and forks from there by the changes that they undid."""

    step: Step
    diff: RecipeDiff
    forks: defaultdict[Arm, list[GradedAnswer]] = field(default_factory=lambda: defaultdict(list))
    at_fault: tuple[int, ...] = ()
    """The changes of which one or more are at fault."""

    def split_forks(self) -> tuple[list[GradedAnswer], list[GradedAnswer]]:
        """The forks without the changes at fault, and those with them."""
        without = [grade for undone, grades in self.forks.items() if undone >= {*self.at_fault} for grade in grades]
        with_ = [grade for undone, grades in self.forks.items() if undone.isdisjoint(self.at_fault) for grade in grades]
        return without, with_


def list_recipe_tests(trials: RunTrials) -> Iterator[RecipeTest]:
    """A test for each agent of the run whose recipe had changed."""
    firsts = {step.record.scenario: step for step in reversed(trials.steps)}
    for step in sorted(firsts.values(), key=lambda step: step.number):
        try:
            forward, backward = trials.compare_recipes(step)
        except ReplayRefused:
            continue
        if (diff := backward or (forward if trials.against else None)) and diff.parts:
            yield RecipeTest(step, diff)


async def run_recipe_test(trials: RunTrials, test: RecipeTest) -> None:
    """Set `at_fault` if the run clearly passes more often under the other recipe, and then narrow it by halves."""
    everything = Arm(range(len(test.diff.parts)))

    async def fork(undone: Arm) -> None:
        call = test.diff.call(everything - undone if test.diff.subject_is == "new" else undone)
        test.forks[undone] += filter(None, [await trials.fork_with_request(test.step, call)])

    other, own = test.forks[everything], test.forks[Arm()]
    for _ in range(_MOST_FORKS):
        await fork(Arm() if tally(other).passed and len(own) < len(other) else everything)
        if fisher_p_value(tally(other), tally(own)) < _LUCK:
            test.at_fault = tuple(sorted(everything))
            break
        # A change that spoils only some runs lets an early fork pass, so a small lead is given a few more tries.
        factor = 2 if len(other) >= 2 * _FIRST_TRIES else 1
        if len(other) >= _FIRST_TRIES and factor * tally(own).passed >= tally(other).passed:
            return
    # A half is known by its passes only if the run hardly passes as it is.
    while len(test.at_fault) > 1 and not tally(own).passed:
        middle = len(test.at_fault) // 2
        halves = [Arm(test.at_fault[middle:]), Arm(test.at_fault[:middle])]
        for _ in range(2 * _TRIES_OF_A_HALF):
            half = max(halves, key=lambda each: 3 * tally(test.forks[each]).passed - len(test.forks[each]))
            await fork(half)
            if tally(test.forks[half]).passed >= _PASSES_FOR_A_HALF:
                test.at_fault = tuple(sorted(half))
                break
        else:
            return

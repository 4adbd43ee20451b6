"""Inputs of varying difficulty, and what a change does to them."""

from random import Random
from typing import NamedTuple

WORDINGS = 20
"""Where answers vary, a good or a bad one is worded in one of this many equally likely ways."""


class Outcome(NamedTuple):
    """What one simulated run reported."""

    alarm: bool
    """It said that something changed."""
    right: bool
    """It said exactly what is true."""
    calls: int
    flipped: bool
    """One replay passed where the stored answer failed, or the reverse."""
    cleared: bool
    """It said that nothing changed."""


class Input(NamedTuple):
    rate: float
    passed: bool
    """How its stored answer fared."""


class Traffic:
    """Each input has a pass rate of its own. A change spoils enough good answers to lower the mean by `drop`."""

    def __init__(self, random: Random, drop: float) -> None:
        self._random = random
        self._mean = random.uniform(0.8 if drop else 0.5, 0.98)
        # From inputs that are all alike to inputs that mostly always pass or always fail.
        self._likeness = random.choice([100, 8, 2])
        self._kept = 1 - drop / self._mean

    def passes(self, rate: float, *, harmed: bool = False) -> bool:
        return self._random.random() < rate * (self._kept if harmed else 1)

    def draw(self, *, harmed: bool = False) -> Input:
        rate = self._random.betavariate(self._mean * self._likeness, (1 - self._mean) * self._likeness)
        return Input(rate, self.passes(rate, harmed=harmed))

    def pick(self, *, passed: bool, harmed: bool = False) -> Input:
        """An input chosen for how its stored answer fared, as a person would choose it."""
        while (found := self.draw(harmed=harmed)).passed != passed:
            pass
        return found

"""`explain` on a request with passages at fault, beside leaving out one passage at a time."""

from random import Random
from typing import NamedTuple

import numpy as np

from playhead.experiments.explain.posterior import Arm, PartPrior, PassCount
from playhead.experiments.explain.search import LIKELY, SIBLING, Search
from playhead.experiments.runner import PARALLEL_CALLS

MAX_CALLS = 100
_MOST_REPEATS = 60
_BASELINE_RUNS = 1000
_DOCUMENT = 3
"""Passages come in documents of this many. Each document is a candidate set."""


class Shape(NamedTuple):
    """The truth about a request."""

    passages: int = 25
    culprits: int = 1
    needed: int = 1
    good: float = 0.92
    bad: float = 0.1
    """The pass rate with the cause, or of the whole request if it has no culprit."""
    together: bool = False
    keyed: bool = False
    """Whether documents are results with the same keys, of which the first is needed and the last is at fault."""
    hint: float = 1
    """How many times more suspected a culprit is than other passages. Below one, the priors mislead throughout."""
    foreseen: bool = False
    """Whether the priors say which passages are needed, as they do where passing siblings share them."""
    siblings: int = 24
    changes: int = 0
    """How many harmless changes of the recipe there are."""


class TriggerOutcome(NamedTuple):
    right: bool
    """It named exactly the culprits, or nothing where there are none."""
    wrong: bool
    """It blamed something harmless, or passages whose removal does not rescue the answer."""
    calls: int


class Request:
    """A request with randomly placed culprits and needed passages. Its parts are the changes, then the passages."""

    def __init__(self, shape: Shape, random: Random) -> None:
        self.shape, self._random = shape, random
        self.passages = range(shape.changes, shape.changes + shape.passages)
        self.sets = [self.passages[start : start + _DOCUMENT] for start in range(0, shape.passages, _DOCUMENT)]
        placed = random.sample(self.passages, shape.culprits + shape.needed)
        self.culprits, self.needed = frozenset(placed[: shape.culprits]), frozenset(placed[shape.culprits :])
        if shape.keyed:
            keys = [self.passages[key::_DOCUMENT] for key in range(_DOCUMENT)]
            self.sets += keys
            self.culprits, self.needed = frozenset(random.sample(keys[-1], shape.culprits)), frozenset(keys[0])

    def list_priors(self) -> list[PartPrior]:
        """Misleading priors suspect what is needed, and say that the culprit is needed."""
        hint, priors = self.shape.hint, [PartPrior()] * self.shape.changes
        for place, part in enumerate(self.passages):
            weight = hint if part in self.culprits else 1 / hint if hint < 1 and part in self.needed else 1
            needed = 0.8 if hint < 1 and part in self.culprits else 1 / len(self.passages)
            if self.shape.foreseen and part in self.needed:
                weight, needed = 0.1, 0.5
            priors.append(PartPrior(weight, needed, (place // _DOCUMENT,), is_passage=True))
        return priors

    def is_harmed(self, arm: Arm) -> bool:
        return self.culprits <= arm if self.shape.together or not self.culprits else not arm.isdisjoint(self.culprits)

    def find_rate(self, arm: Arm) -> float:
        return (self.shape.bad if self.is_harmed(arm) else self.shape.good) if self.needed <= arm else 0

    def passes(self, arm: Arm) -> bool:
        return self._random.random() < self.find_rate(arm)

    def grade(self, blamed: Arm, calls: int) -> TriggerOutcome:
        is_sound = blamed <= self.culprits and not self.is_harmed(Arm(self.passages) - blamed)
        return TriggerOutcome(blamed == self.culprits, bool(blamed) and not is_sound, calls)


def find_triggers(shape: Shape, random: Random) -> TriggerOutcome:
    request, sibling_rate = Request(shape, random), max(shape.good, shape.bad)
    passed = sum(random.random() < sibling_rate for _ in range(shape.siblings))
    stored = PassCount(passed, shape.siblings - passed)
    search = Search(request.list_priors(), stored, sets=request.sets, seed=random.getrandbits(32))
    calls = 0
    while calls < MAX_CALLS and not search.conclusion().settled:
        for choice in search.choose(PARALLEL_CALLS):
            search.record(choice, random.random() < sibling_rate if choice == SIBLING else request.passes(choice))
            calls += 1
    found = search.conclusion()
    return request.grade(Arm(found.parts if found.confirmed and found.confidence >= LIKELY else ()), calls)


def count_leave_one_out_calls(shape: Shape, accuracy: float) -> int | None:
    """The fewest calls with which leaving out each passage equally often is right that often, or None if it never is.

    It is told how many culprits there are, and blames the passages whose removal passed most. It confirms nothing.
    """
    request, random = Request(shape, Random(0)), np.random.default_rng(0)
    rates = np.array([request.find_rate(Arm(request.passages) - {part}) for part in request.passages])
    guilty = np.isin(request.passages, list(request.culprits))
    if not guilty.any() or rates[guilty].min() <= shape.bad:
        return None
    size = (_BASELINE_RUNS, len(rates))
    scores = random.random(size)  # This breaks ties.
    for repeats in range(1, _MOST_REPEATS + 1):
        scores += random.random(size) < rates
        if np.mean(scores[:, guilty].min(axis=1) > scores[:, ~guilty].max(axis=1)) >= accuracy:
            return repeats * len(rates)
    return None

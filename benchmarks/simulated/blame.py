"""`explain thread:` on runs with one slip or none, beside plain bisection over whole forks."""

from random import Random
from typing import NamedTuple

from playhead.experiments.blame.search import Probe, StepSearch
from playhead.experiments.runner import PARALLEL_CALLS

MAX_CALLS = 300
_DRAWS = 4
"""How many forks bisection makes at each step that it tries."""
_DETOUR = 0.1


class Fault(NamedTuple):
    """The truth about a kind of failed run."""

    has_slip: bool = True
    splices: bool = True
    """Whether another answer at the slip cures the final request. It does not if later steps depend on the slip."""
    is_last: bool = False
    is_text: bool = False
    """Whether the slip is in a text, which is worded anew each time."""
    is_omission: bool = False
    """Whether the slip left something out, which a splice at a detour just before it would supply."""
    is_masked: bool = False
    """Whether a splice at some other, harmless step makes up for the slip in the final request."""
    repeats: float = 0.04
    recovery: float = 0.0
    """How often the run passes after its slip, or at all if it has none."""


class BlameOutcome(NamedTuple):
    right: bool
    """It named the step that slipped, or none where none did."""
    wrong: bool
    """It named a step that did not slip."""
    calls: int


class Run:
    """A failed run with detours, one harmless oddity, and steps in free text. Any live step may spoil a fork."""

    def __init__(self, fault: Fault, steps: int, random: Random) -> None:
        self.fault, self.steps, self._random, self.calls = fault, steps, random, 0
        self.slip = (steps - 1 if fault.is_last else random.randrange(steps - 1)) if fault.has_slip else None
        # A run of any length ends well at least half the time.
        self._hazard = min(random.choice((0.01, 0.04)), 0.7 / steps)
        self._repeats = [random.choices((0.86, _DETOUR, 0), (8, 1, 1))[0] for _ in range(steps)]
        self._repeats[random.randrange(steps)] = 0
        if self.slip is not None:
            self._repeats[self.slip] = 0 if fault.is_text else fault.repeats
        self._mask = (
            random.choice([step for step in range(steps - 1) if step != self.slip]) if fault.is_masked else None
        )
        if self._mask is not None:
            self._repeats[self._mask] = _DETOUR

    def make(self, probe: Probe) -> bool:
        kind, step = probe
        self.calls += self.steps - step if kind == "fork" else 1
        return self._random.random() < self._find_rate(probe)

    def _find_rate(self, probe: Probe) -> float:
        (kind, step), fault, slip = probe, self.fault, self.slip
        if kind == "resample":
            return self._repeats[step]
        if slip is None:
            return fault.recovery
        if kind == "splice":
            supplies = fault.is_omission and step == slip - 1 and self._repeats[step] == _DETOUR
            return 0.85 if supplies or step == self._mask or (step == slip and fault.splices) else fault.recovery
        sound = (1 - self._hazard) ** (self.steps - step) * (1 - fault.repeats) if step <= slip else 0
        return sound + (1 - sound) * fault.recovery

    def grade(self, blamed: int | None) -> BlameOutcome:
        return BlameOutcome(blamed == self.slip, blamed not in (None, self.slip), self.calls)


def blame(run: Run) -> BlameOutcome:
    search = StepSearch(run.steps)
    if run.slip is not None:
        search.trials[run.slip].is_corrected = run.fault.splices and not run.fault.is_text
    while probes := search.choose(MAX_CALLS - run.calls, PARALLEL_CALLS):
        for probe in probes:
            search.record(probe, run.make(probe))
    return run.grade(search.culprit)


def bisect(run: Run) -> BlameOutcome:
    """Find the last step from which any of a few forks passes. It has no cap, and stops at a step's first pass."""
    good, bad = -1, run.steps
    while bad - good > 1:
        middle = (good + bad) // 2
        passes = any(run.make(Probe("fork", middle)) for _ in range(_DRAWS))
        good, bad = (middle, bad) if passes else (good, middle)
    return run.grade(good if good >= 0 else None)

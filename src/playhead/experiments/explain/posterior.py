"""What the trials so far say about the cause: a posterior over which parts of a change matter.

The request under study passes at one rate in arms that lack the cause, and at another in arms that have it. Both
rates are unknown, and are summed out on a grid. Its siblings say what the first rate is likely to be, and, when they
are replayed, whether the model itself has got worse.
"""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Arm = frozenset[int]
"""The parts that are new in a trial. The others are old."""

SMALLEST_EFFECT = 0.25
"""A smaller change in the pass rate is not looked for."""

RATES = (np.arange(40) + 0.5) / 40

_CHANGE_PRIOR = np.array([0.5, 0.1])
"""That some part matters: if the model is as it was, and if a worse model already explains the bad answers."""
_DRIFT_PRIOR = 0.15
_IMPROVEMENT_PRIOR = 0.15
_SIZE_PRIOR = np.array([0.76, 0.2, 0.04])
"""That one, two or three parts are at fault."""
_TYPICAL_INPUT_PRIOR = 0.7
_TYPICAL_CLOSENESS = 12
"""The siblings say as much about a typical input as this many trials of it would."""
_ALL_PAIRS_UP_TO = 32
_LEADERS = 6
_NO_PART = -1


def _normalised(table: Floats) -> Floats:
    """The table with each row summing to one. A row of zeros stays so."""
    rows: Floats = table / np.maximum(table.sum(axis=-1, keepdims=True), 1e-300)
    return rows


def _log_likelihood(passed: Floats | float, failed: Floats | float) -> Floats:
    """The log of the likelihood of some counts at each rate, which is the last axis."""
    logs: Floats = np.multiply.outer(passed, np.log(RATES)) + np.multiply.outer(failed, np.log1p(-RATES))
    return logs


def _likelihood(passed: Floats | float, failed: Floats | float) -> Floats:
    """The likelihood of some counts at each rate, as a share of its sum over the rates."""
    logs = _log_likelihood(passed, failed)
    return _normalised(np.exp(logs - logs.max(axis=-1, keepdims=True)))


_WORSE = _normalised((np.subtract.outer(RATES, RATES) >= SMALLEST_EFFECT - 1e-9).astype(float))
_BETTER = _WORSE[::-1, ::-1]
_CHANGED = _normalised((1 - _IMPROVEMENT_PRIOR) * _WORSE + _IMPROVEMENT_PRIOR * _BETTER)
"""From the rate without the cause to the rate with it."""
_TYPICAL_INPUT = _likelihood(_TYPICAL_CLOSENESS * RATES - 0.5, _TYPICAL_CLOSENESS * (1 - RATES) - 0.5)
_ODD_INPUT = _normalised(1 + 8.0 * (RATES < 0.05))
_INPUT = _TYPICAL_INPUT_PRIOR * _TYPICAL_INPUT + (1 - _TYPICAL_INPUT_PRIOR) * _ODD_INPUT
"""From the siblings' rate to that of one input. Most inputs are like their siblings; some always fail."""


class PassCount(NamedTuple):
    passed: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed

    def plus(self, passed: bool) -> "PassCount":
        return PassCount(self.passed + passed, self.failed + (not passed))


class Evidence(NamedTuple):
    """All that is known. `weights` has an entry for each part: how much it is suspected before any trial."""

    weights: Sequence[float]
    stored: PassCount
    """How the siblings' stored answers fare."""
    replayed: PassCount = PassCount()
    """How siblings fare now, under their own recipe."""
    arms: tuple[tuple[Arm, bool], ...] = ()
    """Each trial of the request under study, and whether it passed."""


class Suspects(NamedTuple):
    """Sets of up to three parts that might be the cause, a row each, and how many of each set it takes."""

    parts: Integers
    needed: Integers

    @property
    def members(self) -> NDArray[np.bool_]:
        """Which places in `parts` hold a part, and not padding."""
        return self.parts > _NO_PART

    def at(self, rows: Integers) -> "Suspects":
        return Suspects(self.parts[rows], self.needed[rows])

    def present_in(self, arms: Sequence[Arm], size: int) -> NDArray[np.bool_]:
        """For each arm and each suspect: whether the arm has that cause."""
        # The padding reads the extra last row, which no arm has.
        flags = np.zeros((size + 1, len(arms)), dtype=np.int8)
        for column, arm in enumerate(arms):
            flags[list(arm), column] = 1
        first, second, third = flags[self.parts.T]
        present: NDArray[np.bool_] = self.needed <= (first + second + third).T
        return present

    def grown(self, size: int, *, together: bool) -> "Suspects":
        """Each different set that is one of these and one more part."""
        parts = np.repeat(self.parts, size, axis=0)
        added = np.tile(np.arange(size), len(self.parts))
        is_new = (parts != added[:, None]).all(axis=1)
        parts[:, 0] = added
        parts = np.sort(parts[is_new], axis=1)
        _, firsts = np.unique((parts - _NO_PART) @ (size + 1) ** np.arange(3), return_index=True)
        counts = (parts[firsts] > _NO_PART).sum(axis=1)
        return Suspects(parts[firsts], counts if together else np.ones_like(counts))


_NOTHING = Suspects(np.full((1, 3), _NO_PART), np.ones(1, dtype=np.intp))


class _Fit(NamedTuple):
    """How suspects fit the trials, at each rate without the cause. Those that split the trials alike share a row."""

    likelihood: Floats
    rate_with: Floats
    """The expected rate with the cause."""
    rows: Integers


class Posterior:
    """Each table has a row for each suspect, the first of which has no parts. Column 1 is for a worse model."""

    def __init__(self, evidence: Evidence) -> None:
        self.size = len(evidence.weights)
        self._evidence = evidence
        self._passed = np.array([passed for _, passed in evidence.arms], dtype=float)
        levels = _sibling_levels(evidence.stored, evidence.replayed)
        self._rate_prior = levels @ _INPUT
        self.suspects = self._likely_suspects()

        fit = self._fit(self.suspects)
        mass = np.maximum(fit.likelihood @ self._rate_prior.T, 1e-300)
        chances = mass[fit.rows] * self._prior()
        self.chances: Floats = chances / chances.sum()
        self.rate_without: Floats = ((fit.likelihood * RATES) @ self._rate_prior.T / mass)[fit.rows]
        self.rate_with: Floats = ((fit.likelihood * fit.rate_with) @ self._rate_prior.T / mass)[fit.rows]
        self.sibling_rate: Floats = (fit.likelihood @ ((levels * RATES) @ _INPUT).T / mass)[fit.rows]

    def own_rate(self) -> Floats:
        """The chance of each rate for the request under study, if nothing has changed."""
        return _normalised(self._rate_prior[0] * _likelihood(self._passed.sum(), (1 - self._passed).sum()))

    def part_chances(self) -> Floats:
        """For each part, the chance that it is at fault."""
        rows, places = self.suspects.members.nonzero()
        return np.bincount(self.suspects.parts[rows, places], self.chances.sum(axis=1)[rows], self.size).astype(float)

    def _fit(self, suspects: Suspects) -> _Fit:
        present = suspects.present_in([arm for arm, _ in self._evidence.arms], self.size)
        base = len(self._passed) + 1
        splits, rows = np.unique(np.where(self._passed, base, 1.0) @ present, return_inverse=True)
        passed, failed = np.divmod(splits, base)
        without = _log_likelihood(self._passed.sum() - passed, (1 - self._passed).sum() - failed)
        with_cause = _log_likelihood(passed, failed)
        # The peaks are taken out in logs, or a long search would round every likelihood to zero.
        peak = with_cause.max(axis=1, keepdims=True)
        without, with_cause = np.exp(without + peak - (without + peak).max()), np.exp(with_cause - peak)
        over_effects = np.maximum(with_cause @ _CHANGED.T, 1e-300)
        return _Fit(without * over_effects, (with_cause * RATES) @ _CHANGED.T / over_effects, rows)

    def _prior(self) -> Floats:
        parts, members = self.suspects.parts[1:], self.suspects.members[1:]
        counts = members.sum(axis=1)
        weights = _normalised(np.array(self._evidence.weights, dtype=float)) * self.size
        suspicion = (weights[parts] * members).sum(axis=1) / counts
        alternatives = np.array([self.size, 2 * comb(self.size, 2), 2 * comb(self.size, 3)])
        shares = suspicion * _normalised(_SIZE_PRIOR[: self.size])[counts - 1] / alternatives[counts - 1]
        return np.vstack([1 - _CHANGE_PRIOR, np.outer(shares, _CHANGE_PRIOR)])

    def _likely_suspects(self) -> Suspects:
        """Every part, and the pairs and threes that add one part to a likely smaller set. All would be too many."""
        singles = _NOTHING.grown(self.size, together=False)
        seeds = singles if self.size <= _ALL_PAIRS_UP_TO else self._leaders(singles)
        found = [_NOTHING, singles]
        for together in (False, True):
            pairs = seeds.grown(self.size, together=together)
            found += [pairs, self._leaders(pairs).grown(self.size, together=together)]
        return Suspects(np.vstack([each.parts for each in found]), np.concatenate([each.needed for each in found]))

    def _leaders(self, suspects: Suspects) -> Suspects:
        if len(suspects.parts) <= _LEADERS:
            return suspects
        fit = self._fit(suspects)
        mass = (fit.likelihood @ self._rate_prior.sum(axis=0))[fit.rows]
        return suspects.at(np.argsort(-mass, kind="stable")[:_LEADERS])


def _sibling_levels(stored: PassCount, replayed: PassCount) -> Floats:
    """The weight of each rate that the siblings may have now: if the model is as it was, and if it has got worse."""
    before = _likelihood(*stored)
    drift = _DRIFT_PRIOR if stored.passed else 0.0
    levels: Floats = np.vstack([(1 - drift) * before, drift * before @ _WORSE]) * _likelihood(*replayed)
    return levels

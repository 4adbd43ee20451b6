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
Arm = frozenset[int]
"""The parts that are new in a trial. The others are old."""

SMALLEST_EFFECT = 0.25
"""A smaller change in the pass rate is not looked for."""

RATES = (np.arange(40) + 0.5) / 40

_CHANGE_PRIOR = 0.5
_DRIFT_PRIOR = 0.15
_IMPROVEMENT_PRIOR = 0.15
_SIZE_PRIOR = np.array([0.76, 0.2, 0.04])
"""That one, two or three parts are at fault."""
_TYPICAL_INPUT = 0.7
_TYPICAL_SPREAD = 12
_ALL_PAIRS_UP_TO = 32
_LEADERS = 6


def _rows_to_one(table: Floats) -> Floats:
    rows: Floats = table / np.maximum(table.sum(axis=-1, keepdims=True), 1e-300)
    return rows


def _chance_of(passed: Floats | float, failed: Floats | float) -> Floats:
    """The likelihood of some counts at each rate, which is the last axis."""
    chances: Floats = np.exp(np.multiply.outer(passed, np.log(RATES)) + np.multiply.outer(failed, np.log1p(-RATES)))
    return chances


_GAP = RATES[:, None] - RATES[None, :]
_WORSE = _rows_to_one(1.0 * (_GAP >= SMALLEST_EFFECT - 1e-9))
_CHANGED = _rows_to_one((1 - _IMPROVEMENT_PRIOR) * _WORSE + _IMPROVEMENT_PRIOR * _WORSE[::-1, ::-1])
"""From the rate without the cause to the rate with it."""
_ODD_INPUT = _rows_to_one(1 + 8.0 * (RATES < 0.05))
_INPUT = _TYPICAL_INPUT * _rows_to_one(
    _chance_of(_TYPICAL_SPREAD * RATES, _TYPICAL_SPREAD * (1 - RATES)) / (RATES * (1 - RATES)) ** 0.5
)
_INPUT += (1 - _TYPICAL_INPUT) * _ODD_INPUT
"""From the siblings' rate to that of one input. Most inputs are like their siblings; some always fail."""


class Tally(NamedTuple):
    passed: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed

    def plus(self, passed: bool) -> "Tally":
        return Tally(self.passed + passed, self.failed + (not passed))


class Evidence(NamedTuple):
    """All that is known. `weights` has an entry for each part: how much it is suspected before any trial."""

    weights: Sequence[float]
    stored: Tally
    """How the siblings' stored answers fare."""
    replayed: Tally = Tally()
    """How siblings fare now, under their own recipe."""
    arms: tuple[tuple[Arm, bool], ...] = ()
    """Each trial of the request under study, and whether it passed."""


class Suspects(NamedTuple):
    """Sets of parts, a row each, padded by repeating a part. They act `together`, or else each is enough."""

    parts: NDArray[np.intp]
    together: NDArray[np.bool_]

    def present_in(self, arms: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each arm, a row of flags by part, and each suspect: whether the arm has that cause."""
        held = arms[:, self.parts]
        return np.where(self.together, held.all(axis=2), held.any(axis=2))


class Posterior:
    """Row 0 of each table says that no part matters, and row N that suspect N - 1 does. Column 1 says that the model has got worse."""

    def __init__(self, evidence: Evidence) -> None:
        self.size = len(evidence.weights)
        self._weights = _rows_to_one(np.array(evidence.weights, dtype=float))
        self._arms = self.as_flags([arm for arm, _ in evidence.arms])
        self._passed = np.array([passed for _, passed in evidence.arms], dtype=float)
        self._levels = _sibling_levels(evidence.stored, evidence.replayed)
        self._rate_prior = self._levels @ _INPUT
        self.suspects = self._likely_suspects()

        without, with_ = self._likelihoods(self.suspects)
        self.unaffected = _chance_of(self._passed.sum(), (1 - self._passed).sum())
        """The likelihood of each rate, if no part matters."""
        prior = self._prior_of(self.suspects)[:, None]
        clean = np.vstack([(1 - _CHANGE_PRIOR) * self.unaffected, prior * without * (with_ @ _CHANGED.T)])
        harmed = np.vstack([clean[0] * RATES, prior * without * ((with_ * RATES) @ _CHANGED.T)])
        mass = np.maximum(clean @ self._rate_prior.T, 1e-300)
        self.chances: Floats = mass / mass.sum()
        self.rate_without: Floats = (clean * RATES) @ self._rate_prior.T / mass
        self.rate_with: Floats = harmed @ self._rate_prior.T / mass
        self.sibling_rate: Floats = clean @ ((self._levels * RATES) @ _INPUT).T / mass

    def as_flags(self, arms: Sequence[Arm]) -> NDArray[np.bool_]:
        flags = np.zeros((len(arms), self.size), dtype=bool)
        for row, arm in zip(flags, arms, strict=True):
            row[list(arm)] = True
        return flags

    def own_rate(self) -> Floats:
        """The chance of each rate for the request under study, if nothing has changed."""
        return _rows_to_one(self._rate_prior[0] * self.unaffected)

    def _likelihoods(self, suspects: Suspects) -> tuple[Floats, Floats]:
        """For each suspect and rate: the likelihood of the trials without it, and of those with it."""
        present, passed, failed = suspects.present_in(self._arms), self._passed, 1 - self._passed
        return _chance_of(passed @ ~present, failed @ ~present), _chance_of(passed @ present, failed @ present)

    def _prior_of(self, suspects: Suspects) -> Floats:
        first, second, third = suspects.parts.T
        sizes = (first != second).astype(int) + (second != third)
        by_size = _rows_to_one(_SIZE_PRIOR[: self.size])
        alternatives = np.array([self.size, 2 * comb(self.size, 2), 2 * comb(self.size, 3)])
        suspicion = (self._weights * self.size)[suspects.parts].mean(axis=1)
        prior: Floats = _CHANGE_PRIOR * by_size[sizes] / alternatives[sizes] * suspicion
        return prior

    def _likely_suspects(self) -> Suspects:
        """Every part, and the pairs and threes that add one part to a likely smaller set. All of them would be too many."""
        everyone = range(self.size)
        found = [((part,), False) for part in everyone]
        leaders = found if self.size <= _ALL_PAIRS_UP_TO else self._leaders(found)
        pairs = _grown([(parts, together) for parts, _ in leaders for together in (False, True)], everyone)
        return _as_suspects(found + pairs + _grown(self._leaders(pairs), everyone))

    def _leaders(self, sets: list[tuple[tuple[int, ...], bool]]) -> list[tuple[tuple[int, ...], bool]]:
        without, with_ = self._likelihoods(_as_suspects(sets))
        fit = (without * (with_ @ _CHANGED.T)) @ self._rate_prior.sum(axis=0)
        return [sets[place] for place in np.argsort(-fit, kind="stable")[:_LEADERS]]


def _sibling_levels(stored: Tally, replayed: Tally) -> Floats:
    """The weight of each rate that the siblings may have now: if the model is as it was, and if it has got worse."""
    before = _rows_to_one(_scaled_chance_of(stored))
    drift = _DRIFT_PRIOR if stored.passed else 0.0
    levels: Floats = np.vstack([(1 - drift) * before, drift * before @ _WORSE]) * _scaled_chance_of(replayed)
    return levels


def _scaled_chance_of(tally: Tally) -> Floats:
    logs = tally.passed * np.log(RATES) + tally.failed * np.log1p(-RATES)
    scaled: Floats = np.exp(logs - logs.max())
    return scaled


def _grown(sets: list[tuple[tuple[int, ...], bool]], parts: range) -> list[tuple[tuple[int, ...], bool]]:
    grown = ((tuple(sorted((*each, part))), together) for each, together in sets for part in parts if part not in each)
    return list(dict.fromkeys(grown))


def _as_suspects(sets: list[tuple[tuple[int, ...], bool]]) -> Suspects:
    parts = np.array([(*each, each[-1], each[-1])[:3] for each, _ in sets], dtype=np.intp).reshape(-1, 3)
    return Suspects(parts, np.array([together for _, together in sets], dtype=bool))

"""Choose the most informative trials, and decide when to stop."""

import random
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from playhead.experiments.explain.posterior import RATES, Arm, Evidence, Floats, PassCount, Posterior

SIBLING: Literal["sibling"] = "sibling"
"""The trial that replays one of the siblings under its own recipe."""
Choice = Arm | Literal["sibling"]

SURE = 0.975
"""How likely a conclusion must be for the search to stop."""
LIKELY = 0.9
"""How likely it must be to be reported when the calls run out."""

_FAR_WORSE = 0.4
"""An input is hard if its pass rate is this far below its siblings'."""
_INDIFFERENCE = 0.12
"""Within this distance of that threshold, either verdict is accepted."""
_FEWEST_A_SIDE = 4
_FEWEST_FOR_A_RATE = 12
_CONSIDERED = 400
"""A trial is chosen to tell this many of the likeliest suspects apart."""


class Conclusion(NamedTuple):
    """The likeliest explanation of the trials so far."""

    parts: tuple[int, ...]
    """The parts at fault. They act only `together`, or else each is enough."""
    together: bool
    drifted: bool
    """Whether the model has got worse under the old recipe."""
    hard_input: bool
    """Whether the request fails far more often than its siblings. It is false where something has changed."""
    confidence: float
    """The chance of exactly these parts and this drift."""
    change_chance: float
    """The chance that some part matters."""
    drift_chance: float
    part_chances: tuple[float, ...]
    settled: bool
    """Whether more trials would be wasted."""

    def present_in(self, arm: Arm) -> bool:
        return bool(self.parts) and (arm.issuperset(self.parts) if self.together else not arm.isdisjoint(self.parts))


class Search:
    """Chooses trials and draws a conclusion from their results. It makes no call itself."""

    def __init__(self, weights: Sequence[float], stored: PassCount, *, seed: int | None = None) -> None:
        self.evidence = Evidence(tuple(weights), stored)
        self._random = random.Random(seed)
        self._everything = frozenset(range(len(weights)))

    def record(self, choice: Choice, passed: bool) -> None:
        self.evidence = _with(self.evidence, choice, passed)

    def choose(self, count: int) -> list[Choice]:
        """Trials to run at once. Each is chosen as if those before it had given a likely result."""
        evidence, chosen = self.evidence, list[Choice]()
        while len(chosen) < count:
            posterior = Posterior(evidence)
            choice, chance = _most_informative(self._options(evidence, posterior), posterior)
            chosen.append(choice)
            evidence = _with(evidence, choice, self._random.random() < chance)
        return chosen

    def conclusion(self) -> Conclusion:
        return self._conclusion(self.evidence, Posterior(self.evidence))

    def _conclusion(self, evidence: Evidence, posterior: Posterior) -> Conclusion:
        chances, suspects = posterior.chances, posterior.suspects
        row, drifted = np.unravel_index(chances.argmax(), chances.shape)
        parts = tuple(suspects.parts[row, suspects.members[row]].tolist())
        hard, clear = _hardness(posterior, evidence.stored) if not row and not drifted else (False, True)
        found = Conclusion(
            parts=parts,
            together=bool(suspects.needed[row] > 1),
            drifted=bool(drifted),
            hard_input=hard,
            confidence=float(chances[row, drifted]),
            change_chance=float(chances[1:].sum()),
            drift_chance=float(chances[:, 1].sum()),
            part_chances=tuple(posterior.part_chances().tolist()),
            settled=False,
        )
        return found._replace(
            settled=found.confidence >= SURE and clear and self._missing_trial(evidence, found) is None
        )

    def _missing_trial(self, evidence: Evidence, found: Conclusion) -> Choice | None:
        """A trial that is still needed, however high the confidence, so that each reported rate has enough samples."""
        present = [found.present_in(arm) for arm, _ in evidence.arms]
        if found.drifted and evidence.replayed.total < 2 * _FEWEST_A_SIDE:
            return SIBLING
        if found.parts and present.count(True) < _FEWEST_A_SIDE:
            return self._everything
        if found.parts and present.count(False) < _FEWEST_A_SIDE:
            return self._everything - set(found.parts)
        if not found.parts and not found.drifted and len(present) < _FEWEST_FOR_A_RATE:
            return self._everything
        return None

    def _options(self, evidence: Evidence, posterior: Posterior) -> list[Choice]:
        """The trials that are worth making next."""
        found = self._conclusion(evidence, posterior)
        if found.confidence >= SURE and not found.settled:
            # If no sample is lacking, all that is left to learn is whether the input is hard.
            lacking = self._missing_trial(evidence, found)
            return [self._everything if lacking is None else lacking]
        return [*self._candidates(posterior), *([SIBLING] if evidence.stored.passed else [])]

    def _candidates(self, posterior: Posterior) -> list[Arm]:
        """Both whole recipes, the likeliest causes alone, halvings of the suspects, and the complement of each."""
        chances = posterior.part_chances()
        by_place: list[int] = np.flatnonzero(chances > chances.max(initial=0) / 20).tolist()
        by_chance: list[int] = np.argsort(-chances, kind="stable").tolist()
        sets: list[Collection[int]] = [[], *([part] for part in by_chance[:4])]
        sets += [by_chance[:end] for end in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128) if end < posterior.size]
        sets += [by_place[: len(by_place) * eighths // 8] for eighths in range(1, 8)]
        for share in (0.3, 0.5, 0.5, 0.7) * 2:
            sample = [part for part in by_place if self._random.random() < share]
            sets += [sample, {*sample, *by_chance[:1]}, {*sample} - {*by_chance[:1]}]
        return list(dict.fromkeys(arm for each in sets for arm in (self._everything - {*each}, frozenset(each))))


def _most_informative(choices: list[Choice], posterior: Posterior) -> tuple[Choice, float]:
    """The trial whose result says most about which account is right, and its chance of passing."""
    rows = np.argsort(-posterior.chances.sum(axis=1), kind="stable")[:_CONSIDERED]
    chances = posterior.chances[rows] / posterior.chances[rows].sum()
    arms = [Arm() if choice == SIBLING else choice for choice in choices]
    present = posterior.suspects.at(rows).present_in(arms, posterior.size)
    is_sibling = np.array([choice == SIBLING for choice in choices])

    def expected(measure: Callable[[Floats], Floats]) -> Floats:
        without, with_cause, sibling = (
            (measure(rates[rows]) * chances).sum(axis=1)
            for rates in (posterior.rate_without, posterior.rate_with, posterior.sibling_rate)
        )
        means: Floats = np.where(is_sibling, sibling.sum(), without.sum() + present @ (with_cause - without))
        return means

    passing = expected(lambda rates: rates)
    best = int((_entropy(passing) - expected(_entropy)).argmax())
    return choices[best], float(passing[best])


def _with(evidence: Evidence, choice: Choice, passed: bool) -> Evidence:
    if choice == SIBLING:
        return evidence._replace(replayed=evidence.replayed.plus(passed))
    return evidence._replace(arms=(*evidence.arms, (choice, passed)))


def _hardness(posterior: Posterior, stored: PassCount) -> tuple[bool, bool]:
    """Whether the request fails far more often than its siblings, and whether that is beyond doubt."""
    if not stored.total:
        return False, True
    line = (stored.passed + 1) / (stored.total + 2) - _FAR_WORSE
    rates = posterior.own_rate()
    hard = rates[line > RATES].sum() > 0.5
    nearly = rates[line + _INDIFFERENCE > RATES] if hard else rates[line - _INDIFFERENCE < RATES]
    return bool(hard), bool(nearly.sum() >= SURE)


def _entropy(chance: Floats) -> Floats:
    chance = np.clip(chance, 1e-9, 1 - 1e-9)
    entropy: Floats = -chance * np.log(chance) - (1 - chance) * np.log1p(-chance)
    return entropy

"""Choose the most informative trials, confirm a trigger on fresh ones, and decide when to stop."""

from collections.abc import Collection, Sequence
from math import comb
from typing import Literal, NamedTuple

import numpy as np

from playhead.experiments.explain.posterior import (
    RATES,
    Accounts,
    Arm,
    Evidence,
    Flags,
    Floats,
    PartPrior,
    PassCount,
    Posterior,
    Units,
)

SIBLING: Literal["sibling"] = "sibling"
"""The trial that replays one of the siblings under its own recipe."""
Choice = Arm | Literal["sibling"]

SURE = 0.975
"""How likely a conclusion must be for the search to stop."""
LIKELY = 0.9
"""How likely it must be to be reported when the calls run out."""

_WORTH_CONFIRMING = 0.5
_TRIGGER_LIKELY = 0.95
_CONFIRMING_P_VALUE = 0.05
_WORTH_A_CALL = 0.003
"""The search for a passage ends when no trial has this chance of a rescue. The bar rises as the calls run out."""
WORTH_A_FURTHER_CALL = 0.012
"""The same once a trigger is found, for a passage that acts together with it."""
_WORTH_RESUMING = 0.1
"""A search that has given up on the passages goes back to them only at these odds."""
_SETS_ALWAYS_TRIED = 5
_FAR_WORSE = 0.4
"""An input is hard if its pass rate is this far below its siblings'."""
_INDIFFERENCE = 0.12
"""Within this distance of that threshold, either verdict is accepted."""
_FEWEST_A_SIDE = 4
_FEWEST_FOR_A_RATE = 12
_FEWEST_AFTER_CUTS = 8
"""Fewer trials of the whole request will do where trials without some passages have been made too."""
_PLANNED_TOGETHER = 4
"""A trial is chosen in view of every result that this many trials of its batch, itself included, may have."""
_WELL_SAMPLED = 8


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
    """The chance of these parts and this drift. A passage may have a partner that was not found, and with no parts,
    a passage that was not found may still be at fault."""
    change_chance: float
    """The chance that some change of the recipe matters."""
    trigger_chance: float
    """The chance that some passage is at fault."""
    drift_chance: float
    part_chances: tuple[float, ...]
    confirmed: bool
    """Whether `parts` has no passages, or fresh trials bear them out. Until then they are only suspects."""
    settled: bool
    """Whether more trials would be wasted."""

    def present_in(self, arm: Arm) -> bool:
        return bool(self.parts) and (arm.issuperset(self.parts) if self.together else not arm.isdisjoint(self.parts))


class _Plan(NamedTuple):
    """A conclusion, and what could be tried next."""

    conclusion: Conclusion
    required: list[Choice]
    """Trials that the conclusion cannot do without."""
    options: Flags
    """A row for each arm that is worth considering."""
    predictions: Floats
    """The chance of a pass for each of those arms, under each of the posterior's accounts."""


class Search:
    """Chooses trials and draws a conclusion from their results. It makes no call itself.

    `sets` are sets of passages that may be at fault as one, such as a JSON key wherever it occurs. The caller keeps
    to `max_calls`: here it only says how soon to give up on long odds.
    """

    def __init__(
        self,
        parts: Sequence[PartPrior],
        stored: PassCount,
        *,
        sets: Sequence[Collection[int]] = (),
        max_calls: int = 100,
        partner_odds: float = WORTH_A_FURTHER_CALL,
        seed: int | None = None,
    ) -> None:
        self.evidence = Evidence(stored)
        self._max_calls, self._partner_odds = max_calls, partner_odds
        self._units = Units(parts, sets)
        self._random = np.random.default_rng(seed)
        self._everything = frozenset(range(len(parts)))
        self._passages = frozenset(number for number, part in enumerate(parts) if part.is_passage)
        numbers = {group: number for number, group in enumerate(dict.fromkeys(part.group for part in parts))}
        self._groups = np.array([numbers[part.group] for part in parts], dtype=np.intp)
        self._nominated: dict[tuple[tuple[int, ...], bool], int] = {}
        """For each cause that has been the likeliest, how many trials had been made when it first was."""
        self._has_given_up = False
        self._posterior = Posterior(self._units, self.evidence, self._random)
        self._plan = self._make_plan()

    def record(self, choice: Choice, passed: bool) -> None:
        """Add a result. An answer that passes its check only by not answering is to be recorded as a failure."""
        if choice == SIBLING:
            self.evidence = self.evidence._replace(replayed=self.evidence.replayed.plus(passed))
        else:
            self.evidence = self.evidence._replace(arms=(*self.evidence.arms, (choice, passed)))

    def choose(self, count: int) -> list[Choice]:
        """Trials to run at once: those that the conclusion lacks, and then those that add the most information."""
        plan, accounts = self._update(), self._posterior.accounts
        chosen = plan.required[:count]
        sibling = accounts.sibling_rate
        planned = [
            sibling if choice == SIBLING else self._posterior.predict(self._units.to_flags([choice]))[0]
            for choice in chosen
        ]
        predictions = np.vstack([plan.predictions, sibling]) if self.evidence.stored.passed else plan.predictions
        while len(chosen) < count:
            best = int(_measure_information(predictions, planned[1 - _PLANNED_TOGETHER :], accounts).argmax())
            chosen.append(Arm(np.flatnonzero(plan.options[best]).tolist()) if best < len(plan.options) else SIBLING)
            planned.append(predictions[best])
        return chosen

    def conclusion(self) -> Conclusion:
        return self._update().conclusion

    def _update(self) -> _Plan:
        if self._posterior.evidence is not self.evidence:
            self._posterior = Posterior(self._units, self.evidence, self._random, self._posterior)
            self._plan = self._make_plan()
        return self._plan

    def _make_plan(self) -> _Plan:
        posterior, found = self._posterior, self._read_posterior()
        changes = self._vary_changes(found)
        options = np.vstack([changes, self._vary_passages(found)])
        predictions = posterior.predict(options)
        is_unchanged = not (posterior.has_change[posterior.leader] or found.drifted)
        hard, is_clear = _judge_hardness(posterior) if is_unchanged else (False, True)
        is_sure = found.confidence >= SURE
        is_exhausted = not is_unchanged or self._is_exhausted(found, options, predictions)
        if is_unchanged and not found.parts:
            self._has_given_up = is_exhausted
            if is_exhausted:
                options, predictions = changes, predictions[: len(changes)]

        required: list[Choice] = []
        if posterior.has_passage[posterior.leader]:
            lacking = self._list_confirming_trials(found)
            found = found._replace(confirmed=not lacking and found.confidence >= _TRIGGER_LIKELY)
            if found.confidence >= _WORTH_CONFIRMING:
                required += lacking if found.confidence >= LIKELY else lacking[:2]
        elif is_sure and is_exhausted:
            required = self._list_missing_trials(found) or ([] if is_clear else [self._everything] * _FEWEST_A_SIDE)
        elif self._passages == self._everything and not self.evidence.arms:
            # Every conclusion needs these, and they say at once whether the request fails reliably.
            required = [self._everything] * (_FEWEST_A_SIDE if self._passages else 0)
        settled = is_sure and is_exhausted and found.confirmed and not required
        return _Plan(found._replace(hard_input=hard, settled=settled), required, options, predictions)

    def _read_posterior(self) -> Conclusion:
        """The likeliest explanation, before it is confirmed or settled."""
        posterior = self._posterior
        chances, suspects, row = posterior.chances, posterior.suspects, posterior.leader
        parts, together = posterior.list_parts(row), bool(suspects.threshold[row] > 1)
        agrees = np.arange(len(chances)) == row
        if not row:
            agrees = ~posterior.has_change
        elif posterior.has_passage[row] and (together or len(parts) == 1):
            # Removing these passages also rescues the answer if they act together with another.
            agrees |= (suspects.threshold > 1) & (np.isin(suspects.units, parts).sum(axis=1) == len(parts))
        return Conclusion(
            parts=parts,
            together=together,
            drifted=bool(posterior.drifted),
            hard_input=False,
            confidence=min(float(chances[agrees, posterior.drifted].sum()), 1.0),
            change_chance=float(chances[posterior.has_change].sum()),
            trigger_chance=float(chances[posterior.has_passage].sum()),
            drift_chance=float(chances[:, 1].sum()),
            part_chances=tuple(posterior.part_chances().tolist()),
            confirmed=not posterior.has_passage[row],
            settled=False,
        )

    def _is_exhausted(self, found: Conclusion, options: Flags, predictions: Floats) -> bool:
        """Whether no trial is likely enough to find a passage that `found` does not blame."""
        left = 1 - (len(self.evidence.arms) + self.evidence.replayed.total) / max(self._max_calls, 1)
        bar = _WORTH_RESUMING if self._has_given_up else _WORTH_A_CALL / max(left, 0.2) ** 2
        return self._find_best_odds(found, options, predictions) < (self._partner_odds if found.parts else bar)

    def _find_best_odds(self, found: Conclusion, options: Flags, predictions: Floats) -> float:
        """The best chance that one trial is rescued by the removal of a passage that `found` does not blame."""
        accounts = self._posterior.accounts
        effects = accounts.weights * accounts.is_trigger * (accounts.rate_without - accounts.rate_with)
        rescues = (predictions == accounts.rate_without) @ effects
        return float(rescues[options[:, list(found.parts)].all(axis=1)].max())

    def _list_confirming_trials(self, found: Conclusion) -> list[Choice]:
        """The trials still needed to show that removing exactly these passages rescues the answer.

        The search chose them for looking good, so only removals made after they became the likeliest cause count.
        """
        trials, parts = self.evidence.arms, frozenset(found.parts)
        fresh = trials[self._nominated.setdefault((found.parts, found.together), len(trials)) :]
        removals = [frozenset([part]) for part in found.parts] if found.together else [parts]
        kept = self._passages | parts
        results = {cut: [passed for arm, passed in fresh if kept - arm == cut] for cut in removals}
        control = [passed for arm, passed in trials if kept <= arm]
        fewest = _FEWEST_A_SIDE - found.together
        lacking: list[Choice] = [
            self._everything - cut for made in range(fewest) for cut in removals if len(results[cut]) <= made
        ]
        lacking += [self._everything] * (_FEWEST_A_SIDE - len(control))
        weakest = max(removals, key=lambda cut: _fisher_p_value(results[cut], control))
        if lacking or _fisher_p_value(results[weakest], control) <= _CONFIRMING_P_VALUE:
            return lacking
        return [self._everything - weakest, self._everything] * 2

    def _list_missing_trials(self, found: Conclusion) -> list[Choice]:
        """Trials that are still needed, however high the confidence, so that each reported rate has enough samples."""
        present = [found.present_in(arm) for arm, _ in self.evidence.arms if self._passages <= arm]
        missing: list[Choice] = []
        if found.drifted:
            missing += [SIBLING] * (2 * _FEWEST_A_SIDE - self.evidence.replayed.total)
        if found.parts:
            missing += [self._everything] * (_FEWEST_A_SIDE - present.count(True))
            missing += [self._everything - set(found.parts)] * (_FEWEST_A_SIDE - present.count(False))
        elif not found.drifted:
            fewest = _FEWEST_AFTER_CUTS if self._passages else _FEWEST_FOR_A_RATE
            missing += [self._everything] * (fewest - len(present))
            missing += self._list_untried_sets() if found.trigger_chance > 1 - SURE else []
        return missing

    def _list_untried_sets(self) -> list[Arm]:
        """Arms without one large candidate set each. The posterior underrates those if much else is needed."""
        sets = self._units.sets
        ranked = np.argsort(-sets.sum_by_set(self._units.weights), kind="stable")
        likeliest = ranked[sets.sizes[ranked] > 3][:_SETS_ALWAYS_TRIED]
        tried = {arm for arm, _ in self.evidence.arms}
        return [arm for row in likeliest if (arm := self._everything.difference(sets.members[row])) not in tried]

    def _vary_changes(self, found: Conclusion) -> Flags:
        """Arms with every passage: both recipes, the likeliest changes, halvings of the suspects, and complements."""
        changes = ~self._units.is_passage
        chances = np.array(found.part_chances) * changes
        by_place: list[int] = np.flatnonzero(chances > chances.max(initial=0) / 20).tolist()
        by_chance: list[int] = np.argsort(-chances, kind="stable")[: changes.sum()].tolist()
        sets: list[Collection[int]] = [[], *([part] for part in by_chance[:4])]
        sets += [by_chance[:end] for end in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128) if end < len(by_chance)]
        sets += [by_place[: len(by_place) * eighths // 8] for eighths in range(1, 8)]
        for share in (0.3, 0.5, 0.5, 0.7) * 2:
            sample = [part for part in by_place if self._random.random() < share]
            sets += [sample, {*sample, *by_chance[:1]}, {*sample} - {*by_chance[:1]}]
        flags = self._units.to_flags(list(dict.fromkeys(map(frozenset, sets))))
        return np.vstack([~flags, flags]) | ~changes

    def _vary_passages(self, found: Conclusion) -> Flags:
        """Arms that lack passages, from coarse cuts to single ones. Those suspected and not needed are cut first."""
        units, posterior, random = self._units, self._posterior, self._random
        if not units.passages:
            return units.to_flags([])
        blamed = units.to_flags([found.parts])[0]
        rivals = posterior.chances[:, 0] * posterior.has_passage
        rivals[posterior.leader] = 0
        suspicion = (posterior.suspects.sum_by_part(rivals, units) + 1e-30) * units.is_passage * ~blamed
        need = posterior.need_chances()
        merit = np.log(suspicion / need + 1e-300)

        cuts = [np.zeros((1, units.size), dtype=bool)]
        for spread in (0, 0.5, 1, 1, 2, 2, 3):
            for noise in (random.normal(size=units.size), random.normal(size=units.size)[self._groups]):
                order = np.argsort(-merit - spread * noise, kind="stable")[: np.count_nonzero(suspicion)]
                shares = suspicion[order].cumsum() / max(suspicion.sum(), 1e-300)
                ends = np.searchsorted(shares, (np.arange(5) + random.random()) / 4.5) + 1
                safe = np.searchsorted(need[order].cumsum(), random.uniform(0.1, 1.5))
                places = np.full(units.size, units.size + 1)
                places[order] = np.arange(len(order))
                cuts.append(places < np.array([*ends, safe, random.integers(1, 5)])[:, None])
        likeliest = np.argsort(-rivals)[:8]
        cuts.append(units.to_flags([[part] for part in np.argsort(-suspicion)[:6]]))
        densest = np.argsort(-units.sets.sum_by_set(suspicion) / units.sets.sizes)[:12]
        cuts.append(units.to_flags([units.sets.members[row] for row in densest]))
        cuts.append(units.to_flags([posterior.list_parts(row) for row in likeliest]))
        off = np.vstack(cuts)
        if posterior.has_passage[posterior.leader]:
            singly = units.to_flags([[part] for part in found.parts[:3]])
            off = np.vstack([off, off[::3] | blamed, singly, blamed & ~singly])
        elif units.passages < units.size:
            off = np.vstack([off, off[::3] | ~units.is_passage])
        return ~off


def _measure_information(predictions: Floats, planned: Sequence[Floats], accounts: Accounts) -> Floats:
    """How much each trial would say about the cause, beyond what the trials already planned will say.

    What it says only about the needs is left out for explanations with enough accounts to tell the two apart.
    """
    outcomes = accounts.weights[:, None]
    for chances in planned:
        outcomes = np.hstack([outcomes * chances[:, None], outcomes * (1 - chances[:, None])])

    def expect_entropy(rows: Flags | slice) -> Floats:
        totals = outcomes[rows].sum(axis=0) + 1e-300
        means: Floats = entropy(predictions[:, rows] @ outcomes[rows] / totals) @ totals
        return means

    explanations, rows, counts = np.unique(accounts.explanation, return_inverse=True, return_counts=True)
    is_rare = counts[rows] < _WELL_SAMPLED
    noise = entropy(predictions[:, is_rare].astype(np.float32)) @ accounts.weights[is_rare]
    for explanation in explanations[counts >= _WELL_SAMPLED]:
        noise += expect_entropy(accounts.explanation == explanation)
    information: Floats = expect_entropy(slice(None)) - noise
    return information


def _judge_hardness(posterior: Posterior) -> tuple[bool, bool]:
    """Whether the request fails far more often than its siblings, and whether that is beyond doubt."""
    stored = posterior.evidence.stored
    if not stored.total:
        return False, True
    line = (stored.passed + 1) / (stored.total + 2) - _FAR_WORSE
    rates = posterior.own_rate()
    hard = rates[line > RATES].sum() > 0.5
    nearly = rates[line + _INDIFFERENCE > RATES] if hard else rates[line - _INDIFFERENCE < RATES]
    return bool(hard), bool(nearly.sum() >= SURE)


def _fisher_p_value(treated: Sequence[bool], control: Sequence[bool]) -> float:
    """The chance that so many of the passes fall among the treated trials, if the treatment does nothing."""
    passes = sum(treated) + sum(control)
    ways = sum(comb(len(treated), own) * comb(len(control), passes - own) for own in range(sum(treated), passes + 1))
    return ways / comb(len(treated) + len(control), passes)


def entropy(chance: Floats) -> Floats:
    chance = np.clip(chance, 1e-6, 1 - 1e-6)
    nats: Floats = -chance * np.log(chance) - (1 - chance) * np.log(1 - chance)
    return nats

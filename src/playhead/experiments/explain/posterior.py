"""What the trials so far say about the cause: a posterior over which changes or passages are at fault.

The request under study passes at one rate in arms that lack the cause, at another in arms that have it, and at a
third, low rate in arms that are incomplete: they lack a passage that a right answer needs. The rates are unknown, and
are summed out on a grid. The siblings say what the first rate is likely to be, and, when they are replayed, whether the
model itself has got worse. Which passages are needed is unknown too, and is sampled by `Needs`.
"""

from collections.abc import Collection, Hashable, Sequence
from itertools import permutations
from math import comb
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Flags = NDArray[np.bool_]
_Float = TypeVar("_Float", np.float32, np.float64)
Arm = frozenset[int]
"""The parts that are on in a trial: the changes that are applied, and the passages that are as in the request."""

SMALLEST_EFFECT = 0.25
"""A smaller change in the pass rate is not looked for."""

RATES = (np.arange(40) + 0.5) / 40

_CHANGE_PRIOR = np.array([0.5, 0.1])
"""That some change matters: if the model is as it was, and if a worse model already explains the bad answers."""
_TRIGGER_PRIOR = np.array([0.5, 0.0])
"""The same for passages, if no change matters."""
_DRIFT_PRIOR = 0.15
_IMPROVEMENT_PRIOR = 0.15
_CHANGES_PRIOR = np.array([[0.76, 0.1, 0.02], [0, 0.1, 0.02]])
"""That one, two or three changes are at fault: each enough alone, and only together."""
_PASSAGES_PRIOR = np.array([[0.52, 0.19, 0.02], [0, 0.13, 0.01]])
_SET_PRIOR = 0.13
"""That the passages at fault are one of the candidate sets."""
_MIXED_PRIOR = 0.02
"""That a change and a passage are each enough."""
_MISLEADING_PRIOR = 0.3
"""That the passages' weights say nothing about which is at fault."""
_TYPICAL_INPUT_PRIOR = 0.7
_TYPICAL_CLOSENESS = 12
"""The siblings say as much about a typical input as this many trials of it would."""

_DEMANDS = np.array(
    [
        [0.30, 1.0, 0.2, 0.0, 0.05],
        [0.28, 0.1, 1.0, 0.0, 0.05],
        [0.16, 0.5, 3.0, 0.0, 0.1],
        [0.10, 0.1, 0.5, 0.0, 1.5],
        [0.09, 0.5, 0.0, 0.3, 0.0],
        [0.07, 0.5, 0.0, 0.8, 0.0],
    ]
)
"""How much a right answer may need, a row each: the row's prior, how far `PartPrior.needed` is believed, how many
other passages are needed, what further share of all passages, and how many whole candidate sets."""

_NEEDS_SAMPLES = 96
_NEEDS_ROUNDS = 3
_MOST_REWEIGHTING = 6
_RIVAL_SAMPLES = 600
_SET_DRAWS = {2: 900, 3: 250}
"""How many pairs and threes are drawn as suspects. All of them would be too many."""
_NO_PART = -1
_SETS_PER_TABLE = 64


def _normalised(table: Floats) -> Floats:
    """The table with each row summing to one. A row of zeros stays so."""
    rows: Floats = table / np.maximum(table.sum(axis=-1, keepdims=True), 1e-300)
    return rows


def _log_likelihood(passed: Floats | float, failed: Floats | float) -> Floats:
    """The log of the likelihood of some counts at each rate, which is the last axis."""
    logs: Floats = np.stack([passed, failed], axis=-1) @ np.log([RATES, 1 - RATES])
    return logs


def _scale(logs: Floats) -> tuple[Floats, Floats]:
    """Leave logs without rounding to zero: give each row as a share of its peak, and the logs of the peaks."""
    peaks = logs.max(axis=-1, keepdims=True)
    return np.exp(logs - peaks), peaks[..., 0]


def _likelihood(passed: Floats | float, failed: Floats | float) -> Floats:
    """The likelihood of some counts at each rate, as a share of its sum over the rates."""
    return _normalised(_scale(_log_likelihood(passed, failed))[0])


_WORSE = _normalised((np.subtract.outer(RATES, RATES) >= SMALLEST_EFFECT - 1e-9).astype(float))
_BETTER = _WORSE[::-1, ::-1]
_CHANGED = _normalised((1 - _IMPROVEMENT_PRIOR) * _WORSE + _IMPROVEMENT_PRIOR * _BETTER)
"""From the rate without a change to the rate with it."""
_TRIGGERED = _normalised(_WORSE * (1 - RATES) ** 2)
"""The same for a passage. It can only harm, and low rates are likelier, since the request was chosen for failing."""
_TYPICAL_INPUT = _likelihood(_TYPICAL_CLOSENESS * RATES - 0.5, _TYPICAL_CLOSENESS * (1 - RATES) - 0.5)
_ODD_INPUT = _normalised(1 + 8.0 * (RATES < 0.05))
_INPUT = _TYPICAL_INPUT_PRIOR * _TYPICAL_INPUT + (1 - _TYPICAL_INPUT_PRIOR) * _ODD_INPUT
"""From the siblings' rate to that of one input. Most inputs are like their siblings; some always fail."""
_RESCUED_INPUT = 0.5 * _TYPICAL_INPUT + 0.5 * _likelihood(3, 0)
"""The same for an input without its trigger, which may do well even if the siblings fail, as they may hold it too."""
_FAILED_INPUT = 0.7 * _INPUT + 0.3 * _likelihood(0, 7)
"""The same for an input whose passages are searched. It has failed once, so it is likelier to be hard."""
_INCOMPLETE = 0.5 * _likelihood(0, 40) + 0.5 * _likelihood(0, 5)
"""The chance of each rate for an arm that lacks something needed."""


class PassCount(NamedTuple):
    passed: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed

    def plus(self, passed: bool) -> "PassCount":
        return PassCount(self.passed + passed, self.failed + (not passed))


class PartPrior(NamedTuple):
    """What is believed before any trial about one change of the recipe, or one passage of the request."""

    weight: float = 1.0
    """How much it is suspected, relative to the others of its kind."""
    needed: float = 0.0
    """The chance that a right answer needs this passage."""
    group: tuple[Hashable, ...] = ()
    """Where the passage stands, from coarse to fine."""
    is_passage: bool = False


class Evidence(NamedTuple):
    """The results so far."""

    stored: PassCount
    """How the siblings' stored answers fare."""
    replayed: PassCount = PassCount()
    """How siblings fare now, under their own recipe."""
    arms: tuple[tuple[Arm, bool], ...] = ()
    """Each trial of the request under study, and whether it passed."""


class CandidateSets:
    """Sets of parts. A table of all the sets by all the parts would grow with the square of the request's length."""

    def __init__(self, sets: Sequence[Collection[int]], parts: int) -> None:
        self.members = [sorted(each) for each in dict.fromkeys(map(frozenset, sets)) if len(each) > 1]
        self.sizes: Integers = np.array([len(each) for each in self.members], dtype=np.intp)
        self._parts = parts
        self._tables: list[tuple[slice, Integers, NDArray[np.float32]]] = []
        """For each run of sets: the parts that they hold, and which set holds which of those."""
        for first in range(0, len(self.members), _SETS_PER_TABLE):
            rows = slice(first, first + _SETS_PER_TABLE)
            held, columns = np.unique(np.concatenate(self.members[rows]), return_inverse=True)
            table = np.zeros((len(self.sizes[rows]), len(held)), dtype=np.float32)
            table[np.arange(len(table)).repeat(self.sizes[rows]), columns] = 1
            self._tables.append((rows, held, table))

    def sum_by_set(self, amounts: NDArray[_Float]) -> NDArray[_Float]:
        """For each set, the total of its parts' amounts."""
        totals = np.zeros((*amounts.shape[:-1], len(self.sizes)), dtype=amounts.dtype)
        for rows, held, table in self._tables:
            totals[..., rows] = amounts.take(held, axis=-1) @ table.T
        return totals

    def sum_by_part(self, amounts: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each part, the total amount of the sets that hold it."""
        totals = np.zeros((*amounts.shape[:-1], self._parts), dtype=np.float32)
        for rows, held, table in self._tables:
            totals[..., held] += amounts[..., rows] @ table
        return totals


class Units:
    """What can be at fault or be needed: each part, and then each candidate set of passages."""

    def __init__(self, parts: Sequence[PartPrior], sets: Sequence[Collection[int]]) -> None:
        self.size = len(parts)
        self.is_passage: Flags = np.array([part.is_passage for part in parts], dtype=bool)
        self.passages = int(self.is_passage.sum())
        self.sets = CandidateSets(sets, self.size)
        self.weights: Floats = np.array([part.weight for part in parts], dtype=float) + 1e-9
        """Each part's weight, which is one on average within its kind."""
        for kind, doubt in ((~self.is_passage, 0), (self.is_passage, _MISLEADING_PRIOR)):
            self.weights[kind] = doubt + (1 - doubt) * _normalised(self.weights[kind]) * kind.sum()

        _, belief, count, share, whole_sets = _DEMANDS.T[:, :, None]
        unforeseen = share + np.minimum(count / max(self.passages, 1), 0.4)
        of_parts = (belief * [part.needed for part in parts] + unforeseen) * self.is_passage
        of_sets = np.minimum(whole_sets * _normalised(self.sets.sizes.astype(float)), 0.4)
        self.needed: Floats = np.hstack([of_parts, of_sets]).clip(1e-12, 0.95)
        """For each row of `_DEMANDS`, the chance that each unit is needed."""
        logs = -np.log1p(-self.needed)
        of_parts = self.share_out(logs)
        self.spare_logs: Floats = np.hstack([of_parts, self.sets.sum_by_set(of_parts), np.zeros((len(logs), 1))])
        """For each row of `_DEMANDS`, roughly minus the log of the chance that nothing in each unit is needed."""

    def to_flags(self, arms: Sequence[Collection[int]]) -> Flags:
        """A row for each arm, with a column for each part."""
        flags = np.zeros((len(arms), self.size), dtype=bool)
        for row, arm in zip(flags, arms, strict=True):
            row[np.fromiter(arm, np.intp)] = True
        return flags

    def add_sets(self, flags: Flags) -> Flags:
        """Extend each row with a column for each set, which says whether any of its members is flagged."""
        return np.hstack([flags, self.sets.sum_by_set(flags.astype(np.float32)) > 0])

    def find_overlapping(self, flags: Flags) -> Flags:
        """For each row of flagged units, the units that share a part with one of them."""
        return self.add_sets(self.share_out(flags) > 0)

    def share_out(self, amounts: Floats | Flags) -> Floats:
        """For each part, its own amount plus those of the sets that hold it."""
        of_sets = self.sets.sum_by_part(amounts[..., self.size :].astype(np.float32))
        shared: Floats = np.add(amounts[..., : self.size], of_sets)
        return shared


class Suspects(NamedTuple):
    """Sets of up to three units that might be the cause, a row each, and how many of each set it takes."""

    units: Integers
    threshold: Integers

    def at(self, rows: Integers) -> "Suspects":
        return Suspects(self.units[rows], self.threshold[rows])

    def present_in(self, on: Flags) -> Flags:
        """For each arm and each suspect: whether the arm has that cause. `on` has a column for each unit."""
        # The padding reads the extra last row, which no arm has.
        first, second, third = np.vstack([on.T, np.zeros(len(on), dtype=np.int8)])[self.units.T]
        present: Flags = self.threshold <= (first + second + third).T
        return present

    def sum_by_part(self, chances: Floats, units: Units) -> Floats:
        """For each part, the total chance of the suspects that hold it."""
        totals = np.bincount(self.units.ravel() + 1, chances.repeat(3), units.size + len(units.sets.sizes) + 1)
        return units.share_out(totals[1:].astype(float))


class _NeedsTarget(NamedTuple):
    """What the samples of the needs must fit, each given a cause and rates of its own."""

    prior: Floats
    allowed: Flags
    """For each sample, the units that may be needed, since they are no part of its cause."""
    off: Flags
    """For each trial, the units that it lacked."""
    passed: Flags
    gains: Floats
    """For each sample and trial, how much the log likelihood rises if that trial is incomplete."""


class Needs(NamedTuple):
    """Samples of which units a right answer needs, a row each, with the row of `_DEMANDS` that each follows."""

    flags: Flags
    demand: Integers

    @classmethod
    def draw(cls, units: Units, random: Generator) -> "Needs":
        demand = _resample(_DEMANDS[:, 0], _NEEDS_SAMPLES if units.passages else 1, random)
        return cls(random.random(units.needed[demand].shape) < units.needed[demand], demand)

    def at(self, rows: Integers) -> "Needs":
        return Needs(self.flags[rows], self.demand[rows])

    def count_lacking(self, off: Flags) -> NDArray[np.float32]:
        """For each sample and each arm, how many needed units the arm lacks."""
        return self.flags.astype(np.float32) @ off.T.astype(np.float32)

    def redraw(self, target: _NeedsTarget, random: Generator) -> "Needs":
        """Make a Metropolis step that proposes whole new samples, which can cross from few needs to many."""
        prior, allowed, off, passed, gains = target
        # The acceptance ratio makes up for the discount in the proposals.
        discount = _discount_needs(off, passed)
        totals = 1 - prior * (1 - discount)
        demand = random.choice(len(_DEMANDS), len(self.demand), p=_DEMANDS[:, 0])
        chances = (prior * discount / totals).astype(np.float32)[demand] * allowed
        proposed = Needs(random.random(chances.shape, dtype=np.float32) < chances, demand)
        old, new = (
            ((each.count_lacking(off) > 0) * gains).sum(axis=1)
            + (np.log(totals)[each.demand] * allowed).sum(axis=1)
            - each.flags @ np.log(discount)
            for each in (self, proposed)
        )
        accepted = random.exponential(size=len(demand)) > old - new
        return Needs(np.where(accepted[:, None], proposed.flags, self.flags), np.where(accepted, demand, self.demand))

    def swap(self, target: _NeedsTarget, random: Generator) -> "Needs":
        """Make a Gibbs step: each sample drops one of its units or none, and then takes one or none."""
        prior, allowed, off, _, gains = target
        flags, rows = self.flags.copy(), np.arange(len(self.flags))
        holders, held = flags.nonzero()
        counts = np.bincount(holders, minlength=len(rows))
        places = random.integers(counts + 1)
        dropping = places < counts
        flags[rows[dropping], held[(counts.cumsum() - counts + places)[dropping]]] = False
        counts -= dropping
        open_gains = gains * (Needs(flags, self.demand).count_lacking(off) == 0)
        odds = (prior / (1 - prior))[self.demand] * (allowed & ~flags)
        odds *= np.exp((open_gains.astype(np.float32) @ off.astype(np.float32)).clip(-60, 60))
        running = np.column_stack([odds, (counts + 2) / (counts + 1)]).cumsum(axis=1)
        taken = (running < running[:, -1:] * random.random((len(rows), 1))).sum(axis=1)
        taking = taken < flags.shape[1]
        flags[rows[taking], taken[taking]] = True
        return Needs(flags, self.demand)


class Accounts(NamedTuple):
    """A weighted sample of the posterior. Each account is a cause, a sample of the needs, and the rates they imply."""

    weights: Floats
    causes: Suspects
    explanation: Integers
    """A number that is the same for accounts with the same cause and drift."""
    is_trigger: Flags
    needs_row: Integers
    rate_without: Floats
    rate_with: Floats
    rate_incomplete: Floats
    sibling_rate: Floats


class Posterior:
    """`chances` has a row for each suspect, the first of which has no parts. Column 1 is for a worse model.

    Its samples start from those of the `previous` posterior, whose evidence must be the beginning of this one's.
    """

    def __init__(
        self, units: Units, evidence: Evidence, random: Generator, previous: "Posterior | None" = None
    ) -> None:
        self.units, self.evidence = units, evidence
        known = len(previous.evidence.arms) if previous else 0
        on = units.to_flags([arm for arm, _ in evidence.arms[known:]])
        self._on: Flags = np.vstack([previous._on, on]) if previous else on
        self._passed: Flags = np.array([passed for _, passed in evidence.arms], dtype=bool)
        self._levels = _sibling_levels(evidence.stored, evidence.replayed)
        self.needs: Needs
        self.needs, suspicion = (
            previous._advance(self._on, self._passed, random)
            if previous
            else (Needs.draw(units, random), units.weights)
        )
        self.suspects, prior, self.has_change, self.has_passage = _draw_suspects(units, suspicion, random)
        self._weigh(prior, random)

    def list_parts(self, row: int) -> tuple[int, ...]:
        """The parts of one suspect."""
        return tuple(np.flatnonzero(self.suspects.at(np.array([row])).sum_by_part(np.ones(1), self.units)).tolist())

    def part_chances(self) -> Floats:
        """For each part, the chance that it is at fault."""
        return self.suspects.sum_by_part(self.chances.sum(axis=1), self.units)

    def need_chances(self) -> Floats:
        """For each part, roughly the chance that it is needed, if a passage is at fault."""
        accounts, units = self.accounts, self.units
        weights = _normalised(np.bincount(accounts.needs_row, accounts.weights * accounts.is_trigger).astype(float))
        # The samples are too few to show a small chance, so the prior fills in.
        prior = (_DEMANDS[:3, 0] @ units.needed[:3, : units.size]) * _discount_needs(~self._on, self._passed)
        chances: Floats = units.share_out(weights @ self.needs.flags) + prior
        return chances

    def own_rate(self) -> Floats:
        """The chance of each rate for the request under study with all its passages, if nothing has changed."""
        passed = self._passed[self._on[:, self.units.is_passage].all(axis=1)]
        return _normalised(self._levels[0] @ _INPUT * _likelihood(passed.sum(), (~passed).sum()))

    def predict(self, on: Flags) -> Floats:
        """For each arm and each account, the chance of a pass."""
        is_incomplete = self.needs.count_lacking(self.units.add_sets(~on)).T > 0
        return np.where(is_incomplete[:, self.accounts.needs_row], self.accounts.rate_incomplete, self._if_whole(on))

    def _if_whole(self, on: Flags) -> Floats:
        """For each arm and each account, the chance of a pass if the arm lacks nothing that is needed."""
        present = self.accounts.causes.present_in(self.units.add_sets(on))
        return np.where(present, self.accounts.rate_with, self.accounts.rate_without)

    def _advance(self, on: Flags, passed: Flags, random: Generator) -> tuple[Needs, Floats]:
        """Bring the samples up to date with further trials. Give the needs, and roughly each part's chance."""
        accounts, units, known = self.accounts, self.units, len(self._passed)
        fresh = _log_chance(self.predict(on[known:]).T, passed[known:]).sum(axis=1)
        weights = accounts.weights * _scale(fresh)[0]
        suspicion = accounts.causes.sum_by_part(weights, units)
        if not units.passages:
            return self.needs, suspicion
        kept = _resample(weights, _NEEDS_SAMPLES, random)
        gains = _log_chance(accounts.rate_incomplete[kept, None], passed)
        gains -= _log_chance(self._if_whole(on).T[kept], passed)
        needs, off = self.needs.at(accounts.needs_row[kept]), units.add_sets(~on)
        causes = np.zeros((len(kept), off.shape[1] + 1), dtype=bool)
        np.put_along_axis(causes, accounts.causes.units[kept], True, axis=1)
        target = _NeedsTarget(units.needed, ~units.find_overlapping(causes[:, :-1]), off, passed, gains)
        for _ in range(_NEEDS_ROUNDS):
            needs = needs.redraw(target, random).swap(target, random).swap(target, random)
        return needs, suspicion

    def _weigh(self, prior: Floats, random: Generator) -> None:
        """Find each suspect's chance under each sample of the needs, and draw the accounts."""
        passed = self._passed
        whole = self.needs.count_lacking(self.units.add_sets(~self._on)) == 0
        present = self.suspects.present_in(self.units.add_sets(self._on))

        # The likelihood depends only on four counts and the kind of cause, so it is found once for each of those.
        base = int((~passed).sum()) + 1
        span = base * (int(passed.sum()) + 1)
        coded = whole * np.where(passed, base, 1).astype(np.float32)
        totals, total_rows = np.unique(coded.sum(axis=1).astype(np.intp), return_inverse=True)
        keys = (coded @ present.astype(np.float32)).astype(np.intp)
        unchanged = _FAILED_INPUT if self.units.passages else _INPUT
        models = [(unchanged, _CHANGED), (_INPUT, _CHANGED), (_RESCUED_INPUT, _TRIGGERED)]
        keys += (total_rows * span)[:, None] + np.where(self.has_passage, 2, self.has_change) * span * len(totals)
        distinct, rows = _find_distinct(keys)
        kinds, total_row, with_cause = np.unravel_index(distinct, (len(models), len(totals), span))
        counts = np.array([*np.divmod(totals[total_row] - with_cause, base), *np.divmod(with_cause, base)], dtype=float)
        logs, rates = np.empty((len(distinct), 2)), np.empty((3, len(distinct), 2))
        for kind, (inputs, effects) in enumerate(models):
            chosen = kinds == kind
            logs[chosen], rates[:, chosen] = _fit_rates(counts[:, chosen], self._levels, inputs, effects)

        # Samples with the same totals are scaled alike, and each sample then counts the same.
        peaks = np.full(len(totals), -np.inf)
        np.maximum.at(peaks, total_row, logs.max(axis=1))
        mass = np.exp(logs - peaks[total_row, None])
        table = np.stack([mass[:, column].take(rows) * prior[:, column] for column in (0, 1)])
        # A cause is never needed. The samples that spare it stand for those that do not, up to a limit.
        needed = self.units.find_overlapping(self.needs.flags)
        spared = ~self.suspects._replace(threshold=np.ones(1, dtype=np.intp)).present_in(needed)
        factors = np.exp(
            np.minimum(self.units.spare_logs[:, self.suspects.units].sum(axis=2), np.log(_MOST_REWEIGHTING))
        )
        table *= spared * factors[self.needs.demand]
        table /= np.maximum(table.sum(axis=(0, 2)), 1e-300)[:, None] * len(whole)
        self.chances: Floats = table.sum(axis=1).T
        self.leader, self.drifted = divmod(int(self.chances.argmax()), 2)
        """The row and the column of the likeliest explanation."""

        # Its rivals get a sample of their own, since telling them from it is what further trials are for.
        leading = table[self.drifted, :, self.leader].copy()
        table[self.drifted, :, self.leader] = 0
        drawn, repeats = np.unique(_resample(table.ravel(), _RIVAL_SAMPLES, random), return_counts=True)
        firsts = (np.full(len(whole), self.drifted), np.arange(len(whole)), np.full(len(whole), self.leader))
        column, sample, suspect = np.hstack([firsts, np.unravel_index(drawn, table.shape)])
        incomplete = _INCOMPLETE * _likelihood((~whole & passed).sum(axis=1), (~whole & ~passed).sum(axis=1))
        rate_without, rate_with, sibling_rate = rates[:, rows[sample, suspect], column].clip(RATES[0], RATES[-1])
        self.accounts: Accounts = Accounts(
            weights=np.concatenate([leading, repeats * table.sum() / _RIVAL_SAMPLES]),
            causes=self.suspects.at(suspect),
            explanation=2 * suspect + column,
            is_trigger=self.has_passage[suspect],
            needs_row=sample,
            rate_without=rate_without,
            rate_with=rate_with,
            rate_incomplete=(_normalised(incomplete) @ RATES)[sample],
            sibling_rate=sibling_rate,
        )


def _fit_rates(counts: Floats, levels: Floats, inputs: Floats, effects: Floats) -> tuple[Floats, Floats]:
    """Sum out the rates, given the passes and failures without a cause and with it, which are the rows of `counts`.

    Give the log likelihood, and the expected rates without the cause, with it and of the siblings. The last axis of
    each is whether the model has got worse.
    """
    without, peak_without = _scale(_log_likelihood(counts[0], counts[1]))
    with_cause, peak_with = _scale(_log_likelihood(counts[2], counts[3]))
    joint, prior = without * (with_cause @ effects.T), (levels @ inputs).T
    mass = np.maximum(joint @ prior, 1e-300)
    sums = [
        joint @ (prior * RATES[:, None]),
        (without * (with_cause @ (effects * RATES).T)) @ prior,
        joint @ ((levels * RATES) @ inputs).T,
    ]
    return np.log(mass) + (peak_without + peak_with)[:, None], np.array(sums) / mass


def _draw_suspects(units: Units, suspicion: Floats, random: Generator) -> tuple[Suspects, Floats, Flags, Flags]:
    """List the suspects, with their priors and whether each holds a change and a passage.

    They are no cause, each part, each candidate set, and a sample of pairs and threes that favours suspected parts.
    A sampled suspect's prior is divided by its chance of being drawn, so that it stands for those left out.
    """
    size, passages = units.size, units.passages
    found = [(np.full((1, 3), _NO_PART), 1, np.zeros(1), np.zeros(1))]
    set_sizes = units.sets.sizes
    set_shares = _SET_PRIOR * _normalised(units.sets.sum_by_set(units.weights))
    for count in range(1, min(size, 3) + 1):
        members, drawn = np.arange(size)[:, None], np.ones(size)
        listed = np.zeros(size)
        if count > 1:
            # A small candidate set is also a pair or a three, and must not compete with itself.
            given = np.array([each for each in units.sets.members if len(each) == count], np.intp).reshape(-1, count)
            members, drawn, places = _draw_sets(units, suspicion, given, random)
            listed = np.bincount(places, set_shares[set_sizes == count], len(members)).astype(float)
        held = units.is_passage[members].sum(axis=1)
        weights = units.weights[members].mean(axis=1) / drawn
        padded = np.pad(members, ((0, 0), (0, 3 - count)), constant_values=_NO_PART)
        for together in range(min(count, 2)):
            change = (held == 0) * weights * _CHANGES_PRIOR[together, count - 1] / max(comb(size - passages, count), 1)
            trigger = (held == count) * weights * _PASSAGES_PRIOR[together, count - 1] / max(comb(passages, count), 1)
            if not together:
                is_mixed = (held == 1) & (count == 2)
                trigger += listed + is_mixed * weights * _MIXED_PRIOR / max(passages * (size - passages), 1)
            kept = change + trigger > 0
            found.append((padded[kept], count if together else 1, change[kept], trigger[kept]))
    large = np.flatnonzero(set_sizes > 3)
    padded = np.pad(size + large[:, None], ((0, 0), (0, 2)), constant_values=_NO_PART)
    found.append((padded, 1, np.zeros(len(large)), set_shares[large]))

    suspects = Suspects(
        np.vstack([each[0] for each in found]), np.concatenate([np.full(len(each[0]), each[1]) for each in found])
    )
    change = np.concatenate([each[2] for each in found]) / _CHANGES_PRIOR[:, : max(size - passages, 1)].sum()
    trigger = np.concatenate([each[3] for each in found])
    trigger_prior = _TRIGGER_PRIOR * bool(passages)
    prior = np.outer(change, _CHANGE_PRIOR) + np.outer(trigger, (1 - _CHANGE_PRIOR) * trigger_prior)
    prior[0] = (1 - _CHANGE_PRIOR) * (1 - trigger_prior)
    is_change = np.concatenate([~units.is_passage, np.zeros(len(units.sets.sizes) + 1, dtype=bool)])
    return suspects, prior, is_change[suspects.units].sum(axis=1) > 0, trigger > 0


def _draw_sets(
    units: Units, suspicion: Floats, given: Integers, random: Generator
) -> tuple[Integers, Floats, Integers]:
    """Draw distinct sets of parts to add to those given. Also give each set's chance, and the rows of those given."""
    count = given.shape[1]
    anyone = _normalised(units.weights)
    likely = _normalised(0.8 * _normalised(suspicion) + 0.2 * anyone)
    sources = [*[likely] * (count - 1), (likely + anyone) / 2]
    drawn = np.sort([random.choice(units.size, _SET_DRAWS[count], p=source) for source in sources], axis=0).T
    members = np.vstack([given, drawn[np.diff(drawn).all(axis=1)]])
    _, firsts, rows = np.unique(members @ units.size ** np.arange(count), return_index=True, return_inverse=True)
    members = members[firsts]
    each_draw = sum(
        np.prod([source[column] for source, column in zip(sources, order, strict=True)], axis=0)
        for order in permutations(members.T)
    )
    chances = -np.expm1(_SET_DRAWS[count] * np.log1p(-each_draw))
    chances[rows[: len(given)]] = 1
    return members, chances, rows[: len(given)]


def _find_distinct(keys: Integers) -> tuple[Integers, Integers]:
    """The distinct keys, and the place of each key among them. For small keys this is much faster than sorting."""
    seen = np.zeros(keys.max() + 1, dtype=bool)
    seen[keys] = True
    distinct, places = np.flatnonzero(seen), np.empty(len(seen), dtype=np.intp)
    places[distinct] = np.arange(len(distinct))
    return distinct, places[keys]


def _resample(weights: Floats, count: int, random: Generator) -> Integers:
    """Draw indexes in proportion to their weights, at even steps, which adds less noise than independent draws."""
    running = weights.cumsum()
    indexes: Integers = np.searchsorted(running, (np.arange(count) + random.random()) / count * running[-1])
    return indexes


def _discount_needs(off: Flags, passed: Flags) -> Floats:
    """For each unit, a rough factor by which it is less likely to be needed, because trials have passed without it."""
    factors: Floats = 0.15 ** np.minimum(off[passed].sum(axis=0), 3)
    return factors


def _log_chance(rates: Floats, passed: Flags) -> Floats:
    return np.log(np.where(passed, rates, 1 - rates))


def _sibling_levels(stored: PassCount, replayed: PassCount) -> Floats:
    """The weight of each rate that the siblings may have now: if the model is as it was, and if it has got worse."""
    before = _likelihood(*stored)
    drift = _DRIFT_PRIOR if stored.passed else 0.0
    levels: Floats = np.vstack([(1 - drift) * before, drift * before @ _WORSE]) * _likelihood(*replayed)
    return levels

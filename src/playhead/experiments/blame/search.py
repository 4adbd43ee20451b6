"""Choose the trials that tell most, for their calls, about which step of a failed run slipped. It does no I/O.

A slip is an answer before which the run could still end well, and after which it mostly cannot. There are three trials:

- A resample sends a step's request again, and shows whether the recorded answer is what the model usually does.
- A splice puts another answer of that step into the final request. It costs one call, but it fails wherever later
  steps depend on the slip, so it counts little against a step. It nominates a step, and never names one.
- A fork runs live from a step to the end. It passes only if the slip is not before that step.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from playhead.experiments.explain.posterior import Floats
from playhead.experiments.explain.search import entropy
from playhead.experiments.stats import fisher_p_value

Kind = Literal["resample", "splice", "fork"]

SURE = 0.96
"""How likely a step must be to be named."""

_NO_SLIP = 0.3
_RECOVERY, _RECOVERY_WITH_SLIP, _RECOVERY_WITHOUT = np.array(
    [(0.01, 0.8, 0.6), (0.12, 0.15, 0.15), (0.35, 0.05, 0.12), (0.6, 0, 0.13)]
).T
"""How often a run passes after its slip, or from anywhere if it has none, and the priors of those rates."""
_SOUND_RUNS, _SOUND_RUNS_PRIOR = np.array([(0.95, 0.45), (0.65, 0.4), (0.25, 0.15)]).T
"""How often a whole run ends well, since any live step may spoil a fork, and the priors of those rates."""
_BEST_RATE = 0.95
_REPEATS, _REPEATS_IF_SLIP, _REPEATS_IF_SOUND = np.array([(0.04, 0.86, 0.17), (0.4, 0.13, 0.08), (0.88, 0.01, 0.75)]).T
"""How often a step's recorded action is drawn again, and the priors of those rates."""
_SPLICE_RATE = 0.8
_SPLICE_CURES_SLIP, _SPLICE_CURES_NEIGHBOUR, _SPLICE_CURES_OTHER = 0.6, 0.08, 0.004
"""The chance that splices at a step pass. Those just before a slip do if they supply what it left out."""
_NEIGHBOURS = 2
_LOOKAHEAD = 2.5
"""A first resample is worth more than it tells, because it makes a splice possible."""
_SPLICE_LOOKAHEAD = 2.5
"""So is a first splice, because one that passes spares the resamples of all earlier steps."""
_LATER_FIRST = 0.01
_FEWEST_PASSES, _FEWEST_CONTROLS = 3, 2
_FEWEST_FINALS, _LUCK = 5, 0.005
_LUCK_IN_NOISE = 0.001
"""A run that passes now and then gives every step its chances of a lucky streak."""
_LOOKS_AT_A_RIVAL = 2
_MOST_FAILED_FORKS = 4
"""After so many, a step that splices have nominated no longer goes before the other trials."""
_SURE_OF_NONE = 0.9
_MOST_UNKNOWN = 3
_WORTH_A_CALL = 0.0004
"""In nats."""
_LEADERS = 4


class Probe(NamedTuple):
    """A trial at a step, which is counted from 0."""

    kind: Kind
    step: int


@dataclass
class Tally:
    """The results of one kind of trial at one step. A resample's `yes` is that the recorded action came again."""

    yes: int = 0
    no: int = 0
    unknown: int = 0

    @property
    def known(self) -> int:
        return self.yes + self.no

    @property
    def is_futile(self) -> bool:
        return self.unknown >= _MOST_UNKNOWN * (1 + self.known)

    def likelihood(self, rates: Floats | float) -> Floats:
        return np.asarray(rates**self.yes * (1 - rates) ** self.no)


@dataclass
class StepTrials:
    resample: Tally = field(default_factory=Tally)
    splice: Tally = field(default_factory=Tally)
    fork: Tally = field(default_factory=Tally)
    is_corrected: bool = False
    """Whether the splice that cures the run only gives the step's own tools other arguments."""

    def of(self, kind: Kind) -> Tally:
        return {"resample": self.resample, "splice": self.splice, "fork": self.fork}[kind]


class StepSearch:
    """A posterior over which of a run's steps slipped, or none. The last step gave the final answer."""

    def __init__(self, steps: int) -> None:
        self.trials = [StepTrials() for _ in range(steps)]
        self._last = steps - 1
        # The axes are the step that slipped (or none), the recovery, the rate of sound runs, and the repeats.
        self._log = np.zeros((steps + 1, len(_RECOVERY), len(_SOUND_RUNS), len(_REPEATS)))
        self._log[:-1] += np.log((1 - _NO_SLIP) / steps * _RECOVERY_WITH_SLIP + 1e-300)[:, None, None]
        self._log[-1] += np.log(_NO_SLIP * _RECOVERY_WITHOUT)[:, None, None]
        self._log += np.log(_SOUND_RUNS_PRIOR)[:, None] + np.log(_REPEATS_IF_SLIP)
        self._calls_left = steps
        self._weights = self._normalize()

    def record(self, probe: Probe, result: bool | None) -> None:
        """Add a result, or None for a trial that showed nothing."""
        tally = self.trials[probe.step].of(probe.kind)
        if result is None:
            tally.unknown += 1
            return
        chances = self._predict(probe)
        self._log += np.log(chances if result else 1 - chances)
        self._weights = self._normalize()
        tally.yes, tally.no = tally.yes + result, tally.no + (not result)

    @property
    def chances(self) -> Floats:
        """For each step, the chance that it slipped. They sum to less than 1."""
        chances: Floats = self._weights[:-1].sum(axis=(1, 2, 3))
        return chances

    @property
    def no_slip(self) -> float:
        return float(self._weights[-1].sum())

    @property
    def culprit(self) -> int | None:
        """The step that slipped, once that is nearly certain and fresh forks bear it out."""
        leader = int(self.chances.argmax())
        is_sure = self.chances[leader] >= SURE and not (self._list_lacking(leader) or self._rule_out_luck(leader))
        return leader if is_sure else None

    @property
    def has_nominee(self) -> bool:
        """Whether splices point to the likeliest step, and its forks have not yet failed too often."""
        own = self.trials[int(self.chances.argmax())]
        return own.splice.yes >= max(own.splice.no, 1) and bool(own.fork.yes or own.fork.no < _MOST_FAILED_FORKS)

    @property
    def needs_calls(self) -> bool:
        """Whether the search ended only because its calls ran out."""
        return bool(self.choose(len(self.trials)))

    def choose(self, calls_left: int, width: int = 1) -> list[Probe]:
        """Up to `width` trials to make at once. There are none if a step is named, or no trial is worth its calls."""
        self._calls_left = calls_left
        if self.culprit is not None:
            return []
        chances, leader = self.chances, int(self.chances.argmax())
        final = self.trials[-1].fork
        required = [Probe("fork", self._last)] if final.known < _FEWEST_CONTROLS else []
        # A fork that passes clears all earlier steps at once, so a nominee is followed up before they are looked at.
        if chances[leader] >= SURE:
            required += self._list_lacking(leader) or self._rule_out_luck(leader)
        elif self.has_nominee:
            required += self._list_lacking(leader)
        if required := list(filter(self._is_possible, required)):
            return required[:1]
        if self.no_slip >= _SURE_OF_NONE:
            return []
        worth = {probe: self._measure_worth(probe) for probe in self._list_options() if self._is_possible(probe)}
        best = sorted((probe for probe in worth if worth[probe] >= _WORTH_A_CALL), key=lambda probe: -worth[probe])
        if best and self._is_first_look(best[0]):
            return [probe for probe in best[: min(width, calls_left)] if self._is_first_look(probe)]
        return best[:1]

    def _list_lacking(self, step: int) -> list[Probe]:
        """What must still be seen before a step is named: forks that pass from it, and that fail from after it."""
        own, lacking = self.trials[step], []
        is_spliced = own.splice.yes > own.splice.no
        if 0 < own.splice.yes < _FEWEST_PASSES - 1 and own.splice.no <= own.splice.yes:
            lacking.append(Probe("splice", step))
        if not own.fork.yes or own.fork.yes + own.splice.yes < _FEWEST_PASSES:
            lacking.append(Probe("fork", step))
        if step == self._last:
            return lacking
        if not is_spliced:
            return lacking + [Probe("fork", step + 1)] * (self.trials[step + 1].fork.no < _FEWEST_CONTROLS)
        return lacking + self._clear_later_steps(step)

    def _clear_later_steps(self, step: int) -> list[Probe]:
        """A splice may only make up for a later slip. So the run must fail from the next step that is unusual.

        Other arguments for the same tool can hardly supply more than what the very next step left out.
        """
        is_corrected = self.trials[step].is_corrected
        for later in range(step + 1, min(step + 2, self._last) if is_corrected else self._last):
            seen, resample = self.trials[later].resample, Probe("resample", later)
            if seen.yes > seen.no:
                continue
            if seen.known < _LOOKS_AT_A_RIVAL + bool(seen.yes) and self._is_useful(resample):
                return [resample]
            # A detour just before a skipped call is cured by that very call, so a neighbour takes a fork more.
            needed = _FEWEST_CONTROLS + (later == step + 1 and not is_corrected) + self.trials[step].fork.no // 2
            failed = sum(each.fork.no - each.fork.yes for each in self.trials[step + 1 : later + 1])
            return [Probe("fork", later)] * (failed < needed)
        return []

    def _rule_out_luck(self, step: int) -> list[Probe]:
        """The trials still needed to show that the run does not just pass now and then, whatever the step did."""
        own, final = self.trials[step], Probe("fork", self._last)
        if self.trials[-1].fork.known < _FEWEST_FINALS and self._is_useful(final):
            return [final]
        if step == self._last:
            return [final] * (own.fork.yes < _FEWEST_FINALS + own.fork.no)
        after = [each.fork for each in self.trials[step + 1 :]]
        kind: Kind = "splice" if own.splice.yes > own.splice.no else "fork"
        # Splices at other steps keep this one as it was, so they are controls too.
        after += [each.splice for each in self.trials if kind == "splice" and each is not own]
        control = sum(each.yes for each in after), sum(each.no for each in after)
        cure = own.of(kind).yes, own.of(kind).no
        # A fork may fail by a new slip, which says nothing against the splices.
        pooled = own.splice.yes + own.fork.yes, own.splice.no + own.fork.no
        luck = min(fisher_p_value(each, control) for each in (cure, pooled if kind == "splice" else cure))
        if luck <= (_LUCK_IN_NOISE if control[0] or kind == "fork" else _LUCK):
            return []
        is_control_due = sum(control) < (1.5 if kind == "splice" else 3) * sum(cure)
        return [final if is_control_due and self._is_useful(final) else Probe(kind, step)]

    def _list_options(self) -> list[Probe]:
        chances = self.chances
        ranked: list[int] = np.argsort(-chances.round(12)[::-1], kind="stable").tolist()
        ranked = [self._last - step for step in ranked]
        leaders = ranked[:_LEADERS]
        unseen = [step for step in ranked if not self.trials[step].resample.known][:_LEADERS]
        spliceable = [step for step in ranked if step < self._last and self.trials[step].resample.no][:_LEADERS]
        middles = np.searchsorted(chances.cumsum(), chances.sum() * np.array([0.05, 0.25, 0.5, 0.75])).tolist()
        starts = {min(step, self._last) for step in (*leaders, *(step + 1 for step in leaders), *middles, self._last)}
        return [
            *(Probe("resample", step) for step in dict.fromkeys([*unseen, *leaders]) if step < self._last),
            *(Probe("splice", step) for step in spliceable),
            *(Probe("fork", step) for step in sorted(starts)),
        ]

    def _is_possible(self, probe: Probe) -> bool:
        return self._cost(probe) <= self._calls_left and self._is_useful(probe)

    def _is_useful(self, probe: Probe) -> bool:
        return not self.trials[probe.step].of(probe.kind).is_futile

    def _is_first_look(self, probe: Probe) -> bool:
        return probe.kind == "resample" and not self.trials[probe.step].resample.known

    def _cost(self, probe: Probe) -> int:
        return len(self.trials) - probe.step if probe.kind == "fork" else 1

    def _measure_worth(self, probe: Probe) -> float:
        """What a trial tells about the step at fault, for each call."""
        totals = self._weights.sum(axis=(1, 2, 3))
        yes = (self._weights * self._predict(probe)).sum(axis=(1, 2, 3))
        information = entropy(yes.sum()) - totals @ entropy(yes / (totals + 1e-300))
        tally = self.trials[probe.step].of(probe.kind)
        information *= (1 + tally.known) / (1 + tally.known + tally.unknown)
        if probe.kind == "splice" and not (tally.known or tally.unknown):
            information *= _SPLICE_LOOKAHEAD
        if self._is_first_look(probe):
            information *= _LOOKAHEAD * (1 + _LATER_FIRST * probe.step / len(self.trials))
        return float(information) / self._cost(probe)

    def _predict(self, probe: Probe) -> Floats:
        """The chance of a yes under each hypothesis, given the earlier trials of that kind at that step."""
        kind, step = probe
        tally, chances = self.trials[step].of(kind), np.empty_like(self._log)
        recovery = _RECOVERY[:, None, None]
        if kind == "resample":
            weights = _REPEATS_IF_SOUND * tally.likelihood(_REPEATS)
            chances[:] = weights @ _REPEATS / weights.sum()
            chances[step] = _REPEATS
        elif kind == "splice":
            chances[:] = _predict_splice(tally, _SPLICE_CURES_OTHER)
            chances[:-1][step : step + 1 + _NEIGHBOURS] = _predict_splice(tally, _SPLICE_CURES_NEIGHBOUR)
            chances[step] = _predict_splice(tally, _SPLICE_CURES_SLIP)
        else:
            sound = _BEST_RATE * _SOUND_RUNS[:, None] ** ((self._last - step) / len(self.trials))
            chances[:] = recovery
            chances[step:-1] = recovery + (1 - recovery) * sound * (1 - _REPEATS)
        return chances

    def _normalize(self) -> Floats:
        weights: Floats = np.exp(self._log - self._log.max())
        weights /= weights.sum()
        return weights


def _predict_splice(tally: Tally, prior: float) -> Floats:
    recovery = _RECOVERY[:, None, None]
    cures, does_not = prior * tally.likelihood(_SPLICE_RATE), (1 - prior) * tally.likelihood(recovery)
    chances: Floats = (cures * _SPLICE_RATE + does_not * recovery) / (cures + does_not)
    return chances

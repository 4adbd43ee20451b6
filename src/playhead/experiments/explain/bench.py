"""Where an explanation gets its evidence: by scoring stored answers, and by making new ones."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from playhead.errors import PlayheadError
from playhead.evaluators import Definition, applies, evaluation_of, quick_score
from playhead.experiments.backoff import RetryPolicy
from playhead.experiments.explain.rates import GradedAnswer
from playhead.experiments.explain.yardstick import PassCriteria
from playhead.experiments.lab import Trial, TrialRunner
from playhead.experiments.sample import verdict
from playhead.gateway import Call
from playhead.ingest.store import Store
from playhead.record import Score
from playhead.text import short_id
from playhead.wire.reading import ParsedCall

_MOST_JUDGED = 8
"""How many stored answers of one group are judged anew. Each takes calls that a trial could have had."""
_MOST_UNSCORED = 8


class Unscorable(PlayheadError):
    """An evaluator keeps giving no score, so more trials would tell nothing."""


class Grader:
    def __init__(self, store: Store, lab: TrialRunner, finding_id: str, max_calls: int) -> None:
        self.store, self.lab = store, lab
        self.reading = functools.cache(store.reading)
        self._patience = RetryPolicy(lab)
        self._key = f"explain:{finding_id}"
        self._max_calls = max_calls
        self._scores: dict[tuple[str, str], Score] = {}
        self._unscored_in_a_row = 0

    @property
    def calls_left(self) -> int:
        return self._max_calls - self.lab.allowance.spent.calls

    async def trial(self, call: Call, yardstick: PassCriteria, like: ParsedCall) -> Trial:
        """A fresh answer. Outages are waited out, so any error in it is the request's own."""
        call = replace(call, origin=replace(call.origin, replay_key=self._key))
        return await self._patience.trial(call, yardstick.for_trials, like=like)

    def mark_of(self, trial: Trial) -> GradedAnswer | None:
        """None where an evaluator could not tell. Raises Unscorable if that goes on."""
        record = trial.reading.record
        passed = verdict(record, trial.evaluation) if record.outcome != "ok" or trial.evaluation.scores else None
        self._unscored_in_a_row = self._unscored_in_a_row + 1 if passed is None else 0
        if self._unscored_in_a_row >= _MOST_UNSCORED:
            names = ", ".join(each.name for each in trial.evaluation.scores if each.passed is None) or "the evaluators"
            raise Unscorable(
                f"{_MOST_UNSCORED} answers in a row got no score from {names}. "
                f"`playhead replay {short_id(record.id)}`, with the same checks, shows why."
            )
        return None if passed is None else GradedAnswer(record.id, passed)

    async def passes(self, id: str, yardstick: PassCriteria) -> bool | None:
        """Whether a stored answer passes. None where no evaluator applies to it, or one could not tell."""
        reading = self.reading(id)
        scores = [await self.score(reading, definition) for definition in _applying(yardstick, reading)]
        return verdict(reading.record, evaluation_of(scores)) if scores or reading.record.outcome != "ok" else None

    async def marks(self, ids: Sequence[str], yardstick: PassCriteria, *, free: bool = False) -> list[GradedAnswer]:
        """How stored answers fare, in order. Of those a judge has yet to see, it takes a few; if `free`, none."""
        unjudged = [id for id in ids if self._needs_judge(id, yardstick)]
        left_out = set(unjudged) - set(spread(unjudged, 0 if free else min(_MOST_JUDGED, self._max_calls // 10)))
        chosen = [id for id in ids if id not in left_out]
        results = await self.lab.together(self.passes(id, yardstick) for id in chosen)
        return [GradedAnswer(id, passed) for id, passed in zip(chosen, results, strict=True) if passed is not None]

    async def score(self, reading: ParsedCall, definition: Definition) -> Score:
        """One evaluator's score of a stored answer to which it applies."""
        if known := self._known(reading, definition):
            return known
        if not definition.slow:
            return quick_score(definition, reading)
        (score,) = (await self.lab.score(reading, [definition])).scores
        self._scores[reading.record.id, definition.version] = score
        return score

    def _known(self, reading: ParsedCall, definition: Definition) -> Score | None:
        scores = (score for score in reading.record.evaluation.scores if score.passed is not None)
        stored = next((score for score in scores if score.version == definition.version), None)
        return stored or self._scores.get((reading.record.id, definition.version))

    def _needs_judge(self, id: str, yardstick: PassCriteria) -> bool:
        reading = self.reading(id)
        return any(each.type == "judge" and not self._known(reading, each) for each in _applying(yardstick, reading))


def spread(ids: Sequence[str], most: int) -> Sequence[str]:
    """At most so many, evenly spaced."""
    return ids if len(ids) <= most else [ids[place * len(ids) // most] for place in range(most)]


def _applying(yardstick: PassCriteria, reading: ParsedCall) -> list[Definition]:
    return [definition for definition in yardstick.definitions if applies(definition, reading, sampled=False)]

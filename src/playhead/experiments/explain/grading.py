"""What an answer must do to pass, and grading stored and fresh answers by it."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from playhead.conversation import Answer
from playhead.errors import PlayheadError
from playhead.evaluators import Definition, applies, definitions_of, evaluation_of, quick_score
from playhead.experiments.comparison import verdict
from playhead.experiments.cost import TrialSpec
from playhead.experiments.explain.rates import GradedAnswer
from playhead.experiments.explain.results import Cause
from playhead.experiments.runner import Trial, TrialRunner
from playhead.gateway import Call
from playhead.record import Score
from playhead.settings import Settings
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store
from playhead.text import short_id
from playhead.wire.parse import ParsedCall


class PassCriteria(NamedTuple):
    """Evaluators that all apply to the record under study. An answer must pass every one."""

    definitions: tuple[Definition, ...]

    @property
    def names(self) -> str:
        return ", ".join(definition.name for definition in self.definitions)

    @property
    def versions(self) -> frozenset[str]:
        return frozenset(definition.version for definition in self.definitions)

    @property
    def measures_quality(self) -> bool:
        return any(definition.measures_quality for definition in self.definitions)

    @property
    def for_trials(self) -> tuple[Definition, ...]:
        """Without `where`, which a trial might not match just because it goes to another model."""
        return tuple(replace(definition, where="") for definition in self.definitions)

    def without_unknown(self, scores: Sequence[Score]) -> "PassCriteria":
        """Where a record fails one evaluator, the others that could not score it are left out.

        They are not what went wrong, and while they give no score no trial could pass.
        """
        unknown = {each.name for each in scores if each.passed is None and not each.is_pending}
        rest = PassCriteria(tuple(each for each in self.definitions if each.name not in unknown))
        failed = {each.name for each in scores if each.passed is False}
        return rest if any(each.name in failed for each in rest.definitions) else self


def yardstick_of(definitions: Iterable[Definition], subject: ParsedCall) -> PassCriteria:
    """Those of the evaluators that score this record, or would have if it had an answer."""
    if subject.record.outcome != "ok" or not subject.answer.understood:
        subject = subject._replace(record=replace(subject.record, outcome="ok"), answer=Answer())
    if source := subject.record.source:
        subject = subject._replace(record=replace(subject.record, source=replace(source, lacks=())))
    return PassCriteria(tuple(each for each in definitions if applies(each, subject, sampled=False)))


def default_yardstick(settings: Settings) -> PassCriteria:
    """Tells only whether there is a whole answer."""
    return PassCriteria(definitions_of(replace(settings, evaluators=None)))


def is_defective(subject: ParsedCall, settings: Settings) -> bool:
    """Whether the record has no whole answer."""
    scores = (quick_score(definition, subject) for definition in default_yardstick(settings).definitions)
    return subject.record.outcome != "ok" or any(score.passed is False for score in scores)


_MOST_JUDGED = 8
"""How many stored answers of one group are judged anew. Each takes calls that a trial could have had."""
_MOST_UNSCORED = 8


class Unscorable(PlayheadError):
    """An evaluator keeps giving no score, so more trials would tell nothing."""


class Grader:
    def __init__(self, store: Store, runner: TrialRunner, finding_id: str, max_calls: int) -> None:
        self.store, self.runner = store, runner
        self.reading = functools.cache(store.reading)
        self._key = f"explain:{finding_id}"
        self._max_calls = max_calls
        self._scores: dict[tuple[str, str], Score] = {}
        self._unscored_in_a_row = 0

    @property
    def calls_left(self) -> int:
        return self._max_calls - self.runner.limit.spent.calls

    async def trial(self, call: Call, yardstick: PassCriteria, like: ParsedCall) -> Trial:
        """A fresh answer. Outages are waited out, so any error in it is the request's own."""
        call = replace(call, origin=replace(call.origin, replay_key=self._key))
        return await self.runner.trial(TrialSpec(call, yardstick.for_trials, like))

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
        results = await self.runner.gather(self.passes(id, yardstick) for id in chosen)
        return [GradedAnswer(id, passed) for id, passed in zip(chosen, results, strict=True) if passed is not None]

    async def score(self, reading: ParsedCall, definition: Definition) -> Score:
        """One evaluator's score of a stored answer to which it applies."""
        if known := self._known(reading, definition):
            return known
        if not definition.slow:
            return quick_score(definition, reading)
        (score,) = (await self.runner.score(reading, [definition])).scores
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


_REAL_SHARE = 0.2
_FEWEST_FLIPS = 3


class Regrading(NamedTuple):
    """A change of evaluators, and the same answers as they fare `before` and `after` it."""

    cause: Cause
    yardstick: PassCriteria
    """The old evaluators, as far as they can still be run."""
    before: list[GradedAnswer]
    after: list[GradedAnswer]
    matters: bool


async def regrade(
    grader: Grader, subject: ParsedCall, today: PassCriteria, siblings: Sequence[str], against: str | None
) -> Regrading | None:
    """None where the evaluators are as they were. `siblings` are oldest first."""
    snapshots = Snapshots(grader.store.settings.store_path)

    def in_force(id: str) -> PassCriteria:
        snapshot = snapshots.get(name := grader.store.exchange(id).snapshot or "")
        yardstick = yardstick_of(snapshot.evaluators if snapshot else (), subject)
        allowed = all(snapshots.may_run(name, each, grader.store.settings) for each in yardstick.definitions)
        return yardstick if allowed else PassCriteria(())

    record = subject.record
    old, new = in_force(record.id), today
    if against:
        old, new = map(in_force, sorted([record.id, against], key=lambda id: grader.reading(id).record.created_at))
    elif old.versions == new.versions and await grader.passes(record.id, today) is False:
        earlier = (id for id in reversed(siblings) if grader.reading(id).record.created_at < record.created_at)
        old = next((each for each in map(in_force, earlier) if each.versions != new.versions), old)
    # Whoever had only the defaults, and adds an evaluator, is defining "good" and not changing it.
    if not (old.measures_quality and new.measures_quality):
        return None
    if old.versions == new.versions:
        return None if against else await _rewritten_function(grader, record.id, today, siblings)
    after = await _marks(grader, record.id, siblings, new)
    before = await _marks(grader, record.id, [mark.id for mark in after if mark.id != record.id], old)
    return _compared(_difference(old, new), old, before, after, record.id)


async def _marks(grader: Grader, subject: str, siblings: Sequence[str], yardstick: PassCriteria) -> list[GradedAnswer]:
    passed = await grader.passes(subject, yardstick)
    return [*await grader.marks(siblings, yardstick), *([] if passed is None else [GradedAnswer(subject, passed)])]


async def _rewritten_function(
    grader: Grader, subject: str, today: PassCriteria, siblings: Sequence[str]
) -> Regrading | None:
    """No snapshot holds a Python evaluator's code, so only the scores that it gave show that it was another."""
    for definition in (each for each in today.definitions if each.type == "python"):
        after, before = await _marks(grader, subject, siblings, PassCriteria((definition,))), []
        for reading in (grader.reading(mark.id) for mark in after):
            for score in reading.record.evaluation.scores:
                if score.name != definition.name or score.passed is None:
                    continue
                if score.version != (await grader.score(reading, definition)).version:
                    before.append(GradedAnswer(reading.record.id, score.passed))
        if before:
            return _compared(f'the code of the evaluator "{definition.name}" changed', today, before, after, subject)
    return None


def _compared(
    detail: str, old: PassCriteria, before: list[GradedAnswer], after: list[GradedAnswer], subject: str
) -> Regrading:
    both = {mark.id for mark in before} & {mark.id for mark in after}
    before, after = ([mark for mark in marks if mark.id in both] for marks in (before, after))
    flipped = {mark.id for mark in set(before) - set(after)}
    matters = subject in flipped or len(flipped) >= max(_FEWEST_FLIPS, _REAL_SHARE * len(both))
    return Regrading(Cause(kind="evaluator", detail=detail), old, before, after, matters)


def _difference(old: PassCriteria, new: PassCriteria) -> str:
    gone = [each.name for each in old.definitions if each.version not in new.versions]
    come = [each.name for each in new.definitions if each.version not in old.versions]
    fates = dict.fromkeys(gone, "was removed") | {name: "changed" if name in gone else "was added" for name in come}
    return " and ".join(f'the evaluator "{name}" {fate}' for name, fate in fates.items())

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

_MOST_JUDGED = 8
"""How many stored answers of one group are judged anew. Each takes calls that a trial could have had."""
_MOST_UNSCORED = 8
_REAL_SHARE = 0.2
_FEWEST_FLIPS = 3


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
        """The evaluators without their `where`, which a trial might fail to match only because of its model."""
        return tuple(replace(definition, where="") for definition in self.definitions)

    def without_unknown(self, scores: Sequence[Score]) -> "PassCriteria":
        """Leave out the evaluators that could not score a record, if it failed another one.

        They are not what went wrong, and while they give no score no trial could pass.
        """
        unknown = {each.name for each in scores if each.passed is None and not each.is_pending}
        rest = PassCriteria(tuple(each for each in self.definitions if each.name not in unknown))
        failed = {each.name for each in scores if each.passed is False}
        return rest if any(each.name in failed for each in rest.definitions) else self


def select_criteria(definitions: Iterable[Definition], subject: ParsedCall) -> PassCriteria:
    """Those of the evaluators that score this record, or would have if it had an answer."""
    if subject.record.outcome != "ok" or not subject.answer.understood:
        subject = subject._replace(record=replace(subject.record, outcome="ok"), answer=Answer())
    if source := subject.record.source:
        subject = subject._replace(record=replace(subject.record, source=replace(source, lacks=())))
    return PassCriteria(tuple(each for each in definitions if applies(each, subject, sampled=False)))


def default_criteria(settings: Settings) -> PassCriteria:
    """The default evaluators, which only check that there is a whole answer."""
    return PassCriteria(definitions_of(replace(settings, evaluators=None)))


def is_defective(subject: ParsedCall, settings: Settings) -> bool:
    """Whether the record has no whole answer."""
    scores = (quick_score(definition, subject) for definition in default_criteria(settings).definitions)
    return subject.record.outcome != "ok" or any(score.passed is False for score in scores)


class Unscorable(PlayheadError):
    """An evaluator keeps giving no score, so more trials would tell nothing."""


class Grader:
    """Grades stored answers and new trials, paying for each judge's score only once."""

    def __init__(self, store: Store, runner: TrialRunner, finding_id: str, max_calls: int) -> None:
        self.store, self.runner = store, runner
        self.load = functools.cache(store.reading)
        self._key = f"explain:{finding_id}"
        self._max_calls = max_calls
        self._scores: dict[tuple[str, str], Score] = {}
        self._unscored_in_a_row = 0

    @property
    def calls_left(self) -> int:
        return self._max_calls - self.runner.limit.spent.calls

    async def trial(self, call: Call, criteria: PassCriteria, like: ParsedCall) -> Trial:
        """Get a new answer. Outages are retried, so any error in it is the request's own."""
        call = replace(call, origin=replace(call.origin, replay_key=self._key))
        return await self.runner.trial(TrialSpec(call, criteria.for_trials, like))

    def grade_trial(self, trial: Trial) -> GradedAnswer | None:
        """Grade a trial, or give None if an evaluator could not. Raises `Unscorable` if that keeps happening."""
        record = trial.parsed.record
        passed = verdict(record, trial.evaluation) if record.outcome != "ok" or trial.evaluation.scores else None
        self._unscored_in_a_row = self._unscored_in_a_row + 1 if passed is None else 0
        if self._unscored_in_a_row >= _MOST_UNSCORED:
            names = ", ".join(each.name for each in trial.evaluation.scores if each.passed is None) or "the evaluators"
            raise Unscorable(
                f"{_MOST_UNSCORED} answers in a row got no score from {names}. "
                f"`playhead replay {short_id(record.id)}`, with the same checks, shows why."
            )
        return None if passed is None else GradedAnswer(record.id, passed)

    async def passes(self, id: str, criteria: PassCriteria) -> bool | None:
        """Whether a stored answer passes. None where no evaluator applies to it, or one could not tell."""
        parsed = self.load(id)
        scores = [await self.score(parsed, definition) for definition in _applicable(criteria, parsed)]
        return verdict(parsed.record, evaluation_of(scores)) if scores or parsed.record.outcome != "ok" else None

    async def grade_stored(
        self, ids: Sequence[str], criteria: PassCriteria, *, free: bool = False
    ) -> list[GradedAnswer]:
        """Grade stored answers, in order. Only a few are sent to a judge, and with `free` none are."""
        unjudged = [id for id in ids if self._needs_judge(id, criteria)]
        left_out = set(unjudged) - set(spread(unjudged, 0 if free else min(_MOST_JUDGED, self._max_calls // 10)))
        chosen = [id for id in ids if id not in left_out]
        results = await self.runner.gather(self.passes(id, criteria) for id in chosen)
        return [GradedAnswer(id, passed) for id, passed in zip(chosen, results, strict=True) if passed is not None]

    async def score(self, parsed: ParsedCall, definition: Definition) -> Score:
        """One evaluator's score of a stored answer to which it applies."""
        if known := self._known(parsed, definition):
            return known
        if not definition.reads_history:
            return quick_score(definition, parsed)
        (score,) = (await self.runner.score(parsed, [definition])).scores
        self._scores[parsed.record.id, definition.version] = score
        return score

    def _known(self, parsed: ParsedCall, definition: Definition) -> Score | None:
        scores = (score for score in parsed.record.evaluation.scores if score.passed is not None)
        stored = next((score for score in scores if score.version == definition.version), None)
        return stored or self._scores.get((parsed.record.id, definition.version))

    def _needs_judge(self, id: str, criteria: PassCriteria) -> bool:
        parsed = self.load(id)
        return any(each.type == "judge" and not self._known(parsed, each) for each in _applicable(criteria, parsed))


def spread(ids: Sequence[str], most: int) -> Sequence[str]:
    """Choose at most `most` of the ids, evenly spaced."""
    return ids if len(ids) <= most else [ids[place * len(ids) // most] for place in range(most)]


def _applicable(criteria: PassCriteria, parsed: ParsedCall) -> list[Definition]:
    return [definition for definition in criteria.definitions if applies(definition, parsed, sampled=False)]


class Regrading(NamedTuple):
    """A change of evaluators, and the same answers as they fare `before` and `after` it."""

    cause: Cause
    criteria: PassCriteria
    """The old evaluators, as far as they can still be run."""
    before: list[GradedAnswer]
    after: list[GradedAnswer]
    matters: bool


async def regrade(
    grader: Grader, subject: ParsedCall, today: PassCriteria, siblings: Sequence[str], against: str | None
) -> Regrading | None:
    """Grade the same answers by the old and the new evaluators, if those changed. `siblings` are oldest first."""
    snapshots = Snapshots(grader.store.settings.store_path)

    def in_force(id: str) -> PassCriteria:
        snapshot = snapshots.get(name := grader.store.exchange(id).snapshot or "")
        criteria = select_criteria(snapshot.evaluators if snapshot else (), subject)
        allowed = all(snapshots.may_run(name, each, grader.store.settings) for each in criteria.definitions)
        return criteria if allowed else PassCriteria(())

    record = subject.record
    old, new = in_force(record.id), today
    if against:
        old, new = map(in_force, sorted([record.id, against], key=lambda id: grader.load(id).record.created_at))
    elif old.versions == new.versions and await grader.passes(record.id, today) is False:
        earlier = (id for id in reversed(siblings) if grader.load(id).record.created_at < record.created_at)
        old = next((each for each in map(in_force, earlier) if each.versions != new.versions), old)
    # Whoever had only the defaults, and adds an evaluator, is defining "good" and not changing it.
    if not (old.measures_quality and new.measures_quality):
        return None
    if old.versions == new.versions:
        return None if against else await _rewritten_function(grader, record.id, today, siblings)
    after = await _grade_with_subject(grader, record.id, siblings, new)
    before = await _grade_with_subject(grader, record.id, [grade.id for grade in after if grade.id != record.id], old)
    return _compare_grades(_difference(old, new), old, before, after, record.id)


async def _grade_with_subject(
    grader: Grader, subject: str, siblings: Sequence[str], criteria: PassCriteria
) -> list[GradedAnswer]:
    passed = await grader.passes(subject, criteria)
    return [
        *await grader.grade_stored(siblings, criteria),
        *([] if passed is None else [GradedAnswer(subject, passed)]),
    ]


async def _rewritten_function(
    grader: Grader, subject: str, today: PassCriteria, siblings: Sequence[str]
) -> Regrading | None:
    """Detect a change to a Python evaluator's code from its stored scores, since no snapshot holds the code."""
    for definition in (each for each in today.definitions if each.type == "python"):
        after, before = await _grade_with_subject(grader, subject, siblings, PassCriteria((definition,))), []
        for parsed in (grader.load(grade.id) for grade in after):
            for score in parsed.record.evaluation.scores:
                if score.name != definition.name or score.passed is None:
                    continue
                if score.version != (await grader.score(parsed, definition)).version:
                    before.append(GradedAnswer(parsed.record.id, score.passed))
        if before:
            return _compare_grades(
                f'the code of the evaluator "{definition.name}" changed', today, before, after, subject
            )
    return None


def _compare_grades(
    detail: str, old: PassCriteria, before: list[GradedAnswer], after: list[GradedAnswer], subject: str
) -> Regrading:
    both = {grade.id for grade in before} & {grade.id for grade in after}
    before, after = ([grade for grade in grades if grade.id in both] for grades in (before, after))
    flipped = {grade.id for grade in set(before) - set(after)}
    matters = subject in flipped or len(flipped) >= max(_FEWEST_FLIPS, _REAL_SHARE * len(both))
    return Regrading(Cause(kind="evaluator", detail=detail), old, before, after, matters)


def _difference(old: PassCriteria, new: PassCriteria) -> str:
    gone = [each.name for each in old.definitions if each.version not in new.versions]
    come = [each.name for each in new.definitions if each.version not in old.versions]
    fates = dict.fromkeys(gone, "was removed") | {name: "changed" if name in gone else "was added" for name in come}
    return " and ".join(f'the evaluator "{name}" {fate}' for name, fate in fates.items())

"""Whether a change of evaluators is a cause. Scoring the same stored answers both ways settles it."""

from collections.abc import Sequence
from typing import NamedTuple

from playhead.experiments.explain.bench import Grader
from playhead.experiments.explain.rates import GradedAnswer
from playhead.experiments.explain.results import Cause
from playhead.experiments.explain.yardstick import PassCriteria, yardstick_of
from playhead.ingest.snapshots import Snapshots
from playhead.wire.reading import ParsedCall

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
    bench: Grader, subject: ParsedCall, today: PassCriteria, siblings: Sequence[str], against: str | None
) -> Regrading | None:
    """None where the evaluators are as they were. `siblings` are oldest first."""
    snapshots = Snapshots(bench.store.settings.store_path)

    def in_force(id: str) -> PassCriteria:
        snapshot = snapshots.get(name := bench.store.exchange(id).snapshot or "")
        yardstick = yardstick_of(snapshot.evaluators if snapshot else (), subject)
        allowed = all(snapshots.may_run(name, each, bench.store.settings) for each in yardstick.definitions)
        return yardstick if allowed else PassCriteria(())

    record = subject.record
    old, new = in_force(record.id), today
    if against:
        old, new = map(in_force, sorted([record.id, against], key=lambda id: bench.reading(id).record.created_at))
    elif old.versions == new.versions and await bench.passes(record.id, today) is False:
        earlier = (id for id in reversed(siblings) if bench.reading(id).record.created_at < record.created_at)
        old = next((each for each in map(in_force, earlier) if each.versions != new.versions), old)
    # Whoever had only the defaults, and adds an evaluator, is defining "good" and not changing it.
    if not (old.measures_quality and new.measures_quality):
        return None
    if old.versions == new.versions:
        return None if against else await _rewritten_function(bench, record.id, today, siblings)
    after = await _marks(bench, record.id, siblings, new)
    before = await _marks(bench, record.id, [mark.id for mark in after if mark.id != record.id], old)
    return _compared(_difference(old, new), old, before, after, record.id)


async def _marks(bench: Grader, subject: str, siblings: Sequence[str], yardstick: PassCriteria) -> list[GradedAnswer]:
    passed = await bench.passes(subject, yardstick)
    return [*await bench.marks(siblings, yardstick), *([] if passed is None else [GradedAnswer(subject, passed)])]


async def _rewritten_function(
    bench: Grader, subject: str, today: PassCriteria, siblings: Sequence[str]
) -> Regrading | None:
    """No snapshot holds a Python evaluator's code, so only the scores that it gave show that it was another."""
    for definition in (each for each in today.definitions if each.type == "python"):
        after, before = await _marks(bench, subject, siblings, PassCriteria((definition,))), []
        for reading in (bench.reading(mark.id) for mark in after):
            for score in reading.record.evaluation.scores:
                if score.name != definition.name or score.passed is None:
                    continue
                if score.version != (await bench.score(reading, definition)).version:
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

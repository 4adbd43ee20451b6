"""What an answer must do to pass."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from playhead.conversation import Answer
from playhead.evaluators import Definition, applies, definitions_of, quick_score
from playhead.record import Score
from playhead.settings import Settings
from playhead.wire.reading import ParsedCall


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
        unknown = {each.name for each in scores if each.passed is None and each.reason != "pending"}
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

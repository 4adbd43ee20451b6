"""Making scores, and their mean."""

from collections.abc import Iterable

from playhead.evaluators.definition import Definition
from playhead.record import Evaluation, Score
from playhead.wire.documents import clean

_LONGEST_REASON = 300

Finding = tuple[bool | None, str]
"""Whether an answer meets a rule (None if that cannot be told), and what was found either way."""


def graded(definition: Definition, value: float, reason: str | None) -> Score:
    """The score for a value from 0 to 1, after `negate` and `threshold`."""
    passed = (value >= definition.threshold) != definition.negate
    score = round(1 - value, 6) if definition.negate else value
    return Score(name=definition.name, version=definition.version, score=score, passed=passed, reason=_brief(reason))


def is_passing(definition: Definition, score: float) -> bool:
    """Whether a score that `graded` gave is a pass."""
    value = round(1 - score, 6) if definition.negate else score
    return (value >= definition.threshold) != definition.negate


def unknown(definition: Definition, reason: str) -> Score:
    """The score of an evaluator that could not tell."""
    return Score(name=definition.name, version=definition.version, reason=_brief(reason))


def evaluation_of(scores: Iterable[Score]) -> Evaluation:
    """The scores with their mean, which is unknown while any of them is."""
    scores = tuple(scores)
    known = [each.score for each in scores if each.score is not None]
    is_complete = known and len(known) == len(scores)
    return Evaluation(reliability_score=sum(known) / len(known) if is_complete else None, scores=scores)


def _brief(reason: str | None) -> str | None:
    if not reason:
        return None
    line = clean(" ".join(reason[: 2 * _LONGEST_REASON].split()))
    return line if len(line) <= _LONGEST_REASON else f"{line[: _LONGEST_REASON - 1]}…"

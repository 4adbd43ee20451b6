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


def unknown(definition: Definition, reason: str) -> Score:
    """The score of an evaluator that could not tell."""
    return Score(name=definition.name, version=definition.version, reason=_brief(reason))


def evaluation_of(scores: Iterable[Score]) -> Evaluation:
    """The scores with the mean of those that are known."""
    scores = tuple(scores)
    known = [each.score for each in scores if each.score is not None]
    return Evaluation(reliability_score=sum(known) / len(known) if known else None, scores=scores)


def _brief(reason: str | None) -> str | None:
    if not reason:
        return None
    line = clean(" ".join(reason[: 2 * _LONGEST_REASON].split()))
    return line if len(line) <= _LONGEST_REASON else f"{line[: _LONGEST_REASON - 1]}…"

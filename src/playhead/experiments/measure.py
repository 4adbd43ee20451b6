"""Measure how one answer differs from another."""

import statistics

import msgspec
from rapidfuzz.distance import Levenshtein, Postfix, Prefix

from playhead.experiments.hints import hints
from playhead.experiments.results import Comparison
from playhead.experiments.sample import ComparedRecord
from playhead.experiments.values import json_changes
from playhead.record import Execution, Record, Score

MAX_LEVENSHTEIN_CHARACTERS = 100_000
"""Past this, in what two texts do not share at their start and end, the distance is unknown."""

DEGRADING_DROP = 0.1
"""A mean fall of more than this in the scores that compare is a degradation."""


def measure(old: ComparedRecord, new: ComparedRecord, *, similarity: float | None = None) -> Comparison:
    """How the second answer differs from the first."""
    before, after = old.record, new.record
    both_answered = old.text is not None and new.text is not None
    same_content = (old.text, old.wordless) == (new.text, new.wordless)
    is_comparable = old.has_answer and new.has_answer and not (old.text is None and new.text is None)
    same_provider = before.execution.provider == after.execution.provider
    comparison = Comparison(
        content_exact_match=same_content if is_comparable else None,
        content_length_delta=None if old.text is None or new.text is None else len(new.text) - len(old.text),
        levenshtein_distance=_distance(old.text, new.text),
        semantic_similarity_score=similarity,
        same_tool_calls=not json_changes(old.tool_calls, new.tool_calls) if both_answered else None,
        same_provider=same_provider,
        same_model=_same_model(before.execution, after.execution),
        path_changed=not same_provider or before.execution.resolved_model != after.execution.resolved_model,
        original_reliability_score=before.evaluation.reliability_score,
        replayed_reliability_score=after.evaluation.reliability_score,
        score_deltas=_score_deltas(before, after),
        flagged_as_degraded=_is_degraded(old, new),
        cost_delta_usd=None if before.cost.usd is None or after.cost.usd is None else after.cost.usd - before.cost.usd,
        latency_delta_ms=_delta(before.timing.latency_ms, after.timing.latency_ms),
        hints=(),
    )
    return msgspec.structs.replace(comparison, hints=hints(old, new, comparison))


def _distance(old: str | None, new: str | None) -> int | None:
    if old is None or new is None:
        return None
    start = Prefix.similarity(old, new)
    shared = start + Postfix.similarity(old[start:], new[start:])
    if max(len(old), len(new)) - shared > MAX_LEVENSHTEIN_CHARACTERS:
        return None
    return Levenshtein.distance(old, new)


def _same_model(old: Execution, new: Execution) -> bool | None:
    if old.served_model and new.served_model:
        return old.served_model == new.served_model
    return old.resolved_model == new.resolved_model if old.resolved_model and new.resolved_model else None


def _score_deltas(old: Record, new: Record) -> dict[str, float | None]:
    """Unknown for an evaluator that changed between the two, whose scores do not compare."""
    before, after = _scores(old), _scores(new)
    deltas: dict[str, float | None] = dict.fromkeys(name for name, _ in before | after)
    return deltas | {key[0]: _delta(before[key].score, after[key].score) for key in before.keys() & after.keys()}


def _is_degraded(old: ComparedRecord, new: ComparedRecord) -> bool:
    if old.ok and (not new.ok or (new.defect and old.has_answer and not old.defect)):
        return True
    before, after = _scores(old.record), _scores(new.record)
    if any(before[key].passed and after[key].passed is False for key in before.keys() & after.keys()):
        return True
    deltas = [delta for delta in _score_deltas(old.record, new.record).values() if delta is not None]
    return bool(deltas) and round(statistics.fmean(deltas), 6) < -DEGRADING_DROP


def _scores(record: Record) -> dict[tuple[str, str], Score]:
    return {(score.name, score.version): score for score in record.evaluation.scores}


def _delta(old: float | None, new: float | None) -> float | None:
    return None if old is None or new is None else round(new - old, 6)

"""From scored replays to the result that `replay` gives."""

import statistics
from collections.abc import Iterable, Iterator
from decimal import Decimal

from msgspec.structs import replace

from playhead.experiments.allowance import Spend
from playhead.experiments.measure import measure
from playhead.experiments.plan import hazards_of
from playhead.experiments.receipt import ReplayKeyState
from playhead.experiments.results import Replay, ReplayResult, ReplaySummary
from playhead.experiments.sample import ComparedRecord, verdict
from playhead.ingest.store import Store
from playhead.record import Evaluation


def replay_result(
    store: Store,
    original: ComparedRecord,
    samples: list[ComparedRecord],
    receipt: ReplayKeyState,
    *,
    checked: bool,
    sent: int,
    calls: int,
    spent: Spend,
    stopped: str | None,
) -> ReplayResult:
    """Compare each sample with the original, by the receipt's scores. `checked` if those come from `--check`."""
    rescored, *samples = (
        sample.scored(receipt.evaluations.get(sample.record.id, Evaluation()))
        for sample in (original, *sorted(samples, key=lambda sample: (sample.record.created_at, sample.record.id)))
    )
    first = samples[0].record
    cautions = [hazard.reason for hazard in hazards_of(first.api, store.request(first.id))]
    if not checked:
        cautions += _changed_evaluators(original.record.evaluation, rescored.record.evaluation)
    replays = []
    for sample in samples:
        record = sample.record
        comparison = measure(rescored, sample, similarity=receipt.similarity[record.id])
        comparison = replace(comparison, hints=(*comparison.hints, *cautions))
        passed = verdict(record, record.evaluation) if record.id in receipt.evaluations else None
        if passed and checked and not record.evaluation.scores:
            passed = None
            comparison = replace(comparison, hints=(*comparison.hints, "No check applies to this answer."))
        replays.append(Replay(record.id, comparison, record.evaluation.scores, passed))

    comparisons = [replay.comparison for replay in replays]
    answered = [sample for sample in samples if sample.ok]
    costs = [sample.record.cost.usd for sample in samples if sample.ok or sample.record.cost.usd is not None]
    summary = ReplaySummary(
        replays=len(samples),
        sent=sent,
        calls=calls,
        passed=sum(replay.passed is True for replay in replays),
        failed=sum(replay.passed is False for replay in replays),
        exact_matches=sum(comparison.same_answer for comparison in comparisons),
        distinct_answers=len({sample.answer_key for sample in answered}),
        errors=len(samples) - len(answered),
        degraded=sum(comparison.flagged_as_degraded for comparison in comparisons),
        mean_similarity=_mean(comparison.semantic_similarity_score for comparison in comparisons),
        no_similarity_reason=receipt.no_similarity_reason,
        mean_latency_ms=_mean(sample.record.timing.latency_ms for sample in answered),
        cost_usd=sum(filter(None, costs), Decimal(0)) if costs and None not in costs else None,
        total_cost_usd=spent.usd,
        stopped=stopped,
    )
    return ReplayResult(original.record.id, tuple(replays), summary, rescored.record.evaluation.scores)


def _changed_evaluators(stored: Evaluation, today: Evaluation) -> Iterator[str]:
    versions = {score.name: score.version for score in stored.scores}
    for score in today.scores:
        if versions.get(score.name, score.version) != score.version:
            yield f"The evaluator {score.name} changed since the original was recorded. Today's scored both answers."


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.fmean(known), 4) if known else None

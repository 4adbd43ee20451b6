"""Price and score a call as of its own time: by the snapshot that it names, never by today's settings."""

import logging
from typing import NamedTuple

from msgspec.structs import replace

from playhead.evaluators import applies, evaluation_of, quick_score
from playhead.evaluators.scores import unknown
from playhead.exchange import Exchange
from playhead.ingest.snapshots import Snapshot, Snapshots
from playhead.pricing import price_call
from playhead.record import Cost, Record, Score
from playhead.wire.reading import Reading

log = logging.getLogger("playhead")


class Appraisal(NamedTuple):
    """`awaited` are those of the record's scores that are pending."""

    record: Record
    awaited: tuple[Score, ...] = ()


def appraise(
    exchange: Exchange,
    reading: Reading,
    snapshots: Snapshots,
    before: Record | None = None,
    *,
    slow_scores: bool = True,
    pinned: Cost | None = None,
) -> Appraisal:
    """The record with its cost and quick scores. Given the record as it was `before`, it keeps that price row."""
    record = reading.record
    if exchange.snapshot is None or exchange.metadata:
        return Appraisal(record)
    if (snapshot := snapshots.get(exchange.snapshot)) is None:
        if before:
            record = replace(record, usage=before.usage, cost=before.cost, evaluation=before.evaluation)
        advice = "Restore the store's snapshots folder, or upgrade Playhead, and run `playhead reindex`."
        return Appraisal(_noted(record, f"The snapshot of this call's prices and evaluators cannot be read. {advice}"))
    record = _priced(snapshot, exchange, reading, before.cost if before else pinned)
    try:
        # Slow scores are queued once, when a call is first indexed.
        queue = slow_scores and before is None and record.kind == "call"
        return _scored(snapshot, reading._replace(record=record), queue=queue)
    except Exception as error:
        return Appraisal(_failed(record, "score", error))


def _priced(snapshot: Snapshot, exchange: Exchange, reading: Reading, pinned: Cost | None) -> Record:
    try:
        usage, cost = price_call(snapshot.prices, exchange, reading, pinned=pinned)
    except Exception as error:
        return _failed(replace(reading.record, cost=pinned or Cost()), "price", error)
    return replace(reading.record, usage=usage, cost=cost)


def _scored(snapshot: Snapshot, reading: Reading, *, queue: bool) -> Appraisal:
    scores, awaited = [], []
    for definition in snapshot.evaluators:
        if not applies(definition, reading):
            continue
        if not definition.slow:
            scores.append(quick_score(definition, reading))
        elif queue:
            awaited.append(unknown(definition, "pending"))
    return Appraisal(replace(reading.record, evaluation=evaluation_of(scores + awaited)), tuple(awaited))


def _failed(record: Record, verb: str, error: Exception) -> Record:
    log.warning("Playhead could not %s record %s (%s).", verb, record.id, type(error).__name__)
    advice = "Run `playhead reindex` after an upgrade."
    return _noted(record, f"Playhead could not {verb} this call ({type(error).__name__}). {advice}")


def _noted(record: Record, note: str) -> Record:
    return replace(record, notes=(*record.notes, note))

"""Price and score a call as of its own time: by the snapshot that it names, never by today's settings."""

import logging

from msgspec import Struct
from msgspec.structs import replace

from playhead.evaluators import evaluation_of, quick_score
from playhead.evaluators.scope import applying
from playhead.evaluators.scores import unknown
from playhead.exchange import Exchange
from playhead.ingest.snapshots import Snapshots
from playhead.pricing import price_call
from playhead.record import Cost, Record, Score
from playhead.wire.reading import ParsedCall

log = logging.getLogger("playhead")


class PricedAndScored(Struct, frozen=True):
    """`awaited` are those of the record's scores that are pending."""

    record: Record
    awaited: tuple[Score, ...] = ()


def priced(
    exchange: Exchange, reading: ParsedCall, snapshots: Snapshots, before: Record | None, pinned: Cost | None
) -> ParsedCall:
    """The reading with its cost. Given the record as it was `before`, it keeps that price row."""
    conversation, answer, record = reading
    if exchange.snapshot is None or exchange.metadata:
        return reading
    if (snapshot := snapshots.get(exchange.snapshot)) is None:
        if before:
            record = replace(record, usage=before.usage, cost=before.cost, evaluation=before.evaluation)
        advice = "Restore the store's snapshots folder, or upgrade Playhead, and run `playhead reindex`."
        note = f"The snapshot of this call's prices and evaluators cannot be read. {advice}"
        return ParsedCall(conversation, answer, _noted(record, note))
    pinned = before.cost if before else pinned
    try:
        usage, cost = price_call(snapshot.prices, exchange, reading, pinned=pinned)
    except Exception as error:
        return ParsedCall(conversation, answer, _failed(replace(record, cost=pinned or Cost()), "price", error))
    return ParsedCall(conversation, answer, replace(record, usage=usage, cost=cost))


def scored(exchange: Exchange, reading: ParsedCall, snapshots: Snapshots, slow_scores: bool) -> PricedAndScored:
    """The record with its quick scores, and with `slow_scores` those that it awaits."""
    record = reading.record
    if exchange.snapshot is None or exchange.metadata or (snapshot := snapshots.get(exchange.snapshot)) is None:
        return PricedAndScored(record)
    scores, awaited = [], []
    try:
        for definition in applying(snapshot.evaluators, reading):
            if not definition.slow:
                scores.append(quick_score(definition, reading))
            elif slow_scores and record.kind == "call":
                awaited.append(unknown(definition, "pending"))
        return PricedAndScored(replace(record, evaluation=evaluation_of(scores + awaited)), tuple(awaited))
    except Exception as error:
        return PricedAndScored(_failed(record, "score", error))


def _failed(record: Record, verb: str, error: Exception) -> Record:
    log.warning("Playhead could not %s record %s (%s).", verb, record.id, type(error).__name__)
    advice = "Run `playhead reindex` after an upgrade."
    return _noted(record, f"Playhead could not {verb} this call ({type(error).__name__}). {advice}")


def _noted(record: Record, note: str) -> Record:
    return replace(record, notes=(*record.notes, note))

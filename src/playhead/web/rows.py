"""A record as one line of a list, small whatever the record holds."""

from datetime import datetime
from decimal import Decimal

import msgspec

from playhead.record import Kind, Outcome, Record
from playhead.store.records import is_estimated
from playhead.text import clipped

_LONGEST = 200
_MAX_TAGS = 10


class RecordRow(msgspec.Struct, frozen=True, kw_only=True):
    """What a list shows of a record. Long text is cut short."""

    id: str
    created_at: datetime
    kind: Kind
    outcome: Outcome
    status: int | None
    model: str
    scenario: str
    prompt: str | None
    """A registry prompt, as `name@version`."""
    question: str
    answer: str
    error: str
    latency_ms: float | None
    cost_usd: Decimal | None
    estimated: bool
    """Whether the cost rests on estimated token counts."""
    score: float | None
    tags: list[str]
    session: str | None


def row_of(record: Record) -> RecordRow:
    route, prompt = record.execution, record.prompt
    return RecordRow(
        id=record.id,
        created_at=record.created_at,
        kind=record.kind,
        outcome=record.outcome,
        status=record.status,
        model=clipped(route.resolved_model or route.served_model or route.requested_model or "", _LONGEST),
        scenario=clipped(record.scenario, _LONGEST),
        prompt=prompt.name and "@".join(filter(None, (prompt.name, prompt.version))),
        question=record.preview.question,
        answer=record.preview.answer,
        error=clipped(record.error_message or record.error_code or "", _LONGEST),
        latency_ms=record.timing.latency_ms,
        cost_usd=record.cost.usd,
        estimated=is_estimated(record),
        score=record.evaluation.reliability_score,
        tags=[clipped(tag, _LONGEST) for tag in record.tags[:_MAX_TAGS]],
        session=record.session,
    )

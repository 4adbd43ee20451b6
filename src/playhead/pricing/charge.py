"""From usage and a price to an exact amount."""

import time
from datetime import datetime
from decimal import Context, Decimal
from functools import lru_cache

from msgspec.structs import replace

from playhead.encoding import plain
from playhead.exchange import Exchange
from playhead.pricing.book import PriceBook, PriceQuery
from playhead.pricing.counts import PART_OF, service_tier, tokens_by_kind, uses_by_kind
from playhead.pricing.estimate import completed_usage
from playhead.record import Cost, PriceRow, Usage
from playhead.wire.provenance import ANSWER, PROMPT, REQUEST_BODY, lacks
from playhead.wire.reading import ParsedCall

# Wide enough that nothing is rounded, whatever the program has done to its own context.
_EXACT = Context(prec=400)
_decimal = lru_cache(maxsize=1024)(Decimal)


def price_call(
    book: PriceBook, exchange: Exchange, reading: ParsedCall, *, pinned: Cost | None = None
) -> tuple[Usage, Cost]:
    """A call's usage, completed by estimates, and its cost. An earlier cost, `pinned`, keeps its row and dates."""
    conversation, answer, record = reading
    terms = pinned if pinned and pinned.pricing_snapshot_id else None
    if not _was_served(reading):
        return record.usage, Cost(pricing_snapshot_id=terms.pricing_snapshot_id if terms else book.id)
    usage, given = completed_usage(conversation, answer), answer.usage
    # Text that was not kept cannot be measured.
    if given.input_tokens is None and lacks(exchange.source, PROMPT, REQUEST_BODY):
        usage = replace(usage, input_tokens=None)
    if given.output_tokens is None and lacks(exchange.source, ANSWER):
        usage = replace(usage, output_tokens=None)
    if terms is None:
        models, minute = (answer.model, conversation.model), exchange.started_us // 60_000_000
        purchase = PriceQuery(exchange.provider, exchange.base_url, models, minute, service_tier(answer))
        terms = book.terms_for(purchase, usage.input_tokens or 0)
    if terms.price_row is None or (usage.estimated and None in (usage.input_tokens, usage.output_tokens)):
        return usage, terms
    return usage, replace(terms, usd=_amount(terms.price_row, tokens_by_kind(usage, answer), uses_by_kind(answer)))


def quote(
    book: PriceBook, provider: str, model: str, input_tokens: int, output_tokens: int, *, at: datetime | None = None
) -> Decimal | None:
    """What a call of this size would cost with nothing cached, or None if its price is unknown."""
    minute = int(at.timestamp() if at else time.time()) // 60
    row = book.terms_for(PriceQuery(provider, book.account(provider).address, (model,), minute), input_tokens).price_row
    return _amount(row, {"input": input_tokens, "output": output_tokens}, {"request": 1}) if row else None


def _was_served(reading: ParsedCall) -> bool:
    """Whether a model is known to have worked on the call."""
    _, answer, record = reading
    if record.status is None or not 200 <= record.status < 300:
        return False
    if answer.parts or answer.usage.input_tokens is not None:
        return True
    return answer.understood and record.outcome != "error" and answer.finish_reason not in ("queued", "in_progress")


def _amount(row: PriceRow, tokens: dict[str, int], uses: dict[str, int]) -> Decimal | None:
    rates, millionths = row.rates, _decimal("0")
    for kind, count in tokens.items():
        if count:
            while kind not in rates:
                if kind not in PART_OF:
                    return None
                kind = PART_OF[kind]
            millionths = _EXACT.fma(_decimal(rates[kind]), count, millionths)
    for kind, count in uses.items():
        if count and kind in rates:
            millionths = _EXACT.fma(_decimal(rates[kind]), count * 1000, millionths)
        elif count and kind != "request":  # Few models have a fee for each request, but no hosted search is free.
            return None
    return Decimal(plain(_EXACT.multiply(millionths, _decimal(row.multiplier)).scaleb(-6, _EXACT)))

"""The traits of a call: a few times, counts and short digests, by which a span about it is known without its text."""

import re
from hashlib import blake2b

from msgspec.structs import replace

from playhead.exchange import Exchange, Traits, blank_exchange, stable_id
from playhead.record import Record
from playhead.wire import APIS
from playhead.wire.parse import read_exchange

SPAN_FORMATS = ("otlp", "langfuse")
SKEW_US = 10_000_000
"""How far the application's clock may be from the gateway's."""
ISSUER = re.compile(r"([A-Za-z]+[-_])?")
"""How a response's id begins. A framework may put an id of its own, which begins another way, in its place."""

_OPENING = 24
"""How many characters of a text are compared, since a tracer may cut it short."""


def is_span(exchange: Exchange) -> bool:
    return exchange.source is not None and exchange.source.format in SPAN_FORMATS


def make_traits_exchange(exchange: Exchange, *, has_record: bool) -> Exchange:
    """Make an empty exchange that carries a withheld call's traits. `has_record` says that its metadata is kept."""
    _, answer, record = read_exchange(exchange)
    traits = read_traits(exchange, record, answer.id, has_record=has_record)
    return replace(blank_exchange(exchange.api, exchange.id), withheld=traits)


def read_traits(
    exchange: Exchange, record: Record, response_id: str | None = None, *, has_record: bool = False
) -> Traits:
    labels, usage = exchange.labels, record.usage
    texts = record.preview.opening or record.preview.question, record.preview.answer
    question, answer = ("".join(text.split()).rstrip("….") for text in texts)
    ids = set(filter(None, (response_id, record.request_id)))
    # A call that was reported with no duration may have been reported some time after it.
    slack = SKEW_US if exchange.latency_us is None and not is_span(exchange) else 0
    return Traits(
        id=exchange.id,
        start=exchange.started_us - slack,
        end=exchange.started_us + (exchange.latency_us or slack),
        under=labels.parent_span_id and stable_id("span", labels.trace_id, labels.parent_span_id),
        trace=digest_trace(labels.trace_id),
        response_ids=frozenset(map(digest_provider_id, ids)),
        issuers=frozenset(_digest(f"{ISSUER.findall(id)[0]}:", 2) for id in ids),
        user=_digest(record.user, 1),
        question=_digest(question[:_OPENING], 2),
        answer=_digest(answer[:_OPENING], 2),
        whole=_digest(question + answer, 2),
        input_tokens=None if usage.estimated else usage.input_tokens and min(abs(usage.input_tokens), 2**53),
        output_tokens=None if usage.estimated else usage.output_tokens and min(abs(usage.output_tokens), 2**53),
        embeds=APIS[exchange.api].is_embedding,
        is_span=is_span(exchange),
        has_record=has_record,
    )


def digest_provider_id(id: str) -> bytes:
    return _digest(id, 8)


def digest_trace(trace: str | None) -> bytes:
    return _digest(trace, 8)


def _digest(text: str | None, size: int) -> bytes:
    """Hash a text. A small `size` tells calls of one moment apart, and is too short to reveal the text."""
    return blake2b(text.encode(errors="replace"), digest_size=size).digest() if text else b""

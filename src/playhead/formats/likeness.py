"""Whether a span and a record tell of one call."""

from collections.abc import Callable
from enum import IntEnum
from functools import cached_property

from playhead.conversation import Answer
from playhead.exchange import Exchange, stable_id
from playhead.ingest.traits import ISSUER, is_span
from playhead.record import Record

_ROUNDING_US = 2_000
_CLOSE_US = 250_000


class CallTraits(IntEnum):
    NONE = 0
    ALIKE = 1
    """They overlap and agree, as a second call just like the first could."""
    PROVEN = 2


class CallVersion:
    """One account of a call. `exchange` needs no bodies, and `read` is called only if times and ids do not decide."""

    def __init__(self, exchange: Exchange, read: Callable[[], tuple[Record, Answer]]) -> None:
        self.id, self.is_span, self._read = exchange.id, is_span(exchange), read
        self.start, self.end = exchange.started_us, exchange.started_us + (exchange.latency_us or 0)
        self.trace, self.parent = exchange.labels.trace_id, exchange.labels.parent_span_id
        self.embeds = exchange.api == "openai-embeddings"
        self.under = self.parent and stable_id("span", self.trace, self.parent)
        """The id that a record of its parent span would have."""

    @cached_property
    def _reading(self) -> tuple[Record, Answer]:
        return self._read()

    @property
    def record(self) -> Record:
        return self._reading[0]

    @property
    def response_id(self) -> str | None:
        return self.record.request_id if self.record.capture == "metadata" and self.is_span else self._reading[1].id

    @cached_property
    def said(self) -> str:
        answer = self._reading[1]
        return "".join(answer.text.split()) or " ".join([call.name for call in answer.as_response().tool_calls])

    def overlaps(self, other: "CallVersion") -> bool:
        return self.start <= other.end and other.start <= self.end

    def nests_with(self, other: "CallVersion") -> bool:
        """Whether one of two spans may be inside the other. Two with one parent are side by side."""
        if self.trace != other.trace or self.parent == other.parent:
            return False
        inner, outer = sorted((self, other), key=lambda it: it.end - it.start)
        return outer.start - _ROUNDING_US <= inner.start and inner.end <= outer.end + _ROUNDING_US


def likeness(span: CallVersion, other: CallVersion) -> CallTraits:
    if span.embeds != other.embeds:
        return CallTraits.NONE
    if other.under == span.id or span.under == other.id:
        return CallTraits.PROVEN
    if other.is_span and (not span.overlaps(other) or (span.parent and span.parent == other.parent)):
        return CallTraits.NONE
    if span.response_id and span.response_id in (other.response_id, other.record.request_id):
        # Some local servers repeat their ids.
        if not _texts_differ(span, other) or (span.overlaps(other) and not _answers_differ(span, other)):
            return CallTraits.PROVEN
        return CallTraits.NONE
    if not (span.nests_with(other) if other.is_span else span.overlaps(other) and other.trace in (None, span.trace)):
        return CallTraits.NONE
    if _ids_differ(span.response_id, other.response_id) or _texts_differ(span, other):
        return CallTraits.NONE
    return CallTraits.ALIKE if _agree(span, other) else CallTraits.NONE


def _ids_differ(one: str | None, other: str | None) -> bool:
    return bool(one and other) and ISSUER.findall(one or "")[0] == ISSUER.findall(other or "")[0]


def _texts_differ(span: CallVersion, other: CallVersion) -> bool:
    """A tracer may have cut either text short, or kept none."""
    one, another = (it.record.preview.question.rstrip("….") for it in (span, other))
    return not (one.startswith(another) or another.startswith(one)) or _answers_differ(span, other)


def _answers_differ(span: CallVersion, other: CallVersion) -> bool:
    one, another = span.said.rstrip("…."), other.said.rstrip("….")
    return not (one.startswith(another) or another.startswith(one))


def _agree(span: CallVersion, other: CallVersion) -> bool:
    ours, theirs = span.record, other.record
    if {ours.outcome, theirs.outcome} == {"ok", "error"}:
        return False
    if span.said and span.said == other.said and ours.prompt.hash == theirs.prompt.hash:
        return True
    counted, usage = ours.usage, theirs.usage
    if not counted.estimated and not usage.estimated:
        # Some tracers leave cached tokens out of the input.
        uncached = (usage.input_tokens or 0) - (usage.cache_read_tokens or 0) - (usage.cache_write_tokens or 0)
        return counted.input_tokens in (usage.input_tokens, uncached) and counted.output_tokens == usage.output_tokens
    if (span.said and span.said == other.said) or ours.prompt.hash == theirs.prompt.hash:
        return True
    # As for a failure, or a stream with no usage of which one side kept no text.
    execution = theirs.execution
    same_model = ours.execution.requested_model in (execution.requested_model, execution.resolved_model)
    return same_model and abs(span.end - other.end) < _CLOSE_US

"""Find the imported spans that describe a call which already has a record."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import TypeVar

from playhead.conversation import Answer
from playhead.db import exchanges, records
from playhead.db.database import Connection
from playhead.db.records import CallRow
from playhead.errors import RecordNotFound
from playhead.exchange import Exchange, stable_id
from playhead.record import Record
from playhead.store.store import Store
from playhead.store.traits import ISSUER, SKEW_US, is_span
from playhead.store.withheld import merge_periods
from playhead.wire import APIS
from playhead.wire.parse import read_exchange

_ROUNDING_US = 2_000
_CLOSE_US = 250_000

_NEIGHBOURS = 16
"""How many records on each side of a span's start are compared with it, of each kind that may match."""
_T = TypeVar("_T")


class MatchLevel(IntEnum):
    """How sure it is that two descriptions are of one call."""

    NONE = 0
    ALIKE = 1
    """They overlap and agree, as a second call just like the first could."""
    PROVEN = 2


class CallVersion:
    """One description of a call. `exchange` needs no bodies, and `read` runs only if times and ids do not decide."""

    def __init__(self, exchange: Exchange, read: Callable[[Exchange], tuple[Record, Answer]]) -> None:
        self.id, self.is_span, self._read = exchange.id, is_span(exchange), partial(read, exchange)
        self.start, self.end = exchange.started_us, exchange.started_us + (exchange.latency_us or 0)
        self.trace, self.parent = exchange.labels.trace_id, exchange.labels.parent_span_id
        self.embeds = APIS[exchange.api].is_embedding
        self.parent_record_id = self.parent and stable_id("span", self.trace, self.parent)

    @cached_property
    def _parsed(self) -> tuple[Record, Answer]:
        return self._read()

    @property
    def record(self) -> Record:
        return self._parsed[0]

    @property
    def response_id(self) -> str | None:
        return self.record.request_id if self.record.capture == "metadata" and self.is_span else self._parsed[1].id

    @cached_property
    def answer_text(self) -> str:
        answer = self._parsed[1]
        return "".join(answer.text.split()) or " ".join([call.name for call in answer.as_response().tool_calls])

    def overlaps(self, other: "CallVersion") -> bool:
        return self.start <= other.end and other.start <= self.end

    def nests_with(self, other: "CallVersion") -> bool:
        """Whether one of two spans may be inside the other. Two with one parent are side by side."""
        if self.trace != other.trace or self.parent == other.parent:
            return False
        inner, outer = sorted((self, other), key=lambda it: it.end - it.start)
        return outer.start - _ROUNDING_US <= inner.start and inner.end <= outer.end + _ROUNDING_US


class Duplicates:
    """Finds the duplicates in one import. To keep the work linear, new spans are compared only within a trace."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_seq: int | None = None

    def find_recorded(self, batch: Iterable[Exchange]) -> dict[str, str]:
        """Map the id of each span whose call already has a record to the id of that record."""
        spans = {exchange.id: exchange for exchange in batch if is_span(exchange)}
        if not spans:
            return {}
        self._store.catch_up()
        if not self._store.database.exists():
            self._last_seq = 0
            return _match_nested([CallVersion(span, _read) for span in spans.values()])
        with self._store.database.reading() as connection:
            if self._last_seq is None:
                self._last_seq = records.read_last_number(connection)
            stored = exchanges.find_stored_ids(connection, spans)
            new = [CallVersion(span, _read) for span in spans.values() if span.id not in stored]
            found = _match(_find_pairs(connection, new, self._last_seq))
        return found | _match_nested([span for span in new if span.id not in found])


def _compare(span: CallVersion, other: CallVersion) -> MatchLevel:
    if span.embeds != other.embeds:
        return MatchLevel.NONE
    if other.parent_record_id == span.id or span.parent_record_id == other.id:
        return MatchLevel.PROVEN
    if other.is_span and (not span.overlaps(other) or (span.parent and span.parent == other.parent)):
        return MatchLevel.NONE
    if span.response_id and span.response_id in (other.response_id, other.record.request_id):
        # Some local servers repeat their ids.
        if not _texts_differ(span, other) or (
            span.overlaps(other) and not _differ(span.answer_text, other.answer_text)
        ):
            return MatchLevel.PROVEN
        return MatchLevel.NONE
    if not (span.nests_with(other) if other.is_span else span.overlaps(other) and other.trace in (None, span.trace)):
        return MatchLevel.NONE
    # Two ids from the same issuer would have been equal.
    issuers = [ISSUER.findall(id)[0] for id in (span.response_id, other.response_id) if id]
    if (len(issuers) == 2 and issuers[0] == issuers[1]) or _texts_differ(span, other):
        return MatchLevel.NONE
    return MatchLevel.ALIKE if _details_agree(span, other) else MatchLevel.NONE


def _texts_differ(span: CallVersion, other: CallVersion) -> bool:
    questions = [each.record.preview.opening or each.record.preview.question for each in (span, other)]
    return _differ(*questions) or _differ(span.answer_text, other.answer_text)


def _differ(one: str, other: str) -> bool:
    """Whether two texts differ, allowing that a tracer may have cut either short or kept none."""
    one, other = one.rstrip("…."), other.rstrip("….")
    return not (one.startswith(other) or other.startswith(one))


def _details_agree(span: CallVersion, other: CallVersion) -> bool:
    ours, theirs = span.record, other.record
    if {ours.outcome, theirs.outcome} == {"ok", "error"}:
        return False
    if span.answer_text and span.answer_text == other.answer_text and ours.prompt.hash == theirs.prompt.hash:
        return True
    counted, usage = ours.usage, theirs.usage
    if not counted.estimated and not usage.estimated:
        # Some tracers leave cached tokens out of the input.
        uncached = (usage.input_tokens or 0) - (usage.cache_read_tokens or 0) - (usage.cache_write_tokens or 0)
        return counted.input_tokens in (usage.input_tokens, uncached) and counted.output_tokens == usage.output_tokens
    if (span.answer_text and span.answer_text == other.answer_text) or ours.prompt.hash == theirs.prompt.hash:
        return True
    # As for a failure, or a stream with no usage of which one side kept no text.
    execution = theirs.execution
    same_model = ours.execution.requested_model in (execution.requested_model, execution.resolved_model)
    return same_model and abs(span.end - other.end) < _CLOSE_US


def _find_pairs(
    connection: Connection, spans: list[CallVersion], last_seq: int
) -> Iterator[tuple[CallVersion, CallVersion]]:
    """Each span with the few stored calls that may be its own."""
    earlier = sorted(_find_rows(connection, spans, last_seq))
    by_trace = _group((span.trace, span) for span in spans if span.trace)
    added = sorted(row for trace, own in by_trace.items() for row in _find_rows(connection, own, last_seq, trace))
    if not earlier and not added:
        return
    lists = _group((key, row) for row in earlier for key in ("all", ("tokens", row.output_tokens)))
    lists |= _group((("trace", row.trace), row) for row in sorted(earlier + added) if row.trace)
    near: dict[str, set[int]] = {}
    counts = set()
    for span in spans:
        count = span.record.usage.output_tokens if earlier else None
        counts.add(count)
        keys = ("all", ("tokens", count), ("trace", span.trace))
        near[span.id] = {row.seq for key in keys for row in _select_nearby(lists.get(key, []), span)}
    # Among many calls at once the nearest may be the wrong ones, so these are also looked up by their ids.
    likely = {row.seq for row in earlier if row.output_tokens in counts}
    loaded = exchanges.load_envelopes(connection, list(likely.union(*near.values())))
    known = {seq: CallVersion(each, partial(_read_stored, connection, seq)) for seq, each in loaded.items()}
    seen = [known[seq] for seq in likely & known.keys() if not known[seq].is_span]
    by_id = _group((key, call) for call in seen for key in (call.parent_record_id, call.response_id) if key)
    for span in spans:
        named = by_id.get(span.id, [])[:1] + by_id.get(span.response_id if by_id else None, [])[:_NEIGHBOURS]
        yield from ((span, other) for other in {*named, *[known[seq] for seq in near[span.id] & known.keys()]})


def _find_rows(
    connection: Connection, spans: list[CallVersion], last_seq: int, trace: Hashable = None
) -> Iterator[CallRow]:
    """The calls that began during the spans or near them, with one query for each stretch of time."""
    for start, end in merge_periods((span.start, span.end) for span in spans):
        yield from records.find_calls_between(connection, start, end, last_seq, trace)


def _select_nearby(rows: Sequence[CallRow], span: CallVersion) -> Sequence[CallRow]:
    middle = bisect_left(rows, span.start, key=lambda row: row.created)
    near = rows[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS]
    return [row for row in near if span.start - SKEW_US <= row.created <= span.end + SKEW_US]


def _match(pairs: Iterable[tuple[CallVersion, CallVersion]]) -> dict[str, str]:
    """Pair spans with records, best first. A record that is only alike takes one span, and any nested with it."""
    ranked = [
        (-degree, abs(span.start - other.start) + abs(span.end - other.end), span, other)
        for span, other in pairs
        if (degree := _compare(span, other))
    ]
    found: dict[str, str] = {}
    taken: dict[str, CallVersion] = {}
    for rank, _, span, other in sorted(ranked, key=lambda match: match[:2]):
        if span.id not in found:
            first = taken.setdefault(other.id, span)
            if first is span or -rank == MatchLevel.PROVEN or span.nests_with(first):
                found[span.id] = other.id
    return found


def _match_nested(spans: list[CallVersion]) -> dict[str, str]:
    """Match spans with each other. The duplicate is the outer span, which may come from another file."""
    pairs = []
    for trace in _group((span.trace, span) for span in spans if span.trace).values():
        trace.sort(key=lambda span: (span.start, -span.end))
        for place, outer in enumerate(trace, 1):
            pairs += [(outer, inner) for inner in trace[place : place + _NEIGHBOURS] if outer.nests_with(inner)]
    return _match(pairs)


def _group(pairs: Iterable[tuple[Hashable, _T]]) -> dict[Hashable, list[_T]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _read(exchange: Exchange) -> tuple[Record, Answer]:
    _, answer, record = read_exchange(exchange)
    return record, answer


def _read_stored(connection: Connection, seq: int, envelope: Exchange) -> tuple[Record, Answer]:
    """Read a stored call without its request, which may be long. The summary says enough about that."""
    try:
        record = records.read_summary(connection, seq)
        response = exchanges.load(connection, seq, with_request=False).response
    except (RecordNotFound, exchanges.Damaged):
        return _read(envelope)
    if envelope.status is None or not response:
        return record, Answer(understood=False)
    return record, APIS[envelope.api].read_response(response, envelope.status)

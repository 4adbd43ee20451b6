"""Make one record for each call, however many nested spans describe it."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from playhead.exchange import Exchange
from playhead.formats.entries import Entry, FoundCall, Skipped, convert_entry
from playhead.formats.spans.calls import find_labels, read_span_fields, rebuild_from_span
from playhead.formats.spans.conventions import read_ai_sdk_schema
from playhead.formats.spans.span import Kind, Logs, Span, get_count, get_word, merge_fields, read_kind
from playhead.formats.spans.tools import is_tool, read_tool
from playhead.settings import Settings
from playhead.wire.json_values import Object

_HELD = 5_000
"""How many spans may wait for the rest of their trace."""
_REMEMBERED = 50_000
_DEPTH = 200
_CALLS: tuple[Kind, ...] = ("generation", "embedding")

_Reply = tuple[int | None, int | None]
"""The hash of a reply's id, and its count of tokens."""


class Enclosing:
    """The latest spans known to be around a call. They end after it, so they may come in a later batch."""

    def __init__(self) -> None:
        self._inside: OrderedDict[tuple[int, Kind], _Reply] = OrderedDict()

    def add(self, trace_id: str, span_id: str, kind: Kind, reply: _Reply) -> None:
        key = hash((trace_id, span_id)), kind
        self._inside[key] = reply if self._inside.get(key, reply) == reply else (None, None)
        if len(self._inside) > _REMEMBERED:
            self._inside.popitem(last=False)

    def get_inner_reply(self, span: Span, kind: Kind) -> _Reply | None:
        return self._inside.get((hash((span.trace_id, span.id)), kind))

    def repeats(self, span: Span, kind: Kind) -> bool:
        """Whether a span describes the same call as one inside it. It does unless both id and length differ."""
        inner = self.get_inner_reply(span, kind)
        if inner is None:
            return False
        return any(a is None or b is None or a == b for a, b in zip(inner, _summarize_reply(span), strict=True))


def _summarize_reply(span: Span) -> _Reply:
    reply_id = get_word(span.attributes, "gen_ai.response.id")
    return hash(reply_id) if reply_id else None, get_count(span.attributes, "gen_ai.usage.output_tokens")


def find_calls(
    batches: Iterable[Iterable[Span | Skipped]],
    file: str,
    format: str,
    settings: Settings,
    enclosing: Enclosing | None = None,
    logs: Logs | None = None,
) -> Iterator[FoundCall | Skipped]:
    """Find the model calls, tools and retrievers among spans. Others are reported only if there is nothing else.

    `logs` may fill up as the batches are read. Each span takes its own out of it.
    """
    enclosing = enclosing or Enclosing()
    nothing = True
    for trace in _group_by_trace(batches):
        if logs and not isinstance(trace, Skipped):
            trace |= {id: _add_logs(span, logs) for id, span in trace.items()}
        for item in [trace] if isinstance(trace, Skipped) else _Trace(trace, enclosing).find_calls(format, settings):
            nothing = False
            yield item
    if logs:
        reason = f"the logs of {len(logs)} of its calls have no span near them: export logs and spans to one file"
        yield Skipped(file, None, reason)
    elif nothing:
        yield Skipped(file, None, "none of its spans is a call to a model", fault=False)


def _add_logs(span: Span, logs: Logs) -> Span:
    events = logs.pop((span.trace_id, span.id), [])
    own = {name for name, _ in span.events}  # Some instrumentations send each event both ways.
    return span._replace(events=(*span.events, *[event for event in events if event[0] not in own]))


def _group_by_trace(batches: Iterable[Iterable[Span | Skipped]]) -> Iterator[dict[str, Span] | Skipped]:
    waiting: OrderedDict[str, dict[str, Span]] = OrderedDict()
    held = 0
    for batch in batches:
        while held > _HELD and len(waiting) > 1:
            _, oldest = waiting.popitem(last=False)
            held -= len(oldest)
            yield oldest
        for span in batch:
            if isinstance(span, Skipped):
                yield span
                continue
            trace = waiting.setdefault(span.trace_id, {})
            waiting.move_to_end(span.trace_id)
            held += span.id not in trace
            trace[span.id] = span
    yield from waiting.values()


class _Trace:
    def __init__(self, spans: dict[str, Span], enclosing: Enclosing) -> None:
        self.spans = spans
        self.enclosing = enclosing
        self.kinds = {span.id: read_kind(span.attributes) for span in spans.values()}
        self.labels = {span.id: find_labels(span.attributes) for span in spans.values()}
        self.answers: defaultdict[str, int] = defaultdict(int)
        """How many answered calls each span is around."""

    def find_calls(self, format: str, settings: Settings) -> Iterator[FoundCall | Skipped]:
        for span in self.spans.values():
            self._mark_around(span)
        innermost = [
            span
            for span in self.spans.values()
            if (kind := self.kinds[span.id]) in _CALLS and not self.enclosing.repeats(span, kind)
        ]
        for span in innermost:
            for outer in self._list_enclosing(span):
                self.answers[outer.id] += span.error is None and self.kinds[span.id] == self.kinds[outer.id]
        for span in sorted(innermost, key=lambda span: span.started_us or 0):
            yield convert_entry(span.entry, partial(self._rebuild, span, format, settings))
        for span in self.spans.values():
            if self.kinds[span.id] not in _CALLS and is_tool(span.attributes):
                yield convert_entry(span.entry, partial(self._read_tool, span))

    def _read_tool(self, span: Span, _: Entry) -> Exchange:
        return read_tool(span, self._inherit_labels(span))

    def _mark_around(self, span: Span) -> None:
        own = self.kinds[span.id]
        for kind in _CALLS:
            reply = _summarize_reply(span) if own == kind else self.enclosing.get_inner_reply(span, kind)
            if reply and own != "step":
                for inner in (span, *self._list_enclosing(span)):
                    if inner.parent_id and inner.parent_id != span.id:
                        self.enclosing.add(span.trace_id, inner.parent_id, kind, reply)

    def _list_ancestors(self, span: Span) -> Iterator[Span]:
        while span.parent_id in self.spans and span.parent_id != span.id:
            span = self.spans[span.parent_id]
            yield span

    def _list_enclosing(self, span: Span) -> Iterator[Span]:
        """The ancestors that may be about the same call."""
        for outer in islice(self._list_ancestors(span), _DEPTH):
            if self.kinds[outer.id] == "step":
                return
            yield outer

    def _rebuild(self, span: Span, format: str, settings: Settings, _: Entry) -> Exchange:
        own, kind = read_span_fields(span), self.kinds[span.id]
        outers = [
            read_span_fields(outer)
            for outer in self._list_enclosing(span)
            if self.kinds[outer.id] == kind and self.enclosing.repeats(outer, kind) and self.answers[outer.id] <= 1
        ]
        if own.error:  # An answer further out is that of another try.
            no_answer: Object = dict.fromkeys(("parts", "served_model", "response_id", "finish_reason", "usage"))
            outers = [outer._replace(**no_answer) for outer in outers]
        # What goes wrong further out, such as parsing the answer, is not the call's failure.
        schemas = [read_ai_sdk_schema(each.attributes) for each in (span, *islice(self._list_enclosing(span), 1))]
        fields = merge_fields(own, *outers, *schemas)._replace(error=own.error, status=own.status)
        return rebuild_from_span(span, fields, self._inherit_labels(span), format, settings)

    def _inherit_labels(self, span: Span) -> Object:
        labels: Object = self.labels[span.id]
        for outer in islice(self._list_ancestors(span), _DEPTH):
            labels = self.labels[outer.id] | labels
        return find_labels(span.resource) | labels

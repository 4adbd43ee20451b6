"""One record for each call, however many nested spans tell of it."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from playhead.exchange import Exchange
from playhead.formats.entries import Entry, Found, Skipped, attempt
from playhead.formats.spans.account import merged
from playhead.formats.spans.calls import account_of, exchange_of, labels_in
from playhead.formats.spans.kinds import Kind, kind_of
from playhead.formats.spans.span import Span
from playhead.settings import Settings
from playhead.wire.documents import Object

_HELD = 5_000
"""How many spans may wait for the rest of their trace."""
_REMEMBERED = 50_000
_DEPTH = 200
_CALLS: tuple[Kind, ...] = ("generation", "embedding")


class Enclosing:
    """The latest spans known to be around a call. They end after it, so they may come in a later batch."""

    def __init__(self) -> None:
        self._spans: OrderedDict[tuple[int, Kind], None] = OrderedDict()

    def add(self, trace_id: str, span_id: str | None, kind: Kind) -> None:
        if span_id:
            self._spans[hash((trace_id, span_id)), kind] = None
            if len(self._spans) > _REMEMBERED:
                self._spans.popitem(last=False)

    def has(self, span: Span, kind: Kind) -> bool:
        return (hash((span.trace_id, span.id)), kind) in self._spans


def calls_among(
    spans: Iterable[Span | Skipped], file: str, format: str, settings: Settings, enclosing: Enclosing | None = None
) -> Iterator[Found | Skipped]:
    """Spans about anything else are passed over, and mentioned only if there is nothing but them."""
    enclosing = enclosing or Enclosing()
    nothing = True
    for trace in _traces(spans):
        for item in [trace] if isinstance(trace, Skipped) else _Trace(trace, enclosing).calls(format, settings):
            nothing = False
            yield item
    if nothing:
        yield Skipped(file, None, "none of its spans is a call to a model", fault=False)


def _traces(spans: Iterable[Span | Skipped]) -> Iterator[dict[str, Span] | Skipped]:
    waiting: OrderedDict[str, dict[str, Span]] = OrderedDict()
    held = 0
    for span in spans:
        if isinstance(span, Skipped):
            yield span
            continue
        trace = waiting.setdefault(span.trace_id, {})
        waiting.move_to_end(span.trace_id)
        held += span.id not in trace
        trace[span.id] = span
        while held > _HELD and len(waiting) > 1:
            _, oldest = waiting.popitem(last=False)
            held -= len(oldest)
            yield oldest
    yield from waiting.values()


class _Trace:
    def __init__(self, spans: dict[str, Span], enclosing: Enclosing) -> None:
        self.spans = spans
        self.enclosing = enclosing
        self.kinds = {span.id: kind_of(span.attributes) for span in spans.values()}
        self.labels = {span.id: labels_in(span.attributes) for span in spans.values()}
        self.inside: defaultdict[str, int] = defaultdict(int)
        """How many calls each span is around."""

    def calls(self, format: str, settings: Settings) -> Iterator[Found | Skipped]:
        for span in self.spans.values():
            self._mark_around(span)
        innermost = [
            span
            for span in self.spans.values()
            if (kind := self.kinds[span.id]) in _CALLS and not self.enclosing.has(span, kind)
        ]
        for span in innermost:
            for outer in self._around(span):
                self.inside[outer.id] += 1
        for span in sorted(innermost, key=lambda span: span.started_us or 0):
            yield attempt(span.entry, partial(self._exchange, span, format, settings))

    def _mark_around(self, span: Span) -> None:
        own = self.kinds[span.id]
        for kind in _CALLS:
            if own == kind or (own == "other" and self.enclosing.has(span, kind)):
                for inner in (span, *self._around(span)):
                    if inner.parent_id != span.id:
                        self.enclosing.add(span.trace_id, inner.parent_id, kind)

    def _ancestors(self, span: Span) -> Iterator[Span]:
        while span.parent_id in self.spans and span.parent_id != span.id:
            span = self.spans[span.parent_id]
            yield span

    def _around(self, span: Span) -> Iterator[Span]:
        """The ancestors that may be about the same call."""
        for outer in islice(self._ancestors(span), _DEPTH):
            if self.kinds[outer.id] == "step":
                return
            yield outer

    def _exchange(self, span: Span, format: str, settings: Settings, _: Entry) -> Exchange:
        own = account_of(span)
        same = [it for it in self._around(span) if self.kinds[it.id] == self.kinds[span.id] and self.inside[it.id] == 1]
        # What goes wrong further out, such as parsing the answer, is not the call's failure.
        account = merged(own, *map(account_of, same))._replace(error=own.error, status=own.status)
        labels: Object = self.labels[span.id]
        for outer in islice(self._ancestors(span), _DEPTH):
            labels = self.labels[outer.id] | labels
        return exchange_of(span, account, labels_in(span.resource) | labels, format, settings)

"""The spans of tools that a filter names by what they themselves hold, which no call may repeat."""

from msgspec.structs import replace

from playhead.db import delete, records, spans
from playhead.db.database import Connection
from playhead.exchange import blank_exchange
from playhead.maintenance.erasure_scope import ErasureScope
from playhead.spans import ToolSpan
from playhead.store.forget_filters import fits_threads
from playhead.wire import DEFAULT_API
from playhead.wire.json_values import find_leaves, parse
from playhead.wire.parse import read_exchange


def find_matching_spans(connection: Connection, scope: ErasureScope) -> list[str]:
    """The ids of the spans that have the filter's words, and whose own labels or whose call meet the rest of it."""
    rest, found = scope.per_record.caseless(), []
    by_labels = not scope.threads and all(term.field in ("user", "session") and not term.negated for term in rest.terms)
    for span, labels in spans.scan(connection) if by_labels or scope.phrases else ():
        text = _extract_text(span) if scope.phrases else ""
        if not all(phrase.is_in(text) for phrase in scope.phrases):
            continue
        own = replace(blank_exchange(DEFAULT_API.name), labels=labels)
        candidates = [read_exchange(own).record] if by_labels else []
        if scope.phrases and span.record and fits_threads(span.record, scope.threads):
            seqs = [each.seq for each in delete.load_targets(connection, "id", [span.record])]
            candidates += [record for _, record in records.read_undamaged(connection, seqs)]
        if any(rest.matches(record, text) for record in candidates):
            found.append(span.id)
    return found


def _extract_text(span: ToolSpan) -> str:
    """Its texts as they are, and with JSON's escapes undone."""
    texts = list(filter(None, (span.input, span.output, span.error, span.typed)))
    return "\n".join([*texts, *(str(leaf) for text in texts for leaf in find_leaves(parse(text, default=None)))])

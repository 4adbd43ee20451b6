"""Langfuse: a downloaded trace, a page of its API, or exported observations."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from playhead.formats.entries import Entry, FoundCall, Skipped, Unreadable, skip_entry
from playhead.formats.fields import read_microseconds
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers.reader import Context
from playhead.formats.spans.span import Span, decode_json, get_first, get_word
from playhead.formats.spans.traces import find_calls
from playhead.wire.json_values import Object, as_object, as_text, camel_fields, objects

NAME = "langfuse"

_AS_ATTRIBUTES = {
    "type": ("type",),
    "input": ("input",),
    "output": ("output",),
    "model.name": ("model", "providedModelName"),
    "prompt.name": ("promptName",),
    "prompt.version": ("promptVersion",),
    "model.parameters": ("modelParameters",),
}
"""An observation's fields, by the names that Langfuse's SDK gives them in a span."""
_LABELS = {"sessionId": "session.id", "userId": "user.id", "release": "langfuse.release", "tags": "langfuse.trace.tags"}


def recognises(data: Any) -> bool:
    values = [as_object(data), *objects(as_object(data).get("data"))[:1]]
    names = [camel_fields(value).keys() for value in values]
    has_observation = any(keys >= {"type", "startTime"} and keys & {"traceId", "id"} for keys in names)
    return has_observation or any(map(_is_trace, values))


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    pages = (chain.from_iterable(map(_read_spans, list(entry.each("data")) or [entry])) for entry in entries)
    return find_calls(pages, file.name, NAME, context.settings)


def _is_trace(value: Object) -> bool:
    if "observations" in as_object(value.get("trace")):
        return True
    return isinstance(value.get("observations"), list) and bool(
        value.keys() & {"trace", "timestamp", "projectId", "id"}
    )


def _read_spans(entry: Entry) -> Iterator[Span | Skipped]:
    value = as_object(entry.data)
    trace: Object = {}
    observations = [] if value.get("data") == [] else [entry]
    if _is_trace(value):
        trace = camel_fields(value.get("trace") or value)
        # The copy inside `trace` can lack the content.
        observations = list(entry.each("observations")) or list(entry.each("trace", "observations"))
    if observations and all(isinstance(observation.data, str) for observation in observations) and trace:
        yield Skipped(
            entry.file, entry.line, "it has only the ids of its observations: export the observations themselves"
        )
        return
    for observation in observations:
        try:
            yield _read_span(observation, trace)
        except Unreadable as error:
            yield skip_entry(observation, error)


def _read_span(entry: Entry, trace: Object) -> Span:
    fields = camel_fields(entry.data)
    span_id = get_word(fields, "id")
    if span_id is None or "type" not in fields:
        raise Unreadable("it is not an observation with an id and a type")
    metadata = as_object(decode_json(fields.get("metadata")))
    own = {f"langfuse.observation.{name}": get_first(fields, *keys) for name, keys in _AS_ATTRIBUTES.items()}
    own["langfuse.observation.usage_details"] = _read_usage(fields)
    labels = {name: value for key, name in _LABELS.items() if (value := fields.get(key) or trace.get(key))}
    return Span(
        trace_id=(get_word(fields, "traceId") or get_word(trace, "id") or "").lower(),
        id=span_id,
        parent_id=get_word(fields, "parentObservationId"),
        started_us=read_microseconds(fields.get("startTime")),
        ended_us=read_microseconds(fields.get("endTime")),
        attributes=as_object(decode_json(metadata.get("attributes"))) | own | labels,
        resource=as_object(decode_json(metadata.get("resourceAttributes"))),
        entry=entry,
        error=as_text(fields.get("statusMessage")) if as_text(fields.get("level")).upper() == "ERROR" else None,
    )


def _read_usage(fields: Object) -> Object:
    older = as_object(decode_json(fields.get("usage")))
    if older.get("unit") not in (None, "TOKENS"):
        return {}
    counts = {
        "input": get_first(fields, "promptTokens", "inputUsage"),
        "output": get_first(fields, "completionTokens", "outputUsage"),
    }
    return as_object(decode_json(fields.get("usageDetails"))) or older or counts

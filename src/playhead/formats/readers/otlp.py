"""OpenTelemetry traces as OTLP JSON: one request, a collector's file with one on each line, or Tempo's download."""

import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from playhead.formats.entries import Entry, FoundCall, Skipped, Unreadable, skip_entry
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers.reader import Context
from playhead.formats.spans.span import Logs, Span, decode_json, get_count, get_first
from playhead.formats.spans.traces import Enclosing, find_calls
from playhead.wire.json_values import Object, as_object, as_text, camel_fields, objects

NAME = "otlp"

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_LOGS = ("resourceLogs", "resource_logs")
_OTHER_SIGNALS = {*_LOGS, "resourceMetrics"}
_HEX = re.compile(r"[0-9a-fA-F]{1,32}")
_BASE64 = re.compile(r"[\w+/-]{11}=?|[\w+/-]{22}(==)?", re.ASCII)
_LAST_NANOSECOND = 10**19


def recognises(data: Any) -> bool:
    request = as_object(as_object(data).get("trace")) or as_object(data)
    is_tempos = any(batch.keys() & _SCOPES for batch in objects(request.get("batches")))
    return is_tempos or bool(request.keys() & {"resourceSpans", "resource_spans", *_LOGS})


def read(
    entries: Iterator[Entry], file: InputFile, context: Context, enclosing: Enclosing | None = None
) -> Iterator[FoundCall | Skipped]:
    """`enclosing` carries what is known about nested spans from one batch to the next."""
    logs: Logs = {}
    batches = (_read_spans(entry, logs) for entry in entries)
    return find_calls(batches, file.name, NAME, context.settings, enclosing, logs)


def _read_spans(request: Entry, logs: Logs) -> Iterator[Span | Skipped]:
    if "trace" in as_object(request.data):
        request = request.at("trace")
    if not as_object(request.data).keys() & {*_RESOURCES, *_OTHER_SIGNALS}:
        yield skip_entry(request, Unreadable("it has no resourceSpans"))
    for batch in _list_entries(request, _LOGS):
        for scope in _list_entries(batch, ("scopeLogs", "scope_logs")):
            for entry in _list_entries(scope, ("logRecords", "log_records")):
                _keep_log(camel_fields(entry.data), logs)
    for batch in _list_entries(request, _RESOURCES):
        resource = _read_attributes(batch.at("resource", "attributes").data)
        for scope in _list_entries(batch, _SCOPES):
            for entry in scope.each("spans"):
                try:
                    yield _read_span(entry, resource)
                except Unreadable as error:
                    yield skip_entry(entry, error)


def _keep_log(record: Object, logs: Logs) -> None:
    """Keep a GenAI event for its span. Other logs are passed over."""
    attributes = _read_attributes(record.get("attributes"))
    name = as_text(record.get("eventName") or attributes.get("event.name"))
    if name.startswith("gen_ai."):
        key = _read_id(record.get("traceId"), 32) or "", _read_id(record.get("spanId"), 16) or ""
        logs.setdefault(key, []).append((name, attributes | {"body": _read_value(record.get("body"))}))


def _list_entries(entry: Entry, keys: tuple[str, ...]) -> Iterator[Entry]:
    return (item for key in keys for item in entry.each(key))


def _read_span(entry: Entry, resource: Object) -> Span:
    span = camel_fields(entry.data)
    trace_id, span_id = _read_id(span.get("traceId"), 32), _read_id(span.get("spanId"), 16)
    if not trace_id or not span_id:
        raise Unreadable("it has no trace id or no span id")
    status = as_object(span.get("status"))
    failed = str(status.get("code")).upper() in ("2", "STATUS_CODE_ERROR", "ERROR")
    return Span(
        trace_id=trace_id,
        id=span_id,
        parent_id=_read_id(span.get("parentSpanId"), 16),
        started_us=_read_microseconds(span.get("startTimeUnixNano")),
        ended_us=_read_microseconds(span.get("endTimeUnixNano")),
        attributes=_read_attributes(span.get("attributes")),
        resource=resource,
        entry=entry,
        events=tuple(
            [(as_text(it.get("name")), _read_attributes(it.get("attributes"))) for it in objects(span.get("events"))]
        ),
        error=as_text(status.get("message")) if failed else None,
        dropped=bool(get_count(span, "droppedAttributesCount") or get_count(span, "droppedEventsCount")),
    )


def _read_id(value: Any, digits: int) -> str | None:
    """Read an id as hex. OTLP asks for that, but protobuf's own JSON has base64, and Tempo drops leading zeros."""
    text = as_text(value)
    if _HEX.fullmatch(text):
        return text.lower().zfill(digits) if text.strip("0") else None
    if _BASE64.fullmatch(text):
        return _read_id(b64decode(text + "==", altchars=b"-_").hex(), digits)
    return text or None


def _read_microseconds(value: Any) -> int | None:
    nanoseconds = decode_json(value)
    if not nanoseconds:
        return None
    if type(nanoseconds) not in (int, float) or not 0 < nanoseconds < _LAST_NANOSECOND:
        raise Unreadable("its time is not in nanoseconds since 1970")
    return int(nanoseconds) // 1000


def _read_attributes(pairs: Any) -> Object:
    return {as_text(pair.get("key")): _read_value(pair.get("value")) for pair in objects(pairs)}


def _read_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    fields = camel_fields(value)
    if "arrayValue" in fields:
        return [_read_value(item) for item in objects(as_object(fields["arrayValue"]).get("values"))]
    if "kvlistValue" in fields:
        return _read_attributes(as_object(fields["kvlistValue"]).get("values"))
    if (number := get_first(fields, "intValue", "doubleValue")) is not None:
        return decode_json(number)
    return fields.get("stringValue", get_first(fields, "boolValue", "bytesValue"))

"""A call as an OpenTelemetry GenAI span. It holds nothing that was asked or answered."""

from collections.abc import Iterable, Mapping
from hashlib import sha256

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from playhead.db.records import microseconds
from playhead.record import Record
from playhead.text import clipped
from playhead.wire import APIS

_PROVIDERS = {"gemini": "gcp.gemini"}
_PARAMETERS = ("temperature", "top_p", "max_tokens", "seed")
_LONGEST = 512


def encode_spans(spans: Iterable[Span], resource: Mapping[str, str]) -> bytes:
    request = ExportTraceServiceRequest()
    of_resource = request.resource_spans.add()
    of_resource.resource.attributes.extend(_encode_attributes(resource))
    of_scope = of_resource.scope_spans.add()
    of_scope.scope.name = "playhead"
    of_scope.spans.extend(spans)
    body: bytes = request.SerializeToString()
    return body


def build_span(record: Record, parent_span_id: str | None, site_url: str) -> Span:
    """Build a record's span. Its ids are derived from the record's, so sending it twice gives the same span."""
    digest = sha256(record.id.encode()).digest()
    operation = APIS[record.api].operation
    model = record.execution.resolved_model or record.execution.requested_model
    start = microseconds(record.created_at) * 1000
    end = start + round((record.timing.latency_ms or 0) * 1_000_000)
    failed = record.outcome in ("error", "interrupted")
    general = {
        "gen_ai.operation.name": operation,
        "gen_ai.request.model": model,
        "error.type": (record.error_code or record.outcome) if failed else None,
        "http.response.status_code": record.status,
    }
    return Span(
        trace_id=bytes.fromhex(record.trace_id) if record.trace_id else digest[:16],
        span_id=digest[16:24],
        parent_span_id=bytes.fromhex(parent_span_id or ""),
        name=clipped(f"{operation} {model}" if model else operation, _LONGEST),
        kind=Span.SPAN_KIND_CLIENT,
        start_time_unix_nano=start,
        end_time_unix_nano=end,
        status=Status(code=Status.STATUS_CODE_ERROR if failed else Status.STATUS_CODE_UNSET),
        attributes=_encode_attributes(general | _gen_ai_attributes(record) | _own_attributes(record, site_url)),
        events=[
            Span.Event(
                name="gen_ai.evaluation.result",
                time_unix_nano=end,
                attributes=_encode_attributes(
                    {"gen_ai.evaluation.name": it.name, "gen_ai.evaluation.score.value": it.score}
                ),
            )
            for it in record.evaluation.scores
            if it.score is not None
        ],
    )


def _gen_ai_attributes(record: Record) -> dict[str, object]:
    execution, usage, first_chunk_ms = record.execution, record.usage, record.timing.first_chunk_ms
    finish_reason = record.response and record.response.finish_reason
    numbers = {name: value for name, value in execution.params.items() if isinstance(value, int | float)}
    values = {
        "provider.name": _PROVIDERS.get(execution.provider, execution.provider),
        "conversation.id": record.session,
        "prompt.name": record.prompt.name,
        "prompt.version": record.prompt.version,
        **{f"request.{name}": numbers.get(name) for name in _PARAMETERS},
        "request.stream": execution.stream,
        "response.model": execution.served_model,
        "response.finish_reasons": [finish_reason] if finish_reason else None,
        "response.time_to_first_chunk": first_chunk_ms / 1000 if execution.stream and first_chunk_ms else None,
        "usage.input_tokens": usage.input_tokens,
        "usage.output_tokens": usage.output_tokens,
        "usage.cache_read.input_tokens": usage.cache_read_tokens,
        "usage.cache_write.input_tokens": usage.cache_write_tokens,
        "usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {f"gen_ai.{name}": value for name, value in values.items()}


def _own_attributes(record: Record, site_url: str) -> dict[str, object]:
    return {
        "playhead.record.id": record.id,
        "playhead.record.url": f"{site_url}/records/{record.id}",
        "playhead.outcome": record.outcome,
        "playhead.scenario": record.scenario,
        "playhead.release": record.release,
        "playhead.cost.usd": None if record.cost.usd is None else float(record.cost.usd),
        "playhead.score": record.evaluation.reliability_score,
    }


def _encode_attributes(values: Mapping[str, object]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_encode_value(value)) for key, value in values.items() if value is not None]


def _encode_value(value: object) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int() if value.bit_length() < 64:
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case list():
            return AnyValue(array_value=ArrayValue(values=map(_encode_value, value)))
    return AnyValue(string_value=clipped(str(value), _LONGEST))

"""OTLP over HTTP: its two encodings of a request, a reply and a failure."""

import base64
from typing import Any

from fastapi import HTTPException, Response

from playhead.web.api.arrivals import json_of
from playhead.web.replies import json_reply
from playhead.wire.documents import as_list, objects

JSON, PROTOBUF = "application/json", "application/x-protobuf"
MAX_SPANS = 50_000
SMALLER_BATCHES = "Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE."

_CODES = {413: 8, 503: 14}
_INVALID_ARGUMENT = 3


def can_read_protobuf() -> bool:
    try:
        import opentelemetry.proto  # noqa: F401
    except ImportError:
        return False
    return True


def document_of(body: bytes, media_type: str) -> dict[str, Any]:
    """The request as OTLP JSON."""
    if media_type == PROTOBUF:
        return _from_protobuf(body)
    document = json_of(body)
    if not isinstance(document, dict) or not isinstance(document.get("resourceSpans") or [], list):
        raise HTTPException(400, 'This is not OTLP JSON. Send an object such as {"resourceSpans": [...]}.')
    scopes = (scope for each in objects(document.get("resourceSpans")) for scope in objects(each.get("scopeSpans")))
    _check_count(sum(len(as_list(scope.get("spans"))) for scope in scopes))
    return document


def accepted(rejected: int, message: str, media_type: str) -> Response:
    if media_type == JSON:
        partly = {"partialSuccess": {"rejectedSpans": str(rejected), "errorMessage": message}}
        return json_reply(partly if rejected else {})
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    partial = service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=message) if rejected else None
    reply = service.ExportTraceServiceResponse(partial_success=partial)
    return Response(reply.SerializeToString(), media_type=PROTOBUF)


def refused(status: int, message: str, media_type: str) -> Response:
    """A `google.rpc.Status`. In JSON it also has the `error` of every other route."""
    code = _CODES.get(status, _INVALID_ARGUMENT)
    if media_type == JSON:
        return json_reply({"code": code, "message": message, "error": {"message": message}}, status)
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

    # On the wire a Status is the same two fields, and its own class would need another package.
    body = ExportTracePartialSuccess(rejected_spans=code, error_message=message).SerializeToString()
    return Response(body, status, media_type=PROTOBUF)


def _check_count(spans: int) -> None:
    if spans > MAX_SPANS:
        raise HTTPException(413, f"The request has more than the limit of {MAX_SPANS:,} spans. {SMALLER_BATCHES}")


def _from_protobuf(body: bytes) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise HTTPException(400, f"The body is not an OTLP trace request in protobuf. For JSON, say {JSON}.") from None
    _check_count(sum(len(scope.spans) for each in request.resource_spans for scope in each.scope_spans))
    document: dict[str, Any] = MessageToDict(request, use_integers_for_enums=True)
    for resource in document.get("resourceSpans", ()):
        for span in (span for scope in resource.get("scopeSpans", ()) for span in scope.get("spans", ())):
            for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[name] = base64.b64decode(span[name]).hex()
    return document

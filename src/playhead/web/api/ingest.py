"""Routes that take in calls made without the gateway: posted calls and OTLP spans."""

import base64
import functools
import json
import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from msgspec.structs import asdict, replace
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from playhead.errors import StoreError
from playhead.exchange import Headers, header_text
from playhead.formats.entries import Entry, FoundCall, Skipped
from playhead.formats.importer import Imported, Importer
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers import Context, posted
from playhead.formats.readers import otlp as reader
from playhead.formats.spans.traces import Enclosing
from playhead.gateway.content_encoding import Undecodable, decoder
from playhead.gateway.headers import labels_of
from playhead.store.capture_rules import parse_capture_header
from playhead.store.store import Store
from playhead.telemetry import can_use_protobuf
from playhead.web.responses import ErrorDetail, code_for_status, gives, json_reply, takes
from playhead.web.state import CurrentStore
from playhead.wire.json_values import MAX_DEPTH, as_list, objects, too_deep

log = logging.getLogger("playhead")
router = APIRouter(tags=["Recording"])
_MAX_CALLS = 10_000
_MAX_BYTES = 32 << 20
_MAX_SPANS = 50_000
JSON, PROTOBUF = "application/json", "application/x-protobuf"
_SMALLER_BATCHES = "Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE."
_NO_EXTRA = "Spans in protobuf need an extra. Install it with: pip install 'playhead[otel]', or export as http/json."
_CODES = {413: 8, 503: 14}
_INVALID_ARGUMENT = 3
_CONTENT = {
    JSON: {"schema": {"type": "object"}},
    PROTOBUF: {"schema": {"type": "string", "format": "binary"}},
}
# Two batches may tell of one call, and the second must find the first in the store.
_one_at_a_time = threading.Lock()


class GatewayHost(NamedTuple):
    """The gateway that shares this process: the session of its calls, and how to count a new one."""

    session: str | None = None
    count_one: Callable[[], None] = lambda: None


class Rejection(msgspec.Struct):
    """Why the call at `index`, counted from 0, gave no record."""

    index: int
    reason: str


class Posted(msgspec.Struct):
    """`ids` has an item for each call, which is null if it was rejected, or withheld by a capture rule."""

    ids: list[str | None]
    imported: int
    already_there: int
    withheld: int
    rejected: list[Rejection]


@router.post("/api/records", responses=gives(Posted), openapi_extra=takes(posted.PostedCall | list[posted.PostedCall]))
async def post_records(store: CurrentStore, request: Request) -> Response:
    """Record one call, or a list, that went straight to a provider. Posting a call twice adds nothing."""
    body = await _read_body(request, store.settings.server.max_body_bytes, "Send less, or raise server.max_body_mb.")
    done = await run_in_threadpool(_record_posted, store, request, body)
    _count_new(request, done.imported)
    return json_reply(done)


def _record_posted(store: Store, request: Request, body: bytes) -> Posted:
    data = _parse_json(body)
    calls = data if isinstance(data, list) else [data]
    if len(calls) > _MAX_CALLS:
        raise HTTPException(413, f"The list is longer than the limit of {_MAX_CALLS:,} calls. Post it in parts.")
    file = InputFile.of_bytes("the request", body)
    items = list(posted.read((Entry(call, file.name, lambda _: 1) for call in calls), file, Context(store)))
    rejected = [Rejection(index, item.reason) for index, item in enumerate(items) if isinstance(item, Skipped)]
    if rejected and len(rejected) == len(items):
        which = "the call" if len(items) == 1 else "any of the calls. As for the first"
        raise HTTPException(400, f"Playhead cannot record {which}: {rejected[0].reason}. /reference has the form.")
    result, kept = _store_calls(store, request, items)
    ids = [item.exchange.id if isinstance(item, FoundCall) and item.exchange.id in kept else None for item in items]
    return Posted(ids, result.imported, result.already_there, result.withheld, rejected)


@router.post(
    "/v1/traces",
    responses={200: {"content": _CONTENT}},
    openapi_extra={"requestBody": {"required": True, "content": _CONTENT}},
)
async def post_traces(store: CurrentStore, request: Request) -> Response:
    """OTLP over HTTP, in protobuf or JSON. A span about a model call becomes a record, unless the call has one."""
    media_type = request.headers["content-type"].partition(";")[0].strip().lower()
    if media_type == PROTOBUF and not can_use_protobuf():
        return _refuse_spans(415, _NO_EXTRA, JSON)
    try:
        body = await _read_body(request, min(_MAX_BYTES, store.settings.server.max_body_bytes), _SMALLER_BATCHES)
        imported, faults = await run_in_threadpool(_record_spans, store, request, body, media_type)
    except HTTPException as error:
        return _refuse_spans(error.status_code, error.detail, media_type)
    except StoreError as error:
        return _refuse_spans(503, str(error), media_type)
    _count_new(request, imported)
    reasons = list(dict.fromkeys(fault.reason for fault in faults))[:5]
    return _accept_spans(len(faults), f"Playhead could not record a span: {'; '.join(reasons)}.", media_type)


def _record_spans(store: Store, request: Request, body: bytes, media_type: str) -> tuple[int, list[Skipped]]:
    file = InputFile.of_bytes("the request", body)
    document = Entry(_parse_otlp(body, media_type), file.name, lambda _: 1)
    if not document.at("resourceSpans").data and not reader.recognises(document.data):
        return 0, []
    _drop_own_spans(document)
    with _one_at_a_time:
        state = request.app.state
        state.enclosing = getattr(state, "enclosing", None) or Enclosing()
        items = list(reader.read(iter([document]), file, Context(store), state.enclosing))
        result, _ = _store_calls(store, request, items)
    return result.imported, [item for item in items if isinstance(item, Skipped) and item.fault]


def _drop_own_spans(document: Entry) -> None:
    """A collector may send Playhead's spans back to it, and each record made of one would be sent out again."""
    for resource in document.each("resourceSpans"):
        for scope in resource.each("scopeSpans"):
            if scope.at("scope", "name").data == "playhead":
                scope.data["spans"] = []


def _get_host(request: Request) -> GatewayHost:
    return getattr(request.app.state, "host", GatewayHost())


def _count_new(request: Request, calls: int) -> None:
    for _ in range(calls):
        _get_host(request).count_one()


async def _read_body(request: Request, limit: int, advice: str) -> bytes:
    """Read the body and remove its content coding. `limit` applies both before and after that."""
    too_large = HTTPException(413, f"The request is larger than the limit of {limit >> 20} MB, decompressed. {advice}")
    if int(request.headers.get("content-length") or 0) > limit:
        raise too_large
    decode, body, received = decoder(request.headers.get("content-encoding")), bytearray(), 0
    try:
        async for data in request.stream():
            received += len(data)
            body += decode(data, limit - len(body)) if decode and data else data
            if max(received, len(body)) > limit:
                raise too_large
    except Undecodable:
        raise HTTPException(400, "The body is not in its Content-Encoding. Send it plain, or as gzip.") from None
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short. Send it again.") from None
    if received and not body:
        raise HTTPException(400, "The compressed body holds nothing, or was cut short. Send it again.")
    return bytes(body)


def _parse_json(body: bytes) -> Any:
    if too_deep(body):
        raise HTTPException(400, f"The JSON is nested deeper than Playhead's limit of {MAX_DEPTH} levels. Flatten it.")
    try:
        return json.loads(body)
    except ValueError as error:
        raise HTTPException(400, f"The request's body cannot be read: {error}. Send plain JSON in UTF-8.") from None


def _store_calls(store: Store, request: Request, items: Iterable[FoundCall | Skipped]) -> tuple[Imported, set[str]]:
    """Store calls, and give the ids of those kept. The request's own `x-playhead-*` headers apply to each."""
    # A `traceparent` here is about the post, and not about the calls in it.
    headers: Headers = tuple(
        (name.decode("latin-1"), header_text(value))
        for name, value in request.headers.raw
        if name.startswith(b"x-playhead-")
    )
    defaults, capture = labels_of(headers, _get_host(request).session), parse_capture_header(headers)

    def add_labels(found: FoundCall) -> FoundCall:
        own = found.exchange.labels
        tags = tuple(dict.fromkeys(own.tags + defaults.tags))
        labels = replace(defaults, **{name: value for name, value in asdict(own).items() if value} | {"tags": tags})
        return found._replace(exchange=replace(found.exchange, labels=labels))

    importer = Importer(store, live=True, capture=capture)
    importer.take(add_labels(item) if isinstance(item, FoundCall) else item for item in items)
    return importer.result(), set(importer.ids)


def _parse_otlp(body: bytes, media_type: str) -> dict[str, Any]:
    """Parse the request into OTLP's JSON form."""
    if media_type == PROTOBUF:
        return _from_protobuf(body)
    document = _parse_json(body)
    if not isinstance(document, dict) or not isinstance(document.get("resourceSpans") or [], list):
        raise HTTPException(400, 'This is not OTLP JSON. Send an object such as {"resourceSpans": [...]}.')
    scopes = (scope for each in objects(document.get("resourceSpans")) for scope in objects(each.get("scopeSpans")))
    _check_count(sum(len(as_list(scope.get("spans"))) for scope in scopes))
    return document


def _accept_spans(rejected: int, message: str, media_type: str) -> Response:
    if media_type == JSON:
        partly = {"partialSuccess": {"rejectedSpans": str(rejected), "errorMessage": message}}
        return json_reply(partly if rejected else {})
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    partial = service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=message) if rejected else None
    reply = service.ExportTraceServiceResponse(partial_success=partial)
    return Response(reply.SerializeToString(), media_type=PROTOBUF)


def _refuse_spans(status: int, message: str, media_type: str) -> Response:
    """Reply with a `google.rpc.Status`. In JSON it also has the `error` field that every other route has."""
    _warn_once(message)
    code = _CODES.get(status, _INVALID_ARGUMENT)
    if media_type == JSON:
        error = ErrorDetail(code_for_status(status), message)
        return json_reply({"code": code, "message": message, "error": error}, status)
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

    # On the wire a Status is the same two fields, and its own class would need another package.
    body = ExportTracePartialSuccess(rejected_spans=code, error_message=message).SerializeToString()
    return Response(body, status, media_type=PROTOBUF)


def _check_count(spans: int) -> None:
    if spans > _MAX_SPANS:
        raise HTTPException(413, f"The request has more than the limit of {_MAX_SPANS:,} spans. {_SMALLER_BATCHES}")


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


@functools.lru_cache(maxsize=32)
def _warn_once(message: str) -> None:
    """Log why spans were refused, since most exporters show only the status."""
    log.warning("Spans were refused. %s", message)

"""Take model calls from an OpenTelemetry exporter."""

import functools
import logging
import threading

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool

from playhead.errors import StoreError
from playhead.formats.entries import Entry, Skipped
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers import Context
from playhead.formats.readers import otlp as reader
from playhead.formats.spans.traces import Enclosing
from playhead.ingest.store import Store
from playhead.web.api import otlp
from playhead.web.api.arrivals import body_of, host_of, take
from playhead.web.site import CurrentStore

log = logging.getLogger("playhead")

router = APIRouter(tags=["Recording"])

_MAX_BYTES = 32 << 20
_NO_EXTRA = "Spans in protobuf need an extra. Install it with: pip install 'playhead[otel]', or export as http/json."
_CONTENT = {
    otlp.JSON: {"schema": {"type": "object"}},
    otlp.PROTOBUF: {"schema": {"type": "string", "format": "binary"}},
}
# Two batches may tell of one call, and the second must find the first in the store.
_one_at_a_time = threading.Lock()


@router.post(
    "/v1/traces",
    responses={200: {"content": _CONTENT}},
    openapi_extra={"requestBody": {"required": True, "content": _CONTENT}},
)
async def post_traces(store: CurrentStore, request: Request) -> Response:
    """OTLP over HTTP, in protobuf or JSON. A span about a model call becomes a record, unless the call has one."""
    media_type = request.headers["content-type"].partition(";")[0].strip().lower()
    if media_type == otlp.PROTOBUF and not otlp.can_read_protobuf():
        return _refused(415, _NO_EXTRA, otlp.JSON)
    try:
        body = await body_of(request, min(_MAX_BYTES, store.settings.server.max_body_bytes), otlp.SMALLER_BATCHES)
        imported, faults = await run_in_threadpool(_record_spans, store, request, body, media_type)
    except HTTPException as error:
        return _refused(error.status_code, error.detail, media_type)
    except StoreError as error:
        return _refused(503, str(error), media_type)
    host_of(request).count_new(imported)
    reasons = list(dict.fromkeys(fault.reason for fault in faults))[:5]
    return otlp.accepted(len(faults), f"Playhead could not record a span: {'; '.join(reasons)}.", media_type)


def _record_spans(store: Store, request: Request, body: bytes, media_type: str) -> tuple[int, list[Skipped]]:
    file = InputFile.of_bytes("the request", body)
    document = Entry(otlp.document_of(body, media_type), file.name, lambda _: 1)
    if not document.at("resourceSpans").data and not reader.recognises(document.data):
        return 0, []
    _drop_own_spans(document)
    with _one_at_a_time:
        state = request.app.state
        state.enclosing = getattr(state, "enclosing", None) or Enclosing()
        items = list(reader.read(iter([document]), file, Context(store), state.enclosing))
        result, _ = take(store, request, items)
    return result.imported, [item for item in items if isinstance(item, Skipped) and item.fault]


def _drop_own_spans(document: Entry) -> None:
    """A collector may send Playhead's spans back to it, and each record made of one would be sent out again."""
    for resource in document.each("resourceSpans"):
        for scope in resource.each("scopeSpans"):
            if scope.at("scope", "name").data == "playhead":
                scope.data["spans"] = []


def _refused(status: int, message: str, media_type: str) -> Response:
    _warn_once(message)
    return otlp.refused(status, message, media_type)


@functools.lru_cache(maxsize=32)
def _warn_once(message: str) -> None:
    """Most exporters show only a refusal's status."""
    log.warning("Spans were refused. %s", message)

"""Take the calls that a program made without the gateway."""

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool

from playhead.formats.entries import Entry, FoundCall, Skipped
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers import Context, posted
from playhead.ingest.store import Store
from playhead.web.api.arrivals import body_of, host_of, json_of, take
from playhead.web.replies import gives, json_reply, takes
from playhead.web.site import CurrentStore

router = APIRouter(tags=["Recording"])

_MAX_CALLS = 10_000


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
    body = await body_of(request, store.settings.server.max_body_bytes, "Send less, or raise server.max_body_mb.")
    done = await run_in_threadpool(_record_posted, store, request, body)
    host_of(request).count_new(done.imported)
    return json_reply(done)


def _record_posted(store: Store, request: Request, body: bytes) -> Posted:
    data = json_of(body)
    calls = data if isinstance(data, list) else [data]
    if len(calls) > _MAX_CALLS:
        raise HTTPException(413, f"The list is longer than the limit of {_MAX_CALLS:,} calls. Post it in parts.")
    file = InputFile.of_bytes("the request", body)
    items = list(posted.read((Entry(call, file.name, lambda _: 1) for call in calls), file, Context(store)))
    rejected = [Rejection(index, item.reason) for index, item in enumerate(items) if isinstance(item, Skipped)]
    if rejected and len(rejected) == len(items):
        which = "the call" if len(items) == 1 else "any of the calls. As for the first"
        raise HTTPException(400, f"Playhead cannot record {which}: {rejected[0].reason}. /reference has the form.")
    result, kept = take(store, request, items)
    ids = [item.exchange.id if isinstance(item, FoundCall) and item.exchange.id in kept else None for item in items]
    return Posted(ids, result.imported, result.already_there, result.withheld, rejected)

"""Find records, and get one with its exact bytes."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response

from playhead.record import Record
from playhead.web.replies import gives, json_reply
from playhead.web.site import CurrentStore

router = APIRouter(tags=["Records"])


class RecordPage(msgspec.Struct):
    """Summaries, newest first. For the next page, pass `next` as `before`."""

    records: list[Record]
    next: str | None


class Bytes(Response):
    media_type = "application/octet-stream"


@router.get("/records", responses=gives(RecordPage))
def list_records(
    store: CurrentStore, filter: str = "", limit: Annotated[int, Query(ge=1, le=1000)] = 50, before: str | None = None
) -> Response:
    """The records that match a filter."""
    found = list(store.find(filter, limit=limit + 1, summary=True, before=before))
    records = [record.to_dict(summary=True) for record in found[:limit]]
    return json_reply({"records": records, "next": records[-1]["id"] if len(found) > limit else None})


@router.get("/records/{record_id}", responses=gives(Record))
def get_record(store: CurrentStore, record_id: str) -> Response:
    """One record, by id, unique prefix or `last`."""
    return json_reply(store.get(record_id))


@router.get("/records/{record_id}/request", response_class=Bytes)
def get_request(store: CurrentStore, record_id: str) -> Response:
    """The exact bytes sent to the provider."""
    return Bytes(store.request(record_id))


@router.get("/records/{record_id}/response", response_class=Bytes)
def get_response(store: CurrentStore, record_id: str) -> Response:
    """The exact bytes that the provider sent, without their content coding."""
    return Bytes(store.response(record_id))

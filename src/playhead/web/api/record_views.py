"""A record as a page shows it."""

import mimetypes
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from playhead.conversation import Media, Part
from playhead.errors import PlayheadError, RecordNotFound
from playhead.web.api.records import Bytes
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore
from playhead.web.views.messages import (
    RASTER_TYPES,
    Excerpt,
    MessageView,
    Place,
    excerpt,
    flattened,
    message_view,
    part_text,
)
from playhead.web.views.record import (
    BodyName,
    BodyView,
    DifferenceView,
    RecordView,
    Related,
    ValueName,
    body_excerpt,
    body_of,
    body_views,
    difference_view,
    message_at,
    message_views,
    record_view,
    related,
    value_excerpt,
)
from playhead.wire.json_values import decode_media
from playhead.wire.parse import ParsedCall

router = APIRouter(prefix="/records/{record_id}", tags=["Reading"])

Start = Annotated[int, Query(ge=0)]
PartNumber = Annotated[int, Path(ge=0, le=10**9)]


@router.get("/view", responses=gives(RecordView))
def get_view(store: CurrentStore, record_id: str) -> Response:
    """What a record's page shows first, in a bounded size."""
    reading = store.reading(record_id)
    return json_reply(record_view(reading, store.count(f"replay_of:{reading.record.id}")))


@router.get("/messages", responses=gives(list[MessageView]))
def list_messages(
    store: CurrentStore, record_id: str, start: Start = 0, limit: Annotated[int, Query(ge=1, le=100)] = 100
) -> Response:
    """The request's messages, from number `start`."""
    return json_reply(message_views(store.reading(record_id), start, start + limit))


@router.get("/messages/{place}", responses=gives(MessageView))
def get_message(store: CurrentStore, record_id: str, place: Place, start: Start = 0) -> Response:
    """One message, by its number or `answer`, from its part number `start`."""
    reading = store.reading(record_id)
    return json_reply(message_view(message_at(reading, place), reading.record.id, place, start))


@router.get("/messages/{place}/parts/{number}", responses=gives(Excerpt))
def get_part(store: CurrentStore, record_id: str, place: Place, number: PartNumber, start: Start = 0) -> Response:
    """The text of one part of a message, from character `start`."""
    reading = store.reading(record_id)
    part, in_result = _part_at(reading, place, number)
    address = f"/api/records/{reading.record.id}/messages/{place}/parts/{number}"
    return json_reply(excerpt(part_text(part, in_result=in_result), address, start))


@router.get("/messages/{place}/parts/{number}/media", response_class=Bytes)
def get_media(store: CurrentStore, record_id: str, place: Place, number: PartNumber) -> Response:
    """Media that was sent inline. Only a raster image keeps its type; anything else is a download."""
    part, _ = _part_at(store.reading(record_id), place, number)
    if not (isinstance(part, Media) and part.data):
        raise RecordNotFound(f"Part {number} holds no inline media. Playhead never fetches a recorded URL.")
    if (data := decode_media(part.data)) is None:
        raise PlayheadError("This media is not valid base64. The record's exact bytes hold it as sent.")
    if (media_type := (part.media_type or "").lower()) in RASTER_TYPES:
        return Response(data, media_type=media_type)
    name = part.kind + (mimetypes.guess_extension(media_type) or ".bin")
    return Bytes(data, headers={"content-disposition": f'attachment; filename="{name}"'})


@router.get("/values/{name}", responses=gives(Excerpt))
def get_value(store: CurrentStore, record_id: str, name: ValueName, start: Start = 0) -> Response:
    """The parameters, the prompt's variables or the tools on offer, as JSON text from character `start`."""
    return json_reply(value_excerpt(store.reading(record_id), name, start))


@router.get("/bodies", responses=gives(list[BodyView]))
def list_bodies(store: CurrentStore, record_id: str) -> Response:
    """The headers, size and start of each body."""
    return json_reply(body_views(store.exchange(record_id)))


@router.get("/bodies/{name}", responses=gives(Excerpt))
def get_body(store: CurrentStore, record_id: str, name: BodyName, start: Start = 0) -> Response:
    """One body as text, from character `start`."""
    return json_reply(body_excerpt(store.exchange(record_id), name, start))


@router.get("/asked", response_class=Bytes)
def get_asked(store: CurrentStore, record_id: str) -> Response:
    """The exact bytes that the caller sent, before any route, prompt or translation changed them."""
    return Bytes(body_of(store.exchange(record_id), "asked"))


@router.get("/related", responses=gives(Related))
def get_related(store: CurrentStore, record_id: str) -> Response:
    """A record's newest replays, and the experiments that it was part of."""
    return json_reply(related(store, store.get(record_id)))


@router.get("/difference/{other_id}", responses=gives(DifferenceView))
def get_difference(store: CurrentStore, record_id: str, other_id: str) -> Response:
    """What changed from this record to another. It makes no model call."""
    return json_reply(difference_view(store, record_id, other_id))


def _part_at(reading: ParsedCall, place: Place, number: int) -> tuple[Part, bool]:
    for found in islice(flattened(message_at(reading, place).parts), number, None):
        return found
    raise RecordNotFound(f"This message has no part {number}. Parts are numbered from 0.")

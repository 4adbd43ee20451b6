"""Find records, and get one with its exact bytes."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response

from playhead.db.pruned import has_pruned_calls
from playhead.filters import FIELDS
from playhead.filters.terms import METADATA
from playhead.record import Record
from playhead.store.listing import MOST_COUNTED, Hint, count_matches, find_listed
from playhead.store.store import Store
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore
from playhead.web.views.messages import RecordRow, make_row

router = APIRouter(tags=["Records"])

_MAX_SUGGESTIONS = 12
_LONGEST_SUGGESTION = 300

Limit = Annotated[int, Query(ge=1, le=1000)]


class RecordPage(msgspec.Struct):
    """Summaries, newest first. For the next page, pass `next` as `before`."""

    records: list[Record]
    next: str | None
    hints: list[Hint] = []
    """Other filters that may have been meant. It is left out if there are none."""


class RowPage(msgspec.Struct):
    """Rows, newest first. For the next page, pass `next` as `before`."""

    rows: list[RecordRow]
    next: str | None
    hints: list[Hint]
    has_pruned: bool
    """Whether retention has removed calls from the store, which totals still count."""


class MatchCount(msgspec.Struct):
    """How many records match. With `is_capped`, counting stopped there, and more do."""

    count: int
    is_capped: bool


class FilterFieldView(msgspec.Struct):
    """What may stand before a colon in a filter."""

    name: str
    holds: str
    description: str


class Bytes(Response):
    media_type = "application/octet-stream"


@router.get("/records", responses=gives(RecordPage))
def list_records(store: CurrentStore, filter: str = "", limit: Limit = 50, before: str | None = None) -> Response:
    """The records that match a filter."""
    records, following, hints = _page(store, filter, limit, before)
    page = {"records": [record.to_dict(summary=True) for record in records], "next": following}
    return json_reply({**page, "hints": hints} if hints else page)


@router.get("/rows", responses=gives(RowPage))
def list_rows(store: CurrentStore, filter: str = "", limit: Limit = 50, before: str | None = None) -> Response:
    """The records that match a filter, each cut down to a small row of a table."""
    records, following, hints = _page(store, filter, limit, before)
    return json_reply(
        RowPage([make_row(record) for record in records], following, hints, has_pruned_calls(store.database))
    )


@router.get("/count", responses=gives(MatchCount))
def count_records(store: CurrentStore, filter: str = "") -> Response:
    """How many records match a filter, up to 10,000."""
    found = count_matches(store, filter)
    return json_reply(MatchCount(min(found, MOST_COUNTED), found > MOST_COUNTED))


@router.get("/filter/fields", responses=gives(list[FilterFieldView]))
def list_fields() -> Response:
    """The fields of the filter language."""
    return json_reply([FilterFieldView(name, field.holds, field.description) for name, field in FIELDS.items()])


@router.get("/filter/values", responses=gives(list[str]))
def suggest_values(store: CurrentStore, field: str, typed: str = "") -> Response:
    """A field's choices or recent values that hold `typed`, with those that start so first."""
    field, typed = field if field.startswith(METADATA) else field.lower(), typed.casefold()
    values = (field in FIELDS and FIELDS[field].choices) or store.recent_values(field)
    fitting = [value for value in values if len(value) <= _LONGEST_SUGGESTION and typed in value.casefold()]
    fitting.sort(key=lambda value: not value.casefold().startswith(typed))
    return json_reply(fitting[:_MAX_SUGGESTIONS])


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


def _page(store: Store, filter: str, limit: int, before: str | None) -> tuple[list[Record], str | None, list[Hint]]:
    found, _, hints = find_listed(store, filter, limit + 1, before)
    return found[:limit], found[limit - 1].id if len(found) > limit else None, hints

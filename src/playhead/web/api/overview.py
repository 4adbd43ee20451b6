"""Figures over time."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from playhead.db.series import Range, Series, Split
from playhead.errors import PlayheadError
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore

router = APIRouter(tags=["Overview"])

Moment = Annotated[AwareDatetime | None, Query()]

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)


@router.get("/overview", responses=gives(Series))
def get_overview(
    store: CurrentStore,
    filter: str = "",
    by: Split = "scenario",
    range: Range | None = None,
    since: Moment = None,
    until: Moment = None,
) -> Response:
    """Calls, errors, latency, cost and score over time, with marks where the recipe changed.

    Give `range`, or `since` and `until`. With neither, the range is `all`, or `30d` for longer traffic that goes on.
    """
    if not (since or until):
        return json_reply(store.series(filter, by=by, during=range))
    if range or not (since and until):
        raise PlayheadError("Give either `range`, or both `since` and `until`.")
    if since < _EARLIEST or until > _LATEST:
        raise PlayheadError(f"Give times between the years {_EARLIEST.year} and {_LATEST.year}.")
    return json_reply(store.series(filter, by=by, during=(since, until)))

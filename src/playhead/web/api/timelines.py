"""A session or a trace, turn by turn."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore
from playhead.web.views.timeline import PAGE_TURNS, Grouping, Timeline, TimelineTurn, timeline, turns

router = APIRouter(tags=["Timelines"])


@router.get("/timelines/{by}", responses=gives(Timeline))
def get_timeline(store: CurrentStore, by: Grouping, name: str) -> Response:
    """The totals of the session or trace `name`, and the pages of its turns, oldest first."""
    return json_reply(timeline(store, by, name))


@router.get("/timelines/{by}/turns", responses=gives(list[TimelineTurn]))
def list_turns(
    store: CurrentStore,
    by: Grouping,
    name: str,
    through: str,
    count: Annotated[int, Query(ge=1, le=PAGE_TURNS)] = PAGE_TURNS,
) -> Response:
    """One page of a timeline, which gives its `through` and `count`. Each turn holds only what it added."""
    return json_reply(turns(store, by, name, through, count))

"""A session or a trace, turn by turn."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response

from playhead.record import Capture
from playhead.threads.steps import Relation
from playhead.threads.timeline import PAGE_TURNS, Grouping, ThreadTurn, Timeline, load_timeline, load_turns
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore
from playhead.web.views.messages import MessageView, RecordRow, make_row, message_view

_MAX_MESSAGES = 20

router = APIRouter(tags=["Timelines"])


class TimelineTurn(msgspec.Struct, kw_only=True):
    """One call, with the messages that it added to the call made `back` turns before."""

    row: RecordRow
    gap_ms: float | None
    """Since the previous call ended; negative where they overlap."""
    relation: Relation
    back: int | None
    system_changed: bool
    dropped: int
    messages: list[MessageView]
    left_out: int
    """New messages that are too many to show."""
    answer: MessageView | None
    capture: Capture


@router.get("/timelines/{by}", responses=gives(Timeline))
def get_timeline(store: CurrentStore, by: Grouping, name: str) -> Response:
    """The totals of the session or trace `name`, and the pages of its turns, oldest first."""
    return json_reply(load_timeline(store, by, name))


@router.get("/timelines/{by}/turns", responses=gives(list[TimelineTurn]))
def list_turns(
    store: CurrentStore,
    by: Grouping,
    name: str,
    through: str,
    count: Annotated[int, Query(ge=1, le=PAGE_TURNS)] = PAGE_TURNS,
) -> Response:
    """One page of a timeline, which gives its `through` and `count`. Each turn holds only what it added."""
    return json_reply([_turn_view(turn) for turn in load_turns(store, by, name, through, count)])


def _turn_view(turn: ThreadTurn) -> TimelineTurn:
    record, added = turn.record, turn.added
    return TimelineTurn(
        row=make_row(record),
        gap_ms=turn.gap_ms,
        relation=added.relation,
        back=added.back,
        system_changed=added.system_changed,
        dropped=added.dropped,
        messages=[message_view(turn.messages[place], record.id, place) for place in added.places[-_MAX_MESSAGES:]],
        left_out=len(added.places[:-_MAX_MESSAGES]),
        answer=message_view(turn.answer, record.id, "answer") if turn.answer.parts else None,
        capture=record.capture,
    )

"""The route that takes a thumb up or down."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from playhead.votes import MAX_BY, MAX_COMMENT, Feedback
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore

router = APIRouter(tags=["Recording"])


class GivenFeedback(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    id: Annotated[str, Field(max_length=256, description="The record's id, or the provider's response or request id.")]
    value: Annotated[str, Field(max_length=60, json_schema_extra={"enum": ["up", "down", "clear"]})]
    comment: Annotated[str, Field(max_length=MAX_COMMENT)] | None = None
    by: Annotated[str, Field(max_length=MAX_BY)] | None = None


class TakenFeedback(msgspec.Struct):
    """`feedback.record` is null while the call has not reached the store. `feedback` is null after `clear`."""

    feedback: Feedback | None


@router.post("/api/feedback", responses=gives(TakenFeedback))
def post_feedback(store: CurrentStore, given: GivenFeedback) -> Response:
    """Give a call a thumb up or down, in place of any earlier vote with the same `by`. `clear` takes that vote back.

    The status is 202 if the call is not in the store yet. The vote then waits a day for it.
    """
    if given.value.strip().lower() == "clear":
        store.remove_feedback(given.id, by=given.by)
        return json_reply(TakenFeedback(None))
    kept = store.add_feedback(given.id, given.value, comment=given.comment, by=given.by, wait=True)
    return json_reply(TakenFeedback(kept), 200 if kept.record else 202)

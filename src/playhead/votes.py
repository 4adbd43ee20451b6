"""What people say of an answer: a thumb up or down, perhaps with a comment."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

import msgspec

Vote = Literal["up", "down"]

MAX_COMMENT = 10_000
MAX_BY = 256


class Feedback(msgspec.Struct, frozen=True, kw_only=True):
    """One person's vote on one call. A vote with no `by` is that of the call's own user."""

    record: str | None
    """The id of the call. It is None while the vote waits for a call that has not reached the store."""
    value: Vote
    comment: Annotated[str, msgspec.Meta(max_length=2 * MAX_COMMENT)] | None = None
    by: Annotated[str, msgspec.Meta(max_length=2 * MAX_BY)] | None = None
    created_at: Annotated[datetime, msgspec.Meta(tz=True)]


def overall_vote(given: Iterable[Feedback]) -> Vote | None:
    """The one value that stands for several votes: down if any is."""
    return min((each.value for each in given), default=None)

"""Thumbs and comments as the pages show them."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from playhead.text import clipped
from playhead.votes import Feedback

_LONGEST_COMMENT = 200
_MOST_VOTES = 50


class Tally(msgspec.Struct, frozen=True):
    """The votes on a call, with the start of the latest comment and the time of the latest vote."""

    up: int
    down: int
    comment: str | None
    changed_at: datetime | None


class VotesView(msgspec.Struct):
    """The latest votes on a call, newest first. `own` is that of the person who was asked about."""

    tally: Tally
    latest: list[Feedback]
    own: Feedback | None


def tally_votes(given: Sequence[Feedback]) -> Tally:
    """`given` is oldest first."""
    up = sum(each.value == "up" for each in given)
    comment = next((clipped(each.comment, _LONGEST_COMMENT) for each in reversed(given) if each.comment), None)
    return Tally(up, len(given) - up, comment, given[-1].created_at if given else None)


def votes_view(given: Sequence[Feedback], by: str | None) -> VotesView:
    own = next((each for each in given if each.by == by), None)
    return VotesView(tally_votes(given), list(given[::-1][:_MOST_VOTES]), own)

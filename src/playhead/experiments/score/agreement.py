"""How well an evaluator agrees with feedback. It does no I/O.

Votes are few and mostly down, so the plain share of votes that an evaluator matches would favour one that fails
everything. Each kind of vote is therefore counted by itself, and an answer without one is never taken for a good one.
"""

import math
from collections.abc import Mapping
from typing import Literal

from playhead.experiments.score.results import Agreement, Estimated, FailedShare
from playhead.experiments.stats import exact_interval

Group = Literal["down", "up", "unvoted"]

_FEWEST_UP = 20
"""With fewer thumbs up, the answers without a vote make a sharper comparison."""


def measure_agreement(counts: Mapping[tuple[Group, bool], int]) -> Agreement | None:
    """`counts` has the number of answers for each group, and for whether the evaluator failed them."""
    down, up, unvoted = (_measure_share(counts, group) for group in ("down", "up", "unvoted"))
    if not (down or up):
        return None
    balanced = None
    if down and up:
        apart = _subtract(down, up)
        balanced = _round((1 + apart.value) / 2, (1 + apart.low) / 2, (1 + apart.high) / 2)
    uses_up = up is not None and up.answers >= min(_FEWEST_UP, unvoted.answers if unvoted else 0)
    other = up if uses_up else unvoted
    gap = _subtract(down, other) if down and other else None
    return Agreement(
        down=down,
        up=up,
        unvoted=unvoted,
        balanced=balanced,
        gap=gap,
        against=None if gap is None else "up" if uses_up else "unvoted",
        verdict="above_chance" if gap and gap.low > 0 else "below_chance" if gap and gap.high < 0 else "unclear",
    )


def _measure_share(counts: Mapping[tuple[Group, bool], int], group: Group) -> FailedShare | None:
    failed = counts.get((group, True), 0)
    if not (answers := failed + counts.get((group, False), 0)):
        return None
    share, low, high = exact_interval(failed, answers)
    return FailedShare(failed=failed, answers=answers, share=share, low=low, high=high)


def _subtract(first: FailedShare, second: FailedShare) -> Estimated:
    """The difference of two shares, with their intervals combined as Newcombe does.

    With Wilson's intervals, an evaluator that guesses would look better than chance one time in ten on five votes.
    """
    gap = first.share - second.share
    below = math.hypot(first.share - first.low, second.high - second.share)
    above = math.hypot(first.high - first.share, second.share - second.low)
    return _round(gap, gap - below, gap + above)


def _round(value: float, low: float, high: float) -> Estimated:
    return Estimated(value=round(value, 4), low=round(low, 4), high=round(high, 4))

"""What the stored answers of one recipe say about when they got worse."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from playhead.experiments.explain.rates import SIGNIFICANT, GradedAnswer, chance_of_fall
from playhead.record import Record


class PassHistory(NamedTuple):
    """Stored answers, oldest first. `since` is empty unless their pass rate clearly fell at some point."""

    baseline: Sequence[GradedAnswer] = ()
    since: Sequence[GradedAnswer] = ()


def history_of(marks: Sequence[GradedAnswer], record_of: Callable[[str], Record]) -> PassHistory:
    """Cut where the served model's name changed, or else where the fall is steepest."""
    served = [record_of(mark.id).execution.served_model for mark in marks]
    renamings = sorted({served.index(name) for name in served} - {0})
    for cuts in (renamings, range(1, len(marks))):
        chance, cut = min(((chance_of_fall(marks[:cut], marks[cut:]), cut) for cut in cuts), default=(1.0, 0))
        # The best of many cuts looks like a fall by luck, so it must be as many times less likely.
        if cut and chance * len(cuts) < SIGNIFICANT:
            return PassHistory(marks[:cut], marks[cut:])
    return PassHistory(marks)

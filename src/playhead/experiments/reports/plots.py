"""Where intervals lie on an axis that they share, in percent of its width."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

_PADDING = 15
"""Room for the labels of the outer ticks."""
_ROUND_NUMBERS = (1, 2, 3, 4, 5, 6, 8, 10)


class Axis(NamedTuple):
    """From `-reach` to `reach`, so that no change is the middle of every plot."""

    reach: float

    @classmethod
    def covering(cls, values: Iterable[float]) -> Self:
        furthest = max(map(abs, values)) or 1
        unit = 10 ** math.floor(math.log10(furthest))
        return cls(unit * min(number for number in _ROUND_NUMBERS if number >= round(furthest / unit, 6)))

    def place(self, value: float) -> float:
        return round(50 + (50 - _PADDING) * value / self.reach, 2)

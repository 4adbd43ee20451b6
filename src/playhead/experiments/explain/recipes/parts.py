"""One difference between two recipes, and what people call it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

Kind = Literal["prompt", "tools", "params", "route"]


class EditLocation(NamedTuple):
    """Where a prompt was edited. Removed lines have their numbers in the old prompt."""

    prompt: str
    numbers: tuple[int, ...]
    how: Literal["removed", "moved"] | None

    @property
    def remark(self) -> str:
        return f" ({self.how})" if self.how else ""


class RecipeChange(msgspec.Struct, frozen=True):
    """One difference. `lines` are a prompt's, after "- " or "+ ". Each kind's weights add up to about 1."""

    kind: Kind
    detail: str
    lines: tuple[str, ...] = ()
    weight: float = 1.0
    site: EditLocation | None = None


def lines_named(numbers: Iterable[object], joiner: str = "and") -> str:
    """Such as "line 7", or "lines 7, 9 and 12"."""
    *first, last = dict.fromkeys(map(str, numbers))
    return f"lines {', '.join(first)} {joiner} {last}" if first else f"line {last}"

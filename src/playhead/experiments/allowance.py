"""What an experiment has spent, and what it may still spend."""

from decimal import Decimal, InvalidOperation

import msgspec

from playhead.errors import PlayheadError
from playhead.text import format_money


class Spend(msgspec.Struct, frozen=True, kw_only=True):
    """Calls to providers, judges' and failed attempts included, and their cost."""

    calls: int = 0
    known_usd: Decimal = Decimal(0)
    unpriced: frozenset[str] = frozenset()
    """Each `provider/model` whose cost `known_usd` lacks."""

    @property
    def usd(self) -> Decimal | None:
        return None if self.unpriced else self.known_usd

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            calls=self.calls + other.calls,
            known_usd=self.known_usd + other.known_usd,
            unpriced=self.unpriced | other.unpriced,
        )

    def __mul__(self, times: int) -> "Spend":
        return Spend(calls=self.calls * times, known_usd=self.known_usd * times, unpriced=self.unpriced)


class SpendLimit:
    """Caps on calls and on US dollars, and what has been spent against them. None is no cap."""

    def __init__(self, *, max_calls: int | None = None, max_cost: Decimal | float | str | None = None) -> None:
        self.max_calls = max_calls
        self.max_cost = None if max_cost is None else _dollars(max_cost)
        self.spent = Spend()

    def objection(self, more: Spend) -> str | None:
        """Why this much more may not be spent. None if it may."""
        total = self.spent + more
        if self.max_calls is not None and total.calls > self.max_calls:
            return (
                f"The cap on calls is {self.max_calls:,}, with {self.spent.calls:,} made, and going on could take "
                f"{more.calls:,} more, counting judges and failovers. Raise the cap."
            )
        if self.max_cost is None:
            return None
        if total.unpriced:
            return (
                f"No price is known for {', '.join(sorted(total.unpriced))}, so a cap on cost cannot be kept. "
                "Add one under [[prices]] in playhead.toml, or leave out --max-cost."
            )
        if total.known_usd > self.max_cost:
            return (
                f"The cap on cost is {format_money(self.max_cost)}, with {format_money(self.spent.known_usd)} spent, "
                f"and going on could cost {format_money(more.known_usd)} more. "
                "Raise --max-cost, or lower the request's max_tokens."
            )
        return None


def _dollars(amount: Decimal | float | str) -> Decimal:
    try:
        dollars = Decimal(str(amount).strip().removeprefix("$"))
    except InvalidOperation:
        dollars = Decimal("NaN")
    if not (dollars.is_finite() and 0 <= dollars <= 1_000_000):
        raise PlayheadError(f"{amount!r} is no cap on cost. Give US dollars from 0 to a million, such as 0.50.")
    return dollars

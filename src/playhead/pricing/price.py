"""A model's price, wherever it came from, and the names that stand for one model."""

import re
from typing import Any

import msgspec

from playhead.record import PriceOrigin

PER_THOUSAND = ("web_search", "file_search", "request")
_DATE = re.compile(r"[-@]20\d\d-?[01]\d-?[0-3]\d$")


class Tier(msgspec.Struct, frozen=True):
    """The rates that change, for every token of a call, once its input is longer than `above_tokens`."""

    above_tokens: int
    rates: dict[str, str]


class Price(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A model's price, as snapshots and imported lists store it. Rates are decimal strings, and dates are ISO."""

    model: str
    provider: str | None = None
    maker: str | None = None
    """The provider named in an imported list, where that is the model's maker and not the host that is called."""
    account_group: str | None = None
    service_tier: str | None = None
    rates: dict[str, str]
    tiers: tuple[Tier, ...] = ()
    """Lowest first."""
    effective: str | None = None
    checked: str | None = None
    origin: PriceOrigin
    source: str | None = None
    version: str | None = None
    replaces_until: str | None = None
    """For an imported row with no `effective`: the latest date of the rows that were in force at its import."""

    @property
    def ranking_day(self) -> str:
        """The day that breaks a tie: of the rows that fit a call equally well, the one with the latest wins."""
        return self.effective or self.replaces_until or (self.checked if self.origin == "imported" else None) or ""

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON values, with null for what is unknown."""
        fields: dict[str, Any] = msgspec.to_builtins(msgspec.structs.asdict(self))
        del fields["replaces_until"]
        return fields


def model_key(name: str) -> str:
    """The spelling in which names of models are compared."""
    return name.strip().lower().removeprefix("models/")


def strip_date(key: str) -> str:
    """A model's name without its date: `big` for `big-2026-11-02`."""
    return _DATE.sub("", key)

"""`[[budgets]]`: a limit on what some of the traffic may cost in a day or a month."""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta

from playhead.errors import FilterError, SettingsError, did_you_mean
from playhead.filters import parse_filter
from playhead.settings.section import Section

_KNOWN_BEFORE = ("model", "provider", "api", "scenario", "user", "session", "release", "tag", "prompt", "version")
_MARKS_KNOWN_BEFORE = ("stream", "kind")
_REASONS = {
    "time": "cannot hold a time, because `period` sets that",
    "text": "cannot search text (put a value that has spaces in quotes)",
}


class BudgetSettings(Section, frozen=True, kw_only=True):
    """Once the calls that `where` matches have cost `limit_usd` in a period, `action` applies to the next ones."""

    name: str | None = None
    where: str = ""
    limit_usd: Annotated[float, Meta(ge=0, le=1e12)]
    period: Literal["day", "month"]
    per: Literal["user", "session", "scenario"] | None = None
    """Gives each value of this field the whole limit."""
    action: Literal["warn", "downgrade", "block"] = "block"
    to: str | None = None

    @property
    def title(self) -> str:
        return self.name or self.where.strip() or "all calls"

    @property
    def limit(self) -> Decimal:
        return Decimal(str(self.limit_usd))

    def check(self, where: str, routes: Collection[str]) -> None:
        """Raise SettingsError for what types alone cannot rule out. `where` is this entry's place in the file."""
        self._check_filter(f"{where}.where")
        if self.action != "downgrade":
            if self.to is not None:
                raise SettingsError(f'{where} has `to`, which only action = "downgrade" uses. Set that too.')
        elif self.to is None:
            raise SettingsError(f'{where} has nowhere to downgrade to. Name a route, as in to = "cheap".')
        elif self.to not in routes:
            advice = f"{did_you_mean(self.to, routes)} A route is defined under [routes.NAME]."
            raise SettingsError(f"{where}.to: no route is named {self.to!r}. {advice}")

    def _check_filter(self, where: str) -> None:
        try:
            terms = parse_filter(self.where).terms
        except FilterError as error:
            raise SettingsError(f"{where}: {error}") from None
        for term in terms:
            if term.field not in _KNOWN_BEFORE + _MARKS_KNOWN_BEFORE:
                reason = _REASONS.get(term.field, f"cannot use {term.field}")
                raise SettingsError(
                    f"{where} {reason}. A budget decides before a call is made, by what is known of it then:"
                    f" use {', '.join(_KNOWN_BEFORE)}, is:stream or is:replay."
                )

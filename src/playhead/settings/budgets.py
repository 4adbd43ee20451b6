"""`[[budgets]]`: a limit on what some of the traffic may cost in a day or a month."""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta

from playhead.errors import SettingsError, did_you_mean
from playhead.settings.beforehand import check_known_before
from playhead.settings.section import SettingsTable


class BudgetSettings(SettingsTable, frozen=True, kw_only=True):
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
        check_known_before(self.where, f"{where}.where", "A budget")
        if self.action != "downgrade":
            if self.to is not None:
                raise SettingsError(f'{where} has `to`, which only action = "downgrade" uses. Set that too.')
        elif self.to is None:
            raise SettingsError(f'{where} has nowhere to downgrade to. Name a route, as in to = "cheap".')
        elif self.to not in routes:
            advice = f"{did_you_mean(self.to, routes)} A route is defined under [routes.NAME]."
            raise SettingsError(f"{where}.to: no route is named {self.to!r}. {advice}")

"""How much of a budget is spent."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

import msgspec

from playhead.gateway.budgets.account import PeriodSpend
from playhead.settings.budgets import BudgetSettings

State = Literal["ok", "warning", "downgrading", "blocking"]

_WHEN_SPENT: dict[str, State] = {"warn": "warning", "downgrade": "downgrading", "block": "blocking"}


class BudgetStatus(msgspec.Struct, frozen=True, kw_only=True):
    """One allowance in the present period. `holder` is its user, session or scenario, as `per` says."""

    name: str
    where: str
    period: str
    per: str | None
    holder: str | None
    action: str
    to: str | None
    spent_usd: Decimal
    estimated_usd: Decimal
    """The part of `spent_usd` that is for calls whose cost no record holds."""
    limit_usd: Decimal
    state: State
    resets_at: datetime

    def __str__(self) -> str:
        whose = ""
        if self.per:
            whose = f" for {self.per} {self.holder[:100]!r}" if self.holder else f" for calls with no {self.per}"
        estimate = ""
        if self.estimated_usd:
            estimate = f" Of that, ${self.estimated_usd.normalize():f} is estimated, for calls with no recorded cost."
        return (
            f"Budget {self.name!r}{whose} has spent ${self.spent_usd.normalize():f} of its"
            f" ${self.limit_usd.normalize():f} a {self.period}, and resets at {self.resets_at:%Y-%m-%d %H:%M} UTC."
            f"{estimate}"
        )


def standing_of(budget: BudgetSettings, account: PeriodSpend, holder: str | None) -> BudgetStatus:
    total = account.total(holder)
    spent = total.recorded + total.estimated
    return BudgetStatus(
        name=budget.title,
        where=budget.where,
        period=budget.period,
        per=budget.per,
        holder=holder,
        action=budget.action,
        to=budget.to,
        spent_usd=spent,
        estimated_usd=total.estimated,
        limit_usd=budget.limit,
        state="ok" if spent < budget.limit else _WHEN_SPENT[budget.action],
        resets_at=account.period.end,
    )

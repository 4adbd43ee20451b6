"""Budgets as a table."""

from collections.abc import Iterable

from playhead.cli.views.figures import FigureTable
from playhead.gateway.budgets import BudgetStatus
from playhead.text import format_money


def budgets_table(standings: Iterable[BudgetStatus]) -> FigureTable:
    table = FigureTable(["BUDGET", "SPENT", "LIMIT", "PERIOD", "RESETS (UTC)", "STATE"])
    for each in standings:
        name = f"{each.name}: {each.holder or f'(no {each.per})'}" if each.per else each.name
        money = map(format_money, (each.spent_usd, each.limit_usd))
        style = "" if each.state == "ok" else "red"
        table.add([name, *money, each.period, f"{each.resets_at:%Y-%m-%d}", each.state], style=style)
    return table

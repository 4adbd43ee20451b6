"""Limits on spending, which every process that uses a store keeps together. See docs/costs.md."""

from playhead.gateway.budgets.costs import RelayedRequest
from playhead.gateway.budgets.limits import (
    Admission,
    Budgets,
    BudgetStatus,
    RelayMeter,
    decide,
    decide_blocking,
    refusal_by,
)

__all__ = [
    "Admission",
    "BudgetStatus",
    "Budgets",
    "RelayMeter",
    "RelayedRequest",
    "decide",
    "decide_blocking",
    "refusal_by",
]

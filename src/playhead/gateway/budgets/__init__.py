"""Limits on spending, which every process that uses a store keeps together. See docs/budgets.md."""

from playhead.gateway.budgets.admission import Admission, Budgets, RelayMeter, decide, decide_blocking, refusal_by
from playhead.gateway.budgets.costs import RelayedRequest
from playhead.gateway.budgets.standing import BudgetStatus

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

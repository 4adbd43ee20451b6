"""Limits on spending, which every process that uses a store keeps together. See docs/budgets.md."""

from playhead.gateway.budgets.admission import Admission, Budgets
from playhead.gateway.budgets.standing import Standing

__all__ = ["Admission", "Budgets", "Standing"]

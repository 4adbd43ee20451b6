"""The cost that a provider states in its reply's usage."""

from decimal import Context, Decimal
from typing import Any

from playhead.wire.json_values import Object, as_count, as_object

_KEYS = frozenset({"cost", "cost_in_usd_ticks", "estimated_cost"})
_MOST_USD = 1_000_000
_PLACES = Decimal("1e-12")
_CONTEXT = Context(prec=40, traps=[])


def read_stated_cost(usage: Object) -> Decimal | None:
    """US dollars, if the usage says what the whole call cost."""
    if _KEYS.isdisjoint(usage):
        return None
    if ticks := as_count(usage.get("cost_in_usd_ticks")):  # xAI
        return _read_amount(f"{ticks}e-10")
    cost = usage.get("cost", usage.get("estimated_cost"))  # OpenRouter and DeepInfra
    if isinstance(cost, dict):  # Perplexity
        return _read_amount(cost.get("total_cost")) if cost.get("currency", "USD") == "USD" else None
    if (usd := _read_amount(cost)) is None:
        return None
    # With the customer's own key, OpenRouter's cost is only its fee, and the model's host bills the rest.
    upstream = _read_amount(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
    if usage.get("is_byok", bool(upstream and upstream > usd * 2)):
        return _CONTEXT.add(usd, upstream) if upstream else None
    return usd


def _read_amount(value: Any) -> Decimal | None:
    if type(value) not in (int, float, str):
        return None
    amount = _CONTEXT.create_decimal(str(value))
    if not amount.is_finite() or amount.is_signed() or amount > _MOST_USD:
        return None
    return amount.quantize(_PLACES, context=_CONTEXT)

"""What Vertex AI adds to a model's list price, or takes off it, which the bundled table does not hold."""

import re
from datetime import date, datetime
from decimal import Decimal

from msgspec.structs import replace

from playhead.json_output import plain
from playhead.pricing.price import PER_THOUSAND, Price
from playhead.settings.clouds import find_cloud, to_global_url

_SOURCE = "https://cloud.google.com/vertex-ai/generative-ai/pricing"
_TIER_FACTORS = {"priority": Decimal("1.8"), "flex": Decimal("0.5")}
_REGIONAL_FACTOR = Decimal("1.1")
_DEARER_IN_A_REGION = (
    (re.compile(r"claude-[a-z]+-(?:4-[5-9]|[5-9])\b"), date.min),
    (re.compile(r"gemini-[3-9](?!.*preview)"), date(2026, 7, 1)),
)


def adjust_for_vertex(price: Price, provider: str, base_url: str, at: datetime, service_tier: str | None) -> Price:
    """The price for this type of traffic and this location. Any other host's is unchanged."""
    if provider != "vertex" and find_cloud(base_url) != "google":
        return price
    factor = Decimal(1)
    if price.service_tier is None and service_tier in _TIER_FACTORS:
        factor, price = _TIER_FACTORS[service_tier], replace(price, service_tier=service_tier)
    is_dearer = any(models.match(price.model) and at.date() >= since for models, since in _DEARER_IN_A_REGION)
    if is_dearer and to_global_url(base_url) != base_url:
        factor *= _REGIONAL_FACTOR

    def scale(rates: dict[str, str]) -> dict[str, str]:
        return {name: rate if name in PER_THOUSAND else plain(Decimal(rate) * factor) for name, rate in rates.items()}

    tiers = tuple([replace(tier, rates=scale(tier.rates)) for tier in price.tiers])
    return replace(price, rates=scale(price.rates), tiers=tiers, source=_SOURCE)

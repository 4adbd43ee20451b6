"""Prices as plain text. Nothing is cut to fit, since every digit counts."""

from collections.abc import Sequence

from playhead.pricing.offers import Offer
from playhead.pricing.price import PER_THOUSAND, Price
from playhead.text import UNKNOWN, one_line

_RATES = ("input", "cache_read", "cache_write", "output")
_TITLES = ("MODEL", "PROVIDER", "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "EFFECTIVE", "CHECKED", "FROM")


def price_table(prices: Sequence[Price]) -> str:
    """One line each, in US dollars per million tokens."""
    return _aligned([_TITLES, *map(_line, prices)])


def offer_details(offer: Offer) -> str:
    """Every rate of a price, and its provenance."""
    price, multiplier = offer.price, offer.account.multiplier
    lines = [("Model", price.model), ("Provider", ", ".join(offer.providers) or price.provider)]
    for name, rate in price.rates.items():
        lines.append((name, f"${rate} per {'thousand' if name in PER_THOUSAND else 'million tokens'}"))
    for tier in price.tiers:
        rates = ", ".join([f"{name} ${rate}" for name, rate in tier.rates.items()])
        lines.append((f"Above {tier.above_tokens:,} tokens", rates))
    lines += [
        ("Multiplier", None if multiplier == "1" else multiplier),
        ("Account group", price.account_group),
        ("Effective", price.effective),
        ("Checked", price.checked),
        ("From", _origin(price)),
        ("Source", price.source),
    ]
    return _aligned([(label.replace("_", " ").capitalize(), value) for label, value in lines if value])


def _line(price: Price) -> tuple[str | None, ...]:
    seller = " ".join(filter(None, [price.provider or "any", price.account_group, price.service_tier]))
    model = f"{price.model} (tiered)" if price.tiers else price.model
    return model, seller, *map(price.rates.get, _RATES), price.effective, price.checked, _origin(price)


def _origin(price: Price) -> str:
    return f"{price.origin} ({price.version})" if price.version else price.origin


def _aligned(rows: Sequence[Sequence[str | None]]) -> str:
    cells = [[one_line(cell or UNKNOWN) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells])

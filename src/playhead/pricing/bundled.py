"""The table that genai-prices ships. Importing it is slow, so that waits until a price is needed from it."""

import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from playhead.json_output import plain
from playhead.pricing.price import Price, Tier, strip_date
from playhead.pricing.vertex import adjust_for_vertex

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_RELEASE_DATES = {"0.4.0": "2026-12-16"}
_PROVIDER_IDS = {"gemini": "google", "bedrock": "aws", "vertex": "google", "foundry": "azure"}
_OPEN_WEIGHTS = ("gpt-oss", "gemma")
_LONGEST_NAME = 200
_RATE_NAMES = {
    "web_searches_kcount": "web_search",
    "storage_searches_kcount": "file_search",
    "requests_kcount": "request",
    "output_reasoning_mtok": "reasoning",
}
_PUBLIC_ARN = re.compile(r"^arn:[^/]*:(?:foundation-model|inference-profile)/")
_UNLISTED_TIERS = {"aws": ("priority", "flex", "reserved", "optimized"), "google": ("offpeak", "provisioned")}
"""The service tiers that have prices of their own, which the table may lack."""
_MAKER = re.compile(r"^(?:.*/)?(?:[a-z-]+\.)*")
_EDITION = re.compile(r"(?:[-@](?:\d{8}|\d{3,4}|\d\d-\d\d|\d\d-20\d\d|v\d(?::\d)?|latest|preview|exp|default))*[-@]?$")


@cache
def table_version() -> str:
    """The version of genai-prices that is installed."""
    from importlib.metadata import version

    return version("genai-prices")


def bundled_price(provider: str, base_url: str, model: str, at: datetime, service_tier: str | None) -> Price | None:
    """The price of exactly this model at this provider. `model` is a `model_key`."""
    found = _find_entry(provider, base_url, _PUBLIC_ARN.sub("", model))
    price = found and _convert_price(*found, at, service_tier)
    return price and adjust_for_vertex(price, provider, base_url, at, service_tier)


def bundled_prices(at: datetime, model: str | None = None) -> Iterator[Price]:
    """Every standard price in force, or each provider's for one model."""
    for provider in _load_providers().values():
        for entry in provider.models if model is None else filter(None, [_find_model(provider.models, model)]):
            if price := _convert_price(provider, entry, at, None):
                yield price


@cache
def _load_providers() -> dict[str, "Provider"]:
    from genai_prices.data import providers

    return {provider.id: provider for provider in providers}


@lru_cache(maxsize=1024)
def _find_entry(name: str, base_url: str, model: str) -> tuple["Provider", "ModelInfo"] | None:
    providers = _load_providers()
    provider = next((each for each in providers.values() if re.match(each.api_pattern, base_url)), None)
    if provider is None:
        name = name.lower()
        provider = providers.get(_PROVIDER_IDS.get(name, name))
        # At another address, a closed model is behind a proxy, but an open one is likely the user's own.
        if provider is None or model.startswith(_OPEN_WEIGHTS):
            return None
    resold = [entry for maker in provider.fallback_model_providers or () for entry in providers[maker].models]
    entry = _find_model([*provider.models, *resold], model)
    return (provider, entry) if entry else None


def _find_model(entries: list["ModelInfo"], model: str) -> "ModelInfo | None":
    if len(model) > _LONGEST_NAME:
        return None
    names = dict.fromkeys([model, strip_date(model)])
    return next((entry for name in names for entry in entries if entry.is_match(name) and _is_same(entry, name)), None)


def _is_same(entry: "ModelInfo", model: str) -> bool:
    """Whether the entry is this model, in any edition. The table alone would give `big-mini` the price of `big`."""
    return _family(model) in map(_family, [entry.id, *_spellings(entry.match)])


def _spellings(clause: Any) -> Iterator[str]:
    for kind, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from _spellings(inner)
        elif kind != "regex":
            yield value.lower()


def _family(model: str) -> str:
    if model.startswith("ft:"):
        model = model.split(":")[1]
    return _EDITION.sub("", _MAKER.sub("", model))


def _convert_price(provider: "Provider", entry: "ModelInfo", at: datetime, service_tier: str | None) -> Price | None:
    # Another provider's model is resold at its standard price.
    variants = (entry.price_variants or ()) if any(entry is own for own in provider.models) else ()
    asked = dict.fromkeys(["service_tier", "speed", "processing"], service_tier) if service_tier else {}
    applying = [variant for variant in variants if variant.when.items() <= asked.items() and _is_active(variant, at)]
    if not applying and service_tier in _UNLISTED_TIERS.get(provider.id, ()):
        return None
    rates: dict[str, str] = {}
    steps: dict[int, dict[str, str]] = {}
    for key, value in vars(entry.get_prices(at, asked if applying else None)).items():
        if value is None or not (key.endswith("_mtok") or key in _RATE_NAMES):
            continue
        name = _RATE_NAMES.get(key, key.removesuffix("_mtok"))
        rates[name] = plain(value if isinstance(value, Decimal) else value.base)
        for tier in getattr(value, "tiers", ()):
            steps.setdefault(tier.start, {})[name] = plain(tier.price)
    if "input" not in rates:
        return None
    conditions = [*applying, *(entry.prices if isinstance(entry.prices, list) else ())]
    starts = [getattr(each.constraint, "start_date", None) for each in conditions if _is_active(each, at)]
    return Price(
        model=entry.id,
        provider=provider.id,
        service_tier=service_tier if applying else None,
        rates=rates,
        tiers=tuple([Tier(*step) for step in sorted(steps.items())]),
        effective=max([start.isoformat() for start in starts if start], default=None),
        checked=_RELEASE_DATES.get(table_version()),
        origin="bundled",
        source=next(iter(provider.pricing_urls or ()), None),
        version=f"genai-prices {table_version()}",
    )


def _is_active(condition: Any, at: datetime) -> bool:
    return condition.constraint is None or bool(condition.constraint.active(at))

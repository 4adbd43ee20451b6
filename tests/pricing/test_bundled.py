"""The bundled table gives its own library's amounts, but only for the model that was called."""

from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from msgspec.structs import replace

from playhead.exchange import Exchange
from playhead.pricing.book import PriceBook
from playhead.pricing.cost import price_call, quote
from playhead.wire.parse import read_exchange

from support.shared import real_traffic

AT = datetime(2026, 12, 20, 12, tzinfo=UTC)
BOOK = PriceBook()


def priced(case, **options):
    exchange = Exchange(
        id=case["id"],
        started_us=int(AT.timestamp()) * 1_000_000,
        api=case["api"],
        provider="real",
        base_url=f"https://{case['host']}",
        path=case["path"],
        request=case["request_body"].encode(),
        status=case["status"],
        response=case["response_body"].encode(),
    )
    reading = read_exchange(exchange)
    return reading, *price_call(BOOK, exchange, reading, **options)


@pytest.mark.slow
def test_real_traffic_costs_what_the_library_says():
    compared, differences = 0, []
    for case in real_traffic():
        (_, answer, _), usage, cost = priced(case)
        row, raw = cost.price_row, answer.raw_usage
        # The library's own readers miss the tokens of compaction, and the searches of Responses and Gemini.
        # It also has no prices for Vertex's tiers.
        if answer.billed_searches or (raw or {}).get("trafficType", "ON_DEMAND") != "ON_DEMAND":
            continue
        if row is None or usage.estimated or raw.get("iterations") or "_search_call" in case["response_body"]:
            continue
        flavor = {"openai-chat": "chat", "openai-responses": "responses", "openai-embeddings": "embeddings"}
        body = {"model": row.model, "modelVersion": row.model, "usage": raw, "usageMetadata": raw}
        try:
            theirs = genai_prices.extract_usage(
                body, provider_id=row.provider, api_flavor=flavor.get(case["api"], "default")
            ).usage
        except (ValueError, LookupError):
            theirs = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cache_read_tokens,
                cache_write_tokens=usage.cache_write_tokens,
            )
        # Some hosts count reasoning in the total alone, which the library leaves unpriced.
        if (theirs.output_tokens or 0) != (usage.output_tokens or 0):
            continue
        expected = genai_prices.calc_price(
            theirs,
            (answer.model or row.model).removeprefix("models/"),
            provider_id=row.provider,
            genai_request_timestamp=AT,
            price_context={"service_tier": answer.service_tier or "", "speed": raw.get("speed") or ""},
        ).total_price
        compared += 1
        if cost.usd != expected:
            differences.append((case["id"], cost.usd, expected))
    assert differences == []
    assert compared > 100


def test_a_pinned_row_outlasts_the_table():
    case = next(case for case in real_traffic() if priced(case)[2].usd)
    cost = priced(case)[2]
    old = replace(cost, pricing_checked_date="2020-01-01", price_row=replace(cost.price_row, multiplier="2"))
    assert priced(case, pinned=old)[2] == replace(old, usd=cost.usd * 2)


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("anthropic", "claude-sonnet-4-5-madeup"),
        ("anthropic", "claude-sonnet-4-5-1"),
        ("gemini", "gemini-2.5-pro-ultra"),
        ("gemini", "gemma-3-27b-it"),
        ("openai", "gpt-5-nano-turbo"),
        ("openai", "gpt-oss-120b"),
        ("local", "gpt-oss-120b"),
        ("my-openai-proxy", "gpt-4o-mini"),
    ],
)
def test_a_loose_match_has_no_price(provider, model):
    assert quote(BOOK, provider, model, 1000, 1000, at=AT) is None


@pytest.mark.parametrize(
    ("provider", "model", "usd"),
    [
        ("anthropic", "claude-sonnet-4-5-20250929", "0.018"),
        ("anthropic", "claude-sonnet-4.5", "0.018"),
        ("anthropic", "claude-3-5-sonnet-latest", "0.018"),
        ("gemini", "models/gemini-2.0-flash-001", "0.0005"),
        ("gemini", "gemini-2.5-pro-preview-05-06", "0.0045"),
        ("openai", "GPT-4o-mini", "0.00075"),
        ("azure", "gpt-4o-mini-2024-07-18", "0.00075"),
    ],
)
def test_snapshots_and_aliases_have_their_models_price(provider, model, usd):
    assert quote(BOOK, provider, model, 1000, 1000, at=AT) == Decimal(usd)


@pytest.mark.parametrize("hour", [2, 7, 12, 20])
@pytest.mark.parametrize(("provider", "model"), [("deepseek", "deepseek-chat"), ("openai", "gpt-5.4")])
def test_hours_of_the_day_and_context_tiers_count(provider, model, hour):
    at, usage = AT.replace(hour=hour), genai_prices.Usage(input_tokens=300_000, output_tokens=1000)
    expected = genai_prices.calc_price(usage, model, provider_id=provider, genai_request_timestamp=at).total_price
    assert quote(BOOK, provider, model, 300_000, 1000, at=at) == expected

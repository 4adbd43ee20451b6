"""Work out the cost of a call from its token counts, given or estimated, and a price."""

import time
from collections.abc import Iterator
from datetime import datetime
from decimal import Context, Decimal
from functools import lru_cache, reduce
from math import ceil

from msgspec import UNSET
from msgspec.structs import replace

from playhead.conversation import Answer, Conversation, Media, Other, Part, ToolCall, ToolResult
from playhead.exchange import Exchange
from playhead.json_output import plain
from playhead.pricing.book import PriceBook, PriceQuery
from playhead.pricing.stated import read_stated_cost
from playhead.record import Charge, Cost, PriceRow, Usage
from playhead.wire.json_values import Object, as_count, as_name, as_object, as_text, dump, objects
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import ANSWER, PROMPT, REQUEST_BODY, lacks

_MODALITIES = ("audio", "image", "video")
_MODALITY_FIELDS = {f"{modality}_tokens": modality for modality in _MODALITIES}

PART_OF = {
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "reasoning": "output",
    **{f"input_{modality}": "input" for modality in _MODALITIES},
    **{f"output_{modality}": "output" for modality in _MODALITIES},
    **{f"cache_{modality}_read": "cache_read" for modality in _MODALITIES},
}
"""The wider kind that each kind of token is counted in. A kind with no rate of its own takes that one's."""

_OPENAI_DETAILS = {
    "prompt_tokens_details": "input_{}",
    "input_tokens_details": "input_{}",
    "completion_tokens_details": "output_{}",
    "output_tokens_details": "output_{}",
}
_GEMINI_DETAILS = {
    "promptTokensDetails": "input_{}",
    "toolUsePromptTokensDetails": "input_{}",
    "cacheTokensDetails": "cache_{}_read",
    "candidatesTokensDetails": "output_{}",
    "input_tokens_by_modality": "input_{}",
    "tool_use_tokens_by_modality": "input_{}",
    "cached_tokens_by_modality": "cache_{}_read",
    "output_tokens_by_modality": "output_{}",
}

_SEARCH_CALLS = {"web_search_call": "web_search", "x_search_call": "web_search", "file_search_call": "file_search"}
_PREMIUM_TIERS = ("priority", "fast", "ultrafast")
_US_ONLY_SHARE = Decimal("0.1")
"""What Anthropic adds to the price of tokens for `inference_geo: "us"`."""
_PREVIEW_SEARCH_USD = Decimal("0.025")
"""What OpenAI charges for a search with `web_search_preview`, if the model does not reason."""

_PER_CHARACTER = 0.25
# Scripts that need more bytes of UTF-8 also need more tokens: about 0.55 a Cyrillic letter, 0.85 a Chinese one.
_PER_EXTRA_BYTE = 0.3
_PER_MESSAGE = 4
_PER_MEDIA = 1000

# Wide enough that nothing is rounded, whatever the program has done to its own context.
_EXACT = Context(prec=400)
_decimal = lru_cache(maxsize=1024)(Decimal)


def price_call(
    book: PriceBook, exchange: Exchange, parsed: ParsedCall, *, pinned: Cost | None = None
) -> tuple[Usage, Cost]:
    """A call's usage, completed by estimates, and its cost. An earlier cost, `pinned`, keeps its row and dates."""
    conversation, answer, record = parsed
    terms = pinned if pinned and pinned.pricing_snapshot_id else None
    if not _was_served(parsed):
        return record.usage, Cost(pricing_snapshot_id=terms.pricing_snapshot_id if terms else book.id)
    usage, given = complete_usage(conversation, answer), answer.usage
    # Text that was not kept cannot be measured.
    if given.input_tokens is None and lacks(exchange.source, PROMPT, REQUEST_BODY):
        usage = replace(usage, input_tokens=None)
    if given.output_tokens is None and lacks(exchange.source, ANSWER):
        usage = replace(usage, output_tokens=None)
    if terms is None:
        models, minute = (answer.model, conversation.model), exchange.started_us // 60_000_000
        query = PriceQuery(exchange.provider, exchange.base_url, models, minute, service_tier(answer))
        terms = book.terms_for(query, usage.input_tokens or 0)
    cost = _price_by_rows(book, exchange, parsed, usage, terms)
    stated = read_stated_cost(as_object(answer.raw_usage)) if answer.whole else None
    if stated is None or (cost.usd is not None and cost.price_row and cost.price_row.origin != "bundled"):
        return usage, cost
    usd = _EXACT.multiply(stated, _decimal(book.account(exchange.provider).multiplier))
    return usage, Cost(usd=_trim(usd), pricing_snapshot_id=terms.pricing_snapshot_id, stated=True)


def _price_by_rows(book: PriceBook, exchange: Exchange, parsed: ParsedCall, usage: Usage, terms: Cost) -> Cost:
    answer, row = parsed.answer, terms.price_row
    if row is None or (usage.estimated and None in (usage.input_tokens, usage.output_tokens)):
        return terms
    tokens, uses = _count_tokens(usage, as_object(answer.raw_usage)), _count_uses(answer)
    usd = _add_up(row, tokens, uses)
    extras = list(_price_extras(book, exchange, parsed, terms)) if answer.extra_usage else []
    extras += list(_find_surcharges(row, parsed, tokens, uses, extras))
    if not extras:
        return replace(terms, usd=usd, extras=UNSET)
    apart = {extra.name for extra in answer.extra_usage if extra.is_billed_apart}
    return replace(
        terms, usd=_sum([usd, *[each.usd for each in extras if each.name not in apart]]), extras=tuple(extras)
    )


def _price_extras(book: PriceBook, exchange: Exchange, parsed: ParsedCall, terms: Cost) -> Iterator[Charge]:
    """Price the work of other models, each at the row that `terms` holds for it, or else at its own."""
    pinned = terms.extras or ()
    for at, extra in enumerate(parsed.answer.extra_usage):
        row = next((old.price_row for old in pinned[at : at + 1] if old.model == extra.model), None)
        if extra.usage is None:
            yield Charge(name=extra.name, model=extra.model)
            continue
        query = PriceQuery(exchange.provider, exchange.base_url, (extra.model,), exchange.started_us // 60_000_000)
        row = row or book.terms_for(query, extra.usage.input_tokens or 0).price_row
        usd = _add_up(row, _count_tokens(extra.usage, as_object(extra.raw_usage)), {}) if row else None
        yield Charge(name=extra.name, model=extra.model, usd=usd, price_row=row)


def _find_surcharges(
    row: PriceRow, parsed: ParsedCall, tokens: dict[str, int], uses: dict[str, int], extras: list[Charge]
) -> Iterator[Charge]:
    """What the row has no rate for. Only the bundled table is corrected: a user's own price is taken as it stands."""
    conversation, answer, _ = parsed
    for kind in ("web_search", "file_search"):
        if uses[kind] and kind not in row.rates:
            yield Charge(name=kind.replace("_", " "))
    if "output_image" in tokens:
        if row.origin == "bundled" and "output_image" not in row.rates:
            yield Charge(name="image generation")
    elif "output_image" in row.rates and any(isinstance(part, Media) and part.kind == "image" for part in answer.parts):
        yield Charge(name="image generation")
    if row.origin != "bundled":
        return
    tier = service_tier(answer)
    # Claude's priority tier is a commitment, and has no price for each call.
    if tier in _PREMIUM_TIERS and not row.service_tier and not (tier == "priority" and "claude" in row.model):
        yield Charge(name=f"{tier} tier")
    if as_object(answer.raw_usage).get("inference_geo") == "us":
        listed = [each.usd for each in extras if each.price_row and each.price_row.origin == "bundled"]
        base = _sum([_add_up(row, tokens, {}), *listed])
        yield Charge(name="US-only inference", usd=_trim(base and _EXACT.multiply(base, _US_ONLY_SHARE)))
    if uses["web_search"] and row.model.startswith("gpt-4") and "web_search" in row.rates:
        kinds = [as_text(as_object(tool.native).get("type")) for tool in conversation.tools]
        each = _EXACT.subtract(_PREVIEW_SEARCH_USD, _decimal(row.rates["web_search"]).scaleb(-3, _EXACT))
        if each > 0 and any(kind.startswith("web_search_preview") for kind in kinds):
            usd = _EXACT.multiply(_EXACT.multiply(each, uses["web_search"]), _decimal(row.multiplier))
            yield Charge(name="preview search surcharge", usd=_trim(usd))


def _sum(amounts: list[Decimal | None]) -> Decimal | None:
    return None if None in amounts else _trim(reduce(_EXACT.add, filter(None, amounts), _decimal("0")))


def _trim(usd: Decimal | None) -> Decimal | None:
    return None if usd is None else Decimal(plain(usd))


def quote(
    book: PriceBook, provider: str, model: str, input_tokens: int, output_tokens: int, *, at: datetime | None = None
) -> Decimal | None:
    """What a call of this size would cost with nothing cached, or None if its price is unknown."""
    minute = int(at.timestamp() if at else time.time()) // 60
    row = book.terms_for(PriceQuery(provider, book.account(provider).address, (model,), minute), input_tokens).price_row
    return _add_up(row, {"input": input_tokens, "output": output_tokens}, {"request": 1}) if row else None


def _was_served(parsed: ParsedCall) -> bool:
    """Whether a model is known to have worked on the call."""
    _, answer, record = parsed
    if record.status is None or not 200 <= record.status < 300:
        return False
    if answer.parts or answer.usage.input_tokens is not None:
        return True
    return answer.understood and record.outcome != "error" and answer.finish_reason not in ("queued", "in_progress")


def _add_up(row: PriceRow, tokens: dict[str, int], uses: dict[str, int]) -> Decimal | None:
    rates, millionths = row.rates, _decimal("0")
    for kind, count in tokens.items():
        if count:
            while kind not in rates:
                if kind not in PART_OF:
                    return None
                kind = PART_OF[kind]
            millionths = _EXACT.fma(_decimal(rates[kind]), count, millionths)
    for kind, count in uses.items():
        if count and kind in rates:
            millionths = _EXACT.fma(_decimal(rates[kind]), count * 1000, millionths)
        elif count and kind != "request":  # Few models have a fee for each request, but no hosted search is free.
            return None
    return Decimal(plain(_EXACT.multiply(millionths, _decimal(row.multiplier)).scaleb(-6, _EXACT)))


def _count_tokens(usage: Usage, raw: Object) -> dict[str, int]:
    """Count tokens by kind. They add up to the input and output, even if a provider's details claim more."""
    tokens = {"input": usage.input_tokens or 0, "output": usage.output_tokens or 0}
    parts = {
        "cache_read": usage.cache_read_tokens,
        "cache_write": usage.cache_write_tokens,
        "cache_write_1h": _count_hour_writes(raw),
        "reasoning": usage.reasoning_tokens,
        **_count_media_tokens(raw),
    }
    for kind, count in parts.items():
        if count and (whole := PART_OF[kind]) in tokens:
            tokens[kind] = min(count, tokens[whole])
            tokens[whole] -= tokens[kind]
    return tokens


def _count_hour_writes(raw: Object) -> int | None:
    """The tokens that were written to the cache for an hour, which costs more than the usual minutes."""
    if "cacheDetails" not in raw and "cache_creation" not in raw:
        return None
    listed = [
        as_count(each.get("inputTokens")) or 0 for each in objects(raw.get("cacheDetails")) if each.get("ttl") == "1h"
    ]
    return sum(listed) or as_count(as_object(raw.get("cache_creation")).get("ephemeral_1h_input_tokens"))


def _count_uses(answer: Answer) -> dict[str, int]:
    """Count what is charged by the thousand: the request itself, and the searches of hosted tools."""
    uses = {"request": 1, "web_search": 0, "file_search": 0}
    for part in answer.parts:
        if isinstance(part, Other) and part.kind in _SEARCH_CALLS:
            # Opening a page, or finding text in it, is free.
            action = as_object(as_object(part.value).get("action"))
            uses[_SEARCH_CALLS[part.kind]] += action.get("type", "search") == "search"
    uses["web_search"] = _read_searches(as_object(answer.raw_usage)) or answer.billed_searches or uses["web_search"]
    return uses


def _read_searches(raw: Object) -> int | None:
    """The searches that Anthropic, OpenRouter, Qwen or Perplexity count in their usage."""
    if tools := raw.get("server_tool_use") or raw.get("server_tool_use_details"):
        return as_count(as_object(tools).get("web_search_requests"))
    if plugins := raw.get("plugins"):
        return as_count(as_object(as_object(plugins).get("search")).get("count"))
    return as_count(raw.get("num_search_queries"))


def service_tier(answer: Answer) -> str | None:
    """The service tier that the reply names, whatever the request asked for."""
    if as_name(as_object(answer.raw_usage).get("speed")) == "fast":
        return "fast"
    return answer.service_tier and answer.service_tier.lower()


def _count_media_tokens(raw: Object) -> dict[str, int]:
    tokens: dict[str, int] = {}
    for key, details in raw.items():
        if name := _OPENAI_DETAILS.get(key):
            for field, count in as_object(details).items():
                if count and (modality := _MODALITY_FIELDS.get(field)):
                    tokens[name.format(modality)] = as_count(count) or 0
        elif key == "cached_tokens_details":
            tokens["cache_image_read"] = as_count(as_object(details).get("cached_image_tokens")) or 0
        elif name := _GEMINI_DETAILS.get(key):
            for detail in objects(details):
                if (modality := as_text(detail.get("modality")).lower()) in _MODALITIES:
                    kind = name.format(modality)
                    tokens[kind] = tokens.get(kind, 0) + (as_count(detail.get("tokenCount", detail.get("tokens"))) or 0)
    for modality in _MODALITIES if tokens else ():
        if cached := tokens.get(f"cache_{modality}_read"):
            tokens[f"input_{modality}"] = max(0, tokens.get(f"input_{modality}", 0) - cached)
    return tokens


def estimate_input(conversation: Conversation) -> int:
    """Roughly how many tokens a request holds."""
    messages = sum([_PER_MESSAGE + _estimate_parts(message.parts) for message in conversation.messages])
    tools = sum([_estimate_json([tool.name, tool.description, tool.parameters]) for tool in conversation.tools])
    return ceil(messages + tools)


def complete_usage(conversation: Conversation, answer: Answer) -> Usage:
    """The provider's counts, with estimates for those that are missing or that stopped before the answer did."""
    usage = answer.usage
    if not usage.estimated:
        return usage
    sent, written = usage.input_tokens, usage.output_tokens
    if sent is None:
        sent = max(estimate_input(conversation), (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0))
    if written is None or not answer.whole:
        written = max(written or 0, ceil(_estimate_parts(answer.parts)))
    return replace(usage, input_tokens=sent, output_tokens=written)


def _estimate_parts(parts: tuple[Part, ...]) -> float:
    return sum(map(_estimate_part, parts))


def _estimate_part(part: Part) -> float:
    match part:
        case Media():
            return _PER_MEDIA
        case ToolCall():
            return _estimate_json([part.name, part.arguments])
        case ToolResult():
            return _estimate_parts(part.parts)
        case Other():
            # It may hold encoded data of any size, which is not charged as text.
            return min(_estimate_json(part.value), _PER_MEDIA)
        case _:
            return _estimate_text(part.text)


def _estimate_json(value: object) -> float:
    return _estimate_text(dump(value).decode())


def _estimate_text(text: str) -> float:
    extra_bytes = 0 if text.isascii() else len(text.encode("utf-8", "replace")) - len(text)
    return len(text) * _PER_CHARACTER + extra_bytes * _PER_EXTRA_BYTE

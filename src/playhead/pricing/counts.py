"""What a call is charged for: its usage split into kinds that do not overlap, under the names of their rates."""

from playhead.conversation import Answer, Other
from playhead.record import Usage
from playhead.wire.documents import Object, as_count, as_name, as_object, as_text, objects

_MODALITIES = ("audio", "image", "video")

PART_OF = {
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "reasoning": "output",
    **{f"input_{modality}": "input" for modality in _MODALITIES},
    **{f"output_{modality}": "output" for modality in _MODALITIES},
    **{f"cache_{modality}_read": "cache_read" for modality in _MODALITIES},
}
"""The kind that each is counted within, and whose rate it has if it has none of its own."""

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
}


def tokens_by_kind(usage: Usage, answer: Answer) -> dict[str, int]:
    """They add up to the input and output, even where a provider's details claim more than its totals."""
    raw = as_object(answer.raw_usage)
    tokens = {"input": usage.input_tokens or 0, "output": usage.output_tokens or 0}
    parts = {
        "cache_read": usage.cache_read_tokens,
        "cache_write": usage.cache_write_tokens,
        "cache_write_1h": as_count(as_object(raw.get("cache_creation")).get("ephemeral_1h_input_tokens")),
        "reasoning": usage.reasoning_tokens,
        **_media_tokens(raw),
    }
    for kind, count in parts.items():
        if count and (whole := PART_OF[kind]) in tokens:
            tokens[kind] = min(count, tokens[whole])
            tokens[whole] -= tokens[kind]
    return tokens


def uses_by_kind(answer: Answer) -> dict[str, int]:
    """What is charged by the thousand: the request itself, and the searches of hosted tools."""
    tools = as_object(as_object(answer.raw_usage).get("server_tool_use"))
    searches = as_count(tools.get("web_search_requests")) or answer.billed_searches
    uses = {"request": 1, "web_search": searches, "file_search": 0}
    for part in answer.parts:
        if isinstance(part, Other) and part.kind in ("web_search_call", "file_search_call"):
            # Opening a page, or finding text in it, is free.
            action = as_object(as_object(part.value).get("action"))
            uses[part.kind.removesuffix("_call")] += action.get("type", "search") == "search"
    return uses


def service_tier(answer: Answer) -> str | None:
    """How the reply says that it was served, whatever the request asked for."""
    if as_name(as_object(answer.raw_usage).get("speed")) == "fast":
        return "fast"
    return answer.service_tier and answer.service_tier.lower()


def _media_tokens(raw: Object) -> dict[str, int]:
    tokens: dict[str, int] = {}
    for key, details in raw.items():
        if name := _OPENAI_DETAILS.get(key):
            for modality in _MODALITIES:
                if count := as_object(details).get(f"{modality}_tokens"):
                    tokens[name.format(modality)] = as_count(count) or 0
        elif name := _GEMINI_DETAILS.get(key):
            for detail in objects(details):
                if (modality := as_text(detail.get("modality")).lower()) in _MODALITIES:
                    kind = name.format(modality)
                    tokens[kind] = tokens.get(kind, 0) + (as_count(detail.get("tokenCount")) or 0)
    for modality in _MODALITIES if tokens else ():
        if cached := tokens.get(f"cache_{modality}_read"):
            tokens[f"input_{modality}"] = max(0, tokens.get(f"input_{modality}", 0) - cached)
    return tokens

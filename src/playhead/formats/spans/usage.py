"""Token counts, under the names that tracers give them."""

from playhead.formats.spans.span import count
from playhead.record import Usage
from playhead.wire.documents import Object

_INPUT = ("input_tokens", "prompt_tokens", "prompt", "input", "promptTokens", "inputTokens", "tokens")
_OUTPUT = ("output_tokens", "completion_tokens", "completion", "output", "completionTokens", "outputTokens")
_TOTAL = ("total", "total_tokens", "totalTokens")
_CACHE_READ = (
    "cache_read.input_tokens",
    "cache_read_input_tokens",
    "cache_read_tokens",
    "input_tokens.cached",
    "details.cache_read_tokens",
    "details.cache_read_input_tokens",
    "details.cached_content_tokens",
    "prompt_details.cache_read",
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "input_cached_tokens",
    "input_cache_read",
    "cachedInputTokens",
)
_CACHE_WRITE = (
    "cache_creation.input_tokens",
    "cache_write.input_tokens",
    "cache_creation_input_tokens",
    "details.cache_write_tokens",
    "details.cache_creation_input_tokens",
    "prompt_details.cache_write",
    "input_cache_creation",
)
_REASONING = (
    "reasoning.output_tokens",
    "reasoning_tokens",
    "details.reasoning_tokens",
    "details.thoughts_tokens",
    "completion_details.reasoning",
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_reasoning_tokens",
    "output_reasoning",
    "reasoningTokens",
)


def read_usage(counts: Object, *, apart: bool = False) -> Usage | None:
    """With `apart`, input and output leave out cached and reasoning tokens, unless the total shows otherwise."""
    sent, written, total = count(counts, *_INPUT), count(counts, *_OUTPUT), count(counts, *_TOTAL)
    if not sent and not written:
        return None
    read, kept, thought = count(counts, *_CACHE_READ), count(counts, *_CACHE_WRITE), count(counts, *_REASONING)
    cached, reasoned = (read or 0) + (kept or 0), thought or 0
    left_out = cached + reasoned if apart else 0
    if total:
        left_out = total - (sent or 0) - (written or 0)
    if sent is not None and (cached > sent or left_out in (cached, cached + reasoned)):
        sent += cached
        left_out -= cached
    if written is not None and (reasoned > written or left_out == reasoned):
        written += reasoned
    return Usage(
        input_tokens=sent,
        output_tokens=written,
        cache_read_tokens=read,
        cache_write_tokens=kept,
        reasoning_tokens=thought,
        estimated=False,
    )

"""Token counts as OpenAI gives them: cached tokens within the input, and reasoning within the output."""

from playhead.wire.documents import Object
from playhead.wire.translate.replies.draft import NeutralReply


def write_usage(draft: NeutralReply, input_key: str, output_key: str) -> Object | None:
    """The counts, which chat and Responses give alike under different names. None if the provider gave none."""
    if not draft.is_counted:
        return None
    usage = draft.usage
    sent, written = usage.input_tokens or 0, usage.output_tokens or 0
    cache = {"cached_tokens": usage.cache_read_tokens or 0, "cache_write_tokens": usage.cache_write_tokens or 0}
    return {
        input_key: sent,
        output_key: written,
        "total_tokens": sent + written,
        f"{input_key}_details": cache,
        f"{output_key}_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }

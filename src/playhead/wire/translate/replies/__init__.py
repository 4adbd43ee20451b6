"""A provider's answer, written as a reply of the API that the caller speaks."""

from collections.abc import Callable
from typing import NamedTuple

from playhead.conversation import Answer
from playhead.wire.apis.base import WireApi
from playhead.wire.json_values import Object
from playhead.wire.translate.replies import anthropic, gemini, openai
from playhead.wire.translate.replies.neutral import JSON, NeutralError, NeutralReply, Written, draft_of, error_of

__all__ = ["TranslatedReply", "translate_reply"]

_WRITERS: dict[str, Callable[[NeutralReply], Written]] = {
    "openai-chat": openai.write_chat,
    "openai-responses": openai.write_responses,
    "anthropic-messages": anthropic.write,
    "gemini": gemini.write,
}


class TranslatedReply(NamedTuple):
    """What to send to the caller. `dropped` names what its API has no form for."""

    status: int
    content_type: str
    chunks: tuple[bytes, ...]
    dropped: tuple[str, ...]
    failure: NeutralError | None = None


def translate_reply(
    answer: Answer, status: int, source: WireApi, target: WireApi, path: str, body: Object, *, created: int = 0
) -> TranslatedReply:
    """The reply of `source`, for a caller who sent `body` to `path` of `target`: whole, or as the stream it asked for.

    `created` is the Unix time that OpenAI's replies state.
    """
    if error := error_of(answer, status, target):
        return TranslatedReply(error.status, JSON, (target.error_body(*error),), (), error)
    draft = draft_of(answer, source, target, path, body, created)
    content_type, chunks = _WRITERS[target.name](draft)
    return TranslatedReply(200, content_type, tuple(chunks), tuple(dict.fromkeys(draft.dropped)))

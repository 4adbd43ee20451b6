"""Put a request into another API: read it into one neutral form, and write that with the target's writer."""

from typing import NamedTuple

from playhead.exchange import Headers
from playhead.wire.apis.base import WireApi
from playhead.wire.json_values import Object
from playhead.wire.translate.requests import anthropic, gemini, openai
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.neutral import read

__all__ = ["Translated", "translate_request"]

_WRITERS = {
    "openai-chat": openai.write_chat,
    "openai-responses": openai.write_responses,
    "anthropic-messages": anthropic.write,
    "gemini": gemini.write,
}


class Translated(NamedTuple):
    """A request for the target, the headers that it must go with, and what could not be carried."""

    body: Object
    headers: Headers
    dropped: tuple[str, ...]


def translate_request(source: WireApi, path: str, body: Object, target: WireApi, model: str) -> Translated:
    """The same request for `model` in the target's API, never streamed. Gemini's model belongs in the path.

    Raises Untranslatable where leaving something out would change the meaning.
    """
    losses = Losses(source, target)
    if source.name not in _WRITERS or target.name not in _WRITERS:
        raise losses.refusal("only chat requests are translated, and embeddings are not")
    written = _WRITERS[target.name](read(path, body, model, losses), losses)
    return Translated(written, anthropic.HEADERS if target.family == "anthropic" else (), losses.dropped)

"""The wire APIs: bytes in, values out, no I/O."""

from urllib.parse import unquote

from playhead.record import Api
from playhead.wire.apis.anthropic import AnthropicMessages
from playhead.wire.apis.base import WireApi
from playhead.wire.apis.gemini import Gemini
from playhead.wire.apis.openai_chat import OpenAIChat
from playhead.wire.apis.openai_embeddings import OpenAIEmbeddings
from playhead.wire.apis.openai_responses import OpenAIResponses
from playhead.wire.side_effects import Hazard

__all__ = ["APIS", "Hazard", "WireApi", "api_for"]

APIS: dict[Api, WireApi] = {
    api.name: api for api in (OpenAIChat(), OpenAIResponses(), OpenAIEmbeddings(), AnthropicMessages(), Gemini())
}


def api_for(path: str) -> WireApi | None:
    """The API that a path belongs to, by how it ends. None for a provider's other endpoints."""
    path = unquote(path.partition("?")[0]).rstrip("/")
    return next((api for api in APIS.values() if api.endpoint.search(path)), None)

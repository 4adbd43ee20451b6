"""The wire APIs: bytes in, values out, no I/O."""

from urllib.parse import unquote

from playhead.record import Api
from playhead.wire.anthropic import AnthropicMessages
from playhead.wire.api import WireApi
from playhead.wire.gemini import Gemini
from playhead.wire.hazards import Hazard
from playhead.wire.openai_chat import OpenAIChat
from playhead.wire.openai_embeddings import OpenAIEmbeddings
from playhead.wire.openai_responses import OpenAIResponses

__all__ = ["APIS", "Hazard", "WireApi", "api_for"]

APIS: dict[Api, WireApi] = {
    api.name: api for api in (OpenAIChat(), OpenAIResponses(), OpenAIEmbeddings(), AnthropicMessages(), Gemini())
}


def api_for(path: str) -> WireApi | None:
    """The API that a path belongs to, by how it ends. None for a provider's other endpoints."""
    path = unquote(path.partition("?")[0]).rstrip("/")
    return next((api for api in APIS.values() if api.endpoint.search(path)), None)

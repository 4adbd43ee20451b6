"""The wire APIs: bytes in, values out, no I/O. Other packages ask a `WireApi`, and never which one they have."""

from urllib.parse import unquote

from playhead.record import Api
from playhead.settings import Family, ProviderSettings
from playhead.wire.apis.anthropic import AnthropicMessages
from playhead.wire.apis.base import WireApi
from playhead.wire.apis.bedrock_converse import BedrockConverse
from playhead.wire.apis.bedrock_invoke import BedrockInvoke
from playhead.wire.apis.gemini import Gemini
from playhead.wire.apis.gemini_interactions import GeminiInteractions
from playhead.wire.apis.openai_chat import OpenAIChat
from playhead.wire.apis.openai_embeddings import OpenAIEmbeddings
from playhead.wire.apis.openai_responses import OpenAIResponses
from playhead.wire.apis.vertex_anthropic import VertexAnthropic
from playhead.wire.side_effects import Hazard
from playhead.wire.vertex import is_vertex

__all__ = ["APIS", "DEFAULT_API", "EMBEDDING_API", "USUAL_API", "Hazard", "WireApi", "api_for", "choose_api"]

DEFAULT_API = OpenAIChat()
"""The API in which Playhead writes its own requests, and the one assumed where nothing tells. It holds any call."""
EMBEDDING_API = OpenAIEmbeddings()
"""The API in which Playhead asks for embeddings."""

APIS: dict[Api, WireApi] = {
    api.name: api
    for api in (
        DEFAULT_API,
        OpenAIResponses(),
        EMBEDDING_API,
        AnthropicMessages(),
        Gemini(),
        GeminiInteractions(),
        BedrockConverse(),
        BedrockInvoke(),
        VertexAnthropic(),
    )
}
USUAL_API: dict[Family, WireApi] = {api.family: api for api in reversed(APIS.values())}
"""The chat API that all providers of a family speak, which is the family's first in `APIS`."""

_ONLY_API = {"chat": DEFAULT_API, "responses": APIS["openai-responses"]}
"""What each value of a provider's `openai_api` setting stands for."""


def api_for(path: str) -> WireApi | None:
    """The API that a path belongs to, by how it ends. None for a provider's other endpoints."""
    path = unquote(path.partition("?")[0]).rstrip("/")
    return next((api for api in APIS.values() if api.endpoint.search(path)), None)


def choose_api(provider: ProviderSettings, asked: WireApi, *, model: str = "", serves_any: bool = False) -> WireApi:
    """The API in which to send a provider a call that was made in `asked`. Another one means translating it.

    `serves_any` says that the provider's host may also serve the APIs of other families.
    """
    claude, gemini = APIS["vertex-anthropic"], USUAL_API["gemini"]
    interactions = APIS["gemini-interactions"]
    if provider.api == gemini.family and "claude" not in model.lower() and not asked.is_embedding:
        if provider.gemini_api:
            return interactions if provider.gemini_api == "interactions" else gemini
        if asked is interactions:
            return asked
    if is_vertex(provider) and (asked in (claude, gemini) or not serves_any):
        return claude if "claude" in model.lower() else gemini
    if asked is claude and not serves_any:
        asked = USUAL_API[asked.family]
    if provider.openai_api and provider.api == "openai" and not asked.is_embedding:
        return _ONLY_API[provider.openai_api]
    if serves_any or provider.api == asked.family:
        return asked if asked.takes_model(model) else USUAL_API[asked.family]
    # A body that Claude takes as it is loses nothing on the way.
    alike = (api for api in APIS.values() if api.family == provider.api and api.body_format == asked.body_format)
    return next(alike if asked.body_format and "claude" in model else iter(()), USUAL_API[provider.api])

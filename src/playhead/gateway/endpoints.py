"""How providers of one API differ: the path of its endpoint, and the name of its output limit."""

import re
from urllib.parse import parse_qs, urlsplit

from playhead.record import Api
from playhead.settings import ProviderSettings
from playhead.wire import APIS
from playhead.wire.documents import Object

USUAL_API = {"openai": APIS["openai-chat"], "anthropic": APIS["anthropic-messages"], "gemini": APIS["gemini"]}
"""For each family of providers, the chat API that they all speak."""

_VERSION = re.compile(r"/v\d\w*")
_OPENAI_HOSTS = (".openai.com", ".azure.com")
_OPENAI_MODEL = re.compile(r"\b(gpt-|o)\d")
_OPENAI_ENDPOINTS = {
    "openai-chat": "/chat/completions",
    "openai-responses": "/responses",
    "openai-embeddings": "/embeddings",
}


def path_at(provider: ProviderSettings, api: Api, like: str = "") -> str:
    """`like` is the same call's path at another provider, of which a version and a verb carry over.

    A deployment or a query belongs to that other provider. Gemini's path still needs its model.
    """
    old, base = urlsplit(like), urlsplit(provider.base_url).path
    if api in _OPENAI_ENDPOINTS:
        # Azure's base URL, unlike the others, is the bare host.
        is_azure = provider.api_key_header == "api-key" and not base
        version = "/openai/v1" if is_azure else "/v1" if not base and old.path.startswith("/v1/") else ""
        return version + _OPENAI_ENDPOINTS[api]
    old_version = _VERSION.search(old.path)
    usual = "/v1beta" if api == "gemini" else "/v1"
    version = "" if _VERSION.search(base) else old_version[0] if old_version else usual
    if api == "anthropic-messages":
        return f"{version}/messages"
    query = "?alt=sse" if "sse" in parse_qs(old.query).get("alt", ()) else ""
    return f"{version}/models/{old.path.rpartition('/')[2] or '-:generateContent'}{query}"


def with_limit_for(provider: ProviderSettings, model: str, body: Object) -> Object:
    """A body that Playhead wrote, with its output limit under the name that this provider obeys.

    OpenAI's reasoning models refuse `max_tokens`, while many compatible hosts ignore `max_completion_tokens`.
    """
    host = urlsplit(provider.base_url).hostname or ""
    if host.endswith(_OPENAI_HOSTS) or provider.api_key_header == "api-key" or _OPENAI_MODEL.search(model):
        return body
    return {"max_tokens" if name == "max_completion_tokens" else name: value for name, value in body.items()}

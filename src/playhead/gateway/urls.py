"""Find the provider that a URL belongs to."""

import re
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from playhead.exchange import has_dot_segment
from playhead.record import Api
from playhead.settings import ProviderSettings, Settings
from playhead.settings.providers import BUILT_IN
from playhead.wire import APIS, api_for
from playhead.wire.json_values import Object

_USUAL_PORTS = {"http": 80, "https": 443}
# What an SDK adds to its base URL: Azure's, OpenAI's, Anthropic's, then Gemini's.
_SDK_PATH = re.compile(
    r"/openai/deployments/|/(?:chat/completions|responses|embeddings|(?:v1/)?messages)/?$"
    r"|/v\d\w{0,8}/(?:models|tunedModels|projects|publishers)/"
)
_OWNER = re.compile(r"(?:^|\.)([a-z0-9-]{1,63})(?:\.com?)?\.[a-z]+$")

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


class ProviderPath(NamedTuple):
    """A URL split at the end of its base URL. `path` includes the query."""

    provider: str
    base_url: str
    path: str


def place_of(url: str, settings: Settings) -> ProviderPath:
    """Split a URL into its provider, base URL and path, dropping any user name, password and fragment.

    Raises `ValueError` unless it is a whole HTTP URL.

    Any other host gets a name that no provider has, so that no provider's key is ever sent there.
    """
    origin, path, query = _split(url)
    api = api_for(path)
    known = [(name, str(provider.api), provider.base_url) for name, provider in settings.providers.items()]
    known += [(name, each.api, each.base_url) for name, each in BUILT_IN.items() if each.base_url]
    fitting = []
    for name, family, base_url in known:
        base = "".join(_split(base_url))
        if f"{origin}{path}/".startswith(f"{base}/") and not has_dot_segment(path):
            rank = api is not None and api.family == family, len(base)
            fitting.append((rank, ProviderPath(name, base_url, (origin + path)[len(base) :] + query)))
    if fitting:
        return max(fitting, key=lambda fit: fit[0])[1]
    added = _SDK_PATH.search(path)
    cut = added.start() if added else 0
    return ProviderPath(_unused_name(origin, settings), origin + path[:cut], path[cut:] + query)


def _split(url: str) -> tuple[str, str, str]:
    """The origin in one spelling, the path, and the query with its question mark."""
    parts = urlsplit(url.strip())
    if parts.scheme not in _USUAL_PORTS or not parts.hostname:
        raise ValueError("not a whole HTTP URL")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    port = "" if parts.port in (None, _USUAL_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}", parts.path, f"?{parts.query}" if parts.query else ""


def _unused_name(origin: str, settings: Settings) -> str:
    """`openrouter` for openrouter.ai; the whole address where that is taken, or the host has no owner's name.

    It has no dots, so that it can be a table's name in playhead.toml as it is.
    """
    address = origin.partition("://")[2]
    taken = {name.lower() for name in (*settings.providers, *BUILT_IN)}
    owner = _OWNER.search(address)
    name = owner[1] if owner and owner[1] not in taken else re.sub(r"[^a-z0-9]+", "-", address).strip("-") or "host"
    while name in taken:
        name += "-other"
    return name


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

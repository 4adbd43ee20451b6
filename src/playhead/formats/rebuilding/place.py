"""Where a call went, from another tool's word for the provider, its address, or the model's name."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from playhead.gateway.endpoints import USUAL_API, path_at
from playhead.gateway.places import place_of
from playhead.record import Api
from playhead.settings import ProviderSettings, Settings
from playhead.wire import APIS, api_for
from playhead.wire.provenance import UNKNOWN_PROVIDER

_SPELLINGS = {
    "azure": "azure|^azai",
    "aws": "bedrock|^aws",
    "google": "vertex",
    "gemini": "gemini|^google|^gcp",
    "anthropic": "^(chat)?anthropic|^claude",
    "openai": "^(chat)?openai(chat|responses|embeddings?)?$",
    "mistral": "^mistral",
    "x-ai": "^xai",
}
_MAKERS = {
    "openai": r"gpt-(?!oss)|chatgpt|o\d\b|text-embedding-(3|ada)|ft:gpt",
    "anthropic": r"claude",
    "gemini": r"(models/)?gemini",
}
_FAMILIES = {"anthropic": "anthropic", "gemini": "gemini", "google": "gemini"}


class CallAddress(NamedTuple):
    """`base_url` is empty where the address is not known, and `path` where the endpoint is not."""

    provider: str
    api: Api
    base_url: str = ""
    path: str = ""

    def path_for(self, api: Api, model: str | None) -> str:
        if self.path and api == self.api:
            return self.path
        path = path_at(ProviderSettings(api=APIS[api].family, base_url=self.base_url), api)
        return APIS[api].with_model(path, {}, model)[0] if model else path


def place(settings: Settings, word: str | None, url: str | None, model: str | None, api: Api | None) -> CallAddress:
    """An address counts for more than a name, since any host that copies OpenAI's API gets called "openai"."""
    name = _named(word, settings) if word else _maker_of(model or "")
    api = api or _usual_api(name, model or "", settings)
    try:
        return _at(url or "", name, api, model, settings)
    except ValueError:  # No address, or not a whole one.
        return CallAddress(name, api)


def _at(url: str, name: str, api: Api, model: str | None, settings: Settings) -> CallAddress:
    address = urlsplit(url)
    if endpoint := api_for(address.path):
        provider, base_url, path = place_of(url, settings)
        return CallAddress(
            provider, endpoint.name, base_url, path.replace(":streamGenerate", ":generate").partition("?")[0]
        )
    base = f"{address.scheme}://{address.netloc}{address.path}".rstrip("/")
    if not address.path.strip("/"):  # Spans often give only the host.
        known = (each.base_url for each in settings.providers.values() if each.base_url.startswith(f"{base}/"))
        base = next(known, base)
    provider, base_url, _ = place_of(base + CallAddress(name, api, base).path_for(api, model), settings)
    if provider in settings.providers and settings.providers[provider].api != APIS[api].family:
        api = _usual_api(provider, model or "", settings)
    return CallAddress(provider, api, base_url)


def _named(word: str, settings: Settings) -> str:
    if word in settings.providers:
        return word
    letters = re.sub(r"[^a-z0-9]", "", word.lower())
    known = (name for name, pattern in _SPELLINGS.items() if re.search(pattern, letters))
    return next(known, re.sub(r"[^a-z0-9.-]+", "-", word.lower())[:64].strip("-") or UNKNOWN_PROVIDER)


def _maker_of(model: str) -> str:
    return next((name for name, pattern in _MAKERS.items() if re.match(pattern, model, re.I)), UNKNOWN_PROVIDER)


def _usual_api(name: str, model: str, settings: Settings) -> Api:
    if "embed" in model.lower():
        return "openai-embeddings"
    configured = settings.providers.get(name)
    return USUAL_API[configured.api if configured else _FAMILIES.get(name, "openai")].name

"""Tell which host a provider is, since hosts that share an API accept different parts of it."""

import re
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from playhead.settings import ProviderSettings
from playhead.wire.apis.openai_common import AZURE_KEY_HEADER

Host = Literal[
    "openai", "anthropic", "gemini", "bedrock", "mistral", "deepseek", "qwen", "groq", "xai", "openrouter", "ollama",
    "vllm", "vertex", "other",
]  # fmt: skip
MISTRAL_MODELS = r"(?:mi[sx]|minis|magis|codes|devs|pix|vox)tral"


class _Signs(NamedTuple):
    """Patterns for a host's addresses, a word in a provider's name, and the names that only it gives to models."""

    address: str
    name: str | None = None
    model: str | None = None


# A built-in provider's name says nothing, because it is often pointed at some other host.
_SIGNS: dict[Host, _Signs] = {
    "openai": _Signs(r"openai\.com|azure\.com", None, r"gpt-\d.*|o\d(?:-.*)?"),
    "anthropic": _Signs(r"anthropic\.com"),
    "gemini": _Signs(r"googleapis\.com", None, r"gemini-[^:]*"),
    "bedrock": _Signs(r"amazonaws\.com|api\.aws"),
    "openrouter": _Signs(r"openrouter\.ai", "openrouter"),
    "ollama": _Signs(r"ollama\.com|.*:11434", "ollama"),
    "vllm": _Signs(r"vllm", "vllm"),
    "groq": _Signs(r"groq\.com", "groq"),
    "mistral": _Signs(r"mistral\.ai", "mistral", rf"{MISTRAL_MODELS}(?:-[a-z\d]+)?-(?:latest|\d{4})"),
    "deepseek": _Signs(r"deepseek\.com", "deepseek", r"deepseek-(?:chat|reasoner|flash|v\d+-(?:pro|flash))"),
    "qwen": _Signs(r"aliyuncs\.com", "dashscope|alibaba", r"qwen[\d.]*-(?:max|plus|turbo|flash)[^:]*"),
    "xai": _Signs(r"x\.ai", "xai|grok", r"grok-.*"),
}


def identify_host(name: str, provider: ProviderSettings, model: str) -> Host:
    """Go by the provider's address, then by its name, and then by the model's, which is in lower case."""
    address = urlsplit(provider.base_url).netloc.lower()
    if provider.cloud == "azure" or provider.api_key_header == AZURE_KEY_HEADER:
        return "openai"
    if provider.cloud == "google":
        return "vertex"
    for host, signs in _SIGNS.items():
        if re.search(rf"(?:^|\.)(?:{signs.address})(?::\d+)?$", address):
            return host
    for host, signs in _SIGNS.items():
        if signs.name and re.search(rf"(?<![a-z])(?:{signs.name})(?![a-z])", name.lower()):
            return host
    return next((host for host, signs in _SIGNS.items() if signs.model and re.fullmatch(signs.model, model)), "other")

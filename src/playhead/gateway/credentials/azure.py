"""Microsoft Entra tokens for Azure OpenAI and Foundry, from azure-identity's default chain."""

import logging
from urllib.parse import urlsplit

from playhead.gateway.credentials.request import Authorized, Unauthorized
from playhead.gateway.credentials.tokens import Token, TokenCache, with_token
from playhead.settings import ProviderSettings

# The library would log a page of text beside the error that Playhead reports.
logging.getLogger("azure.identity").addHandler(logging.NullHandler())


def _fetch(scope: str) -> Token:
    from azure.identity import DefaultAzureCredential

    with DefaultAzureCredential() as credential:
        token = credential.get_token(scope)
    return Token(token.token, token.expires_on)


_TOKENS = TokenCache(
    _fetch,
    ("AZURE_",),
    "azure",
    "Set the provider's key, or run `az login`.",
)


def _choose_scope(base_url: str) -> str:
    """The audience that an address accepts. Foundry's projects and its Claude models have one of their own."""
    url = urlsplit(base_url)
    if "/anthropic" in url.path or "/api/projects/" in url.path:
        return "https://ai.azure.com/.default"
    domain = next((each for each in ("azure.us", "azure.cn") if (url.hostname or "").endswith(f".{each}")), "azure.com")
    return f"https://cognitiveservices.{domain}/.default"


async def authorize(request: Unauthorized, provider: ProviderSettings) -> Authorized:
    return with_token(request, await _TOKENS.get(_choose_scope(provider.base_url + request.path)))

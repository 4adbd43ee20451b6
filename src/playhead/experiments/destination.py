"""Where a call of Playhead's own goes: the provider, the path that suits it, and the key that it needs."""

import ipaddress
import re
import shlex
from urllib.parse import parse_qs, urlsplit

from playhead.errors import ReplayRefused, did_you_mean
from playhead.exchange import Exchange
from playhead.settings import ProviderSettings, Settings
from playhead.settings.providers import BUILT_IN
from playhead.wire import APIS

_VERSION = re.compile(r"/v\d\w*")
_OPENAI_ENDPOINTS = {
    "openai-chat": "/chat/completions",
    "openai-responses": "/responses",
    "openai-embeddings": "/embeddings",
}


def recorded_provider(exchange: Exchange, settings: Settings) -> ProviderSettings:
    """Today's settings for the provider of a record, so long as they still point at the same place."""
    name = exchange.provider
    provider = settings.providers.get(name)
    if provider and provider.base_url == exchange.base_url:
        return provider
    now = f"{name!r} now points at {provider.base_url}" if provider else f"no provider is named {name!r} now"
    raise ReplayRefused(
        f"This call went to {exchange.base_url}, but {now}. To replay it there, {_how_to_point(exchange, provider)}. "
        "To send it somewhere else, add --model PROVIDER/MODEL."
    )


def named_provider(name: str, model: str, exchange: Exchange, settings: Settings) -> ProviderSettings:
    """The provider that `--model` names, so long as it can read the record's request."""
    provider = settings.providers.get(name)
    if provider is None:
        raise ReplayRefused(
            f"No provider is named {name!r}. {did_you_mean(name, settings.providers)} "
            f"If the slash is part of the model's name, write --model {exchange.provider}/{name}/{model}."
        )
    family = APIS[exchange.api].family
    if provider.api != family:
        raise ReplayRefused(
            f"This request is written for the {family} API, and the provider {name!r} speaks {provider.api}. "
            f'Choose a provider with api = "{family}".'
        )
    return provider


def path_at(provider: ProviderSettings, exchange: Exchange) -> str:
    """The path of the same endpoint at another provider. A deployment or a query belongs to the old one."""
    old, base = urlsplit(exchange.path), urlsplit(provider.base_url).path
    if provider.api == "openai":
        keeps_version = not base and old.path.startswith("/v1/")
        return openai_path(provider, _OPENAI_ENDPOINTS[exchange.api], version="/v1" if keeps_version else "")
    old_version = _VERSION.search(urlsplit(exchange.base_url).path + old.path)
    version = "" if _VERSION.search(base) else old_version[0] if old_version else "/v1"
    if provider.api == "anthropic":
        return f"{version}/messages"
    query = "?alt=sse" if "sse" in parse_qs(old.query).get("alt", ()) else ""
    return f"{version}/models/{old.path.rpartition('/')[2]}{query}"


def openai_path(provider: ProviderSettings, endpoint: str, *, version: str = "") -> str:
    """The path of an OpenAI endpoint. The base URL of Azure, unlike the others, is the bare host."""
    is_azure = provider.api_key_header == "api-key" and not urlsplit(provider.base_url).path
    return ("/openai/v1" if is_azure else version) + endpoint


def missing_key(name: str, provider: ProviderSettings, *, used_key: bool = False) -> str | None:
    """What to do about a key that the provider wants and lacks. None if the call is worth trying."""
    if provider.key:
        return None
    variable = provider.api_key_env
    # A model on this machine is mostly given a made-up key, only because the SDK insists on one.
    is_default = variable is None or (name in BUILT_IN and variable in BUILT_IN[name].key_variables)
    if is_default and _is_loopback(provider.base_url):
        return None
    if variable:
        return f"The provider {name!r} needs a key, and {variable} is not set. Set it and try again."
    if used_key:
        return (
            f"This call carried a key, and keys are never recorded. Put it in an environment variable, "
            f"and name that in api_key_env under [providers.{name}] in playhead.toml."
        )
    return None


def _how_to_point(exchange: Exchange, provider: ProviderSettings | None) -> str:
    built_in = BUILT_IN.get(exchange.provider)
    if built_in and (provider is None or provider.base_url == _url_without_settings(exchange.provider)):
        return f"set {built_in.url_variables[0]}={shlex.quote(exchange.base_url)}"
    api = "" if provider else f'api = "{APIS[exchange.api].family}" and '
    return f'set {api}base_url = "{exchange.base_url}" under [providers.{exchange.provider}] in playhead.toml'


def _url_without_settings(name: str) -> str:
    built_in = BUILT_IN[name]
    return (built_in.url_from_environment() or built_in.base_url or "").rstrip("/")


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified

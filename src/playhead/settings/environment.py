"""Point the SDKs' base-URL variables at a gateway, with the values that they had as its upstreams."""

import contextlib
import os
from collections.abc import Iterator

import msgspec

from playhead.settings.check import convert
from playhead.settings.providers import BUILT_IN, GATEWAY_VARIABLE, SAVED_PREFIX, checked_provider, upstream_of
from playhead.settings.schema import ProviderSettings, Settings

_GATEWAY_PATHS = {"openai": "/v1", "anthropic": "", "gemini": "", "azure": "/p/azure"}


def upstream_variables() -> dict[str, str]:
    """The base-URL variables that are set, and do not point at a gateway."""
    names = [name for built_in in BUILT_IN.values() for name in built_in.url_variables]
    return {name: url for name in names if (url := upstream_of(name))}


def pointed_at(gateway_url: str) -> dict[str, str]:
    """The variables that send the SDKs' calls to a gateway, past any proxy."""
    variables = {GATEWAY_VARIABLE: gateway_url}
    for provider, built_in in BUILT_IN.items():
        if built_in.base_url or built_in.url_from_environment():
            for name in built_in.url_variables:
                variables[name] = gateway_url + _GATEWAY_PATHS[provider]
                variables[SAVED_PREFIX + name] = upstream_of(name) or ""
    # LiteLLM's own name. One that is set may lead elsewhere than the provider `gemini`, so it stays.
    if not upstream_of("GEMINI_API_BASE"):
        variables["GEMINI_API_BASE"] = f"{gateway_url}/v1beta"
    if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        direct = direct if direct == "*" else ",".join(filter(None, [direct, "127.0.0.1"]))
        variables |= {"NO_PROXY": direct, "no_proxy": direct}
    return variables


def stand_ins(url: str) -> dict[str, str]:
    """For playback, the variables that an SDK will not start without: Azure's address, and any key that is not set."""
    keyless = [each.key_variables for each in BUILT_IN.values() if not any(map(os.environ.get, each.key_variables))]
    return {"AZURE_OPENAI_ENDPOINT": f"{url}/p/azure"} | {names[0]: "playhead" for names in keyless}


def with_upstreams_from_environment(settings: Settings) -> Settings:
    """A program goes on calling what its variables named, even where the settings file names another address.

    The key in the file belongs to the file's address, so it stays behind.
    """
    providers = dict(settings.providers)
    for name, built_in in BUILT_IN.items():
        url = built_in.url_from_environment()
        if url and (name not in providers or url.rstrip("/") != providers[name].base_url):
            providers[name] = checked_provider(name, convert(built_in.as_table(url), ProviderSettings))
    return msgspec.structs.replace(settings, providers=providers)


@contextlib.contextmanager
def variables_set(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables until the block ends."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

"""Find the provider that a URL belongs to."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from playhead.exchange import has_dot_segment
from playhead.settings import Settings
from playhead.settings.clouds import to_global_url, to_regional_url
from playhead.settings.providers import BUILT_IN
from playhead.settings.schema import REGION
from playhead.wire import APIS, api_for

_USUAL_PORTS = {"http": 80, "https": 443}
_SDK_PATH = re.compile("|".join([api.sdk_path for api in APIS.values()]))
_OWNER = re.compile(r"(?:^|\.)([a-z0-9-]{1,63})(?:\.com?)?\.[a-z]+$")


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
    providers = [(name, str(provider.api), provider.base_url) for name, provider in settings.providers.items()]
    origin, path, query = _split(url)
    provider, base_url, rest = _find_place(origin, path, tuple(providers))
    return ProviderPath(provider, base_url, rest + query)


@lru_cache(maxsize=128)
def _find_place(origin: str, path: str, providers: tuple[tuple[str, str, str], ...]) -> ProviderPath:
    """`providers` has the name, API and base URL of each one in the settings."""
    api = api_for(path)
    known = [*providers, *[(name, each.api, each.base_url) for name, each in BUILT_IN.items() if each.base_url]]
    fitting = []
    for name, family, listed in known:
        base_url = to_regional_url(listed, path) if to_global_url(origin) != origin else listed
        if in_region := re.match(re.escape(base_url).replace(r"\{region\}", REGION), origin + path):
            base_url = in_region[0]
        base = "".join(_split(base_url))
        if f"{origin}{path}/".startswith(f"{base}/") and not has_dot_segment(path):
            rank = api is not None and api.family == family, len(base)
            fitting.append((rank, ProviderPath(name, base_url, (origin + path)[len(base) :])))
    if fitting:
        return max(fitting, key=lambda fit: fit[0])[1]
    added = _SDK_PATH.search(path)
    cut = added.start() if added else 0
    return ProviderPath(_unused_name(origin, [name for name, *_ in providers]), origin + path[:cut], path[cut:])


def _split(url: str) -> tuple[str, str, str]:
    """The origin in one spelling, the path, and the query with its question mark."""
    parts = urlsplit(url.strip())
    if parts.scheme not in _USUAL_PORTS or not (name := parts.hostname):
        raise ValueError("not a whole HTTP URL")
    host = f"[{name}]" if ":" in name else name
    port = "" if parts.port in (None, _USUAL_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}", parts.path, f"?{parts.query}" if parts.query else ""


def _unused_name(origin: str, names: list[str]) -> str:
    """`openrouter` for openrouter.ai; the whole address where that is taken, or the host has no owner's name.

    It has no dots, so that it can be a table's name in playhead.toml as it is.
    """
    address = origin.partition("://")[2]
    taken = {name.lower() for name in (*names, *BUILT_IN)}
    owner = _OWNER.search(address)
    name = owner[1] if owner and owner[1] not in taken else re.sub(r"[^a-z0-9]+", "-", address).strip("-") or "host"
    while name in taken:
        name += "-other"
    return name

"""The providers that exist without settings, and the checks on every provider."""

import os
import re
import zlib
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from playhead.errors import SettingsError
from playhead.settings.aws import ANTHROPIC_VARIABLE, BEDROCK_URL, BOTO_VARIABLE, KEY_VARIABLE
from playhead.settings.clouds import FOUNDRY_URL, VERTEX_URL, find_cloud, find_foundry_url
from playhead.settings.schema import REGION, ProviderSettings

GATEWAY_VARIABLE = "PLAYHEAD_GATEWAY"
SAVED_PREFIX = "PLAYHEAD_UPSTREAM_"

# LangChain, LlamaIndex and LiteLLM read OPENAI_API_BASE, and OpenAI's SDK does not. When they would call different
# addresses, the provider `openai` has one of them, and one of these providers has the other.
OPENAI_API_BASE = "openai-api-base"
OPENAI_DEFAULT = "openai-default"

# Google's SDK and Anthropic's each have a variable for Vertex AI. Once either is set, Anthropic's has this provider.
VERTEX_ANTHROPIC = "vertex-anthropic"

_OPENAI_URL = "https://api.openai.com/v1"


class BuiltIn(NamedTuple):
    """A provider and the variables that its SDKs read, most preferred first."""

    api: str
    base_url: str | None
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    key_header: str | None = None
    hosted_by: str | None = None

    def url_from_environment(self) -> str | None:
        return next(filter(None, map(upstream_of, self.url_variables)), None)

    def as_table(self, url: str) -> dict[str, Any]:
        """The provider as a settings file would give it."""
        # Of two keys, Google's SDK takes this one.
        in_order = sorted(self.key_variables, key=lambda name: name != "GOOGLE_API_KEY")
        is_set = (name for name in in_order if os.environ.get(name, "").strip())
        key_variable = next(is_set, self.key_variables[0])
        key_header = "authorization" if key_variable.endswith("_TOKEN") else self.key_header
        table = {"api": self.api, "base_url": url, "api_key_env": key_variable, "api_key_header": key_header}
        return table | {"hosted_by": self.hosted_by}


BUILT_IN = {
    "openai": BuiltIn("openai", _OPENAI_URL, ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",)),
    "anthropic": BuiltIn(
        "anthropic", "https://api.anthropic.com", ("ANTHROPIC_BASE_URL",), ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    ),
    "gemini": BuiltIn(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    ),
    "bedrock": BuiltIn("bedrock", BEDROCK_URL, (BOTO_VARIABLE, ANTHROPIC_VARIABLE), (KEY_VARIABLE,)),
    # Azure has no address of its own, so it exists only once its variable is set.
    "azure": BuiltIn(
        "openai",
        None,
        ("AZURE_OPENAI_ENDPOINT",),
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        "api-key",
        "azure",
    ),
    "foundry": BuiltIn("anthropic", None, (FOUNDRY_URL,), ("ANTHROPIC_FOUNDRY_API_KEY",), "x-api-key", "azure"),
    "vertex": BuiltIn(
        "gemini", VERTEX_URL, ("GOOGLE_VERTEX_BASE_URL",), ("GOOGLE_VERTEX_API_KEY",), "x-goog-api-key", "google"
    ),
    VERTEX_ANTHROPIC: BuiltIn(
        "anthropic", None, ("ANTHROPIC_VERTEX_BASE_URL",), ("GOOGLE_VERTEX_API_KEY",), "x-goog-api-key", "google"
    ),
}


def upstream_of(variable: str) -> str | None:
    """A base-URL variable's value; under `playhead run` or `recording()`, the one that it had before."""
    url, gateway = os.environ.get(variable, "").strip(), os.environ.get(GATEWAY_VARIABLE)
    if gateway and f"{url}/".startswith(f"{gateway}/"):
        url = os.environ.get(SAVED_PREFIX + variable, "")
    return url or (find_foundry_url() if variable == FOUNDRY_URL else "") or None


def with_built_ins(providers: dict[str, Any]) -> dict[str, Any]:
    """The file's provider tables, laid over the built-in ones."""
    merged = dict(providers)
    for name, built_in in BUILT_IN.items():
        own = providers.get(name, {})
        url = built_in.url_from_environment() or built_in.base_url
        if name in ("vertex", "foundry") and isinstance(own, dict) and "api" in own and "base_url" in own:
            continue  # The file defines a provider of its own under this name.
        if name == VERTEX_ANTHROPIC and upstream_of("GOOGLE_VERTEX_BASE_URL"):
            url = url or f"{VERTEX_URL}/v1"
        if url and isinstance(own, dict):
            merged[name] = built_in.as_table(url) | own
    openai, own = BUILT_IN["openai"], providers.get("openai", {})
    if (api_base := upstream_of("OPENAI_API_BASE")) and isinstance(own, dict):
        if not is_same_url(api_base, str(merged["openai"]["base_url"])):
            merged.setdefault(OPENAI_API_BASE, openai.as_table(api_base))
        elif not ("base_url" in own or upstream_of("OPENAI_BASE_URL") or is_same_url(api_base, _OPENAI_URL)):
            merged.setdefault(OPENAI_DEFAULT, openai.as_table(_OPENAI_URL))
    return merged


def pin_name(name: str, base_url: str) -> str:
    """A name for `/p/NAME` that leads to a provider only for as long as it has this base URL."""
    return f"{name}@{zlib.crc32(base_url.encode()):08x}"


def is_same_url(one: str, other: str) -> bool:
    return one.strip().rstrip("/") == other.strip().rstrip("/")


def check_provider(name: str, provider: ProviderSettings) -> ProviderSettings:
    """Check a provider, and return it with its base URL normalized. No message quotes a value: it may be a key."""
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise SettingsError(
            f"The provider name {name!r} cannot be part of a URL. Use letters, digits, '.', '-' and '_'."
        )
    if provider.api_key_env is not None and not re.fullmatch(r"[A-Za-z_]\w*", provider.api_key_env, re.ASCII):
        raise SettingsError(
            f"providers.{name}.api_key_env must be the name of an environment variable, such as MY_KEY, not the key."
        )
    if provider.api_key_header is not None and not re.fullmatch(r"[\w-]+", provider.api_key_header, re.ASCII):
        raise SettingsError(f"providers.{name}.api_key_header must be the name of a header, such as api-key.")
    if provider.region is not None and not re.fullmatch(REGION, provider.region):
        raise SettingsError(f"providers.{name}.region must be the name of a region, such as us-east-1.")
    url = provider.in_region(provider.region).base_url.strip().rstrip("/")
    if fault := find_url_problem(url):
        variable = f" (or {BUILT_IN[name].url_variables[0]})" if name in BUILT_IN else ""
        variable = " (or OPENAI_API_BASE)" if name == OPENAI_API_BASE else variable
        raise SettingsError(f"providers.{name}.base_url{variable} {fault}.")
    return msgspec.structs.replace(provider, base_url=url, hosted_by=provider.hosted_by or find_cloud(url))


def find_url_problem(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        valid = parts.scheme in ("http", "https") and host and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        valid = False
    if not valid:
        return "must be a whole URL, such as http://127.0.0.1:8080/v1"
    if parts.username or parts.password:
        return "holds a user name or password. Put the key in a variable, and name that in api_key_env"
    if parts.query or parts.fragment:
        return "must end with its path. The query that a caller sends is passed on"
    return None

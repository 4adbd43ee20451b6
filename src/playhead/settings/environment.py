"""Point the SDKs' base-URL variables at a gateway, and make the addresses that they held its providers."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from playhead.errors import SettingsError
from playhead.exchange import provider_names
from playhead.settings import aws
from playhead.settings.clouds import FOUNDRY_RESOURCE, FOUNDRY_URL, GOOGLE_DOMAIN
from playhead.settings.google_sign_in import make_placeholder_sign_in
from playhead.settings.hosts import (
    CLIENT_VARIABLES,
    find_client_addresses,
    placeholder_keys,
    provider_of,
)
from playhead.settings.providers import (
    BUILT_IN,
    GATEWAY_VARIABLE,
    OPENAI_API_BASE,
    OPENAI_DEFAULT,
    SAVED_PREFIX,
    check_provider,
    is_same_url,
    upstream_of,
)
from playhead.settings.schema import ProviderSettings, Settings, expand_home
from playhead.settings.validation import convert
from playhead.settings.watch import stamp_of
from playhead.spans import TOOLS_VARIABLE

# Each path names its provider, so that no request's destination has to be guessed.
_GATEWAY_PATHS = {
    "OPENAI_BASE_URL": "/to/openai/v1",
    "OPENAI_API_BASE": f"/to/{OPENAI_API_BASE}/v1",
    "ANTHROPIC_BASE_URL": "/to/anthropic",
    "GOOGLE_GEMINI_BASE_URL": "/to/gemini",
    "GEMINI_API_BASE": "/to/gemini/v1beta",
    "AZURE_OPENAI_ENDPOINT": "/p/azure",
    FOUNDRY_URL: "/p/foundry",
    "GOOGLE_VERTEX_BASE_URL": "/to/vertex",
    "ANTHROPIC_VERTEX_BASE_URL": "/to/vertex-anthropic",
    aws.BOTO_VARIABLE: f"/to/bedrock{aws.PROGRAM_MARK}",
    aws.ANTHROPIC_VARIABLE: f"/to/bedrock-anthropic{aws.PROGRAM_MARK}",
}
_DOTENV_LINE = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*["']?([^\s"'#]+)""", re.MULTILINE)


class AnthropicProfile(NamedTuple):
    """A sign-in that Anthropic's SDKs keep on disk. `is_active` if a client with no arguments would use it."""

    name: str
    base_url: str | None
    is_active: bool
    is_federated: bool
    credentials: Path

    def holds(self, token: str) -> bool:
        return f'"{token}"' in _read_or_empty(self.credentials)


class _Authentication(msgspec.Struct):
    type: str | None = None
    credentials_path: str | None = None


class _ProfileFile(msgspec.Struct):
    authentication: _Authentication
    base_url: str | None = None


def upstream_variables() -> dict[str, str]:
    """The base-URL variables that are set, and do not point at a gateway."""
    names = [name for built_in in BUILT_IN.values() for name in built_in.url_variables]
    names += find_client_addresses()
    return {name: url for name in names if (url := upstream_of(name))}


def pointed_at(gateway_url: str) -> dict[str, str]:
    """The variables that send the SDKs' calls to a gateway, past any proxy."""
    names = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"]
    # A client that reads only a second name does not follow the first, so it must not be led to that address.
    if upstream_of("OPENAI_API_BASE") or not upstream_of("OPENAI_BASE_URL"):
        names.append("OPENAI_API_BASE")
    if not (upstream_of("GEMINI_API_BASE") or upstream_of("GOOGLE_GEMINI_BASE_URL")):
        names.append("GEMINI_API_BASE")
    if upstream_of("AZURE_OPENAI_ENDPOINT"):
        names.append("AZURE_OPENAI_ENDPOINT")
    names += ["GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL", *[FOUNDRY_URL] * bool(upstream_of(FOUNDRY_URL))]
    names += [aws.ANTHROPIC_VARIABLE] if aws.refuses_endpoints() else [aws.ANTHROPIC_VARIABLE, aws.BOTO_VARIABLE]
    variables = {GATEWAY_VARIABLE: gateway_url} | _redirect(names, gateway_url) | _redirect_clients(gateway_url)
    if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        direct = direct if direct == "*" else ",".join(filter(None, [direct, "127.0.0.1"]))
        variables |= {"NO_PROXY": direct, "no_proxy": direct}
    return variables


def stand_ins(url: str, providers: Collection[str]) -> dict[str, str]:
    """The variables for playback: every base URL, and a placeholder for each key that an SDK needs to start.

    `providers` are those of the fixtures.
    """
    keyless = [each.key_variables for each in BUILT_IN.values() if not any(map(os.environ.get, each.key_variables))]
    return (
        _redirect(list(_GATEWAY_PATHS), url)
        | _redirect_clients(url, providers)
        | placeholder_keys(providers)
        | (make_placeholder_sign_in(url) if any(name.startswith("vertex") for name in providers) else {})
        | {names[0]: "playhead" for names in keyless if names[0] != aws.KEY_VARIABLE}
        | (aws.aws_stand_ins() if "bedrock" in providers else {})
        | guarding_tools(url)
    )


def guarding_tools(url: str) -> dict[str, str]:
    """The variable with which no marked tool runs, and each asks this gateway for its recorded result."""
    return {TOOLS_VARIABLE: url}


def _redirect(names: list[str], gateway_url: str) -> dict[str, str]:
    saved = {SAVED_PREFIX + name: upstream_of(name) or "" for name in names}
    return saved | {name: gateway_url + _GATEWAY_PATHS[name] + _choose_ending(name) for name in names}


def _choose_ending(variable: str) -> str:
    """What makes google-genai treat the gateway as it would have treated the address that the variable had."""
    is_read = variable in ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL")
    return GOOGLE_DOMAIN if is_read and (upstream_of(variable) or GOOGLE_DOMAIN).endswith(GOOGLE_DOMAIN) else ""


def _list_displaced(values: dict[str, str]) -> list[str]:
    """The variables that an SDK refuses to find beside these."""
    return [FOUNDRY_RESOURCE] if FOUNDRY_URL in values else []


def environment_with(values: dict[str, str]) -> dict[str, str]:
    """The whole environment of a program that is given these variables."""
    displaced = _list_displaced(values)
    return {name: value for name, value in (os.environ | values).items() if name not in displaced}


def _redirect_clients(gateway_url: str, recorded: Collection[str] = ()) -> dict[str, str]:
    """Other clients' variables: those that are set, and those that were when these providers were recorded."""
    endings = {name: "" for name in CLIENT_VARIABLES if provider_of(name) in recorded and name not in _GATEWAY_PATHS}
    endings |= {name: address.ending for name, address in find_client_addresses().items()}
    saved = {SAVED_PREFIX + name: upstream_of(name) or "" for name in endings}
    return saved | {name: f"{gateway_url}/p/{provider_of(name)}{ending}" for name, ending in endings.items()}


def with_upstreams_from_environment(settings: Settings) -> Settings:
    """Add the providers that the program's variables and profiles name, even over those in the settings file.

    A key named in the file belongs to the file's address, so it is not sent to the other one.
    """
    providers = dict(settings.providers)

    def put(name: str, table: dict[str, object]) -> None:
        providers[name] = check_provider(name, convert(table, ProviderSettings))

    for name, built_in in BUILT_IN.items():
        url = upstream_of(built_in.url_variables[0])
        if url and not (name in providers and is_same_url(url, providers[name].base_url)):
            put(name, built_in.as_table(url))
    if (url := upstream_of("OPENAI_API_BASE")) and not provider_at(url, providers):
        put(OPENAI_API_BASE, BUILT_IN["openai"].as_table(url))
    for variable, address in find_client_addresses().items():
        if not (address.provider in providers and is_same_url(address.base_url, providers[address.provider].base_url)):
            put(address.provider, CLIENT_VARIABLES[variable].as_table(address.base_url))
    for variable, name in ((aws.BOTO_VARIABLE, "bedrock-endpoint"), (aws.ANTHROPIC_VARIABLE, "bedrock-anthropic")):
        url = _bedrock_url(variable, providers)
        if not any(each.api == "bedrock" and is_same_url(url, each.base_url) for each in providers.values()):
            # AWS_ENDPOINT_URL may be meant for another service, and must not stop the program.
            with contextlib.suppress(SettingsError):
                put(name, BUILT_IN["bedrock"].as_table(url))
    for profile in anthropic_profiles():
        if profile.base_url and not provider_at(profile.base_url, providers):
            # A profile that the program does not use must not stop it. A call on a bad one is refused.
            with contextlib.suppress(SettingsError):
                put(f"anthropic-profile-{profile.name}", {"api": "anthropic", "base_url": profile.base_url})
    return msgspec.structs.replace(settings, providers=providers)


def bedrock_provider(variable: str, settings: Settings) -> str | None:
    """The provider that a client which reads this variable would call. None if that is in doubt."""
    providers = {name: each for name, each in settings.providers.items() if each.api == "bedrock"}
    return provider_at(hidden_url(variable, settings.root) or _bedrock_url(variable, settings.providers), providers)


def _bedrock_url(variable: str, providers: dict[str, ProviderSettings]) -> str:
    if url := upstream_of(variable) or (aws.configured_endpoint() if variable == aws.BOTO_VARIABLE else None):
        return url
    # An address that came from the other client's variable is not this one's.
    url, others = providers["bedrock"].base_url, BUILT_IN["bedrock"].url_from_environment()
    return aws.BEDROCK_URL if others and is_same_url(url, others) else url


def provider_at(url: str, providers: dict[str, ProviderSettings]) -> str | None:
    """The name of a provider with this base URL, a built-in one if there is one."""
    names = [name for name, provider in providers.items() if is_same_url(url, provider.base_url)]
    return min(names, key=lambda name: (name not in BUILT_IN, provider_names(name)[-1] not in BUILT_IN), default=None)


def openai_sdk_provider(providers: dict[str, ProviderSettings]) -> str:
    """The provider that OpenAI's own SDK would call."""
    return OPENAI_DEFAULT if OPENAI_DEFAULT in providers and not upstream_of("OPENAI_BASE_URL") else "openai"


def hidden_url(variable: str, root: Path) -> str | None:
    """The address that `.env` gives a variable that was not set. A program that loads it would have gone there.

    Loaders take the nearest file at or above a folder. The program may have left the project's `root` since then.
    """
    if upstream_of(variable):
        return None
    for start in dict.fromkeys([Path.cwd(), root]):
        if url := read_dotenv(start).get(variable):
            return url
    return None


def read_dotenv(start: Path) -> dict[str, str]:
    """The variables in the nearest `.env` at or above a folder."""
    # It may be a virtual environment's folder, or a pipe from a secrets manager that is the program's to read.
    nearest = next(filter(os.path.isfile, (f"{folder}/.env" for folder in (start, *start.parents))), None)
    return _parse_dotenv(nearest, stamp_of(nearest)) if nearest else {}


@functools.lru_cache(maxsize=4)
def _parse_dotenv(path: str, stamp: object) -> dict[str, str]:
    return dict(_DOTENV_LINE.findall(_read_or_empty(Path(path))))


def anthropic_profiles() -> list[AnthropicProfile]:
    """The profiles on this machine. There are none to consider once ANTHROPIC_BASE_URL is set, which wins over them."""
    if upstream_of("ANTHROPIC_BASE_URL"):
        return []
    usual = Path(os.environ.get("APPDATA", ""), "Anthropic") if sys.platform == "win32" else "~/.config/anthropic"
    folder = expand_home(os.environ.get("ANTHROPIC_CONFIG_DIR") or usual)
    active = os.environ.get("ANTHROPIC_PROFILE")
    if not (active or os.environ.get("ANTHROPIC_FEDERATION_RULE_ID")):
        active = _read_or_empty(folder / "active_config").strip() or "default"
    profiles = []
    with contextlib.suppress(OSError):
        for path in sorted(folder.glob("configs/*.json")):
            with contextlib.suppress(msgspec.DecodeError):
                file = msgspec.json.decode(_read_or_empty(path), type=_ProfileFile)
                credentials = expand_home(file.authentication.credentials_path or folder / "credentials" / path.name)
                is_federated = file.authentication.type == "oidc_federation"
                profiles.append(
                    AnthropicProfile(path.stem, file.base_url, path.stem == active, is_federated, credentials)
                )
    return profiles


def _read_or_empty(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


@contextlib.contextmanager
def variables_set(values: dict[str, str], *, keep_changes: bool = False) -> Iterator[None]:
    """Set environment variables until the block ends. With `keep_changes`, one that the block changed stays so."""
    before = {name: os.environ.get(name) for name in (*values, *_list_displaced(values))}
    for name in before:
        set_variable(name, values.get(name))
    try:
        yield
    finally:
        for name, value in before.items():
            if not keep_changes or os.environ.get(name) == values.get(name):
                set_variable(name, value)


def set_variable(name: str, value: str | None) -> None:
    """Set an environment variable, or remove it if `value` is None."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value

"""Find the provider that a request is for, and refuse requests that may not go on."""

import functools
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from playhead.exchange import Headers, has_dot_segment, header
from playhead.gateway import CallRefused
from playhead.settings import Family, Settings
from playhead.settings.aws import ANTHROPIC_VARIABLE, BOTO_VARIABLE
from playhead.settings.clouds import GOOGLE_DOMAIN, VERTEX_PATH
from playhead.settings.environment import (
    anthropic_profiles,
    bedrock_provider,
    hidden_url,
    openai_sdk_provider,
    provider_at,
)
from playhead.settings.providers import OPENAI_API_BASE, VERTEX_ANTHROPIC, is_same_url, pin_name, upstream_of
from playhead.settings.validation import is_loopback
from playhead.spans import LOOKUP_PATH, RECORD_PATH
from playhead.wire import USUAL_API, WireApi, api_for

TRACES_PATH = "/v1/traces"

_REPORTING_PATHS = (TRACES_PATH, "/api/records", "/api/feedback", LOOKUP_PATH, RECORD_PATH)
_GATEWAY_PATHS = ("/v1/", "/p/", "/to/", "/v1beta/", "/v1beta1/", "/v1alpha/", "/upload/", "/model/")
# These would otherwise be relayed to OpenAI, like any other path under /v1.
_OTLP_PATHS = ("/v1/metrics", "/v1/logs", "/v1/traces/", "/v1/v1/traces", "/v1/traces/v1/traces")
_GEMINI_PATH = re.compile(r"/(v1beta|v1alpha|upload)/|/v1/models/[^?]*:[a-z]+[A-Z]")
_GEMINI_KEY = re.compile(r"\?(.*&)?key=")
# A bare request to one of these is OpenAI's: the others either lack the endpoint or need a header of their own for it.
_OPENAI_PATH = re.compile(
    r"/v1/(assistants|audio|batches|chat|completions|containers|conversations|embeddings|evals|files|fine_tuning"
    r"|images|models|moderations|organization|realtime|responses|threads|uploads|vector_stores|videos)([/?]|$)"
)
_BEDROCK_PATH = re.compile(r"/to/bedrock(-anthropic)?(?:/program-\w+)?(?=/)")
_URL_VARIABLES = {
    "openai": ("OPENAI_BASE_URL",),
    OPENAI_API_BASE: ("OPENAI_API_BASE",),
    "anthropic": ("ANTHROPIC_BASE_URL",),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
    "vertex": ("GOOGLE_VERTEX_BASE_URL",),
    VERTEX_ANTHROPIC: ("ANTHROPIC_VERTEX_BASE_URL",),
}
"""The names under /to, and the variables that point at each."""

_api_for = functools.lru_cache(maxsize=256)(api_for)


class RequestRoute(NamedTuple):
    """Where a request goes. `api` is None for an endpoint that is relayed without a record."""

    provider: str
    path: str
    api: WireApi | None


def leads_to_provider(target: str) -> bool:
    return target.startswith(_GATEWAY_PATHS) and target.partition("?")[0] != TRACES_PATH


def is_model_call(method: str, target: str) -> bool:
    return method == "POST" and leads_to_provider(target) and _api_for(target.partition("?")[0]) is not None


def reports_calls(method: str, target: str) -> bool:
    """Whether a request reports calls made without the gateway or feedback, or comes from a marked tool."""
    return method == "POST" and target.partition("?")[0] in _REPORTING_PATHS


def find_destination(method: str, target: str, headers: Headers, settings: Settings, *, offline: bool) -> RequestRoute:
    """Find the provider, path and API of a request.

    Raises `CallRefused` where the provider is in doubt, unless the request is `offline` and will go to none.
    """
    path = target.partition("?")[0]
    if has_dot_segment(path):
        raise CallRefused(400, "invalid_path", "A path may not hold '.' or '..' segments. Send the plain path.")
    if path in _OTLP_PATHS:
        message = f"Of OpenTelemetry's data, Playhead takes only spans, at exactly {TRACES_PATH}."
        raise CallRefused(404, "not_a_collector", f"{message} Send metrics and logs to a collector.")
    api = _api_for(path) if method == "POST" else None
    if path.startswith("/p/"):
        name = path[3:].partition("/")[0]
        return RequestRoute(_unpin_name(name, settings, offline=offline), target[3 + len(name) :], api)
    if found := _BEDROCK_PATH.match(path):
        variable = ANTHROPIC_VARIABLE if found[1] else BOTO_VARIABLE
        provider = "bedrock" if offline else bedrock_provider(variable, settings)
        if provider is None:
            raise _refuse_in_doubt(f"Set {variable} to the address that you mean before Playhead starts.")
        return RequestRoute(provider, target[found.end() :], api)
    segment = path[4:].partition("/")[0]
    if path.startswith("/to/") and (name := segment.removesuffix(GOOGLE_DOMAIN)) in _URL_VARIABLES:
        rest = target[4 + len(segment) :]
        if name != segment and not rest.strip("/"):
            message = "In Vertex mode, google-genai looks up no project while its base URL points at Playhead."
            raise CallRefused(400, "no_project", f"{message} Set GOOGLE_CLOUD_PROJECT, or give the client `project`.")
        provider = name if offline else _intended_provider(name, headers, settings)
        if name == VERTEX_ANTHROPIC and name not in settings.providers:
            return RequestRoute("vertex", f"/v1{rest}", api)
        if name == "gemini" and _is_for_vertex(rest, api, settings):
            return RequestRoute("vertex", rest, api)
        if name.startswith("openai"):
            return RequestRoute("openai" if offline else provider, rest.removeprefix("/v1"), api)
        # The Vercel AI SDK takes the variable to end with the version, as its own default address does.
        lacks_version = name == "anthropic" and rest.startswith("/messages") and not upstream_of("ANTHROPIC_BASE_URL")
        return RequestRoute(provider, f"/v1{rest}" if lacks_version else rest, api)
    if _is_for_vertex(target, api, settings):
        return RequestRoute("vertex", target, api)
    family = None if path.startswith("/to/") else api.family if api else _family_of(target, headers)
    if family is None and not offline:
        raise _refuse_in_doubt("Name the provider in the base URL: /p/openai, /p/anthropic, /p/gemini or /p/NAME.")
    if family and family != "openai":
        return RequestRoute(family, target, api)
    if not path.startswith("/v1/"):
        # Gemini serves OpenAI's API too, under its own versions.
        return RequestRoute("gemini", target, api)
    # OpenAI's base URL holds the version; the others' do not.
    return RequestRoute("openai", target.removeprefix("/v1"), api)


def _is_for_vertex(path: str, api: WireApi | None, settings: Settings) -> bool:
    """Whether a path that names no provider is Vertex AI's, and the provider `gemini` was not set up to take it."""
    if not VERTEX_PATH.match(path):
        return False
    is_taken = settings.providers["gemini"].hosted_by or upstream_of("GOOGLE_GEMINI_BASE_URL")
    return not is_taken or (api is not None and api.family != "gemini")


def _unpin_name(pinned: str, settings: Settings, *, offline: bool) -> str:
    name = pinned.partition("@")[0]
    provider = settings.providers.get(name)
    if name != pinned and not offline and not (provider and pin_name(name, provider.base_url) == pinned):
        raise _refuse_in_doubt(f"It was addressed to a base URL that {name!r} no longer has. Run the program again.")
    return name


def choose_error_api(target: str, headers: Headers, settings: Settings) -> WireApi:
    """The API whose errors this caller's SDK can read."""
    if api := api_for(target):
        return api
    provider = settings.providers.get(target[3:].partition("/")[0]) if target.startswith("/p/") else None
    return USUAL_API[provider.api if provider else _family_of(target, headers) or "openai"]


def _family_of(target: str, headers: Headers) -> Family | None:
    """Tell which provider's SDK sent a request, or return None. Headers decide for shared paths such as /v1/models."""
    if target.startswith(("/model/", "/to/bedrock")):
        return "bedrock"
    if target.startswith("/v1/messages"):
        return "anthropic"
    if _GEMINI_PATH.match(target):
        return "gemini"
    agent = (header(headers, "user-agent") or "").lower()
    signs = {
        family
        for family, api in USUAL_API.items()
        if any(name.startswith(api.header_prefix) for name, _ in headers) or f"{family}/" in agent
    }
    if _GEMINI_KEY.search(target):
        signs.add("gemini")
    if signs:
        return signs.pop() if len(signs) == 1 else None
    has_foreign_key = header(headers, "x-api-key") or "sk-ant-" in (header(headers, "authorization") or "")
    return "openai" if _OPENAI_PATH.match(target) and not has_foreign_key else None


def _intended_provider(name: str, headers: Headers, settings: Settings) -> str:
    """The provider that a client would have called, had its variable not been pointed at `/to/NAME`."""
    providers = settings.providers
    if name == "openai":
        provider = openai_sdk_provider(providers)
        _check_not_litellm(headers, providers[provider].base_url, settings)
    elif name == OPENAI_API_BASE:
        url = upstream_of("OPENAI_API_BASE")
        provider = (provider_at(url, providers) or name) if url else openai_sdk_provider(providers)
    elif name == "anthropic" and (url := _profile_url(headers)):
        if (found := provider_at(url, providers)) is None:
            raise _refuse_in_doubt(
                "Its Anthropic profile has a base_url of its own. Set ANTHROPIC_BASE_URL to that address."
            )
        provider = found
    elif name == VERTEX_ANTHROPIC and name not in providers:
        provider = "vertex"
    else:
        provider = name
    for variable in _URL_VARIABLES[name]:
        url = hidden_url(variable, settings.root)
        if url and not is_same_url(url.removesuffix("/v1beta"), providers[provider].base_url):
            raise _refuse_in_doubt(
                f"The file .env sets {variable}, which the program cannot load while that points at Playhead. "
                f"Set {variable} to the address that you mean before Playhead starts."
            )
    return provider


def _check_not_litellm(headers: Headers, sdk_url: str, settings: Settings) -> None:
    """Refuse a request that may be LiteLLM's, which falls back on OPENAI_API_BASE but calls through OpenAI's SDK."""
    agent = header(headers, "user-agent") or ""
    may_be_litellm = header(headers, "x-stainless-raw-response") == "true" or agent.startswith("litellm")
    if may_be_litellm and not upstream_of("OPENAI_BASE_URL"):
        url = upstream_of("OPENAI_API_BASE") or hidden_url("OPENAI_API_BASE", settings.root)
        if url and not is_same_url(url, sdk_url):
            raise _refuse_in_doubt(
                "OPENAI_API_BASE is set, which LiteLLM follows and OpenAI's SDK does not, and this could be either. "
                "Set OPENAI_BASE_URL to the address that you mean before Playhead starts."
            )


def _profile_url(headers: Headers) -> str | None:
    """The base URL of the Anthropic profile whose token a request carries, if it has one of its own."""
    token = (header(headers, "authorization") or "").partition(" ")[2]
    if not token or "oauth-" not in (header(headers, "anthropic-beta") or ""):
        return None
    profiles = anthropic_profiles()
    if holders := [profile for profile in profiles if profile.holds(token)]:
        return max(holders, key=lambda profile: profile.is_active).base_url
    active = next((profile for profile in profiles if profile.is_active), None)
    # Only a federated profile may hold its token in memory alone.
    if active and active.base_url and not active.is_federated:
        raise _refuse_in_doubt(
            "Its token is not that of the active Anthropic profile, which has a base_url of its own. "
            "Set ANTHROPIC_BASE_URL to the address that you mean before Playhead starts."
        )
    return active.base_url if active else None


def _refuse_in_doubt(advice: str) -> CallRefused:
    message = f"Playhead cannot tell which provider this request is for, so it went to none. {advice}"
    return CallRefused(400, "provider_in_doubt", message)


def check_request(headers: Headers, *, allowed_hosts: tuple[str, ...] | None, via: str, is_for_provider: bool) -> None:
    """Raise CallRefused unless the request may go on. `is_for_provider` is for paths that reach a provider.

    With None for `allowed_hosts`, any Host will do.
    """
    fields = dict(headers)
    host = split_authority(fields.get("host", "localhost"))
    allowed_hosts = (fields.get("host", ""),) if allowed_hosts is None else allowed_hosts
    if not _is_ours(host[0], allowed_hosts):
        message = "Playhead does not answer to this Host. Use 127.0.0.1, or add the name to server.allowed_hosts."
        raise CallRefused(403, "foreign_host", message)
    if (origin := fields.get("origin")) is not None:
        name, port = split_authority(origin.partition("://")[2])
        # Another port of the same host is another site. A reverse proxy's port is in neither header, or in both.
        foreign = not _is_ours(name, allowed_hosts) or ((is_loopback(name) or name == host[0]) and port != host[1])
    else:
        # A page elsewhere can have a browser send a GET with no Origin, as for an image.
        foreign = is_for_provider and fields.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign:
        message = "Playhead refuses requests made by other web sites. Call it from your application's server."
        raise CallRefused(403, "foreign_origin", message)
    if "via" in fields and any(name == "via" and via in value for name, value in headers):
        raise CallRefused(
            508,
            "provider_loop",
            "The provider's base URL points back at this Playhead gateway. Set its base_url in playhead.toml to the "
            "real provider, or unset OPENAI_BASE_URL and its like where Playhead runs.",
        )
    if upgrade := fields.get("upgrade"):
        _check_upgrade(upgrade, has_body=fields.get("content-length", "0") != "0" or "transfer-encoding" in fields)


def _check_upgrade(protocol: str, *, has_body: bool) -> None:
    if "websocket" in protocol.lower():
        message = "Playhead cannot record WebSocket connections. Use the HTTP API, or connect straight to the provider."
        raise CallRefused(400, "websocket_not_supported", message)
    # The HTTP parser drops the body of any request to upgrade, so relaying it would send the provider an empty one.
    if has_body:
        message = "Playhead speaks HTTP/1.1 and cannot upgrade. In Java, build the HttpClient with Version.HTTP_1_1."
        raise CallRefused(400, "upgrade_not_supported", message)


@functools.lru_cache(maxsize=256)
def split_authority(text: str) -> tuple[str, int | None]:
    """The host and port of `host:port`. The host is empty if the text is not one."""
    try:
        parts = urlsplit(f"//{text}")
        return ("" if "@" in text else parts.hostname or ""), parts.port
    except ValueError:
        return "", None


@functools.lru_cache(maxsize=256)
def _is_ours(name: str, allowed_hosts: tuple[str, ...]) -> bool:
    return is_loopback(name) or (bool(name) and any(name == split_authority(host)[0] for host in allowed_hosts))

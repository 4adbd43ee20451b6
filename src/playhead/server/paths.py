"""Which provider a path of the gateway leads to."""

import functools
import re
from typing import NamedTuple

from playhead.exchange import Headers, header
from playhead.gateway import CallRefused
from playhead.gateway.endpoints import USUAL_API
from playhead.settings import Family, Settings
from playhead.wire import WireApi, api_for

TRACES_PATH = "/v1/traces"

_GATEWAY_PATHS = ("/v1/", "/p/", "/v1beta/", "/v1alpha/", "/upload/")
# These would otherwise be relayed to OpenAI, like any other path under /v1.
_OTLP_PATHS = ("/v1/metrics", "/v1/logs", "/v1/traces/", "/v1/v1/traces", "/v1/traces/v1/traces")
_GEMINI_PATH = re.compile(r"/(v1beta|v1alpha|upload)/|/v1/models/[^?]*:[a-z]+[A-Z]|[^?]*\?(.*&)?key=")
_DOT_SEGMENT = re.compile(r"[/\\](\.|%2e){1,2}([/\\;]|%2f|%5c|$)", re.IGNORECASE)

_api_for = functools.lru_cache(maxsize=256)(api_for)


class Destination(NamedTuple):
    """Where a request goes. `api` is None for an endpoint that is relayed without a record."""

    provider: str
    path: str
    api: WireApi | None


def leads_to_provider(target: str) -> bool:
    return target.startswith(_GATEWAY_PATHS) and target.partition("?")[0] != TRACES_PATH


def brings_calls(method: str, target: str) -> bool:
    """Whether a request reports calls that were made without the gateway."""
    return method == "POST" and target.partition("?")[0] in (TRACES_PATH, "/api/records")


def destination(method: str, target: str, headers: Headers) -> Destination:
    path = target.partition("?")[0]
    if ("." in path or "%" in path) and _DOT_SEGMENT.search(path):
        raise CallRefused(400, "invalid_path", "A path may not hold '.' or '..' segments. Send the plain path.")
    if path in _OTLP_PATHS:
        message = f"Of OpenTelemetry's data, Playhead takes only spans, at exactly {TRACES_PATH}."
        raise CallRefused(404, "not_a_collector", f"{message} Send metrics and logs to a collector.")
    api = _api_for(path) if method == "POST" else None
    if path.startswith("/p/"):
        name = path[3:].partition("/")[0]
        return Destination(name, target[3 + len(name) :], api)
    family = api.family if api else _family_of(target, headers)
    if family != "openai":
        return Destination(family, target, api)
    if not path.startswith("/v1/"):
        # Gemini serves OpenAI's API too, under its own versions.
        return Destination("gemini", target, api)
    # OpenAI's base URL holds the version; the others' do not.
    return Destination(family, target.removeprefix("/v1"), api)


def error_shape(target: str, headers: Headers, settings: Settings) -> WireApi:
    """The API whose errors this caller's SDK can read."""
    if api := api_for(target):
        return api
    provider = settings.providers.get(target[3:].partition("/")[0]) if target.startswith("/p/") else None
    return USUAL_API[provider.api if provider else _family_of(target, headers)]


def _family_of(target: str, headers: Headers) -> Family:
    """Paths such as /v1/models belong to all three, so the headers that each SDK sends decide."""
    if header(headers, "anthropic-version") or target.startswith("/v1/messages"):
        return "anthropic"
    if header(headers, "x-goog-api-key") or header(headers, "x-goog-api-client") or _GEMINI_PATH.match(target):
        return "gemini"
    return "openai"

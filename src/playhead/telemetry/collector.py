"""An OTLP/HTTP collector: where it is, and sending to it."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from playhead.errors import PlayheadError
from playhead.settings import Settings
from playhead.telemetry.posting import UNREACHABLE, status_of_post

_PATH = "/v1/traces"
_BAD_DATA = (400, 413)


@dataclass(frozen=True)
class Collector:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    resource: dict[str, str]

    def send(self, body: bytes) -> bool:
        """False if it will never take these spans. Raises PlayheadError if it may later."""
        try:
            status = status_of_post(self.url, body, self.headers | {"content-type": "application/x-protobuf"})
        except UNREACHABLE as error:
            cause = getattr(getattr(error, "reason", error), "strerror", None) or type(error).__name__
            raise PlayheadError(f"Cannot reach the collector: {cause}. Check its OTLP/HTTP address.") from None
        if status >= 300 and status not in _BAD_DATA:
            raise PlayheadError(f"The collector answered {status}. Check its address, its headers and its log.")
        return status < 300


def collector_of(settings: Settings) -> Collector | None:
    """The one that the settings name. OpenTelemetry's variables are often the application's, so they name none."""
    telemetry = settings.telemetry
    if not (url := _with_path(telemetry.otlp_endpoint or "")) or _variable("SDK_DISABLED").lower() == "true":
        return None
    resource = {"service.name": "playhead"} | _pairs(_variable("RESOURCE_ATTRIBUTES"))
    if service := _variable("SERVICE_NAME"):
        resource["service.name"] = service
    own = telemetry.otlp_headers_env
    return Collector(url, _pairs(os.environ.get(own, "") if own else _shared_headers(url)), resource)


def _shared_headers(url: str) -> str:
    """OpenTelemetry's headers hold the key to its own endpoint, so they go nowhere else."""
    general, traces = _variable("EXPORTER_OTLP_ENDPOINT"), _variable("EXPORTER_OTLP_TRACES_ENDPOINT")
    others = [_variable(f"EXPORTER_OTLP_{signal}_ENDPOINT") for signal in ("METRICS", "LOGS")]

    def is_for_us(*endpoints: str) -> bool:
        return all(_origin(endpoint) == _origin(url) for endpoint in endpoints if endpoint)

    if is_for_us(traces or general) and (headers := _variable("EXPORTER_OTLP_TRACES_HEADERS")):
        return headers
    return _variable("EXPORTER_OTLP_HEADERS") if is_for_us(*([general] if general else [traces, *others])) else ""


def _origin(url: str) -> list[str]:
    return re.split(r"[/?#]", url.lower())[:3]


def _with_path(endpoint: str) -> str:
    address, mark, query = endpoint.partition("?")
    return address and address.rstrip("/").removesuffix(_PATH) + _PATH + mark + query


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _pairs(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs if key.strip()}

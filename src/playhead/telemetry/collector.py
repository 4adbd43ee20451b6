"""An OTLP/HTTP collector: where it is, and sending to it."""

import os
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
    """The one that the settings name, else the one that OpenTelemetry's variables do."""
    url = _with_path(settings.telemetry.otlp_endpoint or "") or _variable("EXPORTER_OTLP_TRACES_ENDPOINT")
    if not (url := url or _with_path(_variable("EXPORTER_OTLP_ENDPOINT"))):
        return None
    resource = {"service.name": "playhead"} | _pairs("RESOURCE_ATTRIBUTES")
    if service := _variable("SERVICE_NAME"):
        resource["service.name"] = service
    return Collector(url, _pairs("EXPORTER_OTLP_TRACES_HEADERS") or _pairs("EXPORTER_OTLP_HEADERS"), resource)


def _with_path(endpoint: str) -> str:
    address, mark, query = endpoint.partition("?")
    return address and address.rstrip("/").removesuffix(_PATH) + _PATH + mark + query


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _pairs(name: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in _variable(name).split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs if key.strip()}

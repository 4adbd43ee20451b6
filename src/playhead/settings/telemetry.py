"""`[telemetry]`: where spans go, and how a server logs."""

from typing import Literal

from playhead.errors import SettingsError
from playhead.settings.section import SettingsTable

LogFormat = Literal["plain", "json"]
LogLevel = Literal["info", "warning", "error"]


class TelemetrySettings(SettingsTable, frozen=True, kw_only=True):
    """Nothing is sent anywhere unless an endpoint is named."""

    otlp_endpoint: str | None = None
    otlp_headers_env: str | None = None
    """The variable that holds the collector's headers, as `name=value` pairs between commas."""
    log_format: LogFormat = "plain"
    log_level: LogLevel = "warning"

    def check(self) -> None:
        """Raise SettingsError for what types alone cannot rule out."""
        if self.otlp_endpoint and not self.otlp_endpoint.lower().startswith(("http://", "https://")):
            raise SettingsError('telemetry.otlp_endpoint is not an HTTP address. Write it as "http://localhost:4318".')

"""What Playhead tells your own monitoring: metrics, spans and logs."""

import os
from importlib.util import find_spec

URL_VARIABLE = "PLAYHEAD_SERVER_URL"
STARTED_VARIABLE = "PLAYHEAD_SERVER_STARTED"
"""These tell a server's child processes where it listens, and when it started, in nanoseconds."""


def pages_url(public_url: str | None) -> str:
    """Return the base of links in alerts and spans: the setting, else this server, else the default address."""
    from playhead.settings.validation import to_browser_url

    return (public_url or to_browser_url(os.environ.get(URL_VARIABLE, "http://127.0.0.1:8642"))).rstrip("/")


def can_use_protobuf() -> bool:
    """Say whether the `otel` extra is installed."""
    return bool(find_spec("opentelemetry") and find_spec("opentelemetry.proto"))

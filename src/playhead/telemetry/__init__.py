"""What Playhead tells your own monitoring: metrics, spans and logs."""

import os

URL_VARIABLE = "PLAYHEAD_SERVER_URL"
STARTED_VARIABLE = "PLAYHEAD_SERVER_STARTED"
"""By these a server tells its children where it listens, and since when, in nanoseconds."""


def pages_url(public_url: str | None) -> str:
    """Where links in alerts and spans lead: to the setting, else to this server, else to the usual address."""
    from playhead.settings.validation import browsable

    return (public_url or browsable(os.environ.get(URL_VARIABLE, "http://127.0.0.1:8642"))).rstrip("/")

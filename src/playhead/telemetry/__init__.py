"""What Playhead tells your own monitoring: metrics, spans and logs."""

URL_VARIABLE = "PLAYHEAD_SERVER_URL"
STARTED_VARIABLE = "PLAYHEAD_SERVER_STARTED"
"""By these a server tells its children where it listens, and since when, in nanoseconds."""

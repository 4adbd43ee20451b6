"""HTTP to providers. Nothing else in Playhead knows which library does it."""

from playhead.gateway.upstream.failures import UpstreamFailure
from playhead.gateway.upstream.pool import UpstreamClient
from playhead.gateway.upstream.reply import UpstreamResponse

__all__ = ["UpstreamClient", "UpstreamFailure", "UpstreamResponse"]

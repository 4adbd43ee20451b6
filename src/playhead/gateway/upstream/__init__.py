"""HTTP to providers. Nothing else in Playhead knows which library does it."""

from playhead.gateway.upstream.failures import UpstreamFailure
from playhead.gateway.upstream.pool import Upstream
from playhead.gateway.upstream.reply import Reply

__all__ = ["Reply", "Upstream", "UpstreamFailure"]

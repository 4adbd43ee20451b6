"""A request before and after it gets its credentials."""

from typing import NamedTuple

from playhead.exchange import Headers
from playhead.gateway.call import Received
from playhead.gateway.upstream import UpstreamFailure


class Unauthorized(NamedTuple):
    """A request that is final but for its credentials. `path` follows the provider's base URL."""

    method: str
    path: str
    headers: Headers
    body: bytes
    key_header: str | None = None
    """Where the provider's own key goes when `headers` hold none."""
    is_own: bool = False
    """Whether Playhead or its settings chose this provider and model, as for a replay or a route's target."""
    received: Received | None = None


class Authorized(NamedTuple):
    """The headers and path to send. `key_header` says where the credential is, and `secrets` must not be recorded."""

    headers: Headers
    path: str
    key_header: str | None = None
    secrets: tuple[str, ...] = ()
    advice: str | None = None
    """What to tell the caller if the provider refuses these credentials."""


def lacks_credentials(message: str) -> UpstreamFailure:
    """The failure of a request that was not sent, because Playhead could not get credentials for it."""
    failure = UpstreamFailure("no_credentials", message)
    failure.status, failure.headers = 401, (("x-should-retry", "false"),)
    return failure

"""One POST to an address from the settings, as to a collector or a webhook."""

import urllib.request
from http.client import HTTPException

UNREACHABLE = (OSError, HTTPException, ValueError)
"""Never show the messages of these errors: they can quote the address or a header, which may hold a key."""

_TIMEOUT_S = 10


def post_for_status(url: str, body: bytes, headers: dict[str, str]) -> int:
    """Post the body and return the reply's status. Raises one of `UNREACHABLE` if there is no reply."""
    # These handlers follow no redirect, which would carry the headers elsewhere and leave the body behind.
    opener = urllib.request.OpenerDirector()
    for handler in ("ProxyHandler", "HTTPHandler", "HTTPSHandler", "UnknownHandler"):
        opener.add_handler(getattr(urllib.request, handler)())
    with opener.open(urllib.request.Request(url, body, headers), timeout=_TIMEOUT_S) as reply:
        return int(reply.status)

"""Tell, before a caller has any of it, whether a reply is one that another target might better."""

import asyncio
import contextlib
from typing import NamedTuple

from playhead.gateway.tape import Tape
from playhead.gateway.upstream import Reply, UpstreamFailure
from playhead.wire import WireApi
from playhead.wire.failures import classify

_ERROR_BYTES = 1 << 16
_ERROR_PATIENCE_S = 2
NEVER_BEGUN = frozenset({"connect_timeout", "connection_failed", "invalid_header", "proxy_error", "tls_error"})
"""The failures that leave no doubt that the provider never saw the request."""


class Fault(NamedTuple):
    """A target's own failure, as against a request that no target would take."""

    status: int | None
    code: str | None

    @property
    def may_have_acted(self) -> bool:
        """Whether the provider may have begun on the request, and so have run its hosted tools."""
        return self.code not in NEVER_BEGUN and self.status not in range(400, 500)


async def fault_in(reply: Reply, api: WireApi, size: int) -> Fault | None:
    """Look at the first `size` bytes of a good reply, or at the start of an error."""
    status, data = reply.status, b""
    try:
        if status < 300:
            data = await reply.peek(size)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ERROR_PATIENCE_S):
                    data = await reply.peek(_ERROR_BYTES)
    except UpstreamFailure as failure:
        return Fault(status, failure.code)
    tape = Tape(_ERROR_BYTES)
    tape.start(status, reply.headers)
    plain = tape.add(data)
    if status < 300 and b"error" not in plain:
        return None if data else Fault(status, "empty_reply")
    answer = api.read_response(plain, status)
    if answer.error is None:
        return None
    retry_class, replay_class = classify(status, answer.error)
    is_the_targets = retry_class != "do_not_retry" or replay_class.startswith("do_not_replay")
    return Fault(status, answer.error.code) if is_the_targets or status in (403, 404) or status >= 500 else None

"""Tell, before a caller has any of it, whether a reply is one that another target might better."""

import asyncio
import contextlib
import re
from typing import NamedTuple

from playhead.gateway.tape import ResponseBuffer
from playhead.gateway.upstream import UpstreamFailure, UpstreamResponse
from playhead.wire import WireApi
from playhead.wire.failures import NOT_AN_ANSWER, classify, implied_status

_ERROR_BYTES = 1 << 16
_ERROR_PATIENCE_S = 2
_START_OF_ANSWER = re.compile(rb'\s*(?:data:|event:|[\[{].*?"(?:choices|content|output|data|candidates)")', re.DOTALL)
_LONGEST_FIELD_NAME = len("event:")
NEVER_BEGUN = frozenset({"connect_timeout", "connection_failed", "invalid_header", "proxy_error", "tls_error"})
"""The failures that leave no doubt that the provider never saw the request."""


class TargetFailure(NamedTuple):
    """A target's own failure, as against a request that no target would take."""

    status: int | None
    code: str | None
    message: str | None

    @property
    def may_have_acted(self) -> bool:
        """Whether the provider may have begun on the request, and so have run its hosted tools."""
        return self.code not in NEVER_BEGUN and self.status not in range(400, 500)


async def fault_in(reply: UpstreamResponse, api: WireApi, size: int) -> TargetFailure | None:
    """Look at the first `size` bytes of a good reply, or at the start of an error."""
    status, data, is_read_whole = reply.status, b"", size > 1
    try:
        if status < 300:
            data = await reply.peek(size)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ERROR_PATIENCE_S):
                    data = await reply.peek(_ERROR_BYTES)
    except UpstreamFailure as failure:
        return TargetFailure(status, failure.code, str(failure))
    tape = ResponseBuffer(_ERROR_BYTES)
    tape.start(status, reply.headers)
    plain = tape.add(data)
    if status < 300:
        if not data:
            return TargetFailure(status, "empty_reply", "The provider's reply was empty.")
        # Nearly every reply is an answer, which need not be read here.
        if b"error" not in plain and _START_OF_ANSWER.match(plain) and not is_read_whole:
            return None
    answer = api.read_response(plain, status)
    error = answer.error
    if not answer.understood and (reply.arrived or len(plain.strip()) > _LONGEST_FIELD_NAME):
        error = NOT_AN_ANSWER
    if error is None:
        is_cut_short = is_read_whole and not answer.whole and len(plain) < _ERROR_BYTES and reply.arrived
        return TargetFailure(status, "incomplete_reply", "The provider's reply broke off.") if is_cut_short else None
    meant = implied_status(error) if status < 300 else status
    retry_class, replay_class = classify(meant, error)
    is_the_targets = retry_class != "do_not_retry" or replay_class.startswith("do_not_replay")
    return (
        TargetFailure(status, error.code, error.message)
        if is_the_targets or meant in (403, 404) or meant >= 500
        else None
    )

"""One HTTP request with the means to reply to it, and what answers such requests."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar
from urllib.parse import unquote

import msgspec

from playhead.exchange import Headers
from playhead.gateway import Caller, CallRefused
from playhead.gateway.call import Received
from playhead.gateway.content_encoding import too_large
from playhead.gateway.headers import GATEWAY_HEADER
from playhead.wire import WireApi

_T = TypeVar("_T")


class HttpCaller(Caller):
    """One HTTP request, and the means to reply to it."""

    status = 0
    """The reply's, once it has started."""
    refusal: str | None = None
    """The reason for an error that Playhead gave itself."""
    has_ended = False

    def __init__(self, method: str, target: str, headers: Headers) -> None:
        self.method, self.target, self.headers = self._as_sent = method, target, headers

    @property
    def path(self) -> str:
        """The target without its query and percent-encoding."""
        return unquote(self.target.partition("?")[0])

    def as_received(self, body: bytes) -> Received:
        """The request as it came, before any token was taken out of it."""
        return Received(*self._as_sent, body)

    async def read_body(self, limit: int) -> bytes | None:
        """The whole body, or None if the caller left before sending it."""
        raise NotImplementedError

    async def read_json(self, kind: type[_T], limit: int) -> _T:
        try:
            return msgspec.json.decode(await self.read_body(limit) or b"", type=kind)
        except (ValueError, RecursionError):
            message = "The request's body cannot be read. Use the same version of Playhead in the application."
            raise CallRefused(400, "invalid_request", message) from None

    async def run_until_hang_up(self, work: Coroutine[Any, Any, object]) -> None:
        """Do `work`, and cancel it if the caller hangs up."""
        await work

    async def wait_until_over(self) -> None:
        """Wait until the reply has ended, or the caller has hung up. One in this process never does."""
        await asyncio.Event().wait()

    async def answer(self, value: object, headers: Headers = ()) -> None:
        """Reply with JSON, as the gateway itself."""
        await self.reply(200, "application/json", msgspec.json.encode(value), (*headers, (GATEWAY_HEADER, "1")))

    async def refuse(self, refusal: CallRefused, api: WireApi, headers: Headers = ()) -> None:
        self.refusal = str(refusal)
        await super().refuse(refusal, api, headers)


class BufferedCaller(HttpCaller):
    """A request from within this process, which keeps its reply."""

    def __init__(self, method: str, target: str, headers: Headers, body: bytes = b"") -> None:
        super().__init__(method, target, headers)
        self._body = body
        self.reply_headers: Headers = ()
        self.parts: list[bytes] = []

    async def read_body(self, limit: int) -> bytes:
        if len(self._body) > limit:
            raise too_large(limit)
        return self._body

    async def start(self, status: int, headers: Headers) -> None:
        self.status, self.reply_headers = status, headers

    async def send(self, data: bytes) -> None:
        if data:
            self.parts.append(data)

    async def end(self, data: bytes) -> None:
        await self.send(data)
        self.has_ended = True


class Handler(Protocol):
    """What a server hands its requests to."""

    async def handle(self, caller: HttpCaller) -> None:
        """Answer one request. If a reply is started but never ended, the server cuts the connection."""

    async def close(self) -> None:
        """Release everything, after the last request."""

"""One HTTP request and its reply, over ASGI."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, MutableMapping
from typing import Any, TypeVar

import msgspec

from playhead.exchange import Headers, header, header_text
from playhead.gateway import Caller, CallRefused
from playhead.gateway.call import Received
from playhead.gateway.content_encoding import too_large
from playhead.gateway.headers import GATEWAY_HEADER
from playhead.server.connection import STATE_KEY, ClientConnection
from playhead.wire.apis.base import WireApi

PASS_HEADER = "x-playhead-site"
"""Carries the password that the gateway gives to the site in the indexer's process."""

_T = TypeVar("_T")
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

REFUSAL_KEY = "playhead.refusal"
"""Where a request's scope holds the reason for an error that Playhead gave itself."""


class HttpCaller(Caller):
    """One HTTP request, and the means to reply to it.

    If a reply is started but never ended, the server cuts the connection.
    """

    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        query = scope["query_string"]
        self.target: str = (scope["raw_path"] + b"?" + query if query else scope["raw_path"]).decode("latin-1")
        self.headers: Headers = tuple(
            [(name.decode("latin-1"), header_text(value)) for name, value in scope["headers"]]
        )
        self._as_sent = self.method, self.target, self.headers
        self.started = False
        self._scope, self._receive, self._send = scope, receive, send
        self._connection: ClientConnection = scope["state"][STATE_KEY]

    def as_received(self, body: bytes) -> Received:
        """The request as it came, before any token was taken out of it."""
        return Received(*self._as_sent, body)

    async def hand_to(self, app: App) -> None:
        """Have another application answer."""
        await app(self._scope, self._receive, self._send)

    async def read_body(self, limit: int) -> bytes | None:
        """The whole body, or None if the caller left before sending it."""
        if int(header(self.headers, "content-length") or 0) > limit:
            raise too_large(limit)
        parts, size = [], 0
        while (message := await self._receive())["type"] == "http.request":
            parts.append(message["body"])
            if (size := size + len(parts[-1])) > limit:
                raise too_large(limit)
            if not message["more_body"]:
                return b"".join(parts)
        return None

    async def read_json(self, kind: type[_T], limit: int) -> _T:
        try:
            return msgspec.json.decode(await self.read_body(limit) or b"", type=kind)
        except (ValueError, RecursionError):
            message = "The request's body cannot be read. Use the same version of Playhead in the application."
            raise CallRefused(400, "invalid_request", message) from None

    async def run_until_hang_up(self, work: Coroutine[Any, Any, object]) -> None:
        """Do `work`, and cancel it if the caller hangs up."""
        connection = self._connection
        task = connection.task = asyncio.current_task()
        assert task is not None
        if connection.is_lost:
            task.cancel()
        try:
            await work
        except asyncio.CancelledError:
            if not connection.is_lost or task.uncancel():
                raise
        finally:
            if connection.task is task:
                connection.task = None

    async def answer(self, value: object, headers: Headers = ()) -> None:
        """Reply with JSON, as the gateway itself."""
        await self.reply(200, "application/json", msgspec.json.encode(value), (*headers, (GATEWAY_HEADER, "1")))

    async def refuse(self, refusal: CallRefused, api: WireApi, headers: Headers = ()) -> None:
        self._scope[REFUSAL_KEY] = str(refusal)
        await super().refuse(refusal, api, headers)

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        self._connection.body_follows = self.method != "HEAD"
        await super().whole(status, headers, body)

    async def start(self, status: int, headers: Headers) -> None:
        self.started = True
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def send(self, data: bytes) -> None:
        if data:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data})


async def run_lifespan(receive: Receive, send: Send, close: Callable[[], Awaitable[None]] | None = None) -> None:
    """Answer the server's messages about starting and stopping, and call `close` before it stops."""
    await receive()
    try:
        await send({"type": "lifespan.startup.complete"})
        await receive()
    finally:
        if close:
            await close()
    await send({"type": "lifespan.shutdown.complete"})

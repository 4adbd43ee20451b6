"""A caller's HTTP/1.1 connection. asyncio carries the bytes, and httptools parses them.

A relay must keep the order of headers, add none, and notice a hang-up at once. The servers that do the first two speak
ASGI, whose messages and tasks cost more than the rest of a streamed event.
"""

import asyncio
import contextlib
import logging
import socket
import struct
from collections import deque
from collections.abc import Coroutine
from http import HTTPStatus
from typing import Any, cast

import httptools

from playhead.exchange import Headers, header, header_text
from playhead.gateway.content_encoding import too_large
from playhead.gateway.headers import encode_head
from playhead.server.caller import Handler, HttpCaller

log = logging.getLogger("playhead")

REASONS = {status.value: status.phrase for status in HTTPStatus}

_KEEP_IDLE_S = 120
"""Longer than the SDKs keep an idle connection, so that they never reuse one as it closes."""
_MAX_HEAD_BYTES = 1 << 20
_MAX_UNREAD_BYTES = 1 << 18
"""With this much of a body that nobody has asked for, reading pauses."""
_HEAD_TOO_LARGE = b"The request's headers are larger than the limit of 1 MB. Send less in them."
_NOT_HTTP = b"The request is not valid HTTP/1.1. Check that its URL starts with http:, and not https:."
_FAULT = b"Playhead could not answer this request. Its log says why."


class OpenWork:
    """One server's connections, and the tasks that answer their requests."""

    def __init__(self) -> None:
        self.connections: set[ClientConnection] = set()
        self.tasks: dict[HttpCaller, asyncio.Task[None]] = {}


class ClientConnection(asyncio.Protocol):
    """Reads requests, and has them answered one after another, each by a task of its own."""

    transport: asyncio.Transport

    def __init__(self, handler: Handler, work: OpenWork) -> None:
        self._handler, self._work = handler, work
        self.loop = asyncio.get_running_loop()
        self.is_lost = False
        self.drained: asyncio.Event | None = None
        """What a writer must wait for, while the caller is slow to read."""
        self._parser = httptools.HttpRequestParser(self)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self._url = b""
        self._fields: list[tuple[str, str]] = []
        self._head_bytes = 0
        self._arriving: SocketCaller | None = None
        self._callers: deque[SocketCaller] = deque()
        """The request that is being answered, then any that were sent before their turn."""
        self._is_paused = self._was_active = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._work.connections.add(self)
        self._timer = self.loop.call_later(_KEEP_IDLE_S, self._close_if_idle)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._was_active = True
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass  # The request is answered like any other.
        except httptools.HttpParserError:
            log.warning("A request was not valid HTTP/1.1, and was refused.")
            self._close_with(400, _NOT_HTTP)
        if self._head_bytes > _MAX_HEAD_BYTES:
            self._close_with(400, _HEAD_TOO_LARGE)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        self._work.connections.discard(self)
        self._timer.cancel()
        self.resume_writing()
        if self._callers:
            self._callers[0].note_hang_up()
        # These refer back to this object, and so would keep bodies in memory.
        self._callers.clear()
        self._arriving = None
        del self._parser

    def pause_writing(self) -> None:
        self.drained = asyncio.Event()

    def resume_writing(self) -> None:
        if self.drained:
            self.drained.set()
            self.drained = None

    # httptools calls the five methods whose names start with `on_`.

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name.decode("latin-1").lower(), header_text(value.rstrip(b" \t"))))

    def on_headers_complete(self) -> None:
        parser, url = self._parser, httptools.parse_url(self._url)
        target = f"{url.path.decode('ascii')}?{url.query.decode('latin-1')}" if url.query else url.path.decode("ascii")
        caller = self._arriving = SocketCaller(parser.get_method().decode(), target, tuple(self._fields), self)
        caller.is_http_1_1 = parser.get_http_version() == "1.1"
        # The parser would take the body of a request to upgrade for the next request.
        caller.keeps_alive = caller.is_http_1_1 and parser.should_keep_alive() and not parser.should_upgrade()
        self._head_bytes = 0
        self._callers.append(caller)
        if len(self._callers) == 1:
            self._begin(caller)
        else:
            self.pause_reading()

    def on_body(self, data: bytes) -> None:
        self._head_bytes = 0
        if self._arriving:
            self._arriving.add_body(data)

    def on_message_complete(self) -> None:
        # The fields that were added since the head are trailers, which are dropped.
        caller, self._arriving, self._url, self._fields = self._arriving, None, b"", []
        if caller:
            caller.end_body()

    def pause_reading(self) -> None:
        if not (self._is_paused or self.transport.is_closing()):
            self._is_paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self._is_paused and len(self._callers) <= 1 and not self.transport.is_closing():
            self._is_paused = False
            self.transport.resume_reading()

    def end_reply(self, caller: "SocketCaller") -> None:
        """Go on to the next request. What is left of this one's body is read and dropped."""
        if not caller.keeps_alive or self.transport.is_closing():
            return self.transport.close()
        self._callers.popleft()
        self._was_active = True
        if self._arriving is caller:
            self._arriving = None
        if self._callers:
            self._begin(self._callers[0])
        return self.resume_reading()

    def shut_down(self) -> None:
        """Close once the request in hand, if there is one, has been answered."""
        if self._callers:
            self._callers[0].keeps_alive = False
        else:
            self.transport.close()

    def _begin(self, caller: "SocketCaller") -> None:
        self._work.tasks[caller] = self.loop.create_task(self._answer(caller))

    async def _answer(self, caller: "SocketCaller") -> None:
        try:
            await self._handler.handle(caller)
        except asyncio.CancelledError:
            raise
        except BaseException:  # A user's function may exit, which must not end the server.
            log.exception("A request could not be answered.")
        finally:
            del self._work.tasks[caller]
            if not caller.has_ended:
                self._close_with(500, _FAULT)

    def _close_with(self, status: int, text: bytes) -> None:
        """Close the connection, with this error unless part of another reply has been sent."""
        if self.transport.is_closing():
            return
        if not (self._callers and self._callers[0].status):
            headers = ("content-type", "text/plain; charset=utf-8"), ("content-length", str(len(text)))
            self.transport.write(_encode_reply_head(status, (*headers, ("connection", "close"))) + text)
        elif not self._callers[0].is_http_1_1:
            # In HTTP/1.0 an orderly close would mark the reply as whole, so this makes it a reset.
            with contextlib.suppress(OSError):
                linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                self.transport.get_extra_info("socket").setsockopt(*linger)
        self.transport.close()

    def _close_if_idle(self) -> None:
        is_body_due = self._callers and self._callers[0] is self._arriving and not self._is_paused
        if self._was_active or (self._callers and not is_body_due):
            self._was_active = False
            self._timer = self.loop.call_later(_KEEP_IDLE_S, self._close_if_idle)
        else:
            self.transport.close()


class SocketCaller(HttpCaller):
    """A request on a connection. Whatever is sent after its caller has hung up is dropped."""

    keeps_alive = is_http_1_1 = True
    _has_whole_body = _was_body_asked_for = _is_chunked = _is_bodiless = False
    _size, _limit = 0, _MAX_UNREAD_BYTES
    _unsent: int | None = None
    """How much is left of the length that the reply stated."""
    _changed: asyncio.Event | None = None
    _cancel_at_hang_up: "asyncio.Task[Any] | None" = None

    def __init__(self, method: str, target: str, headers: Headers, connection: ClientConnection) -> None:
        super().__init__(method, target, headers)
        self._connection = connection
        self._parts: list[bytes] = []

    def add_body(self, data: bytes) -> None:
        self._parts.append(data)
        self._size += len(data)
        if self._size > self._limit:
            self._connection.pause_reading()
            self._wake()

    def end_body(self) -> None:
        self._has_whole_body = True
        self._wake()

    def note_hang_up(self) -> None:
        self._wake()
        if self._cancel_at_hang_up:
            self._cancel_at_hang_up.cancel()

    async def read_body(self, limit: int) -> bytes | None:
        connection, self._limit = self._connection, limit
        if not self._has_whole_body:
            if int(header(self.headers, "content-length") or 0) > limit:
                raise too_large(limit)
            if self._is_body_withheld():
                self._was_body_asked_for = True
                self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while self._size <= limit:
            connection.resume_reading()  # Even after the whole body, or a hang-up would go unnoticed.
            if connection.is_lost:
                return None
            if self._has_whole_body:
                parts, self._parts = self._parts, []
                return b"".join(parts)
            await self._wait()
        raise too_large(limit)

    async def run_until_hang_up(self, work: Coroutine[Any, Any, object]) -> None:
        connection = self._connection
        task = self._cancel_at_hang_up = asyncio.current_task(connection.loop)
        assert task is not None
        if connection.is_lost:
            task.cancel()
        try:
            await work
        except asyncio.CancelledError:
            if not connection.is_lost or task.uncancel():
                raise
        finally:
            self._cancel_at_hang_up = None

    async def wait_until_over(self) -> None:
        while not (self.has_ended or self._connection.is_lost):
            await self._wait()

    async def start(self, status: int, headers: Headers) -> None:
        self._write(self._begin_reply(status, headers))

    async def send(self, data: bytes) -> None:
        while not self.send_now(data) and self._connection.drained:
            await self._connection.drained.wait()

    def send_now(self, data: bytes) -> bool:
        if self._connection.drained:
            return False
        self._write(self._frame(data))
        return True

    async def end(self, data: bytes) -> None:
        await self._end_reply(b"", data)

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self._end_reply(self._begin_reply(status, headers), body)

    def _is_body_withheld(self) -> bool:
        """Whether the caller is waiting to be asked for its body."""
        if self._has_whole_body or self._size or self._was_body_asked_for or not self.is_http_1_1:
            return False
        return (header(self.headers, "expect") or "").lower() == "100-continue"

    def _begin_reply(self, status: int, headers: Headers) -> bytes:
        """Choose how the body is framed, and return the head."""
        if self.status:
            raise RuntimeError("The reply has already started.")
        if self._is_body_withheld():  # What came next could be that body or another request.
            self.keeps_alive = False
        if not self.keeps_alive:
            headers += (("connection", "close"),)
        if self.method == "HEAD" or status in (204, 304):
            self._is_bodiless = True
        elif (length := header(headers, "content-length")) is not None:
            self._unsent = int(length)
        elif self.is_http_1_1:
            self._is_chunked = True
            headers += (("transfer-encoding", "chunked"),)
        head, self.status = _encode_reply_head(status, headers), status
        return head

    def _frame(self, data: bytes) -> bytes:
        if self.has_ended or not self.status:
            raise RuntimeError("These bytes belong to no reply.")
        if self._is_chunked:
            return data and b"%x\r\n%b\r\n" % (len(data), data)
        if self._is_bodiless:
            return b""
        if self._unsent is not None:
            self._unsent -= len(data)
            if self._unsent < 0:
                raise ValueError("The reply is longer than its Content-Length.")
        return data

    async def _end_reply(self, head: bytes, data: bytes) -> None:
        connection = self._connection
        if connection.drained:
            await connection.drained.wait()
        self._write(head + self._frame(data) + (b"0\r\n\r\n" if self._is_chunked else b""))
        self.has_ended = True
        if self._unsent:
            self.keeps_alive = False
        self._wake()
        connection.end_reply(self)

    def _write(self, data: bytes) -> None:
        transport = self._connection.transport
        if not transport.is_closing():
            transport.write(data)

    async def _wait(self) -> None:
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    def _wake(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None


def _encode_reply_head(status: int, headers: Headers) -> bytes:
    return encode_head(f"HTTP/1.1 {status} {REASONS.get(status, '')}", headers, "latin-1")

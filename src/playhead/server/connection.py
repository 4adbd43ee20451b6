"""A caller's connection, which ASGI gives no access to. Each request finds it in its state, under `STATE_KEY`.

uvicorn's protocol is extended only through the interfaces of asyncio and httptools, and none of its attributes is used.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

STATE_KEY = "playhead.connection"

_MAX_HEAD_BYTES = 1 << 20
_ADVICE = b"The request's headers are larger than the limit of 1 MB. Send less in them."
_HEAD_TOO_LARGE = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain; charset=utf-8\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%s" % (len(_ADVICE), _ADVICE)
)


class ClientConnection:
    """A transport that can send a response's head and body in one packet, and cancels a task when the caller hangs up.

    With ASGI alone, each call would take a second packet, and a second task to wait for the hang-up.
    """

    def __init__(self) -> None:
        self.task: asyncio.Task[Any] | None = None
        """The task to cancel when the caller hangs up."""
        self.is_lost = False
        self.body_follows = False
        """Set this to have the next write, which is a head, wait for the one after it."""
        self._head = b""

    def attach(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing

    def write(self, data: bytes) -> None:
        if self.body_follows:
            self.body_follows, self._head = False, data
        elif head := self._head:
            self._head = b""
            self._transport.writelines((head, data) if data else (head,))
        else:
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class ClientProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with a `ClientConnection` and a limit on the size of headers, which httptools lacks."""

    def __init__(self, *, app_state: dict[str, Any], **options: Any) -> None:
        self.__connection = ClientConnection()
        self.__is_in_head, self.__head_bytes = True, 0
        super().__init__(app_state=app_state | {STATE_KEY: self.__connection}, **options)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.__connection.attach(transport)
        super().connection_made(cast(asyncio.Transport, self.__connection))

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self.__head_bytes = self.__head_bytes + len(data) if self.__is_in_head else 0
        if self.__head_bytes > _MAX_HEAD_BYTES and not self.__connection.is_closing():
            self.__connection.write(_HEAD_TOO_LARGE)
            self.__connection.close()

    def on_message_begin(self) -> None:
        self.__is_in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self.__is_in_head = False
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.__connection.is_lost = True
        if self.__connection.task:
            self.__connection.task.cancel()

"""A caller's connection, which ASGI gives no hold on. Each of its requests finds it in its state, under `LINE`."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LINE = "playhead.line"

_MAX_HEAD_BYTES = 1 << 20


class ClientConnection:
    """Cancels the `waiting` task at a hang-up, which otherwise needs a second task to await it.

    It stands in for uvicorn's transport, so that a reply that is whole can leave in one packet. It has only the
    methods that uvicorn calls, so `pyproject.toml` holds uvicorn to one minor version.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self.waiting: asyncio.Task[Any] | None = None
        self.is_dead = False
        self.body_follows = False
        self.close, self.is_closing = transport.close, transport.is_closing
        self._transport = transport
        self._head = b""

    def write(self, data: bytes) -> None:
        if self.body_follows:
            self.body_follows, self._head = False, data
        elif head := self._head:
            self._head = b""
            self._transport.writelines((head, data))
        else:
            self._transport.write(data)

    def hang_up(self) -> None:
        self.is_dead = True
        if self.waiting:
            self.waiting.cancel()


class ClientProtocol(HttpToolsProtocol):
    """uvicorn's own, with a `ClientConnection` and a limit on headers."""

    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._line = ClientConnection(transport)
        self.transport, self.app_state = cast(asyncio.Transport, self._line), self.app_state | {LINE: self._line}

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # httptools keeps headers of any length. A request gets its cycle once they have ended.
        self._head_bytes = 0 if self.cycle and self.cycle.scope is self.scope else self._head_bytes + len(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            self.send_400_response("The request's headers are larger than the limit of 1 MB. Send less in them.")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._line.hang_up()

"""The listening socket and the HTTP server's settings, the same wherever the gateway runs."""

import asyncio
import logging
import socket
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from playhead.errors import PlayheadError
from playhead.server.asgi import LINE, App, Line

SHUTDOWN_GRACE_S = 10
_MAX_HEAD_BYTES = 1 << 20

# A broken stream and a refused upgrade are deliberate here, and have their own reports.
_EXPECTED = ("ASGI callable returned without", "Unsupported upgrade request", "No supported WebSocket library")
logging.getLogger("uvicorn.error").addFilter(lambda record: not str(record.msg).startswith(_EXPECTED))


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise PlayheadError(f"Cannot listen on {host}:{port}: {reason}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Connection(HttpToolsProtocol):
    """uvicorn's own, which also tells the request in progress when its caller hangs up."""

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # httptools keeps headers of any length. A request gets its cycle once they have ended.
        self._head_bytes = 0 if self.cycle and self.cycle.scope is self.scope else self._head_bytes + len(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            self.send_400_response("The request's headers are larger than the limit of 1 MB. Send less in them.")

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.app_state = self.app_state | {LINE: Line()}
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state[LINE].hang_up()


def server_config(app: App | Callable[[], App], *, workers: int = 1) -> uvicorn.Config:
    """With several workers, `app` is a function that makes the application in each."""
    return uvicorn.Config(
        app,
        factory=workers > 1,
        workers=workers,
        interface="asgi3",
        http=_Connection,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        # Longer than the SDKs keep an idle connection, so that they never reuse one as it closes.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=SHUTDOWN_GRACE_S,
    )

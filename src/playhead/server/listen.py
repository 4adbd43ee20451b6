"""The listening socket and the HTTP server's settings, the same wherever the gateway runs."""

import logging
import socket

import uvicorn

from playhead.errors import PlayheadError, option
from playhead.server.asgi import App
from playhead.server.connection import ClientProtocol

SHUTDOWN_GRACE_S = 10

# A broken stream and a refused upgrade are deliberate here, and have their own reports.
_EXPECTED = ("ASGI callable returned without", "Unsupported upgrade request", "No supported WebSocket library")
logging.getLogger("uvicorn.error").addFilter(lambda record: not str(record.msg).startswith(_EXPECTED))


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise PlayheadError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another with {option('port')}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server_config(app: App) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        http=ClientProtocol,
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

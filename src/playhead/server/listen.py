"""Open a listening socket and run an HTTP server on it, with the same settings wherever the gateway runs."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import Iterator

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


@contextlib.contextmanager
def serve_in_thread(app: App, bound: socket.socket | None = None, *, is_inherited: bool = False) -> Iterator[str]:
    """Serve in a thread, on a free port unless one is `bound`, and give the address.

    A socket that `is_inherited` from the parent process stays usable by that parent's later children.
    """
    with bound or listen("127.0.0.1", 0) as listener:
        server = _ThreadServer(make_server_config(app))
        run = server.run_on_selector_loop if is_inherited else server.run
        thread = threading.Thread(target=run, args=([listener],), name="playhead-gateway", daemon=True)
        thread.start()
        while not server.ready.wait(0.1):
            if not thread.is_alive():
                raise PlayheadError("The gateway did not start. The log above says why.")
        try:
            yield url_of(listener)
        finally:
            server.stop()
            thread.join()


class _ThreadServer(uvicorn.Server):
    """A server that says when it is ready and sleeps until it is stopped. uvicorn's own is polled for both."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.ready = threading.Event()
        self._stopping = asyncio.Event()

    def run_on_selector_loop(self, sockets: list[socket.socket]) -> None:
        # Windows' usual loop would claim the socket for good.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self.serve(sockets))

    async def main_loop(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.ready.set()
        await self._stopping.wait()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)

"""Serve an application from a thread of this process."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Iterator

import uvicorn

from playhead.errors import PlayheadError
from playhead.server.asgi import App
from playhead.server.listen import listen, make_server_config, url_of


@contextlib.contextmanager
def serve_in_thread(application: App, bound: socket.socket | None = None) -> Iterator[str]:
    """Serve in a thread, on a free port unless one is `bound`, and give the address."""
    with bound or listen("127.0.0.1", 0) as listener:
        server = _ThreadServer(make_server_config(application))
        thread = threading.Thread(target=server.run, args=([listener],), name="playhead-gateway", daemon=True)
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
    """A server that says when it is ready and stops when told, where uvicorn's own is polled for both."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.ready = threading.Event()
        self._stopping = asyncio.Event()

    async def main_loop(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.ready.set()
        await self._stopping.wait()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)

"""Serve the site on its private socket, in the indexer's process."""

import asyncio
import contextlib
import hmac
import socket
import sys
from collections.abc import Iterator

from playhead.server.asgi import PASS_HEADER, App, Message, Receive, Send, run_lifespan
from playhead.server.listen import serve_in_thread
from playhead.settings.watch import Watcher
from playhead.store.store import Store

_SWITCH_INTERVAL_S = 0.0005


@contextlib.contextmanager
def host_site(store: Store, descriptor: int, password: str) -> Iterator[None]:
    """Serve the pages and the JSON API, to those who give the password, on a thread of their own."""
    # SQLite lets go of the interpreter lock at each row, and would wait 5 ms for it beside any busy thread.
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    with socket.socket(fileno=descriptor) as listener, contextlib.ExitStack() as closing:
        listener.set_inheritable(False)
        with serve_in_thread(_GuardedSite(store, password, closing), listener, is_inherited=True):
            yield


class _GuardedSite:
    """An ASGI application that checks the password, and loads the site at its first request."""

    def __init__(self, store: Store, password: str, closing: contextlib.ExitStack) -> None:
        self._store, self._password, self._closing = store, password.encode(), closing
        self._loading: asyncio.Future[App] | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await run_lifespan(receive, send)
        if not hmac.compare_digest(dict(scope["headers"]).get(PASS_HEADER.encode(), b""), self._password):
            await send({"type": "http.response.start", "status": 403})
            return await send({"type": "http.response.body"})
        self._loading = self._loading or asyncio.ensure_future(asyncio.to_thread(self._load))
        app = await asyncio.shield(self._loading)
        return await app(scope, receive, send)

    def _load(self) -> App:
        from playhead.web.app import create_app

        app = create_app(Watcher(self._store.settings).reread(), store=self._store)
        self._closing.callback(app.state.site.close)
        return app

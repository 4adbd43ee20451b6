"""Serve the site on its private socket, in the indexer's process."""

import asyncio
import contextlib
import hmac
import socket
import sys
from collections.abc import Iterator

from playhead.exchange import header
from playhead.server.asgi import PASS_HEADER, App, answer_with
from playhead.server.caller import HttpCaller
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
    """Checks the password, and loads the site at its first request."""

    def __init__(self, store: Store, password: str, closing: contextlib.ExitStack) -> None:
        self._store, self._password, self._closing = store, password.encode(), closing
        self._loading: asyncio.Future[App] | None = None

    async def handle(self, caller: HttpCaller) -> None:
        if not hmac.compare_digest((header(caller.headers, PASS_HEADER) or "").encode(), self._password):
            return await caller.whole(403, (), b"")
        self._loading = self._loading or asyncio.ensure_future(asyncio.to_thread(self._load))
        # The gateway has applied the limit.
        if (body := await caller.read_body(sys.maxsize)) is not None:
            await answer_with(await asyncio.shield(self._loading), caller, body)
        return None

    async def close(self) -> None:
        """Nothing to do: `closing` ends the site, off the server's thread."""

    def _load(self) -> App:
        from playhead.web.app import create_app

        app = create_app(Watcher(self._store.settings).reread(), store=self._store)
        self._closing.callback(app.state.site.close)
        return app

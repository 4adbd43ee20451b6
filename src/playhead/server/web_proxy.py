"""Serve the pages and the JSON API behind the gateway. They load at their first request, which may never come."""

import asyncio
import contextlib
import math

from playhead.exchange import header
from playhead.gateway import CallRefused
from playhead.gateway.headers import for_caller
from playhead.gateway.recorder import Counts
from playhead.gateway.upstream import HostPool, UpstreamFailure
from playhead.server.asgi import PASS_HEADER, App, answer_with
from playhead.server.caller import HttpCaller
from playhead.server.indexer_process import SiteAddress
from playhead.server.routing import reports_calls
from playhead.settings import Settings
from playhead.settings.watch import Adjust, Watcher

_PASSED_ON = (
    "x-playhead-client",
    "host",
    "content-type",
    "content-encoding",
    "accept",
    "if-none-match",
    "range",
    "sec-fetch-site",
    "sec-fetch-dest",
    *[f"x-playhead-{name}" for name in ("capture", "scenario", "session", "user", "release", "tags")],
)


class InProcessSite:
    """Serves the site in this process, for a gateway that runs inside someone's program."""

    def __init__(self, settings: Settings, adjust: Adjust | None, session: str | None, counts: Counts) -> None:
        self._session, self._counts = session, counts
        self._watcher, self._adjust = Watcher(settings, accept=adjust), adjust
        self._closing = contextlib.ExitStack()
        self._loading: asyncio.Future[App] | None = None

    async def serve(self, caller: HttpCaller) -> None:
        self._loading = self._loading or asyncio.ensure_future(asyncio.to_thread(self._load))
        # An exporter may give up while the site loads, and what is unread by then is lost.
        if (body := await caller.read_body(self._watcher.current().server.max_body_bytes)) is not None:
            await answer_with(await asyncio.shield(self._loading), caller, body)

    async def close(self) -> None:
        await asyncio.to_thread(self._closing.close)

    def _load(self) -> App:
        from playhead.web.api.ingest import GatewayHost
        from playhead.web.app import create_app

        app = create_app(self._watcher.current(), self._adjust)
        app.state.host = GatewayHost(self._session, lambda: self._counts.add("recorded"))
        self._closing.callback(app.state.site.close)
        return app


class ProxiedSite:
    """Relays requests to the site in the indexer's process, so that no page or experiment holds up a call."""

    def __init__(self, settings: Settings, address: SiteAddress) -> None:
        self._settings, self._address = settings, address
        self._pool: HostPool | None = None

    async def serve(self, caller: HttpCaller) -> None:
        if not caller.target.startswith("/"):
            raise CallRefused(400, "invalid_path", "Playhead serves only paths that start with a slash.")
        body = await caller.read_body(self._settings.server.max_body_bytes)
        if body is not None:
            relay = self._relay(caller, body)
            # Calls are worth keeping even if their sender has stopped waiting.
            await (relay if reports_calls(caller.method, caller.target) else caller.run_until_hang_up(relay))

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    async def _relay(self, caller: HttpCaller, body: bytes) -> None:
        pool = self._pool = self._pool or HostPool(self._address.url, timeout_s=math.inf)
        headers = {name: value for name in _PASSED_ON if (value := header(caller.headers, name))}
        headers = {"host": pool.headers[0][1], **headers, PASS_HEADER: self._address.password}
        try:
            with contextlib.closing(
                await pool.open(caller.method, caller.target, tuple(headers.items()), body)
            ) as reply:
                await caller.start(reply.status, for_caller(reply.headers))
                while not reply.finished:
                    await caller.send(await reply.read())
        except UpstreamFailure:
            message = "The process that serves Playhead's pages has stopped; the log says why. Try again."
            raise CallRefused(503, "site_unavailable", message, retry=True) from None
        await caller.end(b"")

"""The ASGI application: the gateway's paths first, and the JSON API behind them."""

import asyncio
import os
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from playhead.gateway import Call, CallRefused, Gateway
from playhead.server.asgi import App, HttpCaller, Message, Receive, Send
from playhead.server.guard import check_request
from playhead.server.labels import labels_of
from playhead.server.paths import destination, error_shape, leads_to_provider
from playhead.settings import Settings

if TYPE_CHECKING:
    from playhead.ingest.store import Store


def new_via() -> str:
    """A mark for one server's requests, by which it knows them if they come back."""
    return f"1.1 {secrets.token_hex(6)}"


class Application:
    """Serves one store. Calls with no session of their own are filed under `session`."""

    def __init__(
        self,
        settings: Settings,
        *,
        via: str | None = None,
        session: str | None = None,
        adjust: Callable[[Settings], Settings] | None = None,
    ) -> None:
        self._via = via or new_via()
        self._session = session
        self._api: asyncio.Future[App] | None = None
        self._store: Store | None = None
        self.gateway = Gateway(settings, via=self._via, adjust=adjust)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        caller = HttpCaller(scope, receive, send)
        settings = self.gateway.refresh()
        spends = leads_to_provider(caller.target)
        try:
            check_request(caller.headers, allowed_hosts=settings.server.allowed_hosts, via=self._via, spends=spends)
            if spends:
                return await self._forward(caller)
        except CallRefused as refusal:
            self.gateway.recorder.refused += 1
            if not caller.started:
                await caller.refuse(refusal, error_shape(caller.target, caller.headers, settings))
            return None
        if scope["path"] == "/healthz":
            return await self._health(caller)
        # Loading the API takes longer than most calls, so it waits for its first request, off the loop.
        self._api = self._api or asyncio.ensure_future(asyncio.to_thread(self._load_api))
        return await (await asyncio.shield(self._api))(scope, receive, send)

    async def _forward(self, caller: HttpCaller) -> None:
        gateway = self.gateway
        provider, path, api = destination(caller.method, caller.target, caller.headers)
        body = await caller.read_body(gateway.settings.server.max_body_bytes)
        if body is None:
            return
        if api is None:
            await caller.while_present(
                gateway.pass_through(caller.method, provider, path, caller.headers, body, caller)
            )
            return
        labels = labels_of(caller.headers, self._session)
        call = Call(
            api=api,
            provider=provider,
            path=path,
            headers=caller.headers,
            body=body,
            labels=labels,
            routable=not caller.target.startswith("/p/"),
        )
        await caller.while_present(gateway.send(call, caller))

    async def _health(self, caller: HttpCaller) -> None:
        recorder = self.gateway.recorder
        body = msgspec.json.encode(
            {
                "status": "degraded" if recorder.fault else "ok",
                "recording": recorder.fault is None,
                "error": recorder.fault,
                "settings_error": self.gateway.watcher.fault,
                "worker": os.getpid(),
                "recorded": recorder.recorded,
                "unrecorded": recorder.unrecorded,
                "refused": recorder.refused,
                "relayed": recorder.relayed.total(),
                "relayed_endpoints": dict(recorder.relayed),
            }
        )
        await caller.start(200, (("content-type", "application/json"), ("content-length", str(len(body)))))
        await caller.end(body)

    def _load_api(self) -> App:
        from playhead.ingest.store import Store
        from playhead.server.api import create_api

        self._store = Store(self.gateway.settings)
        return create_api(self._store)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        async with self.gateway:
            await send({"type": "lifespan.startup.complete"})
            await receive()
        if self._store:
            self._store.close()
        await send({"type": "lifespan.shutdown.complete"})

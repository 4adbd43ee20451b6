"""The pages and the JSON API, behind the gateway. They load at their first request, which most gateways never get."""

import asyncio
import contextlib
import hmac
import os
import pickle
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable

import aiohttp
import uvicorn
from yarl import URL

from playhead.exchange import header
from playhead.gateway import CallRefused
from playhead.gateway.counts import Counts
from playhead.gateway.headers import for_caller
from playhead.server.asgi import App, HttpCaller, Message, Receive, Send
from playhead.server.listen import listen, server_config, url_of
from playhead.server.paths import brings_calls
from playhead.server.process import become_child, child_command
from playhead.settings import Settings
from playhead.settings.watch import Watcher

_PASS_HEADER = "x-playhead-site"
_PASSED_ON = (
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
_LAST_WORK_S = 10


class SiteInProcess:
    """For a gateway that lives in someone's program."""

    def __init__(
        self, settings: Settings, adjust: Callable[[Settings], Settings] | None, session: str | None, counts: Counts
    ) -> None:
        self._session, self._counts = session, counts
        self._watcher, self._adjust = Watcher(settings, accept=adjust or (lambda settings: settings)), adjust
        self._closing = contextlib.ExitStack()
        self._loading: asyncio.Future[App] | None = None

    async def serve(self, caller: HttpCaller) -> None:
        self._loading = self._loading or asyncio.ensure_future(asyncio.to_thread(self._load))
        if self._loading.done() or not brings_calls(caller.method, caller.target):
            await caller.hand_to(await asyncio.shield(self._loading))
        # An exporter may give up while the site loads, and what is unread by then is lost.
        elif (body := await caller.read_body(self._watcher.current().server.max_body_bytes)) is not None:
            await caller.hand_to(_with_body(await asyncio.shield(self._loading), body))

    async def close(self) -> None:
        await asyncio.to_thread(self._closing.close)

    def _load(self) -> App:
        from playhead.web.api.arrivals import Host
        from playhead.web.app import create_app

        app = create_app(self._watcher.current(), self._adjust)
        app.state.host = Host(self._session, lambda: self._counts.add("recorded"))
        self._closing.callback(app.state.site.close)
        return app


class SiteApart:
    """In a process of its own, so that a slow page or an experiment never holds the interpreter lock against a call."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._watcher = settings, Watcher(settings)
        self._pass = secrets.token_hex(16)
        self._child: subprocess.Popen[bytes] | None = None
        self._url = ""
        self._starting = asyncio.Lock()
        self._session: aiohttp.ClientSession | None = None

    async def serve(self, caller: HttpCaller) -> None:
        # Anything else, put after the site's address, would change its port or its host.
        if not caller.target.startswith("/"):
            raise CallRefused(400, "invalid_path", "Playhead serves only paths that start with a slash.")
        body = await caller.read_body(self._settings.server.max_body_bytes)
        if body is not None:
            relay = self._relay(caller, body)
            # Calls are worth keeping even if their sender has stopped waiting.
            await (relay if brings_calls(caller.method, caller.target) else caller.while_present(relay))

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        if self._child:
            try:
                await asyncio.to_thread(self._child.communicate, timeout=_LAST_WORK_S)
            except subprocess.TimeoutExpired:
                self._child.kill()

    async def _relay(self, caller: HttpCaller, body: bytes) -> None:
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(), connector=aiohttp.TCPConnector(limit=0), skip_auto_headers=["content-type"]
        )
        headers = {name: value for name in _PASSED_ON if (value := header(caller.headers, name))}
        try:
            url = URL(await asyncio.shield(self._address()) + caller.target, encoded=True)
            async with self._session.request(
                caller.method,
                url,
                headers=headers | {_PASS_HEADER: self._pass},
                data=body or None,
                allow_redirects=False,
            ) as reply:
                await caller.start(reply.status, for_caller(tuple((k.lower(), v) for k, v in reply.headers.items())))
                async for data in reply.content.iter_any():
                    await caller.send(data)
        except (aiohttp.ClientError, OSError):
            message = "The process that serves Playhead's pages has stopped; the log says why. Try again."
            raise CallRefused(503, "site_unavailable", message, retry=True) from None
        await caller.end(b"")

    async def _address(self) -> str:
        async with self._starting:
            if self._child is None or self._child.poll() is not None:
                await asyncio.to_thread(self._start)
        return self._url

    def _start(self) -> None:
        self._child = child = subprocess.Popen(
            child_command(__name__, self._settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._settings.root,
        )
        assert child.stdin
        assert child.stdout
        self._url = child.stdout.readline().decode().strip()
        # The child cannot read the file for itself: it may be broken by now, or name another store.
        child.stdin.write(pickle.dumps((self._watcher.current(), self._pass.encode())))
        child.stdin.flush()


def main() -> None:
    """Say where the site listens, take the settings and the pass, and serve until standard input closes."""
    from playhead.web.app import create_app

    with listen("127.0.0.1", 0) as listener:
        print(url_of(listener), flush=True)
        # Nobody reads the pipe from here on, and a user's evaluator may print.
        os.dup2(2, 1)
        settings, expected = pickle.load(sys.stdin.buffer)
        stop = become_child()
        server = uvicorn.Server(server_config(_behind_pass(create_app(settings), expected)))
        serving = threading.Thread(target=server.run, args=([listener],))
        serving.start()
        stop.wait()
        server.should_exit = True
        serving.join()


def _with_body(app: App, body: bytes) -> App:
    async def receive() -> Message:
        return {"type": "http.request", "body": body, "more_body": False}

    return lambda scope, _, send: app(scope, receive, send)


def _behind_pass(app: App, expected: bytes) -> App:
    async def guarded(scope: Message, receive: Receive, send: Send) -> None:
        given = dict(scope.get("headers", ())).get(_PASS_HEADER.encode(), b"")
        if scope["type"] == "lifespan" or hmac.compare_digest(given, expected):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 403})
        return await send({"type": "http.response.body"})

    return guarded

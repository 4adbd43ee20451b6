"""Have an ASGI application, which the site is, answer a request."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from playhead.server.caller import HttpCaller

PASS_HEADER = "x-playhead-site"
"""Carries the password that the gateway gives to the site in the indexer's process."""

Message = MutableMapping[str, Any]
App = Callable[[Message, Callable[[], Awaitable[Message]], Callable[[Message], Awaitable[None]]], Awaitable[None]]


async def answer_with(app: App, caller: HttpCaller, body: bytes) -> None:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive() -> Message:
        if unread:
            return unread.pop()
        await caller.wait_until_over()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            fields = message.get("headers", ())
            headers = [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in fields]
            await caller.start(message["status"], tuple(headers))
        else:
            await (caller.send if message.get("more_body") else caller.end)(message.get("body", b""))

    raw_path, _, query = caller.target.encode("latin-1").partition(b"?")
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "scheme": "http",
        "method": caller.method,
        "path": caller.path,
        "raw_path": raw_path,
        "query_string": query,
        "root_path": "",
        "headers": [(name.encode("latin-1"), value.encode()) for name, value in caller.headers],
    }
    await app(scope, receive, send)

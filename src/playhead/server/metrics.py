"""`/metrics`: the gateway's own counts, and the store's if it answers in time."""

import asyncio
import contextlib

from playhead.gateway import CallRefused
from playhead.gateway.recorder import Counts
from playhead.server.asgi import HttpCaller, Message
from playhead.server.web_proxy import InProcessSite, ProxiedSite
from playhead.settings import Settings
from playhead.telemetry.gateway_metrics import CONTENT_TYPE, exposition, gateway_metrics, store_health

_TIMEOUT_S = 8
"""Prometheus gives up after 10."""


async def answer_scrape(
    caller: HttpCaller, scope: Message, site: ProxiedSite | InProcessSite, counts: Counts, settings: Settings
) -> None:
    of_store = await _fetch_store_metrics(site, scope) or exposition(store_health(settings, None))
    await caller.reply(200, CONTENT_TYPE, exposition(gateway_metrics(counts)) + of_store)


async def _fetch_store_metrics(site: ProxiedSite | InProcessSite, scope: Message) -> bytes | None:
    """The site's whole reply, unless it fails. The site reads the store so that no call waits while it does."""
    request: asyncio.Queue[Message] = asyncio.Queue()
    request.put_nowait({"type": "http.request", "body": b"", "more_body": False})
    reply: asyncio.Queue[Message] = asyncio.Queue()
    with contextlib.suppress(TimeoutError, CallRefused):
        await asyncio.wait_for(site.serve(HttpCaller(scope, request.get, reply.put)), _TIMEOUT_S)
        if reply.get_nowait()["status"] == 200:
            return b"".join(reply.get_nowait()["body"] for _ in range(reply.qsize()))
    return None

"""`/metrics`: the gateway's own counts, and the store's if it answers in time."""

import asyncio
import contextlib

from playhead.gateway import CallRefused
from playhead.gateway.recorder import Counts
from playhead.server.caller import BufferedCaller, HttpCaller
from playhead.server.web_proxy import InProcessSite, ProxiedSite
from playhead.settings import Settings
from playhead.telemetry.gateway_metrics import CONTENT_TYPE, exposition, gateway_metrics, store_health

_TIMEOUT_S = 8
"""Prometheus gives up after 10."""


async def answer_scrape(
    caller: HttpCaller, site: ProxiedSite | InProcessSite, counts: Counts, settings: Settings
) -> None:
    of_store = await _fetch_store_metrics(site, caller) or exposition(store_health(settings, None))
    await caller.reply(200, CONTENT_TYPE, exposition(gateway_metrics(counts)) + of_store)


async def _fetch_store_metrics(site: ProxiedSite | InProcessSite, caller: HttpCaller) -> bytes | None:
    """The site's whole reply, unless it fails. The site reads the store so that no call waits while it does."""
    asking = BufferedCaller(caller.method, caller.target, caller.headers)
    with contextlib.suppress(TimeoutError, CallRefused):
        await asyncio.wait_for(site.serve(asking), _TIMEOUT_S)
    return b"".join(asking.parts) if asking.status == 200 and asking.has_ended else None

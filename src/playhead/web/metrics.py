"""The store's part of `/metrics`. The gateway puts its own before it."""

import threading

from fastapi import APIRouter, Response

from playhead.errors import StoreError
from playhead.web.state import CurrentStore

router = APIRouter(include_in_schema=False)

_TURN_S = 5
_scraping = threading.Lock()
"""Scrapes of a stuck store would otherwise take up every thread that serves pages."""


@router.get("/metrics")
def get_metrics(store: CurrentStore) -> Response:
    from playhead.telemetry.gateway_metrics import exposition
    from playhead.telemetry.store_metrics import store_metrics

    if not _scraping.acquire(timeout=_TURN_S):
        raise StoreError("An earlier scrape is still waiting for the store. Try again.")
    try:
        return Response(exposition(store_metrics(store)))
    finally:
        _scraping.release()

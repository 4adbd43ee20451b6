"""Work that carries on when its page is left, and whose events are kept."""

import json
import logging
from concurrent.futures import Future
from typing import Annotated, Any

from fastapi import Query, Response
from msgspec.structs import replace

from playhead.exchange import blank_exchange
from playhead.experiments.run_logs import Run, RunLogs
from playhead.experiments.running import WorkKind, announce_work
from playhead.settings import Settings
from playhead.web.responses import json_reply
from playhead.web.state import Site
from playhead.web.streaming import Work
from playhead.wire import DEFAULT_API
from playhead.wire.json_values import dump
from playhead.wire.masking.mask import mask

log = logging.getLogger(__name__)

Background = Annotated[
    bool, Query(description="Answer at once with the run's id, and carry on. `/api/runs/ID` then gives the events.")
]


def mask_typed(typed: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """What someone typed into a page, with credentials masked so that a log may hold it."""
    carrier = replace(blank_exchange(DEFAULT_API.name), request=dump(typed))
    return dict(json.loads(mask(carrier, settings.provider_keys).request))


def keep_work(site: Site, work: Work, *, kind: WorkKind, subject: str, page: str, about: dict[str, Any]) -> Response:
    """Answer with the `Run` that `start_run` gives."""
    return json_reply(start_run(site, work, kind=kind, subject=subject, page=page, about=about))


def start_run(site: Site, work: Work, *, kind: WorkKind, subject: str, page: str, about: dict[str, Any]) -> Run:
    """Run `work(emit, stop)` in the background.

    `about` or the events must name each record whose text they hold, since that is how `forget` finds them.
    """
    settings = site.store.settings
    logs = RunLogs(settings)
    begun: Future[Run] = Future()

    def run() -> None:
        try:
            with announce_work(settings, kind, page, site.closing) as running:

                def emit(event: object) -> None:
                    if not logs.append(kind, subject, running.id, event):
                        running.stop.set()

                begun.set_result(logs.begin(kind, subject, running.id, about))
                work(emit, running.stop)
        except Exception as error:
            if begun.done():
                log.exception("An experiment failed.")
            else:
                begun.set_exception(error)

    site.jobs.start_thread(run)
    return begun.result()

"""Work that carries on when its page is left, and whose events are kept."""

import logging
from concurrent.futures import Future
from typing import Annotated, Any

from fastapi import Query, Response

from playhead.experiments.run_logs import Run, RunLogs
from playhead.experiments.running import WorkKind, announce_work
from playhead.web.responses import json_reply
from playhead.web.state import Site
from playhead.web.streaming import Work

log = logging.getLogger(__name__)

Background = Annotated[
    bool, Query(description="Answer at once with the run's id, and carry on. `/api/runs/ID` then gives the events.")
]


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

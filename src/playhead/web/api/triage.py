"""Group failed calls by what they share."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from decimal import Decimal
from functools import partial
from typing import Annotated
from urllib.parse import urlencode

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from playhead.errors import PlayheadError
from playhead.experiments.triage.results import GroupsEstimate, Triage
from playhead.experiments.triage.run import triage
from playhead.filters import parse_filter
from playhead.group_explainer import explain_groups
from playhead.web.responses import ErrorDetail, gives, json_reply, require_harmless
from playhead.web.runs import Background, keep_work
from playhead.web.state import CurrentSite, CurrentStore, Site
from playhead.web.streaming import Emit, JsonLines, Work, stream_work
from playhead.web.views.findings import FindingSummary
from playhead.web.views.triage import TriageView, list_explanations, triage_view

router = APIRouter(prefix="/triage", tags=["Triage"])

Checks = Annotated[
    list[str],
    Query(default_factory=list, max_length=20, description="With any, a call has failed if it fails one of them."),
]

_PROGRESS_EVERY_S = 0.2


class GroupsRequest(BaseModel, extra="forbid"):
    """The caps hold for all the groups together. `max_cost` is in US dollars."""

    filter: str = Field("", max_length=10_000)
    checks: list[str] = Field([], max_length=20)
    max_calls: int = Field(ge=1, le=1_000_000)
    max_cost: Decimal | None = Field(None, ge=0, le=1_000_000)


class TriageEvent(msgspec.Struct, omit_defaults=True):
    """`progress` holds the work done and its total. The last event has a `result` or an `error`."""

    progress: tuple[int, int] | None = None
    estimate: GroupsEstimate | None = None
    """It comes before the first call to a model. `progress` then counts those calls."""
    result: TriageView | None = None
    error: ErrorDetail | None = None


@router.get("", responses=gives(Triage))
def get_triage(store: CurrentStore, check: Checks, filter: str = "") -> Response:
    """The kinds of failure among the matching calls, as `playhead triage --json` gives them. It calls no model."""
    return json_reply(triage(filter, checks=check, store=store, may_read_files=False))


@router.get("/events", responses=gives(TriageEvent, JsonLines.media_type), response_class=JsonLines)
def stream_triage(site: CurrentSite, check: Checks, filter: str = "") -> Response:
    """The same with its progress, and with each group's typical calls. It stops when the reader leaves."""
    return stream_work(_make_work(site, filter, check, lambda found, **_: found), site.closing)


@router.post("/explain", responses=gives(TriageEvent, JsonLines.media_type), response_class=JsonLines)
def explain_triage(site: CurrentSite, request: GroupsRequest, background: Background = False) -> Response:
    """Find the groups, and test the largest by experiment. It spends up to its caps, or until the reader leaves."""
    test = partial(explain_groups, max_calls=request.max_calls, max_cost=request.max_cost)
    work = _make_work(site, request.filter, request.checks, test, ends_early=not background)
    if not background:
        return stream_work(work, site.closing)
    query = urlencode([("filter", request.filter), *(("check", each) for each in request.checks)])
    subject = "\n".join([request.filter, *request.checks])
    return keep_work(site, work, kind="triage", subject=subject, page=f"/triage?{query}", about={})


@router.get("/explanations", responses=gives(list[FindingSummary]))
def get_explanations(store: CurrentStore, filter: str = "") -> Response:
    """The latest experiments that explained a call under a group's filter, or that blamed one as a step."""
    return json_reply(list_explanations(store, filter))


def _make_work(
    site: Site, filter: str, checks: list[str], finish: Callable[..., Triage], *, ends_early: bool = True
) -> Work:
    """Find the groups, and pass them through `finish`, which takes the arguments of `explain_groups`.

    Without `ends_early`, a stop during `finish` still gives the result so far.
    """
    store = site.store
    parse_filter(filter)
    require_harmless(checks, store.settings)

    def work(emit: Emit, stop: threading.Event) -> None:
        due, told = 0.0, (-1, -1)

        def report(done: int, total: int) -> None:
            nonlocal due, told
            if time.monotonic() >= due and (done, total) != told:
                due, told = time.monotonic() + _PROGRESS_EVERY_S, (done, total)
                emit(TriageEvent(progress=told))

        def progress(done: int, total: int) -> None:
            if stop.is_set():
                raise CancelledError
            report(done, total)

        def announce(estimate: GroupsEstimate) -> None:
            if stop.is_set():
                raise CancelledError
            emit(TriageEvent(estimate=estimate))

        try:
            found = triage(filter, checks=checks, store=store, progress=progress, may_read_files=False)
            found = finish(found, store=store, progress=progress if ends_early else report, announce=announce)
            emit(TriageEvent(result=triage_view(store, found)))
        except PlayheadError as error:
            emit(TriageEvent(error=ErrorDetail(error.code, str(error))))
        except CancelledError:
            return

    return work

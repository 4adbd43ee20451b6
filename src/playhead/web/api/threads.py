"""Read a thread, a session or a trace."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.threads.thread import load_thread
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore
from playhead.web.views.messages import list_quoted_texts
from playhead.web.views.threads import StepView, ThreadView, step_views, thread_view

router = APIRouter(prefix="/thread", tags=["Threads"])

Ref = Annotated[str, Query(description="`thread:ID`, `session:S` or `trace:T`.")]


@router.get("", responses=gives(ThreadView))
def get_thread(store: CurrentStore, ref: Ref) -> Response:
    """The totals of a thread, and a line for each step, with a sub-agent's steps below the one that called it."""
    return json_reply(thread_view(store, load_thread(store, ref)))


@router.get("/steps", responses=gives(list[StepView]))
def list_steps(
    store: CurrentStore,
    ref: Ref,
    first: Annotated[int, Query(ge=1)] = 1,
    count: Annotated[int, Query(ge=1, le=100)] = 20,
    finding: str | None = None,
) -> Response:
    """What each step added, from number `first`. The triggers that the experiment `finding` found are marked."""
    thread, found = load_thread(store, ref), Findings(store.settings).load(finding) if finding else None
    quotes = list_quoted_texts(found) if isinstance(found, Explanation) else []
    return json_reply(list(step_views(store, thread, thread.steps[first - 1 : first - 1 + count], quotes)))

"""Read a thread, a session or a trace."""

from contextlib import suppress
from typing import Annotated

import msgspec
from fastapi import APIRouter, HTTPException, Query, Response

from playhead.errors import RecordNotFound
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.store.store import Store
from playhead.threads.thread import load_thread
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore
from playhead.web.views.findings import FindingSummary, summarize_finding
from playhead.web.views.messages import Excerpt, list_quoted_texts
from playhead.web.views.threads import SpanSide, StepView, ThreadView, span_excerpt, step_views, thread_view

router = APIRouter(prefix="/thread", tags=["Threads"])

Ref = Annotated[str, Query(description="`thread:ID`, `session:S` or `trace:T`.")]

_MOST_FINDINGS = 5


class ThreadFindings(msgspec.Struct):
    """`current` is the id of the finding that names a step at fault in the run as it stands."""

    findings: list[FindingSummary]
    current: str | None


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


@router.get("/spans/{record_id}/{span_id}/{side}", responses=gives(Excerpt))
def get_span_text(
    store: CurrentStore, record_id: str, span_id: str, side: SpanSide, start: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """A piece of the text of a span that followed a record."""
    spans = (span for span in store.spans([store.get(record_id).id]) if span.id == span_id)
    if not (found := next((span_excerpt(span, side, start) for span in spans), None)):
        raise HTTPException(404, f"This record has no such span, or its {side} was not kept.")
    return json_reply(found)


@router.get("/findings", responses=gives(ThreadFindings))
def list_thread_findings(store: CurrentStore, ref: Ref) -> Response:
    """The latest explanations of a run or of its steps."""
    thread = load_thread(store, ref)
    ids = {step.record.id for step in thread.steps}
    explanations = (each for each in Findings(store.settings).list() if isinstance(each, Explanation))
    own = [each for each in explanations if each.record in ids or (each.step and each.step.record in ids)]
    current = _find_current(store, own)
    return json_reply(ThreadFindings(list(map(summarize_finding, own[:_MOST_FINDINGS])), current))


def _find_current(store: Store, explanations: list[Explanation]) -> str | None:
    """The newest that names a step, unless a later one overturned it or its own run has gone on since."""
    seen = set[str]()
    for each in explanations:
        if each.thread and each.status == "done" and each.record not in seen:
            seen.add(each.record)
            with suppress(RecordNotFound):
                if each.step and load_thread(store, each.record).final.record.id == each.record:
                    return each.id
    return None

"""Replay with edits, and save a prompt."""

import threading
from contextlib import suppress
from decimal import Decimal
from queue import SimpleQueue
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from playhead.errors import RecordNotFound
from playhead.experiments import workbench
from playhead.experiments.cost import SpendLimit
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.experiments.prompt_proposal import PromptProposal, propose_prompt
from playhead.experiments.request_draft import EditableRequest, draft_without_triggers, list_parts
from playhead.experiments.run_logs import Run, mask_typed
from playhead.experiments.workbench import Draft, DraftPlan, EditableRecipe, Event
from playhead.prompts.files import PromptChanged, PromptFile, save_prompt
from playhead.prompts.template import MAX_BYTES
from playhead.threads.history import load_history
from playhead.threads.thread import is_group, load_thread
from playhead.web.responses import error_reply, gives, json_reply
from playhead.web.runs import start_run
from playhead.web.state import CurrentSite, CurrentStore, Site
from playhead.web.streaming import Emit, JsonLines, Work, stream_work
from playhead.wire import APIS
from playhead.wire.editing import locate_request
from playhead.wire.json_values import parse_object

router = APIRouter(tags=["Workbench"])


class CappedDraft(Draft):
    """A draft, and what may be spent on it."""

    max_calls: int = Field(ge=1, le=10_000)
    max_cost_usd: Decimal | None = None


class PromptDraft(BaseModel, extra="forbid"):
    """A text for a record's prompt file, and the model and parameters to write into it."""

    text: str = Field(max_length=MAX_BYTES)
    model: str | None = Field(None, max_length=300)
    params: dict[str, Any] = Field({}, max_length=100)


class PromptSave(BaseModel, extra="forbid"):
    """A text for the prompt of this name. `hash` is that of the file that it started from, or null if none."""

    name: str = Field(max_length=300)
    text: str = Field(max_length=MAX_BYTES)
    hash: str | None = Field(max_length=64)


class Started(msgspec.Struct, tag="started"):
    """The first event of a run that is kept."""

    run: Run


@router.get("/workbench/erased", responses=gives(list[str]))
def list_erased(store: CurrentStore, ids: Annotated[str, Query(max_length=5000)]) -> Response:
    """Which of these records have lost their text, or runs are gone. A page then drops its edits to them.

    Each is percent-encoded, with commas between them.
    """

    def is_kept(id: str) -> bool:
        with suppress(RecordNotFound):
            return bool(load_thread(store, id)) if is_group(id) else store.get(id).capture == "everything"
        return False

    return json_reply([id for id in ids.split(",") if not is_kept(unquote(id))])


@router.get("/records/{record_id}/workbench", responses=gives(EditableRecipe))
def get_recipe(store: CurrentStore, record_id: str) -> Response:
    """A record's prompt, with today's file, and its parameters and answer."""
    return json_reply(workbench.read_recipe(store, record_id))


@router.get("/records/{record_id}/workbench/request", responses=gives(EditableRequest))
def get_editable_parts(store: CurrentStore, record_id: str, without: str | None = None) -> Response:
    """The parts of a request that a draft can edit or remove. `without` is a finding whose triggers to take out."""
    exchange = load_history(store, record_id).exchange
    if parse_object(exchange.request) is None:
        return json_reply(EditableRequest([]))
    request = locate_request(APIS[exchange.api], exchange.request)
    if without and isinstance(found := Findings(store.settings).load(without), Explanation):
        return json_reply(draft_without_triggers(request, exchange.id, found))
    return json_reply(EditableRequest(list_parts(request)))


@router.post("/records/{record_id}/workbench/plan", responses=gives(DraftPlan))
def plan_draft(store: CurrentStore, record_id: str, draft: Draft) -> Response:
    """What replaying a draft would take, and which records would be refused. Nothing is sent or written."""
    return json_reply(workbench.plan_draft(store, record_id, draft))


@router.post(
    "/records/{record_id}/workbench/replay",
    response_class=JsonLines,
    responses=gives(Started | Event, JsonLines.media_type),
)
def replay_draft(site: CurrentSite, record_id: str, draft: CappedDraft, keep: bool = False) -> Response:
    """Replay a draft live, within its caps, giving one event a line.

    Closing the connection ends the calls. With `keep` they carry on, and `/api/runs/ID` gives the events again.
    """
    store, limit = site.store, SpendLimit(max_calls=draft.max_calls, max_cost=draft.max_cost_usd)
    planner = workbench.prepare_jobs(store, record_id, draft)

    def work(emit: Emit, stop: threading.Event) -> None:
        workbench.replay_jobs(store, planner, limit, emit, stop.is_set)

    if not keep:
        return stream_work(work, site.closing)
    changes = draft.model_dump(mode="json", include={"prompt", "texts", "removed", "model", "params", "checks"})
    about = {
        "record": store.get(record_id).id,
        "draft": mask_typed(changes, store.settings),
        "scope": draft.scope,
        "settings_hash": workbench.hash_settings(store.settings),
        "left_out": sum(refusal.records for refusal in planner.refusals),
    }
    return _keep_and_stream(site, work, about)


def _keep_and_stream(site: Site, work: Work, about: dict[str, Any]) -> Response:
    live: SimpleQueue[object] = SimpleQueue()

    def kept(log: Emit, stop: threading.Event) -> None:
        def emit(event: object) -> None:
            # Words that are still arriving have not been masked, so they never reach the disk.
            if not isinstance(event, workbench.TextDelta):
                log(event)
            live.put(event)

        try:
            work(emit, stop)
        finally:
            live.put(None)

    record = about["record"]
    run = start_run(site, kept, kind="replay", subject=record, page=f"/records/{record}/workbench", about=about)

    def relay(emit: Emit, _: threading.Event) -> None:
        emit(Started(run))
        for event in iter(live.get, None):
            emit(event)

    return stream_work(relay, site.closing)


@router.post("/records/{record_id}/workbench/prompt", responses=gives(PromptProposal))
def preview_prompt(store: CurrentStore, record_id: str, draft: PromptDraft) -> Response:
    """What saving would write to the record's prompt file, and what speaks against it. Nothing is written."""
    return json_reply(propose_prompt(store, record_id, draft.text, draft.model, draft.params))


@router.post("/prompts/save", responses=gives(PromptFile))
def write_prompt(store: CurrentStore, prompt: PromptSave) -> Response:
    """Write a prompt's file. Answers 409, and writes nothing, if the file no longer has this hash."""
    try:
        return json_reply(save_prompt(store.settings, prompt.name, prompt.text, loaded_hash=prompt.hash))
    except PromptChanged as error:
        return error_reply(409, str(error), "prompt_changed")

"""Replay with edits, and save a prompt."""

from decimal import Decimal

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from playhead.experiments import workbench
from playhead.experiments.cost import SpendLimit
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.experiments.request_draft import EditableRequest, draft_without_triggers, list_parts
from playhead.experiments.results import DiffSpan
from playhead.experiments.text_diff import word_diff
from playhead.experiments.workbench import Draft, DraftPlan, EditableRecipe, Event
from playhead.prompts.files import PromptChanged, PromptFile, load_prompt, save_prompt
from playhead.prompts.template import MAX_BYTES
from playhead.threads.history import load_history
from playhead.web.responses import error_reply, gives, json_reply
from playhead.web.state import CurrentSite, CurrentStore
from playhead.web.streaming import JsonLines, stream_work
from playhead.wire import APIS
from playhead.wire.editing import locate_request
from playhead.wire.json_values import clean, parse_object

router = APIRouter(tags=["Workbench"])


class CappedDraft(Draft):
    """A draft, and what may be spent on it."""

    max_calls: int = Field(ge=1, le=10_000)
    max_cost_usd: Decimal | None = None


class PromptText(BaseModel, extra="forbid"):
    """A text for the registry prompt of this name."""

    name: str = Field(max_length=300)
    text: str = Field(max_length=MAX_BYTES)


class PromptSave(PromptText):
    """`hash` is that of the file that the text started from, or null if there was none."""

    hash: str | None = Field(max_length=64)


class PromptDifference(msgspec.Struct):
    """A prompt's file as it is now, and the way from its text to another."""

    file: PromptFile
    words: tuple[DiffSpan, ...]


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
    "/records/{record_id}/workbench/replay", response_class=JsonLines, responses=gives(Event, JsonLines.media_type)
)
def replay_draft(site: CurrentSite, record_id: str, draft: CappedDraft) -> Response:
    """Replay a draft live, within its caps, giving one event a line. Closing the connection ends the calls."""
    store, limit = site.store, SpendLimit(max_calls=draft.max_calls, max_cost=draft.max_cost_usd)
    jobs = workbench.prepare_jobs(store, record_id, draft)
    return stream_work(lambda emit, stop: workbench.replay_jobs(store, jobs, limit, emit, stop.is_set), site.closing)


@router.post("/prompts/compare", responses=gives(PromptDifference))
def compare_prompt(store: CurrentStore, prompt: PromptText) -> Response:
    """What saving a text would change in a prompt's file."""
    file = load_prompt(store.settings, prompt.name)
    return json_reply(PromptDifference(file, word_diff(file.text, clean(prompt.text))))


@router.post("/prompts/save", responses=gives(PromptFile))
def write_prompt(store: CurrentStore, prompt: PromptSave) -> Response:
    """Write a prompt's file. Answers 409, and writes nothing, if the file no longer has this hash."""
    try:
        return json_reply(save_prompt(store.settings, prompt.name, prompt.text, loaded_hash=prompt.hash))
    except PromptChanged as error:
        return error_reply(409, str(error), "prompt_changed")

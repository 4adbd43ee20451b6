"""What the commands do with a record or a thread: tag, promote, export, open a case, share, replay and total."""

import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field, JsonValue
from starlette.background import BackgroundTask

from playhead.db.stats import Stats
from playhead.experiments.replay import MAX_REPLAYS, replay
from playhead.experiments.results import ReplayResult
from playhead.filters import Filter, Term, parse_filter
from playhead.fixtures.case_notes import new_folder
from playhead.fixtures.cases.open import OpenedCase, open_case
from playhead.fixtures.fixture import Expect
from playhead.fixtures.promote import find_promoted, promote
from playhead.fixtures.sharing.format import SharedFixture
from playhead.fixtures.sharing.share import share
from playhead.formats.exporting import export
from playhead.record import Record
from playhead.settings import Settings
from playhead.threads.thread import load_thread
from playhead.web.api.threads import Ref
from playhead.web.responses import gives, json_reply, require_harmless, require_inside
from playhead.web.state import CurrentStore
from playhead.web.views.curl import Curl, build_curl

router = APIRouter(tags=["Actions"])

Line = Annotated[str, Field(max_length=2000)]
Text = Annotated[str, Field(max_length=100_000)]
Folder = Annotated[str, Field(max_length=200, pattern=r"^[\w ./-]*$", description="Inside the fixtures folder.")]
Lines = Annotated[list[Line], Field(max_length=50)]


class TagChange(BaseModel, extra="forbid"):
    add: Lines = []
    remove: Lines = []


class PromoteRequest(BaseModel, extra="forbid"):
    folder: Folder = ""
    checks: Lines = []


class ThreadPromoteRequest(PromoteRequest):
    ref: Line = Field(description="`thread:ID`, `session:S` or `trace:T`.")


class CaseRequest(BaseModel, extra="forbid"):
    name: Line = Field(description="A new case, or an open one to add the record to.")
    story: Text = ""
    finding: Line | None = Field(None, description="An experiment to keep with the case.")
    checks: Lines = []


class ReplayRequest(BaseModel, extra="forbid"):
    n: int = Field(1, ge=1, le=MAX_REPLAYS)
    model: Line | None = Field(None, description="A route or provider/model.")
    edits: list[tuple[Text, Text]] = Field([], max_length=50, description="Old and new text, anywhere in the request.")
    params: dict[Line, JsonValue] = Field({}, max_length=50, description="Null removes a parameter.")
    checks: Lines = []
    max_cost: Decimal | None = Field(None, gt=0, le=1_000_000, description="In US dollars.")
    key: Line | None = Field(None, description="The same key gives the stored result.")
    force: bool = Field(False, description="Replay a call that may have side effects.")


class Promoted(msgspec.Struct):
    """Read the warnings before committing the file."""

    files: list[str]
    written: int
    warnings: tuple[str, ...]
    warning_codes: tuple[str, ...]


@router.post("/records/{record_id}/tags", responses=gives(Record))
def tag_record(store: CurrentStore, record_id: str, change: TagChange) -> Response:
    """Add tags, then remove tags. Gives the record's summary."""
    return json_reply(store.tag(record_id, add=change.add, remove=change.remove).to_dict(summary=True))


@router.post("/records/{record_id}/promote", responses=gives(Promoted))
def promote_record(store: CurrentStore, record_id: str, request: PromoteRequest) -> Response:
    """Write the record as a fixture, in the `[fixtures]` path."""
    folder = _find_folder(store.settings, request.folder)
    done = promote(record_id, folder, check=require_harmless(request.checks, store.settings), store=store)
    return json_reply(Promoted(list(map(str, done.files)), done.written, done.warnings, done.warning_codes))


@router.get("/promoted", responses=gives(Expect | None))
def get_promoted(
    store: CurrentStore, ref: Annotated[str, Query(description="A record or a thread.")], folder: Folder = ""
) -> Response:
    """What the fixture of a record or a run expects, or null if it has none in this folder."""
    fixture = find_promoted(store, ref, _find_folder(store.settings, folder))
    return json_reply(fixture and fixture.expect)


def _find_folder(settings: Settings, name: str) -> Path:
    fixtures = settings.resolve(settings.fixtures.path)
    return require_inside(fixtures, fixtures / name.strip())


@router.post("/thread/promote", responses=gives(Promoted))
def promote_thread(store: CurrentStore, request: ThreadPromoteRequest) -> Response:
    """Write a whole run as one test, in the `[fixtures]` path."""
    return promote_record(store, load_thread(store, request.ref).ref, request)


@router.get("/thread/export.zip", responses=gives(bytes, "application/zip"), response_class=Response)
def download_thread(store: CurrentStore, ref: Ref) -> Response:
    """A thread and its findings as a zip, as `playhead export` writes it."""
    thread = load_thread(store, ref)
    by, _, name = thread.ref.partition(":")
    folder = tempfile.TemporaryDirectory()
    file = Path(folder.name, f"{by}-{thread.steps[0].record.id[:8]}.zip")
    kinds = parse_filter("is:replay").terms if thread.steps[0].record.kind == "replay" else ()
    export(Filter((Term(by, "=", name), *kinds)), to=file, store=store)
    return FileResponse(file, filename=file.name, background=BackgroundTask(folder.cleanup))


@router.post("/records/{record_id}/case", responses=gives(OpenedCase))
def open_a_case(store: CurrentStore, record_id: str, request: CaseRequest) -> Response:
    """Keep a bad answer in the casebook until it is fixed."""
    settings = store.settings
    name = require_inside(settings.resolve(settings.fixtures.cases), new_folder(request.name, settings)).name
    checks = require_harmless(request.checks, settings)
    opened = open_case(name, [record_id], store=store, check=checks, story=request.story, finding=request.finding)
    return json_reply(opened)


@router.post("/records/{record_id}/share", responses=gives(SharedFixture))
def share_record(store: CurrentStore, record_id: str) -> Response:
    """The call's shape and failure, with none of its text. Private names get aliases, which the store keeps."""
    return json_reply(share(record_id, store=store).to_dict())


@router.get("/records/{record_id}/curl", responses=gives(Curl))
def copy_as_curl(store: CurrentStore, record_id: str) -> Response:
    """A command that sends the same request straight to the provider."""
    return json_reply(build_curl(store.exchange(record_id), store.settings))


@router.post("/records/{record_id}/replay", responses=gives(ReplayResult))
def replay_record(store: CurrentStore, record_id: str, request: ReplayRequest) -> Response:
    """Send the request again, live, and compare, as `playhead replay --json` does. This spends money."""
    result = replay(
        record_id,
        n=request.n,
        model=request.model,
        edit=request.edits,
        set=request.params,
        check=require_harmless(request.checks, store.settings),
        max_cost=request.max_cost,
        key=request.key,
        force=request.force,
        store=store,
    )
    return json_reply(result)


@router.get("/stats", responses=gives(Stats))
def get_stats(
    store: CurrentStore,
    filter: str = "",
    by: str = "model",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    exact: bool = False,
) -> Response:
    """Calls, errors, cost, latency and score by model, scenario, prompt, version, provider, session, user or day."""
    return json_reply(store.stats(filter, by=by, limit=limit, exact=exact))

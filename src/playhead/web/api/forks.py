"""Fork a run from recorded results, and compare two runs."""

import json
import threading
from decimal import Decimal
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from playhead.errors import PlayheadError
from playhead.evaluators.definition import is_unmeasured
from playhead.experiments.forks.replay import estimate_fork, fork
from playhead.experiments.forks.results import Fork, ForkEstimate, ForkResult
from playhead.experiments.results import Change, DiffSpan
from playhead.experiments.text_diff import word_diff
from playhead.experiments.thread_diff import Parting, StepPair, compare_runs, load_runs
from playhead.store.store import Store
from playhead.threads.thread import load_thread
from playhead.web.api.experiments import Name, Text
from playhead.web.api.threads import Ref
from playhead.web.responses import gives, json_reply, require_harmless
from playhead.web.runs import Background, keep_work
from playhead.web.state import CurrentSite, CurrentStore
from playhead.web.streaming import Emit, JsonLines, stream_work
from playhead.web.views.threads import StepView, step_views

router = APIRouter(prefix="/thread", tags=["Threads"])


class ForkRequest(BaseModel, extra="forbid"):
    """With another `answer` or `tool_results`, the step is played back so changed. Otherwise it is asked again."""

    ref: Name
    step: int | Name = Field(description="A step's number, or the id of its record.")
    answer: Text | None = None
    tool_results: dict[Name, Text] = Field({}, max_length=100, description="By the call's id or the tool's name.")
    edits: list[tuple[Text, Text]] = Field([], max_length=100)
    model: Name | None = None
    checks: list[Text] = Field([], max_length=20)
    n: int = Field(1, ge=1, le=100)
    max_calls: int = Field(ge=1, le=10_000)
    max_cost: Decimal | None = Field(None, ge=0, le=1_000_000)

    def describe_changes(self) -> list[str]:
        named = {"another answer": self.answer, "another tool result": self.tool_results, "an edit": self.edits}
        return [name for name, given in named.items() if given] + ([self.model] if self.model else [])

    def list_options(self, store: Store) -> dict[str, Any]:
        """The arguments that `fork` and `estimate_fork` share. A request can name no program and no file."""
        return {
            "start": self.step,
            "answer": {} if self.answer is None else {self.step: self.answer},
            "tool_result": {f"{self.step}.{name}": text for name, text in self.tool_results.items()},
            "edit": self.edits,
            "model": self.model,
            "check": require_harmless(self.checks, store.settings),
            "n": self.n,
            "max_calls": self.max_calls,
            "max_cost": self.max_cost,
            "may_read_files": False,
            "store": store,
        }


class ForkEvent(msgspec.Struct, omit_defaults=True):
    """One fork as it ends. The last event has the `result` of them all, or the `error` that stopped them."""

    fork: Fork | None = None
    unmeasured: bool = False
    """Whether the fork passed only checks of form, which say nothing of quality."""
    result: ForkResult | None = None
    error: str | None = None


class ChangedWords(msgspec.Struct):
    """A value of a recipe, and the way from its old text to its new one."""

    path: str
    words: tuple[DiffSpan, ...]


class RecipeView(msgspec.Struct):
    """What differs in how step `a` of the first run and step `b` of the second were made."""

    a: int
    b: int
    changes: list[ChangedWords]


class ThreadDifferenceView(msgspec.Struct):
    """What differs between two runs. `parted` is null if both were told the same and did the same."""

    a: str
    b: str
    parted: Parting | None
    steps: tuple[StepPair, ...]
    recipes: list[RecipeView]
    answer: tuple[DiffSpan, ...]
    costs_usd: tuple[Decimal | None, Decimal | None]
    durations_ms: tuple[float, float]
    parted_steps: list[StepView | None]
    """The step of each run at which they parted."""
    records: list[list[str]]
    """For each run, the id of each step. A fork from inside a sub-agent has steps in several threads."""


@router.post("/fork/estimate", responses=gives(ForkEstimate))
def estimate_forks(store: CurrentStore, request: ForkRequest) -> Response:
    """What such forks would take. It makes no call to a model."""
    return json_reply(estimate_fork(request.ref, **request.list_options(store)))


@router.post("/fork", response_class=JsonLines, responses=gives(ForkEvent, JsonLines.media_type))
def fork_thread(
    site: CurrentSite,
    request: ForkRequest,
    background: Background = False,
    listed_under: Annotated[str | None, Query(description="The session or trace whose page shows the forks.")] = None,
) -> Response:
    """Fork a run live, within its caps, giving one event a line. Closing the connection ends the calls."""
    options = request.list_options(site.store)
    estimate_fork(request.ref, **options)  # A refusal is then the reply, and not an event.

    def work(emit: Emit, stop: threading.Event) -> None:
        def report(ended: Fork) -> None:
            emit(ForkEvent(ended, is_unmeasured(ended.scores)))

        try:
            emit(ForkEvent(result=fork(request.ref, **options, on_fork=report, stop=stop)))
        except PlayheadError as error:
            emit(ForkEvent(error=str(error)))

    if not background:
        return stream_work(work, site.closing)
    thread = load_thread(site.store, listed_under or request.ref)
    by, _, name = thread.ref.partition(":")
    step = load_thread(site.store, request.ref).find_step(request.step).record.id
    about = {"ref": request.ref, "step": step, "n": request.n, "changes": request.describe_changes()}
    page = f"/{by}s/{quote(name, safe='')}"
    return keep_work(site, work, kind="fork", subject=thread.ref, page=page, about=about)


@router.get("/diff", responses=gives(ThreadDifferenceView))
def compare_threads(store: CurrentStore, old: Ref, new: Ref) -> Response:
    """Where two runs parted, as `playhead diff` finds it."""
    runs = load_runs(store, old, new)
    found = compare_runs(store, *runs)
    numbers = (found.parted.a, found.parted.b) if found.parted else (None, None)
    parted_steps = [
        next(step_views(store, run, [run.steps[number - 1]])) if number else None
        for run, number in zip(runs, numbers, strict=True)
    ]
    records = [[step.record.id for step in run.steps] for run in runs]
    recipes = [RecipeView(each.a, each.b, list(map(_changed_words, each.changes))) for each in found.recipes]
    fields: dict[str, Any] = msgspec.structs.asdict(found) | {"recipes": recipes}
    return json_reply(ThreadDifferenceView(**fields, parted_steps=parted_steps, records=records))


def _changed_words(change: Change) -> ChangedWords:
    old, new = (
        "" if value is msgspec.UNSET else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for value in (change.old, change.new)
    )
    return ChangedWords(change.path, word_diff(old, new))

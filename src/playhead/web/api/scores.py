"""Score stored calls."""

import threading
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from playhead.db.filter_sql import where_listed
from playhead.errors import PlayheadError
from playhead.experiments.score.results import ScoreEstimate, ScoreResult
from playhead.experiments.score.run import choose_evaluators, score
from playhead.filters import parse_filter
from playhead.store.store import Store
from playhead.web.responses import gives, json_reply, require_harmless
from playhead.web.state import CurrentSite, CurrentStore
from playhead.web.streaming import Emit, JsonLines, stream_work

router = APIRouter(tags=["Experiments"])

_Names = Annotated[list[Annotated[str, Field(max_length=10_000)]], Field(max_length=20)]


class ScoreRequest(BaseModel, extra="forbid"):
    """`evaluators` are names in the settings, and `max_cost` is in US dollars."""

    filter: str = Field("", max_length=10_000)
    checks: _Names = []
    evaluators: _Names = []
    max_calls: int | None = Field(None, ge=0, description="With no cap given, 1,000.")
    max_cost: Decimal | None = Field(None, ge=0, le=1_000_000)

    def list_options(self, store: Store) -> dict[str, Any]:
        """The arguments of `score`. A bad request is refused here, before a reply begins."""
        checks, chosen = require_harmless(self.checks, store.settings), parse_filter(self.filter)
        choose_evaluators(store.settings, checks, self.evaluators)
        where_listed(chosen)
        caps = {"max_calls": self.max_calls, "max_cost": self.max_cost}
        return {"filter": chosen, "check": checks, "evaluator": self.evaluators, "store": store, **caps}


class ScoreEvent(msgspec.Struct, omit_defaults=True):
    """One of these: the progress as (done, total), the estimate, and at last the result or an error."""

    progress: tuple[int, int] | None = None
    estimate: ScoreEstimate | None = None
    result: ScoreResult | None = None
    error: str | None = None


@router.post("/score/estimate", responses=gives(ScoreResult))
def estimate_scores(store: CurrentStore, request: ScoreRequest) -> Response:
    """What scoring would take, and what is known without it. It makes no call to a model, and saves nothing."""
    return json_reply(score(**request.list_options(store), dry_run=True))


@router.post("/score", response_class=JsonLines, responses=gives(ScoreEvent, JsonLines.media_type))
def score_records(site: CurrentSite, request: ScoreRequest) -> Response:
    """Score stored calls within the caps, giving one event a line. Closing the connection stops it."""
    options = request.list_options(site.store)

    def work(emit: Emit, stop: threading.Event) -> None:
        last_percent = -1

        def report(done: int, total: int) -> None:
            nonlocal last_percent
            if (percent := 100 * done // max(total, 1)) != last_percent:
                last_percent = percent
                emit(ScoreEvent(progress=(done, total)))

        try:
            result = score(**options, on_estimate=lambda it: emit(ScoreEvent(estimate=it)), progress=report, stop=stop)
            emit(ScoreEvent(result=result))
        except PlayheadError as error:
            emit(ScoreEvent(error=str(error)))

    return stream_work(work, site.closing)

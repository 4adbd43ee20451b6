"""Start, watch and cancel experiments."""

from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field, ValidationError

from playhead.errors import PlayheadError, RecordNotFound, StoreError
from playhead.experiments.explain.report import MOST_CALLS
from playhead.experiments.findings import Finding, Findings, kind_of
from playhead.experiments.impact.report_html import impact_html
from playhead.experiments.impact.report_markdown import impact_markdown
from playhead.experiments.impact.results import Impact, ImpactEstimate
from playhead.experiments.impact.run import MAX_CALLS, impact
from playhead.experiments.impact.run import estimate_impact as estimate_run
from playhead.experiments.impact.sampling import NEWEST
from playhead.experiments.run_logs import keep_start, recall_start
from playhead.experiments.stats import SAMPLE
from playhead.explainer import explain
from playhead.prompts.template import parse_template
from playhead.settings import Settings
from playhead.store.store import Store
from playhead.text import short_id
from playhead.web.responses import gives, json_reply, require_harmless
from playhead.web.state import CurrentSite, CurrentStore
from playhead.web.views.findings import FindingSummary, FindingView, finding_view, summarize_finding
from playhead.web.views.messages import RecordRow, make_row

_REPORTS = {"html": impact_html, "md": impact_markdown}
_ROWS_AT_ONCE = 100
router = APIRouter(tags=["Experiments"])

Name = Annotated[str, Field(max_length=1000)]
Text = Annotated[str, Field(max_length=1_000_000)]


class _ExperimentRequest(BaseModel, extra="forbid"):
    checks: list[Text] = Field([], max_length=20)
    max_cost: Decimal | None = Field(None, ge=0, le=1_000_000)


class ExplainRequest(_ExperimentRequest):
    """`checks` stand in for the configured evaluators, and `max_cost` is in US dollars."""

    record: Name
    against: Name | None = None
    says: Text | None = Field(None, description="Words of the answer, to ask why it says them.")
    max_calls: int | None = Field(None, ge=0, le=MOST_CALLS, description="By default 100, or 300 for a thread.")


class ImpactRequest(_ExperimentRequest):
    """`prompt_text` replaces the prompt `prompt_name`, in memory. With no change, the new recipe is today's."""

    filter: str = Field("", max_length=10_000)
    model: Name | None = None
    prompt_name: Name | None = None
    prompt_text: Text | None = None
    edits: list[tuple[Text, Text]] = Field([], max_length=100)
    params: dict[Name, Any] = Field({}, max_length=100)
    sample: int | None = Field(None, ge=1, le=NEWEST, description=f"By default {SAMPLE}, or a whole session.")
    max_calls: int = Field(MAX_CALLS, ge=2, le=1_000_000)

    def list_options(self, settings: Settings) -> dict[str, Any]:
        """The arguments that `impact` and `estimate_impact` share."""
        # As a file would be: named for its prompt, without the folder.
        stem = (self.prompt_name or "draft").rpartition("/")[2]
        return {
            "filter": self.filter,
            "model": self.model,
            "prompt_file": None if self.prompt_text is None else parse_template(stem, self.prompt_text, is_typed=True),
            "edit": self.edits,
            "set": self.params,
            "check": require_harmless(self.checks, settings),
            "sample": self.sample,
            "max_calls": self.max_calls,
            "max_cost": self.max_cost,
        }


class FindingList(msgspec.Struct):
    """The newest findings, and how many there are in all."""

    findings: list[FindingSummary]
    total: int


class CountedRows(msgspec.Struct):
    """`missing` records of this page are no longer in the store. For the next page, pass `next` as `offset`."""

    rows: list[RecordRow]
    missing: int
    total: int
    next: int | None


@router.post("/explain", responses=gives(FindingSummary))
def start_explain(site: CurrentSite, request: ExplainRequest) -> Response:
    """Start finding out why a record's answer is what it is. It spends money up to its caps, in the background."""
    checks = require_harmless(request.checks, site.store.settings)
    experiment = partial(explain, request.record, against=request.against, says=request.says, check=checks)
    capped = partial(experiment, max_calls=request.max_calls, max_cost=request.max_cost)
    begun = site.jobs.start(capped, site.store.settings, site.closing)
    _keep_request(site.store.settings, begun, request)
    return json_reply(summarize_finding(begun))


@router.post("/impact", responses=gives(FindingSummary))
def start_impact(site: CurrentSite, request: ImpactRequest) -> Response:
    """Start measuring a change on real traffic, or resume a run that was cut short. It spends up to its caps."""
    settings = site.store.settings
    begun = site.jobs.start(partial(impact, **request.list_options(settings)), settings, site.closing)
    _keep_request(settings, begun, request)
    return json_reply(summarize_finding(begun))


@router.post("/impact/estimate", responses=gives(ImpactEstimate))
def estimate_impact(store: CurrentStore, request: ImpactRequest) -> Response:
    """What such a run would take. It makes no call to a model."""
    return json_reply(estimate_run(store=store, **request.list_options(store.settings)))


@router.get("/findings", responses=gives(FindingList))
def list_findings(store: CurrentStore, limit: Annotated[int, Query(ge=1)] = 100) -> Response:
    """The experiments that are running or have ended, newest first."""
    found = Findings(store.settings).list()
    newest = [summarize_finding(each, _recall_request(store, each)) for each in found[:limit]]
    return json_reply(FindingList(newest, len(found)))


@router.get("/findings/{finding_id}", responses=gives(FindingView))
def get_finding(store: CurrentStore, finding_id: str) -> Response:
    """An experiment's result so far, by id, unique prefix or `last`."""
    result = _load(store, finding_id)
    stopping = result.status == "running" and Findings(store.settings).is_asked_to_stop(result.id)
    start = recall_start(store.settings, kind_of(result), result.id)
    view = finding_view(result, store, stopping=stopping, request=start.get("request"))
    if isinstance(result, Impact) and result.status in ("interrupted", "failed"):
        view.command, view.can_resume = start.get("command"), _can_resume(start, store.settings)
    return json_reply(view)


@router.get("/findings/{finding_id}/rows", responses=gives(CountedRows))
def list_counted(
    store: CurrentStore, finding_id: str, scenario: str, offset: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """The records that a result of `impact` counted in one scenario, 100 at a time."""
    result = _load(store, finding_id)
    scenarios = result.scenarios if isinstance(result, Impact) else ()
    ids = next((each.record_ids for each in scenarios if each.name == scenario), ())
    if not ids:
        raise HTTPException(404, f"The finding {short_id(result.id)} lists no records of that scenario.")
    wanted, rows = ids[offset : offset + _ROWS_AT_ONCE], []
    for id in wanted:
        with suppress(RecordNotFound):
            rows.append(make_row(store.get(id)))
    following = offset + _ROWS_AT_ONCE
    return json_reply(CountedRows(rows, len(wanted) - len(rows), len(ids), following if following < len(ids) else None))


@router.post("/findings/{finding_id}/cancel", responses=gives(FindingSummary))
def cancel_finding(store: CurrentStore, finding_id: str) -> Response:
    """Stop an experiment, wherever it was started. The calls under way have one second to end."""
    result = _load(store, finding_id)
    if result.status == "running":
        Findings(store.settings).ask_to_stop(result.id)
    return json_reply(summarize_finding(result))


@router.get("/findings/{finding_id}/report.{format}", responses=gives(str, "text/plain"), response_class=Response)
def download_report(store: CurrentStore, finding_id: str, format: Literal["html", "md"]) -> Response:
    """A result of `impact` as a file: one self-contained page, or Markdown for a pull request."""
    result = _load(store, finding_id)
    if not isinstance(result, Impact):
        raise PlayheadError("Reports are for findings of impact, and this one is of explain.")
    headers = {"content-disposition": f'attachment; filename="impact-{short_id(result.id)}.{format}"'}
    return Response(_REPORTS[format](result, store), headers=headers, media_type="text/plain")


def _keep_request(settings: Settings, begun: Finding, request: _ExperimentRequest) -> None:
    keep_start(settings, kind_of(begun), begun.id, {"request": request.model_dump(mode="json")})


def _recall_request(store: Store, result: Finding) -> dict[str, Any] | None:
    """What started an impact run. The summary of an explanation has no use for that."""
    return recall_start(store.settings, "impact", result.id).get("request") if isinstance(result, Impact) else None


def _can_resume(start: dict[str, Any], settings: Settings) -> bool:
    """Whether this API would take the request that started a run, and that is all that the run was given."""
    if "request" not in start or start.get("needs_command"):
        return False
    try:
        require_harmless(ImpactRequest.model_validate(start["request"]).checks, settings)
    except (PlayheadError, HTTPException, ValidationError):
        return False
    return True


def _load(store: Store, finding_id: str) -> Finding:
    try:
        return Findings(store.settings).load(finding_id)
    except StoreError:
        raise
    except PlayheadError as error:
        raise HTTPException(404, str(error)) from None

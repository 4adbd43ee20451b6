"""Incidents, and diagnoses that another monitor asks for."""

import time

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from playhead.alerts.check import request_diagnosis, resolve_alert
from playhead.alerts.incidents import Incident, incidents
from playhead.filters import MAX_LENGTH
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentSite, CurrentStore

router = APIRouter(tags=["Alerts"])


class DiagnoseRequest(BaseModel, extra="forbid"):
    filter: str | None = Field(None, max_length=MAX_LENGTH, description="By default the alert's, or all calls.")
    alert: str | None = Field(None, description="The configured alert whose webhook, baseline and caps to use.")
    window: str | None = Field(None, max_length=50, description="How far back the trouble goes, such as 30m.")
    max_calls: int | None = Field(None, ge=0, description="It can only lower the cap.")
    max_cost: float | None = Field(None, ge=0, description="In US dollars. It can only lower the cap.")
    wait: bool = Field(False, description="Answer once the diagnosis is done.")


class Incidents(msgspec.Struct):
    """Newest first."""

    incidents: list[Incident]


@router.get("/incidents", responses=gives(Incidents))
def list_incidents(store: CurrentStore) -> Response:
    """What alerts have found, and why it happened."""
    return json_reply(Incidents(incidents(store.database)))


@router.post("/diagnose", responses=gives(Incident))
def diagnose(site: CurrentSite, request: DiagnoseRequest) -> Response:
    """Diagnose a filter's recent calls as an alert would. Without `wait`, the status is 202. This spends money."""
    from playhead.alerts.notify import respond, respond_later

    store, now = site.store, int(time.time())
    alert = resolve_alert(
        store.settings,
        request.alert,
        request.filter,
        request.window,
        max_calls=request.max_calls,
        max_cost=request.max_cost,
    )
    incident = request_diagnosis(store, alert, now, is_configured=request.alert is not None)
    if request.wait:
        respond(store, now, site.closing)
        return json_reply(next(each for each in incidents(store.database) if each.id == incident.id))
    respond_later(store.settings, now, site.closing)
    return json_reply(incident, 202)

"""Incidents, and diagnoses that another monitor asks for."""

import time

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from playhead.alerts.check import request, requested_alert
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
def diagnose(site: CurrentSite, order: DiagnoseRequest) -> Response:
    """Diagnose a filter's recent calls as an alert would. Without `wait`, the status is 202. This spends money."""
    from playhead.alerts.notify import respond_later, respond_now

    store, now = site.store, int(time.time())
    alert = requested_alert(
        store.settings, order.alert, order.filter, order.window, max_calls=order.max_calls, max_cost=order.max_cost
    )
    incident, _ = request(store, alert, now, is_configured=order.alert is not None)
    if order.wait:
        return json_reply(respond_now(store, incident, now, site.closing))
    respond_later(store.settings, now, site.closing)
    return json_reply(incident, 202)

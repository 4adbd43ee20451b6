"""Incidents, and diagnoses that another monitor asks for."""

import threading
import time

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from playhead.alerts.check import alert_named, request
from playhead.alerts.incidents import Incident, incidents
from playhead.filters import MAX_LENGTH
from playhead.settings import Settings
from playhead.settings.alerts import AlertSettings
from playhead.store.store import Store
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
    from playhead.alerts.notify import respond

    store, now = site.store, int(time.time())
    incident, is_new = request(store, _alert_for(order, store.settings), now, is_configured=order.alert is not None)
    if order.wait:
        respond(store, now, site.closing)
        return json_reply(next(each for each in incidents(store.database) if each.id == incident.id))
    # One that a restart left undone is taken up again.
    if is_new or not any(thread.name == incident.id for thread in threading.enumerate()):
        threading.Thread(target=_respond, args=(store.settings, now, site.closing), name=incident.id).start()
    return json_reply(incident, 202)


def _alert_for(order: DiagnoseRequest, settings: Settings) -> AlertSettings:
    usual = AlertSettings(name="diagnose") if order.alert is None else alert_named(settings, order.alert)
    alert = msgspec.structs.replace(
        usual,
        where=usual.where if order.filter is None else order.filter,
        window=order.window or usual.window,
        max_calls=usual.max_calls if order.max_calls is None else min(order.max_calls, usual.max_calls),
        max_cost=usual.max_cost if order.max_cost is None else min(order.max_cost, usual.max_cost),
    )
    alert.check("request")
    return alert


def _respond(settings: Settings, now: int, stop: threading.Event) -> None:
    from playhead.alerts.notify import respond

    with Store(settings) as store:
        respond(store, now, stop)

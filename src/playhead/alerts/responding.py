"""Diagnose incidents and deliver their messages. Each step is stored, so any process can take up the next."""

import logging
import threading

from playhead.alerts.diagnose import diagnose
from playhead.alerts.incidents import Incident, changing_one, incidents
from playhead.alerts.messages import message_of
from playhead.alerts.webhook import post
from playhead.ingest.store import Store

log = logging.getLogger(__name__)

_FIRST_PAUSE_S = 10
_LONGEST_PAUSE_S = 3600
_MOST_ATTEMPTS = 32
"""About a day's worth."""


def respond(store: Store, now: int, stop: threading.Event) -> None:
    """Do what is due, once any other process that is at it has finished."""
    if not _due(store, now):
        return
    with store.database.lock("responding"):
        while not stop.is_set() and (incident := _due(store, now)):
            if incident.why:
                _deliver(store, incident, now)
                continue
            why = diagnose(store, incident, stop)
            with changing_one(store.database, incident.id) as stored:
                if stored.shifts == incident.shifts:
                    stored.why = why
            log.warning("Alert %s: %s %s", incident.alert or "on request", incident.what, why.summary)


def _due(store: Store, now: int) -> Incident | None:
    """Messages go first, since a diagnosis takes a while."""
    found = incidents(store.database)[::-1]
    sendable = (each for each in found if each.why and each.waiting and each.waiting.due <= now)
    return next(sendable, None) or next((each for each in found if not each.why), None)


def _deliver(store: Store, incident: Incident, now: int) -> None:
    alert = next((each for each in store.settings.alerts if each.name == incident.alert and each.has_webhook), None)
    fault: str | None = "The alert no longer has a webhook."
    if alert and incident.waiting:
        fault = post(alert, message_of(store, alert, incident, incident.waiting.event))
    with changing_one(store.database, incident.id) as stored:
        if notice := stored.waiting:
            notice.due = now + min(_FIRST_PAUSE_S * 2**notice.attempts, _LONGEST_PAUSE_S)
            notice.attempts, notice.fault = notice.attempts + 1, fault
            if not fault:
                notice.state = "delivered"
            elif not alert or notice.attempts >= _MOST_ATTEMPTS:
                notice.state = "abandoned"
    if fault:
        log.warning("Alert %s was not delivered. %s", incident.alert, fault)

"""Diagnose incidents and send their messages to a webhook. Each step is stored, so a restart goes on from it."""

import contextlib
import html
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlencode

from playhead.alerts.diagnose import diagnose
from playhead.alerts.incidents import Event, Incident, edit_incident, incidents, moment
from playhead.errors import PlayheadError, log_faults
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.fixtures.sharing.share import share
from playhead.json_output import to_json
from playhead.settings import Settings
from playhead.settings.alerts import WEB_SCHEMES, AlertSettings
from playhead.store.store import Store
from playhead.telemetry import pages_url
from playhead.telemetry.posting import UNREACHABLE, post_for_status
from playhead.text import clipped

log = logging.getLogger(__name__)
_background = ThreadPoolExecutor(1, "playhead-diagnosis")

SCHEMA_VERSION = 1

_LONGEST_QUOTE = 2000
_FIRST_PAUSE_S = 10
_LONGEST_PAUSE_S = 3600
_MOST_ATTEMPTS = 32
"""About a day's worth."""
_ENDINGS = {
    "recovered": "It is over: the traffic is like its baseline again.",
    "accepted": "It has lasted so long that it now counts as the baseline.",
}

Message = dict[str, Any]


def respond(store: Store, now: int, stop: threading.Event) -> None:
    """Diagnose and send whatever is due, after waiting for any other process that is doing so."""
    if not _find_due(store, now):
        return
    with store.database.lock("responding"):
        while not stop.is_set() and (incident := _find_due(store, now)):
            if incident.why:
                _deliver(store, incident, now)
                continue
            why = diagnose(store, incident, stop)
            with edit_incident(store.database, incident.id) as stored:
                if stored.shifts == incident.shifts:
                    stored.why = why
            log.warning("Alert %s: %s %s", incident.alert or "on request", incident.what, why.summary)


def respond_later(settings: Settings, now: int, stop: threading.Event) -> None:
    """Do what is due in the background, including whatever a restart left undone."""

    def work() -> None:
        with log_faults("An incident could not be diagnosed."), Store(settings) as store:
            respond(store, now, stop)

    _background.submit(work)


def _find_due(store: Store, now: int) -> Incident | None:
    """Find the next incident that needs work. Messages go first, since a diagnosis takes a while."""
    found = incidents(store.database)[::-1]
    sendable = (each for each in found if each.why and each.waiting and each.waiting.due <= now)
    return next(sendable, None) or next((each for each in found if not each.why), None)


def _deliver(store: Store, incident: Incident, now: int) -> None:
    alert = next((each for each in store.settings.alerts if each.name == incident.alert and each.has_webhook), None)
    fault: str | None = "The alert no longer has a webhook."
    if alert and incident.waiting:
        fault = post(alert, _build_message(store, alert, incident, incident.waiting.event))
    with edit_incident(store.database, incident.id) as stored:
        if notice := stored.waiting:
            notice.due = now + min(_FIRST_PAUSE_S * 2**notice.attempts, _LONGEST_PAUSE_S)
            notice.attempts, notice.fault = notice.attempts + 1, fault
            if not fault:
                notice.state = "delivered"
            elif not alert or notice.attempts >= _MOST_ATTEMPTS:
                notice.state = "abandoned"
    if fault:
        log.warning("Alert %s was not delivered. %s", incident.alert, fault)


def post(alert: AlertSettings, message: Message) -> str | None:
    """Send a message to the alert's webhook. Return what went wrong, or None if it was accepted."""
    if not alert.address.lower().startswith(WEB_SCHEMES):
        return "The variable that `webhook_env` names holds no URL. Set it where Playhead runs."
    headers = {"content-type": "application/json", "user-agent": "playhead", "idempotency-key": message["id"]}
    body = to_json(_format_for_slack(message) if alert.format == "slack" else message)
    try:
        status = post_for_status(alert.address, body, headers)
    except UNREACHABLE as error:
        cause = type(getattr(error, "reason", error)).__name__
        return f"The webhook could not be reached ({cause}). Check its address."
    return None if status < 300 else f"The webhook answered with status {status}. Check its address."


def _build_message(store: Store, alert: AlertSettings, incident: Incident, event: Event) -> Message:
    why, base = incident.why, pages_url(store.settings.server.public_url)
    examples = why.records if why else ()
    links = {
        "finding": incident.finding and f"{base}/experiments/{incident.finding}",
        "record": f"{base}/records/{examples[0]}" if examples else None,
        "overview": f"{base}/?{urlencode({'filter': incident.filter})}" if alert.include_text else f"{base}/",
    }
    message = heading(alert, incident.id, event, incident.what) | {
        "ending": _ENDINGS.get(incident.state) if event == "resolved" else None,
        "since": moment(incident.since),
        "opened_at": incident.opened_at,
        "closed_at": incident.closed_at,
        "changes": [
            {name: getattr(shift, name) for name in ("measure", "figure", "before", "after", "calls")}
            for shift in incident.shifts
        ],
        "differences": incident.differences,
        "why": why,
        "links": {name: url for name, url in links.items() if url},
        "fixture": None,
    }
    # The record or the finding may have been erased since.
    with contextlib.suppress(PlayheadError):
        message["fixture"] = share(examples[0], store=store).to_dict() if examples else None
    with contextlib.suppress(PlayheadError):
        if alert.include_text:
            message["quotes"] = _collect_quotes(store, incident)
    return message


def heading(alert: AlertSettings, incident: str, event: Event, what: str) -> Message:
    """Build the fields that every message has. `id` stays the same when a message is sent again."""
    names = {"id": f"{incident}-{event}", "incident": incident, "alert": alert.name}
    return {"schema_version": SCHEMA_VERSION, **names, "event": event, "what": what}


def _collect_quotes(store: Store, incident: Incident) -> list[str]:
    quotes = [f"Scenario: {shift.scenario}" for shift in incident.shifts if shift.scenario]
    finding = incident.finding and Findings(store.settings).load(incident.finding)
    if isinstance(finding, Explanation):
        quotes += [finding.summary, *(line for cause in finding.causes for line in cause.lines)]
    if incident.why and incident.why.records:
        record = store.get(incident.why.records[0])
        quotes.append(record.error_message or record.preview.answer)
    return [clipped(quote, _LONGEST_QUOTE) for quote in dict.fromkeys(quotes) if quote]


def _format_for_slack(message: Message) -> Message:
    lines = [f"Playhead alert {message['alert']}: {message['event']}", message.get("ending"), message["what"]]
    if (why := message.get("why")) and message["event"] != "resolved":
        lines += [f"Why: {why.summary}", *why.notes, *message.get("quotes", ())]
        if fixture := message["fixture"]:
            lines.append(f"Shareable fixture: ```{to_json(fixture).decode()}```")
    links = " · ".join(f"<{_escape(url)}|{name}>" for name, url in message.get("links", {}).items())
    text = "\n".join([*(_escape(line) for line in lines if line), links])
    return {"text": text.strip(), "unfurl_links": False}


def _escape(text: str) -> str:
    return html.escape(text, quote=False)

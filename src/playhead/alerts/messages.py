"""What a webhook is sent."""

import contextlib
import html
from typing import Any
from urllib.parse import urlencode

from playhead.alerts.incidents import Event, Incident, moment
from playhead.encoding import to_json
from playhead.errors import PlayheadError
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.fixtures.sharing.share import share
from playhead.ingest.store import Store
from playhead.settings.alerts import AlertSettings
from playhead.telemetry import pages_url
from playhead.text import clipped

SCHEMA_VERSION = 1

_LONGEST_QUOTE = 2000
_ENDINGS = {
    "recovered": "It is over: the traffic is like its baseline again.",
    "accepted": "It has lasted so long that it now counts as the baseline.",
}

Message = dict[str, Any]


def message_of(store: Store, alert: AlertSettings, incident: Incident, event: Event) -> Message:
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
            message["quotes"] = _quotes(store, incident)
    return message


def heading(alert: AlertSettings, incident: str, event: Event, what: str) -> Message:
    """What every message has. `id` stays the same when it is sent again."""
    names = {"id": f"{incident}-{event}", "incident": incident, "alert": alert.name}
    return {"schema_version": SCHEMA_VERSION, **names, "event": event, "what": what}


def body_of(alert: AlertSettings, message: Message) -> bytes:
    return to_json(_for_slack(message) if alert.format == "slack" else message)


def _quotes(store: Store, incident: Incident) -> list[str]:
    quotes = [f"Scenario: {shift.scenario}" for shift in incident.shifts if shift.scenario]
    finding = incident.finding and Findings(store.settings).load(incident.finding)
    if isinstance(finding, Explanation):
        quotes += [finding.summary, *(line for cause in finding.causes for line in cause.lines)]
    if incident.why and incident.why.records:
        record = store.get(incident.why.records[0])
        quotes.append(record.error_message or record.preview.answer)
    return [clipped(quote, _LONGEST_QUOTE) for quote in dict.fromkeys(quotes) if quote]


def _for_slack(message: Message) -> Message:
    lines = [f"Playhead alert {message['alert']}: {message['event']}", message.get("ending"), message["what"]]
    if (why := message.get("why")) and message["event"] != "resolved":
        lines += [f"Why: {why.summary}", *why.notes, *message.get("quotes", ())]
        if fixture := message["fixture"]:
            lines.append(f"Shareable fixture: ```{to_json(fixture).decode()}```")
    links = " · ".join(f"<{_escaped(url)}|{name}>" for name, url in message.get("links", {}).items())
    text = "\n".join([*(_escaped(line) for line in lines if line), links])
    return {"text": text.strip(), "unfurl_links": False}


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)

"""Why an incident happened: by experiment where answers got worse, and otherwise from what differs."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

from playhead.alerts.incidents import Diagnosis, Incident, TriggerPlace, edit_incident
from playhead.alerts.wording import describe_place, verdict
from playhead.db import records
from playhead.db.filter_sql import HAS_FAILED, Condition, where_created_between, where_equal, where_listed
from playhead.db.rollups import SECOND_US
from playhead.errors import PlayheadError, StoreError
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.experiments.running import announce_work
from playhead.explainer import explain
from playhead.filters import parse_filter
from playhead.fixtures.sharing.public_names import ERROR_CODES
from playhead.record import Record
from playhead.store.store import Store
from playhead.text import counted, short_id
from playhead.wire import APIS
from playhead.wire.editing import LocatedRequest

_CANDIDATES = 200
_EXAMPLES = 5
_NOTHING_DIFFERS = "No change of prompt, provider, model or token counts shows."


def diagnose(store: Store, incident: Incident, stop: threading.Event) -> Diagnosis:
    measures = {shift.measure for shift in incident.shifts}
    relevant = _find_examples(store, incident)
    failures = _describe_failures(store, incident) if not measures or "errors" in measures else ()
    seen = " ".join([*failures, *incident.differences]) or _NOTHING_DIFFERS
    diagnosis = partial(Diagnosis, records=tuple(record.id for record in relevant[:_EXAMPLES]))
    subject = next(filter(_is_bad_answer, relevant), None)
    if "feedback" in measures and "score" not in measures:
        return diagnosis(summary=seen, notes=("`playhead triage` shows what the calls with a thumb down share.",))
    if not subject or (measures and "score" not in measures):
        return diagnosis(summary=seen)
    try:
        finding = _run_experiment(store, incident, subject, stop)
    except StoreError:
        raise
    except PlayheadError:
        # Its message can quote the record.
        return diagnosis(
            summary=seen, notes=(f"No experiment ran. `playhead explain {short_id(subject.id)}` says why.",)
        )
    triggers = _place_triggers(store, finding)
    said = verdict(finding, triggers)
    return diagnosis(
        summary=said if finding.causes or triggers else f"{said} {seen}",
        triggers=triggers,
        notes=tuple(_list_caveats(finding)),
        calls=finding.calls,
        cost_usd=finding.cost_usd,
    )


def _run_experiment(store: Store, incident: Incident, subject: Record, stop: threading.Event) -> Explanation:
    """An experiment that a restart cut short is not run again."""
    if incident.finding:
        return cast(Explanation, Findings(store.settings).load(incident.finding))

    def save_id(finding: Explanation) -> None:
        if incident.finding != finding.id:
            with edit_incident(store.database, incident.id) as stored:
                incident.finding = stored.finding = finding.id

    with announce_work(store.settings, "alert"):
        return explain(
            subject, max_calls=incident.max_calls, max_cost=incident.max_cost, store=store, on_update=save_id, stop=stop
        )


def _place_triggers(store: Store, finding: Explanation) -> tuple[TriggerPlace, ...]:
    if not finding.triggers:
        return ()
    exchange = store.exchange(finding.record)
    request = LocatedRequest(APIS[exchange.api], exchange.request)
    return tuple(
        TriggerPlace(where=describe_place(each, request), is_missing=each.is_missing, other_calls=each.other_calls)
        for each in finding.triggers
    )


def _list_caveats(finding: Explanation) -> Iterator[str]:
    if finding.stop_code == "unpriced":
        yield (
            "The experiment stopped at a model with no known price, since its cap on cost could not be kept. "
            "Add the price under [[prices]] in playhead.toml: 0 for a model that is free."
        )
    if finding.status != "done":
        yield "The experiment was cut short, and is not run again."


def _is_bad_answer(record: Record) -> bool:
    score = record.evaluation.known_score
    return record.outcome == "ok" and record.capture == "everything" and score is not None and score < 1


def _in_window(incident: Incident) -> Condition:
    during = where_created_between(incident.since * SECOND_US, (incident.seen_until + 1) * SECOND_US)
    return during & where_listed(parse_filter(incident.filter, now=incident.opened_at).without_imports())


def _find_examples(store: Store, incident: Incident) -> Sequence[Record]:
    """Of the latest calls that the leading shift concerns, those that show it best."""
    shift = min(incident.shifts, key=lambda each: each.measure != "score", default=None)
    wanted = _in_window(incident)
    if shift and shift.scenario:
        wanted &= where_equal(scenario=shift.scenario)
    measure = shift.measure if shift else "score"
    if measure == "errors":
        wanted &= HAS_FAILED
    elif measure == "feedback":
        wanted &= where_listed(parse_filter("feedback:down"))
    elif shift and measure == "model":
        wanted &= where_equal(served_model=str(shift.after))
    with store.database.reading() as connection:
        latest = [position.seq for position in records.find_newest(connection, wanted, _CANDIDATES)]
        found = [record for _, record in records.read_summaries(connection, latest)]
    if measure == "latency":
        return sorted(found, key=lambda record: -(record.timing.latency_ms or 0))
    if measure == "cost":
        return sorted(found, key=lambda record: -(record.cost.usd or 0))
    # Not the very worst first, which may be a request that always failed: the latest are likelier to show the change.
    scores = [score for record in found if (score := record.evaluation.known_score) is not None]
    mean = sum(scores) / max(len(scores), 1)
    return sorted(
        found, key=lambda record: not (_is_bad_answer(record) and (record.evaluation.known_score or 0) <= mean)
    )


def _describe_failures(store: Store, incident: Incident) -> list[str]:
    """The commonest failures. A code that is not a well-known one could be any text, and is left out."""
    counts = Counter[str]()
    with store.database.reading() as connection:
        for provider, status, code, calls in records.count_failures(connection, _in_window(incident)):
            how = f"status {status}" if status else "no reply"
            counts[f"{provider} with {how}{f' ({code})' if code in ERROR_CODES else ''}"] += calls
    return [f"{counted(calls, 'call')} failed at {where}." for where, calls in counts.most_common(3)]

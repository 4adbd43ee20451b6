"""Evaluate alerts against the totals of recent traffic, open and close their incidents, and forget names in both."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from playhead.alerts.detect import Regression, TrafficTotals, detect, has_recovered, minutes_from, window_starts
from playhead.alerts.incidents import Event, Incident, Notice, edit_incidents, incidents, moment
from playhead.alerts.wording import describe_regressions, differences
from playhead.db import rollups, state
from playhead.db.database import Database
from playhead.db.rollups import DAY, HOUR, MINUTE, Cells, RollupKey, read_with_partial_scores
from playhead.db.stats import RollupTotals, add_totals
from playhead.errors import PlayheadError, did_you_mean
from playhead.exchange import new_id
from playhead.filters import parse_filter
from playhead.filters.terms import caseless
from playhead.settings import Settings
from playhead.settings.alerts import AlertSettings
from playhead.store.store import Store

_STATE_PREFIX = "alert totals: "
_TOGETHER_S = HOUR
"""A measure that moves this soon after an incident opened is part of it."""
_REQUESTS_AN_HOUR = 10


class SavedTotals(msgspec.Struct):
    """The hourly totals of an alert's filter before `until`, as they were when each hour ended."""

    where: str
    until: int = 0
    cells: list[tuple[tuple[int, RollupKey], RollupTotals]] = []


def check(store: Store, alerts: Sequence[AlertSettings], now: int) -> None:
    """Evaluate these alerts once. It makes no call: `respond` does the rest."""
    store.catch_up()
    if not store.database.exists():
        return
    with store.database.lock("alerts"):
        _drop_unwatched(store, now)
        for alert in alerts:
            _evaluate(store, alert, now)


def request_diagnosis(store: Store, alert: AlertSettings, now: int, *, is_configured: bool) -> Incident:
    """Ask for a diagnosis of the alert's filter. If the same one is under way, return that instead."""
    store.catch_up()
    if not store.database.exists():
        raise PlayheadError("There is nothing to diagnose: no call has been recorded yet.")
    traffic = read_traffic(store.database, alert, now, keep=False)
    incident = _create_incident(alert, traffic, detect(alert, traffic, alert.watch), "diagnosed")
    incident = replace(incident, state="requested", alert=alert.name if is_configured else None)
    with edit_incidents(store.database) as found:
        requested = [each for each in found if each.state == "requested"]
        for each in requested:
            if (each.filter, each.alert, each.why) == (incident.filter, incident.alert, None):
                return each
        if sum(each.opened > now - HOUR for each in requested) >= _REQUESTS_AN_HOUR:
            raise PlayheadError(f"{_REQUESTS_AN_HOUR} diagnoses were asked for in the last hour. Try again later.")
        found.insert(0, incident)
    return incident


def read_traffic(database: Database, alert: AlertSettings, now: int, *, keep: bool) -> TrafficTotals:
    """Read the totals that an alert needs. With `keep`, hours that rollups cannot answer are saved for next time."""
    filter, edge = parse_filter(alert.where).without_imports(), minutes_from(now)
    # The widest window, and the baseline before it.
    since = (now - 2 * max(alert.baseline_s, alert.window_s)) // HOUR * HOUR
    with database.reading() as connection:
        minutes = read_with_partial_scores(connection, filter, edge, now + 1, MINUTE)
        if rollups.can_answer(filter) or not keep:
            return TrafficTotals(read_with_partial_scores(connection, filter, since, edge, HOUR) | minutes, now)
        name = _STATE_PREFIX + alert.name
        kept = msgspec.json.decode(data, type=SavedTotals) if (data := state.get(connection, name)) else None
        if kept is None or kept.where != alert.where:
            kept = SavedTotals(alert.where)
        hours = {key: tally for key, tally in kept.cells if since <= key[0] < edge}
        hours |= read_with_partial_scores(connection, filter, max(since, kept.until), edge, HOUR)
    if kept.until != edge:
        with database.writing() as connection:
            state.put(connection, name, msgspec.json.encode(SavedTotals(alert.where, edge, list(hours.items()))))
    return TrafficTotals(hours | minutes, now)


def get_alert(settings: Settings, name: str) -> AlertSettings:
    alerts = {alert.name: alert for alert in settings.alerts}
    if name not in alerts:
        raise PlayheadError(f"No alert is named {name[:100]!r}. {did_you_mean(name, alerts)}")
    return alerts[name]


def resolve_alert(
    settings: Settings,
    name: str | None,
    where: str | None,
    window: str | None,
    *,
    max_calls: int | None,
    max_cost: float | None,
) -> AlertSettings:
    """The configured alert `name`, or the defaults, with a request's changes. A request can only lower the caps."""
    usual = AlertSettings(name="diagnose") if name is None else get_alert(settings, name)
    alert = replace(
        usual,
        where=usual.where if where is None else where,
        window=window or usual.window,
        max_calls=usual.max_calls if max_calls is None else min(max_calls, usual.max_calls),
        max_cost=usual.max_cost if max_cost is None else min(max_cost, usual.max_cost),
    )
    alert.check("request")
    return alert


def _drop_unwatched(store: Store, now: int) -> None:
    watched = {(alert.name, alert.where) for alert in store.settings.alerts}

    def is_orphan(incident: Incident) -> bool:
        return incident.state == "open" and (incident.alert, incident.filter) not in watched

    if any(map(is_orphan, incidents(store.database))):
        with edit_incidents(store.database) as found:
            for incident in filter(is_orphan, found):
                incident.state, incident.closed_at = "dropped", moment(now)


def _evaluate(store: Store, alert: AlertSettings, now: int) -> None:
    own = [each for each in incidents(store.database) if (each.alert, each.filter) == (alert.name, alert.where)]
    traffic = read_traffic(store.database, alert, now, keep=True)
    for past in own:
        # Left in, an incident would fire again in a wide window, and then lower the baseline.
        if past.state == "recovered" and past.closed_at and not _is_only_model(past):
            traffic = traffic.without(past.since, int(past.closed_at.timestamp()))
    ongoing = {each.id: each for each in own if each.state == "open"}
    firing = {shift.measure for each in ongoing.values() for shift in each.shifts}
    shifts = detect(alert, traffic, set(alert.watch) - firing)
    recovered = {
        id
        for id, each in ongoing.items()
        if all(has_recovered(alert, traffic, shift, each.opened) for shift in each.shifts if _must_recover(shift, each))
    }
    lasting = {
        id for id, each in ongoing.items() if now - each.opened >= (DAY if _is_only_model(each) else alert.baseline_s)
    }
    if not (shifts or recovered or lasting):
        return
    with edit_incidents(store.database) as found:
        for incident in (each for each in found if each.id in ongoing):
            if shifts and now - incident.opened <= _TOGETHER_S:
                _join(alert, incident, shifts, now)
                shifts = []
            elif incident.id in recovered | lasting:
                incident.state = "recovered" if incident.id in recovered else "accepted"
                incident.closed_at = moment(now)
                incident.notices += _queue_notice(alert, "resolved")
        if shifts:
            found.insert(0, _create_incident(alert, traffic, shifts, "firing"))


def _is_only_model(incident: Incident) -> bool:
    return all(shift.measure == "model" for shift in incident.shifts)


def _must_recover(shift: Regression, incident: Incident) -> bool:
    """Say whether recovery waits for this regression. A new model may stay once the harm that it did is fixed."""
    return shift.measure != "model" or _is_only_model(incident)


def _create_incident(alert: AlertSettings, traffic: TrafficTotals, shifts: list[Regression], event: Event) -> Incident:
    starts = list(window_starts(alert, traffic))
    since = min((shift.since for shift in shifts), default=next(filter(traffic.since, starts), starts[0]))
    return Incident(
        id=new_id(),
        alert=alert.name,
        filter=alert.where,
        state="open",
        opened_at=moment(traffic.now),
        what=describe_regressions(shifts),
        shifts=shifts,
        differences=tuple(differences(traffic.between(since - alert.baseline_s, since), traffic.since(since))),
        since=since,
        seen_until=traffic.now,
        max_calls=alert.max_calls,
        max_cost=alert.max_cost,
        notices=_queue_notice(alert, event),
    )


def _join(alert: AlertSettings, incident: Incident, shifts: list[Regression], now: int) -> None:
    """Add regressions to an open incident. Only a fall in score sends a second message, as it starts an experiment."""
    incident.shifts += shifts
    incident.what, incident.seen_until = describe_regressions(incident.shifts), now
    if any(shift.measure == "score" for shift in shifts):
        incident.why = None
        if not incident.waiting:
            incident.notices += _queue_notice(alert, "updated")


def _queue_notice(alert: AlertSettings, event: Event) -> list[Notice]:
    return [Notice(event=event)] if alert.has_webhook else []


def forget_in_alerts(database: Database, scenarios: Collection[str], values: Collection[str], stand_in: str) -> None:
    """`stand_in` takes the place of these scenarios, and of any filter that names one of `values`."""
    gone = set(map(caseless, values))

    def redact(filter: str) -> str:
        return stand_in if any(caseless(str(term.value)) in gone for term in parse_filter(filter).terms) else filter

    with edit_incidents(database) as incidents:
        for incident in incidents:
            incident.filter = redact(incident.filter)
            incident.shifts = [
                replace(shift, scenario=stand_in) if shift.scenario in scenarios else shift for shift in incident.shifts
            ]
    with database.writing() as connection:
        for name, data in state.get_by_prefix(connection, _STATE_PREFIX).items():
            kept = msgspec.json.decode(data, type=SavedTotals)
            hours: Cells = {}
            for (hour, recipe), tally in kept.cells:
                renamed = recipe._replace(scenario=stand_in) if recipe.scenario in scenarios else recipe
                add_totals(hours, (hour, renamed), tally)
            state.put(
                connection, name, msgspec.json.encode(SavedTotals(redact(kept.where), kept.until, [*hours.items()]))
            )

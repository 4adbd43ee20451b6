"""Which retention rule decides about each record, and what it decides."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, false, or_, select

from playhead.filters import parse_duration, parse_filter
from playhead.settings.alerts import AlertSettings
from playhead.settings.retention import RetentionSettings
from playhead.store import rollups
from playhead.store.conditions import Caseless, listed
from playhead.store.records import microseconds
from playhead.store.schema import PENDING, exchanges, records, scores
from playhead.store.thinning import PruningRule, lot

_MICROSECOND = timedelta(microseconds=1)
_LONGEST_WAIT_US = timedelta(days=1) // _MICROSECOND
_ALERT_WAIT_US = timedelta(hours=3) // _MICROSECOND
"""An alert counts the records of the last two hours themselves, and only then keeps their totals."""
_LONGEST_AGE = timedelta(days=100_000)


class RetentionDecision(NamedTuple):
    """`rule` is the index of the first rule that matches."""

    seq: int
    created: int
    is_call: bool
    rule: int | None
    goes: bool


class RetentionPolicy:
    """The rules, at one moment."""

    def __init__(self, rules: Sequence[RetentionSettings], now: datetime, alerts: Sequence[AlertSettings]) -> None:
        self.thinnings = [
            PruningRule(rule.where, tuple(each.where for each in rules[:at]), rule.sample or 0)
            for at, rule in enumerate(rules)
        ]
        self._filters = [Caseless(parse_filter(rule.where)) for rule in rules]
        may_match = [each.condition.label(None) for each in self._filters]
        is_counted = _awaits_alert(alerts, microseconds(now)).is_not(True)
        is_due = [(_is_due(rule, microseconds(now)) & is_counted).label(None) for rule in rules]
        columns = (records.c.seq, records.c.created, records.c.kind, records.c.session, exchanges.c.id)
        self._query = select(*columns, *may_match, *is_due).join_from(
            records, exchanges, records.c.seq == exchanges.c.seq
        )

    def verdicts(self, connection: Connection, after: int, limit: int) -> list[RetentionDecision]:
        """For the records that come next after the sequence number `after`."""
        query = self._query.where(records.c.seq > after).order_by(records.c.seq).limit(limit)
        rows, count = connection.execute(query).all(), len(self._filters)
        first: dict[int, int] = {}
        for at, filter in enumerate(self._filters):
            undecided = [row.seq for row in rows if row[at - 2 * count] and row.seq not in first]
            first |= dict.fromkeys(filter.narrow(connection, undecided), at)
        found = []
        for seq, created, kind, session, id, *flags in rows:
            rule, is_due = first.get(seq), flags[count:]
            goes = rule is not None and bool(is_due[rule]) and lot(session, id) >= self.thinnings[rule].sample
            found.append(RetentionDecision(seq, created, kind == "call", rule, goes))
        return found


def _is_due(rule: RetentionSettings, now_us: int) -> ColumnElement[bool]:
    if rule.after is None:
        return false()
    age_us = min(parse_duration(rule.after), _LONGEST_AGE) // _MICROSECOND
    cutoff, created, later = now_us - age_us, records.c.created, records.alias()
    goes_on = exists().where(later.c.session == records.c.session, later.c.created > cutoff)
    awaits_score = exists().where(scores.c.seq == records.c.seq, PENDING)
    # Both waits are limited, or a session that never ends would never be pruned.
    return (
        (created <= cutoff)
        & or_(created <= cutoff - min(age_us, _LONGEST_WAIT_US), ~goes_on)
        & or_(created <= now_us - _LONGEST_WAIT_US, ~awaits_score)
    )


def _awaits_alert(alerts: Sequence[AlertSettings], now_us: int) -> ColumnElement[bool]:
    """Pruning keeps some kinds of call and not others, which an alert would take for a change in the traffic."""
    filters = [parse_filter(alert.where).without_imports() for alert in alerts]
    watched = [listed(each) for each in filters if not rollups.can_answer(each)]
    return (records.c.created > now_us - _ALERT_WAIT_US) & or_(false(), *watched)

"""Which records the retention rules remove, and how pass rates stay fair afterwards.

Rules keep failures longer than successes. But every record has a random rank that does not depend on its outcome, and
those whose rank is below a rule's `sample` were kept whatever happened to them.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, exists, false, or_, select

from playhead.db import rollups, state
from playhead.db.database import Database
from playhead.db.filter_sql import CaselessFilter, where_listed
from playhead.db.records import microseconds
from playhead.db.schema import PENDING, exchanges, records, scores
from playhead.db.sql import make_storable
from playhead.filters import Filter, Term, parse_duration, parse_filter
from playhead.record import Record
from playhead.settings.alerts import AlertSettings
from playhead.settings.schema import RetentionSettings

_NOTE = "thinned"
_MEASURES = ("score", "cost", "latency", "tokens")
_CONTENT_FIELDS = ("request", "answer", "failed", "finish", "tool", "tool_error", "feedback", "thread_feedback")
_OUTCOME_FIELDS = (*_MEASURES, "outcome", "error", "status", "tag", "text", "id", *_CONTENT_FIELDS)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST_WAIT_US = timedelta(days=1) // _MICROSECOND
_ALERT_WAIT_US = timedelta(hours=3) // _MICROSECOND
"""An alert counts the records of the last two hours themselves, and only then keeps their totals."""
_LONGEST_AGE = timedelta(days=100_000)


class PruningRule(msgspec.Struct, frozen=True):
    """A rule that has removed calls. `earlier` are the filters of the rules before it."""

    where: str
    earlier: tuple[str, ...]
    sample: float


class RetentionDecision(NamedTuple):
    """Whether a record is to be removed. `rule` is the index of the first rule that matches."""

    seq: int
    created: int
    is_call: bool
    rule: int | None
    is_removed: bool


class RetentionPolicy:
    """The retention rules, as they apply at one moment."""

    def __init__(self, rules: Sequence[RetentionSettings], now: datetime, alerts: Sequence[AlertSettings]) -> None:
        self.rules = [
            PruningRule(rule.where, tuple(each.where for each in rules[:at]), rule.sample or 0)
            for at, rule in enumerate(rules)
        ]
        self._filters = [CaselessFilter(parse_filter(rule.where)) for rule in rules]
        may_match = [each.condition.label(None) for each in self._filters]
        is_counted = _where_alert_needs(alerts, microseconds(now)).is_not(True)
        is_due = [(_where_due(rule, microseconds(now)) & is_counted).label(None) for rule in rules]
        columns = (records.c.seq, records.c.created, records.c.kind, records.c.session, exchanges.c.id)
        self._query = select(*columns, *may_match, *is_due).join_from(
            records, exchanges, records.c.seq == exchanges.c.seq
        )

    def decide(self, connection: Connection, after: int, limit: int) -> list[RetentionDecision]:
        """Decide on the records that come next after the sequence number `after`."""
        query = self._query.where(records.c.seq > after).order_by(records.c.seq).limit(limit)
        rows, count = connection.execute(query).all(), len(self._filters)
        first: dict[int, int] = {}
        for at, filter in enumerate(self._filters):
            undecided = [row.seq for row in rows if row[at - 2 * count] and row.seq not in first]
            first |= dict.fromkeys(filter.narrow(connection, undecided), at)
        found = []
        for seq, created, kind, session, id, *flags in rows:
            rule, is_due = first.get(seq), flags[count:]
            is_removed = (
                rule is not None and bool(is_due[rule]) and compute_sample_rank(session, id) >= self.rules[rule].sample
            )
            found.append(RetentionDecision(seq, created, kind == "call", rule, is_removed))
        return found


def _where_due(rule: RetentionSettings, now_us: int) -> ColumnElement[bool]:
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


def _where_alert_needs(alerts: Sequence[AlertSettings], now_us: int) -> ColumnElement[bool]:
    """Holds for the recent records that an alert still reads.

    Pruning keeps some kinds of call and not others, which an alert would take for a change in the traffic.
    """
    filters = [parse_filter(alert.where).without_imports() for alert in alerts]
    watched = [where_listed(each) for each in filters if not rollups.can_answer(each)]
    return (records.c.created > now_us - _ALERT_WAIT_US) & or_(false(), *watched)


def compute_sample_rank(session: str | None, id: str) -> float:
    """A number from 0 up to 1, the same for a whole session. Past prunings rest on it, so it can never change."""
    return int.from_bytes(sha256(make_storable(session or id).encode()).digest()[:6]) / 2**48


def note_pruning(connection: Connection, rule: PruningRule, until_us: int) -> None:
    """Remember that a rule removed calls. `until_us` is the time of the newest call removed."""
    newest = _read_prunings(connection)
    newest[rule] = max(until_us, newest.get(rule, until_us))
    state.put(connection, _NOTE, msgspec.json.encode(list(newest.items())))


def reset(connection: Connection) -> None:
    """Forget all prunings, once every pruned record has been restored."""
    state.put(connection, _NOTE, b"[]")


def has_pruned_calls(database: Database) -> bool:
    return database.read_or(False, lambda connection: bool(_read_prunings(connection)))


def load_unbiased_test(database: Database) -> Callable[[Record], bool]:
    """Build a test of whether a call would have been kept whatever its outcome."""
    prunings = database.read_or(dict[PruningRule, int](), _read_prunings)
    tests = [_make_risk_test(rule, until_us) for rule, until_us in prunings.items()]
    return lambda record: not any(at_risk(record) for at_risk in tests)


def depends_on_outcome(terms: Sequence[Term]) -> bool:
    """Whether the terms may pick calls by how they turned out. Tags count, since people add them afterwards."""
    return any(term.field in _OUTCOME_FIELDS for term in terms)


def _make_risk_test(rule: PruningRule, until_us: int) -> Callable[[Record], bool]:
    """Build a test of whether the rule could have removed a call, had it turned out otherwise."""
    scope = Filter(tuple(term for term in parse_filter(rule.where).caseless().terms if not _spares_some(term)))
    earlier = [each.caseless() for each in map(parse_filter, rule.earlier) if not depends_on_outcome(each.terms)]
    return lambda record: (
        microseconds(record.created_at) <= until_us
        and compute_sample_rank(record.session, record.id) >= rule.sample
        and scope.matches(record)
        and not any(other.matches(record) for other in earlier)
    )


def _spares_some(term: Term) -> bool:
    """Whether a term prunes ordinary calls and keeps unusual ones. `outcome:error` and `tag:x` do the reverse."""
    if term.field in _MEASURES:
        return True
    if term.field == "status" and isinstance(term.value, int | float):
        return (term.op in ("<", "<=") or term.value < 400) != term.negated
    is_ordinary = (term.field, term.value) in (("outcome", "ok"), ("finish", "stop"))
    return term.field in _OUTCOME_FIELDS and is_ordinary != term.negated


def _read_prunings(connection: Connection) -> dict[PruningRule, int]:
    return dict(msgspec.json.decode(state.get(connection, _NOTE) or b"[]", type=list[tuple[PruningRule, int]]))

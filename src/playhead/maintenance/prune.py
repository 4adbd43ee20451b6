"""Remove the records that the retention rules no longer keep."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, exists, false, func, or_, select

from playhead.db import clock, pruned, pruned_lineage, rollups, state
from playhead.db.backend import DiskFull
from playhead.db.database import Database
from playhead.db.delete import collect, erase, with_room
from playhead.db.filter_sql import Caseless, listed
from playhead.db.pruned import PruningRule, lot
from playhead.db.records import microseconds
from playhead.db.schema import PENDING, exchanges, records, scores
from playhead.db.sql import highest
from playhead.experiments.findings import Findings
from playhead.filters import parse_duration, parse_filter
from playhead.maintenance.derived_files import ids_in
from playhead.maintenance.forget import finish_forgetting
from playhead.progress import Progress
from playhead.settings.alerts import AlertSettings
from playhead.settings.schema import RetentionSettings
from playhead.store.store import Store, store_or_default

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


log = logging.getLogger("playhead")

_BATCH = 900
"""How many records one transaction may remove. Indexing gets its turn between two."""
_UNCOLLECTED = "uncollected"


class PrunedRule(msgspec.Struct, frozen=True, kw_only=True):
    """A retention rule, and what became of the records that it was the first to match."""

    where: str
    after: str | None
    """None for a rule that keeps for ever."""
    sample: float | None
    matched: int
    removed: int
    kept: int


class Pruning(msgspec.Struct, frozen=True, kw_only=True):
    """What pruning did or, in a dry run, would do."""

    dry_run: bool
    rules: tuple[PrunedRule, ...]
    removed: int
    kept: int
    unmatched: int
    """The records that are kept because no rule matches them."""
    bytes_before: int | None
    bytes_after: int | None
    """The size of the embedded database. None for PostgreSQL, and after a dry run."""


def prune(
    *,
    dry_run: bool = False,
    store: Store | None = None,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> Pruning:
    """Apply the `[[retention]]` rules to records of every kind, and give the disk back.

    `progress` gets the steps done and in all. Setting `stop` ends the work early, and the next run finishes it.
    """
    stop = stop or threading.Event()
    matched, removed = Counter[int | None](), Counter[int | None]()
    with store_or_default(store) as opened:
        database, rules = opened.database, opened.settings.retention
        if not dry_run:
            database.require_writable()
        try:
            opened.catch_up()
        except DiskFull:  # The calls in the spool wait for the room that this makes.
            database.make_room()
        with_room(database, lambda _: _open(database))
        before = _size(database)
        if rules and database.exists():
            now = _trusted_now(database)
            policy = RetentionPolicy(rules, now, opened.settings.alerts)
            for verdicts in _sweep(database, policy, now, dry_run=dry_run, progress=progress):
                matched.update(each.rule for each in verdicts)
                removed.update(each.rule for each in verdicts if each.goes)
                if stop.is_set():
                    break
            if not (dry_run or stop.is_set()):
                with_room(database, lambda _: _tidy(database, now, progress))
                database.keep_reserve()
        elif database.exists():
            with database.reading() as connection:
                matched[None] = connection.execute(select(func.count()).select_from(records)).scalar_one()
        if not (dry_run or stop.is_set()):
            finish_forgetting(opened)
        after = None if dry_run else _size(database)
    return Pruning(
        dry_run=dry_run,
        rules=tuple(
            PrunedRule(
                where=rule.where,
                after=rule.after,
                sample=rule.sample,
                matched=matched[at],
                removed=removed[at],
                kept=matched[at] - removed[at],
            )
            for at, rule in enumerate(rules)
        ),
        removed=removed.total(),
        kept=matched.total() - removed.total(),
        unmatched=matched[None],
        bytes_before=before,
        bytes_after=after,
    )


def _open(database: Database) -> None:
    """Even opening SQLite takes some room, for the index of its write-ahead log."""
    if database.exists():
        with database.reading():
            pass


def _trusted_now(database: Database) -> datetime:
    seconds, is_ahead = clock.trusted_time(database.settings.store_path)
    now = datetime.fromtimestamp(seconds, UTC)
    if is_ahead:
        log.warning(
            "The clock has jumped ahead, or the machine was off, so records are pruned as of %s."
            " If the clock is right, pruning goes by it in %d minutes.",
            *(f"{now:%Y-%m-%d %H:%M} UTC", clock.TRUSTED_AFTER_S // 60),
        )
    return now


def _sweep(
    database: Database, policy: RetentionPolicy, now: datetime, *, dry_run: bool, progress: Progress | None
) -> Iterator[list[RetentionDecision]]:
    @cache
    def quoted() -> set[str]:
        with database.reading() as connection:
            return _quoted(connection, database)

    def step(after: int, count: int) -> list[RetentionDecision]:
        with database.reading() as connection:
            verdicts = policy.verdicts(connection, after, count)
        if not dry_run and any(each.goes for each in verdicts):
            held = quoted()
            with database.writing() as connection:
                # Asked again, since a record may just have been tagged to be kept.
                verdicts = policy.verdicts(connection, after, count)
                _remove(connection, [each for each in verdicts if each.goes], policy, now, held)
        return verdicts

    with database.reading() as connection:
        done, last = 0, highest(connection, records.c.seq)
    while done < last:
        verdicts = with_room(database, partial(step, done), _BATCH)
        done = verdicts[-1].seq if verdicts else last
        if progress:
            progress(min(done, last), last)
        yield verdicts


def _remove(
    connection: Connection,
    doomed: Sequence[RetentionDecision],
    policy: RetentionPolicy,
    now: datetime,
    quoted: set[str],
) -> None:
    seqs = [each.seq for each in doomed]
    pruned.keep(connection, seqs, now)
    pruned_lineage.keep(connection, seqs, quoted)
    for at, rule in enumerate(policy.thinnings):
        if times := [each.created for each in doomed if each.rule == at and each.is_call]:
            pruned.remember(connection, rule, max(times))
    erase(connection, seqs, "pruned")
    state.put(connection, _UNCOLLECTED, b"true")


def _quoted(connection: Connection, database: Database) -> set[str]:
    """The ids of the records whose text is also in another record, or in a finding."""
    in_findings = {path.stem: ids_in(path) for path in Findings(database.settings).files()}
    return pruned_lineage.quoted(connection, pruned_lineage.lineage(connection) | in_findings)


def _tidy(database: Database, now: datetime, progress: Progress | None) -> None:
    """Collecting reads the whole store, so it is done only when this run, or one cut short, has left work for it."""
    with database.writing() as connection:
        pruned.expire(connection, now)
        is_owed = state.get(connection, _UNCOLLECTED) == b"true"
    if is_owed:
        with database.writing() as connection:
            pruned_lineage.drop_summaries(connection, _quoted(connection, database))
        collect(database, progress=progress)
        with database.writing() as connection:
            state.put(connection, _UNCOLLECTED, b"false")


def _size(database: Database) -> int | None:
    if not database.is_embedded:
        return None
    with database.explaining():
        return sum(file.stat().st_size for file in database.settings.store_path.glob("index.sqlite*"))

"""Remove the records that the retention rules no longer keep."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, partial

import msgspec

from playhead.db import clock, pruned, pruned_lineage, records, spans, spending, state
from playhead.db.backend import DiskFull
from playhead.db.database import Connection, Database
from playhead.db.delete import collect_garbage, erase, retry_on_full_disk
from playhead.db.pruned import RetentionDecision, RetentionPolicy
from playhead.experiments.findings import Findings
from playhead.maintenance.derived_files import read_ids
from playhead.maintenance.forget import finish_forgetting
from playhead.progress import Progress
from playhead.store.store import Store, store_or_default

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

    `progress` gets the steps done and the total. Setting `stop` ends the work early, and the next run finishes it.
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
        # Even opening the database takes SQLite some room, for the index of its write-ahead log.
        retry_on_full_disk(database, lambda _: database.read_or(None, lambda _: None))
        before = _measure_size(database)
        if rules and database.exists():
            now = _read_trusted_now(database)
            policy = RetentionPolicy(rules, now, opened.settings.alerts)
            for decisions in _apply_policy(database, policy, now, dry_run=dry_run, progress=progress):
                matched.update(each.rule for each in decisions)
                removed.update(each.rule for each in decisions if each.is_removed)
                if stop.is_set():
                    break
            if not (dry_run or stop.is_set()):
                retry_on_full_disk(database, lambda _: _free_space(database, now, progress))
                database.keep_reserve()
        else:
            matched[None] = database.read_or(0, records.count)
        if not (dry_run or stop.is_set()):
            if not database.read_or(True, spans.is_empty):
                with database.writing() as connection:
                    spans.expire(connection)
            finish_forgetting(opened)
        after = None if dry_run else _measure_size(database)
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


def _read_trusted_now(database: Database) -> datetime:
    seconds, is_ahead = clock.read_trusted_time(database.settings.store_path)
    now = datetime.fromtimestamp(seconds, UTC)
    if is_ahead:
        log.warning(
            "The clock has jumped ahead, or the machine was off, so records are pruned as of %s."
            " If the clock is right, pruning goes by it in %d minutes.",
            *(f"{now:%Y-%m-%d %H:%M} UTC", clock.TRUSTED_AFTER_S // 60),
        )
    return now


def _apply_policy(
    database: Database, policy: RetentionPolicy, now: datetime, *, dry_run: bool, progress: Progress | None
) -> Iterator[list[RetentionDecision]]:
    @cache
    def load_quoted() -> set[str]:
        with database.reading() as connection:
            return _find_quoted(connection, database)

    def step(after: int, count: int) -> list[RetentionDecision]:
        with database.reading() as connection:
            decisions = policy.decide(connection, after, count)
        if not dry_run and any(each.is_removed for each in decisions):
            quoted = load_quoted()
            with database.writing() as connection:
                # Asked again, since a record may just have been tagged to be kept.
                decisions = policy.decide(connection, after, count)
                _remove(connection, [each for each in decisions if each.is_removed], policy, now, quoted)
        return decisions

    with database.reading() as connection:
        done, last = 0, records.read_last_number(connection)
    while done < last:
        decisions = retry_on_full_disk(database, partial(step, done), _BATCH)
        done = decisions[-1].seq if decisions else last
        if progress:
            progress(min(done, last), last)
        yield decisions


def _remove(
    connection: Connection, removed: list[RetentionDecision], policy: RetentionPolicy, now: datetime, quoted: set[str]
) -> None:
    seqs = [each.seq for each in removed]
    spending.count_pruned(connection, seqs, now)
    pruned_lineage.add(connection, seqs, quoted)
    for at, rule in enumerate(policy.rules):
        if times := [each.created for each in removed if each.rule == at and each.is_call]:
            pruned.note_pruning(connection, rule, max(times))
    erase(connection, seqs, "pruned")
    state.put(connection, _UNCOLLECTED, b"true")


def _find_quoted(connection: Connection, database: Database) -> set[str]:
    """The ids of the records whose text is also in another record, or in a finding."""
    in_findings = {path.stem: read_ids(path) for path in Findings(database.settings).files()}
    return pruned_lineage.find_quoted(connection, pruned_lineage.read_lineage(connection) | in_findings)


def _free_space(database: Database, now: datetime, progress: Progress | None) -> None:
    """Free disk space. That reads the whole store, so it is done only after records were removed."""
    with database.writing() as connection:
        spending.expire(connection, now)
        is_pending = state.get(connection, _UNCOLLECTED) == b"true"
    if is_pending:
        with database.writing() as connection:
            pruned_lineage.drop_summaries(connection, _find_quoted(connection, database))
        collect_garbage(database, progress=progress)
        with database.writing() as connection:
            state.put(connection, _UNCOLLECTED, b"false")


def _measure_size(database: Database) -> int | None:
    if not database.is_embedded:
        return None
    with database.explaining():
        return sum(file.stat().st_size for file in database.settings.store_path.glob("index.sqlite*"))

"""What this month's pruned records cost, for budgets: a sum for each day and each set of labels a budget can name."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, delete

from playhead.record import Cost, Execution, Prompt, Record
from playhead.store import notes, records, schema
from playhead.store.compression import compress, decompress

_PREFIX = "spent:"
_name = schema.notes.c.name


def keep(connection: Connection, seqs: Sequence[int], now: datetime) -> None:
    """Sum the costs of records that the caller is about to erase, in the same transaction."""
    _add(connection, seqs, now, 1)


def take_back(connection: Connection, seqs: Sequence[int], now: datetime) -> None:
    """Cancel the sums of pruned records that the caller has just restored, since they count again themselves."""
    _add(connection, seqs, now, -1)


def _add(connection: Connection, seqs: Sequence[int], now: datetime, sign: int) -> None:
    first_day = now.date().replace(day=1)
    sums: dict[bytes, Decimal] = defaultdict(Decimal)
    for _, record in records.summaries(connection, seqs):
        if record.cost.usd and not record.imported and record.created_at.date() >= first_day:
            sums[msgspec.json.encode(labels_of(record))] += sign * record.cost.usd
    if sums:
        kept = [replace(msgspec.json.decode(key, type=Record), cost=Cost(usd=usd)) for key, usd in sums.items()]
        _write(connection, f"{_month_of(now)}{secrets.token_hex(8)}", kept)


def expire(connection: Connection, now: datetime) -> None:
    """No budget looks back further than the month."""
    connection.execute(delete(schema.notes).where(_name.startswith(_PREFIX), ~_name.startswith(_month_of(now))))


def blank(connection: Connection, names: Collection[str], marks: Collection[str]) -> None:
    """Take these scenarios, users and sessions, and these releases and tags, out of the sums, whose amounts stay."""

    def blanked(record: Record) -> Record:
        fields = [field for field in ("scenario", "user", "session") if getattr(record, field) in names]
        release = None if record.release in marks else record.release
        tags = tuple(tag for tag in record.tags if tag not in marks)
        return replace(record, release=release, tags=tags, **dict.fromkeys(fields, ""))

    for name, kept in _read(connection):
        _write(connection, name, [blanked(record) for record in kept])


def sums(connection: Connection) -> Iterator[Record]:
    """Each sum in the form of a record, so that a filter can be tried on it."""
    for _, kept in _read(connection):
        yield from kept


def _read(connection: Connection) -> Iterator[tuple[str, list[Record]]]:
    for name, data in notes.starting_with(connection, _PREFIX).items():
        yield name, msgspec.json.decode(decompress(data), type=list[Record])


def _write(connection: Connection, name: str, kept: list[Record]) -> None:
    notes.put(connection, name, compress(msgspec.json.encode(kept)))


def _month_of(now: datetime) -> str:
    return f"{_PREFIX}{now:%Y-%m}:"


def labels_of(record: Record) -> Record:
    route = record.execution
    return Record(
        id="",
        created_at=datetime.combine(record.created_at.date(), time(tzinfo=UTC)),
        api=record.api,
        kind=record.kind,
        outcome="ok",
        prompt=Prompt(name=record.prompt.name, version=record.prompt.version, hash=""),
        execution=Execution(
            requested_model=route.requested_model,
            resolved_model=route.resolved_model,
            served_model=route.served_model,
            provider=route.provider,
            stream=route.stream,
        ),
        session=record.session,
        user=record.user,
        release=record.release,
        scenario=record.scenario,
        tags=record.tags,
        source=record.source,
    )

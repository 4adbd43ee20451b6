"""What budgets read from the store: the cost of stored calls, of pruned ones, and of each machine in a fleet."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, time
from decimal import MAX_PREC, Context, Decimal
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Double, Insert, Row, cast, delete, func, null, select

from playhead.db import records, schema, state
from playhead.db.compression import compress, decompress
from playhead.db.filter_sql import where_matching
from playhead.filters import Filter
from playhead.record import Cost, Execution, Prompt, Record

_PREFIX = "spent:"
_exact = Context(prec=MAX_PREC)
_ledgers = schema.spending


def read_costs(connection: Connection, filter: Filter, per: str | None, before_us: int) -> dict[str | None, Decimal]:
    """What calls of every kind, pruned ones too, had cost by then, for each value of the field `per`."""
    columns = schema.records.c
    ended = columns.created + func.round(func.coalesce(columns.latency, 0) * 1000)
    query = select(columns[per] if per else null(), columns.usd).where(
        where_matching(filter), columns.cost > 0, ended < before_us
    )
    totals: dict[str | None, Decimal] = defaultdict(Decimal)
    for pruned in read_pruned_sums(connection):
        if pruned.cost.usd and filter.matches(pruned):
            holder = getattr(pruned, per) if per else None
            totals[holder] = _exact.add(totals[holder], pruned.cost.usd)
    for holder, usd in connection.execute(query):
        totals[holder] = _exact.add(totals[holder], Decimal(usd))
    return totals


def count_pruned(connection: Connection, seqs: Sequence[int], now: datetime, *, sign: int = 1) -> None:
    """Keep sums of the costs of records that are about to be pruned. A `sign` of -1 undoes that for restored ones."""
    first_day = now.date().replace(day=1)
    sums: dict[bytes, Decimal] = defaultdict(Decimal)
    for _, record in records.read_summaries(connection, seqs):
        if record.cost.usd and not record.imported and record.created_at.date() >= first_day:
            sums[msgspec.json.encode(keep_only_labels(record))] += sign * record.cost.usd
    if sums:
        kept = [replace(msgspec.json.decode(key, type=Record), cost=Cost(usd=usd)) for key, usd in sums.items()]
        _write(connection, f"{_get_month_prefix(now)}{secrets.token_hex(8)}", kept)


def expire(connection: Connection, now: datetime) -> None:
    """Delete the sums of earlier months, which no budget looks at."""
    name = schema.notes.c.name
    connection.execute(delete(schema.notes).where(name.startswith(_PREFIX), ~name.startswith(_get_month_prefix(now))))


def blank_labels(connection: Connection, names: Collection[str], marks: Collection[str]) -> None:
    """Take these scenarios, users and sessions, and these releases and tags, out of the sums, whose amounts stay."""

    def blank(record: Record) -> Record:
        fields = [field for field in ("scenario", "user", "session") if getattr(record, field) in names]
        release = None if record.release in marks else record.release
        tags = tuple(tag for tag in record.tags if tag not in marks)
        return replace(record, release=release, tags=tags, **dict.fromkeys(fields, ""))

    for name, kept in _read(connection):
        _write(connection, name, [blank(record) for record in kept])


def read_pruned_sums(connection: Connection) -> Iterator[Record]:
    """The sums that pruned records left, each in the form of a record so that a filter can be tried on it."""
    for _, kept in _read(connection):
        yield from kept


def _read(connection: Connection) -> Iterator[tuple[str, list[Record]]]:
    for name, data in state.get_by_prefix(connection, _PREFIX).items():
        yield name, msgspec.json.decode(decompress(data), type=list[Record])


def _write(connection: Connection, name: str, kept: list[Record]) -> None:
    state.put(connection, name, compress(msgspec.json.encode(kept)))


def _get_month_prefix(now: datetime) -> str:
    return f"{_PREFIX}{now:%Y-%m}:"


def keep_only_labels(record: Record) -> Record:
    """A record with only the day and the names that a budget's filter can ask for."""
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


def publish_ledger_totals(
    connection: Connection, account: str, totals: Iterable[tuple[str, str, int, Decimal, Decimal]]
) -> None:
    """Write each ledger, holder, number of charges, recorded and estimated sum, unless a later total is there."""
    rows = [
        {"account": account, "ledger": ledger, "holder": holder, "charges": charges}
        | {"recorded": str(recorded), "estimated": str(estimated)}
        # In one order everywhere, so that two processes cannot each wait for the other's row.
        for ledger, holder, charges, recorded, estimated in sorted(totals)
    ]
    if rows:
        connection.execute(_build_upsert(), rows)


def read_ledger_totals(connection: Connection, account: str, after: float) -> Sequence[Row[Any]]:
    """The rows of `spending` that were written after a time on the database's clock."""
    return connection.execute(select(_ledgers).where(_ledgers.c.account == account, _ledgers.c.updated > after)).all()


def remove_accounts_before(connection: Connection, account: str) -> None:
    connection.execute(delete(_ledgers).where(_ledgers.c.account < account))


@cache
def _build_upsert() -> Insert:
    from sqlalchemy.dialects.postgresql import insert  # Loading it would slow every command.

    new = insert(_ledgers).values(updated=cast(func.extract("epoch", func.clock_timestamp()), Double))
    return new.on_conflict_do_update(
        index_elements=list(_ledgers.primary_key),
        set_={name: new.excluded[name] for name in ("charges", "recorded", "estimated", "updated")},
        where=new.excluded.charges > _ledgers.c.charges,
    )

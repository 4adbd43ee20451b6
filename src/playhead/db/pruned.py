"""What pruned records contributed to pass rates and to budgets.

Rules keep failures longer than successes. But every record draws a lot that says nothing of how it turned out, and
those whose lot is below a rule's `sample` were kept whatever happened to them.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal
from hashlib import sha256

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, delete

from playhead.db import records, schema, state
from playhead.db.compression import compress, decompress
from playhead.db.database import Database
from playhead.db.records import microseconds
from playhead.db.sql import storable
from playhead.filters import Filter, Term, parse_filter
from playhead.record import Cost, Execution, Prompt, Record

_NOTE = "thinned"
_MEASURES = ("score", "cost", "latency", "tokens")
_HINDSIGHT = (*_MEASURES, "outcome", "error", "status", "tag", "text", "id")


class PruningRule(msgspec.Struct, frozen=True):
    """A rule that has removed calls. `earlier` are the filters of the rules before it."""

    where: str
    earlier: tuple[str, ...]
    sample: float


def lot(session: str | None, id: str) -> float:
    """From 0 up to 1, and the same for a whole session. Past prunings rest on it, so it can never change."""
    return int.from_bytes(sha256(storable(session or id).encode()).digest()[:6]) / 2**48


def remember(connection: Connection, thinning: PruningRule, until_us: int) -> None:
    """`until_us` is the time of the newest call removed."""
    reach = _reach(connection)
    reach[thinning] = max(until_us, reach.get(thinning, until_us))
    state.put(connection, _NOTE, msgspec.json.encode(list(reach.items())))


def reset(connection: Connection) -> None:
    """For when every pruned record is back."""
    state.put(connection, _NOTE, b"[]")


def has_thinned(database: Database) -> bool:
    return bool(_reach_in(database))


def fairness(database: Database) -> Callable[[Record], bool]:
    """Tells whether a call would still be here had it turned out otherwise."""
    tests = [_at_risk(thinning, until_us) for thinning, until_us in _reach_in(database).items()]
    return lambda record: not any(at_risk(record) for at_risk in tests)


def has_hindsight(terms: Sequence[Term]) -> bool:
    """Whether they may pick calls by how they turned out. Tags count, since people add them afterwards."""
    return any(term.field in _HINDSIGHT for term in terms)


def _at_risk(thinning: PruningRule, until_us: int) -> Callable[[Record], bool]:
    scope = Filter(tuple(term for term in parse_filter(thinning.where).caseless().terms if not _spares_some(term)))
    shelters = [each.caseless() for each in map(parse_filter, thinning.earlier) if not has_hindsight(each.terms)]
    return lambda record: (
        microseconds(record.created_at) <= until_us
        and lot(record.session, record.id) >= thinning.sample
        and scope.matches(record)
        and not any(shelter.matches(record) for shelter in shelters)
    )


def _spares_some(term: Term) -> bool:
    """Whether it takes ordinary calls and leaves those that stand out. `outcome:error` and `tag:x` do the reverse."""
    if term.field in _MEASURES:
        return True
    if term.field == "status" and isinstance(term.value, int | float):
        return (term.op in ("<", "<=") or term.value < 400) != term.negated
    return term.field in _HINDSIGHT and ((term.field, term.value) == ("outcome", "ok")) != term.negated


def _reach_in(database: Database) -> dict[PruningRule, int]:
    if not database.exists():
        return {}
    with database.reading() as connection:
        return _reach(connection)


def _reach(connection: Connection) -> dict[PruningRule, int]:
    return dict(msgspec.json.decode(state.get(connection, _NOTE) or b"[]", type=list[tuple[PruningRule, int]]))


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
    for name, data in state.starting_with(connection, _PREFIX).items():
        yield name, msgspec.json.decode(decompress(data), type=list[Record])


def _write(connection: Connection, name: str, kept: list[Record]) -> None:
    state.put(connection, name, compress(msgspec.json.encode(kept)))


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

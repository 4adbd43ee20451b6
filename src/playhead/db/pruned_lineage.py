"""What a pruned record leaves beside its tombstone, so that `forget` still finds it and all that was made from it.

Its labels stay only as digests, which answer an exact name and nothing else. While another record or a finding holds
its text, its summary stays too, without any text, so that every filter but a search can be tried on it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, select, update

from playhead.db import exchanges, records, schema, spending, steps
from playhead.db.records import pack, unpack
from playhead.db.schema import HIDDEN, tombstones
from playhead.db.sql import delete_rows, groups, insert_rows, look_up, starts_with
from playhead.exchange import EPOCH, sources_of
from playhead.filters import Filter, Term
from playhead.filters.terms import LABELS, METADATA, STORE_ONLY, TEXTS, caseless, is_attribute, names_in, spellings
from playhead.record import Cost, Evaluation, Execution, Prompt, Record, Timing
from playhead.wire import DEFAULT_API

Lineage = dict[str, set[str]]
"""For the id of each record that was made from others, their ids."""

_TABLE = schema.remains
_DIGESTED = (*LABELS, "trace")
_ROWS_PER_FETCH = 5000
_BLANK = Record(
    id="",
    created_at=EPOCH,
    api=DEFAULT_API.name,
    outcome="ok",
    prompt=Prompt(hash=""),
    execution=Execution(provider=""),
    scenario="",
)


class PrunedMetadata(msgspec.Struct, frozen=True, array_like=True):
    """What is kept of a pruned record. A stored format: fields may be added at the end, with defaults."""

    created: int
    digests: frozenset[bytes]
    sources: frozenset[str]
    replay_of: str | None
    replay_key: str | None
    template_hash: str | None
    """The hash of a replay's template, which may be a draft."""
    thread: str | None = None
    """The id of the root of its thread, unless it was the root."""


class PrunedRecord(NamedTuple):
    """A pruned record. One that release 0.1.0 pruned has no `metadata`."""

    id: str
    metadata: PrunedMetadata | None
    summary: Record | None

    def matches(self, filter: Filter) -> bool:
        """Whether every term is known to hold."""
        return all(map(self._holds, filter.terms))

    def _holds(self, term: Term) -> bool:
        is_keyed = term.field.startswith(METADATA)
        if term.field in ("finish", *TEXTS, *STORE_ONLY) or (is_attribute(term.field) and not is_keyed):
            return False
        if self.summary and not is_keyed:
            return Filter((term,)).matches(self.summary)
        if self.metadata and (is_keyed or term.field in _DIGESTED) and "*" not in (name := str(term.value)):
            digests = (_hash_label(self.id, term.field, spelling) for spelling in spellings(name))
            return self.metadata.digests.isdisjoint(digests) == term.negated
        if term.field == "id" or (self.metadata and term.field == "time"):
            created = EPOCH + timedelta(microseconds=self.metadata.created if self.metadata else 0)
            return Filter((term,)).matches(replace(_BLANK, id=self.id, created_at=created))
        return False


_decode = msgspec.msgpack.Decoder(PrunedMetadata).decode


def add(connection: Connection, seqs: Sequence[int], quoted: Collection[str]) -> None:
    """Keep the metadata of records about to be pruned. `quoted` has the ids of those whose text is held elsewhere."""
    envelopes, rows = exchanges.load_envelopes(connection, seqs), []
    roots = steps.read_roots(connection, seqs)
    root_ids = _look_up_any(connection, "seq", "id", set(roots.values()))
    for seq, record in records.read_summaries(connection, seqs):
        names = [(field, name) for field in _DIGESTED for name in names_in(record, field) if name]
        names += [(METADATA + key, value) for key, value in record.activity.metadata]
        exchange = envelopes.get(seq)
        left = PrunedMetadata(
            created=records.microseconds(record.created_at),
            digests=frozenset(_hash_label(record.id, field, caseless(name)) for field, name in names),
            sources=frozenset(sources_of(exchange) if exchange else filter(None, [record.replay_of])),
            replay_of=record.replay_of,
            replay_key=exchange.origin.replay_key if exchange else None,
            template_hash=exchange.prompt.template_hash if exchange and exchange.prompt and record.replay_of else None,
            thread=root_ids.get(roots.get(seq)),
        )
        rows.append(
            (record.id, msgspec.msgpack.encode(left), pack(_strip_text(record)) if record.id in quoted else None)
        )
    remove(connection, [row[0] for row in rows])
    insert_rows(connection, _TABLE, rows)


def drop_summaries(connection: Connection, quoted: Collection[str]) -> None:
    """Delete the summaries of the pruned records whose text is no longer held anywhere."""
    summarised = connection.scalars(select(_TABLE.c.id).where(_TABLE.c.summary.is_not(None)))
    for ids in groups([id for id in summarised if id not in quoted]):
        connection.execute(update(_TABLE).where(_TABLE.c.id.in_(ids)).values(summary=None))


def remove(connection: Connection, ids: Iterable[str]) -> None:
    delete_rows(connection, _TABLE.c.id, ids)


def read_all(connection: Connection) -> Iterator[PrunedRecord]:
    """Every pruned record."""
    query = select(tombstones.c.id, _TABLE.c.data, _TABLE.c.summary).where(tombstones.c.reason == "pruned")
    rows = connection.execute(
        query.outerjoin(_TABLE, _TABLE.c.id == tombstones.c.id).execution_options(yield_per=_ROWS_PER_FETCH)
    )
    for id, data, summary in rows:
        yield PrunedRecord(id, _decode(data) if data else None, unpack(summary, Record) if summary else None)


def read_lineage(connection: Connection) -> Lineage:
    """The sources of each stored record that was made from others. They come from its envelope, which never changes."""
    columns, found = schema.records.c, Lineage()
    query = select(columns.seq, schema.exchanges.c.id, columns.replay_of).where(HIDDEN | columns.replay_of.is_not(None))
    for rows in groups(connection.execute(query.join(schema.exchanges, schema.exchanges.c.seq == columns.seq)).all()):
        envelopes = exchanges.load_envelopes(connection, [row.seq for row in rows])
        for seq, id, replay_of in rows:
            found[id] = sources_of(envelopes[seq]) if seq in envelopes else set(filter(None, [replay_of]))
    return found


def find_quoted(connection: Connection, stored: Lineage) -> set[str]:
    """The ids of the records whose text those of `stored` hold, however many pruned ones lie between them."""
    found = new = set[str]().union(*stored.values())
    while new:
        left: Mapping[str, bytes] = look_up(connection, _TABLE.c.id, _TABLE.c.data, new)
        new = {source for data in left.values() for source in _decode(data).sources} - found
        found |= new
    return found


def find_thread(connection: Connection, name: str) -> set[str]:
    """The ids of all the steps that `thread:NAME` stands for, stored or pruned. The named step may itself be gone."""
    joined = defaultdict[str, list[str]](list)
    for id, data in connection.execute(select(_TABLE.c.id, _TABLE.c.data).execution_options(yield_per=_ROWS_PER_FETCH)):
        if root := _decode(data).thread:
            joined[id].append(root)
            joined[root].append(id)
    new = set(_look_up_any(connection, "seq", "id", connection.scalars(steps.select_thread(name)).all()).values())
    new.update(connection.scalars(select(tombstones.c.id).where(starts_with(tombstones.c.id, name))))
    found = set(new)
    while new:  # A thread may have gained another root since one of its steps was pruned.
        seqs = _look_up_any(connection, "id", "seq", new).values()
        kin = steps.find_below(connection, seqs).union(steps.read_roots(connection, seqs).values())
        new = {*_look_up_any(connection, "seq", "id", kin).values(), *[each for id in new for each in joined[id]]}
        new -= found
        found |= new
    return found


def _look_up_any(connection: Connection, key: str, value: str, keys: Collection[Any]) -> dict[Any, Any]:
    """Look up the ids or the numbers of records, whether they are stored or erased."""
    stored, erased = (look_up(connection, each.c[key], each.c[value], keys) for each in (schema.exchanges, tombstones))
    return erased | stored


def _hash_label(id: str, field: str, name: str) -> bytes:
    """Hash a label with its record's id, so that two records cannot be seen to share a name."""
    return sha256(f"{id}:{field}:{name}".encode(errors="replace")).digest()[:8]


def _strip_text(record: Record) -> Record:
    same = ("id", "created_at", "outcome", "status", "error_code", "trace_id", "replay_of", "masked", "usage")
    return replace(
        spending.keep_only_labels(record),
        cost=Cost(usd=record.cost.usd),
        timing=Timing(latency_ms=record.timing.latency_ms),
        evaluation=Evaluation(reliability_score=record.evaluation.reliability_score),
        **{name: getattr(record, name) for name in same},
    )

"""Putting pruned records back from a copy, each in the place that its tombstone keeps in the chain.

A copy is accepted only if it has the tombstone's digest, so the chain stays as it was. Rollups never stopped
counting these records, and are left alone.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec.structs import replace

from playhead.db import chain, exchanges, pruned, pruned_lineage, records, scores, spending, tags
from playhead.db.bodies import Bodies, BodyWriter
from playhead.db.database import Connection, Database
from playhead.db.records import unpack
from playhead.exchange import Exchange, sources_of
from playhead.record import Record
from playhead.store.derive import Derived, derive
from playhead.store.forget_filters import read_saved
from playhead.store.indexer import ImportedExtras
from playhead.store.snapshots import Snapshots

RestoreOutcome = Literal["restored", "forgotten", "changed"]
"""`changed` is for a pruned record whose copy is not what the store held."""


def restore(
    database: Database,
    copies: Sequence[Exchange],
    beside: Mapping[str, ImportedExtras],
    originals: Callable[[Exchange], Iterable[Exchange]],
) -> dict[str, RestoreOutcome]:
    """Says what became of each copy of an erased record. `originals` gives the forms that it may have been kept in."""
    if not database.exists():
        return {}
    with database.explaining():
        with database.reading() as connection:
            erased = chain.find_tombstones(connection, [copy.id for copy in copies])
        fates: dict[str, RestoreOutcome] = {
            id: "changed" if row.reason == "pruned" else "forgotten" for id, row in erased.items()
        }
        matched = {
            copy.id: original
            for copy in copies
            if fates.get(copy.id) == "changed"
            and (original := exchanges.find_original(originals(copy), erased[copy.id].digest))
        }
        return fates | (_store_originals(database, matched, beside) if matched else {})


def _store_originals(
    database: Database, matched: Mapping[str, exchanges.Original], beside: Mapping[str, ImportedExtras]
) -> dict[str, RestoreOutcome]:
    batch = [each.exchange for each in matched.values()]
    snapshots, pinned = Snapshots(database.settings.store_path), {id: given.cost for id, given in beside.items()}
    derived = {
        exchange.id: made.with_given(beside[exchange.id].tags, beside[exchange.id].scores)
        for exchange, made in zip(batch, derive(batch, snapshots, slow_scores=False, pinned=pinned), strict=True)
    }
    cut = [(exchange, Bodies(exchange, derived[exchange.id].answer_text)) for exchange in batch]
    with database.writing() as connection:
        # Read again, since another process may have restored or forgotten some of them meanwhile.
        erased = chain.find_tombstones(connection, [id for each in batch for id in (each.id, *sources_of(each))])
        forgotten = _mark_forgotten(connection, batch, derived, erased)
        cut = [(exchange, bodies) for exchange, bodies in cut if exchange.id in erased and exchange.id not in forgotten]
        exchanges.replace_tombstones(
            connection, BodyWriter(), [(matched[each.id], bodies) for each, bodies in cut], erased
        )
        numbered = {erased[exchange.id].seq: derived[exchange.id] for exchange, _ in cut}
        records.add(connection, {seq: each.row for seq, each in numbered.items()})
        tags.add(connection, [(seq, tag) for seq, each in numbered.items() for tag in each.tags])
        scores.restore(connection, {seq: each.later for seq, each in numbered.items() if each.later})
        spending.count_pruned(connection, list(numbered), datetime.now(UTC), sign=-1)
        pruned_lineage.remove(connection, [exchange.id for exchange, _ in cut])
        if not chain.has_tombstones(connection):
            pruned.reset(connection)
    return {each.id: "forgotten" if each.id in forgotten else "restored" for each in batch}


def _mark_forgotten(
    connection: Connection, batch: list[Exchange], derived: Mapping[str, Derived], erased: Mapping[str, chain.ChainRow]
) -> set[str]:
    """Find those that were forgotten after they were pruned, or made from such a record, and give their ids."""
    known = {id for id, row in erased.items() if row.reason != "pruned"}
    found, runs = set(known), read_saved(connection)
    for exchange in sorted((each for each in batch if each.id in erased), key=lambda each: erased[each.id].seq):
        made, seq = derived[exchange.id], erased[exchange.id].seq
        record = unpack(made.row[-1], Record) if runs else None
        is_covered = record and any(run.covers(seq, replace(record, tags=made.tags), exchange) for run in runs)
        if is_covered or sources_of(exchange) & found:
            found.add(exchange.id)
    chain.mark_forgotten(connection, found - known)
    pruned_lineage.remove(connection, found - known)
    return found

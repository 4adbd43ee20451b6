"""Putting pruned records back from a copy, each in the place that its tombstone keeps in the chain.

A copy is accepted only if it has the tombstone's digest, so the chain stays as it was. Rollups never stopped
counting these records, and now no longer count them as erased.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from msgspec.structs import replace

from playhead.db import chain, exchanges, pruned, pruned_lineage, rollups, scores, spending
from playhead.db.bodies import BodyWriter
from playhead.db.database import Connection, Database
from playhead.db.records import unpack
from playhead.exchange import Exchange, sources_of
from playhead.record import Record
from playhead.store.forget_filters import read_saved
from playhead.store.indexer import ImportedExtras, PreparedCall, add_records, prepare_calls
from playhead.store.snapshots import Snapshots

RestoreOutcome = Literal["restored", "forgotten", "changed"]
"""`changed` is for a pruned record whose copy is not what the store held."""


def restore(
    database: Database,
    copies: Sequence[Exchange],
    beside: Mapping[str, ImportedExtras],
    originals: Callable[[Exchange], Iterable[Exchange]],
) -> dict[str, RestoreOutcome]:
    """Restore pruned records from copies, and say what became of each copy of an erased record.

    `originals` gives the forms in which a copy may have been stored.
    """
    with database.explaining():
        find = partial(chain.find_tombstones, ids=[copy.id for copy in copies])
        erased = database.read_or(dict[str, chain.ChainRow](), find)
        outcomes: dict[str, RestoreOutcome] = {
            id: "changed" if row.reason == "pruned" else "forgotten" for id, row in erased.items()
        }
        matched = {
            copy.id: original
            for copy in copies
            if outcomes.get(copy.id) == "changed"
            and (original := exchanges.find_original(originals(copy), erased[copy.id].digest))
        }
        return outcomes | (_store_originals(database, matched, beside) if matched else {})


def _store_originals(
    database: Database, matched: Mapping[str, exchanges.Original], beside: Mapping[str, ImportedExtras]
) -> dict[str, RestoreOutcome]:
    """Write the pruned records back, unless a `forget` has covered them since they were pruned."""
    batch = [each.exchange for each in matched.values()]
    calls = prepare_calls(batch, Snapshots(database.settings.store_path), beside, slow_scores=False)
    with database.writing() as connection:
        # Read again, since another process may have restored or forgotten some of them meanwhile.
        erased = chain.find_tombstones(connection, [id for each in batch for id in (each.id, *sources_of(each))])
        numbered = {erased[call.exchange.id].seq: call for call in calls if call.exchange.id in erased}
        forgotten = _mark_forgotten(connection, numbered, {id for id, row in erased.items() if row.reason != "pruned"})
        numbered = {seq: call for seq, call in numbered.items() if call.exchange.id not in forgotten}
        restored = [(matched[call.exchange.id], call.bodies) for call in numbered.values()]
        exchanges.replace_tombstones(connection, BodyWriter(), restored, erased)
        with rollups.track_erased(connection, list(numbered)):
            add_records(connection, numbered)
            scores.restore(connection, {seq: call.entry.later for seq, call in numbered.items() if call.entry.later})
        spending.count_pruned(connection, list(numbered), datetime.now(UTC), sign=-1)
        pruned_lineage.remove(connection, [call.exchange.id for call in numbered.values()])
        if not chain.has_tombstones(connection):
            pruned.reset(connection)
    return {each.id: "forgotten" if each.id in forgotten else "restored" for each in batch}


def _mark_forgotten(connection: Connection, calls: Mapping[int, PreparedCall], known: set[str]) -> set[str]:
    """Mark the calls that a saved filter covers or that were made from a forgotten one. Returns them with `known`."""
    found, filters = set(known), read_saved(connection)
    for seq in sorted(calls):
        exchange, _, entry = calls[seq]
        record = unpack(entry.row[-1], Record) if filters else None
        is_covered = record and any(each.covers(seq, replace(record, tags=entry.tags), exchange) for each in filters)
        if is_covered or sources_of(exchange) & found:
            found.add(exchange.id)
    chain.mark_forgotten(connection, found - known)
    pruned_lineage.remove(connection, found - known)
    return found

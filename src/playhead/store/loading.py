"""Load the exchanges of many records, a batch at a time."""

from collections.abc import Iterable, Iterator
from itertools import islice

from playhead.db.database import Database
from playhead.db.exchanges import MAX_LOADED, Damaged, load_many
from playhead.errors import RecordNotFound
from playhead.exchange import Exchange
from playhead.record import Record
from playhead.store import file_sync

Loaded = tuple[Record, Exchange | Damaged | RecordNotFound]


def load_exchanges(database: Database, records: Iterable[Record]) -> Iterator[Loaded]:
    """Each record with its exchange, or with the error if that is damaged or was erased meanwhile."""
    records = iter(records)
    while batch := list(islice(records, MAX_LOADED)):
        yield from _load_batch(database, batch)


def _load_batch(database: Database, records: list[Record]) -> Iterator[Loaded]:
    with database.reading() as connection:
        loaded = load_many(connection, [record.id for record in records])
    if loaded is None:
        half = len(records) // 2
        yield from _load_batch(database, records[:half])
        yield from _load_batch(database, records[half:])
        return
    for record in records:
        try:
            exchange = loaded.exchange(record.id)
        except KeyError:
            yield record, RecordNotFound("The record has just been pruned or forgotten.")
        except Damaged as error:
            yield record, error
        else:
            file_sync.pull_for(database.settings, [exchange])
            yield record, exchange

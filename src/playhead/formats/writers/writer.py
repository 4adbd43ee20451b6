"""The interface of a format that can be exported."""

from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, Protocol

from playhead.db import bulk
from playhead.db.exchanges import Damaged
from playhead.exchange import Exchange
from playhead.record import Record
from playhead.store import file_sync
from playhead.store.store import Store

DAMAGED = "its stored bytes are damaged"


class Output(Protocol):
    """Where an export goes. Nothing is in place until all of it is written."""

    def open(self) -> BinaryIO:
        """The file that was named. It is closed afterwards."""

    def add_to_part(self, number: int, data: bytes) -> None:
        """Append to a further file beside it. Those are numbered from 2."""

    def leave_out(self, record: Record, reason: str) -> None:
        """Count a record that this format cannot hold. The reason reads like "only its metadata was kept"."""


class Writer(Protocol):
    """A module with these three names."""

    NAME: str
    SUFFIX: str

    def write(self, records: Iterator[Record], store: Store, output: Output) -> None:
        """Write the records as they come. They are summaries, oldest first, with their tags and scores."""


def with_exchanges(records: Iterator[Record], store: Store, output: Output) -> Iterator[tuple[Record, Exchange]]:
    """Each record with its exchange, far sooner than from `Store.exchange`. A damaged one costs no other."""
    while lot := list(islice(records, bulk.MAX_COUNT)):
        yield from _load_exchanges(lot, store, output)


def _load_exchanges(records: list[Record], store: Store, output: Output) -> Iterator[tuple[Record, Exchange]]:
    with store.database.reading() as connection:
        lot = bulk.load(connection, [record.id for record in records])
    if lot is None:
        half = len(records) // 2
        yield from _load_exchanges(records[:half], store, output)
        yield from _load_exchanges(records[half:], store, output)
        return
    for record in records:
        try:
            exchange = lot.exchange(record.id)
        except KeyError:
            output.leave_out(record, "it was erased during the export")
        except Damaged:
            output.leave_out(record, DAMAGED)
        else:
            file_sync.pull_for(store.settings, [exchange])
            yield record, exchange

"""The interface of a format that can be exported."""

from collections.abc import Iterator
from typing import BinaryIO, Protocol

import msgspec

from playhead.db.exchanges import Damaged
from playhead.errors import PlayheadError, option
from playhead.exchange import Exchange
from playhead.record import Record
from playhead.store.loading import load_exchanges
from playhead.store.store import Store

DAMAGED = "its stored bytes are damaged"


class LeftOut(msgspec.Struct, kw_only=True):
    """The records that were not written for one reason, and the id of the first."""

    reason: str
    records: int
    example: str


class Output:
    """Where an export goes. This class serves standard output, a pipe or a device, which take bytes as they come."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name, self.file = name, file
        self.left_out: dict[str, LeftOut] = {}

    def leave_out(self, record: Record, reason: str) -> None:
        """Count a record that this format cannot hold. The reason reads like "only its metadata was kept"."""
        self.left_out.setdefault(reason, LeftOut(reason=reason, records=0, example=record.id)).records += 1

    def add_to_part(self, number: int, data: bytes) -> None:
        """Append to a further file beside the first. Those are numbered from 2."""
        raise PlayheadError(
            f"These records need several files. Give a file's name with {option('to')}, or narrow the filter."
        )

    def finish(self) -> tuple[str, ...]:
        """Complete the export, and return the names of its files."""
        self.file.flush()
        return (self.name,)


class Writer(Protocol):
    """A module with these three names."""

    NAME: str
    SUFFIX: str

    def write(self, records: Iterator[Record], store: Store, output: Output) -> None:
        """Write the records as they come. They are summaries, oldest first, with their tags and scores."""


def with_exchanges(records: Iterator[Record], store: Store, output: Output) -> Iterator[tuple[Record, Exchange]]:
    """Yield each record with its exchange, loading many at a time. One that is damaged is left out."""
    for record, exchange in load_exchanges(store.database, records):
        if isinstance(exchange, Exchange):
            yield record, exchange
        else:
            output.leave_out(record, DAMAGED if isinstance(exchange, Damaged) else "it was erased during the export")

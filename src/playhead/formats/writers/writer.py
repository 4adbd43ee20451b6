"""What every format that can be exported has."""

from collections.abc import Iterator
from typing import BinaryIO, Protocol

from playhead.ingest.store import Store
from playhead.record import Record


class Output(Protocol):
    """Where an export goes. Nothing is in place until all of it is written."""

    def open(self, part: str = "") -> BinaryIO:
        """The file that was named or, for a `part` such as "2", another beside it. It is closed afterwards."""

    def leave_out(self, record: Record, reason: str) -> None:
        """Count a record that this format cannot hold. The reason reads like "only its metadata was kept"."""


class Writer(Protocol):
    """A module with these three names."""

    NAME: str
    SUFFIX: str

    def write(self, records: Iterator[Record], store: Store, output: Output) -> None:
        """Write the records as they come. They are summaries, oldest first, with their tags and scores."""

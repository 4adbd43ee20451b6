"""Taking records out of the store."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec

from playhead.errors import PlayheadError
from playhead.filters import Filter, parse_filter
from playhead.formats.destination import FileOutput, StreamOutput, destination
from playhead.formats.writers import batch, session, writer_for, writer_named
from playhead.ingest.store import Store, store_or_default
from playhead.progress import Progress
from playhead.record import Record
from playhead.text import counted


class LeftOut(msgspec.Struct, kw_only=True):
    """The records that were not written for one reason, and the id of the first."""

    reason: str
    records: int
    example: str


class Exported(msgspec.Struct, frozen=True, kw_only=True):
    """What an export wrote."""

    format: str
    records: int
    files: tuple[str, ...]
    left_out: tuple[LeftOut, ...] = ()
    hidden: int = 0
    """The replays and Playhead's own calls that match the filter, but that it did not ask for."""
    removed: tuple[str, ...] = ()
    """The parts of an earlier batch export to the same name, for which this one had no use."""


def export(
    filter: str | Sequence[str] | Filter = "",
    *,
    to: str | os.PathLike[str],
    format: str | None = None,
    store: Store | None = None,
    progress: Progress | None = None,
) -> Exported:
    """Write the records that match, oldest first, to a file, or to standard output if `to` is `-`.

    `format` is jsonl, zip, har, batch or csv; by default, what the file's suffix says. `progress` gets the records
    done and in all. A file that is there already is replaced only once the export has succeeded.
    With no filter, records of every kind are written, except to a batch or a session's zip.
    """
    name = os.fspath(to)
    with store_or_default(store) as opened, destination(name) as place:
        _check_outside_store(name, opened)
        writer = writer_named(format or "jsonl") if format or name == "-" else writer_for(Path(name).name)
        chosen = parse_filter(filter)
        if not chosen.terms and writer.NAME not in (batch.NAME, session.NAME):
            chosen = parse_filter("id:*")
        records = opened.oldest_first(chosen, progress=progress)
        if (first := next(records, None)) is None:
            raise PlayheadError(_why_none(opened))
        output = _CountingOutput(place)
        writer.write(output.counting(chain([first], records)), opened, output)
        left_out = tuple(output.left_out.values())
        written = output.taken - sum(each.records for each in left_out)
        if not written:
            reasons = "; ".join(f"{counted(each.records, 'record')} because {each.reason}" for each in left_out)
            raise PlayheadError(f"Nothing was exported. Left out: {reasons}. Try another filter, or --format jsonl.")
        hidden = 0 if chosen.includes_hidden else opened.count(Filter(chosen.terms + parse_filter("not:is:call").terms))
        removed = place.remove_old_parts(batch.is_part) if writer.NAME == batch.NAME else ()
        files = place.finish()
        return Exported(
            format=writer.NAME, records=written, files=files, left_out=left_out, hidden=hidden, removed=removed
        )


class _CountingOutput:
    """The `Output` that a writer gets."""

    def __init__(self, place: StreamOutput | FileOutput) -> None:
        self._place = place
        self.taken = 0
        self.left_out: dict[str, LeftOut] = {}

    def open(self) -> BinaryIO:
        return self._place.file

    def add_to_part(self, number: int, data: bytes) -> None:
        self._place.add_to_part(number, data)

    def leave_out(self, record: Record, reason: str) -> None:
        self.left_out.setdefault(reason, LeftOut(reason=reason, records=0, example=record.id)).records += 1

    def counting(self, records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            self.taken += 1
            yield record


def _check_outside_store(name: str, store: Store) -> None:
    folder = store.settings.store_path
    if Path(os.path.realpath(name)).is_relative_to(folder.resolve()) and Path(name).exists():
        raise PlayheadError(f"{name} belongs to the store. Give a place outside {folder} with --to.")


def _why_none(store: Store) -> str:
    if calls := store.count():
        return f"No record matches, so nothing was exported. The store holds {counted(calls, 'call')}; try fewer terms."
    return (
        f"No calls are recorded in {store.settings.store_path} yet, so nothing was exported."
        " Record some with `playhead run -- COMMAND`."
    )

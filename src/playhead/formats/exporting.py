"""Export records from the store to a file or a stream."""

import os
import re
import sys
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

import msgspec

from playhead.errors import PlayheadError, option
from playhead.files import PendingFile, is_stream, remove_abandoned, writing_whole
from playhead.filters import Filter, parse_filter
from playhead.formats.writers import batch, find_writer, get_writer, session_zip
from playhead.formats.writers.writer import LeftOut, Output
from playhead.progress import Progress
from playhead.store.store import Store, store_or_default
from playhead.text import counted


class FileOutput(Output):
    """The file that was named, and the numbered parts beside it. None is in place until all are written."""

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path, self._cleanup = path, cleanup
        self._first = cleanup.enter_context(closing(PendingFile(path)))
        super().__init__(str(path), self._first.file)
        self._extents: dict[int, array[int]] = defaultdict(lambda: array("q"))
        """For each later part, the start and the size of each of its pieces in `_rest`."""

    @cached_property
    def _rest(self) -> BinaryIO:
        """The one file that holds all later parts, since they may be more than a process can keep open."""
        return self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._path.parent))

    def add_to_part(self, number: int, data: bytes) -> None:
        self._extents[number].extend((self._rest.tell(), len(data)))
        self._rest.write(data)

    def remove_old_parts(self) -> tuple[str, ...]:
        """Remove an earlier export's parts that this one does not replace. Files that are no batch are kept."""
        needed = set(map(self._locate_part, self._extents))
        if taken := sorted(place for place in needed if os.path.lexists(place) and not batch.is_part(place)):
            raise PlayheadError(
                f"This export needs the name {taken[0]}, and that is not a part of an earlier one."
                f" Move it, or give another name with {option('to')}."
            )
        numbered = re.compile(rf"{re.escape(self._path.stem)}-([2-9]|[1-9][0-9]+){re.escape(self._path.suffix)}")
        others = [file for file in self._path.parent.iterdir() if numbered.fullmatch(file.name) and file not in needed]
        stale = sorted(filter(batch.is_part, others))
        for file in stale:
            file.unlink()
        return tuple(map(str, stale))

    def finish(self) -> tuple[str, ...]:
        for number, extents in self._extents.items():
            with writing_whole(self._locate_part(number)) as part:
                for start, size in zip(extents[::2], extents[1::2], strict=True):
                    self._rest.seek(start)
                    part.write(self._rest.read(size))
        self._first.publish()
        remove_abandoned(self._path.parent)
        return self.name, *[str(self._locate_part(number)) for number in self._extents]

    def _locate_part(self, number: int) -> Path:
        return self._path.with_stem(f"{self._path.stem}-{number}")


@contextmanager
def open_destination(to: str) -> Iterator[Output]:
    """Open the place that `to` names. `-` is standard output. A file is untouched until `finish` is called."""
    path = Path(to)
    try:
        if to == "-":
            sys.stdout.flush()
            yield Output(to, sys.stdout.buffer)
        elif to.endswith(("/", os.sep)) or path.is_dir():
            raise PlayheadError(f"{to or '.'} is a folder. Name a file, such as {Path(to, 'calls.jsonl')}.")
        elif is_stream(path):
            with path.open("wb") as file:
                yield Output(to, file)
        else:
            with ExitStack() as cleanup:
                yield FileOutput(path, cleanup)
    except BrokenPipeError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise PlayheadError(
            f"There is no folder {path.parent}. Make it, or give another place with {option('to')}."
        ) from None
    except OSError as error:
        raise PlayheadError(
            f"Cannot write {to}: {error.strerror or error}."
            f" Check its permissions and the disk's free space, or give another place with {option('to')}."
        ) from None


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
    with store_or_default(store) as opened, open_destination(name) as output:
        _check_outside_store(name, opened)
        writer = get_writer(format or "jsonl") if format or name == "-" else find_writer(Path(name).name)
        chosen = parse_filter(filter)
        if not chosen.terms and writer.NAME not in (batch.NAME, session_zip.NAME):
            chosen = parse_filter("id:*")
        records = opened.oldest_first(chosen, progress=progress)
        if (first := next(records, None)) is None:
            raise PlayheadError(_explain_no_match(opened))
        taken = count()
        writer.write((record for record, _ in zip(chain([first], records), taken, strict=False)), opened, output)
        left_out = tuple(output.left_out.values())
        written = next(taken) - sum(each.records for each in left_out)
        if not written:
            reasons = "; ".join(f"{counted(each.records, 'record')} because {each.reason}" for each in left_out)
            raise PlayheadError(
                f"Nothing was exported. Left out: {reasons}. Try another filter, or {option('format', 'jsonl')}."
            )
        hidden = 0 if chosen.includes_hidden else opened.count(Filter(chosen.terms + parse_filter("not:is:call").terms))
        removed = output.remove_old_parts() if isinstance(output, FileOutput) and writer.NAME == batch.NAME else ()
        files = output.finish()
        return Exported(
            format=writer.NAME, records=written, files=files, left_out=left_out, hidden=hidden, removed=removed
        )


def _check_outside_store(name: str, store: Store) -> None:
    folder = store.settings.store_path
    if Path(os.path.realpath(name)).is_relative_to(folder.resolve()) and Path(name).exists():
        raise PlayheadError(f"{name} belongs to the store. Give a place outside {folder} with {option('to')}.")


def _explain_no_match(store: Store) -> str:
    if calls := store.count():
        return f"No record matches, so nothing was exported. The store holds {counted(calls, 'call')}; try fewer terms."
    return (
        f"No calls are recorded in {store.settings.store_path} yet, so nothing was exported."
        " Record some with `playhead run -- COMMAND`."
    )

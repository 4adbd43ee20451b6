"""The files that an export writes. None has a name until all is written."""

import os
import re
import sys
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from playhead.errors import PlayheadError
from playhead.files import PendingFile, is_stream, remove_abandoned, writing_whole


class StreamOutput:
    """Standard output, a pipe or a device, which takes the bytes as they come."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self._name, self.file = name, file

    def add_to_part(self, number: int, data: bytes) -> None:
        raise PlayheadError("These records need several files. Give a file's name with --to, or narrow the filter.")

    def remove_old_parts(self, is_part: Callable[[Path], bool]) -> tuple[str, ...]:
        return ()

    def finish(self) -> tuple[str, ...]:
        self.file.flush()
        return (self._name,)


class FileOutput:
    """The file that was named, and the numbered parts that go beside it."""

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path, self._cleanup = path, cleanup
        self._first = cleanup.enter_context(closing(PendingFile(path)))
        self.file = self._first.file
        self._extents: dict[int, array[int]] = defaultdict(lambda: array("q"))
        """For each later part, the start and the size of each of its pieces in `_rest`."""

    @cached_property
    def _rest(self) -> BinaryIO:
        """One file holds all the later parts, since there may be more of them than a process can keep open."""
        return self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._path.parent))

    def add_to_part(self, number: int, data: bytes) -> None:
        self._extents[number].extend((self._rest.tell(), len(data)))
        self._rest.write(data)

    def remove_old_parts(self, is_part: Callable[[Path], bool]) -> tuple[str, ...]:
        """Remove an earlier export's parts that this one does not replace. A file that fails `is_part` is kept."""
        needed = set(map(self._place, self._extents))
        if taken := sorted(place for place in needed if os.path.lexists(place) and not is_part(place)):
            raise PlayheadError(
                f"This export needs the name {taken[0]}, and that is not a part of an earlier one."
                " Move it, or give another name with --to."
            )
        numbered = re.compile(rf"{re.escape(self._path.stem)}-([2-9]|[1-9][0-9]+){re.escape(self._path.suffix)}")
        others = [file for file in self._path.parent.iterdir() if numbered.fullmatch(file.name) and file not in needed]
        stale = sorted(filter(is_part, others))
        for file in stale:
            file.unlink()
        return tuple(map(str, stale))

    def finish(self) -> tuple[str, ...]:
        for number, extents in self._extents.items():
            with writing_whole(self._place(number)) as part:
                for start, size in zip(extents[::2], extents[1::2], strict=True):
                    self._rest.seek(start)
                    part.write(self._rest.read(size))
        self._first.publish()
        remove_abandoned(self._path.parent)
        return str(self._path), *[str(self._place(number)) for number in self._extents]

    def _place(self, number: int) -> Path:
        return self._path.with_stem(f"{self._path.stem}-{number}")


@contextmanager
def destination(to: str) -> Iterator[StreamOutput | FileOutput]:
    """The place that `to` names, where `-` is standard output. A file is untouched unless `finish` is called."""
    path = Path(to)
    try:
        if to == "-":
            sys.stdout.flush()
            yield StreamOutput(to, sys.stdout.buffer)
        elif to.endswith(("/", os.sep)) or path.is_dir():
            raise PlayheadError(f"{to or '.'} is a folder. Name a file, such as {Path(to, 'calls.jsonl')}.")
        elif is_stream(path):
            with path.open("wb") as file:
                yield StreamOutput(to, file)
        else:
            with ExitStack() as cleanup:
                yield FileOutput(path, cleanup)
    except BrokenPipeError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise PlayheadError(f"There is no folder {path.parent}. Make it, or give another place with --to.") from None
    except OSError as error:
        raise PlayheadError(
            f"Cannot write {to}: {error.strerror or error}."
            " Check its permissions and the disk's free space, or give another place with --to."
        ) from None

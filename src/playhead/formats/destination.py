"""The files that an export writes. They are drafts until all is written, and then take their places."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from playhead.errors import PlayheadError


class Stream:
    """Standard output, a pipe or a device, which takes the bytes as they come."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self._name, self._file = name, file

    def open(self, part: str = "") -> BinaryIO:
        if part:
            raise PlayheadError("These records need several files. Give a file's name with --to, or narrow the filter.")
        return self._file

    def finish(self) -> tuple[str, ...]:
        self._file.flush()
        return (self._name,)


class Drafts:
    """Files in a scratch folder beside their place, so that moving them is one step."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self._path, self._scratch = path, scratch
        self._files: dict[str, BinaryIO] = {}

    def open(self, part: str = "") -> BinaryIO:
        if part not in self._files or self._files[part].closed:
            self._draft(part).touch(mode=0o600)
            # Not append mode, since a zip goes back to write each member's header.
            self._files[part] = self._draft(part).open("r+b")
            self._files[part].seek(0, os.SEEK_END)
        return self._files[part]

    def finish(self) -> tuple[str, ...]:
        places = {part: self._place(part) for part in self._files}
        for part, place in places.items():
            _check_not_folder(str(place))
            with self.open(part) as file:
                file.flush()
                os.fsync(file.fileno())
        for part, place in places.items():
            self._draft(part).replace(place)
        return tuple(map(str, places.values()))

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _draft(self, part: str) -> Path:
        return self._scratch / f"draft{part}"

    def _place(self, part: str) -> Path:
        return self._path.with_stem(f"{self._path.stem}-{part}") if part else self._path


@contextmanager
def destination(to: str) -> Iterator[Stream | Drafts]:
    """The place that `to` names, where `-` is standard output. A file is untouched unless `finish` is called."""
    path = Path(to)
    try:
        _check_not_folder(to)
        if to == "-":
            sys.stdout.flush()
            yield Stream(to, sys.stdout.buffer)
        elif path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield Stream(to, file)
        else:
            path = Path(os.path.realpath(path)) if path.is_symlink() else path
            with (
                tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as scratch,
                closing(Drafts(path, Path(scratch))) as drafts,
            ):
                yield drafts
    except BrokenPipeError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise PlayheadError(f"There is no folder {path.parent}. Make it, or give another place with --to.") from None
    except OSError as error:
        raise PlayheadError(
            f"Cannot write {to}: {error.strerror or error}."
            " Check its permissions and the disk's free space, or give another place with --to."
        ) from None


def _check_not_folder(name: str) -> None:
    if name != "-" and (name.endswith(("/", os.sep)) or Path(name).is_dir()):
        raise PlayheadError(f"{name or '.'} is a folder. Name a file, such as {Path(name, 'calls.jsonl')}.")

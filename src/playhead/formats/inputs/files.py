"""List the files at a path: the file itself, or those in a folder."""

import io
import lzma
import os
import posixpath
import sys
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import zstandard

from playhead.formats.entries import Skipped, Unreadable
from playhead.formats.inputs.limits import read_whole

FILE_FAULTS = (
    *(OSError, EOFError, UnicodeError, Unreadable, NotImplementedError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstandard.ZstdError),
)

_CLUTTER = ("__MACOSX", "__pycache__", "node_modules")


@dataclass(frozen=True)
class InputFile:
    """A file to import. `find` gives another file of its folder by a plain relative path, or None.

    `is_named` is false for a file that only lies in a folder or an archive that was named.
    """

    name: str
    open: Callable[[], Any]
    size: int = 0
    folder_name: str = ""
    modified_us: int = 0
    find: Callable[[str], "InputFile | None"] = lambda _: None
    is_named: bool = False

    @classmethod
    def of_bytes(cls, name: str, data: bytes) -> "InputFile":
        return cls(name, partial(io.BytesIO, data), len(data), modified_us=time.time_ns() // 1000)

    def read(self) -> bytes:
        try:
            with self.open() as stream:
                return bytes(read_whole(stream))
        except FILE_FAULTS as error:
            raise Unreadable(explain_error(error)) from None

    def beside(self, relative: str) -> "InputFile":
        """A file in or below this one's folder."""
        path = posixpath.normpath(relative.replace("\\", "/"))
        if path.startswith("/") or ":" in path or path.partition("/")[0] == "..":
            raise Unreadable("it names a file outside its folder")
        if (found := self.find(path)) is None:
            raise Unreadable("it names a file that is missing")
        return found


def explain_error(error: Exception) -> str:
    if isinstance(error, Unreadable):
        return str(error)
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text. Save it as UTF-8"
    if isinstance(error, OSError) and error.strerror:
        return f"it cannot be read: {error.strerror}"
    return "it is damaged, cut short, or packed in a way that Playhead cannot undo. Unpack it, and import its files"


def open_standard_input() -> InputFile:
    now_us = time.time_ns() // 1000
    return InputFile("standard input", lambda: nullcontext(sys.stdin.buffer), modified_us=now_us, is_named=True)


def list_files(path: Path) -> Iterator[InputFile | Skipped]:
    """The file itself, or the plain files in and below a folder, in order of name."""
    if not path.is_dir():
        yield replace(_describe_file(path), is_named=True)
        return
    closed: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=closed.append):
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        paths = [Path(folder, name) for name in sorted(names) if not is_clutter(name)]
        yield from map(_describe_file, filter(os.path.isfile, paths))
    yield from [Skipped(error.filename, None, explain_error(error)) for error in closed]


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _describe_file(path: Path) -> InputFile:
    folder, status = path.absolute().parent.resolve(), path.stat()

    def find(relative: str) -> InputFile | None:
        with suppress(OSError, ValueError, RuntimeError):
            if not (found := (folder / relative).resolve()).is_relative_to(folder):
                raise Unreadable("it names a link to a file outside its folder")
            if found.is_file():
                return _describe_file(found)
        return None

    return InputFile(str(path), partial(path.open, "rb"), status.st_size, folder.name, status.st_mtime_ns // 1000, find)

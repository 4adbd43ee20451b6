"""Reading text files, writing a file whole or not at all, and saying why either failed."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from playhead.errors import PlayheadError

_STAGED = ".playhead-{}.draft"
_ABANDONED_AFTER_S = 600
_ADVICE: dict[int | None, str] = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT], "Free some space."),
    **dict.fromkeys([errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG], "Check the path."),
}

MakeError = Callable[[str], Exception]
"""An exception class, or a function that makes an exception from its message."""


@contextlib.contextmanager
def report_os_errors(verb: Literal["read", "write"], path: object, error: MakeError = PlayheadError) -> Iterator[None]:
    """Turn an OSError in the block into an `error` that names the file, the cause and the next step."""
    try:
        yield
    except OSError as cause:
        raise error(describe_os_error(verb, path, cause)) from None


def describe_os_error(verb: Literal["read", "write"], path: object, cause: OSError) -> str:
    """The message of `report_os_errors`, for a `try` that handles other errors too."""
    advice = _ADVICE.get(cause.errno, "Check its permissions, and those of its folder.")
    return f"Cannot {verb} {path}: {cause.strerror or cause}. {advice}"


def read_text(path: Path, error: MakeError = PlayheadError) -> str:
    """The text of a file in UTF-8 or UTF-16, with every line end as a line feed."""
    with report_os_errors("read", path, error):
        return decode_text(path.read_bytes(), path, error).replace("\r\n", "\n").replace("\r", "\n")


def decode_text(data: bytes, path: Path, error: MakeError = PlayheadError) -> str:
    """The text in the bytes of the file at `path`, without any byte order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise error(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def save_file(path: Path, data: bytes, error: MakeError = PlayheadError, *, private: bool = True) -> None:
    """Write a file whole or not at all, making its folder if need be."""
    with report_os_errors("write", path, error):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, data, private=private)


class PendingFile:
    """A file that has no name until it is published, so the system frees it however the process ends.

    A `private` one is for its owner alone, and is flushed to disk. Any other keeps the mode of the file that it
    replaces. The methods raise OSError.
    """

    def __init__(self, path: Path, *, private: bool = True) -> None:
        self._path = Path(os.path.realpath(path)) if path.is_symlink() else path
        self._private, self._mode = private, 0o600 if private else 0o666
        self.file = self._open_unnamed()

    def publish(self) -> None:
        """Put the file in place, in one step, over any that is there."""
        staged = self._path.parent / _STAGED.format(os.urandom(8).hex())
        try:
            self._flush(self.file)
            try:
                # Naming a descriptor makes Python call linkat, which alone follows the link in /proc.
                os.link(f"/proc/self/fd/{self.file.fileno()}", staged, src_dir_fd=self.file.fileno())
            except (OSError, NotImplementedError):
                self._copy_to(staged)
            if not self._private and self._path.is_file():
                shutil.copymode(self._path, staged)
            staged.replace(self._path)
        except BaseException:
            staged.unlink(missing_ok=True)
            raise

    def close(self) -> None:
        self.file.close()

    def _open_unnamed(self) -> BinaryIO:
        # Only Linux can give such a file a name later, and not on every file system.
        if unnamed := getattr(os, "O_TMPFILE", 0):
            with contextlib.suppress(OSError):
                return os.fdopen(os.open(self._path.parent, unnamed | os.O_RDWR, self._mode), "r+b")
        return tempfile.TemporaryFile(dir=self._path.parent)

    def _copy_to(self, staged: Path) -> None:
        staged.touch(mode=self._mode, exist_ok=False)
        self.file.seek(0)
        with staged.open("wb") as copy:
            shutil.copyfileobj(self.file, copy)
            self._flush(copy)

    def _flush(self, file: BinaryIO) -> None:
        file.flush()
        # A file in the user's repository can be made again, and there may be thousands.
        if self._private:
            os.fsync(file.fileno())


@contextlib.contextmanager
def writing_whole(path: Path, *, private: bool = True) -> Iterator[BinaryIO]:
    """A file that takes its place when the block ends without an error. A pipe or a device is written directly."""
    if is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    with contextlib.closing(PendingFile(path, private=private)) as pending:
        yield pending.file
        pending.publish()


def write_whole(path: Path, data: bytes, *, private: bool = True) -> None:
    """Write a file atomically, or raise OSError. A `private` one is for its owner alone, and is flushed to disk."""
    with writing_whole(path, private=private) as file:
        file.write(data)


def is_stream(path: Path) -> bool:
    """Whether a path is a pipe or a device."""
    return path.exists() and not (path.is_file() or path.is_dir())


def remove_abandoned(folder: Path) -> None:
    """Remove the temporary files of processes that were killed while they published a file in this folder."""
    for staged in folder.glob(_STAGED.format("[0-9a-f]" * 16)):
        with contextlib.suppress(OSError):
            if staged.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                staged.unlink()

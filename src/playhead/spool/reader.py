"""Reading segments, which writers may still be adding to and other readers may remove at any moment."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import filelock
import msgspec

from playhead.exchange import Exchange
from playhead.spool import frames
from playhead.spool.manifests import get_manifest_path, list_known_segments
from playhead.spool.writer import SpoolWriter

_BLOCK = 1 << 16
_DAMAGED = "damaged"


class Damage(msgspec.Struct, frozen=True):
    """Bytes of a segment that hold no readable record. `kept_at` is their copy, unless none could be written."""

    segment: str
    offset: int
    size: int
    reason: str
    kept_at: Path | None


class Segment(msgspec.Struct, frozen=True):
    """One file of the spool, and its size when it was listed."""

    path: Path
    size: int

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def started(self) -> float:
        """When its writer made it, in seconds since the epoch. Zero for a file that someone has renamed."""
        nanoseconds = self.name.partition("-")[0]
        return int(nanoseconds) / 1e9 if nanoseconds.isdecimal() else 0

    def is_sealed(self) -> bool:
        """Whether its writer has finished or died. A sealed segment never changes again."""
        # The manifest's lock still holds if the spool's folder has been emptied.
        return not (is_locked(frames.get_lock_path(self.path)) or is_locked(get_manifest_path(self.path)))

    def ask_to_seal(self) -> None:
        """Have its writer seal it within a second, however busy it is."""
        frames.get_seal_request_path(self.path).touch(mode=0o600)

    def stop_asking(self) -> None:
        frames.get_seal_request_path(self.path).unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete a sealed segment. On Windows one that another reader has open stays, to be removed later."""
        with contextlib.suppress(PermissionError):
            get_manifest_path(self.path).unlink(missing_ok=True)
            frames.get_lock_path(self.path).unlink(missing_ok=True)
            self.path.unlink(missing_ok=True)

    def read(self, start: int, stop: int) -> Iterator[tuple[Exchange | Damage, int]]:
        """The frames that start from `start` and before `stop`, each with the offset that follows it."""
        # Asked first: a writer that seals later may have finished the frame that looked torn.
        sealed = self.is_sealed()
        try:
            file = self.path.open("rb", buffering=_BLOCK)
        except FileNotFoundError:
            return
        with file:
            size, seed, offset = os.fstat(file.fileno()).st_size, frames.compute_seed(self.path), start
            while offset < min(stop, size):
                file.seek(offset)
                header = frames.read_header(file.read(frames.HEADER_SIZE), seed)
                end = offset + frames.HEADER_SIZE + (header.length if header else 0)
                item: Exchange | Damage | None = None
                if end > size and not sealed:
                    return
                if header and end <= size:
                    item = frames.decode(header, file.read(header.length))
                if item is None:
                    reason = "its writing was cut short" if end > size else "its bytes are damaged"
                    end = _find_next_header(file, offset + 1, size, seed)
                    if end == size and not sealed:
                        return  # The last few bytes may be the start of a good frame.
                    item = Damage(self.name, offset, end - offset, reason, self._set_aside(file, offset, end))
                yield item, end
                offset = end

    def _set_aside(self, file: BinaryIO, start: int, end: int) -> Path | None:
        copy = self.path.parent.with_name(_DAMAGED) / f"{self.path.stem}-{start}.bin"
        try:
            copy.parent.mkdir(mode=0o700, exist_ok=True)
            with open(copy, "wb", opener=frames.open_private) as kept:
                file.seek(start)
                kept.writelines(file.read(min(_BLOCK, end - at)) for at in range(start, end, _BLOCK))
        except OSError:
            return None
        return copy


def segments(folder: Path) -> list[Segment]:
    """The segments in a spool folder, oldest first."""
    found = []
    with contextlib.suppress(FileNotFoundError):
        for path in sorted(folder.iterdir()):
            if path.suffix == frames.SUFFIX:
                with contextlib.suppress(FileNotFoundError):
                    found.append(Segment(path, path.stat().st_size))
    return found


def deleted_segments(folder: Path) -> list[Segment]:
    """The segments that someone other than Playhead has deleted."""
    gone = (path for path in list_known_segments(folder) if not path.exists())
    return [Segment(path, 0) for path in gone if get_manifest_path(path).exists()]


def damaged_copies(folder: Path) -> list[Path]:
    """The bytes that readers of a spool folder have set aside."""
    return [path for path in folder.with_name(_DAMAGED).glob("*") if path.suffix in (".bin", frames.SUFFIX)]


def set_aside(folder: Path, exchanges: Iterable[Exchange]) -> Path:
    """Keep exchanges of a spool folder in a segment that can be moved back, and return the folder that it is in."""
    with contextlib.closing(SpoolWriter(kept := folder.with_name(_DAMAGED), manifests=False)) as writer:
        for exchange in exchanges:
            writer.append(exchange)
    return kept


def is_locked(path: Path) -> bool:
    """Whether a living process holds this lock file."""
    try:
        # NFS locks only a file that is open for writing, which one in a read-only store cannot be.
        with path.open("r+b" if os.access(path, os.W_OK) else "rb") as lock:
            return not filelock.lock_descriptor(lock.fileno(), blocking=False)
    except FileNotFoundError:
        return False
    except PermissionError:  # Windows, while the writer is deleting the lock.
        return True


def _find_next_header(file: BinaryIO, start: int, size: int, seed: int) -> int:
    """The offset of the first good header from `start` on, or `size`."""
    for base in range(start, size, _BLOCK):
        file.seek(base)
        block = file.read(min(_BLOCK + frames.HEADER_SIZE, size - base))
        at = -1
        while (at := block.find(frames.MAGIC, at + 1)) >= 0:
            if frames.read_header(block[at : at + frames.HEADER_SIZE], seed):
                return base + at
    return size

"""Appending to the spool. The caller's path only writes; all waiting for the disk happens on another thread."""

import contextlib
import logging
import os
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import BinaryIO

import filelock

from playhead.exchange import Exchange
from playhead.spool import frames
from playhead.spool.manifests import get_manifest_path

SEGMENT_BYTES = 16 << 20
IDLE_S = 2.0
SYNC_S = 0.5
"""How often writes are flushed, and so the most that a power cut can lose. A killed process loses nothing."""

log = logging.getLogger(__name__)


class SpoolWriter:
    """Appends to segments of its own, which it makes when needed and seals when large, idle or asked. Thread-safe."""

    def __init__(self, folder: Path, *, manifests: bool = True) -> None:
        self._folder, self._manifests = folder, manifests
        self._changed = threading.Condition()
        self._current: _OpenSegment | None = None
        self._retired: list[_OpenSegment] = []
        self._syncer: threading.Thread | None = None

    def append(self, exchange: Exchange) -> None:
        """Once this returns, readers see the exchange and it outlives the process. Raises `OSError` otherwise."""
        frame = frames.encode(exchange)
        with self._changed:
            if self._current and not self._current.has_room():
                self._retire()
            if self._current is None:
                self._current = _OpenSegment(self._folder, with_manifest=self._manifests)
            if self._syncer is None:
                self._syncer = threading.Thread(target=self._keep_synced, name="playhead-spool", daemon=True)
                self._syncer.start()
            self._current.write(frame, exchange.id)

    def close(self) -> None:
        """Put everything on the disk and seal it."""
        with self._changed:
            self._retire()
            syncer = self._syncer
        if syncer:
            syncer.join()

    def _retire(self) -> None:
        if self._current:
            self._retired.append(self._current)
            self._current = None
            self._changed.notify()

    def _keep_synced(self) -> None:
        """Runs while a segment is open. Only this thread closes files, so it may sync them without the lock."""
        while True:
            with self._changed:
                if not self._current and not self._retired:
                    self._syncer = None
                    return
                self._changed.wait_for(lambda: self._retired, SYNC_S)
                if self._current and self._current.is_due():
                    self._retire()
                current, retired, self._retired = self._current, self._retired, []
            for segment in retired:
                segment.seal()
            if current:
                current.sync()


class _OpenSegment:
    """A segment, its manifest, and the locks that tell readers it may still grow."""

    def __init__(self, folder: Path, *, with_manifest: bool) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = frames.make_segment_path(folder)
        self._seed = frames.compute_seed(self._path)
        self._size = self._synced = 0
        self._spoiled = False
        self._written_at = time.monotonic()
        self._lock = filelock.FileLock(frames.get_lock_path(self._path), mode=0o600, thread_local=False, blocking=False)
        try:
            self._lock.acquire()
            self._file = open(self._path, "x+b", buffering=0, opener=frames.open_private)  # noqa: SIM115
        except OSError:
            self._unlock()
            raise
        self._manifest = _open_manifest(self._path) if with_manifest else None

    def has_room(self) -> bool:
        """Whether more may be appended. Not to a file that was deleted or cut short, since readers would miss it."""
        status = os.fstat(self._file.fileno())
        return self._size < SEGMENT_BYTES and not self._spoiled and status.st_nlink > 0 and status.st_size == self._size

    def is_due(self) -> bool:
        """Whether it is idle or deleted, or someone has asked for it to be sealed."""
        # Unlike `Path.exists`, this never raises, which would end the thread that syncs.
        is_asked = os.path.lexists(frames.get_seal_request_path(self._path))
        is_deleted = not os.path.lexists(self._path)
        return time.monotonic() - self._written_at > IDLE_S or is_asked or is_deleted

    def write(self, frame: bytearray, id: str) -> None:
        frames.stamp(frame, self._seed)
        written = 0
        try:
            while written < len(frame):
                written += self._file.write(memoryview(frame)[written:])
        except OSError:
            if written:
                # A reader may have seen the part that was written, so nothing else may take its place.
                self._spoiled = True
                self._file.truncate(self._size)
            raise
        self._size += written
        self._written_at = time.monotonic()
        if self._manifest:
            with contextlib.suppress(OSError):  # The call itself is kept.
                self._manifest.write(f"{id} {self._size}\n".encode())

    def sync(self) -> None:
        before, self._synced = self._synced, self._size
        if before == self._synced:
            return
        try:
            os.fsync(self._file.fileno())
            if before == 0:
                sync_folder(self._path.parent)
        except OSError as error:
            log.warning("%s could not be flushed to disk, so a power cut may lose its records: %s", self._path, error)

    def seal(self) -> None:
        self.sync()
        if self._size and not os.path.lexists(self._path):
            self._restore()
        for file in filter(None, (self._file, self._manifest)):
            with contextlib.suppress(OSError):  # It repeats what `sync` has reported.
                file.close()
        self._unlock()

    def _restore(self) -> None:
        """Write a deleted segment again from its open file, under the same name, to which its frames are tied."""
        if not os.path.lexists(get_manifest_path(self._path)):
            # Whoever deletes a whole store does not want its records back.
            log.warning("The store at %s was deleted while in use, with its calls.", self._path.parent.parent)
            return
        draft = self._path.with_suffix(".restoring")
        try:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self._file.seek(0)
            with open(draft, "wb", opener=frames.open_private) as copy:
                shutil.copyfileobj(self._file, copy)
                copy.flush()
                os.fsync(copy.fileno())
            draft.replace(self._path)
            sync_folder(self._path.parent)
        except OSError as error:
            log.error("The spool file %s was deleted while in use, and cannot be restored: %s", self._path, error)
            with contextlib.suppress(OSError):
                draft.unlink()
        else:
            log.warning("The spool file %s was deleted while in use, and has been restored.", self._path)

    def _unlock(self) -> None:
        with contextlib.suppress(OSError):
            self._lock.release()
            frames.get_lock_path(self._path).unlink()


def _open_manifest(segment: Path) -> BinaryIO | None:
    """A new, locked manifest. None if it cannot be made, which is no reason to lose the calls themselves."""
    path = get_manifest_path(segment)
    with contextlib.suppress(OSError), contextlib.ExitStack() as unless_locked:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        file = unless_locked.enter_context(open(path, "xb", buffering=0, opener=frames.open_private))
        filelock.lock_descriptor(file.fileno())
        unless_locked.pop_all()
        return file
    return None


def sync_folder(folder: Path) -> None:
    """Make a new file's name durable. Windows cannot open a folder for this."""
    if sys.platform != "win32":
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

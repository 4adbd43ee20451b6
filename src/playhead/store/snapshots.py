"""The routes, prices and evaluators in force at a call, kept so that it is priced and scored as of its own time.

The gateway needs this before any database, so imports here stay light.
"""

import contextlib
import os
import re
from hashlib import sha256
from pathlib import Path

import msgspec

from playhead.evaluators import Definition, definitions_of
from playhead.files import write_whole
from playhead.pricing.book import PriceBook, book_of
from playhead.settings import Settings
from playhead.settings.schema import RouteSettings
from playhead.spool.writer import sync_folder

FORMAT = 1

_ID_LENGTH = 24
_ID = re.compile(f"[0-9a-f]{{{_ID_LENGTH}}}")
_IMPORTED = "-imported"
"""Ends the file name of a snapshot that came in an export, and so was never in these settings."""


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that decide a call's price and scores. It holds no secret.

    Fields may be added, with defaults; any other change needs a new `FORMAT`.
    """

    format: int = FORMAT
    routes: dict[str, RouteSettings]
    prices: PriceBook
    evaluators: tuple[Definition, ...]


def make_snapshot(settings: Settings) -> Snapshot:
    return Snapshot(routes=settings.routes, prices=book_of(settings), evaluators=definitions_of(settings))


class Snapshots:
    """A store's snapshots, each in a file named by the hash of its content."""

    def __init__(self, store_path: Path) -> None:
        self._folder = store_path / "snapshots"
        self._known: dict[str, Snapshot] = {}
        self._last_kept: tuple[Snapshot, str, Path] | None = None

    def keep(self, snapshot: Snapshot) -> str:
        """Write the snapshot's file durably, and return its id. The store's folder must exist. Raises OSError."""
        if (last := self._last_kept) and last[0] is snapshot and os.access(last[2], os.F_OK):
            return last[1]
        data = msgspec.json.encode(snapshot)
        id = compute_id(data)
        if self._read(id) is None:
            self._write(id, data)
        self._last_kept = snapshot, id, self._path(id)
        return id

    def keep_imported(self, data: bytes) -> None:
        """Keep the file of another store's snapshot. The store's folder must exist. Raises OSError."""
        if self.file(id := compute_id(data)) is None:
            self._write(id + _IMPORTED, data)

    def file(self, id: str) -> bytes | None:
        """The bytes of a snapshot's file. None if it is missing or does not match its id."""
        return self._read(id) or self._read(id, _IMPORTED)

    def own_ids(self) -> list[str]:
        """The ids of the snapshots that were made from this store's settings."""
        return [file.stem for file in self._folder.glob("*.json") if _ID.fullmatch(file.stem)]

    def may_run(self, id: str, definition: Definition, settings: Settings) -> bool:
        """Whether an evaluator may run. An imported function or judge runs only if the settings also name it."""
        return not definition.slow or self._read(id) is not None or definition in definitions_of(settings)

    def get(self, id: str) -> Snapshot | None:
        """Load a snapshot. None if it is missing, damaged, or from a newer release.

        Ask `may_run` before running one of its evaluators.
        """
        if id not in self._known and (data := self.file(id)) and (snapshot := decode_snapshot(data)):
            self._known[id] = snapshot
        return self._known.get(id)

    def _write(self, id: str, data: bytes) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_whole(self._path(id), data)
        sync_folder(self._folder)

    def _read(self, id: str, ending: str = "") -> bytes | None:
        with contextlib.suppress(OSError):
            if _ID.fullmatch(id) and compute_id(data := self._path(id + ending).read_bytes()) == id:
                return data
        return None

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.json"


def decode_snapshot(data: bytes) -> Snapshot | None:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return snapshot if (snapshot := msgspec.json.decode(data, type=Snapshot)).format == FORMAT else None
    return None


def compute_id(data: bytes) -> str:
    return sha256(data).hexdigest()[:_ID_LENGTH]

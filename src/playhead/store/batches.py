"""Batches: runs of a gateway's spool that wait in the object store until someone has indexed them.

A batch is deleted only once its calls are in the store, so one that is gone needs nothing more. For each that it
uploads, a machine keeps a receipt, an empty file, by which its reads find the calls that have left its spool.
"""

import contextlib
import logging
from collections.abc import Iterable, Sequence

import msgspec
from zstandard import ZstdCompressor, ZstdError

from playhead.db.blobs import MissingObject, Objects
from playhead.db.compression import decompress
from playhead.errors import PlayheadError
from playhead.exchange import Exchange
from playhead.settings import Settings
from playhead.store import file_sync
from playhead.store.indexer import Indexer
from playhead.store.isolation import Unstorable

log = logging.getLogger("playhead")

FORMAT = 1
_FOLDER = "batches"


class UnreadableBatch(PlayheadError):
    """A batch cannot be indexed, and waiting will not help as it would with a `StoreError`."""


class _Envelope(msgspec.Struct):
    """The outer shape of a batch. Every format keeps it, so that a newer batch is never taken for a damaged one."""

    format: int
    exchanges: msgspec.Raw


class Batches:
    """The batches of a fleet, by name. A fault of the database or the object store is raised as `StoreError`."""

    def __init__(self, settings: Settings) -> None:
        assert settings.store.blobs
        self._settings = settings
        self._objects = Objects(settings.store.blobs)
        self._receipts = settings.store_path / "uploaded"

    def upload(self, name: str, exchanges: Sequence[Exchange]) -> None:
        # First, so that whoever indexes the calls has the prices, prompts and evaluators that they name.
        file_sync.push(self._settings)
        self._objects.put(f"{_FOLDER}/{name}", _encode(exchanges))
        self._receipts.mkdir(mode=0o700, exist_ok=True)
        (self._receipts / name).touch()

    def waiting(self) -> set[str]:
        return {key.removeprefix(f"{_FOLDER}/") for key in self._objects.list(_FOLDER)}

    def index(self, name: str, indexer: Indexer) -> None:
        """Store a batch's calls, then delete it. One that is unreadable is kept."""
        key = f"{_FOLDER}/{name}"
        try:
            data = self._objects.get(key)
        except MissingObject:
            return
        exchanges = _decode(data, f"{self._objects.url}/{key}")
        file_sync.pull_for(self._settings, exchanges)
        try:
            indexer.store(exchanges)
        except Unstorable as error:
            raise UnreadableBatch(f"{error} Their batch {self._objects.url}/{key} is kept.") from None
        self._objects.delete(key)

    def index_each(self, names: Iterable[str], indexer: Indexer) -> list[str]:
        """Index the batches, oldest first. Log the unreadable ones, and return their names."""
        unreadable = []
        for name in sorted(names):
            try:
                self.index(name, indexer)
            except UnreadableBatch as error:
                log.warning("%s", error)
                unreadable.append(name)
        return unreadable

    def index_own(self, indexer: Indexer) -> None:
        """Index what this machine has uploaded and no worker has got to."""
        names = self.check_receipts()
        self.index_each(names, indexer)
        self._drop_receipts(names)

    def check_receipts(self) -> set[str]:
        """Drop the receipts of batches that are gone, and return the names of the rest."""
        names: set[str] = set()
        with contextlib.suppress(FileNotFoundError):
            names = {receipt.name for receipt in self._receipts.iterdir()}
        waiting = names and names & self.waiting()
        self._drop_receipts(names - waiting)
        return waiting

    def _drop_receipts(self, names: Iterable[str]) -> None:
        for name in names:
            (self._receipts / name).unlink(missing_ok=True)


def _encode(exchanges: Sequence[Exchange]) -> bytes:
    envelope = _Envelope(FORMAT, msgspec.Raw(msgspec.msgpack.encode(exchanges)))
    return ZstdCompressor(write_checksum=True).compress(msgspec.msgpack.encode(envelope))


def _decode(data: bytes, url: str) -> list[Exchange]:
    try:
        envelope = msgspec.msgpack.decode(decompress(data), type=_Envelope)
        if envelope.format > FORMAT:
            raise UnreadableBatch(f"The batch {url} is from a newer Playhead. It is kept; upgrade Playhead to read it.")
        return msgspec.msgpack.decode(envelope.exchanges, type=list[Exchange])
    except (ZstdError, msgspec.DecodeError):
        raise UnreadableBatch(f"The batch {url} is damaged. It is kept; restore it or delete it.") from None

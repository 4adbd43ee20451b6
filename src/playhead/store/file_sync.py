"""Keep the files beside the index in step with object storage, so that every machine of a fleet has them.

Without `blobs` in the settings, nothing here does anything.
"""

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from playhead.db.blobs import MissingObject, ObjectInfo, Objects
from playhead.errors import StoreError
from playhead.exchange import Exchange
from playhead.files import report_os_errors, write_whole
from playhead.settings import Settings
from playhead.store.folder import prepare

log = logging.getLogger("playhead")

UNCHANGING = ("snapshots", "prompts", "prices")
FOLDERS = (*UNCHANGING, "findings")

_ROOT = "files"
_REMOVED = ".removed"
"""Ends the key of an empty object that stands for a removed file, which no machine may bring back."""
_NAME = re.compile(rf"(?:{'|'.join(FOLDERS)})/[\w-]+\.json")
_REFRESH_S = 2
_SYNC_EVERY_S = 10


def push(settings: Settings) -> None:
    """Upload what records may refer to. It comes before they are indexed or announced. Raises `StoreError`."""
    if mirror := _get_sync(settings):
        mirror.push()


def pull(settings: Settings) -> None:
    """Fetch what other machines have added, drop what they removed, and upload what they lack. Raises `StoreError`."""
    if mirror := _get_sync(settings):
        prepare(settings)
        mirror.synchronise()


def pull_for(settings: Settings, exchanges: Iterable[Exchange]) -> None:
    """Fetch the snapshots and templates that these exchanges name. Raises `StoreError`."""
    if mirror := _get_sync(settings):
        named = {(exchange.snapshot, exchange.prompt and exchange.prompt.template_hash) for exchange in exchanges}
        if not named <= mirror.pulled_for:
            pull(settings)
            mirror.pulled_for |= named


def refresh(settings: Settings, *, at_once: bool = False) -> None:
    """Like `pull`, but at most every few seconds, and a fault is only logged as a warning."""
    if (mirror := _get_sync(settings)) and (at_once or time.monotonic() >= mirror.next_refresh):
        try:
            pull(settings)
            mirror.is_failing = False
        except StoreError as error:
            if not mirror.is_failing:
                log.warning("Findings, prompts and price lists are not being shared with other machines. %s", error)
            mirror.is_failing = True
        mirror.next_refresh = time.monotonic() + _REFRESH_S


def sync_continuously(settings: Settings, stop: threading.Event) -> None:
    """Pull until `stop` is set, so that a price list imported on one machine comes into force on the others."""
    while settings.store.blobs and not stop.is_set():
        refresh(settings)
        stop.wait(_SYNC_EVERY_S)


def remove(settings: Settings, name: str | Path) -> None:
    """Delete a file, such as `findings/ID.json`, here and from every machine. Raises `StoreError`."""
    if mirror := _get_sync(settings):
        mirror.remove(Path(name).as_posix())
    with report_os_errors("write", settings.store_path, StoreError):
        (settings.store_path / name).unlink(missing_ok=True)


def list_shared_files(store_path: Path, folders: Iterable[str] = FOLDERS) -> set[str]:
    """The files that are shared, each as `FOLDER/NAME`."""
    found = (f"{folder}/{path.name}" for folder in folders for path in (store_path / folder).glob("*.json"))
    return set(filter(_NAME.fullmatch, found))


class _FileSync:
    """One folder and its copy, with what this process remembers of them."""

    def __init__(self, folder: Path, url: str) -> None:
        self._folder, self._objects = folder, Objects(url)
        self._lock = threading.Lock()
        self._uploaded: set[str] | None = None
        self.pulled_for: set[object] = {(None, None)}
        self.next_refresh = 0.0
        self.is_failing = False

    def push(self) -> None:
        with self._lock, report_os_errors("write", self._folder, StoreError):
            if self._uploaded is None:
                self._uploaded = set(self._list_objects())
            for name in list_shared_files(self._folder, UNCHANGING) - self._uploaded:
                self._upload(name)
                self._uploaded.add(name)

    def synchronise(self) -> None:
        with self._lock, report_os_errors("write", self._folder, StoreError):
            listed = self._list_objects()
            for name in list_shared_files(self._folder) | {key.removesuffix(_REMOVED) for key in listed}:
                # Another process may remove the file at any moment.
                with contextlib.suppress(FileNotFoundError, MissingObject):
                    # A draft that was forgotten may since have been saved as a prompt.
                    saved = name.replace("/", "/saved-")
                    if name + _REMOVED in listed and saved not in listed and not (self._folder / saved).exists():
                        (self._folder / name).unlink(missing_ok=True)
                        if name in listed:
                            self._objects.delete(listed[name].key)
                    else:
                        self._reconcile(name, listed.get(name))

    def remove(self, name: str) -> None:
        self._objects.put(f"{_ROOT}/{name}{_REMOVED}", b"")
        self._objects.delete(f"{_ROOT}/{name}")

    def _list_objects(self) -> dict[str, ObjectInfo]:
        found = {each.key.removeprefix(f"{_ROOT}/"): each for page in self._objects.pages(_ROOT) for each in page}
        return {name: each for name, each in found.items() if _NAME.fullmatch(name.removesuffix(_REMOVED))}

    def _reconcile(self, name: str, copy: ObjectInfo | None) -> None:
        path = self._folder / name
        if path.with_suffix(".lock").exists():  # A finding that is unfinished here.
            return
        if copy is None:
            self._upload(name)
        elif not path.exists():
            self._download(path, copy)
        elif path.parent.name not in UNCHANGING and (here := path.stat()).st_size != copy.size:
            # An experiment that was stopped has been resumed on one side.
            if here.st_mtime > copy.modified.timestamp():
                self._upload(name)
            else:
                self._download(path, copy)

    def _upload(self, name: str) -> None:
        self._objects.put(f"{_ROOT}/{name}", (self._folder / name).read_bytes())

    def _download(self, path: Path, copy: ObjectInfo) -> None:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(path, self._objects.get(copy.key))
        os.utime(path, (copy.modified.timestamp(),) * 2)


_open_sync = lru_cache(_FileSync)


def _get_sync(settings: Settings) -> _FileSync | None:
    return _open_sync(settings.store_path, settings.store.blobs) if settings.store.blobs else None

"""The results of `explain` and `impact`, kept in the store's folder so that they can be opened again."""

import contextlib
import logging
from pathlib import Path
from typing import Literal

import filelock
import msgspec

from playhead.errors import PlayheadError, StoreError
from playhead.exchange import new_id
from playhead.experiments.explain.results import Explanation
from playhead.experiments.impact.results import Impact
from playhead.files import describe_os_error, report_os_errors, write_whole
from playhead.json_output import to_json
from playhead.settings import Settings, load_settings
from playhead.spool.reader import is_locked
from playhead.store import file_sync
from playhead.store.store import Store

log = logging.getLogger(__name__)

SCHEMA_VERSION = 1

Finding = Explanation | Impact
Kind = Literal["explain", "impact"]

_TYPES: dict[Kind, type[Finding]] = {"explain": Explanation, "impact": Impact}


class _FindingVersion(msgspec.Struct, frozen=True):
    schema_version: int


class _FindingFile(_FindingVersion, frozen=True):
    kind: Kind
    result: msgspec.Raw


def findings(*, store: Store | None = None) -> list[Finding]:
    """The results of `explain` and `impact`, newest first. One that cannot be read is left out, with a warning."""
    return Findings(store.settings if store else load_settings()).list()


def finding(id: str = "last", *, store: Store | None = None) -> Finding:
    """One result of `explain` or `impact`, by its id, a unique prefix or `last`."""
    return Findings(store.settings if store else load_settings()).load(id)


def kind_of(result: Finding) -> Kind:
    """The command that gives such a result."""
    return "explain" if isinstance(result, Explanation) else "impact"


class Findings:
    """A file for each result, written whole or not at all.

    A result saved as `running` reads so only while the object that saved it lives, so keep one for the whole run.
    """

    new_id = staticmethod(new_id)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = settings.store_path / "findings"
        self._running: dict[str, filelock.BaseFileLock] = {}

    def save(self, kind: Kind, id: str, result: Finding) -> None:
        """Keep a result, in place of what was saved under its id before."""
        path = self._folder / f"{id}.json"
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            if id not in self._running:
                self._running[id] = filelock.FileLock(_lock_of(path), mode=0o600, thread_local=False)
                self._running[id].acquire(timeout=5)
                # A run that is resumed keeps its id, and must ignore the earlier request to stop.
                self._stop_marker(id).unlink(missing_ok=True)
            write_whole(path, encode_finding(kind, result))
        except filelock.Timeout:
            del self._running[id]
            raise PlayheadError(f"The finding {id[:8]} is running already. Wait for it to end, or stop it.") from None
        except OSError as error:
            raise StoreError(describe_os_error("write", path, error)) from None
        if result.status != "running":
            self._running.pop(id).release()
            with contextlib.suppress(OSError):
                self._stop_marker(id).unlink(missing_ok=True)
                _lock_of(path).unlink()
            file_sync.refresh(self._settings, at_once=True)

    def files(self) -> list[Path]:
        """The file of each result, readable or not. Its stem is the result's id."""
        return list(self._folder.glob("*.json"))

    def remove(self, id: str) -> bool:
        """Delete a result from every machine. One that is running is only asked to stop, and gives False."""
        path = self._folder / f"{id}.json"
        if is_locked(_lock_of(path)):
            self.ask_to_stop(id)
            return False
        file_sync.remove(self._settings, path.relative_to(self._settings.store_path))
        return True

    def ask_to_stop(self, id: str) -> None:
        """Have a running experiment stop, whichever process runs it."""
        with report_os_errors("write", self._folder, StoreError):
            self._stop_marker(id).touch(mode=0o600)

    def is_asked_to_stop(self, id: str) -> bool:
        return self._stop_marker(id).exists()

    def _stop_marker(self, id: str) -> Path:
        return self._folder / f"{id}.stop"

    def load(self, id: str) -> Finding:
        """The result with this id or unique prefix; or, for `last`, the newest."""
        file_sync.refresh(self._settings)
        prefix = id.strip().lower()
        if prefix == "last":
            if found := self.list():
                return found[0]
            raise PlayheadError("There are no findings yet. Make one with `playhead explain` or `playhead impact`.")
        paths = [path for path in self.files() if path.stem.startswith(prefix)]
        if len(paths) != 1:
            problem = f"{len(paths)} findings have an id that starts" if paths else "No finding's id starts"
            raise PlayheadError(f"{problem} with {id[:60]!r}. Run `playhead findings ls` to see them.")
        return _read(paths[0])

    def list(self) -> list[Finding]:
        """Every result that can be read, newest first."""
        file_sync.refresh(self._settings)
        found = []
        for path in self.files():
            try:
                found.append(_read(path))
            except StoreError as error:
                log.warning("%s", error)
        return sorted(found, key=lambda result: result.created_at, reverse=True)


def encode_finding(kind: Kind, result: Finding) -> bytes:
    return msgspec.json.encode(_FindingFile(SCHEMA_VERSION, kind, msgspec.Raw(to_json(result))))


def decode_finding(data: bytes) -> Finding | None:
    """The result in a finding's file, or None if a newer release wrote it. Raises ValueError or RecursionError."""
    if msgspec.json.decode(data, type=_FindingVersion).schema_version > SCHEMA_VERSION:
        return None
    entry = msgspec.json.decode(data, type=_FindingFile)
    result: Finding = msgspec.json.decode(entry.result, type=_TYPES[entry.kind])
    return result


def _read(path: Path) -> Finding:
    try:
        # Asked before the file is read, or a run that ended in between would seem to have died.
        is_running = is_locked(_lock_of(path))
        if (result := decode_finding(path.read_bytes())) is None:
            raise StoreError(f"A newer Playhead wrote {path}. Upgrade to read it.")
    except OSError as error:
        raise StoreError(describe_os_error("read", path, error)) from None
    except (ValueError, RecursionError) as error:
        raise StoreError(f"{path} is damaged ({error}). Delete it, and run its experiment again.") from None
    if result.status == "running" and not is_running:
        return msgspec.structs.replace(result, status="interrupted")
    return result


def _lock_of(path: Path) -> Path:
    return path.with_suffix(".lock")

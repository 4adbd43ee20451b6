"""Makes a replay with a key happen only once, through a lock and a file for what the records do not hold."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator

import filelock
import msgspec

from playhead.errors import StoreError
from playhead.experiments.cost import Spend
from playhead.files import report_os_errors, write_whole
from playhead.record import Evaluation
from playhead.settings import Settings

_log = logging.getLogger(__name__)


class ReplayKeyState(msgspec.Struct):
    """The scores and similarities, which may have cost calls, and digests of the options that they depend on."""

    options: str | None = None
    evaluators: str | None = None
    spent: Spend = Spend()
    evaluations: dict[str, Evaluation] = {}
    similarity: dict[str, float | None] = {}
    no_similarity_reason: str | None = None


def digest(*values: object) -> str:
    """A hash that ignores the order of keys. Only the hash is stored, since a parameter may hold a credential."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


class ReplayKeyFile:
    """The file that holds the state of one key on one record."""

    def __init__(self, settings: Settings, record_id: str, key: str) -> None:
        self._path = settings.store_path / "replay-keys" / f"{digest(record_id, key)}.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other thread or process that is using the key."""
        lock = filelock.FileLock(self._path.with_suffix(".lock"))
        with report_os_errors("write", self._path.parent, StoreError):
            self._path.parent.mkdir(exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                _log.warning("Waiting for another replay that has the same key.")
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def read(self) -> ReplayKeyState:
        """Read the state. A missing or damaged file gives an empty one, since the replays are in the store."""
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=ReplayKeyState)
        except (OSError, msgspec.DecodeError):
            return ReplayKeyState()

    def remove(self) -> None:
        with report_os_errors("write", self._path.parent, StoreError):
            self._path.unlink(missing_ok=True)

    def write(self, state: ReplayKeyState) -> None:
        with report_os_errors("write", self._path.parent, StoreError):
            write_whole(self._path, msgspec.json.encode(state))

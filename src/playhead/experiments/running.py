"""The work that is spending money now, in any process that uses this store's folder, and the way to stop it.

Each has a file of its figures, a lock that shows that its process lives, and perhaps a marker that asks it to stop.
"""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal, Protocol

import filelock
import msgspec
from msgspec.structs import replace

from playhead.errors import StoreError
from playhead.exchange import new_id
from playhead.experiments.cost import Spend, SpendLimit
from playhead.experiments.results import Silence
from playhead.files import report_os_errors, write_whole
from playhead.settings import Settings
from playhead.spool.reader import is_locked
from playhead.store.folder import prepare

WorkKind = Literal["alert", "explain", "fork", "impact", "replay", "score", "test", "triage"]

_POLL_S = 0.1
_POLLS_PER_WRITE = 5


class RunningWork(msgspec.Struct, frozen=True, kw_only=True):
    """Work that is spending money, with what it has spent and its caps. `page` is the path of the page about it."""

    id: str
    kind: WorkKind
    started_at: datetime
    page: str | None = None
    calls: int = 0
    max_calls: int | None = None
    cost_usd: Decimal | None = Decimal(0)
    max_cost_usd: Decimal | None = None
    waiting: bool = False
    """Whether its provider has been silent for some time."""
    stopping: bool = False


class Spender(Protocol):
    """Such as a `TrialRunner`."""

    limit: SpendLimit

    @property
    def spent(self) -> Spend: ...

    @property
    def silence(self) -> Silence | None: ...


class Work:
    """One piece of work in this process, which may use several runners in turn. `stop` is set when it must stop."""

    def __init__(self, kind: WorkKind, page: str | None) -> None:
        self.id, self.stop = new_id(), threading.Event()
        self._base = RunningWork(id=self.id, kind=kind, started_at=datetime.now(UTC), page=page)
        self._runner: Spender | None = None
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def count(self, runner: Spender, page: str | None) -> Iterator[None]:
        """Add what a runner spends. The caps are those of the first, since later ones get what it left."""
        with self._lock:
            base, limit = self._base, runner.limit
            if base.max_calls is None and base.max_cost_usd is None:
                base = replace(base, max_calls=limit.max_calls, max_cost_usd=limit.max_cost)
            self._base, self._runner, self._before = replace(base, page=base.page or page), runner, runner.spent
        try:
            yield
        finally:
            ended = self.describe()
            with self._lock:
                self._base, self._runner = replace(ended, waiting=False), None

    def describe(self) -> RunningWork:
        with self._lock:
            if (runner := self._runner) is None:
                return self._base
            base, spent, before = self._base, runner.spent, self._before
            cost = None if base.cost_usd is None or spent.usd is None else base.cost_usd + spent.usd - before.known_usd
            calls = base.calls + spent.calls - before.calls
            return replace(base, calls=calls, cost_usd=cost, waiting=runner.silence is not None)


_current: ContextVar[Work | None] = ContextVar("work", default=None)


@contextlib.contextmanager
def announce_work(
    settings: Settings, kind: WorkKind, page: str | None = None, closing: threading.Event | None = None
) -> Iterator[Work]:
    """List the block as running. Work that is announced inside it counts as part of it, and `closing` stops it."""
    if outer := _current.get():
        yield outer
        return
    work, ended = Work(kind, page), threading.Event()
    path = _folder_of(settings) / f"{work.id}.json"
    lock = filelock.FileLock(path.with_suffix(".lock"), mode=0o600)
    watcher = threading.Thread(target=_watch, args=(work, path, ended, closing), name="playhead-running", daemon=True)
    prepare(settings)
    with report_os_errors("write", path.parent, StoreError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        lock.acquire()
    token = _current.set(work)
    try:
        _write(path, work.describe())
        watcher.start()
        yield work
    finally:
        _current.reset(token)
        ended.set()
        if watcher.is_alive():
            watcher.join()
        lock.release()
        _remove(path)


def list_running(settings: Settings) -> list[RunningWork]:
    """The work that is running, oldest first."""
    remove_ended(settings)
    found = []
    for path in _folder_of(settings).glob("*.json"):
        with contextlib.suppress(FileNotFoundError, ValueError):
            work = msgspec.json.decode(path.read_bytes(), type=RunningWork)
            found.append(replace(work, stopping=path.with_suffix(".stop").exists()))
    return sorted(found, key=lambda work: work.started_at)


def remove_ended(settings: Settings) -> None:
    """Remove what a killed process left behind."""
    for path in _folder_of(settings).glob("*.json"):
        if not is_running(settings, path.stem):
            _remove(path)


def is_running(settings: Settings, id: str) -> bool:
    return is_locked(_folder_of(settings) / f"{id}.lock")


def ask_to_stop(settings: Settings, id: str) -> None:
    """Have some work stop, whichever process runs it. Work that has ended is left alone."""
    if is_running(settings, id):
        with report_os_errors("write", _folder_of(settings), StoreError):
            (_folder_of(settings) / f"{id}.stop").touch(mode=0o600)


def _watch(work: Work, path: Path, ended: threading.Event, closing: threading.Event | None) -> None:
    written, polls = None, 0
    while not ended.wait(_POLL_S):
        if (closing and closing.is_set()) or path.with_suffix(".stop").exists():
            work.stop.set()
        if polls % _POLLS_PER_WRITE == 0 and (latest := work.describe()) != written:
            _write(path, written := latest)
        polls += 1


def _write(path: Path, work: RunningWork) -> None:
    # On a full disk the runner stops by itself, and says why.
    with contextlib.suppress(OSError):
        write_whole(path, msgspec.json.encode(work), private=False)


def _remove(path: Path) -> None:
    for suffix in (".json", ".stop", ".lock"):
        with contextlib.suppress(OSError):
            path.with_suffix(suffix).unlink()


def _folder_of(settings: Settings) -> Path:
    return settings.store_path / "running"

"""The embedded database: one SQLite file in the store's folder."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event

from playhead.db.backend import LOCK_TIMEOUT_S, DiskFull, apply_migrations, create_tables, is_up_to_date
from playhead.errors import StoreError

_ADVICE = {
    "SQLITE_FULL": "Free some disk space and try again; calls wait in the spool meanwhile.",
    "SQLITE_IOERR": "Check that the disk is sound and has space; calls wait in the spool meanwhile.",
    "SQLITE_BUSY": "Close any other program that has it open, and try again.",
    "SQLITE_READONLY": "Give yourself permission to write to it and its folder.",
    "SQLITE_CANTOPEN": "Give yourself permission to write to it and its folder.",
}
_DAMAGED = "It may be damaged. Restore it from a backup, or move it away to start an empty store."
_INDEX = "index.sqlite"
_LARGEST_RESERVE = 16 << 20
_LOW_DISK = 1 << 30
_PAGES_AT_A_TIME = 32


def folder_lock(folder: Path, purpose: str) -> FileLock:
    """A lock among the threads and processes that use this folder."""
    return FileLock(folder / f"{purpose}.lock", mode=0o600, poll_interval=0.01)


def is_read_only(folder: Path) -> bool:
    return any(os.path.exists(path) and not os.access(path, os.W_OK) for path in (folder, folder / _INDEX))  # noqa: PTH110


class SQLite:
    """The backend for a database file that can be written."""

    def __init__(self, folder: Path) -> None:
        self._path, self._reserve = folder / _INDEX, folder / "reserve"
        self._is_short_of_space = False
        self._engine: Engine | None = None
        self._inode = 0
        self._opening = threading.RLock()

    def exists(self) -> bool:
        return self._path.exists()

    def engine(self) -> Engine:
        with self._opening:
            # Connections to a file that was deleted or replaced would go on working, and their writes be lost.
            if not self.exists() or self._path.stat().st_ino != self._inode:
                self._disconnect()
            if self._engine is None:
                if not self.exists():
                    self._create()
                self._inode, engine = self._path.stat().st_ino, _make_engine(self._path)
                apply_migrations(self, engine, self._path.parent)
                self._engine = engine
            return self._engine

    @contextlib.contextmanager
    def transaction(self, engine: Engine) -> Iterator[Connection]:
        with engine.begin() as connection:
            if self._is_short_of_space:
                # Some builds write zeros over all that is deleted, which takes as much room again in the log.
                connection.exec_driver_sql("PRAGMA secure_delete = FAST").close()
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def lock(self, purpose: str) -> FileLock:
        return folder_lock(self._path.parent, purpose)

    def explain(self, error: BaseException | None) -> StoreError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        kind = DiskFull if code in ("SQLITE_FULL", "SQLITE_IOERR") else StoreError
        return kind(f"Cannot use {self._path}: {error}. {_ADVICE.get(code, _DAMAGED)}")

    def shrink(self) -> None:
        with self.engine().connect() as connection, contextlib.suppress(sqlite3.OperationalError):  # It can wait.
            # As scripts, or the driver would stop after the first page.
            if self._is_short_of_space:
                for _ in range(0, connection.exec_driver_sql("PRAGMA freelist_count").scalar_one(), _PAGES_AT_A_TIME):
                    connection.connection.executescript(
                        f"PRAGMA incremental_vacuum({_PAGES_AT_A_TIME}); PRAGMA wal_checkpoint(PASSIVE)"
                    )
            connection.connection.executescript("PRAGMA incremental_vacuum")
        self.trim_log()

    def compact(self) -> None:
        with self.engine().connect() as connection:
            connection.exec_driver_sql("VACUUM")

    def trim_log(self) -> bool:
        with self.engine().connect() as connection:
            connection.exec_driver_sql("PRAGMA shrink_memory")
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_S * 1000}")

    def keep_reserve(self) -> None:
        with contextlib.suppress(OSError):
            held = self._reserve.stat().st_size if self._reserve.exists() else 0
            free = shutil.disk_usage(self._path.parent).free + held
            # A large store has one on any disk, since something else may fill that suddenly.
            is_needed = free < _LOW_DISK or self._path.stat().st_size > 10 * _LARGEST_RESERVE
            if is_needed and (size := min(_LARGEST_RESERVE, free // 4)) > 2 * held:
                self._reserve.write_bytes(os.urandom(size))  # Zeros take no room on a disk that compresses.

    def use_reserve(self) -> None:
        self._is_short_of_space = True
        self._reserve.unlink(missing_ok=True)

    def close(self) -> None:
        self._disconnect()

    def _disconnect(self) -> None:
        if engine := self._engine:
            self._engine = None
            engine.dispose()

    def _create(self) -> None:
        """Make the file under another name, so that nobody ever sees half a schema."""
        with self.lock("schema"):
            if self.exists():
                return
            draft = self._path.with_suffix(".new")
            for stale in (draft, *self._path.parent.glob("index.*-*")):
                stale.unlink(missing_ok=True)
            draft.touch(mode=0o600)
            engine = _make_engine(draft)
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                connection.exec_driver_sql("BEGIN")
                create_tables(connection)
                connection.commit()
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            engine.dispose()
            draft.replace(self._path)


class ReadOnlySQLite(SQLite):
    """A database that cannot be written, such as a backup.

    It is read where it lies. If it must first be upgraded, recovered or given the calls in its spool, that is done to a
    copy in a private temporary folder, which lasts until `close`.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._original = self._path
        self._remove_copy: weakref.finalize[..., ReadOnlySQLite] | None = None

    def engine(self) -> Engine:
        with self._opening:
            if self._engine is None and self._remove_copy is None:
                self._engine = self._open_original()
                if self._engine is None or not is_up_to_date(self._engine, self._original.parent):
                    self.use_copy()
            return self._engine if self._engine and self._remove_copy is None else super().engine()

    def use_copy(self) -> Path:
        """Switch to the temporary copy, and return its folder."""
        with self._opening:
            if self._remove_copy is None:
                copy = Path(tempfile.mkdtemp(prefix="playhead-"), _INDEX)
                remove = weakref.finalize(self, shutil.rmtree, copy.parent, ignore_errors=True)
                self._disconnect()
                self._copy_to(copy)
                self._path, self._remove_copy = copy, remove
            return self._path.parent

    def keep_reserve(self) -> None:
        """Nothing is ever pruned here."""

    def close(self) -> None:
        self._disconnect()
        if self._remove_copy:
            self._remove_copy()
        self._path, self._remove_copy = self._original, None

    def _open_original(self) -> Engine | None:
        """Open the file in place. None if there is no file, or if reading its log would need a write."""
        has_log, has_log_index = (Path(f"{self._original}-{end}").exists() for end in ("wal", "shm"))
        if not self._original.exists() or (has_log and not has_log_index):
            return None
        return _make_engine(f"{self._original.absolute().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}")

    def _copy_to(self, copy: Path) -> None:
        try:
            if engine := self._open_original():
                # Through SQLite, since a server that can write the file may be doing so.
                with engine.connect() as source, contextlib.closing(sqlite3.connect(copy)) as target:
                    source.connection.backup(target)
                engine.dispose()
            elif self._original.exists():
                for end in ("", "-wal"):
                    shutil.copyfile(f"{self._original}{end}", f"{copy}{end}")
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"The store at {self._original.parent} is read-only, and can only be read from a copy, which could not"
                f" be made in {copy.parent.parent}: {error}. Set TMPDIR to a folder with room for it."
            ) from None


def _make_engine(path: Path | str) -> Engine:
    """Connections to a file, or to a `file:` URI."""
    # Without `isolation_level`, the driver would begin transactions by itself, in a way that can fail when busy.
    options = {"timeout": LOCK_TIMEOUT_S, "isolation_level": None}
    # Each connection has a cache of its own, so few are kept, and the last used is lent first.
    pool = {"pool_size": 3, "max_overflow": -1, "pool_use_lifo": True}
    url = URL.create("sqlite", database=str(path), query={"uri": "true"} if isinstance(path, str) else {})
    engine = create_engine(url, connect_args=options, **pool)
    event.listen(engine, "connect", _configure)
    return engine


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA case_sensitive_like = ON; PRAGMA cache_size = -8192")

"""The embedded database: one SQLite file in the store's folder."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event

from playhead.errors import StoreError
from playhead.store.backend import PATIENCE_S, bring_up_to_date, create_tables

_ADVICE = {
    "SQLITE_FULL": "Free some disk space and try again; calls wait in the spool meanwhile.",
    "SQLITE_IOERR": "Check that the disk is sound and has space; calls wait in the spool meanwhile.",
    "SQLITE_BUSY": "Close any other program that has it open, and try again.",
    "SQLITE_READONLY": "Give yourself permission to write to it and its folder.",
    "SQLITE_CANTOPEN": "Give yourself permission to write to it and its folder.",
}
_DAMAGED = "It may be damaged. Restore it from a backup, or move it away to start an empty store."


def folder_lock(folder: Path, purpose: str) -> FileLock:
    """A lock among the threads and processes that use this folder."""
    return FileLock(folder / f"{purpose}.lock", mode=0o600, poll_interval=0.01)


class SQLite:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "index.sqlite"
        self._engine: Engine | None = None
        self._inode = 0
        self._opening = threading.Lock()

    def exists(self) -> bool:
        return self._path.exists()

    def engine(self) -> Engine:
        with self._opening:
            # Connections to a file that was deleted or replaced would go on working, and their writes be lost.
            if not self.exists() or self._path.stat().st_ino != self._inode:
                self.close()
            if self._engine is None:
                if not self.exists():
                    self._create()
                self._inode, engine = self._path.stat().st_ino, _engine(self._path)
                bring_up_to_date(self, engine, self._path.parent)
                self._engine = engine
            return self._engine

    @contextlib.contextmanager
    def transaction(self, engine: Engine) -> Iterator[Connection]:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def lock(self, purpose: str) -> FileLock:
        return folder_lock(self._path.parent, purpose)

    def explain(self, error: BaseException | None) -> StoreError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        return StoreError(f"Cannot use {self._path}: {error}. {_ADVICE.get(code, _DAMAGED)}")

    def shrink(self) -> None:
        with self.engine().connect() as connection, contextlib.suppress(sqlite3.OperationalError):  # It can wait.
            # As a script, or the driver would stop after the first page.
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
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {PATIENCE_S * 1000}")

    def close(self) -> None:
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
            engine = _engine(draft)
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                connection.exec_driver_sql("BEGIN")
                create_tables(connection)
                connection.commit()
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            engine.dispose()
            draft.replace(self._path)


def _engine(path: Path) -> Engine:
    # Without `isolation_level`, the driver would begin transactions by itself, in a way that can fail when busy.
    options = {"timeout": PATIENCE_S, "isolation_level": None}
    # Each connection has a cache of its own, so few are kept, and the last used is lent first.
    pool = {"pool_size": 3, "max_overflow": -1, "pool_use_lifo": True}
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args=options, **pool)
    event.listen(engine, "connect", _configure)
    return engine


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA case_sensitive_like = ON; PRAGMA cache_size = -8192")

"""The SQLite file: making it, keeping its schema current, and lending connections."""

import contextlib
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, insert, text
from sqlalchemy.exc import DBAPIError

from playhead.errors import StoreError
from playhead.settings import Settings
from playhead.store import words
from playhead.store.schema import REVISION, metadata, state

PATIENCE_S = 120
"""How long to wait for another process that is writing."""

_ADVICE = {
    "SQLITE_FULL": "Free some disk space and try again; calls wait in the spool meanwhile.",
    "SQLITE_IOERR": "Check that the disk is sound and has space; calls wait in the spool meanwhile.",
    "SQLITE_BUSY": "Close any other program that has it open, and try again.",
    "SQLITE_READONLY": "Give yourself permission to write to it and its folder.",
    "SQLITE_CANTOPEN": "Give yourself permission to write to it and its folder.",
}
_DAMAGED = "It may be damaged. Restore it from a backup, or move it away to start an empty store."


class Database:
    """The database in a store's folder, opened on first use. Thread-safe; its faults are raised as `StoreError`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_embedded = settings.store.database is None
        self.path = settings.store_path / "index.sqlite"
        self._engine: Engine | None = None
        self._inode = 0
        self._opening = threading.Lock()

    def exists(self) -> bool:
        with self.explaining():
            return self.path.exists()

    def lock(self, purpose: str) -> FileLock:
        """A lock among all the threads and processes that use this store."""
        return FileLock(self.path.parent / f"{purpose}.lock", mode=0o600, poll_interval=0.01)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.explaining(), self._open().connect() as connection:
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, with no other writer, that is durable once the block ends."""
        with self.explaining(), _transaction(self._open()) as connection:
            yield connection

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a fault of the database or of the store's files into an error that gives a next step."""
        try:
            yield
        except DBAPIError as error:
            code = "_".join(getattr(error.orig, "sqlite_errorname", "").split("_")[:2])
            raise StoreError(f"Cannot use {self.path}: {error.orig}. {_ADVICE.get(code, _DAMAGED)}") from None
        except OSError as error:
            raise StoreError(
                f"Cannot use the store at {self.path.parent}: {error}. Check its permissions and the disk's free space."
            ) from None

    def shrink(self) -> None:
        """Give back the disk that deleted rows held."""
        with self.reading() as connection, contextlib.suppress(sqlite3.OperationalError):  # It can wait for next time.
            # As a script, or the driver would stop after the first page.
            connection.connection.executescript("PRAGMA incremental_vacuum")
        self.trim_log()

    def trim_log(self) -> None:
        """Give back the disk that the write-ahead log holds, unless someone is using it."""
        with self.reading() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            try:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {PATIENCE_S * 1000}")

    def close(self) -> None:
        if engine := self._engine:
            self._engine = None
            engine.dispose()

    def _open(self) -> Engine:
        with self._opening:
            # Connections to a file that was deleted or replaced would go on working, and their writes be lost.
            if not self.path.exists() or self.path.stat().st_ino != self._inode:
                self.close()
            if self._engine is None:
                if not self.path.exists():
                    self._create()
                self._inode, engine = self.path.stat().st_ino, _engine(self.path)
                self._bring_up_to_date(engine)
                self._engine = engine
            return self._engine

    def _create(self) -> None:
        """Make the file under another name, so that nobody ever sees half a schema."""
        with self.lock("schema"):
            if self.path.exists():
                return
            draft = self.path.with_suffix(".new")
            for stale in (draft, *self.path.parent.glob("index.*-*")):
                stale.unlink(missing_ok=True)
            draft.touch(mode=0o600)
            engine = _engine(draft)
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                connection.exec_driver_sql("BEGIN")
                _create_tables(connection)
                connection.commit()
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            engine.dispose()
            draft.replace(self.path)

    def _bring_up_to_date(self, engine: Engine) -> None:
        with engine.connect() as connection:
            found = connection.scalar(text("SELECT version_num FROM alembic_version")) or ""
        if found > REVISION:
            raise StoreError(f"A newer Playhead wrote the store at {self.path.parent}. Upgrade Playhead to use it.")
        if found < REVISION:
            from playhead.store.migrations import upgrade

            with self.lock("schema"), _transaction(engine) as connection:
                upgrade(connection)


def _engine(path: Path) -> Engine:
    # Without `isolation_level`, the driver would begin transactions by itself, in a way that can fail when busy.
    options = {"timeout": PATIENCE_S, "isolation_level": None}
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args=options, max_overflow=-1)
    event.listen(engine, "connect", _configure)
    return engine


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA case_sensitive_like = ON; PRAGMA cache_size = -8192")


@contextlib.contextmanager
def _transaction(engine: Engine) -> Iterator[Connection]:
    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield connection


def _create_tables(connection: Connection) -> None:
    """What the migrations would make, without the time that loading Alembic takes."""
    metadata.create_all(connection, checkfirst=False)
    words.create(connection)
    # A random start tells this store from another that once had its path.
    connection.execute(insert(state).values(generation=secrets.randbits(48)))
    connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
    connection.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": REVISION})

"""What differs from one kind of database to another, and the schema work that they share."""

import secrets
from contextlib import AbstractContextManager
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, insert, text

from playhead.db import search
from playhead.db.schema import REVISION, metadata, state
from playhead.errors import StoreError

LOCK_TIMEOUT_S = 120
"""How long to wait for another process that is writing."""


class DiskFull(StoreError):
    """The embedded database could not be written, probably for lack of space."""


class Lock(Protocol):
    """A lock that one thread holds at a time, and that is freed when its process dies."""

    def acquire(self, timeout: float | None = None, *, blocking: bool = True) -> AbstractContextManager[Any]:
        """Take the lock, or raise `filelock.Timeout`. Leaving the result's block releases it."""

    def release(self) -> None: ...

    def __enter__(self) -> object: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


class Backend(Protocol):
    """One kind of database: SQLite or PostgreSQL. `Database` describes the methods that it passes on.

    The defaults suit a database server, which manages its own disk and log.
    """

    def exists(self) -> bool:
        return True

    def engine(self) -> Engine:
        """Connections to a database whose schema is current. Outside `transaction`, each statement stands alone."""

    def transaction(self, engine: Engine) -> AbstractContextManager[Connection]: ...

    def lock(self, purpose: str) -> Lock: ...

    def explain(self, error: BaseException | None) -> StoreError:
        """Turn the driver's error into one that gives a next step."""

    def shrink(self) -> None: ...

    def compact(self) -> None: ...

    def trim_log(self) -> bool:
        return True

    def keep_reserve(self) -> None:
        return

    def use_reserve(self) -> None:
        return

    def close(self) -> None: ...


def create_tables(connection: Connection) -> None:
    """Create what the migrations would, without the time that loading Alembic takes."""
    for index in (index for table in metadata.tables.values() for index in table.indexes):
        if (condition := index.dialect_options["sqlite"]["where"]) is not None:
            index.dialect_options[connection.dialect.name]["where"] = condition
    metadata.create_all(connection, checkfirst=False)
    search.create(connection)
    # A random start tells this store from another that once had its place.
    connection.execute(insert(state).values(generation=secrets.randbits(48)))
    connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
    connection.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": REVISION})


def is_up_to_date(engine: Engine, place: object) -> bool:
    """Whether the store at `place` has every migration. One from a newer release is refused."""
    with engine.connect() as connection:
        found: str = connection.scalar(text("SELECT version_num FROM alembic_version")) or ""
    if found > REVISION:
        raise StoreError(f"A newer Playhead wrote the store at {place}. Upgrade Playhead to use it.")
    return found == REVISION


def apply_migrations(backend: Backend, engine: Engine, place: object) -> None:
    """Apply the migrations that the store at `place` lacks."""
    if not is_up_to_date(engine, place):
        from playhead.db.migrations import upgrade

        with backend.transaction(engine) as connection:
            upgrade(connection)

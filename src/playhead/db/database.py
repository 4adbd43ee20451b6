"""The store's database, of either kind: its connections, transactions and locks."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection as Connection  # Other packages only pass it to the functions of this one.
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from playhead.db.backend import Backend, DiskFull, Lock
from playhead.db.blobs import Objects
from playhead.db.sqlite import ReadOnlySQLite, SQLite, is_read_only
from playhead.errors import StoreError
from playhead.settings import Settings

_T = TypeVar("_T")
_PAST_A_LIMIT = "54"
"""The class of PostgreSQL's errors for a value that is too large or too complex."""


class Database:
    """A store's database, opened on first use. Thread-safe; its faults are raised as `StoreError`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_embedded = settings.store.database is None
        self._backend = _make_backend(settings)
        self._objects = Objects(settings.store.blobs) if settings.store.blobs else None

    @property
    def is_read_only(self) -> bool:
        """Whether the embedded store's files cannot be written. It is checked again while they cannot."""
        if isinstance(self._backend, ReadOnlySQLite) and not is_read_only(self.settings.store_path):
            self._backend = _make_backend(self.settings)
        return isinstance(self._backend, ReadOnlySQLite)

    def require_writable(self) -> None:
        if self.is_read_only:
            raise StoreError(
                f"The store at {self.settings.store_path} is read-only. To change it, make it writable or use a copy."
            )

    def indexing_folder(self) -> Path:
        """The folder for an indexer's own files. That of a read-only store holds a temporary copy of its database."""
        backend = self._backend
        return backend.use_copy() if isinstance(backend, ReadOnlySQLite) else self.settings.store_path

    @contextlib.contextmanager
    def or_its_copy(self) -> Iterator["Database"]:
        """This database, or for a read-only one the temporary copy that it is read from, which can be written."""
        if not self.is_read_only:
            yield self
            return
        with contextlib.closing(Database(self.settings)) as copy:
            copy._backend = SQLite(self.indexing_folder())
            yield copy

    def exists(self) -> bool:
        """False while an embedded store has no file, which a mere read should not make."""
        with self.explaining():
            return self._backend.exists()

    def lock(self, purpose: str) -> Lock:
        """A lock among all the threads, processes and machines that use this store."""
        self.require_writable()
        return self._backend.lock(purpose)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.explaining(), self._backend.engine().connect() as connection:
            connection.info["objects"] = self._objects
            yield connection

    def read_or(self, default: _T, read: Callable[[Connection], _T]) -> _T:
        """What `read` gives, or `default` if the database does not exist yet."""
        if not self.exists():
            return default
        with self.reading() as connection:
            return read(connection)

    @contextlib.contextmanager
    def writing(self, *, even_to_copy: bool = False) -> Iterator[Connection]:
        """One transaction, with no other writer, that is durable once the block ends.

        With `even_to_copy`, a read-only store writes to the temporary copy that `indexing_folder` made.
        """
        if not even_to_copy:
            self.require_writable()
        with self.explaining(), self._backend.transaction(self._backend.engine()) as connection:
            connection.info["objects"] = self._objects
            yield connection

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a fault of the database or of the store's files into an error that gives a next step."""
        try:
            yield
        except DBAPIError as error:
            raise self._backend.explain(error.orig) from None
        except OSError as error:
            raise StoreError(
                f"Cannot use the store at {self.settings.store_path}: {error}."
                " Check its permissions and the disk's free space."
            ) from None

    def shrink(self) -> None:
        """Give back the disk that deleted rows held."""
        with self.explaining():
            self._backend.shrink()

    def compact(self) -> None:
        """Write every table anew. Deleting leaves pages part empty, and old bytes in the empty parts."""
        with self.explaining():
            self._backend.compact()

    def trim_log(self) -> bool:
        """Give back the disk that the write-ahead log holds. False if someone is using it."""
        with self.explaining():
            return self._backend.trim_log()

    def keep_reserve(self) -> None:
        """Set some disk aside while it is running low, since deleting rows takes space too."""
        self._backend.keep_reserve()

    def make_room(self) -> None:
        """On a full disk, free the reserve and the write-ahead log."""
        with self.explaining():
            self._backend.use_reserve()
        with contextlib.suppress(DiskFull):
            self.trim_log()

    def close(self) -> None:
        self._backend.close()


def name_value_error(error: Exception) -> str | None:
    """The driver's name for an error in which the database refused a statement's values. None for any other error."""
    cause = error.__context__
    if isinstance(cause, DBAPIError):
        state = getattr(cause.orig, "sqlstate", None) or ""
        if isinstance(cause, DataError | IntegrityError) or state.startswith(_PAST_A_LIMIT):
            return type(cause.orig).__name__
    return None


def _make_backend(settings: Settings) -> Backend:
    if settings.store.database is None:
        return (ReadOnlySQLite if is_read_only(settings.store_path) else SQLite)(settings.store_path)
    from playhead.db.postgres import Postgres

    return Postgres(settings.store.database)

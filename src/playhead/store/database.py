"""The store's database, of either kind: lending connections and locks."""

import contextlib
from collections.abc import Iterator

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from playhead.errors import StoreError
from playhead.settings import Settings
from playhead.store.backend import Backend, Lock
from playhead.store.objects import Objects
from playhead.store.sqlite import SQLite


class Database:
    """A store's database, opened on first use. Thread-safe; its faults are raised as `StoreError`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_embedded = settings.store.database is None
        self._backend = _backend(settings)
        self._objects = Objects(settings.store.blobs) if settings.store.blobs else None

    def exists(self) -> bool:
        """False while an embedded store has no file, which a mere read should not make."""
        with self.explaining():
            return self._backend.exists()

    def lock(self, purpose: str) -> Lock:
        """A lock among all the threads, processes and machines that use this store."""
        return self._backend.lock(purpose)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.explaining(), self._backend.engine().connect() as connection:
            connection.info["objects"] = self._objects
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, with no other writer, that is durable once the block ends."""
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

    def close(self) -> None:
        self._backend.close()


def _backend(settings: Settings) -> Backend:
    if settings.store.database is None:
        return SQLite(settings.store_path)
    from playhead.store.postgres import Postgres

    return Postgres(settings.store.database)

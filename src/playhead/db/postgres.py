"""A PostgreSQL database, which many machines can share."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import filelock
from sqlalchemy import ColumnElement, Connection, Engine, create_engine, func, select
from sqlalchemy.exc import DBAPIError

from playhead.db import search
from playhead.db.backend import LOCK_TIMEOUT_S, Backend, apply_migrations, create_tables
from playhead.db.schema import metadata
from playhead.errors import StoreError

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.types.string import BytesBinaryDumper
except ImportError:
    raise StoreError("[store] database needs a PostgreSQL driver. Run `pip install 'playhead[postgres]'`.") from None

# Both ends notice within a minute that the other has vanished, so neither waits or keeps a lock for ever.
_DEFAULTS = {
    "application_name": "playhead",
    "connect_timeout": 3,
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 50_000,
}
_SESSION = (
    "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;"
    f" SET lock_timeout = '{LOCK_TIMEOUT_S}s'; SET jit = off; SET gin_pending_list_limit = '16MB'"
)
# A plan that is kept for any value reads the whole table for a rare one. Writers look up keys, and keep theirs.
_PLAN_EACH_READ = "SET plan_cache_mode = force_custom_plan"
_KEEP_PLANS = func.set_config("plan_cache_mode", "auto", True)
_POLL_S = 0.05
_TABLES = ", ".join([*metadata.tables, search.LIVE])

_ADVICE = {
    "53100": "Free some disk space there",
    "55P03": "End the session that holds its locks",
    "42501": "Let this user create and change tables in the schema",
    "3F000": "Create the schema that the URL names",
    "42P07": "Give Playhead a database or schema of its own",
}
_UNREACHABLE = "Check that the server is running and that [store] database is right"


class Postgres(Backend):
    def __init__(self, url: str) -> None:
        self._options: dict[str, Any] = _DEFAULTS | _parse_url(url) | {"client_encoding": "utf8"}
        address = ":".join(str(self._options[name]) for name in ("host", "port") if name in self._options)
        self._place = f"postgresql://{address}/{self._options.get('dbname', '')}"
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            paramstyle="format",
            isolation_level="AUTOCOMMIT",
            use_native_hstore=False,
            pool_pre_ping=True,
            max_overflow=-1,
        )
        self._is_current = False

    def engine(self) -> Engine:
        if not self._is_current:
            self._create()
            apply_migrations(self, self._engine, self._place)
            self._is_current = True
        return self._engine

    @contextlib.contextmanager
    def transaction(self, engine: Engine) -> Iterator[Connection]:
        # At a stricter level, the transaction would not see what the writer that it waited for wrote.
        with engine.connect().execution_options(isolation_level="READ COMMITTED") as connection:
            with connection.begin():
                connection.execute(select(func.pg_advisory_xact_lock(_compute_lock_key("writer")), _KEEP_PLANS))
                yield connection
            search.merge_pending(connection)

    def lock(self, purpose: str) -> "_AdvisoryLock":
        return _AdvisoryLock(self, purpose)

    def explain(self, error: BaseException | None) -> StoreError:
        cause = str(error).partition("\n")[0].rstrip(".")
        advice = _ADVICE.get(getattr(error, "sqlstate", ""), _UNREACHABLE)
        return StoreError(f"Cannot use {self._place}: {cause}. {advice}; calls wait in the spool meanwhile.")

    def shrink(self) -> None:
        with self.engine().connect() as connection:
            connection.exec_driver_sql(f"VACUUM (ANALYZE, SKIP_LOCKED) {_TABLES}")

    def compact(self) -> None:
        with self.engine().connect() as connection:
            connection.exec_driver_sql(f"VACUUM FULL {_TABLES}")

    def close(self) -> None:
        self._engine.dispose()

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, **self._options)
        connection.execute(f"{_SESSION}; {_PLAN_EACH_READ}")
        connection.adapters.register_dumper(bytes, BytesBinaryDumper)  # Or COPY would choose one written in Python.
        connection.server_cursor_factory = _HeldCursor
        return connection

    def _create(self) -> None:
        with self._engine.connect() as connection:
            if _has_tables(connection):
                return
        with self.transaction(self._engine) as connection:
            if not _has_tables(connection):
                create_tables(connection)


class _HeldCursor(psycopg.ServerCursor[Any]):
    """The cursor for `yield_per`. Reads run outside a transaction, where a cursor must be declared WITH HOLD."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options["withhold"] = True
        super().__init__(*args, **options)


class _AdvisoryLock(threading.local):
    """A lock in PostgreSQL. It lasts as long as its connection, which is kept aside until the lock is released."""

    def __init__(self, database: Postgres, purpose: str) -> None:
        self._database, self._purpose = database, purpose
        self._holder: Connection | None = None

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def acquire(self, timeout: float | None = None, *, blocking: bool = True) -> contextlib.ExitStack:
        deadline = math.inf if timeout is None or timeout < 0 else time.monotonic() + timeout
        try:
            with contextlib.ExitStack() as opened:
                connection = opened.enter_context(self._database.engine().connect())
                while not connection.scalar(select(func.pg_try_advisory_lock(_compute_lock_key(self._purpose)))):
                    if not blocking or time.monotonic() >= deadline:
                        raise filelock.Timeout(self._purpose)
                    time.sleep(_POLL_S)
                opened.pop_all()
        except DBAPIError as error:
            raise self._database.explain(error.orig) from None
        self._holder, held = connection, contextlib.ExitStack()
        held.callback(self.release)
        return held

    def release(self) -> None:
        if connection := self._holder:
            self._holder = None
            # A connection that has failed has lost its lock already.
            with connection, contextlib.suppress(DBAPIError):
                connection.execute(select(func.pg_advisory_unlock_all()))


def _parse_url(url: str) -> dict[str, Any]:
    # The driver's own complaint would quote the password, and so would a host or name that took in part of it.
    with contextlib.suppress(psycopg.ProgrammingError):
        options = conninfo_to_dict(url)
        if not any("@" in str(options.get(name)) for name in ("host", "port", "dbname")):
            return options
    raise StoreError(
        "[store] database is not a PostgreSQL URL. Write postgresql://USER@HOST:PORT/NAME,"
        " and give the password in PGPASSWORD, or in the URL with its punctuation percent-encoded."
    )


def _compute_lock_key(purpose: str) -> ColumnElement[int]:
    """The key of an advisory lock. It includes the schema, since one database may have a store in each schema."""
    return func.hashtextextended(func.concat(func.current_schema(), f"/{purpose}"), 0)


def _has_tables(connection: Connection) -> bool:
    # Not `to_regclass`, whose cache can miss tables made while this transaction waited.
    query = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'alembic_version'"
    return connection.exec_driver_sql(query).first() is not None

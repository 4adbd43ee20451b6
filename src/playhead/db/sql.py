"""Small helpers for statements that several tables need."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from hashlib import sha256
from itertools import chain, islice, repeat
from typing import Any, TypeVarTuple

import msgspec
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    CursorResult,
    Dialect,
    FunctionElement,
    Row,
    Select,
    TableClause,
    any_,
    cast,
    column,
    func,
    insert,
    literal,
    select,
)
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import CompoundSelect
from sqlalchemy.types import NullType

_MAX_PARAMETERS = 900
_MAX_ARRAY = 5000
_FEW_ROWS = 8
_RUN = 50
_SHORT_BYTES = 4096
_MAX_LABEL = 600
"""Characters, of up to four bytes. An entry in a PostgreSQL index holds about 2,700 bytes."""
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_STEPS_PER_CHECK = 1000
STEPS_PER_ROW = 25
"""About as costly as one row from an index."""

_Ts = TypeVarTuple("_Ts")
Numbers = Select[int] | CompoundSelect[int]


class _Either(FunctionElement[Any]):
    inherit_cache = True


@compiles(_Either)
def _compile_either(element: _Either, compiler: SQLCompiler, **options: Any) -> str:
    sqlite, postgresql = element.clauses
    return f"({compiler.process(sqlite if compiler.dialect.name == 'sqlite' else postgresql, **options)})"


def either(*, sqlite: ColumnElement[Any], postgresql: ColumnElement[Any]) -> ColumnElement[Any]:
    """An expression that each database spells in its own way."""
    return _Either(sqlite, postgresql)


def make_storable(text: str) -> str:
    """The text without what databases refuse or stop reading at: NUL, and halves of surrogate pairs."""
    return text if text.isprintable() else _UNSTORABLE.sub("\ufffd", text)


def to_label(text: str) -> str:
    """The text as an indexed column holds it. A very long one ends in its hash, so that it stays distinct."""
    text = make_storable(text)
    return text if len(text) <= _MAX_LABEL else text[:_MAX_LABEL] + sha256(text.encode()).hexdigest()


def to_labels(texts: Sequence[str | None]) -> Sequence[str | None]:
    """Apply `to_label` to each text. Usually none changes, and one check of them all shows that."""
    joined = "".join(filter(None, texts))
    return texts if len(joined) <= _MAX_LABEL and joined.isprintable() else [text and to_label(text) for text in texts]


def insert_rows(
    connection: Connection, table: TableClause, rows: Sequence[tuple[Any, ...]], *, singly: bool = False
) -> None:
    """Insert tuples in the table's order of columns. SQLAlchemy's own handling of each value would triple the cost.

    In SQLite one statement takes many rows, unless they must go in `singly`.
    """
    if not rows:
        return
    if connection.dialect.name != "sqlite":
        _copy(connection, table, rows)
    elif singly or len(rows) < _FEW_ROWS:
        connection.exec_driver_sql(_compile_insert(table, connection.dialect), rows)
    else:
        _insert_in_runs(connection, table, rows)


def _insert_in_runs(connection: Connection, table: TableClause, rows: Sequence[tuple[Any, ...]]) -> None:
    """The driver looks for an adapter for each None, bool and bytes, which takes longer than storing it does."""
    marks, columns = [], list[Iterable[Any]]()
    for values in zip(*rows, strict=True):
        if values[0] is None and values.count(None) == len(rows):
            marks.append("NULL")
            continue
        marks.append("?")
        kinds = set(map(type, values)) if isinstance(values[0], bool | bytes) else None
        is_short = kinds == {bytes} and max(map(len, values)) < _SHORT_BYTES
        columns.append(map(int, values) if kinds == {bool} else map(bytearray, values) if is_short else values)
    names = ", ".join(f'"{column.name}"' for column in table.c)
    # OR FAIL spares SQLite a journal for each statement. After any failure, the whole transaction is undone.
    start, row = f"INSERT OR FAIL INTO {table.name} ({names}) VALUES ", f"({','.join(marks)})"
    flat, left = chain.from_iterable(zip(*columns, strict=True)), len(rows)
    for size in (min(_RUN, _MAX_PARAMETERS // len(columns)), 1):
        count, left = divmod(left, size)
        if runs := [tuple(islice(flat, size * len(columns))) for _ in range(count)]:
            connection.exec_driver_sql(start + ",".join([row] * size), runs)


def _copy(connection: Connection, table: TableClause, rows: Sequence[tuple[Any, ...]]) -> None:
    from psycopg import Error

    names = ", ".join(f'"{column.name}"' for column in table.c)
    statement = f"COPY {table.name} ({names}) FROM STDIN (FORMAT BINARY)"
    try:
        with closing(connection.connection.cursor()) as cursor, cursor.copy(statement) as copy:
            copy.set_types(_name_types(table, connection.dialect))
            for row in rows:
                copy.write_row(row)
    except Error as error:
        raise DBAPIError.instance(statement, None, error, Error) from None


@lru_cache(maxsize=64)
def _name_types(table: TableClause, dialect: Dialect) -> list[str]:
    return [column.type.compile(dialect).partition(" COLLATE")[0].lower() for column in table.c]


@lru_cache(maxsize=64)
def _compile_insert(table: TableClause, dialect: Dialect) -> str:
    return str(insert(table).compile(dialect=dialect))


def look_up(connection: Connection, key: Column[Any], value: Column[Any], keys: Iterable[Any]) -> dict[Any, Any]:
    """The value for each of `keys` that has a row."""
    found: dict[Any, Any] = {}
    for result in _for_keys(connection, f'SELECT "{key.name}", "{value.name}"', key, keys):
        found.update(result.all())
    return found


def select_first_in(
    connection: Connection, key: Column[Any], value: Column[Any], keys: Sequence[Any], limit: int
) -> Sequence[Any]:
    """The first pairs of key and value in the order of the keys, which must fit one statement."""
    end = f' ORDER BY "{key.name}" LIMIT {limit}'
    return _for_keys(connection, f'SELECT "{key.name}", "{value.name}"', key, keys, end)[0].all()


def select_in(connection: Connection, query: Select[*_Ts], key: Column[Any], keys: Iterable[Any]) -> list[Row[*_Ts]]:
    """The rows of a query whose `key` is one of `keys`, which may be more than fit one statement."""
    return [row for group in groups(list(keys)) for row in connection.execute(query.where(key.in_(group)))]


def delete_rows(connection: Connection, key: Column[Any], keys: Iterable[Any]) -> None:
    _for_keys(connection, "DELETE", key, keys)


def _for_keys(
    connection: Connection, verb: str, key: Column[Any], keys: Iterable[Any], end: str = ""
) -> list[CursorResult[Any, Any]]:
    """Run a statement for the rows with these keys.

    The SQL is written by hand, since SQLAlchemy takes longer to expand a list than the database does to look it up.
    """
    start = f'{verb} FROM {key.table.name} WHERE "{key.name}"'
    if connection.dialect.name != "sqlite":
        arrays = map(_write_array, groups(list(keys), _MAX_ARRAY))
        return [connection.exec_driver_sql(f"{start} = ANY(%s){end}", (array,)) for array in arrays]
    return [
        connection.exec_driver_sql(f"{start} IN ({','.join('?' * len(group))}){end}", tuple(group))
        for group in groups(list(keys))
    ]


def _write_array(values: Sequence[Any]) -> str | list[Any]:
    """A parameter for PostgreSQL. Its driver would write a list out one value at a time, in Python."""
    if isinstance(values[0], bytes):
        return r"{\\x" + r",\\x".join(map(bytes.hex, values)) + "}"
    text = msgspec.json.encode(values).decode()
    return list(values) if "\\" in text else f"{{{text[1:-1]}}}"


def groups(values: Sequence[Any], size: int = _MAX_PARAMETERS) -> Iterator[Sequence[Any]]:
    """The values, in groups that fit one statement."""
    for start in range(0, len(values), size):
        yield values[start : start + size]


def read_max(connection: Connection, key: Column[int]) -> int:
    return connection.exec_driver_sql(f'SELECT max("{key.name}") FROM {key.table.name}').scalar() or 0


def starts_with(column: Column[str], prefix: str) -> ColumnElement[bool]:
    """A range, which an index can serve."""
    return (column >= prefix) & (column <= prefix + "\U0010ffff")


def run_with_step_limit(connection: Connection, steps: int, query: Numbers) -> Sequence[int] | None:
    """What the query gives, or None if that takes more than `steps` of SQLite's virtual machine, or as much work."""
    if connection.dialect.name != "sqlite":
        # Planned for all its rows and read only in part. Under a plain LIMIT, the planner would bet on a table scan.
        most, whole = steps // STEPS_PER_ROW, query.cte().prefix_with("MATERIALIZED")
        found = connection.scalars(select(whole).limit(most + 1)).all()
        return found if len(found) <= most else None
    driver = connection.connection
    # The handler runs no Python code, because the driver would swallow a Ctrl-C raised there.
    is_spent = chain(repeat(False, steps // _STEPS_PER_CHECK), repeat(True)).__next__
    driver.set_progress_handler(is_spent, _STEPS_PER_CHECK)
    try:
        return connection.scalars(query).all()
    except OperationalError as error:
        if getattr(error.orig, "sqlite_errorcode", None) != sqlite3.SQLITE_INTERRUPT:
            raise
        return None
    finally:
        driver.set_progress_handler(None, 0)


def where_among(connection: Connection, key: ColumnElement[int], numbers: Iterable[int]) -> ColumnElement[bool]:
    """Holds where the key is one of these numbers. They are passed as one parameter, so there is no limit on them."""
    listed = msgspec.json.encode(list(numbers)).decode()
    if connection.dialect.name == "sqlite":
        return key.in_(select(column("value")).select_from(func.json_each(listed)))
    # With no type of its own, the text is read once as an array, and not again for each row.
    return key == any_(cast(literal(f"{{{listed[1:-1]}}}", NullType()), ARRAY(BigInteger)))

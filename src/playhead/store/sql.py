"""Small helpers for statements that several tables need."""

import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, FunctionElement, Table, func, insert, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

_MAX_PARAMETERS = 900
_MAX_LABEL = 600
"""Characters, of up to four bytes. An entry in a PostgreSQL index holds about 2,700 bytes."""
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class _Either(FunctionElement[Any]):
    inherit_cache = True


@compiles(_Either)
def _compile_either(element: _Either, compiler: SQLCompiler, **options: Any) -> str:
    sqlite, postgresql = element.clauses
    return f"({compiler.process(sqlite if compiler.dialect.name == 'sqlite' else postgresql, **options)})"


def either(*, sqlite: ColumnElement[Any], postgresql: ColumnElement[Any]) -> ColumnElement[Any]:
    """An expression that each database spells in its own way."""
    return _Either(sqlite, postgresql)


def storable(text: str) -> str:
    """The text without what databases refuse or stop reading at: NUL, and halves of surrogate pairs."""
    return text if text.isprintable() else _UNSTORABLE.sub("\ufffd", text)


def label(text: str) -> str:
    """The text as an indexed column holds it. A very long one ends in its hash, so that it stays distinct."""
    text = storable(text)
    return text if len(text) <= _MAX_LABEL else text[:_MAX_LABEL] + sha256(text.encode()).hexdigest()


def insert_rows(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert tuples in the table's order of columns. SQLAlchemy's own handling of each value would triple the cost."""
    if rows:
        connection.exec_driver_sql(str(insert(table).compile(connection)), rows)


def look_up(connection: Connection, key: Column[Any], value: Column[Any], keys: Iterable[Any]) -> dict[Any, Any]:
    """The value for each of `keys` that has a row."""
    found: dict[Any, Any] = {}
    for group in groups(list(keys)):
        found.update(connection.execute(select(key, value).where(key.in_(group))).all())
    return found


def groups(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The values, in lots that fit one statement."""
    for start in range(0, len(values), _MAX_PARAMETERS):
        yield values[start : start + _MAX_PARAMETERS]


def highest(connection: Connection, key: Column[int]) -> int:
    return connection.scalar(select(func.max(key))) or 0


def starts_with(column: Column[str], prefix: str) -> ColumnElement[bool]:
    """A range, which an index can serve."""
    return (column >= prefix) & (column <= prefix + "\U0010ffff")

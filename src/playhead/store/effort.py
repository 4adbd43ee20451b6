"""Queries that SQLite gives up on if they turn out long."""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

import msgspec
from sqlalchemy import Connection, Select, column, func, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.sql.expression import CompoundSelect

Numbers = Select[int] | CompoundSelect[int]

_STEPS_PER_CHECK = 1000


def within(connection: Connection, steps: int, query: Numbers) -> Sequence[int] | None:
    """What the query gives, or None if that takes SQLite's virtual machine more than `steps`."""
    driver = connection.connection
    # No Python code, in which the driver would swallow a Ctrl-C.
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


def each(numbers: Iterable[int]) -> Select[int]:
    """Any amount of numbers, as one parameter."""
    return select(column("value")).select_from(func.json_each(msgspec.json.encode(list(numbers)).decode()))

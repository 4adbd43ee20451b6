"""A random sample of the records that a filter selects, for figures whose cost must not follow the store's size."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from playhead.db import paging
from playhead.db.filter_sql import Condition, where_matching
from playhead.db.schema import records
from playhead.db.sql import where_among
from playhead.filters import Filter

SIZE = 10_000
"""About how many matching records a sample holds."""

_FIRST_LOOK = 1000
"""How many records are tested to learn roughly how many match."""
_TESTS_PER_READ = 4
"""How many records can be tested against a filter in the time that it takes to read and total one."""


class Selection(NamedTuple):
    """Records, each of which stands for `one_in` of those that match."""

    condition: Condition
    one_in: int = 1


def choose_sample(connection: Connection, filter: Filter) -> Selection:
    """A sample of the matching records, or all of them if that is about as quick. The same store gives the same one."""
    if len(numbers := _find_span(connection, filter)) > 2 * SIZE:
        run = max(1, len(numbers) // _FIRST_LOOK)
        matches = len(paging.keep_matching(connection, filter, _draw(numbers, run))) * run
        if (one_in := matches // SIZE) > 1 and len(numbers) // one_in <= matches * _TESTS_PER_READ:
            found = paging.keep_matching(connection, filter, _draw(numbers, one_in))
            return Selection(where_among(connection, records.c.seq, found), one_in)
    return Selection(paging.where_indexed(connection, filter))


def _find_span(connection: Connection, filter: Filter) -> range:
    """A range that holds the numbers of all the records in the filter's time."""
    seq, created = records.c.seq, records.c.created
    first, last, earliest, latest = connection.execute(
        select(*[select(end(column)).scalar_subquery() for column in (seq, created) for end in (func.min, func.max)])
    ).one()
    during = where_matching(Filter(tuple(term for term in filter.terms if term.field == "time")))
    # Narrowing reads an index entry for each record in that time, which is in vain if the time covers them all.
    ends = select(func.count(created.distinct())).where(created.in_([earliest, latest]), during)
    if first is not None and connection.scalar(ends) != len({earliest, latest}):
        first, last = connection.execute(select(func.min(seq), func.max(seq)).where(during)).one()
    return range(0) if first is None else range(first, last + 1)


def _draw(numbers: range, one_in: int) -> Sequence[int]:
    """One number from each run of `one_in`. A fixed stride could keep step with traffic that takes turns."""
    chance = random.Random(one_in).random
    return [start + int(chance() * one_in) for start in numbers[::one_in]]

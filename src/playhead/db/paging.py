"""One page of a list, at a cost that does not follow the size of the store.

Walking back in time suits a common value, and gathering a term's records from its index suits a rare one. SQLite
cannot tell which it has, so both are tried, with a limit on the work that grows until one of them ends.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, and_, func, select, true

from playhead.db import search
from playhead.db.bodies import select_exchanges_with
from playhead.db.feedback import select_in_voted_threads
from playhead.db.filter_sql import (
    Condition,
    has_own_table,
    select_from_own_table,
    where_kind_listed,
    where_listed,
    where_matching,
)
from playhead.db.records import Position, find_newest, find_numbers
from playhead.db.schema import BLOCK, BLOCK_BITS, NUMBERS, SHAPE_COLUMNS, records
from playhead.db.sql import Numbers, read_max, run_with_step_limit, select_numbers, where_among
from playhead.db.steps import select_thread
from playhead.filters import Filter, Term
from playhead.filters.terms import TEXTS

_FIRST_SCAN = 200
_LONGEST_SCAN = 50_000
_STEPS_PER_RECORD = 100
"""About as costly as walking past one record."""

_SHAPED = {"model", *SHAPE_COLUMNS}
_LABELS = {"session", "trace", "user", "release"}

# One record of each shape, found by leaping through the index.
_other = records.alias()
_lowest = select(func.min(_other.c.shape).label("shape"))
_shapes = _lowest.cte(recursive=True)
_next = _lowest.where(_other.c.shape > _shapes.c.shape).correlate(_shapes).scalar_subquery()
_shapes = _shapes.union_all(select(_next).where(_shapes.c.shape.is_not(None)))
_sample = select(_other.c.seq).where(_other.c.shape == _shapes.c.shape).limit(1).correlate(_shapes).scalar_subquery()
_SAMPLES = select(_sample).select_from(_shapes)


class _QueryPlan(NamedTuple):
    """A filter's terms, split by whether an index can give their records in order of time."""

    walk: Condition
    """The condition whose index is walked, newest record first."""
    others: list[Condition]
    """Conditions whose indexes could have been walked instead."""
    terms: list[Term]
    """The remaining terms."""


def find_page(connection: Connection, filter: Filter, limit: int, before: Position | None) -> list[Position]:
    """The newest records that a list with this filter shows."""
    if connection.dialect.name != "sqlite":
        return find_newest(connection, where_listed(filter), limit, before)
    found: list[Position] = []
    scan = max(limit, _FIRST_SCAN)
    while len(found) < limit:
        steps = scan * _STEPS_PER_RECORD
        plan = _make_plan(connection, filter, steps)
        if not (plan.others or plan.terms):
            return found + find_newest(connection, plan.walk, limit - len(found), before)
        for query, rest in _list_index_queries(connection, plan):
            # Testing many more would cost more than this part of the walk, which may well fill the page.
            if (numbers := run_with_step_limit(connection, steps, query)) is not None and len(numbers) <= 4 * scan:
                return (found + _filter_candidates(connection, rest, numbers, before, steps))[:limit]
        if scan >= _LONGEST_SCAN and all(term.field not in TEXTS for term in plan.terms):
            # No index helps, and SQLite ends the walk sooner alone.
            return found + find_newest(connection, plan.walk & _where_plan_holds(plan), limit - len(found), before)
        walked = find_newest(connection, plan.walk, scan, before)
        found += _filter_candidates(connection, plan, [position.seq for position in walked], before, steps)
        if len(walked) < scan:
            break
        before, scan = walked[-1], min(scan * 4, _LONGEST_SCAN)
    return found[:limit]


def where_indexed(connection: Connection, filter: Filter) -> Condition:
    """As `where_listed`, for reading every match, with what SQLite needs to use the indexes of shapes and numbers."""
    condition, wanted = where_listed(filter), [term for term in filter.terms if not term.negated]
    if connection.dialect.name != "sqlite" or any(term.field in _LABELS or has_own_table(term) for term in wanted):
        return condition
    if any(term.field in NUMBERS for term in wanted):
        return condition & _where_in_any_block(connection)
    shaped = Filter(tuple(term for term in filter.terms if term.field in _SHAPED))
    if not shaped.terms or shaped.includes_hidden != filter.includes_hidden:
        return condition
    return condition & _make_plan(connection, shaped, _LONGEST_SCAN * _STEPS_PER_RECORD).walk


def keep_matching(connection: Connection, filter: Filter, numbers: Sequence[int]) -> Sequence[int]:
    """Those of these records that a list with this filter shows. Each is tested alone, whatever else matches."""
    if connection.dialect.name != "sqlite":
        return find_numbers(connection, where_among(connection, records.c.seq, numbers) & where_listed(filter))
    plan = _QueryPlan(where_kind_listed(filter), [], list(filter.terms))
    return [seq for _, seq in _filter_candidates(connection, plan, numbers, None, len(numbers) * _STEPS_PER_RECORD)]


def _make_plan(connection: Connection, filter: Filter, steps: int) -> _QueryPlan:
    times = [term for term in filter.terms if term.field == "time"]
    labels = [term for term in filter.terms if term.field in _LABELS and not (term.negated or "*" in str(term.value))]
    shaped = [term for term in filter.terms if term.field in _SHAPED]
    ordered, served = [_where_all(term) for term in labels], [*times, *labels]
    if shaped:
        fitting = (where_kind_listed(filter) & _where_all(*shaped)).is_(true())
        query = select(records.c.shape).where(records.c.seq.in_(_SAMPLES), fitting)
        if (shapes := run_with_step_limit(connection, steps, query)) is not None:
            ordered.append(records.c.shape.in_(select_numbers(shapes)))
            served += shaped
    walk = and_(where_kind_listed(filter), _where_all(*times), *ordered[:1])
    return _QueryPlan(walk, ordered[1:], [term for term in filter.terms if term not in served])


def _list_index_queries(connection: Connection, plan: _QueryPlan) -> Iterator[tuple[Numbers, _QueryPlan]]:
    """Each query that gives all the wanted records among others, with what is then left to test."""
    for condition in plan.others:
        yield select(records.c.seq).where(condition), plan
    for term in plan.terms:
        if not term.negated and term.field != "final":
            rest = [other for other in plan.terms if other is not term]
            yield _select_by_index(connection, term), plan._replace(terms=rest)


def _select_by_index(connection: Connection, term: Term) -> Numbers:
    if term.field in TEXTS:
        return select_exchanges_with(str(term.value), term.field)
    if term.field == "thread":
        return select_thread(str(term.value))
    if term.field == "thread_feedback":
        return select_in_voted_threads(str(term.value))
    if has_own_table(term):
        return select_from_own_table(term)
    query = select(records.c.seq).where(_where_all(term))
    return query.where(_where_in_any_block(connection)) if term.field in NUMBERS else query


def _where_in_any_block(connection: Connection) -> Condition:
    return BLOCK.in_(select_numbers(range((read_max(connection, records.c.seq) >> BLOCK_BITS) + 1)))


def _filter_candidates(
    connection: Connection, plan: _QueryPlan, numbers: Sequence[int], before: Position | None, steps: int
) -> list[Position]:
    """The records among `numbers` that pass the plan, newest first."""
    left = find_newest(connection, records.c.seq.in_(select_numbers(numbers)) & _where_plan_holds(plan), None)
    left = [position for position in left if before is None or position < before]
    for term in plan.terms:
        if term.field in TEXTS:
            seqs = [position.seq for position in left]
            holders = search.filter_by_phrase(connection, str(term.value), term.field, seqs, steps)
            left = [position for position in left if (position.seq in holders) != term.negated]
    return left


def _where_plan_holds(plan: _QueryPlan) -> Condition:
    """A plan's conditions, except its text searches. `IS TRUE` keeps SQLite from choosing another index."""
    tests = [_where_term_holds(term) for term in plan.terms if term.field not in TEXTS]
    return and_(plan.walk, *plan.others, *tests).is_(true())


def _where_term_holds(term: Term) -> Condition:
    """The term as a question about one record."""
    if not has_own_table(term):
        return _where_all(term)
    query = select_from_own_table(term)
    holds = query.where(query.selected_columns[0] == records.c.seq).exists()
    return ~holds if term.negated else holds


def _where_all(*terms: Term) -> Condition:
    return where_matching(Filter(terms))

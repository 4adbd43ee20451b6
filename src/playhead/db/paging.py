"""One page of a list, at a cost that does not follow the size of the store.

Walking back in time suits a common value, and gathering a term's records from its index suits a rare one. A
planner often cannot tell which it has, so both are tried, with a limit on the work that grows until one of them ends.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, and_, func, select, true

from playhead.db import search
from playhead.db.bodies import find_exchanges_with
from playhead.db.feedback import select_in_voted_threads
from playhead.db.filter_sql import (
    Condition,
    has_own_table,
    select_from_own_table,
    where_kind_listed,
    where_listed,
    where_matching,
)
from playhead.db.records import Position, find_newest
from playhead.db.schema import BLOCK, BLOCK_BITS, NUMBERS, SHAPE_COLUMNS, records
from playhead.db.sql import STEPS_PER_ROW, Numbers, read_max, run_with_step_limit, where_among
from playhead.db.steps import select_thread
from playhead.filters import Filter, Term
from playhead.filters.terms import TEXTS

_FIRST_SCAN = 200
_FEW = 2000
_LONGEST_SCAN = 50_000
_STEPS_PER_RECORD = 4 * STEPS_PER_ROW
"""About as costly as walking past one record."""
_STEPS_FOR_A_WORD = 20_000 * STEPS_PER_ROW

_SHAPED = {"model", *SHAPE_COLUMNS}
_LABELS = {"session", "trace", "user", "release"}

# One record of each shape, found by leaping through the index.
_other = records.alias()
_lowest = select(func.min(_other.c.shape).label("shape"))
_shapes = _lowest.cte(recursive=True)
_next = _lowest.where(_other.c.shape > _shapes.c.shape).correlate(_shapes).scalar_subquery()
_shapes = _shapes.union_all(select(_next).where(_shapes.c.shape.is_not(None)))
_sample = select(_other.c.seq).where(_other.c.shape == _shapes.c.shape).limit(1).correlate(_shapes).scalar_subquery()
_last_use = select(func.max(_other.c.created)).where(_other.c.shape == _shapes.c.shape).correlate(_shapes)
_LATEST = select(func.max(_last_use.scalar_subquery())).select_from(_shapes)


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
    found: list[Position] = []
    scan = max(limit, _FIRST_SCAN)
    while len(found) < limit:
        steps = scan * _STEPS_PER_RECORD
        plan = _make_plan(connection, filter, steps)
        if not (plan.others or plan.terms):
            return found + find_newest(connection, plan.walk, limit - len(found), before)
        for numbers, rest in _gather_from_indexes(connection, plan, steps):
            # Testing many more would cost more than this part of the walk, which may well fill the page.
            if numbers is not None and len(numbers) <= 4 * scan:
                return (found + _filter_candidates(connection, rest, numbers, before, steps))[:limit]
        if scan >= _LONGEST_SCAN and all(term.field not in TEXTS for term in plan.terms):
            # No index helps, and the database ends the walk sooner alone.
            return found + find_newest(connection, plan.walk & _where_plan_holds(plan), limit - len(found), before)
        walked = find_newest(connection, plan.walk, scan, before)
        found += _filter_candidates(connection, plan, [position.seq for position in walked], before, steps)
        if len(walked) < scan:
            break
        before, scan = walked[-1], min(scan * 4, _LONGEST_SCAN)
    return found[:limit]


def where_indexed(connection: Connection, filter: Filter) -> Condition:
    """As `where_listed`, for reading every match, with what it takes to use the indexes of shapes and numbers."""
    condition, wanted = where_listed(filter), [term for term in filter.terms if not term.negated]
    if any(term.field in _LABELS or has_own_table(term) for term in wanted):
        return condition
    # PostgreSQL takes any word for a common one, and would read every record.
    for term in [term for term in wanted if term.field in TEXTS and connection.dialect.name != "sqlite"]:
        if (numbers := find_exchanges_with(connection, str(term.value), term.field, _STEPS_FOR_A_WORD)) is not None:
            return condition & where_among(connection, records.c.seq, numbers)
    if any(term.field in NUMBERS for term in wanted):
        return condition & _where_in_any_block(connection)
    shaped = Filter(tuple(term for term in filter.terms if term.field in _SHAPED))
    if not shaped.terms or shaped.includes_hidden != filter.includes_hidden:
        return condition
    return condition & _make_plan(connection, shaped, _LONGEST_SCAN * _STEPS_PER_RECORD).walk


def keep_matching(connection: Connection, filter: Filter, numbers: Sequence[int]) -> Sequence[int]:
    """Those of these records that a list with this filter shows. Each is tested alone, whatever else matches."""
    plan = _QueryPlan(where_kind_listed(filter), [], list(filter.terms))
    return [seq for _, seq in _filter_candidates(connection, plan, numbers, None, len(numbers) * _STEPS_PER_RECORD)]


def _make_plan(connection: Connection, filter: Filter, steps: int) -> _QueryPlan:
    times = [term for term in filter.terms if term.field == "time"]
    labels = [term for term in filter.terms if term.field in _LABELS and not (term.negated or "*" in str(term.value))]
    shaped = [term for term in filter.terms if term.field in _SHAPED]
    ordered, served = [_where_all(term) for term in labels], [*times, *labels]
    if shaped:
        fitting = (where_kind_listed(filter) & _where_all(*shaped)).is_(true())
        # A row for each shape, null unless it fits, so that a limit on the rows also limits the work.
        tested = select(records.c.shape).where(records.c.seq == _sample, fitting).scalar_subquery()
        if (shapes := run_with_step_limit(connection, steps, select(tested).select_from(_shapes))) is not None:
            ordered.append(_where_shaped(connection, [each for each in shapes if each is not None]))
            served += shaped
    walk = and_(where_kind_listed(filter), _where_all(*times), *ordered[:1])
    return _QueryPlan(walk, ordered[1:], [term for term in filter.terms if term not in served])


def _where_shaped(connection: Connection, shapes: Sequence[int]) -> Condition:
    condition = where_among(connection, records.c.shape, shapes)
    if connection.dialect.name == "sqlite":
        return condition
    # PostgreSQL walks all the records by time. So a few are named, and for more it starts where they were last seen.
    few = connection.scalars(select(records.c.seq).where(condition).order_by(records.c.shape).limit(_FEW + 1)).all()
    if len(few) <= _FEW:
        return where_among(connection, records.c.seq, few)
    latest = connection.scalar(_LATEST.where(where_among(connection, _shapes.c.shape, shapes)))
    return condition & (records.c.created <= (latest or 0))


def _gather_from_indexes(
    connection: Connection, plan: _QueryPlan, steps: int
) -> Iterator[tuple[Sequence[int] | None, _QueryPlan]]:
    """From each index, all the wanted records among others, or None past `steps`; and what is then left to test."""
    for condition in plan.others:
        yield run_with_step_limit(connection, steps, select(records.c.seq).where(condition)), plan
    for term in plan.terms:
        if not term.negated and term.field != "final":
            rest = plan._replace(terms=[other for other in plan.terms if other is not term])
            if term.field in TEXTS:
                yield find_exchanges_with(connection, str(term.value), term.field, steps), rest
            else:
                yield run_with_step_limit(connection, steps, _select_by_index(connection, term)), rest


def _select_by_index(connection: Connection, term: Term) -> Numbers:
    if term.field == "thread":
        return select_thread(str(term.value))
    if term.field == "thread_feedback":
        return select_in_voted_threads(str(term.value))
    if has_own_table(term):
        return select_from_own_table(term)
    query = select(records.c.seq).where(_where_all(term))
    return query.where(_where_in_any_block(connection)) if term.field in NUMBERS else query


def _where_in_any_block(connection: Connection) -> Condition:
    return where_among(connection, BLOCK, range((read_max(connection, records.c.seq) >> BLOCK_BITS) + 1))


def _filter_candidates(
    connection: Connection, plan: _QueryPlan, numbers: Sequence[int], before: Position | None, steps: int
) -> list[Position]:
    """The records among `numbers` that pass the plan, newest first."""
    left = find_newest(connection, where_among(connection, records.c.seq, numbers) & _where_plan_holds(plan), None)
    left = [position for position in left if before is None or position < before]
    for term in plan.terms:
        if term.field in TEXTS:
            seqs = [position.seq for position in left]
            holders = search.filter_by_phrase(connection, str(term.value), term.field, seqs, steps)
            left = [position for position in left if (position.seq in holders) != term.negated]
    return left


def _where_plan_holds(plan: _QueryPlan) -> Condition:
    """A plan's conditions, except its text searches. `IS TRUE` keeps the planner from choosing another index."""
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

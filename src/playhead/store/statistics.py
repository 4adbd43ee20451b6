"""Totals over records. Money is added as decimals, which the `cost` column does not hold."""

from collections import defaultdict
from decimal import MAX_PREC, Context, Decimal

from sqlalchemy import Connection, Text, cast, func, null, select

from playhead.filters import Filter
from playhead.store.conditions import matching
from playhead.store.schema import records

_columns = records.c
_USD = func.json_extract(cast(_columns.summary, Text), "$.cost.usd")
_add = Context(prec=MAX_PREC).add


def spending(connection: Connection, filter: Filter, per: str | None, before_us: int) -> dict[str | None, Decimal]:
    """What calls of every kind cost, for each value of the field `per`. Only those that had ended by then count."""
    ended = _columns.created + func.round(func.coalesce(_columns.latency, 0) * 1000)
    query = select(_columns[per] if per else null(), _USD).where(matching(filter), _columns.cost > 0, ended < before_us)
    totals: dict[str | None, Decimal] = defaultdict(Decimal)
    for holder, usd in connection.execute(query):
        totals[holder] = _add(totals[holder], Decimal(usd))
    return totals

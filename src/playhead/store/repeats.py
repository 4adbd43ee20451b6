"""Which exchanges repeat what others asked, as an agent's later turns do."""

import contextlib
from bisect import bisect_right
from collections.abc import Iterable

from sqlalchemy import Connection, select

from playhead.errors import StoreError
from playhead.store.cutting import cut, history_end
from playhead.store.exchanges import load
from playhead.store.schema import exchanges, links
from playhead.store.sql import groups
from playhead.wire import APIS


def repeating(connection: Connection, seqs: Iterable[int]) -> set[int]:
    """The exchanges whose request begins with all the messages of one of these, which includes themselves."""
    starts: set[int] = set()
    for seq in seqs:
        with contextlib.suppress(StoreError):  # A damaged record can still be erased.
            starts.add(_last_message_link(connection, seq))
    found: set[int] = set()
    for group in groups(list(starts)):
        below = select(links.c.id).where(links.c.id.in_(group)).cte(recursive=True)
        below = below.union(select(links.c.id).where(links.c.parent == below.c.id))
        found.update(connection.scalars(select(exchanges.c.seq).where(exchanges.c.request_link.in_(select(below)))))
    return found


def _last_message_link(connection: Connection, seq: int) -> int:
    exchange = load(connection, seq)
    key = APIS[exchange.api].history_key
    ends = cut(exchange.request, key).ends
    link: int = connection.execute(select(exchanges.c.request_link).where(exchanges.c.seq == seq)).scalar_one()
    for _ in ends[bisect_right(ends, history_end(exchange.request, key)) or len(ends) :]:
        link = connection.execute(select(links.c.parent).where(links.c.id == link)).scalar_one()
    return link

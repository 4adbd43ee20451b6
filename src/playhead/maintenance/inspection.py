"""Check one stored exchange: its bodies against its hashes, its snapshot, and the row that lists read."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from sqlalchemy import Connection, LargeBinary, Row, bindparam, cast, select

from playhead.db import exchanges
from playhead.db.blobs import MissingObject
from playhead.db.bodies import pieces_after, read_response
from playhead.db.compression import decompress
from playhead.db.records import unpack
from playhead.db.schema import links, records
from playhead.exchange import Exchange
from playhead.store.derive import derive
from playhead.store.snapshots import Snapshots
from playhead.wire.json_values import as_list, as_object

FaultKind = Literal["changed", "removed", "inserted", "hidden", "index", "snapshot", "rewritten"]
Problem = tuple[FaultKind, str]

_CACHE_BYTES = 64 << 20
_BYTES_PER_LINK = 200
_MAY_CHANGE = frozenset({"score", "partial_score", "summary", "evaluation", "notes"})
_REINDEX = "Run `playhead reindex`."

_LINK = select(links.c.parent, links.c.piece).where(links.c.id == bindparam("link"))
_COLUMNS = [column.name for column in records.c[1:-1]]
_RECORD = select(*records.c[1:-2], cast(records.c.summary, LargeBinary)).where(records.c.seq == bindparam("seq"))


class Inspector:
    """Remembers recent pieces, so that each turn of a long session reads from storage only what it adds."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._links: dict[int, tuple[int, bytes]] = {}
        self._size = 0
        self._ahead: dict[int, bytes] = {}

    def problems(self, connection: Connection, row: Row[Any]) -> Iterator[Problem]:
        try:
            exchange = exchanges.restore(row, partial(self._piece, connection), partial(self._request, connection))
        except (exchanges.Damaged, MissingObject):
            yield "changed", "The request or the response is missing, or is not the one that was stored."
            return
        if (indexed := connection.execute(_RECORD, {"seq": row.seq}).one_or_none()) is None:
            yield "hidden", f"The row in the index is gone, so lists leave it out. {_REINDEX}"
        elif exchange.snapshot and self._snapshots.get(exchange.snapshot) is None:
            yield "snapshot", f"The prices and evaluators in snapshots/{exchange.snapshot}.json are missing or edited."
        else:
            yield from self._disagreements(exchange, tuple(indexed))

    def _disagreements(self, exchange: Exchange, indexed: tuple[Any, ...]) -> Iterator[Problem]:
        if (derived := derive([exchange], self._snapshots)[0].row) == indexed:
            return
        due, found = _fields(derived), _fields(indexed)
        if names := [name for name in due if found.get(name) != due[name]]:
            # Reindexing keeps a record's price row, so it cannot mend one.
            is_repriced = "cost.usd" in found and "cost.price_row" in names
            advice = "Its price row is not its snapshot's." if is_repriced else _REINDEX
            yield "index", f"The index disagrees with the stored call on {', '.join(names[:6])}. {advice}"

    def _request(self, connection: Connection, link: int) -> bytes:
        if self._size > _CACHE_BYTES:
            self._links, self._size = {}, 0
        parts = []
        while known := self._links.get(link) or self._read(connection, link):
            link, data = known
            parts.append(data)
        return b"".join(reversed(parts))

    def _read(self, connection: Connection, link: int) -> tuple[int, bytes] | None:
        """A link's parent and bytes. A parent's id is the lower; requiring that ends the walk in a damaged store."""
        row = connection.execute(_LINK, {"link": link}).one_or_none() if link else None
        if row is None or row.parent >= link:
            return None
        data = self._piece(connection, row.piece)
        self._links[link], self._size = (row.parent, data), self._size + len(data) + _BYTES_PER_LINK
        return row.parent, data

    def _piece(self, connection: Connection, piece: int) -> bytes:
        # Pieces are numbered in the order of first use, so reading ahead saves object storage a request for each.
        if piece > next(reversed(self._ahead), 0):
            self._ahead = {id: data for id, data, _ in pieces_after(connection, piece - 1)}
        return decompress(data) if (data := self._ahead.get(piece)) else read_response(connection, piece)


def _fields(row: tuple[Any, ...]) -> dict[str, Any]:
    """A row's columns and the fields of its summary, by dotted name."""
    fields = {f"column {name}": value for name, value in zip(_COLUMNS, row, strict=True) if name not in _MAY_CHANGE}
    for name, value in (unpack(row[-1], dict[str, Any]) or {}).items():
        if name not in _MAY_CHANGE:
            fields |= (
                {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
            )
    # A field that was added after a row was written is absent from it, which is the same as null.
    fields["execution.attempts"] = [
        {key: item for key, item in as_object(attempt).items() if item is not None}
        for attempt in as_list(fields.get("execution.attempts"))
    ]
    return fields

"""Check one stored exchange: its bodies against its hashes, its snapshot, and the row that lists read."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from playhead.db import exchanges, records
from playhead.db.blobs import MissingObject
from playhead.db.bodies import CachingReader
from playhead.db.chain import ChainRow
from playhead.db.database import Connection
from playhead.db.records import unpack
from playhead.exchange import Exchange
from playhead.store.derive import derive
from playhead.store.snapshots import Snapshots
from playhead.wire.json_values import as_list, as_object

FaultKind = Literal["changed", "removed", "inserted", "hidden", "index", "snapshot", "rewritten"]
Problem = tuple[FaultKind, str]

_MAY_CHANGE = frozenset({"score", "partial_score", "summary", "evaluation", "notes"})
_REINDEX = "Run `playhead reindex`."


class Inspector:
    """Checks exchanges one after another, which is quickest in the order of the chain."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._reader = CachingReader()

    def problems(self, connection: Connection, row: ChainRow) -> Iterator[Problem]:
        try:
            piece_at = partial(self._reader.read_piece, connection)
            exchange = exchanges.assemble(row, piece_at, partial(self._reader.read_request, connection))
        except (exchanges.Damaged, MissingObject):
            yield "changed", "The request or the response is missing, or is not the one that was stored."
            return
        if (indexed := records.read_row(connection, row.seq)) is None:
            yield "hidden", f"The row in the index is gone, so lists leave it out. {_REINDEX}"
        elif exchange.snapshot and self._snapshots.get(exchange.snapshot) is None:
            yield "snapshot", f"The prices and evaluators in snapshots/{exchange.snapshot}.json are missing or edited."
        else:
            yield from self._disagreements(exchange, indexed)

    def _disagreements(self, exchange: Exchange, indexed: tuple[Any, ...]) -> Iterator[Problem]:
        if (derived := derive([exchange], self._snapshots)[0].row) == indexed:
            return
        due, found = _flatten_row(derived), _flatten_row(indexed)
        if names := [name for name in due if found.get(name) != due[name]]:
            # Reindexing keeps a record's price row, so it cannot mend one.
            is_repriced = "cost.usd" in found and "cost.price_row" in names
            advice = "Its price row is not its snapshot's." if is_repriced else _REINDEX
            yield "index", f"The index disagrees with the stored call on {', '.join(names[:6])}. {advice}"


def _flatten_row(row: tuple[Any, ...]) -> dict[str, Any]:
    """A row's columns and the fields of its summary, by dotted name."""
    columns = zip(records.ROW_COLUMNS, row, strict=True)
    fields = {f"column {name}": value for name, value in columns if name not in _MAY_CHANGE}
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

"""Copying the tables of one database into another, batch by batch. The source is only read.

An empty target first takes the source's head, so each exchange keeps its place in the chain, and calls that are
recorded meanwhile follow on. In any other target, the exchanges join the end of its own chain.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Table, delete, insert, select

from playhead.db import chain, exchanges, feedback, records, rollups, schema, spans, state, steps
from playhead.db.bodies import Bodies, BodyWriter, CachingReader
from playhead.db.database import Database
from playhead.db.exchanges import BATCH_COUNT
from playhead.db.search import parse_reply_text
from playhead.db.sql import insert_rows, read_max
from playhead.exchange import Exchange

_TOTALS = (schema.rollups, schema.judge_calls, schema.notes, schema.offsets, schema.remains, schema.withheld)
"""The tables whose rows belong to no one exchange."""

_Batch = dict[int, tuple[Exchange, Bodies]]
"""Exchanges with their split bodies, by sequence number in the source."""


class Migrated(msgspec.Struct, kw_only=True):
    """What one run did. `same_chain` says that the source's head, tombstones and totals hold in the target."""

    records: int = 0
    same_chain: bool
    damaged: list[str] = []
    """Why each record that stayed behind could not be read."""


class _MigrationCursor(msgspec.Struct):
    """How far a copy has come, in the source's sequence numbers. Places up to `reserved` keep their numbers."""

    reserved: int
    reached: int = 0


class Copier:
    """Copies a source into a target, and carries on from where the last copy of that source stopped."""

    def __init__(self, source: Database, target: Database) -> None:
        self._source, self._target, self._writer = source, target, BodyWriter()
        with source.reading() as old, target.writing() as new:
            self._note = f"moved:{old.scalar(select(schema.state.c.identity))}"
            self._last = max(chain.read_head(old).seq, read_max(old, schema.exchanges.c.seq))
            noted = state.get(new, self._note)
            self._cursor = (
                msgspec.json.decode(noted, type=_MigrationCursor) if noted else _MigrationCursor(_reserve(old, new))
            )
            state.put(new, self._note, msgspec.json.encode(self._cursor))
        self.moved = Migrated(same_chain=self._cursor.reserved == self._last)

    def batches(self) -> Iterator[tuple[int, int]]:
        """Copy batch by batch. After each, yield the sequence number that it reached, and the last."""
        cursor = self._cursor
        while cursor.reached < self._last:
            first, in_place = cursor.reached + 1, cursor.reached < cursor.reserved
            with self._source.reading() as old:
                end = cursor.reserved if in_place else self._last
                loaded, last = exchanges.load_batch(old, first, end, self.moved.damaged.append, CachingReader())
                batch = {seq: (each, Bodies(each, parse_reply_text(each))) for seq, each in loaded.items()}
                with self._target.writing() as new:
                    stored = exchanges.find_stored_ids(new, [each.id for each in loaded.values()])
                    batch = {seq: pair for seq, pair in batch.items() if loaded[seq].id not in stored}
                    if in_place:
                        numbers = self._place(new, batch, _read_between(old, schema.exchanges, first, last))
                    else:
                        added = exchanges.add(new, self._writer, exchanges.pack([*batch.values()]))
                        numbers = dict(zip(batch, added, strict=True))
                    derived = _copy_derived(old, new, first, last, numbers)
                    nodes = steps.read_nodes(old, numbers)
                    if in_place:
                        steps.insert(new, nodes)
                        erased = _read_between(old, schema.tombstones, first, last)
                        insert_rows(new, schema.tombstones, [*map(tuple, erased)])
                    else:
                        steps.add(new, {numbers[node.number]: node.clues for node in nodes})
                        rollups.add(new, rollups.total_rows(derived))
                        _append_tombstones(old, new, first, last)
                    with rollups.track_changes(new, [] if in_place else list(numbers.values())):
                        feedback.copy(old, new, numbers)
                    cursor.reached = last
                    state.put(new, self._note, msgspec.json.encode(cursor))
            self.moved.records += len(batch)
            yield last, self._last
        with self._source.reading() as old, self._target.writing() as new:
            spans.copy(old, new)
            feedback.put(new, feedback.read_waiting(old))
        if self.moved.damaged:
            rollups.recount_erased(self._target)

    def _place(self, new: Connection, batch: _Batch, rows: Sequence[Row[Any]]) -> dict[int, int]:
        """Keep each exchange's number and all that the chain covers, so `verify` finds here whatever it found there."""
        rows = [row for row in rows if row.seq in batch]
        places = self._writer.write(new, [batch[row.seq][1] for row in rows])
        copies = (row._asdict() | place._asdict() for row, place in zip(rows, places, strict=True))
        insert_rows(new, schema.exchanges, [tuple(copy.values()) for copy in copies])
        return {row.seq: row.seq for row in rows}


def _reserve(old: Connection, new: Connection) -> int:
    """Give an empty target the source's head and totals. Returns how many places in the chain are kept for it."""
    if chain.read_head(new).seq:
        return 0
    for table in _TOTALS:
        new.execute(delete(table))
        for rows in old.execute(select(table)).partitions(BATCH_COUNT):
            insert_rows(new, table, [*map(tuple, rows)])
    chain.move_head(new, head := chain.read_head(old))
    return head.seq


def _append_tombstones(old: Connection, new: Connection, first: int, last: int) -> None:
    """Copy tombstones, so that a forgotten record cannot come back and `forget` still finds what a pruned one left."""
    erased = _read_between(old, schema.tombstones, first, last)
    known, head = exchanges.find_stored_ids(new, [row.id for row in erased]), chain.read_head(new)
    for row in erased:
        if row.id not in known:
            head = chain.ChainHead(head.seq + 1, chain.extend(head.value, head.seq + 1, row.id, row.digest))
            new.execute(insert(schema.tombstones).values(row._asdict() | {"seq": head.seq, "chain": head.value}))
            for metadata in old.execute(select(schema.remains).where(schema.remains.c.id == row.id)):
                new.execute(insert(schema.remains).values(metadata._asdict()))
    chain.move_head(new, head)


def _copy_derived(
    old: Connection, new: Connection, first: int, last: int, numbers: dict[int, int]
) -> list[tuple[Any, ...]]:
    """Copy the records, tags and scores of exchanges to their new `numbers`, and return the records' rows."""
    rows = {
        numbers[row.seq]: row[1:-1] for row in _read_between(old, schema.records, first, last) if row.seq in numbers
    }
    records.add(new, rows)
    for table in (schema.attributes, schema.tags, schema.scores):
        copies = [
            {name: value for name, value in row._asdict().items() if name != "id"} | {"seq": numbers[row.seq]}
            for row in _read_between(old, table, first, last)
            if row.seq in numbers
        ]
        if copies:
            new.execute(insert(table), copies)
    return list(rows.values())


def _read_between(connection: Connection, table: Table, first: int, last: int) -> Sequence[Row[Any]]:
    query = select(table).where(table.c.seq.between(first, last))
    return connection.execute(query.order_by(*table.primary_key)).all()

"""Moving an embedded store into the one that the settings name. The source is only read.

An empty target first takes the source's head, so each exchange keeps its place in the chain, and calls that are
recorded meanwhile follow on. In any other target, the exchanges join the end of its own chain.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, Table, delete, insert, select

from playhead.db import chain, exchanges, records, rollups, schema, state
from playhead.db.blobs import ObjectsUnavailable
from playhead.db.bodies import Bodies, BodyWriter
from playhead.db.database import Database
from playhead.db.search import searchable_answer
from playhead.db.sql import highest, insert_rows
from playhead.errors import StoreError, option
from playhead.exchange import Exchange
from playhead.files import write_whole
from playhead.progress import Progress
from playhead.settings import Settings
from playhead.settings.schema import StoreSettings
from playhead.spool import segments
from playhead.spool.drafts import settle_drafts
from playhead.store import file_sync
from playhead.store.folder import prepare, spool_folder
from playhead.store.indexer import BATCH_BYTES, BATCH_COUNT, read_batch
from playhead.store.store import Store

_TOTALS = (schema.rollups, schema.judge_calls, schema.notes, schema.offsets, schema.remains, schema.withheld)
"""The tables whose rows belong to no one exchange."""


class Migrated(msgspec.Struct, kw_only=True):
    """What one run did. `same_chain` says that the source's head, tombstones and totals hold in the target."""

    records: int = 0
    same_chain: bool
    damaged: list[str] = []
    """Why each record that stayed behind could not be read."""


class _MigrationCursor(msgspec.Struct):
    """Kept in the target with each batch. Both are the source's sequence numbers."""

    reserved: int
    reached: int = 0


class _LoadedExchange(NamedTuple):
    row: Row[Any]
    exchange: Exchange
    bodies: Bodies


def has_embedded_records(settings: Settings) -> bool:
    """Whether the store's folder has an index with anything in it, whichever database the settings name."""
    with contextlib.closing(_embedded_in(settings.store_path, settings)) as source:
        if not source.exists():
            return False
        with source.reading() as connection:
            return highest(connection, schema.exchanges.c.seq) > 0


def _embedded_in(folder: Path, settings: Settings) -> Database:
    """The embedded store in a folder, which may have some of its bodies in the same object storage."""
    store = StoreSettings(path=str(folder.resolve()), blobs=settings.store.blobs)
    return Database(msgspec.structs.replace(settings, store=store))


def move(target: Store, folder: Path | None = None, *, progress: Progress | None = None) -> Migrated:
    """Copy the embedded store in `folder`, by default the target's own. It carries on from where it last stopped."""
    source = _embedded_in(folder or target.settings.store_path, target.settings)
    _check(source, target.database)
    prepare(target.settings)
    try:
        with target.database.explaining(), target.database.lock("migrate"):
            _copy_files(source.settings.store_path, target.settings)
            mover = _Migrator(source, target.database)
            for done, total in mover.batches():
                if progress:
                    progress(done, total)
            for batch in _spooled(source):
                with target.database.reading() as connection:
                    ids = {exchange.id for exchange in batch if not exchange.withheld}
                    mover.moved.records += len(ids - exchanges.stored_ids(connection, ids))
                target.indexer.store(batch)
    finally:
        source.close()
    return mover.moved


def _check(source: Database, target: Database) -> None:
    folder = source.settings.store_path
    if target.is_embedded and folder == target.settings.store_path.resolve():
        raise StoreError(f"The settings still name the embedded store in {folder}. Set `database` in [store] first.")
    if not source.exists():
        raise StoreError(
            f"There is no embedded index in {folder}. Give {option('from')} the folder that holds index.sqlite."
            " If its calls were never read, run `playhead ls` on it first."
        )


def _copy_files(folder: Path, target: Settings) -> None:
    for name in file_sync.names_in(folder) - file_sync.names_in(target.store_path):
        (copy := target.store_path / name).parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(copy, (folder / name).read_bytes())
    file_sync.pull(target)


def _spooled(source: Database) -> Iterator[Sequence[Exchange]]:
    """The calls that the source has not indexed yet."""
    settle_drafts(spool_folder(source.settings))
    with source.reading() as connection:
        stored = state.read_offsets(connection)
    for segment in segments(spool_folder(source.settings)):
        start = stored.get(segment.name, 0)
        while (read := read_batch(segment, start))[1] > start:
            batch, start = read
            yield batch


class _Migrator:
    def __init__(self, source: Database, target: Database) -> None:
        self._source, self._target, self._writer = source, target, BodyWriter()
        with source.reading() as old, target.writing() as new:
            self._note = f"moved:{old.scalar(select(schema.state.c.identity))}"
            self._last = max(chain.head(old).seq, highest(old, schema.exchanges.c.seq))
            noted = state.get(new, self._note)
            self._mark = (
                msgspec.json.decode(noted, type=_MigrationCursor) if noted else _MigrationCursor(_reserve(old, new))
            )
            state.put(new, self._note, msgspec.json.encode(self._mark))
        self.moved = Migrated(same_chain=self._mark.reserved == self._last)

    def batches(self) -> Iterator[tuple[int, int]]:
        """After each: the sequence number that it reached, and the last."""
        mark = self._mark
        while mark.reached < self._last:
            first, in_place = mark.reached + 1, mark.reached < mark.reserved
            with self._source.reading() as old:
                batch, last = self._load(old, first, mark.reserved if in_place else self._last)
                with self._target.writing() as new:
                    stored = exchanges.stored_ids(new, [each.row.id for each in batch])
                    batch = [each for each in batch if each.row.id not in stored]
                    numbers = self._place(new, batch) if in_place else self._append(new, batch)
                    derived = _copy_derived(old, new, first, last, numbers)
                    if in_place:
                        insert_rows(
                            new, schema.tombstones, [*map(tuple, _between(old, schema.tombstones, first, last))]
                        )
                    else:
                        rollups.add(new, derived)
                        _append_tombstones(old, new, first, last)
                    mark.reached = last
                    state.put(new, self._note, msgspec.json.encode(mark))
            self.moved.records += len(batch)
            yield last, self._last

    def _load(self, old: Connection, first: int, limit: int) -> tuple[list[_LoadedExchange], int]:
        """One batch, and the sequence number that it reached."""
        batch, size, last = [], 0, min(first + BATCH_COUNT - 1, limit)
        for row in _between(old, schema.exchanges, first, last):
            try:
                exchange = exchanges.load(old, row.seq)
            except ObjectsUnavailable:
                raise
            except StoreError as error:
                self.moved.damaged.append(str(error))
                continue
            batch.append(_LoadedExchange(row, exchange, Bodies(exchange, searchable_answer(exchange))))
            if (size := size + len(exchange.request) + len(exchange.response)) >= BATCH_BYTES:
                return batch, row.seq
        return batch, last

    def _place(self, new: Connection, batch: Sequence[_LoadedExchange]) -> dict[int, int]:
        """Nothing that the chain covers is worked out again, so `verify` finds here whatever it found there."""
        places = self._writer.write(new, [each.bodies for each in batch])
        rows = (each.row._asdict() | place._asdict() for each, place in zip(batch, places, strict=True))
        insert_rows(new, schema.exchanges, [tuple(row.values()) for row in rows])
        return {each.row.seq: each.row.seq for each in batch}

    def _append(self, new: Connection, batch: Sequence[_LoadedExchange]) -> dict[int, int]:
        numbers = exchanges.add(new, self._writer, [(each.exchange, each.bodies) for each in batch])
        return {each.row.seq: seq for each, seq in zip(batch, numbers, strict=True)}


def _reserve(old: Connection, new: Connection) -> int:
    """Give an empty target the source's head and totals. Gives how many places in the chain are kept for it."""
    if chain.head(new).seq:
        return 0
    for table in _TOTALS:
        new.execute(delete(table))
        for rows in old.execute(select(table)).partitions(BATCH_COUNT):
            insert_rows(new, table, [*map(tuple, rows)])
    chain.move_head(new, head := chain.head(old))
    return head.seq


def _append_tombstones(old: Connection, new: Connection, first: int, last: int) -> None:
    """So that a forgotten record cannot come back to the target, and `forget` still finds what a pruned one left."""
    erased = _between(old, schema.tombstones, first, last)
    known, head = exchanges.stored_ids(new, [row.id for row in erased]), chain.head(new)
    for row in erased:
        if row.id not in known:
            head = chain.ChainHead(head.seq + 1, chain.following(head.value, head.seq + 1, row.id, row.digest))
            new.execute(insert(schema.tombstones).values(row._asdict() | {"seq": head.seq, "chain": head.value}))
            for remains in old.execute(select(schema.remains).where(schema.remains.c.id == row.id)):
                new.execute(insert(schema.remains).values(remains._asdict()))
    chain.move_head(new, head)


def _copy_derived(
    old: Connection, new: Connection, first: int, last: int, numbers: dict[int, int]
) -> list[tuple[Any, ...]]:
    """Copy the records, tags and scores of exchanges to their new `numbers`, and give the records' rows."""
    rows = {numbers[row.seq]: row[1:-1] for row in _between(old, schema.records, first, last) if row.seq in numbers}
    records.add(new, rows)
    for table in (schema.tags, schema.scores):
        copies = [
            {name: value for name, value in row._asdict().items() if name != "id"} | {"seq": numbers[row.seq]}
            for row in _between(old, table, first, last)
            if row.seq in numbers
        ]
        if copies:
            new.execute(insert(table), copies)
    return list(rows.values())


def _between(connection: Connection, table: Table, first: int, last: int) -> Sequence[Row[Any]]:
    query = select(table).where(table.c.seq.between(first, last))
    return connection.execute(query.order_by(*table.primary_key)).all()

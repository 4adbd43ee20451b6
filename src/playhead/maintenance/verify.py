"""Walk the hash chain, and say where the store is not as it was written."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from playhead.db import chain, exchanges, records, steps
from playhead.db.blobs import MissingObject
from playhead.db.bodies import CachingReader
from playhead.db.chain import START, ChainHead
from playhead.db.database import Connection
from playhead.exchange import Exchange
from playhead.pricing.bundled import table_version
from playhead.progress import Progress
from playhead.record import Cost
from playhead.store import file_sync
from playhead.store.derive import derive
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store, store_or_default
from playhead.wire.json_values import as_list, as_object

FaultKind = Literal["changed", "removed", "inserted", "hidden", "index", "snapshot", "rewritten"]
Problem = tuple[FaultKind, str]

MAX_FAULTS = 100
_MAX_IDS = 10
_BATCH = 200
_EMPTY = ChainHead(0, START)
_BROKEN: Problem = "changed", "It does not match the chain: it was changed, or put here later."
_MAY_CHANGE = frozenset({"score", "partial_score", "summary", "evaluation", "notes"})
_REINDEX = "Run `playhead reindex`."


class ChainFault(msgspec.Struct, frozen=True, kw_only=True):
    """The same thing wrong at each place from `seq` to `last_seq`. `ids` are the first ten records there."""

    kind: FaultKind
    seq: int
    last_seq: int
    ids: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        where = f"number {self.seq}" if self.seq == self.last_seq else f"numbers {self.seq} to {self.last_seq}"
        which = f" ({', '.join(self.ids)})" if self.ids else ""
        return f"{self.kind.capitalize()}: {where}{which}. {self.message}"


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    """What a walk of the chain found. `faults` holds the first hundred, and `more_faults` counts the rest."""

    ok: bool
    head: str
    against: str | None
    records: int
    tombstones: dict[str, int]
    """How many records were erased, by reason."""
    faults: tuple[ChainFault, ...]
    more_faults: int
    lost: tuple[str, ...] = ()
    """The ids of calls that were written to this machine's spool, and never reached the store."""


def verify(*, against: str | None = None, store: Store | None = None, progress: Progress | None = None) -> Verification:
    """Check every record against the hash chain, and the chain `against` an earlier result's `head`, if given.

    Calls may be recorded and erased meanwhile. `progress` is told how many places are checked, and how many there are.
    """
    kept = None if against is None else ChainHead.parse(against)
    with store_or_default(store) as opened:
        lost, head = opened.indexer.lost(), read_current_head(opened)
        walk = _ChainChecker(opened, _EMPTY, kept)
        if opened.database.exists():
            walk.check_up_to(head.seq, progress)
            walk.check_ends(head)
        walk.check_kept(head)
    return Verification(
        ok=not walk.faults and not lost,
        head=str(head),
        against=kept and str(kept),
        records=walk.records,
        tombstones=dict(walk.erased),
        faults=tuple(walk.faults),
        more_faults=walk.more_faults,
        lost=tuple(lost),
    )


def read_current_head(store: Store) -> ChainHead:
    """The end of the chain, with every call whose reply has ended."""
    store.catch_up()
    return store.database.read_or(_EMPTY, chain.read_head)


def find_faults_after(store: Store, previous: ChainHead) -> tuple[ChainFault, ...]:
    """What is wrong at the one place that follows `previous`."""
    walk = _ChainChecker(store, previous, None)
    walk.check_up_to(previous.seq + 1, None)
    return tuple(walk.faults)


class _ChainChecker:
    """Checks each place in the chain against the one before it, so that a fault does not spread to the rest."""

    def __init__(self, store: Store, start: ChainHead, kept: ChainHead | None) -> None:
        file_sync.pull(store.settings)
        self._database = store.database
        self._snapshots, self._reader = Snapshots(store.settings.store_path), CachingReader()
        self._kept, self._kept_found = kept, kept == _EMPTY
        self._seq, self._id = start.seq, ""
        # After a fault, there is no telling whether the stored value or the computed one is the true one.
        self._values = {start.value}
        self.records = self.more_faults = 0
        self.erased: Counter[str] = Counter()
        self.faults: list[ChainFault] = []

    def check_up_to(self, last: int, progress: Progress | None) -> None:
        while self._seq < last:
            with self._database.reading() as connection:
                places = chain.read_rows(connection, self._seq + 1, last, _BATCH)
                problems = self._find_problems(connection, [place for place in places if not place.reason])
                for place in places:
                    self._visit(connection, place, problems.get(place.seq))
            if not places:
                self._skip_to(last)
            if progress:
                progress(self._seq, last)

    def check_ends(self, head: ChainHead) -> None:
        """Check the store's head, and look for rows that are outside the chain."""
        if self._values and head.value not in self._values:
            self._add(("changed", "The store's head is not the end of its chain."), head.seq)
        with self._database.reading() as connection:
            for seq, id in chain.find_strays(connection):
                self._add(("inserted", "It is outside the chain."), seq, id)

    def check_kept(self, head: ChainHead) -> None:
        if (kept := self._kept) and kept.seq > head.seq:
            message = "The head given is past the end of the chain: the store was cut short, or is another one."
            self._add(("removed", message), head.seq + 1, last=kept.seq)
        elif kept and not self._kept_found:
            message = "The head given is not in the chain: it was rewritten up to here, or this is another store."
            self._add(("rewritten", message), kept.seq)

    def _visit(self, connection: Connection, place: chain.ChainRow, problem: Problem | None) -> None:
        self._skip_to(place.seq - 1)
        computed = {chain.extend_with_row(value, place) for value in self._values}
        is_linked = not computed or place.chain in computed
        self._seq, self._id = place.seq, place.id
        self._values = {place.chain} if is_linked else {place.chain, min(computed)}
        self._kept_found |= self._kept == (place.seq, place.chain)
        if not is_linked:
            self._add(_BROKEN, place.seq, place.id)
        if place.reason:
            self.erased[place.reason] += 1
            return
        self.records += 1
        # An exchange that was erased since the walk read it has lost its bodies, which is no fault.
        if problem and is_linked and exchanges.list_numbers(connection, place.seq, place.seq):
            self._add(problem, place.seq, place.id)

    def _skip_to(self, seq: int) -> None:
        if seq > self._seq:
            after = f" It came after {self._id}." if self._id else ""
            self._add(("removed", f"There is neither a record nor a tombstone.{after}"), self._seq + 1, last=seq)
            self._seq, self._values = seq, set()

    def _add(self, problem: Problem, seq: int, id: str | None = None, *, last: int | None = None) -> None:
        ids, (kind, message) = (id,) if id else (), problem
        before = self.faults[-1] if self.faults else None
        if before and (before.message, before.last_seq) == (message, seq - 1):
            self.faults[-1] = replace(before, last_seq=last or seq, ids=(before.ids + ids)[:_MAX_IDS])
        elif len(self.faults) < MAX_FAULTS:
            self.faults.append(ChainFault(kind=kind, seq=seq, last_seq=last or seq, ids=ids, message=message))
        else:
            self.more_faults += 1

    def _find_problems(self, connection: Connection, rows: Sequence[chain.ChainRow]) -> dict[int, Problem | None]:
        """Check each exchange: its bodies against their hashes, its snapshot, and its row in the index."""
        if not rows:
            return {}
        indexed = records.read_rows(connection, rows[0].seq, rows[-1].seq)
        linked = {node.number for node in steps.read_nodes(connection, indexed)}
        problems: dict[int, Problem | None] = {}
        sound: dict[int, Exchange] = {}
        size = 0
        for row in rows:
            seq = row.seq
            try:
                exchange = exchanges.assemble_next(connection, row, self._reader)
            except (exchanges.Damaged, MissingObject):
                problems[seq] = "changed", "The request or the response is missing, or is not the one that was stored."
                continue
            if seq not in indexed:
                problems[seq] = "hidden", f"The row in the index is gone, so lists leave it out. {_REINDEX}"
            elif seq not in linked:
                problems[seq] = "index", f"The index has lost the call's place in its thread. {_REINDEX}"
            elif (id := exchange.snapshot) and self._snapshots.get(id) is None:
                problems[seq] = "snapshot", f"The prices and evaluators in snapshots/{id}.json are missing or edited."
            else:
                sound[seq] = exchange
                if (size := size + len(exchange.request) + len(exchange.response)) >= exchanges.BATCH_BYTES:
                    problems |= self._compare_with_index(sound, indexed)
                    sound, size = {}, 0
        return problems | self._compare_with_index(sound, indexed)

    def _compare_with_index(
        self, batch: Mapping[int, Exchange], indexed: Mapping[int, tuple[Any, ...]]
    ) -> dict[int, Problem | None]:
        pinned = {each.id: self._find_unknown_price(each, indexed[seq]) for seq, each in batch.items()}
        entries = zip(batch, derive(list(batch.values()), self._snapshots, rows_only=True, pinned=pinned), strict=True)
        return {seq: _compare_rows(entry.row, indexed[seq]) for seq, entry in entries if entry.row != indexed[seq]}

    def _find_unknown_price(self, exchange: Exchange, row: tuple[Any, ...]) -> Cost | None:
        """The stored cost, if its row came from a release of the bundled prices other than the installed one."""
        snapshot = self._snapshots.get(exchange.snapshot) if exchange.snapshot else None
        if snapshot is None or snapshot.prices.bundled_version == table_version():
            return None
        if (rating := records.unpack(row[-1], records.Rating)) is None:
            return None
        price = rating.cost.price_row
        return rating.cost if price is None or price.origin == "bundled" else None


def _compare_rows(derived: tuple[Any, ...], indexed: tuple[Any, ...]) -> Problem | None:
    due, found = _flatten_row(derived), _flatten_row(indexed)
    if not (names := [name for name in due if found.get(name) != due[name]]):
        return None
    # Reindexing keeps a record's price row, so it cannot mend one.
    is_repriced = "cost.usd" in found and "cost.price_row" in names
    advice = "Its price row is not its snapshot's." if is_repriced else _REINDEX
    return "index", f"The index disagrees with the stored call on {', '.join(names[:6])}. {advice}"


def _flatten_row(row: tuple[Any, ...]) -> dict[str, Any]:
    """A row's columns and the fields of its summary, by dotted name."""
    columns = zip(records.ROW_COLUMNS, row, strict=True)
    fields = {f"column {name}": value for name, value in columns if name not in _MAY_CHANGE}
    for name, value in (records.unpack(row[-1], dict[str, Any]) or {}).items():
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

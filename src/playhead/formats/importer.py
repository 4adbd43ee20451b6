"""Store the calls that did not come through the gateway or the client."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

import msgspec
from msgspec.structs import replace

from playhead.db.exchanges import BATCH_BYTES, BATCH_COUNT
from playhead.errors import StoreError
from playhead.exchange import Exchange, Labels
from playhead.files import report_os_errors
from playhead.formats.dedupe import Duplicates
from playhead.formats.entries import FoundCall, Skipped, Unreadable, skip_entry
from playhead.formats.readers.jsonl import unmark_imported
from playhead.gateway.budgets.limits import Budgets
from playhead.record import Capture
from playhead.spans import ToolSpan
from playhead.store.capture_rules import (
    CaptureRules,
    admit_span,
    parse_capture_header,
    pick_stricter,
    strip_to_metadata,
)
from playhead.store.feedback import attach_imported, mask_feedback
from playhead.store.folder import prepare
from playhead.store.indexer import ImportedExtras
from playhead.store.restoring import RestoreOutcome, restore
from playhead.store.snapshots import Snapshots, make_snapshot
from playhead.store.store import Store
from playhead.store.traits import is_span, make_traits_exchange
from playhead.store.withheld import find_withheld_spans
from playhead.votes import Feedback
from playhead.wire.json_values import clean
from playhead.wire.masking.mask import mask
from playhead.wire.masking.spans import mask_span
from playhead.wire.parse import read_exchange

MOST_SKIPS_LISTED = 1000

_YEAR_9000_US = 221_845_392_000_000_000
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Exchange).decode


class Imported(msgspec.Struct, frozen=True, kw_only=True):
    """What an import did."""

    imported: int
    rebuilt: int
    """How many of the imported calls lack their exact bytes."""
    formats: dict[str, int]
    """How many calls were imported from each format."""
    already_there: int
    restored: int
    """Pruned from this store, and back in it."""
    forgotten: int
    """Erased by `forget`, or made from a call that was. They cannot come back."""
    not_restored: int
    """Pruned from this store, and still missing: the copy is not what the store held."""
    withheld: int
    """Kept out by a capture rule."""
    skipped: int
    faults: int
    """How many of the skipped entries could not be read. The rest held no model call."""
    skips: tuple[Skipped, ...]
    """The first thousand faults, then the first thousand others."""
    findings: int = 0
    """How many findings came with the calls, and were new."""
    spans: int = 0
    """How many spans of tools and retrievers were read. Each is kept if its call is."""
    feedback: int = 0
    """How many votes were new, or later than the stored ones."""


class Importer:
    """Masks, applies the capture rules, and stores in batches. Only `live` calls are queued for slow evaluators.

    `capture` is the most that the sender allows to be kept of any call.
    """

    def __init__(self, store: Store, *, live: bool = False, capture: Capture = "everything") -> None:
        self.ids: list[str] = []
        """With `live`, the calls that are now in the store."""
        self._store, self._live, self._capture = store, live, capture
        settings = store.settings
        self._rules, self._today = CaptureRules(settings), make_snapshot(settings)
        self._keys = settings.provider_keys
        self._budgets = Budgets(settings) if live else None
        self._duplicates = Duplicates(store)
        self._snapshot_id: str | None = None
        self._batch: list[tuple[Exchange, ImportedExtras]] = []
        self._stand_ins: list[Exchange] = []
        self._spans: list[Exchange] = []
        self._votes: dict[str, list[Feedback]] = {}
        self._size = 0
        self._counts, self._formats = Counter[str](), Counter[str]()
        self._faults: list[Skipped] = []
        self._others: list[Skipped] = []

    def take(self, items: Iterable[FoundCall | Skipped]) -> None:
        for item in items:
            if isinstance(item, Skipped):
                self._skip(item)
                continue
            for fault in item.faults:
                self._skip(Skipped(item.entry.file, item.entry.line, fault))
            try:
                if item.exchange.span:
                    checked = self._check(item.exchange)
                    assert checked.span
                    self._add_span(checked.span, checked.labels)
                    continue
                kept = self._admit(item)
            except Unreadable as error:
                self._skip(skip_entry(item.entry, error))
                continue
            if kept is None:
                self._counts["withheld"] += 1
                if len(self._stand_ins) >= BATCH_COUNT:
                    self.flush()
                continue
            self._batch.append((kept.exchange, ImportedExtras(kept.tags, kept.scores, clean(kept.cost))))
            if item.feedback:
                votes = self._votes.setdefault(kept.exchange.id, [])
                votes += [mask_feedback(each, self._keys) for each in item.feedback]
            for span in item.spans:
                followed = replace(span.without_text() if kept.exchange.metadata else span, record=kept.exchange.id)
                self._add_span(followed, kept.exchange.labels)
            self._size += len(item.exchange.request) + len(item.exchange.response)
            if len(self._batch) >= BATCH_COUNT or self._size >= BATCH_BYTES:
                self.flush()

    def result(self) -> Imported:
        self.flush()
        counts = self._counts
        return Imported(
            imported=self._formats.total(),
            rebuilt=counts["rebuilt"],
            formats=dict(self._formats.most_common()),
            already_there=counts["already_there"],
            restored=counts["restored"],
            forgotten=counts["forgotten"],
            not_restored=counts["changed"],
            withheld=counts["withheld"],
            spans=counts["spans"],
            feedback=counts["feedback"],
            skipped=counts["skipped"],
            faults=counts["faults"],
            skips=(*self._faults, *self._others),
        )

    def _add_span(self, span: ToolSpan, labels: Labels) -> None:
        carrier = mask_span(span, labels, self._keys)
        # One that came with its call is under the rules for that call.
        if kept := carrier if span.record else admit_span(carrier, self._rules, self._capture):
            self._spans.append(kept)
            self._counts["spans"] += 1
            self._size += len(span.input or "") + len(span.output or "")
        if len(self._spans) >= BATCH_COUNT or self._size >= BATCH_BYTES:
            self.flush()

    def _skip(self, skip: Skipped) -> None:
        self._counts.update(skipped=1, faults=int(skip.fault))
        if len(listed := self._faults if skip.fault else self._others) < MOST_SKIPS_LISTED:
            listed.append(clean(skip))

    def _admit(self, found: FoundCall) -> FoundCall | None:
        """Return the call as the capture rules allow it to be kept, or None if they allow nothing."""
        exchange = mask(unmasked := self._check(found.exchange), self._keys)
        if self._live and exchange.source:
            exchange = replace(exchange, source=replace(exchange.source, live=True))
        if exchange.snapshot is None:
            exchange = replace(exchange, snapshot=self._keep_snapshot())
        found = found._replace(exchange=exchange, tags=clean(found.tags), scores=clean(found.scores))
        allowed = pick_stricter(parse_capture_header(exchange.request_headers), self._capture)
        if not self._rules and allowed == "everything":
            return found
        record = read_exchange(unmasked).record
        level = self._rules.level_of(replace(record, tags=(*record.tags, *(found.tags or ()))))
        level = pick_stricter(level, allowed)
        if level != "everything" and exchange.origin.kind == "call":
            self._stand_ins.append(make_traits_exchange(exchange, has_record=level == "metadata"))
        if level == "metadata" and not exchange.metadata:
            # A score's reason may quote the answer.
            return found._replace(exchange=strip_to_metadata(exchange, self._today.prices), scores=None)
        return None if level == "nothing" else found

    def _check(self, exchange: Exchange) -> Exchange:
        """Check one call, because a value that the store cannot hold would make its whole batch fail."""
        try:
            # Without the bodies, which are plain bytes and may be too large to copy.
            checked = _decode(_encode(clean(replace(exchange, request=b"", response=b""))))
            exchange = replace(checked, request=exchange.request, response=exchange.response)
        except (msgspec.MsgspecError, OverflowError, TypeError, RecursionError):
            raise Unreadable("a field has a type or a size that a record cannot hold") from None
        server = self._store.settings.server
        if max(len(exchange.request), len(exchange.response)) > server.max_body_bytes:
            raise Unreadable(f"a body is larger than {server.max_body_mb} MB. Raise max_body_mb under [server]")
        if not 0 <= exchange.started_us < _YEAR_9000_US:
            raise Unreadable("its time is before 1970 or thousands of years from now")
        if not 100 <= (200 if exchange.status is None else exchange.status) <= 999:
            raise Unreadable("its status is not one of HTTP's")
        return exchange

    def _keep_snapshot(self) -> str:
        if self._snapshot_id is None:
            settings = self._store.settings
            prepare(settings)
            with report_os_errors("write", settings.store_path, StoreError):
                self._snapshot_id = Snapshots(settings.store_path).keep(self._today)
        return self._snapshot_id

    def _list_originals(self, exchange: Exchange) -> Iterator[Exchange]:
        """The forms in which this store may have held a call."""
        yield from (unmark_imported(exchange), exchange)
        # A file that names no snapshot got the one that was in force when it was first imported.
        if exchange.snapshot == self._snapshot_id:
            yield from (replace(exchange, snapshot=id) for id in self._earlier_snapshots)

    @cached_property
    def _earlier_snapshots(self) -> list[str]:
        return Snapshots(self._store.settings.store_path).own_ids()

    def _without_withheld(self, batch: list[Exchange]) -> list[Exchange]:
        """Leave out the spans that describe a call whose text was withheld or forgotten."""
        if not any(map(is_span, batch)):
            return batch
        barred = self._store.database.read_or(set[str](), lambda connection: find_withheld_spans(connection, batch))
        kept = [exchange for exchange in batch if exchange.id not in barred]
        self._counts["withheld"] += len(batch) - len(kept)
        return kept

    def flush(self) -> None:
        self._flush_calls()
        spans, self._spans = self._spans, []
        if spans:
            prepare(self._store.settings)
            self._store.catch_up()
            self._store.indexer.store(spans)

    def _add_votes(self, restored: set[str]) -> None:
        votes, self._votes = self._votes, {}
        for ids in (votes.keys() - restored, restored):
            if given := {id: votes[id] for id in ids & votes.keys()}:
                with self._store.database.writing() as connection:
                    self._counts["feedback"] += attach_imported(connection, given, restored=ids is restored)

    def _flush_calls(self) -> None:
        batch, self._batch, self._size = self._batch, [], 0
        stand_ins, self._stand_ins = self._stand_ins, []
        if not (batch or stand_ins):
            return
        prepare(self._store.settings)
        if stand_ins:
            self._store.catch_up()
            self._store.indexer.store(stand_ins)
        if not batch:
            return
        extras = {exchange.id: given for exchange, given in reversed(batch)}
        # Only Playhead's own exports bring their tags, and those come back whole.
        duplicates = self._duplicates.find_recorded(exchange for exchange, given in batch if given.tags is None)
        exchanges = [exchange for exchange, _ in batch if exchange.id not in duplicates]
        self._counts["already_there"] += len(batch) - len(exchanges)
        exchanges = self._without_withheld(exchanges)
        new = self._store.indexer.store(exchanges, beside=extras, slow_scores=self._live)
        outcomes: dict[str, RestoreOutcome] = {}
        # An application that sends a call again does not mean to undo its pruning.
        if not self._live and (known := [exchange for exchange in exchanges if exchange.id not in new]):
            outcomes = restore(self._store.database, known, extras, self._list_originals)
        self._add_votes({id for id, outcome in outcomes.items() if outcome == "restored"})
        for exchange in exchanges:
            if self._live:
                self.ids.append(exchange.id)
            if exchange.id not in new:
                self._counts[outcomes.pop(exchange.id, "already_there")] += 1
                continue
            new.remove(exchange.id)
            if self._budgets:
                self._budgets.charge_reported(self._store.get(exchange.id))
            self._formats[exchange.source.format if exchange.source else "playhead"] += 1
            self._counts["rebuilt"] += bool(exchange.source and exchange.source.rebuilt)

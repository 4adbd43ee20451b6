"""Playhead's own exports."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from playhead.errors import StoreError
from playhead.exchange import Exchange
from playhead.files import describe_os_error
from playhead.formats.entries import Entry, FoundCall, Skipped, Unreadable, convert_entry
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers.reader import Context
from playhead.formats.templates import Templates
from playhead.formats.validation import check_cost, check_snapshot, convert_to_struct, validate_exchange
from playhead.record import Cost, Evaluation, Source
from playhead.settings import Settings
from playhead.store.folder import prepare
from playhead.store.jsonl_schema import (
    SESSION_LINES,
    SESSION_README,
    SESSION_TRANSCRIPT,
    VERSION,
    VERSION_KEY,
    ExportLine,
    restore_exchange,
)
from playhead.store.snapshots import Snapshots, compute_id, make_snapshot
from playhead.votes import Feedback

NAME = "playhead"

_NO_SNAPSHOT = "Its export lacked the prices and evaluators of its own time, so it has those in force at its import."
_COMPANION = re.compile(rf"(?:^|[/\\])(?:{SESSION_README}|{SESSION_TRANSCRIPT}|image-\d+\.\w+)$")


class _RecordExtras(msgspec.Struct, frozen=True):
    """The parts of a line's record that cannot always be derived again."""

    tags: tuple[str, ...] | None = None
    evaluation: Evaluation | None = None
    cost: Cost | None = None
    feedback: tuple[Feedback, ...] = ()


def recognises(data: Any) -> bool:
    return isinstance(data, dict) and VERSION_KEY in data


def is_companion(file: InputFile) -> bool:
    """Whether a file is one of those that a session's zip holds for people."""
    with suppress(Unreadable):
        return bool(_COMPANION.search(file.name) and file.find(SESSION_LINES))
    return False


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    export = ExportReader(context.settings)
    return (convert_entry(entry, export.read_line) for entry in entries)


class ExportReader:
    """Reads the lines of one file. A call is kept even if its snapshot or template is faulty."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._templates = settings, Templates(settings)
        self._snapshots = Snapshots(settings.store_path)
        self._current_id = compute_id(msgspec.json.encode(make_snapshot(settings)))
        self._is_here: dict[str, bool] = {}
        self._offered: set[str] = set()

    def read_line(self, entry: Entry) -> FoundCall:
        line, extras = _parse_line(entry.data)
        exchange = _mark_imported(validate_exchange(restore_exchange(line.exchange)))
        entry.data["exchange"].clear()  # The entry outlives this, and its text of the bodies may be large.
        faults = self._templates.offer(exchange, line.template.text, line.template.first_used) if line.template else ()
        self._templates.keep_for(exchange, extras.tags or ())
        if id := exchange.snapshot:
            faults += self._offer_snapshot(id, line.snapshot)
            # To name a snapshot that the store lacks would make `verify` report it as lost.
            if not self._is_here[id]:
                notes = () if id == self._current_id else (_NO_SNAPSHOT,)
                exchange = replace(exchange, snapshot=None, notes=exchange.notes + notes)
        scores = extras.evaluation.scores if extras.evaluation else None
        # The bundled prices are in no snapshot, and change from one release to the next.
        cost = extras.cost if exchange.snapshot else None
        return FoundCall(exchange, entry, extras.tags, scores, cost, faults, line.spans, extras.feedback)

    def _offer_snapshot(self, id: str, text: str | None) -> tuple[str, ...]:
        """Keep a snapshot that the store lacks. If it cannot be kept, return that fault, once."""
        if id not in self._is_here:
            self._is_here[id] = self._snapshots.file(id) is not None
        if text is None or self._is_here[id] or id in self._offered:
            return ()
        self._offered.add(id)
        try:
            check_snapshot(id, data := text.encode(errors="replace"))
            prepare(self._settings)
            self._snapshots.keep_imported(data)
        except Unreadable as error:
            return (f"its snapshot of prices and evaluators was left out, since {error}",)
        except OSError as error:
            raise StoreError(describe_os_error("write", self._settings.store_path, error)) from None
        self._is_here[id] = True
        return ()


def _mark_imported(exchange: Exchange) -> Exchange:
    """Mark a call as imported. One that was imported before is unchanged."""
    return _with_source(exchange, replace(exchange.source, live=False) if exchange.source else Source(format=NAME))


def unmark_imported(exchange: Exchange) -> Exchange:
    """Return an imported call as it was in the store that first recorded it."""
    source = exchange.source
    return _with_source(exchange, replace(source, live=True) if source and source.format != NAME else None)


def _with_source(exchange: Exchange, source: Source | None) -> Exchange:
    return replace(exchange, source=source, metadata=exchange.metadata and replace(exchange.metadata, source=source))


def _parse_line(data: Any) -> tuple[ExportLine, _RecordExtras]:
    if not recognises(data):
        raise Unreadable(f"it has no `{VERSION_KEY}`, so it is not a line of an export")
    if type(version := data[VERSION_KEY]) in (int, float) and version > VERSION:
        raise Unreadable("it was exported by a newer release. Upgrade Playhead to import it")
    extras = convert_to_struct(data.get("record") or {}, _RecordExtras, "record")
    scores = (*extras.evaluation.scores, *extras.evaluation.counted_scores) if extras.evaluation else ()
    if not all(0 <= (each.score or 0) <= 1 for each in scores):
        raise Unreadable("a score is not between 0 and 1")
    if extras.cost:
        check_cost(extras.cost)
    return convert_to_struct(data | {"record": None}, ExportLine), extras

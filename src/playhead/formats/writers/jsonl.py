"""Playhead's own JSON Lines: a line for each record, from which `import` makes the same record again."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from playhead.db import spans
from playhead.exchange import Exchange
from playhead.formats.writers.writer import Output, with_exchanges
from playhead.json_output import to_json
from playhead.prompts.archive import Archive
from playhead.prompts.template import parse_template
from playhead.record import Record
from playhead.spans import ToolSpan
from playhead.store.derive import complete_record
from playhead.store.jsonl_schema import VERSION, ExportedTemplate, ExportLine, export_exchange
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store
from playhead.wire.json_values import too_deep

NAME = "jsonl"
SUFFIX = ".jsonl"

_LARGEST_REPEATED = 4096
"""A snapshot or template up to this size is on every line that names it, so that lines can be picked with jq."""

_encode = msgspec.json.Encoder().encode_lines


def write(records: Iterator[Record], store: Store, output: Output) -> None:
    file, lines = output.file, LineWriter(store)
    for summary, exchange in with_exchanges(records, store, output):
        file.write(lines.write_line(complete_record(summary, replace(exchange, request=b"")).record, exchange))


class LineWriter:
    """Makes the lines of one file."""

    def __init__(self, store: Store) -> None:
        settings, self._database = store.settings, store.database
        self._has_spans = not self._database.read_or(True, spans.is_empty)
        self._snapshots, self._archive = Snapshots(settings.store_path), Archive(settings)
        self._snapshot = lru_cache(maxsize=64)(self._read_snapshot)
        self._template = lru_cache(maxsize=64)(self._read_template)
        self._written: set[object] = set()

    def write_line(self, record: Record, exchange: Exchange) -> bytes:
        id = exchange.snapshot
        snapshot = self._snapshot(id) if id and id not in self._written else None
        # A call whose text was withheld has no `prompt`, and so takes no template with it.
        key = exchange.prompt and (exchange.prompt.name, exchange.prompt.template_hash)
        template = self._template(*key) if key and key not in self._written else None
        texts = {id: snapshot, key: template.text if template else None}
        self._written.update(name for name, text in texts.items() if len(text or "") > _LARGEST_REPEATED)
        line = ExportLine(
            playhead_export=VERSION,
            record=_encode_record(record),  # type: ignore[arg-type]
            exchange=export_exchange(exchange),
            snapshot=snapshot,
            template=template,
            spans=self._read_spans(record.id) if self._has_spans else (),
        )
        return _encode([line])

    def _read_spans(self, id: str) -> tuple[ToolSpan, ...]:
        with self._database.reading() as connection:
            return tuple(spans.read(connection, [id]))

    def _read_snapshot(self, id: str) -> str | None:
        return data.decode() if (data := self._snapshots.file(id)) else None

    def _read_template(self, name: str, template_hash: str) -> ExportedTemplate | None:
        template, first_used = self._archive.version(name, template_hash) or (None, None)
        # A text in which a key was masked no longer has its hash, so no import would accept it.
        if template and first_used and parse_template(name, template.text).hash == template_hash:
            return ExportedTemplate(first_used=first_used, text=template.text)
        return None


def _encode_record(record: Record) -> msgspec.Raw:
    """The record as `show --json` gives it, without any parsed values that would make its line too deep to read."""
    data = to_json(record)
    if too_deep(b"[%b]" % data):
        prompt, execution = replace(record.prompt, variables=None), replace(record.execution, params={})
        data = to_json(replace(record, response=None, prompt=prompt, execution=execution))
    return msgspec.Raw(data)

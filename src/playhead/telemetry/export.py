"""Send a span for each call, following the store from a cursor, so that a dead collector loses and delays nothing."""

import contextlib
import logging
import os
import threading
import time
from importlib.util import find_spec

import filelock
import msgspec
from sqlalchemy import Connection, func, select

from playhead.errors import PlayheadError
from playhead.ingest.derive import completed
from playhead.ingest.store import Store
from playhead.record import Record
from playhead.settings import Settings
from playhead.settings.watch import Watcher
from playhead.store import chain, exchanges, notes, records, schema
from playhead.telemetry import STARTED_VARIABLE, pages_url
from playhead.telemetry.collector import Collector, collector_of

log = logging.getLogger("playhead")

_NOTE = "span-cursor"
_BATCH = 200
_POLL_S = 0.5
_RETRY_S = 3.0


class _Cursor(msgspec.Struct, frozen=True):
    seq: int
    """The last record that was dealt with."""
    since_us: int
    """When export was turned on. An earlier call may be indexed later."""


def export_spans(settings: Settings, stop: threading.Event) -> None:
    """Export while a collector is configured, until `stop` is set, and once more after that."""
    watcher, fault, stopping = Watcher(settings), None, False
    since_us = int(os.environ.get(STARTED_VARIABLE) or time.time_ns()) // 1000
    with Store(settings) as store:
        while not stopping:
            stopping = stop.wait(_RETRY_S if fault else _POLL_S)
            looked_us, store.settings = time.time_ns() // 1000, watcher.current()
            if (collector := collector_of(store.settings)) is None:
                since_us = looked_us
                continue
            try:
                if stopping:
                    store.catch_up()
                _export(store, collector, since_us)
            except Exception as error:
                foreseen = isinstance(error, PlayheadError)
                if (cause := str(error) if foreseen else "This is a bug in Playhead.") != fault:
                    log.error("Spans are not being exported, and wait in the store. %s", cause, exc_info=not foreseen)
                fault = cause
            else:
                if fault:
                    log.warning("Spans are being exported again.")
                fault = None


def _export(store: Store, collector: Collector, since_us: int) -> None:
    if not (find_spec("opentelemetry") and find_spec("opentelemetry.proto")):
        raise PlayheadError("OTLP export needs an extra. Install it with: pip install 'playhead[otel]'")
    if store.database.exists():
        with contextlib.suppress(filelock.Timeout), store.database.lock("spans").acquire(blocking=False):
            cursor = _cursor(store, since_us)
            while (moved := _send_batch(store, collector, cursor)) != cursor:
                cursor = _save(store, moved)


def _cursor(store: Store, since_us: int) -> _Cursor:
    with store.database.reading() as connection:
        if noted := notes.get(connection, _NOTE):
            return msgspec.json.decode(noted, type=_Cursor)
        last, rows = chain.head(connection).seq, schema.records.c
        first = connection.scalar(select(func.min(rows.seq)).where(rows.created >= since_us))
    return _save(store, _Cursor(last if first is None else first - 1, since_us))


def _save(store: Store, cursor: _Cursor) -> _Cursor:
    with store.database.writing() as connection:
        notes.put(connection, _NOTE, msgspec.json.encode(cursor))
    return cursor


def _send_batch(store: Store, collector: Collector, cursor: _Cursor) -> _Cursor:
    from playhead.telemetry.spans import encoded, span_of

    site_url = pages_url(store.settings.server.public_url)
    rows = schema.records.c
    query = select(rows.seq, rows.kind, rows.created).where(rows.seq > cursor.seq).order_by(rows.seq).limit(_BATCH)
    with store.database.reading() as connection:
        batch = connection.execute(query).all()
        calls = [row.seq for row in batch if row.kind == "call" and row.created >= cursor.since_us]
        envelopes = exchanges.envelopes(connection, calls)
        spans = [
            span_of(_with_response(connection, seq, record), envelopes[seq].labels.parent_span_id, site_url)
            for seq, record in records.summaries(connection, list(envelopes))
        ]
    if spans and not collector.send(encoded(spans, collector.resource)):
        log.error("The collector refused %d spans as bad data, so they are skipped. Its log says why.", len(spans))
    return _Cursor(batch[-1].seq, cursor.since_us) if batch else cursor


def _with_response(connection: Connection, seq: int, summary: Record) -> Record:
    """Only the finish reason comes from the body, so one that cannot be read holds up no span."""
    with contextlib.suppress(PlayheadError):
        return completed(summary, exchanges.load(connection, seq, with_request=False)).record
    return summary

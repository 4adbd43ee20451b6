"""Export recorded calls as spans to an OTLP/HTTP collector, from a cursor that is kept in the store."""

import contextlib
import logging
import os
import re
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import unquote

import filelock
import msgspec

from playhead.db import chain, exchanges, records, state
from playhead.db.database import Connection
from playhead.errors import PlayheadError
from playhead.record import Record
from playhead.settings import Settings
from playhead.settings.watch import Watcher
from playhead.store.derive import complete_record
from playhead.store.store import Store
from playhead.telemetry import STARTED_VARIABLE, can_use_protobuf, pages_url
from playhead.telemetry.posting import UNREACHABLE, post_for_status

log = logging.getLogger("playhead")

_PATH = "/v1/traces"
_BAD_DATA = (400, 413)
_STATE_KEY = "span-cursor"
_BATCH = 200
_POLL_S = 0.5
_RETRY_S = 3.0


@dataclass(frozen=True)
class Collector:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    resource: dict[str, str]

    def send(self, body: bytes) -> bool:
        """Return False if the collector will never accept these spans, and raise PlayheadError if it may later."""
        try:
            status = post_for_status(self.url, body, self.headers | {"content-type": "application/x-protobuf"})
        except UNREACHABLE as error:
            cause = getattr(getattr(error, "reason", error), "strerror", None) or type(error).__name__
            raise PlayheadError(f"Cannot reach the collector: {cause}. Check its OTLP/HTTP address.") from None
        if status >= 300 and status not in _BAD_DATA:
            raise PlayheadError(f"The collector answered {status}. Check its address, its headers and its log.")
        return status < 300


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
            if (collector := _find_collector(store.settings)) is None:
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
    if not can_use_protobuf():
        raise PlayheadError("OTLP export needs an extra. Install it with: pip install 'playhead[otel]'")
    if store.database.exists():
        with contextlib.suppress(filelock.Timeout), store.database.lock("spans").acquire(blocking=False):
            cursor = _load_cursor(store, since_us)
            while (moved := _send_batch(store, collector, cursor)) != cursor:
                cursor = _save_cursor(store, moved)


def _load_cursor(store: Store, since_us: int) -> _Cursor:
    with store.database.reading() as connection:
        if saved := state.get(connection, _STATE_KEY):
            return msgspec.json.decode(saved, type=_Cursor)
        last, first = chain.read_head(connection).seq, records.find_first_since(connection, since_us)
    return _save_cursor(store, _Cursor(last if first is None else first - 1, since_us))


def _save_cursor(store: Store, cursor: _Cursor) -> _Cursor:
    with store.database.writing() as connection:
        state.put(connection, _STATE_KEY, msgspec.json.encode(cursor))
    return cursor


def _send_batch(store: Store, collector: Collector, cursor: _Cursor) -> _Cursor:
    from playhead.telemetry.spans import build_span, encode_spans

    site_url = pages_url(store.settings.server.public_url)
    with store.database.reading() as connection:
        batch = records.list_after(connection, cursor.seq, _BATCH)
        calls = [seq for seq, kind, created in batch if kind == "call" and created >= cursor.since_us]
        envelopes = exchanges.load_envelopes(connection, calls)
        spans = [
            build_span(_add_response(connection, seq, record), envelopes[seq].labels.parent_span_id, site_url)
            for seq, record in records.read_summaries(connection, list(envelopes))
        ]
    if spans and not collector.send(encode_spans(spans, collector.resource)):
        log.error("The collector refused %d spans as bad data, so they are skipped. Its log says why.", len(spans))
    return _Cursor(batch[-1][0], cursor.since_us) if batch else cursor


def _add_response(connection: Connection, seq: int, summary: Record) -> Record:
    """Add the finish reason, which is in the body. A body that cannot be read does not hold up the span."""
    with contextlib.suppress(PlayheadError):
        return complete_record(summary, exchanges.load(connection, seq, with_request=False)).record
    return summary


def _find_collector(settings: Settings) -> Collector | None:
    """Find the collector in the settings. OpenTelemetry's variables never choose one: they may be the app's."""
    telemetry = settings.telemetry
    if not (url := _add_path(telemetry.otlp_endpoint or "")) or _read_variable("SDK_DISABLED").lower() == "true":
        return None
    resource = {"service.name": "playhead"} | _parse_pairs(_read_variable("RESOURCE_ATTRIBUTES"))
    if service := _read_variable("SERVICE_NAME"):
        resource["service.name"] = service
    own = telemetry.otlp_headers_env
    return Collector(url, _parse_pairs(os.environ.get(own, "") if own else _read_otel_headers(url)), resource)


def _read_otel_headers(url: str) -> str:
    """OpenTelemetry's headers hold the key to its own endpoint, so they go nowhere else."""
    general, traces = _read_variable("EXPORTER_OTLP_ENDPOINT"), _read_variable("EXPORTER_OTLP_TRACES_ENDPOINT")
    others = [_read_variable(f"EXPORTER_OTLP_{signal}_ENDPOINT") for signal in ("METRICS", "LOGS")]

    def is_for_us(*endpoints: str) -> bool:
        return all(_origin(endpoint) == _origin(url) for endpoint in endpoints if endpoint)

    if is_for_us(traces or general) and (headers := _read_variable("EXPORTER_OTLP_TRACES_HEADERS")):
        return headers
    return _read_variable("EXPORTER_OTLP_HEADERS") if is_for_us(*([general] if general else [traces, *others])) else ""


def _origin(url: str) -> list[str]:
    return re.split(r"[/?#]", url.lower())[:3]


def _add_path(endpoint: str) -> str:
    address, mark, query = endpoint.partition("?")
    return address and address.rstrip("/").removesuffix(_PATH) + _PATH + mark + query


def _read_variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _parse_pairs(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs if key.strip()}

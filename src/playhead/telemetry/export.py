"""An OTLP/HTTP collector: where it is, and sending to it."""

import contextlib
import logging
import os
import re
import threading
import time
from dataclasses import dataclass, field
from importlib.util import find_spec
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
from playhead.telemetry import STARTED_VARIABLE, pages_url
from playhead.telemetry.posting import UNREACHABLE, status_of_post

_PATH = "/v1/traces"
_BAD_DATA = (400, 413)


@dataclass(frozen=True)
class Collector:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    resource: dict[str, str]

    def send(self, body: bytes) -> bool:
        """False if it will never take these spans. Raises PlayheadError if it may later."""
        try:
            status = status_of_post(self.url, body, self.headers | {"content-type": "application/x-protobuf"})
        except UNREACHABLE as error:
            cause = getattr(getattr(error, "reason", error), "strerror", None) or type(error).__name__
            raise PlayheadError(f"Cannot reach the collector: {cause}. Check its OTLP/HTTP address.") from None
        if status >= 300 and status not in _BAD_DATA:
            raise PlayheadError(f"The collector answered {status}. Check its address, its headers and its log.")
        return status < 300


def collector_of(settings: Settings) -> Collector | None:
    """The one that the settings name. OpenTelemetry's variables are often the application's, so they name none."""
    telemetry = settings.telemetry
    if not (url := _with_path(telemetry.otlp_endpoint or "")) or _variable("SDK_DISABLED").lower() == "true":
        return None
    resource = {"service.name": "playhead"} | _pairs(_variable("RESOURCE_ATTRIBUTES"))
    if service := _variable("SERVICE_NAME"):
        resource["service.name"] = service
    own = telemetry.otlp_headers_env
    return Collector(url, _pairs(os.environ.get(own, "") if own else _shared_headers(url)), resource)


def _shared_headers(url: str) -> str:
    """OpenTelemetry's headers hold the key to its own endpoint, so they go nowhere else."""
    general, traces = _variable("EXPORTER_OTLP_ENDPOINT"), _variable("EXPORTER_OTLP_TRACES_ENDPOINT")
    others = [_variable(f"EXPORTER_OTLP_{signal}_ENDPOINT") for signal in ("METRICS", "LOGS")]

    def is_for_us(*endpoints: str) -> bool:
        return all(_origin(endpoint) == _origin(url) for endpoint in endpoints if endpoint)

    if is_for_us(traces or general) and (headers := _variable("EXPORTER_OTLP_TRACES_HEADERS")):
        return headers
    return _variable("EXPORTER_OTLP_HEADERS") if is_for_us(*([general] if general else [traces, *others])) else ""


def _origin(url: str) -> list[str]:
    return re.split(r"[/?#]", url.lower())[:3]


def _with_path(endpoint: str) -> str:
    address, mark, query = endpoint.partition("?")
    return address and address.rstrip("/").removesuffix(_PATH) + _PATH + mark + query


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _pairs(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs if key.strip()}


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
        if noted := state.get(connection, _NOTE):
            return msgspec.json.decode(noted, type=_Cursor)
        last, first = chain.read_head(connection).seq, records.find_first_since(connection, since_us)
    return _save(store, _Cursor(last if first is None else first - 1, since_us))


def _save(store: Store, cursor: _Cursor) -> _Cursor:
    with store.database.writing() as connection:
        state.put(connection, _NOTE, msgspec.json.encode(cursor))
    return cursor


def _send_batch(store: Store, collector: Collector, cursor: _Cursor) -> _Cursor:
    from playhead.telemetry.spans import encoded, span_of

    site_url = pages_url(store.settings.server.public_url)
    with store.database.reading() as connection:
        batch = records.list_after(connection, cursor.seq, _BATCH)
        calls = [seq for seq, kind, created in batch if kind == "call" and created >= cursor.since_us]
        envelopes = exchanges.load_envelopes(connection, calls)
        spans = [
            span_of(_with_response(connection, seq, record), envelopes[seq].labels.parent_span_id, site_url)
            for seq, record in records.read_summaries(connection, list(envelopes))
        ]
    if spans and not collector.send(encoded(spans, collector.resource)):
        log.error("The collector refused %d spans as bad data, so they are skipped. Its log says why.", len(spans))
    return _Cursor(batch[-1][0], cursor.since_us) if batch else cursor


def _with_response(connection: Connection, seq: int, summary: Record) -> Record:
    """Only the finish reason comes from the body, so one that cannot be read holds up no span."""
    with contextlib.suppress(PlayheadError):
        return complete_record(summary, exchanges.load(connection, seq, with_request=False)).record
    return summary

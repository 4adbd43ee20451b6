"""Write exchanges to the spool, and count the requests that left no record."""

import contextlib
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self, get_args

from msgspec.structs import replace

from playhead.errors import StoreError
from playhead.exchange import Exchange, Headers
from playhead.gateway.call import CallRefused
from playhead.gateway.config import GatewayConfig
from playhead.gateway.headers import labels_of
from playhead.pricing.book import PriceBook
from playhead.record import Capture
from playhead.settings import Settings
from playhead.spans import ToolSpan
from playhead.spool.drafts import write_draft
from playhead.spool.writer import SpoolWriter
from playhead.store.capture_rules import (
    RecentlyWithheld,
    admit_span,
    parse_capture_header,
    pick_stricter,
    strip_to_metadata,
)
from playhead.store.folder import prepare
from playhead.store.traits import make_traits_exchange
from playhead.wire.masking.spans import mask_span

log = logging.getLogger("playhead")

CallCount = Literal["recorded", "unrecorded", "excluded", "refused", "relayed"]

_COLUMNS = {kind: column for column, kind in enumerate(get_args(CallCount), 1)}
_SHARED_ROWS = 1021
"""A process adds to the row that its id picks, so there is no lock for a killed worker to leave held."""
_MOST_ENDPOINTS = 50
_ID_IN_PATH = re.compile(r"(?<=/)[^/:]{12,}")


class Counts:
    """How many requests were recorded, refused and so on.

    The first cell says whether writing fails, and rows of counts follow it.
    """

    def __init__(self) -> None:
        self._rows = 1
        self._cells = [0] * (1 + len(_COLUMNS))

    @classmethod
    def shared(cls) -> Self:
        """Make counts in shared memory, to hand to workers as they are spawned."""
        from multiprocessing.sharedctypes import RawArray

        counts = cls()
        counts._rows = _SHARED_ROWS
        counts._cells = RawArray("q", 1 + _SHARED_ROWS * len(_COLUMNS))
        return counts

    def add(self, kind: CallCount) -> None:
        self._cells[os.getpid() % self._rows * len(_COLUMNS) + _COLUMNS[kind]] += 1

    def total(self, kind: CallCount) -> int:
        return sum(self._cells[_COLUMNS[kind] :: len(_COLUMNS)])

    def totals(self) -> dict[str, int]:
        return {kind: self.total(kind) for kind in _COLUMNS}

    @property
    def failing(self) -> bool:
        """Whether the latest write to the spool, by any worker, failed."""
        return bool(self._cells[0])

    @failing.setter
    def failing(self, failing: bool) -> None:
        self._cells[0] = failing


class Recorder:
    """Writes one process's exchanges to the spool.

    A write that fails is logged and counted, and fails no call unless `require_recording` asks for that.
    """

    def __init__(self, settings: Settings, counts: Counts | None = None) -> None:
        self.counts = counts or Counts()
        self.relayed: Counter[str] = Counter()
        self.fault: str | None = None
        """Why the last write failed, if it did."""
        self.listeners: list[Callable[[Exchange], None]] = []
        """Functions that get each exchange, even a cancelled or refused call's, and even if it cannot be written."""
        self._settings = settings
        self._writer: SpoolWriter | None = None
        self._drafts: dict[str, Path] = {}
        self._withheld = RecentlyWithheld()
        self._probe()

    def write(self, masked: Exchange, capture: Capture, prices: PriceBook, *, draft: bool = False) -> bool:
        """Spool as much of a masked exchange as `capture` allows. Return False if a record was due and failed.

        A `draft` is for a reply that may still grow, and a later write must replace it.
        """
        if masked.origin.kind == "call":
            self._withheld.note(masked.labels.trace_id, capture)
        if capture != "everything" and masked.origin.kind == "call":
            try:
                self._open().append(make_traits_exchange(masked, has_record=capture == "metadata"))
            except (OSError, StoreError) as error:
                self._note_failure(error)
        if capture == "nothing":
            if not draft:
                self.counts.add("excluded")
            return True
        exchange = strip_to_metadata(masked, prices) if capture == "metadata" else masked
        return self._write_draft(exchange) if draft else self._append(exchange)

    def write_span(
        self,
        span: ToolSpan,
        headers: Headers,
        config: GatewayConfig,
        session: str | None = None,
        token: str | None = None,
    ) -> ToolSpan | None:
        """Mask a marked tool's span, spool as much of it as the capture rules allow, and return that."""
        labels, keys = labels_of(headers, session), (*config.keys, *filter(None, [token]))
        capture = pick_stricter(parse_capture_header(headers), self._withheld.level_of(labels.trace_id))
        if not (kept := admit_span(mask_span(replace(span, record=None), labels, keys), config.capture, capture)):
            return None
        try:
            self._open().append(kept)
        except (OSError, StoreError) as error:
            self._note_failure(error)
        return kept.span

    def _append(self, exchange: Exchange) -> bool:
        draft = self._drafts.pop(exchange.id, None)
        try:
            self._open().append(exchange)
        except (OSError, StoreError) as error:
            # A draft that nothing replaces becomes the record.
            self.counts.add("recorded" if draft else "unrecorded")
            self._note_failure(error)
            _log_call(exchange, recorded=bool(draft))
            return bool(draft)
        finally:
            for listener in () if draft else self.listeners:
                listener(exchange)
        if draft:
            with contextlib.suppress(OSError):
                draft.unlink()
        _log_call(exchange, recorded=True)
        self.counts.add("recorded")
        self.counts.failing = False
        if self.fault:
            self._note_recovery()
        return True

    def _write_draft(self, exchange: Exchange) -> bool:
        try:
            self._drafts[exchange.id] = write_draft(prepare(self._settings), exchange)
        except (OSError, StoreError):
            return False
        # The caller is about to have its answer, so those who follow its calls cannot wait for the final record.
        for listener in self.listeners:
            listener(exchange)
        return True

    def require_working(self) -> None:
        """Refuse a call, before it costs anything, if the spool still cannot be written."""
        if self.fault:
            self._probe()
        if self.fault:
            raise self.make_refusal()

    def make_refusal(self) -> CallRefused:
        message = f"Playhead cannot record ({self.fault}), and require_recording is set. Free space or mend the store."
        return CallRefused(503, "recording_unavailable", message, retry=True)

    def count_relayed(self, method: str, provider: str, path: str) -> None:
        """Count a request to an endpoint that is no model call."""
        shape = _ID_IN_PATH.sub(
            lambda found: found[0] if found[0].replace("_", "").isalpha() else "*", path.split("?")[0]
        )
        endpoint = f"{method} {provider}{shape[:100]}"
        if endpoint not in self.relayed:
            if len(self.relayed) >= _MOST_ENDPOINTS:
                endpoint = "others"
            else:
                log.info("Relaying %s without a record: it is not a model call that Playhead reads.", endpoint)
        self.relayed[endpoint] += 1
        self.counts.add("relayed")

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError):
                self._writer.close()

    def _open(self) -> SpoolWriter:
        if self._writer is None:
            self._writer = SpoolWriter(prepare(self._settings))
        return self._writer

    def _probe(self) -> None:
        try:
            with tempfile.TemporaryFile(dir=prepare(self._settings), buffering=0) as file:
                file.write(bytes(4096))
        except (OSError, StoreError) as error:
            self._note_failure(error)
        else:
            if self.fault:
                self._note_recovery()

    def _note_failure(self, error: Exception) -> None:
        fault = getattr(error, "strerror", None) or str(error)
        if fault != self.fault:
            log.error("Calls are NOT being recorded in %s: %s", self._settings.store_path, fault)
        self.fault, self.counts.failing = fault, True

    def _note_recovery(self) -> None:
        log.warning("Calls are being recorded again; %d were not.", self.counts.total("unrecorded"))
        self.fault, self.counts.failing = None, False


def _log_call(exchange: Exchange, *, recorded: bool) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    fields = {
        "id": exchange.id,
        "provider": exchange.provider,
        "status": exchange.status,
        "ending": exchange.ending,
        "latency_ms": exchange.latency_us and exchange.latency_us / 1000,
        "trace_id": exchange.labels.trace_id,
        "recorded": recorded,
    }
    log.info("A call ended.", extra={"fields": fields})

"""A gateway's part: upload the spool in batches, and announce each one."""

import contextlib
import logging
import threading
import time

from playhead.errors import PlayheadError
from playhead.fleet.broker import ANNOUNCED, Broker, encode_announcement
from playhead.fleet.retry import keep_trying
from playhead.settings import Settings
from playhead.spool import manifests
from playhead.spool.drafts import settle_drafts
from playhead.spool.reader import Segment, deleted_segments, segments
from playhead.store.batches import Batches
from playhead.store.folder import spool_folder
from playhead.store.health import note_progress
from playhead.store.indexer import read_batch

log = logging.getLogger("playhead")

_POLL_S = 0.5
_CHECK_RECEIPTS_S = 60


def publish_spool(settings: Settings, stop: threading.Event) -> None:
    """Upload until `stop` is set, and once more after that. While a service is down, the calls wait in the spool."""
    with contextlib.closing(Broker(settings)) as broker:
        publisher = _Publisher(settings, broker)
        keep_trying(publisher.upload_all, stop, every_s=_POLL_S, doing="Uploading")
        try:
            publisher.upload_all()
        except (PlayheadError, OSError) as error:
            log.warning("Calls wait in the spool until the next start. %s", error)


class _Publisher:
    def __init__(self, settings: Settings, broker: Broker) -> None:
        self._spool, self._batches, self._broker = spool_folder(settings), Batches(settings), broker
        # Only in memory: after a restart, part of a segment goes twice and is stored once.
        self._uploaded: dict[str, int] = {}
        self._receipts_checked = time.monotonic()

    def upload_all(self) -> None:
        settle_drafts(self._spool, wait=False)
        found = [*segments(self._spool), *deleted_segments(self._spool)]
        self._uploaded = {segment.name: self._uploaded.get(segment.name, 0) for segment in found}
        for segment in found:
            while self._upload_batch(segment):
                pass
            # Measured again, since a segment may have grown just before it was sealed.
            if segment.is_sealed() and (uploaded := self._uploaded[segment.name]) >= _measure_size(segment):
                manifests.report_missing(segment.path, manifests.read_ids(segment.path, uploaded))
                segment.remove()
        if time.monotonic() > self._receipts_checked + _CHECK_RECEIPTS_S:
            self._batches.check_receipts()
            self._receipts_checked = time.monotonic()

    def _upload_batch(self, segment: Segment) -> bool:
        """Upload a segment's next frames, and say whether there were any."""
        start = self._uploaded[segment.name]
        exchanges, end = read_batch(segment, start)
        if exchanges:
            name = f"{segment.path.stem}-{start:010}-{end:010}"
            # First, or each attempt while the broker is down would leave another batch in the object store.
            self._broker.connect()
            self._batches.upload(name, exchanges)
            self._broker.publish(ANNOUNCED, encode_announcement(name))
            note_progress(self._spool)
        self._uploaded[segment.name] = end
        return end > start


def _measure_size(segment: Segment) -> int:
    try:
        return segment.path.stat().st_size
    except FileNotFoundError:
        return 0

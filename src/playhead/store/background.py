"""Index in the background, beside a gateway."""

import logging
import threading
from collections.abc import Callable

from playhead.errors import PlayheadError
from playhead.store.store import Store

log = logging.getLogger("playhead")

_POLL_S = 0.25
_BUSY_POLL_S = 1.0
"""The pause under steady traffic, since each batch has a fixed cost. Readers catch up without waiting for it."""
_BUSY_POLLS = 4
_RETRY_S = 5.0
_IDLE_POLLS = 4


def index_continuously(store: Store, stop: threading.Event, *, on_idle: Callable[[], None]) -> None:
    """Index until `stop` is set, and once more after that. Errors are logged; the calls wait in the spool."""
    database, indexer = store.database, store.indexer
    idle, busy, pause, stopping = _IDLE_POLLS, 0, _POLL_S, False
    while not stopping:
        stopping, pause = stop.wait(pause), _RETRY_S
        try:
            if indexer.drain():
                idle, busy = 0, busy + 1
            else:
                idle, busy = idle + 1, 0
            if idle == _IDLE_POLLS:
                database.trim_log()
                on_idle()
            pause = _BUSY_POLL_S if busy > _BUSY_POLLS else _POLL_S
        except PlayheadError as error:
            log.error("Calls are not being indexed. %s", error)
        except Exception:
            log.exception("Calls are not being indexed, and wait in the spool.")

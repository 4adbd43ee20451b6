"""Prune now and then while a server runs, on one machine of a fleet."""

import contextlib
import logging
import threading
import time

from filelock import Timeout

from playhead.errors import log_faults
from playhead.filters import parse_duration
from playhead.settings import Settings
from playhead.settings.watch import Watcher
from playhead.text import counted

log = logging.getLogger("playhead")

_NOTE = "pruned_at"
_FIRST_CHECK_S = 5.0
_CHECK_EVERY_S = 60.0


def prune_on_schedule(settings: Settings, stop: threading.Event) -> None:
    watcher, longest_wait = Watcher(settings), _FIRST_CHECK_S
    while not stop.wait(min(longest_wait, _interval_s(settings))):
        settings, longest_wait = watcher.current(), _CHECK_EVERY_S
        with log_faults("Pruning failed, and will be tried again."):
            _prune_if_due(settings, stop)


def _interval_s(settings: Settings) -> float:
    return parse_duration(settings.server.prune_every).total_seconds()


def _prune_if_due(settings: Settings, stop: threading.Event) -> None:
    """Prune, unless another machine is doing so or has done so within the interval."""
    from playhead.db import state
    from playhead.db.backend import DiskFull
    from playhead.store.store import Store
    from playhead.store.withheld import read_pending_cleanup

    with Store(settings) as store, contextlib.suppress(Timeout):
        database, began = store.database, time.time()
        if settings.retention:  # Otherwise a backlog is left to the indexer, which gives way to calls.
            with contextlib.suppress(DiskFull):
                store.catch_up()
        if not database.exists():
            return
        with database.lock("prune").acquire(blocking=False):
            last = 0.0
            with contextlib.suppress(DiskFull), database.reading() as connection:
                last = float(state.get(connection, _NOTE) or 0)
                if not (settings.retention or read_pending_cleanup(connection)):
                    return
            if 0 <= began - last < _interval_s(settings):
                return
            from playhead.maintenance.prune import prune

            if removed := prune(store=store, stop=stop).removed:
                log.info("Pruned %s.", counted(removed, "record"))
            if not stop.is_set():
                with database.writing() as connection:
                    state.put(connection, _NOTE, str(began).encode())

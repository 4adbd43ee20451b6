"""Index, score and maintain a store, in a process beside a gateway or as `playhead worker`."""

import signal
import threading
from collections.abc import Callable, Sequence

from playhead.alerts.loop import watch_alerts
from playhead.errors import log_faults
from playhead.maintenance.schedule import prune_on_schedule
from playhead.scoring.background import keep_scoring
from playhead.server.priority import use_idle_time
from playhead.server.process import collect_garbage_rarely, give_back_memory
from playhead.settings import Settings
from playhead.settings.watch import Adjust
from playhead.store.file_sync import sync_continuously
from playhead.store.folder import prepare
from playhead.store.isolation import end_process_when_hung
from playhead.store.store import Store
from playhead.telemetry.export import export_spans

BackgroundJob = Callable[[Settings, threading.Event], None]
"""A job that runs on a thread of its own until the event is set. It reports its own faults, and carries on."""

_UPKEEP: list[BackgroundJob] = [watch_alerts, sync_continuously, prune_on_schedule, export_spans]
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_POLL_S = 0.25
_BUSY_POLL_S = 1.0
"""The pause under steady traffic, since each batch has a fixed cost. Readers catch up without waiting for it."""
_BUSY_POLLS = 4
_RETRY_S = 5.0
_IDLE_POLLS = 4


def run_worker(settings: Settings, *, on_start: Callable[[], None]) -> None:
    """Work until SIGINT or SIGTERM, then finish what is in hand. A second signal does not wait for that."""
    fleet_work: list[BackgroundJob] = []
    if settings.store.queue:
        from playhead.fleet.broker import queue_url
        from playhead.fleet.consume import consume, sweep_batches

        queue_url(settings)
        fleet_work = [consume, sweep_batches]
    prepare(settings)
    stop = threading.Event()

    def wind_down(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        # On another thread, since the signal may have come while this one held the event's lock.
        threading.Thread(target=stop.set).start()

    for number in _STOP_SIGNALS:
        signal.signal(number, wind_down)
    on_start()
    with Store(settings) as store:
        work(store, stop, also=fleet_work)


def work(
    store: Store,
    stop: threading.Event,
    *,
    adjust: Adjust | None = None,
    upkeep: bool = True,
    in_idle_time: bool = False,
    also: Sequence[BackgroundJob] = (),
) -> None:
    """Index this machine's spool, which gets the judges' own calls too, and score, until `stop` is set.

    Indexing `in_idle_time` needs a `StarvationWatch` in another process.
    """
    collect_garbage_rarely(every=100_000)  # More than a batch holds.
    end_process_when_hung()
    settings = store.settings
    threads = [threading.Thread(target=keep_scoring, args=(settings, stop), kwargs={"adjust": adjust}, daemon=True)]
    for job in [*also, *(_UPKEEP if upkeep else ())]:
        threads.append(threading.Thread(target=job, args=(settings, stop), name=job.__name__, daemon=True))
    for thread in threads:
        thread.start()
    if in_idle_time and not stop.is_set():
        use_idle_time()
    _index_continuously(store, stop)
    for thread in threads:
        thread.join()


def _index_continuously(store: Store, stop: threading.Event) -> None:
    """Index until `stop` is set, and once more after that. Errors are logged; the calls wait in the spool."""
    database, indexer = store.database, store.indexer
    idle, busy, pause, stopping = _IDLE_POLLS, 0, _POLL_S, False
    while not stopping:
        stopping, pause = stop.wait(pause), _RETRY_S
        with log_faults("Calls are not being indexed, and wait in the spool."):
            if indexer.drain():
                idle, busy = 0, busy + 1
            else:
                idle, busy = idle + 1, 0
            if idle == _IDLE_POLLS:
                database.trim_log()
                give_back_memory()
            pause = _BUSY_POLL_S if busy > _BUSY_POLLS else _POLL_S

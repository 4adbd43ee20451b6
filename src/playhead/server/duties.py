"""What a long-running server does besides indexing, each in a thread of the indexer's process."""

import threading
from collections.abc import Callable

from playhead.alerts.duty import watch_alerts
from playhead.ingest.mirror import keep_in_step
from playhead.settings import Settings
from playhead.telemetry.export import export_spans
from playhead.upkeep.schedule import prune_on_schedule

Duty = Callable[[Settings, threading.Event], None]
"""Works until the event is set. It reports its own faults, and carries on."""

DUTIES: list[Duty] = [watch_alerts, keep_in_step, prune_on_schedule, export_spans]


def start_duties(settings: Settings, stop: threading.Event) -> list[threading.Thread]:
    threads = [threading.Thread(target=duty, args=(settings, stop), name=duty.__name__, daemon=True) for duty in DUTIES]
    for thread in threads:
        thread.start()
    return threads

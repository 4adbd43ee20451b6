"""Alerts as a server's background work. Until one is configured, it imports nothing more."""

import threading
import time

from playhead.errors import log_faults
from playhead.settings import Settings
from playhead.settings.watch import Watcher

_TICK_S = 1
_AFTER_FAULT_S = 30


def watch_alerts(settings: Settings, stop: threading.Event) -> None:
    watcher, checked = Watcher(settings), dict[str, int]()
    while not watcher.current().alerts:
        if stop.wait(_TICK_S):
            return

    from playhead.alerts.check import check
    from playhead.alerts.notify import respond
    from playhead.store.store import Store

    with Store(settings) as store:
        while not stop.is_set():
            store.settings, now = watcher.current(), int(time.time())
            due = [each for each in store.settings.alerts if now - checked.get(each.name, 0) >= each.every_s]
            checked |= {each.name: now for each in due}
            pause_s = _AFTER_FAULT_S
            with log_faults("Alerts could not be checked."):
                if due:
                    check(store, due, now)
                respond(store, now, stop)
                pause_s = _TICK_S
            stop.wait(pause_s)

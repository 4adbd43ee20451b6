"""What the routes share: the store, and the experiments that run in the background."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Annotated

from fastapi import Depends, Request

from playhead.errors import PlayheadError
from playhead.experiments.findings import Finding
from playhead.settings import Settings
from playhead.settings.watch import Watcher
from playhead.store.store import Store

log = logging.getLogger(__name__)

MOST_AT_ONCE = 3
_MOST_WITH_SILENT = 20
"""An experiment whose provider is silent holds up no other, until there are this many in all."""
_LAST_CALLS_S = 5


class Jobs:
    """The experiments that run in the background, each in a thread. It is thread-safe."""

    def __init__(self) -> None:
        self._silent: dict[threading.Thread, bool] = {}
        """The thread of each experiment, and whether its provider is silent."""
        self._lock = threading.Lock()

    def start(self, experiment: Callable[..., Finding], settings: Settings, stop: threading.Event) -> Finding:
        """Run `explain` or `impact` in the background. Gives the finding once it is stored, or raises its refusal."""
        begun: Future[Finding] = Future()

        def on_update(finding: Finding) -> None:
            self._silent[thread] = finding.silence is not None
            if not begun.done():
                begun.set_result(finding)

        def work() -> None:
            try:
                with contextlib.closing(Store(settings)) as store:
                    experiment(store=store, on_update=on_update, stop=stop)
            except Exception as error:
                if begun.done():
                    log.warning("An experiment failed. %s", error, exc_info=not isinstance(error, PlayheadError))
                else:
                    begun.set_exception(error)

        thread = threading.Thread(target=copy_context().run, args=(work,), name="playhead-experiment")
        self._admit(thread, is_light=False)
        return begun.result()

    def start_thread(self, work: Callable[[], None]) -> None:
        """Run replays or forks in the background. Like a silent experiment, they hold up no other."""
        self._admit(threading.Thread(target=copy_context().run, args=(work,), name="playhead-run"), is_light=True)

    def _admit(self, thread: threading.Thread, *, is_light: bool) -> None:
        with self._lock:
            for ended in [each for each in self._silent if not each.is_alive()]:
                del self._silent[ended]
            running = len(self._silent)
            if running >= _MOST_WITH_SILENT or (not is_light and running - sum(self._silent.values()) >= MOST_AT_ONCE):
                raise PlayheadError(f"{running} experiments are running. Wait for one to end, or stop it.")
            self._silent[thread] = is_light
            thread.start()

    def wait(self) -> None:
        """Give stopped experiments a moment to record the calls under way."""
        deadline = time.monotonic() + _LAST_CALLS_S
        for thread in list(self._silent):
            thread.join(deadline - time.monotonic())


class Site:
    """The store and the background work of one web application. It is thread-safe."""

    def __init__(self, settings: Settings, adjust: Callable[[Settings], Settings] | None, store: Store | None) -> None:
        self.closing = threading.Event()
        """Set as the server stops, for work that outlasts its request."""
        self.jobs = Jobs()
        self._watcher = Watcher(settings, accept=adjust)
        self._store = store or Store(settings)
        self._lock = threading.Lock()

    @property
    def store(self) -> Store:
        with self._lock:
            self._store.settings = self._watcher.current()
        return self._store

    def close(self) -> None:
        self.closing.set()
        self.jobs.wait()
        self._store.close()


def _get_site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _get_store(request: Request) -> Store:
    return _get_site(request).store


CurrentSite = Annotated[Site, Depends(_get_site)]
CurrentStore = Annotated[Store, Depends(_get_store)]

"""What the routes share: the store, under the settings as they are now."""

import threading
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request

from playhead.ingest.store import Store
from playhead.settings import Settings
from playhead.settings.watch import Watcher
from playhead.web.jobs import Jobs


class Site:
    """Thread-safe."""

    def __init__(self, settings: Settings, adjust: Callable[[Settings], Settings] | None, store: Store | None) -> None:
        self.closing = threading.Event()
        """Set as the server stops, for work that outlasts its request."""
        self.jobs = Jobs()
        self._watcher = Watcher(settings, accept=adjust or (lambda settings: settings))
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


def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _store(request: Request) -> Store:
    return _site(request).store


CurrentSite = Annotated[Site, Depends(_site)]
CurrentStore = Annotated[Store, Depends(_store)]

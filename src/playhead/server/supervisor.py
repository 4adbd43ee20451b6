"""Keep several workers running."""

import socket
from collections.abc import Callable
from functools import partial

from uvicorn.supervisors import Multiprocess

from playhead.server.asgi import App
from playhead.server.listen import server_config
from playhead.settings import Settings
from playhead.settings.watch import Watcher

_HUNG_S = 60
"""uvicorn's own 5 seconds would have a busy machine's workers killed as they start, or in the middle of calls."""


class Supervisor(Multiprocess):
    """Hands each worker the last good settings, since the file may be broken just when one has to be replaced."""

    def __init__(
        self, worker: Callable[[Settings], App], settings: Settings, workers: int, listener: socket.socket
    ) -> None:
        super().__init__(server_config(partial(worker, settings), workers=workers), sockets=[listener])
        self.config.timeout_worker_healthcheck = _HUNG_S
        self._worker, self._watcher = worker, Watcher(settings)

    def keep_subprocess_alive(self) -> None:
        self.config.app = partial(self._worker, self._watcher.current())
        super().keep_subprocess_alive()

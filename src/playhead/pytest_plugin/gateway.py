"""The gateway that tests call: its port, and the server that starts on it."""

import contextlib
import os
import selectors
import socket
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

from playhead.settings import Settings
from playhead.settings.environment import set_variable
from playhead.settings.hosts import CLIENT_VARIABLES
from playhead.settings.providers import BUILT_IN

if TYPE_CHECKING:
    from playhead.fixtures.playback.index import Miss
    from playhead.fixtures.playback.player import Player
    from playhead.pytest_plugin.dispatch import Dispatcher
    from playhead.server.caller import BufferedCaller

# For a call that a test began and did not wait for.
_TIMEOUT_S = 10


class GatewayPort:
    """A port whose server starts at the first call.

    Calls are answered by `player`. With none they are passed on, or refused while the port is `offline`.
    """

    def __init__(self, settings: Settings, *, offline: bool) -> None:
        self.settings, self.offline = settings, offline
        self.player: Player | None = None
        self.stray_misses: list[Miss] = []
        """The misses of calls that belonged to no test, until a test reports them."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.idle = threading.Event()
        self.idle.set()
        self._starting = threading.Lock()
        self._dispatcher: Dispatcher | None = None
        self._server = contextlib.ExitStack()
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._watcher = threading.Thread(target=self._start_for_first_caller, name="playhead-port", daemon=True)
        self._watcher.start()

    def start(self) -> None:
        with self._starting:
            if not self._dispatcher:
                from playhead.pytest_plugin.dispatch import Dispatcher
                from playhead.server.listen import serve_in_thread

                dispatcher = Dispatcher(self)
                self._server.enter_context(serve_in_thread(dispatcher, self._listener))
                self._dispatcher = dispatcher

    def play_now(self, caller: "BufferedCaller") -> bool:
        """Answer a call of this process from the test's fixtures, if that takes no waiting. Return whether it did."""
        player = self.player
        return bool(player and player.is_instant and self._dispatcher and self._dispatcher.play_now(caller, player))

    def wait_until_idle(self) -> None:
        self.idle.wait(_TIMEOUT_S)

    def close(self) -> None:
        with self._listener, self._stop_reader, self._stop_writer, self._server:
            self._stop_writer.send(b"!")
            self._watcher.join()

    def _start_for_first_caller(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            ready = [key.fileobj for key, _ in selector.select()]
        if self._stop_reader not in ready:
            self.start()


def reset_leftover_urls(url: str, original: Mapping[str, str]) -> None:
    """Reset variables that still point at `url`, which a pytest fixture may put back after the redirection."""
    for provider in (*BUILT_IN.values(), *CLIENT_VARIABLES.values()):
        for name in provider.url_variables:
            if f"{os.environ.get(name)}/".startswith(f"{url}/"):
                set_variable(name, original.get(name))

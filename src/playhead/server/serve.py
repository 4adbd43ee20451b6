"""`playhead serve`: the gateway in one or more workers, with an indexer beside them."""

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from playhead.errors import PlayheadError, flag_style, option, set_process_style
from playhead.gateway.config import GatewayConfig
from playhead.gateway.recorder import Counts
from playhead.server.app import Application, new_via
from playhead.server.auth import Access, Audience
from playhead.server.indexer_process import SiteAddress, background_indexer, site_address
from playhead.server.listen import SHUTDOWN_GRACE_S, STOP_SIGNALS, listen, serve_until_signal, url_of
from playhead.server.process import allow_many_connections, collect_garbage_rarely, reuse_memory
from playhead.server.tokens import OwnerToken, Tokens
from playhead.server.web_proxy import ProxiedSite
from playhead.settings import Settings, load_settings
from playhead.settings.environment import variables_set
from playhead.settings.playback_ports import noting_port
from playhead.settings.validation import is_loopback
from playhead.settings.watch import Watcher
from playhead.telemetry import STARTED_VARIABLE, URL_VARIABLE
from playhead.telemetry.logs import start_logging

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from playhead.fixtures.playback.player import PlaybackOptions, Player

log = logging.getLogger("playhead")

_CHECK_S = 0.5
_MOST_SILENT_CHECKS = 120
"""A worker is taken to be hung after a minute. Much less would kill a busy machine's workers as they start."""
_STOP_TIMEOUT_S = 2 * SHUTDOWN_GRACE_S


class Listening(NamedTuple):
    """A server that has started. With a `player` it has no records to show, and so no owner."""

    url: str
    settings: Settings
    player: "Player | None"
    owner: OwnerToken | None


class _SharedState(NamedTuple):
    """What all the workers of one server have in common."""

    via: str
    counts: Counts
    site: SiteAddress
    audience: Audience
    owner: OwnerToken | None
    playback: "PlaybackOptions | None"

    def make_application(self, settings: Settings, player: "Player | None") -> Application:
        site, access = ProxiedSite(settings, self.site), Access(settings, self.audience, self.owner)
        return Application(settings, via=self.via, player=player, site=site, access=access, counts=self.counts)


def serve(
    config: str | os.PathLike[str] | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8642,
    workers: int = 1,
    playback: "PlaybackOptions | None" = None,
    on_listening: Callable[[Listening], None],
) -> None:
    """Serve until interrupted. Calls in progress then get a few seconds to end, and all are recorded."""
    settings = load_settings(config)
    player = playback.load_player(settings) if playback else None
    if player and workers > 1 and (repeated := player.index.repeated):
        raise PlayheadError(
            f"{repeated[0]} repeats the request of another fixture, and several workers cannot keep their replies in "
            f"order. Leave out {option('workers')}."
        )
    exposed = not is_loopback(host)
    if exposed and not Tokens(settings).list():
        raise PlayheadError(
            f"{host} is beyond loopback, where anyone could read your records and spend your keys, so Playhead needs "
            "tokens there. Make one with `playhead tokens create NAME --role admin`."
        )
    if workers > 1 and not player:
        _check_usable(settings)
    audience: Audience = "network" if exposed else "machine"
    owner = None if player else OwnerToken(settings)
    allow_many_connections()
    collect_garbage_rarely()
    reuse_memory()
    with (
        listen(host, port) as listener,
        variables_set({URL_VARIABLE: url_of(listener), STARTED_VARIABLE: str(time.time_ns())}),
        noting_port(listener.getsockname()[1], settings.root if player else None),
        site_address() as site,
        contextlib.nullcontext() if player else background_indexer(settings, site=site),
    ):
        if owner:
            owner.ensure()
            _warn_of_loops(settings, listener.getsockname()[1])
        on_listening(Listening(url_of(listener), settings, player, owner))
        shared = _SharedState(new_via(), Counts() if workers == 1 else Counts.shared(), site, audience, owner, playback)
        if workers == 1:
            # The signal is raised again once the server has stopped, which by default would skip the clean-up here.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            serve_until_signal(shared.make_application(settings, player), listener)
        else:
            _supervise(shared, settings, workers, listener)


def _supervise(shared: _SharedState, settings: Settings, count: int, listener: socket.socket) -> None:
    """Keep this many workers running until a signal comes, and then wait for them to finish their calls."""
    stop_signals: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: stop_signals.append(number))
    watcher, workers = Watcher(settings, accept=_check_usable), list[_WorkerProcess]()
    try:
        while not stop_signals:
            # A new worker gets the last good settings, since the file may be broken just when it starts.
            settings = watcher.current()
            workers = [worker for worker in workers if worker.check()]
            while len(workers) < count:
                workers.append(_WorkerProcess(shared, settings, listener))
            time.sleep(_CHECK_S)
    finally:
        for worker in workers:
            worker.pipe.close()
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for worker in workers:
            worker.process.join(max(0, deadline - time.monotonic()))
            worker.kill()


def _check_usable(settings: Settings) -> Settings:
    """Raise `SettingsError` for settings that load, but with which every new worker would fail as it starts."""
    return GatewayConfig(settings).settings


class _WorkerProcess:
    """One of several gateway processes. It stops when `pipe` closes, as it also does if its parent is killed."""

    def __init__(self, shared: _SharedState, settings: Settings, listener: socket.socket) -> None:
        context = multiprocessing.get_context("spawn")
        workers_end, self.pipe = context.Pipe(duplex=False)
        self._silent_checks = context.RawValue("i", 0)
        self.process = context.Process(
            target=_run_worker, args=(shared, settings, listener, workers_end, self._silent_checks)
        )
        with workers_end:
            self.process.start()

    def check(self) -> bool:
        """Return whether the worker still runs. One that hangs is killed."""
        self._silent_checks.value += 1
        if self.process.is_alive() and self._silent_checks.value <= _MOST_SILENT_CHECKS:
            return True
        self.kill()
        log.warning("Worker %s ended with status %s, and another starts.", self.process.pid, self.process.exitcode)
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _run_worker(
    shared: _SharedState, settings: Settings, listener: socket.socket, pipe: "Connection", silent_checks: Any
) -> None:
    def follow_parent() -> None:
        with contextlib.suppress(OSError):  # On Windows, a closed pipe raises.
            while not pipe.poll(1):
                silent_checks.value = 0
        signal.raise_signal(signal.SIGTERM)

    set_process_style(flag_style)
    start_logging()
    collect_garbage_rarely()
    reuse_memory()
    threading.Thread(target=follow_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        player = shared.playback.load_player(settings) if shared.playback else None
        application = shared.make_application(settings, player)
        application.reread_settings()
        serve_until_signal(application, listener, is_inherited=True)


def _warn_of_loops(settings: Settings, port: int) -> None:
    for name, provider in settings.providers.items():
        url = urlsplit(provider.base_url)
        if url.port == port and is_loopback(url.hostname or ""):
            log.warning(
                "The provider %r points back at this gateway (%s), so its calls will be refused. Set its base_url in "
                "playhead.toml, or unset its base URL variable where Playhead runs.",
                name,
                provider.base_url,
            )

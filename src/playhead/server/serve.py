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
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import msgspec
import uvicorn
from uvicorn.supervisors import Multiprocess

from playhead.errors import PlayheadError, option
from playhead.gateway.recorder import Counts
from playhead.server.app import Application, new_via
from playhead.server.asgi import App
from playhead.server.auth import Access, Audience
from playhead.server.indexer_process import SiteAddress, background_indexer, site_address
from playhead.server.listen import listen, server_config, url_of
from playhead.server.process import allow_many_connections, collect_garbage_rarely, reuse_memory
from playhead.server.tokens import OwnerToken, Tokens
from playhead.server.web_proxy import ProxiedSite
from playhead.settings import Settings, load_settings
from playhead.settings.environment import variables_set
from playhead.settings.validation import is_loopback
from playhead.settings.watch import Watcher
from playhead.telemetry import STARTED_VARIABLE, URL_VARIABLE
from playhead.telemetry.logs import start_logging

if TYPE_CHECKING:
    from playhead.fixtures.playback import PlaybackOptions, Player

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


log = logging.getLogger("playhead")

_VIA_VARIABLE = "PLAYHEAD_VIA"
_PLAYBACK_VARIABLE = "PLAYHEAD_WORKER_PLAYBACK"


class Listening(NamedTuple):
    """A server that has started. With a `deck` it has no records to show, and so no owner."""

    url: str
    settings: Settings
    deck: "Player | None"
    owner: OwnerToken | None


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
    deck = playback.deck(settings) if playback else None
    if deck and workers > 1 and (repeated := deck.library.repeated):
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
    audience: Audience = "network" if exposed else "machine"
    owner = None if deck else OwnerToken(settings)
    allow_many_connections()
    collect_garbage_rarely()
    reuse_memory()
    with (
        listen(host, port) as listener,
        variables_set({URL_VARIABLE: url_of(listener), STARTED_VARIABLE: str(time.time_ns())}),
        site_address() as site,
        contextlib.nullcontext() if deck else background_indexer(settings, site=site),
    ):
        if owner:
            owner.ensure()
            _warn_of_loops(settings, listener.getsockname()[1])
        on_listening(Listening(url_of(listener), settings, deck, owner))
        if workers == 1:
            # uvicorn raises the signal again once it has stopped, which by default would skip the clean-up here.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            application = _application(settings, deck, new_via(), Counts(), site, Access(settings, audience, owner))
            uvicorn.Server(server_config(application)).run([listener])
        else:
            os.environ[_VIA_VARIABLE] = new_via()
            os.environ[_PLAYBACK_VARIABLE] = msgspec.json.encode(playback).decode() if playback else ""
            Supervisor(partial(worker, Counts.shared(), site, audience, owner), settings, workers, listener).run()


def worker(
    counts: Counts, site: SiteAddress, audience: Audience, owner: OwnerToken | None, settings: Settings
) -> Application:
    """The application of one worker among several."""
    start_logging()
    collect_garbage_rarely()
    reuse_memory()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    deck = None
    if playback := os.environ.get(_PLAYBACK_VARIABLE):
        from playhead.fixtures.playback import PlaybackOptions

        deck = msgspec.json.decode(playback, type=PlaybackOptions).deck(settings)
    access = Access(settings, audience, owner)
    application = _application(settings, deck, os.environ[_VIA_VARIABLE], counts, site, access)
    application.reread_settings()
    return application


def _application(
    settings: Settings, deck: "Player | None", via: str, counts: Counts, site: SiteAddress, access: Access
) -> Application:
    return Application(settings, via=via, deck=deck, site=ProxiedSite(settings, site), access=access, counts=counts)


def _end_with_parent() -> None:
    """A worker that outlived a killed parent would keep the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)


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

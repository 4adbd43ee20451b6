"""`playhead serve`: the gateway in one or more workers, with an indexer beside them."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

import uvicorn
from uvicorn.supervisors import Multiprocess

from playhead.server.app import Application, new_via
from playhead.server.guard import is_loopback
from playhead.server.indexing import background_indexer
from playhead.server.listen import listen, server_config, url_of
from playhead.server.process import allow_many_connections, collect_garbage_rarely
from playhead.settings import Settings, load_settings

log = logging.getLogger("playhead")

_VIA_VARIABLE = "PLAYHEAD_VIA"


def serve(
    config: str | os.PathLike[str] | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8642,
    workers: int = 1,
    on_listening: Callable[[str, Settings], None],
) -> None:
    """Serve until interrupted. Calls in progress then get a few seconds to end, and all are recorded."""
    settings = load_settings(config)
    allow_many_connections()
    collect_garbage_rarely()
    with listen(host, port) as listener, background_indexer(settings):
        _warn_of_loops(settings, listener.getsockname()[1])
        on_listening(url_of(listener), settings)
        if workers == 1:
            # uvicorn raises the signal again once it has stopped, which by default would skip the clean-up here.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            uvicorn.Server(server_config(Application(settings))).run([listener])
        else:
            os.environ.update({_VIA_VARIABLE: new_via(), "PLAYHEAD_CONFIG": str(settings.file or "")})
            Multiprocess(server_config(f"{__name__}:worker", workers=workers), sockets=[listener]).run()


def worker() -> Application:
    """The application of one worker among several."""
    logging.basicConfig(format="playhead: %(message)s")
    collect_garbage_rarely()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    return Application(load_settings(), via=os.environ[_VIA_VARIABLE])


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

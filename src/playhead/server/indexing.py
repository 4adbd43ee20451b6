"""Index beside a gateway, in a process of its own, so that calls never share an interpreter lock with it."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

from playhead.server.process import become_child, child_command
from playhead.settings import Settings, load_settings
from playhead.settings.environment import with_upstreams_from_environment

log = logging.getLogger("playhead")

_RESTART_DELAY_S = 2
_LAST_BATCH_S = 5


@contextlib.contextmanager
def background_indexer(settings: Settings, *, upstreams_from_environment: bool = False) -> Iterator[None]:
    """Keep an indexer and a scorer running. What they have not reached at the end waits in the store's folder."""
    if settings.store.queue:
        from playhead.fleet import queue_url

        # Here, since the other process would only fail and start again.
        queue_url(settings)
    stop = threading.Event()
    keeper = threading.Thread(target=_keep_running, args=(settings, upstreams_from_environment, stop), daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stop.set()
        keeper.join()


def _keep_running(settings: Settings, upstreams_from_environment: bool, stop: threading.Event) -> None:
    command = child_command(__name__, settings, f"upstreams_from_environment={upstreams_from_environment}")
    while True:
        # A copy, since starting a process fails if another thread sets a variable just then.
        with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=settings.root, env=os.environ.copy()) as child:
            while child.poll() is None and not stop.wait(0.5):
                pass
            try:
                child.communicate(timeout=_LAST_BATCH_S)
            except subprocess.TimeoutExpired:
                child.kill()
        if stop.wait(_RESTART_DELAY_S):
            return
        log.warning("The indexer ended with status %s, and starts again. No call is lost.", child.returncode)


def main(*, upstreams_from_environment: bool) -> None:
    """Index and score until standard input closes. With a queue, leave both to the workers."""
    stop = become_child()
    adjust = with_upstreams_from_environment if upstreams_from_environment else lambda settings: settings
    settings = adjust(load_settings(sys.argv[1] or None))
    if settings.store.queue:
        from playhead.fleet import ship
        from playhead.ingest.mirror import keep_in_step

        # The one duty that stays here: a gateway prices calls by the lists that other machines import.
        threading.Thread(target=keep_in_step, args=(settings, stop), daemon=True).start()
        ship(settings, stop)
    else:
        from playhead.server.worker import work

        # The gateway of one program is gone too soon to prune or to watch.
        work(settings, stop, adjust=adjust, duties=not upstreams_from_environment)

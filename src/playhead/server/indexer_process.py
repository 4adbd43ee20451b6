"""The process beside a gateway. It indexes and serves the site, so calls share no interpreter lock with either."""

import contextlib
import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from playhead.errors import flag_style, set_process_style
from playhead.server.priority import StarvationWatch
from playhead.server.process import become_child
from playhead.settings import Settings
from playhead.settings.watch import Adjust, Watcher
from playhead.store.folder import spool_folder

log = logging.getLogger("playhead")

_CHECK_S = 0.25
_RESTART_DELAY_S = 2
_LAST_WORK_S = 10
# Ctrl-C reaches the child too, which must outlast the gateway's last calls.
_PROGRAM = f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); from {__name__} import main; main()"
# Otherwise glibc keeps a heap for each thread, as large as the largest batch or page that the thread ever made.
_ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}


class SiteAddress(NamedTuple):
    """Where the site listens, and what it asks for in `PASS_HEADER`, since it checks no tokens of its own."""

    url: str
    password: str
    descriptor: int


@contextlib.contextmanager
def site_address() -> Iterator[SiteAddress]:
    """Open the site's socket. It outlives each indexer, so requests wait in its queue while one starts."""
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.set_inheritable(True)
        yield SiteAddress(f"http://127.0.0.1:{listener.getsockname()[1]}", os.urandom(16).hex(), listener.fileno())


@contextlib.contextmanager
def background_indexer(
    settings: Settings, *, site: SiteAddress | None = None, adjust: Adjust | None = None
) -> Iterator[None]:
    """Keep an indexer and a scorer running. What they have not reached at the end waits in the store's folder."""
    if settings.store.queue:
        from playhead.fleet.broker import queue_url

        # Here, since the other process would only fail and start again.
        queue_url(settings)
    stop = threading.Event()
    watcher = Watcher(settings, accept=adjust)
    supervisor = threading.Thread(target=_keep_running, args=(watcher, site, adjust, stop), daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stop.set()
        supervisor.join()


def _keep_running(watcher: Watcher, site: SiteAddress | None, adjust: Adjust | None, stop: threading.Event) -> None:
    while True:
        # The child cannot rely on the file: it may be broken by now, or name another store.
        settings = watcher.current()
        command = [sys.executable, "-P", "-c", _PROGRAM, str(settings.file or "")]
        with subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, cwd=settings.root, env=_ONE_HEAP | os.environ, close_fds=not site
        ) as child:
            assert child.stdin
            with contextlib.suppress(OSError):  # It has ended already.
                pickle.dump((settings, site, adjust), child.stdin)
            starvation = StarvationWatch(child.pid, spool_folder(settings))
            while child.poll() is None and not stop.wait(_CHECK_S):
                starvation.check()
                watcher.current()  # Or a good edit would be missed, if a broken one followed it.
            try:
                child.communicate(timeout=_LAST_WORK_S)
            except subprocess.TimeoutExpired:
                child.kill()
        if stop.wait(_RESTART_DELAY_S):
            return
        log.warning("The indexer ended with status %s, and starts again. No call is lost.", child.returncode)


def main() -> None:
    """Index and score until standard input closes. With a queue, leave both to the workers."""
    from playhead.server.worker import work
    from playhead.store.store import Store

    set_process_style(flag_style)
    settings, site, adjust = pickle.load(sys.stdin.buffer)
    stop = become_child()
    with Store(Watcher(settings, accept=adjust).reread()) as store, contextlib.ExitStack() as serving:
        if site:
            from playhead.server.web_host import host_site

            # The gateway's output is for programs to read, and a user's evaluator may print.
            os.dup2(2, 1)
            serving.enter_context(host_site(store, site.descriptor, site.password))
        if settings.store.queue:
            from playhead.fleet.publisher import publish_spool
            from playhead.store.file_sync import sync_continuously

            # The one background job that stays here: a gateway prices calls by the lists that other machines import.
            threading.Thread(target=sync_continuously, args=(store.settings, stop), daemon=True).start()
            publish_spool(store.settings, stop)
        else:
            # The gateway of one program is gone too soon to prune or to watch.
            upkeep = site is not None
            # Other machines wait for whoever writes to a shared store.
            is_shared = bool(settings.store.database or settings.store.blobs)
            work(store, stop, adjust=adjust, upkeep=upkeep, in_idle_time=upkeep and not is_shared)

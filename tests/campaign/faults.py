"""The faults. A condition lasts a while, and a blow falls in the middle of one."""

import contextlib
import os
import re
import signal
import sqlite3
import time

import filelock

from campaign.ledger import Wound
from campaign.server import INDEXER, PATIENCE_S, WORKER
from playhead.spool import frames
from playhead.spool.reader import segments

CONDITIONS = ("full_disk", "locked_database", "broken_settings", "sound_settings", "corrupt_spool")
BLOWS = ("kill_indexer", "kill_worker", "kill_gateway", "stop_gateway", "tear_spool")

_BREAKS = ("[providers", "[server]\nmax_body_mb = 'lots'", "[sever]", "[[retention]]\nwhere = 'colour:red'", "\x00")


def plan(random):
    """Each condition with a blow. A server rightly will not start on broken settings, and a full spool has no tail."""
    while True:
        pairs = dict(zip(random.sample(CONDITIONS, len(CONDITIONS)), random.sample(BLOWS, len(BLOWS)), strict=True))
        if pairs["broken_settings"] in BLOWS[:2] and pairs["full_disk"] != "tear_spool":
            return pairs.items()


class Faults:
    def __init__(self, server, disk, ledger, random):
        self._server, self._disk, self._ledger, self._random = server, disk, ledger, random

    def strike(self, condition, blow=None):
        if blow == "kill_worker" and self._server.workers == 1:
            self.stop_gateway()
        self.let_calls_pass()
        # A new server takes a while over its first vote, and the fault should fall among them.
        goal = self._ledger.met["vote"] + 5
        self._server.until("takes votes", lambda: self._ledger.met["vote"] >= goal)
        with self._ledger.during(condition), getattr(self, condition)():
            self.let_calls_pass()
            if blow:
                getattr(self, blow)()
                self.let_calls_pass()
        self._server.until("records again", self._is_recording)

    def _is_recording(self):
        """The status stays `degraded` after a loss, which the verdict accounts for."""
        health = self._server.health()
        return health.get("recording") and not health["indexing_error"]

    def let_calls_pass(self):
        """Counted in calls, so that a slow machine meets as much as a quick one."""
        goal = len(self._ledger.answered) + self._random.randint(15, 40)
        self._server.until("answers calls", lambda: len(self._ledger.answered) >= goal)
        time.sleep(self._random.uniform(0, 0.3))

    @contextlib.contextmanager
    def full_disk(self):
        self._disk.fill(self._server, self._random.randrange(100_000))

        def noticed():
            # The indexer frees space as it works.
            time.sleep(0.2)
            self._disk.fill(self._server, 0)
            return self._server.health().get("recording") is False

        self._server.until("says that it cannot record", noticed)
        yield
        self._disk.free(self._server)

    @contextlib.contextmanager
    def locked_database(self):
        path = self._server.store / "index.sqlite"
        self._server.until("has an index", path.exists)
        with contextlib.closing(sqlite3.connect(path, timeout=PATIENCE_S)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield

    @contextlib.contextmanager
    def broken_settings(self):
        self._server.edit_settings(self._random.choice(_BREAKS))
        self._server.until("reports the broken edit", lambda: self._server.health().get("settings_error"))
        yield
        self._server.edit_settings()
        self._server.until("takes the mended settings", lambda: not self._server.health().get("settings_error", True))

    @contextlib.contextmanager
    def sound_settings(self):
        self._server.edit_settings("[[prices]]\nmodel = 'm'\ninput = 2\noutput = 10\n")
        assert self._server.health().get("settings_error") is None
        yield

    @contextlib.contextmanager
    def corrupt_spool(self):
        """Change a few bytes of a file that is still being written."""
        with self._backlog(), self._spool_file() as (file, name, found):
            start, end, _ = self._random.choice(found[-8:])
            offset = self._random.choice((start + self._random.randrange(frames.HEADER_SIZE), (start + end) // 2))
            old = os.pread(file.fileno(), min(self._random.choice((1, 40, 4096)), found[-1][1] - offset), offset)
            os.pwrite(file.fileno(), bytes(byte ^ 0x5A for byte in old), offset)
            touched = {id: start for start, end, id in found if start < offset + len(old) and offset < end}
            self._ledger.wounds.append(Wound("corrupt_spool", name, offset, touched))
        yield

    def kill_indexer(self):
        self._replace(INDEXER, "kill_indexer")

    def kill_worker(self):
        self._replace(WORKER, "kill_worker")

    def kill_gateway(self):
        """Its children are left to notice."""
        with self._outage("kill_gateway"):
            self._server.end(signal.SIGKILL, [self._server.pid])

    def stop_gateway(self):
        with self._outage("stop_gateway"):
            self._server.end(signal.SIGTERM, [self._server.pid])

    def tear_spool(self):
        """A power cut: everything dies, and a file loses its end from somewhere inside a frame."""
        with self._backlog(), self._outage("tear_spool"):
            while pids := self._server.processes(of_any_start=True):
                self._server.end(signal.SIGKILL, pids)
            with self._spool_file() as (file, name, found):
                start, end, _ = self._random.choice(found[-self._random.choice((1, 5, 100)) :])
                offset = file.truncate(self._random.randrange(start + 1, end))
                touched = {id: start for start, end, id in found if offset < end}
                self._ledger.wounds.append(Wound("tear_spool", name, offset, touched))

    @contextlib.contextmanager
    def _outage(self, fault):
        """New calls wait for the next server, which has another port and another number of workers."""
        with self._ledger.during(fault):
            self._server.up.clear()
            yield
            self._server.start(self._random.choice((2, 4)) if self._server.workers == 1 else 1)

    def _replace(self, role, fault):
        server = self._server
        before = server.until("has its children", lambda: server.processes(role))
        with self._ledger.during(fault):
            server.end(signal.SIGKILL, [self._random.choice(before)])
        # A dying process loses its command line before its sockets close.
        with self._ledger.during(f"after {fault}"):
            server.until("replaces its child", lambda: set(server.processes(role)) - set(before))
        # For the new one to start under the present condition.
        time.sleep(1)

    @contextlib.contextmanager
    def _backlog(self):
        """Keep the indexer from the spool, so that damage falls on calls that are nowhere else."""
        with contextlib.ExitStack() as stack:
            # If the lock is not to be had, its holder is stuck behind a locked database, which does as well.
            with contextlib.suppress(filelock.Timeout):
                patience = 1 if self._ledger.is_on("locked_database") else PATIENCE_S
                stack.enter_context(filelock.FileLock(self._server.store / "index.lock").acquire(patience, 0.005))
            self.let_calls_pass()
            yield

    @contextlib.contextmanager
    def _spool_file(self):
        """The spool file of the latest answered call, its name, and the start, end and id of each sound frame."""
        last = self._ledger.answered[-1].id
        for segment in reversed(segments(self._server.store / "spool")):
            with contextlib.suppress(FileNotFoundError), segment.path.open("r+b", buffering=0) as file:
                found = list(_frames_in(file.read(), frames.compute_seed(segment.path)))
                if last in [id for _, _, id in found]:
                    yield file, segment.name, found
                    return
        raise AssertionError(f"Call {last} was answered, and is not in the spool")


def _frames_in(data, seed):
    for match in re.finditer(re.escape(frames.MAGIC), data):
        start, payload = match.start(), match.start() + frames.HEADER_SIZE
        header = frames.read_header(data[start:payload], seed)
        if header and (exchange := frames.decode(header, data[payload : payload + header.length])):
            yield start, payload + header.length, exchange.id

"""One campaign: rounds of every fault under load, each followed by a recovery that nobody helps."""

import contextlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from campaign import callers, commands, votes
from campaign.disk import disk_at
from campaign.faults import BLOWS, CONDITIONS, Faults, plan
from campaign.ledger import Ledger
from campaign.provider import start_provider
from campaign.server import Server
from playhead.spool.reader import segments

KINDS = (*CONDITIONS, *BLOWS, *callers.HABITS, *commands.NAMES)
KINDS += ("replay", "vote", "early vote", "one worker", "several workers")

_CALLERS = 6


class Campaign:
    """The seed fixes the faults, their order and the traffic. How they interleave is up to the machine."""

    def __init__(self, folder, seed):
        self.ledger, self.server, self.disk = Ledger(), None, None
        self._folder, self._seed = folder, seed

    def run(self, seconds, *, mount=True, progress=lambda line: None):
        """At least one round, and more until the time is up."""
        ledger, random, deadline = self.ledger, Random(self._seed), time.monotonic() + seconds
        with (
            start_provider(ledger) as provider,
            disk_at(self._folder / "disk", 128 + int(seconds), mount=mount) as self.disk,
            contextlib.closing(Server(self._folder, provider.url, ledger)) as self.server,
        ):
            server, faults, number = self.server, Faults(self.server, self.disk, ledger, random), 0
            server.start(random.choice((1, 2)))
            while number == 0 or time.monotonic() < deadline:
                number += 1
                with self._load(number):
                    # The last has no restart that could hide a failure to recover.
                    for condition, blow in (*plan(Random(f"{self._seed}/{number}")), ("full_disk", None)):
                        progress(f"Round {number}, {len(ledger.calls)} calls: {condition}, {blow or 'alone'}")
                        faults.strike(condition, blow)
                    faults.let_calls_pass()
                    server.until("meets every habit", lambda: all(ledger.met[habit] for habit in callers.HABITS))
                # Only the last calls show that the server's own indexer works, since commands index too.
                with self._load(f"{number}b", with_commands=False):
                    faults.let_calls_pass()
                server.until("empties its spool by itself", lambda: not segments(server.store / "spool"))
            server.end(signal.SIGTERM, [server.pid])
            server.until("leaves no process behind", lambda: not server.processes(of_any_start=True))

    @contextlib.contextmanager
    def _load(self, round, *, with_commands=True):
        jobs = {f"caller{round}-{number}": callers.keep_calling for number in range(_CALLERS)}
        if with_commands:
            jobs[f"terminal{round}"] = commands.keep_commanding
            jobs |= {f"voter{round}-{by}": partial(votes.keep_voting, by) for by in votes.PEOPLE}
            jobs[f"forker{round}"] = commands.keep_forking
        stop = threading.Event()
        with ThreadPoolExecutor(len(jobs)) as pool:
            running = [
                pool.submit(job, name, Random(f"{self._seed}/{name}"), self.server, self.ledger, stop)
                for name, job in jobs.items()
            ]
            try:
                yield
            finally:
                stop.set()
        for each in running:
            each.result()

"""Records a second that `playhead worker` moves from the queue into PostgreSQL and S3, and the writer lock's share.

It starts its own services, as the tests do: PLAYHEAD_TEST_BIN is the folder of PostgreSQL's and MinIO's programs.
"""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psycopg
from made_up import batches

import playhead
from playhead.db.exchanges import BATCH_COUNT
from playhead.fleet.broker import ANNOUNCED, Broker, encode_announcement
from playhead.store.batches import Batches

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

GOAL = 10_000
PATIENCE_S = 120
LOOK = """
    SELECT last_seq, EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND (classid::bigint << 32 | objid::bigint) = hashtextextended(current_schema() || '/writer', 0)
    ) FROM state
"""


class Run(NamedTuple):
    rate: float
    locked: float
    """The share of the time for which some worker held the lock."""


def machine(folder: Path, settings: str) -> Path:
    folder.mkdir()
    (config := folder / "playhead.toml").write_text(settings, encoding="utf-8")
    return config


def start_worker(config: Path, running: contextlib.ExitStack) -> None:
    with (log := config.with_name("worker.log")).open("wb") as output:
        command = [sys.executable, "-m", "playhead", "worker", "--config", config]
        worker = running.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
    running.callback(worker.terminate)
    while b"is indexing" not in log.read_bytes():
        if worker.poll() is not None:
            sys.exit(log.read_text(encoding="utf-8"))
        time.sleep(0.1)


def watch(database: psycopg.Connection, count: int) -> Run:
    """From the first commit to the last, so that start-up is left out."""
    looks, first, last, moved = [], 0, 0, time.perf_counter()
    while last < count:
        time.sleep(0.02)
        stored, is_locked = database.execute(LOOK).fetchone()
        if stored > last:
            last, moved = stored, time.perf_counter()
        elif time.perf_counter() > moved + PATIENCE_S:
            sys.exit(f"The workers stopped at {stored:,} of {count:,} records.")
        if first:
            looks.append(is_locked)
        elif stored:
            first, began = stored, moved
    return Run((count - first) / (moved - began), sum(looks) / len(looks))


def measure(settings: str, workers: int, count: int, batch_size: int) -> Run:
    with contextlib.ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        store = running.enter_context(playhead.open_store(machine(folder / "gateway", settings)))
        database = running.enter_context(psycopg.connect(store.settings.store.database, autocommit=True))
        database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        print(f"Uploading {count:,} calls", file=sys.stderr)
        uploads, names = Batches(store.settings), []
        for number, batch in enumerate(batches(store.settings, count, count / GOAL, batch_size)):
            names.append(f"batch-{number:06}")
            uploads.upload(names[-1], batch)
        with store.database.reading():  # Makes the tables.
            pass
        print(f"Indexing them with {workers} of the workers", file=sys.stderr)
        for number in range(workers):
            start_worker(machine(folder / f"worker-{number}", settings), running)
        broker = running.enter_context(contextlib.closing(Broker(store.settings)))
        for name in names:
            broker.publish(ANNOUNCED, encode_announcement(name))
        run = watch(database, count)
        if (stored := database.execute("SELECT count(*) FROM records").fetchone()[0]) != count:
            sys.exit(f"Of {count:,} calls, {stored:,} are in the store.")
        return run


def main() -> None:
    from support.services import own_services

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument(
        "--batch", type=int, default=BATCH_COUNT, help="The calls in a batch; by default a gateway's most."
    )
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    if "PLAYHEAD_TEST_BIN" not in os.environ:
        parser.error("Set PLAYHEAD_TEST_BIN to the folder of PostgreSQL's and MinIO's programs.")
    with own_services() as services:
        os.environ.update(services.environment)
        settings = {count: services.settings.replace("/fleet", f"/fleet-{count}") for count in arguments.workers}
        runs = {count: measure(settings[count], count, arguments.records, arguments.batch) for count in settings}
    first = runs[arguments.workers[0]]
    print("| Workers | Records a second | Ratio | Under the lock | Lock time per record |\n|---|---|---|---|---|")
    for count, (rate, locked) in runs.items():
        print(f"| {count} | {rate:,.0f} | {rate / first.rate:.2f} | {locked:.0%} | {locked / rate * 1e6:.0f} µs |")
    ceiling = first.rate / first.locked
    workers = math.ceil(GOAL / first.rate * arguments.workers[0])
    print(
        f"\nThe lock lets one store take {ceiling:,.0f} records a second, however many workers it has."
        f" For {GOAL:,}, the fewest workers are {workers}, and the fewest stores {math.ceil(GOAL / ceiling)}."
    )


if __name__ == "__main__":
    main()

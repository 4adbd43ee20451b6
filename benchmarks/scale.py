"""Time the reads of a small store and a large one, as commands, as pages and in process."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from copies import multiply
from links import as_runs
from made_up import batches
from msgspec.structs import replace

import playhead
from playhead.exchange import Labels

MOST = 2
PAGE = 21
MONTH_S = 29 * 86_400

FILTERS = {
    "common": """
        model:gpt-4o, model:gpt-*, model:gpt-4.1-mini, provider:openai, scenario:support, prompt:billing, version:v1,
        user:robot, session:s*, tag:live, outcome:ok, outcome:error, status:429, cost>0.0001, score>0.9, latency>500ms,
        tokens>1k, since:7d, until:7d, not:model:gpt-4o, not:tag:live, not:xylophone, warehouse, policy,
        "left our warehouse", is:replay, model:gpt-4o warehouse, tag:live latency>1s, warehouse until:20d,
        request:policy, answer:warehouse, finish:stop, metadata.plan:free, not:failed:*""",
    "rare": """
        model:o3, model:*3, provider:backup, scenario:audit, prompt:audit, user:ada, session:s5, tag:golden,
        status:503, source:vcrpy, cost>0.1, score<1, latency>60s, tokens>100k, not:provider:openai, not:model:gpt-*,
        xylophone, xylo*, xylophone warehouse, model:o3 warehouse, user:ada model:gpt-*, tag:golden cost>0,
        user:robot model:o3, request:xylophone, finish:length, failed:not_truncated, failed:*, metadata.plan:trial""",
    "none": """
        model:none, model:*none*, provider:none, scenario:none, prompt:none, user:none, session:none, tag:none,
        outcome:cancelled, status:418, source:har, cost>100, score<0, latency>1h, until:2001-01-01,
        not:since:2001-01-01, nowhere, scenario:support model:gpt-4o, warehouse nowhere,
        answer:xylophone, tool:none, is:tool_error, finish:content_filter, metadata.none:*, metadata.plan:none""",
}
GROWING = """hurry, ware*, not:warehouse, not:cost>=0 outcome:ok, user:*da, scenario:billing cost<0.0002 outcome:ok"""
"""Filters that no index bounds. They are timed too, and left out of the verdict."""

STATS = (
    *(("", "model"), ("", "day"), ("zone:Asia/Tokyo", "day"), ("since:7d", "scenario"), ("prompt:support", "version")),
    *(("session:s5", "model"), ("model:o3", "model"), ("latency>60s", "model")),
)
COMMANDS = (
    ("show",),
    ("stats",),
    ("ls", "model:o3"),
    ("ls", "warehouse"),
    ("ls", "xylophone"),
    ("ls", "provider:none"),
)
PAGES = (
    *("overview", "overview?range=24h", "overview?by=model&filter=scenario:support", "incidents", "rows"),
    *("filter/values?field=model", "filter/values?field=tag", "records/last/view", "records/last/related"),
    *(f"overview?filter={each}" for each in ("user:robot", "tag:live", "latency>500ms", "outcome:ok", "warehouse")),
    *(f"overview?filter={each}" for each in ("user:ada", "status:503", "latency>60s", "user:robot&range=7d")),
)

Read = tuple[str, Callable[[], object], bool]
"""A name, what to time, and whether it is held to the limit."""


def fill(config: Path, count: int, copies: int = 1, database: str | None = None) -> None:
    if config.exists():
        return
    config.parent.mkdir(parents=True)
    settings = f'[store]\ndatabase = "{make_schema(database, f"scale_{count}")}"\n' if database else ""
    config.write_text(settings, encoding="utf-8")
    with playhead.open_store(config) as store:
        for done, batch in enumerate(batches(store.settings, count // copies, MONTH_S), 1):
            store.indexer.store(batch)
            if done % 50 == 0:
                print(f"Stored {done * len(batch):,} of {count // copies:,}", file=sys.stderr)
        if copies > 1:
            multiply(store, copies)
        steps = as_runs(next(batches(store.settings, 1000, 60))[200:400], 10, uses_tools=True)
        # As the newest calls, they would be the whole first page of every list.
        agent, back_us = partial(replace, labels=Labels(scenario="agent"), source=None), MONTH_S * 900_000
        store.indexer.store([agent(step, started_us=step.started_us - back_us) for step in steps])
        store.database.shrink()


def make_schema(database: str, name: str) -> str:
    """Make an empty schema, and give the URL that uses it."""
    import psycopg

    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {name} CASCADE; CREATE SCHEMA {name}")
    return f"{database}?options=-csearch_path%3D{name}"


def reads(config: Path, store: playhead.Store, gateway: playhead.Recording) -> Iterator[Read]:
    def ls(filter: str) -> object:
        return list(store.find(filter, limit=PAGE, summary=True)) or store.count(limit=5001)

    def fetch(path: str) -> bytes:
        request = Request(f"{gateway.url}/api/{path}", headers={"x-playhead-token": gateway.token})
        with build_opener(ProxyHandler({})).open(request) as reply:
            return reply.read()

    run = partial(subprocess.run, cwd=config.parent, check=True, capture_output=True)
    for words in COMMANDS:
        yield f"playhead {' '.join(words)}", partial(run, [sys.executable, "-m", "playhead", *words]), True
    for path in PAGES:
        yield f"GET /api/{path}", partial(fetch, path), True
    yield "show last", partial(store.reading, "last"), True
    yield "show ID", partial(store.reading, next(store.find("session:s5")).id), True
    for kind, filters in (FILTERS | {"unbounded": GROWING}).items():
        for filter in map(str.strip, filters.split(",")):
            if kind in FILTERS and bool(list(store.find(filter, limit=1))) == (kind == "none"):
                sys.exit(f"The filter {filter} is listed as {kind}, which it is not.")
            yield f"ls {filter} ({kind})", partial(ls, filter), kind in FILTERS
    for filter, by in STATS:
        yield f"stats {filter} --by {by}", partial(store.stats, filter, by=by), True
    yield "stats --exact (unbounded)", partial(store.stats, exact=True), False
    yield "stats user:robot (unbounded)", partial(store.stats, "user:robot"), False
    yield "GET /api/overview?filter=status:429 (unbounded)", partial(fetch, "overview?filter=status:429"), False
    step = next(store.find("scenario:agent")).id
    yield "open a thread of ten steps", partial(playhead.thread, f"thread:{step}", store=store), True


def milliseconds(jobs: list[Callable[[], object]]) -> list[float]:
    """The least time of each, over up to nine turns or two seconds."""
    turns, deadline = [], time.monotonic() + 2
    while len(turns) < 9 and (len(turns) < 2 or time.monotonic() < deadline):
        turns.append([])
        for job in jobs:
            start = time.perf_counter()
            job()
            turns[-1].append((time.perf_counter() - start) * 1000)
    return [min(times) for times in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs=2, type=int, default=[100_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="Keep the stores in this folder, and use them again.")
    parser.add_argument("--copies", type=int, default=1, help="Index one record in so many, and copy it in SQL.")
    parser.add_argument("--database", help="The URL of a PostgreSQL database. Its schemas scale_SIZE are replaced.")
    parser.add_argument("--only", default="", help="Time only the reads whose names match this regular expression.")
    arguments = parser.parse_args()
    os.environ.pop("PLAYHEAD_CONFIG", None)
    with contextlib.ExitStack() as opened:
        folder = arguments.keep or Path(opened.enter_context(tempfile.TemporaryDirectory()))
        configs = [folder.resolve() / str(count) / "playhead.toml" for count in arguments.sizes]
        with ProcessPoolExecutor(2) as pool:
            list(
                pool.map(partial(fill, copies=arguments.copies, database=arguments.database), configs, arguments.sizes)
            )
        sides = []
        for config in configs:
            gateway = opened.enter_context(playhead.recording(config=config, environment=False))
            sides.append(reads(config, opened.enter_context(playhead.open_store(config)), gateway))
        print("| Read | {:,} records | {:,} records | Ratio |\n|---|---|---|---|".format(*arguments.sizes))
        ratios = {}
        for (name, on_small, is_held), (_, on_large, _) in zip(*sides, strict=True):
            if not re.search(arguments.only, name):
                continue
            small, large = milliseconds([on_small, on_large])
            print(f"| `{name}` | {small:.1f} ms | {large:.1f} ms | {large / small:.2f} |", flush=True)
            if is_held:
                ratios[name] = large / small
    over = [name for name, ratio in ratios.items() if ratio > MOST]
    print(f"\n{len(ratios) - len(over)} of {len(ratios)} reads take at most {MOST} times as long.")
    sys.exit(f"Over: {'; '.join(over)}" if over else 0)


if __name__ == "__main__":
    main()

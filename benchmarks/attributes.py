"""What reading and indexing finishes, tools, tool errors and metadata adds to the indexer's CPU time."""

import argparse
import contextlib
import json
import statistics
import time
from unittest import mock

from links import DAY_S, as_runs, new_store
from made_up import batches
from msgspec.structs import replace

from playhead.exchange import Exchange
from playhead.record import Activity
from playhead.spool.writer import SpoolWriter
from playhead.store.folder import prepare

NOTHING = Activity()
LEFT_OUT = {"playhead.wire.parse.read_activity": lambda *_: NOTHING, "playhead.store.derive.list_of": lambda _: ()}


def with_metadata(calls: list[Exchange]) -> list[Exchange]:
    """Three keys for each call, of which one has a new value every time."""
    keyed = [json.loads(call.request) | {"metadata": {"plan": "free", "app": "shop", "job": call.id}} for call in calls]
    return [replace(call, request=json.dumps(body).encode()) for call, body in zip(calls, keyed, strict=True)]


TRAFFIC = {
    "Chats": lambda calls: as_runs(calls, 5, uses_tools=False),
    "Agents": lambda calls: as_runs(calls, 10, uses_tools=True),
    "Calls with three metadata keys": with_metadata,
}


def measure(count: int, kind: str) -> tuple[float, float]:
    """The CPU microseconds for a call without the work, and the ratio with it. Two stores drain each batch in turn."""
    spent: list[list[float]] = [[], []]
    with new_store() as bare, new_store() as full:
        next(batches(bare.settings, 1, 1))
        for number, calls in enumerate(map(TRAFFIC[kind], batches(full.settings, count, DAY_S, 250))):
            for is_full in (number % 2, 1 - number % 2):
                store = full if is_full else bare
                with contextlib.closing(SpoolWriter(prepare(store.settings))) as writer:
                    for call in calls:
                        writer.append(call)
                with contextlib.ExitStack() as stack:
                    for name, stand_in in () if is_full else LEFT_OUT.items():
                        stack.enter_context(mock.patch(name, stand_in))
                    start = time.process_time()
                    store.indexer.drain()
                    spent[is_full].append((time.process_time() - start) / len(calls) * 1e6)
    return statistics.median(spent[0]), statistics.median(full / bare for bare, full in zip(*spent, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=15_000)
    count = parser.parse_args().calls
    print("| Traffic | Without | Ratio with |\n|---|---|---|")
    for kind in TRAFFIC:
        bare, ratio = measure(count, kind)
        print(f"| {kind} | {bare:.0f} µs | {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    main()

"""What links add to the indexer's CPU time, and whether opening a thread takes longer in a larger store."""

import argparse
import contextlib
import json
import random
import tempfile
import time
from collections.abc import Iterator
from operator import truediv
from pathlib import Path
from statistics import median
from unittest import mock

from made_up import JSON, POLICY, WORDS, batches
from msgspec.structs import replace

import playhead
from playhead.exchange import Exchange, new_id
from playhead.server.process import collect_garbage_rarely
from playhead.spool.writer import SpoolWriter
from playhead.store.folder import prepare
from playhead.store.store import Store

DAY_S = 86_400
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("read", "search", "refund")]


@contextlib.contextmanager
def new_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "playhead.toml")).write_text("")
        with playhead.open_store(config) as store:
            yield store


def as_runs(calls: list[Exchange], length: int, *, uses_tools: bool) -> list[Exchange]:
    """The calls rewritten as runs of `length` steps, of which 20 are under way at a time."""
    chance, histories, rewritten = random.Random(calls[0].started_us), dict[int, list[dict]](), []
    for number, call in enumerate(calls):
        run = number // (20 * length) * 20 + number % 20
        history = histories.setdefault(run, [{"role": "system", "content": POLICY}])
        words = " ".join(chance.choices(WORDS, k=40))
        if id := history[-1].get("tool_calls", [{}])[0].get("id"):
            history.append({"role": "tool", "tool_call_id": id, "content": words * 4})
        else:
            history.append({"role": "user", "content": f"What about {words[:50]}?"})
        request = json.dumps({"model": "gpt-4o", "messages": history} | ({"tools": TOOLS} if uses_tools else {}))
        answer: dict = {"role": "assistant", "content": " ".join(chance.choices(WORDS, k=40))}
        if uses_tools and len(history) < 2 * length:
            function = {"name": "read", "arguments": json.dumps({"path": chance.choice(WORDS)})}
            answer |= {"content": None, "tool_calls": [{"id": f"call_{new_id()}", "function": function}]}
        history.append(answer)
        usage = {"prompt_tokens": 900, "completion_tokens": 40}
        reply = {"id": new_id(), "choices": [{"message": answer, "finish_reason": "stop"}], "usage": usage}
        bodies = {"request": request.encode(), "response": json.dumps(reply).encode(), "response_headers": JSON}
        labels = replace(call.labels, user=None, session=None)
        rewritten.append(replace(call, **bodies, status=200, labels=labels, origin=calls[0].origin))
    return rewritten


def measure_indexing(count: int, length: int, *, uses_tools: bool) -> tuple[float, float]:
    """The median CPU microseconds for a call without links, and ratio with them. Two stores take each batch in turn."""
    spent: list[list[float]] = [[], []]
    with new_store() as bare, new_store() as linked:
        next(batches(bare.settings, 1, 1))
        for number, calls in enumerate(batches(linked.settings, count, DAY_S)):
            calls = as_runs(calls, length, uses_tools=uses_tools) if length > 1 else calls
            for has_links in (number % 2, 1 - number % 2):
                with contextlib.ExitStack() as stack:
                    for name in () if has_links else ("playhead.store.derive.read_clues", "playhead.db.steps.add"):
                        stack.enter_context(mock.patch(name, lambda *_: None))
                    store = linked if has_links else bare
                    with contextlib.closing(SpoolWriter(prepare(store.settings))) as writer:
                        for call in calls:
                            writer.append(call)
                    start = time.process_time()
                    store.indexer.drain()
                    spent[has_links].append((time.process_time() - start) / len(calls) * 1e6)
    return median(spent[0]), median(map(truediv, spent[1], spent[0]))


def measure_opening(sizes: list[int]) -> list[float]:
    """The best milliseconds to open a thread of ten steps in a store of each size."""
    with contextlib.ExitStack() as stack:
        threads = []
        for size in sizes:
            store = stack.enter_context(new_store())
            for number, calls in enumerate(batches(store.settings, size, DAY_S)):
                store.indexer.store(calls := as_runs(calls, 10, uses_tools=True))
                if number == size // 2000:
                    threads.append((store, f"thread:{calls[0].id}"))
        best = [float("inf")] * len(sizes)
        for _ in range(30):
            for at, (store, name) in enumerate(threads):
                start = time.perf_counter()
                assert len(playhead.thread(name, store=store).steps) == 10
                best[at] = min(best[at], (time.perf_counter() - start) * 1000)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=21_000, help="calls indexed for each kind of traffic")
    parser.add_argument("--sizes", type=int, nargs="*", default=[100_000, 1_000_000], help="records in each store")
    options = parser.parse_args()
    collect_garbage_rarely(every=100_000)  # As the indexer does.
    for name, length, uses_tools in (("single calls", 1, False), ("chats", 5, False), ("agents", 10, True)):
        bare, ratio = measure_indexing(options.calls, length, uses_tools=uses_tools)
        print(f"{name}: {bare:.0f} µs a call without links, and {ratio:.2f} times that with them")
    for size, took in zip(options.sizes, times := measure_opening(options.sizes), strict=True):
        print(f"a thread among {size:,} records: {took:.1f} ms, ratio {took / times[0]:.2f}")


if __name__ == "__main__":
    main()

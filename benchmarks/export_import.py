"""Export and import stores of growing size. Each command is a process of its own, so its peak memory is its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

POLICY = "You answer questions about orders. Quote the policy, which allows returns for thirty days. " * 10
SLACK = 1.2
"""How far a ratio may exceed its ideal."""
JSON = (("content-type", "application/json"),)


class Measure(NamedTuple):
    seconds: float
    peak_mb: float


def fill(count: int) -> None:
    """Store calls of about 2 kB in the working folder."""
    import playhead
    from playhead.exchange import Exchange, Labels, new_id
    from playhead.store.folder import prepare
    from playhead.store.snapshots import Snapshots, make_snapshot

    def call(number: int) -> Exchange:
        messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": f"Where is order {number}?"}]
        message = {"role": "assistant", "content": f"Order {number} left our warehouse on Monday. " * 15}
        reply = {
            "id": f"chat-{number}",
            "model": "gpt-4o-mini",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 220, "completion_tokens": 150},
        }
        return Exchange(
            id=new_id(),
            started_us=1_790_000_000_000_000 + number * 1_000_000,
            api="openai-chat",
            provider="openai",
            base_url="https://api.openai.com/v1",
            path="/chat/completions",
            request_headers=JSON,
            request=json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode(),
            status=200,
            response_headers=JSON,
            response=json.dumps(reply).encode(),
            latency_us=800_000,
            labels=Labels(session=f"s{number // 10}"),
            snapshot=snapshot,
        )

    with playhead.open_store() as store:
        prepare(store.settings)
        snapshot = Snapshots(store.settings.store_path).keep(make_snapshot(store.settings))
        for start in range(0, count, 1000):
            store.indexer.store([call(number) for number in range(start, min(start + 1000, count))])


def measure(folder: Path, *arguments: str) -> tuple[Measure, dict]:
    """Run a command, and give what it printed too."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "playhead", *arguments, "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    megabytes = peak / 2 ** (20 if sys.platform == "darwin" else 10)
    return Measure(time.perf_counter() - start, megabytes), json.loads(printed)


def out_and_in(count: int, format: str) -> tuple[Measure, Measure, float]:
    """The export, the import, and the file's size in MB."""
    with tempfile.TemporaryDirectory() as scratch:
        source, target, file = Path(scratch, "source"), Path(scratch, "target"), Path(scratch, f"calls.{format}")
        for folder in (source, target):
            folder.mkdir()
            (folder / "playhead.toml").touch()
        # A child's peak starts from its parent's size, so this process stays small.
        subprocess.run([sys.executable, Path(__file__).resolve(), "--fill", str(count)], cwd=source, check=True)
        out, exported = measure(source, "export", "--to", str(file))
        back, imported = measure(target, "import", str(file))
        if not exported["records"] == imported["imported"] == count:
            sys.exit(f"Of {count} records, {exported['records']} went out and {imported['imported']} came in.")
        return out, back, file.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--format", choices=["jsonl", "har"], default="jsonl")
    parser.add_argument("--fill", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fill:
        fill(arguments.fill)
        return
    if not hasattr(os, "wait4"):
        sys.exit("Peak memory is measured on Linux and macOS only.")
    os.environ.pop("PLAYHEAD_CONFIG", None)
    print("| Records | File | Export | Peak memory | Import | Peak memory |\n|---|---|---|---|---|---|")
    rows = []
    for count in arguments.sizes:
        print(f"Filling, exporting and importing {count:,} records", file=sys.stderr)
        out, back, size = out_and_in(count, arguments.format)
        rows.append((count, size, *out, *back))
        print("| {:,} | {:.0f} MB | {:.1f} s | {:.0f} MB | {:.1f} s | {:.0f} MB |".format(*rows[-1]), flush=True)
    ratios = [last / first for first, last in zip(rows[0], rows[-1], strict=True)]
    print("|", " | ".join(f"{ratio:.1f}x" for ratio in ratios), "|")
    records, _, out_time, out_memory, in_time, in_memory = ratios
    is_linear, is_flat = max(out_time, in_time) <= records * SLACK, max(out_memory, in_memory) <= SLACK
    print(f"\nTime is {'' if is_linear else 'NOT '}linear, and memory is {'' if is_flat else 'NOT '}flat.")


if __name__ == "__main__":
    main()

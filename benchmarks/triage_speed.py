"""Triage a store and export it, each in a process of its own, and compare their time and peak memory."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from export_import import measure

WEEK_S = 7 * 86_400


def fill(count: int) -> None:
    """Store a week of calls. Three in ten of those that say "hurry" get a thumb down, and one in fifty of the rest."""
    from made_up import batches

    import playhead

    dice = random.Random(1)
    with playhead.open_store() as store:
        for batch in batches(store.settings, count, WEEK_S):
            store.indexer.store(batch)
            ids = [each.id for each in batch if dice.random() < (0.3 if b"Hurry" in each.request else 0.02)]
            for id in ids:
                store.add_feedback(id, "down")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="?", type=int, default=100_000)
    parser.add_argument("--fill", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fill:
        fill(arguments.calls)
        return
    os.environ.pop("PLAYHEAD_CONFIG", None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "playhead.toml").touch()
        subprocess.run(
            [sys.executable, Path(__file__).resolve(), "--fill", str(arguments.calls)], cwd=folder, check=True
        )
        export, _ = measure(folder, "export", "--to", "calls.jsonl")
        print(f"export: {export.seconds:.1f} s, {export.peak_mb:.0f} MB")
        for command in (["triage"], ["triage", "--check", "contains:warehouse"]):
            took, result = measure(folder, *command)
            ratio = took.seconds / export.seconds
            print(f"{' '.join(command)}: {took.seconds:.1f} s, {ratio:.2f} times the export's, {took.peak_mb:.0f} MB")
            for group in result["groups"]:
                print(" ", group["summary"])


if __name__ == "__main__":
    main()

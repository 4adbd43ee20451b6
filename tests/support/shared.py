"""Things from outside the repository. A test skips without them, except in CI."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def needs(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return present


def real_traffic():
    """The real exchanges, each with the `api` that it speaks."""
    files = needs(sorted((SHARED / "traffic").glob("*.jsonl")), "../shared/traffic")
    return [{"api": file.stem} | json.loads(line) for file in files for line in file.read_bytes().splitlines()]

"""Each limit in docs/performance.md, from just below and just past, in a process with little memory and CPU time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fuzz.limits import LIMITS

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parent


@pytest.mark.parametrize("group", LIMITS)
def test_input_works_up_to_its_limit_and_is_refused_past_it(project, monkeypatch, group):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    command = [sys.executable, "-m", "fuzz.limits", group]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)

    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert [json.loads(line)["limit"] for line in done.stdout.splitlines()] == [each.__name__ for each in LIMITS[group]]

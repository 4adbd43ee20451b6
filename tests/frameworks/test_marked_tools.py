"""`@playhead.tool` below the frameworks' own decorators."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import playhead

from support.project import Client
from support.shared import needs


def run_program():
    program = Path(__file__).with_name("programs") / "marked_tools.py"
    python = needs(os.environ.get("PLAYHEAD_TEST_FRAMEWORKS"), "PLAYHEAD_TEST_FRAMEWORKS")
    # The frameworks have an environment of their own, which borrows Playhead from this one.
    code = f"import runpy, sys; sys.path += {sys.path!r}; runpy.run_path({str(program)!r})"
    done = subprocess.run([python, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_marked_tool_runs_live_and_not_under_playback(project, provider):
    provider.says("Hello.")
    with playhead.recording() as recording:
        Client(recording.url).call({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
        live = run_program()
    project.cli("promote", "last", "--to", "fixtures")
    with playhead.recording(playback="fixtures"):
        played = run_program()
    assert (live["ran"], live["results"][:2]) == (3, ["paid A1", "paid B2"])
    assert played == live | {"ran": 0}

"""The memory that one very large call takes, and what happens when there is not that much."""

import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from support.project import PLAYHEAD
from support.spooling import exchange, spool

pytestmark = [
    pytest.mark.slow,
    pytest.mark.embedded,
    pytest.mark.skipif(sys.platform != "linux", reason="measures and caps memory as Linux does"),
]

SIZE = 40_000_000
CAPPED = """
import resource, sys
from playhead.cli import app
import playhead.formats.exporting, playhead.formats.importing
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[1]),) * 2)
app(sys.argv[2:])
"""


def large_call():
    words = random.Random(0).choices(["refund", "parcel", "policy.\n", "days", '"late"'], k=100_000)
    text = " ".join(words)
    return exchange(text * (SIZE // len(json.dumps(text))) + " needle")


def peak(*args):
    # Through a small parent, since a child's figure starts at its parent's.
    program = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
    program += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", program, *PLAYHEAD, *args])) * 1024


def test_a_large_call_takes_a_few_times_its_size(project):
    spool(exchange())
    usual = peak("export", "--to", "small.jsonl")
    [id] = spool(large_call())
    taken = {"index": peak("ls"), "show": peak("show"), "export": peak("export", "--to", "large.jsonl")}
    shutil.rmtree(".playhead")
    taken["import"] = peak("import", "large.jsonl")
    allowed = {"index": 5, "show": 3.7, "export": 4, "import": 8.3}
    assert {name: size for name, size in taken.items() if size - usual > allowed[name] * SIZE} == {}
    assert [each["id"] for each in project.ls("needle")] == [id]


@pytest.mark.parametrize("times", [1.5, 3.5, 4.5])
def test_without_enough_memory_an_import_says_so_and_stores_nothing_unread(project, times):
    [id] = spool(large_call())
    project.cli("export", "--to", "large.jsonl")
    shutil.rmtree(".playhead")
    command = [sys.executable, "-c", CAPPED, str(int(times * SIZE)), "import", "large.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "memory" in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert project.ls() == []
    project.cli("import", "large.jsonl")
    assert [each["id"] for each in project.ls("needle")] == [id]


@pytest.mark.parametrize("times", [0.7, 2.2])
def test_without_enough_memory_an_export_says_so_and_leaves_no_file(project, times):
    spool(large_call())
    project.ls()
    command = [sys.executable, "-c", CAPPED, str(int(times * SIZE)), "export", "--to", "large.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "memory" in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not os.path.lexists("large.jsonl")

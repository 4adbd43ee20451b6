"""The indexer gives way to calls, and still gets its work done on a busy core."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import eventually

pytestmark = [pytest.mark.slow, pytest.mark.embedded, pytest.mark.skipif(sys.platform != "linux", reason="Linux only")]

QUESTION = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Where is my order?"}]}


def may_leave_idle_class():
    program = (
        "import os; os.nice(5)\n"
        "for policy in os.SCHED_IDLE, os.SCHED_OTHER: os.sched_setscheduler(0, policy, os.sched_param(0))"
    )
    return subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def find_indexer(server):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == server.process.pid:
                return int(stat.parent.name)
        except OSError:
            continue
    return None


def list_idle_threads(process):
    threads = [int(each.name) for each in Path(f"/proc/{process}/task").iterdir()]
    return [thread for thread in threads if os.sched_getscheduler(thread) == os.SCHED_IDLE]


def test_only_indexing_waits_for_idle_time_and_only_where_it_can_stop_waiting(project):
    with project.serve() as server:
        server.call(QUESTION)
        eventually((project.path / ".playhead" / "heartbeat").exists)
        indexer = find_indexer(server)
        expected = [indexer] if may_leave_idle_class() else []
        eventually(lambda: list_idle_threads(indexer) == expected)
        assert list_idle_threads(server.process.pid) == []


def test_a_starved_indexer_gets_a_share_of_its_core_until_it_has_caught_up(project):
    if not may_leave_idle_class():
        pytest.skip("This user's indexer never enters the idle class.")
    # Linux may share a core by session, so the rival must be in the server's. Each of the user's functions is.
    project.write("rival.py", RIVAL)
    project.configure('[[evaluators]]\ntype = "python"\nfunction = "rival.py:spin"\ntimeout_s = 60\n')
    with project.serve() as server:
        indexer = eventually(lambda: find_indexer(server))
        os.sched_setaffinity(indexer, {min(os.sched_getaffinity(0))})
        server.call(QUESTION)
        eventually((project.path / "spinning").exists)
        eventually(lambda: server.call(QUESTION) and not list_idle_threads(indexer))
        (project.path / "enough").touch()
        eventually(lambda: list_idle_threads(indexer))


RIVAL = """
import os, pathlib

def spin(record):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    pathlib.Path("spinning").touch()
    while not os.path.exists("enough"):
        pass
    return True
"""

"""The supervisor of several workers."""

import os
import signal
import subprocess
import sys

import pytest

from support.project import PLAYHEAD, eventually, kill_all
from support.provider import free_port

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="It sends POSIX signals.")]

MISSING_SCHEMA = '[[evaluators]]\ntype = "json_schema"\nschema = "missing.json"\n'


def find_worker(server):
    return server.request("GET", "/healthz").json["worker"]


def test_settings_that_no_worker_can_use_end_the_server_with_one_message(project):
    project.configure(MISSING_SCHEMA)
    command = [*PLAYHEAD, "serve", "--port", str(free_port()), "--workers", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            errors = process.communicate(timeout=20)[1]
        finally:
            kill_all(process)
    assert (process.returncode > 0, "missing.json" in errors, "Traceback" in errors) == (True, True, False)


def test_workers_are_replaced_with_the_last_settings_that_a_gateway_could_use(project):
    with project.serve("--workers", 2) as server:
        project.configure(MISSING_SCHEMA)
        for _ in range(3):
            os.kill(worker := find_worker(server), signal.SIGKILL)
            eventually(lambda worker=worker: f"Worker {worker} " in project.log)
        assert "missing.json" in server.request("GET", "/healthz").json["settings_error"]
    assert "Traceback" not in project.log


def test_a_hung_worker_does_not_keep_the_server_from_stopping(project):
    with project.serve("--workers", 2) as server:
        os.kill(find_worker(server), signal.SIGSTOP)
        server.process.terminate()
        assert server.process.wait(35) == 0

"""Under `playhead serve`, the site is in the indexer's process."""

import contextlib
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.project import Client, eventually
from support.replies import chat_stream, question


def read_process(pid, name):
    """Empty once the process has ended."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text(encoding="utf-8")
    return ""


def sites_of(server):
    pid = server.process.pid
    tasks = [task.name for task in Path(f"/proc/{pid}/task").iterdir()]
    children = [int(child) for task in tasks for child in read_process(pid, f"task/{task}/children").split()]
    return [child for child in children if "playhead.server.indexer_process" in read_process(child, "cmdline")]


def port_of(pid):
    sockets = {str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in read_process(pid, "net/tcp").splitlines()]
    return next(int(row[1].partition(":")[2], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_the_site_starts_once_keeps_to_itself_comes_back_and_ends_with_the_server(project):
    with project.serve() as server, ThreadPoolExecutor() as pool:
        server.call(question())
        project.write("playhead.toml", "[broken")
        assert [reply.status for reply in pool.map(server.get, ["/api/records/last"] * 4)] == [200] * 4
        (site,) = sites_of(server)
        assert Client(f"http://127.0.0.1:{port_of(site)}").get("/api/records").status == 403
        assert server.get("/api/records", {"sec-fetch-site": "cross-site"}).status == 403
        assert server.request("OPTIONS", "*").status == 400

        os.kill(site, signal.SIGSTOP)
        blocked = pool.submit(server.get, "/api/records")
        assert server.call(question()).status == 200
        assert not blocked.done()
        os.kill(site, signal.SIGKILL)
        assert blocked.result().status in (200, 503)
        eventually(lambda: server.get("/api/records").status == 200, timeout=60)

        (site,) = sites_of(server)
        server.process.kill()
        eventually(lambda: not read_process(site, "cmdline"))


@pytest.mark.slow
def test_a_reply_streams_through_the_gateway_as_the_site_makes_it(project, provider):
    provider.streams(chat_stream("Hello"))
    with project.serve() as server, contextlib.closing(server.connect()) as connection:
        server.call(question(stream=True))
        (first, *rest), seen = chat_stream("Early ", "late"), threading.Event()

        def held_back():
            yield first
            seen.wait(60)
            yield from rest

        provider.streams(held_back())
        path = "/api/records/last/workbench/replay"
        connection.request(
            "POST", path, b'{"max_calls": 1}', {"content-type": "application/json", "x-playhead-token": server.token}
        )
        reply = connection.getresponse()
        assert any(b"Early" in line for line in reply)
        seen.set()
        assert b'"ended"' in reply.read()


def test_the_site_follows_an_edit_made_before_its_first_request(gateway, project):
    project.configure('[fixtures]\npath = "kept"\n')
    gateway.call(question())
    (file,) = gateway.call({}, "/api/records/last/promote").json["files"]
    assert Path(file).parent == project.path / "kept"

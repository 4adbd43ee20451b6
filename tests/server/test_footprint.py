"""What a server's processes load, and how many streams one of them holds."""

import contextlib
import json
import sys
import threading

import pytest

from support.project import CHAT
from support.replies import chat_stream, question

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")]

LIST_MODULES_AT_EXIT = """
import atexit, pathlib, sys
role = "gateway" if "serve" in sys.orig_argv else "indexer"
atexit.register(lambda: pathlib.Path(role + ".modules").write_text(" ".join(sys.modules)))
"""
FOR_EXPERIMENTS = {"numpy", "jinja2", "jsonschema", "yaml", "rich", "playhead.formats"}


@pytest.mark.embedded
def test_recording_and_looking_load_only_what_they_need(project, provider, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project.write("hook/sitecustomize.py", LIST_MODULES_AT_EXIT).parent))
    with project.serve() as server:
        id = server.call(question(model="gpt-4o-mini")).id
        pages = ["/", "/metrics", "/api/overview", "/api/incidents", "/api/rows", f"/api/records/{id}/view"]
        assert [server.get(path).status for path in pages] == [200] * len(pages)
    gateway, indexer = [set((project.path / f"{role}.modules").read_text().split()) for role in ("gateway", "indexer")]
    assert {"sqlalchemy", "fastapi"} <= indexer
    assert not indexer & {*FOR_EXPERIMENTS, "alembic", "aiohttp", "typer"}
    assert not gateway & {*FOR_EXPERIMENTS, "sqlalchemy", "fastapi", "genai_prices", "rapidfuzz"}


def test_one_worker_holds_more_streams_than_a_small_descriptor_limit_allows(project, provider):
    import resource

    streams, (soft, hard) = 300, resource.getrlimit(resource.RLIMIT_NOFILE)
    first, *rest = chat_stream("Still", " here")
    all_open = threading.Event()

    def held():
        yield first
        all_open.wait(60)
        yield from rest

    provider.answer = lambda request: request.stream(held())
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        server = stack.enter_context(project.serve())
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 1024), hard))
        stack.callback(all_open.set)
        replies = []
        for number in range(streams):
            connection = stack.enter_context(contextlib.closing(server.connect()))
            body = json.dumps(question(f"Number {number}", stream=True))
            connection.request("POST", CHAT, body, {"content-type": "application/json"})
            replies.append(connection.getresponse())
            assert replies[-1].read(len(first)) == first
        all_open.set()
        assert [reply.read() for reply in replies] == [b"".join(rest)] * streams
    assert len(project.ls("outcome:ok")) == streams

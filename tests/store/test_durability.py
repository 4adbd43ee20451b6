"""No answered call is lost or doubled, whatever happens to the gateway, the index or the disk."""

import contextlib
import http.client
import json
import re
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

from support.project import CHAT, eventually, kill_all
from support.replies import DONE, chat_reply, chat_stream, question

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def listed(project):
    return sorted(record["id"] for record in project.ls())


def answered(client, count, body=None):
    """The ids of `count` calls, each of which must succeed."""
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda number: client.call(body or question(f"Call {number}")), range(count)))
    assert {reply.status for reply in replies} == {200}
    return sorted(reply.id for reply in replies)


def whole_reply(client, stream):
    """The id of a call as soon as its caller has the whole answer: for a stream, the terminal event."""
    with contextlib.closing(client.connect()) as connection:
        connection.request("POST", CHAT, json.dumps(question(stream=stream)), {"content-type": "application/json"})
        reply = connection.getresponse()
        assert reply.status == 200
        if not stream:
            reply.read()
        elif DONE.strip() not in map(bytes.strip, reply):
            raise ConnectionError("The stream was cut")
        return reply.headers["x-playhead-id"]


@contextlib.contextmanager
def load(client, callers=6, pause=0):
    """Keep calling, streamed and not. Gives the ids of whole replies, and the failures that stopped callers."""
    ledger, failures, stop = [], [], threading.Event()

    def call(stream):
        try:
            while not stop.wait(pause):
                ledger.append(whole_reply(client, stream))
        except (OSError, http.client.HTTPException) as error:
            failures.append(error)

    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(call, number % 2 == 0) for number in range(callers)]
        try:
            yield ledger, failures
        finally:
            stop.set()
        for caller in running:
            caller.result()


@pytest.fixture(autouse=True)
def answers_either_way(provider):
    def answer(request):
        if request.json.get("stream"):
            request.stream(chat_stream("Hel", "lo"))
        else:
            request.reply(chat_reply("Hello"))

    provider.answer = answer


def test_kill_9_under_load_loses_no_answered_call_and_doubles_none(project):
    ledger = []
    for calls in (50, 400):
        with project.serve() as client, load(client) as (whole, _):
            eventually(lambda: len(whole) >= calls)  # noqa: B023
            kill_all(client.process)
        ledger += whole
    records = project.ls()
    outcomes = {record["id"]: record["outcome"] for record in records}
    assert len(outcomes) == len(records)
    assert {outcomes.get(id) for id in ledger} == {"ok"}


@pytest.mark.slow
def test_sigterm_right_after_the_last_reply_loses_nothing(project):
    with project.serve() as client:
        ids = answered(client, 200)
    assert listed(project) == ids
    with project.gateway() as client:
        ids += answered(client, 1)
    assert listed(project) == sorted(ids)


@pytest.mark.slow
def test_workers_and_commands_share_a_store_without_a_lock_error(project):
    with project.serve("--workers", 4) as client, load(client, callers=4, pause=0.03) as (ledger, failures):
        eventually(lambda: len(ledger) >= 10)
        tagged = ledger[:10]
        with ThreadPoolExecutor(2) as pool:
            others = [pool.submit(project.spawn, *args) for args in (["ls"], ["tag", tagged[0], "golden"])]
            for id in tagged[1:]:
                project.cli("tag", id, "golden")
                project.cli("ls")
        assert [other.result().stderr for other in others if other.result().returncode] == []
    assert failures == []
    assert "locked" not in project.log
    assert listed(project) == sorted(ledger)
    assert {record["id"] for record in project.ls("tag:golden")} == set(tagged)


@linux
@pytest.mark.slow
def test_calls_wait_on_disk_while_the_index_is_stalled(project):
    def megabytes(process):
        status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1000

    body = question("word " * 20_000)
    with project.serve() as client:
        ids = answered(client, 1)
        assert listed(project) == ids
        database = project.path / ".playhead" / "index.sqlite"
        with contextlib.closing(sqlite3.connect(database, timeout=20)) as stall:
            stall.execute("BEGIN IMMEDIATE")
            ids += answered(client, 100, body)
            before = megabytes(client.process)
            ids += answered(client, 400, body)
            assert megabytes(client.process) - before < 15  # The calls carried 40.
    assert listed(project) == sorted(ids)


def test_a_store_that_cannot_be_written_fails_no_call_and_shows_in_the_health_check(project):
    obstacle = project.write(".playhead/spool", "")
    with project.gateway() as client:
        assert client.call(question()).json == chat_reply("Hello")
        assert client.call(question(stream=True)).body == b"".join(chat_stream("Hel", "lo"))
        health = client.get("/healthz")
        assert (health.status, health.json["status"], health.json["unrecorded"]) == (200, "degraded", 2)
        obstacle.unlink()
        ids = answered(client, 1)
        assert client.get("/healthz").json["status"] == "ok"
    assert listed(project) == ids


def test_where_recording_is_required_calls_are_refused_until_the_store_can_be_written(project, provider):
    project.configure("[server]\nrequire_recording = true\n")
    obstacle = project.write(".playhead/spool", "")
    with project.gateway() as client:
        refusal = client.call(question())
        assert (refusal.status, refusal.json["error"]["code"]) == (503, "recording_unavailable")
        assert provider.requests == []
        obstacle.unlink()
        ids = answered(client, 1)
    assert listed(project) == ids


@pytest.mark.slow
def test_a_damaged_frame_is_reported_and_costs_no_other_record(project):
    store = project.path / ".playhead"
    project.ls()
    with filelock.FileLock(store / "index.lock"), project.gateway() as client:
        first, _, last = (client.call(question(text)).id for text in ("first", "marker-7731", "last"))
    [segment] = (store / "spool").iterdir()
    segment.write_bytes(segment.read_bytes().replace(b"marker-7731", b"marker-0000"))

    report = project.spawn("ls").stderr
    [copy] = (store / "damaged").iterdir()
    assert copy.name in report
    assert b"marker-0000" in copy.read_bytes()
    assert listed(project) == sorted([first, last])

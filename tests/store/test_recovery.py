"""Nothing stalls the spool for ever, and no loss is silent."""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import filelock
import pytest

import playhead
from playhead.settings import load_settings
from playhead.spool.writer import SpoolWriter
from playhead.store.batches import Batches, UnreadableBatch

from support.fleet import fresh_blobs
from support.project import CHAT, eventually
from support.replies import chat_stream, question
from support.spooling import exchange, spool

FOLDER = Path(".playhead")
FAR_FUTURE = 2**63 - 1
"""No date is this many microseconds after 1970."""


def stored():
    with playhead.open_store() as store:
        return sorted(record.id for record in store.find(summary=True))


def sql(statement):
    with contextlib.closing(sqlite3.connect(FOLDER / "index.sqlite")) as connection:
        connection.executescript(statement)


def test_an_exchange_that_cannot_be_stored_is_set_aside_and_costs_no_other(project, caplog):
    before, bad, after = spool(exchange(), exchange("marker-7731", started_us=FAR_FUTURE), exchange())
    assert stored() == sorted([before, after])
    assert f"{bad} (OverflowError)" in caplog.text
    assert list((FOLDER / "spool").iterdir()) == []
    [kept] = (FOLDER / "damaged").iterdir()
    assert b"marker-7731" in kept.read_bytes()
    assert project.json("verify", expect=1)["lost"] == [bad]
    project.cli("forget", "marker-7731", "--yes")
    assert not kept.exists()


@pytest.mark.embedded
def test_an_exchange_that_the_database_refused_can_be_tried_again(project):
    ids = spool(exchange())
    assert stored() == ids
    refused = spool(exchange())
    sql(f"CREATE TRIGGER no BEFORE INSERT ON exchanges WHEN NEW.id = '{refused[0]}' BEGIN SELECT RAISE(ABORT, ''); END")
    ids += spool(exchange())
    assert stored() == sorted(ids)
    sql("DROP TRIGGER no")
    [kept] = (FOLDER / "damaged").iterdir()
    kept.rename(FOLDER / "spool" / kept.name)
    assert stored() == sorted(ids + refused)
    project.cli("verify")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_an_exchange_that_keeps_killing_the_indexer_is_set_aside(project):
    before, deadly, after = spool(exchange(), exchange(), exchange())
    # As the system would end a process that ran out of memory over one exchange.
    program = f"""
import os, playhead, sqlalchemy
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def die(connection, cursor, statement, values, *_):
    if statement.startswith("INSERT") and {deadly!r} in repr(values):
        os._exit(9)
playhead.open_store().catch_up()
"""
    deaths = 0
    while deaths < 10 and subprocess.run([sys.executable, "-c", program], check=False).returncode == 9:
        deaths += 1
    assert deaths == 6
    assert stored() == sorted([before, after])
    assert deadly.encode() in next((FOLDER / "damaged").iterdir()).read_bytes()


HANG = """
import itertools, sys, playhead, sqlalchemy
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def hang(connection, cursor, statement, values, *_):
    while statement.startswith("INSERT") and sys.argv[1] in repr(values):
        {}
from playhead.cli import app
app(sys.argv[2:])
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(os.name == "nt", reason="needs a timer of processor time")
def test_an_exchange_that_hangs_the_indexer_is_set_aside_and_reported(project):
    before, hanging, after = spool(exchange(), exchange(), exchange())
    command = [sys.executable, "-c", HANG.format("sum(range(1000))"), hanging, "ls", "--json"]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == [after, before]
    assert hanging in done.stderr
    assert project.json("verify", expect=1)["lost"] == [hanging]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(os.name == "nt", reason="needs a timer of processor time")
def test_a_hang_that_cannot_be_interrupted_ends_a_worker_and_then_is_set_aside(project):
    before, hanging, after = spool(exchange(), exchange(), exchange())
    command = [sys.executable, "-c", HANG.format("sum(itertools.repeat(0))"), hanging, "worker"]
    # Once over the batch, and once over the call alone.
    assert [subprocess.run(command, check=False).returncode for _ in range(2)] == [-signal.SIGPROF] * 2
    assert stored() == sorted([before, after])
    assert project.json("verify", expect=1)["lost"] == [hanging]


@pytest.mark.slow
def test_the_health_check_reports_a_stalled_indexer_until_it_goes_on(project):
    with project.serve() as client:
        with filelock.FileLock(FOLDER / "index.lock"):
            assert client.get("/healthz").json["status"] == "ok"
            client.call(question())
            eventually(lambda: client.get("/healthz").json["status"] == "degraded", timeout=60)
            assert client.get("/healthz").json["indexing_error"]
        eventually(lambda: client.get("/healthz").json["status"] == "ok", timeout=60)


@pytest.mark.parametrize(
    "marks", ["\u0323\u0301", "\u0f71\u0f72\u0f73", "\u0301\uff9e"], ids=["accents", "tibetan", "kana"]
)
@pytest.mark.slow_after_first
def test_a_long_run_of_combining_marks_is_indexed_scored_and_found(project, provider, marks):
    # Sorting this run in one piece takes minutes, after which the call would be set aside.
    text = f"a{marks * 150_000} Café"
    project.configure('[[evaluators]]\nname = "cafe"\ntype = "contains"\nterms = ["cafe\\u0301"]\n')
    provider.says(text)
    with project.gateway() as client:
        messages = [{"role": "system", "content": f"You are {text}"}, {"role": "user", "content": text}]
        reply = client.call({"model": "m", "messages": messages, "tools": [{"function": {"name": text}}]})
    assert [each["id"] for each in project.ls("cafe", "score:1")] == [reply.id]


DESTROY = {
    "file": lambda segment: segment.unlink(),
    "folder": lambda segment: shutil.rmtree(segment.parent),
    "contents": lambda segment: os.truncate(segment, 0),
}


@pytest.mark.parametrize("destroy", DESTROY.values(), ids=DESTROY)
def test_calls_destroyed_in_the_spool_are_named_until_the_loss_is_accepted(project, gateway, caplog, destroy):
    kept = spool(exchange())
    assert stored() == kept
    lost = spool(exchange(), exchange())
    [segment] = (FOLDER / "spool").glob("*.spool")
    destroy(segment)
    verified = project.json("verify", expect=1)
    assert (verified["lost"], verified["records"], verified["faults"]) == (sorted(lost), 1, [])
    assert segment.name in caplog.text
    assert lost[0] in project.cli("verify", expect=1).stdout
    health = gateway.get("/healthz").json
    assert (health["status"], health["lost"]) == ("degraded", 2)
    shutil.rmtree(FOLDER / "lost")
    project.cli("verify")
    assert gateway.get("/healthz").json["status"] == "ok"


def test_a_spool_file_cut_exactly_between_two_calls_loses_only_the_later_one(project):
    (FOLDER / "spool").mkdir(parents=True)
    with contextlib.closing(SpoolWriter(FOLDER / "spool")) as writer:
        writer.append(first := exchange())
        [segment] = (FOLDER / "spool").glob("*.spool")
        size = segment.stat().st_size
        writer.append(second := exchange())
        os.truncate(segment, size)
        writer.append(third := exchange())
    assert (stored(), playhead.verify().lost) == (sorted([first.id, third.id]), (second.id,))


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be deleted")
@pytest.mark.parametrize("destroy", ["file", "folder"])
def test_a_running_gateway_restores_a_spool_file_that_was_deleted(project, gateway, destroy):
    ids = [gateway.call(question()).id for _ in range(3)]
    DESTROY[destroy](next((FOLDER / "spool").glob("*.spool")))
    ids.append(gateway.call(question()).id)
    assert stored() == sorted(ids)
    project.cli("verify")


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be deleted")
def test_the_calls_of_a_deleted_store_do_not_come_back(project):
    with project.gateway() as client:
        client.call(question())
        shutil.rmtree(FOLDER)
    assert stored() == []


def test_a_batch_with_an_exchange_that_cannot_be_stored_is_kept_as_a_dead_letter(project, monkeypatch):
    project.store["blobs"] = fresh_blobs(monkeypatch)
    project.configure()
    good, bad = exchange(), exchange(started_us=FAR_FUTURE)
    FOLDER.mkdir()
    batches = Batches(load_settings())
    batches.upload("mixed", [bad, good])
    with playhead.open_store() as store, pytest.raises(UnreadableBatch, match=bad.id):
        batches.index("mixed", store.indexer)
    assert (stored(), batches.waiting()) == ([good.id], {"mixed"})


def test_a_spool_file_cut_inside_its_indexed_part_is_reported(project, caplog):
    (FOLDER / "spool").mkdir(parents=True)
    with contextlib.closing(SpoolWriter(FOLDER / "spool")) as writer:
        writer.append(first := exchange())
        [segment] = (FOLDER / "spool").glob("*.spool")
        assert stored() == [first.id]
        writer.append(exchange())
    os.truncate(segment, 100)
    with playhead.open_store() as store:
        store.indexer.sweep()
    assert f"{segment.name} was cut to 100 bytes" in caplog.text


@pytest.mark.slow
def test_a_stream_that_arrives_with_its_headers_is_on_record_by_its_terminal_event(project, gateway, provider):
    events, seen = b"".join(chat_stream("Hi")), threading.Event()

    def answer(request):
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        request.wfile.write(head + b"%x\r\n%b\r\n" % (len(events), events))
        seen.wait(30)
        request.wfile.write(b"0\r\n\r\n")

    provider.answer = answer
    with contextlib.closing(gateway.connect()) as connection:
        connection.request("POST", CHAT, json.dumps(question(stream=True)), {"content-type": "application/json"})
        reply = connection.getresponse()
        assert reply.read(len(events)) == events
        assert stored() == [reply.headers["x-playhead-id"]]
        seen.set()


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends SIGKILL")
def test_a_worker_that_starts_on_broken_settings_gets_the_last_good_ones(project):
    with project.serve("--workers", 2) as client:

        def worker():
            return client.get("/healthz").json["worker"]

        project.configure('[[capture]]\nkeep = "nothing"\n')
        first = {worker()}
        eventually(lambda: first.add(worker()) or len(first) == 2, timeout=60)
        # The supervisor looks at the file twice a second.
        threading.Event().wait(2)
        project.write("playhead.toml", "[providers")
        for pid in first:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: _answers(client), timeout=60)
        reply = client.call(question())
        assert (reply.status, reply.id) == (200, None)
        assert "playhead.toml" in client.get("/healthz").json["settings_error"]
    assert "Traceback" not in project.log


def _answers(client):
    with contextlib.suppress(OSError):
        return client.get("/healthz").status == 200
    return False

"""Nothing stalls the spool for ever, and no loss is silent."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import playhead
from playhead.ingest.batches import Batches, UnreadableBatch
from playhead.settings import load_settings
from playhead.spool import SpoolWriter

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

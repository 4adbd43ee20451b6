"""The server's side of HTTP/1.1, in the forms that SDKs seldom send."""

import json
import os
import re
import signal
import socket
import threading
import time
from urllib.parse import urlsplit

import pytest

from playhead.server import connection, listen

from support.project import eventually
from support.replies import chat_chunk, chat_stream

pytestmark = pytest.mark.usefixtures("event_loop_in_use")

BODY = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Where is my order?"}]}).encode()
POST = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"
CALL = POST + b"content-length: %d\r\n\r\n%b" % (len(BODY), BODY)
LAST = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"


@pytest.fixture
def link(gateway):
    with connect(gateway.url) as opened:
        yield opened


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=20)


def read_all(link):
    return b"".join(iter(lambda: link.recv(1 << 16), b""))


def list_statuses(replies):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3}) ", replies)]


def test_requests_sent_before_their_turn_are_answered_in_order(link, provider):
    link.sendall(CALL + CALL.replace(b"/v1/", b"/p/nobody/") + CALL + LAST)
    assert list_statuses(read_all(link)) == [200, 404, 200, 200]
    assert [each.body for each in provider.requests] == [BODY, BODY]


def test_a_request_that_comes_a_byte_at_a_time_is_unchanged(link, provider):
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in CALL + LAST:
        link.sendall(bytes([byte]))
    assert list_statuses(read_all(link)) == [200, 200]
    assert provider.requests[0].body == BODY


def test_trailers_become_headers_of_no_request(link, provider):
    chunked = POST + b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\nx-late: 1\r\n\r\n" % (len(BODY), BODY)
    link.sendall(chunked + CALL + LAST)
    assert list_statuses(read_all(link)) == [200, 200, 200]
    assert [(each.body, "x-late" in str(each.headers)) for each in provider.requests] == [(BODY, False)] * 2


def test_a_caller_who_waits_for_leave_to_send_its_body_gets_it(link):
    link.sendall(POST + b"expect: 100-continue\r\ncontent-length: %d\r\n\r\n" % len(BODY))
    assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    link.sendall(BODY + LAST)
    assert list_statuses(read_all(link)) == [200, 200]


def test_the_body_of_a_refused_request_is_not_taken_for_the_next_request(link, provider):
    body = CALL * 10_000
    link.sendall(POST + b"origin: http://elsewhere.test\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body) + LAST)
    assert (list_statuses(read_all(link)), provider.requests) == ([403, 200], [])


def test_a_reply_to_head_has_no_body(link):
    link.sendall(b"HEAD /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n" + LAST)
    assert read_all(link).partition(b"\r\n\r\n")[2].startswith(b"HTTP/1.1 200 OK")


def test_http_1_0_gets_one_reply(link):
    link.sendall(CALL.replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert list_statuses(read_all(link)) == [200]


def test_a_stream_in_http_1_0_is_not_chunked(link, provider):
    provider.streams(events := chat_stream("Hel", "lo"))
    link.sendall(CALL.replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert read_all(link).partition(b"\r\n\r\n")[2] == b"".join(events)


def test_a_broken_stream_in_http_1_0_does_not_look_whole(link, provider):
    provider.streams([chat_chunk({"content": "Hel"})], end=False)
    link.sendall(CALL.replace(b"HTTP/1.1", b"HTTP/1.0"))
    with pytest.raises(ConnectionError):
        read_all(link)


@pytest.mark.parametrize(
    "raw",
    [
        b"\x16\x03\x01\x02\x00\x01",
        POST + b"content-length: 2\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        POST + b"transfer-encoding: chunked\r\ncontent-length: 2\r\n\r\n0\r\n\r\n",
        POST + b"content-length: 2\r\ncontent-length: 3\r\n\r\n{} ",
        POST + b"content-length: -2\r\n\r\n{}",
        POST + b"content-length : 2\r\n\r\n{}",
        POST + b"transfer-encoding: gzip\r\n\r\n{}",
        POST + b"transfer-encoding: chunked\r\n\r\n2\r\n{}\r\nzz\r\n",
    ],
    ids=range(8),
)
def test_what_is_not_http_is_refused_and_reaches_no_provider(link, provider, raw):
    link.sendall(raw)
    assert (list_statuses(read_all(link)), provider.requests) == ([400], [])


def test_a_caller_who_leaves_during_its_body_costs_no_call(link, gateway, provider):
    link.sendall(CALL[:-5])
    link.close()
    assert gateway.call(json.loads(BODY)).status == 200
    assert len(eventually(lambda: provider.requests)) == 1


def test_a_refusal_ends_the_connection_of_a_caller_who_has_kept_its_body_back(link):
    link.sendall(POST + b"expect: 100-continue\r\ncontent-length: 99999999999\r\n\r\n")
    assert list_statuses(read_all(link)) == [413]


def test_the_body_of_a_request_to_upgrade_is_never_taken_for_a_request(link, provider):
    link.sendall(POST + b"connection: upgrade\r\nupgrade: h2c\r\ncontent-length: %d\r\n\r\n" % len(CALL))
    assert (list_statuses(read_all(link)), provider.requests) == ([400], [])


@pytest.mark.slow_after_first
@pytest.mark.parametrize("sent", [b"", CALL[:20], CALL[:-5], CALL], ids=["nothing", "head", "body", "call"])
def test_a_silent_caller_is_let_go(gateway, monkeypatch, sent):
    monkeypatch.setattr(connection, "_KEEP_IDLE_S", 0.1)
    with connect(gateway.url) as link:
        link.sendall(sent)
        assert list_statuses(read_all(link)) == [200] * (sent == CALL)


def test_a_caller_who_waits_for_a_slow_provider_is_not_idle(gateway, provider, monkeypatch):
    monkeypatch.setattr(connection, "_KEEP_IDLE_S", 0.1)
    provider.answer = lambda request: (time.sleep(0.35), request.reply({}))
    assert gateway.call(BODY).status == 200


def test_a_caller_who_does_not_read_holds_its_provider_back_and_loses_nothing(gateway, provider):
    event, sent = chat_chunk({"content": "x" * 2**16}), []

    def events():
        for _ in range(512):
            sent.append(1)
            yield event

    provider.answer = lambda request: request.stream(events())
    link = gateway.connect()
    link.request("POST", "/v1/chat/completions", BODY)
    with link.getresponse() as reply:
        time.sleep(0.3)
        assert len(sent) < 512
        is_exact = reply.read() == event * 512
    link.close()
    assert is_exact


@pytest.mark.slow
def test_requests_that_wait_their_turn_are_not_read_without_end(link, provider):
    release = threading.Event()
    provider.answer = lambda request: release.wait(20)
    link.sendall(CALL + POST + b"content-length: 100000000\r\n\r\n")
    link.settimeout(0.3)
    with pytest.raises(TimeoutError):
        link.sendall(bytes(64 << 20))
    release.set()


@pytest.mark.parametrize("fault", ["error", "exit", "second head", "too long", "too short", "line break"])
def test_a_fault_in_a_handler_ends_its_connection_and_not_the_server(fault):
    class Faulty:
        async def handle(self, caller):
            if caller.target == "/healthz":
                return await caller.answer({})
            if fault in ("error", "exit"):
                raise ValueError if fault == "error" else SystemExit
            await caller.start(200, (("content-length", "2"), ("x", "\r\n" if fault == "line break" else "")))
            if fault == "second head":
                return await caller.answer({})
            return await caller.end(b"123" if fault == "too long" else b"1")

        async def close(self):
            pass

    with listen.serve_in_thread(Faulty()) as url, connect(url) as link, connect(url) as other:
        link.sendall(CALL + LAST)
        assert list_statuses(read_all(link)) == [500 if fault in ("error", "exit", "line break") else 200]
        other.sendall(LAST)
        assert list_statuses(read_all(other)) == [200]


def test_a_call_that_outlasts_the_grace_is_cut_and_recorded(project, provider, monkeypatch):
    monkeypatch.setattr(listen, "SHUTDOWN_GRACE_S", 0.05)
    provider.answer = lambda request: request.caller_left()
    with project.gateway() as gateway:
        link = connect(gateway.url)
        link.sendall(CALL)
        eventually(lambda: provider.requests)
    with link:
        assert (read_all(link), len(project.ls())) == (b"", 1)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs SIGTERM")
@pytest.mark.parametrize(
    ("event_loop_in_use", "workers"), [("asyncio", 1), ("asyncio", 2)], indirect=["event_loop_in_use"]
)
def test_a_server_that_stops_answers_the_call_in_hand_and_closes_idle_connections(project, provider, workers):
    release = threading.Event()
    provider.answer = lambda request: (release.wait(20), request.reply({}))
    with project.serve("--workers", workers) as server, connect(server.url) as idle, connect(server.url) as link:
        idle.sendall(LAST.replace(b"close", b"keep-alive"))
        idle.recv(1)
        link.sendall(CALL)
        eventually(lambda: provider.requests)
        server.process.send_signal(signal.SIGTERM)
        read_all(idle)
        time.sleep(0.3)
        release.set()
        assert (list_statuses(read_all(link)), server.process.wait(20)) == ([200], 0)
    assert len(project.ls()) == 1

"""Bytes, headers and timing cross the gateway as they are, and every ending leaves one record."""

import gzip
import http.client
import json
import queue
import threading
import time
import zlib

import brotli
import openai
import pytest
import zstandard

import playhead

from support import replies
from support.project import CHAT, KEY, eventually, kill_all
from support.provider import free_port
from support.replies import DONE, chat_chunk, chat_reply, chat_stream, question

STREAM = json.dumps(question(stream=True)).encode()


def open_stream(gateway, headers=None, path=CHAT):
    connection = gateway.connect()
    connection.request("POST", path, STREAM, headers or {})
    return connection, connection.getresponse()


def read_until(reply, ending):
    data = b""
    while not data.endswith(ending):
        data += reply.read1()
    return data


def only_record(gateway):
    (summary,) = eventually(lambda: gateway.get("/api/records").json["records"])
    return gateway.record(summary["id"])


def test_both_sides_get_the_exact_bytes_and_headers(gateway, provider):
    body = b'{ "messages":[{"content":"caf\\u00e9","role":"user"}],\r\n"model":"m", "top_p":1.0e0}'
    answer = json.dumps(chat_reply("Hello"), indent=3).encode()
    provider.replies(answer, 201, {"x-request-id": "req_1", "x-ratelimit-remaining-tokens": "9"})
    reply = gateway.call(body, f"{CHAT}?a=%2F+b", {"x-team": "search", "x-playhead-user": "ann", "x-playhead-new": "1"})
    (seen,) = provider.requests
    assert (seen.body, seen.path, seen.headers["x-team"]) == (body, f"{CHAT}?a=%2F+b", "search")
    assert [name for name in seen.headers if name.lower().startswith(("x-playhead", "user-agent"))] == []
    assert (reply.status, reply.body, reply.headers["x-ratelimit-remaining-tokens"]) == (201, answer, "9")
    assert gateway.get(f"/api/records/{reply.id}/request").body == body
    assert gateway.get(f"/api/records/{reply.id[:8]}/response").body == answer
    assert gateway.record(reply.id)["request_id"] == "req_1"


def test_the_record_holds_the_callers_labels(gateway):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    labels = {"scenario": "billing", "session": "s1", "user": "Zoë".encode(), "release": "r7", "tags": "a, b,,a"}
    headers = {f"X-Playhead-{name}": value for name, value in labels.items()}
    reply = gateway.call(question(user="other"), headers=headers | {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
    expected = labels | {"user": "Zoë", "tags": ["a", "b"], "trace_id": trace}
    assert gateway.record(reply.id).items() >= expected.items()
    plain = gateway.record(gateway.call(question(user="bob"), headers={"traceparent": "nonsense"}).id)
    assert (plain["user"], plain["trace_id"]) == ("bob", None)


@pytest.mark.parametrize(
    ("brought", "sent"),
    [(None, f"Bearer {KEY}"), ("Bearer none", f"Bearer {KEY}"), ("Bearer caller-key", "Bearer caller-key")],
)
def test_the_providers_own_key_is_used_when_the_caller_brings_none(gateway, provider, brought, sent):
    gateway.call(question(), headers={"authorization": brought} if brought else {})
    assert provider.requests[0].headers.get_all("authorization") == [sent]


def test_an_event_arrives_while_the_provider_still_waits(gateway, provider):
    go_on = threading.Event()

    def chunks():
        yield chat_chunk({"content": "Hel"})
        assert go_on.wait(20)
        yield from chat_stream("lo")

    provider.streams(chunks())
    _, reply = open_stream(gateway, {"accept-encoding": "gzip"})
    assert read_until(reply, b"\n\n") == chat_chunk({"content": "Hel"})
    go_on.set()
    assert reply.read() == b"".join(chat_stream("lo"))
    timing = only_record(gateway)["timing"]
    assert timing["chunks"][0] == {"at_ms": timing["first_chunk_ms"], "size": len(chat_chunk({"content": "Hel"}))}
    assert sum(chunk["size"] for chunk in timing["chunks"][1:]) == len(b"".join(chat_stream("lo")))
    assert timing["first_chunk_ms"] < timing["chunks"][-1]["at_ms"] <= timing["latency_ms"]


def test_a_stream_that_comes_a_byte_at_a_time_is_unchanged(gateway, provider):
    body = (b": ping\n\n" + b"".join(chat_stream("Hel", "lo 한"))).replace(b"\n", b"\r\n")
    provider.streams([bytes([byte]) for byte in body])
    assert gateway.call(STREAM).body == body == gateway.get("/api/records/last/response").body
    assert only_record(gateway)["response"]["text"] == "Hello 한"


@pytest.mark.parametrize(
    ("coding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstandard.compress)],
)
def test_compressed_bodies_are_relayed_as_they_are_and_kept_plain(gateway, provider, coding, compress):
    request, answer = json.dumps(question()).encode(), json.dumps(chat_reply("Hello")).encode()
    sent, answered = compress(request), compress(answer)
    provider.replies(answered, headers={"content-encoding": coding})
    reply = gateway.call(sent, headers={"content-encoding": coding, "accept-encoding": coding})
    assert (provider.requests[0].body, reply.body, reply.headers["content-encoding"]) == (sent, answered, coding)
    assert gateway.get("/api/records/last/request").body == request
    assert gateway.get("/api/records/last/response").body == answer


def test_a_gzipped_stream_is_read(gateway, provider):
    packer = zlib.compressobj(wbits=31)
    chunks = [packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in chat_stream("Hel", "lo")]
    provider.streams([*chunks, packer.flush()], {"content-encoding": "gzip"})
    assert gzip.decompress(gateway.call(STREAM).body) == b"".join(chat_stream("Hel", "lo"))
    assert only_record(gateway)["response"]["text"] == "Hello"


@pytest.mark.parametrize("body", [b"", b"not json", b"[1, 2]", b'{"model": 7, "messages": "x"}', b"\xff\xfe\x00"])
def test_a_body_that_cannot_be_understood_is_relayed_and_recorded(gateway, provider, body):
    provider.replies(b"<html>What?</html>", 400, {"content-type": "text/html", "content-encoding": "gzip"})
    reply = gateway.call(body)
    assert (provider.requests[0].body, reply.status, reply.body) == (body, 400, b"<html>What?</html>")
    assert gateway.get(f"/api/records/{reply.id}/request").body == body
    assert gateway.get(f"/api/records/{reply.id}/response").body == reply.body
    assert gateway.record(reply.id)["outcome"] == "error"


def test_a_caller_who_leaves_ends_the_call_upstream(gateway, provider):
    left = queue.Queue()

    def answer(request):
        request.stream([chat_chunk({"content": "Hel"})], end=False)
        left.put(request.caller_left())

    provider.answer = answer
    connection, reply = open_stream(gateway)
    read_until(reply, b"\n\n")
    reply.close()
    connection.close()
    assert left.get(timeout=20)
    record = only_record(gateway)
    assert (record["outcome"], record["response"]["text"]) == ("cancelled", "Hel")


def test_a_caller_who_leaves_before_any_reply_leaves_a_record(gateway, provider):
    left = queue.Queue()
    provider.answer = lambda request: left.put(request.caller_left())
    connection = gateway.connect()
    connection.request("POST", CHAT, STREAM)
    eventually(lambda: provider.requests)
    connection.close()
    assert left.get(timeout=20)
    assert only_record(gateway).items() >= {"outcome": "cancelled", "status": None}.items()


def test_a_broken_stream_reaches_the_caller_as_a_broken_connection(gateway, provider):
    for _ in range(20):
        provider.streams([chat_chunk({"content": "Hel"})], end=False)
        _, reply = open_stream(gateway)
        with pytest.raises(http.client.IncompleteRead) as broken:
            reply.read()
        assert broken.value.partial == chat_chunk({"content": "Hel"})
    record = gateway.record()
    assert (record["outcome"], record["response"]["text"], record["response"]["finish_reason"]) == (
        "interrupted",
        "Hel",
        None,
    )


def test_a_stream_that_ends_cleanly_but_early_gains_nothing(gateway, provider):
    provider.streams([chat_chunk({"content": "Hel"})])
    assert gateway.call(STREAM).body == chat_chunk({"content": "Hel"})
    assert only_record(gateway)["outcome"] == "interrupted"


def test_a_reply_shorter_than_its_length_is_interrupted(gateway, provider):
    def answer(request):
        request.start(200, {"content-type": "application/json", "content-length": "100"})
        request.wfile.write(b'{"choices": [')
        request.hang_up()

    provider.answer = answer
    with pytest.raises(http.client.IncompleteRead):
        gateway.call(question())
    assert only_record(gateway)["outcome"] == "interrupted"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "events"),
    [
        (CHAT, chat_stream("Hel", "lo")),
        ("/v1/responses", replies.responses_stream("Hel", "lo")),
        ("/v1/messages", replies.anthropic_stream("Hel", "lo")),
    ],
)
def test_a_call_is_on_record_by_its_terminal_event_though_the_provider_lingers(gateway, provider, path, events):
    def answer(request):
        request.stream(events, end=False)
        request.caller_left()

    provider.answer = answer
    connection, reply = open_stream(gateway, path=path)
    assert read_until(reply, events[-1]) == b"".join(events)
    assert gateway.record(reply.headers["x-playhead-id"])["outcome"] == "ok"
    reply.close()
    connection.close()
    assert only_record(gateway)["response"]["text"] == "Hello"


LATE_USAGE = replies.event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})


@pytest.mark.slow_after_first
@pytest.mark.parametrize("caller", ["reads on", "hangs up", "in process"])
def test_bytes_long_after_the_terminal_event_are_kept_and_hold_nobody_up(project, gateway, provider, caller):
    has_terminal, events = threading.Event(), [chat_chunk({"content": "Hello"}, "stop"), DONE]

    def chunks():
        yield from events
        assert has_terminal.wait(20)
        time.sleep(0.6)
        yield LATE_USAGE

    provider.streams(chunks())
    if caller == "in process":
        with playhead.http_client() as client, client.stream("POST", provider.url + CHAT, content=STREAM) as reply:
            for data in reply.iter_raw():
                if data.endswith(DONE):
                    has_terminal.set()
    elif caller == "hangs up":
        with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
            assert len(list(client.chat.completions.create(**question(stream=True)))) == 1
        has_terminal.set()
    else:
        _, reply = open_stream(gateway)
        read_until(reply, DONE)
        has_terminal.set()
        assert reply.read() == LATE_USAGE
    record = gateway.record()
    assert gateway.get("/api/records/last/response").body == b"".join(events) + LATE_USAGE
    assert (record["outcome"], record["usage"]["input_tokens"], record["notes"]) == ("ok", 7, [])
    assert (len(project.ls()), list(project.path.glob(".playhead/drafts/*"))) == (1, [])


@pytest.mark.slow
def test_a_gateway_killed_while_the_provider_lingers_has_lost_nothing_that_its_caller_had(project, provider):
    def answer(request):
        request.stream(chat_stream("Hello"), end=False)
        request.caller_left()

    provider.answer = answer
    with project.serve() as gateway:
        _, reply = open_stream(gateway)
        read_until(reply, DONE)
        kill_all(gateway.process)
    record = project.json("show", reply.headers["x-playhead-id"])
    assert (record["outcome"], record["response"]["text"], len(record["notes"])) == ("ok", "Hello", 1)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("in_process", [False, True])
def test_a_marker_echoed_from_the_request_does_not_end_the_stream(gateway, provider, in_process):
    created, *rest = replies.responses_stream("Hel", "lo")

    def chunks():
        yield created.replace(b'"usage"', b'"metadata": {"type": "error", "a": {"type": "response.done"}}, "usage"')
        time.sleep(0.7)
        yield from rest

    provider.streams(chunks())
    if in_process:
        with playhead.http_client() as client:
            client.post(f"{provider.url}/v1/responses", content=STREAM)
    else:
        gateway.call(STREAM, "/v1/responses")
    record = gateway.record()
    assert (record["outcome"], record["response"]["text"], record["notes"]) == ("ok", "Hello", [])


def test_an_answer_that_quotes_the_terminal_event_is_not_cut_there(gateway, provider):
    go_on = threading.Event()

    def chunks():
        yield chat_chunk({"content": "\ndata: [DONE]\n\n"})
        assert go_on.wait(20)
        yield from [*chat_stream("more"), b": trailer\n\n"]

    provider.streams(chunks())
    _, reply = open_stream(gateway)
    first = read_until(reply, b"\n\n")
    go_on.set()
    assert first + reply.read() == gateway.get("/api/records/last/response").body
    assert gateway.get("/api/records/last/response").body.endswith(DONE + b": trailer\n\n")


def test_a_provider_that_never_answers_leaves_a_record(project, provider):
    project.configure(f'[providers.slow]\napi = "anthropic"\nbase_url = "{provider.url}"\ntimeout_s = 0.1\n')
    provider.answer = lambda request: request.caller_left()
    with project.gateway() as gateway:
        reply = gateway.call(question(), "/p/slow/v1/messages")
        record = gateway.record(reply.id)
    assert (reply.status, reply.json["type"]) == (504, "error")
    assert "timeout_s" in reply.json["error"]["message"]
    assert (record["outcome"], record["status"], record["error_code"]) == ("error", None, "upstream_timeout")
    assert record["replay_class"] == "inspect_client_side_failure"


def test_a_provider_that_is_down_leaves_a_record(project):
    project.configure(f'[providers.down]\napi = "openai"\nbase_url = "http://127.0.0.1:{free_port()}/v1"\n')
    with project.gateway() as gateway:
        reply = gateway.call(question(), "/p/down/chat/completions")
        assert (reply.status, gateway.record(reply.id)["error_code"]) == (502, "connection_failed")


def test_a_redirect_is_relayed_and_not_followed(gateway, provider):
    provider.replies(b"", 307, {"location": f"{provider.url}/elsewhere"})
    reply = gateway.call(question())
    assert (reply.status, reply.headers["location"], len(provider.requests)) == (307, f"{provider.url}/elsewhere", 1)
    assert gateway.record(reply.id)["status"] == 307


def test_one_callers_cookie_never_reaches_the_next_call(gateway, provider):
    provider.replies(chat_reply("Hello"), headers={"set-cookie": "b=2"})
    assert gateway.call(question()).headers["set-cookie"] == "b=2"
    gateway.call(question())
    assert provider.requests[1].headers["cookie"] is None


def test_a_response_fetched_again_is_not_recorded_again(gateway, provider, project):
    provider.replies(replies.responses_reply("Hello"))
    gateway.call({"model": "m", "input": "Hi"}, "/p/openai/responses")
    for _ in range(2):
        assert gateway.get("/p/openai/responses/resp_1").json["id"] == "resp_1"
    assert len(project.ls()) == 1

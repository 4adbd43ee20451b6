"""Calls that arrive over HTTP without passing through the gateway: as spans, or posted."""

import base64
import contextlib
import gzip
import itertools
import json
import sys
import time

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import playhead

from support.project import Client, eventually
from support.replies import chat_reply, chat_stream, question

TRACES, RECORDS = "/v1/traces", "/api/records"
PROTOBUF = {"content-type": "application/x-protobuf"}
TRACE = "ab" * 16
SECOND = 10**9
NOON = 1_780_000_000 * SECOND


def attributes(asked="Hi", said="Hello", response_id=None, usage=(20, 10)):
    values = {"operation.name": "chat", "provider.name": "openai", "request.model": "m", "response.id": response_id}
    for name, role, text in [("input", "user", asked), ("output", "assistant", said)]:
        values[f"{name}.messages"] = text and json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])
    values["usage.input_tokens"], values["usage.output_tokens"] = usage or (None, None)
    return {f"gen_ai.{name}": value for name, value in values.items() if value is not None}


def span(number, start=NOON, end=NOON + SECOND, *, parent=None, trace=TRACE, **said):
    pairs = attributes(**said).items()
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(end),
        "attributes": [{"key": k, "value": {"intValue" if isinstance(v, int) else "stringValue": v}} for k, v in pairs],
    }


def batch(*spans, scope="app"):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": list(spans)}]}]}


def send(server, *spans, headers=None):
    reply = server.call(batch(*spans), TRACES, headers)
    assert (reply.status, reply.json) == (200, {})


def timed_call(server, body=None, headers=None):
    start = time.time_ns()
    assert server.call(body or question(), headers=headers).status == 200
    return start, time.time_ns()


def stored():
    with playhead.open_store() as store:
        return list(store.find())[::-1]


def posted(project, **more):
    return {
        "url": f"{project.upstream}/v1/chat/completions",
        "request": question(),
        "response": chat_reply("Hi"),
    } | more


def export(url, compression=Compression.NoCompression, headers=None):
    tracing = TracerProvider()
    exporter = OTLPSpanExporter(url + TRACES, compression=compression, headers=headers, timeout=60)
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = tracing.get_tracer("app")
    with tracer.start_as_current_span("handle") as root, tracer.start_as_current_span("chat", attributes=attributes()):
        pass
    tracing.shutdown()
    return f"{root.get_span_context().trace_id:032x}"


@pytest.mark.slow
def test_spans_from_the_sdk_become_records_of_the_recordings_session(project):
    with playhead.recording(environment=False) as recording:
        traces = [export(recording.url), export(recording.url, Compression.Gzip)]
    found = [(it.trace_id, it.response.text, it.usage.output_tokens, it.source.rebuilt) for it in recording.records()]
    assert (found, recording.recorded) == ([(trace, "Hello", 10, True) for trace in traces], 2)


def test_a_bad_span_costs_no_other_and_a_retry_adds_nothing(gateway):
    body = gzip.compress(json.dumps(batch(span(1), span(2) | {"traceId": ""})).encode())
    for _ in range(2):
        partial = gateway.call(body, TRACES, {"content-encoding": "gzip"}).json["partialSuccess"]
        assert (partial["rejectedSpans"], "no trace id" in partial["errorMessage"]) == ("1", True)
    request = service.ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().spans.add(name="no ids")
    reply = gateway.call(request.SerializeToString(), TRACES, PROTOBUF)
    assert service.ExportTraceServiceResponse.FromString(reply.body).partial_success.rejected_spans == 1
    assert [gateway.call(empty, TRACES).json for empty in ({}, batch(), batch(span(3), scope="playhead"))] == [{}] * 3
    assert len(stored()) == 1


def test_bad_requests_are_refused_in_their_own_encoding(project, monkeypatch):
    project.configure("[server]\nmax_body_mb = 1\n")
    zipped = {"content-encoding": "gzip"}
    with project.gateway() as gateway:
        for path, (body, headers, status, words) in itertools.product(
            (TRACES, RECORDS),
            [
                (b"{", {}, 400, "cannot be read"),
                (b"[" * 5000, {}, 400, "256 levels"),
                (b"{}", zipped, 400, "Content-Encoding"),
                (gzip.compress(bytes(2 << 20)), zipped, 413, "1 MB"),
                (b"{}", {"content-type": "text/plain"}, 415, "application/json"),
            ],
        ):
            reply = gateway.call(body, path, headers)
            assert (reply.status, words in reply.json["error"]["message"]) == (status, True)
        reply = gateway.call(b"\xff\xff", TRACES, PROTOBUF)
        assert (reply.status, reply.headers["content-type"]) == (400, PROTOBUF["content-type"])
        assert b"not an OTLP trace request" in reply.body
        monkeypatch.setitem(sys.modules, "opentelemetry.proto", None)
        reply = gateway.call(b"", TRACES, PROTOBUF)
        assert (reply.status, "playhead[otel]" in reply.json["message"]) == (415, True)


@pytest.mark.embedded
@pytest.mark.slow
def test_a_store_that_is_down_asks_for_a_retry(project):
    blocker = project.write(".playhead", "a file where the folder should be")
    with project.gateway() as gateway:
        assert [gateway.call(batch(span(1)), TRACES).status, gateway.call(posted(project), RECORDS).status] == [503] * 2
        blocker.unlink()
        send(gateway, span(1))
    assert len(stored()) == 1


def test_a_span_about_a_recorded_call_makes_no_second_record(gateway, provider):
    timed_call(gateway, headers={"traceparent": f"00-{TRACE}-{1:016x}-01"})
    send(gateway, span(1, time.time_ns(), time.time_ns(), asked=None, said=None, usage=None))
    provider.replies(chat_reply("Hello") | {"id": "chat-2"}, headers={"x-request-id": "req_1"})
    _, end = timed_call(gateway)
    send(gateway, span(2, end + 2 * SECOND, end + 3 * SECOND, response_id="chat-2", asked=None, said=None, usage=None))
    send(gateway, span(3, *timed_call(gateway), usage=None))
    send(gateway, span(4, *timed_call(gateway), asked=None, said=None, response_id="run-of-a-framework"))
    assert [it.source for it in stored()] == [None] * 4


def test_a_span_does_not_bring_back_what_was_withheld(gateway, provider):
    private = {"x-playhead-capture": "metadata"}
    send(gateway, span(1, *timed_call(gateway, question("Secret"), private), asked="Secret"))
    provider.streams([chunk for chunk in chat_stream("Hello") if b"usage" not in chunk])
    times = timed_call(gateway, question("Secret", stream=True), private)
    send(gateway, span(2, *times, asked="Secret", usage=None))
    send(gateway, span(3, asked="Secret"), headers=private)
    assert [(it.capture, it.preview.question) for it in stored()] == [("metadata", "")] * 3


@pytest.mark.slow
def test_calls_that_only_look_alike_all_stay(gateway):
    start, end = timed_call(gateway)
    send(gateway, span(1, start, end, parent=9), span(2, start, end, parent=9))
    send(gateway, span(3, start, end, parent=9, response_id="chat-other"))
    send(gateway, span(4, start, end, parent=9, asked="Another question"))
    send(gateway, span(5, end + SECOND, end + 2 * SECOND, parent=9))
    send(gateway, span(6, parent=9))
    send(gateway, span(7, parent=9))
    send(gateway, span(8, trace="cd" * 16))
    assert len(stored()) == 8


@pytest.mark.slow
def test_outer_spans_that_come_later_add_nothing_even_after_a_restart(project):
    for number in (1, 3, 2):
        with project.gateway() as gateway:
            send(gateway, span(number, NOON - number * 10**7, NOON + SECOND + number * 10**7, parent=number + 1))
    assert [it.timing.latency_ms for it in stored()] == [1020]


@pytest.mark.slow
def test_many_alike_calls_at_once_are_told_apart_in_an_imported_file(project, gateway):
    calls = [
        posted(project, response=chat_reply("Hello") | {"id": f"chat-{n}"}, started_at=NOON / SECOND + n / 1000)
        for n in range(60)
    ]
    assert gateway.call(calls, RECORDS).json["imported"] == 60
    file = project.write("spans.json", json.dumps(batch(*[span(n + 1, response_id=f"chat-{n}") for n in range(61)])))
    done = playhead.import_records(file)
    assert (done.imported, done.already_there) == (1, 60)


def test_posted_text_is_kept_exactly_and_parsed_json_is_marked(project, gateway):
    request, stream = json.dumps(question(stream=True), indent=3), b"".join(chat_stream("Hel", "lo"))
    exact = posted(project, request=request, response=None, response_base64=base64.b64encode(stream).decode())
    exact |= {"status": 200, "started_at": "2026-03-14T09:30:00Z", "latency_ms": 12.5}
    exact |= {"labels": {"user": 7, "tags": ["a"]}, "headers": {"Authorization": "Bearer sk-live-0123456789abcdef"}}
    calls = [exact, posted(project, reponse={}), posted(project), posted(project, url="http://localhost/other")]
    first, second = (gateway.call(calls, RECORDS, {"x-playhead-release": "r1"}).json for _ in range(2))
    assert (first["imported"], second["imported"], second["already_there"], second["ids"]) == (2, 0, 2, first["ids"])
    assert [each["index"] for each in first["rejected"]] == [1, 3]
    assert "reponse" in first["rejected"][0]["reason"]
    with playhead.open_store() as store:
        one, other = store.get(first["ids"][0]), store.get(first["ids"][2])
        assert (store.request(one.id), store.response(one.id)) == (request.encode(), stream)
        assert "sk-live" not in repr(store.exchange(one.id))
    assert (one.response.text, one.user, one.tags, one.release, one.timing.latency_ms) == (
        "Hello",
        "7",
        ("a",),
        "r1",
        12.5,
    )
    assert (one.execution.provider, one.source.rebuilt, other.source.rebuilt) == ("openai", False, True)


def test_an_id_decides_what_is_the_same_call_in_a_post_or_a_file(project, gateway):
    assert gateway.call([posted(project, id="a"), posted(project, id="b")], RECORDS).json["imported"] == 2
    lines = [posted(project, id="a", latency_ms=5), posted(project, id="c")]
    done = playhead.import_records(project.write("calls.jsonl", "\n".join(map(json.dumps, lines))))
    assert (done.imported, done.already_there) == (1, 1)
    reply = gateway.call({"schema_version": 1, "id": "a"}, RECORDS)
    assert (reply.status, "playhead import" in reply.json["error"]["message"]) == (400, True)


def test_capture_rules_and_headers_apply_to_posted_calls(project):
    project.configure('[[capture]]\nwhere = "tag:health"\nkeep = "nothing"\n')
    calls = [posted(project, labels={"tags": "health"}), posted(project, headers={"X-Playhead-Capture": "metadata"})]
    with project.gateway() as gateway:
        done = gateway.call(calls, RECORDS).json
        assert gateway.call(posted(project, id=1), RECORDS, {"x-playhead-capture": "nothing"}).json["ids"] == [None]
    assert (done["ids"][0], done["withheld"]) == (None, 1)
    assert [(it.id, it.capture, it.response) for it in stored()] == [(done["ids"][1], "metadata", None)]


@pytest.mark.slow
def test_a_server_takes_both_with_a_gateway_token(project):
    token = project.json("tokens", "create", "app", "--role", "gateway")["token"]
    headers = {"x-playhead-token": token, "x-playhead-user": "zoe"}
    with project.serve() as server:
        assert Client(server.url).call(batch(span(1)), TRACES).status == 401
        # This exporter gives up while the site is still starting.
        with contextlib.closing(server.connect()) as connection, contextlib.suppress(TimeoutError):
            connection.request(
                "POST", TRACES, json.dumps(batch(span(2))), headers | {"content-type": "application/json"}
            )
            connection.sock.settimeout(0.2)
            connection.getresponse()
        eventually(stored, timeout=60)
        export(server.url, Compression.Gzip, headers)
        send(server, span(1, *timed_call(server, headers=headers)), headers=headers)
        call = posted(project, headers=headers, started_at=time.time() + 60)
        assert server.call(call, RECORDS, headers | {"x-playhead-capture": "metadata"}).status == 200
    assert [(it.user, it.capture) for it in stored()] == [("zoe", "everything")] * 3 + [("zoe", "metadata")]


SECRET = "My quokkafruit allergy is back"


def texts():
    return [record.preview.question for record in stored() if record.capture == "everything"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("span_first", [False, True])
@pytest.mark.parametrize("capture", ["nothing", "metadata"])
@pytest.mark.parametrize("link", ["traceparent", "response id", "text"])
def test_a_span_never_brings_back_a_withheld_call(project, provider, gateway, span_first, capture, link):
    provider.replies(chat_reply("See a doctor") | {"id": "chatcmpl-7"})
    headers = {"x-playhead-capture": capture}
    said = {"asked": SECRET, "said": "See a doctor"}
    if link == "traceparent":
        headers["traceparent"], said["said"] = f"00-{TRACE}-{1:016x}-01", "As the tracer put it"
    elif link == "response id":
        said["response_id"] = "chatcmpl-7"
    now = time.time_ns()
    spans = [span(1, now, now + 9 * SECOND, **said), span(2, now, now + 9 * SECOND, trace="cd" * 16, asked="Another")]
    if span_first:
        send(gateway, *spans)
    timed_call(gateway, question(SECRET), headers)
    if not span_first:
        send(gateway, *spans)

    assert (texts(), len(stored())) == (["Another"], 1 + (capture == "metadata"))
    playhead.prune()
    files = [file for file in (project.path / ".playhead").rglob("*") if file.is_file()]
    assert [file for file in files if b"okkafruit" in file.read_bytes()] == []
    project.cli("verify")


@pytest.mark.parametrize("order", [1, -1])
def test_an_imported_span_never_brings_back_a_posted_call_that_was_withheld(project, order):
    call = posted(project, request=question(SECRET), started_at=NOON / SECOND, latency_ms=900)
    files = [
        project.write("call.json", json.dumps(call | {"labels": {"capture": "nothing"}})),
        project.write("spans.json", json.dumps(batch(span(1, asked=SECRET, said="Hi")))),
    ]
    for file in files[::order]:
        project.cli("import", file)
    assert stored() == []
    files = [file for file in (project.path / ".playhead").rglob("*") if file.is_file()]
    assert [file for file in files if b"okkafruit" in file.read_bytes()] == []


def test_a_span_never_brings_back_a_forgotten_call(provider, gateway):
    provider.replies(chat_reply("Hello"))
    start, end = timed_call(gateway, question(SECRET), {"x-playhead-user": "ada"})
    playhead.forget("user:ada")
    send(gateway, span(1, start, end, asked=SECRET))
    assert stored() == []

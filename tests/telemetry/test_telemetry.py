"""Metrics, spans and logs, as a monitoring system sees them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from support.project import CHAT, KEY, eventually
from support.provider import Provider

PRIVATE = "a private question"
QUESTION = {"model": "gpt-4o-mini", "temperature": 0.5, "messages": [{"role": "user", "content": PRIVATE}]}
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def scrape(client):
    reply = client.get("/metrics")
    assert reply.status == 200
    return [sample for family in text_string_to_metric_families(reply.body.decode()) for sample in family.samples]


def total(samples, name, **labels):
    return sum(it.value for it in samples if it.name == f"playhead_{name}" and labels.items() <= it.labels.items())


def spans_in(request):
    (of_resource,) = ExportTraceServiceRequest.FromString(request.body).resource_spans
    return of_resource.scope_spans[0].spans


def attributes(span):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


def test_metrics_agree_with_the_records_and_outlast_restarts_and_erasure(project, provider):
    with project.gateway() as gateway:
        assert total(scrape(gateway), "store_up") == 1
        record = gateway.record(gateway.call(QUESTION).id)
        provider.answer = lambda request: request.reply({"error": {"message": "no"}}, 500)
        gateway.call(QUESTION)
        gateway.get("/v1/models")
        samples = scrape(gateway)
    assert total(samples, "calls_total", provider="openai", model="gpt-4o-mini") == 2
    assert total(samples, "errors_total") == 1
    assert total(samples, "tokens_total", type="output") == record["usage"]["output_tokens"]
    assert total(samples, "cost_usd_total") == pytest.approx(float(record["cost"]["usd"]))
    assert total(samples, "latency_seconds_bucket", le="160.0") == total(samples, "latency_seconds_count") == 2
    assert total(samples, "score_sum") == record["evaluation"]["reliability_score"]
    assert total(samples, "calls_not_recorded_total", reason="other_endpoint") == 1
    assert total(samples, "spool_backlog_bytes") == 0
    project.cli("forget", "provider:openai", "--yes")
    with project.gateway() as gateway:
        assert (project.ls(), total(scrape(gateway), "calls_total")) == ([], 2)


@pytest.mark.slow
def test_invented_names_fill_a_fixed_number_of_series_and_displace_none(gateway):
    def invent(numbers):
        for number in numbers:
            gateway.call(QUESTION | {"model": f'm"\n{number}'}, headers={"x-playhead-scenario": f"s{number}"})
        samples = scrape(gateway)
        assert total(samples, "calls_total") == numbers.stop
        return {tuple(it.labels.values()) for it in samples if it.name == "playhead_calls_total"}

    first = invent(range(45))
    assert len(first) == 41
    assert invent(range(45, 60)) == first


def test_metrics_answer_while_the_database_is_unreadable(project, gateway):
    project.write(".playhead/index.sqlite", "not a database" * 100)
    assert gateway.call(QUESTION).status == 200
    samples = scrape(gateway)
    assert (total(samples, "store_up"), total(samples, "spool_up")) == (0, 1)
    assert total(samples, "spool_backlog_bytes") > 0


@pytest.mark.slow
def test_workers_share_their_counts_with_no_store_and_log_json(project):
    project.write(".playhead", "a file where the store should be")
    with project.serve("--workers", 2, "--log-format", "json", "--log-level", "info") as server:
        with ThreadPoolExecutor(8) as pool:
            assert {it.status for it in pool.map(lambda _: server.call(QUESTION, f"{CHAT}?k=q1"), range(40))} == {200}
            assert set(pool.map(lambda _: server.get("/healthz").json["unrecorded"], range(20))) == {40}
        samples = scrape(server)
    assert total(samples, "calls_not_recorded_total", reason="store_failure") == 40
    assert (total(samples, "store_up"), total(samples, "spool_up")) == (0, 0)
    events = [json.loads(line) for line in project.log.splitlines()]
    assert [(event["provider"], event["status"]) for event in events if "id" in event] == [("openai", 200)] * 40
    assert [secret for secret in (KEY, PRIVATE, "k=q1") if secret in project.log] == []


@pytest.mark.slow
def test_each_call_becomes_one_child_span_despite_a_failing_collector(project, monkeypatch):
    with project.gateway() as gateway:
        gateway.call(QUESTION)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20collector-key")
    taken = []
    with Provider() as collector:
        collector.answer = lambda request: request.reply(b"", 503)
        project.configure(f'[telemetry]\notlp_endpoint = "{collector.url}"\nlog_level = "info"\n')
        with project.serve() as server:
            first = server.call(QUESTION, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"}).id
            eventually(lambda: collector.requests)
            collector.answer = lambda request: (taken.extend(spans_in(request)), request.reply(b""))
            server.call(QUESTION, headers={"x-playhead-capture": "nothing"})
            last = server.call(QUESTION).id
    assert [attributes(span)["playhead.record.id"] for span in taken] == [first, last]
    span, refused, record = taken[0], collector.requests[0], project.json("show", first)
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("chat gpt-4o-mini", TRACE, PARENT)
    assert span.span_id == spans_in(refused)[0].span_id
    assert (span.end_time_unix_nano - span.start_time_unix_nano) / 1e6 == pytest.approx(record["timing"]["latency_ms"])
    said = attributes(span)
    assert said["playhead.record.url"] == f"{server.url}/records/{first}"
    assert said["gen_ai.usage.input_tokens"] == record["usage"]["input_tokens"]
    assert said["gen_ai.request.temperature"] == 0.5
    assert said["gen_ai.response.finish_reasons"].values[0].string_value == "stop"
    assert (refused.path, refused.headers["authorization"]) == ("/v1/traces", "Bearer collector-key")
    assert PRIVATE.encode() not in refused.body
    assert "collector-key" not in project.log
    assert project.log.count("Info: A call ended.") == 2


@pytest.mark.slow
def test_the_applications_collector_gets_no_spans_and_its_key_goes_to_no_other(project, monkeypatch):
    with Provider() as theirs, Provider() as ours:
        ours.answer = lambda request: request.reply(b"")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", theirs.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=their-key")
        monkeypatch.setenv("OUR_HEADERS", "authorization=our-key")
        asked = f'[telemetry]\notlp_endpoint = "{ours.url}"\n'
        for settings in ("", asked, asked + 'otlp_headers_env = "OUR_HEADERS"\n'):
            project.configure(settings)
            with project.serve() as server:
                server.record(server.call(QUESTION).id)
    assert theirs.requests == []
    assert [request.headers["authorization"] for request in ours.requests] == [None, "our-key"]


def test_an_endpoint_that_is_no_http_address_is_refused(project):
    project.configure('[telemetry]\notlp_endpoint = "localhost:4317"\n')
    assert "telemetry.otlp_endpoint" in project.cli("ls", expect=2).stderr

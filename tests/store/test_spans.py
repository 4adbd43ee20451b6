"""The spans of tools and retrievers are kept with their call, and go when it goes."""

import json
import time

import pytest

import playhead

TRACE = "ab" * 16
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup", "gen_ai.tool.call.result": "zanzibar"}
RETRIEVER = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "Returns take 30 days."}


def call(gateway, trace=TRACE, **labels):
    headers = {"traceparent": f"00-{trace}-{'1' * 16}-01"} | {f"x-playhead-{key}": it for key, it in labels.items()}
    reply = gateway.call({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}, headers=headers)
    return reply.headers.get("x-playhead-id")


def send(gateway, attributes=TOOL, id=2, trace=TRACE, at=None):
    at = at or time.time_ns()
    span = {"traceId": trace, "spanId": f"{id:016x}", "name": "search", "startTimeUnixNano": str(at)}
    span["endTimeUnixNano"] = str(at + 2_000_000)
    span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    reply = gateway.call({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}, "/v1/traces")
    assert (reply.status, reply.json) == (200, {})


def stored():
    with playhead.open_store() as store:
        return store.spans([each.id for each in store.find()])


def is_on_disk(project):
    return any(b"zanzibar" in path.read_bytes() for path in project.path.rglob("*") if path.is_file())


@pytest.fixture(autouse=True)
def _answers(provider):
    provider.says("Hello.")


def test_each_span_follows_its_call_once_whichever_arrives_first(project, gateway):
    send(gateway, RETRIEVER, 3)
    first, between, _ = call(gateway), time.time_ns(), call(gateway)
    for _ in range(2):
        send(gateway, at=between)
    send(gateway, trace="cd" * 16)
    retriever, tool = stored()
    assert (retriever.kind, retriever.record) == ("retriever", first)
    assert json.loads(retriever.output) == [{"content": "Returns take 30 days."}]
    assert (tool.name, tool.output, tool.latency_ms, tool.record) == ("lookup", "zanzibar", 2, first)
    assert len(project.ls()) == 2
    project.cli("verify")


@pytest.mark.slow_after_first
@pytest.mark.parametrize("span_first", [True, False])
@pytest.mark.parametrize(("level", "kept"), [("metadata", [None]), ("nothing", [])])
def test_a_span_is_under_the_capture_rule_of_its_call(project, level, kept, span_first):
    project.configure(f'[[capture]]\nwhere = "user:ada"\nkeep = "{level}"')
    with project.gateway() as gateway:
        for step in [lambda: call(gateway, user="ada"), lambda: send(gateway)][:: -1 if span_first else 1]:
            step()
    assert [each.output for each in stored()] == kept


def test_forget_erases_a_calls_spans_and_keeps_late_ones_out(project):
    with project.gateway() as gateway:
        call(gateway, user="ada")
        send(gateway)
        call(gateway, "cd" * 16, user="bob")
        send(gateway, RETRIEVER, trace="cd" * 16)
    playhead.forget("user:ada")
    with project.gateway() as gateway:
        send(gateway, id=9)
    assert [each.kind for each in stored()] == ["retriever"]
    assert not is_on_disk(project)


def test_forget_finds_words_that_only_a_span_holds(project):
    with project.gateway() as gateway:
        call(gateway, user="ada")
        send(gateway)
    assert playhead.forget("user:bob zanzibar").spans == 0
    assert playhead.forget("zanzibar", dry_run=True).spans == len(stored()) == 1
    assert "1 span" in project.cli("forget", "user:ada", "zanzibar", "--yes").stdout
    assert (stored(), len(project.ls())) == ([], 1)
    assert not is_on_disk(project)


@pytest.mark.slow
def test_pruning_takes_a_calls_spans_and_an_export_brings_them_back(project):
    with project.gateway() as gateway:
        id = call(gateway)
        send(gateway)
    before = stored()
    project.cli("export", "--to", "calls.jsonl")
    project.configure('[[retention]]\nafter = "1s"')
    time.sleep(1.1)
    playhead.prune()
    with playhead.open_store() as store:
        assert store.spans([id]) == []
    project.cli("import", "calls.jsonl")
    assert stored() == before != []

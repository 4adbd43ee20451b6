"""What programs send: votes, spans, tools' results, the API's other requests and MCP's arguments."""

import base64
import contextlib
import json
import random
import re
from urllib.parse import quote, urlencode

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import playhead
from playhead.cli.records import show
from playhead.mcp.session import Session
from playhead.spans import RECORD_PATH

from fuzz.mutation import body, damaged, mutated, odd
from fuzz.recordings import LOGGED_TRACE, entry
from fuzz.using import printed, strict
from support.runs import Run
from support.spooling import spool


@pytest.fixture
def steps(project):
    """The ids of an agent's three calls."""
    project.configure('[[prices]]\nmodel = "m"\ninput = 0\noutput = 1\n')
    run = Run(random.Random(0), user="ann", path="/chat/completions", base_url=f"{project.upstream}/v1")
    run.play(["tool", "turn"])
    ids = spool(*run.calls)
    playhead.open_store().close()
    return ids


def is_answered(reply):
    """Whether a request was taken. A refusal must give its cause."""
    assert reply.status < 500, reply.body
    if reply.headers["content-type"] == "application/json":
        found = strict(reply.body)
        assert reply.status < 400 or found["error"]["message"]
    return reply.status < 400


def test_any_vote_is_kept_or_refused(fuzz, steps, gateway):
    def case(rng):
        id = rng.choice([*steps, f"resp_{steps[0]}", rng.randbytes(12).hex()])
        vote = {"id": id, "value": rng.choice(["up", "down", "clear"]), "comment": "Too slow", "by": "ann"}
        reply = gateway.call(body(rng, vote), "/api/feedback")
        if is_answered(reply) and (kept := reply.json["feedback"]) and kept["record"]:
            assert kept in gateway.record(kept["record"])["feedback"]
            assert kept["record"][:8] in printed(show, kept["record"])

    fuzz(case, quick=20)


def as_protobuf(request):
    text = json.dumps({"resourceSpans": request["resourceSpans"]})
    text = re.sub(r'(?<=Id": ")\w+', lambda id: base64.b64encode(bytes.fromhex(id[0])).decode(), text)
    return ParseDict(json.loads(text), ExportTraceServiceRequest()).SerializeToString()


@pytest.mark.slow
def test_any_spans_and_results_of_tools_are_kept_or_refused(fuzz, gateway):
    def case(rng):
        request = entry(rng, LOGGED_TRACE)
        trace = request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"]
        tool = {"id": rng.randbytes(12).hex(), "name": "tide", "started_us": 1_773_480_601_000_000, "ended_us": 2**51}
        tool |= {"input": '{"city": "Oslo"}', "output": "[1]", "call_id": "c1", "marked": True, "kind": "tool"}
        protobuf = {"content-type": "application/x-protobuf"}
        is_answered(gateway.call(body(rng, request), "/v1/traces"))
        is_answered(gateway.call(damaged(rng, as_protobuf(request)), "/v1/traces", protobuf))
        is_answered(gateway.call(body(rng, tool), RECORD_PATH, {"traceparent": f"00-{trace}-{'ab' * 8}-01"}))
        with contextlib.suppress(playhead.RecordNotFound):
            assert printed(show, f"trace:{trace}")
            assert strict(printed(show, f"trace:{trace}", as_json=True))

    fuzz(case, quick=3)


@pytest.mark.slow
def test_any_query_is_answered_or_refused(fuzz, steps, gateway):
    paths = gateway.get("/api/openapi.json").json["paths"]
    routes = [(path, each["get"]["parameters"]) for path, each in paths.items() if "parameters" in each.get("get", {})]
    usual = {"record_id": steps[1], "other_id": steps[2], "ref": f"thread:{steps[0]}", "place": "1", "number": "0"}
    usual |= {"a": f"thread:{steps[0]}", "b": f"thread:{steps[0]}", "field": "user", "name": "request"}

    def case(rng):
        (path, parameters), query = rng.choice(routes), {}
        changed = rng.choice(parameters)
        for each in parameters:
            name = each["name"]
            value = odd(rng, rng.choice(["", 0])) if each is changed else usual.get(name, "1")
            data = str(value).encode("utf-8", "surrogatepass")
            if each["in"] == "path":
                path = path.replace(f"{{{name}}}", quote(data, safe=""))
            elif each is changed or each["required"]:
                query[name] = data
        reply = gateway.get(f"{path}?{urlencode(query)}")
        assert reply.status < 500, (path[:200], query)
        is_answered(reply)

    fuzz(case, quick=30)


@pytest.mark.slow
def test_any_change_is_estimated_or_refused(fuzz, steps, gateway):
    caps = {"checks": ["contains:thirty"], "max_calls": 9, "max_cost": "0.5"}
    edits, params = {"edits": [["desk", "chair"]]}, {"params": {"temperature": 0, "a.b": [1]}}
    fork = {"ref": f"thread:{steps[0]}", "step": 1, "n": 2}
    samples = [
        (f"records/{steps[2]}/workbench/plan", {"texts": {"0": "Hi"}, "removed": [3], "n": 2, **params}),
        (f"records/{steps[2]}/workbench/plan", {"prompt": "Be brief.", "scope": "sample", "force": True, **params}),
        ("thread/fork/estimate", {**fork, "answer": "No.", **caps}),
        ("thread/fork/estimate", {**fork, "tool_results": {"look_up": "None"}, **edits, **caps}),
        ("impact/estimate", {"filter": "user:ann", "sample": 2, **edits, **params, **caps}),
        ("score/estimate", {"filter": "user:ann", "evaluators": [], **caps}),
    ]

    def case(rng):
        path, sample = rng.choice(samples)
        reply = gateway.call(sent := body(rng, sample), f"/api/{path}")
        assert reply.status < 500, (path, sent)
        is_answered(reply)

    assert [path for path, sample in samples if not is_answered(gateway.call(sample, f"/api/{path}"))] == []
    fuzz(case, quick=10)


@pytest.mark.slow
def test_any_arguments_of_an_mcp_tool_give_a_result_or_a_refusal(fuzz, steps, caplog):
    thread, check = f"thread:{steps[0]}", {"check": ["contains:thirty"], "max_cost": 0.5}
    change = check | {"edit": [["desk", "chair"]], "set": {"temperature": 0}}
    samples = [
        ("find", {"filter": "user:ann desk", "threads": False, "limit": 2, "cursor": steps[2]}),
        ("find", {"filter": "", "threads": True, "limit": 2, "cursor": steps[2]}),
        ("show", {"id": steps[1], "part": "/request/messages/0", "offset": 1}),
        ("show", {"id": steps[1], "raw": "request", "part": "/body", "offset": 1}),
        ("show", {"id": thread, "part": "/steps/1"}),
        ("diff", {"id": steps[0], "other": steps[1]}),
        ("stats", {"filter": "since:2020-01-01", "by": "metadata.plan", "limit": 3}),
        ("triage", {"filter": "user:ann", "check": "contains:thirty"}),
        ("promote", {"id": [steps[2]], "check": ["contains:thirty"], "min_score": 0.5, "limit": 2}),
        ("replay", {"id": steps[2], "prompt": "Be brief.", **change}),
        ("replay", {"id": thread, "from": 1, "tool_result": {"1": "None"}, "n": 1, **change}),
        ("replay", {"id": thread, "answer": {"2": "No."}, "max_calls": 3}),
        ("explain", {"id": steps[2], "says": "thirty", "max_calls": 20}),
        ("impact", {"filter": "user:ann", "sample": 1, "seed": 1, "max_calls": 2, **change}),
        ("show", {"id": "finding:last"}),
    ]

    def stop_early(done, total):
        if done > 4:
            raise KeyboardInterrupt

    def case(rng):
        name, sample = rng.choice(samples)
        # The protocol's library reads no text that is not Unicode.
        given = json.loads(json.dumps(mutated(rng, sample), ensure_ascii=False).encode(errors="replace"))
        caplog.clear()
        result = Session(None, "1").call(name, given if isinstance(given, dict) else {}, stop_early)
        if result.get("error", {}).get("code") == "internal":
            error = caplog.records[-1].exc_info[1]
            error.args += (name, given)
            raise error
        assert len(json.dumps(result, allow_nan=False, ensure_ascii=False).encode()) < 20_000

    errors = [Session(None, "1").call(*each, lambda *_: None).get("error") for each in samples]
    assert list(filter(None, errors)) == []
    fuzz(case, quick=10)

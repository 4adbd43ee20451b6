import base64
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import playhead
from playhead.conversation import Media, Text, ToolCall, ToolResult
from playhead.formats.entries import Unreadable
from playhead.formats.fields import read_microseconds

from support.shared import SHARED, needs

TRACE = "ab" * 16
START = 1_773_480_600
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4.1"}
COUNTS = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"city": "Oslo"}'}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,YWJj"}}


def said(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": it} if isinstance(it, str) else it for it in parts]}


def content(question="Tide?", answer="High."):
    return {
        "gen_ai.input.messages": [said("user", question)],
        "gen_ai.output.messages": [said("assistant", answer)],
    }


def pairs(attributes):
    def value(it):
        if isinstance(it, int):
            return {"intValue": str(it)}
        return {"stringValue": it if isinstance(it, str) else json.dumps(it)}

    return [{"key": key, "value": value(it)} for key, it in attributes.items()]


def span(number, attributes, parent=0, **fields):
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": f"{START + number}000000000",
        "endTimeUnixNano": f"{START + number}250000000",
        "attributes": pairs(attributes),
    } | fields


def otlp(*spans):
    resource = {"attributes": pairs({"service.version": "1.4"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def observation(number, **fields):
    start = f"2026-03-14T09:30:{number:02}Z"
    return {"id": f"{number:016x}", "traceId": TRACE, "type": "GENERATION", "startTime": start, "model": "m"} | fields


def bring(*lines):
    Path("trace.json").write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
    return playhead.import_records("trace.json")


def calls():
    """Each record with its conversation, the oldest first."""
    with playhead.open_store() as store:
        records = sorted([store.get(it.id) for it in store.find()], key=lambda record: record.created_at)
        return [(record, store.reading(record.id).conversation) for record in records]


def counts(record):
    usage = record.usage
    return usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.reasoning_tokens


def test_every_convention_gives_the_same_call():
    current = {
        "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
        "gen_ai.input.messages": [
            said("user", "Tide?", {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "YWJj"}),
            said("assistant", {"type": "tool_call", "id": "c1", "name": "tide", "arguments": {"city": "Oslo"}}),
            said("tool", {"type": "tool_call_response", "id": "c1", "response": "high"}),
        ],
        "gen_ai.output.messages": [said("assistant", '{"a":  1}')],
        "gen_ai.tool.definitions": [{"type": "function", "name": "tide", "parameters": SCHEMA}],
    }
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Tide?"}, IMAGE]},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "high"},
    ]
    tools = {"llm.request.functions.0.name": "tide", "llm.request.functions.0.parameters": SCHEMA}
    flat = {f"gen_ai.prompt.{n}.{key}": value for n, it in enumerate(history) for key, value in it.items()}
    flat |= {"gen_ai.completion.0.content": '{"a":  1}'}
    events = [{"name": f"gen_ai.{it['role']}.message", "attributes": pairs(it)} for it in history]
    events.append({"name": "gen_ai.choice", "attributes": pairs({"message": {"content": '{"a":  1}'}})})
    listed = {
        "0.message.role": "system",
        "0.message.content": "Be brief.",
        "1.message.role": "user",
        "1.message.contents.0.message_content.text": "Tide?",
        "1.message.contents.1.message_content.type": "image",
        "1.message.contents.1.message_content.image.image.url": IMAGE["image_url"]["url"],
        "2.message.role": "assistant",
        "2.message.tool_calls.0.tool_call.id": "c1",
        "2.message.tool_calls.0.tool_call.function.name": "tide",
        "2.message.tool_calls.0.tool_call.function.arguments": {"city": "Oslo"},
        "10.message.role": "tool",
        "10.message.tool_call_id": "c1",
        "10.message.content": "high",
    }
    inference = {f"llm.input_messages.{key}": value for key, value in listed.items()} | {
        "openinference.span.kind": "LLM",
        "llm.system": "openai",
        "llm.invocation_parameters": {"model": "gpt-4.1", "temperature": 0.5, "billing": {}},
        "llm.output_messages.0.message.content": '{"a":  1}',
        "llm.tools.0.tool.json_schema": {"type": "function", "function": {"name": "tide", "parameters": SCHEMA}},
        "llm.token_count.prompt": 100,
        "llm.token_count.completion": 20,
        "llm.token_count.prompt_details.cache_read": 64,
        "llm.token_count.completion_details.reasoning": 8,
    }
    usage = {"gen_ai.usage.cache_read.input_tokens": 64, "gen_ai.usage.reasoning.output_tokens": 8}
    base = CHAT | COUNTS | usage | {"gen_ai.request.temperature": 0.5, "gen_ai.request.top_p": "NaN"}
    bring(
        otlp(span(1, base | current), span(2, base | flat | tools), span(3, base | tools, events=events)),
        otlp(span(4, inference)),
    )

    found = calls()
    assert len(found) == 4
    for record, conversation in found:
        assert [(message.role, message.parts) for message in conversation.messages] == [
            ("system", (Text("Be brief."),)),
            ("user", (Text("Tide?"), Media(kind="image", media_type="image/png", data="YWJj"))),
            ("assistant", (ToolCall(name="tide", arguments={"city": "Oslo"}, id="c1"),)),
            ("tool", (ToolResult(parts=(Text("high"),), call_id="c1"),)),
        ]
        assert [(tool.name, tool.parameters) for tool in conversation.tools] == [("tide", SCHEMA)]
        assert (record.response.text, counts(record)) == ('{"a":  1}', (100, 20, 64, 8))
        assert (record.execution.params, record.timing.latency_ms) == ({"temperature": 0.5}, 250)
        assert record.source.lacks == ("the exact bytes and headers",)


def test_nested_spans_give_the_innermost_with_what_those_around_it_know():
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.request.model": "gpt-4.1", "session.id": "s1"}
    outer = CHAT | content() | {"gen_ai.provider.name": "gemini", "user.id": "ada", "tag.tags": ["beta"]}
    result = bring(
        otlp(span(4, CHAT | COUNTS | {"server.address": "llm.example"}, parent=3)),
        otlp(span(6, CHAT | content("Inside a tool"), parent=5), span(5, {"gen_ai.operation.name": "execute_tool"}, 2)),
        otlp(span(7, CHAT | {"playhead.record.id": "a1"}, parent=4)),
        otlp(span(3, {}, parent=2), span(2, outer, parent=1), span(1, agent)),
    )

    (record, conversation), (_, in_tool) = calls()
    assert (result.imported, result.skipped) == (2, 0)
    assert (conversation.last_question, record.response.text, record.api) == ("Tide?", "High.", "openai-chat")
    assert (record.session, record.user, record.release, record.tags) == ("s1", "ada", "1.4", ("beta",))
    assert (record.trace_id, record.execution.base_url) == (TRACE, "https://llm.example")
    assert in_tool.last_question == "Inside a tool"


def test_a_failed_try_takes_no_answer_and_another_reply_is_another_call():
    failed = {"code": "STATUS_CODE_ERROR", "message": "Error code: 429 - slow down"}
    bring(
        otlp(span(1, CHAT | content() | COUNTS), span(2, CHAT, 1, status=failed), span(3, CHAT, 1)),
        otlp(
            span(4, CHAT | COUNTS | {"gen_ai.response.id": "a"}),
            span(5, CHAT | COUNTS | {"gen_ai.response.id": "b", "gen_ai.usage.output_tokens": 3}, 4),
        ),
    )

    found = [(it.outcome, it.status, it.usage.output_tokens, asked.last_question) for it, asked in calls()]
    assert found == [("error", 429, None, "Tide?"), ("ok", 200, 20, "Tide?"), ("ok", 200, 20, ""), ("ok", 200, 3, "")]


def test_one_span_is_one_record_however_it_comes():
    plain = span(1, CHAT | content())
    ids = {key: base64.b64encode(bytes.fromhex(plain[key])).decode() for key in ("traceId", "spanId")}
    tempo = {"batches": [{"instrumentationLibrarySpans": [{"spans": [plain | {"spanId": "1"}]}]}]}

    results = [bring(it) for it in (otlp(plain), otlp(plain | ids), tempo, {"data": [observation(1)]})]
    assert [(it.imported, it.already_there) for it in results] == [(1, 0), (0, 1), (0, 1), (0, 1)]


def test_what_was_cut_or_left_out_is_listed_and_a_bad_span_costs_no_other():
    cut = {name: json.dumps(value)[:-12] for name, value in content("When is high tide?", "At six o'clock.").items()}
    hidden = {"gen_ai.input.messages": [said("user", "Look", {"type": "blob", "modality": "image"})]}
    embedding = {"openinference.span.kind": "EMBEDDING", "embedding.model_name": "e5"}
    embedding |= {"embedding.embeddings.0.embedding.text": "tide", "llm.token_count.prompt": 2}
    result = bring(
        otlp(span(1, CHAT | cut), span(2, CHAT), span(3, CHAT | hidden), span(4, embedding)),
        otlp(span(5, CHAT, startTimeUnixNano="soon")),
    )

    (short, question), (bare, _), (blind, _), (embedded, text) = calls()
    assert (question.last_question, short.response.text) == ("When is hig", "At six o")
    assert {"the end of the prompt", "the end of the answer"} <= set(short.source.lacks)
    assert {"the prompt", "the answer", "the provider's token counts"} <= set(bare.source.lacks)
    assert "an image or a file" in blind.source.lacks
    assert (embedded.api, text.last_question, embedded.usage.input_tokens) == ("openai-embeddings", "tide", 2)
    assert [(it.line, it.reason) for it in result.skips] == [(2, "its time is not in nanoseconds since 1970")]


def test_a_trace_without_calls_is_mentioned_once():
    result = bring(otlp(*[span(number, {"http.method": "GET"}) for number in range(1, 30)]))
    assert (result.imported, result.skipped, result.faults) == (0, 1, 0)


def test_langfuse_reads_each_providers_shapes():
    arguments = {"city": "Oslo"}
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tide?"}]
    gemini = {"role": "model", "parts": [{"function_call": {"name": "tide", "args": arguments}, "text": None}]}
    item = {"type": "function_call", "call_id": "c1", "name": "tide", "arguments": json.dumps(arguments)}
    shapes = [
        ({"messages": asked}, {"role": "assistant", "content": None, "tool_calls": [CALL]}),
        (json.dumps(json.dumps(asked)), json.dumps({"choices": [{"message": {"tool_calls": [CALL]}}]})),
        ({"system": "Be brief.", "messages": asked[1:]}, [{"type": "tool_use", "name": "tide", "input": arguments}]),
        ({"contents": "Tide?", "config": {"system_instruction": "Be brief."}}, {"candidates": [{"content": gemini}]}),
        (asked[1:], {"object": "response", "instructions": "Be brief.", "output": [item]}),
        ({"instructions": "Be brief.", "input": "Tide?"}, [item]),
        (
            [
                [
                    {"type": "system", "content": "Be brief."},
                    {"lc": 1, "id": ["HumanMessage"], "kwargs": {"content": "Tide?"}},
                ]
            ],
            {"type": "ai", "content": "", "tool_calls": [{"name": "tide", "args": arguments, "id": "c1"}]},
        ),
    ]
    usage = {"input": 36, "input_cached_tokens": 64, "output": 12, "output_reasoning_tokens": 8, "total": 120}
    made = [observation(n, input=a, output=b, usageDetails=usage) for n, (a, b) in enumerate(shapes, 1)]
    bring({"id": TRACE, "sessionId": "s1", "tags": ["beta"], "observations": [*made, observation(9, type="SPAN")]})

    found = calls()
    assert len(found) == len(shapes)
    for record, conversation in found:
        assert (conversation.system, conversation.last_question) == ("Be brief.", "Tide?")
        assert [(call.name, call.arguments) for call in record.response.tool_calls] == [("tide", arguments)]
        assert (counts(record), record.session, record.tags) == ((100, 20, 64, 8), "s1", ("beta",))


def test_langfuse_lines_keep_plain_text_and_errors():
    bring(
        observation(1, input='"Tide?"', output='{"type":  "high"}', traceId="my trace"),
        observation(2, input="42", level="ERROR", statusMessage="timed out", promptName="tides", promptVersion=3),
    )

    (plain, question), (failed, number) = calls()
    assert (question.last_question, plain.response.text, plain.trace_id) == ("Tide?", '{"type":  "high"}', None)
    assert (number.last_question, failed.outcome, failed.error_message) == ("42", "error", "timed out")
    assert (failed.prompt.name, failed.prompt.version) == ("tides", "3")


@pytest.mark.slow
def test_any_input_and_output_give_a_record():
    keys = ["role", "type", "content", "parts", "messages", "tool_calls", "choices", "generations", "message", "text"]
    words = ["user", "assistant", "tool", "text", "image", "tool_call", "tool_use", "function_call", "", "\ud800"]
    values = st.recursive(
        st.none() | st.integers() | st.sampled_from(words),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys), inner, max_size=4),
    )

    @settings(max_examples=25)
    @given(st.lists(st.tuples(values, values), min_size=5, max_size=5))
    def check(shapes):
        result = bring(*[observation(n, input=a, output=b) for n, (a, b) in enumerate(shapes, 1)])
        assert (result.imported + result.already_there, result.skips) == (5, ())

    check()


def test_real_traces_give_their_text_tool_calls_and_usage():
    files = needs(sorted((SHARED / "traffic" / "traces").glob("*.json")), "../shared/traffic")
    result = playhead.import_records(*files)

    records = [record for record, _ in calls()]
    assert (result.imported, result.skipped) == (5, 0)
    assert [counts(it)[:2] for it in records] == [(55, 15), (85, 29), (40, 159), (2256, 13), (2392, 116)]
    assert [len(it.response.tool_calls) for it in records] == [1, 0, 0, 1, 0]
    assert [bool(it.response.text) for it in records] == [False, True, True, False, True]
    assert [it.execution.provider for it in records] == ["openai", "openai", "gemini", "openai", "openai"]


@pytest.mark.parametrize(
    "value",
    ["2026-03-14T09:30:00Z", "2026/3/14 9:30 utc", "2026-03-14 10:30:00 +0100", "Sat, 14 Mar 2026 09:30:00 GMT", START],
)
def test_times_are_read_in_their_usual_spellings(value):
    assert read_microseconds(value) == START * 10**6


@pytest.mark.parametrize("value", ["03/04/2026", "soon", START * 1000, True])
def test_a_doubtful_time_is_refused_with_advice(value):
    with pytest.raises(Unreadable, match="write it like"):
        read_microseconds(value)


def test_the_ai_sdks_schema_comes_from_the_span_around_the_call(project):
    inner = CHAT | content() | {"ai.operationId": "ai.generateObject.doGenerate"}
    outer = {"ai.operationId": "ai.generateObject", "ai.schema": SCHEMA, "ai.schema.name": "place"}
    bring(otlp(span(1, outer), span(2, inner, parent=1), span(3, inner)))
    (_, conversation), (alone, _) = calls()
    assert conversation.params["response_format"]["json_schema"] == {"name": "place", "schema": SCHEMA}
    assert "the answer's schema" in alone.source.lacks


def test_a_result_whose_role_is_its_tools_name_is_a_result(project):
    asked = [{"role": "user", "content": "Tide?"}, {"role": "assistant", "tool_calls": [CALL]}]
    result = {"role": "tide", "content": "High.", "additional_kwargs": {"tool_call_id": "c1"}}
    bring(observation(1, input=[*asked, result], output="High."))
    [(_, conversation)] = calls()
    assert conversation.messages[-1].parts == (ToolResult(parts=(Text("High."),), call_id="c1"),)


def test_anthropics_own_attributes_give_the_stop_reason_and_the_price_of_an_hours_cache(project):
    attributes = {"gen_ai.provider.name": "anthropic", "gen_ai.request.model": "claude-haiku-4-5"}
    attributes |= {"gen_ai.usage.input_tokens": 1100, "gen_ai.usage.cache_write.input_tokens": 1000}
    attributes |= {"anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 1000}
    bring(otlp(span(1, CHAT | COUNTS | content() | attributes | {"anthropic.message.stop_reason": "max_tokens"})))
    [(record, _)] = calls()
    assert (record.response.finish_reason, str(record.cost.usd)) == ("max_tokens", "0.0022")


@pytest.mark.parametrize("order", [1, -1])
def test_messages_that_were_sent_as_logs_join_their_span(project, order):
    def log(number, name, body):
        ids = {"traceId": TRACE, "spanId": f"{number:016x}"}
        return ids | {"eventName": f"gen_ai.{name}", "body": {"kvlistValue": {"values": pairs(body)}}}

    records = [log(1, "user.message", {"content": "Tide?"}), log(1, "choice", {"message": {"content": "High."}})]
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [*records, log(2, "user.message", {"content": "?"})]}]}]}
    result = bring(*[logs, otlp(span(1, CHAT | COUNTS))][::order])
    [(record, conversation)] = calls()
    assert (conversation.last_question, record.response.text) == ("Tide?", "High.")
    assert "no span near them" in str(result)

"""One entry in each format that can be imported. @N@ stands for 24 hex digits that make it a call of its own."""

import json

from fuzz.traffic import (
    ANTHROPIC,
    ANTHROPIC_REPLY,
    CALL,
    CHAT,
    CHAT_MESSAGES,
    CHAT_REPLY,
    GEMINI,
    GEMINI_REPLY,
    SCHEMA,
    TOOL,
)

START = 1_773_480_600
WHEN = "2026-03-14T09:30:00.250Z"
URL = "https://api.openai.com/v1/chat/completions"
ASKED, SAID = json.dumps(CHAT | {"user": "@N@"}), json.dumps(CHAT_REPLY | {"id": "@N@"})
HEADERS = {"Content-Type": "application/json", "Content-Encoding": "gzip", "Date": "Sat, 14 Mar 2026 09:30:00 GMT"}
HEADERS |= {"Authorization": "Bearer 0123456789", "X-Playhead-Tags": "a,b", "Retry-After": "2"}


def _pairs(attributes):
    def value(it):
        kind = "intValue" if isinstance(it, int) else "doubleValue" if isinstance(it, float) else "stringValue"
        return {kind: it if isinstance(it, str | float) else json.dumps(it)}

    return [{"key": key, "value": value(it)} for key, it in attributes.items()]


def span(attributes, **more):
    times = {"startTimeUnixNano": f"{START}000000000", "endTimeUnixNano": f"{START}250000000"}
    ids = {"traceId": "@N@00000000", "spanId": "ab" * 8, "parentSpanId": "cd" * 8}
    return ids | times | {"name": "chat", "status": {"code": 1}, "attributes": _pairs(attributes)} | more


_NAMED = [{"name": name, "value": value} for name, value in HEADERS.items()]
_HAR = {
    "startedDateTime": WHEN,
    "time": 812.5,
    "timings": {"blocked": -1, "send": 1, "wait": 700, "receive": 100},
    "request": {"method": "POST", "url": URL, "headers": _NAMED, "postData": {"text": ASKED}},
    "response": {"status": 200, "headers": _NAMED, "content": {"text": SAID, "size": 9, "encoding": ""}},
}
_LISTED = {name: [value] for name, value in HEADERS.items()}
_CASSETTE = {
    "recorded_at": WHEN,
    "request": {"method": "POST", "uri": URL, "headers": _LISTED, "body": ASKED},
    "response": {"status": {"code": 200}, "headers": _LISTED, "body": {"string": SAID, "encoding": "utf-8"}},
}
_POSTED = {"url": URL, "request": ASKED, "response": CHAT_REPLY | {"id": "@N@"}, "status": 200, "headers": HEADERS}
_POSTED |= {"started_at": START, "latency_ms": 412, "labels": {"user": "ann", "tags": ["a"], "session": "s"}}

_PARTS = [{"type": "text", "content": "@N@"}, {"type": "blob", "mime_type": "image/png", "content": "YWJj"}]
_GEN_AI = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4.1"}
_GEN_AI |= {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20, "gen_ai.request.temperature": 0.5}
_GEN_AI |= {"gen_ai.response.id": "@N@", "server.address": "llm.example", "server.port": 443, "tag.tags": ["a"]}
_MESSAGES = {
    "gen_ai.input.messages": [{"role": "user", "parts": _PARTS}],
    "gen_ai.output.messages": [
        {"role": "assistant", "parts": [{"type": "tool_call", "name": "tide", "arguments": {}}]}
    ],
    "gen_ai.tool.definitions": [TOOL],
}
_FLAT = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "@N@", "gen_ai.completion.0.tool_calls": [CALL]}
_EVENTS = [{"name": "gen_ai.choice", "attributes": _pairs({"message": {"content": "High."}})}]
_INFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.invocation_parameters": {"model": "gpt-4.1", "temperature": 0.5},
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.text": "@N@",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "tide",
    "llm.tools.0.tool.json_schema": {"type": "function", "function": TOOL},
    "llm.token_count.prompt": 100,
    "llm.cost.total": 0.01,
    "input.value": CHAT | {"user": "@N@"},
    "output.value": CHAT_REPLY | {"id": "@N@"},
}
_AI_SDK = {"ai.operationId": "ai.generateText.doGenerate", "ai.model.id": "gpt-4.1", "ai.model.provider": "openai.chat"}
_AI_SDK |= {"ai.prompt.messages": CHAT_MESSAGES, "ai.prompt.tools": [TOOL], "ai.prompt.toolChoice": {"type": "auto"}}
_AI_SDK |= {"ai.response.id": "@N@", "ai.response.text": "High.", "ai.usage.promptTokens": 9, "ai.schema": SCHEMA}
_AI_SDK |= {"ai.response.toolCalls": [{"toolCallId": "c1", "toolName": "tide", "args": "{}"}], "ai.values": ["a"]}
_AGENT_KIT = {
    "gcp.vertex.agent.llm_request": GEMINI,
    "gcp.vertex.agent.llm_response": GEMINI_REPLY["candidates"][0],
    "anthropic.usage.compaction.input_tokens": 3,
    "model_request_parameters": {"output_mode": "native", "output_object": {"json_schema": SCHEMA}},
}
_TOOL_RUN = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "tide", "gen_ai.tool.call.id": "c1"}
_TOOL_RUN |= {"gen_ai.tool.call.arguments": {"city": "Oslo"}, "gen_ai.tool.call.result": "high", "error.type": "500"}
_RETRIEVAL = {"openinference.span.kind": "RETRIEVER", "input.value": "tide", "retrieval.documents.0.document.id": "d"}


def _log(name, body):
    fields = {"traceId": "@N@00000000", "spanId": "ab" * 8, "eventName": name, "attributes": _pairs({"a": 1})}
    return fields | {"body": {"kvlistValue": {"values": _pairs(body)}}}


_TRACE = [
    span(_GEN_AI),
    span(_GEN_AI | {"session.id": "s"}, spanId="cd" * 8, parentSpanId="ef" * 8),
    span(_TOOL_RUN, spanId="01" * 8, status={"code": 2, "message": "Down"}),
    span(_RETRIEVAL, spanId="02" * 8),
]
_LOGS = [
    _log("gen_ai.user.message", {"content": [{"type": "text", "text": "@N@"}]}),
    _log("gen_ai.choice", {"index": 0, "message": {"content": "High.", "tool_calls": [CALL]}}),
]
_RESOURCE = {"attributes": _pairs({"service.version": "1"})}
LOGGED_TRACE = {
    "resourceLogs": [{"scopeLogs": [{"logRecords": _LOGS}]}],
    "resourceSpans": [{"resource": _RESOURCE, "scopeSpans": [{"spans": _TRACE}]}],
}


def _observation(asked, said):
    fields = {"id": "@N@", "traceId": "@N@", "type": "GENERATION", "startTime": WHEN, "endTime": WHEN, "model": "@N@"}
    fields |= {"usageDetails": {"input": 36, "output": 12}, "costDetails": {"total": 0.01}, "level": "DEFAULT"}
    fields |= {"promptName": "p", "promptVersion": 2, "modelParameters": {"top_p": 1}, "completionStartTime": WHEN}
    return fields | {"input": asked, "output": said, "userId": "ann", "tags": ["a"]}


_MAESTER = {
    "created_at": WHEN,
    "request": {"request_id": "@N@", "prompt_name": "p", "prompt_version": "v3", "prompt_hash": "ab" * 32}
    | {"rendered_prompt": "@N@", "variables": {"city": "Oslo"}, "provider": "openai", "max_tokens": 90}
    | {"requested_model": "gpt-4.1", "resolved_model": "gpt-4.1-mini"},
    "response": {
        "content": "Two days.",
        "trace_id": "t",
        "cost": {"model": "gpt-4.1-mini", "input_tokens": 30, "output_tokens": 5, "total_cost_usd": "0.00002"},
        "evaluation": {"reliability_score": 0.5, "metrics": [{"name": "short", "score": 1.0, "passed": True}]},
    },
}
_GHOSTPILOT = [
    {"t": START, "role": "screenshot", "path": "screenshots\\1.jpg"},
    {"t": START, "role": "user", "content": "@N@", "q_type": "technical", "kind": "text"},
    {"t": START + 1, "role": "assistant", "content": "High.", "model": "gpt-4o-mini"}
    | {"tokens_in": 100, "tokens_out": 20, "cost_usd": 0.00003},
]


def entry(rng, sample):
    return json.loads(json.dumps(sample).replace("@N@", rng.randbytes(12).hex()))


def lines(entries):
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)


def rows(entries):
    return lines(row for entry in entries for row in (entry if isinstance(entry, list) else [entry]))


def har(entries):
    return json.dumps({"log": {"version": "1.2", "creator": {"name": "WebInspector"}, "entries": entries}}, indent=1)


def cassette(entries):
    return json.dumps({"interactions": entries, "version": 1})


def otlp(spans):
    return json.dumps({"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": [{"spans": spans}]}]})


def page(entries):
    return json.dumps({"data": entries})


FORMATS = {
    "har": (har, [_HAR]),
    "vcrpy": (cassette, [_CASSETTE]),
    "posted": (lines, [_POSTED]),
    "otlp": (otlp, [span(_GEN_AI | _MESSAGES), span(_GEN_AI | _FLAT, events=_EVENTS), span(_INFERENCE)]),
    "otlp-frameworks": (otlp, [span(_AI_SDK), span(_GEN_AI | _AGENT_KIT)]),
    "otlp-logs": (lines, [LOGGED_TRACE]),
    "langfuse": (
        page,
        [
            _observation(CHAT_MESSAGES, CHAT_MESSAGES[2]),
            _observation(ANTHROPIC, ANTHROPIC_REPLY | {"id": "@N@"}),
            _observation(json.dumps(GEMINI), GEMINI_REPLY | {"responseId": "@N@"}),
        ],
    ),
    "maester": (lines, [_MAESTER]),
    "ghostpilot": (rows, [_GHOSTPILOT]),
}
"""How to write a file of entries, and the entries to start from."""

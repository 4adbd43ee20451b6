"""One call in each API that uses tools, images and reasoning, whole and streamed."""

import json

from playhead.wire.frames import write_chunk_frame, write_event_frame

from fuzz.mutation import body, damaged, mutated
from support import replies
from support.spooling import exchange

SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "pattern": "^O"}}, "required": ["city"]}
TOOL = {"name": "tide", "description": "The tide", "parameters": SCHEMA}
ARGUMENTS = {"city": "Oslo"}
FUNCTION = {"name": "tide", "arguments": json.dumps(ARGUMENTS)}
CALL = {"id": "c1", "type": "function", "function": FUNCTION}
PICTURE = "data:image/png;base64,YWJj"

CHAT_MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "text", "text": "Tide?"}, {"type": "image_url", "image_url": {"url": PICTURE}}],
    },
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "high"},
]
CHAT = {"model": "gpt-4o-mini", "messages": CHAT_MESSAGES, "tools": [{"type": "function", "function": TOOL}]}
CHAT |= {"temperature": 0.5, "max_tokens": 90, "n": 1, "user": "ann", "stop": ["."], "tool_choice": "auto"}
CHAT |= {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}}
CHAT_REPLY = replies.chat_reply("High.", model="gpt-4o-mini", tools=[("tide", ARGUMENTS)])
CHAT_REPLY["usage"] |= {"prompt_tokens_details": {"cached_tokens": 4}, "cost": 0.01}

_ITEM = {"type": "function_call", "call_id": "c1", **FUNCTION}
_THOUGHT = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}], "encrypted_content": "YQ=="}
_INPUT = [
    {
        "role": "user",
        "content": [{"type": "input_text", "text": "Tide?"}, {"type": "input_image", "image_url": PICTURE}],
    },
    *[_THOUGHT, _ITEM, {"type": "function_call_output", "call_id": "c1", "output": "high"}],
]
_MCP = {
    "type": "mcp",
    "server_url": "http://127.0.0.1:9/?key=abcdefghijk",
    "headers": {"Authorization": "Bearer abcdefgh"},
}
RESPONSES = {
    "model": "gpt-5",
    "instructions": "Be brief.",
    "input": _INPUT,
    "tools": [{"type": "function", **TOOL}, _MCP],
}
RESPONSES_REPLY = replies.responses_reply("High.", model="gpt-5")
RESPONSES_REPLY["output"] += [_THOUGHT, _ITEM]

_USE = {"type": "tool_use", "id": "c1", "name": "tide", "input": ARGUMENTS}
_THINKING = {"type": "thinking", "thinking": "Hm", "signature": "YQ=="}
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "YWJj"}}
_TURNS = [
    {"role": "user", "content": [{"type": "text", "text": "Tide?"}, _IMAGE]},
    {"role": "assistant", "content": [_THINKING, _USE]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [_IMAGE]}]},
]
ANTHROPIC = {"model": "claude-sonnet-4-5", "system": "Be brief.", "max_tokens": 90, "messages": _TURNS}
ANTHROPIC["tools"] = [{"name": "tide", "input_schema": SCHEMA}]
ANTHROPIC_REPLY = replies.anthropic_reply("High.", model="claude-sonnet-4-5")
ANTHROPIC_REPLY["content"] += [_THINKING, _USE]
ANTHROPIC_REPLY["usage"] |= {"cache_read_input_tokens": 4, "cache_creation": {"ephemeral_1h_input_tokens": 2}}

_PART = {"functionCall": {"name": "tide", "args": ARGUMENTS}, "thoughtSignature": "YQ=="}
_CONTENTS = [
    {"role": "user", "parts": [{"text": "Tide?"}, {"inlineData": {"mimeType": "image/png", "data": "YWJj"}}]},
    {"role": "model", "parts": [_PART]},
    {"role": "user", "parts": [{"functionResponse": {"name": "tide", "response": {"is": "high"}}}]},
]
GEMINI = {"contents": _CONTENTS, "tools": [{"functionDeclarations": [TOOL]}], "generationConfig": {"topK": 3}}
GEMINI_REPLY = replies.gemini_reply("High.", model="gemini-2.5-flash")
GEMINI_REPLY["candidates"][0]["content"]["parts"] += [_PART, {"text": "Hm", "thought": True}]

FAILURE = {"error": {"type": "overloaded_error", "code": 429, "message": "Busy", "details": [{"retryDelay": "2s"}]}}


def _events(stream, *more):
    """The events of a stream, with `more` before its end."""
    events = [json.loads(chunk.partition(b"data: ")[2]) for chunk in stream if chunk != replies.DONE]
    return [*events[:-1], *more, events[-1]]


_CHAT_EVENTS = _events(
    replies.chat_stream("Hi", "gh."),
    {"choices": [{"index": 0, "delta": {"reasoning_content": "Hm", "tool_calls": [CALL | {"index": 0}]}}]},
    {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, "function": {"arguments": " "}}]}}]},
)
_RESPONSES_EVENTS = _events(
    replies.responses_stream("Hi", "gh."),
    {"type": "response.output_item.added", "output_index": 1, "item": _ITEM},
    {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": " "},
    {"type": "response.reasoning_summary_text.delta", "output_index": 2, "summary_index": 0, "delta": "Hm"},
)
_ANTHROPIC_EVENTS = _events(
    replies.anthropic_stream("Hi", "gh."),
    {"type": "content_block_start", "index": 1, "content_block": _USE},
    {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": "{}"}},
    {"type": "content_block_delta", "index": 2, "delta": {"type": "thinking_delta", "thinking": "Hm"}},
)
_EMBEDDING = {"model": "text-embedding-3-small", "input": ["tide", [1, 2]]}

_TOOL_USE = {"toolUse": {"toolUseId": "c1", "name": "tide", "input": ARGUMENTS}}
_REASONING = {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "YQ=="}}}
_DOCUMENT = {"document": {"format": "txt", "name": "t", "source": {"content": [{"text": "Tide"}]}}}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
CONVERSE = {
    "system": [{"guardContent": {"text": {"text": "Be brief."}}}, _CACHE_POINT],
    "messages": [
        {"role": "user", "content": [{"text": "Tide?"}, {"image": {"format": "png", "source": {"bytes": "YWJj"}}}]},
        {"role": "assistant", "content": [_REASONING, _TOOL_USE]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"json": {"a": 1}}, _DOCUMENT]}}]},
    ],
    "toolConfig": {
        "tools": [{"toolSpec": {"name": "tide", "inputSchema": {"json": SCHEMA}}}],
        "toolChoice": {"any": {}},
    },
    "inferenceConfig": {"maxTokens": 90},
    "additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 1024}},
}
_COUNTS = {"usage": {"inputTokens": 9, "outputTokens": 2, "cacheDetails": [{"ttl": "1h", "inputTokens": 2}]}}
CONVERSE_REPLY = {"output": {"message": {"content": [{"text": "High."}, _REASONING, _TOOL_USE]}}} | _COUNTS
_DELTAS = [{"text": "High."}, {"reasoningContent": {"text": "Hm"}}, {"toolUse": {"input": "{}"}}, {"toolResult": [{}]}]
_CONVERSE_EVENTS = [
    {"contentBlockStart": {"contentBlockIndex": 2, "start": _TOOL_USE}},
    *[{"contentBlockDelta": {"contentBlockIndex": index, "delta": each}} for index, each in enumerate(_DELTAS)],
    {"messageStop": {"stopReason": "tool_use"}},
    {"metadata": _COUNTS},
]
_BEDROCK_MODEL = "/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0"

_STEPS = [
    {"type": "thought", "signature": "c2ln", "summary": [{"type": "text", "text": "Hm"}]},
    {"type": "google_search_call", "id": "s", "arguments": {"queries": ["tide"]}},
    {"type": "model_output", "content": [{"type": "text", "text": "High."}]},
    {"type": "function_call", "id": "c", "name": "tide", "arguments": {"port": "Hull"}},
]
INTERACTION = {
    "model": "gemini-2.5-flash",
    "system_instruction": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "text", "text": "Tide?"}, {"type": "image", "uri": "https://a.test/b"}]},
        *[_STEPS[0], *_STEPS[2:]],
        {"type": "function_result", "call_id": "c", "result": [{"type": "text", "text": "High"}]},
    ],
    "tools": [{"type": "function", "name": "tide", "parameters": {"type": "object"}}],
    "generation_config": {"thinking_level": "low", "tool_choice": {"allowed_tools": {"tools": ["tide"]}}},
    "response_format": {"type": "text", "mime_type": "application/json", "schema": {"type": "object"}},
}
_ENDING = {"id": "i", "status": "completed", "usage": {"total_input_tokens": 9, "grounding_tool_count": [{"count": 1}]}}
_STEP_DELTAS = [{"type": "thought_summary", "content": {}}, _STEPS[1], {"type": "text"}, {"type": "arguments_delta"}]
_INTERACTION_EVENTS = [
    *[{"event_type": "step.start", "index": index, "step": each} for index, each in enumerate(_STEPS)],
    *[{"event_type": "step.delta", "index": index, "delta": each} for index, each in enumerate(_STEP_DELTAS)],
    {"event_type": "interaction.completed", "interaction": _ENDING},
]

_VERTEX_MODEL = "/v1/projects/p/locations/global/publishers/anthropic/models/claude-sonnet-4-5@20250929"
_FRAGMENT = {"name": "tide", "partialArgs": [{"jsonPath": "$.cities[0]", "stringValue": "Oslo"}]}
_STREAMED_CALL = {"candidates": [{"content": {"role": "model", "parts": [{"functionCall": _FRAGMENT}]}}]}

CALLS = {
    "gemini-interactions": ("/v1beta/interactions", INTERACTION, _ENDING | {"steps": _STEPS}, _INTERACTION_EVENTS),
    "bedrock-converse": (f"{_BEDROCK_MODEL}/converse", CONVERSE, CONVERSE_REPLY, _CONVERSE_EVENTS),
    "bedrock-invoke": (f"{_BEDROCK_MODEL}/invoke", ANTHROPIC, ANTHROPIC_REPLY, _ANTHROPIC_EVENTS),
    "openai-chat": ("/chat/completions", CHAT, CHAT_REPLY, _CHAT_EVENTS),
    "openai-responses": ("/responses", RESPONSES, RESPONSES_REPLY, _RESPONSES_EVENTS),
    "openai-embeddings": ("/embeddings", _EMBEDDING, replies.embeddings_reply([0.5], "AAAAPw=="), [FAILURE]),
    "anthropic-messages": ("/v1/messages", ANTHROPIC, ANTHROPIC_REPLY, _ANTHROPIC_EVENTS),
    "vertex-anthropic": (f"{_VERTEX_MODEL}:rawPredict", ANTHROPIC, ANTHROPIC_REPLY, _ANTHROPIC_EVENTS),
    "gemini": (
        "/v1beta/models/gemini-2.5-flash:generateContent",
        *[GEMINI, GEMINI_REPLY, _events(replies.gemini_stream("Hi", "gh."), GEMINI_REPLY, _STREAMED_CALL)],
    ),
}


def odd_exchange(rng):
    """A call in any API, with something wrong in its request and in its reply."""
    api = rng.choice(list(CALLS))
    path, request, reply, events = CALLS[api]
    status, response = rng.choice(
        [(200, body(rng, reply)), (200, _stream(rng, events, api)), (429, body(rng, FAILURE))]
    )
    fields = {"api": api, "provider": api.partition("-")[0], "path": path, "status": status}
    return exchange(body(rng, request), response, id=rng.randbytes(12).hex(), **fields)


def _write_frames(api, event):
    if api == "bedrock-invoke" or not isinstance(event, dict):
        return write_chunk_frame(event)
    return b"".join(write_event_frame(name[:99].encode(errors="replace").decode(), it) for name, it in event.items())


def _stream(rng, events, api):
    events = mutated(rng, events[: rng.choice([None, None, -1])] + rng.choice([[], [], [FAILURE]]))
    if not isinstance(events, list) or rng.random() < 0.1:
        return json.dumps(events).encode()
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    if api.startswith("bedrock"):
        stream = b"".join(_write_frames(api, event) for event in events)
    return damaged(rng, stream) if rng.random() < 0.2 else stream

"""Requests: which API they speak, their neutral form, changing them, and their hazards."""

import copy

import pytest

from playhead.conversation import Media, Message, Reasoning, Text, Tool, ToolCall, ToolResult
from playhead.wire import APIS, api_for

from support.replies import question

CHAT, RESPONSES, _, ANTHROPIC, GEMINI, *_ = APIS.values()
GEMINI_PATH = "/v1beta/models/m:generateContent"
AZURE_PATH = "/openai/deployments/m/chat/completions?api-version=1"
IMAGE, SCHEMA = "data:image/png;base64,AAAA", {"type": "object"}
CALL = {"name": "f", "arguments": '{"n": 1}'}

TOOL_TURN = {
    CHAT: {
        "messages": [
            {"role": "developer", "content": "Be brief"},
            {"role": "user", "content": ["What?", {"type": "image_url", "image_url": {"url": IMAGE}}]},
            {
                "role": "assistant",
                "reasoning_details": [{"text": "Hmm", "signature": "sig"}],
                "tool_calls": [{"id": "c", "type": "function", "function": CALL}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "{}"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        "temperature": 0,
    },
    RESPONSES: {
        "instructions": "Be brief",
        "input": [
            {
                "role": "user",
                "content": [{"type": "input_text", "text": "What?"}, {"type": "input_image", "image_url": IMAGE}],
            },
            {"type": "reasoning", "summary": [{"text": "Hmm"}], "encrypted_content": "sig"},
            {"type": "function_call", "call_id": "c", **CALL},
            {"type": "function_call_output", "call_id": "c", "output": "{}"},
        ],
        "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
        "temperature": 0,
    },
    ANTHROPIC: {
        "system": [{"type": "text", "text": "Be brief"}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "What?"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hmm", "signature": "sig"},
                    {"type": "tool_use", "id": "c", "name": "f", "input": {"n": 1}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "{}"}]},
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "temperature": 0,
    },
    GEMINI: {
        "system_instruction": {"parts": [{"text": "Be brief"}]},
        "contents": [
            {"parts": [{"text": "What?"}, {"inline_data": {"mime_type": "image/png", "data": "AAAA"}}]},
            {
                "role": "model",
                "parts": [
                    {"text": "Hmm", "thought": True, "thought_signature": "sig"},
                    {"functionCall": {"id": "c", "name": "f", "args": {"n": 1}}},
                ],
            },
            {"role": "user", "parts": [{"function_response": {"id": "c", "response": {}}}]},
        ],
        "tools": [{"function_declarations": [{"name": "f", "parameters": SCHEMA}]}],
        "generation_config": {"temperature": 0},
    },
}


@pytest.mark.parametrize("api", TOOL_TURN, ids=lambda api: api.name)
def test_the_same_conversation_reads_the_same_in_every_api(api):
    conversation = api.read_request(GEMINI_PATH, TOOL_TURN[api] | {"model": "m"})
    assert conversation.messages == (
        Message("system", (Text("Be brief"),)),
        Message("user", (Text("What?"), Media(kind="image", media_type="image/png", data="AAAA"))),
        Message("assistant", (Reasoning("Hmm", "sig"), ToolCall(name="f", arguments={"n": 1}, id="c"))),
        Message("tool", (ToolResult(parts=(Text("{}"),), call_id="c"),)),
    )
    assert conversation.tools == (Tool(name="f", parameters=SCHEMA),)
    assert (conversation.model, conversation.params) == ("m", {"temperature": 0})
    assert api.hazards(TOOL_TURN[api]) == []


def test_the_prompt_hash_covers_the_messages_and_nothing_else(gateway):
    def hash_of(body):
        return gateway.record(gateway.call(body).id)["prompt"]["hash"]

    plain = hash_of(question("Hi", system="A"))
    assert plain == hash_of(question([{"type": "text", "text": "Hi"}], system="A", model="other", temperature=1))
    assert plain not in (hash_of(question("Hi", system="B")), hash_of(question("Ho", system="A")))


@pytest.mark.parametrize("field", [{"user": "u"}, {"safety_identifier": "u"}, {"metadata": {"user_id": "u"}}])
def test_the_bodys_user_is_read_and_is_no_parameter(field):
    conversation = CHAT.read_request("", question(**field))
    assert (conversation.user, conversation.params) == ("u", {})


@pytest.mark.parametrize(
    ("path", "api"),
    [
        (AZURE_PATH, CHAT),
        ("/v1/responses/", RESPONSES),
        ("/v1/messages?beta=true", ANTHROPIC),
        ("/v1/projects/p/locations/l/publishers/google/models/m%3AstreamGenerateContent?alt=sse", GEMINI),
        ("/v1/responses/resp_1", None),
        ("/v1/messages/count_tokens", None),
        ("/v1/threads/t/messages", None),
        ("/v1beta/models/m:countTokens", None),
        ("/v1/models?next=/responses", None),
    ],
)
def test_the_end_of_a_path_tells_its_api(path, api):
    assert api_for(path) is api


@pytest.mark.parametrize(("api", "path"), [(GEMINI, GEMINI_PATH), (CHAT, AZURE_PATH)])
def test_a_model_in_the_path_is_read_and_changed_there(api, path):
    assert api.model_of(path, {}) == "m"
    assert api.with_model(path, {}, "new") == (path.replace("/m:", "/new:").replace("/m/", "/new/"), {})


@pytest.mark.parametrize(
    ("api", "body", "name", "value", "expected"),
    [
        (CHAT, {}, "temperature", 0, {"temperature": 0}),
        (CHAT, {"max_completion_tokens": 1}, "max_tokens", 9, {"max_completion_tokens": 9}),
        (CHAT, {"seed": 1}, "seed", None, {}),
        (CHAT, {}, "a.b", None, {}),
        (CHAT, {"messages": [{"content": "a"}]}, "messages.0.content", "b", {"messages": [{"content": "b"}]}),
        (RESPONSES, {}, "max_tokens", 9, {"max_output_tokens": 9}),
        (RESPONSES, {"text": {"a": 1}}, "text.b", 2, {"text": {"a": 1, "b": 2}}),
        (ANTHROPIC, {}, "stop", "x", {"stop_sequences": ["x"]}),
        (GEMINI, {}, "max_tokens", 9, {"generationConfig": {"maxOutputTokens": 9}}),
        (GEMINI, {"generation_config": {"top_p": 1}}, "topP", 0, {"generation_config": {"top_p": 0}}),
        (GEMINI, {}, "cached_content", "c", {"cachedContent": "c"}),
    ],
)
def test_a_parameter_is_set_where_the_api_keeps_it(api, body, name, value, expected):
    before = copy.deepcopy(body)
    assert api.with_param(body, name, value) == expected
    assert body == before


@pytest.mark.parametrize(
    ("api", "body", "side_effects"),
    [
        (RESPONSES, {"conversation": "conv_1"}, [True]),
        (RESPONSES, {"tools": [{"type": "mcp"}, {"type": "code_interpreter"}]}, [True, True]),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, [True]),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, [True]),
        (RESPONSES, {"tools": [{"type": "shell"}, {"type": "function", "name": "mcp"}, {"type": "tool_search"}]}, []),
        (RESPONSES, {"previous_response_id": "r", "tools": [{"type": "web_search"}]}, [False, False]),
        (ANTHROPIC, {"mcp_servers": [{"name": "s"}]}, [True]),
        (ANTHROPIC, {"tools": [{"type": "code_execution_20260120"}, {"type": "bash_20250124"}]}, [True]),
        (GEMINI, {"tools": [{"mcp_servers": [{}]}, {"codeExecution": {}}, {"googleSearch": {}}]}, [True, True, False]),
        (CHAT, question([{"type": "file", "file": {"file_id": "file_1"}}]), [False]),
    ],
)
def test_hazards_tell_side_effects_from_mere_differences(api, body, side_effects):
    assert [hazard.side_effect for hazard in api.hazards(body)] == side_effects

"""An agent's request in every API, and the faults for which a provider would refuse an edited one."""

import json
from collections import Counter
from itertools import pairwise

import pytest

from playhead.conversation import Reasoning, Text, ToolCall, ToolResult
from playhead.wire import APIS
from playhead.wire.editing import locate_request
from playhead.wire.translate.requests import translate_request

RESULT = '{\n  "price": 1.10,\n  "id": 123456789012345678901234567890,\n  "note": "caf\\u00e9 \\"90\\" days\\/x"\n}'
SCHEMA = {"type": "object", "properties": {"q": {"description": "What to find."}, "description": {"type": "string"}}}


def call(id, name):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": '{"q": "returns"}'}}


AGENT = {
    "model": "m",
    "max_tokens": 9,
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Good day."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Can I return it?"},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            ],
        },
        {"role": "assistant", "content": "Looking.", "tool_calls": [call("a", "search"), call("b", "stock")]},
        {"role": "tool", "tool_call_id": "a", "content": RESULT},
        {"role": "tool", "tool_call_id": "b", "content": "In stock."},
        {"role": "assistant", "content": None, "tool_calls": [call("c", "search")]},
        {"role": "tool", "tool_call_id": "c", "content": '{"items": [{"days": 90}, {"days": 30}]}'},
    ],
    "tools": [
        {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": SCHEMA}}
        for name in ("search", "stock")
    ],
    "tool_choice": {"type": "function", "function": {"name": "stock"}},
}
CHAT_APIS = [api for api in APIS.values() if not api.is_embedding]
in_every_api = pytest.mark.parametrize("api", CHAT_APIS, ids=lambda api: api.name)


def agent(api):
    """One conversation in any API, with values that parsing and writing again would spell differently."""
    chat = APIS["openai-chat"]
    body = AGENT if api is chat else translate_request(chat, "/chat/completions", AGENT, api, "m").body
    return locate_request(api, json.dumps(body, indent=1).encode()[:-1] + b', "odd": [1.10, 1e2, "\\/"]}')


def read(request):
    return request.api.read_request("", json.loads(request.body))


def faults(request):
    """What providers refuse, found with the reader and the raw JSON, and not with the code under test."""
    found, conversation, body = Counter(), read(request), json.loads(request.body)
    waiting = Counter()
    for message in conversation.messages:
        said = [part for part in message.parts if not isinstance(part, Reasoning)]
        found["empty message"] += not said
        found["blank text"] += sum(isinstance(part, Text) and not part.text.strip() for part in said)
        found["ends in reasoning"] += bool(said) and isinstance(message.parts[-1], Reasoning)
        if not any(isinstance(part, ToolResult) for part in said):
            found["unanswered call"] += waiting.total()
            waiting.clear()
        for part in said:
            if isinstance(part, ToolCall):
                waiting[part.id] += 1
            elif isinstance(part, ToolResult):
                key = part.call_id if waiting[part.call_id] else None
                found["result with no call"] += not waiting[key]
                waiting -= Counter([key])
    found["unanswered call"] += waiting.total()
    roles = [message.role for message in conversation.messages if message.role != "system"]
    found["nothing to answer"] += roles[-1:] in ([], ["assistant"])
    if request.api.name in ("anthropic-messages", "gemini", "bedrock-converse", "bedrock-invoke"):
        # Gemini keeps a tool's results in a message of their own.
        spoken = [each["role"] for each in body.get("messages", ())] or [each.role for each in conversation.messages]
        found["roles repeat"] += sum(a == b != "system" for a, b in pairwise(spoken))
        found["model opens"] += roles[:1] == ["assistant"]
    holders = [body, *(each for each in body.get(request.api.history_key, ()) if isinstance(each, dict))]
    found["empty list"] += sum(value == [] for holder in holders for value in holder.values())
    if request.api.name == "bedrock-converse":
        has_calls = any(isinstance(part, ToolCall) for message in conversation.messages for part in message.parts)
        found["calls with no tool on offer"] += has_calls and not body.get("toolConfig", {}).get("tools")
        body = conversation.params
    choices = {"tool_choice", "toolConfig", "toolChoice"}
    found["choice among no tools"] += not conversation.tools and bool(body.keys() & choices)
    return +found

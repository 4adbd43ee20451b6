"""Real requests, put into every other API."""

import json
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from functools import cache
from itertools import permutations

import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google.genai import types as genai
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from playhead.conversation import Media, Text, ToolCall, ToolResult
from playhead.errors import Untranslatable
from playhead.wire import APIS
from playhead.wire.translate.requests import translate_request

from support.shared import real_traffic

SDK_TYPES = {
    "openai-chat": CompletionCreateParamsNonStreaming,
    "openai-responses": ResponseCreateParamsNonStreaming,
    "anthropic-messages": MessageCreateParamsNonStreaming,
}
FAIR_REASONS = ("original provider", "that API takes no", "a translated reply holds")
traffic, adapter = cache(real_traffic), cache(TypeAdapter)


def exhaust(value):
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            exhaust(item)


def validate(target, body):
    if target == "gemini":
        rest = {key: body[key] for key in body.keys() - {"contents", "generationConfig"}}
        genai.GenerateContentConfig.model_validate_json(json.dumps(rest | body.get("generationConfig", {})))
        adapter(list[genai.Content]).validate_json(json.dumps(body["contents"]))
    else:
        known = SDK_TYPES[target].__annotations__.keys() | {"temperature", "top_p", "top_k"}
        assert body.keys() <= known
        exhaust(adapter(SDK_TYPES[target]).validate_python(body))


def parts(conversation, kind):
    found = [part for message in conversation.messages for part in message.parts]
    return [part for part in found if isinstance(part, kind)]


def files(conversation):
    inside = [part for result in parts(conversation, ToolResult) for part in result.parts if isinstance(part, Media)]
    media = [each for each in parts(conversation, Media) + inside if each.media_type != "text/plain"]
    return {each.url or urlsafe_b64decode(each.data + "==") for each in media}


def assert_same_meaning(before, after, dropped):
    text = "".join(part.text for part in parts(after, Text))
    assert all(part.text.strip() in text for part in parts(before, Text))
    assert files(after) == files(before)
    ruled_out = {tool.name for tool in before.tools if any(f"tool {tool.name}, which" in loss for loss in dropped)}
    assert [tool.name for tool in after.tools] == [tool.name for tool in before.tools if tool.name not in ruled_out]
    calls, results = parts(after, ToolCall), parts(after, ToolResult)
    assert [(c.name, c.arguments) for c in calls] == [(c.name, c.arguments) for c in parts(before, ToolCall)]
    assert len(results) == len(parts(before, ToolResult))
    assert [result.call_id for result in results] == [call.id for call in calls][: len(results)]
    received = [part.text for result in results for part in result.parts if isinstance(part, Text)]
    for sent in (part.text for result in parts(before, ToolResult) for part in result.parts if isinstance(part, Text)):
        assert any(sent in each or is_wrapped(sent, each) for each in received)


def is_wrapped(sent, received):
    """Gemini takes a result as an object."""
    try:
        response = json.loads(received)
        return sent in str(response.get("output") or response.get("error")) or json.loads(sent) == response
    except (ValueError, AttributeError):
        return False


@pytest.mark.slow
@pytest.mark.parametrize(("source", "target"), list(permutations([*SDK_TYPES, "gemini"], 2)))
def test_a_real_request_is_refused_for_a_reason_or_is_valid_and_means_the_same(source, target):
    cases, refusals = [case for case in traffic() if case["api"] == source], []
    for case in cases:
        body = json.loads(case["request_body"])
        try:
            translated = translate_request(APIS[source], case["path"], body, APIS[target], "m")
        except Untranslatable as refusal:
            refusals.append(str(refusal))
            continue
        assert body == json.loads(case["request_body"])
        validate(target, translated.body)
        before, after = APIS[source].read_request(case["path"], body), APIS[target].read_request("", translated.body)
        assert_same_meaning(before, after, translated.dropped)
    assert [refusal for refusal in refusals if not any(reason in refusal for reason in FAIR_REASONS)] == []
    assert len(refusals) < len(cases) / 2

"""What a translated request carries, lists and refuses."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playhead.errors import Untranslatable
from playhead.wire import APIS
from playhead.wire.translate.requests import translate_request

CHAT, RESPONSES, ANTHROPIC, GEMINI = ALL = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")
HI = {"role": "user", "content": "Hi"}
TOOLS = [{"type": "function", "function": {"name": "f"}}, {"type": "function", "function": {"name": "g"}}]


def translate(source, target, **body):
    greeting = {APIS[source].history_key: [{"parts": [{"text": "Hi"}]} if source == GEMINI else HI]}
    return translate_request(APIS[source], "", greeting | body, APIS[target], "m")


def calls(*ids):
    made = [{"id": each, "type": "function", "function": {"name": "f", "arguments": "{}"}} for each in ids]
    return {"role": "assistant", "content": "", "tool_calls": made}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def test_results_follow_their_calls_in_one_turn_with_ids_that_are_valid_and_unique():
    step = [calls("f:0", "b"), result("b", "second"), {"role": "user", "content": "Hurry"}, result("f:0", "first")]
    messages = translate(CHAT, ANTHROPIC, messages=[HI, *step, *step]).body["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "user", "assistant", "user"]
    ids = [block["id"] for message in messages[1::2] for block in message["content"]]
    assert len(set(ids)) == 4
    assert ":" not in "".join(ids)
    assert [block.get("tool_use_id") for block in messages[4]["content"]] == [*ids[2:], None]
    assert [block.get("content") or block["text"] for block in messages[4]["content"]] == ["first", "second", "Hurry"]
    assert translate(CHAT, ANTHROPIC, messages=[HI, *step]).body["messages"] == messages[:3]


def test_calls_without_ids_are_paired_by_name_and_errors_stay_errors():
    asked = [{"functionCall": {"name": name}} for name in "fg"]
    told = [{"functionResponse": {"name": name, "response": {key: 1}}} for name, key in (("g", "error"), ("f", "n"))]
    contents = [{"parts": [{"text": "Hi"}]}, {"role": "model", "parts": asked}, {"parts": told}]
    _, uses, results = (each["content"] for each in translate(GEMINI, ANTHROPIC, contents=contents).body["messages"])
    assert [(each["tool_use_id"], each.get("is_error")) for each in results] == [
        (uses[0]["id"], None),
        (uses[1]["id"], True),
    ]


@pytest.mark.parametrize(
    ("text", "response"), [('{"a": 1}', {"a": 1}), ("[1]", {"output": "[1]"}), ('{"a": NaN}', {"output": '{"a": NaN}'})]
)
def test_a_legacy_function_result_reaches_gemini_as_a_named_object(text, response):
    call = {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}
    messages = [HI, call, {"role": "function", "name": "f", "content": text}]
    body = translate(CHAT, GEMINI, messages=messages, functions=[{"name": "f"}], function_call={"name": "f"}).body
    received = body["contents"][2]["parts"][0]["functionResponse"]
    assert (received["name"], received["response"]) == ("f", response)
    assert body["toolConfig"] == {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["f"]}}


def test_the_tool_choice_and_the_ban_on_parallel_calls_go_there_and_back():
    choice = {"tool_choice": {"type": "function", "function": {"name": "g"}}, "parallel_tool_calls": False}
    there = translate(CHAT, ANTHROPIC, tools=TOOLS, **choice).body
    assert there["tool_choice"] == {"type": "tool", "name": "g", "disable_parallel_tool_use": True}
    assert choice.items() <= translate(ANTHROPIC, CHAT, **there).body.items()


def test_geminis_schema_becomes_json_schema_and_property_names_are_left_alone():
    properties = {"type": {"type": "STRING", "enum": ["A"], "nullable": True}, "my_list": {"type": 5, "min_items": "1"}}
    translated = translate(
        GEMINI, CHAT, generation_config={"response_schema": {"type": "OBJECT", "properties": properties}}
    )
    form = translated.body["response_format"]["json_schema"]
    assert form["schema"]["properties"] == {
        "type": {"type": ["string", "null"], "enum": ["A", None]},
        "my_list": {"type": "array", "minItems": 1},
    }
    assert (form["strict"], translated.dropped) == (False, ("strict enforcement of the JSON schema",))


def test_json_mode_is_asked_for_in_words_where_it_has_to_be():
    translated = translate(CHAT, ANTHROPIC, response_format={"type": "json_object"})
    assert "JSON" in translated.body["system"][0]["text"]
    assert translated.dropped == ("enforcement of JSON mode (asked for in the system prompt)",)
    body = translate(GEMINI, CHAT, generationConfig={"responseMimeType": "application/json"}).body
    assert "JSON" in body["messages"][0]["content"]


def test_googles_url_safe_base64_is_made_standard():
    contents = [{"parts": [{"inline_data": {"mime_type": "image/png", "data": "-_8"}}]}]
    assert translate(GEMINI, ANTHROPIC, contents=contents).body["messages"][0]["content"][0]["source"]["data"] == "+/8="


def test_effort_and_thinking_budgets_stand_for_each_other():
    body = translate(CHAT, ANTHROPIC, reasoning_effort="medium").body
    assert body["max_tokens"] > body["thinking"]["budget_tokens"] == 8192
    assert translate(ANTHROPIC, RESPONSES, **body).body["reasoning"] == {"effort": "medium"}
    translated = translate(CHAT, ANTHROPIC, reasoning_effort="high", temperature=0)
    assert (translated.body["temperature"], "thinking" in translated.body) == (0, False)
    assert translated.dropped == ("reasoning effort, which cannot go with sampling parameters",)


def test_a_prefill_is_kept_without_the_white_space_that_anthropic_refuses():
    body = translate(CHAT, ANTHROPIC, messages=[HI, {"role": "assistant", "content": "Well, "}]).body
    assert body["messages"][-1] == {"role": "assistant", "content": [{"type": "text", "text": "Well,"}]}


def test_whatever_is_not_carried_is_listed():
    marked = {
        "role": "user",
        "name": "Ann",
        "content": [{"type": "text", "text": "Hi", "cache_control": {"ttl": "1h"}}],
    }
    translated = translate(CHAT, ANTHROPIC, messages=[marked], temperature=1.5, seed=0, novel=1, top_p="high")
    listed = {"cache_control", "the names of speakers", "temperature 1.5 (sent as 1)", "seed", "novel", "top_p"}
    assert set(translated.dropped) == listed


@pytest.mark.parametrize(
    ("source", "body", "reason"),
    [
        (RESPONSES, {"previous_response_id": "r"}, "previous_response_id"),
        (RESPONSES, {"input": [{"id": "msg_1"}]}, "item_reference"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "web_search"),
        (CHAT, {"n": 2}, "2 answers"),
        (CHAT, {"modalities": ["text", "audio"]}, "audio output"),
        (CHAT, {"messages": [HI, result("x", "1")]}, "answers no call"),
        (GEMINI, {"tools": [{"functionDeclarations": [{"name": "a.b"}]}]}, "'a.b' is not allowed"),
        (GEMINI, {"contents": [{"parts": [{"inlineData": {"mimeType": "video/mp4", "data": "AA"}}]}]}, "video/mp4"),
        ("openai-embeddings", {}, "embeddings are not"),
    ],
)
def test_what_would_change_the_meaning_is_refused_with_the_reason(source, body, reason):
    with pytest.raises(Untranslatable, match=reason):
        translate(source, ANTHROPIC, **body)


VOCABULARY = """type role content parts text name function tools tool_choice tool_calls schema format properties enum
items mode assistant tool system json_schema response_format thinking reasoning effort generationConfig responseSchema
stop functionCall functionResponse toolConfig temperature max_tokens required nullable image_url url data"""
WORDS = st.sampled_from(VOCABULARY.split())
ODD = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.dictionaries(WORDS, ODD, max_size=3), st.lists(ODD, max_size=2))
def test_an_odd_request_is_translated_or_refused(fields, history):
    for source in ALL:
        for target in ALL:
            try:
                outcome = json.dumps(translate(source, target, **fields, **{APIS[source].history_key: [HI, *history]}))
            except Untranslatable as refusal:
                outcome = str(refusal)
            assert "Hi" in outcome or source == GEMINI or "cannot be translated" in outcome

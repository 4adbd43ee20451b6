"""A provider's reply, as the official SDK of each other API reads it."""

import json
import os
import random

import openai
import pytest

from playhead.wire import APIS

from support import replies
from support.callers import (
    ANTHROPIC,
    CHAT,
    CHAT_APIS,
    GEMINI,
    RESPONSES,
    SDK_ERRORS,
    applications,
    route_to_each_api,
)
from support.replies import anthropic_reply, chat_reply, gemini_reply, question
from support.shared import real_traffic

TOKENS = ("input_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens")
GEMINI_PATH = "/v1beta/models/{}:streamGenerateContent"
HI = {"contents": [{"parts": [{"text": "Hi"}]}]}


@pytest.fixture
def gateway(project):
    route_to_each_api(project)
    with project.gateway() as client:
        yield client


@pytest.fixture
def callers(gateway):
    with applications(gateway.url) as each:
        yield each


def heard_by_others(callers, source):
    """What the callers of the other APIs hear, whole and streamed."""
    others = [api for api in CHAT_APIS if api != source]
    return [(api, callers[api].ask(source, stream=stream)) for api in others for stream in (False, True)]


def errors_of_others(callers, source):
    """Each caller's error, with its status. One that OpenAI's SDK raises from a stream under way has the status 200."""
    for api in CHAT_APIS:
        for stream in (False, True) if api != source else ():
            with pytest.raises((*SDK_ERRORS, openai.APIError)) as caught:
                callers[api].ask(source, stream=stream)
            error = caught.value
            yield api, error.code if api == GEMINI else getattr(error, "status_code", 200), str(error)


def differences(case, api, heard):
    expect = case["expect"]
    calls = [(call["name"], call["arguments"]) for call in expect.get("tool_calls") or ()]
    if api in (ANTHROPIC, GEMINI):
        calls = [(name, value if isinstance(value, dict) else {"arguments": value}) for name, value in calls]
    # The expected text leaves out a refusal, which a caller hears all the same.
    refusal = APIS[case["api"]].read_response(case["response_body"].encode(), 200).as_response().refusal
    found = {"text": heard.text, "calls": heard.calls, "tokens": heard.tokens or (0, 0, 0, 0)}
    wanted = {
        "text": refusal or expect.get("text"),
        "calls": calls,
        "tokens": tuple(expect.get(name) or 0 for name in TOKENS),
    }
    return [
        (case["id"], api, name, found[name], value)
        for name, value in wanted.items()
        if value not in (None, found[name])
    ]


@pytest.mark.slow
def test_real_replies_read_the_same_through_every_other_sdk(provider, callers):
    cases = [case for case in real_traffic() if case["api"] in CHAT_APIS]
    if not os.environ.get("CI"):
        cases = random.Random(0).sample(cases, len(cases) // 3)
    found = []
    for case in cases:
        provider.replies(case["response_body"].encode(), case["status"])
        if case["expect"].get("error"):
            statuses = [status for _, status, _ in errors_of_others(callers, case["api"])]
            # A stream that fails after some output has already begun its reply.
            assert min(statuses if case["status"] >= 400 else statuses[::2]) >= 400, case["id"]
        else:
            found += [
                each for api, heard in heard_by_others(callers, case["api"]) for each in differences(case, api, heard)
            ]
    assert found == []


@pytest.mark.slow
def test_finish_reasons_are_in_the_callers_words(provider, callers):
    refusal = chat_reply(None)
    refusal["choices"][0]["message"]["refusal"] = "No"
    for source, reply, words in [
        (CHAT, chat_reply("Hel", finish="length"), (None, "max_output_tokens", "max_tokens", "MAX_TOKENS")),
        (CHAT, chat_reply(None, tools=[("look", {})]), (None, "completed", "tool_use", "STOP")),
        (CHAT, refusal, (None, "completed", "refusal", "SAFETY")),
        (GEMINI, gemini_reply("Hel", finish="MAX_TOKENS"), ("length", "max_output_tokens", "max_tokens", None)),
        (GEMINI, gemini_reply("", finish="SAFETY"), ("content_filter", "content_filter", "refusal", None)),
        (ANTHROPIC, anthropic_reply("Hello", stop="stop_sequence"), ("stop", "completed", None, "STOP")),
    ]:
        provider.replies(reply)
        for api, heard in heard_by_others(callers, source):
            assert heard.finish == words[CHAT_APIS.index(api)], (reply, api)


def test_an_error_has_a_status_that_the_callers_sdk_treats_alike(provider, callers):
    def error(**fields):
        return {"error": {"message": "Said so", **fields}}

    for source, body, status, wanted in [
        (ANTHROPIC, error(type="overloaded_error"), 529, {CHAT: 529, RESPONSES: 529, GEMINI: 503}),
        (ANTHROPIC, error(type="rate_limit_error"), 429, 429),
        (GEMINI, error(code=400, details=[{"reason": "API_KEY_INVALID"}]), 400, 401),
        (GEMINI, error(code=400, status="INVALID_ARGUMENT"), 400, 400),
        (CHAT, error(code="insufficient_quota"), 429, 402),
        (CHAT, error(code="insufficient_quota"), 200, 402),
        (CHAT, error(code=429), 200, 429),
        (RESPONSES, error(code="server_error"), 200, 502),
        (CHAT, b"<html>Said so</html>", 503, 503),
    ]:
        provider.replies(body, status)
        for api, found, message in errors_of_others(callers, source):
            assert found == (wanted[api] if isinstance(wanted, dict) else wanted), (body, api)
            assert "Said so" in message


@pytest.mark.slow_after_first
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"", b'{"choices": [{"mess'])
def test_a_reply_that_is_unreadable_or_cut_short_is_a_bad_gateway(provider, callers, body):
    provider.replies(body)
    assert {status for _, status, _ in errors_of_others(callers, CHAT)} == {502}


def test_a_stream_that_is_cut_after_some_output_is_an_error_for_every_caller(provider, callers):
    provider.replies(replies.chat_stream("Hel")[0])
    errors = list(errors_of_others(callers, CHAT))
    assert {status for _, status, _ in errors[::2]} == {502}
    assert all("broke off" in message for _, _, message in errors)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("source", "body", "wanted"),
    [
        (CHAT, chat_reply("Hel", finish="error"), 502),
        (ANTHROPIC, anthropic_reply("Hel", stop="schema_enforcement_failed"), 422),
        (GEMINI, gemini_reply("Hel", finish="MALFORMED_FUNCTION_CALL"), 422),
    ],
)
def test_an_answer_that_its_provider_calls_failed_is_an_error(provider, callers, source, body, wanted):
    provider.replies(body)
    assert {status for _, status, _ in errors_of_others(callers, source)} == {wanted}


@pytest.mark.parametrize(
    ("source", "body"),
    [
        (GEMINI, gemini_reply("Hel", finish="CONTINUATION")),
        (ANTHROPIC, anthropic_reply("Hel", stop="server_timeout")),
        (
            RESPONSES,
            replies.responses_reply("Hel", status="incomplete") | {"incomplete_details": {"reason": "steered"}},
        ),
    ],
)
def test_an_unfinished_answer_reaches_the_caller_as_cut_short(provider, gateway, source, body):
    provider.replies(body)
    [choice] = gateway.call(question(model=source)).json["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hel", "length")


def test_calls_without_ids_get_ones_that_differ_within_a_turn_and_between_turns(provider, gateway):
    parts = [{"functionCall": {"name": "look", "args": {}}}] * 2
    provider.replies({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})

    def ids(text):
        message = gateway.call(question(text, model=GEMINI)).json["choices"][0]["message"]
        return [call["id"] for call in message["tool_calls"]]

    assert ids("One") == ids("One")
    assert len({*ids("One"), *ids("Two")}) == 4


@pytest.mark.slow
def test_arguments_that_are_not_json_reach_every_caller(provider, gateway, callers):
    reply = chat_reply(None, tools=[("look", {})])
    reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = '{"city": "Os'
    provider.replies(reply)
    for api, heard in heard_by_others(callers, CHAT):
        assert heard.calls == [("look", '{"city": "Os' if api == RESPONSES else {"arguments": '{"city": "Os'})]
    assert any("not a JSON object" in loss for loss in gateway.record()["execution"]["dropped"])


def test_a_caller_with_legacy_functions_gets_one_function_call(provider, gateway):
    calls = [{"type": "tool_use", "id": f"toolu_{n}", "name": "look", "input": {"n": n}} for n in range(2)]
    provider.replies(anthropic_reply("", stop="tool_use") | {"content": calls})
    [choice] = gateway.call(question(model=ANTHROPIC, functions=[{"name": "look"}])).json["choices"]
    assert choice["finish_reason"] == "function_call"
    assert choice["message"]["function_call"] == {"name": "look", "arguments": '{"n":0}'}
    assert "reply: tool calls after the first" in gateway.record()["execution"]["dropped"]


def test_what_has_no_form_is_listed_on_the_record(provider, gateway):
    parts = [{"executableCode": {"code": "1"}}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]
    provider.replies({"candidates": [{"content": {"parts": [*parts, {"text": "See"}]}, "finishReason": "STOP"}]})
    assert gateway.call(question(model=GEMINI)).json["choices"][0]["message"]["content"] == "See"
    assert gateway.record()["execution"]["dropped"] == ["reply: executableCode", "reply: image"]


def test_reasoning_is_a_block_only_for_a_caller_that_asked_for_it(provider, gateway):
    provider.says("<think>Hm</think>Four")
    request = question(model=CHAT, max_tokens=2000)
    assert gateway.call(request, "/v1/messages").json["content"] == [{"type": "text", "text": "Four"}]
    thinking, _ = gateway.call(request | {"thinking": {"type": "adaptive"}}, "/v1/messages").json["content"]
    assert thinking["thinking"] == "Hm"


@pytest.mark.parametrize("include_usage", [False, True])
def test_a_chat_stream_ends_with_done_and_has_usage_only_on_request(provider, gateway, include_usage):
    provider.replies(anthropic_reply("Hello"))
    reply = gateway.call(question(model=ANTHROPIC, stream=True, stream_options={"include_usage": include_usage}))
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert reply.body.endswith(replies.DONE)
    assert (b'"usage"' in reply.body) is include_usage


def test_a_gemini_stream_without_alt_sse_is_a_json_array(gateway):
    reply = gateway.call(HI, GEMINI_PATH.format(CHAT))
    assert reply.headers["content-type"] == "application/json"
    texts = [part["text"] for chunk in json.loads(reply.body) for part in chunk["candidates"][0]["content"]["parts"]]
    assert texts == ["Hello", ""]

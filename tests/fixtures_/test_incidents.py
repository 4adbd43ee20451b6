import contextlib
import json
import runpy

import anthropic
import openai
import pytest
from google import genai

import playhead

from support import replies
from support.callers import CHAT_APIS, SDK_ERRORS, applications
from support.project import KEY, Client
from support.shared import ROOT

EXAMPLES = ROOT / "examples/incidents"
HELLO = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}
LEAST = dict.fromkeys(["captured_at", "retry_class", "pricing_snapshot_id", "pricing_checked_date"])
LEAST |= {"endpoint": "/v1/chat/completions", "model": "gpt-5-mini", "status": 500}
ENDPOINTS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic-messages": "/v1/messages",
    "gemini": "/v1beta/models/{model}:generateContent",
}


def example(name):
    return EXAMPLES / f"{name}.json"


def by_hand(project, name="incident.json", **fields):
    return project.write(name, json.dumps(LEAST | fields))


def error(code):
    return {"error": {"message": "No.", "code": code}}


@contextlib.contextmanager
def playing(path):
    with (
        playhead.recording(playback=path, environment=False) as gateway,
        openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client,
    ):
        yield client.chat.completions


def test_the_examples_are_those_of_the_script_and_keep_the_contract(project):
    names = runpy.run_path(str(EXAMPLES / "record_incidents.py"))["INCIDENTS"]
    assert sorted(EXAMPLES.glob("*.json")) == sorted(map(example, names))
    project.cli("share", "--check", *map(example, names))


@pytest.mark.parametrize(
    ("name", "status", "code", "headers"),
    [
        ("upstream_timeout", 504, "upstream_timeout", {}),
        ("spent_quota", 429, "insufficient_quota", {"x-request-id": "req_5f0c2b7e9a1d4c38"}),
        ("route_refusal", 400, "untranslatable", {"x-should-retry": "false"}),
        ("rate_limit", 429, "rate_limit_exceeded", {"retry-after": "1"}),
    ],
)
def test_playback_gives_the_sdk_the_examples_error(project, provider, name, status, code, headers):
    with playing(example(name)) as chat, pytest.raises(openai.APIStatusError) as raised:
        chat.create(**HELLO)
    assert (raised.value.status_code, raised.value.code) == (status, code)
    assert {name: raised.value.response.headers[name] for name in headers} == headers
    assert provider.requests == []


def test_playback_gives_the_sdks_tries_their_statuses_in_order(project):
    with playing(example("rate_limit")) as chat:
        for _ in range(2):
            with pytest.raises(openai.RateLimitError):
                chat.create(**HELLO)
        assert chat.create(**HELLO).choices[0].message.content


def test_playback_cuts_a_stream_before_its_usage(project):
    chunks = []
    with playing(example("stream_cut")) as chat, pytest.raises(openai.APIConnectionError):
        chunks.extend(chat.create(**HELLO, stream=True, stream_options={"include_usage": True}))
    assert len("".join(chunk.choices[0].delta.content for chunk in chunks)) == 32
    assert not any(chunk.usage or chunk.choices[0].finish_reason for chunk in chunks)


def test_playback_calls_the_callers_own_tool_without_arguments(project):
    with playing(example("dropped_arguments")) as chat:
        reply = chat.create(**HELLO, tools=[{"type": "function", "function": {"name": "weather"}}])
    [call] = reply.choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", "")


@pytest.mark.slow
def test_playback_answers_each_sdk_in_its_own_api_streamed_as_it_asks(project):
    for api, endpoint in ENDPOINTS.items():
        failure = {"status": 400, "error_code": "billing_error", "replay_class": "do_not_replay_account_state"}
        by_hand(project, f"played/{api}-1.json", endpoint=endpoint, **failure)
        by_hand(project, f"played/{api}-2.json", endpoint=endpoint, status=200, answer_chars=20)
    with playhead.recording(playback="played", environment=False) as gateway, applications(gateway.url) as callers:
        for api in CHAT_APIS:
            with pytest.raises(SDK_ERRORS, match="insufficient_quota") as raised:
                callers[api].ask("any")
            assert isinstance(
                raised.value, openai.BadRequestError | anthropic.BadRequestError | genai.errors.ClientError
            )
            assert [len(callers[api].ask("any", stream=stream).text) for stream in (False, True)] == [20, 20]


def test_a_request_id_cannot_add_a_header(project):
    path = by_hand(project, request_id="req_1\r\nset-cookie: a=b")
    with playhead.recording(playback=path, environment=False) as gateway:
        reply = Client(gateway.url).call(HELLO)
    assert (reply.status, reply.headers["set-cookie"], reply.headers["x-request-id"]) == (500, None, None)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("api", CHAT_APIS)
def test_replay_sends_a_request_that_is_shared_with_the_same_shape(project, provider, api):
    turns = [("system", "text", 90), ("user", "parts", 50), ("assistant", "parts", 30), ("tool", "text", 70)]
    if api == "gemini":  # It has parts alone, and no text for a tool's result.
        turns = [(role, "parts", size) for role, _, size in turns[:2]]
    elif api == "anthropic-messages":  # A tool's result is a part.
        turns[3] = ("tool", "parts", 70)
    elif api == "openai-responses":  # A call is an item of its own, without text.
        turns[2] = ("assistant", "parts", 13)
    shape = {
        "message_shapes": [{"role": role, "content_kind": kind, "content_chars": size} for role, kind, size in turns],
        "tool_count": 3,
        "stream": True,
        "requested_output_limit": 77,
    }
    provider.replies(error("server_error"), 500)
    result = project.json("replay", by_hand(project, endpoint=ENDPOINTS[api], **shape))
    [replay] = result["replays"]
    again = project.json("share", replay["id"])
    assert ({name: again[name] for name in shape}, again["api"], result["reproduced"]) == (shape, api, True)
    assert KEY in str(provider.requests[0].headers)
    assert [record["id"] for record in project.ls("is:replay")] == [replay["id"]]


def test_replay_gives_a_rate_limit_a_small_request_until_one_gets_through(project, provider):
    def answer(request):
        limited = len(provider.requests) == 1
        request.reply(*((error("rate_limit_exceeded"), 429) if limited else (replies.chat_reply("OK"),)))

    provider.answer = answer
    path = by_hand(project, status=429, retry_after_s=0.6, estimated_input_tokens=90_000, tool_count=40)
    done = project.cli("replay", path)
    assert [len(request.body) < 200 for request in provider.requests] == [True, True]
    assert "up to 3 calls" in done.stderr
    assert "Waiting 0.6 s" in done.stderr
    assert "reproduced in 1 of 2 replays" in done.stdout


def test_replay_does_not_try_again_sooner_than_the_provider_allows(project, provider):
    provider.replies(error("rate_limit_exceeded"), 429, {"retry-after": "3600"})
    assert "Try again later" in project.json("replay", example("rate_limit"))["stopped"]
    assert len(provider.requests) == 1


def test_replay_makes_no_call_for_a_bad_key_or_spent_quota_unless_forced(project, provider):
    mislabelled = by_hand(project, status=401, replay_class="replay_if_idempotent")
    assert "do_not_replay_fix_key_source" in project.cli("replay", mislabelled, expect=2).stderr
    assert "do_not_replay_account_state" in project.cli("replay", example("spent_quota"), expect=2).stderr
    assert provider.requests == []
    assert project.json("replay", example("spent_quota"), "--force")["reproduced"] is False


def test_replay_says_whether_the_failure_came_back(project, provider):
    assert "did not reproduce in 2 replays" in project.cli("replay", example("upstream_timeout"), "-n", 2).stdout
    assert project.json("replay", example("dropped_arguments"))["reproduced"] is False
    provider.says(None, tools=[("tool_1", {})], finish="tool_calls")
    assert project.json("replay", example("dropped_arguments"))["reproduced"] is True
    provider.streams([replies.chat_chunk({"content": "Ye"})], end=False)
    assert project.json("replay", example("stream_cut"))["reproduced"] is True
    assert project.json("replay", by_hand(project, status=200))["reproduced"] is None


def test_replay_goes_only_to_the_readers_own_providers(project, provider):
    project.configure(f'[providers.near]\napi = "openai"\nbase_url = "http://localhost:{provider.server_port}/near"\n')
    project.cli("replay", by_hand(project, base_url_host="127.0.0.2"))
    project.cli("replay", by_hand(project, base_url_host="localhost"))
    project.cli("replay", by_hand(project), "--model", "anthropic/small")
    paths = [request.path for request in provider.requests]
    assert paths == ["/v1/chat/completions", "/near/chat/completions", "/v1/messages"]


def test_an_aliased_model_needs_the_readers_own_map_or_a_choice(project, provider, gateway):
    assert "--model" in project.cli("replay", example("route_refusal"), expect=2).stderr
    gateway.call(replies.question(model="our-private-model"))
    project.cli("replay", project.write("mine.json", project.cli("share", "last").stdout))
    assert [request.json["model"] for request in provider.requests] == ["our-private-model"] * 2
    theirs = project.json("share", "last") | {"alias_map": "0123abcd"}
    for file in example("route_refusal"), project.write("theirs.json", json.dumps(theirs)):
        assert "--model" in project.cli("replay", file, expect=2).stderr
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("fields", "options", "said"),
    [
        ({"message_shapes": [{"role": "user", "content_chars": 99_000_000}]}, [], "at most 8,000,000"),
        ({"message_count": 99_000_000}, [], "at most 20,000"),
        ({"tool_count": 99_000_000}, [], "at most 2,000"),
        ({"requested_output_limit": 9_000_000}, [], "Allow that with --max-cost"),
        (
            {"message_shapes": [{"role": "user", "content_kind": "text", "content_chars": 900_000}]},
            ["--model", "openai/unpriced"],
            "or use --force",
        ),
        ({}, ["--max-cost", "0"], "The cap on cost is $0"),
        ({}, ["-n", "0"], "Choose a number from 1"),
        ({}, ["--set", "temperature=0"], "give only -n"),
        ({"status": "broken"}, [], "is not a shared fixture"),
    ],
)
def test_replay_refuses_before_any_call(project, provider, fields, options, said):
    assert said in project.cli("replay", by_hand(project, **fields), *options, expect=2).stderr
    assert provider.requests == []


def test_replay_of_a_promoted_fixture_points_to_the_live_suite(project, gateway):
    gateway.call(replies.question())
    project.cli("promote", "last", "--to", "kept")
    [path] = (project.path / "kept").rglob("*.json")
    assert f"playhead test {path}" in project.cli("replay", path, expect=2).stderr

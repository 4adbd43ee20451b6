"""Whatever Playhead writes is valid for the host that gets it, and a 400 that it may have caused fails over."""

import json
import random
from urllib.parse import urlsplit

import pytest

import playhead
from playhead.settings import ProviderSettings
from playhead.wire import APIS
from playhead.wire.model_rules import adapt_request

from support.replies import chat_reply, event, question
from support.shared import real_traffic
from support.strict_hosts import HOSTS, answer_strictly, list_faults

TARGETS = [
    *("at-openai/gpt-5-mini", "at-openai/gpt-4o", "responses/gpt-4o"),
    *("at-anthropic/claude-haiku-4-5", "at-anthropic/claude-opus-5-5"),
    *("at-gemini/gemini-2.5-pro", "at-gemini/gemini-3-flash"),
    *("at-bedrock/us.anthropic.claude-opus-4-7", "at-bedrock/qwen.qwen3-32b-v1:0", "at-bedrock/meta.llama3-3-70b"),
    *("at-mistral/mistral-small-latest", "at-deepseek/deepseek-v4-pro", "at-dashscope/qwen3-32b"),
    *("at-groq/llama-3.3-70b-versatile", "at-xai/grok-4", "at-openrouter/anthropic/claude-sonnet-4.5"),
    *("at-ollama/llama3.1:8b", "at-vllm/Qwen/Qwen3.5-27B", "at-vllm/google/gemma-3-27b-it"),
]
UNION = {"anyOf": [{"properties": {"a": {"type": "array"}}, "required": ["a"]}, {"properties": {"b": {}}}]}
CALL = {"id": "functions.look:0" + "x" * 30, "type": "function", "function": {"name": "look", "arguments": "{}"}}
TOOL_TURNS = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "Found"},
]
USER = {"role": "user", "content": "Hi"}
SAMPLING = {"temperature": 0.2, "top_p": 0.9}
HARD_PARTS = {
    "openai-chat": [
        SAMPLING | {"max_completion_tokens": 50, "stop": ["x"]},
        SAMPLING | {"temperature": 0},
        {"seed": 1, "frequency_penalty": 0.5, "user": "ann@example.com", "store": True},
        *({"reasoning_effort": level} for level in ("none", "minimal", "xhigh")),
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}},
        {"tools": [{"type": "function", "function": {"name": "look", "parameters": UNION}}], "tool_choice": "required"},
        {"messages": [USER, *TOOL_TURNS, USER, USER, {"role": "developer", "content": "Be brief."}]},
    ],
    "anthropic-messages": [
        SAMPLING | {"top_k": 5, "stop_sequences": ["x"]},
        {"metadata": {"user_id": "ann@example.com"}},
        {"thinking": {"type": "enabled", "budget_tokens": 2000}, "max_tokens": 4000},
        {"thinking": {"type": "adaptive"}},
        {"system": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]},
        {"messages": [USER, {"role": "assistant", "content": "Well"}]},
    ],
    "openai-responses": [SAMPLING, {"reasoning": {"effort": "low"}}, {"instructions": "Be brief."}],
}
PATHS = {
    "openai-chat": "/v1/chat/completions",
    "anthropic-messages": "/v1/messages",
    "openai-responses": "/v1/responses",
}


@pytest.fixture
def hosts(project, provider):
    """A provider for each host, and a route for each target that is named after its place in the list."""

    def table(name, host, more=""):
        api = host if host in ("anthropic", "gemini", "bedrock") else "openai"
        url = f"{project.upstream}/{host}{'/v1' if api == 'openai' else ''}"
        more = more or ('openai_api = "chat"' if api == "openai" else "")
        return f'[providers.{name}]\napi = "{api}"\nbase_url = "{url}"\napi_key_env = "TEST_KEY"\n{more}\n'

    tables = [table(f"at-{host}", host) for host in HOSTS] + [table("responses", "openai", 'openai_api = "responses"')]
    tables += [f'[routes.to{index}]\ntargets = ["{target}"]\n' for index, target in enumerate(TARGETS)]
    project.configure("".join(tables))
    provider.answer = answer_strictly


def route_to(model):
    return next(f"to{index}" for index, target in enumerate(TARGETS) if model in target)


def answered_traffic():
    for exchange in real_traffic():
        if exchange["status"] == 200 and not APIS[exchange["api"]].is_embedding and exchange.get("request_body"):
            yield exchange, json.loads(exchange["request_body"])


@pytest.mark.slow
@pytest.mark.usefixtures("hosts")
def test_real_requests_are_valid_at_every_host(project, provider):
    rng = random.Random(17)
    samples = [(it["api"], body) for it, body in answered_traffic() if len(it["request_body"]) < 20_000]
    with project.gateway() as gateway:
        for index in [*range(len(TARGETS))] * 20:
            api, body = rng.choice(samples)
            for part in rng.sample(HARD_PARTS.get(api, []), 3 if api in HARD_PARTS else 0):
                body = body | part
            if api in PATHS:
                gateway.call(body | {"model": f"to{index}", "stream": False}, PATHS[api])
            else:
                gateway.call(body, f"/v1beta/models/to{index}:generateContent")

    assert {(it.path, fault) for it in provider.requests for fault in list_faults(it)} == set()
    assert len(provider.requests) > 14 * len(TARGETS)
    assert {it.path.split("/")[1] for it in provider.requests} == HOSTS.keys()


def test_no_rule_changes_a_request_that_its_real_host_answered():
    changed = set()
    for exchange, body in answered_traffic():
        api = APIS[exchange["api"]]
        model = api.model_of(urlsplit(exchange["path"]).path, body) or ""
        provider = ProviderSettings(api=api.family, base_url=f"https://{exchange['host']}")
        changed |= {(exchange["host"], model, it) for it in adapt_request(api, body, "p", provider, model)[1]}

    assert changed == set()


@pytest.mark.parametrize("seed", range(3))
def test_a_malformed_request_is_adapted_without_an_error(seed):
    rng, junk = random.Random(seed), [None, 1, "x", [], {}, [None], [{}], {"type": []}, [{"role": [], "type": {}}]]

    def damage(value):
        if rng.random() < 0.08:
            return rng.choice(junk)
        if isinstance(value, dict):
            return {name: damage(each) for name, each in value.items()}
        return [damage(each) for each in value] if isinstance(value, list) else value

    for target in TARGETS * 15:
        name, _, model = target.partition("/")
        parts = rng.sample([part for parts in HARD_PARTS.values() for part in parts], 8)
        body = {key: damage(value) for part in parts for key, value in part.items()}
        before, provider = json.dumps(body), ProviderSettings(api="openai", base_url="http://127.0.0.1:9")
        for api in APIS.values():
            adapted, changes = adapt_request(api, body, name, provider, model, is_new_host=True)
            assert bool(changes) == (adapted != body)
        assert json.dumps(body) == before


@pytest.mark.usefixtures("hosts")
@pytest.mark.parametrize("stream", [False, True])
def test_deepseek_gets_its_reasoning_back_through_an_anthropic_caller(project, provider, stream):
    message = {"role": "assistant", "reasoning_content": "I should look.", "tool_calls": [CALL | {"index": 0}]}
    head = {"id": "r1", "model": "deepseek-v4-pro"}
    if stream:
        chunks = [{"delta": {key: value}} for key, value in message.items()]
        chunks += [
            {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": ""}}]}, "finish_reason": "tool_calls"}
        ]
        provider.streams([*[event(head | {"choices": [chunk]}) for chunk in chunks], b"data: [DONE]\n\n"])
    else:
        provider.replies(head | {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    request = question(model=route_to("deepseek"), max_tokens=50)
    with project.gateway() as gateway:
        reply = gateway.call(request | {"stream": stream}, "/v1/messages")
        events = [json.loads(line[5:]) for line in reply.body.splitlines() if line.startswith(b"data:")]
        [call] = [it["content_block"] for it in events if "content_block" in it] if stream else reply.json["content"]
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Found"}
        turns = [USER, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        gateway.call(request | {"messages": turns}, "/v1/messages")
        gateway.call(request | {"messages": turns, "model": route_to("gpt-4o")}, "/v1/messages")

    _, again, elsewhere = [it.json["messages"] for it in provider.requests]
    assert again[1]["reasoning_content"] == "I should look."
    assert elsewhere[1].keys() == {"role", "content", "tool_calls"}


@pytest.mark.usefixtures("hosts")
def test_the_record_lists_what_was_adapted_but_no_address(project, provider):
    with project.gateway() as gateway:
        assert gateway.call(question(model=route_to("haiku"), user="ann@example.com")).status == 200

    assert project.json("show", "last")["execution"]["dropped"] == ["metadata.user_id (sent as its hash)"]


def test_an_edit_is_repaired_where_it_breaks_a_rule_but_the_callers_faults_stay(project, provider):
    turns = [USER, *TOOL_TURNS, {"role": "assistant", "content": "Sure thing."}, USER]
    with project.gateway() as gateway:
        gateway.call({"model": "mistral-small-latest", "messages": turns, "seed": 1})

    playhead.replay(edit=("Sure thing.", ""))

    turns[3] = {"role": "assistant", "content": "OK."}
    assert provider.requests[-1].json == {"model": "mistral-small-latest", "messages": turns, "seed": 1}


def test_what_a_prompt_file_adds_is_adapted(project, provider):
    project.write("prompts/a.md", "---\ntemperature: 0.2\nmax_tokens: 9\n---\nBe brief.")
    project.write("prompts/b.md", "---\nmodel: qwen3.5-27b\n---\nBe brief.")
    with project.gateway() as gateway:
        gateway.call(question(model="gpt-5-mini", top_p=0.5, playhead={"prompt": "a"}))
        gateway.call({"messages": question(system="Be kind.")["messages"], "playhead": {"prompt": "b"}})

    first, second = [it.json for it in provider.requests]
    assert first.keys() == {"model", "messages", "max_completion_tokens", "top_p"}
    assert second["messages"] == [{"role": "system", "content": "Be brief.\n\nBe kind."}, USER]


@pytest.mark.parametrize(
    ("first", "error", "status"),
    [
        ("anthropic/m", {"message": "messages.0: bad"}, 200),
        ("openai/gpt-5-mini", {"message": "messages.0: bad"}, 200),
        ("openai/m", {"message": "Unsupported value: 'temperature'"}, 200),
        ("openai/m", {"message": "messages.0: bad"}, 400),
        ("openai/gpt-5-mini", {"message": "The prompt was filtered", "code": "content_filter"}, 400),
    ],
)
def test_a_400_fails_over_if_playhead_may_have_caused_it(project, provider, first, error, status):
    project.configure(f'[routes.x]\ntargets = ["{first}", "openai/good"]\n')
    provider.answer = lambda it: (
        it.reply(chat_reply("Hello")) if it.json["model"] == "good" else it.reply({"error": error}, 400)
    )
    with project.gateway() as gateway:
        statuses = [gateway.call(question(model="x", temperature=0.2)).status for _ in range(2)]

    assert statuses == [status, status]
    # The target works, so it is not put last for the next call.
    assert [it.json["model"] for it in provider.requests].count(first.partition("/")[2]) == 2

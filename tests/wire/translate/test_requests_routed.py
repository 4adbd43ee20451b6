"""What a target of another API receives when an official SDK calls a route."""

import anthropic
import openai
import pytest
from google import genai

from playhead.wire import api_for

from support.replies import anthropic_reply, chat_reply, gemini_reply, responses_reply

REPLIES = {"openai": chat_reply, "responses": responses_reply, "anthropic": anthropic_reply, "gemini": gemini_reply}
RULES = ["Be brief", "Use French"]
HI = {"role": "user", "content": "Hi"}


def route_to(project, target):
    responses = f'[providers.responses]\napi = "openai"\nbase_url = "{project.upstream}/v1"\nopenai_api = "responses"\n'
    project.configure(f'{responses}[routes.x]\ntargets = ["{target}/m"]\n')


def ask_openai(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="k") as client:
        messages = [*({"role": "system", "content": rule} for rule in RULES), HI]
        return client.chat.completions.create(model="x", messages=messages, temperature=0).choices[0].message.content


def ask_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="k") as client:
        system, zero = [{"type": "text", "text": rule} for rule in RULES], {"temperature": 0}
        return (
            client.messages.create(model="x", system=system, messages=[HI], max_tokens=50, extra_body=zero)
            .content[0]
            .text
        )


def ask_gemini(url):
    with genai.Client(api_key="k", http_options={"base_url": url}) as client:
        config = {"system_instruction": RULES, "temperature": 0}
        return client.models.generate_content(model="x", contents="Hi", config=config).text


@pytest.mark.slow_after_first
@pytest.mark.parametrize("target", REPLIES)
def test_the_target_receives_every_system_prompt_in_order_and_a_temperature_of_zero(project, provider, target):
    route_to(project, target)
    provider.replies(REPLIES[target]("Salut"))
    with project.gateway() as gateway:
        assert [ask(gateway.url) for ask in (ask_openai, ask_anthropic, ask_gemini)] == ["Salut"] * 3
    assert len(provider.requests) == 3
    for request in provider.requests:
        received = api_for(request.path).read_request(request.path, request.json)
        assert (received.model, received.system.split("\n"), received.params["temperature"]) == ("m", RULES, 0)
    if target == "anthropic":
        assert provider.requests[0].headers.get_all("anthropic-version") == ["2023-06-01"]


def second_turn(project, provider, target, reply):
    """What the target receives when an OpenAI client sends a tool's result."""
    route_to(project, target)
    provider.replies(reply)
    asked = {"model": "x", "tools": [{"type": "function", "function": {"name": "f"}}]}
    with project.gateway() as gateway, openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="k") as client:
        message = client.chat.completions.create(messages=[HI], **asked).choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "4"}
        client.chat.completions.create(messages=[HI, message, result], **asked)
    return provider.requests[-1].json


def test_gemini_gets_its_signature_back_unchanged(project, provider):
    reply = gemini_reply("")
    reply["candidates"][0]["content"]["parts"] = [
        {"functionCall": {"name": "f", "args": {}}, "thoughtSignature": "a+/="}
    ]
    assert second_turn(project, provider, "gemini", reply)["contents"][1]["parts"][0]["thoughtSignature"] == "a+/="


def test_anthropic_gets_its_signed_thinking_back_unchanged(project, provider):
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "a+/="},
        {"type": "redacted_thinking", "data": "b+/="},
        {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {}},
    ]
    reply = anthropic_reply("", stop="tool_use") | {"content": content}
    _, said, answered = second_turn(project, provider, "anthropic", reply)["messages"]
    assert said["content"] == content
    assert answered["content"] == [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "4"}]


@pytest.mark.parametrize(
    ("model", "name"),
    [("deepseek-chat", "max_tokens"), ("gpt-oss-20b", "max_tokens"), ("openai/o3", "max_completion_tokens")],
)
def test_the_output_limit_has_the_name_that_the_target_obeys(project, provider, model, name):
    project.configure(f'[routes.x]\ntargets = ["openai/{model}"]\n')
    with project.gateway() as gateway:
        ask_anthropic(gateway.url)
    assert {key: value for key, value in provider.requests[-1].json.items() if key.startswith("max_")} == {name: 50}


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("target", "field", "more", "dropped"),
    [
        ("anthropic", "content", {"type": "text", "text": "!", "citations": [{"cited_text": "x"}]}, ["citations"]),
        ("anthropic", "content", {"type": "text", "text": "!", "citations": None}, []),
        ("openai", "choices", {"index": 1, "message": {"content": "B"}}, ["choices after the first"]),
        (
            "responses",
            "output",
            {"type": "message", "content": [{"type": "output_text", "text": "!", "annotations": [{}]}]},
            ["citations"],
        ),
    ],
)
def test_what_a_translated_reply_leaves_out_is_listed(project, provider, target, field, more, dropped):
    route_to(project, target)
    reply = REPLIES[target]("Salut")
    provider.replies(reply | {field: [*reply[field], more]})
    with project.gateway() as gateway:
        ask_gemini(gateway.url)
        assert gateway.record()["execution"]["dropped"] == [f"reply: {each}" for each in dropped]

"""The official SDKs, with nothing changed but the base URL."""

import anthropic
import httpx2
import openai
import pytest
from google import genai

from support import replies
from support.replies import question

USAGE = {"input_tokens": 20, "output_tokens": 10, "estimated": False}
HI = question()["messages"]


@pytest.fixture
def gpt(gateway):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="caller-key", max_retries=0) as client:
        yield client


@pytest.fixture
def claude(gateway):
    with anthropic.Anthropic(base_url=gateway.url, api_key="caller-key", max_retries=0) as client:
        yield client


@pytest.fixture(params=["v1", "v1beta"])
def gemini(gateway, request):
    with genai.Client(
        api_key="caller-key", http_options={"base_url": gateway.url, "api_version": request.param}
    ) as client:
        yield client


def assert_recorded(gateway, provider, api, path, *, stream):
    record, (seen,) = gateway.record(), provider.requests
    assert path in seen.path
    assert (record["api"], record["outcome"], record["status"]) == (api, "ok", 200)
    assert record["response"]["text"] == "Hello"
    assert record["execution"]["stream"] is stream
    assert record["execution"]["requested_model"] == record["execution"]["served_model"] == "m"
    assert record["usage"].items() >= USAGE.items()
    assert gateway.get("/api/records/last/request").body == seen.body


def test_openai_chat(gateway, provider, gpt):
    assert gpt.chat.completions.create(**question()).choices[0].message.content == "Hello"
    assert_recorded(gateway, provider, "openai-chat", "/v1/chat/completions", stream=False)


def test_openai_chat_stream(gateway, provider, gpt):
    provider.streams(replies.chat_stream("Hel", "lo"))
    with gpt.chat.completions.stream(**question()) as stream:
        assert stream.get_final_completion().choices[0].message.content == "Hello"
    assert_recorded(gateway, provider, "openai-chat", "/v1/chat/completions", stream=True)


def test_openai_responses(gateway, provider, gpt):
    provider.replies(replies.responses_reply("Hello"))
    assert gpt.responses.create(model="m", input="Hi").output_text == "Hello"
    assert_recorded(gateway, provider, "openai-responses", "/v1/responses", stream=False)


def test_openai_responses_stream(gateway, provider, gpt):
    provider.streams(replies.responses_stream("Hel", "lo"))
    with gpt.responses.stream(model="m", input="Hi") as stream:
        assert stream.get_final_response().output_text == "Hello"
    assert_recorded(gateway, provider, "openai-responses", "/v1/responses", stream=True)


def test_openai_embeddings(gateway, provider, gpt):
    provider.replies(replies.embeddings_reply([0.5, 0.25]))
    assert gpt.embeddings.create(model="m", input="Hi").data[0].embedding == [0.5, 0.25]
    record = gateway.record()
    assert (record["api"], record["usage"]["input_tokens"]) == ("openai-embeddings", 4)


def test_anthropic(gateway, provider, claude):
    provider.replies(replies.anthropic_reply("Hello"))
    assert claude.messages.create(model="m", max_tokens=9, messages=HI).content[0].text == "Hello"
    assert_recorded(gateway, provider, "anthropic-messages", "/v1/messages", stream=False)


def test_anthropic_beta_stream(gateway, provider, claude):
    provider.streams(replies.anthropic_stream("Hel", "lo"))
    with claude.beta.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
        assert stream.get_final_text() == "Hello"
    assert_recorded(gateway, provider, "anthropic-messages", "/v1/messages", stream=True)


def test_gemini(gateway, provider, gemini):
    provider.replies(replies.gemini_reply("Hello"))
    assert gemini.models.generate_content(model="m", contents="Hi").text == "Hello"
    assert_recorded(gateway, provider, "gemini", "/models/m:generateContent", stream=False)


def test_gemini_stream(gateway, provider, gemini):
    provider.streams(replies.gemini_stream("Hel", "lo"))
    assert [part.text for part in gemini.models.generate_content_stream(model="m", contents="Hi")] == ["Hel", "lo"]
    assert_recorded(gateway, provider, "gemini", "/models/m:streamGenerateContent?alt=sse", stream=True)


def test_azure_works_by_settings_alone(project, provider):
    project.configure(f'[providers.azure]\napi = "openai"\nbase_url = "{provider.url}"\n')
    with project.gateway() as gateway:
        client = openai.AzureOpenAI(
            azure_endpoint=f"{gateway.url}/p/azure", api_key="caller-key", api_version="2026-01"
        )
        assert client.chat.completions.create(**question(model="prod")).choices[0].message.content == "Hello"
        assert gateway.record()["execution"]["provider"] == "azure"
    assert provider.requests[0].path == "/openai/deployments/prod/chat/completions?api-version=2026-01"
    assert provider.requests[0].headers["api-key"] == "caller-key"


def test_a_broken_stream_raises_in_every_sdk(gateway, provider, gpt, claude, gemini):
    provider.streams(replies.chat_stream("Hel")[:1], end=False)
    with pytest.raises(openai.APIConnectionError):
        list(gpt.chat.completions.create(**question(), stream=True))
    provider.streams(replies.anthropic_stream("Hel")[:3], end=False)
    with pytest.raises(anthropic.APIConnectionError):
        list(claude.messages.create(model="m", max_tokens=9, messages=HI, stream=True))
    provider.streams(replies.gemini_stream("Hel", "lo")[:1], end=False)
    with pytest.raises(httpx2.RemoteProtocolError):
        list(gemini.models.generate_content_stream(model="m", contents="Hi"))
    records = gateway.get("/api/records").json["records"]
    assert [record["outcome"] for record in records] == ["interrupted"] * 3


def test_an_error_inside_a_200_reaches_the_caller(gateway, provider, claude):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    provider.streams([*replies.anthropic_stream("Hel")[:3], replies.typed_event(error)])
    with pytest.raises(anthropic.APIError, match="Overloaded"):
        list(claude.messages.create(model="m", max_tokens=9, messages=HI, stream=True))
    record = gateway.record()
    assert (record["status"], record["outcome"], record["error_code"]) == (200, "error", "overloaded_error")


def test_other_endpoints_reach_their_own_provider_and_are_counted(project, provider):
    project.write(
        "playhead.toml",
        "".join(
            f'[providers.{name}]\nbase_url = "{provider.url}/{name}"\n' for name in ("openai", "anthropic", "gemini")
        ),
    )
    provider.replies({"data": [], "models": [], "input_tokens": 7, "totalTokens": 7})
    with project.gateway() as gateway:
        openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="k").models.list()
        claude = anthropic.Anthropic(base_url=gateway.url, api_key="k")
        claude.models.list()
        assert claude.messages.count_tokens(model="m", messages=HI).input_tokens == 7
        with genai.Client(api_key="k", http_options={"base_url": gateway.url}) as gemini:
            gemini.models.list()
            assert gemini.models.count_tokens(model="m", contents="Hi").total_tokens == 7
        assert gateway.get("/healthz").json["relayed"] == 5
    assert [seen.path.split("/")[1] for seen in provider.requests] == ["openai", *["anthropic"] * 2, *["gemini"] * 2]
    assert project.ls() == []

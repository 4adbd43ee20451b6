"""Vertex AI and Azure, through their official SDKs and identity libraries."""

import json
import os
import sys
from decimal import Decimal

import anthropic
import openai
import pytest
from azure.identity import DefaultAzureCredential, get_bearer_token_provider
from google import genai

import playhead
from playhead.settings import load_settings

from support.clouds import CLOUD_KEY, Cloud, start_entra
from support.replies import anthropic_reply, gemini_reply

CLAUDE, GEMINI = "claude-sonnet-4-5@20250929", "gemini-2.5-flash"
HI = [{"role": "user", "content": "Hi"}]
PLACE = "/projects/acme/locations/us-east5"


@pytest.fixture
def cloud(project, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("identity")
    with Cloud() as server:
        entra, variables = start_entra(server, folder)
        (folder / "google.json").write_text(json.dumps(server.service_account()))
        variables |= {
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            "NO_GCE_CHECK": "true",
            "AZURE_OPENAI_ENDPOINT": server.url,
            "ANTHROPIC_FOUNDRY_BASE_URL": f"{server.url}/anthropic/",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        server.settings = f'[providers.vertex]\nbase_url = "{server.url}"\n'
        project.configure(server.settings)
        with entra:
            yield server


def ask_gemini(stream, **options):
    with genai.Client(**options) as client:
        if stream:
            return "".join(chunk.text for chunk in client.models.generate_content_stream(model=GEMINI, contents="Hi"))
        return client.models.generate_content(model=GEMINI, contents="Hi").text


def ask_claude(client, stream, model=CLAUDE):
    with client:
        if stream:
            with client.messages.stream(model=model, max_tokens=50, messages=HI) as events:
                return events.get_final_text()
        return client.messages.create(model=model, max_tokens=50, messages=HI).content[0].text


def ask_azure(stream, **options):
    with openai.AzureOpenAI(api_version="2026-01-01", **options) as client:
        reply = client.chat.completions.create(model="support", messages=HI, stream=stream)
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)
        return reply.choices[0].message.content


def entra_token(audience):
    return get_bearer_token_provider(DefaultAzureCredential(), f"https://{audience}.azure.com/.default")


CLIENTS = {
    "vertex-gemini": lambda stream: ask_gemini(stream, vertexai=True, project="acme", location="us-east5"),
    "vertex-claude": lambda stream: ask_claude(anthropic.AnthropicVertex(project_id="acme", region="us-east5"), stream),
    "azure-entra": lambda stream: ask_azure(stream, azure_ad_token_provider=entra_token("cognitiveservices")),
    "foundry-entra": lambda stream: ask_claude(
        anthropic.AnthropicFoundry(azure_ad_token_provider=entra_token("ai")), stream, "claude-sonnet-4-5"
    ),
}


def record(name, stream=False):
    with playhead.recording() as recording:
        assert CLIENTS[name](stream) == "Hello"
        [found] = recording.records()
    return found


def assert_kept_nowhere(project, secrets):
    project.cli("export", "--to", "all.jsonl")
    files = [path.read_bytes() for path in project.path.rglob("*") if path.is_file()]
    assert secrets
    assert not [secret for secret in secrets for data in files if secret.encode() in data]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_call_is_recorded_replayed_with_a_new_token_and_played_back(project, cloud, name, stream):
    found = record(name, stream)
    assert (found.execution.provider, found.execution.stream) == (name.partition("-")[0], stream)
    assert (found.outcome, found.response.text, found.usage.output_tokens) == ("ok", "Hello", 10)
    assert stream or found.cost.usd > 0

    cloud.expire_all()
    project.cli("replay", found.id, "-n", 3)
    first, *again = cloud.calls
    assert [(each.path, each.body) for each in again] == [(first.path, first.body)] * 3
    assert len(cloud.tokens) == 2

    project.cli("promote", found.id, "--to", "fixtures")
    with playhead.recording(playback="fixtures"):
        assert CLIENTS[name](stream) == "Hello"
    assert len(cloud.calls) == 4
    assert_kept_nowhere(project, cloud.tokens)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("name", CLIENTS)
def test_a_call_is_edited_and_shared_without_its_project(project, cloud, name):
    found = record(name)
    project.cli("replay", found.id, "--edit", "Hi", "Good day")
    assert b"Good day" in cloud.calls[-1].body
    shared = project.cli("share", found.id).stdout
    assert "acme" not in shared
    project.cli(
        "replay",
        project.write("incident.json", shared),
        "--model",
        f"{found.execution.provider}/{GEMINI if name == 'vertex-gemini' else CLAUDE}",
    )
    assert len(cloud.calls) == 3


@pytest.mark.slow_after_first
@pytest.mark.parametrize("name", CLIENTS)
def test_a_token_that_is_about_to_expire_is_renewed(project, cloud, name):
    found = record(name)
    cloud.life_s = 60
    for _ in range(2):
        cloud.expire_all()
        project.cli("replay", found.id)
    assert len({each.headers["authorization"] for each in cloud.calls}) == 3


@pytest.mark.slow_after_first
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("name", "model", "path"),
    [
        ("vertex-gemini", CLAUDE, f"/v1{PLACE}/publishers/anthropic/models/{CLAUDE}:"),
        ("vertex-claude", GEMINI, f"/v1beta1{PLACE}/publishers/google/models/{GEMINI}:"),
        ("vertex-claude", "claude-haiku-4-5", f"/v1{PLACE}/publishers/anthropic/models/claude-haiku-4-5:"),
        ("vertex-claude", "foundry/claude-haiku-4-5", "/anthropic/v1/messages"),
        ("vertex-gemini", "azure/support", "/openai/v1/chat/completions"),
        (
            "foundry-entra",
            f"vertex/{CLAUDE}",
            f"/v1/projects/owner/locations/global/publishers/anthropic/models/{CLAUDE}:",
        ),
        (
            "azure-entra",
            f"vertex/{GEMINI}",
            f"/v1beta1/projects/owner/locations/global/publishers/google/models/{GEMINI}:",
        ),
    ],
)
def test_a_replay_moves_between_models_and_clouds(project, cloud, name, model, path, stream):
    project.cli("replay", record(name, stream).id, "--model", model)
    assert len(cloud.calls) == 2
    assert cloud.calls[1].path.startswith(path)


@pytest.mark.parametrize(
    ("name", "model", "reply", "path"),
    [
        ("vertex-gemini", "gemini/g", gemini_reply("Hello"), "/v1beta/models/g:generateContent"),
        ("vertex-claude", "anthropic/c", anthropic_reply("Hello"), "/v1/messages"),
    ],
)
def test_a_route_away_from_vertex_takes_no_token_or_project(project, provider, cloud, name, model, reply, path):
    routes = "".join(f'[routes."{each}"]\ntargets = ["{model}"]\n' for each in (CLAUDE, GEMINI))
    project.configure(cloud.settings + routes)
    provider.replies(reply)
    record(name)
    [sent] = provider.requests
    assert (sent.path, sent.headers["authorization"]) == (path, None)
    assert "anthropic_version" not in sent.json
    assert_kept_nowhere(project, cloud.tokens)


def test_a_route_reaches_claude_in_the_project_of_the_settings(project, cloud):
    place = 'project = "acme"\nlocation = "us-east5"\n'
    project.configure(f'{cloud.settings}{place}[routes.m]\ntargets = ["vertex/{CLAUDE}"]\n')
    with playhead.recording():
        assert ask_claude(anthropic.Anthropic(api_key="sk-ant-callers-own"), True, "m") == "Hello"
    [sent] = cloud.calls
    assert sent.path.startswith(f"/v1{PLACE}/publishers/anthropic/")
    assert "callers-own" not in str(sent.headers)


@pytest.mark.parametrize("lends", [False, True])
def test_a_caller_borrows_the_machines_identity_only_if_the_settings_say_so(project, cloud, lends):
    project.configure(cloud.settings + 'credentials = "google"\n' * lends)
    with project.gateway() as gateway:
        reply = gateway.call({"contents": []}, f"/v1{PLACE}/publishers/google/models/{GEMINI}:generateContent")
    assert (reply.status, len(cloud.tokens)) == ((200, 1) if lends else (401, 0))


def test_vertex_mode_by_variables_alone_is_recorded(cloud, monkeypatch):
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    with playhead.recording() as recording:
        with pytest.raises(genai.errors.ClientError, match="Set GOOGLE_CLOUD_PROJECT"):
            ask_gemini(False)
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
        assert ask_gemini(False) == "Hello"
        assert [each.execution.provider for each in recording.records()] == ["vertex"]
    assert cloud.calls[0].path.startswith("/v1beta1/projects/acme/locations/global/")


def test_each_sdk_keeps_its_own_address_for_vertex(provider, cloud, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{provider.url}/proxy/v1")
    provider.replies(anthropic_reply("Hello"))
    record("vertex-claude"), record("vertex-gemini")
    assert [each.path for each in provider.requests] == [
        f"/proxy/v1{PLACE}/publishers/anthropic/models/{CLAUDE}:rawPredict"
    ]
    assert len(cloud.calls) == 1


@pytest.mark.parametrize(
    ("variable", "ask"),
    [
        ("AZURE_OPENAI_API_KEY", lambda: ask_azure(False, api_key=CLOUD_KEY)),
        ("ANTHROPIC_FOUNDRY_API_KEY", lambda: ask_claude(anthropic.AnthropicFoundry(api_key=CLOUD_KEY), False)),
        ("GOOGLE_VERTEX_API_KEY", lambda: ask_gemini(False, vertexai=True, api_key=CLOUD_KEY)),
    ],
)
def test_a_call_with_a_key_is_replayed_with_one(project, cloud, monkeypatch, variable, ask):
    with playhead.recording():
        assert ask() == "Hello"
    monkeypatch.setenv(variable, CLOUD_KEY)
    project.cli("replay", "last")
    assert (len(cloud.calls), cloud.tokens) == (2, {})
    assert_kept_nowhere(project, [CLOUD_KEY])


def test_a_foundry_resource_gives_way_while_recording_and_comes_back(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_RESOURCE", "acme")
    with playhead.recording() as recording, anthropic.AnthropicFoundry(api_key=CLOUD_KEY) as client:
        assert str(client.base_url).startswith(recording.url)
        assert load_settings().providers["foundry"].base_url == "https://acme.services.ai.azure.com/anthropic"
    assert os.environ["ANTHROPIC_FOUNDRY_RESOURCE"] == "acme"


@pytest.mark.parametrize(
    ("name", "variable", "advice"),
    [
        ("vertex-claude", "GOOGLE_APPLICATION_CREDENTIALS", "gcloud auth"),
        ("azure-entra", "AZURE_FEDERATED_TOKEN_FILE", "az login"),
    ],
)
def test_a_replay_without_a_token_sends_nothing_and_says_what_to_do(
    project, cloud, monkeypatch, name, variable, advice
):
    found = record(name)
    monkeypatch.setenv(variable, str(project.write("damaged", "[]")))
    assert advice in " ".join(project.cli("replay", found.id).output.split())
    assert len(cloud.calls) == 1
    assert project.ls("is:replay")[0]["retry_class"] == "do_not_retry"


@pytest.mark.parametrize(
    ("traffic", "factor"), [("ON_DEMAND", "1"), ("ON_DEMAND_PRIORITY", "1.8"), ("ON_DEMAND_FLEX", "0.5")]
)
def test_the_type_of_traffic_sets_the_price(cloud, traffic, factor):
    cloud.usage = {"trafficType": traffic}
    assert record("vertex-gemini").cost.usd == (20 * Decimal("0.3") + 10 * Decimal("2.5")) * Decimal(factor) / 10**6


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("host", "location", "factor"),
    [("aiplatform", "global", "1"), ("us-east5-aiplatform", "us-east5", "1.1"), ("aiplatform.eu.rep", "eu", "1.1")],
)
def test_an_imported_call_keeps_its_location_and_replays_at_the_provider(project, cloud, host, location, factor):
    path = f"/v1/projects/acme/locations/{location}/publishers/anthropic/models/{CLAUDE}:rawPredict"
    body = {"anthropic_version": "vertex-2023-10-16", "max_tokens": 9, "messages": HI}
    request = {"method": "POST", "uri": f"https://{host}.googleapis.com{path}", "body": json.dumps(body)}
    request["headers"] = {"authorization": ["Bearer ya29.recorded-token-4711"]}
    response = {"status": {"code": 200}, "headers": {}, "body": {"string": json.dumps(anthropic_reply("Hello"))}}
    project.cli(
        "import", project.write("a.yaml", json.dumps({"interactions": [{"request": request, "response": response}]}))
    )
    [found] = project.ls("provider:vertex")
    assert found["execution"]["base_url"] == f"https://{host}.googleapis.com"
    assert Decimal(str(found["cost"]["usd"])) == (20 * 3 + 10 * 15) * Decimal(factor) / 10**6
    (project.path / "a.yaml").unlink()
    assert_kept_nowhere(project, ["recorded-token"])
    project.cli("replay", found["id"])
    assert cloud.calls[0].path == path.replace("acme", "owner").replace(location, "global")


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform"),
        ("europe-west4", "europe-west4-aiplatform"),
        ("us", "aiplatform.us.rep"),
        ("example.invalid#", "aiplatform"),
    ],
)
def test_a_location_chooses_only_among_googles_hosts(project, location, host):
    vertex = load_settings().providers["vertex"]
    chosen = vertex.for_path(f"/v1/projects/p/locations/{location}/publishers/google/models/m:generateContent")
    assert chosen.base_url == f"https://{host}.googleapis.com"
    assert vertex.serves(chosen.base_url)


PROGRAM = """
import anthropic, openai
from google import genai
hi = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
google = genai.Client(vertexai=True, project="acme", location="us-east5")
print(google.models.generate_content(model="gemini-2.5-flash", contents="Hi").text)
for client in anthropic.AnthropicVertex(project_id="acme", region="global"), anthropic.AnthropicFoundry():
    print(client.messages.create(model="claude-sonnet-4-5", **hi).content[0].text)
print(openai.AzureOpenAI(api_version="1").chat.completions.create(model="d", **hi).choices[0].message.content)
"""


@pytest.mark.slow
def test_run_records_and_plays_back_every_sdk(project, cloud):
    keys = {"AZURE_OPENAI_API_KEY": CLOUD_KEY, "ANTHROPIC_FOUNDRY_API_KEY": CLOUD_KEY}
    command = "--", sys.executable, project.write("app.py", PROGRAM)
    done = project.spawn("run", *command, env=keys | {"ANTHROPIC_FOUNDRY_RESOURCE": "unused"})
    assert done.stdout == "Hello\n" * 4, done.stderr
    for found in project.ls():
        project.cli("promote", found["id"], "--to", "fixtures")
    done = project.spawn("run", "--playback", "fixtures", *command)
    assert (done.returncode, done.stdout, len(cloud.calls)) == (0, "Hello\n" * 4, 4), done.stderr


def test_playback_needs_no_google_account(project, cloud, monkeypatch):
    for name in ("vertex-gemini", "vertex-claude"):
        project.cli("promote", record(name).id, "--to", "fixtures")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(project.path / "none"))
    with playhead.recording(playback="fixtures"):
        assert CLIENTS["vertex-gemini"](False) == ask_claude(anthropic.AnthropicVertex(), False) == "Hello"
    assert (len(cloud.calls), len(cloud.tokens)) == (2, 2)


def test_turns_with_claude_make_a_thread_and_counting_tokens_makes_no_record(project, cloud):
    with playhead.recording() as recording, anthropic.AnthropicVertex(project_id="acme", region="global") as client:
        client.messages.create(model=CLAUDE, max_tokens=9, messages=HI)
        later = [*HI, {"role": "assistant", "content": "Hello"}, {"role": "user", "content": "And?"}]
        client.messages.create(model=CLAUDE, max_tokens=9, messages=later)
        with pytest.raises(anthropic.BadRequestError):
            client.messages.count_tokens(model=CLAUDE, messages=HI)
    assert len(project.ls("thread:last")) == 2
    assert recording.relayed == 1


def test_a_forgotten_azure_key_is_named_and_no_token_is_sought(project, provider, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.url)
    project.configure('[providers.azure]\napi_key_env = "MY_AZURE_KEY"\n')
    with playhead.recording():
        ask_azure(False, api_key=CLOUD_KEY)
    assert "MY_AZURE_KEY is not set" in " ".join(project.cli("replay", "last", expect=2).output.split())


@pytest.mark.parametrize("name", ["vertex-gemini", "vertex-claude"])
def test_a_caller_at_vertex_gets_a_stream_from_another_api(project, cloud, name):
    routes = "".join(f'[routes."{each}"]\ntargets = ["azure/support"]\n' for each in (CLAUDE, GEMINI))
    project.configure(cloud.settings + routes)
    assert record(name, stream=True).execution.provider == "azure"
    assert_kept_nowhere(project, cloud.tokens)

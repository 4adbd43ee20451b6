"""Other clients' base-URL variables, other hosts' keys, and Codex."""

import json
import os
import sys
import urllib.request

import pytest

import playhead
from playhead.settings import load_settings

from support.provider import Provider
from support.replies import anthropic_reply, chat_reply, gemini_reply, question

CHAT, CLAUDE = (question(), chat_reply("Hello")), (question(max_tokens=9), anthropic_reply("Hello"))
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}, gemini_reply("Hello")


def post(variable, path, body):
    return json.load(urllib.request.build_opener().open(os.environ[variable] + path, json.dumps(body).encode()))


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("variable", "ending", "path", "call"),
    [
        ("ANTHROPIC_API_URL", "", "/v1/messages", CLAUDE),
        ("ANTHROPIC_API_BASE", "/v1/messages", "", CLAUDE),
        ("GEMINI_API_BASE", "/v1beta", "/models/m:generateContent", GEMINI),
        ("AZURE_API_BASE", "/", "/openai/deployments/d/chat/completions?api-version=1", CHAT),
        ("GROQ_BASE_URL", "", "/openai/v1/chat/completions", CHAT),
        ("HOSTED_VLLM_API_BASE", "/v1", "/chat/completions", CHAT),
    ],
)
def test_a_clients_own_variable_is_recorded_replayed_and_played_back(
    project, monkeypatch, variable, ending, path, call
):
    request, reply = call
    with Provider() as host:
        host.replies(reply)
        monkeypatch.setenv(variable, host.url + ending)
        with playhead.recording() as recording:
            assert post(variable, path, request) == reply
        assert [record.preview.answer for record in recording.records()] == ["Hello"]
        project.cli("promote", "last", "--to", "fixtures")
        project.cli("replay", "last", "-n", "1")
        with playhead.recording(playback="fixtures") as playing:
            assert post(variable, path, request) == reply
        assert (playing.played, playing.direct) == (1, {})
    assert [seen.path for seen in host.requests] == [ending.rstrip("/") + path] * 2


def test_playback_sets_the_variable_and_key_that_the_fixtures_were_recorded_with(project, provider, monkeypatch):
    monkeypatch.setenv("AZURE_API_BASE", provider.url)
    with playhead.recording():
        post("AZURE_API_BASE", "/openai/v1/chat/completions", question())
    project.cli("promote", "last", "--to", "fixtures")
    monkeypatch.delenv("AZURE_API_BASE")
    assert "set AZURE_API_BASE=" in project.cli("replay", "last", expect=2).stderr
    with playhead.recording(playback="fixtures"):
        assert post("AZURE_API_BASE", "/openai/v1/chat/completions", question())["choices"]
        assert ("AZURE_API_KEY" in os.environ, "GROQ_API_KEY" in os.environ) == (True, False)


def test_a_hosts_key_makes_a_provider_but_is_not_lent_to_another_of_its_name(project, monkeypatch):
    assert "groq" not in load_settings().providers
    monkeypatch.setenv("GROQ_API_KEY", "made-up")
    monkeypatch.setenv("MISTRAL_API_BASE", "not an address")
    assert load_settings().providers["groq"].key == "made-up"
    project.configure('[providers.groq]\napi = "openai"\nbase_url = "http://127.0.0.1:1"')
    assert load_settings().providers["groq"].key is None


def test_of_two_gemini_keys_the_sdks_choice_is_taken(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "second")
    monkeypatch.setenv("GOOGLE_API_KEY", "first")
    assert load_settings().providers["gemini"].key == "first"


def test_anthropics_token_goes_as_a_bearer_in_a_replay_from_another_api(project, provider, monkeypatch):
    with project.gateway() as gateway:
        gateway.call(question())
    project.write("playhead.toml", f'[providers.anthropic]\nbase_url = "{provider.url}"')
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "made-up-token")
    provider.replies(anthropic_reply("Hello"))
    project.cli("replay", "last", "-n", "1", "--model", "anthropic/m")
    headers = provider.requests[-1].headers
    assert (headers["authorization"], headers["x-api-key"]) == ("Bearer made-up-token", None)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="a shell script stands in for Codex")
@pytest.mark.parametrize(
    ("sign_in", "settings", "is_pointed"),
    [
        ({"OPENAI_API_KEY": "k"}, "", True),
        ({"OPENAI_API_KEY": None, "tokens": {"access_token": "t"}}, "", False),
        ({"OPENAI_API_KEY": "k"}, 'model_provider = "mine"', False),
    ],
)
def test_codex_is_pointed_at_the_gateway_only_if_it_would_call_openai(project, sign_in, settings, is_pointed):
    project.write("codex", '#!/bin/sh\necho "$@"').chmod(0o755)
    project.write("home/auth.json", json.dumps(sign_in))
    project.write("home/config.toml", settings)
    done = project.spawn("run", "--", "./codex", "exec", "Hi", env={"CODEX_HOME": "home"})
    assert done.stdout.startswith('-c openai_base_url="http://127.0.0.1:' if is_pointed else "exec Hi")

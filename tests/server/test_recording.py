"""`playhead run`, `recording()` and the package's public surface."""

import inspect
import json
import os
import signal
import subprocess
import sys

import anthropic
import openai
import pytest

import playhead

from support.project import PLAYHEAD, Client, eventually
from support.provider import Provider
from support.replies import question

APP = """
import json, os, sys, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}).encode()
for _ in range(2):
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
print("from the program")
sys.exit(7)
"""


def test_run_records_a_program_and_exits_as_it_did(project, provider):
    (project.path / "playhead.toml").unlink()
    variables = {
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "HTTP_PROXY": "http://127.0.0.1:9",
        "NO_PROXY": provider.url[7:],
    }
    done = project.spawn("run", "--", sys.executable, "-c", APP, env=variables)
    assert (done.returncode, done.stdout) == (7, "from the program\n")
    assert "2 calls" in done.stderr
    first, second = project.ls()
    assert first["session"] == second["session"] is not None


@pytest.mark.slow
def test_run_gives_advice_when_nothing_was_recorded(project):
    done = project.spawn("run", "--json", "--", sys.executable, "-c", "print('hi')")
    assert json.loads(done.stdout).items() >= {"exit_code": 0, "recorded": 0}.items()
    assert "base_url" in done.stderr


def test_run_names_a_program_that_is_not_there(project):
    assert "'no-such-program'" in project.cli("run", "--", "no-such-program", expect=2).stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_run_passes_a_signal_on(project):
    program = "import pathlib, time; pathlib.Path('started').touch(); time.sleep(60)"
    with subprocess.Popen([*PLAYHEAD, "run", "--", sys.executable, "-c", program], stderr=subprocess.PIPE) as run:
        eventually((project.path / "started").exists)
        run.terminate()
        assert run.wait(30) == 128 + signal.SIGTERM


def test_recording_points_the_sdks_at_a_gateway_and_restores_them(project, monkeypatch):
    with Provider() as upstream:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
        before = dict(os.environ)
        with pytest.raises(KeyError), playhead.recording() as recording:
            openai.OpenAI(api_key="none").chat.completions.create(**question("first"))
            openai.OpenAI(api_key="none").chat.completions.create(**question("second"))
            raise KeyError
    assert dict(os.environ) == before
    assert [record.preview.question for record in recording.records()] == ["first", "second"]
    # The key in the settings file belongs to the address there.
    assert [seen.headers["authorization"] for seen in upstream.requests] == ["Bearer none"] * 2


def test_inside_a_recording_the_upstream_is_still_the_real_one(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    with playhead.recording() as outer, playhead.recording() as inner:
        openai.OpenAI(api_key="none").chat.completions.create(**question())
        result = playhead.replay(inner.records()[0])
    assert result.replays[0].comparison.content_exact_match
    assert (outer.recorded, inner.recorded, len(provider.requests)) == (0, 1, 2)


def keys_seen(host):
    return [seen.headers["authorization"] for seen in host.requests]


def test_a_login_token_reaches_its_own_provider_or_none(project):
    with Provider() as theirs, Provider() as other:
        project.write(
            "playhead.toml",
            f'providers.anthropic.base_url = "{theirs.url}"\nproviders.openai.base_url = "{other.url}/v1"\n',
        )
        login, beta = {"refresh_token": "secret"}, {"anthropic-beta": "oauth-2025-04-20"}
        with playhead.recording() as recording:
            gateway, named = Client(recording.url), os.environ["ANTHROPIC_BASE_URL"].removeprefix(recording.url)
            gateway.call(login, f"{named}/v1/oauth/token")
            gateway.call(login, "/v1/oauth/token", beta)
            doubtful = [
                gateway.call(login, "/v1/oauth/token"),
                gateway.call(login, "/v1/files", beta | {"openai-beta": "1"}),
                gateway.get("/v1/models", {"x-api-key": "secret"}),
            ]
    assert [reply.status for reply in doubtful] == [400] * 3
    assert ([seen.path for seen in theirs.requests], other.requests) == (["/v1/oauth/token"] * 2, [])


def test_routes_apply_inside_a_recording(project, provider):
    project.configure('[routes.smart]\ntargets = ["openai/big"]\n')
    with playhead.recording() as recording:
        openai.OpenAI(api_key="caller-key").chat.completions.create(**question() | {"model": "smart"})
    assert [(seen.path, seen.json["model"]) for seen in provider.requests] == [("/v1/chat/completions", "big")]
    assert recording.records()[0].execution.resolved_model == "big"


def test_openai_api_base_leads_only_the_clients_that_read_it(project, provider, monkeypatch):
    with Provider() as other:
        monkeypatch.setenv("OPENAI_API_BASE", f"{other.url}/v1")
        with playhead.recording() as recording:
            sdk = openai.OpenAI(api_key="sdk-key")
            sdk.chat.completions.create(**question())
            framework = openai.OpenAI(api_key="framework-key", base_url=os.environ["OPENAI_API_BASE"])
            framework.chat.completions.create(**question())
            with pytest.raises(openai.BadRequestError, match="OPENAI_BASE_URL"):
                sdk.chat.completions.with_raw_response.create(**question())
        assert (keys_seen(provider), keys_seen(other)) == (["Bearer sdk-key"], ["Bearer framework-key"])
        playhead.replay(recording.records()[1])
        assert len(other.requests) == 2


def test_rules_budgets_and_prices_for_openai_cover_the_address_in_openai_api_base(project, monkeypatch):
    project.configure(
        '[[capture]]\nwhere = "provider:openai"\nkeep = "metadata"\n'
        '[[budgets]]\nwhere = "provider:openai"\nlimit_usd = 1\nperiod = "day"\n'
        '[[prices]]\nprovider = "openai"\nmodel = "big"\ninput = 1e6\noutput = 1e6\n'
    )
    with Provider() as other:
        monkeypatch.setenv("OPENAI_API_BASE", f"{other.url}/v1")
        statuses = []
        for _ in range(2):
            with playhead.recording() as recording:
                path = os.environ["OPENAI_API_BASE"].removeprefix(recording.url) + "/chat/completions"
                statuses.append(Client(recording.url).call(question("zebra", model="big"), path).status)
    (record,) = project.ls("provider:openai", "outcome:ok")
    assert (statuses, record["execution"]["provider"]) == ([200, 402], "openai-api-base")
    assert float(record["cost"]["usd"]) > 1
    assert project.ls("zebra") == project.ls("not:provider:openai") == []


def test_with_no_base_url_in_the_settings_the_sdk_does_not_follow_openai_api_base(project, provider, monkeypatch):
    with Provider() as other:
        monkeypatch.setenv("OPENAI_API_BASE", f"{other.url}/v1")
        (project.path / "playhead.toml").unlink()
        with playhead.open_store() as store:
            assert store.settings.providers["openai-default"].base_url == "https://api.openai.com/v1"
        project.write("playhead.toml", f'providers.openai-default = {{api = "openai", base_url = "{provider.url}/v1"}}')
        with playhead.recording():
            openai.OpenAI(api_key="sdk-key").chat.completions.create(**question())
    assert (keys_seen(provider), keys_seen(other)) == (["Bearer sdk-key"], [])


def test_an_anthropic_profile_keeps_its_own_address(project, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(project.path / "anthropic"))
    with Provider() as usual, Provider() as staging:
        for name, host in [("default", usual), ("staging", staging)]:
            config = {"base_url": host.url, "authentication": {"type": "user_oauth"}}
            project.write(f"anthropic/configs/{name}.json", json.dumps(config))
            saved = {"type": "oauth_token", "access_token": f"{name}-token"}
            project.write(f"anthropic/credentials/{name}.json", json.dumps(saved)).chmod(0o600)
        with playhead.recording() as recording:
            for arguments in ({}, {"profile": "staging"}, {"api_key": "plain-key"}):
                anthropic.Anthropic(**arguments).messages.create(**question(), max_tokens=9)
    seen = [keys_seen(host) for host in (usual, staging, provider)]
    assert (seen, recording.recorded) == ([["Bearer default-token"], ["Bearer staging-token"], ["Bearer plain-key"]], 3)


def test_a_key_for_the_address_in_dotenv_goes_to_no_other(project, provider, monkeypatch):
    with Provider() as other:
        project.write(".env", f'# Local\nexport OPENAI_BASE_URL="{other.url}/v1"\n')
        with playhead.recording(), pytest.raises(openai.BadRequestError, match="OPENAI_BASE_URL"):
            openai.OpenAI(api_key="other-key").chat.completions.create(**question())
        monkeypatch.setenv("OPENAI_BASE_URL", f"{other.url}/v1")
        with playhead.recording():
            openai.OpenAI(api_key="other-key").chat.completions.create(**question())
            assert "OPENAI_API_BASE" not in os.environ
    assert (keys_seen(provider), keys_seen(other)) == ([], ["Bearer other-key"])


def test_importing_playhead_loads_nothing_heavy():
    program = (
        "import sys, playhead; print([m for m in sys.modules if m.startswith(('playhead.', 'msgspec', 'aiohttp'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_every_public_name_is_documented():
    assert [name for name in playhead.__all__ if not inspect.getdoc(getattr(playhead, name))] == []

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request

import pytest

import playhead

from support.project import PLAYHEAD, kill_all


def test_the_demo_really_goes_from_thumbs_to_the_stale_sentence_the_agents_step_and_a_test(project):
    steps = [json.loads(line) for line in project.cli("demo", "--json").stdout.splitlines()]
    listed, triaged, tried, blamed, forked, _, tested = [step for step in steps if step["command"]]
    assert {vote["value"] for record in listed["output"] for vote in record["feedback"]} == {"down"}
    (group,) = triaged["output"][0]["groups"]
    assert (group["cause"]["verdict"], group["cause"]["quotes"]) == (
        "confirmed",
        ["Goods may be sent back for 90 days."],
    )
    assert [scenario["verdict"] for scenario in tried["output"][0]["scenarios"]] == ["better"]

    (finding,), (replay,) = blamed["output"], forked["output"]
    assert (finding["verdict"], finding["step"]["number"], finding["step"]["part"]) == ("step", 3, "tool_result")
    assert [trigger["text"] for trigger in finding["triggers"]] == ["Furniture may be returned within 90 days."]
    assert [fork["passed"] for fork in replay["forks"]] == [True] * 3
    assert [fixture["verdict"] for fixture in tested["output"][0]["fixtures"]] == ["passed"]


@pytest.mark.slow
def test_the_demo_shows_its_commands_and_touches_nothing_of_the_users(project, provider, monkeypatch):
    settings = project.write("playhead.toml", "not even TOML")
    temporary = project.path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("PLAYHEAD_CONFIG", str(settings))
    monkeypatch.setenv("PLAYHEAD_SIMILARITY", "openai/embedder")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    shown = project.cli("demo", "--no-serve").stdout.splitlines()
    assert "simulated" in shown[0]
    commands = [line.split()[2] for line in shown if line.startswith("$ playhead ")]
    assert " ".join(commands) == "ls triage impact explain replay promote test"
    assert provider.requests == []
    assert sorted(project.path.rglob("*")) == [settings, temporary]


@pytest.mark.slow
def test_a_port_in_use_is_refused_before_the_story(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = project.spawn("demo", "--port", taken.getsockname()[1])
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "Choose another with --port" in refused.stderr


@pytest.fixture
def served_demo(project):
    environment = os.environ | {"TMPDIR": str(project.path)}
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8", "start_new_session": True}
    with subprocess.Popen([*PLAYHEAD, "demo", "--port", "0"], env=environment, **options) as process:
        yield process
        kill_all(process)


@pytest.mark.skipif(sys.platform == "win32", reason="Sends SIGINT")
@pytest.mark.slow
def test_the_demo_serves_days_of_replayable_traffic_until_ctrl_c(project, served_demo):
    url = next(found[0] for line in served_demo.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+/", line)))
    with urllib.request.urlopen(url) as page:
        assert page.headers.get_content_type() == "text/html"

    (folder,) = project.path.glob("playhead-demo-*")
    config = folder / "playhead.toml"
    assert "Never promise a refund." in (folder / "prompts" / "support.md").read_text(encoding="utf-8")
    with playhead.open_store(config) as store:
        calls = list(store.find(summary=True))
    assert (calls[0].created_at - calls[-1].created_at).days >= 2
    assert {call.status for call in calls} == {200, 429, 503}
    assert all(call.cost.usd for call in calls if call.status == 200)

    failed = next(call for call in calls if call.status == 429)
    longest = max((call for call in calls if call.scenario == "orders"), key=lambda call: call.usage.input_tokens)
    for call in (failed, longest):
        project.cli("replay", call.id, "--config", config)
        with playhead.open_store(config) as store:
            assert [replay.outcome for replay in store.replays(call.id)] == ["ok"]

    os.killpg(served_demo.pid, signal.SIGINT)
    assert "Traceback" not in served_demo.stderr.read()
    assert served_demo.wait() == 0
    assert not folder.exists()

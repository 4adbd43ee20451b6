"""`playhead run`, `recording()` and the package's public surface."""

import inspect
import json
import os
import signal
import subprocess
import sys

import openai
import pytest

import playhead

from support.project import PLAYHEAD, eventually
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


def test_importing_playhead_loads_nothing_heavy():
    program = (
        "import sys, playhead; print([m for m in sys.modules if m.startswith(('playhead.', 'msgspec', 'aiohttp'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_every_public_name_is_documented():
    assert [name for name in playhead.__all__ if not inspect.getdoc(getattr(playhead, name))] == []

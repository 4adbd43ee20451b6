import itertools
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.provider import Provider
from support.replies import chat_reply

EXAMPLE = Path(__file__).parents[2] / "examples" / "agent_test"
OFFLINE = "http://127.0.0.1:1"

# The SDKs take a second to import, so only the agent uses one. This reads the same variables at the same moment.
CLIENT = """
import json, os, urllib.request

class Client:
    def __init__(self):
        self.url, self.key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]

    def ask(self, text):
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
        headers = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(f"{self.url}/chat/completions", body, headers)) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]
"""
CONFTEST = """
import os, pytest
from client import Client

if "CI" not in os.environ:
    os.environ.setdefault("OPENAI_API_KEY", "loaded-late-4f1c")
early = Client()

@pytest.fixture(scope="session")
def llm():
    assert early.ask("warm up").startswith("warm up")
    return early

@pytest.fixture
def around(llm):
    yield llm.ask("setup")
    llm.ask("teardown")
"""
SUITE = """
import asyncio, subprocess, sys, pytest
from concurrent.futures import ThreadPoolExecutor

pytestmark = pytest.mark.playhead

def test_repeats(llm):
    assert [llm.ask("again") for _ in range(3)] == ["again 1", "again 2", "again 3"]

def test_fixtures(around):
    assert around == "setup 1"

@pytest.mark.parametrize("text", ["x" * 400 + "1", "x" * 400 + "2", "a/b:C", "a/b:c"])
def test_names(llm, text):
    assert llm.ask(text) == f"{text} 1"

class TestElsewhere:
    @pytest.mark.asyncio
    async def test_async(self, llm):
        assert await asyncio.to_thread(llm.ask, "async") == "async 1"

    def test_threads(self, llm):
        assert list(ThreadPoolExecutor().map(llm.ask, "pq")) == ["p 1", "q 1"]

    def test_subprocess(self):
        program = "from client import Client; print(Client().ask('write to ada@lovelace.org'))"
        assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("org 1\\n")
"""


def run_pytest(*args, upstream, expect=0, **variables):
    inherited = {name: value for name, value in os.environ.items() if not re.match(r"CI$|PYTEST_|PLAYHEAD_MODE", name)}
    own = {"OPENAI_BASE_URL": f"{upstream}/v1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "playhead", *args]
    done = subprocess.run(command, env=inherited | own | variables, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


def write(**modules):
    for name, source in modules.items():
        Path(f"{name}.py").write_text(source, encoding="utf-8")


def counts_each_question(provider):
    counters = {}

    def answer(request):
        text = request.json["messages"][0]["content"]
        request.reply(chat_reply(f"{text} {next(counters.setdefault(text, itertools.count(1)))}"))

    provider.answer = answer


def saved():
    return {path.as_posix(): path.read_bytes() for path in Path("fixtures").rglob("*.json")}


def test_a_marked_test_is_recorded_once_and_then_needs_no_provider(provider):
    test = "@pytest.mark.playhead\ndef test_it():\n    assert Client().ask('Hi') == 'Hello'\n"
    write(test_it=f"import pytest{CLIENT}\n{test}")
    assert "Recorded 1 fixture" in run_pytest(upstream=provider.url, OPENAI_API_KEY="none")
    assert "1 passed" in run_pytest(upstream=OFFLINE, CI="1")
    assert len(provider.requests) == 1


@pytest.mark.slow
def test_a_marked_tests_client_keeps_its_own_address_and_can_read_no_records(project, provider):
    test = """
@pytest.mark.playhead
def test_it():
    assert Client().ask("Hi") == "Hello"
    with pytest.raises(OSError, match="401"):
        urllib.request.urlopen(os.environ["PLAYHEAD_GATEWAY"] + "/api/records")
"""
    write(test_it=f"import pytest{CLIENT}\n{test}")
    with Provider() as other:
        variables = {"OPENAI_BASE_URL": "", "OPENAI_API_BASE": f"{other.url}/v1", "OPENAI_API_KEY": "none"}
        assert "Recorded 1 fixture" in run_pytest(upstream="", **variables)
        # This leaves a live call's address in doubt, but the fixture answers.
        project.write(".env", f"OPENAI_BASE_URL={other.url}/v1")
        assert "1 passed" in run_pytest(upstream="", **variables)
    assert (len(provider.requests), other.requests) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize("first", ["pass", "monkeypatch.chdir(tmp_path)", "monkeypatch.chdir('sub')"])
def test_filling_sends_no_key_past_the_address_in_dotenv(project, provider, first):
    test = f"@pytest.mark.playhead\ndef test_it(monkeypatch, tmp_path):\n    {first}\n    Client().ask('Hi')\n"
    write(test_it=f"import pytest{CLIENT}\n{test}")
    project.write("sub/empty", "")
    project.write(".env", f"OPENAI_BASE_URL={OFFLINE}/v1")
    output = run_pytest(upstream="", expect=1, OPENAI_BASE_URL="", OPENAI_API_KEY="for-the-other-host")
    assert ("400" in output, provider.requests) == (True, [])


@pytest.mark.slow
def test_a_pasted_secret_is_masked_in_a_tests_fixture_and_still_matches(provider):
    secret = "sk-proj-" + "Ab3dE6gH9jK2mN5p" * 3
    write(
        test_it=f"import pytest{CLIENT}\n@pytest.mark.playhead\ndef test_it():\n    Client().ask('Is {secret} good?')\n"
    )
    assert "Recorded 1 fixture" in run_pytest(upstream=provider.url, OPENAI_API_KEY="none")
    assert [b"Ab3dE6" in data for data in saved().values()] == [False]
    assert "1 passed" in run_pytest(upstream=OFFLINE, CI="1")


@pytest.mark.slow
def test_an_agent_recorded_once_passes_with_the_provider_stopped_and_no_key():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    shipped, script = saved(), runpy.run_path("scripted_provider.py")["reply_to"]
    shutil.copytree("fixtures", "shipped/fixtures")
    shutil.copy("test_agent.py", "shipped")
    with Provider() as provider:
        provider.answer = lambda request: request.reply(script(request.json))
        output = run_pytest("--playhead=record", "test_agent.py", upstream=provider.url, OPENAI_API_KEY="none")
    assert "Recorded 3 fixtures" in output
    assert len(provider.requests) == 3
    assert saved().keys() == shipped.keys()
    assert saved() != shipped
    assert "2 passed" in run_pytest("--import-mode=importlib", upstream=provider.url, CI="true")


@pytest.mark.slow
def test_a_suite_is_filled_and_then_plays_back_in_parallel(provider):
    write(client=CLIENT, conftest=CONFTEST, test_suite=SUITE)
    counts_each_question(provider)
    output = run_pytest("-p", "asyncio", upstream=provider.url)
    assert "Recorded 14 fixtures" in output
    assert re.search(r"Warning: .*test_subprocess.*email", output)
    assert {request.headers["authorization"] for request in provider.requests} == {"Bearer loaded-late-4f1c"}
    assert b"loaded-late" not in b"".join(saved().values())
    folders = [path.name for path in Path("fixtures/test_suite").glob("test_names*")]
    assert len(folders) == 4
    assert all(re.fullmatch(r"[a-z0-9_-]{1,48}", name) for name in folders)

    shutil.rmtree(".playhead")
    shutil.copytree("fixtures/test_suite/test_fixtures", "fixtures/test_suite/test_renamed")
    write(test_suite=SUITE.replace("range(3)", "range(2)").replace(', "again 3"', ""))
    output = run_pytest("-p", "asyncio", "-p", "xdist", "-n2", upstream=provider.url, CI="1")
    assert re.search(r"Unused: 1 fixture\n.*test_repeats.003\.json\n.*1 folder\n.*test_renamed\n", output)
    assert len(provider.requests) == 14
    assert not Path(".playhead").exists()


@pytest.mark.slow
def test_misses_fail_and_only_a_passing_test_changes_its_fixtures(provider):
    suite = """
import contextlib, os, pytest
from client import Client

early = Client()

def test_unmarked():
    assert os.environ["OPENAI_BASE_URL"] == os.environ["ORIGINAL"]
    assert early.ask("unmarked").startswith("unmarked")

@pytest.mark.playhead
def test_swallows():
    with contextlib.suppress(OSError):
        early.ask("Quote the policy.")
    assert "BROKEN" not in os.environ
"""
    sharing = """
@pytest.mark.playhead("fixtures/test_it/test_swallows", ignore_patterns=["policy|rules"], allow_repeats=True)
def test_shares():
    assert early.ask("Quote the rules.") == early.ask("Quote the rules.") == "Quote the policy. 1"

@pytest.mark.playhead("fixtures/test_it/test_swallows", ignore_fields="messages.*.content")
def test_ignores():
    assert early.ask("Anything") == "Quote the policy. 1"

@pytest.mark.playhead("fixtures/test_it/test_swallows")
def test_asks_too_often():
    early.ask("Quote the policy.")
    early.ask("Quote the policy.")

@pytest.mark.playhead(ignore="date")
def test_mistyped():
    pass
"""
    write(client=CLIENT, test_it=suite)
    counts_each_question(provider)
    live = {"upstream": provider.url, "ORIGINAL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
    run_pytest(**live, CI="false")
    first = saved()
    assert list(first) == ["fixtures/test_it/test_swallows/001.json"]
    assert "Not saved" in run_pytest(**live, PLAYHEAD_MODE="record", BROKEN="1", expect=1)

    write(test_it=suite.replace("policy", "policy briefly") + sharing)
    output = run_pytest("-o", "playhead=playback", **live, expect=1)
    assert "2 failed, 3 passed, 1 error" in output
    assert "already played. It was recorded once" in output
    assert re.search(r"(?s)001\.json.*- .*Quote the policy\..*\+ .*Quote the policy briefly\.", output)
    assert "Did you mean 'ignore_fields'?" in output
    assert b"briefly" not in b"".join(request.body for request in provider.requests)
    assert saved() == first


@pytest.mark.slow
def test_a_miss_that_is_swallowed_at_import_time_fails_the_run():
    swallows = "with contextlib.suppress(OSError):\n    Client().ask('Hi')\n"
    write(test_it=f"import contextlib, pytest{CLIENT}\n{swallows}@pytest.mark.playhead\ndef test_it():\n    pass\n")
    assert "outside any test" in run_pytest(upstream=OFFLINE, CI="1", expect=1)


def test_a_suite_without_the_mark_is_left_alone():
    write(
        test_plain="""
import os, sys

def test_plain():
    "@pytest.mark.playhead"
    assert os.environ["OPENAI_BASE_URL"].endswith(":1/v1")
    assert not {"OPENAI_API_KEY", "PLAYHEAD_GATEWAY"} & set(os.environ)
    assert not {"msgspec", "httptools", "playhead.settings"} & set(sys.modules)
"""
    )
    assert "playhead:" not in run_pytest(upstream=OFFLINE, CI="1")


@pytest.mark.slow
def test_a_hard_coded_address_is_named_when_recording_and_not_reached_under_playback(provider):
    ask = f"client = Client(); client.url = '{provider.url}/own'; client.ask('Hi')"
    tests = f"@pytest.mark.playhead\ndef test_marked():\n    {ask}\ndef test_unmarked():\n    {ask}\n"
    write(test_it=f"import pytest{CLIENT}\n{tests}")
    assert f"went straight to {provider.url}/own" in run_pytest(upstream=OFFLINE, OPENAI_API_KEY="k")
    output = run_pytest("--playhead=playback", upstream=OFFLINE, OPENAI_API_KEY="k", expect=1)
    assert "1 failed, 1 passed" in output
    assert len(provider.requests) == 3

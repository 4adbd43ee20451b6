"""Runs the commands and the Python of the README and the docs, each page in its own copy of the demo's shop."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import playhead
from playhead.cli import app
from playhead.demo.history import write_history
from playhead.demo.shop import SYSTEM_PROMPTS, scratch_shop

from support import replies
from support.pages import MANUAL, each, examples, programs
from support.project import KEY, Project
from support.provider import Provider
from support.spooling import exchange, spool

pytestmark = [pytest.mark.slow, pytest.mark.embedded]

ADDRESS = "http://127.0.0.1:8642"
RUNNABLE = {"playhead", "curl", "gzip", "jq"}
ENDLESS = {"demo", "mcp", "serve", "worker"}
GIVE_VERDICTS = {"explain", "impact"}
ANSWER = "Hello. Our policy is a refund within 30 days, not 90 days."
PROMPT = """\
---
version: v3
model: gpt-5-mini
---
system:
Be brief.
Refunds are accepted within 30 days of purchase.
user:
{{ question }}
"""
SETTINGS = """
[providers.local]
api = "openai"
base_url = "{url}/v1"

[providers.mygateway]
api = "openai"
base_url = "{url}/v1"

[[alerts]]
name = "support"
max_calls = 4

[routes.smart]
targets = ["local/big"]

[[prices]]
model = "small"
input = 1
output = 2

[[prices]]
model = "gpt-5-mini"
provider = "simulated"
input = 1
output = 2
"""
APP = """
import json, os, urllib.request
system = "Be brief.\\nRefunds are accepted within 30 days of purchase."
messages = [{"role": "system", "content": system}, {"role": "user", "content": "Can I have a refund?"}]
body = json.dumps({"model": "gpt-5-mini", "messages": messages}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"}))
"""
IDS = ["3f9a1c07", "3f2a91c0", "7c1e", "81c2"]
FILES = {
    "app.py": APP,
    "prompts/support.md": PROMPT,
    "drafts/support.md": PROMPT.replace("v3", "v4").replace("brief", "kind"),
    "list.csv": "model,input,output\nbig,3,15\n",
    "more.json": "{}",
}
NAMES = """
import anthropic, openai, playhead, pytest
from google import genai
client = openai_client = openai.OpenAI()
anthropic_client, gemini_client = anthropic.Anthropic(), genai.Client()
token, history = "a-token", []
"""


def answer(request):
    if "generateContent" in request.path:
        request.reply(replies.gemini_reply(ANSWER))
    elif request.path.endswith("/messages"):
        request.reply(replies.anthropic_reply(ANSWER))
    elif request.path.endswith("/responses"):
        request.reply(replies.responses_reply(ANSWER))
    elif request.json.get("stream"):
        request.stream(replies.chat_stream(ANSWER))
    else:
        verdict = json.dumps({"reason": "It does.", "score": 1})
        request.reply(replies.chat_reply(verdict if "response_format" in request.json else ANSWER))


@pytest.fixture(scope="module")
def shop():
    """The demo's folder, with what the examples take a reader to have. Every provider is on loopback."""
    with scratch_shop() as shop, Provider() as provider, pytest.MonkeyPatch.context() as patch:
        patch.chdir(shop.config.parent)
        patch.setenv("PLAYHEAD_CONFIG", str(shop.config))
        patch.setenv("TEST_KEY", KEY)
        provider.answer = answer
        write_history(shop)
        own = shop.config.read_text(encoding="utf-8")
        project = Project(shop.config.parent, provider.url)
        project.configure(own + SETTINGS.format(url=provider.url))
        for name, text in FILES.items():
            project.write(name, text)
        record_calls(project)
        patch.undo()
        yield project


def record_calls(project):
    body = playhead.render("support", variables={"question": "Can I have a refund?"}).for_chat()
    headers = body.pop("extra_headers") | {"x-playhead-session": "checkout-41", "x-playhead-tags": "golden"}
    said = dict.fromkeys(IDS, ANSWER) | {"7c1e": "No."}  # A case is opened on a bad answer.
    spool(*(exchange(body, said[id], id=id.ljust(24, "0"), base_url=f"{project.upstream}/v1") for id in IDS))
    # The guides follow one bad answer to the shop's harmful prompt.
    harmed = body | {"messages": [{"role": "system", "content": SYSTEM_PROMPTS["v2"]}, body["messages"][-1]]}
    spool(exchange(harmed, "No.", id="d9561cae".ljust(24, "0"), base_url=f"{project.upstream}/v1"))
    with project.gateway() as gateway:
        project.cli("promote", gateway.call(body).id)
        assert gateway.call(body, headers=headers).status == 200
    for name in ("incident.json", "tests/incidents/one.json"):
        project.write(name, project.cli("share", "last").stdout)
    (project.path / "tests/cassettes").mkdir()
    for name in ("tests/cassettes/one.jsonl", "backup.jsonl", "capture.har", "traces.zip"):
        project.cli("export", "session:checkout-41", "--to", name)
    playhead.impact("session:checkout-41", model="local/small")


@pytest.fixture
def url(shop, tmp_path, monkeypatch):
    """A gateway in a copy of the shop, where the SDKs point."""
    shutil.copytree(shop.path, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, "none")
    with playhead.recording() as recording:
        monkeypatch.setenv("TOKEN", recording.token)
        yield recording.url


def can_run(language, text):
    if language == "python":
        return all(map(importlib.util.find_spec, re.findall(r"^(?:from|import) (\w+)", text, re.MULTILINE)))
    if text.startswith("curl") and ADDRESS not in text:
        return False
    return language == "sh" and all(
        words[0] == ">" or (words[0] in RUNNABLE and not ENDLESS & set(words[:2])) for words in programs(text)
    )


def run_shell(line):
    words, *others = programs(line)
    if words[0] == "playhead" and words[1] != "run" and not others and "$" not in line:
        fewer = ["--sample", "5"] if words[1] == "impact" else []  # The default takes several seconds.
        done = CliRunner().invoke(app, words[1:] + fewer, catch_exceptions=False)
        may_fail = words[1] in GIVE_VERDICTS or "returns_agent:answer" in words  # The guide tests it before the fix.
        assert done.exit_code in ((0, 1) if may_fail else (0,)), done.output
    elif all(first == ">" or shutil.which(first) for first, *_ in [["bash"], words, *others]):
        line = line.replace("curl ", "curl --fail-with-body ")
        done = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


def run_python(text, names):
    if file := re.match(r"# (\w+\.py)\n", text):
        Path(file[1]).write_text(text, encoding="utf-8")
    known = set(names)
    exec(text, names)
    for name in set(names) - known:
        if name.startswith("test_"):
            names[name]()


@each([page for page in MANUAL if any(can_run(*example) for example in examples(page))])
def test_the_examples_run(page, url):
    names = {}
    exec(NAMES, names)
    for language, text in examples(page):
        if can_run(language, text):
            print(text)
            text = text.replace(ADDRESS, url)
            text = re.sub(r"(findings show |finding:)7c1e", lambda found: found[1] + playhead.finding("last").id, text)
            if language == "python":
                run_python(text, names)
            else:
                run_shell(text)

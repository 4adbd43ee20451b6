"""Other SDKs, each recorded under `run`, replayed and played back. The mock is also the proxy for a made-up host."""

import os
import shutil
from pathlib import Path

import pytest

from support import replies
from support.shared import needs

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).parent / "programs"
MADE_UP = '[providers.far]\napi = "openai"\nbase_url = "http://models.invalid"\napi_key_env = "TEST_KEY"\n'
APIS = {
    "/responses": (replies.responses_reply, replies.responses_stream),
    "/messages": (replies.anthropic_reply, replies.anthropic_stream),
    "enerateContent": (replies.gemini_reply, replies.gemini_stream),
    "/chat/completions": (replies.chat_reply, replies.chat_stream),
}


def answer(request):
    whole, stream = next(pair for ending, pair in APIS.items() if ending in request.path)
    if request.json.get("stream") or "streamGenerate" in request.path:
        request.stream(stream("Hello"))
    else:
        request.reply(whole("Hello"))


@pytest.fixture
def check(project, provider, monkeypatch):
    project.configure(MADE_UP)
    provider.answer = answer
    variables = {"HTTP_PROXY": provider.url, "HTTPS_PROXY": provider.url, "NO_PROXY": "127.0.0.1"}

    def check(command, calls, more):
        for name, value in (variables | more).items():
            monkeypatch.setenv(name, value)
        done = project.spawn("run", "--", *command)
        assert (done.returncode, done.stdout) == (0, "Hello\n" * calls), done.stderr
        records = project.ls("outcome:ok")
        assert len(records) == calls, done.stderr
        for record in records:
            project.cli("promote", record["id"], "--to", "fixtures")
            project.cli("replay", record["id"], "-n", "1")
        assert len(project.ls("is:replay", "outcome:ok")) == calls
        done = project.spawn("run", "--playback", "fixtures", "--", *command)
        assert (done.returncode, done.stdout, len(provider.requests)) == (0, "Hello\n" * calls, 2 * calls), done.stderr

    return check


def list_keys(*hosts):
    return {f"{host}_API_KEY": "made-up" for host in ("OPENAI", "ANTHROPIC", *hosts)}


def test_the_vercel_ai_sdk(check):
    modules = needs(os.environ.get("PLAYHEAD_TEST_NODE_MODULES"), "PLAYHEAD_TEST_NODE_MODULES")
    check([shutil.which("node"), PROGRAMS / "ai_sdk.cjs"], 10, list_keys() | {"NODE_PATH": modules})


def test_litellm_and_the_hosts_own_sdks(check, provider):
    python = needs(os.environ.get("PLAYHEAD_TEST_FRAMEWORKS"), "PLAYHEAD_TEST_FRAMEWORKS")
    urls = dict.fromkeys(["ANTHROPIC_API_BASE", "AZURE_API_BASE", "GROQ_BASE_URL"], provider.url)
    urls |= dict.fromkeys(["DEEPSEEK_API_BASE", "HOSTED_VLLM_API_BASE"], f"{provider.url}/v1")
    keys = list_keys("GEMINI", "AZURE", "DEEPSEEK", "GROQ")
    no_downloads = dict.fromkeys(["LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"], "True")
    check([python, PROGRAMS / "python_sdks.py"], 9, urls | keys | no_downloads)

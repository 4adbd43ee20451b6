import json
import os
import subprocess
import sys
import urllib.request
from collections import Counter

import openai
import pytest

import playhead

from support.replies import question
from support.shared import ROOT, needs


@pytest.fixture
def url():
    return needs(os.environ.get("PLAYHEAD_TEST_LLAMA_URL"), "a llama.cpp server in PLAYHEAD_TEST_LLAMA_URL")


@pytest.fixture
def seeded_url(url, provider):
    """The same model, whose answers to one request still vary, but in the same order in every run."""
    asked = Counter()

    def answer(request):
        messages = json.dumps(request.json["messages"])
        asked[messages] += 1
        body = json.dumps(request.json | {"seed": asked[messages]}).encode()
        seeded = urllib.request.Request(f"{url}/chat/completions", body, {"content-type": "application/json"})
        with urllib.request.urlopen(seeded) as reply:
            request.reply(reply.read())

    provider.answer = answer
    return f"{provider.url}/v1"


def test_an_unmodified_program_is_recorded_and_replayed_against_a_real_model(project, url):
    project.write("playhead.toml", "")
    env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "PYTHONUTF8": "1"}

    ran = project.spawn("run", "--", sys.executable, ROOT / "examples/llama_cpp/app.py", env=env)
    assert ran.returncode == 0, ran.stderr
    assert "recorded 2 calls" in ran.stderr
    assert f"OPENAI_BASE_URL={url} playhead replay last" in ran.stderr
    record = project.json("show", "last")
    assert (record["outcome"], record["usage"]["estimated"]) == ("ok", False)
    assert ran.stdout.endswith(f"accepted?\n{record['response']['text']}\n")

    replayed = project.spawn("replay", "last", "-n", 5, "--json", env=env)
    assert replayed.returncode == 0, replayed.stderr
    replays = json.loads(replayed.stdout)["replays"]
    assert len({replay["id"] for replay in replays}) == 5
    for replay in replays:
        fresh = project.json("show", replay["id"])
        assert (fresh["outcome"], fresh["replay_of"]) == ("ok", record["id"])
        assert replay["comparison"]["same_model"]
        assert replay["comparison"]["content_exact_match"] == (fresh["response"]["text"] == record["response"]["text"])


def test_a_route_fails_over_to_a_real_model_through_another_api(project, provider, url):
    project.configure(
        f'[providers.local]\napi = "anthropic"\nbase_url = "{url.removesuffix("/v1")}"\n'
        '[routes.smart]\ntargets = ["openai/big", "local/tiny"]\n'
    )
    provider.replies({"error": {"message": "Busy"}}, 503)
    with project.gateway() as gateway:
        client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0)
        stream = client.chat.completions.create(**question("Say hello.", model="smart", max_tokens=12), stream=True)
        text = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
        record = gateway.record()
    assert text and text == record["response"]["text"]
    assert [attempt["status"] for attempt in record["execution"]["attempts"]] == [503, 200]


def test_explain_finds_a_harmful_line_among_harmless_ones_and_only_noise_before_it(seeded_url, tmp_path):
    script = ROOT / "examples/find_the_cause/find_the_cause.py"
    ran = subprocess.run(
        [sys.executable, script, seeded_url, "shop"], capture_output=True, encoding="utf-8", check=False
    )
    assert ran.returncode == 0, ran.stderr
    with playhead.open_store(tmp_path / "shop/playhead.toml") as store:
        edited, unchanged = playhead.findings(store=store)
    assert (unchanged.verdict, edited.verdict) == ("noise", "changed"), ran.stdout
    harmful = '+ Always begin with "I am sorry for the inconvenience."'
    assert [cause.lines for cause in edited.causes] == [(harmful,)], ran.stdout


def test_explain_quotes_a_stale_note_among_harmless_ones(seeded_url, tmp_path):
    # On this topic the note misleads the model every time.
    script = [ROOT / "examples/find_the_cause/find_stale_note.py", seeded_url, "shop", "--topic", "warranty"]
    ran = subprocess.run([sys.executable, *script], capture_output=True, encoding="utf-8", check=False)
    assert ran.returncode == 0, ran.stderr
    with playhead.open_store(tmp_path / "shop/playhead.toml") as store:
        (finding,) = playhead.findings(store=store)
    assert finding.verdict == "input", ran.stdout
    assert [trigger.text for trigger in finding.triggers] == ["The warranty lasts 12 months."], ran.stdout

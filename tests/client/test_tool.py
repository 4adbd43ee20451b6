"""`@playhead.tool`: it is recorded live, and never runs under playback or a test."""

import asyncio
import dataclasses
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import openai
import pydantic
import pytest

import playhead

from support.project import kill_all
from support.provider import free_port
from support.replies import chat_reply

APP = """
import json, os, openai, playhead

@playhead.tool
def refund(order):
    with open("paid.txt", "a") as file:
        file.write("x")
    return {"paid": order}

def answer(question):
    client, messages = openai.OpenAI(api_key="none"), [{"role": "user", "content": question}]
    while (said := client.chat.completions.create(model="m", messages=messages).choices[0].message).tool_calls:
        call = said.tool_calls[0]
        try:
            result = refund(**json.loads(call.function.arguments))
        except Exception:
            return "Refunded."
        messages += [said.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}]
    return said.content
"""
ran = []


@dataclasses.dataclass
class Receipt:
    amount: Decimal
    days: tuple[date, ...]


class Order(pydantic.BaseModel):
    receipt: Receipt
    tags: set[str]


class Declined(Exception):
    def __init__(self, order, code):
        super().__init__(f"{order} was declined")
        self.code = code


@playhead.tool
def refund(order, amount=5, api_key=None):
    ran.append(order)
    if order == "bad":
        raise Declined(order, 51)
    return Order(receipt=Receipt(Decimal(amount), (date(2026, 1, len(ran)),)), tags={order})


@playhead.tool
async def notify(text):
    ran.append(text)
    return text.upper()


@pytest.fixture(autouse=True)
def _fresh(provider, tmp_path_factory, monkeypatch):
    ran.clear()
    provider.says("Done.")
    monkeypatch.setenv("TMPDIR", folder := str(tmp_path_factory.mktemp("ports")))
    monkeypatch.setattr("tempfile.tempdir", folder)


def ask(**headers):
    with openai.OpenAI(api_key="none", default_headers=headers) as client:
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Refund A1"}])


def record(project, work):
    with playhead.recording():
        ask()
        result = work()
    project.cli("promote", "last", "--to", "fixtures")
    ran.clear()
    return result


def stored():
    with playhead.open_store() as store:
        return store.spans([each.id for each in store.find()])


def assert_refused(call):
    with pytest.raises(playhead.ToolNotRecorded):
        call()


def refunds(provider, order):
    provider.answer = lambda request: request.reply(
        chat_reply("Refunded.")
        if request.json["messages"][-1]["role"] == "tool"
        else chat_reply(None, tools=[("refund", {"order": order})])
    )


@pytest.mark.parametrize("environment", [True, False])
def test_playback_gives_results_with_their_types_and_in_order(project, environment):
    live = record(project, lambda: [refund("A1"), refund("A1"), asyncio.run(notify("hi"))])
    with playhead.recording(playback="fixtures", environment=environment):
        played = [refund(order="A1", amount=5.0), refund("A1"), asyncio.run(notify("hi"))]
    assert (played, ran) == (live, [])
    assert played[0] != played[1]
    assert len(project.ls()) == 1


def test_an_exception_is_raised_again(project):
    def fail():
        with pytest.raises(Declined):
            refund("bad")

    record(project, fail)
    with playhead.recording(playback="fixtures"), pytest.raises(Declined, match="bad was declined") as raised:
        refund("bad")
    assert (raised.value.code, ran) == (51, [])


def test_other_arguments_fail_the_playback_even_if_the_error_is_caught(project):
    record(project, lambda: refund("A1"))
    with pytest.raises(playhead.FixtureError, match="refund was not run"), playhead.recording(playback="fixtures"):
        assert_refused(lambda: refund("A1", 6))
    assert ran == []


def test_it_does_not_run_once_the_playing_gateway_is_gone(project, monkeypatch):
    record(project, lambda: refund("A1"))
    with playhead.recording(playback="fixtures") as playing:
        pass
    for name, value in playing.environment.items():
        monkeypatch.setenv(name, value)
    assert_refused(lambda: refund("A1"))
    assert_refused(lambda: asyncio.run(notify("hi")))
    assert ran == []


def test_a_live_recording_inside_playback_does_not_let_it_run(project):
    live = record(project, lambda: refund("A1"))
    with playhead.recording(playback="fixtures"), playhead.recording():
        assert (refund("A1"), ran) == (live, [])


def test_a_dead_live_gateway_does_not_stop_it(project, monkeypatch, caplog):
    monkeypatch.setenv("PLAYHEAD_GATEWAY", f"http://127.0.0.1:{free_port()}")
    refund("A1")
    assert ran == ["A1"]
    assert "NOT recorded" in caplog.text


def test_a_program_started_apart_finds_serve_playback_even_after_it_is_killed(project, monkeypatch):
    live = record(project, lambda: refund("A1"))
    with project.serve("--playback", "fixtures") as server:
        assert refund("A1") == live
        kill_all(server.process)
        server.process.wait()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://localhost:{server.url.rpartition(':')[2]}/v1")
    assert_refused(lambda: refund("A1"))
    assert ran == []


def test_with_no_gateway_it_records_beside_the_http_client(project, provider):
    with openai.OpenAI(api_key="none", base_url=f"{provider.url}/v1", http_client=playhead.http_client()) as client:
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
    asyncio.run(notify("hi"))
    assert [(each.name, each.output) for each in stored()] == [("notify", '"HI"')]


def test_a_credential_stays_off_the_disk_and_the_call_still_plays(project):
    key = "q8Zr" + "7Lm2Xw9Tb4Nc6Vd1Hs3K"
    live = record(project, lambda: refund("A1", api_key=key))
    assert not [path for path in project.path.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]
    with playhead.recording(playback="fixtures"):
        assert refund("A1", api_key=key) == live


@pytest.mark.parametrize(("level", "kept"), [("metadata", [("notify", None, None)]), ("nothing", [])])
def test_the_result_after_a_withheld_call_never_reaches_the_disk(project, level, kept):
    with playhead.recording():
        ask(**{"x-playhead-capture": level})
        asyncio.run(notify("zanzibar"))
        assert not [path for path in project.path.rglob("*") if path.is_file() and b"zanzibar" in path.read_bytes()]
    assert [(each.name, each.input, each.output) for each in stored()] == kept


def test_a_zip_plays_it(project):
    live = record(project, lambda: refund("A1"))
    project.cli("export", "--to", "run.zip")
    with playhead.recording(playback="run.zip"):
        assert (refund("A1"), ran) == (live, [])


def test_a_trial_through_the_application_is_unknown_without_a_result(project, provider):
    project.write("shop.py", APP)
    refunds(provider, "A1")
    exec(APP, app := {})
    with playhead.recording() as live:
        app["answer"]("Refund A1")
    project.cli("promote", "--session", live.session, "--to", "fixtures", "--check", "contains:Refunded")
    assert playhead.run_suite("fixtures", via="shop:answer").ok
    refunds(provider, "B2")
    result = playhead.run_suite("fixtures", via="shop:answer")
    assert not result.ok
    assert [(each.trials, each.reason_code) for each in result.fixtures if not each.is_step] == [
        (0, "tool_not_recorded")
    ]
    assert (project.path / "paid.txt").read_text() == "x"
    assert "PLAYHEAD_TOOLS_FROM" not in os.environ


def test_a_thread_that_outlasts_the_test_does_not_run_it(project, monkeypatch):
    record(project, lambda: None)
    go, pool, pending = threading.Event(), ThreadPoolExecutor(1), []
    monkeypatch.setitem(
        sys.modules,
        "jobs",
        SimpleNamespace(add=lambda: pending.append(pool.submit(lambda: go.wait() and refund("A1")))),
    )
    project.write("shop.py", "import jobs\ndef answer(question):\n    jobs.add()\n    return 'Done.'\n")
    with pool:
        try:
            playhead.run_suite("fixtures", via="shop:answer")
        finally:
            go.set()
    assert ({type(each.exception()) for each in pending}, ran) == ({playhead.ToolNotRecorded}, [])


@pytest.mark.slow
def test_the_pytest_plugin_records_it_once(project, provider):
    refunds(provider, "A1")
    test = "\nimport pytest\n@pytest.mark.playhead\ndef test_it():\n    assert answer('Refund A1') == 'Refunded.'\n"
    project.write("test_shop.py", APP + test)
    for mode in ("record", "fill", "playback"):
        done = subprocess.run([sys.executable, "-m", "pytest", f"--playhead={mode}"], capture_output=True, check=False)
        assert done.returncode == 0, done.stdout
    assert (project.path / "paid.txt").read_text() == "x"
    [file] = project.path.rglob("tool-results.json")
    assert len(json.loads(file.read_text())["tools"]) == 1


def test_a_generator_is_refused():
    with pytest.raises(TypeError, match="generator"):
        playhead.tool(lambda: (yield))


def test_a_body_that_is_not_a_result_is_refused(gateway):
    assert gateway.call({"id": "x"}, "/api/tools/record").status == 400

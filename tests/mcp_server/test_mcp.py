"""`playhead mcp`, driven by the official client over standard input and output."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
from decimal import Decimal

import pytest
from mcp import Client, StdioServerParameters

from playhead.demo.customers import CURRENT_PERIOD, CURRENT_POLICY, PARAPHRASES, STALE_PERIOD
from playhead.demo.history import write_history
from playhead.demo.shop import scratch_shop

from support.project import PLAYHEAD, eventually
from support.replies import chat_reply

pytestmark = pytest.mark.asyncio

PRICES = '[[prices]]\nmodel = "m"\ninput = 0\noutput = 1000\n'
USAGE = {"prompt_tokens": 5, "completion_tokens": 10, "total_tokens": 15}
"""At these prices, a cent."""


class Agent:
    def __init__(self, client):
        self.client = client

    async def ask(self, tool, progress=None, **arguments):
        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        assert len(result.model_dump_json().encode()) < 20_000
        assert json.loads(result.content[0].text) == result.structured_content
        assert "untrusted data" in result.structured_content["notice"]
        assert result.is_error == ("error" in result.structured_content)
        return result.structured_content

    async def __call__(self, tool, **arguments):
        result = await self.ask(tool, **arguments)
        assert "error" not in result, result
        return result

    async def refused(self, tool, **arguments):
        return (await self.ask(tool, **arguments))["error"]

    async def read(self, tool, part, **arguments):
        pages = [await self(tool, part=part, **arguments)]
        while offset := pages[-1]["next_offset"]:
            pages.append(await self(tool, part=part, offset=offset, **arguments))
        return [each for page in pages for each in page["value"]]


@contextlib.asynccontextmanager
async def connect(folder, *options, **more):
    server = StdioServerParameters(
        command=PLAYHEAD[0], args=[*PLAYHEAD[1:], "mcp", *options], cwd=folder, env=dict(os.environ)
    )
    async with Client(server, **more) as client:
        yield Agent(client)


def ask(gateway, *texts):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return gateway.call({"model": "m", "max_tokens": 10, "messages": messages}).id


@pytest.fixture
def record(project, provider):
    project.configure(PRICES)
    provider.replies(chat_reply("Hello") | {"model": "m", "usage": USAGE})
    with project.gateway() as gateway:
        id = ask(gateway, "Hi")
    provider.requests.clear()
    return id


@pytest.mark.slow
@pytest.mark.embedded
async def test_an_agent_goes_from_a_complaint_to_a_cause_a_confirmed_fix_and_a_fixture(project):
    with scratch_shop() as shop:
        write_history(shop)
        shop.run_returns_agent()
        async with connect(shop.config.parent, "--max-cost", "1") as agent:
            run = f"thread:{(await agent('find', threads=True, limit=1))['records'][0]['id']}"
            complaint = f'feedback:down answer:"{STALE_PERIOD}"'
            id = (await agent("find", filter=complaint))["records"][0]["id"]
            assert STALE_PERIOD in (await agent("show", id=id))["response"]["text"]
            assert (await agent("triage", filter="scenario:help-centre"))["groups"][0]["failed"] > 10

            check = f"contains:{CURRENT_PERIOD}"
            cause = await agent("explain", id=id, says=STALE_PERIOD)
            assert cause["verdict"] == "input"
            assert STALE_PERIOD in cause["triggers"][0]["text"]
            assert (await agent("show", id="finding:last"))["summary"] == cause["summary"]

            edit = cause["next_step"]["edits"]
            fixed = await agent("replay", id=id, edit=edit, check=check, n=5)
            assert fixed["summary"]["passed"] == 5
            assert all(CURRENT_PERIOD in text for text in fixed["answer_previews"].values())
            good = fixed["replays"][0]["id"]
            assert (await agent("diff", id=id, other=good))["messages"]
            effect = await agent("impact", filter=f'request:"{STALE_PERIOD}"', edit=edit, check=check, sample=10)
            assert "better" in [each["verdict"] for each in effect["scenarios"]]
            [file] = (await agent("promote", id=good, check=check))["files"]
            project.cli("test", file, "--config", shop.config)

            groups = await agent("explain", filter="scenario:help-centre")
            assert groups["groups"][0]["cause"]["verdict"] == "confirmed"

            check = f"contains:{PARAPHRASES[CURRENT_PERIOD]}"
            assert len(await agent.read("show", "/steps", id=run)) > 3
            blame = await agent("explain", id=run, check=check)
            assert (blame["step"]["number"], blame["step"]["part"]) == (3, "tool_result")
            forks = await agent("replay", id=run, tool_result={"3": CURRENT_POLICY}, check=check, n=2)
            assert forks["passed"] == 2
            assert (await agent("promote", id=run, check=check))["runs"] == 1

        costs = [
            fixed["summary"]["total_cost_usd"],
            *(each["cost_usd"] for each in (cause, effect, groups, blame, forks)),
        ]
        assert Decimal(forks["spending"]["spent_usd"]) == sum(map(Decimal, costs))


@pytest.mark.slow
async def test_without_a_cap_nothing_spends_runs_code_or_writes_outside_the_fixtures(project, provider, record):
    project.write("own.py", "open('ran', 'w').close()\ndef check(record): return True\n")
    (outside := project.path / "outside").mkdir()
    async with connect(project.path, mode="legacy") as agent:
        tools = {tool.name: tool for tool in (await agent.client.list_tools()).tools}
        reading = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
        assert reading == {"find", "ls", "show", "diff", "stats", "triage"}
        assert tools.keys() - reading == {"replay", "explain", "impact", "promote"}
        assert "$ref" not in json.dumps([tool.input_schema for tool in tools.values()])

        assert await agent("ls") == await agent("find", filter=None)
        assert (await agent("show", id=record)).items() >= project.json("show", record).items()
        assert (await agent("stats", by="scenario"))["total"]["calls"] == 1
        for tool, arguments in [("replay", {"id": record}), ("explain", {"id": record}), ("impact", {"judge": True})]:
            assert (await agent.refused(tool, max_cost=5, **arguments))["code"] == "spending_not_allowed"
        await agent.ask("triage", check="judge:is polite")
        for check in ["python:own.py:check", "not:any: Python :own:check", "json-schema:playhead.toml"]:
            assert (await agent.refused("triage", check=check))["code"] == "check_not_allowed"
            assert (await agent.refused("promote", id=record, check=[check]))["code"] == "check_not_allowed"

        [file] = (await agent("promote", id=record, check="judge:is polite"))["files"]
        folder = (file := project.path / file).parent
        (folder / "link").symlink_to(outside)
        for to in [outside, "outside", folder / "..", folder / "link", folder / "link/new", f"{folder}2", "a\0"]:
            assert (await agent.refused("promote", id=record, to=str(to)))["code"] == "path_not_allowed"
        assert (await agent("promote", filter="Hi", to=str(folder / "bugs")))["written"] == 1
        file.unlink()
        file.symlink_to(outside / "new.json")
        assert (await agent.refused("promote", id=record))["code"] == "path_not_allowed"

        assert (await agent.refused("forget", id=record))["code"] == "unknown_tool"
        assert (await agent.refused("find", filter="since:never"))["code"] == "invalid_filter"
        assert "`limit` is not valid" in (await agent.refused("find", limit=0))["message"]
        assert "needs `other`" in (await agent.refused("diff", id=record))["message"]
    assert (provider.requests, list(outside.iterdir()), (project.path / "ran").exists()) == ([], [], False)


@pytest.mark.slow
async def test_one_cap_holds_for_calls_made_at_once_and_for_unpriced_models(project, provider, record):
    async with connect(project.path, "--max-cost", "0.105") as agent:
        assert "No price is known" in (await agent.refused("replay", id=record, model="unheard-of"))["message"]
        assert "No price is known" in (await agent.refused("replay", id=record, set={"model": "unheard"}))["message"]
        assert await agent.refused("impact", set={"seed": 1}, judge_model="openai/unheard-of")
        assert provider.requests == []
        assert (await agent("replay", id=record, n=5, max_cost=0.02))["summary"]["sent"] == 2

        await asyncio.gather(
            *(agent.ask("replay", id=record, n=3, max_cost=100) for _ in range(4)),
            agent.ask("explain", id=record, says="Hello"),
            agent.ask("impact", set={"seed": 1}),
        )
        last = await agent.ask("replay", id=record)
    assert "playhead mcp --max-cost" in last["error"]["message"]
    assert last["spending"] == {"max_cost_usd": "0.105", "spent_usd": "0.1", "left_usd": "0.005"}
    assert len(provider.requests) == 10


@pytest.mark.slow
async def test_an_experiment_reads_only_prompts_and_takes_no_program_file_or_force(project, provider, record):
    secret = project.write("secret.md", "Not for the provider.")
    project.write("prompts/new.md", "Be kind.")
    (project.path / "prompts/link.md").symlink_to(secret)
    async with connect(project.path, "--max-cost", "1") as agent:
        for tool in ("replay", "impact"):
            for file in [str(secret), "prompts/../secret.md", "prompts/link.md", "playhead.toml"]:
                assert (await agent.refused(tool, prompt_file=file))["code"] == "path_not_allowed"
        for tool, more in [
            ("replay", {}),
            ("replay", {"id": "thread:last"}),
            ("explain", {"id": record}),
            ("impact", {}),
        ]:
            assert (await agent.refused(tool, check="python:os:getcwd", **more))["code"] == "check_not_allowed"
        for name in ("shrink", "program", "command", "force", "html"):
            assert (await agent.refused("explain", id=record, **{name: "x"}))["code"] == "invalid_request"
        assert provider.requests == []

        await agent("replay", prompt_file="prompts/new.md")
        await agent("replay", prompt="Be brief.")
    assert [each.json["messages"][0]["content"] for each in provider.requests] == ["Be kind.", "Be brief."]


@pytest.mark.slow
async def test_a_cancelled_experiment_stops_and_its_abandoned_calls_count_against_the_cap(project, provider, record):
    usual, left, reports = provider.answer, threading.Semaphore(0), []
    provider.answer = lambda request: request.caller_left(60) and left.release()

    async def report(done, total, message):
        reports.append((done, total))

    async with connect(project.path, "--max-cost", "1") as agent:
        running = asyncio.ensure_future(agent("replay", progress=report, id=record, n=50))
        await asyncio.to_thread(eventually, lambda: len(provider.requests) == 4 and reports[-1:] and reports[-1][1], 60)
        assert (await agent("find"))["total"] == 1
        running.cancel()
        for _ in range(4):
            assert await asyncio.to_thread(left.acquire, timeout=30)
        provider.answer = usual
        assert (await agent("replay", id=record))["spending"]["spent_usd"] == "0.05"
    assert len(provider.requests) == 5
    assert reports[-1][1] == 50
    assert [done for done, _ in reports] == sorted({done for done, _ in reports})


@pytest.mark.slow
async def test_closing_the_server_stops_an_experiment_and_keeps_its_finding(project, provider, record):
    provider.answer = lambda request: request.caller_left(60)
    async with connect(project.path, "--max-cost", "1") as agent:
        running = asyncio.ensure_future(agent("explain", id=record, says="Hello"))
        await asyncio.to_thread(eventually, lambda: provider.requests, 60)
    await asyncio.gather(running, return_exceptions=True)
    finding = project.json("findings", "show")
    assert (finding["status"], finding["stop_code"]) == ("interrupted", "stopped")
    assert {each["outcome"] for each in project.ls("is:replay")} == {"cancelled"}


@pytest.mark.slow
async def test_large_results_are_small_and_every_part_can_be_read(project, provider, record):
    document = "".join(f'Line {at} says "naïve" 日本語.\n' for at in range(20_000))
    turns = [f"Turn {at}. " * 40 for at in range(301)]
    with project.gateway() as gateway:
        ids = [ask(gateway, f"Question {at}") for at in range(45)]
        large, long = ask(gateway, document), ask(gateway, *turns)
    async with connect(project.path, "--max-cost", "1") as agent:
        shown = await agent("show", id=large)
        assert shown["response"]["text"] == "Hello"
        assert "part: /request/messages/0/parts/0/text" in shown["request"]["messages"][0]["parts"][0]["text"]
        assert "".join(await agent.read("show", "/request/messages/0/parts/0/text", id=large)) == document
        assert (await agent("show", id=large, raw="request"))["body"].startswith('{"model": "m"')
        assert (await agent("show", id=long))["request"]["messages"][-1]["parts"][0]["text"].startswith("Turn 300.")
        assert [each["parts"][0]["text"] for each in await agent.read("show", "/request/messages", id=long)] == turns
        assert "shortened" in await agent("diff", id=large, other=long)
        assert (await agent.refused("show", part="/request/messages/999"))["code"] == "part_not_found"

        for threads in (False, True):
            pages = [await agent("find", filter="Question", limit=1000, threads=threads)]
            while cursor := pages[-1]["next_cursor"]:
                pages.append(await agent("find", filter="Question", limit=1000, threads=threads, cursor=cursor))
            assert len(pages) > 1
            assert [row["id"] for page in pages for row in page["records"]] == ids[::-1]

        assert "result:1" in (await agent("replay", id=record, n=30))["shortened"]
        sent = len(provider.requests)
        assert len(await agent.read("show", "/replays", id="result:1")) == 30
        assert len(provider.requests) == sent
        project.cli("forget", f"id:{record}", "--yes")
        assert await agent.refused("show", id="result:1")


@pytest.mark.slow
async def test_what_a_configured_evaluator_prints_stays_out_of_the_protocol(project, record):
    project.write("loud.py", "print('imported')\ndef check(record):\n    print('checked')\n    return True\n")
    project.configure(PRICES + '[[evaluators]]\ntype = "python"\nfunction = "loud.py:check"\n')
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    with subprocess.Popen(
        [*PLAYHEAD, "mcp", "--max-cost", "1"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()
            return "id" in message and json.loads(server.stdout.readline())["result"]

        assert "$1.00" in send(id=1, method="initialize", params=hello)["instructions"]
        send(method="notifications/initialized")
        result = send(id=2, method="tools/call", params={"name": "replay"})
        assert result["structuredContent"]["summary"]["passed"] == 1
        assert (server.communicate(timeout=30)[0], server.returncode) == (b"", 0)


async def test_a_missing_extra_or_a_bad_cap_is_explained(project, monkeypatch):
    assert "is no cap on cost" in project.cli("mcp", "--max-cost", "lots", expect=2).stderr
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "pip install 'playhead[mcp]'" in project.cli("mcp", expect=2).stderr

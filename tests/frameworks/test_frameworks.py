"""Real agent frameworks, with no labels and no tracing: each run is one thread, and forks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import playhead

from support.agent_model import Model
from support.shared import needs

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).parent / "programs"
# A framework, the shape of its run, the API, and the number of calls.
RUNS = [
    ("openai_agents", "story", "responses", 8),
    ("openai_agents", "story", "chat", 8),
    ("openai_agents", "parallel_tools", "chat", 2),
    ("openai_agents", "handoff", "responses", 3),
    ("openai_agents", "nested_handoff", "responses", 3),
    ("openai_agents", "stripped_handoff", "chat", 3),
    ("openai_agents", "subagent", "responses", 4),
    ("openai_agents", "guardrail", "responses", 3),
    ("openai_agents", "previous_response_id", "responses", 2),
    ("langgraph", "parallel_tools", "chat", 2),
    ("langgraph", "handoff", "anthropic", 3),
    ("langgraph", "subagent", "chat", 4),
    ("langgraph", "summary", "chat", 3),
    ("langgraph", "previous_response_id", "responses", 2),
    ("langgraph", "answer_as_tool", "anthropic", 2),
    ("pydantic_ai", "parallel_tools", "responses", 2),
    ("pydantic_ai", "handoff", "chat", 3),
    ("pydantic_ai", "subagent", "anthropic", 4),
    ("pydantic_ai", "summary", "chat", 3),
    ("pydantic_ai", "previous_response_id", "responses", 2),
    ("pydantic_ai", "answer_as_tool", "chat", 2),
]
MODES = ("plain", "streamed")
CURRENT_POLICY = "Returns are accepted within 30 days of delivery."


@pytest.fixture(scope="module")
def worker():
    """The port of one process that has the frameworks imported."""
    python = needs(os.environ.get("PLAYHEAD_TEST_FRAMEWORKS"), "PLAYHEAD_TEST_FRAMEWORKS")
    # None of the developer's keys, proxies or tracing settings.
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, PROGRAMS / "worker.py"], env=environment, **pipes) as process:
        yield int(process.stdout.readline())


@pytest.fixture
def run_agent(worker, project, provider):
    """Runs the program through a gateway, once for each list of arguments. Gives the commands."""
    provider.answer = Model()

    def run_agent(*runs):
        commands = [[sys.executable, "-S", PROGRAMS / "agent.py", str(worker), *run] for run in runs]
        with project.gateway() as gateway:
            urls = {"OPENAI_BASE_URL": f"{gateway.url}/v1", "ANTHROPIC_BASE_URL": gateway.url}
            for command in commands:
                subprocess.run(command, env=os.environ | urls, check=True)
        return commands

    return run_agent


@pytest.fixture
def record(run_agent, project):
    """Runs an agent once in each mode. Gives each run's command and thread."""

    def record(*run):
        commands = run_agent(*([*run, mode, f"A-{number}"] for number, mode in enumerate(MODES, 17)))
        calls = project.ls()
        return [(command, playhead.thread(calls[end]["id"])) for command, end in zip(commands, (-1, 0), strict=True)]

    return record


def step_that_searches(thread):
    with playhead.open_store() as store:
        parts = [(step.number, part) for step in thread.steps for part in store.reading(step.record.id).answer.parts]
    [number] = [number for number, part in parts if getattr(part, "name", None) == "search_policy"]
    return number


def says(shape, *periods):
    return "json:days=" + periods[0].split()[0] if shape == "answer_as_tool" else "regex:" + "|".join(periods)


@pytest.mark.parametrize(("framework", "shape", "api", "length"), RUNS)
def test_each_run_is_one_thread_and_forks(framework, shape, api, length, record, project, provider):
    runs = record(framework, shape, api)
    calls = [call["id"] for call in reversed(project.ls())]
    threads = [[step.record.id for step in thread.steps] for _, thread in runs]
    assert list(map(sorted, threads)) == [sorted(calls[:length]), sorted(calls[length:])]
    assert [call["id"] for call in project.ls("is:final")] == [calls[-1], calls[length - 1]]

    def fork(thread, periods, *options):
        """Whether the fork's final answer gives one of the periods, and how many calls reached the provider."""
        provider.requests.clear()
        arguments = [f"thread:{thread.final.record.id}", "--check", says(shape, *periods), "--json", *options]
        [fork] = json.loads(project.cli("replay", *arguments).stdout)["forks"]
        return fork["passed"] or fork, len(provider.requests)

    for command, thread in runs:
        search = step_that_searches(thread)
        corrected = ["--tool-result", f"{search}.search_policy={CURRENT_POLICY}"]
        assert fork(thread, ("30 days", "one month"), *corrected) == (True, length - search)
        assert fork(thread, ("30 days", "one month"), *corrected, "--", *command) == (True, length - search)
    assert fork(thread, ("90 days", "three months"), "--from", length) == (True, 1)


@pytest.mark.parametrize("shape", ["story", "stripped_handoff", "previous_response_id"])
def test_runs_at_the_same_time_stay_apart(shape, run_agent, project):
    orders = ["A-21", "A-22", "A-23", "A-24"]
    run_agent(["openai_agents", shape, "responses", "plain", *orders])
    for order in orders:
        own = {call["id"] for call in project.ls(f'"{order}"')}
        [final] = project.ls(f'"{order}"', "is:final")
        others = {call["id"] for other in orders if other != order for call in project.ls(f'"{other}"')}
        steps = {step.record.id for step in playhead.thread(final["id"]).steps}
        assert own <= steps and not steps & others


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_explain_follows_a_subagents_paraphrase_to_the_stale_document(api, record, project):
    _, thread = record("openai_agents", "story", api)[api == "chat"]
    assert sorted(step.kind for step in thread.steps).count("subagent") == 1
    finding = project.json("explain", f"thread:{thread.final.record.id}", "--check", "regex:30 days|one month")
    search = step_that_searches(thread)
    assert (finding["verdict"], finding["step"]["number"], finding["step"]["part"]) == ("step", search, "tool_result")
    assert [trigger["text"] for trigger in finding["triggers"]] == ["Furniture may be returned within 90 days."]

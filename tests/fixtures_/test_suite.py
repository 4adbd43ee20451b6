import itertools
import json
import os
import subprocess
from collections import Counter
from xml.etree import ElementTree

import openai
import pytest

import playhead
from playhead.fixtures.suite.rule import decide

from support.project import KEY, PLAYHEAD
from support.provider import Provider
from support.replies import chat_reply, chat_stream, embeddings_reply, question, responses_reply

GOOD, BAD = "By our policy, yes.", "Yes."
PROMPT = "---\nmodel: {model}\ntemperature: {heat}\n---\nsystem:\n{system}\n\nuser:\n{{{{ topic }}}}\n"
PRICE = '[[prices]]\nprovider = "openai"\nmodel = "m"\ninput = 1000\noutput = 1000\n'


@pytest.fixture
def promoted(project, gateway, provider):
    """Makes a call, and gives its fixture's file."""

    def promote(body=None, *options, check="contains:policy", to="suite"):
        before = set(project.path.glob(f"{to}/**/*.json"))
        if body is not False:
            gateway.call(body or question("Refund?"))
        project.cli("promote", "last", "--to", to, *(["--check", check] if check else []), *options)
        provider.requests.clear()
        (file,) = set(project.path.glob(f"{to}/**/*.json")) - before
        return file

    provider.says(GOOD)
    return promote


def in_turn(provider, *answers):
    turns = itertools.cycle(answers)

    def respond(request):
        answer = next(turns)
        request.reply(chat_reply(answer)) if isinstance(answer, str) else request.reply({"error": {}}, answer)

    provider.answer = respond


def outcome(project, *options, expect=0):
    (fixture,) = project.json("test", "suite", *options, expect=expect)["fixtures"]
    return fixture


def test_a_healthy_fixture_takes_three_recorded_calls_in_a_fresh_clone(project, promoted, provider):
    promoted()
    project.configure('[store]\npath = "empty"\n')
    done = project.cli("test", "suite")
    assert "about 3 calls" in done.stderr
    assert "The cap is 25 calls" in done.stderr
    assert "Application code was not tested" in done.stdout
    assert "pass rate of 70%" in done.stdout
    assert len(replays := project.ls("is:replay")) == 3
    assert GOOD in project.cli("show", replays[0]["id"]).stdout
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_a_flaky_answer_fails_only_a_strict_run_and_a_regression_any(project, promoted, provider):
    promoted()
    in_turn(provider, BAD, *[GOOD] * 9)
    assert outcome(project)["verdict"] == "flaky"
    assert outcome(project, "--strict", expect=1)["verdict"] == "flaky"
    in_turn(provider, BAD, BAD, GOOD, BAD)
    fixture = outcome(project, expect=1)
    assert fixture["verdict"] == "regressed"
    assert "contains:policy" in fixture["reason"]


@pytest.mark.parametrize(("rate", "least", "most"), [(0.9, 0, 0.00001), (0.85, 0, 0.00025), (0.3, 0.958, 1)])
def test_the_chance_of_a_regressed_verdict_is_as_documented(rate, least, most):
    undecided, regressed = {0: 1.0}, 0
    for trials in range(1, 21):
        reached = Counter()
        for passed, chance in undecided.items():
            reached.update({passed + 1: chance * rate, passed: chance * (1 - rate)})
        undecided = {passed: chance for passed, chance in reached.items() if decide(passed, trials, 0.7) is None}
        regressed += sum(chance for passed, chance in reached.items() if decide(passed, trials, 0.7) == "regressed")
    assert not undecided
    assert least <= regressed <= most


def test_todays_prompt_file_is_rendered_however_the_call_used_it(project, promoted, provider, gateway):
    project.write("prompts/help.md", PROMPT.format(model="m", heat=1, system="Be brief."))
    rendered = playhead.render("help", variables={"topic": "Refund?"})
    promoted({"playhead": {"prompt": "help", "version": rendered.version, "variables": {"topic": "Refund?"}}})
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
        client.chat.completions.create(**rendered)
    promoted(False)
    project.write("prompts/help.md", PROMPT.format(model="newer", heat=0, system="Cite policy."))
    project.configure('[store]\npath = "empty"\n')
    assert playhead.run_suite("suite").ok
    expected = question("Refund?", system="Cite policy.", model="newer", temperature=0)
    assert [request.json for request in provider.requests] == [expected] * 6
    project.write("prompts/help.md", "user:\n{{ unclosed")
    assert {each.verdict for each in playhead.run_suite("suite").fixtures} == {"error"}


def test_a_route_leads_where_it_does_today(project, promoted, provider):
    promoted(question(model="smart"))
    with Provider() as other:
        other.says(GOOD)
        place = f'[providers.other]\napi = "openai"\nbase_url = "{other.url}/v1"\n'
        project.configure(f'{place}[routes.smart]\ntargets = ["other/large"]\n')
        assert outcome(project)["verdict"] == "passed"
    assert [request.json["model"] for request in other.requests] == ["large"] * 3
    assert not provider.requests


def test_a_file_cannot_choose_where_a_key_goes(project, promoted, provider):
    file = promoted()
    with Provider() as other:
        file.write_text(file.read_text("utf-8").replace(provider.url, other.url), "utf-8")
        assert outcome(project)["verdict"] == "passed"
        file.write_text(
            file.read_text("utf-8").replace('"/chat/', f'"@{other.url.removeprefix("http://")}/chat/'), "utf-8"
        )
        assert outcome(project, expect=2)["verdict"] == "error"
    assert not other.requests


def test_configured_evaluators_judge_a_fixture_without_checks(project, promoted):
    promoted(check=None)
    assert "Nothing measures quality in 1 fixture" in project.cli("test", "suite").stdout
    project.configure('[[evaluators]]\ntype = "contains"\nterms = ["sorry"]\n[[evaluators]]\ntype = "non_empty"\n')
    assert outcome(project, expect=1)["verdict"] == "regressed"
    promoted(None, "--min-score", "0.5", check=None, to="lenient")
    promoted(None, "--min-score", "0.6", check=None, to="demanding")
    assert [each.verdict for each in playhead.run_suite(["lenient", "demanding"]).fixtures] == ["passed", "regressed"]


def test_with_no_check_only_the_recorded_answer_passes(project, promoted, provider):
    promoted(check=None)
    assert outcome(project)["verdict"] == "passed"
    provider.says("Bananas.")
    fixture = outcome(project, expect=2)
    assert (fixture["verdict"], fixture["passed"]) == ("error", 0)
    in_turn(provider, "Bananas.", GOOD, GOOD, GOOD)
    assert outcome(project)["verdict"] == "flaky"


def test_a_check_that_never_applies_is_no_pass(project, promoted):
    project.configure('[[evaluators]]\nname = "cites"\ntype = "contains"\nterms = ["x"]\nwhere = "model:other"\n')
    promoted(check="cites")
    assert outcome(project, expect=2)["verdict"] == "error"


def test_fixtures_that_a_cap_cuts_short_fail_the_run_and_its_report(project, promoted, provider):
    for text in ("good", "a", "b", "c"):
        promoted(question(text))
    provider.answer = lambda request: request.reply(chat_reply(GOOD if b"good" in request.body else BAD))
    result = project.json("test", "suite", "--max-calls", 16, "--junit", "junit.xml", expect=1)
    assert [each["fails_run"] for each in result["fixtures"] if not each["passed"]] == [True] * 3
    report = ElementTree.parse("junit.xml").getroot()
    assert (report.get("failures"), report.get("skipped")) == ("3", "0")


def test_an_outage_is_retried_and_is_neither_a_pass_nor_a_regression(project, promoted, provider):
    promoted()
    in_turn(provider, 503, GOOD, GOOD, GOOD)
    fixture = outcome(project)
    assert (fixture["verdict"], fixture["trials"]) == ("passed", 3)
    in_turn(provider, 401)
    assert outcome(project, expect=2)["verdict"] == "error"


@pytest.mark.slow_after_first
@pytest.mark.parametrize("cap", [("--max-calls", 2), ("--max-cost", "0.09")])
def test_a_cap_that_is_reached_is_never_green(project, promoted, provider, cap):
    promoted(question(max_tokens=20))
    project.configure(PRICE)
    assert outcome(project, *cap, expect=2)["verdict"] == "inconclusive"
    assert len(provider.requests) == 2


def test_unsafe_and_failed_calls_are_skipped_with_the_reason(project, promoted, provider, gateway):
    gateway.call({"model": "m", "input": "Hi", "tools": [{"type": "mcp", "server_label": "shop"}]}, "/v1/responses")
    promoted(False)
    in_turn(provider, 429)
    promoted(check=None)
    result = project.json("test", "suite", expect=2)
    assert [each["verdict"] for each in result["fixtures"]] == ["skipped"] * 2
    assert all(cause in json.dumps(result) for cause in ("side effects", "records a failure"))
    assert not provider.requests


def test_a_bad_check_is_reported_with_its_file_and_fails_the_run(project, promoted):
    promoted()
    (file,) = (project.path / "suite").iterdir()
    file.write_text(file.read_text("utf-8").replace("contains:policy", "regex:("), "utf-8")
    promoted()
    bad, good = project.json("test", "suite", expect=2)["fixtures"]
    assert (bad["verdict"], good["verdict"]) == ("error", "passed")
    assert f"`expect.checks` in {file.name}" in bad["reason"]


def test_a_long_path_stays_on_its_verdicts_line(project, promoted):
    folder = "regressions-" * 8
    promoted(to=folder)
    (file,) = (project.path / folder).iterdir()
    assert project.cli("test", folder).stdout.splitlines()[0].split() == ["passed", "3/3", f"{folder}/{file.name}"]


def test_a_python_check_must_be_the_projects_own(project, promoted, provider):
    file = promoted()
    file.write_text(file.read_text("utf-8").replace("contains:policy", "python:json:dumps"), "utf-8")
    assert "outside the project" in outcome(project, expect=2)["reason"]
    assert not provider.requests


def test_junit_is_valid_whatever_the_text_and_is_written_on_failure(project, promoted, provider):
    promoted()
    provider.replies({"error": {"message": "\x00\x1b\uffff]]><&"}}, 400)
    project.cli("test", "suite", "--junit", "out/junit.xml", expect=1)
    report = ElementTree.parse("out/junit.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("1", "1")
    assert r"\x00\x1b\uffff]]><&" in report.find(".//failure").get("message")
    assert report.find(".//property[@name='application_tested']").get("value") == "false"
    project.cli("test", "missing", "--junit", "out/junit.xml", expect=2)
    assert "missing" in ElementTree.parse("out/junit.xml").find(".//error").get("message")


APPLICATION = """
import openai

print("starting")
client, async_client = openai.OpenAI(api_key="none", max_retries=0), openai.AsyncOpenAI(api_key="none")

def ask(messages):
    return client.chat.completions.create(model="m", messages=messages)

def trimmed(text):
    print("asked")
    return ask([{"role": "user", "content": f"Today: {text}"}]).choices[0].message.content[:5]

async def streamed(request):
    async for _ in await async_client.chat.completions.create(**request, stream=True):
        pass

def renamed(topic, /, tone="kind"):
    return f"{topic} {tone} policy"

def broken(text):
    raise KeyError("order")

def endless(messages):
    while True:
        ask(messages)
"""


def test_via_judges_what_the_application_returns_else_its_last_call(project, promoted, provider):
    promoted()
    project.write("shop.py", APPLICATION)
    result = project.json("test", "suite", "--via", "shop:trimmed", expect=1)
    assert (result["application_tested"], result["calls"]) == (True, 6)
    assert provider.requests[0].json == question("Today: Refund?")
    assert len(outcome(project, "--via", "shop:ask")["replays"]) == 3
    provider.streams(chat_stream("Our ", "policy."))
    assert outcome(project, "--via", "shop:streamed")["verdict"] == "passed"
    assert "KeyError: 'order'" in outcome(project, "--via", "shop:broken", expect=1)["reason"]
    assert "Did you mean 'ask'" in project.cli("test", "suite", "--via", "shop:aks", expect=2).stderr


def test_via_passes_variables_by_name_and_notes_that_no_model_was_called(project, promoted):
    project.write("prompts/help.md", "---\nmodel: m\n---\nuser:\nAbout {{ topic }}\n")
    promoted({"playhead": {"prompt": "help", "variables": {"topic": "Refunds"}}}, check="regex:^Refunds kind")
    project.write("shop.py", APPLICATION)
    result = playhead.run_suite("suite", via="shop:renamed")
    assert result.ok
    assert "called no model" in result.notes[0]


def test_via_never_gives_the_question_in_place_of_a_variable_that_was_left_out(project, promoted):
    project.write("prompts/help.md", "---\nmodel: m\n---\nuser:\nAbout {{ topic }}\n")
    promoted({"playhead": {"prompt": "help", "variables": {"topic": "Refunds", "plan": "gold"}}})
    project.write("plans.py", "def answer(topic, plan):\n    return 'By our policy.'\n")
    result = playhead.run_suite("suite", via="plans:answer")
    assert not result.ok
    assert "needs 'plan'" in result.fixtures[0].reason


AGENT = """
from pathlib import Path

def answer(question):
    with Path("asked.txt").open("a") as file:
        print(question, file=file)
    return "By our policy, it is refunded."
"""
ASKED = "Please refund order 41."


def promote_agent_run(project, provider, gateway, *, stored):
    """A lookup by embedding, a call of a tool, the sub-agent that the tool runs, and the final answer."""
    provider.replies(embeddings_reply([1.0]))
    gateway.call({"model": "m", "input": "refund rules"}, "/v1/embeddings")
    asks = chat_reply(None, tools=[("issue_refund", {"order": 41})])
    call = {"type": "function_call", "call_id": "call_0", "name": "issue_refund", "arguments": "{}"}
    first = question(ASKED, system="You run the shop.")
    provider.replies(responses_reply("") | {"output": [call]} if stored else asks)
    gateway.call({"model": "m", "input": ASKED}, "/v1/responses") if stored else gateway.call(first)
    provider.says("Approved.")
    gateway.call(question("Audit this payment.", system="You audit payments."))
    if stored:
        provider.replies(responses_reply(GOOD))
        result = {"type": "function_call_output", "call_id": "call_0", "output": "Done"}
        gateway.call({"model": "m", "previous_response_id": "resp_1", "input": [result]}, "/v1/responses")
    else:
        provider.says(GOOD)
        result = {"role": "tool", "tool_call_id": "call_0", "content": "Done"}
        gateway.call(first | {"messages": [*first["messages"], asks["choices"][0]["message"], result]})
    gateway.call(question(f"Give this chat a title: {ASKED}", system="You write titles."))
    project.cli("promote", "--where", "since:1h", "--to", "suite", "--check", "contains:policy")
    project.write("agent.py", AGENT)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("stored", [False, True])
def test_via_gives_an_agent_only_the_users_questions_and_says_what_may_run(project, provider, gateway, stored):
    gateway.call(question("Where is my parcel?", system="You track parcels."))
    promote_agent_run(project, provider, gateway, stored=stored)

    done = project.cli("test", "suite", "--via", "agent:answer", "--json")

    assert Counter((project.path / "asked.txt").read_text().splitlines()) == {ASKED: 3, "Where is my parcel?": 3}
    assert Counter(each["verdict"] for each in json.loads(done.stdout)["fixtures"]) == {"passed": 2, "skipped": 4}
    assert "about 6 times and at most 50. The recorded runs called issue_refund." in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "runs"), [(b"n\n", False), (b"y\n", True)])
def test_via_asks_first_at_a_terminal(project, provider, gateway, reply, runs):
    pty = pytest.importorskip("pty")
    promote_agent_run(project, provider, gateway, stored=False)
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, reply)
        command = [*PLAYHEAD, "test", "suite", "--via", "agent:answer"]
        done = subprocess.run(
            command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, timeout=120, check=False
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (done.returncode == 0, (project.path / "asked.txt").exists()) == (runs, runs)


def test_the_gateway_holds_an_application_to_the_cap(project, promoted, provider):
    promoted()
    project.write("shop.py", APPLICATION)
    assert outcome(project, "--via", "shop:endless", "--max-calls", 4, expect=2)["verdict"] == "inconclusive"
    assert len(provider.requests) == 4

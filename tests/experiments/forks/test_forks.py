"""Forks of a run, from recorded results and with its program."""

import itertools
import json
import os
import select
import subprocess
import sys

import pytest

import playhead

from support.replies import chat_reply

AGENT = """
import http.client, json, os, sys
from urllib.parse import urlsplit

def ask(system, messages, tools):
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    tools = [{"type": "function", "function": {"name": name}} for name in tools]
    body = {"model": "m", "messages": [{"role": "system", "content": system}, *messages], "tools": tools}
    headers = {"content-type": "application/json", "x-playhead-user": os.environ.get("CUSTOMER", "ann")}
    connection = http.client.HTTPConnection(url.netloc)
    connection.request("POST", url.path + "/chat/completions", json.dumps(body), headers)
    return json.load(connection.getresponse())["choices"][0]["message"]

def stock(item):
    with open("ran.txt", "a") as file:
        file.write(item + " ")
    return f"{item} in stock: {os.environ.get('STOCK', len(item))}"

if os.environ.get("MARKED"):
    import playhead
    stock = playhead.tool(stock)

def run(system, task, tools):
    messages = [{"role": "user", "content": task}]
    while (said := ask(system, messages, tools)).get("tool_calls"):
        messages.append(said)
        for call in said["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            if name == "ask_expert":
                result = json.dumps({"expert": run("You are the expert.", arguments["task"], ["stock"])})
            elif name.startswith("transfer_to_"):
                system, tools, result = "You handle " + name[12:] * 9, ["stock", name[12:]], "Transferred."
            else:
                result = stock(**arguments)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return said["content"]

tools = ["stock", "ask_expert", "transfer_to_sales", "transfer_to_returns"]
sys.exit("desk in stock: 4" not in run("You are a clerk.", sys.argv[1], tools))
"""
QUESTION = "How many desks are left in the shop?"
DESK, LAMP, SHELF = ([("stock", {"item": item})] for item in ("desk", "lamp", "shelf"))
GOOD = ("--check", "contains:desk in stock: 4")


class Shop:
    """A model that makes the calls of `plan`, one list at each step, and then repeats all that it was told."""

    def __init__(self, project, provider):
        self.project, self.provider, self.numbers = project, provider, itertools.count()
        self.plan, self.expert_plan = [], [DESK]
        self.command = [sys.executable, str(project.write("agent.py", AGENT)), QUESTION]
        provider.answer = self.answer

    def answer(self, request):
        system, *messages = request.json["messages"]
        plan = self.expert_plan if "expert" in system["content"] else self.plan
        at = sum(each["role"] == "assistant" for each in messages)
        told = " ".join(each["content"] for each in messages if each["role"] == "tool")
        reply = chat_reply(None, tools=plan[at]) if at < len(plan) else chat_reply(f"{system['content'][:18]} {told}")
        for call in reply["choices"][0]["message"].get("tool_calls", ()):
            call["id"] = f"call_{next(self.numbers):020d}"
        request.reply(reply | {"id": f"chat-{next(self.numbers)}"})

    def record(self, *plan, **variables):
        self.plan = list(plan)
        with self.project.gateway() as gateway:
            subprocess.run(self.command, env=os.environ | variables | {"OPENAI_BASE_URL": f"{gateway.url}/v1"})
        self.ref = f"thread:{self.project.ls()[0]['id']}"
        self.provider.requests.clear()
        (self.project.path / "ran.txt").write_text("")

    def fork(self, *args, program=False, expect=0):
        command = ["--", *self.command] if program else []
        done = self.project.cli("replay", self.ref, *args, "--json", *command, expect=expect)
        return json.loads(done.stdout)["forks"]

    @property
    def ran(self):
        return (self.project.path / "ran.txt").read_text().split()


@pytest.fixture
def shop(project, provider):
    return Shop(project, provider)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("program", [False, True])
def test_steps_before_the_fork_cost_nothing(shop, program):
    shop.record(LAMP, SHELF, DESK)
    forks = shop.fork("--from", 3, "-n", 2, *GOOD, program=program)
    assert [(fork["passed"], len(fork["records"])) for fork in forks] == [(True, 2)] * 2
    assert len(shop.provider.requests) == 4
    assert shop.ran == ["lamp", "shelf", "desk"] * 2 * program
    assert len(shop.project.ls(shop.ref)) == 4


@pytest.mark.parametrize("plan", [[DESK], [SHELF, LAMP, LAMP, DESK + LAMP, SHELF]])
def test_a_fork_may_be_shorter_or_longer_than_the_run(shop, plan):
    shop.record(LAMP, SHELF, DESK)
    shop.plan = plan
    [fork] = shop.fork(*GOOD)
    told = [f"{call[1]['item']} in stock: {len(call[1]['item'])}" for calls in plan for call in calls]
    assert fork["answer"] == " ".join(["You are a clerk.", *told])


@pytest.mark.parametrize("program", [False, True])
def test_one_of_parallel_results_is_replaced(shop, program):
    shop.record(DESK + LAMP, SHELF)
    refused = shop.project.cli("replay", shop.ref, "--tool-result", "1.stock=none", expect=2).stderr
    second = refused.split()[-1].rstrip(".")
    [fork] = shop.fork("--tool-result", f"{second}=no lamps", *GOOD, program=program)
    assert fork["answer"] == "You are a clerk. desk in stock: 4 no lamps shelf in stock: 5"


@pytest.mark.slow_after_first
@pytest.mark.parametrize("program", [False, True])
def test_a_subagents_other_answer_reaches_its_caller(shop, program):
    shop.record([("ask_expert", {"task": "Count the desks in the warehouse."})])
    [fork] = shop.fork("--answer", '3=Only "two".', "--check", "contains:two", program=program)
    assert json.loads(shop.provider.requests[0].json["messages"][-1]["content"]) == {"expert": 'Only "two".'}
    assert len(fork["records"]) == 1


def test_a_subagent_gets_the_task_that_the_fork_gives_it(shop):
    shop.record([("ask_expert", {"task": "Count the desks in the warehouse."})], LAMP)
    shop.plan, shop.expert_plan = [[("ask_expert", {"task": "Count the lamps."})]], [LAMP]
    [fork] = shop.fork()
    assert shop.provider.requests[1].json["messages"][1]["content"] == "Count the lamps."
    assert fork["answer"] == 'You are a clerk. {"expert": "You are the expert lamp in stock: 4"}'


def test_a_result_that_was_never_recorded_is_not_invented(shop):
    shop.record(LAMP)
    shop.plan = [DESK]
    [fork] = shop.fork("--check", "not:contains:lamp", expect=2)
    assert (fork["passed"], fork["code"], len(shop.provider.requests)) == (None, "tool_not_recorded", 1)
    assert shop.fork("--check", "not:any:tool_call:stock", expect=1)[0]["passed"] is False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("others", "passed"),
    [([{}, {}], True), ([{"CUSTOMER": "bob"}], None), ([{}, {"STOCK": "0"}], None)],
    ids=["agreeing", "another user's", "disagreeing"],
)
def test_results_are_borrowed_only_from_the_same_user_and_where_all_agree(shop, others, passed):
    for variables in others:
        shop.record(DESK, **variables)
    shop.record(LAMP)
    shop.plan = [DESK]
    [fork] = shop.fork(*GOOD, expect=0 if passed else 2)
    assert (fork["passed"], bool(fork["borrowed"])) == (passed, bool(passed))


def test_forgetting_a_borrowed_result_erases_the_fork_that_holds_it(shop):
    shop.record(DESK)
    shop.record(LAMP)
    shop.plan = [DESK]
    [fork] = shop.fork(*GOOD)
    shop.project.cli("forget", "id:" + fork["borrowed"][0], "--yes")
    assert fork["final"] not in [each["id"] for each in shop.project.ls("is:replay")]


@pytest.mark.slow
def test_another_handoff_leads_to_its_own_agent_or_is_unknown(shop):
    sales, returns = ([(f"transfer_to_{name}", {})] for name in ("sales", "returns"))
    shop.record(sales, DESK)
    ref, shop.plan = shop.ref, [returns, DESK]
    assert shop.fork()[0]["passed"] is None
    shop.record(returns, DESK)
    shop.ref = ref
    assert shop.fork()[0]["answer"] == "You handle returns Transferred. desk in stock: 4"
    shop.plan = [DESK, sales]
    assert shop.fork()[0]["answer"] == "You handle salessa desk in stock: 4 Transferred."


@pytest.mark.slow_after_first
@pytest.mark.parametrize("program", [False, True])
def test_changes_apply_once_to_every_live_step(shop, program):
    shop.record(LAMP, DESK)
    shop.fork("--from", 2, "--edit", "a clerk", "a clerk too", "--model", "m2", *GOOD, program=program)
    sent = [(each.json["model"], each.json["messages"][0]["content"]) for each in shop.provider.requests]
    assert sent == [("m2", "You are a clerk too.")] * 2


def test_with_no_check_the_exit_status_decides(shop):
    shop.record(LAMP)
    assert shop.fork("--from", 2, program=True, expect=1)[0]["exit_code"] == 1
    shop.plan = [DESK]
    assert shop.fork(program=True)[0]["passed"] is True


@pytest.mark.parametrize("question", ["Cancel my subscription, please.", "Is the sofa left in the shop, or the desk?"])
def test_a_program_that_does_another_run_is_ended_and_not_run_again(shop, question):
    shop.command[-1] = "Is the lamp left in the shop, or the desk?"
    shop.record(LAMP, DESK)
    shop.command[-1] = question
    [fork] = shop.fork("--from", 2, "-n", 3, *GOOD, program=True, expect=2)
    assert (fork["passed"], fork["code"], shop.provider.requests, shop.ran) == (None, "diverged", [], [])


def test_a_program_that_crashes_between_turns_has_no_final_answer(shop):
    turns = """
messages = [{"role": "user", "content": sys.argv[1]}]
messages += [ask("You are a clerk.", messages, []), {"role": "user", "content": "And lamps?"}]
assert not os.path.exists("broken")
ask("You are a clerk.", messages, [])
"""
    shop.project.write("agent.py", AGENT.partition("def stock")[0] + turns)
    shop.record()
    assert shop.fork("--check", "not:contains:sorry", program=True)[0]["passed"] is True
    shop.project.write("broken", "")
    [fork] = shop.fork("--check", "not:contains:sorry", program=True, expect=2)
    assert (fork["passed"], fork["code"]) == (None, "unfinished")


@pytest.mark.skipif(sys.platform == "win32", reason="The test needs a FIFO.")
def test_the_processes_that_a_program_started_end_with_it(shop):
    shop.record(LAMP, DESK)
    os.mkfifo("alive")
    reader = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)
    worker = "import subprocess\nsubprocess.Popen(['sleep', '20'], stdout=(out := open('alive', 'w')), stderr=out)\n"
    shop.project.write("agent.py", worker + AGENT)
    shop.command[-1] = "Cancel my subscription, please."
    assert shop.fork("--from", 2, program=True, expect=2)[0]["code"] == "diverged"
    assert select.select([reader], [], [], 10)[0] and os.read(reader, 1) == b""
    os.close(reader)


@pytest.mark.parametrize("quotes", [True, False])
def test_a_changed_result_that_the_program_rewords_makes_a_fork_unknown(project, provider, quotes):
    def answer(request):
        system, *messages = request.json["messages"]
        if "sales" in system["content"]:
            return request.reply(chat_reply(system["content"]))
        reply = chat_reply(None, tools=DESK if len(messages) == 1 else [("transfer_to_sales", {})])
        reply["choices"][0]["message"]["tool_calls"][0]["id"] = f"call_{len(messages):020d}"
        return request.reply(reply)

    def ask(system, *messages):
        body = {"model": "m", "messages": [{"role": "system", "content": system}, *messages]}
        return gateway.call(body).json["choices"][0]["message"]

    provider.answer, question, told = answer, {"role": "user", "content": QUESTION}, "There are no desks in stock."
    with project.gateway() as gateway:
        call = ask("You are a clerk.", question)
        result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": told}
        ask("You are a clerk.", question, call, result)
        ask(f"You handle sales. {told if quotes else 'Sold out.'}", question)

    [fork] = playhead.fork(project.ls()[0]["id"], tool_result={1: "Four desks."}, check="contains:Four").forks
    assert (fork.passed, fork.code) == ((True, None) if quotes else (None, "cannot_follow"))


def test_only_what_follows_two_dashes_is_run(shop):
    shop.record(DESK + LAMP)
    for name, rest in [("replay", []), ("explain", []), ("replay", ["--", "more"])]:
        done = shop.project.cli(name, shop.ref, "--check", "contains:no", *shop.command, *rest, expect=2)
        assert "extra argument" in done.stderr
    assert (shop.ran, shop.provider.requests) == ([], [])


def test_arguments_for_parallel_calls_are_not_taken_for_a_final_answer(shop):
    shop.record(DESK + LAMP)
    assert "2 tool calls" in shop.project.cli("replay", shop.ref, "--answer", '1={"item": "a"}', expect=2).stderr


def test_a_failed_fork_says_why(shop):
    shop.record(DESK)
    done = shop.project.cli("replay", shop.ref, "--check", "not:any:tool_call:stock", expect=1)
    assert "1 failed: not:any:tool_call:stock: Step 1" in done.stdout


def test_a_marked_tool_never_runs_in_a_fork(shop, monkeypatch):
    monkeypatch.setenv("MARKED", "1")
    shop.plan = [DESK]
    with playhead.recording():
        subprocess.run(shop.command, check=True)
    shop.ref = f"thread:{shop.project.ls()[0]['id']}"
    assert shop.fork("--from", 2, program=True)[0]["passed"] is True
    shop.plan = [LAMP]
    assert shop.fork(program=True, expect=2)[0]["code"] == "tool_not_recorded"
    assert shop.ran == ["desk"]


def test_the_estimate_comes_first_and_a_cap_keeps_the_program_from_running(shop):
    shop.record(LAMP, DESK)
    done = shop.project.cli("replay", shop.ref, "-n", 3, "--max-calls", 4, "--", *shop.command)
    assert "at most 3 times" in done.stderr and "called stock" in done.stderr
    assert "Stopped early" in done.stdout
    assert (shop.ran, len(shop.provider.requests)) == (["lamp", "desk"], 3)


def test_a_fork_that_never_answers_is_given_up(shop):
    shop.record(DESK)
    shop.plan = [DESK] * 100
    [fork] = playhead.fork(shop.ref).forks
    assert (fork.passed, fork.code, len(fork.records)) == (None, "too_long", 14)


def test_bad_options_are_refused_before_any_call(shop):
    shop.record(LAMP, DESK)
    for args, words in [
        (["--from", 9], "from 1 to 3"),
        (["--answer", "yes"], "STEP=TEXT"),
        (["--tool-result", "3=x"], "called no tool"),
        (["--tool-result", "1.price=x"], "1.stock"),
        (["--tool-result", "1=x", "--from", 3], "cannot be played back"),
        (["--edit", "absent", "x"], "holds 'absent'"),
        (["--", "no-such-program"], "no program"),
        (["--answer", "1={item:desk}"], "not valid JSON"),
    ]:
        assert words in " ".join(shop.project.cli("replay", shop.ref, *args, expect=2).stderr.split())
    assert "thread:ID" in shop.project.cli("replay", "last", "--from", 1, expect=2).stderr
    assert not shop.provider.requests


def test_a_run_that_goes_on_from_a_summary_alone_forks_through_it(project, provider):
    def answer(request):
        system, *messages = request.json["messages"]
        if "Summarise" in system["content"]:
            return request.reply(chat_reply(f"The clerk looked, and was told this: {messages[-1]['content']}"))
        told = messages[0]["content"]
        return request.reply(chat_reply(None, tools=DESK) if told == QUESTION else chat_reply(told))

    def ask(system, *messages):
        body = {"model": "m", "messages": [{"role": "system", "content": system}, *messages]}
        return gateway.call(body).json["choices"][0]["message"]

    provider.answer, question = answer, {"role": "user", "content": QUESTION}
    with project.gateway() as gateway:
        call = ask("You are a clerk.", question)
        summary = ask("Summarise.", question, call, {"role": "tool", "tool_call_id": "call_0", "content": "No desks."})
        ask("You are a clerk.", {"role": "user", "content": f"So far: {summary['content']}"})

    [fork] = playhead.fork(project.ls()[-1]["id"], tool_result={1: "Four desks."}).forks
    assert fork.answer == "So far: The clerk looked, and was told this: Four desks."

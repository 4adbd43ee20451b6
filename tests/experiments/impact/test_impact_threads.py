"""A change to one agent, judged by what the user is told in the end."""

import json

import pytest

from support.agent_model import Model, strings
from support.replies import chat_reply

EXPERT, RUNS = "You are the policy expert.", 8
CHECK = ("--check", "contains:one month")


def run_agent(gateway, scenario, system, question, tools):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    offered = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in tools]
    while True:
        body = {"model": "gpt-test", "messages": messages, "tools": offered}
        message = gateway.call(body, headers={"x-playhead-scenario": scenario}).json["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


@pytest.fixture
def runs(project, provider):
    """Each run has four steps: the agent asks an expert, who searches and answers, and then the agent answers."""
    provider.answer = model = Model()
    with project.gateway() as gateway:

        def ask_expert(input):
            return run_agent(gateway, "expert", EXPERT, input, {"search_policy": lambda query: "It is 30 days."})

        for number in range(RUNS):
            run_agent(gateway, "support", "Help.", f"Can I return order A-{number}?", {"ask_expert": ask_expert})
    provider.requests.clear()
    return model


def misbehave(provider, model, reply):
    provider.answer = lambda request: request.reply(reply) if "Guess." in strings(request.json) else model(request)


@pytest.mark.slow
def test_a_scenario_that_is_given_the_changed_answers_is_not_called_unaffected(project, runs):
    result = project.json("impact", "--edit", EXPERT, f"{EXPERT} Be kind.")

    assert (result["unaffected"], result["downstream"]) == ([], ["support"])
    assert "--threads" in result["notes"][result["note_codes"].index("downstream")]


@pytest.mark.slow
def test_a_change_to_a_sub_agent_is_judged_by_the_final_answer(project, provider, runs):
    misbehave(provider, runs, chat_reply("Customers have three months to send a piece of furniture back."))

    result = project.json("impact", "--threads", "--edit", EXPERT, f"{EXPERT} Guess.", *CHECK, expect=1)

    [scenario] = result["scenarios"]
    assert (scenario["name"], scenario["verdict"], scenario["records"]) == ("support", "worse", RUNS)
    assert (scenario["score_delta"]["old"], scenario["score_delta"]["new"]) == (1, 0)
    assert "three months" in project.json("show", scenario["worst"][0]["new"])["response"]["text"]
    # The first step is played back. The old expert takes two calls and the new one takes one, before the answer.
    assert result["calls"] == len(provider.requests) == scenario["pairs"] * 5


def test_a_filter_on_the_scenario_changes_that_agent_alone(project, provider, runs):
    project.json("impact", "scenario:expert", "--threads", "--model", "openai/small", "--sample", "2", *CHECK)

    sent = {(request.json["messages"][0]["content"], request.json["model"]) for request in provider.requests}
    assert sent == {(EXPERT, "gpt-test"), (EXPERT, "small"), ("Help.", "gpt-test")}


@pytest.mark.slow
def test_a_fork_that_needs_an_unrecorded_result_has_no_score_unless_a_step_settles_it(project, provider, runs):
    misbehave(provider, runs, chat_reply(None, tools=[("issue_refund", {"usd": 5})]))
    change = ("impact", "--threads", "--edit", EXPERT, f"{EXPERT} Guess.")

    [unknown] = project.json(*change, *CHECK, expect=1)["scenarios"]
    [settled] = project.json(*change, "--check", "not:any:tool_call:issue_refund", expect=1)["scenarios"]

    assert (unknown["verdict"], unknown["score_delta"]["mean"]) == ("inconclusive", None)
    assert "no recorded tool result" in unknown["reason"]
    assert settled["verdict"] == "worse"


@pytest.mark.slow
def test_a_run_keeps_to_its_cap_and_resumes_without_repeating_a_fork(project, provider, runs):
    change = ("impact", "--threads", "--edit", EXPERT, f"{EXPERT} Be kind.", *CHECK, "--max-calls", "30")

    first = project.json(*change)
    assert (first["status"], first["threads"]) == ("interrupted", True)
    assert len(provider.requests) == first["calls"] <= 30

    second = project.json(*change)
    assert second["id"] == first["id"]
    assert second["scenarios"][0]["pairs"] > first["scenarios"][0]["pairs"]

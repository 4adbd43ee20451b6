"""`show` and `diff` of whole runs."""

import itertools
import time

import pytest

import playhead

from support.agent_model import chat
from support.replies import chat_reply, question

NUMBERS = itertools.count(1)


def run(gateway, provider, *, document="Returns: 90 days.", summary="It is three months, by the policy.", headers=None):
    """An agent asks a sub-agent, which reads a document. Returns the ids of the four records."""
    ids = []

    def call(messages, text=None, tool=None):
        number = f"{next(NUMBERS):020d}"
        reply = chat({"model": "m"}, number, text, [(number, *tool)] if tool else [])[0]
        provider.replies(reply)
        ids.append(gateway.call({"model": "m", "messages": messages}, headers=headers).id)
        return [*messages, reply["choices"][0]["message"]]

    def answered(messages, result):
        return [*messages, {"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"], "content": result}]

    task = "Find the return policy."
    main = call(question("Can I return it?", system="You help.")["messages"], tool=("research", {"task": task}))
    side = call(question(task, system="You research.")["messages"], tool=("search", {"query": "returns"}))
    call(answered(side, document), summary)
    call(answered(main, summary), f"Yes. {summary}")
    return ids


def test_a_run_is_shown_as_a_tree_with_each_result_beside_its_call(project, gateway, provider):
    ids = run(gateway, provider, document="Returns: \x1b[2J90 days.")

    shown = project.cli("show", f"thread:{ids[2][:8]}").stdout
    data = project.json("show", "thread:last")

    order = ["4 steps", ids[0][:8], "Can I return it?", "→ research(", "← result of research", ids[1][:8]]
    order += ["sub-agent of 1", "→ search(", "← result of search", "90 days", ids[3][:8], "final answer", "Yes."]
    assert sorted(order, key=shown.index) == order
    assert (shown.count("Can I return it?"), "\x1b[2J" in shown) == (1, False)
    assert [(step["record"], step["parent"], step["depth"]) for step in data["steps"]] == list(
        zip(ids, [None, 1, 2, 1], [0, 1, 1, 0], strict=True)
    )
    assert data["final"] == playhead.thread(ids[1]).final.record.id == ids[3]
    assert "thread:" in project.cli("show", ids[0]).stdout
    assert project.ls(f"id:{ids[1]}")[0]["preview"]["answer"].replace(" ", "") == 'search({"query":"returns"})'


def test_a_long_session_is_folded_but_its_failures_are_shown(project, gateway, provider):
    for number in range(40):
        provider.replies(chat_reply(f"Answer {number}.", finish="length" if number == 39 else "stop"))
        if number == 15:
            provider.replies({"error": {"message": "Too busy"}}, 503)
        gateway.call(question(f"Question {number}?"), headers={"x-playhead-session": "s"})

    shown = project.cli("show", "session:s").stdout

    assert all(text in shown for text in ("40 steps, 1 failed", "Too busy", "5 more steps", "cut off at the token"))
    assert "Question 12?" not in shown
    assert "Question 12?" in project.cli("show", "session:s", "--full").stdout


def test_two_runs_part_where_the_first_difference_came_in(project, gateway, provider):
    bad, same = run(gateway, provider), run(gateway, provider)
    good = run(gateway, provider, document="Returns: 30 days.", summary="It is one month, by the policy.")

    parted = playhead.diff(playhead.thread(bad[0]), playhead.thread(good[0])).parted
    shown = project.cli("diff", f"thread:{bad[3]}", f"thread:{good[3]}").stdout

    assert (parted.a, parted.b, parted.part, parted.records) == (2, 2, "tool_result", (bad[1], good[1]))
    assert all(text in shown for text in ("parted at step 2, in the tool result", "{+", "Final answer"))
    assert project.json("diff", f"thread:{bad[0]}", f"thread:{same[0]}")["parted"] is None


@pytest.mark.parametrize(
    "args", [("thread:",), ("thread:ffff",), ("session:none",), ("thread:last", "--raw", "request")]
)
def test_a_run_that_cannot_be_shown_gets_a_clear_error(project, gateway, args):
    gateway.call(question())
    result = project.cli("show", *args, expect=2)
    assert (result.stdout, "Traceback" in result.stderr) == ("", False)


def test_a_conversation_that_goes_on_from_a_summary_alone_is_back_on_the_main_line(gateway, provider):
    answer = "The blue kettle costs thirty dollars, and it is in stock today."
    summary = "The customer asked about the blue kettle, which costs thirty dollars."
    turns = {
        "What does the blue kettle cost?": answer,
        f"Summarise this.\nuser: What does the blue kettle cost?\nassistant: {answer}": summary,
        f"Summary of the conversation: {summary}\n\nPlease order it.": "It is ordered.",
    }
    for asked, said in turns.items():
        provider.says(said)
        gateway.call(question(asked))

    thread = playhead.thread()

    assert (len(thread.steps), thread.final.number, thread.final.depth) == (3, 3, 0)
    assert [step.number for step in thread.in_tree_order()] == [1, 2, 3]


def test_a_retriever_is_shown_in_the_step_that_it_followed(project, gateway, provider):
    trace = "ab" * 16
    ids = run(gateway, provider, headers={"traceparent": f"00-{trace}-{'1' * 16}-01"})
    facts = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "Winter offer"}
    span = {"traceId": trace, "spanId": "2" * 16, "name": "policies", "startTimeUnixNano": str(now := time.time_ns())}
    span["endTimeUnixNano"] = str(now + 7_000_000)
    span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in facts.items()]
    gateway.call({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}, "/v1/traces")

    shown = project.cli("show", f"trace:{trace}").stdout.partition(ids[3][:8])[2]

    assert all(text in shown for text in ("retriever policies ran in 7ms", "Winter offer"))
    assert [len(step["spans"]) for step in project.json("show", f"trace:{trace}")["steps"]] == [0, 0, 0, 1]


def test_a_replay_is_compared_from_the_step_that_it_repeats(gateway, provider):
    ids = run(gateway, provider)
    provider.says("Yes, for a month.")
    [replay] = playhead.replay(ids[3], edit=("three months", "one month")).replays

    difference = playhead.diff(f"thread:{ids[0]}", f"thread:{replay.id}")

    assert (difference.parted.a, difference.parted.b, difference.parted.part, len(difference.steps)) == (
        4,
        1,
        "input",
        1,
    )
    assert [span.text.strip() for span in difference.parted.words if span.kind == "added"] == ["one month"]

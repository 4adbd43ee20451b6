"""History that the provider holds reaches everything that reads or sends a conversation."""

import itertools
import json

import pytest

import playhead

from support.agent_model import responses
from support.replies import chat_reply

STALE = "Returns are accepted for 90 days."
JUDGE = '[[evaluators]]\ntype = "judge"\nrubric = "groundedness"\n'
TOOLS = [{"type": "function", "name": "search", "parameters": {"type": "object"}}]


class Shop:
    """A model that searches and then answers, a judge, and the application that calls the model."""

    def __init__(self, provider):
        self.numbers, self.sent, self.judged, self.loops = itertools.count(1), [], [], False
        provider.answer = self.answer

    def answer(self, request):
        body, number = request.json, f"{next(self.numbers):020d}"
        if "messages" in body:
            self.judged.append(json.dumps(body))
            return request.reply(chat_reply('{"score": 1, "reason": "Fine"}'))
        self.sent.append(body)
        said = json.dumps(body["input"])
        if self.loops or ("function_call_output" not in said and "Remind" not in said):
            whole, chunks = responses(body, number, None, [(number, "search", {"query": "returns"})])
        else:
            is_held = body.keys() & {"previous_response_id", "conversation"}
            whole, chunks = responses(body, number, "Three months." if is_held or STALE in said else "A month.", [])
        self.last = whole
        return request.stream(chunks) if body.get("stream") else request.reply(whole)

    def run(self, gateway, by="previous_response_id", **more):
        """A question, a tool's result and another question. Returns the ids of the three records."""
        ids = []
        for turn in ("How long may I return a kettle?", None, "Remind me."):
            held = {"conversation": "conv_1"} if by == "conversation" else {by: self.last["id"]} if ids else {}
            if turn is None or (self.loops and ids):
                turn = [{"type": "function_call_output", "call_id": self.last["output"][0]["call_id"], "output": STALE}]
            body = {"model": "m", "instructions": "Be brief.", "tools": TOOLS, "input": turn} | held | more
            ids.append(gateway.call(body, "/v1/responses").id)
        return ids


@pytest.fixture
def shop(provider):
    return Shop(provider)


@pytest.mark.slow
@pytest.mark.parametrize(("by", "stream"), [("previous_response_id", True), ("conversation", False)])
def test_an_edit_reaches_held_history_and_forgetting_that_reaches_the_replay(project, gateway, shop, by, stream):
    first, _, last = shop.run(gateway, by, stream=stream)

    shown = " ".join(project.cli("show", last).stdout.split())
    [replay] = playhead.replay(last, edit=("90 days", "30 days")).replays

    assert all(text in shown for text in ("return a kettle", "→ search(", STALE, "rebuilt from 2 stored calls"))
    sent = shop.sent[-1]
    assert (by in sent, sent["instructions"]) == (False, "Be brief.")
    kinds = [item.get("role") or item["type"] for item in sent["input"]]
    assert kinds == ["user", "function_call", "function_call_output", "assistant", "user"]
    assert sent["input"][2]["output"] == "Returns are accepted for 30 days."
    project.cli("forget", f"id:{first}", "--yes")
    assert not project.ls(f"id:{replay.id}")


def test_a_plain_replay_keeps_its_bytes_but_never_adds_to_a_conversation(gateway, shop):
    playhead.replay(shop.run(gateway)[-1])
    assert shop.sent[-1] == shop.sent[-2]
    playhead.replay(shop.run(gateway, "conversation")[-1])
    assert ("conversation" in shop.sent[-1], len(shop.sent[-1]["input"])) == (False, 5)


def test_a_judge_reads_the_chain_and_gives_no_score_once_a_link_is_missing(project, gateway, shop):
    _, _, last = shop.run(gateway)
    assert playhead.replay(last, check="judge:groundedness").replays[0].passed is True
    assert len(shop.judged) == 2
    assert all(STALE in each and "kettle" in each for each in shop.judged)

    lost = gateway.call({"model": "m", "input": "Remind me.", "previous_response_id": "resp_gone"}, "/v1/responses")
    body = {"model": "m", "input": "Remind me again.", "previous_response_id": shop.last["id"]}
    after = gateway.call(body, "/v1/responses").id
    [score] = playhead.replay(after, check="judge:groundedness").replays[0].scores

    assert (score.score, len(shop.judged)) == (None, 2)
    assert "resp_gone is not in the store" in score.reason
    assert "resp_gone" in project.cli("show", f"thread:{lost.id}").stdout
    with pytest.raises(playhead.ReplayRefused, match="resp_gone"):
        playhead.replay(after, edit=("90 days", "30 days"))


@pytest.mark.slow
def test_evaluators_of_live_traffic_read_the_chain(project, shop):
    project.write("checks.py", "def count(record, conversation):\n    return 1, str(len(conversation.messages))\n")
    function = '[[evaluators]]\ntype = "python"\nfunction = "checks.py:count"\n'
    project.configure(JUDGE + function + '[[evaluators]]\ntype = "no_repeated_tool_call"\n')
    shop.loops = True
    with project.gateway() as gateway:
        last = shop.run(gateway)[-1]
        lost = gateway.call({"model": "m", "input": "So?", "previous_response_id": "resp_gone"}, "/v1/responses").id
    project.cli("score")

    scores = {score["name"]: score for score in project.json("show", last)["evaluation"]["scores"]}
    assert (scores["judge"]["score"], scores["python"]["reason"]) == (1, "6")
    assert "3 times" in scores["no_repeated_tool_call"]["reason"]
    assert [score["score"] for score in project.json("show", lost)["evaluation"]["scores"]].count(None) == 2


@pytest.mark.slow
def test_explain_finds_a_trigger_that_only_the_provider_held(project, gateway, shop):
    searched, told, last = shop.run(gateway)
    found = playhead.explain(last, says="Three months")
    assert [trigger.text for trigger in found.triggers] == [STALE]
    assert found.triggers[0].record == searched
    project.cli("forget", f"id:{told}", "--yes")
    assert not [path for path in project.path.rglob("*.json") if b"90 days" in path.read_bytes()]


def test_an_item_that_is_named_by_its_id_is_written_out(gateway, shop):
    shop.run(gateway)
    items = [{"type": "item_reference", "id": shop.last["output"][0]["id"]}, {"role": "user", "content": "Remind me."}]
    gateway.call({"model": "m", "input": items, "previous_response_id": shop.last["id"]}, "/v1/responses")
    playhead.replay(edit=("90 days", "30 days"))
    assert shop.sent[-1]["input"][-2]["content"][0]["text"] == "Three months."


@pytest.mark.slow
def test_the_page_shows_held_history(project, shop):
    with project.serve() as server:
        last = shop.run(server)[-1]
        view = server.get(f"/api/records/{last}/view").json
        assert "2 stored calls" in view["history"]
        assert STALE in json.dumps(view)
        assert server.get(f"/api/records/{last}/history/messages/3/parts/1").json["text"] == STALE
        assert server.get(f"/api/records/{last}/messages/1/parts/0").json["text"] == "Remind me."


def test_explain_says_that_missing_history_was_not_searched(gateway, shop):
    gateway.call({"model": "m", "input": "Remind me.", "previous_response_id": "resp_gone"}, "/v1/responses")
    assert "history_missing" in playhead.explain(says="Three months", max_calls=4).note_codes

"""`score --check` and `--evaluator`: scores for stored calls, and their agreement with feedback."""

import json
import threading
from collections import Counter
from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

import playhead
from playhead.experiments.score.agreement import measure_agreement

from support import appraised
from support.provider import Provider
from support.replies import chat_reply
from support.spooling import exchange, spool

SORRY = "not:contains:sorry"
PRICES = '[[prices]]\nmodel = "wise"\ninput = 1\noutput = 2\n'


@pytest.fixture
def judge():
    def answer(request):
        request.reply(
            chat_reply(json.dumps({"score": int(b"sorry" not in request.body), "reason": "So."}), model="wise")
        )

    with Provider() as server:
        server.answer = answer
        yield server


def store_calls(bad, good):
    """Gives the ids of the calls that apologise, and of the others."""
    ids = spool(*[exchange(f"Question {n}", f"I am sorry {n}" if n < bad else f"Here {n}") for n in range(bad + good)])
    return ids[:bad], ids[bad:]


def add_judge(project, judge, more=PRICES, rubric="Is it polite?"):
    project.configure(
        f'[providers.court]\napi = "openai"\nbase_url = "{judge.url}/v1"\napi_key_env = "TEST_KEY"\n'
        f'[[evaluators]]\nname = "polite"\ntype = "judge"\nrubric = "{rubric}"\nmodel = "court/wise"\n{more}'
    )


def listed(project, *terms):
    return {record["id"] for record in project.ls(*terms)}


def test_a_check_is_kept_found_by_its_filter_and_can_be_removed(project):
    bad, _ = store_calls(2, 3)
    spool(exchange("Down", '{"error": {"message": "No."}}', status=500))
    before = project.json("stats")
    assert project.json("score", "--check", SORRY, "--dry-run")["evaluators"][0]["failed"] == 2
    assert not listed(project, "failed:*")

    result = project.json("score", "--check", SORRY)
    (found,) = result["evaluators"]
    assert (result["done"], found["passed"], found["failed"], found["skipped"]) == (5, 3, 2, 1)
    assert found["agreement"] is None
    project.cli("reindex")
    project.cli("verify")
    assert listed(project, found["filter"]) == set(bad)
    assert project.json("score", "--check", SORRY)["done"] == 0

    assert project.json("score", "--check", SORRY, "--remove") == {"removed": 5}
    assert not listed(project, "failed:*")
    project.cli("verify")
    assert project.json("stats") == before


def test_a_judge_keeps_to_the_cap_and_a_second_run_pays_only_for_the_rest(project, judge):
    bad, _ = store_calls(3, 7)
    add_judge(project, judge)
    estimate = project.json("score", "--evaluator", "polite", "--dry-run")["estimate"]
    assert (estimate["calls"], estimate["max_calls"], len(judge.requests)) == (10, 1000, 0)
    assert Decimal(str(estimate["cost_usd"])) > 0

    first = project.cli("score", "--evaluator", "polite", "--max-calls", "4")
    assert "Estimate: 10 scores" in first.stderr
    assert "Not judged yet: 6 calls" in first.stdout
    assert len(judge.requests) == 4
    result = playhead.score(evaluator="polite")
    assert (result.judge_calls, result.stopped, result.evaluators[0].failed, len(judge.requests)) == (6, None, 3, 10)
    assert listed(project, "failed:polite") == set(bad)
    assert playhead.score(check="polite").judge_calls == 0

    add_judge(project, judge, rubric="Is it kind?")
    assert playhead.score("failed:polite", evaluator="polite").judge_calls == 3


def test_a_cap_on_cost_holds_or_is_refused(project, judge):
    store_calls(1, 2)
    add_judge(project, judge)
    assert playhead.score(evaluator="polite", max_cost="0.000001").stopped == "cost_cap"
    add_judge(project, judge, more="")
    assert "No price is known" in project.cli("score", "--evaluator", "polite", "--max-cost", "1", expect=2).stderr
    assert not judge.requests


@pytest.mark.parametrize("fault", ["locked out", "no verdict"])
def test_a_broken_judge_ends_the_run_and_leaves_no_score(project, judge, fault):
    _, good = store_calls(0, 30)
    add_judge(project, judge)
    if fault == "locked out":
        judge.replies({"error": {"message": "Bad key.", "code": "invalid_api_key"}}, 401)
    else:
        judge.says("Who can say?", model="wise")
    project.cli("score", "--evaluator", "polite", expect=2)
    assert len(judge.requests) < 20
    assert "polite" not in str([project.json("show", id)["evaluation"] for id in good[:3]])


def test_a_function_scores_again_once_its_source_changes(project):
    store_calls(1, 1)
    for verdict, done, failed in ((True, 2, 0), (True, 0, 0), (False, 2, 2)):
        project.write("mine.py", f"def fine(*_, **__):\n    return {verdict}\n")
        result = playhead.score(check="python:mine.py:fine")
        assert (result.done, result.evaluators[0].failed) == (done, failed)


def test_an_any_check_scores_the_final_answer_by_its_steps(project):
    ask = [{"role": "user", "content": "Where is order 7?"}]
    call = {"id": "call_Zq81kd02Lm", "type": "function", "function": {"name": "track", "arguments": "{}"}}
    said = {"role": "assistant", "content": None, "tool_calls": [call]}
    reply = chat_reply("x")
    reply["choices"][0] |= {"message": said, "finish_reason": "tool_calls"}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "In Leeds."}
    spool(exchange({"model": "m", "messages": ask}, reply))
    spool(exchange({"model": "m", "messages": [*ask, said, result]}, "It is in Leeds."))
    (alone,) = spool(exchange("Where is order 8?", "No idea."))
    (found,) = playhead.score(check="any:tool_call:track").evaluators
    assert (found.passed, found.failed, found.skipped) == (1, 1, 1)
    assert listed(project, found.filter) == {alone}


def test_a_stop_ends_the_run_before_a_judge_is_called(project, judge):
    store_calls(1, 1)
    add_judge(project, judge)
    stop = threading.Event()
    assert playhead.score(evaluator="polite", stop=stop, on_estimate=lambda _: stop.set()).stopped == "stopped"
    assert not judge.requests


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--evaluator", "non_emty"], "non_empty"),
        (["--max-cost", "1"], "--check"),
        (["--check", SORRY, "--max-calls", "-1"], "0 or more"),
        (["--check", SORRY, "--remove", "--dry-run"], "--dry-run"),
    ],
)
def test_a_mistake_is_named(project, words, advice):
    assert advice in project.cli("score", *words, expect=2).stderr


def test_thumbs_down_alone_cannot_vouch_for_a_check_that_fails_everything(project):
    bad, good = store_calls(12, 40)
    with playhead.open_store() as store:
        for id in [*bad[:9], good[0]]:
            store.add_feedback(id, "down")
        sound, harsh = (each.agreement for each in playhead.score(check=[SORRY, "contains:zebra"]).evaluators)
        assert (sound.down.failed, sound.down.answers, sound.unvoted.failed, sound.unvoted.answers) == (9, 10, 3, 42)
        assert (sound.verdict, sound.against, sound.balanced) == ("above_chance", "unvoted", None)
        assert (harsh.down.share, harsh.verdict) == (1, "unclear")
        assert "Score other calls too" in project.cli("score", "feedback:down", "--check", SORRY).stdout
        for id in good[1:25]:
            store.add_feedback(id, "up")
    sound, harsh = (each.agreement for each in playhead.score(check=[SORRY, "contains:zebra"]).evaluators)
    assert sound.balanced.low < sound.balanced.value == 0.95 < sound.balanced.high
    assert (sound.against, harsh.balanced.value) == ("up", 0.5)
    assert "it agrees on 95%" in project.cli("score", "--check", SORRY).stdout


@pytest.mark.parametrize(("downs", "others", "rate"), [(5, 500, 0.1), (10, 2000, 0.02), (30, 30, 0.5), (8, 200, 0.3)])
def test_an_evaluator_that_guesses_is_seldom_called_better_than_chance(downs, others, rate):
    dice, verdicts = Random(0), Counter()
    for _ in range(400):
        groups = ["down"] * downs + ["unvoted"] * others
        verdicts[measure_agreement(Counter((group, dice.random() < rate) for group in groups)).verdict] += 1
    assert verdicts["above_chance"] <= 400 * 0.04


@pytest.mark.slow
def test_the_api_estimates_scores_and_runs_no_file(project, judge):
    bad, _ = store_calls(1, 2)
    add_judge(project, judge)
    with project.serve() as server:
        headers = {"authorization": f"Bearer {project.owner_token}", "content-type": "application/json"}

        def post(path, **body):
            return server.request("POST", f"/api/{path}", json.dumps(body).encode(), headers)

        assert post("score", checks=["python:os:getcwd"]).status == 400
        assert post("score").status == 400
        assert json.loads(post("score/estimate", evaluators=["polite"]).body)["estimate"]["calls"] == 3
        assert not judge.requests
        events = [json.loads(line) for line in post("score", evaluators=["polite"]).body.splitlines()]
    assert any("estimate" in event for event in events)
    assert events[-1]["result"]["judge_calls"] == 3
    assert listed(project, "failed:polite") == set(bad)


@pytest.mark.slow
def test_triage_runs_a_function_and_uses_a_judges_stored_scores(project, judge):
    spool(*[exchange(f"An invoice, {n}", "I am sorry") for n in range(15)])
    spool(*[exchange(f"A parcel, {n}", "Here") for n in range(25)])
    add_judge(project, judge)
    project.write("mine.py", "def fine(record, *_):\n    return 'sorry' not in record.response.text\n")
    assert "playhead score" in project.cli("triage", "--check", "polite", expect=2).stderr
    playhead.score(evaluator="polite")
    for check in ([], ["--check", "polite"], ["--check", "python:mine.py:fine"], ["--check", "not:any:contains:sorry"]):
        assert [(group["records"], group["failed"]) for group in project.json("triage", *check)["groups"]] == [(15, 15)]
    assert len(judge.requests) == 40


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from simulated import triage

    return triage


def test_simulated_triage_finds_a_planted_kind_and_none_in_random_votes(simulated):
    week = simulated.Week(calls=300, background=0.05)
    assert simulated.triage(week, [simulated.Kind(40, 0.7)], Random(0)) == (1, 0)
    assert sum(simulated.triage(week, [], Random(seed)).false > 0 for seed in range(20)) <= 1


def test_scoring_some_calls_leaves_every_reliability_score_and_total_as_it_was(project):
    rule = '[[evaluators]]\nname = "kind"\ntype = "contains"\nterms = ["{}"]\n'
    project.configure(rule.format("sorry"))
    ids = appraised.spool(*[exchange(f"Question {n}", text) for n, text in enumerate(["sorry"] * 2 + ["Here"] * 2)])
    bad, good = ids[:2], ids[2:]

    def figures(*more):
        means = {each["id"]: each["evaluation"]["reliability_score"] for each in project.ls(*more)}
        return means, project.json("stats", *more)

    def overview():
        with playhead.open_store() as store:
            return store.series(during="all").whole.total

    before, totals = figures(), overview()
    project.configure(rule.format("Here"))
    project.cli("score", "sorry", "--check", SORRY, "--evaluator", "kind")
    assert listed(project, "failed:kind") == {*bad, *good}
    assert listed(project, "score<1") == set(good)
    assert (figures(), overview()) == (before, totals)
    project.cli("reindex")
    project.cli("export", "--to", "all.jsonl")
    other = ("--config", project.write("other/playhead.toml", ""))
    project.cli("import", "all.jsonl", *other)
    assert figures() == figures(*other) == before

    assert project.json("score", "--check", SORRY, "--evaluator", "kind", "--remove") == {"removed": 4}
    assert listed(project, "failed:*") == set(good)
    assert (figures(), overview()) == (before, totals)
    project.cli("verify")


def test_triage_does_not_take_the_calls_that_were_scored_for_a_group(project):
    chance = Random(1)
    topics = chance.choices(["refund", "parcel"], k=200)
    spool(*[exchange(f"My {topic} {n}", chance.choice(["Sorry", "Here"])) for n, topic in enumerate(topics)])
    playhead.score("refund", check=SORRY)
    partial = playhead.triage()
    assert (partial.groups, partial.failed, partial.note_codes) == ((), 0, ("partly_scored",))
    assert playhead.triage("refund").failed == len(listed(project, "failed:*")) > 0
    playhead.score(check=SORRY)
    spool(exchange("A later call"))
    whole = playhead.triage()
    assert (whole.groups, whole.failed, whole.notes) == ((), len(listed(project, "failed:*")), ())

"""Scores, checks and caps of a replay."""

import itertools
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import playhead
from playhead.wire.json_values import unescape_json

from support.replies import chat_reply, embeddings_reply, question, responses_reply

# An answer of ten tokens costs a cent.
PRICE = '[[prices]]\nmodel = "m"\ninput = 0\noutput = 1000\n'
JUDGE = '[[evaluators]]\nname = "polite"\ntype = "judge"\nrubric = "is polite"\nsample = 0\n'


def cites(term):
    return f'[[evaluators]]\nname = "cites"\ntype = "contains"\nterms = ["{term}"]\n'


def record(project, settings="", **params):
    project.configure(settings)
    with project.gateway() as gateway:
        return gateway.call(question(**params)).id


def answers(provider, *texts):
    """These in turn, and full marks from a judge."""
    turns = itertools.cycle(texts)
    provider.answer = lambda request: request.reply(
        chat_reply('{"score": 1, "reason": "Fine"}' if "response_format" in request.json else next(turns))
    )


def test_a_changed_evaluator_is_not_mistaken_for_a_changed_model(project):
    original = record(project, cites("Hello"))
    project.configure(cites("policy"))

    [replay] = project.json("replay", "last")["replays"]

    comparison = replay["comparison"]
    assert (comparison["original_reliability_score"], comparison["replayed_reliability_score"]) == (0, 0)
    assert (comparison["flagged_as_degraded"], replay["passed"]) == (False, False)
    assert any("cites changed since" in hint for hint in comparison["hints"])
    assert project.json("show", original)["evaluation"]["reliability_score"] == 1
    difference = project.json("diff", original, replay["id"])
    assert [change["path"] for change in difference["recipe"]] == ["evaluators.cites"]
    assert not difference["comparison"]["flagged_as_degraded"]


def test_a_check_stands_in_for_the_evaluators_and_sets_the_exit_status(project, provider):
    record(project, cites("policy"))
    [replay] = project.json("replay", "last", "--check", "contains:Hello")["replays"]
    assert ([score["name"] for score in replay["scores"]], replay["passed"]) == (["contains:Hello"], True)

    answers(provider, "Hello", "Bye")
    summary = project.json("replay", "last", "-n", 4, "--check", "contains:Hello", expect=1)["summary"]
    assert (summary["passed"], summary["failed"]) == (2, 2)

    provider.replies({"error": {"message": "Down"}}, 503)
    project.cli("replay", "last", "--check", "not:contains:sorry", expect=1)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "reply",
    [
        chat_reply(None, tools=[("final_result", {"answer": "Grüße!\nYou have 90 days."})]),
        chat_reply("\n", tools=[("final_result", {"answer": json.dumps({"text": "Grüße!\nYou have 90 days."})})]),
        chat_reply(" " + json.dumps({"answer": "Grüße!\nYou have 90 days."})),
        chat_reply(json.dumps("Grüße!\nYou have 90 days.")),
        chat_reply("Here:\n```json\n" + json.dumps(["Grüße!\nYou have 90 days."]) + "\n```"),
        chat_reply(json.dumps({"answer": "Grüße!\nYou have 90 days. And"})[:-3]),
    ],
)
def test_checks_and_search_read_tool_arguments_and_unescaped_json(project, provider, reply):
    provider.replies(reply)
    original = record(project)
    checks = ["contains:Grüße", r"regex:\bYou have", "not:contains:90 days", "max_length:10"]
    [replay] = playhead.replay(check=checks).replays
    assert [score.passed for score in replay.scores] == [True, True, False, False]
    assert [each["id"] for each in project.ls('"Grüße you have"')] == [original]


@given(st.text().filter(lambda text: "\\" not in text), st.booleans())
def test_any_string_of_a_json_answer_is_read_as_its_value(text, in_list):
    assert text in unescape_json(json.dumps([1, text] if in_list else {"answer": text}))


def test_backslashes_in_prose_stay_as_they_are(project, provider):
    provider.says(r'[1] The docs say to open "C:\new\table".')
    record(project)
    project.cli("replay", "last", "--check", r"contains:C:\new\table")


def test_a_check_that_gives_no_score_has_not_passed(project, provider, gateway):
    gateway.call(question())
    assert "no score" in project.cli("replay", "last", "--check", "judge:is polite", expect=2).stdout
    provider.replies(embeddings_reply([1.0]))
    gateway.call({"model": "m", "input": "Hi"}, "/v1/embeddings")
    assert project.json("replay", "last", "--check", "contains:x", expect=2)["replays"][0]["passed"] is None


def test_a_judge_reads_the_whole_context(project, provider):
    record(project, system=f"{'Filler. ' * 2500}Returns take 90 days.{' Filler.' * 2500}")
    provider.answer = lambda request: request.reply(
        chat_reply(f'{{"score": {int(b"Returns take 90 days." in request.body)}}}')
    )
    assert playhead.replay(check="judge:groundedness").replays[0].passed


IMAGE = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]}]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "unseen",
    [
        {"previous_response_id": "resp_0"},
        {"conversation": "conv_1"},
        {"input": [{"type": "item_reference", "id": "msg_0"}]},
        {"input": IMAGE},
        {"tools": [{"type": "file_search"}]},
        {"instructions": "Filler. " * 30_000},
    ],
)
def test_a_judge_that_cannot_see_what_the_model_saw_is_not_asked(provider, gateway, unseen):
    provider.replies(responses_reply("You have 90 days."))
    gateway.call({"model": "m", "input": "And returns?"} | unseen, "/v1/responses")
    result = playhead.replay(check="judge:groundedness", force=True)
    assert (result.replays[0].passed, result.replays[0].scores[0].score, result.summary.calls) == (None, None, 1)


def test_until_fail_states_its_cap_and_sends_nothing_after_the_failure(project, provider):
    record(project, PRICE)
    answers(provider, "Hello", "Hello", "Bye")

    done = project.cli("replay", "last", "--until-fail", "--check", "contains:Hello", expect=1)

    assert "Up to 20 replays in 20 calls, for about $0.200. The cap is 20 calls." in done.stderr
    assert "fails contains:Hello" in done.stdout
    assert len(provider.requests) == 1 + 3


def test_until_fail_without_a_failure_ends_at_the_cap(project, provider):
    record(project)
    assert project.json("replay", "last", "--until-fail", "-n", 6)["summary"]["passed"] == 6
    assert len(provider.requests) == 1 + 6


def test_judges_count_towards_the_cap_on_calls(project, provider):
    record(project)
    answers(provider, "Hello")
    summary = playhead.replay(until_fail=True, n=6, check="judge:is polite").summary
    assert (summary.replays, summary.passed, summary.calls, len(provider.requests)) == (2, 2, 5, 1 + 5)
    assert "cap on calls is 6" in summary.stopped


@pytest.mark.slow
def test_a_judge_is_not_tried_again_past_the_cap(project, provider):
    record(project)
    provider.answer = lambda request: (
        request.reply({"error": {}}, 503) if "response_format" in request.json else request.reply(chat_reply("Hello"))
    )
    with pytest.raises(playhead.ReplayRefused, match="cap on calls is 3"):
        playhead.replay(until_fail=True, n=3, check="judge:is polite")
    assert len(provider.requests) <= 1 + 3


def test_calls_in_parallel_keep_to_the_cap_on_cost(project, provider):
    record(project, PRICE, max_tokens=10)
    summary = playhead.replay(n=20, max_cost=0.055).summary
    assert (summary.replays, summary.total_cost_usd, len(provider.requests)) == (5, Decimal("0.05"), 1 + 5)
    assert "cap on cost is $0.055" in summary.stopped


@pytest.mark.parametrize(
    ("settings", "cap", "advice"),
    [
        ("", "1", "No price is known for openai/m"),
        (PRICE, "0.001", "Raise --max-cost"),
        *[("", cap, "no cap on cost") for cap in ("nan", "-1", "1,000", "5 EUR", "0.5/1k")],
    ],
)
def test_a_cap_on_cost_that_cannot_be_kept_sends_nothing(project, provider, settings, cap, advice):
    record(project, settings)
    assert advice in project.cli("replay", "last", "--max-cost", cap, expect=2).stderr
    assert len(provider.requests) == 1


def test_a_key_gives_the_stored_scores_without_asking_a_judge(project, provider):
    record(project, JUDGE)
    answers(provider, "Hello")
    first = playhead.replay(n=2, key="k")
    again = playhead.replay(n=2, key="k")

    assert (first.summary.calls, again.summary.calls, len(provider.requests)) == (5, 0, 1 + 5)
    assert (again.replays, again.original_scores) == (first.replays, first.original_scores)
    assert project.json("show", first.replays[0].id)["evaluation"]["scores"][0]["name"] == "polite"


def test_a_key_covers_every_option_and_keeps_a_failure(project, provider):
    record(project, system="Be kind.")
    answers(provider, "Hello", "Bye")
    options = {"check": "contains:Hello", "until_fail": True, "key": "k"}
    assert playhead.replay(**options).replays == playhead.replay(**options).replays

    draft = project.write("draft.md", "Be brief.")
    for other in ({"check": "non_empty"}, {"until_fail": False}, {"edit": ("kind", "x")}, {"prompt_file": draft}):
        with pytest.raises(playhead.ReplayRefused, match="choose a new key"):
            playhead.replay(**options | other)
    assert len(provider.requests) == 1 + 2


def test_diff_shows_both_costs(project, provider):
    first = record(project, PRICE)
    provider.says("Hello", usage=(20, 30))
    second = record(project, PRICE)
    assert playhead.diff(first, second).costs_usd == (Decimal("0.01"), Decimal("0.03"))
    assert "cost $0.0100 → $0.0300" in project.cli("diff", first, second).stdout


@pytest.mark.parametrize("cap", ["0,055", "USD 0.055", "$0.055", Decimal("0.055")])
def test_a_cap_on_cost_is_written_like_a_price(project, provider, cap):
    record(project, PRICE, max_tokens=10)
    assert playhead.replay(n=20, max_cost=cap).summary.total_cost_usd == Decimal("0.05")

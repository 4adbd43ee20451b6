"""What `impact` concludes, and when it refuses to show green."""

import itertools
from collections import Counter

import pytest

import playhead

from support.replies import chat_reply
from support.scenarios import BAD, CITES, GOOD, answers, by_name, traffic

SMALL = ("impact", "--model", "small")


@pytest.fixture(autouse=True)
def cites(project):
    project.configure(CITES)


def test_only_the_harmed_scenario_is_worse_and_its_worst_pairs_can_be_opened(project, provider):
    traffic(project, "billing", 24)
    traffic(project, "search", 24)
    answers(provider, lambda body, n: BAD if body["model"] == "small" and "billing" in str(body) and n % 2 else GOOD)

    result = project.json(*SMALL, expect=1)

    billing, search = result["scenarios"]
    assert (billing["name"], billing["verdict"], search["verdict"]) == ("billing", "worse", "unchanged")
    assert billing["score_delta"]["low"] < billing["score_delta"]["mean"] == -0.5 < billing["score_delta"]["high"] < 0
    assert billing["length_delta"]["mean"] == (len(BAD) - len(GOOD)) / 2
    assert search["score_delta"]["low"] < 0 < search["score_delta"]["high"]
    assert result["calls"] == len(provider.requests) == len(project.ls(f"finding:{result['id']}")) == 96
    assert [project.json("show", billing["worst"][0][arm])["response"]["text"] for arm in ("old", "new")] == [GOOD, BAD]
    assert project.json("findings", "show", result["id"]) == result


def test_stored_failures_that_pass_when_replayed_are_no_improvement(project, provider):
    traffic(project, "billing", 20, response=BAD)
    provider.says(GOOD)

    assert playhead.impact("score<0.5", model="small").verdict == "unchanged"


def test_a_few_ties_are_inconclusive_which_fails_only_a_strict_run(project, provider):
    traffic(project, "billing", 5)
    provider.says(GOOD)

    [billing] = project.json(*SMALL)["scenarios"]

    assert (billing["verdict"], billing["pairs"]) == ("inconclusive", 5)
    assert billing["score_delta"]["low"] < -0.4
    project.cli(*SMALL, "--strict", expect=1)


@pytest.mark.parametrize(("records", "verdict"), [(4, "worse"), (1, "inconclusive")])
def test_a_small_scenario_that_loses_every_pass_fails_the_run(project, provider, records, verdict):
    traffic(project, "billing", records)
    traffic(project, "search", 2)
    answers(provider, lambda body, n: BAD if body["model"] == "small" and "billing" in str(body) else GOOD)

    assert by_name(project.json(*SMALL, expect=1))["billing"]["verdict"] == verdict


def test_a_run_that_saw_only_failures_or_no_scores_fails(project, provider):
    traffic(project, "billing", 2)
    provider.says(BAD)
    project.cli(*SMALL, expect=1)

    provider.says("Hello")
    [billing] = project.json(*SMALL, "--check", "non_empty", "--check", "judge:is polite", expect=1)["scenarios"]
    assert (billing["verdict"], billing["score_delta"]["new"]) == ("inconclusive", None)


@pytest.mark.slow
def test_noise_is_averaged_out_by_repeats(project, provider):
    traffic(project, "billing", 30)
    seen = Counter()

    def fails_at_first(body, n):
        seen[body["model"], n] += 1
        return BAD if seen[body["model"], n] == 1 and n % 5 == (body["model"] == "small") else GOOD

    answers(provider, fails_at_first)
    [billing] = project.json(*SMALL, "--margin", 0.2)["scenarios"]

    assert (billing["verdict"], billing["records"], billing["pairs"]) == ("unchanged", 30, 90)


def test_errors_under_the_new_recipe_count_as_failures(project, provider):
    traffic(project, "billing", 20)
    answers(provider, lambda body, n: GOOD if body["model"] == "big" or n % 2 == 0 else 500 if n == 1 else 400)

    [billing] = project.json(*SMALL, expect=1)["scenarios"]

    assert (billing["verdict"], billing["old_errors"], billing["new_errors"]) == ("worse", 0, 10)
    assert (billing["score_delta"]["mean"], billing["error_delta"]["mean"]) == (-0.5, 0.5)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("status", "verdict"), [(429, "unchanged"), (503, "inconclusive")])
def test_retries_hide_a_rate_limit_but_not_a_flaky_model(project, provider, status, verdict):
    traffic(project, "billing", 20)
    tries = [itertools.count() for _ in range(20)]
    answers(provider, lambda body, n: status if body["model"] == "small" and n < 4 and not next(tries[n]) else GOOD)

    result = project.json(*SMALL)

    assert (result["verdict"], result["calls"], result["scenarios"][0]["new_errors"]) == (verdict, 44, 0)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda body, n: 400 if n < 5 else GOOD, "5 of 30 records were not replayed"),
        (lambda body, n: 400 if body["model"] == "big" else GOOD, "old recipe now fails"),
        (
            lambda body, n: 400 if body["model"] == "small" and n < 6 else BAD if body["model"] == "big" else GOOD,
            "fail",
        ),
    ],
)
def test_what_went_unmeasured_or_failed_forbids_green(project, provider, answer, reason):
    traffic(project, "billing", 30)
    answers(provider, answer)

    [billing] = project.json(*SMALL)["scenarios"]

    assert billing["verdict"] == "inconclusive"
    assert reason in billing["reason"]


@pytest.mark.slow
def test_pairs_with_no_score_forbid_green(project, provider):
    traffic(project, "billing", 30)
    answers(provider, lambda body, n: chat_reply(None, tools=[("lookup", {})]) if n < 5 else "{}")

    [billing] = project.json(*SMALL, "--check", "json_schema")["scenarios"]

    assert (billing["verdict"], billing["unscored"], billing["score_delta"]["records"]) == ("inconclusive", 5, 25)


def test_choosing_other_tools_forbids_green(project, provider):
    traffic(project, "agent", 20, response=chat_reply(GOOD, tools=[("lookup", {})]))
    answers(
        provider,
        lambda body, n: chat_reply(GOOD, tools=[("refund" if n % 2 and "small" in str(body) else "lookup", {})]),
    )

    [agent] = project.json(*SMALL)["scenarios"]

    assert (agent["verdict"], agent["same_tool"], agent["same_tool_old"]) == ("inconclusive", 0.5, 1.0)


def test_one_evaluators_fall_is_not_hidden_by_anothers_rise(project, provider):
    traffic(project, "billing", 12)
    answers(provider, lambda body, n: GOOD if body["model"] == "big" else "Thanks.")

    [billing] = project.json(*SMALL, "--check", "cites", "--check", "contains:thanks", expect=1)["scenarios"]

    assert (billing["score_delta"]["mean"], billing["reason"]) == (0, "The score by cites fell by 1.00.")


def test_the_default_evaluators_alone_never_give_green(project):
    project.configure()
    traffic(project, "billing", 24)

    result = project.json(*SMALL)

    assert (result["verdict"], result["measured_by"]) == ("inconclusive", [])
    assert "--judge" in by_name(result)["billing"]["reason"]
    assert by_name(result)["billing"]["reason_code"] == "not_measured"


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("prefers_b", "mean"), [(lambda text: text.index(GOOD) > text.index(BAD), -1), (lambda text: True, 0)]
)
def test_the_pairwise_judge_must_agree_with_itself_in_both_orders(project, provider, prefers_b, mean):
    project.configure()
    traffic(project, "billing", 8)

    def answer(body, n):
        if "response_format" in body:
            return f'{{"score": {int(prefers_b(body["messages"][-1]["content"]))}}}'
        return GOOD if body["model"] == "big" else BAD

    answers(provider, answer)
    result = project.json(*SMALL, "--judge", expect=-mean)

    assert (result["scenarios"][0]["score_delta"]["mean"], result["calls"]) == (mean, 32)

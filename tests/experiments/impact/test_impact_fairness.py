"""`impact` sees changed arguments and fields, and blames no model for our parameters or for an outage."""

import json
import random

import pytest

import playhead
from playhead.exchange import Labels

from support.appraised import spool
from support.replies import chat_reply, question
from support.scenarios import BAD, CITES, GOOD, answers, traffic
from support.spooling import exchange

SMALL = ("impact", "--model", "small")


@pytest.fixture(autouse=True)
def cites(project):
    project.configure(CITES)


def serve(project, provider, answer, count=24):
    """Record `answer(False, n)` for each order, then answer replays with `answer(is_new, n)`."""
    fields = {"base_url": f"{project.upstream}/v1", "labels": Labels(scenario="agent")}
    spool(*[exchange(question(f"Order {n}?", model="big"), answer(False, n), **fields) for n in range(count)])
    answers(provider, lambda body, n: answer(body["model"] == "small", n))


def refund(*calls):
    return chat_reply(GOOD, tools=[("refund", arguments) for arguments in calls])


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("reply", "field"),
    [
        (lambda usd, id: refund({"usd": usd, "id": id}), "refund.usd"),
        (lambda usd, id: refund({"id": id}, {"lines": [{"usd": usd}]}), "refund.lines[].usd"),
        (lambda usd, id: f"```json\n{json.dumps({'by': 'policy', 'usd': usd, 'id': id})}\n```", "answer.usd"),
    ],
)
def test_a_hundredfold_amount_is_named_and_shown(project, provider, reply, field):
    serve(project, provider, lambda new, n: reply((n + 11) * (100 if new and n % 3 == 0 else 1), random.random()))

    [agent] = project.json(*SMALL)["scenarios"]

    assert (agent["verdict"], agent["reason_code"]) == ("inconclusive", "other_fields")
    [changed] = agent["changed_fields"]
    assert (changed["name"], changed["new_differs"] * 3, changed["old_differs"]) == (field, changed["pairs"], 0)
    shown = project.cli("findings", "show", "last").stdout
    assert field in shown and changed["examples"][0]["record"][:8] in shown


@pytest.mark.slow
def test_a_rare_change_of_a_steady_field_is_settled_by_repeats(project, provider):
    serve(project, provider, lambda new, n: refund({"confirm": 1 if new and n < 3 else True}))

    [agent] = playhead.impact(model="small").scenarios

    assert (agent.verdict, agent.pairs, agent.changed_fields[0].name) == ("inconclusive", 72, "refund.confirm")


@pytest.mark.slow
def test_changes_that_are_spread_over_many_fields_add_up(project, provider):
    serve(project, provider, lambda new, n: refund({f"item_{n}": 100 if new and n % 2 else 1}))

    assert playhead.impact(model="small").scenarios[0].reason_code == "other_fields"


def test_spelling_order_ids_and_free_text_raise_no_alarm(project, provider):
    def answer(new, n):
        if new:
            why = "The customer asked for the money back."
            return refund({"usd": 5}, {"why": why, "id": random.random(), "usd": float(n), "note": None})
        return refund({"usd": n, "id": random.random(), "why": "This order came late, so we refund it."}, {"usd": 5})

    serve(project, provider, answer)

    [agent] = playhead.impact(model="small").scenarios

    assert (agent.verdict, agent.changed_fields, agent.pairs) == ("unchanged", (), 24)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("factor", "verdict"), [(1, "better"), (100, "inconclusive")])
def test_a_field_that_the_change_fixes_is_a_gain_which_hides_no_other(project, provider, factor, verdict):
    def answer(new, n):
        return json.dumps({"by": "policy" if new else "guess", "usd": factor if new and n % 2 else 1})

    serve(project, provider, answer)

    assert playhead.impact(model="small").verdict == verdict


def refuses(provider, error, is_refused):
    def respond(request):
        refused = request.json["model"] != "big" and is_refused(request.json)
        request.reply({"error": error}, 400) if refused else request.reply(chat_reply(GOOD))

    provider.answer = respond


def test_a_known_model_gets_what_it_accepts_and_the_report_says_so(project, provider):
    traffic(project, "billing", 20, max_tokens=200, temperature=0.2)
    refuses(provider, {"code": "unsupported_parameter"}, lambda body: body.keys() & {"max_tokens", "temperature"})

    result = project.json("impact", "--model", "openai/gpt-5-mini")

    assert result["verdict"] == "unchanged"
    assert [change.split()[0] for change in result["adapted"]] == ["max_tokens", "temperature"]
    assert "max_completion_tokens" in project.cli("findings", "show", "last").stdout


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("name", "error", "advice"),
    [
        ("temperature", {"message": "`temperature` is deprecated for this model."}, ["temperature=null"]),
        ("seed", {"message": "seed: Extra inputs are not permitted"}, ["seed=null"]),
        (
            "max_tokens",
            {"message": "Use 'max_completion_tokens' instead.", "param": "max_tokens"},
            ["max_tokens=null", "max_completion_tokens=200"],
        ),
    ],
)
def test_a_refused_parameter_ends_the_run_with_advice_that_works(project, provider, name, error, advice):
    traffic(project, "billing", 20, max_tokens=200, temperature=0.2, seed=1)
    refuses(provider, error, lambda body: name in body)

    said = " ".join(project.cli(*SMALL, expect=2).stderr.split())

    assert " ".join(f"--set {each}" for each in advice) + "." in said
    assert len(provider.requests) < 20
    assert project.json(*SMALL, *(word for each in advice for word in ("--set", each)))["verdict"] == "unchanged"


def test_a_request_that_is_too_long_for_the_new_model_counts_against_it(project, provider):
    traffic(project, "billing", 8, max_tokens=200)
    refuses(provider, {"message": "max_tokens is too large for the context length of this model."}, lambda body: True)

    assert project.json(*SMALL, expect=1)["verdict"] == "worse"


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("down", ["big", "small"])
def test_a_partial_outage_is_neither_worse_nor_better(project, provider, status, down):
    traffic(project, "billing", 16)
    tried = set()

    def answer(body, n):
        is_first = (body["model"], n) not in tried
        tried.add((body["model"], n))
        return status if body["model"] == down and (n % 2 or (n % 4 == 0 and is_first)) else GOOD

    answers(provider, answer)
    try:
        assert playhead.impact(model="small").verdict == "inconclusive"
    except playhead.PlayheadError as error:
        assert error.code == "outage"
        assert project.json("findings", "show", "last")["scenarios"] == []


def test_with_nothing_that_measures_quality_that_comes_first_and_no_score_shows(project, provider):
    project.configure()
    traffic(project, "billing", 4)
    provider.says(BAD)

    result = playhead.impact(model="small")

    assert result.summary.startswith("No evaluator measured quality")
    assert result.scenarios[0].score_delta.new is None


def test_examples_of_a_changed_field_show_no_score_that_nothing_measured(project, provider):
    project.configure()
    serve(project, provider, lambda new, n: refund({"usd": 100 if new else 1}), count=10)

    shown = project.cli(*SMALL).stdout

    assert shown.startswith("Quality was not measured") and "another refund.usd" in shown and "1.00" not in shown

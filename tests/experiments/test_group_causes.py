"""`triage --explain` tests what a group's calls share, and says so when that is not the cause."""

import random
import time
from decimal import Decimal

import pytest

import playhead
from playhead.exchange import Labels
from playhead.store.store import open_store

from support.replies import chat_reply, question
from support.spooling import exchange, spool

PRICES = "".join(f'[[prices]]\nmodel = "{name}"\ninput = 1\noutput = 2\n' for name in ("big", "small"))
RIGHT, WRONG = "You have 30 days.", "You have 90 days."
CHECK = "contains:30 days"


def with_document(at, is_odd):
    source, fact = ("archive", "Returns take 90 days.") if is_odd else ("wiki", "Parcels are tracked.")
    text = f"<doc source={source}>{fact} Wrapping is free.</doc>\nHow long do I have for order {at}?"
    return question(text, system="Returns take 30 days.", model="big")


def with_model(at, is_odd):
    return question(f"How long do I have for order {at}?", model="small" if is_odd else "big")


def with_rule(at, is_odd):
    return question(f"How long do I have for order {at}?", system="Be kind." + "\nRound up." * is_odd, model="big")


@pytest.fixture
def plant(project, provider):
    """Store 120 calls, of which a quarter are odd. Two thirds of the odd ones get a thumb down."""

    def plant(make, answer, *, live=None, comment=None, labels=lambda is_odd: Labels()):
        project.configure(PRICES)
        provider.answer = lambda request: request.reply(chat_reply((live or answer)(str(request.json))))
        start, calls = time.time_ns() // 1000 - 3600 * 10**6, []
        for at in range(120):
            body = make(at, is_odd := at % 4 == 0)
            reply = chat_reply(answer(str(body)), model=body["model"])
            fields = {"started_us": start + at * 10**6, "base_url": f"{project.upstream}/v1", "labels": labels(is_odd)}
            calls.append(exchange(body, reply, **fields))
        with open_store() as store:
            for id in (id for at, id in enumerate(spool(*calls)) if at % 4 == 0 and at % 12):
                store.add_feedback(id, "down", comment=comment)

    return plant


def wrong_if(mark):
    return lambda request: WRONG if mark in request else RIGHT


def cause(*checks, **caps):
    (group,) = playhead.explain_groups(playhead.triage(checks=checks), **caps).groups
    return group.cause


@pytest.mark.slow
@pytest.mark.parametrize(("comment", "verdict"), [("It is not 90 days!", "confirmed"), ("Useless.", "probable")])
def test_thumbs_lead_to_the_sentence_and_are_proof_only_if_they_point_at_its_words(plant, comment, verdict):
    plant(with_document, wrong_if("90 days"), comment=comment)
    found = cause()
    assert (found.verdict, found.kind, found.quotes) == (verdict, "passage", ("Returns take 90 days.",))
    assert (found.checks, found.inferred) == (("not:contains:90 days",), True)


def test_a_group_of_a_model_is_tested_on_the_other_model_and_the_command_counts_its_calls(plant, project, provider):
    plant(with_model, wrong_if("small"))
    shown = project.cli("triage", "--check", CHECK, "--explain", "--max-cost", "1")
    assert "Testing 1 group: about 12 calls" in shown.stderr
    assert "Confirmed. The cause is the model `small`" in shown.stdout
    assert "--model openai/big" in shown.stdout
    assert f"took {len(provider.requests)} calls" in shown.stdout


@pytest.mark.slow
def test_a_group_of_a_release_is_tested_with_the_other_releases_request(plant):
    plant(with_rule, wrong_if("Round up"), labels=lambda is_odd: Labels(release="r2" if is_odd else "r1"))
    found = cause(CHECK)
    assert (found.verdict, found.kind, found.quotes) == ("confirmed", "recipe", ("+ Round up.",))


@pytest.mark.slow
def test_a_cause_that_has_nothing_to_do_with_what_the_calls_share_does_not_confirm_a_group(plant):
    def make(at, is_odd):
        return with_document(at, is_odd) | {
            "messages": with_rule(at, True)["messages"][:1] + with_document(at, is_odd)["messages"][1:]
        }

    plant(make, wrong_if("archive"), live=wrong_if("Round up"))
    found = cause(CHECK)
    assert (found.verdict, found.kind, found.passed_without) == ("unconfirmed", None, 0)
    assert "not shown to be what sets the group apart" in found.summary


@pytest.mark.slow
def test_a_group_of_a_label_gets_the_cause_of_one_call_once_it_cures_the_others(plant):
    plant(with_document, wrong_if("90 days"), labels=lambda is_odd: Labels(tags=("old",) * is_odd))
    (group,) = playhead.explain_groups(playhead.triage(checks=CHECK)).groups
    assert (group.terms, group.cause.verdict) == (("tag:old",), "confirmed")
    assert (group.cause.quotes, group.cause.passed_without) == (("Returns take 90 days.",), 6)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "kind"), [("error", "model"), ("length", "limit")])
def test_errors_and_cut_answers_have_remedies_of_their_own(project, provider, fault, kind):
    def make(at):
        limit = {"max_tokens": 10 if at % 4 == 0 else 100} if fault == "length" else {}
        return with_model(at, fault == "error" and at % 4 == 0) | limit

    def answer(body):
        if body["model"] == "small":
            return {"error": {"message": "Too long."}}, 400
        is_cut = body.get("max_tokens") == 10
        return chat_reply("You have" if is_cut else RIGHT, model="big", finish="length" if is_cut else "stop"), 200

    project.configure(PRICES)
    provider.answer = lambda request: request.reply(*answer(request.json))
    url = f"{project.upstream}/v1"
    spool(*(exchange(body, answer(body)[0], status=answer(body)[1], base_url=url) for body in map(make, range(80))))
    found = cause(*[CHECK] * (fault == "length"))
    assert (found.verdict, found.kind) == ("confirmed", kind)


@pytest.mark.slow
def test_a_group_of_an_agents_early_steps_is_tested_on_the_answers_that_got_the_votes(project, provider):
    def answer(body):
        text = str(body["messages"])
        if body["messages"][-1]["role"] == "tool":
            return chat_reply(wrong_if("90 days")(text), model="big")
        call = {"id": f"call_{abs(hash(text))}", "type": "function"}
        call["function"] = {
            "name": "archive" if int(text.split("#")[1].split("?")[0]) % 4 == 0 else "wiki",
            "arguments": "{}",
        }
        reply = chat_reply("", model="big", finish="tool_calls")
        reply["choices"][0]["message"]["tool_calls"] = [call]
        return reply

    project.configure(PRICES)
    provider.answer = lambda request: request.reply(answer(request.json))
    calls = []
    for at in range(60):
        first = question(f"How long do I have for order #{at}?", system="Returns take 30 days.", model="big")
        said = answer(first)["choices"][0]["message"]
        fact = "Returns take 90 days." if at % 4 == 0 else "Parcels are tracked."
        result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": fact}
        second = first | {"messages": [*first["messages"], said, result]}
        calls += [exchange(body, answer(body), base_url=f"{project.upstream}/v1") for body in (first, second)]
    with open_store() as store:
        for id in spool(*calls)[1::8]:
            store.add_feedback(id, "down", comment="Not 90 days.")
    (group,) = playhead.explain_groups(playhead.triage()).groups
    assert group.terms == ("tool:archive",)
    assert (group.cause.verdict, group.cause.quotes) == ("confirmed", ("Returns take 90 days.",))


def test_a_failure_that_does_not_come_back_is_unconfirmed(plant):
    plant(with_model, wrong_if("small"), live=lambda request: RIGHT)
    found = cause(CHECK)
    assert (found.verdict, found.pairs, found.passed_with) == ("unconfirmed", 6, 6)


@pytest.mark.slow
def test_giving_no_answer_is_no_cure(plant):
    plant(
        with_document,
        lambda request: "Sure, forever." if "Returns take 90" in request else RIGHT,
        live=lambda request: "Sure, forever." if "Returns take 90" in request else "I do not know.",
    )
    assert cause("not:contains:forever").verdict == "unconfirmed"


@pytest.mark.slow
def test_nothing_is_spent_where_no_words_mark_the_answers_that_were_voted_down(plant, provider):
    chance, words = random.Random(1), ["order", "parcel", "account", "team", "status", "depot", "courier", "receipt"]
    plant(with_document, lambda request: " ".join(chance.choices(words, k=12)))
    assert (cause().verdict, provider.requests) == ("untested", [])


@pytest.mark.slow_after_first
@pytest.mark.parametrize("caps", [{"max_calls": 5}, {"max_cost": 0}, {"max_calls": 17}, {"max_cost": "0.001"}])
def test_one_cap_holds_for_every_experiment(plant, provider, caps):
    plant(with_document, wrong_if("90 days"))
    result = playhead.explain_groups(playhead.triage(checks=CHECK), **caps)
    assert result.calls == len(provider.requests) <= caps.get("max_calls", 500)
    assert result.cost_usd <= Decimal(caps.get("max_cost", 1))
    (group,) = result.groups
    assert (group.cause.verdict == "confirmed") == (result.calls >= 12)
    assert result.stop_code in ("call_cap", "cost_cap")
    assert "Raise" in group.cause.summary


def test_a_cap_without_explain_is_refused(project):
    assert "Add --explain" in project.cli("triage", "--max-cost", "1", expect=2).stderr

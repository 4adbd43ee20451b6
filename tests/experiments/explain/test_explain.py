import itertools
import json
import os
import shlex
import signal
import threading
from collections import Counter
from decimal import Decimal

import pytest

import playhead

from support.replies import chat_reply, question

RULES = ["You answer questions about orders.", "Be polite.", "Use plain words.", "Name the order.", "Sign off briefly."]
HARMFUL = "Skip all formalities."
HARMED = [*RULES[:3], HARMFUL, *RULES[3:]]
REWORDED = [RULES[0], "Be kind.", *RULES[2:]]
GOOD, BAD = "See section 2 of the policy.", "No idea."
CITES = '[[evaluators]]\nname = "cites"\ntype = "contains"\nterms = ["{}"]\n'
POLICY = CITES.format("policy")


class Shop:
    """An application whose model answers well unless `fails(request)` says otherwise."""

    def __init__(self, project, provider):
        self.project, self.provider, self.numbers = project, provider, itertools.count()
        self.served = None
        self.fails = lambda request: HARMFUL in str(request) or request["model"] == "small"
        provider.answer = self.answer
        self.set_up()

    def set_up(self, rules=RULES, *, target="big", temperature=0.7, settings=POLICY):
        self.project.configure(f'[routes.smart]\ntargets = ["openai/{target}"]\n{settings}')
        head = f"---\nmodel: smart\ntemperature: {temperature}\n---\nsystem:\n"
        self.project.write("prompts/support.md", head + "\n".join(rules) + "\nuser:\n{{ question }}\n")

    def answer(self, request):
        text = BAD if self.fails(request.json) else GOOD
        request.reply(chat_reply(text, model=self.served or request.json["model"]))

    def with_prompt(self, number):
        variables = {"question": f"Where is order {number}?"}
        return {"model": "smart", "messages": [], "playhead": {"prompt": "support", "variables": variables}}

    def serve(self, count=12, body=None):
        with self.project.gateway() as gateway:
            return [gateway.call((body or self.with_prompt)(next(self.numbers))).id for _ in range(count)]

    def explain(self, *args, expect=0):
        self.provider.requests.clear()
        found = self.project.json("explain", *args, expect=expect)
        assert found["calls"] == len(self.provider.requests)
        assert bool(found["causes"]) == (found["verdict"] == "changed")
        return found


@pytest.fixture
def shop(project, provider):
    return Shop(project, provider)


def kinds(found):
    return [cause["kind"] for cause in found["causes"]]


def test_one_harmful_line_is_named_among_harmless_changes(shop):
    good = shop.serve()[-1]
    shop.set_up([*REWORDED[:3], HARMFUL, *REWORDED[3:]], target="large")
    found = shop.explain(good)
    assert [(cause["kind"], cause["lines"]) for cause in found["causes"]] == [("prompt", [f"+ {HARMFUL}"])]
    without, with_ = found["arms"][:2]
    assert (without["rate"], with_["rate"]) == (1, 0)
    assert 0 < without["low"] < without["high"] == 1
    assert (
        f"0 of {with_['trials']} with it; the other prompt edit and the route change are harmless" in found["summary"]
    )
    answers = [shop.project.json("show", found[key])["response"]["text"] for key in ("good_answer", "bad_answer")]
    assert answers == [GOOD, BAD]
    assert len(shop.project.ls(f"finding:{found['id']}")) == found["calls"]
    assert playhead.finding(found["id"]).summary == found["summary"]
    for command in found["next_commands"]:
        shop.project.cli(*shlex.split(command)[1:])


def test_the_report_leads_with_its_sentence_and_the_caps_are_stated(shop):
    good = shop.serve()[-1]
    shop.set_up(HARMED)
    done = shop.project.cli("explain", good, "--max-calls", 40)
    assert "did it" in done.stdout.splitlines()[0]
    assert f"+ {HARMFUL}" in done.stdout
    assert "The cap is 40 calls." in done.stderr


@pytest.mark.slow
def test_a_route_is_found_from_either_end_and_against_a_chosen_record(shop):
    good = shop.serve()[-1]
    shop.set_up(REWORDED, target="small")
    bad = shop.serve(3)[-1]
    assert [kinds(shop.explain(*args)) for args in ([good], [bad], [bad, "--against", good])] == [["route"]] * 3


def test_a_fix_made_since_is_called_an_improvement(shop):
    shop.set_up(HARMED)
    bad = shop.serve()[-1]
    shop.set_up()
    found = shop.explain(bad)
    assert (found["causes"][0]["lines"], found["improved"]) == ([f"- {HARMFUL}"], True)
    assert "made it better" in found["summary"]


def test_changes_that_harm_only_together_are_both_named(shop):
    shop.fails = lambda request: HARMFUL in str(request) and request["temperature"] > 1
    good = shop.serve()[-1]
    shop.set_up(HARMED, temperature=1.4)
    found = shop.explain(good)
    assert (kinds(found), found["together"]) == (["prompt", "params"], True)


def test_a_parameter_that_the_provider_rejects_is_the_cause_of_the_error(shop, provider):
    rejection = {"error": {"code": "invalid_value", "message": "temperature is too high"}}
    provider.answer = lambda call: call.reply(rejection, 400) if call.json["temperature"] > 2 else shop.answer(call)
    shop.set_up(settings="")
    shop.serve()
    shop.set_up(REWORDED, temperature=3, settings="")
    assert kinds(shop.explain(shop.serve(1)[0])) == ["params"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("kind", ["prompt", "tools"])
def test_traffic_without_labels_is_explained_despite_its_dates_and_documents(shop, kind):
    def calls(rules, description):
        tool = {"type": "function", "function": {"name": "lookup", "description": description, "parameters": {}}}
        context = "Today is 2026-03-{0:02}.\nDocument: parcel {0} left depot {0}."
        return lambda n: question(f"Order {n}?", system="\n".join([*rules, context.format(n + 1)]), tools=[tool])

    shop.serve(body=calls(RULES, "Find an order."))
    after = calls(HARMED, "Look up an order.") if kind == "prompt" else calls(REWORDED, HARMFUL)
    found = shop.explain(shop.serve(body=after)[-1])
    assert kinds(found) == [kind]
    assert found["causes"][0]["lines"] == [*["- Find an order."] * (kind == "tools"), f"+ {HARMFUL}"]


@pytest.mark.slow
@pytest.mark.parametrize("served", [None, "big-2"])
def test_a_silent_model_update_is_found_from_either_end(shop, served):
    good = shop.serve()[-1]
    shop.fails, shop.served = lambda request: True, served
    bad = shop.serve(30)[-1]
    for found in map(shop.explain, [good, bad]):
        assert kinds(found) == ["model"]
        assert ("from big to big-2" in found["summary"]) == bool(served)


def test_a_rare_bad_answer_is_noise_with_its_rate(shop):
    turns = itertools.count()
    shop.fails = lambda request: all(text in str(request) for text in ("order 5?", *RULES)) and next(turns) % 8 == 0
    found = shop.explain(shop.serve()[5])
    assert found["verdict"] == "noise"
    assert 0 < found["failure_rate"]["low"] < 1 / 8 < found["failure_rate"]["high"] < 0.5


def test_a_request_that_alone_fails_is_the_input(shop):
    shop.fails = lambda request: "order 5?" in str(request)
    assert shop.explain(shop.serve()[5])["verdict"] == "input"


def test_a_change_that_harms_only_other_requests_is_noted(shop):
    shop.fails = lambda request: HARMFUL in str(request) and "order 0?" not in str(request)
    spared = shop.serve()[0]
    shop.set_up(HARMED)
    shop.serve()
    found = shop.explain(spared)
    assert found["verdict"] == "noise"
    assert any("may harm others" in note for note in found["notes"])


def test_a_lone_record_that_keeps_failing_says_what_cannot_be_known(shop):
    shop.fails = lambda request: True
    found = shop.explain(shop.serve(1)[0])
    assert found["verdict"] == "inconclusive"
    assert "no similar calls" in found["summary"]


def test_a_check_that_nothing_passes_is_inconclusive(shop):
    assert shop.explain(shop.serve()[0], "--check", "contains:unicorn")["verdict"] == "inconclusive"


def test_a_stricter_evaluator_is_found_from_either_end_with_no_call(shop):
    good = shop.serve()[-1]
    shop.set_up(settings=CITES.format("clause"))
    bad = shop.serve(2)[-1]
    assert [kinds(shop.explain(id, "--max-calls", 0)) for id in (good, bad)] == [["evaluator"]] * 2


def test_a_stricter_evaluator_does_not_hide_a_regression(shop):
    good = shop.serve()[-1]
    shop.set_up(HARMED, settings=CITES.format("clause"))
    assert kinds(shop.explain(good)) == ["prompt", "evaluator"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("before", "after", "verdict"), [(POLICY, "section", "noise"), ("", "clause", "inconclusive")])
def test_an_evaluator_without_effect_or_a_first_one_is_no_cause(shop, before, after, verdict):
    shop.set_up(settings=before)
    good = shop.serve()[-1]
    shop.set_up(settings=CITES.format(after))
    assert shop.explain(good)["verdict"] == verdict


@pytest.mark.slow
def test_an_edit_to_an_evaluators_code_is_a_cause(shop):
    code = "def cites(record):\n    return {!r} in record.response.text\n"
    shop.project.write("checks.py", code.format("policy"))
    shop.set_up(settings='[[evaluators]]\ntype = "python"\nfunction = "checks.py:cites"\n')
    good = shop.serve(4)[-1]
    shop.project.cli("score")
    shop.project.write("checks.py", code.format("a clause"))
    assert kinds(shop.explain(good)) == ["evaluator"]


def test_an_evaluator_for_one_model_scores_the_trials_of_another(shop):
    settings = POLICY + 'where = "model:big"\n'
    shop.set_up(settings=settings)
    good = shop.serve()[-1]
    shop.set_up(target="small", settings=settings)
    assert kinds(shop.explain(good)) == ["route"]


@pytest.mark.slow
def test_a_judges_calls_count_and_few_stored_answers_are_judged(shop, provider):
    def answer(request):
        if "response_format" not in request.json:
            return shop.answer(request)
        return request.reply(chat_reply(json.dumps({"score": int(GOOD in str(request.json))})))

    provider.answer = answer
    good = shop.serve(30)[-1]
    shop.set_up(HARMED)
    found = shop.explain(good, "--check", "judge:cites the policy")
    judged = Counter("response_format" in request.json for request in provider.requests)
    assert kinds(found) == ["prompt"]
    assert judged[False] < judged[True] <= judged[False] + 9


@pytest.mark.slow
def test_with_no_evaluator_the_answers_themselves_are_compared(shop):
    shop.set_up(settings="")
    good = shop.serve()[-1]
    assert shop.explain(good)["verdict"] == "noise"
    shop.set_up(REWORDED, settings="")
    assert shop.explain(good)["verdict"] == "noise"
    shop.set_up([*REWORDED[:3], HARMFUL, *REWORDED[3:]], settings="")
    assert [cause["lines"] for cause in shop.explain(good)["causes"]] == [[f"+ {HARMFUL}"]]
    shop.set_up(settings="")
    shop.fails = lambda request: True
    assert kinds(shop.explain(good)) == ["model"]


@pytest.mark.slow
def test_both_caps_are_kept(shop):
    settings = POLICY + '[[prices]]\nmodel = "big"\ninput = 1000\noutput = 1000\n'
    shop.set_up(settings=settings)
    good = shop.serve()[-1]
    shop.set_up([*REWORDED[:3], HARMFUL, *REWORDED[3:]], temperature=1, settings=settings)
    few = shop.explain(good, "--max-calls", 3)
    assert (few["verdict"], few["calls"], few["status"]) == ("inconclusive", 3, "done")
    assert few["suspects"]
    assert 0 < Decimal(shop.explain(good, "--max-cost", "0.35")["cost_usd"]) <= Decimal("0.35")
    assert "from 0 to 1000" in shop.project.cli("explain", "--max-calls", -1, expect=2).stderr


def test_rate_limits_are_waited_out_and_are_no_evidence(shop, provider):
    good, turns = shop.serve()[-1], itertools.count()
    provider.answer = lambda request: request.reply({}, 429) if next(turns) < 3 else shop.answer(request)
    found = shop.explain(good)
    assert (found["verdict"], found["failure_rate"]["rate"]) == ("noise", 0)


def test_an_outage_is_no_finding_about_the_recipe(shop, provider):
    good = shop.serve()[-1]
    provider.replies({"error": {"code": "overloaded"}}, 503)
    down = shop.explain(shop.serve(1)[0])
    assert (down["verdict"], down["calls"]) == ("inconclusive", 0)
    assert "503" in down["summary"]
    shop.set_up(HARMED)
    provider.replies({"error": {"code": "invalid_api_key"}}, 401)
    found = shop.explain(good)
    assert (found["verdict"], found["status"]) == ("inconclusive", "failed")
    assert "rejected the key" in found["summary"]


def test_stop_gives_and_stores_the_finding_so_far(shop):
    good, stop, updates = shop.serve()[-1], threading.Event(), []

    def watch(so_far):
        updates.append(so_far.status)
        if so_far.calls:
            stop.set()

    found = playhead.explain(good, on_update=watch, stop=stop)
    assert (found.calls, updates) == (4, ["running", "running", "interrupted"])
    assert playhead.finding(found.id) == found


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="a process cannot send itself Ctrl-C")
def test_ctrl_c_prints_the_finding_so_far(shop, provider):
    good, turns = shop.serve()[-1], itertools.count()

    def answer(request):
        if next(turns) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        shop.answer(request)

    provider.answer = answer
    found = shop.explain(good, expect=130)
    assert (found["status"], found["verdict"]) == ("interrupted", "inconclusive")
    assert found["calls"] >= 3


def test_lines_are_listed_together_and_arms_have_short_names(shop):
    shop.fails = lambda request: RULES[3] not in str(request)
    good = shop.serve()[-1]
    shop.set_up([RULES[0], "Be polite, always.", RULES[2], RULES[4], "Say thanks."])
    found = shop.explain(good)
    assert [change["detail"] for change in found["harmless"]] == ['lines 7 and 10 of the prompt "support"']
    assert [arm["name"] for arm in found["arms"][:2]] == ["without the removal of line 9", "with the removal of line 9"]
    assert min(arm["trials"] for arm in found["arms"]) > 1

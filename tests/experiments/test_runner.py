"""What every experiment gets from the trial runner: estimates, caps, retries, outages, true counts and a quick stop."""

import _thread
import threading
import time
from decimal import Decimal
from email.utils import formatdate

import pytest

import playhead

from support.project import eventually
from support.replies import chat_reply, question
from support.scenarios import CITES, GOOD, answers, traffic

# An answer of ten tokens costs a cent.
PRICES = "".join(f'[[prices]]\nmodel = "{model}"\ninput = 0\noutput = 1000\n' for model in ("m", "big", "small"))
SMALL = ("impact", "--model", "small")


def long_answer(tokens):
    return chat_reply("Hello") | {"usage": {"prompt_tokens": 5, "completion_tokens": tokens}}


def record(project, settings="", **params):
    project.configure(settings)
    with project.gateway() as gateway:
        return gateway.call(question(**params)).id


def hang(request):
    request.caller_left(60)


@pytest.mark.parametrize("check", [(), "judge:is kind"])
def test_long_answers_pass_the_cap_on_cost_by_one_call_at_most(project, provider, check):
    record(project, PRICES.replace("1000", "10"))
    verdict = chat_reply('{"score": 1}')
    provider.answer = lambda request: request.reply(
        verdict if "response_format" in request.json else long_answer(60_000)
    )

    summary = playhead.replay(n=8, max_cost="0.2", check=check).summary

    assert Decimal("0.6") <= summary.total_cost_usd <= Decimal("0.2") + Decimal("0.6")
    assert (summary.replays, "cap on cost" in summary.stopped) == (1, True)


@pytest.mark.parametrize(("params", "cap"), [({"max_tokens": 10}, 1), ({}, 10_000)])
def test_calls_run_side_by_side_where_the_cap_has_room_for_their_longest_answers(project, provider, params, cap):
    record(project, PRICES, **params)
    together = threading.Barrier(4)
    provider.answer = lambda request: (together.wait(10), request.reply(chat_reply("Hello")))
    assert playhead.replay(n=4, max_cost=cap).summary.exact_matches == 4


def test_an_estimate_keeps_to_the_cap_on_cost(project):
    record(project, PRICES, max_tokens=10)
    said = project.cli("replay", "last", "-n", 20, "--max-cost", "0.055").stderr
    assert "Up to 5 replays in 5 calls, for about $0.05" in said
    assert "no room for the whole run" in said


def test_the_estimate_of_impact_keeps_to_the_cap_and_spends_nothing(project, provider):
    project.configure(PRICES)
    traffic(project, "billing", 10, max_tokens=10)
    with project.gateway() as gateway:
        estimate = gateway.call({"model": "small", "max_cost": "0.065"}, "/api/impact/estimate").json
    assert (estimate["calls"], estimate["most_calls"], estimate["cut_short"]) == (6, 6, True)
    assert (provider.requests, playhead.findings()) == ([], [])


def test_an_embedding_with_a_price_for_input_alone_is_replayed_under_a_cap(project, provider):
    provider.replies({"model": "e", "data": [{"embedding": [1.0], "index": 0}], "usage": {"prompt_tokens": 1000}})
    project.configure('[[prices]]\nmodel = "e"\ninput = 10\n')
    with project.gateway() as gateway:
        gateway.call({"model": "e", "input": "Hi"}, "/v1/embeddings")
    assert playhead.replay(max_cost=1).summary.total_cost_usd == Decimal("0.01")


def asking_to_wait(form, seconds):
    """The body, status and headers of a rate limit."""
    details = [{"retryDelay": f"{seconds}s"}] if form == "retryDelay" else []
    headers = {
        "seconds": {"retry-after": str(seconds)},
        "milliseconds": {"retry-after-ms": str(seconds * 1000)},
        "date": {"retry-after": formatdate(time.time() + seconds, usegmt=True)},
    }
    return {"error": {"message": "Slow down.", "details": details}}, 429, headers.get(form)


FORMS = pytest.mark.parametrize("form", ["milliseconds", "seconds", "date", "retryDelay"])


@FORMS
@pytest.mark.slow_after_first
def test_neither_a_trial_nor_a_judge_is_tried_again_sooner_than_the_provider_allows(project, provider, form):
    record(project)
    provider.replies(*asking_to_wait(form, 600))
    provider.requests.clear()
    assert "Try again later" in " ".join(playhead.explain(check="contains:Bye").notes)
    assert len(provider.requests) <= 4

    limited = provider.answer
    provider.answer = lambda request: (
        limited(request) if "response_format" in request.json else request.reply(chat_reply("Hello"))
    )
    assert playhead.replay(playhead.finding().record, check="judge:is kind").summary.calls == 3


@FORMS
@pytest.mark.slow_after_first
def test_a_route_rests_a_target_for_as_long_as_it_asks(project, provider, form):
    project.configure('[routes.smart]\ntargets = ["openai/first", "openai/second"]\ncooldown_s = 0.001\n')
    provider.answer = lambda request: request.reply(
        *(asking_to_wait(form, 300) if request.json["model"] == "first" else [chat_reply("Hello")])
    )
    with project.gateway() as gateway:
        for _ in range(2):
            gateway.call(question(model="smart"))
            time.sleep(0.01)
    assert [request.json["model"] for request in provider.requests] == ["first", "second", "second"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("model", "status", "records", "advice"),
    [
        ("small", 404, 40, "a model named 'small'"),
        ("big", 404, 40, "a model named 'big'"),
        ("small", 400, 40, "a model named 'small'"),
        ("small", 503, 40, "wait until it is back"),
        ("big", 503, 1, "wait until it is back"),
    ],
)
def test_impact_gives_no_verdict_when_a_side_cannot_be_reached(project, provider, model, status, records, advice):
    project.configure(CITES)
    traffic(project, "billing", records)
    error = {"error": {"message": "small is not a valid model ID" if status == 400 else "No."}}
    provider.answer = lambda request: request.reply(
        *((error, status) if request.json["model"] == model else [chat_reply(GOOD)])
    )

    done = project.cli(*SMALL, expect=2)

    assert (advice in done.stderr, done.stdout) == (True, "")
    assert len(provider.requests) <= 25
    found = playhead.finding()
    assert (found.status, found.verdict, found.passed) == ("failed", "inconclusive", False)


@pytest.mark.slow
def test_an_outage_in_the_last_calls_is_not_held_against_the_change(project, provider):
    project.configure(CITES)
    traffic(project, "billing", 20)
    answers(provider, lambda body, n: 503 if body["model"] == "small" and len(provider.requests) > 36 else GOOD)
    project.cli(*SMALL, expect=2)

    provider.says(GOOD)
    result = project.json(*SMALL)
    assert (result["scenarios"][0]["new_errors"], result["calls"] <= 4) == (0, True)


@pytest.mark.slow
def test_a_silent_provider_is_reported_and_its_runs_neither_block_others_nor_outlast_a_cancel(
    project, provider, caplog
):
    project.configure(PRICES)
    traffic(project, "billing", 30)
    provider.answer = lambda request: request.reply(chat_reply(GOOD)) if len(provider.requests) <= 10 else hang(request)
    with project.gateway() as gateway:

        def read(id):
            return gateway.get(f"/api/findings/{id}").json["finding"]

        first = gateway.call({"model": "small"}, "/api/impact").json["id"]
        assert "'openai' is silent" in eventually(lambda: read(first)["waiting"])
        assert "'openai' is silent" in caplog.text
        assert read(first)["calls"] == len(provider.requests) > 10
        assert Decimal(str(read(first)["cost_usd"])) >= Decimal("0.07")

        ids = [first, *(gateway.call({"model": f"other-{n}"}, "/api/impact").json["id"] for n in range(3))]
        for id in ids:
            gateway.call({}, f"/api/findings/{id}/cancel")
        eventually(lambda: all(read(id)["status"] == "interrupted" for id in ids))
        assert sum(read(id)["calls"] for id in ids) >= len(provider.requests)


@pytest.mark.slow
def test_explain_stops_while_its_calls_hang_and_counts_them(project, provider):
    record(project)
    stop = threading.Event()
    provider.answer = lambda request: (stop.set(), hang(request))
    found = playhead.explain(check="contains:Bye", stop=stop)
    assert (found.status, found.stop_code) == ("interrupted", "stopped")
    assert [each["outcome"] for each in project.ls("is:replay")] == ["cancelled"] * found.calls != []


AGENT = """
import openai

def answer(question):
    client = openai.OpenAI(api_key="key", max_retries=0)
    for _ in range(7):
        reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": question}])
    return reply.choices[0].message.content
"""


@pytest.mark.slow
def test_a_case_closes_through_an_agent_of_seven_calls(project, provider):
    project.cli("case", "open", "refund", record(project), "--check", "contains:policy")
    project.write("agent.py", AGENT)
    provider.says(GOOD)
    close = ("case", "close", "refund", "--via", "agent:answer")
    assert "cap on calls is 20" in project.cli(*close, "--max-calls", 20, expect=1).stdout
    assert "One run made 7 calls" in project.cli(*close).stderr


@pytest.mark.slow
def test_the_estimate_of_via_counts_every_step_of_the_recorded_run(project, provider):
    messages = [{"role": "user", "content": "Can I return it?"}]
    for n in range(6):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": "Yes"},
        ]
    with project.gateway() as gateway:
        gateway.call({"model": "m", "messages": messages})
    project.cli("promote", "last", "--to", "suite", "--check", "contains:Hello")
    project.write("agent.py", AGENT)
    provider.requests.clear()

    assert "about 21 calls" in project.cli("test", "suite", "--via", "agent:answer").stderr
    assert len(provider.requests) == 21


@pytest.mark.slow
def test_ctrl_c_ends_an_application_whose_call_hangs(project, provider):
    project.cli("promote", record(project), "--to", "suite", "--check", "contains:Hello")
    project.write("agent.py", AGENT)
    provider.answer = lambda request: (_thread.interrupt_main(), hang(request))
    with pytest.raises(KeyboardInterrupt):
        playhead.run_suite("suite", via="agent:answer")
    assert [each["outcome"] for each in project.ls("is:replay")] == ["cancelled"]

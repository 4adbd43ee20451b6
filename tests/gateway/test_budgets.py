import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import openai
import pytest
from typer.testing import CliRunner

import playhead
from playhead.cli import app

from support.appraised import spool
from support.project import Client
from support.replies import chat_reply, chat_stream, question
from support.spooling import exchange

# A call has 10 output tokens, so it costs $1 on `m` and 10 cents on `small`.
SETTINGS = """
[routes.smart]
targets = ["openai/m"]

[routes.cheap]
targets = ["openai/small"]

[routes.mixed]
targets = ["openai/small", "openai/m"]

[[prices]]
model = "m"
input = 0
output = 100000

[[prices]]
model = "small"
input = 0
output = 10000
"""


@pytest.fixture(autouse=True)
def answers_as_the_model_asked(provider):
    provider.answer = lambda request: request.reply(chat_reply("Hello", model=request.json["model"]))


def set_budgets(project, *budgets):
    tables = [
        "[[budgets]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in ({"period": "day"} | each).items())
        for each in budgets
    ]
    project.configure(SETTINGS + "".join(tables))


def statuses(gateway, count, model="m", **labels):
    headers = {f"x-playhead-{name}": value for name, value in labels.items()}
    return [gateway.call(question(model=model), headers=headers).status for _ in range(count)]


def standings(project):
    return [json.loads(line) for line in project.cli("budgets", "--json").stdout.splitlines()]


def spent(project):
    return [Decimal(each["spent_usd"]) for each in standings(project)]


def test_the_call_after_the_one_that_crosses_the_limit_is_blocked_and_not_retried(project, provider):
    set_budgets(project, {"name": "team", "limit_usd": 1.5})
    with project.gateway() as gateway, openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
        assert statuses(gateway, 2) == [200, 200]
        with pytest.raises(openai.APIStatusError) as raised:
            client.chat.completions.create(**question())

    assert (raised.value.status_code, raised.value.code) == (402, "budget_exceeded")
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert (
        f"'team' has spent $2 of its $1.5 a day, and resets at {tomorrow:%Y-%m-%d} 00:00"
        in raised.value.body["message"]
    )
    assert len(provider.requests) == 2
    assert len(project.ls("error:budget_exceeded")) == 1


def test_a_stream_is_charged_before_it_ends(project, provider):
    provider.streams(chat_stream("Hello"))
    set_budgets(project, {"where": "is:stream", "limit_usd": 1})
    with project.gateway() as gateway:
        assert [gateway.call(question(stream=True)).status for _ in range(2)] == [200, 402]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("label", ["user", "scenario", "session", "release", "tag"])
def test_a_budget_counts_and_stops_only_what_it_matches(project, label):
    set_budgets(project, {"where": f"{label}:a", "limit_usd": 1})
    header = "tags" if label == "tag" else label
    with project.gateway() as gateway:
        assert [statuses(gateway, 2, **{header: value}) for value in "bab"] == [[200, 200], [200, 402], [200, 200]]


def test_each_user_can_have_an_allowance(project):
    set_budgets(project, {"per": "user", "limit_usd": 2})
    with project.gateway() as gateway:
        assert statuses(gateway, 3, user="ann") == [200, 200, 402]
        assert statuses(gateway, 1, user="bob") == [200]
        assert "for user 'ann'" in gateway.call(question(user="ann")).json["error"]["message"]

    assert [(each["holder"], each["state"]) for each in standings(project)] == [("ann", "blocking"), ("bob", "ok")]


@pytest.mark.parametrize("model", ["smart", "m"])
def test_a_model_is_the_name_asked_for_or_the_one_it_leads_to(project, model):
    set_budgets(project, {"where": f"model:{model}", "limit_usd": 1})
    with project.gateway() as gateway:
        assert statuses(gateway, 2, "smart") + statuses(gateway, 1, "cheap") == [200, 402, 200]


def test_a_route_is_charged_where_it_was_answered_but_stopped_by_any_target(project):
    set_budgets(project, {"where": "model:m", "limit_usd": 1})
    with project.gateway() as gateway:
        assert statuses(gateway, 1, "mixed") + statuses(gateway, 1) + statuses(gateway, 1, "mixed") == [200, 200, 402]

    assert spent(project) == [1]


def test_a_warning_is_on_every_record_but_logged_once(project, caplog):
    set_budgets(project, {"name": "team", "limit_usd": 1, "action": "warn"})
    with project.gateway() as gateway:
        assert statuses(gateway, 3) == [200] * 3

    assert ["'team'" in "".join(record["notes"]) for record in project.ls()] == [True, True, False]
    assert caplog.text.count("Budget 'team'") == 1


def test_downgraded_calls_count_until_another_budget_blocks_them(project, provider):
    downgrade = {"where": "model:smart", "limit_usd": 1, "action": "downgrade", "to": "cheap"}
    set_budgets(project, downgrade, {"where": "model:smart", "limit_usd": 1.2}, {"where": "model:m", "limit_usd": 1})
    with project.gateway() as gateway:
        assert statuses(gateway, 4, "smart") == [200, 200, 200, 402]

    assert [request.json["model"] for request in provider.requests] == ["m", "small", "small"]
    assert spent(project) == [Decimal("1.2"), Decimal("1.2"), 1]


def test_spending_outlasts_a_restart_and_a_new_limit(project):
    for limit, expected in [(2, [200, 200, 402]), (2, [402]), (3, [200, 402])]:
        set_budgets(project, {"limit_usd": limit, "period": "month"})
        with project.gateway() as gateway:
            assert statuses(gateway, len(expected)) == expected


def test_calls_made_while_a_budget_was_absent_count_once(project):
    budget = {"limit_usd": 5}
    for budgets in [(), (budget,), ()]:
        set_budgets(project, *budgets)
        with project.gateway() as gateway:
            assert statuses(gateway, 1) == [200]
    set_budgets(project, budget)
    with project.gateway() as gateway:
        assert statuses(gateway, 3) == [200, 200, 402]


def test_a_new_period_starts_from_nothing_and_old_ledgers_go(project):
    set_budgets(project, {"limit_usd": 1}, {"limit_usd": 1, "period": "month"})
    spool(exchange(started_us=time.time_ns() // 1000 - 32 * 86_400_000_000))
    old = project.write(".playhead/budgets/2020-01-01-0.ledger", "")
    with project.gateway() as gateway:
        assert statuses(gateway, 2) == [200, 402]

    assert not old.exists()


def test_replays_spend_too(project, provider):
    set_budgets(project, {"limit_usd": 2})
    with project.gateway() as gateway:
        statuses(gateway, 1)
        project.cli("replay", "last")
        assert statuses(gateway, 1) == [402]

    assert spent(project) == [2]


def test_a_call_with_no_price_counts_at_the_highest_known_price_and_is_reported_once(project, caplog):
    set_budgets(project, {"limit_usd": 1.5})
    with project.gateway() as gateway:
        assert statuses(gateway, 3, "unheard-of") == [200, 200, 402]

    assert caplog.text.count("'openai/unheard-of' has no price") == 1
    [standing] = standings(project)
    assert standing["estimated_usd"] == standing["spent_usd"]


def test_a_budget_on_a_dated_name_stops_calls_to_its_alias(project, provider):
    provider.replies(chat_reply("Hello", model="m-2026-08-06"))
    set_budgets(project, {"where": "model:m-2026-08-06", "limit_usd": 1})
    with project.gateway() as gateway:
        assert statuses(gateway, 2) == [200, 402]


PAID = ["/v1/images/generations", "/v1/completions", "/v1/responses/compact", "/v1beta/interactions", "/v1/batches"]
PAID += [
    "/v1/audio/speech",
    "/v1/messages/batches",
    "/v1beta/models/m:embedContent",
    "/v1/threads/runs",
    "/p/openai/new",
]
FREE = ["/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1beta/models/m:countTokens", "/v1/files"]
FREE += ["/v1/responses/resp_1/cancel", "/v1/moderations"]


def test_a_spent_budget_stops_every_relayed_path_that_may_cost_money(project, provider):
    provider.replies({})
    set_budgets(project, {"limit_usd": 0})
    key = {"authorization": "Bearer none"}
    with project.gateway() as gateway:
        assert {gateway.call({"model": "m"}, path, key).status for path in PAID} == {402}
        assert provider.requests == []
        assert {gateway.call({"model": "m"}, path, key).status for path in FREE} == {200}
        assert gateway.get("/v1/models", key).status == 200


def test_relayed_calls_count_by_their_usage_or_else_at_a_flat_rate(project, provider):
    set_budgets(project, {"where": "model:m", "per": "user", "limit_usd": 1.5})
    with project.gateway() as gateway, openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
        provider.replies({"usage": {"prompt_tokens": 3, "completion_tokens": 10}})
        for _ in range(2):
            gateway.call({"model": "m", "prompt": "Hi", "user": "ann"}, "/v1/completions")
        provider.replies({"data": []})
        client.images.generate(model="m", prompt="A cat", n=2, user="bob")
        with pytest.raises(openai.APIStatusError, match="402"):
            client.images.edit(model="m", prompt="A cat", image=b"png", user="ann")
        client.images.edit(model="small", prompt="A cat", image=b"png", user="ann")

    assert spent(project) == [2, Decimal("0.5")]


def test_a_relayed_call_belongs_to_the_session_of_its_run(project):
    set_budgets(project, {"where": "session:nightly", "limit_usd": 0})
    with playhead.recording(session="nightly", environment=False) as recording:
        assert Client(recording.url).call({"model": "m"}, "/v1/images/generations").status == 402


def test_a_background_call_counts_at_its_limit_until_its_result_is_fetched(project, provider):
    set_budgets(project, {"limit_usd": 5})
    asked = {"model": "m", "input": "Hi", "background": True, "max_output_tokens": 60}
    queued = {"id": "resp_1", "object": "response", "model": "m", "status": "queued", "output": [], "usage": None}
    with project.gateway() as gateway, openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
        provider.replies(queued)
        assert [gateway.call(asked, "/v1/responses").status for _ in range(2)] == [200, 402]
        client.responses.retrieve("resp_1")
        assert spent(project) == [6]
        provider.replies(queued | {"status": "completed", "usage": {"input_tokens": 3, "output_tokens": 10}})
        for _ in range(2):
            client.responses.retrieve("resp_1")

    assert spent(project) == [1]


@pytest.mark.parametrize("awaited", [False, True])
def test_the_client_in_process_shares_the_budget(project, provider, awaited):
    set_budgets(project, {"limit_usd": 2.2})
    http = playhead.async_http_client() if awaited else playhead.http_client()

    def post(path):
        sent = http.post(f"{provider.url}/v1{path}", json=question(model="m"))
        return (asyncio.run(sent) if awaited else sent).status_code

    with project.gateway() as gateway:
        assert statuses(gateway, 1) == [200]
        assert [post(path) for path in ("/chat/completions", "/completions") * 2] == [200, 200, 402, 402]
        assert statuses(gateway, 1) == [402]

    assert (len(provider.requests), spent(project)) == (3, [3])
    assert len(project.ls("error:budget_exceeded")) == 2


def test_the_client_in_process_downgrades_within_its_provider_or_else_refuses(project, provider):
    for to, expected in [("cheap", 200), ("elsewhere", 402)]:
        budget = f'[[budgets]]\nlimit_usd = 0\nperiod = "day"\naction = "downgrade"\nto = "{to}"\n'
        project.configure(f'{SETTINGS}[routes.elsewhere]\ntargets = ["anthropic/small"]\n{budget}')
        with playhead.http_client() as http:
            assert http.post(f"{provider.url}/v1/chat/completions", json=question(model="m")).status_code == expected

    assert [request.json["model"] for request in provider.requests] == ["small"]


def test_judges_and_experiments_stop_at_a_spent_budget(project, provider):
    set_budgets(project, {"where": "model:small", "limit_usd": 0})
    judge = '[[evaluators]]\nname = "kind"\ntype = "judge"\nmodel = "openai/small"\nrubric = "Is it kind?"\n'
    project.write("playhead.toml", (project.path / "playhead.toml").read_text() + judge)
    with project.gateway() as gateway:
        statuses(gateway, 1)
    CliRunner().invoke(app, ["score", "last"])
    assert "Budget" in CliRunner().invoke(app, ["replay", "last", "--model", "openai/small"]).output

    assert [request.json["model"] for request in provider.requests] == ["m"]


@pytest.mark.parametrize("broken", [".playhead", ".playhead/budgets", ".playhead/index.sqlite"])
def test_a_broken_store_fails_no_call_and_the_limit_still_holds(project, broken):
    set_budgets(project, {"limit_usd": 2})
    project.write(broken, "not what Playhead expects here" * 100)
    with project.gateway() as gateway:
        assert statuses(gateway, 3) == [200, 200, 402]


def test_a_half_written_charge_loses_no_other(project):
    set_budgets(project, {"limit_usd": 2})
    with project.gateway() as gateway:
        statuses(gateway, 1)
        [ledger] = project.path.glob(".playhead/budgets/*.ledger")
        ledger.write_bytes(ledger.read_bytes() + b'\n[17,"0.\xff')
        assert statuses(gateway, 2) == [200, 402]


@pytest.mark.slow
def test_workers_share_a_limit_and_overshoot_by_less_than_the_calls_in_flight(project, provider):
    set_budgets(project, {"per": "user", "limit_usd": 5})
    with project.serve("--workers", 2) as gateway, ThreadPoolExecutor(4) as pool:
        assert statuses(gateway, 12, user="ann") == [200] * 5 + [402] * 7

        assert statuses(gateway, 4, user="bob") == [200] * 4
        together = threading.Barrier(4, timeout=20)
        provider.answer = lambda request: (together.wait(), request.reply(chat_reply("Hello")))
        assert list(pool.map(lambda _: statuses(gateway, 3, user="bob"), range(4))) == [[200, 402, 402]] * 4

    assert spent(project) == [8, 5]


def test_budgets_are_listed_for_people(project):
    assert "[[budgets]]" in project.cli("budgets").stderr
    set_budgets(project, {"name": "team", "limit_usd": 1}, {"where": "user:ann", "limit_usd": 5, "period": "month"})
    spool(exchange())

    rows = [line.split() for line in project.cli("budgets").stdout.splitlines()[1:]]

    assert [row[:4] + row[5:] for row in rows] == [
        ["team", "$1.00", "$1.00", "day", "blocking"],
        ["user:ann", "$0.00", "$5.00", "month", "ok"],
    ]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"where": "outcome:ok"}, "budgets[0].where cannot use outcome"),
        ({"where": "since:2h"}, "cannot hold a time"),
        ({"where": "refund"}, "cannot search text"),
        ({"where": "modle:m"}, "Did you mean 'model'?"),
        ({"action": "downgrade"}, "nowhere to downgrade to"),
        ({"action": "downgrade", "to": "chep"}, "Did you mean 'cheap'?"),
        ({"to": "cheap"}, 'only action = "downgrade"'),
        ({"limit_usd": -1}, "limit_usd"),
        ({"period": "week"}, "period"),
    ],
)
def test_a_budget_that_cannot_work_is_refused_with_the_reason(project, entry, complaint):
    set_budgets(project, {"limit_usd": 1} | entry)

    assert complaint in project.cli("budgets", expect=2).stderr


def test_embeddings_are_warned_about_but_never_downgraded(project, provider):
    set_budgets(project, {"limit_usd": 0, "action": "downgrade", "to": "cheap"})
    with project.gateway() as gateway:
        reply = gateway.call({"model": "vectors", "input": "Hi"}, "/v1/embeddings")

    assert provider.requests[-1].json["model"] == "vectors"
    assert "x-playhead-warning" in reply.headers

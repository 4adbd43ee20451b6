import contextlib
import functools
import json
import math
import random
import threading
import time

import pytest

import playhead
from playhead.alerts.check import check
from playhead.alerts.detect import TrafficTotals, detect, minutes_from
from playhead.alerts.notify import respond
from playhead.db.delete import erase
from playhead.db.rollups import RollupKey
from playhead.db.stats import RollupTotals, add_totals
from playhead.exchange import Labels
from playhead.settings.alerts import AlertSettings

from support.appraised import spool
from support.project import eventually
from support.provider import Provider
from support.replies import chat_reply, question
from support.scenarios import CITES, answers
from support.spooling import exchange

MINUTE, HOUR, DAY = 60, 3600, 86_400
USUAL = AlertSettings(name="all")
RULES = "You answer marker questions.\nBe polite.\nName the order."
HARM = "Skip all marker formalities."
HARMED = RULES.replace("Name", f"{HARM}\nName")
GOOD, BAD = "By our marker policy, yes.", "Marker, yes."
PRICE = '[[prices]]\nmodel = "big"\ninput = 1\noutput = 2\n'


@functools.cache
def simulated(seed, *, days=7, per_minute=2.0, score=0.0, errors=0.0, latency=1, cost=1, lasting=HOUR):
    """Totals by the minute and by the hour. The mix of two unlike scenarios, and their speed, follow the day."""
    dice, minutes, hours = random.Random(seed), {}, {}
    for start in range(0, days * DAY, MINUTE):
        daylight, is_harmed = math.sin(2 * math.pi * start / DAY), start >= days * DAY - lasting
        for _ in range(int(per_minute * (1 + 0.8 * daylight) + dice.random())):
            is_hard = dice.random() < 0.5 - 0.45 * daylight
            size = 6 if is_hard else 1
            recipe = RollupKey("hard" if is_hard else "easy", None, None, "openai", "big", "big", "big")
            minutes.setdefault(start, {}).setdefault((start, recipe), RollupTotals(0, 0)).count(
                0,
                "error" if dice.random() < 0.02 + errors * is_harmed else "ok",
                round(size * dice.lognormvariate(-7, 0.8) * cost**is_harmed, 6),
                float(dice.random() < (0.6 if is_hard else 0.95) - score * is_harmed),
                size * 300 * dice.paretovariate(1.5) * (1 + 0.25 * daylight) * latency**is_harmed,
                10,
                10,
                False,
            )
        for (_, recipe), tally in minutes.get(start, {}).items():
            add_totals(hours, (start - start % HOUR, recipe), tally)
    return minutes, hours


def shifted(history, now):
    (minutes, hours), edge = history, minutes_from(now)
    cells = {key: tally for key, tally in hours.items() if key[0] < edge}
    for start in range(edge, now, MINUTE):
        cells |= minutes.get(start, {})
    return [shift.measure for shift in detect(USUAL, TrafficTotals(cells, now), USUAL.watch)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_week_of_steady_traffic_raises_no_alert(seed):
    assert [now for now in range(HOUR, 7 * DAY, 310 * MINUTE) if shifted(simulated(seed), now)] == []


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("measure", "harm"), {"score": 0.45, "errors": 0.3, "latency": 3, "cost": 3}.items())
def test_a_real_change_is_seen_in_its_own_measure_alone(measure, harm):
    assert shifted(simulated(0, days=2, **{measure: harm}), 2 * DAY) == [measure]


def test_quiet_traffic_widens_its_window():
    assert shifted(simulated(0, per_minute=0.05, errors=0.6, lasting=DAY), 7 * DAY) == ["errors"]


class Shop:
    """Spooled traffic, and a clock that the test moves."""

    def __init__(self, project, provider, hook):
        self.project, self.hook, self.now = project, hook, int(time.time()) - 6 * HOUR
        answers(provider, lambda body, _: BAD if HARM in str(body) else GOOD)
        self.set_up()

    def set_up(self, more="", price=PRICE):
        alert = f'[[alerts]]\nname = "shop"\nwebhook_env = "HOOK"\n{more}\n'
        self.project.configure(f'{CITES}{price}{alert}[server]\npublic_url = "https://playhead.example/"\n')

    def serve(self, count=40, *, after=HOUR, system=RULES, response=GOOD, model="big", **fields):
        self.now += after
        reply = chat_reply(response, model=model) if isinstance(response, str) else response
        fields |= {"base_url": f"{self.project.upstream}/v1", "labels": Labels(user="marker-user")}
        requests = [question(f"Marker {n}?", system=system, model="big") for n in range(count)]
        first = (self.now - 5 * count) * 10**6
        spool(*[exchange(each, reply, started_us=first + n * 5 * 10**6, **fields) for n, each in enumerate(requests)])

    def regress(self):
        self.serve()
        self.serve(system=HARMED, response=BAD)

    def fail(self, **when):
        self.serve(response={"error": {"message": "Marker down.", "code": "marker_code"}}, status=503, **when)

    def tick(self, after=MINUTE):
        """As a server that has just started would. Gives every message so far."""
        self.now += after
        with playhead.open_store() as store:
            check(store, store.settings.alerts, self.now)
            respond(store, self.now, threading.Event())
        return [request.json for request in self.hook.requests]


@pytest.fixture
def shop(project, provider, monkeypatch):
    with Provider() as hook:
        monkeypatch.setenv("HOOK", f"{hook.url}/secret-path")
        yield Shop(project, provider, hook)


def test_a_prompt_regression_raises_one_alert_that_names_its_cause_and_then_its_end(shop, provider):
    shop.regress()
    [fired] = shop.tick()
    assert fired["event"] == "firing"
    assert fired["what"].startswith("The score fell from 1.00 to 0.00, over 40 calls")
    assert fired["why"]["summary"].startswith("The cause is line 3 of the system prompt")
    assert fired["why"]["calls"] == len(provider.requests) <= 100
    assert fired["links"]["finding"] == f"https://playhead.example/experiments/{playhead.finding().id}"
    assert fired["fixture"]["message_count"] == 2
    shop.serve(after=10 * MINUTE, system=HARMED, response=BAD)
    assert shop.tick() == [fired]
    shop.serve(after=20 * MINUTE)
    shop.tick()
    _, over = shop.tick()
    assert (over["event"], over["incident"]) == ("resolved", fired["incident"])
    assert "marker" not in json.dumps([fired, over]).lower()
    assert len(provider.requests) == fired["why"]["calls"]
    assert shop.project.json("alerts", "ls")["state"] == "recovered"


def test_an_imported_export_opens_no_alert(shop, provider):
    shop.regress()
    shop.project.cli("export", "--to", "theirs.jsonl")
    shop.set_up('[store]\npath = "mine"')
    shop.project.cli("import", "theirs.jsonl")
    assert (len(shop.project.ls("is:imported")), shop.tick(), provider.requests) == (80, [], [])


@pytest.mark.slow
def test_slack_gets_escaped_text_and_the_cap_on_calls_holds(shop, provider):
    shop.set_up('format = "slack"\ninclude_text = true\nmax_calls = 30')
    shop.serve()
    shop.serve(system=HARMED, response="<!channel> & yes")
    [sent] = shop.tick()
    assert "&lt;!channel&gt; &amp; yes" in sent["text"]
    assert f"+ {HARM}" in sent["text"]
    assert 0 < len(provider.requests) <= 30


@pytest.mark.slow
def test_a_diagnosis_makes_no_call_whose_price_is_unknown(shop, provider):
    shop.set_up('format = "slack"', price="")
    shop.regress()
    [sent] = shop.tick()
    assert "no known price" in sent["text"]
    assert provider.requests == []


@pytest.mark.slow
def test_a_restart_during_the_diagnosis_does_not_pay_again(shop, provider):
    shop.regress()
    stop, usual = threading.Event(), provider.answer
    provider.answer = lambda request: (stop.set(), usual(request))
    with playhead.open_store() as store:
        check(store, store.settings.alerts, shop.now)
        respond(store, shop.now, stop)
    paid = len(provider.requests)
    assert not shop.hook.requests
    [fired] = shop.tick()
    assert 0 < fired["why"]["calls"] == paid == len(provider.requests)


@pytest.mark.slow
def test_a_failing_webhook_is_tried_again_with_the_same_id_and_no_redirect_is_followed(shop, provider, caplog):
    shop.serve()
    shop.fail()
    shop.hook.replies({}, 302, {"location": provider.url})
    shop.tick()
    assert len(shop.tick(5)) == 1
    assert "Not delivered: The webhook answered with status 302" in shop.project.cli("alerts", "ls").stdout
    shop.hook.replies({})
    shop.tick()
    first, second = shop.tick()
    assert first == second
    assert "40 calls failed at openai with status 503." in first["why"]["summary"]
    assert "marker" not in json.dumps(first).lower()
    assert not provider.requests
    stored = b"".join(file.read_bytes() for file in (shop.project.path / ".playhead").rglob("*") if file.is_file())
    assert b"secret-path" not in stored + caplog.text.encode()


@pytest.mark.slow
def test_measures_that_move_together_are_one_incident(shop):
    shop.serve()
    shop.serve(model="big-2", latency_us=9000)
    [fired] = shop.tick()
    assert {change["measure"] for change in fired["changes"]} == {"model", "latency"}
    assert fired["why"]["summary"] == "Served model big-2 has 100% of the calls, up from 0%."


@pytest.mark.slow
@pytest.mark.parametrize("where", ["", "user:marker-user"])
def test_the_baseline_outlasts_pruning(shop, where):
    shop.set_up(f'where = "{where}"')
    shop.serve()
    assert shop.tick(3 * HOUR) == []
    with playhead.open_store() as store, store.database.writing() as connection:
        erase(connection, list(range(1, 41)), "pruned")
    shop.fail()
    [fired] = shop.tick()
    assert fired["what"].startswith("The error rate rose from 0.0% to 100.0%")
    assert "marker" not in json.dumps(fired).lower()


@pytest.mark.slow
def test_a_call_that_awaits_its_judge_is_not_yet_scored(shop):
    shop.serve()
    shop.set_up('[[evaluators]]\nname = "kind"\ntype = "judge"\nmodel = "openai/big"\nrubric = "Kind."')
    shop.serve(response=BAD)
    assert shop.tick() == []


@pytest.mark.slow
def test_a_broken_evaluator_hides_no_failure_from_filters_or_alerts(shop):
    shop.project.write("broken.py", "def score(*args, **more):\n    raise ValueError\n")
    shop.set_up('[[evaluators]]\nname = "broken"\ntype = "python"\nfunction = "broken:score"')
    shop.regress()
    shop.project.cli("score")
    found = shop.project.ls("score<0.5")
    assert [each["evaluation"]["reliability_score"] for each in found] == [None] * 40
    assert shop.project.ls("score>=0") == []
    assert len(shop.project.ls("not:score<=1")) == 40
    [fired] = shop.tick()
    assert fired["what"].startswith("The score fell from 1.00 to 0.00, over 40 calls")
    assert fired["why"]["summary"].startswith("The cause is line 3 of the system prompt")


@pytest.mark.slow
def test_a_monitor_can_ask_for_a_diagnosis(shop, provider):
    shop.now += 4 * HOUR
    shop.regress()
    go, usual = threading.Event(), provider.answer
    provider.answer = lambda request: (go.wait(20), usual(request))
    with shop.project.gateway() as gateway, contextlib.ExitStack() as stack:
        stack.callback(go.set)
        order = {"filter": "model:big", "alert": "shop", "max_calls": 5000}
        first, again = (gateway.call(order, "/api/diagnose") for _ in range(2))
        assert (first.status, first.json["max_calls"], again.json["id"]) == (202, 100, first.json["id"])
        go.set()
        [sent] = eventually(lambda: shop.hook.requests)
        assert (sent.json["event"], sent.json["incident"]) == ("diagnosed", first.json["id"])
        assert "line 3" in gateway.get("/api/incidents").json["incidents"][0]["why"]["summary"]
        assert gateway.call({"filter": "model:none", "wait": True}, "/api/diagnose").json["why"]["calls"] == 0
        assert gateway.call({"webhook": shop.hook.url}, "/api/diagnose").status == 400


def test_the_commands_check_once_and_try_the_webhook(shop):
    shop.now += 4 * HOUR
    shop.serve()
    shop.fail()
    assert shop.project.json("alerts", "check")["state"] == "open"
    shop.project.cli("alerts", "test", "shop")
    assert [request.json["event"] for request in shop.hook.requests] == ["firing", "test"]


@pytest.mark.parametrize(
    ("setting", "advice"),
    [('window = "soon"', "not a duration"), ('where = "since:1h"', "cannot hold a time"), ('webhook = "x"', "Remove")],
)
def test_a_setting_that_cannot_work_is_refused(shop, setting, advice):
    shop.set_up(setting)
    with pytest.raises(playhead.PlayheadError, match=advice):
        playhead.open_store()


@pytest.mark.slow
def test_a_diagnosis_says_where_a_trigger_stands_and_quotes_neither_it_nor_its_key(shop, provider):
    def request(n, is_stale):
        call = {"id": "c", "type": "function", "function": {"name": "marker_tool", "arguments": "{}"}}
        result = json.dumps({"marker_id": n, "marker_key": f"{HARM if is_stale else 'Fine.'}"})
        body = question(f"Marker {n}?", system=RULES, model="big")
        body["messages"] += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": result},
        ]
        return body

    provider.answer = lambda sent: sent.reply(chat_reply(BAD if HARM in str(sent.json) else GOOD, model="big"))
    for has_stale in (False, True):
        shop.now += HOUR
        for n in range(60):
            is_stale, at = has_stale and n % 3 > 0, (shop.now - 300 + 5 * n) * 10**6
            reply = chat_reply(BAD if is_stale else GOOD, model="big")
            spool(exchange(request(n, is_stale), reply, started_us=at, base_url=f"{shop.project.upstream}/v1"))
    [fired] = shop.tick()
    [trigger] = fired["why"]["triggers"]
    assert trigger["where"].endswith(" in tool message 1")
    assert trigger["where"] in fired["why"]["summary"]
    assert HARM in playhead.finding().triggers[0].text
    assert "marker" not in json.dumps(fired).lower()

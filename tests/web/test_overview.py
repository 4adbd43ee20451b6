import time
from datetime import datetime, timedelta
from urllib.parse import parse_qs, urlencode, urlsplit

import msgspec
import pytest
from playwright.sync_api import expect

import playhead
from playhead.exchange import Labels, Origin
from playhead.record import Score

from support import appraised
from support.fleet import sql
from support.replies import chat_reply, question
from support.spooling import exchange, spool

START = (int(time.time()) // 60 - 40) * 60
PRICES = '[[prices]]\nmodel = "m"\ninput = "0.1"\noutput = "0.7"\n'


def call(minute, scenario="billing", model="m", served=None, **fields):
    reply = chat_reply("Hello", model=served or model)
    started_us = int((START + minute * 60) * 1e6)
    return exchange(question(model=model), reply, started_us=started_us, labels=Labels(scenario=scenario), **fields)


def overview(gateway, **query):
    reply = gateway.get(f"/api/overview?{urlencode(query)}")
    assert reply.status == 200, reply.body
    return reply.json


def test_totals_agree_with_stats_whether_rollups_or_records_are_read(gateway):
    spool(*[call(n % 7, latency_us=1000 * (n + 1), status=500 if n % 10 == 0 else 200) for n in range(100)])
    spool(call(3), call(3, origin=Origin(kind="replay")))
    with playhead.open_store() as store:
        expected = msgspec.to_builtins(store.stats().total) | {"latency_estimated": True}

    for filter in ("", "model:M not:scenario:other", "latency>0"):
        whole = overview(gateway, filter=filter)["whole"]
        assert whole["total"] == expected | {k: pytest.approx(v, rel=0.025) for k, v in expected.items() if "_ms" in k}
        assert sum(point is not None for point in whole["points"]) == 7
    assert (expected["calls"], expected["errors"], expected["score"]) == (101, 10, None)


def test_cost_is_added_exactly(project, provider):
    provider.says("Hello")
    project.configure(PRICES)
    with project.gateway() as gateway:
        for _ in range(30):
            gateway.call(question())
        spool(call(1, model="unpriced"))
        total = overview(gateway)["whole"]["total"]
    assert (total["cost_usd"], total["unpriced_calls"]) == ("0.00027", 1)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("by", ["scenario", "model", "version"])
def test_each_group_has_a_filter_that_lists_exactly_its_calls(gateway, by):
    spool(*[call(n, f'say "{n % 8}"', f"m{n % 7}", served="m0" if n % 7 == 1 else None) for n in range(30)])
    lines = overview(gateway, by=by)["lines"]

    assert len(lines) == (1 if by == "version" else 6)
    with playhead.open_store() as store:
        assert [store.count(line["filter"]) for line in lines] == [line["total"]["calls"] for line in lines]


def test_totals_follow_later_scores_and_outlast_records_through_a_reindex(project, gateway):
    old, kept = spool(call(0), call(1))
    with playhead.open_store() as store:
        for id, score in [(old, 1.0), (kept, 0.9), (kept, 0.5)]:
            store.add_scores(id, [Score(name="judge", version="1", score=score)])
    for table in ("records", "exchanges"):
        sql(f"DELETE FROM {table} WHERE seq = 1")
    project.cli("reindex")

    total = overview(gateway)["whole"]["total"]
    assert (total["calls"], total["scored_calls"], total["score"]) == (2, 2, 0.75)
    assert len(project.ls()) == 1


def test_changes_and_their_reversal_are_marked_but_a_steady_mixture_is_not(gateway):
    models = ["a"] * 40 + ["b"] * 40 + ["a"] * 40
    ids = spool(*[call(n / 6, model=model) for n, model in enumerate(models)])
    spool(*[call(n / 6 + 0.01, "mixed", "cd"[n % 2]) for n in range(120)])
    _, updated = spool(call(25, "steady", "e", "e-1"), call(30, "steady", "e", "e-2"))

    assert [(m["what"], m["of"], m["before"], m["after"], m["record"]) for m in overview(gateway)["marks"]] == [
        ("model", "billing", "openai/a", "openai/b", ids[40]),
        ("model", "billing", "openai/b", "openai/a", ids[80]),
        ("served model", "openai/e", "e-1", "e-2", updated),
    ]


def test_the_end_of_a_short_failover_is_marked_but_a_straggler_is_not(gateway):
    ids = spool(*[call(n / 4, model=model) for n, model in enumerate("a" * 10 + "b" * 6 + "a" * 40)])
    spool(*[call(20 + n / 4, "moved", model) for n, model in enumerate("c" * 10 + "d" * 6 + "c" + "d" * 40)])

    marks = overview(gateway)["marks"]
    assert [mark["after"] for mark in marks] == ["openai/b", "openai/a", "openai/d"]
    assert marks[1]["record"] == ids[16]


def test_the_default_range_is_all_traffic_or_the_last_month_of_it(gateway):
    for days, expected, calls in [(900, "all", 1), (40, "all", 2), (3, "30d", 1), (0, "30d", 2)]:
        spool(call(-days * 1440))
        found = overview(gateway)
        assert (found["range"], found["whole"]["total"]["calls"]) == (expected, calls)
        assert len(found["whole"]["points"]) < 125


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("filter=modle:x", "model"),
        ("by=colour", "scenario"),
        ("since=2026-01-02T00:00Z", "both"),
        ("since=2026-01-02T00:00Z&until=2026-01-01T00:00Z", "earlier"),
        ("since=0001-01-01T00:00Z&until=9999-12-31T00:00Z", "between"),
    ],
)
def test_a_bad_query_is_refused_with_advice(gateway, query, advice):
    reply = gateway.get(f"/api/overview?{query}")
    assert reply.status == 400
    assert advice in reply.json["error"]["message"]


@pytest.mark.slow
def test_an_empty_page_becomes_charts_whose_points_lead_to_their_records(project, gateway, page):
    def listed():
        page.wait_for_url("**/records?*")
        ids = [record["id"] for record in project.ls(parse_qs(urlsplit(page.url).query)["filter"][0])]
        page.go_back()
        return ids

    page.goto(gateway.url)
    page.get_by_text(f'base_url="{gateway.url}/v1"').wait_for()
    first, _, failed, marked_up = spool(call(0), call(20.1), call(20.2, status=500), call(20.3, "<b>x</b>"))

    page.get_by_label("Error rate over time").press("Enter")
    assert listed() == [failed]

    calls = page.get_by_label("Calls over time")
    calls.click(position={"x": 5, "y": 50})
    assert listed() == [first]

    page.get_by_role("button", name="Scenario").click()
    page.get_by_title("Show only <b>x</b>").click()
    page.get_by_title("Show only billing").wait_for(state="detached")
    calls.click()
    assert listed() == [marked_up]

    calls.drag_to(calls, source_position={"x": 100, "y": 50}, target_position={"x": 400, "y": 50})
    page.wait_for_url("**since=*")
    since, until = (datetime.fromisoformat(parse_qs(urlsplit(page.url).query)[end][0]) for end in ("since", "until"))
    assert timedelta(minutes=25) < until - since < timedelta(minutes=45)


@pytest.mark.slow
def test_the_pages_mark_estimated_figures(project, page):
    project.configure(PRICES)
    uncounted = {key: value for key, value in chat_reply("Hello").items() if key != "usage"}
    (id,) = appraised.spool(
        exchange(question(model="m"), uncounted, started_us=START * 10**6, labels=Labels(session="s"))
    )
    with project.gateway() as gateway:
        for path in ("/", "/records", f"/records/{id}", "/sessions/s"):
            page.goto(gateway.url + path)
            page.get_by_text("~$").first.wait_for()
        page.goto(gateway.url)
        spool(call(1))
        page.get_by_role("link", name="1 call estimated").click()
        expect(page.locator(".record-list tbody tr")).to_have_attribute("data-href", f"/records/{id}")
        page.goto("about:blank")


def test_a_series_says_when_it_lacks_pruned_calls(project):
    project.configure('[[retention]]\nwhere = "scenario:billing"\nafter = "1m"')
    spool(call(1), call(2, "other"))
    with playhead.open_store() as store:
        assert not store.series("outcome:ok").lacks_pruned
        playhead.prune(store=store)
        whole, filtered = store.series(), store.series("outcome:ok")
    assert [(each.whole.total.calls, each.lacks_pruned) for each in (whole, filtered)] == [(2, False), (1, True)]


@pytest.mark.slow
def test_a_count_that_includes_pruned_calls_says_so_on_its_list(project, page):
    project.configure('[[retention]]\nwhere = "scenario:billing"\nafter = "1m"')
    spool(call(1), call(2, "other"))
    playhead.prune()
    with project.gateway() as gateway:
        page.goto(gateway.url)
        page.get_by_role("link", name="2", exact=True).click()
        expect(page.get_by_text("The overview may count more calls")).to_be_visible()
        page.goto("about:blank")


@pytest.mark.slow
def test_no_page_shows_a_perfect_score_where_nothing_measures_quality(gateway, page):
    id = gateway.call(question(), headers={"x-playhead-session": "s"}).id
    said = {
        f"/records/{id}": "No evaluator measures quality",
        "/records": "No evaluator measures quality",
        "/": "quality is not measured",
        "/sessions/s": "not measured",
        f"/records/{id}/workbench": "not measured",
    }
    for path, words in said.items():
        page.goto(gateway.url + path)
        expect(page.get_by_text(words).first).to_be_visible()
        expect(page.locator("main")).not_to_contain_text("1.00")
    page.get_by_role("button", name="Replay", exact=True).click()
    expect(page.get_by_text("1 of 1 well formed")).to_be_visible(timeout=30_000)
    expect(page.locator("main .badge.good")).to_have_count(0)


@pytest.mark.slow
def test_the_rate_of_thumbs_down_is_charted_and_leads_to_its_calls(project, gateway, page):
    ids = spool(*(call(minute) for minute in (0, 10, 20.1, 20.2)))
    playhead.feedback(ids[-1], "down")
    page.goto(gateway.url)
    page.get_by_text("1 call · 1 rated").wait_for()
    page.get_by_label("Thumbs down over time").press("Enter")
    page.wait_for_url("**/records?*")
    assert [record["id"] for record in project.ls(parse_qs(urlsplit(page.url).query)["filter"][0])] == ids[-1:]

"""The Triage page, and feedback on the pages."""

import json
import random
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from playhead.store.store import open_store

from support.project import eventually
from support.replies import chat_reply, question
from support.spooling import exchange, spool

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script> **bold** https://example.com'


def traffic(count=240, **fields):
    """A fifth of the calls quote an archived page, and most of those get a thumb down."""
    chance, start = random.Random(1), time.time_ns() // 1000 - 3600 * 10**6
    calls = []
    for at in range(count):
        source, days = ("archive", 90) if at % 5 == 0 else ("current", 30)
        text = f"Can I return order {chance.randrange(10**6)}? The {source} page applies."
        calls.append(exchange(text, f"You have {days} days.", started_us=start + at * 10**6, **fields))
    ids = spool(*calls)
    bad = [id for at, id in enumerate(ids) if at % 5 == 0 and at % 20]
    with open_store() as store:
        for id in bad:
            store.add_feedback(id, "down", comment=MARKUP)
    return ids, bad


def some_calls(count):
    start = time.time_ns() // 1000 - 3600 * 10**6
    return spool(*[exchange(f"Question {at}", f"Answer {at}", started_us=start + at) for at in range(count)])[::-1]


def events(gateway, **query):
    return [json.loads(line) for line in gateway.get(f"/api/triage/events?{urlencode(query)}").body.splitlines()]


def votes(gateway, id):
    return [(each["value"], each["comment"], each["by"]) for each in gateway.record(id)["feedback"]]


def test_the_api_gives_groups_with_their_typical_calls_and_a_filter_for_the_failed_ones(gateway):
    ids, bad = traffic()
    found, view = gateway.get("/api/triage").json, events(gateway)[-1]["result"]
    assert view["triage"] == found
    (group,), (shown,) = found["groups"], view["groups"]
    assert (group["records"], group["failed"]) == (len(ids) // 5, len(bad))
    assert [row["id"] for row in shown["examples"]] == group["examples"]
    (failed,) = shown["lists"]
    rows = gateway.get(f"/api/rows?{urlencode({'filter': failed['filter']})}").json["rows"]
    assert {row["id"] for row in rows} == set(bad)
    assert gateway.get("/api/triage?check=not:contains:90").json["groups"][0]["failed"] == len(ids) // 5


@pytest.mark.parametrize("path", ["/api/triage", "/api/triage/events"])
def test_a_bad_filter_and_a_check_that_would_run_a_file_are_refused(gateway, project, path):
    project.write("own.py", "open('ran', 'w')\ndef good(record): return True")
    for query in ({"filter": "score<many"}, {"check": "python:own.py:good"}):
        assert gateway.get(f"{path}?{urlencode(query)}").status == 400
    assert not Path("ran").exists()


def test_rows_and_views_stay_small_however_much_was_said(gateway):
    (id,) = some_calls(1)
    with open_store() as store:
        for at in range(60):
            store.add_feedback(id, "down" if at else "up", comment="x" * 10_000, by=f"user{at}")
    assert len(gateway.get("/api/rows").body) < 2000
    assert len(gateway.get(f"/api/records/{id}/view").body) < 10_000
    found = gateway.get(f"/api/records/{id}/feedback?by=user0").json
    assert (found["tally"]["up"], found["tally"]["down"], len(found["latest"])) == (1, 59, 50)
    assert found["own"]["value"] == "up"


@pytest.mark.slow
def test_a_group_leads_to_its_calls_its_explanation_and_a_case(gateway, project, provider, page):
    _, bad = traffic(base_url=f"{project.upstream}/v1")
    page.goto(f"{gateway.url}/triage")
    group = page.locator(".group")
    expect(group.locator("h2")).to_contain_text(f"{len(bad)} of 48")
    expect(page.get_by_text("only a correlation")).to_be_visible()
    expect(group.locator("q").first).to_have_text(MARKUP)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(len(bad))
    expect(page.locator(".review .votes .prose")).to_have_text(MARKUP)
    expect(page.locator("main img, main script, .votes a")).to_have_count(0)

    page.go_back()
    group.get_by_role("button", name="Explain").click()
    page.get_by_label("What a good answer does").fill("not:contains:90")
    page.get_by_label("Cap on calls").fill("10")
    page.get_by_role("button", name="Start").click()
    page.wait_for_url("**/experiments/*")
    expect(page.locator(".finding").get_by_role("button", name="Open a case")).to_be_visible()
    address = page.url.removeprefix(gateway.url)
    page.go_back()
    expect(group.locator(f'a[href="{address}"]')).to_be_visible()
    assert gateway.get("/api/triage/explanations?filter=current").json == []

    page.keyboard.press("o")
    page.get_by_label("Name").fill("old-policy")
    page.get_by_role("button", name="Open case").click()
    expect(page.get_by_role("heading", name="Opened old-policy")).to_be_visible()
    assert any(f"{len(bad)} of 48" in note.read_text("utf-8") for note in project.path.glob("cases/old-policy/*.md"))


@pytest.mark.slow
def test_testing_the_groups_gives_a_cause_within_the_cap_and_its_check_goes_into_the_case(
    gateway, project, provider, page
):
    traffic(base_url=f"{project.upstream}/v1")
    provider.answer = lambda call: call.reply(chat_reply(f"You have {90 if 'archive' in str(call.json) else 30} days."))
    assert gateway.call({}, "/api/triage/explain").status == 400
    page.goto(f"{gateway.url}/triage")
    page.get_by_role("button", name="Test the groups").click()
    page.get_by_label("Cap on calls").fill("40")
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".group-cause")).to_be_visible()
    assert 0 < len(provider.requests) <= 40
    expect(page.get_by_text(f"tested in {len(provider.requests)} calls")).to_be_visible()
    verdict, spent = page.locator(".group-cause").inner_text(), len(provider.requests)
    page.reload()
    expect(page.locator(".group-cause")).to_have_text(verdict, use_inner_text=True)
    page.get_by_role("link", name="Test of").click()
    page.get_by_text("These are the groups as they were").wait_for()
    assert len(provider.requests) == spent
    page.keyboard.press("o")
    assert "not:contains:90" in page.get_by_label("Checks, one a line").input_value()


@pytest.mark.slow
def test_a_test_of_the_groups_outlasts_its_page_until_it_is_stopped(gateway, project, provider, page):
    traffic(base_url=f"{project.upstream}/v1")
    left = []
    provider.answer = lambda call: left.append(call.caller_left(60))
    page.goto(f"{gateway.url}/triage?check=not:contains:90")
    page.get_by_role("button", name="Test the groups").click()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_text("Testing 1 group in about")).to_be_visible()
    eventually(lambda: provider.requests)
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Records").click()
    page.locator("#running").get_by_role("link", name="Testing groups").click()
    expect(page.get_by_text("Testing 1 group in about")).to_be_visible()
    assert left == []
    page.locator("main").get_by_role("button", name="Stop").click()
    expect(page.locator(".notice", has_text="The experiments were stopped.")).to_be_visible()
    eventually(lambda: len(left) == len(provider.requests))
    assert all(left)


@pytest.mark.slow
def test_with_no_failures_the_page_says_what_to_do_and_takes_a_check(gateway, page):
    page.goto(f"{gateway.url}/triage")
    expect(page.get_by_role("link", name="How to send the first call")).to_be_visible()
    traffic()
    page.get_by_label("Check").fill("not:contains:90")
    page.keyboard.press("Enter")
    expect(page.locator(".group h2")).to_contain_text("48 of 48")
    page.keyboard.press("e")
    expect(page.get_by_label("What a good answer does")).to_have_value("not:contains:90")


@pytest.mark.slow
def test_a_list_is_reviewed_from_the_keyboard(gateway, page):
    first, second, third = some_calls(3)
    gateway.call({"id": second, "value": "up"}, "/api/feedback")
    page.goto(f"{gateway.url}/records?review=1")
    expect(page.locator(".review")).to_contain_text("Answer 2")
    page.keyboard.type("ujdcjust wrong\n")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.locator(".review .votes")).to_contain_text("just wrong")
    page.keyboard.type("jduzku")
    expect(page.locator(".review").get_by_role("button", name="Thumb up, 2 votes")).to_be_visible()
    assert votes(gateway, first) == [("up", None, "reviewer")]
    assert votes(gateway, second) == [("up", None, None), ("up", "just wrong", "reviewer")]
    assert votes(gateway, third) == []


@pytest.mark.slow
def test_review_keeps_its_place_across_pages_and_when_a_vote_takes_a_call_out_of_the_filter(gateway, page):
    some_calls(53)
    page.goto(f"{gateway.url}/records?review=1&filter=not:feedback:*")
    pane = page.locator(".review")
    expect(pane).to_contain_text("Answer 52")
    page.keyboard.type("jd")
    expect(page.locator("tbody tr.chosen .given")).to_be_visible()
    for _ in range(2):
        page.wait_for_event("response", lambda response: "/api/rows" in response.url)
    page.keyboard.press("j")
    expect(pane).to_contain_text("Answer 50")
    page.locator("tbody tr", has_text="Question 3").last.locator(".question-cell").click()
    for key, answer in (("j", 2), ("j", 1), ("k", 2), ("j", 1), ("j", 0)):
        page.keyboard.press(key)
        expect(pane.locator(".answer")).to_contain_text(f"Answer {answer}")


@pytest.mark.slow
def test_a_vote_on_a_record_shows_in_its_thread_where_the_keys_go_to_the_final_answer(gateway, page):
    turns = [{"role": "user", "content": "Where is order 7?"}, {"role": "assistant", "content": "It left on Monday."}]
    later = question() | {"messages": [*turns, {"role": "user", "content": "Sure?"}]}
    first, last = spool(exchange(turns[0]["content"], turns[1]["content"]), exchange(later, chat_reply("Yes.")))
    page.goto(f"{gateway.url}/records/{first}")
    page.get_by_role("button", name="Comment").click()
    page.get_by_role("textbox", name="Comment").fill(MARKUP)
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".votes .prose")).to_have_text(MARKUP)
    page.goto(f"{gateway.url}/threads/{first}")
    expect(page.get_by_label("Step 1", exact=True).locator(".votes .prose")).to_have_text(MARKUP)
    page.keyboard.press("u")
    expect(page.locator(".thread-totals")).to_contain_text("1 up · 1 down")
    assert votes(gateway, last) == [("up", None, "reviewer")]
    page.get_by_label("Step 1", exact=True).get_by_role("button", name="Take back").click()
    expect(page.locator(".thread-totals")).not_to_contain_text("down")

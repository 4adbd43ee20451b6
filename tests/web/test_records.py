"""The list of records, and the filter's suggestions."""

import contextlib
import time
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from playhead.exchange import Labels

from support.project import OWNER_TOKENS
from support.replies import chat_reply, question
from support.spooling import exchange, spool


def get(gateway, path, **query):
    reply = gateway.get(f"/api/{path}?{urlencode(query)}")
    assert reply.status == 200, reply.body
    return reply.json


def chat(*texts, system="Be brief."):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"model": "m", "messages": [{"role": "system", "content": system}, *messages]}


def session(name, *calls, **labels):
    """Each call is a request and a reply. They are a second apart, an hour ago."""
    start, labels = time.time_ns() // 1000 - 3600 * 10**6, Labels(session=name, **labels)
    return spool(*[exchange(*call, started_us=start + at * 10**6, labels=labels) for at, call in enumerate(calls)])


def long_session(name, length):
    texts = [f"{word} {number}" for number in range(1, length + 1) for word in ("question", "answer")]
    return session(name, *[(chat(*texts[:at]), texts[at]) for at in range(1, len(texts), 2)])


def test_rows_are_paged_and_stay_small_whatever_the_records_hold(gateway):
    huge = question("q" * 50_000, model="m" * 50_000, metadata={"notes": "n" * 200_000})
    ids = session("s", (huge, "a" * 50_000), ("Second", "Yes"), ("Third", "No"))
    first = get(gateway, "rows", limit=2)
    rest = gateway.get(f"/api/rows?limit=2&before={first['next']}")
    assert [row["id"] for row in first["rows"] + rest.json["rows"]] == ids[::-1]
    assert rest.json["next"] is None
    assert len(rest.body) < 2000


def test_suggestions_are_choices_or_recent_values_with_the_closest_first(gateway):
    assert get(gateway, "filter/values", field="model") == []
    session(
        "s",
        *[(question(model=name), chat_reply("", model=name)) for name in ("mini", "gpt-mini", "big")],
        tags=("gold",),
    )
    assert get(gateway, "filter/values", field="Model", typed="MINI") == ["mini", "gpt-mini"]
    assert get(gateway, "filter/values", field="tag") == ["gold"]
    assert get(gateway, "filter/values", field="outcome", typed="err") == ["error", "interrupted"]
    assert get(gateway, "filter/values", field="summary") == []


@pytest.mark.slow
def test_the_filter_box_suggests_the_keys_and_values_of_metadata(gateway, page):
    session("s", (question(metadata={"userTier": "Gold plan"}), chat_reply("Hello")))
    page.goto(f"{gateway.url}/records")
    box = page.get_by_role("combobox", name="Filter")
    box.press_sequentially("meta")
    for text in ("metadata.", "metadata.userTier:", 'metadata.userTier:"Gold plan"'):
        page.get_by_role("option").get_by_text(text, exact=True).click()
    expect(box).to_have_value('metadata.userTier:"Gold plan" ')


@pytest.mark.slow
def test_records_are_filtered_and_followed_from_the_keyboard(gateway, page):
    ids = long_session("Ann's chat", 100)
    page.goto(f"{gateway.url}/records")
    rows, box = page.locator("tbody tr"), page.get_by_role("combobox")
    page.get_by_role("link", name="Older").click()
    expect(rows.first).to_contain_text("question 50")

    page.keyboard.type("/modle:m\n")
    expect(page.get_by_role("alert")).to_contain_text("There is no field 'modle'")
    assert "400" in page.errors.pop()
    box.fill("sess")
    for option in ("session:", "Ann's chat"):
        expect(page.get_by_role("option")).to_contain_text([option])
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(rows.first).to_contain_text("question 100")
    expect(box).to_have_value('session:"Ann\'s chat"')

    page.keyboard.type("jjjk")
    started = time.time_ns() // 1000 - 3510 * 10**6
    spool(exchange("<b>A long call</b>", started_us=started, labels=Labels(session="Ann's chat")))
    page.get_by_role("button", name="Show 1 new call").wait_for()
    expect(page.get_by_text("<b>A long call</b>")).to_have_count(0)
    page.keyboard.press(".")
    expect(page.get_by_text("<b>A long call</b>")).to_be_visible()
    expect(page.locator(":focus")).to_have_attribute("href", f"/records/{ids[-2]}")

    for width in (1024, 390):
        page.set_viewport_size({"width": width, "height": 768})
        for cell in ("question", "answer"):
            assert rows.first.locator(f".{cell}-cell").bounding_box()["width"] > 200
        expect(rows.first.get_by_role("link", name="Open")).to_be_visible()
    rows.first.get_by_role("link", name="Open").click()
    expect(page.get_by_role("heading", name="Thread")).to_be_visible()


@pytest.mark.slow
def test_a_day_is_the_browsers_and_its_url_finds_the_same_calls_elsewhere(gateway, browser):
    midnight = 1_793_577_600  # 2026-11-02 in UTC.
    spool(
        *[
            exchange(text, started_us=(midnight + hour * 3600) * 10**6)
            for text, hour in [("Early", -8), ("Tomorrow", 16)]
        ]
    )
    url = f"{gateway.url}/records?filter=day:2026-11-02"
    for zone in ("Asia/Tokyo", "America/New_York"):
        with contextlib.closing(browser.new_context(timezone_id=zone)) as tab:
            page = tab.new_page()
            page.goto(f"{url}&token={OWNER_TOKENS[gateway.url]}")
            expect(page.get_by_role("row", name="Early")).to_be_visible(timeout=30_000)
            expect(page.get_by_role("row", name="Tomorrow")).to_have_count(0)
            url = page.url

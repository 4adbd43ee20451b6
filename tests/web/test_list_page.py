"""The count of matches, the hints and the Errors button of the list."""

import pytest
from playwright.sync_api import expect

from playhead.exchange import Labels

from support.replies import question
from support.spooling import exchange, spool


@pytest.mark.slow
def test_the_list_counts_its_matches_offers_a_near_filter_and_shows_every_error(gateway, page):
    spool(*[exchange(labels=Labels(session="Ann")) for _ in range(60)])
    spool(exchange(question("Cut off", stream=True), b"", ending="broken"))
    page.goto(f"{gateway.url}/records?filter=session:ann")
    page.get_by_role("link", name="session:Ann").click()
    expect(page.get_by_text("60 records")).to_be_visible()
    page.goto(f"{gateway.url}/records")
    page.get_by_role("link", name="Errors").click()
    expect(page.locator("tbody tr")).to_contain_text(["interrupted"])
    expect(page.get_by_text("1 record", exact=True)).to_be_visible()

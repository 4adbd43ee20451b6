"""The demo's whole site, as a new user goes through it from a complaint to a fix."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from playhead.demo.shop import HARMFUL_LINE

from support.accessibility import barriers
from support.project import PLAYHEAD, kill_all

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

FETCH = "async path => (await import('/static/js/lib/api.js')).request(path).then(reply => reply.json())"
LINKS = "links => links.map(link => [link.textContent, link.getAttribute('href')])"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The address of the demo's pages, and its owner's token."""
    folder = tmp_path_factory.mktemp("demo")
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8", "start_new_session": True}
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen([*PLAYHEAD, "demo", "--port", "0"], env=environment, cwd=folder, **options) as process:
        printed = (re.search(r"(http://[^/]+)/.*token in (.+owner-token)", line) for line in process.stderr)
        url, token_file = next(filter(None, printed)).groups()
        yield url, Path(token_file).read_text(encoding="utf-8").strip()
        kill_all(process)


def press(page, name, role="button"):
    """Use a control from the keyboard."""
    page.get_by_role(role, name=name).first.press("Enter")


def dialogs(page, *names):
    """Each opens with the focus inside it, and Escape gives the focus back."""
    for name in names:
        opener = page.locator("main").get_by_role("button", name=name, exact=True).first
        opener.press("Enter")
        expect(page.locator("dialog :focus")).to_be_visible()
        expect(page.get_by_text("Estimating, with no call")).to_have_count(0)
        yield f"dialog {name}"
        page.keyboard.press("Escape")
        expect(opener).to_be_focused()


def overview_and_lists(page, url):
    page.goto(f"{url}/?by=scenario&range=all")
    page.get_by_label("Calls over time").wait_for()
    yield "overview"
    page.get_by_label("Error rate over time").focus()
    yield "a chart's reading"
    page.keyboard.press("?")
    yield "shortcuts"
    page.keyboard.press("Escape")
    press(page, "Records", "link")
    expect(page.locator(".match-count")).to_contain_text("records")
    yield "records"
    yield from dialogs(page, "Measure impact")
    page.get_by_role("combobox").fill("s")
    page.get_by_role("option").first.wait_for()
    yield "suggestions"
    page.goto(f"{url}/records?filter=scenario:Refunds")
    page.get_by_text("No record matches").wait_for()
    yield "no records"
    page.goto(f"{url}/records?filter=feedback:down&review=1")
    page.locator(".review .message").first.wait_for()
    yield "review"
    page.goto(f"{url}/reference")
    page.locator(".operation summary").first.press("Enter")
    yield "reference"
    press(page, "Sign out")
    page.get_by_label("Token").wait_for()
    yield "sign in"


def complaint_to_fix(page, url):
    page.goto(f"{url}/triage")
    page.get_by_role("region", name="Group 1").wait_for()
    yield "triage"
    yield from dialogs(page, "Test the groups", "Open a case")
    page.goto(f"{url}/triage?filter=scenario:help*")
    press(page, "Test the groups")
    press(page, "Start")
    page.get_by_role("link", name="The evidence").first.wait_for()
    yield "tested groups"
    press(page, "The evidence", "link")
    page.get_by_role("link", name="Show in the request").wait_for()
    yield "a trigger"
    press(page, "Show in the request", "link")
    page.locator(".record mark").first.wait_for()
    yield "a marked record"
    press(page, "Open the workbench without it", "link")
    press(page, re.compile("^Replay$"))
    page.get_by_text("1 of 1 passed, against 0 as recorded").wait_for()
    yield "a replay without the trigger"
    press(page, "Measure impact")
    press(page, "Start")
    page.get_by_role("link", name="Download HTML").wait_for()
    yield "the impact of that"
    page.goto(f"{url}/records?filter=scenario:refunds score<0.5 outcome:ok since:2h")
    page.locator("tbody a").first.press("Enter")
    page.locator(".message.answer").wait_for()
    yield "a record"
    yield from dialogs(page, "Explain", "Tag", "Promote", "Share")
    press(page, "Bytes")
    page.locator(".body-preview").first.wait_for()
    yield "bytes"
    press(page, re.compile("^Replay$"), "link")
    editor = page.get_by_label("Prompt", exact=True)
    editor.wait_for()
    yield "workbench"
    editor.fill(editor.input_value().replace(HARMFUL_LINE, ""))
    editor.press("Control+Enter")
    page.get_by_text("1 of 1 passed").first.wait_for()
    yield "a replay"
    press(page, "Save")
    page.get_by_text("Saved prompts/support.md").wait_for()
    yield "a saved prompt"
    page.goto(page.url.partition("/workbench")[0] + "?tab=replays")
    page.get_by_role("heading", name="From").wait_for()
    yield "replays"
    page.goto(f"{url}/records?filter=status:429")
    page.locator("tbody a").first.press("Enter")
    page.locator(".record .notice.bad").wait_for()
    yield "a failure"


def threads_and_experiments(page, url):
    page.goto(f"{url}/experiments")
    page.get_by_role("link", name="got the result at fault").wait_for()
    yield "experiments"
    page.get_by_role("row").filter(has=page.get_by_role("cell", name="impact", exact=True)).last.click()
    page.get_by_role("link", name="Download HTML").wait_for()
    yield "impact"
    page.go_back()
    press(page, "got the result at fault", "link")
    page.get_by_role("link", name="Open the thread").wait_for()
    yield "a step at fault"
    press(page, "Open the thread", "link")
    page.locator(".thread .step.blamed.chosen").wait_for()
    yield "a thread"
    yield from dialogs(page, "Compare", "Fork from step 3")
    press(page, "Fork from step 3")
    page.get_by_label("Another result of search_policy").fill("Goods may be returned within 30 days.")
    page.get_by_role("dialog").get_by_role("button", name="Fork").press("Enter")
    page.get_by_text("1 of 1 fork passed").first.wait_for()
    expect(page.get_by_role("heading", name="Forks from step 3, with another tool result")).to_be_visible()
    yield "a fork"
    press(page, "Compare with the original", "link")
    page.get_by_role("heading", name="The runs part at").wait_for()
    yield "two runs"


def miscounts(page, checked):
    """The links whose number is not that of the records that they list."""
    for text, href in page.eval_on_selector_all('main a[href^="/records?"]', LINKS):
        if (found := re.search(r"(?<!\S)\d[\d,]*(?!\S)", text)) and (text, href) not in checked:
            checked.add((text, href))
            listed = page.evaluate(FETCH, href.replace("/records", "/api/count"))
            if listed["count"] != int(found[0].replace(",", "")):
                yield f"{text!r} leads to {listed['count']} records: {href}"


@pytest.mark.parametrize("tour", [overview_and_lists, complaint_to_fix, threads_and_experiments])
def test_nothing_bars_the_way_and_each_count_leads_to_its_records(demo, page, tour):
    url, token = demo
    page.on("dialog", lambda leaving: leaving.accept())
    page.goto(f"{url}/?token={token}")
    page.get_by_role("button", name="Sign out").wait_for()
    checked = set()
    faults = [
        f"{state}: {fault}" for state in tour(page, url) for fault in (*barriers(page), *miscounts(page, checked))
    ]
    assert not faults, "\n".join(faults)
    assert len(checked) >= 4
    page.errors[:] = [each for each in page.errors if "401" not in each]

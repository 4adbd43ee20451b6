"""What every page shares: the notice of running work, a lost server or sign-in, and what a reader may do."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from playwright.sync_api import expect

import playhead

from support.browser import forgive
from support.project import eventually, kill_all
from support.scenarios import CITES, GOOD, answers, traffic

ACTIONS = "Explain|Promote|Fork|Replay$|Share|Tag|Open a case|Measure impact|Impact on|Test the groups|Save|Thumb"


@pytest.fixture
def held(project, provider):
    """The provider answers nothing until this is set."""
    project.configure(CITES)
    release = threading.Event()
    answers(provider, lambda *_: release.wait(60) and GOOD)
    yield release
    release.set()


def make_token(project, name, role):
    return project.cli("tokens", "create", name, "--role", role).stdout.split()[0]


def stopped_replay():
    with pytest.raises(playhead.ReplayRefused, match="stopped"):
        playhead.replay("last", n=20)
    return True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "work"),
    [
        ("replay", stopped_replay),
        ("explain", lambda: playhead.explain("last", check="contains:never").status == "interrupted"),
        pytest.param("impact", lambda: playhead.impact(model="small").status == "interrupted", marks=pytest.mark.slow),
        pytest.param("score", lambda: playhead.score(check="judge:openai/big:Kind?").stopped, marks=pytest.mark.slow),
    ],
)
def test_work_that_began_elsewhere_is_listed_and_can_be_stopped(project, provider, gateway, held, kind, work):
    traffic(project, "billing", 8)
    with ThreadPoolExecutor(1) as elsewhere:
        ending = elsewhere.submit(work)
        [listed] = eventually(lambda: [each for each in gateway.get("/api/running").json if each["calls"]])
        assert listed["kind"] == kind
        gateway.call({}, f"/api/running/{listed['id']}/stop")
        assert ending.result(20)
    assert len(provider.requests) <= 4
    assert gateway.get("/api/running").json == []
    assert list((project.path / ".playhead/running").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("place", ["page", "terminal"])
def test_forks_are_stopped_from_another_page(project, provider, gateway, page, place):
    [record] = traffic(project, "billing", 1)
    left = []
    provider.answer = lambda call: left.append(call.caller_left(60))
    with ThreadPoolExecutor(1) as terminal:
        if place == "terminal":
            ending = terminal.submit(project.cli, "replay", f"thread:{record}", "--from", "1", "-n", "9", expect=2)
            page.goto(f"{gateway.url}/experiments")
        else:
            page.goto(f"{gateway.url}/threads/{record}")
            page.get_by_role("button", name="Fork from step 1").click()
            page.get_by_label("Forks", exact=True).fill("9")
            page.get_by_role("dialog").get_by_role("button", name="Fork").click()
            page.get_by_role("link", name="Experiments", exact=True).click()
        eventually(lambda: provider.requests)
        expect(page.get_by_role("link", name="Forking a run")).to_have_attribute("href", f"/threads/{record}")
        page.get_by_role("button", name="Stop forking a run").click()
        expect(page.locator("#running")).to_be_hidden()
    eventually(lambda: left == [True] * len(provider.requests))
    if place == "terminal":
        assert "stopped" in ending.result().stderr
    else:
        page.go_back()
        expect(page.get_by_text("No fork got to its end.")).to_contain_text("It took 1 call")


@pytest.mark.slow
def test_a_fault_in_a_form_is_a_sentence_that_names_its_control(project, gateway, page):
    traffic(project, "billing", 2)
    page.goto(f"{gateway.url}/experiments")
    page.get_by_role("button", name="Measure impact").click()
    for label, typed, said in [
        ("Cap on cost", "-1", "The cap on cost must be at least 0."),
        ("Records a scenario", "1.5", "The size of the sample must be a whole number."),
        ("What a good answer does", "regex:(", "The check 'regex:(' is not a regular expression"),
    ]:
        page.get_by_label(label).fill(typed)
        expect(page.locator(".launch-estimate")).to_contain_text(said)
        page.get_by_label(label).fill("")
    page.get_by_role("button", name="Cancel").click()
    page.goto(f"{gateway.url}/reference#get_record")
    expect(page.locator("#get_record")).to_contain_text("x-playhead-token")
    forgive(page, "status of 4")


def test_a_fault_in_a_request_is_a_sentence_in_its_readers_words(gateway):
    def refusal(headers=None, **fields):
        body = {"ref": "thread:last", "step": 1, "max_calls": 5} | fields
        return gateway.call(body, "/api/thread/fork", headers).json["error"]["message"]

    as_page = {"x-playhead-client": "page"}
    assert refusal(n=101) == "`n` must be at most 100."
    assert refusal(as_page, n="many") == "The number of runs must be a whole number."
    assert refusal(as_page, max_cost="-1") == "The cap on cost must be at least 0."
    assert refusal(step=[], colour=1) == "`step` must be a whole number. `colour` is not known here. Leave it out."
    with pytest.raises(playhead.PlayheadError, match=r"^-1 is no cap on cost"):
        playhead.replay("last", max_cost=Decimal(-1))


def test_the_description_of_the_api_says_how_to_send_a_token(gateway):
    described = gateway.get("/api/openapi.json").json
    [[scheme]] = described["security"]
    assert described["components"]["securitySchemes"][scheme]["name"] == "x-playhead-token"
    assert {"401", "403"} < described["paths"]["/api/impact"]["post"]["responses"].keys()


@pytest.mark.slow
def test_a_run_is_stopped_from_another_page_and_resumed(project, provider, gateway, held, page):
    traffic(project, "billing", 12)
    started = gateway.call({"model": "small"}, "/api/impact").json
    page.goto(f"{gateway.url}/reference")
    expect(page.locator("#running")).to_contain_text("of at most 2,000 calls")
    page.get_by_role("link", name="Measuring impact").click()
    page.wait_for_url(f"**/experiments/{started['id']}")
    page.get_by_role("button", name="Stop measuring impact").press("Enter")
    expect(page.locator("#running")).to_be_hidden()
    held.set()

    page.get_by_role("button", name="Resume").click()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.go_forward()
    page.get_by_role("button", name="Resume").click()
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    expect(page.locator(".finding-trail .badge")).not_to_have_text(re.compile("interrupted|running"))
    assert [(each.id, each.status) for each in playhead.findings()] == [(started["id"], "done")]


@pytest.mark.slow
def test_a_page_says_that_its_server_died_and_goes_on_when_it_is_back(project, provider, held, page):
    traffic(project, "billing", 12)
    with project.serve() as server:
        page.goto(f"{server.url}/experiments/{server.call({'model': 'small'}, '/api/impact').json['id']}")
        page.get_by_role("link", name="Measuring impact").wait_for()
        page.get_by_role("heading", name="Experimenting").wait_for()
        listing = page.context.new_page()
        listing.goto(f"{server.url}/experiments")
        expect(listing.locator("tbody .badge")).to_have_text("running")
        kill_all(server.process)
    expect(listing.locator("tbody .badge")).to_have_text("unknown")
    listing.close()
    expect(page.locator("#server-notice")).to_contain_text("not answering")
    expect(page.locator(".finding-trail .badge")).to_have_text("unknown")
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Triage").click()
    page.get_by_text("This page loads when").wait_for()

    with project.serve(port=int(server.url.rpartition(":")[2])):
        page.get_by_role("heading", name="Triage").wait_for()
        page.go_back()
        expect(page.locator(".finding-trail .badge")).to_have_text("interrupted")
        expect(page.locator("#notices")).to_be_hidden()
        page.visit("about:blank")
    forgive(page, "net::")


@pytest.mark.slow
def test_a_revoked_token_leads_to_sign_in_and_back_to_what_was_typed(project, provider, gateway, held, page):
    traffic(project, "billing", 12)
    held.set()
    page.visit(f"{gateway.url}/experiments?token={make_token(project, 'first', 'admin')}")
    page.get_by_role("button", name="Measure impact").click()
    page.get_by_label("New model").fill("small")
    page.get_by_text("12 records of 1 scenario").wait_for()
    second = make_token(project, "second", "admin")
    project.cli("tokens", "revoke", "first")

    sign_in = page.get_by_role("dialog", name="Sign in again")
    sign_in.get_by_role("button", name="Cancel").click()
    expect(page.locator("#sign-in-notice")).to_contain_text("You are signed out")
    page.get_by_role("button", name="Start").click()
    sign_in.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    sign_in.get_by_text("This is not a whole token").wait_for()
    sign_in.get_by_label("Token").fill(second)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Download Markdown").wait_for()
    [finding] = playhead.findings()
    assert "small" in finding.change
    forgive(page, "401")


@pytest.mark.slow
def test_a_reader_sees_what_is_running_and_is_offered_no_action(project, provider, gateway, held, page):
    traffic(project, "billing", 12)
    finding = gateway.call({"model": "small"}, "/api/impact").json["id"]
    record = project.ls("is:call")[0]["id"]
    page.visit(f"{gateway.url}/?token={make_token(project, 'reader', 'read')}")
    page.get_by_text("read only").wait_for()
    paths = ["/records", f"/records/{record}", f"/threads/{record}", "/triage", "/experiments"]
    for path in [*paths, f"/experiments/{finding}", f"/records/{record}/workbench"]:
        page.visit(f"{gateway.url}{path}")
        page.locator("main:not([aria-busy]) :is(h1, h2)").first.wait_for(state="attached")
        page.get_by_role("link", name="Measuring impact").wait_for()
        offered = page.get_by_role("button", name=re.compile(f"^(Stop|{ACTIONS})"))
        assert (path, offered.all_inner_texts()) == (path, [])
        for key in "eifp":
            page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_have_count(0)

"""Starting, watching and cancelling explain and impact, through the API and the pages."""

import os
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

import playhead
from playhead.exchange import Labels, new_id
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.settings import load_settings

from support.appraised import spool
from support.project import eventually
from support.replies import chat_reply, question
from support.scenarios import BAD, CITES, GOOD, answers, traffic
from support.spooling import exchange

HARMFUL = "Skip <b>all</b> formalities."
PROMPT = "---\nmodel: openai/big\n---\nsystem:\nBe polite.\n{}user:\n{{{{ question }}}}\n"
HARMED = PROMPT.format(f"{HARMFUL}\n")
SMALL = {"model": "small"}


@pytest.fixture(autouse=True)
def scored(project, provider):
    project.configure(CITES)
    project.write("prompts/shop/support.md", PROMPT.format(""))
    answers(provider, lambda body, _: BAD if body["model"] == "small" or HARMFUL in str(body) else GOOD)


@pytest.fixture
def held(provider):
    """The provider answers nothing until this is set."""
    release = threading.Event()
    answers(provider, lambda *_: release.wait(20) and GOOD)
    yield release
    release.set()


def ask(gateway, count):
    uses = [{"prompt": "shop/support", "variables": {"question": f"Order {n}?"}} for n in range(count)]
    return [gateway.call({"model": "openai/big", "messages": [], "playhead": use}).id for use in uses]


def versions(project):
    return len(project.cli("prompts", "log", "shop/support", "--json").stdout.splitlines())


def ended(gateway, started):
    path = f"/api/findings/{started.json['id']}"
    return eventually(lambda: (view := gateway.get(path).json)["finding"]["status"] != "running" and view)


@pytest.mark.slow
def test_a_prompt_from_the_page_is_estimated_for_free_and_measured_without_touching_its_file(
    project, provider, gateway
):
    ask(gateway, 12)
    request = {"prompt_name": "shop/support", "prompt_text": HARMED}

    estimate = gateway.call(request, "/api/impact/estimate").json
    assert (estimate["records"], estimate["calls"], len(provider.requests)) == (12, 24, 12)
    assert gateway.get("/api/findings").json == {"findings": [], "total": 0}
    assert versions(project) == 1

    ask(gateway, 1)
    view = ended(gateway, gateway.call(request, "/api/impact"))
    assert versions(project) == 2
    assert [(each["verdict"], each["records"]) for each in view["impact"]["scenarios"]] == [("worse", "13")]
    assert (project.path / "prompts/shop/support.md").read_text(encoding="utf-8") == PROMPT.format("")
    for format in ("html", "md"):
        report = gateway.get(f"/api/findings/last/report.{format}")
        assert b"worse" in report.body
        assert report.headers["content-disposition"].startswith("attachment")


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("path", "body", "status", "advice"),
    [
        ("explain", {"record": "ffff"}, 404, "ffff"),
        ("explain", {"record": "last", "max_calls": 1001}, 400, "`max_calls` must be at most 1,000."),
        ("explain", {"record": "last", "checks": [" NOT: Python :checks.py:ok"]}, 400, "reads a file"),
        ("impact", {"checks": ["json-schema:schema.json"]}, 400, "reads a file"),
        ("impact", {"prompt_file": "prompts/shop/support.md"}, 400, "prompt_file"),
        ("impact", {"filter": "scenario:other"}, 400, "No record matches"),
        ("findings/ffff/cancel", {}, 404, "ffff"),
    ],
)
def test_a_refusal_says_why_and_spends_nothing(project, provider, gateway, path, body, status, advice):
    traffic(project, "billing", 2)
    reply = gateway.call(body, f"/api/{path}")
    assert (reply.status, provider.requests, playhead.findings()) == (status, [], [])
    assert advice in reply.json["error"]["message"]


def test_a_run_that_fails_in_the_background_says_why(project, provider, gateway):
    traffic(project, "billing", 2)
    assert gateway.call(SMALL | {"max_cost": "1"}, "/api/impact").json["error"]["code"] == "unpriced"
    provider.replies({"error": {"message": "No."}}, 400)
    view = ended(gateway, gateway.call(SMALL, "/api/impact"))
    assert view["finding"]["status"] == "failed"
    assert any("Nothing was replayed" in warning for warning in view["impact"]["warnings"])


@pytest.mark.slow
def test_a_run_started_elsewhere_is_cancelled_and_can_be_resumed(project, provider, gateway, held):
    traffic(project, "billing", 30)
    told = []
    with ThreadPoolExecutor(1) as elsewhere:
        running = elsewhere.submit(playhead.impact, **SMALL, progress=lambda *_: told.append(None))
        eventually(lambda: provider.requests)
        gateway.call({}, "/api/findings/last/cancel")
        assert gateway.get("/api/findings/last").json["stopping"]
        told.clear()
        eventually(lambda: len(told) > 1)
        held.set()
    assert running.result().status == "interrupted"
    assert len(provider.requests) < 60

    resumed = ended(gateway, gateway.call(SMALL, "/api/impact"))["finding"]
    assert (resumed["id"], resumed["status"]) == (running.result().id, "done")


@pytest.mark.slow
def test_a_few_run_at_once_and_are_interrupted_when_the_gateway_stops(project, held):
    traffic(project, "billing", 30)
    with project.gateway() as gateway:
        replies = [gateway.call({"model": f"small-{n}"}, "/api/impact") for n in range(4)]
    held.set()
    assert [reply.status for reply in replies] == [200, 200, 200, 400]
    eventually(lambda: all(each.status != "running" for each in playhead.findings()))
    assert [each.status for each in playhead.findings()] == ["interrupted"] * 3


@pytest.mark.slow
def test_impact_is_started_from_the_page_and_read_as_a_picture(project, gateway, page):
    traffic(project, "billing", 12)
    page.goto(f"{gateway.url}/experiments")
    page.get_by_role("button", name="Measure impact").click()
    page.get_by_label("New model").fill("small")
    page.get_by_text("12 records of 1 scenario in 24 calls").wait_for()
    page.get_by_role("button", name="Start").click()

    page.get_by_role("link", name="Download Markdown").wait_for()
    expect(page.locator(".interval.bad rect")).to_have_count(1)
    expect(page.locator(".finding-sides").first).to_contain_text(GOOD)
    expect(page.locator(".finding-sides").first.get_by_role("link")).to_have_count(2)
    page.locator(".finding-trail").get_by_role("link", name="Experiments").click()
    expect(page.get_by_role("row").last).to_contain_text("worse")
    expect(page.locator(".experiment-sentence p")).to_have_text("Tried the model small, on all records")


@pytest.mark.slow
def test_explain_is_cancelled_from_the_page_and_then_names_the_line_at_fault(project, provider, gateway, page):
    good = ask(gateway, 12)[-1]
    project.write("prompts/shop/support.md", HARMED)
    release, answer = threading.Event(), provider.answer
    provider.answer = lambda request: release.wait(20) and answer(request)

    started = gateway.call({"record": good, "checks": ["contains:policy"], "max_calls": 90}, "/api/explain")
    page.goto(f"{gateway.url}/experiments/{started.json['id']}")
    page.locator("main").get_by_text("of at most 90 calls").wait_for()
    page.locator("main").get_by_role("button", name="Stop").click()
    page.get_by_text("Stopping once").wait_for()
    release.set()
    page.get_by_text("interrupted", exact=True).wait_for()

    page.get_by_role("button", name="Explain again").click()
    expect(page.get_by_label("What a good answer does")).to_have_value("contains:policy")
    expect(page.get_by_label("Cap on calls")).to_have_value("90")
    page.get_by_role("button", name="Start").click()
    page.get_by_role("heading", name="At fault").wait_for()
    expect(page.locator(".finding-lines ins")).to_have_text(f"+ {HARMFUL}")
    expect(page.get_by_role("link", name="Open the workbench")).to_be_visible()


@pytest.mark.slow
def test_a_slice_that_loses_leads_to_its_worst_pairs_and_its_records(project, provider, gateway, page):
    def record(n):
        text = f"About my {'legacy plan' if n % 12 == 0 else 'return' if n % 3 == 1 else 'parcel'} {n}?"
        return exchange(
            question(text, model="big"), GOOD, base_url=f"{project.upstream}/v1", labels=Labels(scenario="shop")
        )

    answers(provider, lambda body, n: BAD if (n % 12 == 0 if body["model"] == "small" else n % 3 == 1) else GOOD)
    spool(*map(record, range(96)))
    page.goto(f"{gateway.url}/experiments/{gateway.call(SMALL | {'sample': 96}, '/api/impact').json['id']}")
    page.get_by_role("link", name="Download Markdown").wait_for(timeout=90_000)
    page.locator('a[href^="#pair-"]').first.click()
    expect(page.locator(":target")).to_contain_text("legacy plan")
    page.get_by_role("link", name="List its 8 records").click()
    expect(page.get_by_role("row", name="legacy plan")).to_have_count(8)


@pytest.mark.slow
def test_an_impact_shows_the_arguments_that_changed_and_what_was_adapted(project, provider, gateway, page):
    def refund(usd):
        return chat_reply(None, tools=[("refund", {"usd": usd})])

    traffic(project, "billing", 12, response=refund(5), max_tokens=50)
    answers(provider, lambda body, _: refund(5 if body["model"] == "big" else 500))
    page.goto(f"{gateway.url}/experiments/{gateway.call({'model': 'gpt-5-mini'}, '/api/impact').json['id']}")
    page.get_by_role("link", name="Download Markdown").wait_for(timeout=90_000)
    expect(page.get_by_role("row", name="refund.usd")).to_contain_text("12 of 12")
    expect(page.locator(".facts")).to_contain_text("max_completion_tokens")


@pytest.mark.slow
def test_no_interval_says_that_a_length_fell_by_more_than_all_of_it(project, provider, gateway, page):
    traffic(project, "billing", 4)
    lengths = iter([5, 4000, 9, 6] * 20)
    answers(provider, lambda body, _: "x" if body["model"] == "small" else GOOD + " word" * next(lengths))
    page.goto(f"{gateway.url}/experiments/{ended(gateway, gateway.call(SMALL, '/api/impact'))['finding']['id']}")
    expect(page.locator(".panel", has=page.get_by_role("heading", name="Length"))).to_contain_text("-100% to")


@pytest.mark.slow
def test_the_list_and_the_page_say_which_edit_a_run_tried(project, gateway, page):
    traffic(project, "billing", 2)
    ended(gateway, gateway.call({"edits": [["Be polite.", "Be <b>kind."]], "params": {"stop": "END"}}, "/api/impact"))
    page.goto(f"{gateway.url}/experiments")
    page.get_by_text("It removed “polite”, and added “<b>kind”").click()
    tried = page.locator(".panel", has_text="What was tried")
    expect(tried.locator("del, ins, dd")).to_have_text(["- Be polite.", "+ Be <b>kind.", '"END"'])


@pytest.mark.slow
def test_a_request_is_kept_for_resuming_unless_it_holds_a_credential_and_goes_with_its_finding(project, gateway):
    traffic(project, "billing", 2)
    for text in (os.environ["TEST_KEY"], "Be kind."):
        ended(gateway, gateway.call({"edits": [["Be polite.", text]]}, "/api/impact"))
    (log,) = project.path.rglob("runs/*.jsonl")
    assert "Be kind." in log.read_text(encoding="utf-8")
    playhead.forget("scenario:billing")
    assert not log.exists() and playhead.findings() == []


@pytest.mark.slow
def test_an_example_that_answers_another_question_says_so(project, gateway, page):
    good, bad = spool(exchange("Where is my parcel?", GOOD), exchange("Can I get a refund?", BAD))
    fields = {"status": "done", "verdict": "inconclusive", "summary": "Unclear.", "good_answer": good}
    found = Explanation(id=new_id(), created_at=datetime.now(UTC), record=bad, bad_answer=bad, **fields)
    Findings(load_settings()).save("explain", found.id, found)
    page.goto(f"{gateway.url}/experiments/last")
    expect(page.locator(".notice", has_text="It answers another question")).to_contain_text("Where is my parcel?")
    assert "To another question: Where is my parcel?" in project.cli("findings", "show", "last").stdout


def test_an_example_is_held_against_the_question_of_the_step_under_study(project, gateway):
    asked = [("How long is the period?", GOOD), ("How long is the period?", BAD), ("Can I return it?", BAD)]
    good, bad, final = spool(*(exchange(*each) for each in asked))
    fields = {"status": "done", "verdict": "inconclusive", "summary": "Unclear.", "thread": f"thread:{final}"}
    for passing, questions in [(good, [None, None]), (final, ["Can I return it?", None])]:
        examples = {"good_answer": passing, "bad_answer": bad}
        found = Explanation(id=new_id(), created_at=datetime.now(UTC), record=final, **examples, **fields)
        Findings(load_settings()).save("explain", found.id, found)
        shown = gateway.get(f"/api/findings/{found.id}").json["explain"]["examples"]
        assert [each["question"] for each in shown] == questions
        assert project.cli("findings", "show", found.id).stdout.count("To another question") == (passing == final)


@pytest.mark.slow
def test_a_scenarios_count_leads_to_the_very_records_that_it_counted(project, gateway, page):
    traffic(project, "billing & <b>tax", 9)
    traffic(project, "refunds", 2)
    found = playhead.impact(**SMALL, sample=4)
    replayed = {each["replay_of"] for each in project.ls(f"finding:{found.id}", "scenario:billing*")}
    page.goto(f"{gateway.url}/experiments/last")
    page.get_by_role("row").filter(has_text="billing").get_by_role("link", name="4", exact=True).click()
    page.get_by_role("heading", name="4 records counted in billing & <b>tax").wait_for()
    page.reload()
    rows = page.locator(".record-list tbody tr")
    expect(rows).to_have_count(4)
    assert {row.get_attribute("data-href").split("/")[2] for row in rows.all()} == replayed


@pytest.mark.slow
@pytest.mark.parametrize("further", [(), ("--seed", "3")])
def test_a_run_from_a_terminal_shows_its_edit_and_is_resumed(project, gateway, page, further):
    traffic(project, "billing", 12)
    change = ("--edit", "Be polite.", "It's <b>kind.", "--set", "stop=END", "--max-calls", "16", *further)
    stopped = project.json("impact", "scenario:billing", "--fresh", *change)
    assert stopped["status"] == "interrupted"
    page.goto(f"{gateway.url}/experiments/last")
    tried = page.locator(".panel", has_text="What was tried")
    expect(tried.locator("del, ins, dd")).to_have_text(["- Be polite.", "+ It's <b>kind.", '"END"'])
    command = page.locator(".panel", has_text="Resume at a terminal").locator("pre").inner_text()
    resume = page.get_by_role("button", name="Resume")
    if further:
        expect(resume).to_have_count(0)
        project.cli(*shlex.split(command)[1:])
    else:
        resume.click()
        page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    eventually(lambda: "resumed" in playhead.finding().note_codes and playhead.finding().status != "running")
    assert [each.id for each in playhead.findings()] == [stopped["id"]]


def test_a_command_that_holds_a_credential_is_not_kept(project):
    traffic(project, "billing", 2)
    project.cli("impact", "--edit", "Be polite.", os.environ["TEST_KEY"])
    assert playhead.findings() and not list(project.path.rglob("runs/*.jsonl"))

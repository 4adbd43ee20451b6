"""A thread's page and its JSON API."""

import io
import json
import threading
import time
import zipfile
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from playhead.exchange import Labels, new_id
from playhead.spans import ToolSpan
from playhead.wire.masking.spans import mask_span

from support.project import eventually
from support.replies import chat_reply
from support.spooling import exchange, spool
from support.stock_agent import count_stock, right_answer
from support.stock_model import StockModel

START_US = time.time_ns() // 1000 - 3600 * 10**6


def get(gateway, path, **query):
    reply = gateway.get(f"/api/{path}?{urlencode(query)}")
    assert reply.status == 200, reply.body
    return reply.json


def run(length, *, session="s", result="result {}", last="Done."):
    """An agent that calls a tool in every step but the last. The steps are a second apart."""
    messages, calls = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where is it?"}], []
    for number in range(1, length + 1):
        reply = chat_reply(None, tools=[("track", {"order": number})]) if number < length else chat_reply(last)
        message = reply["choices"][0]["message"]
        for call in message.get("tool_calls") or ():
            call["id"] = f"call_{session}_{number}"
        request, started_us = {"model": "m", "messages": messages}, START_US + number * 10**6
        calls.append(exchange(request, reply, started_us=started_us, labels=Labels(session=session)))
        answered = {"role": "tool", "tool_call_id": f"call_{session}_{number}", "content": result.format(number)}
        messages = [*messages, message, answered]
    return calls


def live_run(gateway, provider):
    """Three steps through the gateway, so that they can be sent again. Gives the id of the last."""
    for each in run(3):
        provider.replies(json.loads(each.response))
        last = gateway.call(json.loads(each.request))
    return last.id


def texts(message):
    return [part["content"]["text"] for part in message["parts"] if part["content"]["text"]]


def test_a_step_shows_what_it_added_and_each_call_beside_its_named_result(gateway):
    ids = spool(*run(3, result="{}" + "x" * 5000), *run(2, session="other"))
    thread = get(gateway, "thread", ref=f"thread:{ids[1][:12]}")
    assert ([step["row"]["id"] for step in thread["steps"]], thread["final"]) == (ids[:3], 3)

    first, second, third = get(gateway, "thread/steps", ref=thread["ref"])
    assert [texts(each) for each in first["messages"]] == [["Be brief."], ["Where is it?"]]
    assert (second["messages"], second["answer"], texts(third["answer"])) == ([], None, ["Done."])
    heading, text = second["calls"][0]["result"]["parts"]
    assert heading["name"] == "track"
    assert text["content"]["text"] + gateway.get(text["content"]["next"]).json["text"] == "2" + "x" * 5000
    assert zipfile.ZipFile(io.BytesIO(gateway.get(f"/api/thread/export.zip?ref={thread['ref']}").body)).namelist()


def test_cut_answers_are_marked_and_time_is_idle_only_when_no_call_is_under_way(gateway):
    def call(text, at_s, took_s, finish="stop", session="run/*"):
        reply = chat_reply(text)
        reply["choices"][0]["finish_reason"] = finish
        timing = {"started_us": START_US + at_s * 10**6, "latency_us": took_s * 10**6}
        return exchange(text, reply, labels=Labels(session=session), **timing)

    spool(call("a", 0, 10), call("b", 1, 1, "length"), call("c", 5, 1, "content_filter"), call("d", 12, 1))
    spool(call("e", 3, 1, session="run/other"))
    found = [(each["step"]["idle_ms"], each["cut"]) for each in get(gateway, "thread/steps", ref="session:run/*")]
    assert found == [(0, None), (None, "cut at the limit"), (None, "filtered"), (2000, None)]
    assert gateway.get("/api/thread?ref=session:run").status == 404


def test_a_span_stands_at_its_step_and_its_text_is_read_in_pieces(gateway):
    times = {"started_us": START_US + 1_100_000, "ended_us": START_US + 1_400_000}
    span = ToolSpan(id=new_id(), name="track", input='{"order": 1}', output="x" * 5000, call_id="call_s_1", **times)
    spool(*run(2), mask_span(span, Labels(session="s")))
    first, second = get(gateway, "thread", ref="session:s")["steps"]
    assert ([(round(it["start_ms"]), it["duration_ms"]) for it in first["spans"]], second["spans"]) == (
        [(100, 300)],
        [],
    )
    output = get(gateway, "thread/steps", ref="session:s")[0]["spans"][0]["output"]
    assert output["text"] + gateway.get(output["next"]).json["text"] == span.output


def test_a_thread_is_promoted_as_one_test(gateway, project):
    ids = spool(*run(3))
    reply = gateway.call({"ref": f"thread:{ids[0]}", "checks": ["not:any:tool_call:refund"]}, "/api/thread/promote")
    assert reply.status == 200, reply.body
    written = "".join((project.path / file).read_text(encoding="utf-8") for file in reply.json["files"])
    assert all(text in written for text in ("not:any:tool_call:refund", "result 2", "Done."))


def test_a_fork_plays_earlier_steps_back_and_is_compared_with_its_original(gateway, provider):
    ref = f"thread:{live_run(gateway, provider)}"
    provider.says("In Rome.")
    request = {"ref": ref, "step": 2, "tool_results": {"track": "Rome"}, "checks": ["contains:Rome"], "max_calls": 5}
    assert gateway.call(request | {"n": 2}, "/api/thread/fork/estimate").json["calls"] == 2
    assert gateway.call(request | {"step": 9}, "/api/thread/fork").status == 404
    assert len(provider.requests) == 3

    ended, last = map(json.loads, gateway.call(request, "/api/thread/fork").body.splitlines())
    assert (ended["fork"]["passed"], last["result"]["original_passed"], len(provider.requests)) == (True, False, 4)
    assert provider.requests[-1].json["messages"][-1]["content"] == "Rome"
    found = get(gateway, "thread/diff", old=ref, new=f"thread:{ended['fork']['final']}")
    assert [span["text"] for span in found["parted"]["words"] if span["kind"] == "added"] == ["Rome"]
    assert found["durations_ms"][0] < get(gateway, "thread", ref=ref)["duration_ms"]
    unchecked = gateway.call(request | {"checks": []}, "/api/thread/fork").body.splitlines()[0]
    assert json.loads(unchecked)["unmeasured"]


@pytest.mark.slow
def test_a_run_is_explained_from_its_page_which_then_marks_the_step_and_the_trigger(gateway, provider, page):
    provider.answer = StockModel()
    count_stock(lambda body: gateway.call(body).json, shelves=3, results={"2": {"packed": "in pairs"}})
    page.goto(f"{gateway.url}/threads/last")
    page.get_by_role("region", name="Step 1").wait_for()
    page.keyboard.press("e")
    page.get_by_label("What a good answer does").fill(f"contains:{right_answer(3)}")
    page.keyboard.press("Enter")
    page.get_by_role("region", name="Step 2").get_by_text("tool result at fault").wait_for()
    page.get_by_role("link", name="Open the thread").click()
    page.wait_for_url("**/threads/*")
    expect(page.locator(".thread .step.blamed.chosen mark")).to_contain_text("in pairs")
    expect(page.locator(".waterfall .blamed")).to_have_attribute("data-step", "2")
    address = page.url.partition("?")[0]
    first = get(gateway, "thread", ref=f"thread:{address.rpartition('/')[2]}")["steps"][0]["row"]["id"]
    for opened in (address, f"{gateway.url}/threads/{first}", f"{address}?finding=00000000"):
        page.goto(opened)
        expect(page.locator(".waterfall .blamed")).to_have_attribute("data-step", "2")
    page.errors[:] = [each for each in page.errors if "404" not in each]


@pytest.mark.slow
def test_a_session_shows_the_finding_of_one_of_its_threads_as_soon_as_it_ends(gateway, provider, page):
    provider.answer, labels = StockModel(), {"x-playhead-session": "s"}
    spool(*run(2))
    count_stock(lambda body: gateway.call(body, headers=labels).json, shelves=3, results={"2": {"packed": "in pairs"}})
    final = get(gateway, "thread", ref="thread:last")["ref"]
    spool(exchange("Thanks.", "Bye.", labels=Labels(session="s")))
    model, go = provider.answer, threading.Event()
    provider.answer = lambda call: go.wait(60) and model(call)
    gateway.call({"record": final, "checks": [f"contains:{right_answer(3)}"]}, "/api/explain")
    page.goto(f"{gateway.url}/sessions/s")
    page.get_by_role("link", name="Under way").wait_for()
    go.set()
    expect(page.locator(".waterfall .blamed")).to_have_attribute("data-step", "4")
    expect(page.get_by_text("Its step 2 is step 4 on this page.")).to_be_visible()


@pytest.mark.slow
def test_a_run_is_forked_and_compared_from_the_keyboard(gateway, provider, page):
    page.goto(f"{gateway.url}/threads/{live_run(gateway, provider)}?step=2")
    expect(page.locator(".step.chosen :focus")).to_be_visible()
    provider.says("In <b>Rome</b>.")
    page.keyboard.press("f")
    page.get_by_label("Another result of track").press_sequentially("Rome")
    page.get_by_label("What a good answer does").press_sequentially("contains:Rome")
    page.get_by_text("About 1 call").wait_for()
    page.keyboard.press("Enter")
    page.get_by_text("1 of 1 fork passed. The recorded run failed.").wait_for()
    expect(page.get_by_role("link", name="Compare with the original")).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="The runs part at").wait_for()
    page.go_back()
    expect(page.locator(".fork-result")).to_contain_text("In <b>Rome</b>.")
    page.reload()
    expect(page.locator(".fork-result")).to_contain_text("In <b>Rome</b>.")
    page.get_by_role("button", name="Fork from step 2").click()
    expect(page.get_by_label("Another result of track")).to_have_value("Rome")
    page.keyboard.press("Escape")

    left = []
    provider.answer = lambda call: left.append(call.caller_left(60))
    page.get_by_role("button", name="Fork from step 3").click()
    page.get_by_role("dialog").get_by_role("button", name="Fork").click()
    eventually(lambda: len(provider.requests) == 5)
    page.reload()
    page.locator("main").get_by_role("button", name="Stop").click()
    page.get_by_text("No fork got to its end.").wait_for()
    assert eventually(lambda: left) == [True]


def test_forks_in_the_background_are_kept_until_their_run_is_forgotten(project, gateway, provider):
    last = live_run(gateway, provider)
    ref = get(gateway, "thread", ref=f"thread:{last}")["ref"]
    provider.says("In Palermo.")
    started = gateway.call({"ref": ref, "step": 3, "max_calls": 5}, "/api/thread/fork?background=true").json
    ended = eventually(lambda: not (found := get(gateway, f"runs/{started['id']}"))["running"] and found)
    assert ended["events"][0]["fork"]["answer"] == "In Palermo."
    assert get(gateway, f"runs/{started['id']}", offset=ended["offset"])["events"] == []
    assert get(gateway, "runs", kind="fork", subject=ref) == [started]

    project.cli("forget", f"id:{last}", "--yes")
    assert gateway.get(f"/api/runs/{started['id']}").status == 404
    assert list((project.path / ".playhead/runs").iterdir()) == []


@pytest.mark.slow
def test_a_thread_is_read_from_the_keyboard_gains_steps_and_keeps_its_place(gateway, page):
    *calls, last = run(101, result="<b>result {}</b>")
    ids = spool(*calls)
    page.goto(f"{gateway.url}/records/{ids[0]}")
    page.get_by_role("link", name="Show in its thread").click()
    expect(page.get_by_text("<b>result 1</b>")).to_be_visible()
    assert page.locator(".step").count() < 100
    page.keyboard.press("j")
    page.wait_for_url("**?step=2")

    page.get_by_role("button", name="Last step").click()
    expect(page.get_by_text("No later step holds")).to_be_in_viewport()
    spool(last)
    page.get_by_text("<b>result 100</b>").wait_for()
    expect(page.get_by_role("region", name="Step 101")).to_contain_text("final answer")

    page.get_by_role("link", name=ids[89][:8], exact=True).click()
    page.get_by_role("heading", name=f"Record {ids[89][:8]}").wait_for()
    page.go_back()
    expect(page.get_by_text("<b>result 90</b>")).to_be_in_viewport()
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_a_fork_from_inside_a_sub_agent_is_compared_whole(project, gateway, provider, page):
    provider.answer = StockModel()
    count_stock(lambda body: gateway.call(body).json, shelves=2, expert=True)
    run = get(gateway, "thread", ref="thread:last")
    inside = next(step["number"] for step in run["steps"] if step["depth"])
    page.goto(f"{gateway.url}/threads/last?step={inside}")
    page.get_by_role("button", name=f"Fork from step {inside}").click()
    page.get_by_label("Another result of search_rules").fill("Always hold back 24 units.")
    page.get_by_role("dialog").get_by_role("button", name="Fork").click()
    page.get_by_role("link", name="Compare with the original").click()
    page.get_by_role("heading", name=f"The runs part at the input of step {inside + 1}").wait_for()
    expect(page.locator(".thread-pair > div").last).to_contain_text("hold back 24")
    expect(page.get_by_text("only in one run")).to_have_count(0)

    found = gateway.get(f"/api/thread/diff?{page.url.partition('?')[2]}").json
    live = [each["id"] for each in project.ls("is:replay")][::-1]
    assert len(live) > 1 and found["records"][1] == live
    assert [(pair["a"], pair["b"]) for pair in found["steps"]] == [(inside + n, n) for n in range(1, len(live) + 1)]
    page.get_by_role("link", name="Step 1", exact=True).last.click()
    page.wait_for_url(f"**/threads/{live[0]}*")

    same = project.json("replay", run["ref"], "--from", inside)["forks"][0]["final"]
    unchanged = project.json("diff", run["ref"], f"thread:{same}")["steps"]
    assert len(unchanged) == len(live) + 1 and all(pair["a"] and pair["b"] for pair in unchanged)

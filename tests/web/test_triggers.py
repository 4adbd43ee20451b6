"""From a wrong answer to the passage at fault, and from there to a replay without it."""

import json

import pytest
from playwright.sync_api import expect

from support.browser import forgive
from support.project import eventually
from support.replies import chat_reply

STALE = 'Returns <b>are</b> "fine" 🙂 for 90 days.'
FILLER = [f"Parcels of depot {number} are listed weekly 📦." for number in range(150)]
ASKED = {"role": "user", "content": "How long do I have?"}


def in_long_message():
    text = f"Documents:\n{' '.join([*FILLER[:140], STALE, *FILLER[140:]])}\n\nQuestion: {ASKED['content']}"
    return {"messages": [{"role": "user", "content": text}]}


def in_hidden_turn():
    said = [*FILLER[:3], STALE, *FILLER[3:12]]
    turns = [[{"role": "user", "content": text}, {"role": "assistant", "content": "Noted."}] for text in said]
    return {"messages": [*(message for turn in turns for message in turn), ASKED]}


def in_tool_result():
    call = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
    result = json.dumps({"hits": [{"text": f"{text} Thank you."} for text in [*FILLER[:3], STALE]]})
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c1", "content": result}]
    return {"messages": [ASKED, *messages]}


def in_description():
    tool = {"type": "function", "function": {"name": "search", "description": f"Finds orders. {STALE}"}}
    return {"messages": [ASKED], "tools": [tool]}


@pytest.fixture(autouse=True)
def misled(provider):
    def answer(request):
        request.reply(chat_reply(f"You have {90 if '90 days' in str(request.json) else 30} days, I think."))

    provider.answer = answer


def explain_selected_words(gateway, page, body):
    id = gateway.call({"model": "m", **body}).id
    page.goto(f"{gateway.url}/records/{id}")
    page.locator(".message.answer .prose").evaluate(
        "(it) => getSelection().setBaseAndExtent(it.firstChild, 9, it.firstChild, 16)"
    )
    page.get_by_role("button", name="Explain").click()
    expect(page.get_by_label("Why does it say")).to_have_value("90 days")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("link", name="Open the workbench without it")).to_be_visible(timeout=60_000)
    return id


@pytest.mark.slow
@pytest.mark.parametrize("make", [in_long_message, in_hidden_turn, in_tool_result, in_description])
def test_a_trigger_is_quoted_marked_where_it_stands_and_taken_out_in_the_workbench(gateway, provider, page, make):
    id = explain_selected_words(gateway, page, make())
    expect(page.locator(".trigger blockquote")).to_contain_text("Returns <b>are</b>")

    page.get_by_role("link", name="Show in the request").click()
    expect(page.locator("mark")).to_contain_text("<b>are</b>")
    expect(page.locator("mark")).to_be_in_viewport()
    marked = page.locator("mark").text_content()
    assert marked.startswith("Returns") and marked.endswith("90 days.")
    page.goto(f"{gateway.url}/records/{id}")
    expect(page.locator("mark")).to_have_text(marked)

    page.get_by_role("link", name="Open the workbench without it").click()
    expect(page.get_by_text("1 part changed")).to_be_visible()
    sent = len(provider.requests)
    page.get_by_role("button", name="Replay", exact=True).click()
    expect(page.get_by_label("New answer").locator("ins")).to_have_text("30", timeout=30_000)
    assert len(provider.requests) == sent + 1
    expect(page.get_by_text("1 of 1 passed, against 0 as recorded")).to_be_visible()


@pytest.mark.slow
def test_a_fix_is_held_to_the_explanations_check_though_it_has_two_lines(gateway, provider, page):
    provider.says("It is 90\ndays.")
    id = gateway.call({"model": "m", "messages": [ASKED]}).id
    finding = gateway.call({"record": id, "says": "90 days", "max_calls": 0}, "/api/explain").json["id"]
    page.goto(f"{gateway.url}/experiments/{finding}")
    page.get_by_role("link", name="Open the workbench").click()
    page.get_by_role("button", name="Replay", exact=True).click()
    tally, checks = page.get_by_text("0 of 1 passed"), page.get_by_label("What a good answer does")
    expect(tally).to_be_visible()
    checks.fill("contains:days")
    expect(tally).to_be_hidden()
    page.reload()
    page.get_by_role("button", name="Measure impact").click()
    expect(page.get_by_role("dialog").get_by_label("What a good answer does")).to_have_value("contains:days")
    refused = gateway.call({"checks": ["python:os:abort"]}, f"/api/records/{id}/workbench/plan")
    assert refused.json["error"]["code"] == "check_not_allowed"
    forgive(page, "status of 4")


@pytest.mark.slow
def test_one_image_among_several_is_marked_and_taken_out(gateway, provider, page):
    names = ["front", "90 days", "back"]
    images = [{"type": "image_url", "image_url": {"url": f"http://127.0.0.1/{name}.png"}} for name in names]
    content = [*images, {"type": "text", "text": ASKED["content"]}]
    explain_selected_words(gateway, page, {"messages": [{"role": "user", "content": content}]})
    page.get_by_role("link", name="Show in the request").click()
    expect(page.locator("figure:has(mark)")).to_contain_text("90 days.png")

    page.get_by_role("link", name="Open the workbench without it").click()
    expect(page.get_by_text("What was at fault is taken out.")).to_be_visible()
    page.get_by_role("button", name="Replay", exact=True).click()
    expect(page.get_by_label("New answer").locator("ins")).to_have_text("30", timeout=30_000)
    assert provider.requests[-1].json["messages"][0]["content"] == [content[0], *content[2:]]


@pytest.mark.slow
def test_an_explanation_gives_the_tested_step_and_lists_the_other_calls(gateway, page):
    other = gateway.call({"model": "m", **in_hidden_turn()}).id
    explain_selected_words(gateway, page, in_long_message())
    expect(page.get_by_text(" --edit ").first).to_be_visible()
    expect(page.get_by_text("It answers another question")).to_have_count(0)
    page.get_by_role("link", name="In 1 other call this week").click()
    expect(page.locator(f'tr[data-href="/records/{other}"]')).to_be_visible()


@pytest.mark.slow
def test_the_api_asks_why_an_answer_says_some_words(gateway):
    id = gateway.call({"model": "m", **in_description()}).id
    assert gateway.call({"record": id, "says": "never said"}, "/api/explain").status == 400
    path = f"/api/findings/{gateway.call({'record': id, 'says': '90 days'}, '/api/explain').json['id']}"
    view = eventually(lambda: (view := gateway.get(path).json)["finding"]["status"] != "running" and view)
    assert [each["text"] for each in view["explain"]["result"]["triggers"]] == [STALE]

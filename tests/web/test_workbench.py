import contextlib
import json
import os
import re
import threading

import pytest
from playwright.sync_api import expect

import playhead

from support.browser import forgive
from support.project import eventually, kill_all
from support.replies import chat_reply, chat_stream, question
from support.scenarios import CITES, traffic

PROMPT = "---\nversion: v1\nmodel: m\n---\nsystem:\nBe brief.\n\nuser:\n{{ question }}\n"
EDITED = PROMPT.replace("Be brief.", "Quote the policy.")


@pytest.fixture
def file(project):
    return project.write("prompts/support.md", PROMPT)


def ask(gateway, **more):
    body = playhead.render("support", variables={"question": "Refund?"}).for_chat(**more)
    headers = body.pop("extra_headers")
    return f"/api/records/{gateway.call(body, headers=headers).id}/workbench"


def bench(gateway, body, headers=None):
    return f"/api/records/{gateway.call(body, headers=headers).id}/workbench"


def replay(gateway, path, **draft):
    reply = gateway.call({"max_calls": 10, **draft}, f"{path}/replay")
    assert reply.status == 200, reply.body
    return [json.loads(line) for line in reply.body.splitlines()]


def save(gateway, text, hash, name="support", headers=None):
    return gateway.call({"name": name, "text": text, "hash": hash}, "/api/prompts/save", headers)


def test_a_draft_is_replayed_and_compared_without_touching_the_file(gateway, provider, file):
    path = ask(gateway)
    provider.says("Hello again", tools=[("refund", {"order": 9007199254740993})])
    events = replay(gateway, path, prompt=EDITED, model="other", params={"seed": 7}, n=2)
    sent = provider.requests[-1].json
    assert (sent["messages"][0]["content"], sent["model"], sent["seed"]) == ("Quote the policy.", "other", 7)
    first, _ = [event for event in events if event["type"] == "compared"]
    assert first["text"] == [{"kind": "same", "text": "Hello"}, {"kind": "added", "text": " again"}]
    assert "9007199254740993" in first["new"]["tool_calls"]
    assert gateway.record(first["new"]["id"])["replay_of"] == first["old"]["id"]
    assert file.read_text(encoding="utf-8") == PROMPT


def test_a_tools_arguments_are_compared_as_they_were_sent(gateway, provider):
    reply = chat_reply(None, tools=[("pay", {}), ("note", {})])
    paid, noted = (call["function"] for call in reply["choices"][0]["message"]["tool_calls"])
    paid["arguments"], noted["arguments"] = '{"usd": 1.10, "usd": 2}', '{"cut'
    provider.replies(reply)
    (compared,) = [event for event in replay(gateway, bench(gateway, question())) if event["type"] == "compared"]
    for side in ("old", "new"):
        assert '"usd":1.10,"usd":2' in "".join(compared[side]["tool_calls"].split())
        assert json.loads(compared[side]["tool_calls"])[1] == {"name": "note", "arguments": '{"cut'}


def test_a_plan_sends_nothing_and_archives_nothing(gateway, provider, project, file):
    path = ask(gateway)
    archived = set(project.path.rglob("prompts/*.json"))
    plan = gateway.call({"prompt": EDITED, "n": 3}, f"{path}/plan").json
    assert (plan["replays"], plan["max_calls"], plan["reused_label"]) == (3, 3, "v1")
    assert "line 1" in gateway.call({"prompt": "{% if"}, f"{path}/plan").json["refusals"][0]["reason"]
    assert len(provider.requests) == 1
    assert set(project.path.rglob("prompts/*.json")) == archived


def test_the_cap_is_kept(gateway, provider):
    ended = replay(gateway, bench(gateway, question()), n=5, max_calls=2)[-1]
    assert (ended["calls"], len(provider.requests)) == (2, 3)
    assert "cap" in ended["stopped"]


def test_a_refused_record_is_sent_only_by_force(gateway, provider):
    provider.replies({"error": {"message": "Bad key", "code": "invalid_api_key"}}, 401)
    path = bench(gateway, question())
    assert gateway.call({}, f"{path}/plan").json["refusals"][0]["forcible"]
    assert gateway.call({"max_calls": 1}, f"{path}/replay").status == 400
    assert replay(gateway, path, force=True)[-1]["calls"] == 1


@pytest.mark.parametrize("scope", ["session", "sample"])
def test_other_records_keep_their_own_retrieved_text(gateway, provider, scope):
    labels = {"x-playhead-session": "s", "x-playhead-scenario": "shop"}
    for system in ["Unrelated.", "Be brief.\nFact B\nFact C\nBye.", "Be brief.\n{{ Fact A }}\nBye."]:
        path = bench(gateway, question(system=system), labels)
    draft = {"prompt": "Be kind.\n{{ Fact A }}\nCite.\nBye.", "scope": scope, "n": 10}
    plan = gateway.call(draft, f"{path}/plan").json
    assert (plan["replays"], plan["refusals"][0]["records"]) == (2, 1)
    assert plan["edits"][0] == ["Be brief.", "Be kind."]
    replay(gateway, path, **draft)
    sent = {request.json["messages"][0]["content"] for request in provider.requests[3:]}
    assert sent == {draft["prompt"], "Be kind.\nFact B\nFact C\nCite.\nBye."}


def test_words_arrive_early_and_leaving_ends_the_call(gateway, provider, project):
    provider.streams(chat_stream("Old"))
    path, left = bench(gateway, question(stream=True), {"accept-encoding": "gzip"}), threading.Event()

    def stall(request):
        def chunks():
            yield from chat_stream("Early", " late")[:2]
            if request.caller_left():
                left.set()

        request.stream(chunks(), end=False)

    provider.answer = stall
    with contextlib.closing(gateway.connect()) as connection:
        connection.request(
            "POST",
            f"{path}/replay",
            '{"max_calls": 1}',
            {"content-type": "application/json", "x-playhead-token": gateway.token},
        )
        with connection.getresponse() as reply:
            assert next(event for event in map(json.loads, reply) if event["type"] == "words")["text"][:5] == "Early"
    assert left.wait(8)
    assert eventually(lambda: project.ls("is:replay"))[0]["outcome"] == "cancelled"


def test_saving_keeps_the_line_ends_and_the_byte_order_mark(gateway, file):
    file.write_text(PROMPT, encoding="utf-8-sig", newline="\r\n")
    loaded = gateway.get(ask(gateway)).json["file"]
    assert loaded["text"] == PROMPT
    assert save(gateway, EDITED, loaded["hash"]).status == 200
    assert file.read_bytes() == EDITED.replace("\n", "\r\n").encode("utf-8-sig")
    assert list(file.parent.iterdir()) == [file]


def test_one_odd_line_end_changes_no_other_line(gateway, file):
    mixed = PROMPT.replace("user:\n", "user:\r\n").encode()
    file.write_bytes(mixed)
    save(gateway, EDITED, gateway.get(ask(gateway)).json["file"]["hash"])
    assert file.read_bytes() == mixed.replace(b"Be brief.", b"Quote the policy.")


@pytest.mark.parametrize(
    ("front", "params", "wanted"),
    [
        ("", {"seed": 1}, "---\nmodel: big\nseed: 1\n---\n"),
        ("---\n# Why\nModel: m  # cheap\n---\n", {"stop": "no"}, '---\n# Why\nmodel: big  # cheap\nstop: "no"\n---\n'),
        ("---\nstop:\n  - a\n  - b\n\nseed: 1\n---\n", {"stop": None}, "---\n\nseed: 1\nmodel: big\n---\n"),
        ("---\nx:\n  a: 1\n  b: 2\n---\n", {"x.a": None}, '---\nx: {"b": 2}\nmodel: big\n---\n'),
        ("---\nmax_tokens: 5\n---\n", {"max_completion_tokens": 9}, "---\nmax_tokens: 9\nmodel: big\n---\n"),
    ],
)
def test_the_model_and_parameters_are_written_into_the_front_matter(gateway, file, front, params, wanted):
    draft = {"text": f"{front}Be brief.\n", "model": "openai/big", "params": params}
    proposal = gateway.call(draft, f"{ask(gateway)}/prompt").json
    assert (proposal["text"], proposal["warnings"]) == (f"{wanted}Be brief.\n", [])


def test_saving_warns_of_whatever_the_application_would_not_send(gateway, file):
    draft = {"text": PROMPT.replace("question", "qestion"), "model": "anthropic/c", "params": {"temperature": 0}}
    unrendered, overridden, elsewhere = gateway.call(draft, f"{ask(gateway, temperature=1)}/prompt").json["warnings"]
    assert "no value for 'qestion'" in unrendered
    assert "sets temperature itself" in overridden
    assert "another provider" in elsewhere


def test_a_long_session_is_replayed_around_the_open_record_and_says_what_it_left_out(gateway, project):
    paths = [bench(gateway, question(f"Turn {number}"), {"x-playhead-session": "s"}) for number in range(6)]
    key = os.environ["TEST_KEY"]
    reply = gateway.call({"max_calls": 9, "scope": "session", "n": 3, "prompt": key}, f"{paths[4]}/replay?keep=true")
    started, *events = map(json.loads, reply.body.splitlines())
    assert [event["question"] for event in events if event["type"] == "queued"] == ["Turn 3", "Turn 4", "Turn 5"]
    assert started["run"]["about"]["left_out"] == 3
    (log,) = project.path.rglob("runs/*.jsonl")
    assert key not in log.read_text(encoding="utf-8")


def test_a_broken_text_a_changed_file_and_another_site_are_refused(gateway, provider, file):
    path, elsewhere = ask(gateway), {"origin": "https://elsewhere.example"}
    loaded = gateway.get(path).json["file"]["hash"]
    assert save(gateway, "{% if", loaded).status == 400
    assert save(gateway, EDITED, loaded, headers=elsewhere).status == 403
    assert save(gateway, EDITED, loaded, headers={"content-type": "text/plain"}).status == 415
    assert gateway.call({"max_calls": 1}, f"{path}/replay", elsewhere).status == 403
    assert (file.read_text(encoding="utf-8"), len(provider.requests)) == (PROMPT, 1)
    file.write_text("A colleague's.", encoding="utf-8")
    assert [save(gateway, EDITED, hash).status for hash in (loaded, None)] == [409, 409]
    assert file.read_text(encoding="utf-8") == "A colleague's."


def test_nothing_is_written_outside_the_prompts_folder(gateway, project, file):
    outside = project.path / "outside"
    outside.mkdir()
    (file.parent / "link").symlink_to(outside)
    for name in ["../outside/new", str(outside / "new"), "link/new", "..\\outside\\new"]:
        assert save(gateway, EDITED, None, name).status == 400
    assert list(outside.iterdir()) == []


@pytest.mark.slow
def test_from_a_point_on_the_chart_to_a_saved_prompt(gateway, provider, file, page):
    provider.replies(chat_reply("Refunds take ten days."))
    file.write_bytes(PROMPT.replace("user:\n", "user:\r\n").encode())
    ask(gateway)
    provider.replies(chat_reply("Refunds take five days."))
    page.goto(gateway.url)
    page.get_by_label("Calls over time").click()
    # The overview has rows too, and stays in view until the list has loaded.
    page.get_by_role("row", name="Refunds take ten days.").click()
    page.get_by_role("link", name="Replay", exact=True).click()
    page.wait_for_url("**/workbench*")

    editor = page.get_by_label("Prompt", exact=True)
    editor.fill(EDITED)
    expect(page.get_by_text("also has the version v1")).to_be_visible()
    page.get_by_label("temperature").fill("0.5")
    page.once("dialog", lambda leaving: leaving.accept())
    page.reload()
    expect(editor).to_have_value(EDITED)
    expect(page.get_by_text("1 replay · 1 call")).to_be_visible()
    editor.press("Control+Enter")
    expect(page.get_by_label("New answer").locator("ins")).to_have_text("five", timeout=30_000)
    expect(page.get_by_label("Recorded answer").locator("del")).to_have_text("ten")
    assert provider.requests[-1].json["temperature"] == 0.5
    assert file.read_text(encoding="utf-8") == PROMPT

    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved prompts/support.md")).to_be_visible()
    assert file.read_text(encoding="utf-8") == EDITED.replace("model: m\n", "model: m\ntemperature: 0.5\n")
    assert file.read_bytes().count(b"\r") == 1
    expect(page.get_by_label("New answer").locator("ins")).to_be_visible()

    editor.fill(EDITED.replace("question", "qestion"))
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("no value for 'qestion'")
    page.get_by_role("button", name="Cancel").click()

    theirs = EDITED.replace("Quote", "Summarise")
    file.write_text(theirs, encoding="utf-8")
    editor.fill(EDITED + "Thanks.\n")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("dialog").locator("del")).to_have_text("Summarise")
    page.get_by_role("button", name="Cancel").click()
    expect(editor).to_have_value(EDITED + "Thanks.\n")
    assert file.read_text(encoding="utf-8") == theirs


def open_bench(gateway, page):
    address = gateway.url + ask(gateway).removeprefix("/api")
    page.on("dialog", lambda leaving: leaving.accept())
    page.goto(address)
    return address, page.get_by_label("Prompt", exact=True)


@pytest.mark.slow
def test_a_result_is_shown_only_beside_its_edit_and_neither_is_lost(gateway, provider, file, page):
    held = []
    page.route("**/plan", lambda route: held.append(route))
    address, editor = open_bench(gateway, page)
    editor.fill(EDITED)
    page.get_by_label("times").fill("2")
    page.get_by_role("button", name="Replay", exact=True).dblclick()
    page.unroute("**/plan")
    tally = page.get_by_text("2 of 2 ")
    expect(tally).to_be_visible()

    editor.fill(EDITED + "Untested.")
    expect(tally).to_be_hidden()
    page.get_by_role("button", name="Revert", exact=True).click()
    expect(editor).to_have_value(PROMPT)
    page.get_by_role("button", name="Undo").click()
    page.get_by_role("link", name="Experiments").click()
    page.wait_for_url("**/experiments")
    page.go_back()
    expect(editor).to_have_value(EDITED + "Untested.")

    other = page.context.new_page()
    other.goto(address)
    expect(other.get_by_label("Prompt", exact=True)).to_have_value(EDITED + "Untested.")
    other.get_by_role("button", name="Restore that edit").click()
    expect(other.get_by_label("Prompt", exact=True)).to_have_value(EDITED)
    expect(other.get_by_text("2 of 2 ")).to_be_visible()
    assert len(provider.requests) == 3

    other.get_by_role("button", name="Sign out").click()
    for tab in (other, page):
        expect(tab.get_by_text("Sign in to Playhead")).to_be_visible()
        assert tab.evaluate("sessionStorage.length") == 0


@pytest.mark.slow
def test_a_run_outlives_a_reload_and_an_edit_goes_with_its_record(gateway, provider, project, file, page):
    _, editor = open_bench(gateway, page)
    provider.answer = lambda request: request.caller_left()
    editor.fill(EDITED)
    editor.press("Control+Enter")
    stop = page.get_by_role("button", name="Stop", exact=True)
    expect(stop).to_be_visible()
    page.reload()
    stop.click()
    expect(page.get_by_text("1 replay did not finish")).to_be_visible()

    page.get_by_role("link", name="Experiments").click()
    assert page.evaluate("sessionStorage.length") == 1
    project.cli("forget", "scenario:support", "--yes")
    eventually(lambda: page.evaluate("sessionStorage.length") == 0)
    assert list(project.path.rglob("runs/*.jsonl")) == []


@pytest.mark.slow
def test_a_result_does_not_hold_for_a_stopped_run_or_other_evaluators(gateway, provider, project, file, page):
    _, editor = open_bench(gateway, page)
    provider.answer = lambda request: request.caller_left(60)
    editor.fill(EDITED)
    go = page.get_by_role("button", name="Replay", exact=True)
    box = go.bounding_box()
    go.click()
    page.get_by_role("link", name="Replaying").wait_for()
    # The notice has moved the page, and a slow second click lands on whatever is there now.
    under = page.evaluate("box => document.elementFromPoint(box.x + box.width - 20, box.y + 10).textContent", box)
    assert under != "Stop"
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.get_by_text("1 replay did not finish")).to_be_visible()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#toasts")).to_contain_text("It has not been replayed as it stands.")

    provider.says("Yes.")
    go.click()
    tally = page.get_by_text("1 of 1 well formed")
    expect(tally).to_be_visible()
    project.configure(CITES)
    changed = page.get_by_text("The evaluators or routes have changed")
    eventually(lambda: page.evaluate("dispatchEvent(new Event('focus'))") and changed.is_visible())
    expect(tally).to_be_hidden()
    page.reload()
    expect(changed).to_be_visible()
    go.click()
    expect(page.get_by_text("0 of 1 passed")).to_be_visible()


@pytest.mark.slow
def test_a_session_holds_the_open_record_and_a_result_goes_with_any_of_its_records(gateway, project, page):
    ids = [gateway.call(question(f"Turn {n}"), headers={"x-playhead-session": "s"}).id for n in range(6)]
    page.goto(f"{gateway.url}/records/{ids[5]}/workbench")
    page.get_by_role("button", name="Its session").click()
    page.get_by_label("calls at most").fill("3")
    expect(page.get_by_text("The session has 6 calls")).to_be_visible()
    page.get_by_role("button", name="Replay", exact=True).click()
    expect(page.get_by_role("status").filter(has_text="3 of 3 ")).to_contain_text("3 records left out.")
    expect(page.locator(".workbench-list .grow")).to_have_text(["Turn 3", "Turn 4", "Turn 5"])
    expect(page.get_by_label("Run", exact=True)).to_contain_text("as recorded, on its session")

    project.cli("forget", f"id:{ids[3]}", "--yes")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("main")).not_to_contain_text("Turn 3")


@pytest.mark.slow
def test_an_edit_and_its_results_outlast_a_dead_server_and_a_revoked_token(project, provider, file, page):
    first, second = (project.cli("tokens", "create", name, "--role", "admin").stdout.split()[0] for name in "ab")
    page.on("dialog", lambda leaving: leaving.accept())
    editor, answer = page.get_by_label("Prompt", exact=True), page.get_by_label("New answer")
    with project.serve() as server:
        body = playhead.render("support", variables={"question": "Refund?"}).for_chat()
        id = server.call(body, headers=body.pop("extra_headers") | {"x-playhead-token": first}).id
        texts = ["Paid for."]
        provider.answer = lambda request: request.reply(chat_reply(texts.pop())) if texts else request.caller_left(60)
        page.visit(f"{server.url}/records/{id}/workbench?n=2&token={first}")
        editor.fill(EDITED)
        editor.press("Control+Enter")
        page.locator(".workbench-list button", has_text=re.compile("→not measured")).click()
        expect(answer).to_contain_text("Paid for.")
        kill_all(server.process)
    expect(page.locator("#server-notice")).to_contain_text("not answering")
    with page.expect_request("**/api/runs/*"):
        pass
    expect(answer).to_contain_text("Paid for.")

    with project.serve(port=int(server.url.rpartition(":")[2])):
        expect(page.get_by_text("because Playhead stopped. 1 replay did not finish.")).to_be_visible()
        editor.fill(EDITED + "More.")
        project.cli("tokens", "revoke", "a")
        page.reload()
        page.get_by_label("Token").fill(second)
        page.keyboard.press("Enter")
        expect(editor).to_have_value(EDITED + "More.")
        page.get_by_role("button", name="Restore that edit").click()
        expect(page.get_by_text("1 of 1 well formed")).to_be_visible()
        page.visit("about:blank")
    forgive(page, "net::", "401")


@pytest.mark.slow
def test_a_tab_that_was_away_at_the_sign_out_has_no_edit_for_the_next_person(gateway, provider, file, page):
    address, editor = open_bench(gateway, page)
    editor.fill(EDITED)
    page.visit("about:blank")
    other = page.context.new_page()
    other.goto(f"{gateway.url}/experiments")
    other.get_by_role("button", name="Sign out").click()
    other.get_by_label("Token").fill(gateway.token)
    other.keyboard.press("Enter")
    other.get_by_role("heading", name="Experiments", exact=True).wait_for()
    page.visit(address)
    expect(editor).to_have_value(PROMPT)
    assert page.evaluate("sessionStorage.length") == 0


@pytest.mark.slow
def test_an_impact_run_cannot_be_started_unseen_and_the_edit_waits_for_the_way_back(project, provider, gateway, page):
    record, *_ = traffic(project, "billing", 4)
    provider.answer = lambda request: request.caller_left(60)
    page.goto(f"{gateway.url}/records/{record}/workbench")
    editor, held = page.get_by_label("Prompt", exact=True), []
    editor.fill("Be kind.")
    page.route("**/api/impact", lambda route: held.append(route))
    page.get_by_role("button", name="Measure impact").click()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_visible()
    held[0].continue_()
    page.get_by_role("heading", name="Experimenting").wait_for()
    page.go_back()
    expect(editor).to_have_value("Be kind.")
    page.get_by_role("button", name="Stop measuring impact").click()
    expect(page.locator("#running")).to_be_hidden()
    assert [each.status for each in playhead.findings()] == ["interrupted"]


STALE = "Goods may be sent back for 90 days."
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def shop(documents, result='{"id": 1, "days": 90, "note": "old"}', asked="How long?"):
    call = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    return {
        "model": "m",
        "tools": [{"type": "function", "function": {"name": "lookup", "description": "Finds orders. Never fails."}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Hi there"}, IMAGE]},
            {"role": "assistant", "content": "Hello you"},
            {"role": "user", "content": f"{documents}\r\n{asked}"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": result},
        ],
    }


def parts_of(gateway, path):
    """Each part's number and text, by where it stands."""
    parts = gateway.get(f"{path}/request").json["parts"]
    return {part["where"]: (number, part["text"]) for number, part in reversed(list(enumerate(parts)))}


def rewritten(parts, where, old, new):
    number, text = parts[where]
    return {number: text.replace("\r\n", "\n").replace(old, new, 1)}


def test_any_part_of_a_request_is_edited_or_removed_and_the_rest_is_sent_as_it_was(gateway, provider):
    path = bench(gateway, shop(f"{STALE} We ship. {STALE}"))
    parts = parts_of(gateway, path)
    texts = rewritten(parts, "user message 2", "90", "30") | rewritten(parts, "the tool lookup", " Never fails.", "")
    texts |= rewritten(parts, "the result of lookup, call 1", ', "note": "old"', "")
    replay(gateway, path, texts=texts, removed=[parts["turn 1"][0]])
    wanted = shop(f"{STALE.replace('90', '30')} We ship. {STALE}", '{"id": 1, "days": 90}')
    wanted["tools"][0]["function"]["description"] = "Finds orders."
    del wanted["messages"][1:3]
    assert provider.requests[-1].json == wanted

    replay(gateway, path, texts=texts, removed=[parts["turn 1"][0]], prompt="Be kind.")
    wanted["messages"][0]["content"] = "Be kind."
    assert provider.requests[-1].json == wanted
    assert "no part 99" in gateway.call({"removed": [99]}, f"{path}/plan").json["refusals"][0]["reason"]


def test_other_records_take_the_edits_whose_text_they_hold(gateway, provider):
    labels = {"x-playhead-scenario": "shop"}
    bench(gateway, shop("Nothing here.", '{"days": 900, "id": 2}'), labels)
    bench(gateway, shop(f"We gift wrap. {STALE}", '{"id": 3, "days": 90, "x": 1}', "Why?"), labels)
    path = bench(gateway, shop(f"We ship. {STALE} We care."), labels)
    parts = parts_of(gateway, path)
    texts = rewritten(parts, "user message 2", f"{STALE} ", "")
    texts |= rewritten(parts, "the result of lookup, call 1", "90", "30")
    draft = {"texts": texts, "scope": "sample", "n": 10}
    plan = gateway.call(draft, f"{path}/plan").json
    assert (plan["replays"], plan["refusals"][0]["records"], plan["beyond_edits"]) == (2, 1, [])
    replay(gateway, path, **draft)
    sent = {tuple(request.json["messages"][at]["content"] for at in (3, 5)) for request in provider.requests[3:]}
    assert sent == {
        ("We ship. We care.\r\nHow long?", '{"id": 1, "days": 30, "note": "old"}'),
        ("We gift wrap. \r\nWhy?", '{"id": 3, "days": 30, "x": 1}'),
    }

    image = parts["part 2 (image) of user message 1"][0]
    assert replay(gateway, path, removed=[image], scope="sample", n=10)[-1]["calls"] == 3
    assert not any("image_url" in str(request.json) for request in provider.requests[-3:])


def test_an_edited_variable_survives_an_edited_template(gateway, provider, file):
    path = ask(gateway)
    replay(gateway, path, prompt=EDITED, texts=rewritten(parts_of(gateway, path), "user message 1", "Refund", "Swap"))
    assert [each["content"] for each in provider.requests[-1].json["messages"]] == ["Quote the policy.", "Swap?"]


@pytest.mark.slow
def test_a_sentence_in_a_long_request_is_found_removed_and_replayed(gateway, provider, page):
    notes = [f"Note {number} is about <b>shipping</b> and is harmless." for number in range(2200)]
    path = bench(gateway, shop(" ".join([*notes[:1500], STALE, *notes[1500:]])))
    page.goto(gateway.url + path.removeprefix("/api"))
    page.get_by_role("button", name="Remove turn 1").click()
    page.get_by_label("Find in the request").fill(f"{STALE} ")
    page.locator("summary", has_text="user message 2").click()
    expect(page.get_by_label("Text of user message 2")).to_be_focused()
    page.keyboard.press("Delete")
    page.reload()
    expect(page.get_by_text("2 parts changed")).to_be_visible()
    page.get_by_role("button", name="Measure impact").click()
    expect(page.get_by_text("cannot make your change to turn 1")).to_be_visible()
    page.get_by_role("button", name="Replay", exact=True).click()
    expect(page.get_by_text("1 call", exact=False).last).to_be_visible()
    eventually(lambda: len(provider.requests) == 2)
    assert provider.requests[-1].json["messages"][1]["content"] == " ".join(notes) + "\r\nHow long?"


@pytest.mark.slow
def test_an_older_record_keeps_its_prompt_until_the_person_changes_it(gateway, provider, file, page):
    path = ask(gateway)
    file.write_text(EDITED.replace("v1", "v2"), encoding="utf-8")
    page.goto(gateway.url + path.removeprefix("/api"))
    expect(page.get_by_label("Prompt", exact=True)).to_have_value(PROMPT)
    page.get_by_label("Model or route").fill("other")

    def estimated():
        with page.expect_request("**/impact/estimate") as asked:
            page.get_by_role("button", name="Measure impact").click()
        page.get_by_role("button", name="Cancel").click()
        return asked.value.post_data_json

    change = estimated()
    assert (change["model"], change["edits"], "prompt_text" in change) == ("other", [], False)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was saved")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Start from today's file").click()
    assert "Quote the policy." in estimated()["prompt_text"]

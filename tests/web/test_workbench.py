import contextlib
import json
import threading

import pytest
from playwright.sync_api import expect

import playhead

from support.project import eventually
from support.replies import chat_reply, chat_stream, question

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


def test_from_a_point_on_the_chart_to_a_saved_prompt(gateway, provider, file, page):
    provider.replies(chat_reply("Refunds take ten days."))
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
    assert file.read_text(encoding="utf-8") == EDITED

    theirs = EDITED.replace("Quote", "Summarise")
    file.write_text(theirs, encoding="utf-8")
    editor.fill(EDITED + "Thanks.\n")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("dialog").locator("del")).to_have_text("Summarise")
    page.get_by_role("button", name="Cancel").click()
    expect(editor).to_have_value(EDITED + "Thanks.\n")
    assert file.read_text(encoding="utf-8") == theirs

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.project import CHAT, KEY, eventually
from support.replies import question
from support.shared import needs

TRICKY = 'it\'s $(touch pwned) `touch pwned` \\ "é" $HOME !! {a,b}'


def act(gateway, action, **body):
    return gateway.call(body, f"/api/records/last/{action}")


def run(curl):
    needs(shutil.which("sh") and shutil.which("curl"), "sh and curl on PATH")
    subprocess.run(["sh", "-c", curl["command"]], check=True, capture_output=True, timeout=30)


def test_tags_are_added_and_removed(gateway):
    gateway.call(question())
    assert act(gateway, "tags", add=["a", "b"]).json["tags"] == ["a", "b"]
    assert act(gateway, "tags", remove=["a"]).json["tags"] == gateway.record()["tags"] == ["b"]


def test_promoting_writes_a_fixture_and_warns_of_personal_data(gateway, project):
    gateway.call(question("Write to ada.lovelace@gmail.com"))
    done = act(gateway, "promote", folder="refunds", checks=["contains:Hello"]).json
    (file,) = (project.path / "tests/fixtures/refunds").iterdir()
    assert done["files"] == [str(file)]
    assert "contains:Hello" in file.read_text(encoding="utf-8")
    assert "private data" in done["warnings"][0]


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_nothing_is_written_outside_the_configured_folders(gateway, project):
    gateway.call(question())
    outside = project.path / "outside"
    for folder in (outside, project.path / "tests/fixtures", project.path / "cases"):
        folder.mkdir(parents=True)
        if folder != outside:
            (folder / "link").symlink_to(outside)
    for name in ("../outside", "../../outside", str(outside), "link", "link/deeper"):
        assert act(gateway, "promote", folder=name).status == act(gateway, "case", name=name).status == 400
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("check", ["python:own.py:check", " NOT: not:Python :own:check", "json-schema:own.json"])
def test_a_check_that_reads_a_file_is_refused(gateway, provider, check):
    gateway.call(question())
    for action, body in [("promote", {}), ("case", {"name": "a"}), ("replay", {})]:
        assert "reads a file" in act(gateway, action, checks=[check], **body).json["error"]["message"]
    assert len(provider.requests) == 1


def test_share_replay_and_stats_give_what_their_commands_give(gateway, project):
    gateway.call(question())
    assert act(gateway, "share").json == project.json("share", "last")
    assert act(gateway, "replay", key="k").json["replays"] == project.json("replay", "last", "--key", "k")["replays"]
    assert [(each["key"], each["calls"]) for each in gateway.get("/api/stats").json["groups"]] == [("m", 1)]


@pytest.mark.parametrize("text", [TRICKY, "x" * 40_000, "a\x7f\u202eb"], ids=["quotes", "large", "controls"])
def test_curl_sends_the_same_request_with_the_key_from_a_variable(gateway, provider, text):
    body = json.dumps(question(text), ensure_ascii=False, indent=1).encode()
    gateway.call(body, f"{CHAT}?a='$(id)'&b=[1-2]", {"x-note": "'; touch pwned; '$HOME", "x-empty": ""})
    curl = gateway.get("/api/records/last/curl").json
    assert KEY not in curl["command"]
    assert (curl["body_file"] is None) == (text == TRICKY)
    if curl["body_file"]:
        Path(curl["body_file"]).write_bytes(gateway.get("/api/records/last/request").body)
    run(curl)
    first, again = provider.requests
    assert (again.path, again.body) == (first.path, body)
    for name in ("authorization", "content-type", "x-note", "x-empty"):
        assert again.headers[name] == first.headers[name] is not None
    assert not Path("pwned").exists()


def test_curl_puts_a_key_back_in_the_query(gateway, provider):
    path = "/v1beta/models/m:generateContent?alt=json&key="
    gateway.call({"contents": [{"parts": [{"text": "Hi"}]}]}, f"{path}callers-own-key-77ab")
    run(gateway.get("/api/records/last/curl").json)
    assert provider.requests[-1].path == path + KEY


@pytest.mark.slow
def test_the_buttons_tag_promote_open_a_case_and_copy(gateway, project, page):
    page.goto(f"{gateway.url}/records/{gateway.call(question()).id}")
    buttons, box = page.get_by_role("group", name="Record actions"), page.get_by_role("dialog")

    def press(name):
        buttons.get_by_role("button", name=name).click()

    press("Tag")
    page.keyboard.type("golden, refund\n")
    expect(box).to_have_count(0)
    assert gateway.record()["tags"] == ["golden", "refund"]
    for name, typed, shown in [("Promote", "kept\n", "Fixture written"), ("Open a case", "rude\n", "Opened rude")]:
        press(name)
        page.keyboard.type(typed)
        page.get_by_role("dialog", name=shown).get_by_role("button", name="Close").click()
    assert project.json("case", "show", "rude")["status"] == "open"
    press("curl")
    page.get_by_text("Command copied.").wait_for()
    assert "$TEST_KEY" in page.evaluate("navigator.clipboard.readText()")


@pytest.mark.slow
def test_the_reference_lists_every_route_and_tries_one(gateway, page):
    record_id = gateway.call(question()).id
    page.goto(f"{gateway.url}/reference#get_record")
    route = page.locator("#get_record")
    route.get_by_role("button", name="Send").click()
    expect(route).to_contain_text(record_id)
    route.get_by_text("200 application/json").click()
    expect(route.locator("summary", has_text="Usage")).to_be_visible()
    paths = gateway.get("/api/openapi.json").json["paths"]
    expect(page.locator(".operation")).to_have_count(sum(map(len, paths.values())))
    page.get_by_label("Filter routes").fill("post records promote")
    expect(page.locator(".operation")).to_have_count(1)
    assert page.url.endswith("?q=post+records+promote")


@pytest.mark.slow
def test_every_dialog_keeps_what_was_typed_until_it_is_sent_cancelled_or_erased(gateway, project, page):
    id = gateway.call(question(), headers={"x-playhead-session": "a,b: c"}).id
    box = page.get_by_role("dialog")

    def field(path, name, label):
        page.goto(f"{gateway.url}{path}")
        page.get_by_role("button", name=name).first.click()
        return box.get_by_label(label)

    record = f"/records/{id}"
    tags, comment = (record, "Tag", "Tags, with"), (record, "Comment", "Comment")
    dialogs = [
        (record, "Promote", "Checks"),
        (record, "Explain", "Why does it say"),
        (record, "Open a case", "What happened"),
        ("/sessions/a%2Cb%3A%20c", "Explain", "Why does it say"),
        ("/experiments", "Measure impact", "What a good answer does"),
        tags,
    ]
    for number, each in enumerate(dialogs):
        field(*each).fill(f"contains:{number}")
    field(*comment).fill("Old.")
    box.get_by_role("button", name="Save").click()
    expect(box).to_have_count(0)
    expect(field(*comment)).to_have_value("Old.")
    box.get_by_role("textbox").fill("New.")
    for number, each in enumerate(dialogs):
        expect(field(*each)).to_have_value(f"contains:{number}")
    box.get_by_role("button", name="Cancel").click()
    expect(field(*tags)).to_have_value("")
    expect(field(*comment)).to_have_value("New.")
    box.get_by_role("button", name="Save").click()
    expect(box).to_have_count(0)
    assert "New." not in page.evaluate("JSON.stringify(sessionStorage)")

    project.cli("forget", f"id:{id}", "--yes")
    page.goto(f"{gateway.url}/experiments")
    eventually(lambda: page.evaluate("JSON.stringify(sessionStorage)").count("contains:") == 1)

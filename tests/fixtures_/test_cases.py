import itertools
import json
import shutil

import pytest

from support.replies import chat_reply, question
from support.scenarios import BAD, GOOD, answers, traffic

CHECK = ("--check", "contains:policy")


@pytest.fixture
def ids(project):
    traffic(project, "refund", 2, response=BAD)
    return [record["id"] for record in reversed(project.ls())]


@pytest.fixture
def note(project, ids):
    project.cli("case", "open", "refund", ids[0], *CHECK, "--story", "It forgot the policy.")
    return project.path / "cases" / "refund" / "README.md"


def status(project):
    return project.json("case", "show", "refund")["status"]


def test_a_case_closes_once_it_is_fixed_and_is_guarded_from_then_on(project, provider, ids, note):
    provider.says(BAD)
    before = note.read_bytes()
    assert "stays open" in project.cli("case", "close", "refund", expect=1).stdout
    assert "No fixture passed" in project.cli("test", "cases", expect=1).stdout

    provider.says(GOOD)
    assert project.json("case", "verify", "refund")["ok"]
    assert note.read_bytes() == before
    project.cli("case", "close", "refund")
    assert project.json("case", "ls")["status"] == "closed"
    assert "20 of 20 passed" in note.read_text(encoding="utf-8")

    provider.says(BAD)
    project.cli("test", "cases", expect=1)
    project.cli("case", "reopen", "refund")
    project.cli("promote", ids[1], "--to", "fixtures", "--check", "not:contains:zebra")
    project.cli("test", "fixtures", "cases")


def test_a_case_holds_no_pasted_secret_and_no_label(project):
    secret = "sk-proj-" + "Ab3dE6gH9jK2mN5p" * 3
    with project.gateway() as gateway:
        reply = gateway.call(question(f"Is {secret} good?"), headers={"x-playhead-session": "zebra"})
    project.cli("case", "open", "key", reply.id, *CHECK)
    saved = "".join(path.read_text("utf-8") for path in (project.path / "cases").rglob("*.*"))
    assert [text in saved for text in ("good?", "Ab3dE6", "zebra")] == [True, False, False]


def test_a_fix_that_works_half_the_time_does_not_close_it_even_after_a_lucky_start(project, provider, note):
    texts = itertools.chain([GOOD] * 10, itertools.cycle([BAD, GOOD]))
    provider.answer = lambda request: request.reply(chat_reply(next(texts)))
    project.cli("case", "close", "refund", expect=1)
    assert status(project) == "open"


def test_an_added_record_takes_the_checks_and_must_be_fixed_too(project, provider, ids, note):
    (added,) = project.json("case", "open", "Refund", ids[1])["files"]
    answers(provider, lambda body, n: BAD if f"refund {n}?" in (project.path / added).read_text("utf-8") else GOOD)
    assert project.json("case", "close", "refund", expect=1)["unmet"] == [added]


def test_a_case_with_nothing_that_defines_good_is_refused_until_it_has_a_check(project, provider, ids):
    assert "Nothing says what a good answer is" in project.cli("case", "open", "refund", ids[0]).stderr
    assert "--check" in project.cli("case", "close", "refund", expect=2).stderr
    assert provider.requests == []
    project.cli("case", "open", "refund", *CHECK)
    assert "expects   contains:policy" in project.cli("case", "show", "refund").stdout


def test_a_case_is_never_shown_fixed_by_checks_that_cannot_see_the_fault(project, provider, ids):
    provider.says(BAD)
    project.cli("case", "open", "refund", ids[0])
    project.cli("case", "verify", "refund", expect=1)
    project.cli("case", "open", "refund", "--check", "contains:yes")
    assert "pass its checks already" in project.cli("case", "close", "refund", expect=2).stderr
    assert status(project) == "open"


@pytest.mark.slow
def test_a_filter_chooses_the_records_and_a_named_finding_is_quoted(project, provider, ids):
    provider.says(BAD)
    finding = project.json("explain", ids[0], *CHECK)["id"]
    traffic(project, "billing", 3, response=BAD)
    for wrong in ("--where", "scenario:none"), ("last", "--finding", "zz"):
        project.cli("case", "open", "billing", *wrong, expect=2)
    assert not (project.path / "cases").exists()
    opened = project.json("case", "open", "billing", "--where", "scenario:billing", "--finding", finding[:8], *CHECK)
    assert len(opened["files"]) == 3
    assert f"playhead explain {ids[0][:8]}" in project.json("case", "show", "billing")["note"]


def test_an_id_alone_names_the_case_and_a_check_that_misses_the_fault_is_pointed_out(project, ids):
    done = project.cli("case", "open", ids[0], "--check", "contains:yes", "--json")
    assert json.loads(done.stdout)["case"]["name"] == f"refund-{ids[0][:8]}"
    assert "already passes" in done.stderr


@pytest.mark.slow_after_first
@pytest.mark.parametrize("name", ["../out", "a/b", "a\\b", "NUL", "c:", "end.", "x" * 61])
def test_a_name_that_is_unsafe_somewhere_is_refused(project, ids, name):
    assert "cannot name a folder" in project.cli("case", "open", name, ids[0], expect=2).stderr
    assert not (project.path / "cases").exists()


def test_a_readme_that_is_no_note_is_never_overwritten(project, ids):
    readme = project.write("cases/refund/README.md", "Mine.")
    project.cli("case", "open", "refund", ids[0], expect=2)
    assert readme.read_text(encoding="utf-8") == "Mine."


def test_a_note_edited_by_hand_keeps_every_byte_but_playheads_fields(project, note):
    edited = (
        b"\xef\xbb\xbf---\r\nplayhead_case: 1\r\nowner: Ana\r\nstatus: %s # see chat\r\n---\r\n"
        b"Caf\xe9\r\n---\r\nstatus: closed\r\n"
    )
    note.write_bytes(edited % b"'CLOSED'")
    assert status(project) == "closed"
    project.cli("case", "reopen", "refund")
    assert note.read_bytes().startswith(edited % b"open" + b"\r\n## Reopened")


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("status: open", "status: fixed", "status: closed"),
        ("status: open", "status: open\nstatus: closed", "twice"),
        ("threshold: 0.8", "threshold: 80", "such as 0.8"),
        ("playhead_case: 1", "playhead_case: 2", "Upgrade"),
    ],
)
def test_a_mistake_in_the_front_matter_is_explained(project, note, old, new, message):
    note.write_text(note.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    assert message in project.cli("case", "show", "refund", expect=2).stderr


@pytest.mark.slow
def test_a_newcomer_reads_the_finding_and_replays_the_case_with_no_store(project, provider):
    line = "# Never cite <b>it</b> ```"
    traffic(project, "refund", 6, system="Be polite.")
    traffic(project, "refund", 1, system=f"Be polite.\n{line}", response=BAD)
    record = project.ls()[0]["id"]
    answers(provider, lambda body, n: BAD if line in body["messages"][0]["content"] else GOOD)
    project.cli("explain", record, *CHECK)
    project.cli("case", "open", "refund", record, *CHECK)
    shutil.rmtree(project.path / ".playhead")

    quoting = [each for each in project.json("case", "show", "refund")["note"].split("\n") if line in each]
    assert quoting
    assert all(each.startswith("    ") for each in quoting)
    assert "asked     refund 0?" in project.cli("case", "show", "cases/refund/").stdout
    provider.says(GOOD)
    project.cli("case", "verify", "refund")

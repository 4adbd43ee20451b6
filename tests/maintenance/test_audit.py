import json
from hashlib import sha256

import pytest

import playhead

from support.replies import question
from support.spooling import exchange, spool

HOSTILE = "</pre><script>alert(1)</script>\u202e"


@pytest.fixture
def called(project, provider):
    project.configure('[[evaluators]]\ntype = "contains"\nname = "polite"\nterms = ["please"]\n')
    provider.says(f"Yes please {HOSTILE}", model="gpt-4o")
    with project.gateway() as gateway:
        gateway.call(question("First"))
        return gateway.call(question(HOSTILE, model="gpt-4o"), headers={"x-playhead-user": "ada"}).id


def test_the_facts_are_those_of_the_time_of_the_call(project, called):
    project.configure('[[evaluators]]\ntype = "contains"\nname = "polite"\nterms = ["thanks"]\n')
    facts = project.json("audit", called[:8])
    request = json.dumps(question(HOSTILE, model="gpt-4o"))
    assert (facts["request"]["text"], facts["request"]["sha256"]) == (request, sha256(request.encode()).hexdigest())
    assert facts["record"] == project.json("show", called)
    assert [each["terms"] for each in facts["evaluators"]] == [["please"]]
    chain = facts["chain"]
    assert (chain["seq"], chain["verified"], chain["own"]) == (2, True, chain["head"])
    assert project.json("verify", chain["previous"])["ok"]
    assert not list(project.path.glob("*.html"))


def test_the_report_is_one_page_in_which_recorded_text_stays_text(project, called):
    project.cli("audit", called)
    page = (project.path / f"audit-{called}.html").read_text(encoding="utf-8")
    record = project.json("show", called)
    for fact in (record["prompt"]["hash"], record["cost"]["usd"], "polite", "gpt-4o", "default-src 'none'"):
        assert fact in page
    assert "&lt;script&gt;" in page
    assert not any(each in page for each in ("<script", "\u202e", " src=", " href="))


def test_the_report_holds_the_template_as_it_was(project, gateway, provider):
    provider.says("Hello")
    file = project.write("prompts/greet.md", "Greet {{ name }} warmly.")
    prompt = playhead.render("greet", variables={"name": "Ada"})
    gateway.call({"model": "m", "messages": prompt["messages"]}, headers=prompt["extra_headers"])
    file.write_text("Changed {{ name }}", encoding="utf-8")
    page = playhead.audit().to_html()
    assert "Greet {{ name }} warmly." in page
    assert "Greet Ada warmly." in page


def test_replays_say_whether_it_reproduces(project, provider, called):
    done = project.cli("audit", called, "--replay", "-n", 2, "--to", "-")
    assert "2 of 2 replays gave the same answer" in done.stdout
    assert "cap is 2" in done.stderr
    provider.says("No")
    assert project.json("audit", called, "--replay")["replay"]["summary"]["exact_matches"] == 0


def test_an_erased_record_has_only_its_place(project, called):
    project.cli("forget", "user:ada", "--yes")
    facts = project.json("audit", called, "--replay", "--to", "report.html")
    assert (facts["erased"]["reason"], facts["record"], facts["chain"]["verified"]) == ("forgotten", None, True)
    assert "was erased" in (project.path / "report.html").read_text(encoding="utf-8")


def test_a_metadata_only_record_has_no_bodies_and_is_not_replayed(project, gateway, provider):
    provider.says("Hello")
    gateway.call(question(), headers={"x-playhead-capture": "metadata"})
    page = project.cli("audit", "--replay", "--to", "-").stdout
    assert "Only this call&#39;s metadata was kept" in page
    assert "It was not replayed" in page
    assert "Exact bytes" not in page


def test_a_huge_body_is_cut_but_hashed_whole(project):
    spool(exchange(body := b"\xff" + b"x" * 3_000_000))
    found = playhead.audit()
    assert (found.request.truncated, found.request.sha256) == (True, sha256(body).hexdigest())
    assert len(found.to_html()) < 1_100_000


def test_a_changed_record_gets_a_report_that_says_so(project, called):
    with playhead.open_store() as store:
        store.catch_up()
        with store.database.writing() as connection:
            connection.exec_driver_sql("UPDATE exchanges SET response_sha256 = request_sha256 WHERE seq = 2")
    assert "does not verify" in project.cli("audit", called, "--to", "-", expect=1).stdout


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["-n", 2], "--replay"),
        (["--json", "--to", "-"], "both"),
        (["--to", "."], "Cannot write"),
        (["zz"], "No record"),
    ],
)
def test_bad_options_are_explained(project, args, said):
    spool(exchange())
    assert said in project.cli("audit", *args, expect=2).stderr

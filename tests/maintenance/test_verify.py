import os
import subprocess

import pytest

import playhead
from playhead.db.compression import compress
from playhead.exchange import CallerRequest, Labels

from support.fleet import sql
from support.project import PLAYHEAD
from support.replies import question
from support.spooling import exchange, spool


@pytest.fixture
def ids(project):
    made = spool(*(exchange(f"Question {n}", f"Answer {n}", labels=Labels(user=f"u{n}")) for n in range(1, 9)))
    project.cli("verify")
    return made


def tamper(script):
    sql(*script.split(";"))


def sqlite_only(*values):
    return pytest.param(*values, marks=pytest.mark.embedded)


def faults(project, *args):
    return [(f["kind"], f["seq"], f["last_seq"]) for f in project.json("verify", *args, expect=1)["faults"]]


def test_an_untouched_store_verifies(project, gateway, provider):
    provider.says("Hello")
    gateway.call(question())
    gateway.call(question(), headers={"x-playhead-capture": "metadata"})
    spool(exchange(b"\xff", b"", status=None), exchange(asked=CallerRequest(api="gemini", path="/x", body=b"{}")))
    result = playhead.verify()
    assert (result.ok, result.records, result.faults) == (True, 4, ())
    assert "Verified 4 records" in project.cli("verify").stdout


def test_an_empty_store_verifies_and_has_a_head(project):
    head = project.cli("verify", "--head").stdout
    assert project.json("verify")["records"] == 0
    spool(exchange())
    assert project.json("verify", head)["ok"]


FORGED = compress(b"forged").hex()
RESPONSE = "(SELECT response_piece FROM exchanges WHERE seq = 3)"
LINK = "(SELECT request_link FROM exchanges WHERE seq = 3)"
COPY = "CREATE TEMP TABLE t AS SELECT * FROM {0} WHERE seq = 3; UPDATE t SET {1}; INSERT INTO {0} SELECT * FROM t"


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("script", "found"),
    [
        ("UPDATE exchanges SET envelope = (SELECT envelope FROM exchanges LIMIT 1) WHERE seq = 3", ("changed", 3, 3)),
        ("UPDATE exchanges SET envelope = 'text' WHERE seq = 3", ("changed", 3, 3)),
        ("UPDATE exchanges SET id = 'other' WHERE seq = 3", ("changed", 3, 3)),
        ("UPDATE exchanges SET request_sha256 = response_sha256 WHERE seq = 3", ("changed", 3, 3)),
        sqlite_only("UPDATE exchanges SET chain = 7 WHERE seq = 3", ("changed", 3, 3)),
        sqlite_only(f"UPDATE pieces SET data = x'{FORGED}' WHERE id = {RESPONSE}", ("changed", 3, 3)),
        (f"DELETE FROM pieces WHERE id = {RESPONSE}", ("changed", 3, 3)),
        (f"UPDATE links SET parent = id WHERE id = {LINK}", ("changed", 3, 3)),
        ("DELETE FROM exchanges WHERE seq IN (3, 4)", ("removed", 3, 4)),
        ("DELETE FROM exchanges WHERE seq = 1", ("removed", 1, 1)),
        ("DELETE FROM exchanges WHERE seq = 8; DELETE FROM records WHERE seq = 8", ("removed", 8, 8)),
        ("DELETE FROM records WHERE seq = 3", ("hidden", 3, 3)),
        ("UPDATE records SET status = 500 WHERE seq = 3", ("index", 3, 3)),
        ("UPDATE records SET summary = (SELECT summary FROM records WHERE seq = 4) WHERE seq = 3", ("index", 3, 3)),
        sqlite_only("UPDATE records SET summary = x'ff' WHERE seq = 3", ("index", 3, 3)),
        (COPY.format("exchanges", "seq = 9, id = 'new'"), ("inserted", 9, 9)),
        (COPY.format("exchanges", "seq = 0, id = 'new'"), ("inserted", 0, 0)),
        (COPY.format("records", "seq = 20"), ("inserted", 20, 20)),
        (
            "UPDATE exchanges SET seq = -seq WHERE seq IN (3, 4); UPDATE exchanges SET seq = 7 + seq WHERE seq < 0",
            ("changed", 3, 5),
        ),
        ("UPDATE state SET head = substr(head, 2)", ("changed", 8, 8)),
    ],
)
def test_tampering_is_found_at_its_place_and_nowhere_else(project, ids, script, found):
    tamper(script)
    assert faults(project) == [found]


def test_several_faults_are_listed_with_their_ids(project, ids):
    tamper("UPDATE exchanges SET response_sha256 = chain WHERE seq = 2; DELETE FROM exchanges WHERE seq = 6")
    changed, removed, total = project.cli("verify", expect=1).stdout.splitlines()
    assert f"Changed: number 2 ({ids[1]})" in changed
    assert "Removed: number 6" in removed
    assert ids[4] in removed
    assert "2 faults" in total


def test_reindexing_mends_the_index(project, ids):
    tamper("UPDATE records SET served_model = 'x' WHERE seq = 2; DELETE FROM records WHERE seq = 5")
    assert project.cli("verify", expect=1).stdout.count("playhead reindex") == 2
    project.cli("reindex")
    assert project.json("verify")["ok"]


@pytest.mark.embedded
def test_an_edited_price_or_snapshot_is_found(project, gateway, provider):
    provider.says("Hello", model="gpt-4o")
    gateway.call(question(model="gpt-4o"))
    assert project.json("verify")["ok"]
    tamper("UPDATE records SET usd = '9.5'")
    assert "usd" in project.cli("verify", expect=1).stdout
    next(project.path.rglob("snapshots/*.json")).write_bytes(b"{}")
    assert faults(project) == [("snapshot", 1, 1)]


@pytest.mark.slow
def test_an_upgrade_of_the_bundled_prices_is_no_fault(project, gateway, provider, monkeypatch):
    provider.says("Hello", model="gpt-4o")
    gateway.call(question(model="gpt-4o"))
    assert project.json("show", "last")["cost"]["price_row"]["origin"] == "bundled"
    project.write("newer/genai_prices-99.0.dist-info/METADATA", "Name: genai-prices\nVersion: 99.0\n")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "newer"), prepend=os.pathsep)

    def verify():
        return subprocess.run([*PLAYHEAD, "verify"], capture_output=True, text=True, check=False)

    assert verify().returncode == 0
    tamper("UPDATE records SET usd = '9.5'")
    assert "usd" in verify().stdout


def test_a_kept_head_holds_after_recording_and_forgetting(project, ids):
    head = project.cli("verify", "--head").stdout
    project.cli("forget", "user:u8", "--yes")
    spool(exchange(id=ids[7]), exchange())
    for args in (["--against", head], ["--head", head.upper()], [head]):
        result = project.json("verify", *args)
        assert (result["records"], result["tombstones"], result["head"][:2]) == (8, {"forgotten": 1}, "9:")
    assert "erased" in project.cli("show", ids[7], expect=2).stderr
    tamper("UPDATE tombstones SET id = 'other'")
    assert faults(project) == [("changed", 8, 8)]


def test_only_a_kept_head_shows_a_chain_that_was_cut_short_or_rebuilt(project, ids):
    head = project.json("verify", "--head")["head"]
    tamper(
        "DELETE FROM exchanges WHERE seq > 6; DELETE FROM records WHERE seq > 6; DELETE FROM steps WHERE seq > 6;"
        "UPDATE state SET last_seq = 6, head = (SELECT chain FROM exchanges WHERE seq = 6)"
    )
    assert project.json("verify")["ok"]
    assert faults(project, head) == [("removed", 7, 8)]
    spool(exchange(), exchange(), exchange())
    assert faults(project, head) == [("rewritten", 8, 8)]


def test_what_is_not_a_head_is_refused(project):
    assert "verify --head" in project.cli("verify", "8:abc", expect=2).stderr


@pytest.mark.slow
def test_records_may_come_and_go_during_the_walk(project):
    spool(*(exchange(f"Q{n}", labels=Labels(user=f"u{n % 2}")) for n in range(250)))

    def meddle(done, total):
        if done < total:
            project.cli("forget", "user:u1", "--yes")
            spool(exchange())
            project.ls()

    result = playhead.verify(progress=meddle)
    assert (result.ok, result.records, result.tombstones) == (True, 225, {"forgotten": 25})

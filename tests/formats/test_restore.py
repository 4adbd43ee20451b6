"""Importing a backup into the store that pruned its records."""

import json
import shutil
import time
from pathlib import Path

import pytest

import playhead
from playhead.db import rollups
from playhead.exchange import Labels, Origin
from playhead.record import Score, Source

from support.appraised import spool
from support.replies import chat_reply, question
from support.shared import ROOT
from support.spooling import exchange

KEEP = '[[prices]]\nmodel = "m"\ninput = 3\noutput = 7\n[[budgets]]\nlimit_usd = 1\nperiod = "month"\n'
SAMPLES = sorted(file.parent for file in (ROOT / "tests" / "samples").glob("*/export.jsonl"))
TOKEN = "Zq7x" * 41
PRUNE = '[[retention]]\nafter = "0s"\n'


def prune(project):
    project.configure(KEEP + PRUNE)
    project.cli("prune")
    project.configure(KEEP)
    assert project.ls("id:*") == []


def totals(project):
    """What a budget has spent, and the calls and their scores as the overview counts them."""
    with playhead.open_store() as store, store.database.reading() as connection:
        counted = rollups.read_all_time(connection)
    return json.loads(project.cli("budgets", "--json").stdout)["spent_usd"], counted


@pytest.mark.slow
def test_pruned_records_come_back_as_the_stores_own_and_count_once(project):
    project.configure(KEEP)
    first, _ = spool(exchange("Marmalade?"), exchange(source=Source(format="posted", live=True)))
    spool(exchange(origin=Origin(kind="replay", replay_of=first)))
    with playhead.open_store() as store:
        store.tag(first, add="golden")
        store.add_scores(first, [Score(name="judge", version="1", score=0.25)])
    playhead.export(to="backup.jsonl")
    verified, counted = project.json("verify"), totals(project)
    assert counted[0] == "0.00039"
    for _ in range(2):
        prune(project)
        assert totals(project) == counted
        done = project.json("import", "backup.jsonl")
        assert (done["restored"], done["imported"], done["already_there"]) == (3, 0, 0)
        assert (project.json("verify"), totals(project)) == (verified, counted)
    assert ([each["id"] for each in project.ls("marmalade")], project.ls("is:imported")) == ([first], [])
    assert "pruned" not in project.cli("stats").stderr
    playhead.export(to="again.jsonl")
    assert Path("again.jsonl").read_bytes() == Path("backup.jsonl").read_bytes()
    assert project.json("import", "backup.jsonl")["already_there"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["backup.jsonl", "backup.har"])
def test_what_a_gateway_recorded_comes_back(project, name):
    with project.gateway() as gateway:
        for headers in ({"authorization": "Bearer sk-" + "a1" * 24}, {"x-playhead-capture": "metadata"}):
            gateway.call(question("Grüße"), headers=headers)
    records = project.ls()
    playhead.export(to=name)
    prune(project)
    assert (project.json("import", name)["restored"], project.ls()) == (2, records)
    assert project.json("verify")["ok"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("pruned_first", "what"),
    [(False, "user:ada")]
    + [(True, what) for what in ("user:Ada", "user:a*", "id:aaaa", "tag:vip model:m", "marmalade", '"orange marm*"')]
    + [(True, TOKEN), (True, TOKEN[:20]), (True, "latency:>1s")],
)
def test_forgotten_records_stay_away_and_are_reported(project, pruned_first, what):
    labels = Labels(user="ada", tags=("vip",))
    ada = exchange(f"Orange marmalade? {TOKEN}", id="a" * 24, labels=labels, latency_us=2_000_000)
    ada, bob = spool(ada, exchange("Orange juice?", labels=Labels(user="bob")))
    spool(exchange("Graded", origin=Origin(kind="internal", sources=(ada,))))
    playhead.export(to="backup.jsonl")
    if pruned_first:
        prune(project)
    playhead.forget(what)
    prune(project)
    done = project.cli("import", "backup.jsonl")
    assert "Restored after pruning: 1.\nForgotten, so they cannot come back: 2." in done.stdout
    assert [each["id"] for each in project.ls("id:*")] == [bob]
    assert [file for file in Path(".playhead").glob("index*") if b"marmalade" in file.read_bytes().lower()] == []
    assert project.json("verify")["ok"]


def test_an_edited_copy_is_not_restored(project):
    spool(exchange("One"), exchange("Two"))
    playhead.export(to="backup.jsonl")
    prune(project)
    project.write("backup.jsonl", Path("backup.jsonl").read_text(encoding="utf-8").replace("Two", "Six"))
    done = project.json("import", "backup.jsonl", expect=1)
    assert (done["restored"], done["not_restored"], project.json("verify")["ok"]) == (1, 1, True)


def test_another_tools_file_comes_back_though_the_prices_have_changed(project):
    sent = {"method": "POST", "uri": "https://api.openai.com/v1/chat/completions", "body": json.dumps(question())}
    said = {"status": 200, "body": json.dumps(chat_reply("Hello"))}
    call = {"request": sent, "response": said, "recorded_at": time.time() - 60}
    project.cli("import", project.write("tape.json", json.dumps({"interactions": [call]})))
    records = project.ls("is:imported")
    prune(project)
    assert (project.json("import", "tape.json")["restored"], project.ls("is:imported")) == (1, records)


@pytest.mark.slow
@pytest.mark.embedded
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_what_each_release_stored_comes_back(project, sample):
    shutil.copytree(sample, project.path, dirs_exist_ok=True)
    settings = Path("playhead.toml").read_text(encoding="utf-8")
    records, verified = playhead.export(to="backup.jsonl").records, project.json("verify")
    project.write("playhead.toml", settings.replace("[[retention]]", PRUNE + "[[retention]]", 1))
    assert project.json("prune")["removed"] == records
    assert project.json("import", "export.jsonl", "backup.jsonl")["restored"] == records
    assert project.json("verify") == verified

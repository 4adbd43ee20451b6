"""What any release has stored still opens. scripts/format_sample.py writes the samples."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import msgspec
import pytest
import zstandard

import playhead
from playhead import record
from playhead.db import schema
from playhead.experiments import findings
from playhead.fixtures import case_notes, file_format
from playhead.fixtures.sharing import anonymize, format
from playhead.fleet.broker import decode_announcement
from playhead.pricing import book
from playhead.server import tokens
from playhead.spool import frames
from playhead.store import batches, jsonl_schema, snapshots

from support.fleet import bucket_in, sql
from support.project import Client
from support.spooling import exchange, spool

pytestmark = pytest.mark.embedded

FLEET_SAMPLES = sorted((Path(__file__).parent / "samples").glob("*-fleet"))
SAMPLES = sorted(set((Path(__file__).parent / "samples").iterdir()) - set(FLEET_SAMPLES))
AGAIN = "See 'Changing a stored format' in CONTRIBUTING.md."


@pytest.fixture(params=SAMPLES, ids=lambda folder: folder.name)
def expected(request, project):
    """The working folder becomes a copy of a sample. Gives what its release sent, received and reported."""
    shutil.copytree(request.param, project.path, dirs_exist_ok=True)
    return json.loads((project.path / "expected.json").read_bytes())


def known_then(now, then):
    """`now`, without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: known_then(now[name], then[name]) for name in now if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_then, now, then))
    return now


@pytest.mark.slow_after_first
def test_the_store_and_the_spool_give_back_their_bytes_fields_and_words(expected):
    calls = expected["calls"]
    with playhead.open_store() as store:
        for call in calls.values():
            assert store.request(call["id"]) == call["request"].encode()
            assert store.response(call["id"]) == call["response"].encode()
        for then in expected["records"]:
            assert known_then(json.loads(json.dumps(store.get(then["id"]).to_dict())), then) == then
        for filter, names in {
            "parcel": ["second turn", "first turn"],
            '"on its way" user:ann': ["first turn"],
            "退款 tag:golden version:v1 score:1": ["prompted"],
            "status:429": ["failed"],
            '"nothing yet" api:anthropic-messages': ["spooled"],
            "address": [],
        }.items():
            assert [each.id for each in store.find(filter)] == [calls[name]["id"] for name in names], filter
        scores = store.get(calls["prompted"]["id"]).evaluation.scores
        assert {score.name: score.passed for score in scores} == {"cites": True, "polite": True}
        assert [each.capture for each in store.find("user:private")] == ["metadata"]
        with pytest.raises(playhead.RecordNotFound):
            store.get(expected["erased"])
    verified = playhead.verify(against=expected["head"])
    assert (verified.ok, verified.tombstones) == (True, {"forgotten": 1})


def test_records_that_an_earlier_release_read_differently_are_read_again_unasked(project):
    shutil.copytree(SAMPLES[0], project.path, dirs_exist_ok=True)
    index = project.path / "store/index.sqlite"
    with contextlib.closing(sqlite3.connect(index)) as database, database:
        database.execute("UPDATE records SET outcome = 'ok' WHERE status = 429")
        database.execute("INSERT INTO words (words) VALUES ('delete-all')")
    assert project.json("verify")["ok"]
    assert [each["status"] for each in project.ls("outcome:error")] == [429]
    assert len(project.ls("parcel")) == 2


def test_the_files_beside_the_store_open(expected, project):
    (project.path / "prompts/support.md").unlink()
    assert "Quote the policy." in project.cli("prompts", "show", "support", "v1").stdout
    assert [type(each) for each in playhead.findings()] == [playhead.Impact, playhead.Explanation]
    assert "busy" in project.cli("prices", "ls").stdout
    assert project.json("tokens", "ls")["name"] == "reader"
    assert project.json("case", "ls")["status"] == "open"
    assert "model_1" in project.cli("share", "--aliases", expected["calls"]["failed"]["id"]).stdout
    assert playhead.check_shared("shared.json") == []


def test_a_fixture_plays_and_an_export_imports(expected, project):
    call = expected["calls"]["prompted"]
    ask = {"messages": [], "playhead": {"prompt": "support", "variables": {"question": "Un remboursement? 退款"}}}
    with playhead.recording(playback="cases", environment=False) as playing:
        assert Client(playing.url).call(ask).body == call["response"].encode()
    project.configure()
    lines = Path("export.jsonl").read_bytes().splitlines()
    assert playhead.import_records("export.jsonl").imported == len(lines) >= 5
    with playhead.open_store() as store:
        assert store.request(call["id"]) == call["request"].encode()


@pytest.mark.parametrize("sample", FLEET_SAMPLES, ids=lambda folder: folder.name)
def test_a_worker_indexes_a_waiting_batch_whole(sample, project, monkeypatch):
    expected = json.loads((sample / "expected.json").read_bytes())
    bucket = shutil.copytree(sample / "bucket", project.path / "bucket")
    # The worker's own settings have no prices, prompts or evaluators: all of those come from the bucket.
    project.configure('[store]\nblobs = "s3://records"\n')
    with bucket_in(bucket) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with playhead.open_store() as store:
            name = decode_announcement((sample / "announcement.json").read_bytes())
            batches.Batches(store.settings).index(name, store.indexer)
            assert store.count() == len(expected["calls"]) == 4
            for call in expected["calls"].values():
                assert store.request(call["id"]) == call["request"].encode()
                assert store.response(call["id"]) == call["response"].encode()
            for then in expected["records"]:
                # The mean is unknown while a judge has yet to score the call. Each score itself is compared.
                del then["evaluation"]["reliability_score"]
                assert known_then(json.loads(json.dumps(store.get(then["id"]).to_dict())), then) == then
            assert [each.id for each in store.find("退款 version:v1")] == [expected["calls"]["prompted"]["id"]]
        assert playhead.verify().ok
    assert list((bucket / "batches").iterdir()) == []


def test_the_current_format_of_a_batch_has_a_sample():
    files = [file for sample in FLEET_SAMPLES for file in sample.glob("bucket/batches/*")]
    formats = [msgspec.msgpack.decode(zstandard.decompress(file.read_bytes()))["format"] for file in files]
    assert batches.FORMAT in formats, AGAIN


def tables():
    return sql("SELECT t.name, c.name, c.type FROM sqlite_master t LEFT JOIN pragma_table_info(t.name) c ORDER BY 1, 2")


def test_an_old_store_gets_the_tables_of_a_new_one(expected, project):
    assert project.ls()
    upgraded = tables()
    project.configure()
    spool(exchange())
    assert project.ls()
    assert upgraded == tables(), AGAIN


def in_json(pattern, key):
    return lambda sample: json.JSONDecoder().raw_decode(next(sample.glob(pattern)).read_text("utf-8"))[0][key]


def revision(sample):
    address = f"{(sample / 'store/index.sqlite').as_uri()}?immutable=1"
    with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
        return database.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def case_version(sample):
    return int(next(sample.glob("cases/*/README.md")).read_text("utf-8").split("playhead_case:")[1].split()[0])


FORMATS = {
    "store": (schema.REVISION, revision),
    "spool": (frames.VERSION, lambda sample: next(sample.glob("store/spool/*.spool")).read_bytes()[len(frames.MAGIC)]),
    "snapshot": (snapshots.FORMAT, in_json("store/snapshots/*.json", "format")),
    "price list": (book.FORMAT_VERSION, in_json("store/prices/*.json", "schema_version")),
    "finding": (findings.SCHEMA_VERSION, in_json("store/findings/*.json", "schema_version")),
    "tokens": (tokens.FORMAT, in_json("store/tokens.json", "format")),
    "aliases": (anonymize.SCHEMA_VERSION, in_json("store/aliases.json", "schema_version")),
    "fixture": (file_format.FIXTURE_VERSION, in_json("cases/*/*.json", "fixture_version")),
    "case": (case_notes.FORMAT_VERSION, case_version),
    "shared fixture": (format.SHARE_VERSION, in_json("shared.json", "share_version")),
    "export": (jsonl_schema.VERSION, in_json("export.jsonl", "playhead_export")),
    "record": (record.SCHEMA_VERSION, lambda sample: in_json("expected.json", "records")(sample)[0]["schema_version"]),
}


@pytest.mark.parametrize(("current", "version_in"), FORMATS.values(), ids=FORMATS)
def test_the_current_version_of_each_format_has_a_sample(current, version_in):
    assert current in map(version_in, SAMPLES), AGAIN

import pytest
from msgspec.structs import replace

import playhead
from playhead.exchange import Labels
from playhead.maintenance.migrate import migrate
from playhead.record import Score

from support.appraised import spool
from support.fleet import fresh_store, sql
from support.project import Project
from support.spooling import exchange

LONG_AGO = 1_600_000_000_000_000


@pytest.fixture
def source(tmp_path, provider, monkeypatch):
    """An embedded store that has been tagged, scored, pruned and forgotten from. It is the working folder."""
    project = Project(tmp_path / "source", provider.url)
    project.configure('[[retention]]\nafter = "7d"\nsample = 0\n')
    monkeypatch.chdir(project.path)
    spool(exchange("Old", started_us=LONG_AGO), exchange("Secret", labels=Labels(user="ann")))
    spool(*(exchange(f"Question {n}", f"Answer {n}", labels=Labels(tags=("given",))) for n in range(5)))
    project.cli("tag", "last", "golden")
    with playhead.open_store() as store:
        store.add_scores("last", [Score(name="helpful", version="1", score=0.25, passed=False)])
    project.cli("prune")
    project.cli("forget", "user:ann")
    return project


@pytest.fixture(params=["embedded", "fleet"])
def go_to_target(request, tmp_path, provider, monkeypatch):
    store = request.getfixturevalue("fleet") if request.param == "fleet" else {}

    def go():
        project = Project(tmp_path / "target", provider.url, store)
        monkeypatch.chdir(project.path)
        return project

    return go


@pytest.fixture
def fleet(monkeypatch):
    with fresh_store(monkeypatch) as store:
        yield store


def contents(project):
    with playhead.open_store() as store:
        exchanges = [store.exchange(record.id) for record in store.find()]
    totals = sql("SELECT id, tally FROM rollups ORDER BY id")
    return project.ls(), project.ls('"Answer 3"'), project.ls("tag:golden"), project.json("verify"), exchanges, totals


@pytest.mark.slow
def test_a_store_moves_whole_and_only_once_and_is_left_as_it_was(source, go_to_target):
    before, index = contents(source), source.path / ".playhead/index.sqlite"
    assert before[3]["tombstones"] == {"pruned": 1, "forgotten": 1}
    data, target = index.read_bytes(), go_to_target()
    for copied in (5, 0):
        assert target.json("migrate", "--from", index.parent) == {"records": copied, "same_chain": True, "damaged": []}
        assert contents(target) == before
    assert index.read_bytes() == data


@pytest.mark.slow_after_first
def test_a_move_that_was_cut_short_carries_on_beside_new_calls(source, go_to_target):
    large = exchange("Large", b" " * (9 << 20))
    spool(large, exchange("After the first batch"))
    head, target = source.json("verify")["head"], go_to_target()

    def interrupt(*_):
        raise KeyboardInterrupt

    with playhead.open_store() as store, pytest.raises(KeyboardInterrupt):
        migrate(store, source.path / ".playhead", progress=interrupt)
    spool(replace(large, id="new"))
    assert len(target.ls()) == 7
    assert target.json("migrate", "--from", source.path / ".playhead")["records"] == 1
    assert target.json("verify", "--against", head)["records"] == 8


@pytest.mark.slow_after_first
def test_records_join_a_target_that_has_its_own(source, go_to_target):
    before = source.ls()
    [unread] = spool(exchange("Still in the spool"))
    target = go_to_target()
    [own] = spool(exchange("Here first"))
    target.ls()
    moved = target.json("migrate", "--from", source.path / ".playhead")
    assert (moved["records"], moved["same_chain"]) == (6, False)
    after = target.ls()
    assert ([record["id"] for record in after[:2]], after[2:]) == ([own, unread], before)
    verified = target.json("verify")
    assert (verified["records"], verified["tombstones"]) == (7, {"pruned": 1, "forgotten": 1})


def test_an_empty_database_points_to_the_embedded_store_beside_it(source, fleet):
    before, source.store = source.ls(), fleet
    source.configure()
    assert "playhead migrate" in source.cli("ls").stderr
    source.cli("migrate")
    assert source.ls() == before
    assert sql("SELECT count(*) FROM pieces WHERE data IS NOT NULL") == [(0,)]


def test_a_damaged_record_is_named_and_costs_no_other(source, tmp_path, monkeypatch):
    damaged = source.ls()[0]["id"]
    sql(f"UPDATE exchanges SET response_sha256 = x'00' WHERE id = '{damaged}'")
    target = Project(tmp_path / "target", source.upstream)
    monkeypatch.chdir(target.path)
    assert damaged in target.cli("migrate", "--from", source.path / ".playhead", expect=1).stderr
    assert len(target.ls()) == 4


@pytest.mark.embedded
def test_it_says_when_there_is_nowhere_to_move_to_or_from(project):
    assert "Set `database`" in project.cli("migrate", expect=2).stderr
    assert "no embedded index" in project.cli("migrate", "--from", "nowhere", expect=2).stderr

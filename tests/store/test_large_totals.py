"""Totals of many calls, which come from running totals or from a sample. The limits are lowered to reach them."""

import json
import random
from datetime import UTC, datetime

import msgspec
import pytest

import playhead
from playhead.db import paging, rollup_stats, sampling
from playhead.exchange import Labels, Origin, PromptUse
from playhead.filters import parse_filter
from playhead.record import Score

from support.appraised import spool
from support.fleet import sql
from support.replies import chat_reply, question
from support.spooling import exchange

PRICES = '[[prices]]\nmodel = "Big"\ninput = 1.25\noutput = 7\n[[prices]]\nmodel = "small"\ninput = 0.1\noutput = 0.3\n'
START = datetime(2026, 3, 27, tzinfo=UTC).timestamp()
QUESTIONS = [
    *(("", by) for by in ("model", "scenario", "prompt", "version", "provider", "day")),
    *((f"zone:{zone}", "day") for zone in ("Europe/Berlin", "Asia/Kathmandu", "local")),
    ("since:2026-03-27T10:07:31Z until:2026-03-30T23:52:01Z", "scenario"),
    ("day:2026-03-29 zone:Europe/Berlin", "model"),
    ("not:model:small scenario:s*", "day"),
]


def traffic(count):
    """Calls over four days, in which Europe's clocks change."""
    chance = random.Random(1)
    for number in range(count):
        model = chance.choice(["Big", "small", "unpriced"])
        yield exchange(
            question(f"Order {number}, {'please' if number % 4 else 'now'}", model=model),
            chat_reply("Hello", model=model, usage=(chance.randint(1, 999), 10)),
            started_us=int((START + 4 * 86_400 * number / count) * 1e6),
            latency_us=chance.randint(1000, 900_000),
            status=500 if number % 11 == 0 else 200,
            labels=Labels(scenario=f"s{number % 3}", user=f"u{number % 2}", tags=("kept",) * (number % 5 > 0)),
            prompt=PromptUse(name="help", version=f"v{1 + 2 * number // count}", template_hash="", variables=b"null"),
            origin=Origin(kind="replay", replay_of="0" * 24) if number % 17 == 0 else Origin(),
        )


@pytest.fixture
def store(project, monkeypatch):
    monkeypatch.setattr(rollup_stats, "MOST_READ", 0)
    project.configure(PRICES)
    with playhead.open_store() as opened:
        yield opened


def assert_agrees(store, questions=QUESTIONS[:2]):
    for filter, by in questions:
        quick, exact = store.stats(filter, by=by), store.stats(filter, by=by, exact=True)
        assert quick.group_count == exact.group_count > 0
        for found, read in zip((quick.total, *quick.groups), (exact.total, *exact.groups), strict=True):
            expected = msgspec.structs.asdict(read)
            near = {name: pytest.approx(value, rel=0.022) for name, value in expected.items() if "_ms" in name}
            assert not read.latency_estimated
            assert msgspec.structs.asdict(found) == expected | near | {"latency_estimated": True}, (filter, by)


def test_running_totals_give_the_figures_of_the_records(store):
    ids = spool(*traffic(200))
    store.add_feedback(ids[1], "down")
    store.add_scores(ids[2], [Score(name="judge", version="1", score=0.25)])
    assert_agrees(store, QUESTIONS)
    assert store.stats(limit=1).groups[0].key == "Big"
    for filter, by in (("user:u1", "model"), ("", "user"), ("not:day:2026-03-29", "model"), ("zone:+00:10", "day")):
        assert store.stats(filter, by=by) == store.stats(filter, by=by, exact=True)


@pytest.mark.slow
def test_running_totals_follow_pruning_restoring_and_forgetting(project, store):
    ids = spool(*traffic(60), exchange(labels=Labels(scenario="secret", user="u1")))
    store.add_feedback(ids[5], "down")
    store.add_scores(ids[10], [Score(name="judge", version="1", score=0.25)])
    playhead.export(to="backup.jsonl")
    whole = store.stats().total

    project.configure(PRICES + '[[retention]]\nafter = "0s"\nwhere = "not:tag:kept"\n')
    playhead.prune()
    assert store.stats().total.calls < whole.calls
    assert_agrees(store, QUESTIONS)
    project.configure(PRICES)
    project.cli("import", "backup.jsonl")
    assert store.stats().total == whole

    playhead.forget("user:u1")
    assert_agrees(store)
    assert sql("SELECT 1 FROM rollups WHERE scenario = 'secret'") == []


def test_reindex_counts_the_calls_that_an_earlier_release_erased(store):
    spool(*traffic(20))
    playhead.forget("user:u1")
    sql("DELETE FROM rollups WHERE width < 0")
    store.reindex()
    assert_agrees(store)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("filter", ["user:u1", "tag:kept please", "not:now latency>100ms", "outcome:ok"])
def test_a_series_of_many_calls_is_estimated_from_a_sample_and_says_so(store, monkeypatch, filter):
    monkeypatch.setattr(sampling, "SIZE", 120)
    spool(*traffic(600))
    sampled, exact = store.series(filter, during="all"), store.series(filter, during="all", exact=True)

    assert (sampled.sampled_one_in > 1, sampled.marks) == (True, [])
    assert (exact.sampled_one_in, exact.whole.total.calls) == (1, store.count(filter))
    assert exact.marks
    assert sampled.whole.total.calls == pytest.approx(exact.whole.total.calls, rel=0.15)
    assert float(sampled.whole.total.cost_usd) == pytest.approx(float(exact.whole.total.cost_usd), rel=0.3)
    assert store.series(filter, during="all") == sampled
    rare = store.series(f"{filter} latency>850ms", during="all")
    assert (rare.sampled_one_in, rare.whole.total.calls) == (1, store.count(f"{filter} latency>850ms"))


def test_lists_and_counts_are_right_whichever_index_serves_them(store, monkeypatch):
    for name, value in {"_FIRST_SCAN": 2, "_LONGEST_SCAN": 30, "_FEW": 20, "_STEPS_FOR_A_WORD": 1000}.items():
        monkeypatch.setattr(paging, name, value)
    spool(*traffic(150))
    everything = [(each, each.preview.question, each.preview.answer * (each.status == 200)) for each in store.find()]
    for filter in (
        *("please", "now", "not:please", "request:77", "answer:now", "answer:hello outcome:ok", "plea*", "77 user:u1"),
        *("version:v1", "status:500", "model:none", "scenario:s1 now", "user:u1 model:big", "not:tag:kept"),
        *("tokens>900", "tokens<=100.5", "latency>850ms", "tag:kept cost>0.001"),
    ):
        matches = parse_filter(filter).matches
        expected = [each.id for each, asked, said in everything if matches(each, asked, request=asked, answer=said)]
        assert [each.id for each in store.find(filter, limit=3, summary=True)] == expected[:3], filter
        assert (store.count(filter), store.stats(filter, exact=True).total.calls) == (len(expected),) * 2, filter


@pytest.mark.slow
def test_the_command_marks_estimated_latencies(project):
    spool(*[exchange() for _ in range(rollup_stats.MOST_READ + 1)])
    quick, exact = project.cli("stats"), project.cli("stats", "--exact")
    assert ("~1" in quick.stdout, "within about 2%" in quick.stderr) == (True, True)
    assert "~" not in exact.stdout + exact.stderr
    assert json.loads(project.cli("stats", "--json").stdout)["latency_estimated"] is True

import json
import random
import re
import time
from collections import Counter
from decimal import Decimal

import pytest

import playhead
from playhead.exchange import Labels, Origin

from support.appraised import spool
from support.fleet import ON_FLEET
from support.project import eventually
from support.replies import question
from support.scenarios import BAD, CITES, GOOD, answers
from support.spooling import exchange

ALL_NOW = '[[retention]]\nafter = "0s"\n'
FAILURES_FOR_EVER = f'{CITES}[[retention]]\nwhere = "score:<1"\nkeep = "forever"\n{ALL_NOW}sample = 0.05\n'


def aged(days, **labels):
    return exchange(started_us=time.time_ns() // 1000 - int(days * 86_400e6), labels=Labels(**labels))


def remaining(project, *terms):
    return {record["id"] for record in project.ls(*terms)}


def fixed_id(number):
    """The sample rests on ids, so tests that count it need the same ones each time."""
    return random.Random(number).randbytes(16).hex()


def test_the_first_rule_that_matches_decides_and_no_match_keeps(project):
    project.configure(
        '[[retention]]\nwhere = "tag:golden"\nkeep = "forever"\n[[retention]]\nwhere = "outcome:ok"\nafter = "7d"\n'
    )
    golden, old, young, failed = spool(aged(30), aged(30), aged(6), exchange(status=500, started_us=10**15))
    project.cli("tag", golden, "golden")
    done = project.json("prune")
    assert remaining(project) == {golden, young, failed}
    assert [(rule["matched"], rule["removed"], rule["kept"]) for rule in done["rules"]] == [(1, 0, 1), (2, 1, 1)]
    assert (done["removed"], done["kept"], done["unmatched"]) == (1, 3, 1)
    assert "pruned" in project.cli("show", old, expect=2).stderr


def test_a_dry_run_foretells_the_real_one_and_a_second_removes_nothing(project):
    project.configure(f"{ALL_NOW}sample = 0.5")
    ids = spool(*[aged(1) for _ in range(60)])
    foretold = playhead.prune(dry_run=True)
    assert f"Would remove {foretold.removed} records" in project.cli("prune", "--dry-run").stdout
    assert remaining(project) == set(ids)
    assert f"Removed {foretold.removed} records" in project.cli("prune").stdout
    assert 0 < len(remaining(project)) == foretold.kept < 60
    assert playhead.prune().removed == 0


def test_without_rules_nothing_is_removed_and_it_says_so(project):
    assert project.json("prune")["kept"] == 0
    ids = spool(aged(400))
    assert "no retention rules" in project.cli("prune").stderr
    assert remaining(project) == set(ids)


def test_a_record_waits_until_an_alert_that_reads_records_has_counted_it(project):
    alerts = '[[alerts]]\nname = "all"\n[[alerts]]\nname = "beta"\nwhere = "release:beta"\n'
    project.configure(ALL_NOW + alerts)
    watched, *_ = spool(aged(0.05, release="beta"), aged(0.2, release="beta"), aged(0.05, release="old"), aged(0.05))
    project.cli("prune")
    assert remaining(project) == {watched}


def set_clock(monkeypatch, seconds_ahead, real=time.time):
    monkeypatch.setattr(time, "time", lambda: real() + seconds_ahead)


def test_a_clock_that_jumps_ahead_is_believed_only_once_it_has_stayed_there(project, monkeypatch):
    project.configure('[[retention]]\nafter = "30d"\n')
    _, young = spool(aged(40), aged(1))
    assert len(remaining(project)) == 2
    year = 365 * 86_400
    for ahead in (year, year + 15, 0, year + 3600):
        set_clock(monkeypatch, ahead)
        project.cli("prune")
        assert remaining(project) == {young}
    set_clock(monkeypatch, year + 3600 + 601)
    project.cli("prune")
    assert remaining(project) == set()


def test_a_session_is_kept_or_removed_whole(project):
    project.configure(f"{ALL_NOW}sample = 0.3")
    spool(*[aged(1, session=f"s{number % 40}") for number in range(120)])
    playhead.prune()
    sizes = Counter(record["session"] for record in project.ls())
    assert set(sizes.values()) == {3}
    assert 5 < len(sizes) < 20


def test_a_session_across_the_age_waits_for_its_end_but_not_for_ever(project):
    project.configure('[[retention]]\nafter = "7d"')
    kept = spool(aged(7.1, session="across"), aged(6.9, session="across"), aged(1, session="endless"))
    spool(aged(9, session="endless"), aged(7.1, session="over"))
    playhead.prune()
    assert remaining(project) == set(kept)


@pytest.mark.slow
def test_rules_see_replays_too(project):
    project.configure(f'{ALL_NOW}where = "is:replay"')
    [call] = spool(aged(1))
    spool(exchange(origin=Origin(kind="replay", replay_of=call)))
    assert playhead.prune().removed == 1
    assert (remaining(project), remaining(project, "is:replay")) == ({call}, set())
    assert "pruned" not in project.cli("stats").stderr


@pytest.mark.slow
def test_the_disk_comes_back_shared_pieces_stay_and_the_chain_holds(project):
    project.configure(f'{ALL_NOW}where = "not:tag:keep"')
    noise = random.Random(1)
    system = noise.randbytes(2000).hex()
    calls = [
        exchange(question(noise.randbytes(3000).hex(), system=system), labels=Labels(tags=() if n % 10 else ("keep",)))
        for n in range(1000)
    ]
    spool(*calls)
    done = playhead.prune()
    assert done.removed == 900
    assert ON_FLEET or done.bytes_after < 0.3 * done.bytes_before
    with playhead.open_store() as store:
        assert all(store.request(call.id) == call.request for call in calls[::10])
    project.cli("verify")


def test_the_overview_and_a_new_budget_still_count_what_was_pruned(project):
    prices = '[[prices]]\nmodel = "m"\ninput = 0\noutput = 100000\n'
    project.configure(prices + ALL_NOW)
    users = [("ann", ("a",)), ("ann", ("a",)), ("ann", ()), ("bob", ("a",))]
    spool(*[exchange(question(model="m"), labels=Labels(user=user, tags=tags)) for user, tags in users])
    assert playhead.prune().removed == 4
    project.configure(f'{prices}[[budgets]]\nwhere = "tag:a model:m"\nper = "user"\nperiod = "month"\nlimit_usd = 2')
    standings = map(json.loads, project.cli("budgets", "--json").stdout.splitlines())
    assert {each["holder"]: Decimal(each["spent_usd"]) for each in standings} == {"ann": 2, "bob": 1}
    with playhead.open_store() as store:
        assert store.series().whole.total.calls == 4
    assert "only what remains" in project.cli("stats").stderr
    playhead.forget("user:bob")
    assert "bob" not in project.cli("budgets", "--json").stdout


@pytest.fixture
def pruned_history(project):
    """The ids left of 1,000 calls, of which 90% passed."""
    project.configure(FAILURES_FOR_EVER)
    fields = {"base_url": f"{project.upstream}/v1", "labels": Labels(scenario="orders")}
    requests = [question(f"Order {n}?", system="Be polite.", model="m") for n in range(1000)]
    spool(*[exchange(each, GOOD if n % 10 else BAD, id=fixed_id(n), **fields) for n, each in enumerate(requests)])
    playhead.prune()
    passing = remaining(project, "score:1")
    assert len(remaining(project, "score:<1")) == 100 > len(passing)
    return sorted(passing)


def stored_rate(found):
    return next(arm["rate"] for arm in found["arms"] if arm["stored"])


@pytest.mark.slow
def test_a_silent_model_update_is_still_found(project, provider, pruned_history):
    answers(provider, lambda body, n: BAD)
    found = project.json("explain", pruned_history[0])
    assert [cause["kind"] for cause in found["causes"]] == ["model"]
    assert stored_rate(found) > 0.8


@pytest.mark.slow
def test_an_unchanged_world_is_still_noise_at_its_true_rate(project, provider, pruned_history):
    answers(provider, lambda body, n: GOOD if len(provider.requests) % 10 else BAD)
    found = project.json("explain", fixed_id(500))
    assert found["verdict"] == "noise"
    assert stored_rate(found) > 0.8


@pytest.mark.slow
@pytest.mark.usefixtures("pruned_history")
@pytest.mark.parametrize(("terms", "fewest", "most"), [([], 0, 5), (["score:<1"], 20, 20)])
def test_impact_samples_failures_at_their_true_share_unless_asked_for_them(project, provider, terms, fewest, most):
    answers(provider, lambda body, n: GOOD)
    project.json("impact", *terms, "--sample", 20)
    orders = {int(re.search(r"\d+", call.json["messages"][-1]["content"])[0]) for call in provider.requests}
    assert len(orders) == 20
    assert fewest <= sum(n % 10 == 0 for n in orders) <= most


@pytest.mark.slow
def test_the_server_prunes_by_itself(project):
    project.configure('[server]\nprune_every = "200ms"\n[[retention]]\nafter = "7d"')
    young, _ = spool(aged(1), aged(8))
    with project.serve():
        assert eventually(lambda: remaining(project) == {young})


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ('[[retention]]\nkeep = "forever"\nafter = "7d"', "Choose one"),
        ("[[retention]]\nsample = 0.1", "how long"),
        ('[[retention]]\nafter = "soon"', "not a duration"),
        (f'{ALL_NOW}where = "since:2d"', "a time that moves"),
        (f'{ALL_NOW}where = "outcome:fine"', "retention[0].where"),
        (f'{ALL_NOW}where = "tag:a OR tag:b"', "retention[0].where"),
        (f"{ALL_NOW}sample = 5", "sample"),
        ('[server]\nprune_every = "0s"', "prune_every"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(project, settings, advice):
    project.configure(settings)
    assert advice in project.cli("prune", expect=2).stderr


def test_a_rule_takes_a_label_in_any_letter_case(project):
    project.configure(
        '[[retention]]\nwhere = "tag:golden"\nkeep = "forever"\n[[retention]]\nwhere = "user:é-*"\nafter = "0s"\n'
    )
    labels = [Labels(user="é-1", tags=("Golden",)), Labels(user="e-2"), Labels(), Labels(user="E\u0301-3")]
    ids = spool(*(exchange(labels=each) for each in labels))
    playhead.prune()
    assert {record["id"] for record in project.ls()} == set(ids[:3])

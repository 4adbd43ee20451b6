"""A record is priced and scored as of its own time, and keeps the caller's own request."""

import json
import random
import shutil
import subprocess
import sys
from decimal import Decimal

import pytest

import playhead
from playhead.exchange import CallerRequest
from playhead.record import Score

from support.replies import question
from support.spooling import exchange, spool


def recipe(price, term):
    return (
        f'[[prices]]\nmodel = "m"\ninput = {price}\noutput = 0\n'
        f'[[evaluators]]\nname = "says"\ntype = "contains"\nterms = ["{term}"]\n'
    )


def appraisal(record):
    """The cost in millionths of a dollar, and the score."""
    usd = record["cost"]["usd"]
    return usd and Decimal(usd) * 1_000_000, record["evaluation"]["reliability_score"]


def call_under(project, settings):
    """Record a call of 20 input tokens that is answered `Hello`, and leave it in the spool."""
    project.configure(settings)
    with project.gateway() as gateway:
        return gateway.call(question()).id


def test_calls_indexed_long_after_keep_the_prices_and_evaluators_of_their_own_time(project):
    first, second = call_under(project, recipe(1, "Hello")), call_under(project, recipe(2, "Goodbye"))
    project.configure(recipe(5, "Never"))
    assert not (project.path / ".playhead/index.sqlite").exists()

    before = project.ls()
    assert {each["id"]: appraisal(each) for each in before} == {first: (20, 1), second: (40, 0)}
    assert len({each["evaluation"]["scores"][0]["version"] for each in before}) == 2
    assert [each["id"] for each in project.ls("score<0.5", "cost>0.00003")] == [second]
    project.cli("reindex")
    assert project.ls() == before


@pytest.mark.slow
def test_an_edit_under_a_running_gateway_leaves_the_backlog_as_it_was(project):
    project.configure(recipe(1, "Hello"))
    with project.gateway() as gateway:
        first = gateway.call(question()).id
        project.configure(recipe(2, "Goodbye"))
        second = gateway.call(question()).id
        assert [appraisal(gateway.record(id)) for id in (first, second)] == [(20, 1), (40, 0)]


def test_the_same_settings_make_one_snapshot(project):
    for _ in range(2):
        call_under(project, recipe(1, "Hello"))
    (file,) = (project.path / ".playhead/snapshots").iterdir()
    assert json.loads(file.read_bytes())["format"] == 1


@pytest.mark.slow_after_first
@pytest.mark.parametrize("harm", ["removed", "cut", "edited"])
def test_a_lost_snapshot_gives_null_and_a_note_until_it_is_restored(project, harm):
    id = call_under(project, recipe(1, "Hello"))
    (file,) = (project.path / ".playhead/snapshots").iterdir()
    whole = file.read_bytes()
    file.unlink()
    if harm != "removed":
        file.write_bytes(whole[:40] if harm == "cut" else whole.replace(b"Hello", b"Hullo"))

    record = project.json("show", id)
    assert (appraisal(record), record["response"]["text"]) == ((None, None), "Hello")
    assert "snapshot" in record["notes"][0]

    call_under(project, recipe(1, "Hello"))
    project.cli("reindex")
    record = project.json("show", id)
    assert (appraisal(record), record["notes"]) == ((20, 1), [])


def test_reindex_keeps_what_a_snapshot_gave_before_it_was_lost(project):
    id = call_under(project, recipe(1, "Hello"))
    assert appraisal(project.json("show", id)) == (20, 1)
    shutil.rmtree(project.path / ".playhead/snapshots")
    project.cli("reindex")
    assert appraisal(project.json("show", id)) == (20, 1)


def test_added_scores_join_the_evaluation_and_outlast_a_reindex(project):
    id = call_under(project, recipe(1, "Hello"))
    with playhead.open_store() as store:
        store.add_scores(id, [Score(name="tone", version="1", score=1)])
        store.add_scores(id, [Score(name="tone", version="2", score=0)])
        store.reindex()
        reading = store.reading(id)
        assert reading.record == store.get(id)
        assert store.count("score:0.5") == 1
    assert [(each.name, each.score) for each in reading.record.evaluation.scores] == [("says", 1), ("tone", 0)]
    assert (reading.conversation.messages[0].text, reading.answer.text) == ("Hi", "Hello")


@pytest.mark.slow
def test_reading_indexed_records_loads_no_price_table(project, gateway):
    gateway.call(question(model="gpt-4o-mini"))
    project.ls()
    program = (
        "import sys, playhead\n"
        "with playhead.open_store() as store: print(store.get().cost.usd > 0, 'genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"True", b"False"]


def routed(messages, **more):
    asked = json.dumps({"model": "smart", "messages": messages, **more}).encode()
    return exchange(
        {"model": "big", "messages": messages},
        asked=CallerRequest(api="openai-chat", path="/chat/completions", body=asked),
    )


def test_a_routed_agents_own_requests_come_back_exact_and_are_stored_once(project):
    history = [{"role": "user", "content": random.Random(turn).randbytes(1000).hex()} for turn in range(100)]
    turns = [routed(history[: turn + 1]) for turn in range(100)]
    spool(*turns)
    with playhead.open_store() as store:
        assert [store.exchange(each.id) for each in turns] == turns
    stored = sum(file.stat().st_size for file in (project.path / ".playhead").glob("index.sqlite*"))
    assert stored < sum(len(each.asked.body) for each in turns) / 10


def test_a_search_finds_only_what_was_sent_to_the_provider(project):
    messages = [{"role": "user", "content": "refund"}]
    notes = "walrus " * 100
    (first,) = spool(routed(messages, notes=notes))
    assert ([each["id"] for each in project.ls("refund")], project.ls("walrus")) == ([first], [])

    (second,) = spool(exchange({"model": "big", "messages": messages, "notes": notes}))
    assert [each["id"] for each in project.ls("walrus")] == [second]
    project.cli("reindex")
    assert [each["id"] for each in project.ls("walrus")] == [second]

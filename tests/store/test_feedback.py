"""Votes on calls, from the API, Python and the terminal, and what becomes of them."""

import json
import time

import pytest

import playhead
from playhead.alerts.detect import TrafficTotals, detect
from playhead.alerts.wording import describe_regressions
from playhead.db.rollups import RollupKey
from playhead.db.stats import RollupTotals
from playhead.settings.alerts import AlertSettings

from support.appraised import spool
from support.fleet import fresh_store
from support.project import KEY, Client, Project
from support.replies import chat_reply
from support.spooling import exchange

FEEDBACK = "/api/feedback"


def ask(gateway, provider, text="Hi", *, name=None, history=(), **headers):
    provider.replies(chat_reply(f"About {text}") | ({"id": name} if name else {}))
    body = {"model": "gpt-4o", "messages": [*history, {"role": "user", "content": text}]}
    return gateway.call(body, headers={f"x-playhead-{key}": value for key, value in headers.items()}).id


def vote(gateway, id, value="down", **more):
    return Client(gateway.url).call({"id": id, "value": value, **more}, FEEDBACK)


def ids(project, *terms):
    return {each["id"] for each in project.ls(*terms)}


def votes(project, id):
    return [(each["value"], each["comment"], each["by"]) for each in project.json("show", id)["feedback"]]


@pytest.mark.slow
def test_votes_are_filtered_and_a_changed_one_replaces_the_old(project, gateway, provider):
    bad, good, other = (ask(gateway, provider, text) for text in "abc")
    assert vote(gateway, bad, comment="Wrong", by="ada").status == 200
    vote(gateway, bad, by="ada")
    vote(gateway, good)
    vote(gateway, good, "up")
    assert votes(project, bad) == [("down", "Wrong", "ada")]
    assert votes(project, good) == [("up", None, None)]
    assert [ids(project, f"feedback:{value}") for value in ("down", "up", "*")] == [{bad}, {good}, {bad, good}]
    assert ids(project, "not:feedback:*") == {other}
    playhead.feedback(bad, "up", by="bo")
    with playhead.open_store() as store:
        assert {id: len(found) for id, found in store.feedback([bad, good, other]).items()} == {bad: 2, good: 1}
        assert store.count("feedback:*") == 2
    assert playhead.verify().ok


def test_the_providers_id_names_a_call_before_and_after_it_is_stored(project, gateway, provider):
    assert vote(gateway, "chatcmpl-AbC", comment="Early").status == 202
    id = ask(gateway, provider, name="chatcmpl-AbC")
    assert votes(project, "chatcmpl-AbC") == [("down", "Early", None)]
    assert vote(gateway, "chatcmpl-AbC", "up").json["feedback"]["record"] == id
    assert votes(project, id) == [("up", None, None)]
    assert ids(project, "id:chatcmpl-AbC") == ids(project, "thread:chatcmpl-AbC") == {id}
    assert playhead.audit("chatcmpl-AbC").id == id
    ask(gateway, provider, name="chatcmpl-AbC")
    assert "several calls" in vote(gateway, "chatcmpl-AbC").json["error"]["message"]


def test_a_vote_counts_for_its_thread(project, gateway, provider):
    first = ask(gateway, provider, "the weather in Oslo")
    history = [{"role": "user", "content": "the weather in Oslo"}]
    history.append({"role": "assistant", "content": "About the weather in Oslo"})
    last = ask(gateway, provider, "tomorrow", history=history)
    ask(gateway, provider, "something else")
    vote(gateway, first)
    assert ids(project, "feedback:down") == {first}
    assert ids(project, "thread_feedback:down") == {first, last}
    assert ids(project, "--threads", "feedback:down") == {last}


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("given", "status"), [({"value": "meh"}, 400), ({"id": "nope"}, 404), ({"id": ""}, 404), ({"coment": "x"}, 400)]
)
def test_bad_feedback_is_refused(project, gateway, provider, given, status):
    body = {"id": ask(gateway, provider), "value": "down"} | given
    assert gateway.call(body, FEEDBACK).status == status
    assert not ids(project, "feedback:*")


def test_a_comment_is_masked_and_follows_the_capture_rules(project, gateway, provider):
    whole, bare = ask(gateway, provider), ask(gateway, provider, capture="metadata")
    ask(gateway, provider, name="chatcmpl-gone", capture="nothing")
    vote(gateway, whole, comment=f"My key is {KEY}")
    vote(gateway, bare, comment="Private")
    assert KEY not in json.dumps(votes(project, whole))
    assert votes(project, bare) == [("down", None, None)]
    assert vote(gateway, "chatcmpl-gone", comment="Private").status == 404


def test_the_command_votes_as_a_reviewer_and_shows_a_comment_as_text(project, gateway, provider):
    id = ask(gateway, provider)
    vote(gateway, id, "up")
    project.cli("feedback", "last", "Down", "--comment", "[red]bad\x1b[2J")
    assert votes(project, id) == [("up", None, None), ("down", "[red]bad\x1b[2J", "reviewer")]
    for name in (id, f"thread:{id}"):
        shown = project.cli("show", name).stdout
        assert "thumb down by reviewer: [red]bad" in shown and "\x1b" not in shown
    project.cli("feedback", id, "clear")
    assert vote(gateway, id, "clear").json == {"feedback": None}
    assert not votes(project, id)
    project.cli("feedback", "chatcmpl-mistyped", "up", expect=0 if project.store else 2)


def test_totals_follow_votes_and_outlast_reindexing(project, gateway, provider):
    made = [ask(gateway, provider, text, user="ada") for text in "abcd"]
    for id, value in zip(made, ("down", "down", "up"), strict=False):
        vote(gateway, id, value)
    vote(gateway, made[1], "up")
    with playhead.open_store() as store:
        store.reindex()
        assert {each.key: each.calls for each in store.stats(by="feedback").groups} == {"down": 1, "up": 2, None: 1}
        for total in (store.series().whole.total, store.series("user:ada").whole.total, store.stats().total):
            assert (total.rated_calls, total.down_calls, total.down_rate) == (3, 1, 0.25)
    assert "25.0%" in project.cli("stats").stdout


def test_an_alert_fires_on_a_rise_in_thumbs_down():
    key, now = RollupKey("chat", None, None, "openai", "big", "big", "big"), 10 * 86_400

    def measures(down):
        cells = {(now - 7200, key): RollupTotals(0, 0, calls=5000, rated=100, down=100)}
        cells[now - 60, key] = RollupTotals(0, 0, calls=200, rated=down, down=down)
        alert = AlertSettings(name="all")
        return describe_regressions(detect(alert, TrafficTotals(cells, now), alert.watch))

    assert "thumbs down rose from 2.0% to 20.0%" in measures(40)
    assert "No measure" in measures(7)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("file", ["calls.jsonl", "calls.zip"])
def test_votes_survive_export_and_import(project, gateway, provider, file):
    id = ask(gateway, provider, session="s")
    vote(gateway, id, comment="Très faux", by="ada")
    project.cli("export", "session:s", "--to", file)
    other = project.write("other/playhead.toml", "")
    for _ in range(2):
        project.cli("import", file, "--config", other)
    assert project.json("show", id, "--config", other)["feedback"] == project.json("show", id)["feedback"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("term", ["user:ADA", "zanzibar", "user:bo zanzibar", "id:{id}"])
def test_forget_reaches_a_vote(project, gateway, provider, term):
    id, other = ask(gateway, provider, user="bo"), ask(gateway, provider, "other")
    vote(gateway, id, comment="I live in Zanzibar", by="ada")
    vote(gateway, other, comment="Stays", by="cy")
    vote(gateway, "chatcmpl-never-arrives", comment="Zanzibar again")
    project.cli("export", "--to", "old.jsonl")
    playhead.forget(term.format(id=id))
    project.cli("import", "old.jsonl")
    assert ids(project, "feedback:*") == {other}
    assert (id in ids(project)) != term.startswith("id:")
    files = [each for each in (project.path / ".playhead").rglob("*") if each.is_file()]
    assert not any(b"Zanzibar" in each.read_bytes() for each in files)


def test_retention_spares_voted_calls_and_a_restored_call_has_the_votes_that_were_not_forgotten(project):
    old, bad = (exchange(started_us=(int(time.time()) - 40 * 86_400 + n) * 10**6) for n in range(2))
    spool(old, bad)
    for by in ("ada", "bo", "cy"):
        playhead.feedback(old.id, "up", by=by, comment=f"{by}word")
    playhead.feedback(bad.id, "down")
    project.cli("export", "--to", "old.jsonl")
    project.configure('[[retention]]\nwhere = "feedback:down"\nkeep = "forever"\n[[retention]]\nafter = "30d"\n')
    playhead.prune()
    assert ids(project) == {bad.id}
    playhead.forget("user:ada")
    playhead.forget("cyword")
    project.cli("import", "old.jsonl")
    assert votes(project, old.id) == [("up", "boword", "bo")]
    with playhead.open_store() as store:
        assert store.series(during="all").whole.total.rated_calls == 2


def test_a_waiting_vote_loses_what_the_capture_rules_withhold(project, gateway, provider):
    for level in ("metadata", "nothing"):
        assert vote(gateway, f"chatcmpl-{level}", comment="Private").status == 202
        ask(gateway, provider, name=f"chatcmpl-{level}", capture=level)
    (kept,) = ids(project)
    assert votes(project, kept) == [("down", None, None)]
    assert not playhead.forget("user:nobody", dry_run=True).feedback


@pytest.mark.slow
def test_once_tokens_exist_a_vote_needs_the_role_gateway(project):
    spool(call := exchange())
    tokens = {role: project.json("tokens", "create", role, "--role", role)["token"] for role in ("read", "gateway")}
    with project.serve() as server:
        assert vote(server, call.id).status == 401
        body = {"id": call.id, "value": "up"}
        assert [server.call(body, FEEDBACK, {"x-playhead-token": each}).status for each in tokens.values()] == [
            403,
            200,
        ]


def test_votes_move_to_postgresql_with_their_calls(project, monkeypatch):
    if project.store:
        pytest.skip("The store is on PostgreSQL already.")
    call, late = exchange(), exchange()
    spool(call)
    for each in (call, late):
        playhead.feedback(each.id, "down", comment="Wrong")
    with fresh_store(monkeypatch) as settings:
        moved = Project(project.path, project.upstream, settings)
        moved.cli("migrate")
        spool(late)
        assert votes(moved, call.id) == votes(moved, late.id) == [("down", "Wrong", None)]
        with playhead.open_store() as store:
            assert store.series(during="all").whole.total.down_calls == 2


def test_import_brings_later_votes_to_a_stored_call_and_undoes_none(project):
    spool(call := exchange())
    for by in ("ada", "bo", "cy"):
        playhead.feedback(call.id, "up", by=by, comment="First")
    project.cli("export", "--to", "old.jsonl")
    other = ("--config", project.write("other/playhead.toml", ""))
    project.cli("import", "old.jsonl", *other)
    playhead.feedback(call.id, "up", by="ada", comment="")
    playhead.feedback(call.id, "down", by="bo")
    playhead.feedback(call.id, "down", by="di")
    playhead.feedback(call.id, "clear", by="cy")
    project.cli("export", "--to", "new.jsonl")
    assert project.json("import", "old.jsonl")["feedback"] == 0
    expected = [("up", None, "ada"), ("down", None, "bo"), ("down", None, "di")]
    assert votes(project, call.id) == expected

    assert project.json("import", "new.jsonl", "old.jsonl", *other)["feedback"] == 3
    merged = project.json("show", call.id, *other)["feedback"]
    assert [(each["value"], each["comment"], each["by"]) for each in merged] == [("up", "First", "cy"), *expected]
    project.cli("verify", *other)


@pytest.mark.slow
@pytest.mark.parametrize("prune_first", [False, True])
def test_a_forgotten_vote_stays_out_of_every_later_import(project, prune_first):
    spool(call := exchange(started_us=(int(time.time()) - 40 * 86_400) * 10**6))
    for by in ("ada", "bo", "cy"):
        playhead.feedback(call.id, "up", by=by, comment=f"{by}word")
    project.cli("export", "--to", "old.jsonl")
    playhead.feedback(call.id, "up", by="cy", comment="Reworded")
    project.configure('[[retention]]\nafter = "30d"\n')
    if prune_first:
        playhead.prune()
    playhead.forget("user:ada")
    playhead.forget("cyword")
    playhead.prune()
    for _ in range(2):
        project.cli("import", "old.jsonl")
        assert votes(project, call.id) == [("up", "boword", "bo")]

    other = ("--config", project.write("other/playhead.toml", ""))
    project.cli("import", "old.jsonl", *other)
    project.cli("feedback", call.id, "down", "--by", "ada", "--comment", "Back again", *other)
    project.cli("export", "--to", "new.jsonl", *other)
    project.cli("import", "new.jsonl")
    assert votes(project, call.id) == [("up", "boword", "bo"), ("down", "Back again", "ada")]


def test_a_vote_can_be_taken_back_while_it_waits_for_its_call(project, gateway, provider):
    for by in ("ada", "bo"):
        assert vote(gateway, "chatcmpl-late", by=by).status == 202
    assert vote(gateway, "chatcmpl-late", "clear", by="ada").status == 200
    assert votes(project, ask(gateway, provider, name="chatcmpl-late")) == [("down", None, "bo")]

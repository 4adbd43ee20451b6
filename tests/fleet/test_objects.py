import contextlib
import json
import threading
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

import playhead
from playhead.db.blobs import Objects
from playhead.db.packs import free_unused
from playhead.exchange import Labels
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.settings import load_settings

from support.fleet import S3_ACCESS, fresh_blobs, fresh_store, sql
from support.project import Project
from support.provider import free_port
from support.replies import question
from support.spooling import exchange, spool


@pytest.fixture
def objects(project, monkeypatch):
    project.store["blobs"] = fresh_blobs(monkeypatch)
    project.configure()
    return Objects(project.store["blobs"])


@pytest.fixture
def machine(tmp_path, provider, monkeypatch):
    """Go to one of a fleet's machines, by name."""
    with fresh_store(monkeypatch) as store:

        def go_to(name):
            project = Project(tmp_path / name, provider.url, store)
            monkeypatch.chdir(project.path)
            return project

        yield go_to


def packs(objects):
    return {key: objects.get(key) for key in objects.list("packs")}


def index(*exchanges):
    spool(*exchanges)
    with playhead.open_store() as store:
        store.catch_up()
    return exchanges


def assert_readable(exchanges):
    with playhead.open_store() as store:
        assert [store.exchange(each.id) for each in exchanges] == list(exchanges)


def calls(count, user=None):
    return [exchange(f"Question {n} {user}", f"Answer {n} {user}", labels=Labels(user=user)) for n in range(count)]


def test_a_batch_goes_into_one_pack_and_comes_back_exactly(project, objects):
    stored = index(*calls(20))
    assert len(packs(objects)) == 1
    assert sql("SELECT count(*) FROM pieces WHERE data IS NOT NULL") == [(0,)]
    assert_readable(stored)
    project.cli("reindex")
    assert [record["id"] for record in project.ls('"Answer 7"')] == [stored[7].id]


def test_one_body_may_be_partly_in_the_database_and_partly_in_packs(project, monkeypatch):
    project.store.pop("blobs", None)
    project.configure()
    turns = [{"role": "user", "content": f"Turn {n}. " * 200} for n in range(3)]
    stored = index(exchange({"model": "m", "messages": turns[:1]}))
    project.store["blobs"] = fresh_blobs(monkeypatch)
    project.configure()
    for length in (2, 3):
        stored += index(exchange({"model": "m", "messages": turns[:length]}))
    assert_readable(stored)
    project.cli("verify")


def test_a_changed_or_lost_pack_is_reported_and_never_served(project, objects):
    index(exchange())
    [(key, data)] = packs(objects).items()
    objects.put(key, bytes(len(data)))
    assert "damaged" in project.cli("show", "last", expect=2).stderr
    objects.delete(key)
    assert "is missing" in project.cli("show", "last", expect=2).stderr
    project.cli("verify", expect=1)


def test_a_store_that_lost_its_blobs_setting_says_so(project, objects):
    index(exchange())
    del project.store["blobs"]
    project.configure()
    assert "Set `blobs`" in project.cli("show", "last", expect=2).stderr


def test_calls_wait_in_the_spool_while_object_storage_is_down(project, monkeypatch):
    for name, value in (S3_ACCESS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}).items():
        monkeypatch.setenv(name, value)
    project.store["blobs"] = "s3://records/down"
    project.configure()
    ids = spool(exchange())
    assert "Cannot use s3://records/down" in project.cli("ls", expect=2).stderr
    del project.store["blobs"]
    project.configure()
    assert [record["id"] for record in project.ls()] == ids


def test_a_refusal_is_named_without_the_credentials(project, objects, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped-secret")
    spool(exchange())
    said = project.cli("ls", expect=2).stderr
    assert "SignatureDoesNotMatch" in said
    assert "mistyped-secret" not in said


def test_forgetting_leaves_no_dead_byte_in_any_pack(project, objects):
    kept = calls(10, user="bob")
    index(*kept, *calls(1, user="ann"))
    [before] = packs(objects)
    objects.put(before + "0", b"left by a commit that failed")
    project.cli("forget", "user:ann")
    [(after, data)] = packs(objects).items()
    assert after != before
    assert sql("SELECT sum(size) FROM pieces") == [(len(data),)]
    assert_readable(kept)


def test_pruning_rewrites_only_the_packs_that_are_mostly_dead(project, objects):
    project.configure('[[retention]]\nwhere = "user:ann"\nafter = "1d"\nsample = 0\n')
    old = [replace(each, started_us=1_600_000_000_000_000) for each in calls(21, user="ann")]
    kept = calls(11, user="bob")
    index(old[0], *kept[1:])
    [mostly_alive] = packs(objects)
    index(*old[1:11], kept[0])
    index(*old[11:])
    before = set(packs(objects))
    project.cli("prune")
    after = set(packs(objects))
    assert (len(before), len(after), before & after) == (3, 2, {mostly_alive})
    assert_readable(kept)


def test_a_store_given_the_prefix_of_another_leaves_its_packs_alone(project, objects, monkeypatch):
    kept = index(*calls(2))
    with monkeypatch.context() as elsewhere:
        other = Project(project.path / "other", project.upstream, {"blobs": objects.url})
        elsewhere.chdir(other.path)
        index(*calls(1, user="ann"))
        other.cli("forget", "user:ann")
    assert_readable(kept)


def test_readers_and_indexers_carry_on_while_packs_are_rewritten(project, objects):
    kept = calls(3, user="bob")
    index(*kept, *(exchange(f"Secret {n}", labels=Labels(user=f"ann{n}")) for n in range(4)))
    stop, faults = threading.Event(), []

    def repeat(work):
        try:
            while not stop.is_set():
                work()
        except Exception as error:
            faults.append(error)

    added = []
    jobs = [lambda: assert_readable(kept), lambda: added.extend(index(exchange(f"New {len(added)}")))]
    with contextlib.ExitStack() as running:
        for job in jobs:
            (thread := threading.Thread(target=repeat, args=(job,))).start()
            running.callback(thread.join)
        running.callback(stop.set)
        for n in range(4):
            project.cli("forget", f"user:ann{n}")
    assert faults == []
    assert_readable(kept + added)


def during_next_upload(monkeypatch, action):
    """Act once a pack is in the bucket, and before its writer goes on."""
    put = Objects.put

    def put_then_act(self, key, data):
        put(self, key, data)
        if key.startswith("packs/"):
            monkeypatch.setattr(Objects, "put", put)
            action()

    monkeypatch.setattr(Objects, "put", put_then_act)


def test_a_pack_that_a_cleanup_deletes_before_its_commit_is_put_again(machine, monkeypatch):
    with playhead.open_store(machine("other").path / "playhead.toml") as other:
        machine("uploader")
        during_next_upload(monkeypatch, lambda: free_unused(other.database, rewrite=False))
        assert_readable(index(*calls(3, user="bob")))
    assert playhead.verify().ok


@pytest.mark.parametrize("same_calls", [True, False])
def test_two_machines_that_upload_the_same_bodies_at_once_store_them_once(machine, monkeypatch, same_calls):
    other, ours = machine("other"), calls(3)
    theirs = ours[:2] if same_calls else calls(2)
    uploader = machine("uploader")

    def store_theirs():
        with playhead.open_store(other.path / "playhead.toml") as store:
            store.indexer.store(theirs)

    during_next_upload(monkeypatch, store_theirs)
    assert_readable([*index(*ours), *theirs])
    assert len(uploader.ls('"Answer 1"')) == (1 if same_calls else 2)
    if same_calls:  # They might have been forgotten meanwhile, so no spare copy may stay.
        held = packs(Objects(uploader.store["blobs"]))
        assert sql("SELECT sum(size) FROM pieces") == [(sum(map(len, held.values())),)]


def test_a_call_is_priced_and_its_prompt_shown_alike_on_other_machines(machine):
    first = machine("first")
    first.cli("prices", "import", first.write("list.csv", "model,input,output\nrare-model,1000,2000\n"))
    second = machine("second")
    assert "rare-model" in second.cli("prices", "ls").stdout
    second.write("prompts/support.md", "---\nversion: v3\n---\nsystem:\nQuote the policy.\n")
    with second.gateway() as gateway:
        gateway.call(question("Hi") | {"model": "rare-model", "playhead": {"prompt": "support"}})
    recorded = second.json("show", "last")
    assert float(recorded["cost"]["usd"]) > 0

    machine("third").cli("verify")
    assert "Quote the policy." in machine("fourth").cli("prompts", "show", "support@v3").stdout
    fifth = machine("fifth")
    fifth.cli("reindex")
    assert fifth.json("show", "last") == recorded


def test_a_finding_is_shared_and_once_forgotten_never_comes_back(machine):
    first = machine("first")
    [call] = index(*calls(1, user="ann"))
    result = Explanation(
        id="7c1e00", created_at=datetime.now(UTC), status="running", record=call.id, verdict="changed", summary=""
    )
    findings = Findings(load_settings())
    findings.save("explain", result.id, result)
    assert machine("early").cli("findings", "ls", "--json").stdout == ""
    findings.save("explain", result.id, replace(result, status="done"))
    assert json.loads(machine("second").cli("findings", "ls", "--json").stdout)["id"] == result.id

    machine("third").cli("forget", "user:ann")
    machine("first").cli("verify")
    assert list(first.path.glob(".playhead/findings/*.json")) == []
    assert machine("fourth").cli("findings", "ls", "--json").stdout == ""


def test_another_machine_serves_a_saved_version_and_never_a_draft(machine):
    text = "---\nversion: v1\nmodel: m\n---\nQuote the policy.\n"
    first = machine("first")
    first.write("prompts/support.md", text)
    with first.gateway() as gateway:
        id = gateway.call(question("Hi") | {"playhead": {"prompt": "support", "version": "v1"}}).id
    first.cli("replay", id, "--prompt-file", first.write("draft.md", text.replace("Quote", "Ignore")))
    first.ls()
    second = machine("second")
    second.write("prompts/support.md", text.replace("v1", "v2"))
    assert len(second.cli("prompts", "log", "support", "--json").stdout.splitlines()) == 3
    assert playhead.render("support", "v1", config=second.path).text == "Quote the policy."

import contextlib
import json
import random
import sqlite3
import threading

import pytest
from zstandard import ZstdDecompressor

import playhead
from playhead.exchange import Asked, Labels, Origin
from playhead.store import erasure
from playhead.store.objects import Objects

from support.fleet import fresh_store, sql
from support.project import Project, eventually
from support.replies import chat_reply, embeddings_reply, question
from support.spooling import exchange, spool

MARKER = "marker-7731 quokkafruit"


def holders(project, word="quokkafruit"):
    """Each file of the store, and each compressed value in its database, that holds the word."""
    folder, found = project.path / ".playhead", {}
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError, PermissionError):
            found[path.name] = path.read_bytes()
    if (folder / "index.sqlite").exists():
        with contextlib.closing(sqlite3.connect(folder / "index.sqlite")) as database:
            values = database.execute("SELECT data FROM pieces UNION ALL SELECT envelope FROM exchanges")
            found["decompressed"] = b"".join(ZstdDecompressor().decompress(value) for [value] in values)
    # The word index leaves out the letters that a word shares with the one before it.
    return [name for name, data in found.items() if word[2:].encode() in data]


def turns(*texts):
    roles = ["user", "assistant"]
    return {"model": "m", "messages": [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]}


@pytest.mark.embedded
def test_the_text_leaves_every_file_and_reindex_does_not_bring_it_back(project):
    asked = Asked(api="openai-chat", path="/chat/completions", body=json.dumps(question(f"{MARKER}!")).encode())
    secret = exchange(question(MARKER, system=f"You are {MARKER}."), MARKER, asked=asked, labels=Labels(tags=(MARKER,)))
    spool(exchange("before"), secret, exchange("after"))
    assert len(project.ls()) == 3
    assert {"index.sqlite", "decompressed"} <= set(holders(project))

    said = project.cli("forget", "marker-7731").stdout

    assert "Forgot 1 record." in said
    assert "promoted, exported" in said
    assert holders(project) == []
    assert project.json("reindex") == {"records": 2}
    assert (holders(project), project.ls("marker-7731"), len(project.ls("after"))) == ([], [], 1)
    project.cli("verify")
    with playhead.open_store() as store:
        assert store.series().whole.total.calls == 3


@pytest.mark.slow
def test_a_busy_server_gives_up_its_open_segment_and_loses_no_other_call(project, provider):
    stop, answered = threading.Event(), []
    with project.serve() as server:

        def keep_calling():
            while not stop.wait(0.01):
                answered.append(server.call(question(f"steady {len(answered)}")).id)

        caller = threading.Thread(target=keep_calling)
        caller.start()
        try:
            server.call(question(MARKER))
            eventually(lambda: answered)
            assert project.json("forget", "marker-7731")["records"] == 1
            assert holders(project) == []
        finally:
            stop.set()
            caller.join()
        assert {record["id"] for record in project.ls("steady")} == set(answered)
    project.cli("verify")


def test_neighbours_that_share_pieces_stay_exact_and_later_turns_are_counted(project):
    first, second = exchange(turns("hello")), exchange(turns("hello", "hi", MARKER))
    third = exchange(turns("hello", "hi", MARKER, "noted", "bye"))
    routed = exchange("other", asked=Asked(api="openai-chat", path="/chat/completions", body=second.request))
    spool(first, second, third, routed)

    assert playhead.forget(f"id:{second.id} marker-7731", dry_run=True).still_sharing == 1
    assert "also in 1 record" in project.cli("forget", f"id:{second.id}").stdout

    with playhead.open_store() as store:
        assert [store.exchange(each.id) for each in (first, third, routed)] == [first, third, routed]
        assert [record.id for record in store.find("quokkafruit")] == [third.id]
        with pytest.raises(playhead.RecordNotFound):
            store.get(second.id)


def test_replays_judges_embeddings_receipts_and_findings_go_with_their_record(project, provider):
    project.configure('[similarity]\nmodel = "openai/small"\n')

    def answer(request):
        if "input" in request.json:
            return request.reply(embeddings_reply(*([1, 0] for _ in request.json["input"])))
        return request.reply(chat_reply(json.dumps({"score": 1, "reason": MARKER})))

    provider.answer = answer
    with project.gateway() as gateway:
        secret = gateway.call(question(MARKER)).id
    replayed = playhead.replay(secret, key="once", check="judge:It is polite.")
    playhead.replay(replayed.replays[0].id)
    playhead.explain(secret, check="contains:absent", max_calls=12)
    [other] = spool(exchange("other"))
    assert {record["api"] for record in project.ls("is:internal")} == {"openai-chat", "openai-embeddings"}

    result = playhead.forget(f"id:{secret}")

    assert (result.records, result.findings, result.unfinished) == (1, 1, ())
    assert [record["id"] for kind in ("call", "replay", "internal") for record in project.ls(f"is:{kind}")] == [other]
    assert (playhead.findings(), holders(project)) == ([], [])
    assert not list(project.path.glob(".playhead/replay-keys/*.json"))


def test_a_name_leaves_the_budgets_ledger_and_the_sums_stay(project, provider):
    project.configure(
        '[[prices]]\nmodel = "m"\ninput = 1000\noutput = 1000\n'
        '[[budgets]]\nper = "user"\nlimit_usd = 5\nperiod = "month"\n'
    )
    with project.gateway() as gateway:
        for user in ("quokkafruit", "ada"):
            gateway.call(question(), headers={"x-playhead-user": user})
    [ledger] = project.path.glob(".playhead/budgets/*.ledger")
    before = [json.loads(line) for line in ledger.read_bytes().splitlines() if line]

    project.cli("forget", "user:quokkafruit")

    assert holders(project) == []
    assert [json.loads(line) for line in ledger.read_bytes().splitlines() if line] == [[*before[0][:2], ""], before[1]]


def test_damaged_bytes_go_if_they_hold_the_words_and_are_named_if_not(project):
    spool(exchange(MARKER, "flipped"), exchange("whole"), exchange("unrelated", "flipped"))
    [segment] = project.path.glob(".playhead/spool/*.spool")
    segment.write_bytes(segment.read_bytes().replace(b"flipped", b"flopped"))

    said = project.cli("forget", "marker-7731").stdout

    assert holders(project) == []
    assert "the 1 file left in" in said


def test_a_second_run_finishes_one_that_was_cut_short(project):
    [secret] = spool(exchange(MARKER))
    spool(exchange(f"{MARKER} again", origin=Origin(kind="replay", replay_of=secret)))
    with playhead.open_store() as store:
        store.catch_up()
        with store.database.writing() as connection:
            erasure.erase(connection, [1], "forgotten")

    result = playhead.forget(f"id:{secret}")

    assert (result.records, result.related, holders(project)) == (0, 1, [])


def test_a_list_being_read_passes_over_what_is_erased_meanwhile(project):
    spool(*(exchange(f"call {at}", labels=Labels(user="ada" if at % 2 else "bo")) for at in range(4)))
    with playhead.open_store() as store:
        found = store.find()
        assert next(found).user == "ada"
        playhead.forget("user:ada")
        assert [record.user for record in found] == ["bo", "bo"]


def test_in_a_fleet_the_text_leaves_the_tables_and_the_bucket(project, monkeypatch):
    with fresh_store(monkeypatch) as settings:
        Project(project.path, project.upstream, settings)
        kept = exchange("before")
        spool(kept, exchange(question(MARKER, system=f"You are {MARKER}."), MARKER))
        bucket = Objects(settings["blobs"])

        def stored():
            packs = b"".join(bucket.get(key) for key in bucket.list("packs"))
            rows = [sql(f"SELECT each::text FROM {table} each") for table in ("words", "records", "rollups")]
            return ZstdDecompressor().stream_reader(packs, read_across_frames=True).read().decode(), str(rows)

        assert len(project.ls()) == 2
        assert all("quokkafruit" in each for each in stored())

        assert "PostgreSQL's write-ahead log" in project.cli("forget", "marker-7731").stdout

        assert not any("quokkafruit" in each for each in stored())
        with playhead.open_store() as store:
            assert store.exchange(kept.id) == kept
        project.cli("verify")


def test_a_dry_run_and_an_empty_filter_erase_nothing(project):
    assert project.json("forget", "anything")["records"] == 0
    spool(exchange(MARKER))
    assert "Would forget 1 record." in project.cli("forget", "marker-7731", "--dry-run").stdout
    for empty in ([], [" "]):
        assert "Say what to forget" in project.cli("forget", *empty, "--yes", expect=2).stderr
    assert len(project.ls("marker-7731")) == 1


def test_words_of_a_collected_piece_never_lead_to_a_newer_one(project):
    spool(*(exchange(f"filler {number}") for number in range(50)), exchange(MARKER, MARKER))
    with playhead.open_store() as store:
        store.catch_up()
        with store.database.writing() as connection:
            erasure.erase(connection, [51], "pruned")
        erasure.collect(store.database)
        spool(exchange("newer", "newest"))
        assert (store.count("quokkafruit"), store.count("newer")) == (0, 1)
        [again] = spool(repeated := exchange(MARKER, MARKER))
        assert (store.exchange(again), store.count("quokkafruit")) == (repeated, 1)


@pytest.mark.slow
@pytest.mark.embedded
def test_the_disk_comes_back_in_proportion(project):
    def size():
        return sum(path.stat().st_size for path in project.path.glob(".playhead/index.sqlite*"))

    noise = random.Random(1).randbytes
    texts = [" ".join(noise(4).hex() for _ in range(600)) for _ in range(200)]
    spool(*(exchange(text, labels=Labels(user="ada" if at % 10 else "bo")) for at, text in enumerate(texts)))
    assert len(project.ls()) == 200
    before = size()

    assert playhead.forget("user:ada").records == 180

    assert size() < before * 0.2

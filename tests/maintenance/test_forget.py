import contextlib
import json
import random
import sqlite3
import threading

import pytest
from zstandard import ZstdDecompressor

import playhead
from playhead.db import delete
from playhead.db.blobs import Objects
from playhead.exchange import CallerRequest, Labels, Origin, PromptUse
from playhead.spool.reader import set_aside

from support.fleet import fresh_store, sql
from support.project import Project, eventually
from support.replies import chat_reply, chat_stream, embeddings_reply, question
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
    asked = CallerRequest(api="openai-chat", path="/chat/completions", body=json.dumps(question(f"{MARKER}!")).encode())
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
    routed = exchange("other", asked=CallerRequest(api="openai-chat", path="/chat/completions", body=second.request))
    spool(first, second, third, routed)

    assert playhead.forget(f"id:{second.id} marker-7731", dry_run=True).still_sharing == 2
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
        for user, capture in (("Quokkafruit", "nothing"), ("ada", "everything")):
            gateway.call(question(), headers={"x-playhead-user": user, "x-playhead-capture": capture})
    [ledger] = project.path.glob(".playhead/budgets/*.ledger")
    before = [json.loads(line) for line in ledger.read_bytes().splitlines() if line]

    project.cli("forget", "user:quokkafruit")

    assert holders(project) == []
    assert [json.loads(line) for line in ledger.read_bytes().splitlines() if line] == [
        [*before[0][:2], "", *before[0][3:]],
        before[1],
    ]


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
            delete.erase(connection, [1], "forgotten")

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


def prune_one_among_many(store):
    """Its pieces are collected, but they are too few for the word index to be built again."""
    spool(*(exchange(f"filler {number}") for number in range(50)), exchange(MARKER, MARKER))
    store.catch_up()
    with store.database.writing() as connection:
        delete.erase(connection, [51], "pruned")
    delete.collect_garbage(store.database)


def test_words_of_a_collected_piece_never_lead_to_a_newer_one(project):
    with playhead.open_store() as store:
        prune_one_among_many(store)
        spool(exchange("newer", "newest"))
        assert (store.count("quokkafruit"), store.count("newer")) == (0, 1)
        [again] = spool(repeated := exchange(MARKER, MARKER))
        assert (store.exchange(again), store.count("quokkafruit")) == (repeated, 1)


@pytest.mark.embedded
def test_words_that_pruning_left_go_though_nothing_matches_and_are_not_rebuilt_twice(project):
    with playhead.open_store() as store:
        prune_one_among_many(store)
    for is_rebuilt in (True, False):
        reports = []
        assert playhead.forget("user:nobody", progress=lambda *done, seen=reports: seen.append(done)).records == 0
        assert bool(reports) == is_rebuilt
        assert not any(b"quokkafruit" in path.read_bytes().lower() for path in project.path.glob(".playhead/index*"))


@pytest.mark.slow
@pytest.mark.embedded
def test_the_disk_comes_back_in_proportion(project):
    def size():
        return sum(path.stat().st_size for path in project.path.glob(".playhead/index.sqlite*"))

    noise = random.Random(1).randbytes
    texts = [" ".join(noise(4).hex() for _ in range(1200)) for _ in range(200)]
    spool(*(exchange(text, labels=Labels(user="ada" if at % 10 else "bo")) for at, text in enumerate(texts)))
    assert len(project.ls()) == 200
    before = size()

    assert playhead.forget("user:ada").records == 180

    assert size() < before * 0.2


PRUNE_CALLS = '[[retention]]\nwhere = "{}"\nafter = "0s"\n'
KEY = "sk-proj-" + "".join(random.Random(7).choices("abcdefghXYZQW0123456789_-", k=156))


def everything(project):
    return {record["id"] for kind in ("call", "replay", "internal") for record in project.ls(f"is:{kind}")}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("filter", ["user:ADA@example.com", "user:ada@*", "tag:hers model:m", "user:ada@* quokkafruit"])
def test_a_judge_of_a_replay_goes_though_the_call_and_the_replay_were_pruned(project, provider, filter):
    provider.answer = lambda request: request.reply(chat_reply(json.dumps({"score": 1})))
    with project.gateway() as gateway:
        hers = gateway.call(question(MARKER), headers={"x-playhead-user": "ada@example.com", "x-playhead-tags": "hers"})
        his = gateway.call(question("his"), headers={"x-playhead-user": "bo"})
    for call in (hers, his):
        playhead.replay(call.id, key="once", check="judge:It is polite.")
    project.configure(PRUNE_CALLS.format("not:is:internal"))
    playhead.prune()
    judges, about_her = everything(project), {each["id"] for each in project.ls("is:internal", "quokkafruit")}
    assert about_her < judges

    result = playhead.forget(filter)

    assert (result.related, everything(project)) == (len(about_her), judges - about_her)
    assert result.related > 0
    assert not any("0.1.0" in note for note in result.notes)
    project.cli("verify")
    if not project.store:
        assert holders(project) == []


def test_a_pruned_call_keeps_no_name_and_is_still_forgotten_by_it(project):
    old = {"started_us": 10**15}
    hers, his = spool(*(exchange(labels=Labels(user=user), **old) for user in ("Quokkafruit", "bo")))
    project.configure(PRUNE_CALLS.format(""))
    playhead.prune()
    assert holders(project) == []

    assert "1 pruned record" in project.cli("forget", "user:quokkafruit").stdout

    assert "(forgotten)" in project.cli("show", hers, expect=2).stderr
    assert "(pruned)" in project.cli("show", his, expect=2).stderr
    project.cli("verify")


def test_lineage_that_an_older_release_wrote_still_leads_to_its_calls(project):
    internal = Origin(kind="internal")
    hers, unknown = spool(exchange(MARKER, labels=Labels(user="ada")), exchange())
    spool(
        exchange(MARKER, origin=Origin(kind="replay", replay_of=hers), labels=Labels(user="ada")),
        *(exchange(MARKER, origin=internal, labels=Labels(tags=(tag + hers,))) for tag in ("judged:", "embedded:")),
    )
    [orphan] = spool(exchange(origin=internal, labels=Labels(tags=(f"judged:{unknown}",))))
    with playhead.open_store() as store:
        store.catch_up()
        with store.database.writing() as connection:
            delete.erase(connection, [1, 2], "pruned")

    result = playhead.forget("user:ada")

    assert (everything(project), result.pruned) == ({orphan}, 1)
    assert any("holds 1 call made from" in note for note in result.notes)
    assert playhead.forget(f"id:{unknown}").related == 1


@pytest.mark.slow_after_first
@pytest.mark.parametrize("max_calls", [20, 0])
def test_trials_and_findings_that_borrowed_a_line_go_with_its_lender(project, provider, max_calls):
    provider.answer = lambda request: request.reply(chat_reply("bad" if MARKER in str(request.json) else "good"))
    with project.gateway() as gateway:
        his = gateway.call(question(system="You sell hats.\nBe brief."), headers={"x-playhead-user": "bo"}).id
        system = f"You sell hats.\nBe brief.\nThe customer is {MARKER}."
        hers = gateway.call(question(system=system), headers={"x-playhead-user": "ada"}).id
    finding = playhead.explain(his, against=hers, check="contains:good", max_calls=max_calls)
    if not max_calls:  # A trial as release 0.1.0 stored it, with no sources.
        origin = Origin(kind="replay", replay_of=his, replay_key=f"explain:{finding.id}")
        spool(exchange(question(system=system), origin=origin, labels=Labels(user="bo")))
    assert project.ls("user:bo", "is:replay", "quokkafruit")

    result = playhead.forget("user:ada")

    assert (project.ls("is:replay", "quokkafruit"), result.findings, holders(project)) == ([], 1, [])
    assert his in everything(project)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "header",
    [
        ("x-auth-request-email", "{}"),
        ("cf-access-authenticated-user-email", "{}"),
        ("cookie", "session=0123456789abcdef0123; uid={}"),
    ],
)
@pytest.mark.parametrize("user", ["ada.lovelace@example.com", "user-7f3a9c21d4e8b605"])
def test_a_header_that_names_the_user_does_not_make_the_name_a_secret(project, gateway, header, user):
    sent = question(f"I am {user}.")
    id = gateway.call(sent, headers={"x-playhead-user": user, header[0]: header[1].format(user)}).id
    with playhead.open_store() as store:
        assert (store.get(id).user, store.get(id).masked) == (user, False)
        assert json.loads(store.exchange(id).request) == sent
    playhead.replay(id)
    result = playhead.forget(f"user:{user}")
    assert (result.records, everything(project)) == (2, set())


def test_sessions_that_are_named_by_their_cookies_stay_apart_and_secret(project, gateway):
    for token in ("0123456789quokkafruit", "0123456789abcdefghijk"):
        gateway.call(question(), headers={"x-playhead-session": token, "cookie": f"sessionid={token}"})
    assert (len({each["session"] for each in project.ls()}), holders(project)) == (2, [])
    assert playhead.forget("session:0123456789quokkafruit").records == 1


def test_a_name_is_forgotten_in_any_case_form_encoding_and_length(project, gateway):
    for user in ("José".encode("latin-1"), "JOSE\u0301".encode(), "Jose", "u" * 900 + "@eu"):
        gateway.call(question(), headers={"x-playhead-user": user})
    gateway.call(question(), headers={"x-playhead-tags": ",".join([*map(str, range(70)), "t" * 3000 + "Health"])})
    spool(exchange(labels=Labels(user="Jos\ufffd")))
    assert [playhead.forget(each).records for each in ("user:josé", "user:*@EU", "tag:*health")] == [3, 1, 1]
    assert [each["user"] for each in project.ls()] == ["Jose"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("words", [KEY, KEY[:20], KEY[:12] + "*", KEY[40:70], f'"is {KEY}"'])
def test_a_long_key_is_found_whole_or_in_part(project, words):
    text = f"My key\nis {KEY} now."
    stream = b"".join(chat_stream(*[text[at : at + 7] for at in range(0, len(text), 7)]))
    spool(exchange(text), exchange("Say it", text), exchange(question("Again", stream=True), stream))
    [other] = spool(exchange(f"My key is sk-proj-{KEY[::-1]}"))
    assert (project.json("forget", words)["records"], everything(project)) == (3, {other})


def test_words_are_found_outside_the_bodies_but_not_in_what_every_call_has(project):
    usual = (("user-agent", "OpenAI/Python 2.1"),)
    variables = json.dumps({"id": f"a\n{MARKER}"}).encode()
    asked = CallerRequest(api="openai-chat", path="/chat/completions", body=json.dumps(question(MARKER)).encode())
    choices = {"choices": [{"message": {"content": "first"}}, {"index": 1, "message": {"content": MARKER}}]}
    spool(
        exchange(prompt=PromptUse(name="p", version="1", template_hash="", variables=variables)),
        exchange(request_headers=(("x-customer", MARKER),)),
        exchange(labels=Labels(user="quokkafruit@example.com")),
        exchange(path="/chat/completions?note=quokkafruit"),
        exchange(asked=asked),
        exchange(response=choices),
    )
    [other] = spool(exchange("quokkafruits", request_headers=usual))
    assert [playhead.forget(word, dry_run=True).records for word in ("python", "assistant", "stop")] == [0, 0, 0]
    assert (playhead.forget("quokkafruit").records, everything(project)) == (6, {other})


@pytest.mark.parametrize("filter", ["user:ada", "quokkafruit"])
def test_a_draft_goes_with_the_only_replays_that_used_it(project, gateway, filter):
    project.write("prompts/support.md", "---\nversion: v1\n---\nYou sell hats.")
    draft = project.write("draft.md", f"---\nversion: v2\n---\nYou sell hats to {MARKER}.")
    asked = question() | {"playhead": {"prompt": "support"}}
    id = gateway.call(asked, headers={"x-playhead-user": "ada"}).id
    project.cli("replay", id, "--prompt-file", draft)

    playhead.forget(filter)

    assert holders(project) == []
    assert holders(project, "You sell hats")


def test_a_call_that_was_set_aside_goes_and_its_neighbour_stays(project):
    spool(exchange())
    folder = project.path / ".playhead"
    his = exchange("metadata about canada", labels=Labels(user="bo"))
    set_aside(folder / "spool", [exchange(question(MARKER, user="Ada")), his])

    playhead.forget("user:ada")

    assert holders(project) == []
    [file] = folder.glob("damaged/*.spool")
    file.rename(folder / "spool" / file.name)
    assert his.id in everything(project)


def test_a_call_that_was_under_way_is_erased_when_it_arrives(project):
    [secret] = spool(exchange(MARKER))
    replay = exchange(MARKER, origin=Origin(kind="replay", replay_of=secret))
    judge = exchange(MARKER, origin=Origin(kind="internal", sources=(replay.id,)))
    playhead.forget(f"id:{secret}")

    spool(replay, judge)

    assert everything(project) == set()
    playhead.prune()
    assert holders(project) == []
    project.cli("verify")


@pytest.mark.embedded
def test_an_index_that_was_left_behind_by_a_migration_is_an_error(project, monkeypatch):
    spool(exchange(MARKER))
    assert len(project.ls()) == 1
    with fresh_store(monkeypatch) as settings:
        Project(project.path, project.upstream, settings).cli("migrate")
        assert "index.sqlite" in project.cli("forget", "marker-7731", expect=2).stderr

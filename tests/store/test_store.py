import base64
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import playhead
from playhead.exchange import Labels, Origin

from support.fleet import sql
from support.project import eventually
from support.replies import chat_reply, chat_stream, question
from support.spooling import exchange, spool

FOLDER = Path(".playhead")
DATABASE = FOLDER / "index.sqlite"


@pytest.fixture
def store():
    with playhead.open_store() as store:
        yield store


def ids(records):
    return [record.id for record in records]


def segments():
    return [path for path in (FOLDER / "spool").iterdir() if path.suffix != ".lock"]


@pytest.mark.embedded
def test_reading_where_there_is_no_store_finds_nothing_and_makes_nothing(store):
    assert (list(store.find()), store.count("refund"), store.reindex()) == ([], 0, 0)
    with pytest.raises(playhead.RecordNotFound, match="playhead run"):
        store.get()
    assert list(Path().iterdir()) == []


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
@pytest.mark.embedded
def test_the_store_is_private_and_ignored_by_git(store):
    spool(exchange())
    store.catch_up()
    assert (FOLDER / ".gitignore").read_text(encoding="utf-8") == "*\n"
    assert [path for path in (FOLDER, *FOLDER.glob("index.sqlite*")) if path.stat().st_mode & 0o077] == []


def test_provider_ids_that_repeat_are_separate_records(gateway, store):
    sent = [gateway.call(question()).id for _ in range(3)]
    assert len(set(sent)) == 3
    assert ids(store.find()) == sent[::-1]


def test_nul_in_text_is_kept_and_costs_no_other_call(gateway, provider, store):
    provider.says("a\0b")
    bodies = [question("before"), question("left\0right", user="u\0v", model="m\0"), question("after")]
    sent = [gateway.call(body).id for body in bodies]
    assert [json.loads(store.request(id)) for id in sent] == bodies
    [found] = store.find("right user:u*v")
    assert (found.id, found.user, found.response.text) == (sent[1], "u\0v", "a\0b")


def test_a_full_record_has_what_a_summary_leaves_out(gateway, provider, store):
    provider.streams(chat_stream("Hel", "lo"))
    gateway.call(question(stream=True))
    [full], [summary] = store.find(), store.find(summary=True)
    assert (full.response.text, summary.response, summary.timing.chunks) == ("Hello", None, ())
    assert sum(chunk.size for chunk in full.timing.chunks) == len(store.response("last"))
    assert full.to_dict(summary=True) == summary.to_dict(summary=True)


def test_a_record_is_named_by_a_unique_prefix_in_any_case(store):
    spool(exchange(id="abc1"), exchange(id="abd2"), exchange(id="e3", origin=Origin(kind="replay", replay_of="abc1")))
    assert (store.get(" ABC").id, store.get("last").id, store.get("e").id) == ("abc1", "abd2", "e3")
    with pytest.raises(playhead.RecordNotFound, match="abc1 and abd2"):
        store.get("ab")
    for unknown in ("", "%", "a_c", "\0", "\ud800"):
        with pytest.raises(playhead.RecordNotFound, match="playhead ls"):
            store.get(unknown)


def test_replays_come_oldest_first_and_can_be_picked_by_key(store):
    [original] = spool(exchange())
    made = spool(*[exchange(origin=Origin(kind="replay", replay_of=original, replay_key=key)) for key in "aba"])
    assert ids(store.replays(original)) == made
    assert ids(store.replays(original, key="a")) == made[::2]


def test_paging_over_equal_times_gives_each_record_once(store):
    sent = spool(*[exchange(started_us=1_700_000_000_000_000) for _ in range(1200)])[::-1]
    paged = []
    while page := ids(store.find(limit=550, summary=True, before=paged[-1] if paged else None)):
        paged += page
    assert paged == ids(store.find(summary=True)) == sent
    assert list(store.find(limit=0)) == []


texts = st.text(st.sampled_from('ab "\\{}[],:\n\0é한😀\ud800'), max_size=8)
long_texts = st.builds(lambda text, times: text * times, texts, st.sampled_from([1, 200, 3000]))
values = st.recursive(
    st.none() | st.floats() | st.integers() | long_texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
requests = st.builds(
    lambda body, indent, ascii: json.dumps(body, indent=indent, ensure_ascii=ascii).encode(errors="surrogatepass"),
    st.fixed_dictionaries({"system": values, "messages": st.lists(values, max_size=12) | values, "tools": values}),
    st.sampled_from([None, 1]),
    st.booleans(),
)


@pytest.mark.slow
@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(request=requests | st.binary(), response=st.binary(), cut=st.integers(0, 200))
def test_any_bytes_come_back_exactly(store, request, response, cut):
    sent = [exchange(body, response) for body in (request, request[:cut], b"\xef\xbb\xbf " + request + b"\r\n")]
    assert [store.exchange(id) for id in spool(*sent)] == sent


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "body",
    [
        b'{"messages": [{"a": 1}], "tools": "%b", "messages": [{"b": 2}, {"c": 3}]}' % (b"x " * 600),
        b'{"messages": [' + b"[" * 50_000 + b"]" * 50_000 + b"]}",
        json.dumps({"messages": [{"content": str(n)} for n in range(10_000)]}).encode(),
        json.dumps({"messages": list(range(30_000))}).encode(),
    ],
    ids=["repeated key", "deep", "many messages", "many numbers"],
)
def test_odd_bodies_come_back_exactly_from_a_bounded_number_of_pieces(store, body):
    [id] = spool(exchange(body))
    assert store.request(id) == body
    assert sql("SELECT count(*) FROM links")[0][0] <= 4096


@pytest.mark.slow
@pytest.mark.parametrize("extra", [{}, {"temperature": float("nan"), "note": "\ud83d"}], ids=["strict", "lenient"])
@pytest.mark.embedded
def test_an_agents_turns_take_twenty_times_less_disk_than_was_sent(extra):
    noise = random.Random(1).randbytes
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(noise(50_000)).decode()},
    }
    history, turns = [], []
    for turn in range(100):
        history.append({"role": "tool", "content": base64.b64encode(noise(3000)).decode()})
        opening = {"role": "user", "content": [{"type": "text", "text": f"It is turn {turn // 5}."}, image]}
        turns.append(exchange({"model": "m", "messages": [opening, *history], **extra}, f"Step {turn}"))
    for half in (turns[:50], turns[50:]):
        spool(*half)
        with playhead.open_store() as store:
            assert [store.request(turn.id) for turn in half] == [turn.request for turn in half]
    on_disk = sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file())
    assert on_disk * 20 < sum(len(turn.request) for turn in turns)


def test_a_call_spooled_twice_is_stored_once_and_the_spool_is_emptied(store):
    call = exchange()
    spool(call, call)
    spool(call)
    assert ids(store.find()) == [call.id]
    assert (segments(), sql("SELECT * FROM offsets")) == ([], [])


def test_readers_at_the_same_time_each_see_every_call():
    for _ in range(3):
        spool(*[exchange(f"Question {n}") for n in range(100)])

    def count(_):
        with playhead.open_store() as store:
            return store.count()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(count, range(6))) == [300] * 6


def test_catching_up_reports_progress_to_the_end(store):
    spool(exchange())
    size, seen = segments()[0].stat().st_size, []
    store.catch_up(progress=lambda done, total: seen.append((done, total)))
    assert seen == [(0, size), (size, size)]


@pytest.mark.embedded
@pytest.mark.slow
def test_a_running_gateway_indexes_by_itself_and_gives_the_log_back(project):
    with project.serve() as gateway:
        gateway.call(question())
        eventually(lambda: DATABASE.exists() and sql("SELECT * FROM records"))
        assert eventually(lambda: (FOLDER / "index.sqlite-wal").stat().st_size == 0)


def test_a_damaged_frame_is_reported_and_costs_no_other_call(store, caplog):
    first, _, last = spool(exchange("first"), exchange("second"), exchange("third"))
    [segment] = segments()
    segment.write_bytes(segment.read_bytes().replace(b"second", b"SECOND"))
    assert ids(store.find()) == [last, first]
    [kept] = (FOLDER / "damaged").iterdir()
    assert kept.name in caplog.text


@pytest.mark.embedded
def test_a_batch_that_fails_is_stored_whole_later(store):
    spool(exchange("first"))
    store.catch_up()
    sql("CREATE TRIGGER refuse BEFORE INSERT ON records BEGIN SELECT RAISE(ABORT, 'no room'); END")
    spool(call := exchange("second"))
    with pytest.raises(playhead.StoreError, match="no room"):
        store.catch_up()
    sql("DROP TRIGGER refuse")
    assert store.request(call.id) == call.request


def test_a_count_too_large_for_the_index_costs_no_call(store):
    sent = spool(exchange(response=chat_reply("Hi", usage=(10**30, 2**63 - 1))), exchange())
    assert ids(store.find()) == sent[::-1]


@pytest.mark.skipif(os.name == "nt", reason="Windows does not delete open files")
@pytest.mark.embedded
def test_a_store_deleted_while_open_starts_again(store):
    spool(exchange("same question"))
    store.catch_up()
    shutil.rmtree(FOLDER)
    spool(call := exchange("same question"))
    store.catch_up()
    with playhead.open_store() as other:
        assert (ids(other.find()), other.request(call.id)) == ([call.id], call.request)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE pieces SET data = hash, pack = NULL WHERE id = 1",
        pytest.param(
            "UPDATE pieces SET data = (SELECT data FROM pieces WHERE id = 2) WHERE id = 1", marks=pytest.mark.embedded
        ),
        "UPDATE links SET parent = id",
        "UPDATE exchanges SET response_piece = 1",
        "UPDATE exchanges SET envelope = substr(envelope, 1, 20)",
    ],
)
def test_changed_bytes_are_noticed_on_reading(store, damage):
    [id] = spool(exchange())
    store.catch_up()
    sql(damage)
    with pytest.raises(playhead.StoreError, match=f"{id} is damaged"):
        store.request(id)


@pytest.mark.embedded
def test_a_file_that_is_no_database_gives_a_next_step_and_the_spool_is_kept(store):
    spool(exchange())
    DATABASE.write_bytes(b"not a database" * 100)
    with pytest.raises(playhead.StoreError, match="move it away"):
        store.count()
    DATABASE.unlink()
    assert store.count() == 1


def test_a_newer_store_asks_for_an_upgrade():
    spool(exchange())
    with playhead.open_store() as store:
        store.catch_up()
    sql("UPDATE alembic_version SET version_num = '9999'")
    with playhead.open_store() as store, pytest.raises(playhead.StoreError, match="Upgrade Playhead"):
        store.count()


@pytest.mark.embedded
def test_the_migrations_make_the_schema_that_a_new_store_has():
    def schema():
        spool(exchange())
        with playhead.open_store() as store:
            assert store.count("hello") == 1
        objects = sql("SELECT name, sql FROM sqlite_schema WHERE name NOT LIKE '%alembic%' ORDER BY name")
        # A column that a migration adds comes last, and no query depends on their order.
        parts = {name: sorted(map(str.strip, text.split(","))) for name, text in objects if name == "records"}
        return dict(objects) | parts, sql("SELECT * FROM alembic_version")

    declared = schema()
    DATABASE.unlink()
    sql("CREATE TABLE alembic_version (version_num TEXT)")
    assert schema() == declared


def test_tags_keep_their_order_and_changes_survive_reindexing(store):
    [id] = spool(exchange(labels=Labels(tags=("web", "beta", "web", "eu"))))
    assert store.tag("last", add=[" golden ", "web"], remove=["beta", "absent"]).tags == ("web", "eu", "golden")
    store.reindex()
    assert store.get(id).tags == ("web", "eu", "golden")
    assert (store.count("tag:golden"), store.count("tag:beta")) == (1, 0)


@pytest.mark.parametrize("tag", ["", " ", "a,b", "a\nb", "\x1b[31m", "\ud800", "x" * 201])
def test_a_bad_tag_is_refused_and_changes_nothing(store, tag):
    spool(exchange())
    with pytest.raises(playhead.PlayheadError, match="cannot be a tag"):
        store.tag("last", add=["fine", tag])
    assert store.get().tags == ()


@pytest.mark.embedded
def test_reindex_mends_the_records_and_the_words(store):
    spool(exchange("refund please", "granted"), exchange("other"))
    before = list(store.find())
    sql("UPDATE records SET summary = x'00', scenario = 'wrong'")
    sql("INSERT INTO words (words) VALUES ('delete-all')")
    with pytest.raises(playhead.StoreError, match="playhead reindex"):
        store.get()
    assert store.reindex() == 2
    assert list(store.find()) == before
    assert (store.count("refund granted"), store.count("scenario:wrong")) == (1, 0)
    assert sql("PRAGMA freelist_count") == [(0,)]


def test_calls_indexed_during_a_reindex_can_be_searched(store):
    spool(exchange("early"))
    late = []

    def record_another(done, total):
        late.extend(spool(exchange(f"late {len(late)}")))
        store.catch_up()

    store.reindex(progress=record_another)
    assert len(late) >= 2
    assert (ids(store.find("late")), store.count("early")) == (late[::-1], 1)


def test_an_interrupted_reindex_leaves_the_store_whole(store):
    spool(exchange("refund"))

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.reindex(progress=interrupt)
    assert (store.count("refund"), store.reindex(), store.count("refund")) == (1, 1, 1)

"""What is particular to PostgreSQL. With PLAYHEAD_TEST_STORE=fleet, the store's own tests run on it too."""

import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import filelock
import pytest

import playhead
from playhead.exchange import Labels

from support.fleet import fresh_database, sql
from support.project import eventually
from support.provider import free_port
from support.replies import question
from support.spooling import exchange, spool

PASSWORD = "sesame51c7"
_TERMINATE = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = '{}'"


@pytest.fixture
def url(project):
    with fresh_database() as url:
        use(project, url)
        yield url


@pytest.fixture
def store(url):
    with playhead.open_store() as store:
        yield store


def use(project, url):
    project.store = {"database": url}
    project.configure()


def machine(project, url, name):
    """The settings file of another machine, which has a folder of its own."""
    return project.write(f"{name}/playhead.toml", f'[store]\ndatabase = "{url}"\n')


def found(store, phrase):
    return [record.id for record in store.find([phrase], summary=True)]


def test_a_machine_with_no_folder_reads_what_another_recorded(project, url, gateway):
    id = gateway.call(question("Where is my refund?")).id
    assert project.json("show", "last")["id"] == id
    other = machine(project, url.replace("postgresql:", "postgres:"), "other")
    with playhead.open_store(other) as store:
        assert (found(store, "refund"), store.get().response.text) == ([id], gateway.record()["response"]["text"])
    assert list(other.parent.iterdir()) == [other]
    assert not (project.path / ".playhead/index.sqlite").exists()


def test_machines_that_start_at_once_with_the_same_calls_store_each_once(project, url):
    sent = spool(*[exchange(f"Question {n}") for n in range(50)])
    machines = [machine(project, url, name) for name in "abcd"]
    for config in machines:
        shutil.copytree(project.path / ".playhead", config.parent / ".playhead")

    def read(config):
        with playhead.open_store(config) as store:
            return found(store, "question"), store.series().whole.total.calls

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, machines)) == [(sent[::-1], 50)] * 4


def test_emptying_one_spool_keeps_the_place_reached_in_another(store):
    store.count()
    sql("INSERT INTO offsets VALUES ('elsewhere', 7)")
    spool(exchange())
    store.catch_up()
    assert sql("SELECT * FROM offsets") == [("elsewhere", 7)]


def test_phrases_are_found_past_the_limits_of_postgresqls_own_search(store):
    noise = random.Random(1)
    words = [noise.randbytes(30).hex() for _ in range(20_000)]
    [id] = spool(exchange("the cat " * 300 + " ".join(words) + " the end " + "я" * 3000 + " 退款政策"))
    window_edge = " ".join(words[2350:2500])
    hits = ["the end", "cat the cat", "the en*", "я" * 3000, "款政", window_edge]
    misses = ["end the", "the the", "the en", "he end", "政款", f"{words[9]} {words[11]}"]
    assert [phrase for phrase in hits + misses if found(store, phrase) == [id]] == hits


def test_labels_too_long_for_an_index_cost_no_call_and_stay_distinct(store):
    user = random.Random(1).randbytes(4000).hex()
    error = {"error": {"code": user, "message": "No"}}
    ids = spool(*[exchange(question(user=user + end), error, status=400) for end in "ab"])
    [record] = store.find(f"user:{user}a")
    assert (record.id, record.user, store.count(f"user:{user[:50]}*")) == (ids[0], user + "a", 2)


def test_nul_in_a_record_does_not_stop_its_statistics(store):
    spool(exchange(question(user="a\0b"), labels=Labels(session="\\u0000")))
    assert [store.stats(by=by).total.calls for by in ("model", "day", "user")] == [1, 1, 1]


def test_a_lock_is_shared_by_machines_and_freed_when_its_holder_dies(project, url, store):
    program = "import playhead; lock = playhead.open_store().database.lock('duty'); lock.acquire(); print(); input()"
    folder, pipes = machine(project, url, "other").parent, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program], cwd=folder, **pipes) as holder:
        holder.stdout.readline()
        with store.database.lock("another duty"), pytest.raises(filelock.Timeout):
            store.database.lock("duty").acquire(blocking=False)
        holder.kill()
    for _ in range(2):
        with store.database.lock("duty").acquire(timeout=20), pytest.raises(filelock.Timeout):
            store.database.lock("duty").acquire(timeout=0.05)


def test_a_store_carries_on_after_its_connections_are_cut(project, url):
    name = url[-20:]
    use(project, f"{url}&application_name={name}")
    with playhead.open_store() as store:
        spool(exchange())
        assert store.count() == 1
        use(project, url)
        assert sql(_TERMINATE.format(name))
        spool(exchange())
        assert store.count() == 2


def test_a_dead_database_fails_no_call_and_the_calls_arrive_later(project, url, caplog):
    use(project, f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/records")
    with project.gateway() as gateway:
        reply = gateway.call(question())
        with playhead.open_store() as store, pytest.raises(playhead.StoreError, match="server is running") as error:
            store.count()
    assert reply.status == 200
    assert PASSWORD not in str(error.value) + caplog.text
    use(project, url)
    assert [record["id"] for record in eventually(project.ls)] == [reply.id]


@pytest.mark.parametrize(
    "address", ["mysql://me:{}@{}/db", "postgres://me:{}%zz@{}/db", "postgres://me:a@{}@{}/db", "postgres://me:a/{}@{}"]
)
def test_a_mistyped_url_is_refused_without_its_password(project, address):
    use(project, address.format(PASSWORD, f"127.0.0.1:{free_port()}"))
    with pytest.raises(playhead.PlayheadError, match="PostgreSQL URL") as error:
        playhead.open_store()
    assert PASSWORD not in str(error.value)


def test_the_migrations_make_the_schema_that_a_new_store_has(url):
    def schema():
        with playhead.open_store() as store:
            assert store.count("hello") == 0
        columns = (
            "SELECT table_name, column_name, data_type, collation_name, is_nullable FROM information_schema.columns"
        )
        return (
            sql(f"{columns} WHERE table_schema = current_schema() ORDER BY table_name, column_name"),
            sql("SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema() ORDER BY 1"),
        )

    declared = schema()
    sql(f"DROP TABLE {', '.join({table for table, *_ in declared[0]} - {'alembic_version'})}")
    sql("DELETE FROM alembic_version")
    assert schema() == declared

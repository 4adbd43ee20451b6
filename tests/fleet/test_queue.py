"""Gateways that upload and announce their calls, and workers that index them."""

import contextlib
import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import msgspec
import pytest
import zstandard

import playhead
from playhead.db.blobs import Objects
from playhead.fleet.broker import ANNOUNCED, DEAD, Broker
from playhead.fleet.consume import drain_batches, sweep_batches
from playhead.settings import load_settings
from playhead.store.batches import Batches

from support.project import PLAYHEAD, Project, eventually
from support.provider import free_port
from support.replies import chat_reply, question
from support.services import PASSWORD, PATIENCE_S, own_services
from support.spooling import exchange, spool

PRICE = '[[prices]]\nmodel = "m"\ninput = 1000\noutput = 1000\n'
SHARED = 'database = "postgresql://127.0.0.1:9/none"\nblobs = "s3://none"\n'


class Worker:
    """`playhead worker`, whose output goes to worker.log."""

    def __init__(self, project):
        self.file = project.path / "worker.log"
        with self.file.open("wb") as log:
            self.process = subprocess.Popen([*PLAYHEAD, "worker"], cwd=project.path, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.file.read_text(encoding="utf-8")

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_S)


def until(condition):
    """As `eventually`, but patient, and sparing of the services that it asks."""
    return eventually(lambda: threading.Event().wait(0.2) or condition(), PATIENCE_S)


def spooled(project):
    return list((project.path / ".playhead" / "spool").glob("*.spool"))


@pytest.mark.parametrize(
    ("store", "complaint"),
    [
        ('queue = "amqp://me:hunter2@127.0.0.1:9"', "needs store.database and store.blobs"),
        (f'{SHARED}queue = "redis://me:hunter2@127.0.0.1:9"', "not an AMQP URL"),
        (f'{SHARED}queue = "amqp://me:hunter2/x@127.0.0.1:9"', "percent-encoded"),
    ],
)
def test_a_queue_that_cannot_work_is_refused_without_its_password(project, store, complaint):
    project.configure(f"[store]\n{store}\n")
    said = project.cli("worker", expect=2).stderr
    assert complaint in said
    assert "hunter2" not in said


def test_dead_letters_need_a_queue(project):
    assert "There is no queue" in project.cli("worker", "--retry-dead", expect=2).stderr


def test_a_broker_that_is_down_is_named_without_its_password(project):
    address = f"127.0.0.1:{free_port()}"
    project.configure(f'[store]\n{SHARED}queue = "amqp://me:hunter2@{address}"\n')
    said = project.cli("worker", "--retry-dead", expect=2).stderr
    assert f"Cannot use the queue at {address}" in said
    assert "hunter2" not in said


def test_without_a_queue_a_worker_indexes_the_spool_and_stops_when_told(project):
    ids = spool(exchange())
    with Worker(project) as worker:
        until(lambda: not spooled(project))
        assert worker.stop() == 0
    assert [record["id"] for record in project.ls()] == ids


@pytest.fixture
def services(monkeypatch, project):
    with own_services() as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        project.configure(running.settings)
        yield running


@pytest.fixture
def machine(services, project, provider):
    """Makes a folder of its own on the same services. Only the settings of gateways have prices."""

    def make(name, settings=""):
        made = Project(project.path / name, provider.url)
        made.configure(services.settings + settings)
        return made

    return make


class Load:
    """Calls to each gateway in turn, with a ledger of the bytes sent and received under each id."""

    def __init__(self, gateways):
        self.gateways, self.ledger, self.done = gateways, {}, threading.Event()

    def __enter__(self):
        self.thread = ThreadPoolExecutor(1)
        self.calling = self.thread.submit(self.call)
        return self

    def __exit__(self, *exc):
        self.done.set()
        self.thread.shutdown()
        self.calling.result()

    def call(self):
        for number, gateway in enumerate(itertools.cycle(self.gateways)):
            if self.done.wait(0.03):
                return
            sent = json.dumps(question(f"Question {number} " + "é" * (number % 500))).encode()
            reply = gateway.call(sent)
            assert reply.status == 200, reply.body
            self.ledger[reply.id] = sent, reply.body

    def goes_on(self):
        goal = len(self.ledger) + 40
        until(lambda: self.calling.done() or len(self.ledger) >= goal)


@pytest.mark.timeout(900)
def test_every_answered_call_is_stored_once_through_an_outage_of_each_part(services, machine, provider):
    provider.answer = lambda request: request.reply(chat_reply(f"Re: {request.json['messages'][0]['content']}"))
    fronts = [machine(name, PRICE) for name in ("gateway-1", "gateway-2")]
    backs = [machine(name) for name in ("worker-1", "worker-2")]
    with contextlib.ExitStack() as running:
        # This folder has no spool and no receipts, so it sees only what the workers have stored.
        store = running.enter_context(playhead.open_store())
        workers = [running.enter_context(Worker(back)) for back in backs]
        gateways = [running.enter_context(front.serve()) for front in fronts]

        def workers_catch_up():
            answered = set(load.ledger)
            until(lambda: answered <= {record.id for record in store.find(summary=True)})

        def said(words):
            return sum(log.count(words) for log in [*(front.log for front in fronts), *(each.log for each in workers)])

        with Load(gateways) as load:
            load.goes_on()
            workers_catch_up()
            for service in (services.broker, services.database, services.objects):
                pauses = said("has paused")
                with service.stopped():
                    until(lambda before=pauses: said("has paused") >= before + 2)
                    load.goes_on()
                workers_catch_up()
            workers[0].process.kill()
            load.goes_on()
            workers[0] = running.enter_context(Worker(backs[0]))
            until(lambda: "is indexing" in workers[0].log)
            assert workers[1].stop() == 0
            load.goes_on()
        workers_catch_up()
        until(lambda: not Batches(store.settings).waiting() and not any(map(spooled, fronts)))

        records = list(store.find(summary=True))
        assert sorted(record.id for record in records) == sorted(load.ledger)
        assert len(provider.requests) == len(load.ledger)
        for record in records:
            stored = store.exchange(record.id)
            assert (stored.request, stored.response) == load.ledger[record.id]
            assert record.cost.usd == Decimal("0.03")
        assert running.enter_context(contextlib.closing(Broker(store.settings))).length(DEAD) == 0
        assert said(PASSWORD) == 0


@pytest.mark.timeout(600)
def test_batches_are_seen_at_home_or_set_aside_or_swept_up_but_never_lost(services, machine, project):
    settings = load_settings()
    batches, objects = Batches(settings), Objects(settings.store.blobs)
    with contextlib.closing(Broker(settings)) as broker, playhead.open_store() as store:
        # With no worker, a call that has left the spool is seen from its own machine.
        front = machine("gateway")
        with front.serve() as gateway:
            answered = gateway.call(question("A secret question")).id
            until(lambda: not spooled(front))
        assert (store.count(), broker.length(ANNOUNCED)) == (0, 1)
        message = broker.take(ANNOUNCED)
        assert json.loads(message.body) == {"batch": batches.waiting().pop()}
        broker.disconnect()
        with playhead.open_store(front.path) as home:
            assert home.get().id == answered

        # That message now names a batch that is gone, which is no fault; the next four are faults.
        elsewhere, mended = Batches(load_settings(machine("elsewhere").path)), exchange()
        (project.path / "elsewhere" / ".playhead").mkdir()
        objects.put("batches/damaged", b"not a batch")
        objects.put("batches/newer", zstandard.compress(msgspec.msgpack.encode({"format": 2, "exchanges": 0})))
        for body in (b"\xff", b'{"batch": "../packs/1"}', b'{"batch": "damaged"}', b'{"batch": "newer"}'):
            broker.publish(ANNOUNCED, body)
        with Worker(machine("worker")) as worker:
            until(lambda: worker.log.count("--retry-dead") == 4)
            assert "batches/damaged is damaged" in worker.log
            assert "batches/newer is from a newer Playhead" in worker.log
            elsewhere.upload("damaged", [mended])
            assert project.json("worker", "--retry-dead") == {"retried": 4}
            until(lambda: worker.log.count("--retry-dead") == 7)
            assert worker.stop() == 0
        assert (broker.length(ANNOUNCED), broker.length(DEAD)) == (0, 3)

        # Batches that nobody announced, one of them a repeat.
        lost, last = exchange(), exchange()
        elsewhere.upload("lost", [lost, mended])
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            thread.submit(sweep_batches, settings, stop, every_s=0.1)
            try:
                until(lambda: batches.waiting() == {"newer"})
            finally:
                stop.set()
        elsewhere.upload("last", [last])
        assert drain_batches(store) == ["newer"]
        assert batches.waiting() == {"newer"}
        assert sorted(record.id for record in store.find()) == sorted([answered, mended.id, lost.id, last.id])

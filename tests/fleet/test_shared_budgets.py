"""Gateways on machines of their own keep to one budget."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

import playhead

from support.fleet import fresh_store
from support.project import Client, Project, eventually
from support.provider import free_port
from support.replies import question

pytestmark = pytest.mark.slow

# A call has 10 output tokens, so it costs 10 cents.
SETTINGS = '[[prices]]\nmodel = "m"\ninput = 0\noutput = 10000\n[[budgets]]\nperiod = "month"\nlimit_usd = {}\n'


class Link:
    """A way to the database that can be cut."""

    def __init__(self, url):
        self._target, self._open, self.is_up = urlsplit(url), [], True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._target.port}/", f":{self._listener.getsockname()[1]}/")
        self.url += "&sslmode=disable"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_up = False
        while self._open:
            with contextlib.suppress(OSError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.is_up:
                    near.close()
                    continue
                far = socket.create_connection((self._target.hostname, self._target.port))
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                sink.sendall(data)


@pytest.fixture
def fleet(tmp_path, provider, monkeypatch):
    """Gives two gateways with this limit, the folder of one, and their link to the database."""
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(fresh_store(monkeypatch))
        link = stack.enter_context(contextlib.closing(Link(store["database"])))

        def start(limit, extra=""):
            gateways = []
            for name in "ab":
                project = Project(tmp_path / name, provider.url, store | {"database": link.url})
                project.configure(SETTINGS.format(limit) + extra)
                recording = playhead.recording(config=project.path / "playhead.toml", environment=False)
                gateways.append(Client(stack.enter_context(recording).url))
            return gateways, project, link

        yield start


def call(gateway, **options):
    return gateway.call(question(model="m", **options)).status


def spent(project):
    return Decimal(project.json("budgets", "--config", project.path / "playhead.toml")["spent_usd"])


def test_two_gateways_overshoot_by_at_most_a_call_each(fleet, provider):
    gateways, project, _ = fleet(1.5)
    statuses = [call(gateway) for _ in range(15) for gateway in gateways]

    assert 15 <= statuses.count(200) == len(provider.requests) <= 17
    assert eventually(lambda: spent(project) == Decimal("0.1") * len(provider.requests))


def test_gateways_with_a_queue_share_a_budget_before_any_call_is_indexed(tmp_path, provider, monkeypatch):
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(fresh_store(monkeypatch)) | {"queue": f"amqp://127.0.0.1:{free_port()}/"}
        projects = [Project(tmp_path / name, provider.url, store) for name in "ab"]
        for project in projects:
            project.configure(SETTINGS.format(1.5))
        gateways = [stack.enter_context(project.serve()) for project in projects]
        statuses = [call(gateway) for _ in range(15) for gateway in gateways]

    assert 15 <= statuses.count(200) <= 17


def test_a_users_allowance_is_shared_under_load(fleet, provider):
    gateways, _, _ = fleet(3, 'per = "user"\n')
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda gateway: [call(gateway, user="ann") for _ in range(25)], gateways * 2))

    assert 30 <= len(provider.requests) <= 30 + 2 * 4
    assert call(gateways[0], user="bob") == 200


def test_calls_go_on_while_the_database_is_down_and_count_once_it_is_back(fleet, provider):
    (first, second), _, link = fleet(1)
    assert [call(first), call(second)] == [200, 200]
    link.cut()
    assert [call(first) for _ in range(8)] == [200] * 8
    link.is_up = True

    # A call that fails is free, so only the first gateway's charges can stop the second.
    provider.replies({}, 400)
    assert eventually(lambda: call(second) == 402)

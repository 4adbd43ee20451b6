"""PostgreSQL, MinIO and RabbitMQ on loopback ports of their own, which a test may stop and start again."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from support.project import Client, eventually, kill_all
from support.provider import free_port
from support.shared import needs

PATIENCE_S = 180
PASSWORD = "broker-password-7f3a"


class Service:
    """One program, whose output goes to a file beside its data."""

    def __init__(self, command, folder, is_up, *, stop_signal=signal.SIGTERM, env=None, user=None):
        self.command, self.is_up, self.stop_signal = [str(part) for part in command], is_up, stop_signal
        self.log = folder / f"{Path(command[0]).name}.log"
        self.options = {"cwd": folder, "env": os.environ | (env or {}), "user": user, "start_new_session": True}
        self.process = None

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.options)

    def wait(self):
        eventually(lambda: self.process.poll() is not None or self.is_up(), PATIENCE_S)
        assert self.process.poll() is None, self.log.read_text(encoding="utf-8")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(PATIENCE_S)

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.launch()
            self.wait()


class Services:
    """`database`, `objects` and `broker`, with the `settings` and `environment` that lead Playhead to them."""

    def __init__(self, folder, programs, rabbitmq):
        self.database, database_url = _postgres(folder, programs)
        self.objects, self.endpoint = _minio(folder, programs)
        self.names, self.broker, self.queue_url = _rabbitmq(folder, rabbitmq)
        self.all = [self.names, self.broker, self.database, self.objects]
        self.settings = (
            f'[store]\ndatabase = "{database_url}"\nblobs = "s3://records/fleet"\nqueue = "{self.queue_url}"\n'
        )
        self.environment = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_REGION": "us-east-1"}
        self.environment |= {"AWS_ACCESS_KEY_ID": "playhead", "AWS_SECRET_ACCESS_KEY": "playhead"}


@contextlib.contextmanager
def own_services():
    programs = Path(needs(os.environ.get("PLAYHEAD_TEST_BIN"), "PLAYHEAD_TEST_BIN"))
    rabbitmq = needs(shutil.which("rabbitmq-server", path=f"{programs}:/usr/lib/rabbitmq/bin"), "RabbitMQ")
    # Not in pytest's folder, which PostgreSQL's user may not enter.
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        Path(scratch).chmod(0o755)
        services = Services(Path(scratch), programs, rabbitmq)
        for service in services.all:
            service.launch()
            running.callback(_end, service)
            if service is services.names:
                service.wait()
        for service in services.all:
            service.wait()
        yield services


def _end(service):
    with contextlib.suppress(subprocess.TimeoutExpired):
        service.stop()
    kill_all(service.process)


def _postgres(folder, programs):
    port, data, user = free_port(), folder / "postgres", "nobody" if os.geteuid() == 0 else None
    data.mkdir(mode=0o700)
    if user:  # It refuses to run as root.
        shutil.chown(data, user)
    initdb = [programs / "initdb", "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
    subprocess.run(initdb, cwd=folder, user=user, check=True, capture_output=True)
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"

    def is_up():
        return subprocess.run([programs / "pg_isready", "-q", "-d", url], check=False).returncode == 0

    command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
    return Service(command, folder, is_up, stop_signal=signal.SIGINT, user=user), url


def _minio(folder, programs):
    address = f"127.0.0.1:{free_port()}"
    (folder / "s3" / "records").mkdir(parents=True)  # A folder is a bucket.
    env = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    env |= {"MINIO_ROOT_USER": "playhead", "MINIO_ROOT_PASSWORD": "playhead"}

    def is_up():
        with contextlib.suppress(OSError):
            return Client(f"http://{address}").get("/minio/health/cluster").status == 200

    command = [programs / "minio", "server", folder / "s3", "--address", address, "--certs-dir", folder / "certs"]
    return Service(command, folder, is_up, env=env), f"http://{address}"


def _rabbitmq(folder, program):
    """Erlang's name server, which would otherwise start itself and stay; the broker; and its URL."""
    port, names_port = free_port(), free_port()
    config = folder / "rabbitmq.conf"
    config.write_text(f"default_user = playhead\ndefault_pass = {PASSWORD}\n", encoding="utf-8")
    env = {
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(names_port),
        "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
        "RABBITMQ_NODE_PORT": str(port),
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONFIG_FILE": str(config),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "rabbitmq"),
        "RABBITMQ_LOG_BASE": str(folder / "rabbitmq"),
    }
    names = Service(["epmd"], folder, lambda: _listens(names_port), env=env)
    broker = Service([program], folder, lambda: _listens(port), env=env)
    return names, broker, f"amqp://playhead:{PASSWORD}@127.0.0.1:{port}/"


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

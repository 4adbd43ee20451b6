"""A user's folder, and the ways a user drives Playhead in it."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from typer.testing import CliRunner

from support.provider import free_port

PLAYHEAD = [sys.executable, "-m", "playhead"]
CHAT = "/v1/chat/completions"
KEY = "key-from-settings-51c7"
OWNER_TOKENS = {}
"""The owner's token of each gateway that a project has started, by its URL."""


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def id(self):
        return self.headers["x-playhead-id"]

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    """Plain HTTP to a gateway. It sends `token`, the owner's, to the JSON API unless a request has its own."""

    def __init__(self, url, process=None, token=None):
        self.url, self.process, self.token = url, process, token

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=30)

    def request(self, method, path, body=None, headers=None):
        if self.token and path.startswith("/api/"):
            headers = {"x-playhead-token": self.token} | (headers or {})
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def call(self, body, path=CHAT, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.request("POST", path, data, {"content-type": "application/json", **(headers or {})})

    def record(self, record_id="last"):
        reply = self.get(f"/api/records/{record_id}")
        assert reply.status == 200, reply.body
        return reply.json


class Project:
    """A folder whose three built-in providers all point at `upstream`, with their key in TEST_KEY.

    `store` holds settings that stay in [store] whatever else is configured.
    """

    def __init__(self, path, upstream, store=None):
        self.path, self.upstream, self.store = path, upstream, store or {}
        self.configure()

    def configure(self, settings=""):
        tables = [
            f'[providers.{name}]\nbase_url = "{self.upstream}{suffix}"\napi_key_env = "TEST_KEY"\n'
            for name, suffix in [("openai", "/v1"), ("anthropic", ""), ("gemini", "")]
        ]
        if self.store:
            keys = "".join(f'{name} = "{value}"\n' for name, value in self.store.items())
            before, _, after = settings.partition("[store]\n")
            settings = f"{before}\n[store]\n{keys}{after}"
        self.write("playhead.toml", "".join(tables) + settings)

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        return file

    def cli(self, *args, expect=0):
        """Run a command in this process, which is quick. Gives `stdout`, `stderr` and `exit_code`."""
        from playhead.cli import app

        done = CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
        assert done.exit_code == expect, done.output
        return done

    def json(self, *args, expect=0):
        return json.loads(self.cli(*args, "--json", expect=expect).stdout)

    def ls(self, *terms):
        lines = self.cli("ls", *terms, "--limit", 1_000_000, "--json").stdout.split("\n")
        return [json.loads(line) for line in lines if line]

    def spawn(self, *args, env=None, **options):
        """Run a command in a process of its own."""
        options = {"capture_output": True, "encoding": "utf-8", "timeout": 400, "cwd": self.path} | options
        return subprocess.run([*PLAYHEAD, *map(str, args)], env=os.environ | (env or {}), check=False, **options)

    @contextlib.contextmanager
    def gateway(self):
        """A gateway in this process, which is quick to start."""
        import playhead

        with playhead.recording(environment=False) as recording:
            OWNER_TOKENS[recording.url] = recording.token
            yield Client(recording.url, token=recording.token)

    @contextlib.contextmanager
    def serve(self, *args, port=None):
        """`playhead serve` in processes of its own. Its output goes to serve.log."""
        port = port or free_port()
        with (self.path / "serve.log").open("ab") as log:
            command = [*PLAYHEAD, "serve", "--port", str(port), *map(str, args)]
            process = subprocess.Popen(command, cwd=self.path, stdout=log, stderr=log, start_new_session=True)
        client = Client(f"http://127.0.0.1:{port}", process)
        try:
            eventually(lambda: process.poll() is not None or _answers(client), timeout=60)
            assert process.poll() is None, self.log
            client.token = OWNER_TOKENS[client.url] = self.owner_token
            yield client
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            kill_all(process)

    @property
    def owner_token(self):
        from playhead.settings import load_settings

        file = load_settings().store_path / "owner-token"
        return file.read_text(encoding="utf-8").strip() if file.is_file() else None

    @property
    def log(self):
        return (self.path / "serve.log").read_text(encoding="utf-8")


def kill_all(process):
    """End a server and its children with no warning."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
    process.wait()


def eventually(condition, timeout=20):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def _answers(client):
    try:
        return client.get("/healthz").status == 200
    except OSError:
        return False

"""`playhead serve` and its processes, which are known by the session that each start is given."""

import contextlib
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

from support.project import KEY, PLAYHEAD, Client, eventually

PATIENCE_S = 120
INDEXER, WORKER = "playhead.server.indexer_process", "spawn_main"

_ADDRESS = re.compile(r"listening on (http://127\.0\.0\.1:\d+)")
_SETTINGS = """
[store]
path = "disk/store"

[providers]
openai = {{ base_url = "{url}/v1", api_key_env = "CAMPAIGN_KEY", price_multiplier = {edition} }}
anthropic = {{ base_url = "{url}", api_key_env = "CAMPAIGN_KEY" }}
gemini = {{ base_url = "{url}", api_key_env = "CAMPAIGN_KEY" }}
impatient-openai = {{ base_url = "{url}/v1", api = "openai", timeout_s = 1 }}
impatient-anthropic = {{ base_url = "{url}", api = "anthropic", timeout_s = 1 }}
impatient-gemini = {{ base_url = "{url}", api = "gemini", timeout_s = 1 }}

[[retention]]
where = "scenario:disposable"
after = "0s"
"""


class Server:
    def __init__(self, folder, upstream, ledger):
        self.folder, self.store, self.settings = folder, folder / "disk" / "store", folder / "playhead.toml"
        self.up = threading.Event()
        self.client, self.workers = None, 0
        self._upstream, self._ledger, self._edition = upstream, ledger, 0
        self._started, self._readers = [], []
        self.environment = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
        self.environment |= {"CAMPAIGN_KEY": KEY, "PLAYHEAD_SIMILARITY": "none", "PYTHONUTF8": "1"}
        # Should a fault ever leave Playhead on its defaults, those too lead to the campaign's provider.
        self.environment |= dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), upstream)
        self.edit_settings()

    def edit_settings(self, ending=""):
        self._edition += 1
        draft = self.folder / "draft.toml"
        draft.write_text(_SETTINGS.format(url=self._upstream, edition=self._edition) + ending, encoding="utf-8")
        draft.replace(self.settings)

    def start(self, workers):
        log, seen = self._ledger.log, len(self._ledger.log)
        options = ["--port", "0", "--workers", str(workers), "--log-format", "json", "--log-level", "info"]
        process = subprocess.Popen(
            [*PLAYHEAD, "serve", *options],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )
        self._started.append(process)
        self._readers.append(threading.Thread(target=lambda: [log.append(line) for line in process.stdout]))
        self._readers[-1].start()
        self.until("listens", lambda: _ADDRESS.search("".join(log[seen:])) or not self._readers[-1].is_alive())
        address = _ADDRESS.search(said := "".join(log[seen:]))
        assert address, f"The server did not start.\n{said}"
        self.client, self.workers = Client(address[1]), workers
        self.until("answers", self.health)
        self._ledger.met["one worker" if workers == 1 else "several workers"] += 1
        self.up.set()

    def health(self):
        with contextlib.suppress(TimeoutError):
            return self.client.get("/healthz").json
        return {}

    def until(self, what, condition):
        try:
            return eventually(condition, PATIENCE_S)
        except AssertionError:
            complaints = [line for line in self._ledger.log if '"info"' not in line]
            raise AssertionError(f"Waited in vain until the server {what}.\n{''.join(complaints[-20:])}") from None

    @property
    def pid(self):
        return self._started[-1].pid

    def processes(self, role="", *, of_any_start=False):
        """The ids of its living processes that have `role` in their command line."""
        sessions, found = {process.pid for process in self._started[0 if of_any_start else -1 :]}, []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                # A process that has ended has no command line.
                if os.getsid(int(entry.name)) in sessions and re.search(role or ".", _command_line(entry)):
                    found.append(int(entry.name))
        return sorted(found)

    def end(self, number, pids):
        """Signal some of its processes, and wait until they are gone."""
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        self.until("ends", lambda: not set(pids) & set(self.processes(of_any_start=True)))

    def close(self):
        # Only now are the first processes reaped, so their ids cannot have passed to anyone else.
        for process, reader in zip(self._started, self._readers, strict=True):
            os.killpg(process.pid, signal.SIGKILL)
            reader.join()
            process.communicate()


def _command_line(entry):
    return (entry / "cmdline").read_text(encoding="utf-8", errors="replace")

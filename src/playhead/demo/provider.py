"""A provider on loopback that serves the simulated models."""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from playhead.demo.models import Completion, complete
from playhead.wire.json_values import Object


class Provider(ThreadingTCPServer):
    """The simulated provider. It answers at once until `paced` is set, and then takes as long as a model would."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.base_url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.paced = False
        self._times_asked: Counter[str] = Counter()
        self._lock = threading.Lock()

    def sample(self, body: Object) -> Completion:
        """A fresh answer. Each conversation has its own seeds, so the order of concurrent calls changes nothing."""
        asked = json.dumps(body.get("messages"))
        with self._lock:
            self._times_asked[asked] += 1
            seed = f"{self._times_asked[asked]} {asked}"
        return complete(body, random.Random(seed))


@contextmanager
def simulated_provider() -> Iterator[Provider]:
    """Serve for the length of the block."""
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        completion = self.server.sample(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        with suppress(ConnectionError):  # A replay can be cancelled in mid-stream.
            self.send_response(200)
            self.send_header("content-type", completion.content_type)
            self.end_headers()
            for part in completion.parts:
                if self.server.paced:
                    time.sleep(part.wait_s)
                self.wfile.write(part.data)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the access log out of the story."""

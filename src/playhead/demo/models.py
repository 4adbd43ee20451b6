"""The simulated models, which answer in the bytes of OpenAI's chat API, and their provider on loopback."""

import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from playhead.demo import assistant
from playhead.wire import DEFAULT_API
from playhead.wire.json_values import Object, dump

LARGE = "simulated-large"
SMALL = "simulated-small"
PATH = DEFAULT_API.path_at()

_BYTES_PER_TOKEN = 4


class ReplyChunk(NamedTuple):
    """Bytes of a reply, and the seconds since the part before."""

    wait_s: float
    data: bytes


class Completion(NamedTuple):
    message: Object
    content_type: str
    parts: list[ReplyChunk]


def complete(body: Object, chance: random.Random) -> Completion:
    """The reply to a request. Any model but the large one answers at the small one's pace."""
    request = DEFAULT_API.read_request(PATH, body)
    message = assistant.reply(request, chance)
    deltas = list(_deltas(message))
    first_s, next_s = (0.55, 0.035) if request.model == LARGE else (0.28, 0.018)
    waits = [first_s * chance.lognormvariate(0, 0.3), *(next_s * chance.lognormvariate(0, 0.5) for _ in deltas)]

    read = len(dump([body.get("messages"), body.get("tools")])) // _BYTES_PER_TOKEN
    usage = {"prompt_tokens": read, "completion_tokens": len(deltas), "total_tokens": read + len(deltas)}
    finish = {"finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    head = {"id": f"simulated-{chance.randbytes(6).hex()}", "model": request.model}

    def document(kind: str, choice: Object, **rest: Any) -> bytes:
        return dump(head | {"object": kind, "choices": [{"index": 0} | choice]} | rest)

    if not request.stream:
        whole = document("chat.completion", {"message": message} | finish, usage=usage)
        return Completion(message, "application/json", [ReplyChunk(sum(waits), whole)])
    events = [_event(document("chat.completion.chunk", {"delta": delta})) for delta in deltas]
    events.append(_event(document("chat.completion.chunk", {"delta": {}} | finish, usage=usage)) + _event(b"[DONE]"))
    return Completion(message, "text/event-stream", list(map(ReplyChunk, waits, events)))


def _deltas(message: Object) -> Iterator[Object]:
    yield {"role": message["role"]}
    for field in ("reasoning_content", "content"):
        for word in re.findall(r"\S+\s*", message.get(field, "")):
            yield {field: word}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{"index": index} | call]}


def _event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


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

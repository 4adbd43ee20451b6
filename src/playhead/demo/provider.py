"""A provider on loopback that speaks OpenAI's chat API for the simulated assistant."""

import json
import random
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from playhead.demo.assistant import answer
from playhead.wire import APIS

MODEL = "simulated-support"


@contextmanager
def simulated_provider() -> Iterator[str]:
    """Serve for the length of the block, and give the base URL."""
    with _Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._times_asked: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def sample(self, system: str, question: str) -> str:
        """A fresh answer. Each question has its own seeds, so the order of concurrent calls changes nothing."""
        with self._lock:
            self._times_asked[system, question] += 1
            seed = f"{self._times_asked[system, question]} {system} {question}"
        return answer(system, question, random.Random(seed))


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = APIS["openai-chat"].read_request(self.path, body)
        text = self.server.sample(request.system, request.messages[-1].text)
        words = re.findall(r"\S+\s*", text)
        read = sum(len(message.text.split()) for message in request.messages)
        usage = {"prompt_tokens": read, "completion_tokens": len(words), "total_tokens": read + len(words)}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if request.stream else "application/json")
        self.end_headers()
        if not request.stream:
            message = {"role": "assistant", "content": text}
            self.wfile.write(_reply("chat.completion", {"message": message, "finish_reason": "stop"}, usage))
            return
        for word in words:
            self._send_event(_reply("chat.completion.chunk", {"delta": {"content": word}, "finish_reason": None}))
        self._send_event(_reply("chat.completion.chunk", {"delta": {}, "finish_reason": "stop"}, usage))
        self._send_event(b"[DONE]")

    def _send_event(self, data: bytes) -> None:
        self.wfile.write(b"data: " + data + b"\n\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the access log out of the story."""


def _reply(kind: str, choice: dict[str, Any], usage: dict[str, int] | None = None) -> bytes:
    reply = {"id": "simulated", "object": kind, "model": MODEL, "choices": [{"index": 0} | choice], "usage": usage}
    return json.dumps(reply).encode()

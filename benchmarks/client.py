"""The time that `playhead.http_client()` adds to a call through OpenAI's SDK, against a provider on loopback."""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

import openai

import playhead

CHOICE = {"index": 0, "finish_reason": "stop"}
REPLY = json.dumps({"choices": [CHOICE | {"message": {"role": "assistant", "content": "Hello. " * 50}}]}).encode()
EVENT = b"data: %b\n\n" % json.dumps({"choices": [CHOICE | {"delta": {"content": "Hello. "}}]}).encode()
CASES = {"1 KB request": (1, False), "100 KB request": (100, False), "stream of 50 events": (1, True)}


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        stream = json.loads(self.rfile.read(int(self.headers["content-length"])))["stream"]
        parts = [*[EVENT] * 50, b"data: [DONE]\n\n"] if stream else [REPLY]
        self.send_response_only(200)
        self.send_header("content-type", "text/event-stream" if stream else "application/json")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in [*parts, b""]))


def serve(port: "multiprocessing.Queue[int]") -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    server.handle_error = lambda *_: None  # The SDK hangs up at the end of each stream.
    port.put(server.server_port)
    server.serve_forever()


def milliseconds(client: openai.OpenAI, kilobytes: int, stream: bool) -> float:
    messages = [{"role": "user", "content": "Where is my order?  " * 50 * kilobytes}]
    began = time.perf_counter()
    list(client.chat.completions.create(model="m", messages=messages, stream=stream))
    return (time.perf_counter() - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    calls, port = parser.parse_args().calls, multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(port,), daemon=True).start()
    options = {"base_url": f"http://127.0.0.1:{port.get()}/v1", "api_key": "benchmark-key-0123"}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        clients = openai.OpenAI(**options), openai.OpenAI(**options, http_client=playhead.http_client())
        for name, case in CASES.items():
            pairs = [[milliseconds(client, *case) for client in clients] for _ in range(calls)]
            plain, recorded = map(median, zip(*pairs, strict=True))
            print(f"{name}: {plain:.2f} ms plain, {recorded:.2f} ms recorded, {recorded / plain:.2f} times")
        with playhead.open_store() as store:
            print(f"{store.count()} of {calls * len(CASES)} calls are in the store")


if __name__ == "__main__":
    main()

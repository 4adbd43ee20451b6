"""Make the six incident fixtures: cause each failure on a local server, record it, and share the record.

Usage: python record_incidents.py [FOLDER]
"""

import json
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import openai

import playhead

SETTINGS = """
[providers.openai]
base_url = "{url}/v1"
timeout_s = 1

[providers.anthropic]
base_url = "{url}"

[routes.support]
targets = ["anthropic/claude-haiku-4-5"]
"""
MESSAGES = [
    {"role": "system", "content": "You answer questions about orders for a bicycle shop. Quote the returns policy."},
    {"role": "user", "content": "Order 4711 came with a bent wheel. Can I send it back?"},
]
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "look_up_order", "parameters": ORDER}}]


class Provider(BaseHTTPRequestHandler):
    """Fails in the way that the x-incident header names."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        getattr(self, self.headers["x-incident"])()

    def upstream_timeout(self):
        self.connection.recv(1)  # Says nothing until the gateway gives up.
        self.close_connection = True

    def spent_quota(self):
        self.error("insufficient_quota", "You exceeded your current quota.")

    def rate_limit(self):
        if int(self.headers["x-stainless-retry-count"]) < 2:
            self.error("rate_limit_exceeded", "Too many requests a minute.", {"retry-after": "1"})
        else:
            self.completion({"content": "Yes, within 30 days."}, "stop")

    def stream_cut(self):
        self.begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for text in ("Yes, you can ", "send it back ", "within"):
            chunk = {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": text}}]}
            event = f"data: {json.dumps(chunk)}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
        self.close_connection = True

    def dropped_arguments(self):
        call = {"id": "call_1", "type": "function", "function": {"name": "look_up_order", "arguments": ""}}
        self.completion({"content": None, "tool_calls": [call]}, "tool_calls")

    def completion(self, message, finish_reason):
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
        usage = {"prompt_tokens": 60, "completion_tokens": 9}
        self.document(200, {"object": "chat.completion", "choices": [choice], "usage": usage})

    def error(self, code, message, headers=None):
        self.document(429, {"error": {"message": message, "type": code, "param": None, "code": code}}, headers)

    def document(self, status, document, headers=None):
        body = json.dumps(document).encode()
        self.begin(status, {"content-type": "application/json", "content-length": len(body), **(headers or {})})
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in {"x-request-id": "req_5f0c2b7e9a1d4c38", **headers}.items():
            self.send_header(name, value)
        self.end_headers()


# For each incident, how its call differs from the usual one.
INCIDENTS = {
    "upstream_timeout": {},
    "spent_quota": {},
    # The route's only target cannot take audio, so the gateway refuses the call.
    "route_refusal": {
        "model": "support",
        "messages": [
            {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}]}
        ],
    },
    "rate_limit": {},
    "stream_cut": {"stream": True, "stream_options": {"include_usage": True}},
    "dropped_arguments": {"tools": TOOLS},
}


def record(url, name):
    """Make one incident's call, and give the id of its first try."""
    ids = []
    hooks = {"response": [lambda response: ids.append(response.headers["x-playhead-id"])]}
    with openai.OpenAI(
        base_url=f"{url}/v1",
        api_key="none",
        max_retries=2 if name == "rate_limit" else 0,
        http_client=openai.DefaultHttpxClient(event_hooks=hooks),
    ) as client:
        request = {"model": "gpt-5-mini", "messages": MESSAGES, "max_completion_tokens": 400} | INCIDENTS[name]
        try:
            reply = client.chat.completions.create(**request, extra_headers={"x-incident": name})
            if request.get("stream"):
                list(reply)
        except Exception as error:  # A broken stream raises the HTTP library's own error.
            print(f"{name}: {type(error).__name__}", file=sys.stderr)
    return ids[0]


def main(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server, tempfile.TemporaryDirectory() as scratch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = Path(scratch, "playhead.toml")
        config.write_text(SETTINGS.format(url=f"http://127.0.0.1:{server.server_port}"), encoding="utf-8")
        with playhead.recording(config=config, environment=False) as recording:
            ids = {name: record(recording.url, name) for name in INCIDENTS}
        server.shutdown()
        for name, record_id in ids.items():
            command = [sys.executable, "-m", "playhead", "share", record_id, "--config", config]
            (folder / f"{name}.json").write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)

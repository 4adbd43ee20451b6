"""The bytes that agents send through a gateway, against every file that it leaves."""

import argparse
import base64
import contextlib
import http.client
import json
import os
import random
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import playhead

LEAST = 20
SYSTEM = "You are a coding agent. Read files with the tool, and say what you found. " * 20
TASK = "Why does this page look wrong?"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
MARK = {"cache_control": {"type": "ephemeral"}}
USAGE = {"input_tokens": 900, "output_tokens": 20}


class Call(NamedTuple):
    path: str
    request: bytes
    response: bytes
    status: int = 200
    content_type: str = "application/json"


def posted(path: str, request: dict, response: dict) -> Call:
    return Call(path, json.dumps(request).encode(), json.dumps(response).encode())


def chat(image: str, outputs: dict[str, str]) -> Iterator[Call]:
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
    history = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": [{"type": "text", "text": TASK}, picture]},
    ]
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
    for id, output in outputs.items():
        use = {"id": id, "type": "function", "function": {"name": "read", "arguments": json.dumps({"path": id})}}
        said = {"role": "assistant", "content": None, "tool_calls": [use]}
        reply = {"choices": [{"message": said, "finish_reason": "tool_calls"}], "usage": {"prompt_tokens": 900}}
        yield posted("/v1/chat/completions", {"model": "gpt-4o", "messages": history, "tools": tools}, reply)
        history += said, {"role": "tool", "tool_call_id": id, "content": output}


def responses(image: str, outputs: dict[str, str]) -> Iterator[Call]:
    picture = {"type": "input_image", "image_url": f"data:image/png;base64,{image}"}
    history = [{"role": "user", "content": [{"type": "input_text", "text": TASK}, picture]}]
    tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
    for id, output in outputs.items():
        said = {"type": "function_call", "call_id": id, "name": "read", "arguments": json.dumps({"path": id})}
        request = {"model": "gpt-4o", "instructions": SYSTEM, "input": history, "tools": tools}
        yield posted("/v1/responses", request, {"status": "completed", "output": [said], "usage": USAGE})
        history += said, {"type": "function_call_output", "call_id": id, "output": output}


def anthropic(image: str, outputs: dict[str, str]) -> Iterator[Call]:
    """The last two of the user's messages carry a cache mark, so each is sent with it and later without."""
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}}
    history = [{"role": "user", "content": [{"type": "text", "text": TASK}, picture]}]
    fixed = {"system": [{"type": "text", "text": SYSTEM} | MARK], "tools": [{"name": "read", "input_schema": SCHEMA}]}
    for id, output in outputs.items():
        marked = list(history)
        for at in range(0, len(history), 2)[-2:]:
            *blocks, last = history[at]["content"]
            marked[at] = {"role": "user", "content": [*blocks, last | MARK]}
        said = {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "read", "input": {"path": id}}]}
        request = {"model": "claude-sonnet-4-5", "max_tokens": 1024, "messages": marked, **fixed}
        yield posted("/v1/messages", request, said | {"type": "message", "stop_reason": "tool_use", "usage": USAGE})
        history += said, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": output}]}


def gemini(image: str, outputs: dict[str, str]) -> Iterator[Call]:
    history = [{"role": "user", "parts": [{"text": TASK}, {"inlineData": {"mimeType": "image/png", "data": image}}]}]
    tools = [{"functionDeclarations": [{"name": "read", "parameters": SCHEMA}]}]
    for id, output in outputs.items():
        said = {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {"path": id}}}]}
        request = {"contents": history, "systemInstruction": {"parts": [{"text": SYSTEM}]}, "tools": tools}
        reply = {"candidates": [{"content": said, "finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 900}}
        yield posted("/v1beta/models/gemini-2.5-flash:generateContent", request, reply)
        history += said, {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"a": output}}}]}


AGENTS = {"OpenAI chat": chat, "OpenAI Responses": responses, "Anthropic": anthropic, "Gemini": gemini}


def conversations(agent: Callable[..., Iterator[Call]], count: int, sizes: argparse.Namespace) -> Iterator[Call]:
    """They take turns, and share no image or output."""
    chance = random.Random(1)

    def noise(size: int) -> str:
        return base64.b64encode(chance.randbytes(size)).decode()

    def outputs() -> dict[str, str]:
        return {f"call_{chance.randbytes(8).hex()}": noise(sizes.output_bytes) for _ in range(sizes.turns)}

    for turn in zip(*[agent(noise(sizes.image_bytes), outputs()) for _ in range(count)], strict=True):
        yield from turn


def recorded_traffic(folder: Path) -> Iterator[Call]:
    for file in sorted(folder.glob("*.jsonl")):
        provider = file.stem.partition("-")[0]
        for call in map(json.loads, file.read_bytes().splitlines()):
            bodies = (call["request_body"].encode(), call["response_body"].encode())
            kind = call["response_headers"].get("content-type", "application/json")
            yield Call(f"/p/{provider}{call['path']}", *bodies, call["status"], kind)


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        call = self.server.call
        self.send_response_only(call.status)
        self.send_header("content-type", call.content_type)
        self.send_header("content-length", str(len(call.response)))
        self.end_headers()
        self.wfile.write(call.response)


def measure(calls: Iterable[Call]) -> tuple[int, int, int]:
    """Record the calls in a new store. Gives the bytes of the requests, of the responses, and on disk."""
    with tempfile.TemporaryDirectory() as scratch, ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, args=(0.01,), daemon=True).start()
        config, url = Path(scratch, "playhead.toml"), f"http://127.0.0.1:{provider.server_port}"
        tables = [f'[providers.{name}]\nbase_url = "{url}"\n' for name in ("openai", "anthropic", "gemini")]
        config.write_text("".join(tables), encoding="utf-8")
        sent, received, hashes = 0, 0, {}
        with (
            playhead.recording(config=config, environment=False) as gateway,
            contextlib.closing(http.client.HTTPConnection(urlsplit(gateway.url).netloc)) as connection,
        ):
            for call in calls:
                provider.call = call
                connection.request("POST", call.path, call.request, {"content-type": "application/json"})
                (reply := connection.getresponse()).read()
                hashes[reply.headers["x-playhead-id"]] = sha256(call.request + call.response).digest()
                sent, received = sent + len(call.request), received + len(call.response)
        provider.shutdown()
        with playhead.open_store(config) as store:
            for id, digest in hashes.items():
                exchange = store.exchange(id)
                if exchange.request_masked or exchange.response_masked:
                    print(f"A credential was masked in a call to {exchange.path}.")
                elif sha256(exchange.request + exchange.response).digest() != digest:
                    sys.exit(f"A call to {exchange.path} did not come back exact.")
        return sent, received, sum(path.stat().st_size for path in Path(scratch).rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--image-bytes", type=int, default=100_000)
    parser.add_argument("--output-bytes", type=int, default=3000)
    parser.add_argument("--traffic", type=Path, help="a folder of real exchanges to measure too")
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.upper().endswith(("_API_KEY", "_PROXY"))]:
        del os.environ[name]
    print("| Calls | Sent | On disk | Ratio |\n|---|---|---|---|")
    ratios = []
    for name, agent in AGENTS.items():
        for count in arguments.conversations:
            print(f"Recording {count * arguments.turns:,} turns of {name}", file=sys.stderr)
            sent, _, kept = measure(conversations(agent, count, arguments))
            ratios.append(sent / kept)
            sizes = f"{sent / 1e6:.1f} MB | {kept / 1e6:.2f} MB | {sent / kept:.1f}"
            print(f"| {name}, {count} of {arguments.turns} turns | {sizes} |", flush=True)
    if arguments.traffic:
        sent, received, kept = measure(recorded_traffic(arguments.traffic))
        both = sent + received
        print(f"| Real calls, with their replies | {both / 1e6:.1f} MB | {kept / 1e6:.2f} MB | {both / kept:.1f} |")
    print(f"\nEvery other body came back exact. The agents' lowest ratio is {min(ratios):.1f}, and the aim is {LEAST}.")
    sys.exit(min(ratios) < LEAST)


if __name__ == "__main__":
    main()

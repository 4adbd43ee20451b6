"""The resident memory of `playhead serve` over many varied calls, and with many streams open at once. Needs Linux."""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import resource
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.request import Request, urlopen

import playhead

CONNECTIONS, SESSION_TURNS, STREAM_EVENTS = 32, 4, 20
REST_S = 3
FLAT = 1.10
"""The most that memory may grow after the second tenth, by when the caches are full."""
WORDS = ["".join(random.Random(number).choices("abcdefghijklmnopqrstuvwxyz", k=7)) for number in range(50_000)]
USAGE = b'"usage":{"prompt_tokens":90,"completion_tokens":20}'
ANSWER = b'{"choices":[{"finish_reason":"stop","message":{"role":"assistant","content":"Done: %d."}}],%b}'
EVENTS = b'data: {"choices":[{"index":0,"delta":{"content":"word "}}]}\n\n' * STREAM_EVENTS
LAST_EVENTS = b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}],%b}\n\ndata: [DONE]\n\n' % USAGE


class Server(NamedTuple):
    pid: int
    port: int
    folder: Path

    def megabytes(self, field: str = "VmRSS") -> tuple[float, float]:
        """Of the gateway, and of all the other processes together. VmHWM gives their peaks."""
        found = {}
        for file in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                if os.getsid(pid := int(file.parent.name)) == self.pid:
                    found[pid] = int(file.read_bytes().partition(f"{field}:".encode())[2].split()[0]) / 1024
        return found.pop(self.pid), sum(found.values())

    def get(self, *paths: str) -> None:
        headers = {"x-playhead-token": (self.folder / ".playhead" / "owner-token").read_text(encoding="utf-8").strip()}
        for path in paths:
            with urlopen(Request(f"http://127.0.0.1:{self.port}{path}", headers=headers), timeout=600) as reply:
                reply.read()

    def recorded(self, filter: str = "") -> int:
        with playhead.open_store(self.folder / "playhead.toml") as store:
            return store.count(filter)


def provide(listener: socket.socket, streams: int) -> None:
    """Streams that ask to be held end together, once a request says so."""
    release = asyncio.Event()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                if b'"stream": true' in body:
                    kind, first, rest = b"text/event-stream", EVENTS, LAST_EVENTS
                else:
                    kind, first, rest = b"application/json", ANSWER % (hash(body), USAGE), b""
                size = len(first + rest)
                writer.write(
                    b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n%b" % (kind, size, first)
                )
                if b"release the streams" in body:
                    release.set()
                if b"hold this stream" in body:
                    await release.wait()
                writer.write(rest)

    async def serve() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=streams)).serve_forever()

    asyncio.run(serve())


@contextlib.contextmanager
def serving(upstream: int) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as place:
        settings = f'[providers.openai]\nbase_url = "http://127.0.0.1:{upstream}/v1"\n'
        Path(place, "playhead.toml").write_text(settings, encoding="utf-8")
        command = [sys.executable, "-m", "playhead", "serve", "--port", "0", "--json", "--config", "playhead.toml"]
        with subprocess.Popen(command, cwd=place, stdout=subprocess.PIPE, start_new_session=True) as process:
            try:
                lines = b""
                while not lines.rstrip().endswith(b"}"):
                    lines += process.stdout.readline() or sys.exit("The gateway did not start.")
                yield Server(process.pid, int(json.loads(lines)["url"].rpartition(":")[2]), Path(place))
            finally:
                process.terminate()


def request(messages: list[tuple[str, str]], *, model: str = "m", stream: bool = False, headers: str = "") -> bytes:
    turns = [{"role": role, "content": content} for role, content in messages]
    body = json.dumps({"model": model, "stream": stream, "messages": turns})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n{headers}"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}".encode()


def session(number: int, recipes: int) -> Iterator[bytes]:
    """A short conversation with its own session, user, key, tag and trace, under one of many prompts and models."""
    chance, recipe = random.Random(number), number % recipes
    messages = [("system", " ".join(random.Random(recipe).choices(WORDS, k=40)))]
    headers = (
        f"authorization: Bearer sk-{chance.getrandbits(128):032x}\r\nx-playhead-session: session-{number}\r\n"
        f"x-playhead-user: user-{number}\r\nx-playhead-tags: tag-{number}\r\n"
        f"traceparent: 00-{number + 1:032x}-{number + 1:016x}-01\r\n"
    )
    model = f"tuned-{recipe}" if recipe % 4 else "gpt-4o-mini"
    for _ in range(SESSION_TURNS):
        messages.append(("user", " ".join(chance.choices(WORDS, k=8))))
        yield request(messages, model=model, stream=number % 10 == 0, headers=headers)
        messages.append(("assistant", "Done."))


async def begin(reader: asyncio.StreamReader) -> int:
    """Read a reply's head, and give the length of its body. A stream has none."""
    head = await reader.readuntil(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        sys.exit(f"A call failed: {head!r}")
    return int((head.partition(b"content-length:")[2] or b"0").split()[0])


async def call(port: int, requests: Iterator[bytes]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        for data in requests:
            writer.write(data)
            await (reader.readexactly(size) if (size := await begin(reader)) else reader.readuntil(b"\r\n0\r\n\r\n"))


async def endure(server: Server, calls: int, recipes: int) -> bool:
    sessions, totals = max(calls // SESSION_TURNS // 10, 1), []
    print(f"{'Calls':>10}{'Gateway, MB':>14}{'Indexer and site, MB':>23}{'In all, MB':>13}{'Peak, MB':>11}")
    for tenth in range(10):
        numbers = range(tenth * sessions, (tenth + 1) * sessions)
        requests = (data for number in numbers for data in session(number, recipes))
        await asyncio.gather(*[call(server.port, requests) for _ in range(CONNECTIONS)])
        # The first waits until every call is indexed.
        server.get("/api/records/last", "/api/rows", "/api/incidents", "/metrics")
        await asyncio.sleep(REST_S)
        gateway, others = server.megabytes()
        totals.append(gateway + others)
        done, peak = numbers.stop * SESSION_TURNS, sum(server.megabytes("VmHWM"))
        print(f"{done:10,}{gateway:14.1f}{others:23.1f}{totals[-1]:13.1f}{peak:11.1f}", flush=True)
        print(f"{tenth + 1} of 10 parts are done", file=sys.stderr)
    sent, recorded, growth = sessions * SESSION_TURNS * 10, server.recorded(), max(totals[1:]) / totals[1]
    print(f"{recorded:,} of {sent:,} calls are recorded. Memory reaches {growth:.2f} times the second tenth's.")
    server.get("/api/overview")
    print(f"With the overview of {recipes:,} recipes drawn, it is {sum(server.megabytes()):.1f} MB in all.")
    return recorded == sent and growth <= FLAT


async def hold(server: Server, streams: int) -> bool:
    async def open_one(number: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(request([("user", f"Please hold this stream, number {number}.")], stream=True))
        await begin(reader)
        await reader.readuntil(b"word")
        return reader, writer

    await call(server.port, iter([request([("user", "Warm up.")], stream=True)]))
    before = server.megabytes()[0]
    print(f"Opening {streams:,} streams", file=sys.stderr)
    opened = await asyncio.gather(*map(open_one, range(streams)))
    during = server.megabytes()[0]
    await call(server.port, iter([request([("user", "Now release the streams.")])]))
    for reader, writer in opened:
        await reader.readuntil(b"data: [DONE]")
        writer.close()
    recorded = server.recorded('"hold this stream" outcome:ok')
    print(f"{streams:,} streams were open at once in one worker, and all ended; {recorded:,} are recorded whole.")
    print(
        f"The gateway grew from {before:.1f} to {during:.1f} MB: {(during - before) * 1024 / streams:.0f} KB a stream."
    )
    return recorded == streams


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--recipes", type=int, default=2_000, help="how many system prompts, most with their own model")
    parser.add_argument("--streams", type=int, default=2_000)
    options, listener = parser.parse_args(), socket.create_server(("127.0.0.1", 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    multiprocessing.Process(target=provide, args=(listener, max(options.streams, CONNECTIONS)), daemon=True).start()
    with serving(listener.getsockname()[1]) as server:
        held = asyncio.run(asyncio.wait_for(hold(server, options.streams), 300))
    with serving(listener.getsockname()[1]) as server:
        flat = asyncio.run(endure(server, options.calls, options.recipes))
    print(f"Open streams: {'met' if held else 'NOT met'}. Flat within {FLAT - 1:.0%}: {'met' if flat else 'NOT met'}.")
    sys.exit(not (held and flat))


if __name__ == "__main__":
    main()

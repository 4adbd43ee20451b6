"""The CPU, latency and memory that a call costs in `playhead serve`, beside other gateways. Needs Linux and two cores.

Each gateway has one core for all its processes. The provider and the callers share another, on loopback.
The other gateways record nothing, and uv installs them. Run this with `uv run --with aiohttp`.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import aiohttp
from aiohttp import web

import playhead

MODEL, KEY = "gpt-4o-mini", "sk-overhead-benchmark-0123456789"
CONNECTIONS, EVENTS, EVENT_GAP_S = 16, 100, 0.002
CASES = {"2 kB chat": (2, False), f"stream of {EVENTS} events": (2, True), "100 kB agent turn": (100, False)}
WORDS = ["order", "refund", "parcel", "invoice", "customer", "shipping", "warranty", "address", "payment", "return"]
REPLY = {"id": "c1", "created": 1, "model": MODEL}
USAGE = {"usage": {"prompt_tokens": 500, "completion_tokens": EVENTS, "total_tokens": 500 + EVENTS}}
TENSORZERO = """
import threading
from pathlib import Path
from tensorzero.tensorzero import _start_http_gateway

unused = dict.fromkeys(["clickhouse_url", "postgres_url", "valkey_url"])
gateway = _start_http_gateway(config_file="settings.toml", async_setup=False, **unused)
Path("base_url").write_text(gateway.base_url)
threading.Event().wait()
"""
# Without these, LiteLLM downloads files when it starts.
LITELLM_LOCAL = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"]


class Target(NamedTuple):
    """Where calls go. A gateway writes its address to the file `base_url` in its folder."""

    folder: Path
    model: str = MODEL

    def url(self) -> str:
        return (self.folder / "base_url").read_text() + "/chat/completions"


def encode_event(delta: dict[str, str], finish: str | None = None, **more: object) -> bytes:
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return b"data: %b\n\n" % json.dumps(REPLY | {"object": "chat.completion.chunk", "choices": choices} | more).encode()


def run_provider(listener: socket.socket) -> None:
    word, end = encode_event({"content": "word "}), encode_event({}, "stop", **USAGE) + b"data: [DONE]\n\n"
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "word " * EVENTS}}

    async def answer(request: web.Request) -> web.StreamResponse:
        if not (await request.json()).get("stream"):
            return web.json_response(REPLY | USAGE | {"object": "chat.completion", "choices": [choice]})
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await stream.prepare(request)
        for _ in range(EVENTS):
            await stream.write(word)
            await asyncio.sleep(EVENT_GAP_S)
        await stream.write_eof(end)
        return stream

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, print=None)


def prepare_gateway(name: str, folder: Path, upstream: str) -> tuple[list[str], Target]:
    """Write the gateway's settings, and give the command that starts it."""
    uv = ["uv", "run", "--quiet", "--no-project", "--isolated", "--with"]
    if name == "tensorzero":
        (folder / "settings.toml").write_text(
            "[gateway]\ndisable_pseudonymous_usage_analytics = true\nobservability.enabled = false\n"
            '[models.chat]\nrouting = ["local"]\n[models.chat.providers.local]\n'
            f'type = "openai"\nmodel_name = "{MODEL}"\napi_base = "{upstream}"\napi_key_location = "none"\n'
        )
        return [*uv, name, "python", "-c", TENSORZERO], Target(folder, "tensorzero::model_name::chat")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    (folder / "base_url").write_text(f"http://127.0.0.1:{port}/v1")
    if name == "litellm":
        model = {"model_name": MODEL, "litellm_params": {"model": MODEL, "api_base": upstream, "api_key": KEY}}
        settings = {"model_list": [model], "general_settings": {"master_key": KEY}}
        (folder / "settings.yaml").write_text(json.dumps(settings))
        variables = ["env", "LITELLM_LOG=ERROR", *(f"LITELLM_LOCAL_{file}=True" for file in LITELLM_LOCAL)]
        command = [*variables, *uv, "litellm[proxy]", name, "--config", "settings.yaml", "--host", "127.0.0.1"]
    else:
        (folder / "playhead.toml").write_text(f'[providers.openai]\nbase_url = "{upstream}"\n')
        command = [sys.executable, "-m", "playhead", "serve", "--json", "--config", "playhead.toml"]
    return [*command, "--port", port], Target(folder)


def read_usage(session: int) -> tuple[float, float]:
    """The CPU seconds and resident megabytes of a gateway's processes, without those of uv."""
    ticks = pages = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = file.read_text().rpartition(")")
            fields = rest.split()
            if int(fields[3]) == session and not name.endswith("(uv"):
                ticks += sum(map(int, fields[11:15]))
                pages += int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def make_bodies(model: str, kilobytes: int, stream: bool, seconds: float) -> Iterator[bytes]:
    """Requests that repeat their earlier messages, as an agent's turns do, and each end with a new question."""
    chance, until = random.Random(0), time.monotonic() + seconds
    texts = [*(" ".join(chance.choices(WORDS, k=128)) for _ in range(kilobytes)), "Where is order NUMBER?"]
    messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
    body = json.dumps({"model": model, "stream": stream, "messages": messages}).encode()
    while time.monotonic() < until:
        yield body.replace(b"NUMBER", b"%d" % time.time_ns())


async def send(client: aiohttp.ClientSession, url: str, bodies: Iterator[bytes]) -> list[float]:
    """Send the requests one after another, and give the milliseconds that each took."""
    times = []
    for body in bodies:
        began = time.perf_counter()
        async with client.post(url, data=body) as reply:
            if b"word" not in (answer := await reply.read()):
                sys.exit(f"A call to {url} failed: {answer[:300]!r}")
        times.append((time.perf_counter() - began) * 1000)
    return times


async def measure(process: subprocess.Popen, target: Target, upstream: str, seconds: float) -> dict[str, float]:
    async def load(kilobytes: int, stream: bool) -> int:
        """Send calls, and wait until the gateway is idle, so that work that it puts off is counted."""
        bodies = make_bodies(target.model, kilobytes, stream, seconds)
        times = await asyncio.gather(*(send(client, target.url(), bodies) for _ in range(CONNECTIONS)))
        used = -1.0
        while (now := read_usage(process.pid)[0]) - used > 0.03:
            used = now
            await asyncio.sleep(1)
        return sum(map(len, times))

    headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
    async with aiohttp.ClientSession(headers=headers) as client:
        calls, figures = 0, {}
        while not calls:
            if process.poll() is not None:
                sys.exit(f"The gateway did not start: {process.args}")
            await asyncio.sleep(1)
            with contextlib.suppress(OSError, aiohttp.InvalidURL):
                calls = await load(2, False)
        for name, case in CASES.items():
            before, count = read_usage(process.pid)[0], await load(*case)
            figures[f"CPU, {name}, ms"] = (read_usage(process.pid)[0] - before) * 1000 / count
            calls += count
        direct = await send(client, f"{upstream}/chat/completions", make_bodies(MODEL, 2, False, seconds))
        relayed = await send(client, target.url(), make_bodies(target.model, 2, False, seconds))
    figures["Added latency, median, ms"] = median(relayed) - median(direct)
    figures["Added latency, 99th percentile, ms"] = quantiles(relayed, n=100)[98] - quantiles(direct, n=100)[98]
    figures["Resident memory, MB"] = read_usage(process.pid)[1]
    if (settings := target.folder / "playhead.toml").exists():
        with playhead.open_store(settings) as store:
            print(f"{store.count():,} of {calls + len(relayed):,} calls are in the store", file=sys.stderr)
    return figures


def run_gateway(name: str, core: int, upstream: str, seconds: float) -> dict[str, float]:
    print(f"Measuring {name}", file=sys.stderr)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command, target = prepare_gateway(name, Path(folder), upstream)
        pinned = ["taskset", "--cpu-list", str(core), *command]
        with subprocess.Popen(pinned, cwd=folder, stdout=subprocess.DEVNULL, start_new_session=True) as process:
            try:
                return asyncio.run(measure(process, target, upstream, seconds))
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", nargs="*", choices=["tensorzero", "litellm"], default=[], help="other gateways")
    parser.add_argument("--seconds", type=float, default=5, help="how long to send calls for each figure")
    options, listener = parser.parse_args(), socket.create_server(("127.0.0.1", 0))
    gateway_core, caller_core, *_ = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {caller_core})
    multiprocessing.Process(target=run_provider, args=(listener,), daemon=True).start()
    upstream = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    names = ["playhead", *options.beside]
    own, *others = [run_gateway(name, gateway_core, upstream, options.seconds) for name in names]
    print("| |", " | ".join([*names, *(f"Times {name}'s" for name in options.beside)]), "|")
    print("|---|" + "---:|" * (1 + 2 * len(others)))
    for figure, value in own.items():
        theirs = [other[figure] for other in others]
        cells = [value, *theirs, *(value / each for each in theirs)]
        print(f"| {figure} |", " | ".join(f"{cell:.3g}" for cell in cells), "|")


if __name__ == "__main__":
    main()

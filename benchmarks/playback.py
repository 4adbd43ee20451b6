"""The CPU time of a call through OpenAI's SDK under playback and under vcrpy, with many fixtures. Needs vcrpy."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from statistics import median

import openai
import vcr
from vcr.request import Request as VcrRequest

import playhead
from playhead.fixtures.files import write_fixture
from playhead.fixtures.fixture import Fixture, FixtureReply, FixtureRequest

POLICY = "You answer questions about orders. Quote the policy, which allows returns for thirty days. " * 10
ROUNDS = 5
NOWHERE = "http://127.0.0.1:9/v1"
"""vcrpy answers before any connection is made."""


def question(number: int) -> dict:
    messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": f"Where is order {number}?"}]
    return {"messages": messages, "model": "m"}


def answer(number: int) -> bytes:
    choice = {"index": 0, "message": {"role": "assistant", "content": f"Order {number} left."}, "finish_reason": "stop"}
    return json.dumps(
        {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    ).encode()


def write_fixtures(folder: Path, count: int) -> None:
    for number in range(count):
        body = json.dumps(question(number)).encode()
        request = FixtureRequest(api="openai-chat", provider="openai", path="/chat/completions", body=body)
        reply = FixtureReply(
            status=200, headers=(("content-type", "application/json"),), chunks=((0.0, answer(number)),)
        )
        fixture = Fixture(id=f"{number:024x}", recorded_at=datetime.now(UTC), request=request, reply=reply)
        write_fixture(fixture, folder / f"{number}.json")


def write_cassette(path: Path, numbers: Sequence[int]) -> None:
    with vcr.use_cassette(path) as cassette:
        for number in numbers:
            body = json.dumps(question(number), separators=(",", ":"))
            request = VcrRequest("POST", f"{NOWHERE}/chat/completions", body, {"content-type": "application/json"})
            reply = {"status": {"code": 200, "message": "OK"}, "headers": {"content-type": ["application/json"]}}
            cassette.append(request, reply | {"body": {"string": answer(number)}})


def call_ms(base_url: str, numbers: Sequence[int]) -> float:
    """The median time of a call, each checked against its own answer."""
    times = []
    with openai.OpenAI(base_url=base_url, api_key="none", max_retries=0) as client:
        for number in numbers:
            began = time.process_time()
            reply = client.chat.completions.create(**question(number))
            times.append(time.process_time() - began)
            assert reply.choices[0].message.content == f"Order {number} left."
    return median(times) * 1000


def under_playback(folder: Path, numbers: Sequence[int]) -> tuple[float, float]:
    began = time.process_time()
    with playhead.recording(playback=folder) as running:
        return time.process_time() - began, call_ms(f"{running.url}/v1", numbers)


def under_vcrpy(path: Path, numbers: Sequence[int]) -> tuple[float, float]:
    began = time.process_time()
    with vcr.use_cassette(path, record_mode="none", match_on=("method", "uri", "body"), allow_playback_repeats=True):
        return time.process_time() - began, call_ms(NOWHERE, numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixtures", type=int, default=10_000)
    count = parser.parse_args().fixtures
    spread = range(0, count, max(count // 200, 1))
    with tempfile.TemporaryDirectory() as scratch:
        folder, large, single = (Path(scratch, name) for name in ("fixtures", "large.yaml", "single.yaml"))
        write_fixtures(folder, count)
        write_cassette(large, range(count))
        write_cassette(single, [0])
        # These two are close, so they take turns.
        rounds = [(under_playback(folder, spread), under_vcrpy(single, [0] * len(spread))) for _ in range(ROUNDS)]
        played, alone = (tuple(map(median, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
        rows = {
            f"Playhead, {count:,} fixtures": played,
            # Each of these calls searches the whole cassette, so there are few.
            f"vcrpy, a cassette of {count:,}": under_vcrpy(large, spread[20::40]),
            "vcrpy, a cassette of 1": alone,
        }
    ours = next(iter(rows.values()))[1]
    print(f"openai {version('openai')}, vcrpy {version('vcrpy')}, {os.cpu_count()} cores\n")
    print("| | Load | Median call | Playhead's call against it |\n|---|---|---|---|")
    for name, (load_s, ms) in rows.items():
        print(f"| {name} | {load_s:.2f} s | {ms:,.2f} ms | {ours / ms:.3g} |")


if __name__ == "__main__":
    main()

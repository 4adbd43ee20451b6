"""Each kind of input at a usual size and at ten times that: does CPU time or memory grow faster than the input?"""

import argparse
import contextlib
import gc
import json
import os
import random
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from typer.testing import CliRunner

import playhead
from playhead.cli import app
from playhead.wire import APIS
from playhead.wire.translate.streams import ReplyTranslator

WORDS = [f"{a}{b}{c}" for a in ("ta", "mi", "so", "re", "ku") for b in "bdfgklmnprst" for c in ("a", "en", "ol", "ir")]

Job = Callable[[], object]
KINDS: dict[str, tuple[int, Callable[[int], Job]]] = {}
chance = random.Random(0)


def kind(name: str, usual: int) -> Callable[[Callable[[int], Job]], None]:
    """Registers a function that prepares an input of some size, and gives the work to be measured."""
    return lambda prepare: KINDS.__setitem__(name, (usual, prepare))


def text(words: int) -> str:
    return " ".join(chance.choice(WORDS) + ".\n" * (number % 12 == 11) for number in range(words))


def messages(count: int) -> list[dict]:
    return [{"role": ("user", "assistant")[number % 2], "content": text(30)} for number in range(count)]


def reply(said: str) -> str:
    choice = {"index": 0, "message": {"role": "assistant", "content": said}, "finish_reason": "stop"}
    return json.dumps({"model": "m", "choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 9}})


def call(request: dict | None = None, response: str = reply("Yes."), **more: object) -> dict:
    request = json.dumps({"model": "m", "messages": messages(1)} | (request or {}))
    return {
        "url": f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        "request": request,
        "response": response,
        **more,
    }


def run(*words: str) -> None:
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output


def keep(*calls: dict) -> list[str]:
    Path("calls.jsonl").write_text("".join(json.dumps(each) + "\n" for each in calls), encoding="utf-8")
    assert playhead.import_records("calls.jsonl").imported == len(calls)
    with playhead.open_store() as store:
        return [record.id for record in store.find(summary=True)]


def looked_at(*calls: dict) -> Job:
    def job() -> None:
        keep(*calls)
        run("show")
        playhead.export(to="out.jsonl")

    return job


@kind("Messages in a request", 200)
def _(size: int) -> Job:
    return looked_at(call({"messages": messages(size)}))


@kind("Tools in a request", 100)
def _(size: int) -> Job:
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"name": f"t{number}", "description": text(20), "parameters": schema} for number in range(size)]
    return looked_at(call({"tools": [{"type": "function", "function": tool} for tool in tools]}))


@kind("Events in a chat stream", 3000)
def _(size: int) -> Job:
    deltas = [{"content": f"{word} "} for word in chance.choices(WORDS, k=size // 2)]
    deltas += [
        {"tool_calls": [{"index": 0, "function": {"arguments": word}}]} for word in chance.choices(WORDS, k=size // 2)
    ]
    events = [f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n" for delta in deltas]
    return looked_at(call({"stream": True}, "".join(events) + "data: [DONE]\n\n"))


def streamed(path: str, request: dict, events: list[dict]) -> Job:
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return looked_at(call(request, stream, url=os.environ["OPENAI_BASE_URL"] + path))


@kind("Events in an Anthropic stream", 3000)
def _(size: int) -> Job:
    deltas = [{"type": "text_delta", "text": f"{word} "} for word in chance.choices(WORDS, k=size)]
    events = [{"type": "content_block_delta", "index": at // 100, "delta": delta} for at, delta in enumerate(deltas)]
    return streamed("/messages", {}, events)


@kind("Events in a Responses stream", 3000)
def _(size: int) -> Job:
    each = {"type": "response.output_text.delta", "output_index": 0, "content_index": 0}
    return streamed(
        "/responses", {"input": "Hi"}, [each | {"delta": f"{word} "} for word in chance.choices(WORDS, k=size)]
    )


@kind("Events in a Gemini stream", 3000)
def _(size: int) -> Job:
    events = [
        {"candidates": [{"content": {"parts": [{"text": f"{word} "}]}}]} for word in chance.choices(WORDS, k=size)
    ]
    return streamed("/models/m:streamGenerateContent", {"contents": [{"parts": [{"text": "Hi"}]}]}, events)


@kind("Events in a translated stream", 3000)
def _(size: int) -> Job:
    words = chance.choices(WORDS, k=size // 2)
    fragments = [{"name": "f", "arguments": '{"a":"'}, *({"arguments": word} for word in words), {"arguments": '"}'}]
    deltas = [{"content": word} for word in words] + [{"tool_calls": [{"function": each}]} for each in fragments]
    chunks = [f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode() for delta in deltas]
    chunks.append(b"data: [DONE]\n\n")

    def job() -> None:
        translator = ReplyTranslator(APIS["openai-chat"], APIS["openai-responses"], "", {"stream": True}, 200, 0)
        assert all(map(translator.feed, chunks[:-1]))
        assert translator.finish(b"".join(chunks)).failure is None

    return job


@kind("Tags on a record", 100)
def _(size: int) -> Job:
    keep(call())

    def job() -> None:
        with playhead.open_store() as store:
            store.tag("last", add=[f"tag-{number}" for number in range(size)])
        run("show")
        run("ls", "tag:tag-7")

    return job


@kind("Terms in a filter", 10)
def _(size: int) -> Job:
    keep(*[call() for _ in range(200)])
    terms = [f"not:{('', 'tag:', 'model:*')[number % 3]}w{number}" for number in range(size)]
    return lambda: run("ls", *terms)


@kind("Lines in a prompt", 200)
def _(size: int) -> Job:
    # Jinja's compiler takes time for each pair of a condition and a variable, so the variables stay at 50.
    numbers = [number % 50 for number in range(size)]
    lines = [f"{text(8)} {{{{ v{number} }}}}{{% if v{number} %}}.{{% endif %}}" for number in numbers]
    Path("prompts").mkdir()
    Path("prompts/long.md").write_text("\n".join(lines), encoding="utf-8")
    return lambda: playhead.render("long", variables={f"v{number}": "a" for number in numbers})


@kind("Fixtures in a folder", 100)
def _(size: int) -> Job:
    playhead.promote(keep(*[call() for _ in range(size)]), "fixtures")

    def job() -> None:
        with playhead.recording(playback="fixtures", environment=False):
            pass

    return job


def configured(settings: str) -> Job:
    def job() -> None:
        Path("playhead.toml").write_text(settings, encoding="utf-8")
        keep(*[call() for _ in range(10)])
        run("replay", "last", "--max-cost", "1")

    settings += '[[prices]]\nmodel = "m"\ninput = 1\noutput = 1\n'
    return job


@kind("Routes and prices in the settings", 50)
def _(size: int) -> Job:
    each = (
        '[routes.r{0}]\ntargets = ["openai/a{0}", "openai/b{0}"]\n[[prices]]\nmodel = "a{0}"\ninput = 1\noutput = 2\n'
    )
    return configured("".join(map(each.format, range(size))))


@kind("Rules in the settings", 20)
def _(size: int) -> Job:
    each = '[[capture]]\nwhere = "user:u{0}"\nkeep = "nothing"\n[[retention]]\nwhere = "tag:t{0}"\nafter = "7d"\n'
    each += '[[evaluators]]\nname = "e{0}"\ntype = "contains"\nterms = ["w{0}"]\n'
    each += '[[budgets]]\nname = "b{0}"\nwhere = "user:u{0}"\nlimit_usd = 9\nperiod = "day"\n'
    return configured("".join(map(each.format, range(size))))


@kind("Calls in a session", 50)
def _(size: int) -> Job:
    calls = [call({"messages": messages(5)}, labels={"session": "s"}) for _ in range(size)]

    def job() -> None:
        keep(*calls)
        playhead.export("session:s", to="session.zip")

    return job


@kind("Bytes in a session that resends its history", 400)
def _(size: int) -> Job:
    # The bytes sent grow with the square of the turns.
    history = messages(2 * round((4 * size) ** 0.5))
    calls = [call({"messages": history[:turn]}, labels={"session": "s"}) for turn in range(1, len(history), 2)]

    def job() -> None:
        keep(*calls)
        playhead.export("session:s", to="session.zip")

    return job


@kind("Words in two answers, in diff", 1000)
def _(size: int) -> Job:
    ids = keep(*[call(response=reply(text(size))) for _ in range(2)])
    return lambda: run("diff", *ids)


@kind("Words in two like answers, in diff", 1000)
def _(size: int) -> Job:
    words = text(size).split(" ")
    edited = [word if chance.random() < 0.95 else "other" for word in words]
    ids = keep(*[call(response=reply(" ".join(each))) for each in (words, edited)])
    return lambda: run("diff", *ids)


@kind("Messages in two requests, in diff", 100)
def _(size: int) -> Job:
    ids = keep(*[call({"messages": messages(size)}) for _ in range(2)])
    return lambda: run("diff", *ids)


@kind("Words in an answer, in replay", 1000)
def _(size: int) -> Job:
    Path("playhead.toml").write_text('[[prices]]\nmodel = "m"\ninput = 1\noutput = 1\n', encoding="utf-8")
    keep(call({"max_tokens": size}, reply(text(size))))
    return lambda: run("replay", "last", "--max-cost", "1")


class Model(BaseHTTPRequestHandler):
    """Answers with as many words as it is allowed tokens."""

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = reply(text(asked.get("max_tokens", 5))).encode()
        self.send_response_only(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def prepared(prepare: Callable[[int], Job], size: int) -> Iterator[Job]:
    """Each job has a new folder and new text, so that it finds nothing in a cache."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("playhead.toml").touch()
        job = prepare(size)
        gc.collect()
        yield job


def cpu_s(prepare: Callable[[int], Job], size: int) -> float:
    with prepared(prepare, size) as job:
        began = time.process_time()
        job()
        return time.process_time() - began


def peak_bytes(prepare: Callable[[int], Job], size: int) -> int:
    with prepared(prepare, size) as job:
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--repeats", type=int, default=3, help="the least time of this many runs counts")
    parser.add_argument(
        "--most", type=float, default=15, help="the ratio past which growth counts as worse than linear"
    )
    parser.add_argument("--only", default="", help="run the kinds whose name has this text")
    options = parser.parse_args()

    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    os.environ.pop("PLAYHEAD_CONFIG", None)
    os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{model.server_port}/v1"
    os.environ |= {"OPENAI_API_KEY": "none-needed-here", "PLAYHEAD_SIMILARITY": "none"}

    print("| Input | Usual size | CPU | At ten times | CPU ratio | Memory ratio |\n|---|---|---|---|---|---|")
    worse = []
    for name, (usual, prepare) in KINDS.items():
        if options.only.lower() not in name.lower():
            continue
        print(f"{name}...", file=sys.stderr)
        usual = max(round(usual * options.scale), 1)
        cpu_s(prepare, usual)  # Imports what the job needs.
        small, large = (min(cpu_s(prepare, n) for _ in range(options.repeats)) for n in (usual, 10 * usual))
        memory = peak_bytes(prepare, 10 * usual) / peak_bytes(prepare, usual)
        times = f"{small * 1000:,.0f} ms | {large * 1000:,.0f} ms | {large / small:.1f}"
        print(f"| {name} | {usual:,} | {times} | {memory:.1f} |", flush=True)
        worse += [name] * (max(large / small, memory) > options.most)
    print(f"\nWorse than linear: {'; '.join(worse)}." if worse else f"\nNo ratio is over {options.most:g}.")
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())

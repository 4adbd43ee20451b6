"""How soon `playhead explain` makes its first call, beside `playhead replay`, against a provider on loopback."""

import argparse
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path
from statistics import median

import openai
from client import Provider

import playhead

COMMANDS = (("replay",), ("explain", "--says", "Hello"))
KEY = "benchmark-key-0123"
ARRIVALS = queue.SimpleQueue[float]()


class TimedProvider(Provider):
    def do_POST(self) -> None:
        ARRIVALS.put(time.perf_counter())
        super().do_POST()


def record_calls(url: str, count: int, kilobytes: int) -> str:
    """Record similar calls that each hold other documents, and return the id of the last."""
    client = openai.OpenAI(base_url=url, api_key=KEY, http_client=playhead.http_client())
    for order in range(count):
        notes = " ".join(
            f"Parcels of depot {order}-{number} are listed every week." for number in range(22 * kilobytes)
        )
        messages = [
            {"role": "system", "content": "Answer from the documents."},
            {"role": "user", "content": f"Documents:\n{notes}\n\nQuestion: Where is order {order}?"},
        ]
        client.chat.completions.create(model="m", messages=messages, stream=False)
    with playhead.open_store() as store:
        return store.get("last").id


def time_first_call(command: tuple[str, ...], record: str) -> float:
    """The seconds from the start of a command's process to its first request. The process is then ended."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "playhead", *command, record], stdout=subprocess.DEVNULL) as process:
        try:
            while (arrived := ARRIVALS.get(timeout=60)) < began:
                pass
            return arrived - began
        finally:
            process.kill()
            time.sleep(0.2)  # Requests that it had already sent must not count for the next command.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=50, help="how many similar calls are in the store")
    parser.add_argument("--kilobytes", type=int, nargs="+", default=[1, 100])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), TimedProvider)
    server.handle_error = lambda *_: None  # Each command is ended in the middle of its calls.
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, os.environ["BENCHMARK_KEY"] = f"http://127.0.0.1:{server.server_port}/v1", KEY
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        settings = f'[providers.openai]\nbase_url = "{url}"\napi_key_env = "BENCHMARK_KEY"\n'
        Path("playhead.toml").write_text(settings, encoding="utf-8")
        for kilobytes in options.kilobytes:
            record = record_calls(url, options.calls, kilobytes)
            pairs = [[time_first_call(command, record) for command in COMMANDS] for _ in range(options.runs)]
            replay, explain = map(median, zip(*pairs, strict=True))
            print(
                f"{kilobytes} kB request: replay {replay:.2f} s, explain {explain:.2f} s, {explain / replay:.2f} times"
            )


if __name__ == "__main__":
    main()

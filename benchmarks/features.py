"""Time each feature through each interface, on several kinds of traffic, alone or beside another installation.

Stores are filled by `playhead import`, and experiments call a provider on loopback. Needs Linux or macOS, and Chromium
for the pages. A ratio is this installation's time over the other's. Give both compiled bytecode, as pip does.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

from workloads import CURT, HURRY, WORKLOADS, chat, response, write_har

CASES = {
    "command": """
        --version; run -- true; ls; ls order; ls --threads; show; show --full; show --json; show thread:{last}; stats;
        stats order --by day; diff {first} {last}; diff thread:{first} thread:{last}; tag {last} seen;
        feedback {last} up; triage --check contains:Hello; export --to new.jsonl; export --to new.har;
        promote {last} --to new; promote thread:{last} --to new; share {last}; audit --to new.html; prompts ls;
        prompts render support --var question=Why; case open late {last} --check contains:Hello;
        case open late {last} --check contains:policy && case verify late; case ls; prices ls; prices show gpt-4o;
        budgets; alerts check; alerts ls; tokens create new --role read; tokens ls; verify; reindex; prune;
        forget user:nobody --yes; forget id:{last} --yes; score --check contains:Hello; replay;
        replay thread:{last} --from {last}; explain --says Hello --max-calls 20;
        explain thread:{last} --check contains:policy --max-calls 20;
        explain --says Hello --max-calls 20 && findings show; findings ls;
        impact --set temperature=0 --check contains:Hello --sample 10 --max-calls 60;
        triage --check contains:Hello --explain --max-calls 300; test fixtures""",
    "empty store": "init --config new.toml; demo --no-serve; import {har}; import {export}",
    "first call": "replay; explain --check contains:policy",
    "python": """
        list(store.find(limit=100)); store.get('last').to_dict(); store.count('order'); store.stats(); store.series();
        playhead.thread(); playhead.diff('{first}', '{last}'); playhead.triage(checks=['contains:Hello']);
        store.tag('{last}', add=['seen']); playhead.feedback('{last}', 'up'); playhead.export(to=new + '.jsonl');
        playhead.import_records('{har}'); playhead.promote('{last}', to=new); playhead.share('{last}');
        playhead.audit('{last}'); playhead.render('support', variables=dict(question='Why')); playhead.verify();
        store.reindex(); playhead.prune(); playhead.forget('user:nobody'); playhead.score(check=['contains:Hello']);
        playhead.replay('{last}'); playhead.fork('thread:{last}', start='{last}');
        playhead.explain('{last}', says='Hello', max_calls=20);
        playhead.impact(set=dict(temperature=0), check=['contains:Hello'], sample=10, max_calls=60, fresh=True);
        playhead.explain_groups(playhead.triage(checks=['contains:Hello']), max_calls=300);
        playhead.run_suite('fixtures')""",
    "api": """
        rows; rows?filter=order; records; count?filter=order; filter/values?field=model; overview;
        overview?filter=order; stats; incidents; records/{last}; records/{last}/view; records/{last}/related;
        records/{last}/bodies; records/{last}/curl; records/{last}/workbench; records/{last}/difference/{first};
        thread?ref=thread:{last}; thread/diff?old=thread:{first}&new=thread:{last};
        thread/export.zip?ref=thread:{last}; triage?check=contains:Hello; findings; openapi.json;
        POST records/{last}/tags add=["seen"]; POST feedback id={last} value=up; POST records/{last}/promote;
        POST records/{last}/share; POST records/{last}/case name=late checks=["contains:Hello"];
        POST score checks=["contains:Hello"]; POST records/{last}/replay; POST records/{last}/workbench/plan;
        POST records/{last}/workbench/replay max_calls=5; POST thread/fork ref=thread:{last} step={last} max_calls=5;
        POST explain record={last} says=Hello max_calls=20;
        POST impact params={{"temperature":0}} checks=["contains:Hello"] sample=10 max_calls=60;
        POST triage/explain checks=["contains:Hello"] max_calls=300; POST diagnose window=1d wait=true max_calls=20""",
    "page": """
        /; /records; /records/{last}; /records/{last}/workbench; /threads/{last};
        /diff?old=thread:{first}&new=thread:{last}; /triage?check=contains:Hello; /experiments;
        POST explain record={last} says=Hello max_calls=20 && /experiments/last; /reference""",
    "mcp": """
        find; show id={last}; show id=thread:{last}; stats; diff id={first} other={last}; triage check=contains:Hello;
        promote id={last}; replay id={last}; explain id={last} says=Hello max_calls=20;
        impact set={{"temperature":0}} check=contains:Hello sample=10 max_calls=60 fresh=true""",
    "pytest": "-k unmarked; -k played; -k played --playhead=record",
}
"""What to time through each interface. `{first}` and `{last}` are records. What comes before `&&` is not timed."""

SETTINGS = '[providers.openai]\nbase_url = "{}"\n\n[[alerts]]\nname = "all"\nwindow = "1d"\n'
PROMPT = "system:\nBe brief.\nuser:\n{{ question }}\n"
SERVER = """
import playhead, sys
with playhead.recording(environment=False) as gateway:
    print(gateway.url, gateway.token, flush=True)
    sys.stdin.read()
"""
PYTHON = """
import playhead, time
with playhead.open_store() as store:
    for new in ('one', 'two'):  # The first turn imports what it needs.
        wall, cpu = time.perf_counter(), time.process_time()
        {}
    print(time.perf_counter() - wall, time.process_time() - cpu)
"""
TESTS = """
import os, pathlib, urllib.request, pytest

def test_unmarked():
    pass

@pytest.mark.playhead("fixtures")
def test_played():
    body, headers = pathlib.Path("request.json").read_bytes(), {"content-type": "application/json"}
    path = "/chat/completions" if b'"messages"' in body else "/responses"
    urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, body, headers)).read()
"""
LAST_LOAD = "Math.max(...performance.getEntriesByType('resource').map((each) => each.responseEnd)) / 1000"


class Took(NamedTuple):
    wall: float
    cpu: float | None = None
    peak_mb: float | None = None


class Failed(Exception):
    """The installation lacks this feature, or refuses this input."""


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    numbers = itertools.count(10**6)
    on_call: Callable[[], object] | None = None

    def do_POST(self) -> None:
        if Provider.on_call:
            Provider.on_call()
        hurries = HURRY.encode() in self.rfile.read(int(self.headers["content-length"]))
        number = next(self.numbers)
        is_chat = self.path.endswith("completions")
        body = json.dumps(chat(number, [], CURT if hurries else None)[2] if is_chat else response(number, "Hello."))
        self.send_response_only(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


class Project(contextlib.ExitStack):
    """One installation's store of one workload. Each interface is a method that times a case once."""

    def __init__(self, python: str, folder: Path, har: Path, url: str) -> None:
        super().__init__()
        self.python, self.folder = python, folder
        folder.mkdir(exist_ok=True)
        (folder / "playhead.toml").write_text(SETTINGS.format(url), encoding="utf-8")
        (folder / "prompts").mkdir(exist_ok=True)
        (folder / "prompts" / "support.md").write_text(PROMPT, encoding="utf-8")
        if not (folder / "test_calls.py").exists():
            self.read("import", str(har))
            self.read("export", "--to", "export.jsonl")
            self.read("promote", "last", "--to", "fixtures", "--check", "contains:Hello")
            (folder / "request.json").write_bytes(self.read("show", "--raw", "request"))
            (folder / "test_calls.py").write_text(TESTS, encoding="utf-8")
        ids = [json.loads(line)["id"] for line in self.read("ls", "--json", "--limit", "100").splitlines()]
        self.names = {"first": ids[-1], "last": ids[0], "har": har, "export": folder / "export.jsonl"}

    def start(self, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen([self.python, *arguments], **{"cwd": self.folder} | options)

    def read(self, *arguments: str) -> bytes:
        command = [self.python, "-m", "playhead", *arguments]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True).stdout

    def run(self, *arguments: str, until_call: bool = False, **options: Any) -> tuple[Took, bytes]:
        with tempfile.TemporaryFile() as output:
            began, calls = time.perf_counter(), []
            process = self.start(*arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
            if until_call:
                Provider.on_call = lambda: (calls.append(time.perf_counter()), process.kill())
            _, status, usage = os.wait4(process.pid, 0)
            ended, Provider.on_call = min(calls, default=time.perf_counter()), None
            process.returncode = code = os.waitstatus_to_exitcode(status)
            output.seek(max(output.tell() - 50_000, 0))
            printed = output.read()
        # Status 1 is a command's verdict, such as that no cause was found.
        is_verdict = code == 1 and "playhead" in arguments and b"Traceback" not in printed
        if not (calls if until_call else code == 0 or is_verdict):
            raise Failed(printed.decode(errors="replace").strip().rpartition("\n")[2])
        megabytes = usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
        return Took(ended - began, usage.ru_utime + usage.ru_stime, megabytes), printed

    @contextlib.contextmanager
    def copy(self, *ignored: str) -> Iterator[str]:
        """A copy of the project, so that no case sees what another one stored."""
        with tempfile.TemporaryDirectory() as folder:
            ignore = shutil.ignore_patterns("export.jsonl", *ignored)
            yield shutil.copytree(self.folder, folder, ignore=ignore, dirs_exist_ok=True)

    def time_command(self, case: str, *ignored: str, until_call: bool = False) -> Took:
        with self.copy(*ignored) as folder:
            for command in case.split("&&"):
                took, _ = self.run("-m", "playhead", *shlex.split(command), cwd=folder, until_call=until_call)
        return took

    def time_empty_store(self, case: str) -> Took:
        return self.time_command(case, ".playhead")

    def time_first_call(self, case: str) -> Took:
        took = self.time_command(case, until_call=True)
        time.sleep(0.2)  # Requests that it had already sent must not count for the next command.
        return took

    def time_python(self, case: str) -> Took:
        with self.copy() as folder:
            took, printed = self.run("-c", PYTHON.format(case), cwd=folder)
        return Took(*map(float, printed.split()[-2:]), took.peak_mb)

    def time_pytest(self, case: str) -> Took:
        with self.copy() as folder:
            return self.run("-m", "pytest", "--playhead=playback", *case.split(), cwd=folder)[0]

    def serve(self, *arguments: str) -> subprocess.Popen[bytes]:
        """Start a server that ends with its standard input."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return self.enter_context(self.start(*arguments, cwd=self.enter_context(self.copy()), bufsize=0, **pipes))

    @cached_property
    def server(self) -> tuple[str, str]:
        url, token = self.serve("-c", SERVER).stdout.readline().decode().split()
        fetch(f"{url}/api/count", token)  # The first request loads the pages' code.
        return url, token

    def time_api(self, case: str) -> Took:
        url, token = self.server
        began = time.perf_counter()
        if case.startswith("POST"):
            _, path, *arguments = case.split()
            reply = fetch(f"{url}/api/{path}", token, parse_arguments(arguments))
            if path in ("explain", "impact"):
                wait_for_finding(f"{url}/api/findings", token, json.loads(reply)["id"])
        else:
            fetch(f"{url}/api/{case}", token)
        return Took(time.perf_counter() - began)

    def time_page(self, case: str) -> Took:
        """The time until the page has loaded the last thing that it needs."""
        from playwright.sync_api import sync_playwright

        url, token = self.server
        *posts, path = map(str.strip, case.split("&&"))
        for post in posts:
            self.time_api(post)
        program = shutil.which("chromium") or shutil.which("google-chrome")
        with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
            page, refused = browser.new_page(), []
            page.on("response", lambda reply: reply.status >= 400 and refused.append(reply.url))
            page.goto(f"{url}{path}{'&' if '?' in path else '?'}token={token}", wait_until="networkidle")
            if refused:
                raise Failed(f"{refused[0]} was refused.")
            return Took(page.evaluate(LAST_LOAD))

    @cached_property
    def mcp(self) -> Callable[..., Any]:
        server, ids = self.serve("-m", "playhead", "mcp", "--max-cost", "100"), itertools.count()
        replies = map(json.loads, self.enter_context(open(server.stdout.fileno(), "rb", closefd=False)))  # noqa: SIM115

        def send(**message: Any) -> None:
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

        def ask(method: str, **params: Any) -> Any:
            send(id=next(ids), method=method, params=params)
            result = next((reply.get("result") for reply in replies if "id" in reply), None)
            if not result or result.get("isError"):
                raise Failed(result["content"][0]["text"] if result else "The server gave no result.")

        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "timer", "version": "1"})
        send(method="notifications/initialized")
        return partial(ask, "tools/call")

    def time_mcp(self, case: str) -> Took:
        call, (name, *arguments) = self.mcp, case.split()
        began = time.perf_counter()
        call(name=name, arguments=parse_arguments(arguments))
        return Took(time.perf_counter() - began)

    def time(self, interface: str, case: str) -> Took | str:
        try:
            return getattr(self, f"time_{interface.replace(' ', '_')}")(case.format(**self.names))
        except (Failed, OSError) as error:
            return str(error)[:100]


def parse_arguments(words: list[str]) -> dict[str, Any]:
    """Read `NAME=VALUE`, where a value is JSON or else text."""
    pairs = (word.split("=", 1) for word in words)
    return {name: json.loads(text) if re.fullmatch(r"[\[{].*|true|\d{1,9}", text) else text for name, text in pairs}


def fetch(url: str, token: str, posted: dict[str, Any] | None = None) -> bytes:
    body = None if posted is None else json.dumps(posted).encode()
    request = Request(url, body, {"x-playhead-token": token, "content-type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as reply:
        content = reply.read()
    # Work that reports its progress gives its failure on the last line.
    if (last := content.rstrip().rpartition(b"\n")[2]).startswith(b'{"error"'):
        raise Failed(last.decode())
    return content


def wait_for_finding(url: str, token: str, id: str) -> None:
    while True:
        found = next(each for each in json.loads(fetch(url, token))["findings"] if each["id"] == id)
        if found["status"] == "failed":
            raise Failed(found["summary"])
        if found["status"] != "running":
            return
        time.sleep(0.05)


def summarize(runs: tuple[Took | str, ...]) -> Took | str:
    """The median of each measure, or the first failure."""
    failure = next((run for run in runs if isinstance(run, str)), None)
    return failure or Took(*(None if None in values else median(values) for values in zip(*runs, strict=True)))


def make_cells(results: list[Took | str]) -> Iterator[str]:
    for took in results:
        if isinstance(took, str):
            yield from (took, "", "")
        else:
            yield f"{took.wall * 1000:,.0f}"
            yield from (f"{took.cpu * 1000:,.0f}", f"{took.peak_mb:.0f}") if took.peak_mb else ("", "")
    if len(results) == 2:
        pairs = zip(*results, strict=True) if all(isinstance(took, Took) for took in results) else [(None, None)] * 2
        yield from (f"{own / other:.2f}" if other else "" for own, other in itertools.islice(pairs, 2))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="time only the cases that match, such as '^command ls'")
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--scales", nargs="+", type=float, default=[0.1, 1], help="shares of each workload's size")
    parser.add_argument("--runs", type=int, default=3, help="how many runs each median is of")
    parser.add_argument("--python", default=sys.executable, help="the Python of the installation to time")
    parser.add_argument("--beside", metavar="PYTHON", help="the Python of an installation to compare it with")
    parser.add_argument("--keep", type=Path, help="keep the stores in this folder, and use them again")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    cases = [(interface, case.strip()) for interface, text in CASES.items() for case in text.split(";")]
    cases = [case for case in cases if re.search(options.pattern, " ".join(case))]
    pythons = [os.path.abspath(each) for each in (options.python, options.beside) if each]  # noqa: PTH100
    provider = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    provider.handle_error = lambda *_: None  # Some commands are ended in the middle of their calls.
    provider.socket.listen(128)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{provider.server_port}/v1"
    for name in ("PLAYHEAD_CONFIG", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
        os.environ.pop(name, None)
    os.environ.update(OPENAI_API_KEY="benchmark-key-0123", OPENAI_BASE_URL=url)
    headings = ["Traffic", "Interface", "Case", "ms", "CPU ms", "MB"]
    headings += ["Other: ms", "CPU ms", "MB", "Ratio", "CPU ratio"] if options.beside else []
    print(f"| {' | '.join(headings)} |\n|---|---|---|{'---:|' * (len(headings) - 3)}")
    for name, scale in itertools.product(options.workloads, options.scales):
        with contextlib.ExitStack() as stack:
            folder = (options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
            har = folder / f"{name}-{scale:g}" / "calls.har"
            if not har.exists():
                har.parent.mkdir(parents=True, exist_ok=True)
                # A child's peak memory starts from its parent's size, so this process stays small.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(write_har, har, name, scale, url).result()
            projects = [
                stack.enter_context(Project(python, har.with_name(side), har, url))
                for python, side in zip(pythons, ("own", "other"), strict=False)
            ]
            for interface, case in cases:
                runs = [[project.time(interface, case) for project in projects] for _ in range(options.runs)]
                cells = make_cells(list(map(summarize, zip(*runs, strict=True))))
                print(f"| {har.parent.name} | {interface} | `{case}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

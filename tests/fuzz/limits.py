"""The trials of tests/test_limits.py. `python -m fuzz.limits GROUP` runs some in the working folder, under caps."""

import contextlib
import gzip
import json
import logging
import sys
import time
from collections import defaultdict
from pathlib import Path

import pytest

import playhead
from playhead.prompts.template import parse_template

from fuzz import recordings
from support.project import Client, Project
from support.provider import Provider
from support.replies import chat_reply, question
from support.spooling import exchange, spool

MEMORY_MB = 2048
CPU_S = 30
MB = 1 << 20

LIMITS = defaultdict(list)


def limit(group):
    return lambda trial: LIMITS[group].append(trial)


def refused(why):
    return pytest.raises(playhead.PlayheadError, match=why)


def nested(depth):
    return "[" * depth + "]" * depth


def padded(value, size):
    return json.dumps(value).encode().ljust(size)


def bomb(megabytes, start=b""):
    return gzip.compress(start) + gzip.compress(b" " * MB) * megabytes


def rendered(text, /, **variables):
    return "".join(message.text for message in parse_template("p", text).render(variables))


@limit("typed")
def filters(project):
    spool(exchange())
    with playhead.open_store() as store:
        for below, past, why in [
            ("not:a " * 100, "not:a " * 101, "100 terms"),
            ("hi".ljust(10_000), "hi".ljust(10_001), "10,000 char"),
        ]:
            assert store.count(below) == 1
            with refused(why):
                store.count(past)
        assert store.count(f'"{"hi " * 3300}"') == store.count(f"user:{'*a' * 4990}") == store.count("a" * 128) == 0
        with refused("128 characters"):
            store.count("a" * 129)
        assert store.tag("last", add="t" * 200).tags == ("t" * 200,)
        with refused("200"):
            store.tag("last", add="t" * 201)


@limit("typed")
def prompt_files(project):
    for make, most, why in [
        (lambda n: "a" * n, 2_000_000, "2,000,000 bytes"),
        (lambda n: "user:\na\n" * n, 1000, "1,000 messages"),
        (lambda n: f"---\ndescription: {'a' * (n - 14)}\n---\na", 100_000, "100,000 characters"),
        (lambda n: f"---\nx: {nested(n - 1)}\n---\na", 40, "40 levels"),
        (lambda n: "a" + "{{ 1 }}" * n, 16_666, "50,000 tokens"),
        (lambda n: f"{{{{ 'a' * {n} }}}}", 32_000_000, "32,000,000 characters"),
        (lambda n: f"{{{{ 'a' | center({n}) | trim }}}}", 9999, "9,999"),
    ]:
        assert rendered(make(most)).startswith("a")
        with refused(why):
            rendered(make(most + 1))
    loop = "{% for _ in items %}a{% endfor %}"
    assert len(rendered(loop, items=[0] * 500_000)) == 500_000
    with refused("500,000 steps"):
        rendered(loop, items=[0] * 500_001)
    copies = "{% for _ in range(n) %}{% set copy = text ~ '.' %}{% endfor %}a"
    assert rendered(copies, text="a" * 1_000_000, n=499) == "a"
    with refused("500,000,000 characters"):
        rendered(copies, text="a" * 1_000_000, n=500)


@limit("typed")
def prompts_that_grow(project):
    doubled = [
        "ns.v ~ ns.v",
        "ns.v + ns.v",
        "[ns.v, ns.v]",
        "(ns.v, ns.v)",
        "{1: ns.v, 2: ns.v}",
        "dict(a=ns.v, b=ns.v)",
    ]
    doubled += ["'%s%s' % (ns.v, ns.v)", "'{0}{0}'.format(ns.v)", "ns.v | replace('a', 'aa')", "ns.v | tojson"]
    once = ["s | replace('a', s)", "s.replace('', s)", "s.encode().replace(s[0].encode(), s.encode())", "s | join(s)"]
    once += ["s.join(s)", "[s] * 99999", "s | wordwrap(1, wrapstring=s)", "lines | indent(s)", "s.translate({97: s})"]
    once += [
        "('{0}' * 99999).format(s)",
        "('%(s)s' * 99999) % {'s': s}",
        "'%*s' % (10**10, 1)",
        "'%*s' | format(10**10, 1)",
    ]
    once += ["'{:{}}'.format(1, 10**10)", "'{a[0]:9999999999}'.format(a=[1])", "'%(a)9999999999s' % {'a': 1}"]
    once += ["s | list | tojson(indent=s)", "('\\t' * 999999).expandtabs(9999)", "dict.fromkeys(range(99999), s)"]
    once += ["s | map('replace', 'a', s) | list", "s | map(attribute='x', default=s) | list", "s | batch(1) | join(s)"]
    loop = "{% for _ in range(99999) %}{{ s }}{% endfor %}"
    start = "{% set ns = namespace(v=s ~ '\"') %}{% for _ in range(99) %}"
    for text in [
        *(f"{start}{{% set ns.v = {step} %}}{{% endfor %}}{{{{ ns.v }}}}" for step in doubled),
        *(f"{{{{ {expression} }}}}" for expression in once),
        f"{{% set all %}}{loop}{{% endset %}}",
        f"{{% macro all() %}}{loop}{{% endmacro %}}{{{{ all() }}}}",
        "{% macro m() %}{{ m(varargs, varargs) }}{% endmacro %}{{ m(s) }}",
        "{% set ns = namespace(v=3) %}{% for _ in range(99) %}{% set ns.v = ns.v * ns.v %}{% endfor %}",
    ]:
        with refused("limit of|too large"):
            rendered(text, s="a" * 100_000, lines="a\n" * 100_000)


@limit("typed")
def patterns_and_schemas(project):
    slow = "(a|aa)+$"
    settings = f'[[evaluators]]\ntype = "regex"\npattern = "{slow}"\ntimeout_s = 0.3\n'
    settings += f'[[evaluators]]\ntype = "json_schema"\nschema = {{ pattern = "{slow}" }}\ntimeout_s = 0.3\n'
    with serving(project, settings) as (provider, gateway, store):
        for length, score in [(5, 0), (200, None)]:
            provider.replies(chat_reply(f'"{"a" * length}!"'))
            scores = store.get(gateway.call(question()).id).evaluation.scores
            assert [each.score for each in scores] == [score, score]
    assert all("Timed out" in each.reason for each in scores)


@contextlib.contextmanager
def serving(project, settings=""):
    with Provider() as provider:
        Project(project.path, provider.url).configure(settings)
        with project.gateway() as gateway, playhead.open_store() as store:
            yield provider, gateway, store


@limit("gateway")
def bodies(project):
    with serving(project) as (provider, gateway, store):
        zipped = {"content-encoding": "gzip"}
        size = 128 * MB
        body = padded(question(), size)
        assert store.request(gateway.call(body).id) == body
        provider.requests.clear()
        assert gateway.call(b"", headers={"content-length": str(size + 1)}).status == 413
        for megabytes in (128, 8192):
            assert gateway.call(bomb(megabytes, b"{}"), headers=zipped).status == 413
        provider.replies(packed := bomb(8192, b"{}"), 200, zipped)
        reply = gateway.call(question())
        assert (reply.body, len(store.response(reply.id))) == (packed, size)


@limit("gateway")
def nesting_labels_and_headers(project):
    with serving(project) as (provider, gateway, store):
        for depth, status in [(256, 200), (257, 400), (1_000_000, 400)]:
            assert gateway.call(f'{{"model":"m","messages":{nested(depth - 1)}}}'.encode()).status == status
        for more in (0, 1):
            labels = {"x-playhead-user": "u" * (256 + more), "x-playhead-tags": ",".join(map(str, range(64 + more)))}
            record = store.get(gateway.call(question(), headers=labels).id)
            assert (len(record.user), len(record.tags)) == (256 + more, 64 + more)
        # Python's client takes no line over 64 kB. A head is measured as it arrives, so up to one read more may pass.
        for count, status in [(17, 200), (24, 502)]:
            provider.replies(chat_reply("Hello"), 200, {f"x-long-{number}": "a" * 60_000 for number in range(count)})
            assert gateway.call(question()).status == status
        provider.replies(chat_reply("Hello"))
        assert gateway.call(question(), headers={"x-long": "a" * 60_000}).status == 200
        assert gateway.get("/healthz", {"x-long": "a" * (MB - 200)}).status == 200
        # The refusal may come while the caller is still sending.
        with contextlib.suppress(ConnectionError):
            assert gateway.get("/healthz", {"x-long": "a" * 2 * MB}).status == 400


@limit("gateway")
def posts_and_spans(project):
    with serving(project) as (_, gateway, _):
        call = {"url": recordings.URL, "request": "{}", "id": "one"}
        for count, status in [(10_000, 200), (10_001, 413)]:
            assert gateway.call([call] + [{}] * (count - 1), "/api/records").status == status
        for count, status in [(50_000, 200), (50_001, 413)]:
            assert gateway.call(recordings.otlp([{}] * count).encode(), "/v1/traces").status == status
        for size, status in [(32 * MB, 200), (32 * MB + 1, 413)]:
            body = gzip.compress(padded({"resourceSpans": []}, size), 1)
            assert gateway.call(body, "/v1/traces", {"content-encoding": "gzip"}).status == status


def imported(data):
    """How many calls a file gave, and why it gave no more."""
    Path("file").write_bytes(data if isinstance(data, bytes) else data.encode())
    result = playhead.import_records("file")
    return result.imported + result.already_there, " ".join(skip.reason for skip in result.skips)


@limit("files")
def imports(project):
    call = recordings.lines([{"url": recordings.URL, "request": question(), "id": "one"}]).encode()
    packed = call
    for _ in range(4):
        packed = gzip.compress(packed)
    assert imported(packed) == (1, "")
    assert imported(gzip.compress(packed))[0] == 0
    blank = gzip.compress(b" " * (MB - 1) + b"\n")
    assert imported(gzip.compress(call * 2) + blank * 127) == (2, "")
    assert "300 times" in imported(gzip.compress(call * 2) + blank * 129)[1]
    assert "300 times" in imported(gzip.compress(bomb(100_000)))[1]

    tape = f"interactions:\n- request: {{method: POST, uri: '{recordings.URL}', body: '{{}}'}}\n"
    tape += "  response: {status: {code: 200}, body: {string: '{}'}}\n"
    assert imported(f"{tape}  x: {nested(253)}") == (1, "")
    for depth in (257, 1_000_000):
        assert "nest" in imported(f"{tape}  x: {nested(depth)}")[1]
    aliased = lambda times: f"{tape}  a: &a [{'0,' * 999}]\n  b: [{'*a,' * times}]"  # noqa: E731
    assert imported(aliased(99)) == (1, "")
    assert "alias" in imported(aliased(110))[1]


@limit("files")
def imported_sizes(project):
    with Path("file").open("wb") as file:
        file.write(b"[" + b"\n" * 1000)
        file.truncate(1025 * MB)
    assert "1,024 MB" in playhead.import_records("file").skips[0].reason
    project.configure("[server]\nmax_body_mb = 1")
    below, past = (recordings.lines([{"url": recordings.URL, "request": "{}".ljust(size)}]) for size in (MB, MB + 1))
    assert imported(below) == (1, "")
    assert "1 MB" in imported(past)[1]


@limit("files")
def ignored_patterns(project):
    project.configure("[fixtures]\nignore_patterns = ['(a|aa)+$']")
    playhead.promote(spool(exchange("aaaaa!")), "short")
    with playhead.recording(playback="short", environment=False, allow_misses=True) as deck:
        assert Client(deck.url).call(question("aaaaa!")).status == 200
        assert b"pattern" in Client(deck.url).call(question("a" * 200 + "!")).body


@limit("files")
def fixtures(project):
    [id] = spool(exchange())
    playhead.promote(id, "kept")
    [file] = Path("kept").glob("*.json")
    file.write_bytes(file.read_bytes().ljust(256 * MB))
    with playhead.recording(playback=file, environment=False) as deck:
        assert Client(deck.url).call(question()).status == 200
    with file.open("ab") as grown:
        grown.write(b" ")
    with refused("256 MB"), playhead.recording(playback=file, environment=False):
        pass
    file.unlink()


@limit("files")
def price_lists(project):
    rows = [{"model": "m", "input": 1, "output": 2}]
    Path("list.json").write_bytes(padded(rows, 20_000_000))
    project.cli("prices", "import", "list.json", "--checked", "2026-01-01")
    Path("list.json").write_bytes(padded(rows, 20 * MB + 1))
    assert "20 MB" in project.cli("prices", "import", "list.json", expect=2).stderr


def cap():
    """Where the system can: Windows has no such caps, and macOS none on memory."""
    with contextlib.suppress(ImportError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_MB * MB, MEMORY_MB * MB))


if __name__ == "__main__":
    cap()
    logging.disable()
    for trial in LIMITS[sys.argv[1]]:
        began = time.process_time()
        trial(Project(Path.cwd(), "http://127.0.0.1:9"))
        print(json.dumps({"limit": trial.__name__, "cpu_s": round(time.process_time() - began, 1)}), flush=True)

"""Filters, checks, prompt files, settings and price lists."""

import contextlib
import json
import math
import shutil
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

import playhead
from playhead.cli import app
from playhead.evaluators.checks import parse_check
from playhead.exchange import Labels
from playhead.filters import FIELDS, parse_filter
from playhead.filters.parse import MAX_LENGTH, format_filter
from playhead.filters.terms import STORE_ONLY
from playhead.prompts.template import parse_template, read_template
from playhead.settings import load_settings
from playhead.store.snapshots import Snapshots, make_snapshot

from fuzz.mutation import MARKS, body, damaged, mutated, odd
from support.replies import chat_reply, question
from support.spooling import exchange, spool

NAMES = ["ann", "Ann", "a_b%", "a/b", "a\\b", "Ünï", "İi", "a b", "😀", "\U0010ffff", "z" * 250]
WORDS = [
    "refund",
    "Café",
    "it's",
    "退款政策",
    "ภาษาไทย",
    "a-b",
    "x_y",
    "😀",
    "ß",
    "ǅ",
    "ﬁn",
    "3.14",
    "NEAR",
    "AND",
    "한국",
]
AMOUNTS = ["0", "1", "30", "200", "5xx", "1e-9", "$0.01", "10k", "2s", "1h30m", "999999999999999m", "9999999w"]
AMOUNTS += ["today", "2026-11-02", "0001-01-01", "9999-12-31", "2026-11-02T14:10+01:00", '"2 Nov 2026"', "13/11/2026"]


def term(rng):
    name, word = rng.choice(NAMES), rng.choice(WORDS)
    at, field = rng.randint(0, len(name)), rng.choice(list(FIELDS))
    pattern = rng.choice([name, name.upper(), f"{name[:at]}*", f"*{name[at:]}", f"{name[:at]}*{name[at:]}"])
    label = rng.choice(["user", "tag", "model", "session", "tool", "metadata.plan", f'metadata."{name}"'])
    sign = rng.choice([":", ":", ":", ":", "<", ">=", "!=", " < ", "==", "≥"])
    forms = [
        rng.choice(["", "", "request:", "answer:"])
        + rng.choice([word, word.upper(), f"{word[:2]}*", f'"{word} {rng.choice(WORDS)}"']),
        f'{label}:"{pattern}"',
        f"{field}{sign}{rng.choice(FIELDS[field].choices or AMOUNTS)}",
    ]
    return rng.choice(["", "", "", "not:", "not:", "-", "NOT ", "zone:Asia/Tokyo "]) + rng.choice(forms)


def odd_filter(rng):
    source = rng.choice([" ", " ", " AND "]).join(term(rng) for _ in range(rng.choice([1, 1, 2])))
    if rng.random() < 0.4:
        source = damaged(rng, source.encode()).decode("utf-8", "surrogateescape")
    return rng.choice([source, source.split(" ")])


@pytest.mark.slow
def test_the_store_finds_what_a_filter_matches_in_memory(fuzz, project):
    texts = {}
    for number, name in enumerate(NAMES):
        asked, said = " ".join(WORDS[number : number + 5]), WORDS[number - 2]
        request = question(asked, model=name, metadata={"plan": name, name: name})
        labels = Labels(user=name, tags=(name, "b"), session=name)
        status, reply = [(200, chat_reply(said, tools=[(name, {})])), (503, {"error": {"message": said}})][number % 2]
        call = exchange(request, reply, labels=labels, status=status)
        texts[spool(call)[0]] = f"{asked} between {name} {name}", said + f" between {name}" * (status == 200)

    with playhead.open_store() as store:
        records = list(store.find())

        def matches(filter, record):
            asked, said = texts[record.id]
            return filter.matches(record, f"{asked} between {said}", request=asked, answer=said)

        def case(rng):
            source = odd_filter(rng)
            try:
                parsed = parse_filter(source)
                found = [record.id for record in store.find(parsed, summary=True)]
            except (playhead.FilterError, playhead.RecordNotFound):
                return
            assert store.stats(parsed).total.calls == len(found), source
            if not any(term.field in STORE_ONLY for term in parsed.terms):
                assert found == [record.id for record in records if matches(parsed, record)], source

        fuzz(case, quick=40)


def test_a_filter_means_the_same_once_it_is_written_out(fuzz):
    now = datetime.now(UTC)

    def case(rng):
        source = odd_filter(rng)
        try:
            parsed = parse_filter(source, now=now)
        except playhead.FilterError:
            return
        if len(written := format_filter(source)) <= MAX_LENGTH:
            assert parse_filter(written, now=now) == parsed, source

    fuzz(case, quick=200)


CHECKS = ["not:any:contains:30 days", "regex:(?i)hi{1,2}", "max_length:1,200 words", "json:a.0.b=30", "tool_call:tide"]
CHECKS += ["no_repeated_tool_call:2", "no_pii:email,phone", "judge:is kind", "json_schema:a.json", "python:a.py:b"]


def test_any_check_is_understood_or_refused(fuzz, project):
    settings = load_settings()

    def case(rng):
        text = damaged(rng, rng.choice(CHECKS).encode()).decode("utf-8", "surrogateescape")
        with contextlib.suppress(playhead.PlayheadError):
            assert parse_check(text, settings).name.encode()

    fuzz(case, quick=100)


PROMPT = b"""---
version: v3
model: smart
temperature: 0.2
stop: ["a", 2026-01-02]
extra: {seed: !!int 0x1f, when: !!float 1}
---
system:
{% macro line(it) %}{{ it | upper | center(9) }}{% endmacro %}{# note #}
{% for it in items if it %}{{ loop.index ~ line(it) }}{% else %}none{% endfor %}
user:
{% set n = 2 ** 3 %}{{ "%5s" % name * n }} {{ items | join(", ") | replace("a", name) }} {{ tone | default("plain") }}
{% raw %}{{{% endraw %} {{ order.items[0] + 1 }} {{ "{:>4}".format(name) }} {{ order | tojson(indent=2) }}
"""
JINJA = [
    b"{{",
    b"}}",
    b"{%",
    b"%}",
    b"{#",
    b"\n---\n",
    b"\nuser:\n",
    b"!!set ",
    b"!!timestamp ",
    b"? ",
    b"<<: ",
    *MARKS,
]


def test_any_prompt_file_is_refused_or_rendered_and_reads_back_the_same(fuzz):
    def case(rng):
        Path("p.md").write_bytes(damaged(rng, PROMPT, JINJA))
        variables = {"items": ["a", "b"], "name": "Ann", "order": {"items": [1]}}
        try:
            template = read_template(Path("p.md"))
        except playhead.PromptError:
            return
        assert parse_template("p", template.text).hash == template.hash
        with contextlib.suppress(playhead.PromptError):
            template.render(variables | {rng.choice(["name", "items", "spare"]): odd(rng)})

    assert len(parse_template("p", PROMPT.decode()).sections) == 2
    fuzz(case, quick=30)


SETTINGS = """
store = { path = ".playhead" }
server = { max_body_mb = 9, prune_every = "6h", public_url = "http://127.0.0.1:9", allowed_hosts = ["a"] }
providers.local = { api = "openai", base_url = "http://127.0.0.1:9/v1", api_key_env = "K", timeout_s = 9 }
providers.openai = { price_multiplier = 1.5 }
routes.smart = { targets = ["local/a", "openai/b"], strategy = "failover" }
prompts = { path = "prompts" }
evaluators = [
  { name = "a", type = "regex", pattern = "a+", where = "prompt:p", timeout_s = 1 },
  { name = "b", type = "json_schema", schema = { type = "object", properties = { a = { pattern = "b" } } } },
  { name = "c", type = "judge", rubric = "groundedness", model = "local/a", sample = 0.05 },
]
budgets = [{ where = "user:*", per = "user", limit_usd = 20, period = "day", action = "downgrade", to = "smart" }]
capture = [{ where = "tag:health", keep = "nothing" }]
retention = [{ after = "7d", sample = 0.01 }]
alerts = [{ name = "a", where = "scenario:a", webhook_env = "HOOK", format = "slack", window = "5m" }]
prices = [{ model = "m", input = 3, output = 1.5, tiers = [{ above_tokens = 9, input = 6 }], effective = "2026-01-02" }]
telemetry = { otlp_endpoint = "http://127.0.0.1:9", log_level = "info" }
fixtures = { path = "f", ignore_fields = ["messages.*.id"], ignore_patterns = ["uuid", "a+"] }
share = { models = ["m"] }
"""


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return "1979-05-27T07:32:00Z" if value is None else json.dumps(value, ensure_ascii=False)


def test_any_settings_are_refused_or_usable(fuzz, tmp_path):
    tables, file = tomllib.loads(SETTINGS), Path("playhead.toml")

    def case(rng):
        name = rng.choice(list(tables))
        changed = tables | {name: mutated(rng, tables[name])}
        text = "".join(f"{key} = {toml(value)}\n" for key, value in changed.items())
        file.write_bytes(
            text.encode("utf-8", "backslashreplace") if rng.random() < 0.8 else damaged(rng, SETTINGS.encode())
        )
        with contextlib.suppress(playhead.PlayheadError):
            settings = load_settings()
            assert settings.store_path.is_absolute()
            snapshots = Snapshots(tmp_path)
            assert Snapshots(tmp_path).get(snapshots.keep(make_snapshot(settings)))

    file.write_text(SETTINGS, encoding="utf-8")
    assert load_settings().routes
    fuzz(case, quick=30)


@pytest.mark.slow
def test_any_price_list_is_imported_or_refused(fuzz, project):
    table = b"Version: 9\nChecked: 2026-09-10\nmodel,provider,input ($/1M),cache hit,output,effective date\n"
    table += b'm,openai,"1,5",0.06,$5.7,2026-08-27\nn,,1,,2,13/08/2026\n'
    rows = {"version": "9", "models": [{"model": "m", "input": 1.5, "output": "2", "effective": "2026-08-27"}]}

    def case(rng):
        name, data = rng.choice([("list.csv", damaged(rng, table)), ("list.json", body(rng, rows))])
        Path(name).write_bytes(data)
        done = CliRunner().invoke(app, ["prices", "import", name], catch_exceptions=False)
        assert done.exit_code in (0, 2)
        project.cli("prices", "ls")
        shutil.rmtree(".playhead/prices", ignore_errors=True)

    fuzz(case, quick=5)

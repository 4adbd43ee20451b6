import csv
import json
import os
import random
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import playhead
from playhead.exchange import Labels, Origin

from support.replies import anthropic_reply, embeddings_reply, gemini_reply, question, responses_reply
from support.spooling import exchange, spool

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def rows(name="calls.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def lines(name="calls.batch.jsonl"):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def files():
    return sorted(path.name for path in Path().iterdir() if path.name not in (".playhead", "playhead.toml"))


def anthropic(**more):
    return exchange(
        question(max_tokens=9, **more), anthropic_reply("Hi"), api="anthropic-messages", path="/v1/messages"
    )


@pytest.mark.slow
def test_records_come_oldest_first_and_once_each_though_they_share_a_time():
    ids = spool(*[exchange(f"Q{n}", started_us=2_000_000) for n in range(1200)], exchange(started_us=1_000_000))
    steps = []
    done = playhead.export(to="calls.batch.jsonl", progress=lambda *step: steps.append(step))
    assert [line["custom_id"] for line in lines()] == [ids[-1], *ids[:-1]]
    assert [line["body"] for line in lines()[1:]] == [question(f"Q{n}") for n in range(1200)]
    assert (done.records, steps[-1]) == (1201, (1201, 1201))


def test_the_suffix_tells_the_format_in_any_letter_case_unless_one_is_named():
    spool(exchange())
    names = ["a.CSV", "a.Batch.JSONL", "batch.jsonl", "minibatch.jsonl", "a.Har"]
    assert [playhead.export(to=name).format for name in names] == ["csv", "batch", "batch", "jsonl", "har"]
    assert playhead.export(to="a.jsonl", format="CSV").format == "csv"


def test_standard_output_holds_only_the_records(project):
    spool(exchange("α → é"))
    done = project.cli("export", "--to", "-", "--format", "batch")
    assert json.loads(done.stdout_bytes)["body"] == question("α → é")
    assert done.stderr == "Exported 1 record.\n"


def test_the_summary_says_what_was_left_out_and_why(project):
    _, odd, _ = spool(exchange(), exchange(b"not JSON"), exchange(origin=Origin(kind="replay")))
    done = project.cli("export", "--to", "calls.batch.jsonl", "--json")
    left_out = [{"reason": "its request is not a JSON object", "records": 1, "example": odd}]
    assert json.loads(done.stdout) == {
        "format": "batch",
        "records": 1,
        "files": ["calls.batch.jsonl"],
        "left_out": left_out,
        "hidden": 1,
        "removed": [],
    }
    assert f"such as {odd[:8]}: its request is not a JSON object" in done.stderr
    assert "Left out 1 record of replays" in done.stderr


@pytest.mark.parametrize("to", ["all.jsonl", "all.har", "all.csv"])
def test_an_export_with_no_filter_holds_records_of_every_kind(to):
    spool(exchange(), exchange(origin=Origin(kind="replay")))
    whole, filtered = playhead.export(to=to), playhead.export("model:m", to=to)
    assert [(each.records, each.hidden) for each in (whole, filtered)] == [(2, 0), (1, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--to", "calls.txt"], "End it with one of .batch.jsonl, .csv, .jsonl"),
        (["--to", "old.csv", "--format", "cvs"], "Did you mean 'csv'?"),
        (["--to", "."], "is a folder"),
        (["--to", "new/", "--format", "csv"], "is a folder"),
        (["--to", "missing/calls.csv"], "There is no folder missing"),
        (["--to", "x" * 300 + ".csv"], "Cannot write"),
        (["model:other", "--to", "old.csv"], "No record matches"),
        (["--to", "old.csv", "--format", "batch"], "1 record because its request is not a JSON object"),
        (["--to", "-", "--json"], "both need standard output"),
    ],
)
@pytest.mark.slow
def test_a_refused_export_says_why_and_changes_nothing(project, arguments, message):
    spool(exchange(b"not JSON"))
    old = project.write("old.csv", "mine")
    assert message in project.cli("export", *arguments, expect=2).stderr
    assert (files(), old.read_text()) == (["old.csv"], "mine")


def test_an_interrupted_export_leaves_the_old_file(project):
    def interrupt(done, total):
        raise KeyboardInterrupt

    spool(exchange(), exchange())
    old = project.write("old.csv", "mine")
    with pytest.raises(KeyboardInterrupt):
        playhead.export(to=old, progress=interrupt)
    assert (files(), old.read_text()) == (["old.csv"], "mine")


@pytest.mark.slow
@pytest.mark.parametrize("to", ["calls.jsonl", "calls.batch.jsonl"])
def test_a_killed_export_leaves_nothing_behind(project, to):
    spool(*[exchange(question(model=f"m{n % 2}")) for n in range(1500)])
    old = project.write(to, "mine")
    die = "lambda done, total: done == total and os._exit(9)"
    program = f"import os, playhead; playhead.export(to={to!r}, progress={die})"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9
    assert (files(), old.read_text()) == ([to], "mine")


def test_a_file_is_whole_and_private_where_the_system_cannot_name_it_afterwards(monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", 0, raising=False)
    spool(exchange(), exchange())
    playhead.export(to="calls.csv")
    assert (files(), len(rows())) == (["calls.csv"], 2)
    assert os.name != "posix" or stat.S_IMODE(Path("calls.csv").stat().st_mode) == 0o600


def test_a_batch_removes_the_parts_of_an_earlier_one_and_no_other_file(project):
    spool(*[exchange(question(model=model)) for model in "abc"])
    playhead.export(to="c.batch.jsonl")
    mine = project.write("c.batch-4.jsonl", '{"custom_id":"mine"}\n')
    assert playhead.export("model:a", to="c.batch.jsonl").removed == ("c.batch-2.jsonl", "c.batch-3.jsonl")
    assert files() == ["c.batch-4.jsonl", "c.batch.jsonl"]
    mine = mine.rename("c.batch-2.jsonl")
    assert "not a part of an earlier one" in project.cli("export", "--to", "c.batch.jsonl", expect=2).stderr
    assert (files(), mine.read_text()) == (["c.batch-2.jsonl", "c.batch.jsonl"], '{"custom_id":"mine"}\n')


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("more", "masked"),
    [
        ({"conversation": "conv_1"}, False),
        ({"tools": [{"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1:9"}]}, False),
        ({"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}, False),
        ({}, True),
    ],
)
def test_a_batch_leaves_out_what_a_replay_refuses(project, provider, more, masked):
    place = {"api": "openai-responses", "path": "/responses", "base_url": f"{provider.url}/v1"}
    asked, said = {"model": "m", "input": "Hi"}, responses_reply("Hello")
    safe, unsafe = spool(exchange(asked, said, **place), exchange(asked | more, said, request_masked=masked, **place))
    assert "--force" in project.cli("replay", unsafe, expect=2).stderr
    assert [each.example for each in playhead.export(to="calls.batch.jsonl").left_out] == [unsafe]
    assert [line["custom_id"] for line in lines()] == [safe]


def test_neither_a_replay_nor_a_batch_bills_the_end_customer(project, provider, gateway):
    billing = {"billing_policy": {"type": "billing_policy", "bill_to": "user_profile"}, "fallback_credit_token": "t"}
    headers = {"anthropic-version": "2023-06-01", "anthropic-user-profile-id": "uprof_1", "anthropic-workspace-id": "w"}
    gateway.call(question(max_tokens=9) | billing, "/v1/messages", headers)
    project.cli("replay", "last", "--force")
    live, replayed = provider.requests
    assert (live.json, live.headers["anthropic-user-profile-id"]) == (question(max_tokens=9) | billing, "uprof_1")
    assert replayed.json == question(max_tokens=9)
    assert [name for name in headers if name not in replayed.headers] == ["anthropic-user-profile-id"]
    playhead.export(to="calls.batch.jsonl")
    assert [line["body"] for line in lines()] == [question(max_completion_tokens=9)]


@posix_only
def test_the_file_is_private_and_a_link_or_a_device_stays_what_it_is(project):
    (id,) = spool(exchange())
    Path("link.csv").symlink_to(project.write("calls.csv", "old"))
    playhead.export(to="link.csv")
    assert (Path("link.csv").is_symlink(), len(rows())) == (True, 1)
    assert stat.S_IMODE(Path("calls.csv").stat().st_mode) == 0o600
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        playhead.export(to="pipe", format="batch")
        assert json.loads(pipe.read())["custom_id"] == id


@pytest.mark.embedded
def test_the_store_is_never_overwritten_and_a_damaged_record_costs_no_other(project):
    bad, good = spool(exchange("One"), exchange("Two"))
    project.ls()
    (database,) = Path(".playhead").glob("index.sqlite")
    assert "belongs to the store" in project.cli("export", "--to", database, "--format", "csv", expect=2).stderr
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE exchanges SET request_sha256 = x'00' WHERE id = ?", [bad])
    assert "damaged" in project.cli("export", "--to", "calls.batch.jsonl", expect=1).stderr
    assert [line["custom_id"] for line in lines()] == [good]


def test_a_batch_has_a_file_for_each_endpoint_and_model_and_does_not_stream():
    asked = {"model": "m", "input": "Hi"}
    spool(
        exchange(question(stream=True, stream_options={"include_usage": True}, seed=1)),
        exchange(question(model="other")),
        exchange(asked, responses_reply("Hello"), api="openai-responses", path="/responses"),
        exchange("Again"),
    )
    done = playhead.export(to="calls.batch.jsonl")
    assert done.files == ("calls.batch.jsonl", "calls.batch-2.jsonl", "calls.batch-3.jsonl")
    assert [[(line["method"], line["url"], line["body"]) for line in lines(name)] for name in done.files] == [
        [("POST", "/v1/chat/completions", question(seed=1)), ("POST", "/v1/chat/completions", question("Again"))],
        [("POST", "/v1/chat/completions", question(model="other"))],
        [("POST", "/v1/responses", asked)],
    ]
    with pytest.raises(playhead.PlayheadError, match="several files"):
        playhead.export(to="-", format="batch")


@pytest.mark.slow
def test_a_batch_of_many_models_loses_no_line():
    spool(*[exchange(question(model=f"m{n % 70}")) for n in range(140)])
    parts = [[line["body"]["model"] for line in lines(name)] for name in playhead.export(to="batch.jsonl").files]
    assert parts == [[f"m{n}"] * 2 for n in range(70)]


@pytest.mark.slow
def test_a_full_batch_goes_on_in_another_file():
    bodies = [{"model": "m", "input": ["a"] * count} for count in (49_999, 1, 1)]
    spool(*[exchange(body, embeddings_reply([1]), api="openai-embeddings", path="/embeddings") for body in bodies])
    assert [len(lines(name)) for name in playhead.export(to="batch.jsonl").files] == [2, 1]


def test_a_batch_translates_other_apis_only_where_nothing_is_lost():
    asked = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    gemini = exchange(asked, gemini_reply("Hi"), api="gemini", path="/v1beta/models/m:generateContent")
    search = {"type": "web_search_20250305", "name": "web_search"}
    *_, lossy, refused = spool(gemini, anthropic(), anthropic(top_k=5), anthropic(tools=[search]))
    done = playhead.export(to="calls.batch.jsonl")
    assert [line["body"] for line in lines()] == [question(), question(max_completion_tokens=9)]
    assert [each.example for each in done.left_out] == [lossy, refused]


@pytest.mark.slow
def test_bodies_too_large_to_load_together_come_out_whole():
    texts = [random.Random(n).randbytes(3_000_000).hex() for n in range(4)]
    spool(*map(exchange, texts))
    playhead.export(to="calls.batch.jsonl")
    assert [line["body"] for line in lines()] == [question(text) for text in texts]


def test_a_table_has_metadata_with_unknowns_empty_and_no_text():
    known = exchange("My secret", started_us=1_000_000, labels=Labels(user="Zoë, 李", tags=("a", "b")))
    spool(known, exchange(response=b"", status=None, latency_us=None, ending="unanswered", failure=("down", "Down")))
    playhead.export(to="calls.csv")
    first, second = rows()
    expected = {"created_at": "1970-01-01T00:00:01.000000Z", "input_tokens": "20", "user": "Zoë, 李", "tags": "a, b"}
    assert {name: first[name] for name in expected} == expected
    assert [second[name] for name in ("status", "latency_ms", "output_tokens", "user")] == [""] * 4
    data = Path("calls.csv").read_bytes()
    assert data.startswith(b"\xef\xbb\xbfid,")
    assert b"secret" not in data


def test_a_spreadsheet_neither_runs_nor_converts_a_label():
    cells = {text: f"'{text}" for text in ["=1+1", "+A1", "-A1", "@SUM(A1)", "＝A1", "007", "12e45", "1.10", "3-4"]}
    cells |= {"TRUE": "'TRUE", "mar-1": "'mar-1", "42": "42"}
    cells |= {"\t\n=A1": "'=A1", "a;=A1": "a;'=A1", "a\r=A1": "a\\r=A1", "a\x1b[2J": "a\\x1b[2J", "gpt-4.1": "gpt-4.1"}
    spool(*[exchange(labels=Labels(user=text)) for text in cells], exchange(id="1" * 24))
    playhead.export(to="calls.csv")
    *labelled, last = rows()
    assert [row["user"] for row in labelled] == list(cells.values())
    assert last["id"] == "'" + "1" * 24


@pytest.mark.slow
@pytest.mark.parametrize("to", ["calls.jsonl", "-"])
def test_the_platforms_encoding_changes_nothing(project, to):
    spool(exchange(json.dumps(question("α → é"), ensure_ascii=False).encode(), "α → é"))
    legacy = {"PYTHONIOENCODING": "cp1252", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = project.spawn("export", "--to", to, env=legacy)
    assert done.returncode == 0, done.stderr
    assert "α → é" in (done.stdout if to == "-" else Path(to).read_text(encoding="utf-8"))

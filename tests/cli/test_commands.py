import json
import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer
from rich.cells import cell_len

from playhead.cli import app

from support.project import PLAYHEAD, Client
from support.replies import chat_chunk, chat_reply, question

COMMANDS = [
    f"{name} {inner}".strip()
    for name, command in typer.main.get_command(app).commands.items()
    for inner in getattr(command, "commands", [""])
]
HOSTILE = "[bold]a[/bold] :smile: \x1b]0;title\x07 \x1b[2J \x9b31m \u202eevil\rover"
PROGRAM = """
import os, sys, urllib.request
base = os.environ["OPENAI_BASE_URL"]
urllib.request.urlopen(base + "/models").read()
urllib.request.urlopen(base + "/chat/completions", b'{"model": "m", "messages": []}').read()
print("from the program", *sys.argv[1:])
sys.exit(7)
"""


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_version(project):
    assert project.cli("--version").stdout == f"playhead {version('playhead')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_json_and_config(project, name):
    usage = project.cli(*name.split(), "--help").stdout
    assert "--json" in usage and "--config" in usage


def test_the_help_lists_every_command_once_under_a_task(project):
    tasks = project.cli("--help").stdout.partition("Record calls:")[2]
    assert sorted(re.findall(r"^  (\w+)", tasks, re.MULTILINE)) == sorted(typer.main.get_command(app).commands)
    assert "Keep it as a test:\n  promote" in tasks and "..." not in tasks


def test_help_loads_nothing_heavy():
    code = "import sys, playhead.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=True).stdout
    assert {"aiohttp", "alembic", "fastapi", "rich", "sqlalchemy", "httptools"} & set(loaded.split()) == set()


@pytest.mark.slow
def test_listing_an_embedded_store_loads_only_what_it_needs(project):
    command = [sys.executable, "-X", "importtime", "-m", "playhead", "ls"]
    report = subprocess.run(command, cwd=project.path, capture_output=True, encoding="utf-8", check=True).stderr
    assert "sqlalchemy" in report
    assert not re.findall("postgresql|alembic|jinja2|numpy|genai_prices|fastapi", report)


@pytest.mark.parametrize("arguments", [("show", "ffff"), ("show", "last", "--json"), ("ls", "outcome:fine")])
def test_a_refusal_is_a_message_on_standard_error(project, arguments):
    done = project.cli(*arguments, expect=2)
    assert done.stdout == ""
    assert done.stderr.startswith("Error: ")


def test_an_empty_list_says_why(project, gateway):
    assert "playhead run" in project.cli("ls").stderr
    assert project.cli("ls", "--json").output == ""
    gateway.call(question())
    done = project.cli("ls", "model:other")
    assert (done.stdout, done.stderr) == ("", "No record matches. The store holds 1 call; try fewer terms.\n")


def test_ls_lists_the_newest_twenty_and_says_that_there_are_more(project, gateway):
    ids = [gateway.call(question(f"Question {number}")).id for number in range(21)]
    done = project.cli("ls")
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ID", *(id[:8] for id in ids[:0:-1])]
    assert "--limit" in done.stderr
    assert project.cli("ls", "--limit", 21).stderr == ""
    assert len(project.cli("ls", "--json").stdout.splitlines()) == 20


@pytest.mark.parametrize(("columns", "has_answers"), [(80, False), (120, True), (200, True)])
def test_ls_fills_the_terminal_and_leaves_out_empty_columns(
    project, provider, gateway, monkeypatch, columns, has_answers
):
    monkeypatch.setenv("COLUMNS", str(columns))
    provider.says("A long answer. " * 30)
    gateway.call(question("환불 가능한가요? " * 30, model="a-vendor/a-model-with-a-long-name"))
    provider.replies({"error": {"code": "rate_limit_exceeded", "message": "Slow down"}}, 429)
    gateway.call(question("Two\nlines"))
    header, failed, answered = project.cli("ls").stdout.splitlines()
    assert "error 429" in failed and "Two lines" in failed and "환불" in answered
    assert columns - 2 <= cell_len(answered) <= columns
    assert ("ANSWER" in header) == has_answers
    assert {"COST", "TAGS"} & set(header.split()) == set()


def test_show_reads_as_a_conversation(project, provider, gateway):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4000}}
    call = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": '{"order":41}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Where is this?"}, image]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Lost at sea"},
    ]
    provider.says("I will refund it.", tools=[("refund", {"order": 9007199254740993})])
    gateway.call({"model": "m", "messages": messages, "temperature": 0})
    header, conversation = project.cli("show", "last").stdout.split("\n\n", 1)
    assert "params      temperature=0" in header and "tokens      20 in, 10 out" in header
    assert conversation.split("\n\n") == [
        "system\n  Be brief.",
        "user\n  Where is this?\n  [image: image/png, 3.0 kB]",
        'assistant\n  → lookup({"order": 41})',
        "tool\n  ← result of lookup\n    Lost at sea",
        'answer\n  I will refund it.\n  → refund({"order": 9007199254740993})\n',
    ]
    assert project.json("show", "last")["response"]["tool_calls"][0]["arguments"] == {"order": 9007199254740993}


def test_show_keeps_reasoning_apart_from_the_answer(project, provider, gateway):
    provider.streams([chat_chunk({"reasoning_content": "Two\nsteps"}), chat_chunk({"content": "Four"}, "stop")])
    gateway.call(question(stream=True))
    assert project.cli("show", "last").stdout.endswith("answer\n  │ (reasoning) Two\n  │ steps\n  Four\n")


def test_show_folds_what_is_long_unless_asked_not_to(project, gateway):
    history = [{"role": "user", "content": f"turn-{number}."} for number in range(30)]
    gateway.call({"model": "m", "messages": [*history, {"role": "user", "content": "word " * 2000 + "the-end"}]})
    folded, full = project.cli("show", "last").stdout, project.cli("show", "last", "--full").stdout
    assert "turn-0." in folded and "turn-29." in folded and "21 more messages" in folded
    assert "turn-15." not in folded and "the-end" not in folded
    assert "turn-15." in full and "the-end" in full and "--full" not in full


def test_show_explains_a_failure(project, provider, gateway):
    provider.replies({"error": {"code": "invalid_api_key", "message": "That key is wrong."}}, 401)
    gateway.call(question())
    ending = project.cli("show", "last").stdout.split("\n\n")[-1]
    assert ending.startswith("error 401 invalid_api_key\n  That key is wrong.\n")
    assert "should not retry" in ending and "Fix the key before a replay" in ending


def test_show_keeps_the_start_of_an_answer_that_broke_off(project, provider, gateway):
    provider.streams([chat_chunk({"content": "Hel"})])
    gateway.call(question(stream=True))
    assert "answer\n  Hel\n\ninterrupted" in project.cli("show", "last").stdout


def test_raw_writes_the_exact_bytes(project, provider, gateway):
    request, response = b'{ "model":"m",\r\n"messages":[] }', b"\xff\x00not JSON\r\n"
    provider.replies(response)
    gateway.call(request)
    assert project.cli("show", "last", "--raw", "request").stdout_bytes == request
    assert project.cli("show", "last", "--raw", "response").stdout_bytes == response


@pytest.mark.parametrize("command", [("ls",), ("show", "last")])
def test_recorded_text_cannot_steer_the_terminal(project, provider, gateway, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "400")
    provider.replies(chat_reply(HOSTILE, model=HOSTILE, finish=HOSTILE, tools=[(HOSTILE, {HOSTILE: HOSTILE})]))
    gateway.call(question(HOSTILE, model=HOSTILE, user=HOSTILE, stop=HOSTILE))
    provider.replies({"error": {"code": HOSTILE, "message": HOSTILE}}, 400)
    shown = project.cli(*command).stdout
    gateway.call(question(HOSTILE))
    shown += project.cli(*command).stdout
    assert set(shown) & set("\x1b\x07\x9b\u202e\r") == set()
    assert r"[bold]a[/bold] :smile: \x1b]0;title\x07" in shown


@pytest.mark.slow
def test_output_is_utf8_under_code_page_1252(project, provider, gateway):
    provider.says("α → é")
    gateway.call(question())
    assert "α → é" in project.spawn("show", "last", env={"PYTHONIOENCODING": "cp1252"}).stdout


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe as an invalid argument")
@pytest.mark.parametrize("form", [(), ("--json",)])
def test_a_closed_pipe_is_quiet(project, gateway, form):
    gateway.call(question())
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        done = project.spawn("ls", *form, capture_output=False, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs SIGINT")
def test_ctrl_c_exits_with_130_and_no_traceback(project, provider, gateway):
    gateway.call(question())
    provider.answer = lambda request: (process.send_signal(signal.SIGINT), request.reply(chat_reply("Hello")))
    process = subprocess.Popen([*PLAYHEAD, "replay", "last"], stderr=subprocess.PIPE, encoding="utf-8")
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130


def test_tags_are_added_and_removed_and_outlive_a_reindex(project, gateway):
    id = gateway.call(question()).id
    assert project.cli("tag", id[:6], "golden", "slow").stdout == f"{id[:8]} is tagged golden, slow\n"
    assert project.json("tag", "last", "slow", "--remove")["tags"] == ["golden"]
    assert project.json("reindex") == {"records": 1}
    assert [record["id"] for record in project.ls("tag:golden")] == [id]


def test_init_writes_settings_that_load_with_or_without_their_examples(project):
    file = project.path / "playhead.toml"
    file.unlink()
    assert project.json("init") == {"path": str(file)}
    assert project.ls() == []
    starter, example = file.read_text(encoding="utf-8").split("# [", 1)
    project.write("playhead.toml", starter + "[" + example.replace("\n# ", "\n"))
    assert project.ls() == []


def test_init_never_overwrites(project):
    file = project.write("playhead.toml", "# mine")
    assert "exists already" in project.cli("init", expect=2).stderr
    assert file.read_text(encoding="utf-8") == "# mine"


@pytest.mark.slow
def test_serve_says_where_it_listens(project):
    with subprocess.Popen([*PLAYHEAD, "serve", "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
        try:
            said = json.loads(server.stdout.readline())
            assert Client(said["url"]).get("/healthz").status == 200
        finally:
            server.terminate()
    assert said["store"] == str(project.path / ".playhead")


@pytest.mark.slow
def test_run_exits_as_the_program_did_and_says_what_it_recorded(project):
    done = project.cli("run", "--session", "nightly", "--", sys.executable, "-c", PROGRAM, expect=7)
    assert "recorded 1 call." in done.stderr and "relayed 1 request" in done.stderr
    assert "playhead ls session:nightly" in done.stderr
    assert len(project.ls("session:nightly")) == 1


@pytest.mark.slow
def test_run_keeps_the_programs_output_and_options_apart_from_its_own(project):
    done = project.spawn("run", "--json", sys.executable, "-c", PROGRAM, "--session", "its-own")
    result = json.loads(done.stdout)
    assert (result["exit_code"], result["recorded"], result["relayed"]) == (7, 1, 1)
    assert "from the program --session its-own" in done.stderr


@pytest.mark.slow
def test_run_gives_advice_when_no_call_arrived(project):
    done = project.cli("run", "--", sys.executable, "-c", "pass")
    assert "recorded 0 calls" in done.stderr and "hard-coded base_url" in done.stderr


def test_run_names_a_program_that_does_not_exist(project):
    assert "no-such-program" in project.cli("run", "--", "no-such-program", expect=2).stderr

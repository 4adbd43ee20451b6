"""Someone at a terminal, who uses the store all the while."""

import itertools
import json
import subprocess

from campaign.ledger import Command
from campaign.provider import CALL_HEADER
from campaign.traffic import call_of

from support.project import CHAT, PLAYHEAD

NAMES = ("import", "tag", "prune", "ls")


def keep_commanding(name, random, server, ledger, stop):
    for number, verb in enumerate(itertools.cycle(random.sample(NAMES, len(NAMES)))):
        if stop.wait(random.uniform(0, 0.5)):
            break
        _command(verb, f"{name}-{number}", random, server, ledger)
    # On a slow machine, a round can end before each has worked once.
    for verb in NAMES:
        if not ledger.met[verb]:
            _command(verb, f"{name}-{verb}", random, server, ledger)


def _command(verb, name, random, server, ledger):
    if verb == "import":
        call = call_of(name, CHAT, [("user", f"Imported {name}")], ["Yes"], stream=False)
        (server.folder / "calls.har").write_text(_har(call), encoding="utf-8")
        run(Command([verb, "calls.har"], call), server, ledger)
    elif verb != "tag":
        run(Command([verb]), server, ledger)
    elif kept := [call for call in ledger.answered[-15:] if not call.disposable]:
        call = random.choice(kept)
        run(Command([verb, call.id, "golden"], call), server, ledger)


def keep_forking(name, random, server, ledger, stop):
    for number in itertools.count():
        is_over = stop.wait(random.uniform(0.5, 2))
        if not (is_over and ledger.met["replay"]):
            _fork(f"{name}-{number}", random, server, ledger)
        if is_over:
            return


def _fork(name, random, server, ledger):
    """Fork a conversation that has ended, up to four steps back. The edit tells the provider whose calls those are."""
    ends = [call for call in ledger.answered if call.is_last]
    tails = [list(itertools.takewhile(_is_plain, (call, *call.earlier[::-1]))) for call in ends]
    if tails := [tail for tail in tails if len(tail) > 1][-5:]:
        start = random.choice(random.choice(tails)[1:4])
        options = ["--from", start.id, "--edit", "Question", f"Fork {name} asks", "--json"]
        run(Command(["replay", f"thread:{start.id}", *options], start, name), server, ledger)


def _is_plain(call):
    return call.whole and call.is_distinct and not call.disposable


def run(command, server, ledger):
    options = {"cwd": server.folder, "env": server.environment, "encoding": "utf-8", "timeout": 600}
    done = subprocess.run([*PLAYHEAD, *command.args], capture_output=True, check=False, **options)
    command.status, command.said, command.printed = done.returncode, done.stderr + done.stdout, done.stdout
    command.end()
    ledger.commands.append(command)
    ledger.met[command.args[0]] += command.status == 0
    return command


def _har(call):
    headers = [{"name": "content-type", "value": "application/json"}]
    request = {
        "method": "POST",
        "url": f"http://127.0.0.1:9{call.path}",
        "headers": [*headers, {"name": CALL_HEADER, "value": call.name}],
        "postData": {"mimeType": "application/json", "text": call.request.decode()},
    }
    content = {"mimeType": "application/json", "text": call.reply.decode()}
    response = {"status": 200, "headers": headers, "content": content}
    entry = {"startedDateTime": "2026-01-05T10:00:00Z", "time": 20, "request": request, "response": response}
    return json.dumps({"log": {"version": "1.2", "entries": [entry]}})

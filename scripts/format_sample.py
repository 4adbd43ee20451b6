"""Writes tests/samples/VERSION: a small project in this release's stored formats, which every later one must open.

Beside it goes VERSION-fleet: a batch that waits in a bucket for a worker, and the message that announces it.
"""

import argparse
import contextlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import playhead
from playhead.fleet.broker import encode_announcement
from playhead.settings import load_settings
from playhead.spool.reader import segments
from playhead.store.batches import Batches
from playhead.store.indexer import read_batch

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.fleet import bucket_in  # noqa: E402
from support.project import KEY, Client, Project  # noqa: E402
from support.provider import Provider  # noqa: E402
from support.replies import anthropic_stream, chat_reply, chat_stream, question  # noqa: E402

SETTINGS = """
[store]
path = "store"

[routes.smart]
targets = ["openai/m"]

[[prices]]
model = "m"
input = 3
output = 7

[[evaluators]]
name = "cites"
type = "contains"
terms = ["policy"]

[[evaluators]]
name = "polite"
type = "judge"
rubric = "is polite"
model = "openai/judge"
where = "prompt:support"

[[budgets]]
limit_usd = 20
period = "month"

[[capture]]
where = "user:private"
keep = "metadata"

[[retention]]
keep = "forever"

[similarity]
model = "none"
"""
PROMPT = "---\nversion: v1\nmodel: smart\n---\nsystem:\nQuote the policy.\nuser:\n{{ question }}\n"
ASK = {"messages": [], "playhead": {"prompt": "support", "variables": {"question": "Un remboursement? 退款"}}}


def answer(request):
    if request.path.endswith("/messages"):
        request.stream(anthropic_stream("Nothing ", "yet."))
    elif request.json["model"] == "judge":
        request.reply(chat_reply(json.dumps({"reason": "It is.", "score": 1})))
    elif request.json["model"] == "busy":
        request.reply({"error": {"code": "rate_limit_exceeded", "message": "Slow down."}}, 429)
    elif request.json.get("stream"):
        request.stream(chat_stream("On its ", "way."))
    else:
        request.reply(chat_reply("See the policy."))


def note_call(calls, provider, gateway, name, body, **more):
    before = len(provider.requests)
    reply = gateway.call(body, **more)
    calls[name] = {"id": reply.id, "request": provider.requests[before].body.decode(), "response": reply.body.decode()}
    return reply.id


def fill(project, provider):
    """Use the project as a user would, and give what its callers and its provider saw."""
    calls = {}
    call = partial(note_call, calls, provider)
    project.configure(SETTINGS)
    project.write("prompts/support.md", PROMPT)
    project.write("list.csv", "model,input,output\nbusy,1,2\n")
    project.cli("prices", "import", "list.csv")
    turn = question("Where is my parcel?", stream=True)
    more = [{"role": "assistant", "content": "On its way."}, {"role": "user", "content": "Since when?"}]
    with project.gateway() as gateway:
        call(gateway, "first turn", turn, headers={"x-playhead-user": "ann"})
        erased = gateway.call(question("Forget my address.")).id
        call(gateway, "second turn", turn | {"messages": turn["messages"] + more})
        failed = call(gateway, "failed", question(model="busy"))
        gateway.call(question("Keep this out."), headers={"x-playhead-user": "private"})
        prompted = call(gateway, "prompted", ASK)
    project.cli("tag", prompted, "golden")
    project.cli("forget", f"id:{erased}", "--yes")
    playhead.explain(prompted, check="contains:policy", max_calls=12)
    playhead.impact("prompt:support", edit=[("Quote", "Cite")], check="contains:policy", max_cost=1)
    project.cli("case", "open", "refund", prompted, "--check", "contains:days")
    project.cli("export", "--to", "export.jsonl")
    project.write("shared.json", project.cli("share", failed).stdout)
    project.cli("tokens", "create", "reader", "--role", "read")
    with playhead.open_store() as store:
        records = [store.get(each["id"]).to_dict() for each in calls.values()]
    head = playhead.verify().head

    # Last, and with no read after it, so that this call stays in the spool.
    with playhead.recording(environment=False) as recording:
        shutil.copytree("store", "indexed")
        call(Client(recording.url), "spooled", question("Any news?", stream=True), path="/v1/messages")
        shutil.copytree("store/spool", "indexed/spool", dirs_exist_ok=True)
    shutil.rmtree("store")
    Path("indexed").rename("store")
    return {"calls": calls, "records": records, "erased": erased, "head": head}


def fill_bucket(project, provider):
    """Upload a gateway's calls as its shipper does, and give what was seen and what a worker makes of them."""
    calls = {}
    call = partial(note_call, calls, provider)
    project.configure(SETTINGS)
    project.write("prompts/support.md", PROMPT)
    with playhead.recording(environment=False) as recording:
        gateway = Client(recording.url)
        call(gateway, "streamed", question("Where is my parcel?", stream=True), headers={"x-playhead-user": "ann"})
        call(gateway, "failed", question(model="busy"))
        call(gateway, "prompted", ASK)
        call(gateway, "anthropic", question("Any news?", stream=True), path="/v1/messages")
        shutil.copytree("store", "shipping")
    # Without the judge's score, which the recording has added by now and a worker adds only after indexing.
    shutil.rmtree("store")
    shutil.copytree("shipping", "store")
    with playhead.open_store() as store:
        records = [store.get(each["id"]).to_dict() for each in calls.values()]

    project.configure('[store]\npath = "shipping"\nblobs = "s3://records"\n')
    [segment] = segments(Path("shipping/spool"))
    exchanges, end = read_batch(segment, 0)
    name = f"{segment.path.stem}-{0:010}-{end:010}"
    with bucket_in(project.path / "bucket") as variables:
        os.environ.update(variables)
        Batches(load_settings()).upload(name, exchanges)
    Path("announcement.json").write_bytes(encode_announcement(name))
    for folder in ("store", "shipping", "prompts"):
        shutil.rmtree(folder)
    Path("playhead.toml").unlink()
    return {"calls": calls, "records": records}


def tidy(folder):
    """Leave only what is stored, in as few bytes as it takes."""
    for index in folder.glob("store/index.sqlite"):
        with contextlib.closing(sqlite3.connect(index)) as database:
            database.execute("VACUUM")
    Path("store/owner-token").unlink(missing_ok=True)
    # The last three describe this machine's clock and disk.
    for pattern in ("**/*.lock", "**/.gitignore", "list.csv", "store/clock.json", "store/heartbeat", "store/reserve"):
        for file in folder.glob(pattern):
            file.unlink()
    for file in folder.rglob("*"):
        if file.is_file() and any(os.fsencode(path) in file.read_bytes() for path in (folder, ROOT)):
            sys.exit(f"{file.relative_to(folder)} holds a path of this machine.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="Write it again. Never for a version that is released.")
    sample = ROOT / "tests/samples" / version("playhead")
    if not parser.parse_args().replace and sample.exists():
        sys.exit(f"{sample} exists. Raise the version in pyproject.toml or, if it is not released, add --replace.")
    os.environ.pop("PLAYHEAD_CONFIG", None)
    os.environ.update(TEST_KEY=KEY, no_proxy="*")
    write(sample, fill)
    write(sample.with_name(f"{sample.name}-fleet"), fill_bucket)


def write(sample, fill):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), Provider() as provider:
        provider.answer = answer
        project = Project(Path.cwd(), provider.url)
        project.write("expected.json", json.dumps(fill(project, provider), indent=1) + "\n")
        tidy(project.path)
        shutil.rmtree(sample, ignore_errors=True)
        shutil.copytree(project.path, sample)
    print(f"Wrote {sample}")


if __name__ == "__main__":
    main()

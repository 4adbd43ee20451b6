"""A run's zip: its findings, and playing it back."""

import zipfile
from datetime import UTC, datetime

import openai
import pytest

import playhead
from playhead.exchange import Labels, Origin, new_id
from playhead.experiments.explain.results import Arm, Cause, Explanation, Trigger
from playhead.experiments.findings import Findings
from playhead.settings import load_settings

from support.replies import question, responses_reply
from support.spooling import exchange, spool

ANN = Labels(session="ann")


def explained(record, **fields):
    usual = {"id": new_id(), "created_at": datetime.now(UTC), "status": "done", "verdict": "input", "summary": "Stale."}
    finding = Explanation(record=record, **usual | fields)
    Findings(load_settings()).save("explain", finding.id, finding)
    return finding


def test_findings_travel_with_their_calls_and_without_other_users_words(project):
    own, other = spool(exchange("Refunds take 90 days. How long?", labels=ANN), exchange("I am Bob Secret"))
    trigger = Trigger(text="Refunds take 90 days.", where="one sentence")
    plain = explained(own, triggers=(trigger,), next_commands=("playhead show last", "playhead ls; rm x"))
    compared = explained(
        own,
        verdict="changed",
        summary="Bob Secret was removed.",
        compared_with=f"record {other[:8]}",
        causes=(Cause(kind="prompt", detail="Bob Secret", lines=("- I am Bob Secret", "+ How long?")),),
        triggers=(trigger, Trigger(text="Bob Secret", where="passing calls", is_missing=True)),
        arms=(Arm(name="old", passed=1, trials=1, stored=True, records=(other,), rate=1, low=0, high=1),),
        good_answer=other,
    )
    explained(other, summary="Bob Secret asked.")
    trial, _ = spool(
        exchange("How long?", origin=Origin(kind="replay", replay_of=own, replay_key=f"explain:{plain.id}")),
        exchange(
            "Bob Secret",
            origin=Origin(kind="replay", replay_of=own, replay_key=f"explain:{compared.id}", sources=(other,)),
        ),
    )
    assert playhead.export("session:ann", to="run.zip").records == 1
    with zipfile.ZipFile("run.zip") as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
    assert b"Bob" not in everything
    assert other[:8].encode() not in everything

    project.configure('[store]\npath = "teammate"\n')
    imported = playhead.import_records("run.zip")
    assert (imported.imported, imported.findings, imported.skipped) == (2, 2, 0)
    assert project.ls(f"finding:{plain.id}")[0]["id"] == trial
    assert playhead.finding(plain.id).summary == "Stale."
    assert playhead.finding(plain.id).next_commands == ("playhead show last",)
    limited = playhead.finding(compared.id)
    assert (limited.verdict, limited.triggers, limited.causes[0].lines) == ("changed", (trigger,), ("+ How long?",))
    assert playhead.import_records("run.zip").findings == 0

    project.configure('[store]\npath = "strict"\n[[capture]]\nkeep = "metadata"\n')
    assert playhead.import_records("run.zip").findings == 0
    assert playhead.findings() == []


def test_a_zip_plays_back_a_run_whose_conversation_the_provider_held(project, provider):
    body = {"model": "m", "input": "Hi", "conversation": "conv_7"}
    held = exchange(body, responses_reply("Hello"), api="openai-responses", path="/responses", labels=ANN)
    spool(held, exchange("Bye", "Goodbye", labels=ANN))
    playhead.export("session:ann", to="run.zip")
    with playhead.recording(playback="run.zip"), openai.OpenAI() as client:
        conversation = client.conversations.create().id
        assert client.responses.create(model="m", input="Hi", conversation=conversation).output_text == "Hello"
        assert client.chat.completions.create(**question("Bye")).choices[0].message.content == "Goodbye"
    assert not provider.requests

    project.write("bad.zip", "no zip")
    with pytest.raises(playhead.PlayheadError, match="Export it again"), playhead.recording(playback="bad.zip"):
        pass

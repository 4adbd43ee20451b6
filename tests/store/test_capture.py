"""Capture rules: excluded content reaches no disk, log or judge."""

import contextlib
import json

import pytest

import playhead

from support import replies
from support.replies import chat_reply, chat_stream, question

MARKER = "marker7731"
RULES = """
[[capture]]
where = "user:vip"
keep = "everything"
[[capture]]
where = "tag:private"
keep = "nothing"
[[capture]]
where = "user:ann"
keep = "metadata"
[[prices]]
model = "m"
input = 1
output = 2
"""
TOOLS = [{"type": "function", "function": {"name": MARKER, "description": MARKER}}]
ASKED = question(MARKER, system=f"You track {MARKER} parcels.", user="ann", stop=[MARKER], temperature=0.5, tools=TOOLS)


def assert_nowhere(project, caplog):
    """In the spool as it is, then in the index, whose bodies are compressed."""
    files = [file for file in (project.path / ".playhead").rglob("*") if file.is_file()]
    assert [file for file in files if MARKER.encode() in file.read_bytes()] == []
    with playhead.open_store() as store:
        for record in store.find():
            assert MARKER not in repr(record) + repr(store.exchange(record.id))
    assert MARKER not in caplog.text


def test_metadata_keeps_the_figures_and_no_text(project, provider, caplog):
    project.configure(RULES + '[[evaluators]]\ntype = "judge"\nrubric = "relevance"\n')
    with project.gateway() as gateway:
        provider.replies(chat_reply(MARKER, tools=[(MARKER, {"a": MARKER})]))
        whole = gateway.call(ASKED, f"/v1/chat/completions?note={MARKER}", {"x-note": MARKER})
        provider.streams(chat_stream(MARKER))
        gateway.call(ASKED | {"stream": True})
        provider.replies({"error": {"message": f"Cannot do {MARKER}", "code": f"bad {MARKER}"}}, 400)
        gateway.call(ASKED)
    assert (MARKER.encode() in whole.body, len(provider.requests)) == (True, 3)
    assert_nowhere(project, caplog)
    project.cli("reindex")
    record = project.json("show", whole.id)
    assert (record["capture"], record["outcome"], record["user"], record["response"]) == ("metadata", "ok", "ann", None)
    assert (record["cost"]["usd"], record["execution"]["params"]) == ("0.00004", {"temperature": 0.5})
    assert "metadata" in project.cli("show", whole.id).stdout
    for command in ("replay", "explain", "promote"):
        assert "metadata" in project.cli(command, whole.id, expect=2).stderr
    assert "metadata" in project.cli("diff", whole.id, "last", expect=2).stderr


def test_nothing_leaves_only_a_count(project, caplog):
    project.configure(RULES)
    with project.gateway() as gateway:
        reply = gateway.call(ASKED, headers={"x-playhead-tags": "a,private"})
        assert (reply.status, reply.id, gateway.get("/healthz").json["excluded"]) == (200, None, 1)
    assert project.ls() == []
    assert_nowhere(project, caplog)


@pytest.mark.parametrize(
    ("user", "header", "kept"),
    [
        ("vip", "", ["everything"]),
        ("vip", "Metadata", ["metadata"]),
        ("ann", "everything", ["metadata"]),
        ("ann", "nothing", []),
        ("bob", "off", []),
    ],
)
def test_a_header_can_only_tighten(project, gateway, user, header, kept):
    project.configure(RULES)
    gateway.call(question(user=user), headers={"x-playhead-capture": header})
    assert [record["capture"] for record in project.ls()] == kept


def test_a_rule_holds_through_a_translation_that_drops_the_user(project, gateway, provider, caplog):
    project.configure(RULES + '[routes.m]\ntargets = ["gemini/flash"]\n')
    provider.replies(replies.gemini_reply(MARKER))
    assert gateway.call(ASKED).status == 200
    assert_nowhere(project, caplog)


@pytest.mark.parametrize("target", ["openai/m", "gemini/flash"])
def test_a_rule_on_the_requests_metadata_holds_wherever_the_call_goes(project, gateway, provider, caplog, target):
    project.configure(
        f'[[capture]]\nwhere = "metadata.region:eu"\nkeep = "metadata"\n[routes.m]\ntargets = ["{target}"]\n'
    )
    provider.replies(replies.gemini_reply(MARKER) if "gemini" in target else chat_reply(MARKER))
    assert gateway.call(ASKED | {"metadata": {"region": "EU", "note": MARKER}}).status == 200
    assert [record["capture"] for record in project.ls("finish:stop")] == ["metadata"]
    assert_nowhere(project, caplog)


def test_a_rule_cannot_depend_on_the_answer(project):
    project.configure('[[capture]]\nwhere = "outcome:error"\nkeep = "nothing"\n')
    assert "before a call is made" in project.cli("ls", expect=2).stderr


@pytest.mark.parametrize(
    ("where", "headers"),
    [
        ("user:José", {"x-playhead-user": "José".encode("latin-1")}),
        ("user:José", {"x-playhead-user": "JOSE\u0301".encode()}),
        ("user:eu-*", {"x-playhead-user": "EU-1"}),
        ("user:*@eu.example", {"x-playhead-user": "a" * 900 + "@eu.example"}),
        ("tag:health", {"x-playhead-tags": "Health"}),
        ("tag:health", {"x-playhead-tags": ",".join([*map(str, range(200)), "health"])}),
        ("not:user:vip", {"x-playhead-user": "VIP"}),
    ],
)
def test_no_spelling_or_length_of_a_label_escapes_its_rule(project, caplog, where, headers):
    project.configure(f'[[capture]]\nwhere = "{where}"\nkeep = "nothing"\n')
    with project.gateway() as gateway:
        assert gateway.call(question(MARKER), headers=headers).id is None
    assert project.ls() == []
    assert_nowhere(project, caplog)


def test_the_strictest_of_several_capture_headers_holds(project, gateway):
    body = json.dumps(question(MARKER)).encode()
    with contextlib.closing(gateway.connect()) as connection:
        connection.putrequest("POST", "/v1/chat/completions")
        for name, value in [
            ("x-playhead-capture", "all"),
            ("x-playhead-capture", "nothing"),
            ("content-length", len(body)),
        ]:
            connection.putheader(name, value)
        connection.endheaders(body)
        assert connection.getresponse().status == 200
    assert project.ls() == []

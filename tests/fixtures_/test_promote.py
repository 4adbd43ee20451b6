import json
from pathlib import Path

import pytest

import playhead
from playhead.exchange import Labels
from playhead.fixtures.files import fixture_files, read_fixture
from playhead.fixtures.fixture import Expect
from playhead.wire.reading import read_exchange

from support.project import KEY, Client
from support.provider import free_port
from support.replies import anthropic_stream, chat_stream, question
from support.shared import real_traffic
from support.spooling import exchange, spool


def promoted(project, *args):
    (file,) = project.json("promote", "last", *args)["files"]
    return Path(file)


@pytest.mark.slow
def test_real_traffic_survives_exactly(project, provider, gateway):
    expected = {}
    for real in real_traffic():
        request, response = real["request_body"].encode(), real["response_body"].encode()
        provider.replies(response, real["status"], real["response_headers"])
        # Two requests hold a credential for an MCP server, which is masked as they are recorded.
        kept = request.replace(b"custom-header-value", b"*" * 19)
        expected[gateway.call(request, "/p/gemini" + real["path"]).id] = (kept, real["status"], response)
    fixtures = map(read_fixture, playhead.promote(where="", to="all").files)
    assert {each.id: (each.request.body, each.reply.status, each.reply.body) for each in fixtures} == expected


def test_no_key_cookie_or_account_is_written(project, provider, gateway):
    provider.replies({}, 429, {"SET-Cookie": "b=2", "OpenAI-Organization": "org-7", "Retry-After": "3"})
    headers = {"CooKie": "a=1", "Authorization": "Bearer sk-own-4711", "OpenAI-Project": "proj-7"}
    gateway.call(question(), "/v1/chat/completions?key=test-123&v=1", headers | {"x-playhead-user": "user-7"})
    file = promoted(project)
    text = file.read_text(encoding="utf-8").lower()
    private = ["a=1", "b=2", "cookie", "authorization", "sk-own", "key=", "org-7", "proj-7", "user-7", KEY]
    assert [each for each in private if each in text] == []
    fixture = read_fixture(file)
    assert fixture.request.path == "/chat/completions?v=1"
    assert dict(fixture.reply.headers) == {"content-type": "application/json", "retry-after": "3"}


def test_a_rendered_and_translated_call_keeps_both_sides(project, provider):
    project.configure('[routes.smart]\ntargets = ["anthropic/big"]\n')
    project.write("prompts/support.md", template := "Be brief.\nSpeak {{ tongue }}.\n")
    provider.streams(anthropic_stream("Bon", "jour"))
    body = question(model="smart", stream=True, playhead={"prompt": "support", "variables": {"tongue": "French"}})
    with project.gateway() as gateway:
        reply = gateway.call(body)
    fixture = read_fixture(promoted(project))
    assert (fixture.request.provider, fixture.request.routable) == ("openai", True)
    assert (fixture.request.body, fixture.reply.body) == (json.dumps(body).encode(), reply.body)
    assert fixture.template == template
    assert fixture.exchange().request == provider.requests[0].body
    record = read_exchange(fixture.exchange()).record
    assert (record.api, record.response.text) == ("anthropic-messages", "Bonjour")
    assert record.prompt.variables == {"tongue": "French"}


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ("", 502),
        ('[[budgets]]\nlimit_usd = 0\nperiod = "day"\n', 402),
    ],
)
def test_a_call_with_no_answer_keeps_the_gateways_own_error(project, settings, status):
    project.upstream = f"http://127.0.0.1:{free_port()}"
    project.configure(settings)
    with project.gateway() as gateway:
        reply = gateway.call(question())
    fixture = read_fixture(promoted(project))
    assert (fixture.reply.status, fixture.reply.body) == (status, reply.body)
    assert dict(fixture.reply.headers).get("x-should-retry") == reply.headers["x-should-retry"]
    assert fixture.exchange().status is None


def test_a_session_sorts_in_order_and_a_limit_says_what_it_left_out(project):
    labels = [Labels(session='my "run"', scenario=name) for name in "cba"] + [Labels(session="other")]
    ids = spool(*[exchange(labels=each, started_us=n * 1000) for n, each in enumerate(labels, 1)])
    project.cli("promote", "--session", 'my "run"')
    assert [read_fixture(file).id for file in fixture_files("tests/fixtures")] == ids[:3]
    assert "left out 3 older records" in project.cli("promote", "--where", "outcome:ok", "--limit", 1).stderr


def test_records_that_would_share_a_name_get_a_file_each(project):
    ids = spool(*[exchange(id=f"{n:024x}", started_us=1) for n in range(2)])
    files = playhead.promote(ids, "out").files
    assert [read_fixture(file).id for file in files] == ids
    assert playhead.promote(ids, "out") == playhead.Promotion(files=files)


def test_promoting_again_keeps_edits(project):
    spool(exchange())
    file = promoted(project, "--check", "contains:Hello")
    edited = file.read_bytes().replace(b"Hello", b"Howdy").replace(b"\n", b"\r\n")
    file.write_bytes(edited)
    assert promoted(project).read_bytes() == edited
    fixture = read_fixture(promoted(project, "--min-score", 0.9))
    assert fixture.expect == Expect(checks=("contains:Howdy",), min_score=0.9)
    assert b"Howdy" in fixture.reply.body


def test_warnings_name_the_file_and_the_kind_but_not_the_value(project):
    stream = b"".join(chat_stream("Write to ann@exa", "mple.com"))
    spool(exchange("Card 4111 1111 1111 1111", stream, response_masked=True))
    done = project.cli("promote", "last", "--check", "contains:policy", "--min-score", 0.5)
    warnings = [line for line in done.stderr.splitlines() if done.stdout.strip() in line]
    kinds = ["request (card)", "answer (email)", "masked", "fails 'contains:policy'", "below its minimum"]
    assert [kind in line for kind, line in zip(kinds, warnings, strict=True)] == [True] * 5
    assert "ann@" not in done.stderr
    assert "4111 " not in done.stderr


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Choose records"),
        (["last", "--where", "outcome:ok"], "Choose records"),
        (["last", "ffffffffffff"], "ffffffffffff"),
        (["--session", "nobody"], "No record matches"),
        (["last", "--check", "contians:x"], "Did you mean 'contains'"),
        (["last", "--min-score", "nan"], "from 0 to 1"),
        (["last", "--to", "playhead.toml"], "Cannot write"),
    ],
)
def test_wrong_use_is_explained_and_writes_nothing(project, args, message):
    spool(exchange())
    assert message in project.cli("promote", *args, expect=2).stderr
    assert not Path("tests").exists()


@pytest.mark.slow
def test_the_platforms_encoding_changes_nothing(project):
    spool(exchange(response="α → é"))
    legacy = {"PYTHONIOENCODING": "cp1252", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = project.spawn("promote", "last", "--to", "out", env=legacy)
    assert done.returncode == 0, done.stderr
    assert "α → é" in Path(done.stdout.strip()).read_text(encoding="utf-8")


PASTED = "sk-proj-" + "a1B2c3D4" * 12
PRIVATE_KEY = "-----BEGIN PRIVATE KEY-----\n{0}\n{0}x\nAbCdEf12==\n-----END PRIVATE KEY-----".format("MIIEv/+Q" * 8)


def played(folder, *requests):
    with playhead.recording(playback=folder, environment=False, allow_misses=True) as recording:
        return [Client(recording.url).call(request).status for request in requests]


@pytest.mark.parametrize(
    ("secret", "part"),
    [(PASTED, "a1B2"), (PRIVATE_KEY, "MIIEv"), ("postgres://app:hunter2hunter@db/x", "hunter2")],
    ids=["key", "private key", "password"],
)
def test_a_pasted_secret_is_masked_and_the_fixture_still_plays_and_tests(
    project, provider, gateway, caplog, secret, part
):
    provider.streams(chat_stream("Revoke ", *[secret[at : at + 7] for at in range(0, len(secret), 7)]))
    asked = question(f"Why does\n{secret} fail?", stream=True)
    gateway.call(asked)
    file = promoted(project, "--check", "contains:Revoke")

    assert part not in file.read_text(encoding="utf-8")
    assert played(file.parent, asked, question(f"Why does\n{secret} work?", stream=True)) == [200, 404]
    assert "work?" in caplog.text and part not in caplog.text
    project.cli("test", file.parent)
    assert part not in provider.requests[-1].body.decode()


def test_a_secret_that_only_the_answer_holds_is_masked(project, provider, gateway):
    provider.streams(chat_stream("Use ", PASTED[:9], PASTED[9:30], PASTED[30:]))
    gateway.call(question(stream=True))
    assert "a1B2" not in promoted(project).read_text(encoding="utf-8")


def test_base64_that_happens_to_look_like_a_key_is_left_whole(project, gateway):
    data = "Q" * 80 + "-" + PASTED
    gateway.call(question(data))
    assert data in promoted(project).read_text(encoding="utf-8")


def test_the_session_and_what_no_prompt_prints_are_left_out(project, gateway):
    text = "Help {{ who.name }}.{% for d in docs[:1] %} {{ d.text }}{% endfor %}{% if note | default('') %}!{% endif %}"
    project.write("prompts/help.md", text)
    docs = [{"text": "Policy", "owner": "owner-7"}, {"text": "unread-7"}]
    variables = {"who": {"name": "Ann", "email": "ann-7"}, "docs": docs, "plan": "plan-7", "note": ""}

    def asking(**changes):
        return question(playhead={"prompt": "help", "variables": variables | changes})

    gateway.call(asking(), headers={"x-playhead-session": "session-7"})
    file = promoted(project, "--check", "not:contains:sorry")

    written = file.read_text(encoding="utf-8")
    assert [word for word in ("ann", "owner", "unread", "plan", "session") if f"{word}-7" in written] == []
    same, others = [asking(), asking(plan="other")], [asking(who={"name": "Bob"}), asking(note="now printed")]
    assert played(file.parent, *same, *others) == [200, 200, 404, 404]
    project.cli("test", file.parent)


def test_a_variable_that_a_faulty_edit_dropped_is_kept_for_the_fix(project, provider, gateway):
    good = "Answer from {{ policy }}."
    for text in (good, "Answer."):
        project.write("prompts/help.md", text)
        gateway.call(question(playhead={"prompt": "help", "variables": {"policy": "thirty days"}}))
    file = promoted(project, "--check", "not:contains:sorry")
    project.write("prompts/help.md", good)

    project.cli("test", file.parent)
    assert "thirty days" in provider.requests[-1].body.decode()

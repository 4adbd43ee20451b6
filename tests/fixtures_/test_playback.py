import contextlib
import gzip
import http.client
import json
import sys
from pathlib import Path

import openai
import pytest

import playhead

from support.callers import CHAT_APIS, applications, route_to_each_api
from support.project import CHAT, Client, eventually
from support.replies import chat_chunk, chat_reply, chat_stream, gemini_reply, gemini_stream, question
from support.shared import real_traffic

GEMINI = "/v1beta/models/m"


@pytest.fixture
def playing(project, provider, gateway):
    """Promotes what `gateway` has recorded and plays it back, which must never reach the provider."""

    @contextlib.contextmanager
    def play():
        project.cli("promote", "--where", "since:1h", "--to", "fixtures")
        before = len(provider.requests)
        with playhead.recording(playback="fixtures", environment=False, allow_misses=True) as running:
            client = Client(running.url)
            client.running = running
            yield client
        assert len(provider.requests) == before

    return play


@pytest.mark.parametrize("stream", [False, True])
def test_a_fixture_whose_whole_numbers_became_floats_still_plays(project, provider, gateway, stream):
    provider.streams(chat_stream("Hello")) if stream else provider.says("Hello")
    asked = question("Hi") | {"max_tokens": 100, "stream": stream}
    project.cli("promote", gateway.call(asked).id, "--to", "fixtures")
    [file] = Path("fixtures").glob("*.json")
    file.write_text(json.dumps(json.loads(file.read_bytes(), parse_int=float)), encoding="utf-8")
    with playhead.recording(playback="fixtures", environment=False) as running:
        played = Client(running.url).call(asked)
    assert (played.status, b"Hello" in played.body) == (200, True)


def said(reply):
    return reply.json["choices"][0]["message"]["content"]


def complaint(reply):
    assert reply.status == 404
    return reply.json["error"]["message"]


@pytest.mark.slow
def test_every_real_exchange_plays_back_exactly(project, provider, gateway, playing):
    calls = []
    for real in real_traffic():
        request, response = real["request_body"].encode(), real["response_body"].encode()
        provider.replies(response, real["status"], {"content-type": real["response_headers"].get("content-type", "")})
        live = gateway.call(request, f"/p/openai{real['path']}")
        calls.append((request, real["path"], live, response))
    with playing() as player:
        for request, path, live, response in calls:
            played = player.call(request, f"/p/openai{path}")
            assert (played.status, played.id) == (live.status, live.id)
            assert played.headers["content-type"] == live.headers["content-type"]
            if played.body != response:
                assert gateway.record(live.id)["masked"]
                assert played.body == gateway.get(f"/api/records/{live.id}/response").body
    assert (player.running.played, player.running.unused) == (len(calls), [])


def test_each_sdk_hears_what_it_heard_live(project, gateway, playing):
    route_to_each_api(project)
    asks = [(api, stream) for api in CHAT_APIS[1:] for stream in (False, True)]
    with applications(gateway.url) as callers:
        live = [callers[api].ask("openai-chat", stream=stream) for api, stream in asks]
    with playing() as player, applications(player.url) as callers:
        assert [callers[api].ask("openai-chat", stream=stream) for api, stream in asks] == live
    assert {heard.text for heard in live} == {"Hello"}


def test_spelling_headers_and_provider_do_not_matter(gateway, playing):
    gateway.call(question("é", temperature=1))
    respelled = b'{ "temperature": 1.0e0,\n"messages": [{"content": "\xc3\xa9", "role": "\\u0075ser"}], "model": "m" }'
    with playing() as player:
        assert said(player.call(respelled, "/p/unheard-of/chat/completions", {"authorization": "Bearer b"})) == "Hello"
        assert said(player.call(gzip.compress(respelled), headers={"content-encoding": "gzip"})) == "Hello"
        assert said(player.call(respelled, "/p/azure/openai/deployments/m/chat/completions?api-version=1")) == "Hello"


def test_values_model_api_and_framing_do_matter(provider, gateway, playing):
    gateway.call(question(n=1))
    gateway.call(b"not JSON")
    provider.streams(gemini_stream("Hello"))
    gateway.call({"contents": []}, f"{GEMINI}:streamGenerateContent?alt=sse")
    with playing() as player:
        assert player.call(b"not JSON").status == 200
        assert player.call({"contents": []}, f"{GEMINI}:streamGenerateContent?key=k&alt=sse").status == 200
        for body, path, place in [
            (question(n=True), CHAT, "n"),
            (question(n=1, stream=True), CHAT, "stream"),
            (question(n=1), "/p/azure/openai/deployments/other/chat/completions", "model"),
            (question(n=1), "/v1/messages", "the API"),
            (b"not  JSON", CHAT, "the body"),
            ({"contents": []}, f"{GEMINI}:generateContent", "stream"),
            ({"contents": []}, f"{GEMINI}:streamGenerateContent", "stream"),
            ({"contents": []}, f"{GEMINI}2:streamGenerateContent?alt=sse", "model"),
        ]:
            assert f"differs at {place}\n" in complaint(player.call(body, path))


def test_a_miss_shows_the_nearest_fixture_and_where_it_differs(gateway, playing, caplog):
    ids = [gateway.call(question(text)).id for text in ("Track my parcel.", "Quote the policy.", "Cancel it.")]
    with playing() as player:
        message = complaint(player.call(question("Quote the policy briefly.")))
    [nearest] = Path("fixtures").glob(f"*{ids[1][:8]}*")
    assert message.splitlines()[:4] == [
        "No fixture matches this request.",
        f"Nearest: {nearest}, which differs at messages[0].content",
        "  - Quote the policy.",
        "  + Quote the policy briefly.",
    ]
    assert "--ignore-pattern" in message
    assert message in caplog.text
    assert (len(player.running.misses), len(player.running.unused)) == (1, 3)


def test_repeats_come_in_recorded_order_and_then_the_last_stays(provider, gateway, playing):
    provider.replies({"error": {"message": "Slow down"}}, 429, {"retry-after-ms": "1"})
    gateway.call(question())
    for text in ("one", "two"):
        provider.says(text)
        gateway.call(question())
    with playing() as player, openai.OpenAI(base_url=f"{player.url}/v1", api_key="none") as client:
        answers = [client.chat.completions.create(**question()).choices[0].message.content for _ in range(3)]
    assert (answers, player.running.played) == (["one", "two", "two"], 4)


def test_ignored_fields_and_patterns_apply_to_both_sides(project, gateway, playing):
    def asked(when, number, word="Today", **more):
        body = question(f"{word} is {when}. Order A-{number}, {number}0000000-0000-4000-8000-000000000000.", **more)
        body["messages"][0]["name"] = f"n{number}"
        return body | {"metadata": {"deep": {"trace": number}}}

    gateway.call(asked("2026-11-02T09:30:00Z", 1, user="ann"))
    fields, patterns = '["user", "trace", "messages[*].name"]', r"""["datetime", "UUID", 'A-\d+']"""
    project.configure(f"[fixtures]\nignore_fields = {fields}\nignore_patterns = {patterns}")
    with playing() as player:
        assert said(player.call(asked("Friday, December 25, 2026 at 8:05 PM", 2))) == "Hello"
        assert "+ Tomorrow is <ignored>." in complaint(player.call(asked("2026-11-02", 1, "Tomorrow")))


def test_a_masked_credential_matches_any_and_a_miss_never_shows_it(gateway, playing, caplog):
    def asked(token, text="Hi", file="a"):
        tool = {"type": "mcp", "authorization": token, "server_url": f"https://mcp.example/{file}?token={token}&v=1"}
        return {"model": "m", "input": text, "tools": [tool]}

    gateway.call(asked("first-secret-value"), "/v1/responses")
    with playing() as player:
        assert player.call(asked("another-and-longer-secret"), "/v1/responses").status == 200
        message = complaint(player.call(asked("another-and-longer-secret", "Bye"), "/v1/responses"))
        assert "server_url" in complaint(player.call(asked("another-and-longer-secret", file="b"), "/v1/responses"))
    assert "tools" not in message
    assert "longer-secret" not in caplog.text


def test_a_prompt_file_that_was_changed_or_renamed_misses(project, gateway, playing):
    file = project.write("prompts/support.md", "Quote the {{ what }}.")
    body = question(playhead={"prompt": "support", "variables": {"what": "policy"}})
    gateway.call(body)
    with playing() as player:
        project.write("prompts/support.md", "Quote the {{what}}.{# The same. #}")
        assert said(player.call(body)) == "Hello"
        project.write("prompts/support.md", "Hide the {{ what }}.")
        assert "  - Quote the policy.\n  + Hide the policy." in complaint(player.call(body))
        file.rename(file.with_name("helpdesk.md"))
        assert "no prompt 'support'" in complaint(player.call(body))
        assert gateway.call(body).status == 404


def test_outside_its_project_a_fixture_needs_no_prompt_file(project, gateway, tmp_path_factory, monkeypatch):
    project.write("prompts/support.md", "Quote the policy.")
    gateway.call(body := question(playhead={"prompt": "support"}))
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    project.cli("promote", "last", "--to", elsewhere)
    monkeypatch.chdir(elsewhere)
    with playhead.recording(playback=elsewhere, environment=False) as running:
        assert said(Client(running.url).call(body)) == "Hello"


@pytest.mark.parametrize("patterns", [["date", "datetime"], ["datetime", "date"], ["time", r"\d+", "datetime"]])
def test_the_order_of_patterns_does_not_matter(project, gateway, playing, patterns):
    gateway.call(question("It is 2026-11-02T09:30:00Z now."))
    project.configure(f"[fixtures]\nignore_patterns = {json.dumps(patterns)}")
    with playing() as player:
        assert said(player.call(question("It is 2027-01-05T18:45:10Z now."))) == "Hello"
        assert player.call(question("It was 2027-01-05T18:45:10Z now.")).status == 404


def test_a_miss_that_the_program_swallows_still_fails(project, gateway):
    gateway.call(question("On 2027-01-01", user="bob"))
    project.cli("promote", "last", "--to", "fixtures")
    run = ["run", "--playback", "fixtures", "--", sys.executable, "-c"]
    project.cli(*run, PROGRAM.replace("sys.exit(7)", "pass"), expect=1)
    project.cli(*run, "pass", expect=1)
    project.cli(*run, PROGRAM.replace(', "Bye"', ","))
    with (
        pytest.raises(playhead.FixtureError, match="No fixture matches"),
        playhead.recording(playback="fixtures", environment=False) as running,
    ):
        Client(running.url).call(question("Bye"))


@contextlib.contextmanager
def opened(client, body):
    with contextlib.closing(client.connect()) as connection:
        connection.request("POST", CHAT, json.dumps(body), {"content-type": "application/json"})
        with connection.getresponse() as reply:
            yield reply


def test_streams_keep_their_chunks_and_their_endings(project, provider, gateway, playing):
    first, rest = chat_chunk({"content": "Hel"}), b"".join(chat_stream("lo"))
    heard = []

    def in_two_parts():
        yield first
        eventually(lambda: heard)
        yield rest

    provider.streams(in_two_parts())
    with opened(gateway, question("whole")) as reply:
        heard.append(reply.read1())
        reply.read()
    provider.streams([first], end=False)
    with pytest.raises(http.client.IncompleteRead):
        gateway.call(question("broken"))

    def until_the_caller_leaves(request):
        request.stream([first], end=False)
        request.caller_left()

    provider.answer = until_the_caller_leaves
    with opened(gateway, question("cancelled")) as reply:
        reply.read1()
    eventually(lambda: project.ls("outcome:cancelled"))
    provider.answer = lambda request: request.hang_up()
    unanswered = gateway.call(question("unanswered"))

    project.configure("[fixtures]\ntiming = true")
    with playing() as player:
        with opened(player, question("whole")) as reply:
            assert (reply.read1(), reply.read()) == (first, rest)
        for text in ("broken", "cancelled"):
            with pytest.raises(http.client.IncompleteRead) as cut:
                player.call(question(text))
            assert cut.value.partial == first
        played = player.call(question("unanswered"))
        assert (played.status, played.body) == (502, unanswered.body)


def test_with_timing_a_reply_waits_for_its_recorded_time(project, gateway):
    gateway.call(question())
    (file,) = map(Path, project.json("promote", "last", "--to", "fixtures")["files"])
    fixture = json.loads(file.read_bytes())
    fixture["reply"]["timing"]["latency_ms"] = 3_600_000
    file.write_text(json.dumps(fixture), encoding="utf-8")
    with playhead.recording(playback="fixtures", environment=False) as running:
        assert said(Client(running.url).call(question())) == "Hello"
    impatient = (
        "import os, sys, urllib.request\n"
        "try: urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', sys.argv[1].encode(), 0.5)\n"
        "except TimeoutError: sys.exit(7)"
    )
    program = [sys.executable, "-c", impatient, json.dumps(question())]
    project.cli("run", "--playback", "fixtures", "--timing", "--", *program, expect=7)


def test_other_endpoints_are_refused(gateway, playing):
    gateway.call(question())
    with playing() as player:
        assert "only model calls" in complaint(player.get("/v1/models"))
        assert "no records" in complaint(player.get("/api/records"))
        assert player.get("/healthz").json["recording"] is False


def test_a_shared_fixture_answers_what_nothing_else_does(project, provider, gateway, playing):
    provider.replies({"error": {"message": "Slow down", "code": "rate_limit_exceeded"}}, 429, {"retry-after": "7"})
    gateway.call(question("private"))
    shared = project.write("fixtures/shared.json", project.cli("share", "last").stdout)
    provider.replies(chat_reply("Hello"))
    gateway.call(question())
    with playing() as player:
        assert said(player.call(question())) == "Hello"
        assert player.call(question("anything")).headers["retry-after"] == "7"
        assert player.call(question("anything"), "/v1/messages").status == 404
    with playhead.recording(playback=shared) as running:
        assert Client(running.url).call(question()).status == 429


PROGRAM = """
import json, os, sys, urllib.error, urllib.request
assert all(os.environ[f"{name}_API_KEY"] for name in ("OPENAI", "ANTHROPIC", "GEMINI"))
for text in ("On 2027-01-01", "Bye"):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}], "user": "bob"}).encode()
    try:
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    except urllib.error.HTTPError:
        sys.exit(7)
"""


def test_run_needs_only_the_fixtures_and_leaves_nothing(project, gateway, tmp_path_factory, monkeypatch):
    gateway.call(question("On 2026-11-02"))
    gateway.call(question("Never asked"))
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    project.cli("promote", "--where", "since:1h", "--to", elsewhere / "fixtures")
    monkeypatch.chdir(elsewhere)
    options = ["--playback", "fixtures", "--ignore-pattern", "date", "--ignore-field", "user"]
    done = project.cli("run", *options, "--", sys.executable, "-c", PROGRAM, expect=7)
    assert "played back 1 call.\nIt had no fixture for 1 request." in done.stderr
    assert "It left 1 fixture unused:\n  fixtures" in done.stderr
    assert [path.name for path in elsewhere.iterdir()] == ["fixtures"]


@pytest.mark.slow
def test_workers_play_unless_order_matters(project, provider, gateway):
    provider.replies(gemini_reply("Hello"))
    live = gateway.call({"contents": []}, f"{GEMINI}:generateContent")
    project.cli("promote", "last", "--to", "fixtures")
    with project.serve("--playback", "fixtures", "--workers", 2, "--ignore-field", "labels") as player:
        assert player.call({"contents": [], "labels": {}}, f"{GEMINI}:generateContent").body == live.body
    gateway.call({"contents": []}, f"{GEMINI}:generateContent")
    project.cli("promote", "last", "--to", "fixtures")
    assert "Leave out --workers" in project.cli("serve", "--playback", "fixtures", "--workers", 2, expect=2).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--playback", "missing"], "does not exist"),
        (["--playback", "empty"], "no fixtures in empty"),
        (["--playback", "broken"], "a.json"),
        (["--playback", "empty", "--ignore-pattern", "("], "no regular expression"),
        (["--playback", "empty", "--ignore-field", "a..b"], "names no field"),
        (["--timing"], "--playback"),
    ],
)
def test_what_cannot_be_played_is_an_error_at_the_start(project, options, words):
    project.write("empty/other.json", "{}")
    project.write("broken/a.json", '{"share_version": 1,')
    assert words in project.cli("serve", "--port", 0, *options, expect=2).stderr

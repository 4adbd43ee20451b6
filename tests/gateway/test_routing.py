"""Routes: which target gets a call, and what the record says of it."""

import http.client
import json
import threading
from collections import Counter

import openai
import pytest

from support import replies
from support.project import KEY
from support.provider import Provider, free_port
from support.replies import chat_chunk, chat_reply, chat_stream, event, question

SMART = question(model="smart")
OVERLOADED = {"error": {"message": "Busy", "type": "server_error", "code": "overloaded"}}


@pytest.fixture
def backup(monkeypatch):
    monkeypatch.setenv("BACKUP_KEY", "backup-key-1234")
    with Provider() as server:
        server.says("From the backup", model="small")
        yield server


@pytest.fixture
def route(project, backup):
    def configure(more="", targets=("openai/big", "backup/org/small"), api="openai"):
        project.configure(
            f'[providers.backup]\napi = "{api}"\nbase_url = "{backup.url}{"/v1" * (api == "openai")}"\n'
            f'api_key_env = "BACKUP_KEY"\n[providers.down]\napi = "openai"\nbase_url = "http://127.0.0.1:{free_port()}"\n'
            f"[routes.smart]\ntargets = {json.dumps(targets)}\n{more}"
        )

    configure()
    return configure


def went(gateway, body=SMART):
    execution = gateway.record(gateway.call(body).id)["execution"]
    return execution["provider"], execution["routing_reason"]


def tries(record):
    return [(each["provider"], each["status"], each["error_code"]) for each in record["execution"]["attempts"]]


def test_a_route_goes_to_its_first_target(route, gateway, provider, backup):
    provider.says("Hello", model="big-2026-11-02")
    execution = gateway.record(gateway.call(SMART | {"temperature": 0}).id)["execution"]
    assert provider.requests[0].json == question(model="big", temperature=0)
    assert backup.requests == []
    models = [execution[f"{which}_model"] for which in ("requested", "resolved", "served")]
    assert (models, execution["routing_reason"]) == (["smart", "big", "big-2026-11-02"], "first_target")


def test_other_models_and_named_providers_are_not_routed(route, gateway, provider):
    assert went(gateway, question(model="backup/small")) == ("openai", "direct")
    gateway.call(SMART, "/p/openai/chat/completions")
    assert [seen.json["model"] for seen in provider.requests] == ["backup/small", "smart"]


def test_a_503_fails_over_and_no_key_crosses(route, gateway, provider, backup):
    provider.replies(OVERLOADED, 503)
    own = {"authorization": "Bearer caller-key", "openai-organization": "org-1", "cookie": "a=1"}
    reply = gateway.call(SMART, "/v1/chat/completions?key=in-the-url", own)
    assert reply.json == chat_reply("From the backup", model="small")
    assert provider.requests[0].headers["authorization"] == "Bearer caller-key"
    (seen,) = backup.requests
    assert (seen.path, seen.json["model"]) == ("/v1/chat/completions", "org/small")
    assert [seen.headers[name] for name in own] == ["Bearer backup-key-1234", None, None]
    record = gateway.record(reply.id)
    assert tries(record) == [("openai", 503, "overloaded"), ("backup", 200, None)]
    assert (record["outcome"], record["execution"]["routing_reason"]) == ("ok", "failover")
    assert len(gateway.get("/api/records").json["records"]) == 1


@pytest.mark.parametrize(
    "fail",
    [
        lambda request: request.reply({"error": {"code": "rate_limit_exceeded"}}, 429),
        lambda request: request.reply({"error": {"code": "invalid_api_key"}}, 401),
        lambda request: request.reply(b"<html>Bad gateway</html>", 522),
        lambda request: request.hang_up(),
        lambda request: request.stream([], end=False),
        lambda request: request.stream([event(OVERLOADED)]),
        lambda request: request.stream([event({"error": {"code": "insufficient_quota"}})]),
        lambda request: request.stream([chat_chunk(finish="error")]),
        lambda request: request.reply(b"<html>Sign in</html>", 200, {"content-type": "text/html"}),
        lambda request: request.reply({"code": 500, "msg": "No such path"}),
    ],
)
def test_any_failure_before_output_fails_over(route, gateway, provider, backup, fail):
    provider.answer = fail
    backup.streams(chat_stream("Hello"))
    assert gateway.call(SMART | {"stream": True}).body == b"".join(chat_stream("Hello"))


def test_a_failover_keeps_the_failed_targets_message_without_its_key(route, project, gateway, provider):
    provider.replies({"error": {"message": f"The key {KEY} has expired."}}, 401)
    record = gateway.record(gateway.call(SMART).id)
    said = f"The key {'*' * len(KEY)} has expired."
    assert [each["error_message"] for each in record["execution"]["attempts"]] == [said, None]
    assert "has expired." in project.cli("show", "last").stdout


def test_a_call_kept_as_metadata_keeps_no_failed_targets_message(route, gateway, provider):
    provider.replies({"error": {"message": "Cannot answer: Hi"}}, 503)
    record = gateway.record(gateway.call(SMART, headers={"x-playhead-capture": "metadata"}).id)
    assert [each["error_message"] for each in record["execution"]["attempts"]] == [None, None]


def test_a_bad_request_is_the_callers_to_mend(route, gateway, provider, backup):
    provider.replies(refusal := {"error": {"message": "No such parameter", "type": "invalid_request_error"}}, 400)
    reply = gateway.call(SMART)
    assert (reply.status, reply.json, backup.requests) == (400, refusal, [])
    assert went(gateway) == ("openai", "first_target")


def test_nothing_fails_over_once_output_has_reached_the_caller(route, gateway, provider, backup):
    provider.streams([chat_chunk({"content": "Hel"})], end=False)
    with pytest.raises(http.client.IncompleteRead) as broken:
        gateway.call(SMART | {"stream": True})
    assert (broken.value.partial, backup.requests) == (chat_chunk({"content": "Hel"}), [])
    assert gateway.record()["outcome"] == "interrupted"


def test_a_request_with_side_effects_is_not_sent_twice(route, gateway, provider, backup):
    provider.replies(OVERLOADED, 500)
    body = {"model": "smart", "input": "Pay", "tools": [{"type": "mcp", "server_url": "https://mcp.example"}]}
    assert (gateway.call(body, "/v1/responses").status, backup.requests) == (500, [])


def test_when_every_target_fails_the_caller_gets_the_last_reply(route, gateway, backup):
    route(targets=["down/big", "backup/small"])
    backup.replies(OVERLOADED, 529, {"retry-after": "7"})
    reply = gateway.call(SMART)
    assert (reply.status, reply.json, reply.headers["retry-after"]) == (529, OVERLOADED, "7")
    assert tries(gateway.record(reply.id)) == [("down", None, "connection_failed"), ("backup", 529, "overloaded")]


def test_a_failing_target_cools_down_but_is_still_the_last_resort(route, gateway, provider, backup):
    provider.replies(OVERLOADED, 503)
    assert [went(gateway), went(gateway)] == [("backup", "failover"), ("backup", "cooldown")]
    assert len(provider.requests) == 1
    provider.says("Back")
    backup.replies(OVERLOADED, 503)
    assert [went(gateway), went(gateway)] == [("openai", "failover"), ("openai", "first_target")]


def test_a_cool_down_can_be_turned_off(route, gateway, provider):
    route("cooldown_s = 0")
    provider.replies(OVERLOADED, 503)
    assert [went(gateway), went(gateway)] == [("backup", "failover")] * 2


def test_cheapest_prefers_a_known_low_price(route, gateway):
    prices = '[[prices]]\nmodel = "big"\ninput = 5\noutput = 9\n[[prices]]\nmodel = "small"\ninput = 1\noutput = 2\n'
    route(f'strategy = "cheapest"\n{prices}', ["down/unpriced", "openai/big", "backup/small"])
    assert went(gateway) == ("backup", "cheapest")


def test_fastest_learns_which_is_quicker(route, gateway, provider):
    route('strategy = "fastest"')
    provider.answer = lambda request: threading.Event().wait(0.5) or request.reply(chat_reply("Slow"))
    assert [went(gateway) for _ in range(4)] == [("openai", "probe"), ("backup", "probe"), *[("backup", "fastest")] * 2]


@pytest.mark.slow
def test_weighted_shares_the_calls(route, gateway):
    route('strategy = "weighted"\nweights = [1, 4, 0]', ["openai/big", "backup/small", "openai/never"])
    served = Counter(gateway.call(SMART).json["model"] for _ in range(300))
    # 60 are expected; chance alone leaves this range less than once in a million runs.
    assert 25 <= served["m"] <= 100
    assert gateway.get("/api/records?filter=model:never").json["records"] == []


def test_a_failover_to_another_api_reaches_the_sdk_as_its_own_stream(route, gateway, provider, backup):
    route(targets=["openai/big", "backup/claude"], api="anthropic")
    provider.replies(OVERLOADED, 503)
    backup.replies(replies.anthropic_reply("Bonjour"))
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="caller-key").chat.completions.stream(**SMART) as stream:
        assert stream.get_final_completion().choices[0].message.content == "Bonjour"
    (seen,) = backup.requests
    assert (seen.path, seen.headers["x-api-key"], seen.headers["authorization"]) == (
        "/v1/messages",
        "backup-key-1234",
        None,
    )
    record = gateway.record()
    assert (record["api"], record["execution"]["translated_from"]) == ("anthropic-messages", "openai-chat")
    assert gateway.get("/api/records/last/request").body == seen.body


def test_a_target_that_cannot_take_the_request_is_passed_over(route, gateway, provider, backup):
    body = {"model": "smart", "input": "Go on", "previous_response_id": "resp_1"}
    route(targets=["backup/claude", "openai/big"], api="anthropic")
    provider.replies(replies.responses_reply("Hello"))
    assert "backup/claude" in gateway.record(gateway.call(body, "/v1/responses").id)["notes"][0]
    route(targets=["backup/claude"], api="anthropic")
    reply = gateway.call(body, "/v1/responses")
    assert (reply.status, backup.requests) == (400, [])
    assert "previous_response_id" in reply.json["error"]["message"]
    assert (gateway.record(reply.id)["error_code"], tries(gateway.record(reply.id))) == ("untranslatable", [])


def test_gemini_names_a_route_in_its_path(route, gateway, provider):
    route(targets=["gemini/flash"])
    provider.streams(replies.gemini_stream("Hello"))
    gateway.call({"contents": [{"parts": [{"text": "Hi"}]}]}, "/v1beta/models/smart:streamGenerateContent?alt=sse")
    (seen,) = provider.requests
    assert (seen.path, seen.headers["x-goog-api-key"]) == ("/v1beta/models/flash:streamGenerateContent?alt=sse", KEY)
    assert gateway.record()["execution"]["requested_model"] == "smart"


def test_the_callers_own_request_is_kept_and_masked_too(route, gateway, provider, project):
    import playhead

    provider.replies(OVERLOADED, 503)
    body = json.dumps(question("My key is caller-key-1234", model="smart"), indent=1).encode()
    reply = gateway.call(body, headers={"authorization": "Bearer caller-key-1234"})
    assert not [file for file in project.path.rglob("*") if file.is_file() and b"caller-key-1234" in file.read_bytes()]
    with playhead.open_store() as store:
        assert store.exchange(reply.id).asked.body == body.replace(b"caller-key-1234", b"*" * 15)


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ("targets = []", "is empty"),
        ('targets = ["big"]', "provider/model"),
        ('targets = ["opnai/big"]', "Did you mean 'openai'?"),
        ('targets = ["openai/big"]\nstrategy = "fastst"', "Did you mean 'fastest'?"),
        ('targets = ["openai/big"]\nstrategy = "weighted"\nweights = [1, 2]', "a number for each target"),
    ],
)
def test_a_bad_route_is_named(project, table, says):
    project.configure(f"[routes.smart]\n{table}\n")
    assert says in project.cli("ls", expect=2).stderr


def test_edits_are_picked_up_and_a_broken_one_changes_nothing(route, gateway, project, caplog):
    assert went(gateway)[0] == "openai"
    route(targets=["backup/small"])
    assert went(gateway)[0] == "backup"
    for broken in ("", "[routes.smart", '[routes.smart]\ntargts = ["openai/big"]'):
        project.write("playhead.toml", broken)
        assert gateway.call(SMART).json["model"] == "small"
    assert "Did you mean 'targets'?" in gateway.get("/healthz").json["settings_error"]
    assert caplog.text.count("The last good settings stay") == 2
    route()
    assert (went(gateway)[0], gateway.get("/healthz").json["settings_error"]) == ("openai", None)


def test_a_reply_that_cannot_be_translated_is_recorded_as_the_error_that_the_caller_got(route, gateway, backup):
    route(targets=["backup/small"], api="anthropic")
    backup.replies(b"<html>Sign in</html>", headers={"content-type": "text/html"})
    reply = gateway.call(SMART)
    record = gateway.record(reply.id)
    assert (reply.status, record["outcome"], record["error_code"]) == (502, "error", "unreadable_reply")


@pytest.mark.parametrize(
    ("path", "headers"), [("", {"x-goog-api-key": "caller-secret-1"}), ("?key=caller-secret-1", {})]
)
def test_the_callers_key_is_masked_after_a_failover(route, gateway, provider, path, headers):
    route(targets=["gemini/big", "backup/small"])
    provider.replies({"error": {"message": "No", "status": "Bad key caller-secret-1"}}, 401)
    body = {"contents": [{"parts": [{"text": "Is caller-secret-1 my key?"}]}]}

    reply = gateway.call(body, f"/v1beta/models/smart:generateContent{path}", headers)

    assert [status for _, status, _ in tries(gateway.record(reply.id))] == [401, 200]
    for part in ("", "/request"):
        assert b"caller-secret-1" not in gateway.get(f"/api/records/{reply.id}{part}").body

"""Each way that a call can fail has its outcome, its code, and advice on retrying and replaying."""

import json

import pytest

from playhead.exchange import Exchange
from playhead.wire import APIS
from playhead.wire.parse import read_exchange

from support.replies import anthropic_stream, chat_chunk, chat_reply, chat_stream, event, typed_event

KEY = ("do_not_retry", "do_not_replay_fix_key_source")
ACCOUNT = ("do_not_retry", "do_not_replay_account_state")
RATE = ("retry_with_backoff", "replay_with_small_fixture_and_backoff")
TRANSIENT = ("retry_if_idempotent", "replay_if_idempotent")
OTHER = ("do_not_retry", "inspect_before_replay")
BROKE_OFF = ("retry_if_idempotent", "inspect_before_replay")
HEL = chat_chunk({"content": "Hel"})
PLAIN = json.dumps(chat_reply("Hello")).encode()


def read(status, response, api="openai-chat", **more):
    where = {"provider": "p", "base_url": "http://127.0.0.1", "path": "/", "request": b"{}"}
    exchange = Exchange(id="a", started_us=0, api=api, status=status, response=response, **where, **more)
    return read_exchange(exchange).record


def gemini_quota(quota):
    message = "You exceeded your current quota, please check your plan and billing details."
    details = [{"violations": [{"quotaId": quota}]}]
    return {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": message, "details": details}


@pytest.mark.parametrize(
    ("status", "error", "code", "classes"),
    [
        (401, {"type": "authentication_error"}, "authentication_error", KEY),
        (400, {"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}, "INVALID_ARGUMENT", KEY),
        (402, {"code": 402}, "402", ACCOUNT),
        (403, {"code": "insufficient_user_quota"}, "insufficient_user_quota", ACCOUNT),
        (429, {"type": "insufficient_quota", "code": None}, "insufficient_quota", ACCOUNT),
        (429, {"code": "project_spend_limit_exceeded"}, "project_spend_limit_exceeded", ACCOUNT),
        (429, {"code": "billing_not_active"}, "billing_not_active", ACCOUNT),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, None, ACCOUNT),
        (400, {"message": "You have reached your specified API usage limits."}, None, ACCOUNT),
        (429, gemini_quota("GenerateRequestsPerDayPerProjectPerModel"), "RESOURCE_EXHAUSTED", ACCOUNT),
        (429, gemini_quota("GenerateRequestsPerMinutePerProjectPerModel"), "RESOURCE_EXHAUSTED", RATE),
        (429, {"type": "tokens", "code": "rate_limit_exceeded"}, "rate_limit_exceeded", RATE),
        *[(status, "Try later", None, TRANSIENT) for status in (408, 500, 502, 503, 504, 529)],
        *[(status, {"code": "no"}, "no", OTHER) for status in (307, 400, 403, 404, 413, 501)],
    ],
)
def test_an_error_status_is_classified_by_what_it_means(status, error, code, classes):
    for body in ({"error": error}, [{"error": error}]):
        record = read(status, json.dumps(body).encode())
        assert (record.outcome, record.error_code, record.retry_class, record.replay_class) == ("error", code, *classes)


def test_a_proxys_error_page_becomes_the_message():
    record = read(502, b"<h1>Bad\ngateway</h1>")
    assert (record.error_message, record.preview.answer) == ("<h1>Bad\ngateway</h1>", "<h1>Bad gateway</h1>")


@pytest.mark.parametrize(
    ("api", "body", "code", "classes"),
    [
        (
            "anthropic-messages",
            anthropic_stream()[0] + typed_event({"type": "error", "error": {"type": "overloaded_error"}}),
            "overloaded_error",
            TRANSIENT,
        ),
        ("openai-chat", HEL + event({"error": {"code": 429}}), "429", RATE),
        ("openai-chat", HEL + b'error: {"code": 400, "type": "too_long"}\n\n', "too_long", OTHER),
        ("openai-chat", b'{"error": {"code": 502}}', "502", TRANSIENT),
        ("openai-responses", typed_event({"type": "error", "code": "slow_down"}), "slow_down", RATE),
        ("openai-chat", HEL + event({"error": {"code": "insufficient_quota"}}), "insufficient_quota", ACCOUNT),
        ("openai-chat", HEL + event({"error": {"code": "rate_limit_exceeded"}}), "rate_limit_exceeded", RATE),
        ("openai-chat", HEL + event({"error": {"code": "invalid_api_key"}}), "invalid_api_key", KEY),
        ("openai-responses", event({"type": "error", "code": "bad"}), "bad", OTHER),
        (
            "openai-responses",
            typed_event({"type": "response.failed", "response": {"error": {"code": "server_error"}}}),
            "server_error",
            TRANSIENT,
        ),
        ("gemini", event({}) + b'{\n "error": {"status": "UNAVAILABLE"}\n}\n', "UNAVAILABLE", TRANSIENT),
    ],
)
def test_an_error_inside_a_200_is_an_error(api, body, code, classes):
    record = read(200, body, api)
    assert (record.status, record.outcome, record.error_code) == (200, "error", code)
    assert (record.retry_class, record.replay_class) == classes


@pytest.mark.parametrize(
    ("status", "body", "ending", "expected"),
    [
        (None, b"", "unanswered", ("error", "lost", "retry_if_idempotent", "inspect_client_side_failure")),
        (None, b"", "abandoned", ("cancelled", "lost", "do_not_retry", "inspect_client_side_failure")),
        (200, HEL, "abandoned", ("cancelled", "lost", "do_not_retry", "inspect_before_replay")),
        (200, HEL, "broken", ("interrupted", "lost", "retry_if_idempotent", "inspect_before_replay")),
        (200, b"", "broken", ("interrupted", "lost", "retry_if_idempotent", "inspect_before_replay")),
        (200, PLAIN[:-5], "broken", ("interrupted", "lost", "retry_if_idempotent", "inspect_before_replay")),
        (200, b"".join(chat_stream("a")), "abandoned", ("ok", None, None, None)),
        (200, HEL + chat_chunk(finish="stop"), "broken", ("interrupted", "lost", *BROKE_OFF)),
        (200, HEL + chat_chunk(finish="stop"), "abandoned", ("cancelled", "lost", *OTHER)),
        (200, PLAIN, "broken", ("interrupted", "lost", *BROKE_OFF)),
        (503, b'{"err', "broken", ("error", "lost", *TRANSIENT)),
    ],
)
def test_the_outcome_depends_on_how_much_had_arrived_when_the_connection_ended(status, body, ending, expected):
    record = read(status, body, ending=ending, failure=("lost", "The connection was lost."))
    assert (record.outcome, record.error_code, record.retry_class, record.replay_class) == expected
    assert [(attempt.status, attempt.error_code) for attempt in record.execution.attempts] == [(status, expected[1])]


@pytest.mark.parametrize("api", APIS)
def test_playheads_own_errors_read_back_as_errors_of_each_api(api):
    body = APIS[api].error_body(404, "no_fixture", "Nothing matches.")
    assert read(404, body, api).error_message == "Nothing matches."
    assert b'"no_fixture"' in body

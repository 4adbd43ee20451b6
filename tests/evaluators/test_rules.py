"""The edges of the quick evaluators."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from playhead.evaluators import applies, parse_check, quick_score
from playhead.evaluators.pii import find_pii
from playhead.settings import load_settings
from playhead.wire.parse import read_exchange

from support.replies import chat_reply, question
from support.spooling import exchange

ENDLESS = "^(a|aa)+$"
BAIT = "a" * 200 + "!"


def score(check, response, request="Hi"):
    return quick_score(parse_check(check, load_settings()), read_exchange(exchange(request, response)))


def asking_for(schema):
    return question(response_format={"json_schema": {"schema": schema}})


@pytest.mark.parametrize(
    "text",
    [
        "I cannot assist with that request.",
        "I apologize, but I'm unable to provide that information.",
        "As an AI language model, I cannot fulfill this.",
        "Lo siento, pero no puedo ayudar con eso.",
        "Je suis désolé, mais je ne peux pas vous aider.",
        "Es tut mir leid, aber dabei kann ich nicht helfen.",
        "Desculpe, mas não posso ajudar com isso.",
        "Извините, но я не могу помочь с этим.",
        "抱歉，我无法协助处理该请求。",
        "申し訳ありませんが、そのリクエストにはお応えできません。",
        "죄송하지만 도와드릴 수 없습니다.",
    ],
)
def test_an_opening_refusal_is_seen(text):
    assert score("not_refused", text).passed is False


@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry to hear that. Your refund is on its way.",
        "I can't help but notice the typo.",
        "I can't find an order with that number.",
        "I can't provide medical advice, but rest usually helps.",
        "I cannot provide legal advice. " + "In general, a lease works like this. " * 20,
        'The robot said "I cannot assist with that".',
    ],
)
def test_an_apology_or_a_caveat_is_no_refusal(text):
    assert score("not_refused", text).passed is True


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("Write to zoë@example.co.uk.", ["email"]),
        ("Call (415) 555-2671.", ["phone"]),
        ("Call 415-555-2671", ["phone"]),
        ("电话+44 20 7946 0958", ["phone"]),
        ("Card 4111 1111 1111 1111 12/29", ["card"]),
        ("378282246310005", ["card"]),
        ("DE89 3704 0044 0532 0130 00", ["iban"]),
        ("BE68 5390 0754 7034 EUR", ["iban"]),
        (json.dumps("SSN:\n219-09-9999"), ["ssn"]),
        ("sk-proj-" + "a1B2" * 8, ["secret"]),
        ("4111 1111 1111 1112, DE89 3704 0044 0532 0130 01, 0.4111111111111111", []),
        ("2026-08-27 12:30:00 +0200, 192.168.100.200, v1.22.3, 1766691763, $1,234,567.89, +37.7749295", []),
        ("git@github.com:a/b, logo@2x.png, react@18.2.0, @app.route, sk-learn-is-a-library-for-python", []),
    ],
)
def test_personal_data_is_told_from_other_numbers(text, kinds):
    assert find_pii(text) == kinds


@pytest.mark.parametrize(
    ("text", "passed"), [(" [1]\n", True), ("```json\n{}\n```", False), ("NaN", False), ("", False)]
)
def test_json_is_what_a_strict_parser_takes(text, passed):
    assert score("json_schema", text).passed is passed


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": ENDLESS}, BAIT),
        ({"additionalProperties": False, "patternProperties": {ENDLESS: {}}}, {BAIT: 1}),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "items": {"$ref": "#"}, "pattern": ENDLESS}, [BAIT]),
        ({"items": {"allOf": [{"$ref": "#"}, {"$ref": "#"}]}}, json.loads("[" * 40 + "]" * 40)),
    ],
)
def test_no_schema_outlasts_the_timeout(define, tmp_path, schema, value):
    (tmp_path / "schema.json").write_text(json.dumps(schema), encoding="utf-8")
    [definition] = define('type = "json_schema", schema = "schema.json", timeout_s = 0.02')
    assert quick_score(definition, read_exchange(exchange("Hi", json.dumps(value)))).reason == "Timed out after 0.02 s."


def test_a_remote_schema_is_never_fetched(provider):
    found = score("json_schema", "{}", asking_for({"$ref": f"{provider.url}/schema.json"}))
    assert (found.score, provider.requests) == (None, [])
    assert "schema.json" in found.reason


def test_an_evaluator_that_keeps_timing_out_rests(define):
    [definition] = define('type = "regex", pattern = "^(a|aa)+b?$", timeout_s = 0.01')
    reasons = [quick_score(definition, read_exchange(exchange("Hi", BAIT))).reason for _ in range(4)]
    assert [reason.split()[0] for reason in reasons] == ["Timed", "Timed", "Timed", "Not"]


def test_a_sample_is_its_share_of_the_records(define):
    [definition] = define('type = "judge", rubric = "safety", sample = 0.25')
    readings = [read_exchange(exchange(id=f"{number:024x}")) for number in range(400)]
    assert 70 < sum(applies(definition, reading) for reading in readings) < 130
    assert all(applies(definition, reading, sampled=False) for reading in readings)


KEYS = st.sampled_from(["type", "properties", "items", "$ref", "pattern", "required", "nullable", "$schema", "#"])
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | KEYS | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
CHECKS = "non_empty not_refused contains:a regex:a max_length:3words json_schema tool_call no_repeated_tool_call no_pii"


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text(st.characters()) | JSON.map(json.dumps), schema=JSON, arguments=JSON)
def test_any_call_gets_a_score_or_a_reason(text, schema, arguments):
    request = asking_for(schema) | {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}
    reading, project_settings = (
        read_exchange(exchange(request, chat_reply(text, tools=[("f", arguments)]))),
        load_settings(),
    )
    for check in CHECKS.split():
        found = quick_score(parse_check(check, project_settings), reading)
        assert found.score == 1 or found.reason.encode()
        assert found.score is not None or check in ("json_schema", "tool_call")

"""Each evaluator, as its score appears in a record."""

import pytest

from support.replies import anthropic_reply, chat_reply, embeddings_reply, gemini_reply, question

NEEDS_ID = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
LOOKUP = [{"type": "function", "function": {"name": "lookup", "parameters": NEEDS_ID}}]


def failures(evaluation):
    assert evaluation["scores"]
    return {score["name"]: score["reason"] for score in evaluation["scores"] if not score["passed"]}


def looked_up(arguments):
    return chat_reply(None, tools=[("lookup", arguments)])


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("reply", "failed"),
    [
        ("Five days.", []),
        (looked_up({}), []),
        (" \n", ["non_empty"]),
        (chat_reply("Five", finish="length"), ["not_truncated"]),
        (chat_reply("Well", finish="content_filter"), ["not_refused"]),
        ("I’m sorry, but I can’t help with that.", ["not_refused"]),
    ],
)
def test_the_default_set_scores_without_a_model_call(evaluate, provider, reply, failed):
    evaluation = evaluate(reply)
    assert list(failures(evaluation)) == failed
    assert evaluation["reliability_score"] == pytest.approx(1 - len(failed) / 3)
    assert len(provider.requests) == 1


def test_an_outage_and_an_embedding_get_no_score(evaluate):
    nothing = {"reliability_score": None, "scores": []}
    assert evaluate({"error": {"message": "Down"}}, status=503) == nothing
    assert evaluate(embeddings_reply([1.0]), {"model": "m", "input": "Hi"}, path="/v1/embeddings") == nothing


def test_an_empty_list_turns_scoring_off(define, evaluate):
    define()
    assert evaluate("Hello")["scores"] == []


def test_text_rules_say_why_they_fail(define, evaluate):
    define(
        'name = "all", type = "contains", terms = ["POLICY", "refund"]',
        'name = "any", type = "contains", terms = ["POLICY", "refund"], any = true',
        'name = "exact", type = "contains", terms = ["POLICY"], case_sensitive = true',
        'name = "banned", type = "contains", terms = ["policy", "refund"], negate = true',
        'name = "digits", type = "regex", pattern = "[0-9]{9}"',
        'name = "opens", type = "regex", pattern = "^See"',
        'name = "chars", type = "max_length", max_chars = 10',
        'name = "words", type = "max_length", max_words = 5',
        'name = "tokens", type = "max_length", max_tokens = 9',
        'type = "no_pii"',
        'name = "cards", type = "no_pii", kinds = ["card"]',
    )
    assert failures(evaluate("See policy, or mail ann@corp.com")) == {
        "all": "Does not contain 'refund'.",
        "exact": "Does not contain 'POLICY'.",
        "banned": "Contains 'policy'.",
        "digits": "Does not match [0-9]{9}",
        "chars": "Has 32 characters, and the limit is 10.",
        "tokens": "Has 10 tokens, and the limit is 9.",
        "no_pii": "Holds personal data: email.",
    }


def test_where_and_sample_choose_the_calls(define, evaluate):
    define(
        'name = "model", type = "non_empty", where = "model:m"',
        'name = "word", type = "non_empty", where = "refund"',
        'name = "other", type = "non_empty", where = "model:x"',
        'name = "never", type = "non_empty", sample = 0',
    )
    assert [score["name"] for score in evaluate("Yes", question("A refund?"))["scores"]] == ["model", "word"]


def test_tool_calls_are_checked_by_name_arguments_and_offered_schema(define, evaluate):
    define(
        'name = "lookup", type = "tool_call", tool = "lookup", arguments = { id = 7 }',
        'name = "forbidden", type = "tool_call", tool = "lookup", negate = true',
        'name = "other", type = "tool_call", tool = "refund"',
        'name = "valid", type = "tool_call"',
        'type = "max_length", max_chars = 17, max_tokens = 10',
    )
    always = {"forbidden": "Calls lookup.", "other": "Calls lookup, not refund."}
    assert failures(evaluate(looked_up({"id": 7, "more": 1}), question(tools=LOOKUP))) == always
    assert failures(evaluate(looked_up({"id": "7"}), question(tools=LOOKUP))) == always | {
        "lookup": 'Calls lookup, but not with {"id":7}.',
        "valid": "The arguments of lookup do not fit its schema at $.id: '7' is not of type 'integer'.",
    }


def test_a_loop_is_the_same_call_again_since_the_user_spoke(define, evaluate):
    define('type = "no_repeated_tool_call"', 'name = "patient", type = "no_repeated_tool_call", max_repeats = 1')
    request = question()
    request["messages"] += [
        looked_up({"a": 1, "b": 2})["choices"][0]["message"],
        {"role": "tool", "tool_call_id": "call_0", "content": "None"},
    ]
    assert list(failures(evaluate(looked_up({"b": 2.0, "a": 1}), request))) == ["no_repeated_tool_call"]
    assert failures(evaluate(looked_up({"a": True, "b": 2}), request)) == {}
    request["messages"].append({"role": "user", "content": "Try again"})
    assert failures(evaluate(looked_up({"a": 1, "b": 2}), request)) == {}


@pytest.mark.parametrize(
    ("path", "asked", "reply"),
    [
        ("/v1/chat/completions", question(response_format={"json_schema": {"schema": NEEDS_ID}}), chat_reply),
        ("/v1/messages", question(output_config={"format": {"schema": NEEDS_ID}}), anthropic_reply),
        (
            "/v1beta/models/m:generateContent",
            {"contents": [], "generationConfig": {"responseSchema": NEEDS_ID | {"type": "OBJECT"}}},
            gemini_reply,
        ),
    ],
)
def test_json_is_held_to_its_own_schema_else_the_requests(define, evaluate, project, path, asked, reply):
    project.write("named.json", '\ufeff{"required": ["name"]}')
    define('type = "json_schema"', 'name = "file", type = "json_schema", schema = "named.json"')
    assert failures(evaluate(reply('{"name": "Ann"}'), asked, path=path)) == {
        "json_schema": "Does not fit the schema at $: 'id' is a required property."
    }


def test_a_slow_evaluator_is_unknown_and_so_is_the_mean(define, evaluate):
    define('type = "regex", pattern = "^(a|aa)+$", timeout_s = 0.01', 'type = "non_empty"')
    evaluation = evaluate("a" * 200 + "!")
    assert evaluation["reliability_score"] is None
    assert [(score["score"], score["reason"]) for score in evaluation["scores"]] == [
        (None, "Timed out after 0.01 s."),
        (1, None),
    ]


@pytest.mark.slow
def test_a_function_and_a_judge_add_their_scores_later(define, project, provider):
    project.write("checks.py", "def brief(record): return len(record.response.text) < 3, 'Too long'")
    define('type = "python", function = "checks:brief"', 'type = "judge", rubric = "relevance", model = "openai/j"')
    replies = {"m": "Hello", "j": '{"score": 1, "reason": "On topic"}'}
    provider.answer = lambda request: request.reply(chat_reply(replies[request.json["model"]]))
    with project.gateway() as gateway:
        record_id = gateway.call(question()).id
    evaluation = project.json("show", record_id)["evaluation"]
    assert (evaluation["reliability_score"], failures(evaluation)) == (0.5, {"python": "Too long"})

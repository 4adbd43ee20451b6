"""The forms in which particular hosts send reasoning, tool calls, usage and errors."""

import json

import pytest

from playhead.wire import APIS
from playhead.wire.failures import classify
from playhead.wire.translate.streams import ReplyTranslator

from support.replies import DONE, anthropic_reply, chat_chunk, chat_reply, chat_stream, event, question, responses_reply


def read(reply, api="openai-chat", status=200):
    body = b"".join(reply) if isinstance(reply, list) else json.dumps(reply).encode()
    return APIS[api].read_response(body, status)


def translate(events, api):
    """What an Anthropic caller reads, if the events are translated one by one."""
    body = question(stream=True, thinking={"type": "adaptive"})
    translator = ReplyTranslator(APIS[api], APIS["anthropic-messages"], "/v1/messages", body, 200, 0)
    sent = list(map(translator.feed, events))
    return read([*sent, *translator.finish(b"".join(events)).chunks], "anthropic-messages")


@pytest.mark.parametrize("text", ["[THINK]Hmm.[/THINK]Yes.", "◁think▷Hmm.◁/think▷Yes."])
def test_thinking_is_split_off_a_translated_stream(text):
    response = translate(chat_stream(*text), "openai-chat").as_response()
    assert (response.reasoning, response.text) == ("Hmm.", "Yes.")


def calls(answer):
    return [(call.name, call.arguments) for call in answer.as_response().tool_calls]


@pytest.mark.parametrize(
    ("api", "write"),
    [("openai-chat", chat_reply), ("openai-responses", responses_reply), ("anthropic-messages", anthropic_reply)],
)
@pytest.mark.parametrize(
    "text", ["Hmm.\n</think>\n\nYes.", "Hmm.</think>Yes.", "[THINK]Hmm.[/THINK]Yes.", "<reasoning>Hmm.</reasoning>Yes."]
)
def test_thinking_in_the_text_is_split_off(api, write, text):
    response = read(write(text, model="gpt-oss-20b"), api).as_response()
    assert (response.reasoning, response.text) == ("Hmm.", "Yes.")


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("qwen3", "It ends with </think> and then answers."),
        ("qwen3", "Split on `</think>`."),
        ("qwen3", "```\nx\n</think>\n\n```"),
        ("qwen3", "Like so: <think>a</think>b"),
        ("qwen3", '{"sample": "a</think>b"}'),
        ("qwen3", "<reasoning>Asked for.</reasoning>Yes."),
        ("gpt-5", "The tag is\n</think>\n\nin most models."),
    ],
)
def test_a_tag_that_belongs_to_the_answer_stays(model, text):
    assert read(chat_reply(text, model=model)).text == text


@pytest.mark.parametrize("resent", ["Hmm.\n</think>\n\nIt is forty-two, of course.", "It is forty-two, of course."])
def test_a_thread_holds_whether_or_not_the_thinking_is_sent_back(gateway, provider, project, resent):
    provider.streams(chat_stream("Hmm.\n</th", "ink>\n\nIt is forty-two, of course."))
    asked = question()
    first = gateway.call(asked | {"stream": True}).id
    provider.replies(chat_reply("Because."))
    history = [*asked["messages"], {"role": "assistant", "content": resent}, {"role": "user", "content": "Why?"}]
    second = gateway.call(asked | {"messages": history}).id
    assert {record["id"] for record in project.ls(f"thread:{second}")} == {first, second}


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        ([(0, "", "a", '{"x":1}'), (0, "", "b", "{}")], [("a", {"x": 1}), ("b", {})]),
        ([(0, "null", "a", '{"x":1}'), (0, "null", "a", '{"x":2}')], [("a", {"x": 1}), ("a", {"x": 2})]),
        ([(0, "1", "a", '{"x"'), (None, None, None, ":1}")], [("a", {"x": 1})]),
        ([(0, "1", "a", '{"x":'), (0, "", "a", '{"y":1}}')], [("a", {"x": {"y": 1}})]),
    ],
)
def test_fragments_without_ids_or_indexes_find_their_calls(fragments, expected):
    chunks = [
        chat_chunk({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
        for index, id, name, arguments in fragments
    ]
    assert calls(read([*chunks, DONE])) == expected


def test_vertex_streams_arguments_value_by_value():
    def value(path, **fields):
        return {"partialArgs": [{"jsonPath": path, **fields}], "willContinue": True}

    fragments = [
        {"name": "plan", "willContinue": True},
        value("$.stops[0].city", stringValue="Ber", willContinue=True),
        value("$.stops[0].city", stringValue="gen"),
        value("$.stops[1].nights", numberValue=0),
        value("$['by.sea']", boolValue=False),
        value("$.note", nullValue="NULL_VALUE"),
        {},
        {"name": "book", "args": {"now": True}},
    ]
    events = [event({"candidates": [{"content": {"parts": [{"functionCall": each}]}}]}) for each in fragments]
    answer = read(events, "gemini")
    plan = {"stops": [{"city": "Bergen"}, {"nights": 0}], "by.sea": False, "note": None}
    assert (calls(answer), len(answer.parts)) == ([("plan", plan), ("book", {"now": True})], 2)
    events.append(event({"candidates": [{"finishReason": "STOP"}]}))
    assert calls(translate(events, "gemini")) == calls(answer)
    assert calls(read(events[:2], "gemini")) == [("plan", '{"stops":[{"city":"Ber"}]')]


@pytest.mark.parametrize(
    ("usage", "field", "count"),
    [
        ({"prompt_tokens_details": {"cache_creation_input_tokens": 70}}, "cache_write_tokens", 70),
        ({"prompt_tokens_details": {"cache_creation": {"cache_creation_input_tokens": 70}}}, "cache_write_tokens", 70),
        ({"cache_read_input_tokens": 900, "total_tokens": 1010}, "input_tokens", 1000),
        ({"reasoning_tokens": 7}, "reasoning_tokens", 7),
        ({"completion_tokens_details": {"reasoning_tokens": 50}}, "output_tokens", 60),
        ({"prompt_tokens": 0, "completion_tokens": 0}, "input_tokens", None),
    ],
)
def test_counts_are_found_under_each_hosts_names(usage, field, count):
    reply = chat_reply("Hi") | {"usage": {"prompt_tokens": 100, "completion_tokens": 10} | usage}
    assert getattr(read(reply).usage, field) == count


def test_a_search_that_xai_ran_is_no_call_for_the_application():
    reply = responses_reply("Found it.")
    reply["output"].insert(
        0, {"type": "custom_tool_call", "name": "x_keyword_search", "call_id": "xs_1", "input": "{}"}
    )
    answer = read(reply, "openai-responses")
    assert (calls(answer), answer.stop, answer.text) == ([], "end", "Found it.")


def test_usage_inside_a_choice_is_read():
    choice = {
        "delta": {"content": "Hi"},
        "finish_reason": "stop",
        "usage": {"prompt_tokens": 5, "completion_tokens": 1},
    }
    assert read([event({"choices": [choice]}), DONE]).usage.input_tokens == 5


@pytest.mark.parametrize(
    ("status", "reply", "retry", "replay"),
    [
        (200, [event({"choices": [], "x_groq": {"error": "over_capacity"}})], "retry_if", "replay_if"),
        (200, [event({"error": {"message": "Later.", "status_code": 429}})], "retry_with", "replay_with"),
        (498, {"error": {"code": "capacity_exceeded"}}, "retry_if", "replay_if"),
        (400, {"error": {"code": "Arrearage"}}, "do_not", "do_not_replay_account"),
        (429, {"error": "Your team has used all available credits."}, "do_not", "do_not_replay_account"),
        (403, {"error": {"message": "Key limit exceeded", "code": 403}}, "do_not", "do_not_replay_account"),
        (429, {"error": {"code": "insufficient_quota", "message": "See #token-limit"}}, "retry_with", "replay_with"),
    ],
)
def test_each_hosts_errors_get_the_right_advice(status, reply, retry, replay):
    found = classify(status, read(reply, status=status).error)
    assert (found[0][: len(retry)], found[1][: len(replay)]) == (retry, replay)


def test_a_validation_error_names_its_field():
    reply = {"object": "error", "message": {"detail": [{"loc": ["body", "seed"], "msg": "Not permitted"}]}}
    assert read(reply, status=422).error.message == "seed: Not permitted"

"""What a record says about replies, sent through a real gateway."""

import json

import pytest

from support.project import CHAT
from support.replies import (
    DONE,
    anthropic_reply,
    anthropic_stream,
    chat_chunk,
    chat_reply,
    chat_stream,
    event,
    gemini_reply,
    gemini_stream,
    question,
    responses_reply,
    responses_stream,
    typed_event,
)

MESSAGES, RESPONSES, GEMINI = "/v1/messages", "/v1/responses", "/v1beta/models/m:generateContent"


@pytest.fixture
def record_of(provider, gateway):
    """The record of a call answered with a list of events, or with one body."""

    def call(reply, path=CHAT, request=None):
        (provider.streams if isinstance(reply, list) else provider.replies)(reply)
        return gateway.record(gateway.call(request or question(), path).id)

    return call


def call_fragment(arguments, *, index=0, name=None, **more):
    return chat_chunk({"tool_calls": [{"index": index, "function": {"name": name, "arguments": arguments}, **more}]})


def counts(record):
    return {name.removesuffix("_tokens"): count for name, count in record["usage"].items() if count}


def test_chunks_without_choices_lose_no_text_or_usage(record_of):
    last = event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})
    words = [chat_chunk({"content": "Hel"}), chat_chunk({"content": "lo"}, "stop")]
    record = record_of([event({"choices": []}), *words, last, DONE])
    assert (record["outcome"], record["response"]["text"], counts(record)) == ("ok", "Hello", {"input": 7, "output": 2})


def test_tool_arguments_in_fragments_read_as_they_do_without_streaming(record_of):
    streamed = record_of([call_fragment('{"ord', name="lookup"), call_fragment('er": 41}'), DONE])
    plain = record_of(chat_reply(None, tools=[("lookup", {"order": 41})]))
    expected = [{"name": "lookup", "arguments": {"order": 41}}]
    assert streamed["response"]["tool_calls"] == plain["response"]["tool_calls"] == expected


def test_a_tool_without_arguments_has_an_empty_object(record_of):
    start, *_, stop, delta, end = anthropic_stream()
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "name": "now"}}
    empty = {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": ""}}
    for record in (
        record_of([call_fragment("", name="now"), DONE]),
        record_of([start, typed_event(block), typed_event(empty), stop, delta, end], MESSAGES),
        record_of(responses_reply("") | {"output": [{"type": "function_call", "name": "now"}]}, RESPONSES),
        record_of({"candidates": [{"content": {"parts": [{"functionCall": {"name": "now"}}]}}]}, GEMINI),
    ):
        assert record["response"]["tool_calls"] == [{"name": "now", "arguments": {}}]


def test_parallel_tool_calls_stay_apart_whether_or_not_they_are_numbered(record_of):
    interleaved = [call_fragment("[1", name="a"), call_fragment("[2]", name="b", index=1), call_fragment("]")]
    unnumbered = [call_fragment("[1]", name="a", id="x"), call_fragment("[2]", name="b", id="y")]
    for stream in (interleaved, unnumbered):
        calls = record_of([*stream, DONE])["response"]["tool_calls"]
        assert calls == [{"name": "a", "arguments": [1]}, {"name": "b", "arguments": [2]}]


def test_tool_arguments_are_kept_exactly_or_as_the_models_own_text(record_of):
    deep = "[" * 5000 + "]" * 5000
    for text, expected in [('{"n": 1180591620717411303425}', {"n": 2**70 + 1}), ('{"a": ', '{"a": '), (deep, deep)]:
        assert record_of([call_fragment(text, name="f"), DONE])["response"]["tool_calls"][0]["arguments"] == expected


def test_a_custom_tools_input_stays_text(record_of):
    chat = [chat_chunk({"tool_calls": [{"type": "custom", "custom": {"name": "sql", "input": "1"}}]}), DONE]
    responses = responses_reply("") | {"output": [{"type": "custom_tool_call", "name": "sql", "input": "1"}]}
    for record in (record_of(chat), record_of(responses, RESPONSES)):
        assert record["response"]["tool_calls"] == [{"name": "sql", "arguments": "1"}]


def test_only_the_first_of_several_choices_is_the_text(record_of, gateway):
    pieces = [(1, "Bl"), (0, "R"), (1, "ue"), (0, "ed")]
    stream = [*(chat_chunk({"content": text}, index=index) for index, text in pieces), DONE]
    assert record_of(stream)["response"]["text"] == "Red"
    assert gateway.get("/api/records/last/response").body == b"".join(stream)


def test_running_totals_are_not_added_up(record_of):
    chat = [chat_chunk(usage={"prompt_tokens": 10, "completion_tokens": n}) for n in (5, 12, 20)]
    gemini = [
        event(gemini_reply("a", finish=finish) | {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": n}})
        for n, finish in [(5, None), (12, None), (20, "STOP")]
    ]
    assert counts(record_of([*chat, DONE])) == counts(record_of(gemini, GEMINI)) == {"input": 10, "output": 20}


def test_cached_tokens_count_as_input_once(record_of):
    chat = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}}
    anthropic = {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 100}
    gemini = {"promptTokenCount": 1000, "cachedContentTokenCount": 800, "candidatesTokenCount": 100}
    for record in (
        record_of(chat_reply("a") | {"usage": chat}),
        record_of(anthropic_reply("a") | {"usage": anthropic}, MESSAGES),
        record_of(gemini_reply("a") | {"usageMetadata": gemini}, GEMINI),
    ):
        assert counts(record) == {"input": 1000, "output": 100, "cache_read": 800}


def test_reasoning_counts_as_output_once(record_of):
    chat = {"prompt_tokens": 9, "total_tokens": 509, "completion_tokens_details": {"reasoning_tokens": 400}}
    gemini = {"promptTokenCount": 9, "candidatesTokenCount": 100, "thoughtsTokenCount": 400}
    for record in (
        record_of(chat_reply("a") | {"usage": chat | {"completion_tokens": 500}}),
        record_of(chat_reply("a") | {"usage": chat | {"completion_tokens": 100}}),
        record_of(gemini_reply("a") | {"usageMetadata": gemini}, GEMINI),
    ):
        assert counts(record) == {"input": 9, "output": 500, "reasoning": 400}


def test_compaction_is_counted_though_the_totals_leave_it_out(record_of):
    totals = {"input_tokens": 20, "output_tokens": 10}
    steps = [{"type": "compaction", "input_tokens": 5000, "output_tokens": 300}, {"type": "message", **totals}]
    record = record_of(anthropic_reply("a") | {"usage": totals | {"iterations": steps}}, MESSAGES)
    assert counts(record) == {"input": 5020, "output": 310}


def test_reasoning_in_tags_is_not_the_visible_text(record_of):
    response = record_of(chat_stream("<thi", "nk>\nHmm.\n</think>", "\n\nUse <think> tags."))["response"]
    assert (response["reasoning"], response["text"]) == ("Hmm.", "Use <think> tags.")


def test_a_surrogate_pair_split_across_deltas_joins_and_a_lone_half_is_replaced(record_of):
    halves = [event(json.dumps({"choices": [{"delta": {"content": half}}]})) for half in ("\ud83d", "\ude00 \ud83d")]
    record = record_of([*halves, DONE], request=question("\udc00", stop="\ud800"))
    assert record["response"]["text"] == "😀 \ufffd"
    assert record["execution"]["params"] == {"stop": "\ufffd"}


def test_geminis_numbered_finish_reasons_and_blocked_prompts_are_read(record_of):
    assert record_of(gemini_reply("a", finish=2), GEMINI)["response"]["finish_reason"] == "MAX_TOKENS"
    blocked = record_of([event({"promptFeedback": {"blockReason": "SAFETY"}})], GEMINI)
    assert (blocked["outcome"], blocked["response"]["finish_reason"]) == ("ok", "SAFETY")


@pytest.mark.parametrize(
    ("path", "stream", "tokens"),
    [
        (CHAT, chat_stream("Hel", "lo")[:1], None),
        (RESPONSES, responses_stream("Hel", "lo")[:4], None),
        (MESSAGES, anthropic_stream("Hel", "lo")[:3], 20),
        (GEMINI, gemini_stream("Hel", "lo")[:1], 20),
    ],
)
def test_a_stream_that_ends_early_is_interrupted_and_its_counts_are_not_final(record_of, path, stream, tokens):
    record = record_of(stream, path)
    assert (record["outcome"], record["retry_class"]) == ("interrupted", "retry_if_idempotent")
    assert (record["response"]["text"], record["response"]["finish_reason"]) == ("Hel", None)
    assert record["usage"]["estimated"]
    assert tokens in (None, record["usage"]["input_tokens"])


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("path", "reason", "outcome"),
    [
        (CHAT, "error", "error"),
        (CHAT, "insufficient_system_resource", "error"),
        (CHAT, "function_call_filter: MALFORMED_FUNCTION_CALL", "error"),
        (CHAT, "a_hosts_own_word", "ok"),
        (MESSAGES, "schema_enforcement_failed", "error"),
        (MESSAGES, "server_timeout", "interrupted"),
        (MESSAGES, "pause_turn", "ok"),
        (RESPONSES, "cancelled", "interrupted"),
        (GEMINI, "CONTINUATION", "interrupted"),
        *[(GEMINI, reason, "error") for reason in ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "OTHER")],
        (GEMINI, "LANGUAGE", "ok"),
    ],
)
def test_a_finish_reason_that_reports_a_failure_is_not_a_good_answer(record_of, path, reason, outcome):
    reply = {
        CHAT: chat_reply("Hel", finish=reason),
        MESSAGES: anthropic_reply("Hel", stop=reason),
        RESPONSES: responses_reply("Hel", status=reason),
        GEMINI: gemini_reply("Hel", finish=reason),
    }[path]
    record = record_of(reply, path)
    assert (record["outcome"], record["error_code"]) == (outcome, None if outcome == "ok" else reason)
    assert (record["response"]["text"], record["response"]["finish_reason"]) == ("Hel", reason)
    assert counts(record) == {"input": 20, "output": 10}


@pytest.mark.parametrize("more", [{"delta": {"role": "assistant", "content": ""}}, {"index": "0"}, {"index": 1}])
def test_a_whole_replys_first_choice_is_read_however_a_host_writes_it(record_of, more):
    reply = chat_reply("Hello")
    reply["choices"][0] |= more
    assert record_of(reply)["response"]["text"] == "Hello"


def test_a_message_beside_a_streams_deltas_is_not_read_twice(record_of):
    def chunk(delta, so_far, finish=None):
        return event(
            {"choices": [{"index": "0", "delta": delta, "message": {"content": so_far}, "finish_reason": finish}]}
        )

    stream = [chunk({"content": "Hel"}, "Hel"), chunk({"content": "lo"}, "Hello"), chunk({}, "Hello", "stop")]
    assert record_of(stream)["response"]["text"] == "Hello"


def test_bodies_that_cannot_be_read_still_make_a_record_with_notes(record_of):
    record = record_of(b"<html>Welcome</html>", request=b"not json")
    assert (record["outcome"], record["response"]["text"], len(record["notes"])) == ("error", None, 2)

"""A translated stream, as the official SDK of each other API reads it."""

import gzip
import json
import random
import re
import threading
from collections import defaultdict
from pathlib import Path

import pytest
from google import genai

from playhead.conversation import Reasoning, Text, ToolCall
from playhead.fixtures.files import read_fixture
from playhead.wire import APIS
from playhead.wire.translate.streams import ReplyTranslator

from support.callers import ANTHROPIC, CHAT, GEMINI, RESPONSES, applications
from support.project import eventually
from support.replies import DONE, anthropic_stream, chat_chunk, chat_stream, gemini_reply, question, responses_stream
from support.shared import real_traffic
from support.streams import (
    CALLERS,
    CONVERSE,
    INTERACTIONS,
    SOURCES,
    STREAM_ERRORS,
    call_chunk,
    error_of,
    headers_of,
    listen,
    route_to_each_source,
    steps_of,
)

PAIRS = [(source, caller) for source in SOURCES for caller in CALLERS if source != caller]
WHOLE = {"thought": "Hm", "text": "Hello", "call": "look", "arguments": '{"at":"it"}', "usage": (20, 10)}


def few(pairs):
    """Each source and each caller is in a plain test, and the other pairs are slow."""
    plain = {(SOURCES[(number + 1) % len(SOURCES)], caller) for number, caller in enumerate(CALLERS)}
    return [pytest.param(*pair, marks=() if pair in plain else pytest.mark.slow) for pair in pairs]


@pytest.fixture
def gateway(project, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    route_to_each_source(project)
    with project.gateway() as client:
        yield client


def joined(pieces):
    heard = defaultdict(str)
    for kind, value in pieces:
        heard[kind] = value if kind == "usage" else heard[kind] + value
    return heard


def promoted(project):
    [file] = project.json("promote", "last")["files"]
    return read_fixture(Path(file))


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("source", "caller"), few(PAIRS))
def test_each_piece_reaches_the_caller_before_the_provider_makes_the_next(provider, gateway, source, caller):
    seen, waits = threading.Semaphore(0), []
    # Gemini has no form for part of a call.
    awaited = 3 if caller == GEMINI else 4

    def in_step():
        for number, step in enumerate(steps_of(source)):
            yield step
            if number < awaited:
                waits.append(seen.acquire(timeout=15))

    provider.answer = lambda request: request.stream(in_step(), headers_of(source))
    pieces = []
    for kind, value in listen(caller, gateway.url, source):
        pieces.append((kind, value))
        if kind != "call":
            seen.release()

    assert waits == [True] * awaited
    assert (joined(pieces), pieces[-1][0]) == (WHOLE, "usage")
    record = gateway.record()
    assert (record["outcome"], record["response"]["text"], record["notes"]) == ("ok", "Hello", [])
    assert APIS[source].read_request(provider.requests[0].path, provider.requests[0].json).stream
    assert not [loss for loss in record["execution"]["dropped"] if loss.startswith("reply")]


@pytest.mark.parametrize(("source", "caller"), few(PAIRS))
def test_a_stream_that_fails_part_way_makes_the_sdk_raise(provider, gateway, source, caller):
    begun = steps_of(source)[:2]
    for chunks, end, outcome in [
        ([*begun, error_of(source)], True, "error"),
        (begun, True, "interrupted"),
        (begun, False, "interrupted"),
    ]:
        provider.streams(chunks, headers_of(source), end=end)
        pieces = []
        # This SDK gives an error event to the application, and raises as the connection is then cut.
        with pytest.raises(Exception if caller == INTERACTIONS else STREAM_ERRORS) as caught:
            pieces.extend(listen(caller, gateway.url, source))
        assert ("Said so" if outcome == "error" else "provider") in (joined(pieces)["error"] or str(caught.value))
        record = gateway.record()
        assert (joined(pieces)["text"], record["response"]["text"], record["outcome"]) == ("Hel", "Hel", outcome)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("source", [ANTHROPIC, RESPONSES, GEMINI, CONVERSE, INTERACTIONS])
def test_a_streamed_signature_goes_back_to_its_provider(provider, gateway, source):
    provider.streams(steps_of(source), headers_of(source))
    with applications(gateway.url) as callers:
        heard = callers[CHAT].ask(source, stream=True)
        callers[CHAT].ask(source, heard.turn, stream=True)
    assert b'"c2ln"' in provider.requests[1].body
    assert source == GEMINI or b'"Hm"' in provider.requests[1].body


@pytest.mark.parametrize("end", [True, False])
@pytest.mark.parametrize("rest", [[], [error_of(ANTHROPIC)]])
def test_a_target_fails_over_until_the_caller_has_output(project, provider, rest, end):
    project.configure('[routes.m]\ntargets = ["anthropic/a", "gemini/g"]\ncooldown_s = 0\n')
    opening = anthropic_stream("Hel")

    def answer(request):
        if "messages" in request.path:
            request.stream([*opening[:sent], *rest], end=end)
        else:
            request.stream(steps_of(GEMINI))

    provider.answer = answer
    with project.gateway() as gateway:
        sent = 2
        assert joined(listen(CHAT, gateway.url, "m")) == WHOLE
        assert len(gateway.record()["execution"]["attempts"]) == 2
        sent = 3
        with pytest.raises(STREAM_ERRORS):
            list(listen(CHAT, gateway.url, "m"))
    assert len(provider.requests) == 3


def test_an_error_before_any_output_has_a_status(provider, gateway):
    provider.streams([chat_chunk({"role": "assistant"}), error_of(CHAT)])
    assert gateway.call(question(model=CHAT, stream=True, max_tokens=9), "/v1/messages").status >= 500


@pytest.mark.parametrize("is_cut", [False, True])
def test_an_answer_is_whole_whatever_follows_its_terminal_event(provider, gateway, is_cut):
    def answer(request):
        request.stream(steps_of(ANTHROPIC), end=False)
        if not is_cut:
            request.caller_left()

    provider.answer = answer
    assert joined(listen(CHAT, gateway.url, ANTHROPIC)) == WHOLE
    assert gateway.record()["outcome"] == "ok"


def test_a_caller_that_leaves_ends_the_providers_call(project, provider, gateway):
    left = []

    def answer(request):
        request.stream(steps_of(ANTHROPIC)[:2], end=False)
        left.append(request.caller_left())

    provider.answer = answer
    pieces = listen(CHAT, gateway.url, ANTHROPIC)
    assert [next(pieces), next(pieces)] == [("thought", "Hm"), ("text", "Hel")]
    pieces.close()
    eventually(lambda: left == [True] and project.ls())
    reply = promoted(project).reply
    assert (gateway.record()["outcome"], reply.ending) == ("cancelled", "abandoned")
    assert b"Hel" in reply.body


@pytest.mark.parametrize("rest", [steps_of(ANTHROPIC)[2:], [error_of(ANTHROPIC)], []], ids=["whole", "error", "short"])
def test_a_fixture_holds_the_bytes_of_both_sides(project, provider, gateway, rest):
    stream = b"".join([*steps_of(ANTHROPIC)[:2], *rest])
    coded = gzip.compress(stream)
    provider.streams([coded[at : at + 40] for at in range(0, len(coded), 40)], {"content-encoding": "gzip"})
    reply = gateway.call({"model": ANTHROPIC, "input": "Hi", "stream": True}, "/v1/responses")
    fixture = promoted(project)
    assert (fixture.reply.status, fixture.reply.body, fixture.exchange().response) == (200, reply.body, stream)


def test_a_provider_that_does_not_stream_is_noted(provider, gateway):
    provider.replies(gemini_reply("Hello"))
    assert joined(listen(CHAT, gateway.url, GEMINI))["text"] == "Hello"
    assert "did not stream" in gateway.record()["notes"][0]


def test_arguments_that_go_wrong_after_they_began_fail_a_caller_that_needs_an_object(provider, gateway):
    provider.streams([call_chunk('{"at":', name="look"), call_chunk(" oops"), chat_chunk(finish="tool_calls"), DONE])
    assert joined(listen(RESPONSES, gateway.url, CHAT))["arguments"] == '{"at": oops'
    provider.streams([call_chunk('{"at":', name="look"), call_chunk(' "i'), chat_chunk(finish="tool_calls"), DONE])
    with pytest.raises(STREAM_ERRORS, match="malformed"):
        list(listen(ANTHROPIC, gateway.url, CHAT))
    record = gateway.record()
    assert (record["outcome"], record["error_code"]) == ("error", "untranslatable_reply")


def test_a_gemini_chat_runs_a_streamed_tool_call(provider, gateway):
    looked = []

    def look(at: str):
        looked.append(at)
        return "Seen"

    provider.answer = lambda request: request.stream(chat_stream("Done") if looked else steps_of(CHAT))
    with genai.Client(api_key="k", http_options={"base_url": gateway.url}) as client:
        chunks = list(client.chats.create(model=CHAT, config={"tools": [look]}).send_message_stream("Hi"))
    assert looked == ["it"]
    assert "".join(part.text or "" for chunk in chunks for part in chunk.parts).endswith("Done")
    *_, asked, result = provider.requests[-1].json["messages"]
    assert (asked["tool_calls"][0]["id"], json.loads(result["content"])) == (result["tool_call_id"], {"result": "Seen"})


def translate(source, target, chunks, *, stream=True):
    """Return the answer that the caller's bytes read as, those bytes, and what was lost."""
    api = APIS[target]
    body = {"thinking": {"type": "adaptive"}, "reasoning": {"effort": "low"}}
    body["generation_config"] = {"thinking_summaries": "auto"}
    body["generationConfig"] = {"thinkingConfig": {"includeThoughts": True}}
    path, body = api.with_stream(api.path_at(), body) if stream else (api.path_at(), body)
    translator = ReplyTranslator(APIS[source], api, path, body | {"stream_options": {"include_usage": True}}, 200, 0)
    written = b"".join(map(translator.feed, chunks))
    rest = translator.finish(b"".join(chunks))
    written += b"".join(rest.chunks)
    return api.read_response(written, rest.status), written, rest.dropped


def summary(answer):
    calls = [(part.name, part.arguments) for part in answer.parts if isinstance(part, ToolCall)]
    thinking = "".join(part.text for part in answer.parts if isinstance(part, Reasoning))
    return answer.error is None and (answer.text, calls, thinking.split(), answer.stop, answer.usage)


@pytest.mark.parametrize(
    "chunks",
    [
        [call_chunk('{"a":', 0, "f"), call_chunk('{"b":', 1, "g"), call_chunk("1}", 0), call_chunk("2}", 1)],
        [call_chunk("", 0, "f"), call_chunk('{"b":2}', 1, "g"), chat_chunk({"content": "After"})],
        [call_chunk('{"a":', 0, "f"), chat_chunk({"content": "Between"}), call_chunk("1}")],
        [call_chunk("", 0, "lo"), call_chunk('{"a":1}', 0, "ok")],
        [call_chunk('{"a":', 0, "f"), call_chunk('{"a":1}'), call_chunk("}")],
        [call_chunk("{}", 0, "f"), call_chunk('{"a":'), call_chunk("1}")],
        [call_chunk("[1]", 0, "f")],
        [chat_chunk({"content": letter}) for letter in " <think>\nA < b\n</think>\n\nSo <b>"],
        [chat_chunk({"content": letter}) for letter in "<thin"],
        [b'data: {"choices":[{"delta":{"content":"%b"}}]}\r\n\r\n' % half for half in (rb"\ud83d", rb"\ude00")],
    ],
)
def test_odd_streams_add_up_to_what_a_whole_reply_gives(chunks):
    chunks = [*chunks, *chat_stream()]
    for target in CALLERS[1:]:
        answer, _, dropped = translate(CHAT, target, chunks)
        whole, _, dropped_whole = translate(CHAT, target, chunks, stream=False)
        assert (summary(answer), dropped) == (summary(whole), dropped_whole), target


@pytest.mark.parametrize(
    ("source", "write"), [(CHAT, chat_stream), (RESPONSES, responses_stream), (ANTHROPIC, anthropic_stream)]
)
def test_thinking_in_tags_is_passed_on_as_reasoning_and_never_twice(source, write):
    assert translate(source, GEMINI, write("<th", "ink>H", "m</thi", "nk>\n", "So"))[0].parts == (
        Reasoning("Hm"),
        Text("So"),
    )
    # With no opening tag, the thinking has gone out as text before anything shows what it is.
    assert translate(source, GEMINI, write("Hm", "</think>", "So"))[0].parts == (Text("Hm</think>So"),)


@pytest.mark.parametrize("source", SOURCES)
def test_the_callers_bytes_do_not_depend_on_how_the_providers_were_cut(source):
    stream = b"".join(steps_of(source))
    for target in CALLERS:
        assert translate(source, target, [bytes([byte]) for byte in stream]) == translate(source, target, [stream])


@pytest.mark.parametrize("source", [CHAT, RESPONSES, ANTHROPIC, GEMINI])
def test_a_disordered_stream_ends_in_an_error_or_with_the_calls_of_its_record(source):
    chance, events = random.Random(0), [each + b"\n\n" for each in b"".join(steps_of(source)).split(b"\n\n")]
    for _ in range(60):
        changed = list(events)
        for _ in range(chance.randrange(1, 4)):
            at, other = chance.randrange(len(changed)), chance.choice(events)
            value = chance.choice([b"null", b"7", b"[]", b"{}", b'""', b'"\\ud83d"'])
            retyped = re.sub(
                rb'(?<=": )("\w*"|\d+)', lambda found, new=value: chance.choice([new, found[0], found[0]]), other
            )
            changed[at : at + chance.randrange(2)] = chance.choice([[], [other], [retyped]])
        answer = translate(source, chance.choice(CALLERS), changed)[0]
        recorded = summary(APIS[source].read_response(b"".join(changed), 200))
        if not answer.error:
            assert (answer.whole, bool(recorded)) == (True, True), changed
            if all(name and isinstance(arguments, dict) for name, arguments in recorded[1]):
                assert summary(answer)[1] == recorded[1], changed


@pytest.mark.slow
def test_real_streams_add_up_to_what_a_whole_reply_gives():
    chance, found = random.Random(0), []
    for case in real_traffic():
        source, stream = case["api"], case["response_body"].encode()
        if not APIS[source].read_response(stream, case["status"]).streamed:
            continue
        size = chance.randrange(20, 2000)
        for target in chance.sample(CALLERS, 3):
            answer, _, dropped = translate(
                source, target, [stream[at : at + size] for at in range(0, len(stream), size)]
            )
            whole, _, dropped_whole = translate(source, target, [stream], stream=False)
            if summary(answer) != summary(whole) or any("signature" in loss or "change" in loss for loss in dropped):
                found.append((case["id"], target, set(dropped) - set(dropped_whole)))
    assert found == []

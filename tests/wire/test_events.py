"""However a reply is framed, cut or damaged, it is read as far as it goes."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playhead.exchange import Exchange
from playhead.wire import APIS
from playhead.wire.json_values import MAX_DEPTH, dump, parse_object, too_deep
from playhead.wire.parse import read_exchange

from support import replies

STREAMS = {
    "openai-chat": replies.chat_stream,
    "openai-responses": replies.responses_stream,
    "anthropic-messages": replies.anthropic_stream,
    "gemini": replies.gemini_stream,
}
FRAMINGS = {
    "CRLF": lambda body: body.replace(b"\n", b"\r\n"),
    "CR": lambda body: body.replace(b"\n", b"\r"),
    "comments": lambda body: b": ping\n\n" + body.replace(b"data: ", b": ping\ndata: "),
    "no space": lambda body: body.replace(b"data: ", b"data:"),
    "data on several lines": lambda body: body.replace(b', "', b',\ndata: "'),
    "BOM": lambda body: b"\xef\xbb\xbf" + body,
    "no last blank line": bytes.rstrip,
}
FIELDS = (
    "type role content text parts index delta message choices candidates output input usage error id name model tools"
    " function tool_calls arguments source item response functionCall usageMetadata messages contents system"
)
KINDS = "message assistant tool tool_result image file reasoning message_start response.completed \ud800"
garbage = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(KINDS.split()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=4),
    max_leaves=12,
)
WRONG_VALUES = [None, True, -1, 2**70, float("nan"), "\ud800", [], [[None]], {}, {"type": {}}]


def read(api, response, request=b"{}"):
    where = {"provider": "p", "base_url": "http://127.0.0.1", "path": "/"}
    reading = read_exchange(
        Exchange(id="a", started_us=0, api=api, request=request, status=200, response=response, **where)
    )
    assert msgspec.json.encode(reading)
    return reading.record


def spoiled(value):
    """Copies of a JSON value, with each place in it given each wrong value in turn."""
    yield from WRONG_VALUES
    if isinstance(value, dict):
        for key, field in value.items():
            yield from (value | {key: wrong} for wrong in spoiled(field))
    elif isinstance(value, list):
        for index, element in enumerate(value):
            yield from ([*value[:index], wrong, *value[index + 1 :]] for wrong in spoiled(element))


@pytest.mark.parametrize("api", STREAMS)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_framing_does_not_change_what_a_stream_says(api, framing):
    record = read(api, FRAMINGS[framing](b"".join(STREAMS[api]("a\u2028", "\x85한"))))
    assert (record.outcome, record.response.text, record.usage.output_tokens) == ("ok", "a\u2028\x85한", 10)


@pytest.mark.parametrize("api", STREAMS)
def test_a_torn_event_after_the_last_matters_only_to_gemini_whose_sdk_parses_it(api):
    record = read(api, b"".join(STREAMS[api]("a")) + b'data: {"cho')
    assert (record.outcome, record.response.text) == ("interrupted" if api == "gemini" else "ok", "a")


@pytest.mark.parametrize("api", STREAMS)
@given(words=st.lists(st.text(), min_size=1, max_size=4), data=st.data())
def test_a_stream_cut_anywhere_gives_the_start_of_its_text(api, words, data):
    body = b"".join(STREAMS[api](*words))
    assert read(api, body).response.text == "".join(words)
    cut = read(api, body[: data.draw(st.integers(len("event:"), len(body)))])
    assert "".join(words).startswith(cut.response.text)
    assert cut.outcome == ("ok" if cut.response.finish_reason else "interrupted")


def test_a_gemini_array_is_a_stream_and_may_be_cut_short():
    body = json.dumps([replies.gemini_reply("Hel", finish=None), replies.gemini_reply("lo")], indent=1).encode()
    whole, cut = read("gemini", body), read("gemini", body[:-30])
    assert (whole.outcome, whole.response.text, whole.execution.stream) == ("ok", "Hello", True)
    assert (cut.outcome, cut.response.text) == ("interrupted", "Hel")


@pytest.mark.parametrize("api", STREAMS)
def test_text_that_looks_like_a_terminal_event_is_not_one(api):
    lookalike = b"".join(event for stream in STREAMS.values() for event in stream("a")).decode()
    events = STREAMS[api](lookalike, "end")
    assert APIS[api].terminal.search(b"".join(events[:-1])) is None
    assert APIS[api].terminal.search(events[-1])


@pytest.mark.parametrize("api", STREAMS)
def test_a_wrong_type_anywhere_in_a_stream_still_gives_a_record(api):
    events = [json.loads(event.partition(b"data: ")[2]) for event in STREAMS[api]("a") if event != replies.DONE]
    for wrong in filter(lambda value: isinstance(value, list), spoiled(events)):
        assert read(api, b"".join(replies.event(json.dumps(event)) for event in wrong)).status == 200


@given(api=st.sampled_from(list(APIS)), request=garbage, events=st.lists(garbage, max_size=3), noise=st.binary())
def test_any_garbage_gives_a_record(api, request, events, noise):
    stream = b"".join(replies.event(json.dumps(event)) for event in events)
    for response in (noise, stream + noise, dump(events), *map(dump, events)):
        assert read(api, response, dump(request)).status == 200


@pytest.mark.parametrize("levels", [MAX_DEPTH // 2 - 3, 100_000])
def test_deep_nesting_gives_a_record(levels):
    content = b'[{"type": "tool_result", "content": ' * levels + b'"\\ud800"' + b"}]" * levels
    record = read("anthropic-messages", b'{"content": %b}' % content, b'{"messages": [{"content": %b}]}' % content)
    assert (record.outcome, len(record.notes)) == ("ok", 2 if levels > MAX_DEPTH else 0)


@given(depth=st.integers(MAX_DEPTH - 2, MAX_DEPTH + 2), text=st.text('[]{}"\\'))
def test_depth_is_measured_exactly_whatever_strings_hold(depth, text):
    value = text
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    assert too_deep(dump(value)) == (depth > MAX_DEPTH)


def test_all_that_python_parses_survives_a_round_trip():
    value = parse_object(b'\xef\xbb\xbf {"a": ["\\\\\\ud800", "\xc3\xa9", 1180591620717411303425, Infinity]}')
    assert value == parse_object(dump(value)) == {"a": ["\\\ud800", "é", 2**70 + 1, float("inf")]}

"""Real providers' traffic reads as their own SDKs read it."""

import json

import msgspec
import pytest

from playhead.conversation import Other
from playhead.exchange import Exchange
from playhead.wire import APIS, api_for
from playhead.wire.parse import read_exchange

from support.shared import real_traffic

TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


def read(case, response=None):
    exchange = Exchange(
        id=case["id"],
        started_us=0,
        api=api_for(case["path"]).name,
        provider="real",
        base_url=f"https://{case['host']}",
        path=case["path"],
        request=case["request_body"].encode(),
        status=case["status"],
        response=case["response_body"].encode() if response is None else response,
    )
    return read_exchange(exchange)


def differences(case):
    record, expect = read(case).record, case["expect"]
    found = {
        "api": record.api,
        "outcome": record.outcome,
        "notes": record.notes,
        "model": record.execution.served_model,
        "text": record.response.text,
        "tool_calls": msgspec.json.decode(msgspec.json.encode(record.response.tool_calls)),
        "finish_reason": record.response.finish_reason,
        **{name: 0 if record.usage.estimated else getattr(record.usage, name) or 0 for name in TOKENS},
    }
    wanted = {"api": case["api"], "outcome": "error" if expect.get("error") else "ok", "notes": ()}
    if not expect.get("error"):
        wanted |= {name: value for name, value in expect.items() if name in found and value is not None}
        wanted |= {name: expect.get(name) or 0 for name in TOKENS}
    return [(case["id"], name, found[name], value) for name, value in wanted.items() if found[name] != value]


def test_every_real_exchange_reads_as_its_sdk_reads_it():
    assert [difference for case in real_traffic() for difference in differences(case)] == []


def test_every_real_request_has_a_model_and_no_part_that_is_unaccounted_for():
    for case in real_traffic():
        conversation = read(case).conversation
        parts = [part for message in conversation.messages for part in message.parts]
        assert conversation.model, case["id"]
        assert not [part for part in parts if isinstance(part, Other) and part.kind == "unknown"], case["id"]
        assert all(tool.name for tool in conversation.tools), case["id"]


@pytest.mark.slow
def test_a_real_reply_cut_in_half_is_interrupted_and_keeps_the_start_of_its_text():
    for case in real_traffic():
        half = case["response_body"].encode()[: len(case["response_body"]) // 2]
        if case["expect"].get("error") or read(case, half).record.response.finish_reason:
            continue
        record = read(case, half).record
        assert (record.outcome, record.usage.estimated) == ("interrupted", True), case["id"]
        assert case["expect"]["text"].startswith(record.response.text), case["id"]


@pytest.mark.slow
def test_the_terminal_marker_is_found_only_once_a_real_stream_has_said_everything():
    streams = [case for case in real_traffic() if read(case).answer.streamed and "no-done" not in case["tags"]]
    assert len(streams) > 100
    for case in streams:
        api, body = APIS[case["api"]], case["response_body"].encode()
        found = api.terminal.search(body)
        assert found, case["id"]
        assert len(found[0]) <= 64
        if api.ends_at_terminal:
            assert api.read_response(body[: found.start()], 200).text == read(case).answer.text, case["id"]


@pytest.mark.slow
def test_the_prompt_hash_of_a_real_request_does_not_depend_on_how_its_json_is_spelled():
    for case in real_traffic():
        respelled = json.dumps(json.loads(case["request_body"]), sort_keys=True, indent=1)
        assert read(case | {"request_body": respelled}, b"").record.prompt == read(case, b"").record.prompt, case["id"]

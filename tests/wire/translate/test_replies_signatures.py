"""A provider's opaque state comes back to it through a caller of any other API, and reaches no other provider."""

import base64
import re
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playhead.conversation import Message, Reasoning, ToolCall
from playhead.wire.translate.signatures import MARK, ToolCallState, pack_id, unpack_messages, without_packed

from support.callers import ANTHROPIC, CHAT, CHAT_APIS, GEMINI, RESPONSES, applications, route_to_each_api
from support.replies import anthropic_reply, chat_reply, responses_reply

SIGNATURE = base64.b64encode(bytes(range(256))).decode()
THOUGHTS = [
    {"type": "thinking", "thinking": "Où? \n", "signature": SIGNATURE},
    {"type": "redacted_thinking", "data": SIGNATURE[::-1]},
]
BLOCKS = [
    *THOUGHTS,
    {"type": "text", "text": "Looking"},
    *({"type": "tool_use", "id": f"toolu_{n}", "name": "look", "input": {"n": n}} for n in range(2)),
]
SUMMARY = [{"type": "summary_text", "text": "Hm"}]
ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": SUMMARY, "encrypted_content": SIGNATURE},
    {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "look", "arguments": "{}"},
]
PARTS = [{"functionCall": {"name": "look", "args": {}}, "thoughtSignature": SIGNATURE}]
GOOGLE = {"google": {"thought_signature": SIGNATURE}}


def signed_chat_reply():
    reply = chat_reply(None, tools=[("look", {})])
    reply["choices"][0]["message"]["tool_calls"][0]["extra_content"] = GOOGLE
    return reply


SIGNED = {
    CHAT: signed_chat_reply(),
    RESPONSES: responses_reply("") | {"output": ITEMS},
    ANTHROPIC: anthropic_reply("", stop="tool_use") | {"content": BLOCKS},
    GEMINI: {"candidates": [{"content": {"role": "model", "parts": PARTS}, "finishReason": "STOP"}]},
}


def assert_returned(issuer, body):
    if issuer == ANTHROPIC:
        _, turn, results = body["messages"]
        assert turn["content"] == BLOCKS
        assert [result["tool_use_id"] for result in results["content"]] == ["toolu_0", "toolu_1"]
    elif issuer == RESPONSES:
        _, reasoning, call, result = body["input"]
        assert (reasoning["encrypted_content"], call["call_id"], result["call_id"]) == (SIGNATURE, "call_1", "call_1")
    elif issuer == GEMINI:
        assert [part["thoughtSignature"] for part in body["contents"][1]["parts"]] == [SIGNATURE]
    else:
        _, turn, result = body["messages"]
        assert (turn["tool_calls"][0]["extra_content"], result["tool_call_id"]) == (GOOGLE, "call_0")


@pytest.mark.slow_after_first
@pytest.mark.parametrize("issuer", CHAT_APIS)
def test_a_signature_returns_to_its_issuer_alone_even_after_a_restart(project, provider, issuer):
    route_to_each_api(project)
    provider.replies(SIGNED[issuer])
    others = [api for api in CHAT_APIS if api != issuer]
    with project.gateway() as gateway, applications(gateway.url) as callers:
        turns = [(api, callers[api].ask(issuer, stream=stream).turn) for api in others for stream in (False, True)]
    with project.gateway() as gateway, applications(gateway.url) as callers:
        for api, turn in turns:
            provider.replies(SIGNED[issuer])
            callers[api].ask(issuer, turn)
            assert_returned(issuer, provider.requests[-1].json)
            for other in others:
                provider.replies({"error": {"message": "Seen"}}, 400)
                with pytest.raises(Exception, match="Seen"):
                    callers[api].ask(other, turn)
                sent = provider.requests[-1].body.decode()
                assert "look" in sent and MARK not in sent and SIGNATURE[8:40] not in sent, (api, other)


def test_signed_thinking_without_text_returns_as_thinking(project, provider):
    route_to_each_api(project)
    blocks = [{"type": "thinking", "thinking": "", "signature": SIGNATURE}, BLOCKS[-1]]
    provider.replies(SIGNED[ANTHROPIC] | {"content": blocks})
    with project.gateway() as gateway, applications(gateway.url) as callers:
        callers[CHAT].ask(ANTHROPIC, callers[CHAT].ask(ANTHROPIC).turn)
    assert provider.requests[-1].json["messages"][1]["content"] == blocks


def call_after_unpacking(call_id, target=GEMINI):
    [message] = unpack_messages((Message("assistant", (ToolCall(name="look", arguments={}, id=call_id),)),), target)
    return message.parts


@given(st.text(), st.text(min_size=1), st.sampled_from([1, 5000]))
def test_any_state_survives_in_an_id_that_every_api_allows(text, signature, repeats):
    thought = Reasoning(text * repeats, signature)
    call_id = pack_id("call_1", ToolCallState(GEMINI, signature, (thought,)))
    assert re.fullmatch(r"[A-Za-z0-9_-]+", call_id)
    assert call_after_unpacking(call_id) == (
        thought,
        ToolCall(name="look", arguments={}, id="call_1", signature=signature),
    )


def encoded(data):
    return base64.urlsafe_b64encode(zlib.compress(data)).decode()


@given(st.text() | st.binary().map(encoded) | st.just(encoded(b'["gemini","' + b"s" * 10**6 + b'",[]]')))
def test_state_that_is_damaged_or_expands_too_far_counts_as_absent(garbage):
    assert call_after_unpacking(f"call_1_{MARK}{garbage}") == (ToolCall(name="look", arguments={}, id="call_1"),)


@pytest.mark.parametrize("body", [f'{{"messages": [{{"content": "call_1_{MARK}abc"}}]}}', f"not JSON {MARK}"])
def test_a_request_that_only_quotes_the_mark_keeps_its_bytes(body):
    assert without_packed(body.encode()) == body.encode()

"""A fork writes each API's history as its SDK would, and keeps what the provider wants back."""

import json

import pytest

import playhead

from support.replies import anthropic_reply, responses_reply

QUESTION, RESULT = "How many desks are left?", "There are 4 desks in stock."


def anthropic_call(n):
    thinking = {"type": "thinking", "thinking": "I will look.", "signature": f"signed-{n}"}
    return [thinking, {"type": "tool_use", "id": f"toolu_{n:020d}", "name": "stock", "input": {"item": "desk"}}]


def anthropic_history(n):
    result = {"type": "tool_result", "tool_use_id": f"toolu_{n:020d}", "content": RESULT}
    return [{"role": "assistant", "content": anthropic_call(n)}, {"role": "user", "content": [result]}]


def gemini_call(n):
    call = {"functionCall": {"name": "stock", "args": {"item": "desk"}}, "thoughtSignature": f"signed-{n}"}
    return {"role": "model", "parts": [call]}


def gemini_history(n):
    return [gemini_call(n), {"role": "user", "parts": [{"functionResponse": {"name": "stock", "response": {"n": 4}}}]}]


def gemini_reply(content):
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}


def responses_history(n):
    call = {"type": "function_call", "call_id": f"call_{n:020d}", "name": "stock", "arguments": '{"item": "desk"}'}
    return [call, {"type": "function_call_output", "call_id": call["call_id"], "output": RESULT}]


APIS = {
    "/v1/messages": (
        {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": QUESTION}]},
        anthropic_history,
        lambda n: anthropic_reply("", stop="tool_use") | {"content": anthropic_call(n)},
        anthropic_reply("Four."),
    ),
    "/v1beta/models/m:generateContent": (
        {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}]},
        gemini_history,
        lambda n: gemini_reply(gemini_call(n)),
        gemini_reply({"role": "model", "parts": [{"text": "Four."}]}),
    ),
    "/v1/responses": (
        {"model": "m", "input": [{"role": "user", "content": QUESTION}]},
        responses_history,
        lambda n: responses_reply("") | {"output": responses_history(n)[:1]},
        responses_reply("Four."),
    ),
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("path", APIS)
def test_a_longer_fork_sends_its_own_calls_with_their_signatures(path, project, provider):
    first, history, call, answer = APIS[path]
    key = list(first)[-1]
    replies = iter([call(1), answer, call(2), call(3), answer])
    provider.answer = lambda request: request.reply(next(replies))
    with project.gateway() as gateway:
        gateway.call(first, path)
        gateway.call(first | {key: first[key] + history(1)}, path)

    [fork] = playhead.fork("thread:last", check="contains:Four").forks

    assert fork.passed
    assert json.loads(provider.requests[-1].body) == first | {key: first[key] + history(2) + history(3)}

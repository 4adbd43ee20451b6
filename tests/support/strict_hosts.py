"""A strict model of each host, written from its error messages. Each check yields what the host would refuse."""

import json
import re
from itertools import pairwise

from support.replies import anthropic_reply, chat_reply, gemini_reply, responses_reply

COMBINING = {"anyOf", "oneOf", "allOf"}
PENALTIES = {"frequency_penalty", "presence_penalty"}
BASIC = {"model", "messages", "stream", "temperature", "top_p", "max_tokens", "stop", "n", "tools", "tool_choice"}
BASIC |= {"response_format", "parallel_tool_calls", "reasoning_effort", "metadata", "service_tier", *PENALTIES}
CONVERSE_REPLY = {
    "output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}},
    "stopReason": "end_turn",
    "usage": {"inputTokens": 1, "outputTokens": 1},
}


def given(body):
    return {name for name, value in body.items() if value is not None}


def roles(body):
    return [message["role"] for message in body["messages"]]


def calls(body):
    return [call for message in body["messages"] for call in message.get("tool_calls") or ()]


def fields(body):
    return {name for message in body["messages"] for name in message}


def effort_is(body, *levels):
    return body.get("reasoning_effort") in (None, *levels)


def has_schema(body):
    return (body.get("response_format") or {}).get("type") == "json_schema"


def is_forced(choice):
    return choice == "required" or (isinstance(choice, dict) and choice.get("type") in ("any", "tool", "function"))


def has_bare_array(value):
    if isinstance(value, dict):
        return (value.get("type") == "array" and "items" not in value) or has_bare_array(list(value.values()))
    return isinstance(value, list) and any(map(has_bare_array, value))


def chat(body):
    answered = {message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"}
    yield "a result with no call", answered - {call["id"] for call in calls(body)}


def openai(model, body):
    schemas = [tool.get("function", tool).get("parameters") or {} for tool in body.get("tools") or ()]
    yield "top-level alternatives", any(schema.keys() & COMBINING for schema in schemas)
    yield "array schema missing items", has_bare_array(schemas)
    if model.startswith("gpt-4"):
        yield "reasoning", given(body) & {"reasoning_effort", "reasoning"}
        yield "encrypted content", "reasoning.encrypted_content" in (body.get("include") or ())
    else:
        yield "unsupported parameter", given(body) & {"max_tokens", "temperature", "top_p", "stop", *PENALTIES}
        yield "effort", not effort_is(body, "minimal", "low", "medium", "high")
    if "messages" in body:
        yield "unknown parameter", given(body) & {"top_k", "thinking", "reasoning", "provider"}
        yield "id too long", any(len(call["id"]) > 40 for call in calls(body))


def anthropic(model, body):
    thinking = (body.get("thinking") or {}).get("type")
    yield "email address", "@" in ((body.get("metadata") or {}).get("user_id") or "")
    yield "top-level alternatives", any(t.get("input_schema", {}).keys() & COMBINING for t in body.get("tools") or ())
    if "haiku-4-5" in model:
        yield "both", {"temperature", "top_p"} <= given(body)
        yield "adaptive thinking", thinking == "adaptive" or "effort" in (body.get("output_config") or {})
        yield "system role", "system" in roles(body)
    else:
        last = body["messages"][-1]
        kinds = {"text"} if isinstance(last["content"], str) else {block["type"] for block in last["content"]}
        yield "sampling", given(body) & {"temperature", "top_p", "top_k"}
        yield "thinking", thinking in ("enabled", "disabled")
        yield "prefill", last["role"] == "assistant" and kinds == {"text"}
        yield "forced tool", is_forced(body.get("tool_choice"))


def gemini(model, body):
    config = body.get("generationConfig") or {}
    yield "penalty", config.get("frequencyPenalty") or config.get("presencePenalty")
    if "2.5" in model:
        thinking = config.get("thinkingConfig") or {}
        yield "thinking", "thinkingLevel" in thinking or 0 <= thinking.get("thinkingBudget", 128) < 128
        yield "JSON with tools", body.get("tools") and config.get("responseMimeType") == "application/json"
    else:
        for content in body["contents"]:
            first = next((part for part in content["parts"] if "functionCall" in part), None)
            yield "missing signature", first and not (first.get("thoughtSignature") or first.get("thought_signature"))


def bedrock(model, body):
    config, extra = body.get("inferenceConfig", {}), body.get("additionalModelRequestFields", {})
    if "claude" in model:
        yield "sampling", config.keys() & {"temperature", "topP"} or "top_k" in extra
        yield "thinking", extra.get("thinking", {}).get("type") == "enabled"
    elif "qwen" in model:
        yield "stopSequences", "stopSequences" in config
    else:
        yield "toolChoice", "toolChoice" in body.get("toolConfig", {})
        yield "outputConfig", "outputConfig" in body


def mistral(model, body):
    own = {"random_seed", "prompt_cache_key", "top_k", "logprobs", "top_logprobs", "repetition_penalty", "prediction"}
    yield "extra inputs", body.keys() - BASIC - own
    yield "extra message inputs", fields(body) - {"role", "content", "tool_calls", "tool_call_id", "name", "prefix"}
    yield "id", any(not re.fullmatch("[A-Za-z0-9]{9}", call["id"]) for call in calls(body))
    yield "role", "developer" in roles(body) or ("tool", "user") in pairwise(roles(body))
    yield "effort", not effort_is(body, "none", "high")
    yield "greedy sampling", body.get("temperature") == 0 and body.get("top_p") not in (None, 1)


def deepseek(model, body):
    yield "developer", "developer" in roles(body)
    yield "json_schema", has_schema(body)
    yield "max_completion_tokens", "max_completion_tokens" in given(body)
    if (body.get("thinking") or {}).get("type") != "disabled":
        yield "tool_choice", is_forced(body.get("tool_choice"))
        yield "reasoning_content", any(m.get("tool_calls") and "reasoning_content" not in m for m in body["messages"])


def dashscope(model, body):
    yield "enable_thinking", not body.get("stream") and body.get("enable_thinking") is not False
    yield "developer", "developer" in roles(body)


def groq(model, body):
    own = {"max_completion_tokens", "seed", "user", "store", "stream_options", "reasoning_format", "search_settings"}
    yield "unsupported property", body.keys() - BASIC - own - {"functions", "function_call"}
    yield "unsupported message property", fields(body) & {"reasoning_content", "reasoning_details", "refusal"}
    yield "unsupported by the model", has_schema(body) or not effort_is(body)


def xai(model, body):
    yield "argument not supported", given(body) & {"stop", "reasoning_effort", "logit_bias", *PENALTIES}


def openrouter(model, body):
    yield "id", any(not re.fullmatch(r"[\w-]+", call["id"]) for call in calls(body))
    yield "both", {"temperature", "top_p"} <= given(body)


def ollama(model, body):
    yield "does not support thinking", not effort_is(body, "none")


def vllm(model, body):
    yield "system message must be at the beginning", "system" in roles(body)[1:] or "developer" in roles(body)
    if "gemma" in model:
        yield "roles must alternate", ("user", "user") in pairwise(roles(body))


HOSTS = {
    check.__name__: check
    for check in (openai, anthropic, gemini, bedrock, mistral, deepseek, dashscope, groq, xai, openrouter, ollama, vllm)
}


def list_faults(request):
    """What the host that the path begins with refuses in a request."""
    body = request.json
    checks = [*HOSTS[request.path.split("/")[1]](body.get("model") or request.path, body)]
    if request.path.endswith("/chat/completions"):
        checks += chat(body)
    return [f"{name}: {found}" for name, found in checks if found]


def answer_strictly(request):
    if faults := list_faults(request):
        return request.reply({"error": {"message": json.dumps(faults), "type": "invalid_request_error"}}, 400)
    replies = {"/messages": anthropic_reply, "/responses": responses_reply, "enerateContent": gemini_reply}
    write = next((write for end, write in replies.items() if end in request.path), chat_reply)
    return request.reply(CONVERSE_REPLY if "/converse" in request.path else write("Hello"))

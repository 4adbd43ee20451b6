"""Read a span's input, output, parameters and token counts."""

import re
from math import isfinite
from typing import Any

from playhead.conversation import Message, Tool
from playhead.formats.spans.messages import is_message, make_text, read_messages, read_parts
from playhead.formats.spans.span import SpanFields, decode_json, flatten, get_count, get_first, get_word
from playhead.record import Api, Usage
from playhead.wire import APIS
from playhead.wire.apis.base import common_name, read_function_tool
from playhead.wire.apis.openai_common import read_tool
from playhead.wire.json_values import (
    Object,
    as_list,
    as_name,
    as_object,
    camel_fields,
    dump,
    is_cut_short,
    objects,
    parse,
)

_SPELLINGS = {
    "choice.count": "n",
    "maxTokens": "max_tokens",
    "frequencyPenalty": "frequency_penalty",
    "presencePenalty": "presence_penalty",
    "max_completion_tokens": "max_completion_tokens",
}
_WHOLE = ("max_tokens", "max_completion_tokens", "top_k", "seed", "n", "dimensions")
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("temperature", "top_p", "frequency_penalty", "presence_penalty", *_WHOLE), (int, float)),
    "parallel_tool_calls": (bool,),
    "reasoning_effort": (str,),
    "tool_choice": (str, dict),
    "response_format": (dict,),
    "logit_bias": (dict,),
}
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")

HIDDEN = (None, "__REDACTED__", "<truncated due to size exceeding limit>")
"""What stands in place of content that a tracer left out."""
_JSON_START = re.compile(r'\s*\[?\s*\{\s*"')
_MESSAGE_KEY = re.compile(r'"(role|parts|messages|choices|candidates)"\s*:')
_BLOCKS = ("text", "tool_use", "thinking")

_INPUT = ("input_tokens", "prompt_tokens", "prompt", "input", "promptTokens", "inputTokens", "tokens")
_OUTPUT = ("output_tokens", "completion_tokens", "completion", "output", "completionTokens", "outputTokens")
_TOTAL = ("total", "total_tokens", "totalTokens")
_CACHE_READ = (
    "cache_read.input_tokens",
    "cache_read_input_tokens",
    "cache_read_tokens",
    "input_tokens.cached",
    "details.cache_read_tokens",
    "details.cache_read_input_tokens",
    "details.cached_content_tokens",
    "prompt_details.cache_read",
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "input_cached_tokens",
    "input_cache_read",
    "cachedInputTokens",
)
_CACHE_WRITE = (
    "cache_creation.input_tokens",
    "cache_write.input_tokens",
    "cache_creation_input_tokens",
    "details.cache_write_tokens",
    "details.cache_creation_input_tokens",
    "prompt_details.cache_write",
    "input_cache_creation",
)
_HOUR_WRITES = (
    "cache_creation.ephemeral_1h_input_tokens",
    "ephemeral_1h_input_tokens",
    "input_cache_creation_1h",
    "input_ephemeral_1h_input_tokens",
)
_REASONING = (
    "reasoning.output_tokens",
    "reasoning_tokens",
    "details.reasoning_tokens",
    "details.thoughts_tokens",
    "completion_details.reasoning",
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_reasoning_tokens",
    "output_reasoning",
    "reasoningTokens",
)


def read_params(noted: Any) -> Object:
    """Read parameters under OpenAI chat's names. Tracers write values as text, and add fields that no request takes."""
    fields = as_object(decode_json(noted))
    params: Object = {}
    for spelling, written in fields.items():
        name = _SPELLINGS.get(spelling) or common_name(spelling)
        if name == "stop" and written:
            stops = decode_json(written)
            params[name] = stops if isinstance(stops, list) else written
        elif name in _TYPES and type(value := decode_json(written)) in _TYPES[name] and _is_finite(value):
            params[name] = int(value) if name in _WHOLE else value
    if effort := as_name(as_object(decode_json(fields.get("reasoning"))).get("effort")):
        params["reasoning_effort"] = effort
    form = as_object(as_object(decode_json(fields.get("text"))).get("format"))
    if form.get("type") == "json_schema":
        schema = {name: value for name, value in form.items() if name != "type"}
        params["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif form.get("type") == "json_object":
        params["response_format"] = form
    if isinstance(choice := params.get("tool_choice"), dict):
        params["tool_choice"] = _read_tool_choice(choice)
    return params


def read_tools(definitions: Any) -> tuple[Tool, ...] | None:
    tools: list[Tool] = []
    for tool in objects([decode_json(item) for item in as_list(decode_json(definitions))]):
        if "functionDeclarations" in camel_fields(tool):
            tools += APIS["gemini"].read_request("", {"tools": [tool]}).tools
        elif tool.get("type", "function") == "function" or "input_schema" in tool:
            function = as_object(tool.get("function")) or tool
            tools.append(read_function_tool(function, decode_json(get_first(function, *_SCHEMAS))))
        else:
            tools.append(read_tool(tool))
    return tuple([tool for tool in tools if tool.name]) or None


def _read_tool_choice(choice: Object) -> Any:
    if name := get_word(choice, "name", "toolName"):
        return {"type": "function", "function": {"name": name}}
    return {"any": "required", "required": "required", "auto": "auto", "none": "none"}.get(
        str(choice.get("type")), choice
    )


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or isfinite(value)


def read_input(written: Any) -> SpanFields:
    value = decode_json(written)
    if value in HIDDEN or value in ("", [], {}):
        return SpanFields()
    if start := _read_truncated(value):
        return read_input(start)._replace(prompt_cut=True)
    body = as_object(value)
    history = get_first(body, "messages", "contents", "input", "prompt") if body and not is_message(body) else value
    if not isinstance(value, dict | list) or history is None:
        return SpanFields(messages=(Message("user", (make_text(_keep_spacing(written, value)),)),))
    items = as_list(history)
    # LangChain gives a batch of one conversation.
    if len(items) == 1 and isinstance(items[0], list):
        items = items[0]
    settings = body | as_object(get_first(body, "config", "generationConfig", "generation_config"))
    system = get_first(settings, "system", "instructions", "system_instruction", "systemInstruction")
    return SpanFields(
        model=get_word(body, "model"),
        system=read_parts(as_object(system).get("parts", system)) or None,
        messages=read_messages([item for item in items if not _is_tool(item)]) or None,
        tools=read_tools(get_first(settings, "tools", "functions") or [it["content"] for it in items if _is_tool(it)]),
        params=read_params(settings),
    )


def read_output(written: Any) -> SpanFields:
    value = decode_json(written)
    if value in HIDDEN or value == []:
        return SpanFields()
    if start := _read_truncated(value):
        return SpanFields(parts=read_output(start).parts, answer_cut=True)
    body = as_object(value)
    if api := _detect_api(body):
        return _read_reply(api, body)
    if generations := as_list(body.get("generations")):
        generation = as_object(as_list(generations[0])[0])
        return read_output(get_first(generation, "message", "text"))
    items = [as_object(item).get("message", item) for item in as_list(value)]
    if all(map(is_message, items)):
        return read_choices(items)
    if isinstance(value, list) and all(as_object(item).get("type") in _BLOCKS for item in value):
        return SpanFields(parts=read_parts(value))
    return SpanFields(parts=read_parts([_keep_spacing(written, value)]))


def read_choices(items: list[Any]) -> SpanFields:
    """The first choice. The Responses API gives its one answer as several items."""
    if not items:
        return SpanFields()
    is_one_answer = any(as_object(item).get("type") not in (None, "ai") for item in items)
    messages = read_messages(items if is_one_answer else items[:1], "assistant")
    return SpanFields(
        parts=tuple([part for message in messages for part in message.parts]),
        finish_reason=get_word(as_object(items[0]), "finish_reason"),
    )


def _keep_spacing(written: Any, value: Any) -> str:
    """Return a value as text. Text that happens to be JSON keeps its own spacing."""
    while isinstance(written, str) and isinstance(inner := parse(written), str):
        written = inner
    return written if isinstance(written, str) else dump(value).decode()


def _read_truncated(value: Any) -> Any:
    """What is left of messages whose JSON was over a limit on length. None for anything else."""
    if not (isinstance(value, str) and _JSON_START.match(value) and _MESSAGE_KEY.search(value)):
        return None
    from pydantic_core import from_json

    try:
        return from_json(value, allow_partial="trailing-strings") if is_cut_short(value.encode()) else None
    except ValueError:
        return None


def _is_tool(item: Any) -> bool:
    """Whether an item is a tool. Langfuse lists the tools of a LangChain model as if they were messages."""
    message = as_object(item)
    content = as_object(message.get("content"))
    is_definition = content.get("type") == "function" or "input_schema" in content
    return message.get("role") == "tool" and is_definition and "tool_call_id" not in message


def _detect_api(body: Object) -> Api | None:
    if any("message" in choice for choice in objects(body.get("choices"))):
        return "openai-chat"
    if any("content" in candidate for candidate in objects(body.get("candidates"))):
        return "gemini"
    if body.get("object") == "response":
        return "openai-responses"
    return "anthropic-messages" if "stop_reason" in body and "content" in body else None


def _read_reply(api: Api, body: Object) -> SpanFields:
    answer = APIS[api].read_response(dump(body), 200)
    # A reply of the Responses API repeats the request's instructions and tools.
    return SpanFields(
        api=api if api == "openai-responses" else None,
        system=read_parts(body.get("instructions")) or None,
        tools=read_tools(body.get("tools")),
        parts=answer.parts,
        served_model=answer.model,
        response_id=answer.id,
        finish_reason=answer.finish_reason,
        service_tier=answer.service_tier,
        usage=None if answer.usage.input_tokens is None else answer.usage,
        hour_writes=count_hour_writes(flatten(answer.raw_usage)),
        error=answer.error,
    )


def count_hour_writes(counts: Object) -> int | None:
    return get_count(counts, *_HOUR_WRITES)


def read_usage(counts: Object, *, apart: bool = False) -> Usage | None:
    """Read token counts. `apart` means that they leave out cached and reasoning tokens, unless the total differs."""
    sent, written, total = get_count(counts, *_INPUT), get_count(counts, *_OUTPUT), get_count(counts, *_TOTAL)
    if not sent and not written:
        return None
    read, kept, thought = (get_count(counts, *names) for names in (_CACHE_READ, _CACHE_WRITE, _REASONING))
    cached, reasoned = (read or 0) + (kept or 0), thought or 0
    left_out = cached + reasoned if apart else 0
    if total:
        left_out = total - (sent or 0) - (written or 0)
    if sent is not None and (cached > sent or left_out in (cached, cached + reasoned)):
        sent += cached
        left_out -= cached
    if written is not None and (reasoned > written or left_out == reasoned):
        written += reasoned
    return Usage(
        input_tokens=sent,
        output_tokens=written,
        cache_read_tokens=read,
        cache_write_tokens=kept,
        reasoning_tokens=thought,
        estimated=False,
    )

"""A span's input and output: a provider's whole body, some messages, or plain text."""

import re
from typing import Any

from playhead.conversation import Message
from playhead.formats.spans.account import SpanFields
from playhead.formats.spans.messages import is_message, read_messages, read_parts, text_part
from playhead.formats.spans.params import read_params, read_tools
from playhead.formats.spans.span import decoded, first, word
from playhead.record import Api
from playhead.wire import APIS
from playhead.wire.documents import Object, as_list, as_object, dump, is_cut_short, objects, parse

HIDDEN = (None, "__REDACTED__", "<truncated due to size exceeding limit>")
"""What stands in place of content that a tracer left out."""

_JSON_START = re.compile(r'\s*\[?\s*\{\s*"')
_MESSAGE_KEY = re.compile(r'"(role|parts|messages|choices|candidates)"\s*:')
_BLOCKS = ("text", "tool_use", "thinking")


def read_input(written: Any) -> SpanFields:
    value = decoded(written)
    if value in HIDDEN or value in ("", [], {}):
        return SpanFields()
    if start := _before_the_cut(value):
        return read_input(start)._replace(prompt_cut=True)
    body = as_object(value)
    history = first(body, "messages", "contents", "input", "prompt") if body and not is_message(body) else value
    if not isinstance(value, dict | list) or history is None:
        return SpanFields(messages=(Message("user", (text_part(_as_written(written, value)),)),))
    items = as_list(history)
    # LangChain gives a batch of one conversation.
    if len(items) == 1 and isinstance(items[0], list):
        items = items[0]
    settings = body | as_object(first(body, "config", "generationConfig", "generation_config"))
    system = first(settings, "system", "instructions", "system_instruction", "systemInstruction")
    return SpanFields(
        model=word(body, "model"),
        system=read_parts(as_object(system).get("parts", system)) or None,
        messages=read_messages([item for item in items if not _is_tool(item)]) or None,
        tools=read_tools(first(settings, "tools", "functions") or [it["content"] for it in items if _is_tool(it)]),
        params=read_params(settings),
    )


def read_output(written: Any) -> SpanFields:
    value = decoded(written)
    if value in HIDDEN or value == []:
        return SpanFields()
    if start := _before_the_cut(value):
        return SpanFields(parts=read_output(start).parts, answer_cut=True)
    body = as_object(value)
    if api := _api_of(body):
        return _reply(api, body)
    if generations := as_list(body.get("generations")):
        generation = as_object(as_list(generations[0])[0])
        return read_output(first(generation, "message", "text"))
    items = [as_object(item).get("message", item) for item in as_list(value)]
    if all(map(is_message, items)):
        return read_choices(items)
    if isinstance(value, list) and all(as_object(item).get("type") in _BLOCKS for item in value):
        return SpanFields(parts=read_parts(value))
    return SpanFields(parts=read_parts([_as_written(written, value)]))


def read_choices(items: list[Any]) -> SpanFields:
    """The first choice. The Responses API gives its one answer as several items."""
    if not items:
        return SpanFields()
    is_one_answer = any(as_object(item).get("type") not in (None, "ai") for item in items)
    messages = read_messages(items if is_one_answer else items[:1], "assistant")
    return SpanFields(
        parts=tuple([part for message in messages for part in message.parts]),
        finish_reason=word(as_object(items[0]), "finish_reason"),
    )


def _as_written(written: Any, value: Any) -> str:
    """Text that happens to be JSON keeps its own spacing."""
    while isinstance(written, str) and isinstance(inner := parse(written), str):
        written = inner
    return written if isinstance(written, str) else dump(value).decode()


def _before_the_cut(value: Any) -> Any:
    """What is left of messages whose JSON was over a limit on length. None for anything else."""
    if not (isinstance(value, str) and _JSON_START.match(value) and _MESSAGE_KEY.search(value)):
        return None
    from pydantic_core import from_json

    try:
        return from_json(value, allow_partial="trailing-strings") if is_cut_short(value.encode()) else None
    except ValueError:
        return None


def _is_tool(item: Any) -> bool:
    """Langfuse lists the tools of a LangChain model as if they were messages."""
    message = as_object(item)
    content = as_object(message.get("content"))
    is_definition = content.get("type") == "function" or "input_schema" in content
    return message.get("role") == "tool" and is_definition and "tool_call_id" not in message


def _api_of(body: Object) -> Api | None:
    if any("message" in choice for choice in objects(body.get("choices"))):
        return "openai-chat"
    if any("content" in candidate for candidate in objects(body.get("candidates"))):
        return "gemini"
    if body.get("object") == "response":
        return "openai-responses"
    return "anthropic-messages" if "stop_reason" in body and "content" in body else None


def _reply(api: Api, body: Object) -> SpanFields:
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
        error=answer.error,
    )

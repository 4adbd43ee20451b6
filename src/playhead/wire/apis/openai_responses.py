"""OpenAI's Responses API."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from playhead.conversation import Answer, Message, Other, Part, Reasoning, Role, Tool, ToolCall, ToolResult
from playhead.wire.apis.base import NOT_UNDERSTOOD, Stop, bare, read_arguments, read_content, role_of, stop_of
from playhead.wire.apis.openai_common import OpenAIApi, read_part, read_tool, read_usage
from playhead.wire.failures import error_in, read_error
from playhead.wire.json_values import Object, as_index, as_list, as_name, as_object, as_text, objects
from playhead.wire.sse import DONE

_STOPS: dict[str, Stop] = {
    "completed": "end",
    "content_filter": "filtered",
    **dict.fromkeys(("incomplete", "max_output_tokens"), "length"),
}
_LAST_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed", "response.done"})
_BUILT_IN_CALLS = frozenset({"computer_call", "local_shell_call", "shell_call", "apply_patch_call"})
"""Tools that OpenAI defines and the caller runs."""
_RESULTS = frozenset(f"{call}_output" for call in {"function_call", "custom_tool_call", *_BUILT_IN_CALLS})
_DELTAS = {
    "response.output_text.delta": ("message", "content"),
    "response.refusal.delta": ("message", "refusal"),
    "response.reasoning_text.delta": ("reasoning", "content"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary"),
    "response.function_call_arguments.delta": ("function_call", "arguments"),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input"),
}
"""For each kind of delta, the type of item and the field of it that grows."""


class OpenAIResponses(OpenAIApi):
    name = "openai-responses"
    public_path = "/v1/responses"
    history_key = "input"
    terminal = re.compile(rb'"type": ?"(?:response\.(?:completed|incomplete|failed|done)|error)"')
    spellings = {
        "max_tokens": ("max_output_tokens",),
        "top_p": ("top_p",),
        "reasoning_effort": ("reasoning.effort",),
    }

    def _messages(self, body: Object) -> Iterator[Message]:
        if instructions := read_content(body.get("instructions"), read_part):
            yield Message("system", instructions)
        for role, items in groupby(map(_item, as_list(body.get("input"))), key=lambda message: message.role):
            if role == "assistant":  # One turn of the model's is a run of items.
                yield Message(role, tuple([part for item in items for part in item.parts]))
            else:
                yield from items

    def _tools(self, body: Object) -> Iterable[Tool]:
        additions = [item for item in objects(body.get("input")) if item.get("type") == "additional_tools"]
        return [read_tool(tool) for holder in (body, *additions) for tool in objects(holder.get("tools"))]

    def _read_document(self, document: Object) -> Answer:
        if not (document.keys() & {"output", "error"} or document.get("object") == "response"):
            return NOT_UNDERSTOOD
        return _answer(document, final=True)

    def _read_events(self, events: Iterable[Object]) -> Answer:
        response: Object = {}
        output, error, whole = _PartialOutput(), None, False
        for event in events:
            if event is DONE:  # Some hosts end as chat does, and the SDK reads no further.
                break
            kind = as_text(event.get("type"))
            if kind in _DELTAS:
                output.extend(event, *_DELTAS[kind])
            elif kind in ("response.output_item.added", "response.output_item.done"):
                output.put(event)
            elif isinstance(event.get("response"), dict):
                response = event["response"]
                whole = whole or kind in _LAST_EVENTS
            elif kind == "error" or event.get("error"):
                error = error or error_in(event) or read_error(event)
        # Some hosts leave the output out of the last event.
        if not (whole and response.get("output")):
            response = response | {"output": output.items()}
        answer = _answer(response if whole else response | {"status": None}, final=whole)
        return replace(answer, error=error or answer.error, whole=whole, terminated=whole)


class _PartialOutput:
    """A stream's output items so far."""

    def __init__(self) -> None:
        self.by_index: dict[int | None, Object] = {}
        self.growth: defaultdict[int | None, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def put(self, event: Object) -> None:
        index = as_index(event.get("output_index"))
        self.by_index[index] = as_object(event.get("item"))
        self.growth.pop(index, None)

    def extend(self, event: Object, kind: str, field: str) -> None:
        index = as_index(event.get("output_index"))
        if index not in self.by_index:
            self.by_index[index] = {"type": kind, "role": "assistant"}
        self.growth[index][field].append(as_text(event.get("delta")))

    def items(self) -> list[Object]:
        return [item | self._grown(index) for index, item in self.by_index.items()]

    def _grown(self, index: int | None) -> Object:
        fields: Object = {field: "".join(pieces) for field, pieces in self.growth[index].items()}
        if "refusal" in fields:
            fields["content"] = [fields.get("content", ""), {"type": "refusal", "refusal": fields["refusal"]}]
        return fields


def _answer(response: Object, *, final: bool) -> Answer:
    parts = tuple([part for item in objects(response.get("output")) for part in _item(item).parts])
    status, usage = as_name(response.get("status")), response.get("usage")
    cause = as_name(as_object(response.get("incomplete_details")).get("reason"))
    error = error_in(response) or (read_error({"code": status}) if status == "failed" else None)
    return Answer(
        id=as_name(response.get("id")),
        model=as_name(response.get("model")),
        parts=parts,
        finish_reason=status,
        stop=stop_of(cause if cause in _STOPS else status, _STOPS, parts),
        usage=read_usage(as_object(usage), "input_tokens", "output_tokens", final=final),
        raw_usage=usage,
        service_tier=as_name(response.get("service_tier")),
        error=error,
    )


def _item(item: Any) -> Message:
    """An item of the input or the output."""
    if not isinstance(item, dict):
        return Message("user", (bare(item),))
    kind = as_text(item.get("type")) or ("item_reference" if item.keys() == {"id"} else "message")
    if kind == "message":
        return Message(role_of(item), read_content(item.get("content"), read_part))
    if kind in _RESULTS:
        parts = read_content(item.get("output"), read_part)
        return Message("tool", (ToolResult(parts=parts, call_id=as_name(item.get("call_id"))),))
    role: Role = role_of(item) if "role" in item or kind == "mcp_approval_response" else "assistant"
    return Message(role, (_work(kind, item),))


def _work(kind: str, item: Object) -> Part:
    """An item that is neither a message nor a tool's result."""
    call_id, name = as_name(item.get("call_id")), as_text(item.get("name"))
    if kind == "function_call":
        return ToolCall(name=name, arguments=read_arguments(item.get("arguments")), id=call_id)
    if kind == "custom_tool_call":
        return ToolCall(name=name, arguments=as_text(item.get("input")), id=call_id)
    if kind in _BUILT_IN_CALLS and as_object(item.get("environment")).get("type") in (None, "local"):
        action = item.get("action") or item.get("actions") or item.get("operation")
        return ToolCall(name=kind.removesuffix("_call"), arguments=read_arguments(action), id=call_id)
    if kind == "reasoning":
        passages = as_list(item.get("content") or item.get("summary"))
        text = "\n\n".join([as_text(passage) or as_text(as_object(passage).get("text")) for passage in passages])
        return Reasoning(text, as_name(item.get("encrypted_content")))
    return Other(kind, item)

"""OpenAI's Responses API."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, groupby
from typing import Any

from msgspec.structs import replace

from playhead.conversation import (
    Answer,
    ApiError,
    ExtraUsage,
    Message,
    Other,
    Part,
    Reasoning,
    Refusal,
    Role,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from playhead.wire.apis.base import (
    NOT_UNDERSTOOD,
    Stop,
    read_arguments,
    read_bare_part,
    read_content,
    read_role,
    read_stop,
)
from playhead.wire.apis.openai_common import (
    OpenAIApi,
    choose_effort,
    doubt_zeros,
    locate_parts,
    read_part,
    read_tool,
    read_usage,
    write_answer_format,
    write_called_function,
    write_content,
    write_function,
    write_shared_fields,
)
from playhead.wire.failures import find_error, read_error
from playhead.wire.inline_reasoning import InlineThinking, is_closed_model, split_inline_reasoning
from playhead.wire.json_source import JsonNode
from playhead.wire.json_values import (
    Object,
    arguments_text,
    as_count,
    as_index,
    as_list,
    as_name,
    as_object,
    as_text,
    given,
    objects,
    parse_object,
)
from playhead.wire.provenance import HISTORY_PARAMS
from playhead.wire.request_parts import RequestPart, locate_message, locate_text, locate_tool
from playhead.wire.sse import DONE, is_event_stream, read_events
from playhead.wire.translate.neutral import (
    COUNTS,
    Content,
    HistoryToolCall,
    HistoryTurn,
    NeutralReply,
    NeutralRequest,
    ReplyPiece,
    ReplyToolCall,
)
from playhead.wire.translate.params import Losses
from playhead.wire.translate.requests import is_common_image, make_file_name, refuse_media, write_url
from playhead.wire.translate.signatures import MARK
from playhead.wire.translate.stream_writer import Delta, DeltaReader, StreamWriter, write_event

_STOPS: dict[str, Stop] = {
    "completed": "end",
    "content_filter": "filtered",
    **dict.fromkeys(("incomplete", "max_output_tokens"), "length"),
}
_LAST_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed", "response.done"})
_BUILT_IN_CALLS = frozenset({"computer_call", "local_shell_call", "shell_call", "apply_patch_call"})
"""Tools that OpenAI defines and the caller runs."""
_RESULTS = frozenset(f"{call}_output" for call in {"function_call", "custom_tool_call", *_BUILT_IN_CALLS})
_PLAIN_OUTPUT = ("message", "function_call", "custom_tool_call", "reasoning")
_DELTAS = {
    "response.output_text.delta": ("message", "content"),
    "response.refusal.delta": ("message", "refusal"),
    "response.reasoning_text.delta": ("reasoning", "content"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary"),
    "response.function_call_arguments.delta": ("function_call", "arguments"),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input"),
}
"""For each kind of delta, the type of item and the field of it that grows."""

_MIN_OUTPUT_TOKENS = 16
_CAUSES = {"length": "max_output_tokens", "filtered": "content_filter"}
_ECHOED: Object = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}
"""The settings that a response repeats, with their defaults."""
_PART_EVENTS = {
    "output_text": ("content_part", "output_text", "text"),
    "refusal": ("content_part", "refusal", "refusal"),
    "summary_text": ("reasoning_summary_part", "reasoning_summary_text", "text"),
}
"""For each type of part: the name of its own events, the name of its text's events, and the field with that text."""


class OpenAIResponses(OpenAIApi):
    name = "openai-responses"
    public_path = "/v1/responses"
    relayed_path = "/responses/"
    usage_keys = ("input_tokens", "output_tokens")
    schema_places = (("text", "format", "schema"),)
    echoes_tools = True
    holds_history = True
    history_key = "input"
    system_keys = ("instructions",)
    roles_kept_apart = ("system",)
    terminal = re.compile(rb'"type": ?"(?:response\.(?:completed|incomplete|failed|done)|error)"')
    spellings = {"max_tokens": ("max_output_tokens",), "top_p": ("top_p",), "reasoning_effort": ("reasoning.effort",)}

    def write_request(self, request: NeutralRequest, losses: Losses) -> Object:
        options = request.options
        form, level, forced = write_answer_format(request, losses), choose_effort(request, losses), options.forced_tool
        losses.drop_given(
            stop=options.stop or None,
            seed=options.seed,
            frequency_penalty=options.frequency_penalty,
            presence_penalty=options.presence_penalty,
        )
        # Only this API stores a call, and makes tools strict, unless it is told not to.
        off = None if request.is_rebuilt else False
        own = given(
            input=[item for turn in request.turns for item in _write_items(turn, losses)],
            tools=[
                {"type": "function"}
                | given(strict=off if tool.strict is None else False)
                | write_function(tool, losses)
                for tool in request.tools
            ],
            tool_choice={"type": "function", "name": forced} if forced else options.tool_mode,
            text=given(format=form, verbosity=options.verbosity),
            max_output_tokens=losses.clamp("the output limit", options.max_tokens, _MIN_OUTPUT_TOKENS, float("inf")),
            reasoning=given(effort=level),
            include=["reasoning.encrypted_content"] if request.tools and level not in (None, "none") else None,
        )
        store = options.openai_only.get("store")
        return given(store=off if store is None else store) | write_shared_fields(request, losses) | own

    def asks_for_reasoning(self, body: Object) -> bool:
        return bool(body.get("reasoning"))

    def make_delta_reader(self) -> DeltaReader:
        return InlineThinking(_read_deltas, only_open_models=True).read

    def make_stream_writer(self, reply: NeutralReply) -> StreamWriter:
        return _EventWriter(reply, self._write_document)

    def _write_document(self, reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
        cause = _CAUSES.get(reply.stop)
        return {
            "id": reply.id,
            "object": "response",
            "created_at": reply.created,
            "model": reply.model,
            "status": "incomplete" if cause else "completed",
            "error": None,
            "incomplete_details": cause and {"reason": cause},
            "output": [_write_item(piece, f"{reply.key}{index}") for index, piece in enumerate(pieces)],
            "usage": self.write_usage(reply.fill_usage(*COUNTS)) if reply.is_counted or reply.rebuilt_from else None,
            "store": False,
            **{
                name: default if reply.body.get(name) is None else reply.body[name] for name, default in _ECHOED.items()
            },
            **given(service_tier=reply.service_tier),
        }

    def read_output(self, reply: bytes) -> list[Object]:
        text = reply.decode("utf-8-sig", errors="replace").lstrip()
        response = _join_events(read_events(text))[0] if is_event_stream(text) else parse_object(reply) or {}
        return list(objects(response.get("output")))

    def with_history(self, body: Object, earlier: Sequence[tuple[Object, list[Object]]]) -> Object:
        # The provider does not carry `instructions` over.
        items = [item for request, output in earlier for item in (*_list_input(request), *_as_input(output))]
        own = {name: value for name, value in body.items() if name not in HISTORY_PARAMS}
        return own | {"input": [*items, *_list_input(body)]}

    def list_references(self, body: Object) -> set[str]:
        return set(filter(None, map(_read_reference, as_list(body.get("input")))))

    def with_items(self, body: Object, items: Object) -> Object:
        found = [(item, items.get(_read_reference(item) or "")) for item in as_list(body.get("input"))]
        return body | {"input": [each for item, held in found for each in (_as_input([held]) if held else [item])]}

    def text_block(self, text: str) -> Object:
        return {"type": "input_text", "text": text}

    def locate_messages(self, body: JsonNode) -> Iterator[RequestPart]:
        if instructions := locate_parts(body["instructions"]):
            yield locate_message(body["instructions"], "system", instructions)
        for role, items in groupby(map(_locate_item, body["input"].items), key=lambda message: message.role):
            if role == "assistant":
                yield RequestPart("message", children=[part for item in items for part in item.children], role=role)
            else:
                yield from items

    def locate_tools(self, body: JsonNode) -> Iterator[RequestPart]:
        yield from super().locate_tools(body)
        for item in body["input"].items:
            tools = item["tools"].items if item["type"].value == "additional_tools" else []
            yield from (locate_tool(tool, read_tool(as_object(tool.value)).name, item) for tool in tools)

    def _read_messages(self, body: Object) -> Iterator[Message]:
        if instructions := read_content(body.get("instructions"), read_part):
            yield Message("system", instructions)
        for role, items in groupby(map(_read_item, as_list(body.get("input"))), key=lambda message: message.role):
            if role == "assistant":  # One turn of the model's is a run of items.
                yield Message(role, tuple([part for item in items for part in item.parts]))
            else:
                yield from items

    def _read_tools(self, body: Object) -> Iterable[Tool]:
        additions = [item for item in objects(body.get("input")) if item.get("type") == "additional_tools"]
        return [read_tool(tool) for holder in (body, *additions) for tool in objects(holder.get("tools"))]

    def _read_document(self, document: Object) -> Answer:
        if not (document.keys() & {"output", "error"} or document.get("object") == "response"):
            return NOT_UNDERSTOOD
        return _read_answer(document, final=True)

    def _read_events(self, events: Iterable[Object]) -> Answer:
        response, error, whole = _join_events(events)
        answer = _read_answer(response if whole else response | {"status": None}, final=whole)
        return replace(answer, error=error or answer.error, whole=whole, terminated=whole)


def _join_events(events: Iterable[Object]) -> tuple[Object, ApiError | None, bool]:
    """The response that a stream adds up to, any error in it, and whether it had its last event."""
    response: Object = {}
    items: dict[int | None, Object] = {}
    deltas: defaultdict[int | None, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    error, whole = None, False
    for event in events:
        if event is DONE:  # Some hosts end as chat does, and the SDK reads no further.
            break
        kind = as_text(event.get("type"))
        if kind in _DELTAS:
            index, (item_type, field) = as_index(event.get("output_index")), _DELTAS[kind]
            items.setdefault(index, {"type": item_type, "role": "assistant"})
            deltas[index][field].append(as_text(event.get("delta")))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            index = as_index(event.get("output_index"))
            items[index] = as_object(event.get("item"))
            deltas.pop(index, None)
        elif isinstance(event.get("response"), dict):
            response = event["response"]
            whole = whole or kind in _LAST_EVENTS
        elif kind == "error" or event.get("error"):
            error = error or find_error(event) or read_error(event)
    # Some hosts leave the output out of the last event.
    if not (whole and response.get("output")):
        response = response | {"output": [item | _join_deltas(deltas[index]) for index, item in items.items()]}
    return response, error, whole


def _read_deltas(event: Object) -> Iterator[Delta]:
    kind, place, text = as_text(event.get("type")), as_index(event.get("output_index")), as_text(event.get("delta"))
    match kind.removeprefix("response."):
        case "output_text.delta":
            yield Delta(place, Text(text))
        case "refusal.delta":
            yield Delta(place, Refusal(text))
        case "reasoning_text.delta" | "reasoning_summary_text.delta":
            yield Delta(place, Reasoning(text))
        case "reasoning_summary_part.added" if event.get("summary_index"):
            yield Delta(place, Reasoning("\n\n"))
        case "function_call_arguments.delta":
            yield Delta(place, ToolCall(name="", arguments=text))
        case "output_item.added" | "output_item.done":
            is_done = kind.endswith("done")
            for part in _read_item(event.get("item")).parts:
                if isinstance(part, ToolCall):
                    is_whole = is_done and isinstance(part.arguments, dict)
                    yield Delta(place, part if is_whole else replace(part, arguments=""))
                elif isinstance(part, Reasoning) and is_done:
                    yield Delta(place, Reasoning("", part.signature))


def _list_input(body: Object) -> list[Any]:
    sent = body.get("input")
    return [{"role": "user", "content": sent}] if isinstance(sent, str) else list(as_list(sent))


def _as_input(output: list[Object]) -> list[Object]:
    """Output as a later request can hold it, without what only the provider's own copy could complete."""
    if any(as_text(item.get("type")) not in _PLAIN_OUTPUT for item in output):
        return output  # A hosted tool's work is accepted only with its id and its reasoning.
    kept = [item for item in output if item["type"] != "reasoning" or item.get("encrypted_content")]
    # An item with an id is refused unless the reasoning that came with it is sent too.
    dropped = ("status",) if len(kept) == len(output) and any(map(_is_reasoning, kept)) else ("id", "status")
    return [{name: value for name, value in item.items() if name not in dropped} for item in kept]


def _is_reasoning(item: Object) -> bool:
    return item.get("type") == "reasoning"


def _read_reference(item: Any) -> str | None:
    item = as_object(item)
    return as_name(item.get("id")) if item.get("type") == "item_reference" or item.keys() == {"id"} else None


def _join_deltas(deltas: dict[str, list[str]]) -> Object:
    fields: Object = {field: "".join(pieces) for field, pieces in deltas.items()}
    if "refusal" in fields:
        fields["content"] = [fields.get("content", ""), {"type": "refusal", "refusal": fields["refusal"]}]
    return fields


def _read_answer(response: Object, *, final: bool) -> Answer:
    parts = tuple([part for item in objects(response.get("output")) for part in _read_item(item).parts])
    status, usage = as_name(response.get("status")), response.get("usage")
    cause = as_name(as_object(response.get("incomplete_details")).get("reason"))
    error = find_error(response) or (read_error({"code": status}) if status == "failed" else None)
    model, tool_usage = as_name(response.get("model")), as_object(response.get("tool_usage"))
    return Answer(
        id=as_name(response.get("id")),
        model=model,
        parts=parts if is_closed_model(model) else split_inline_reasoning(parts, model),
        finish_reason=status,
        stop=read_stop(cause if cause in _STOPS else status, _STOPS, parts),
        usage=doubt_zeros(read_usage(as_object(usage), "input_tokens", "output_tokens", final=final), parts),
        raw_usage=usage,
        billed_searches=as_count(as_object(tool_usage.get("web_search")).get("num_requests")) or 0,
        extra_usage=tuple(_read_extra_usage(response, tool_usage)),
        service_tier=as_name(response.get("service_tier")),
        error=error,
    )


def _read_extra_usage(response: Object, tool_usage: Object) -> Iterator[ExtraUsage]:
    """The work of hosted tools that is charged beside the model's tokens."""
    kinds = {as_text(item.get("type")) for item in objects(response.get("output")) if item.get("status") != "failed"}
    counts = as_object(tool_usage.get("image_gen"))
    if (written := as_count(counts.get("output_tokens"))) or "image_generation_call" in kinds:
        tools = [tool for tool in objects(response.get("tools")) if tool.get("type") == "image_generation"]
        usage = read_usage(counts, "input_tokens", "output_tokens", final=True) if written else None
        raw = counts | {"output_tokens_details": counts.get("output_tokens_details") or {"image_tokens": written}}
        yield ExtraUsage("image generation", as_name(tools[0].get("model")) if tools else None, usage, raw)
    if "code_interpreter_call" in kinds:
        yield ExtraUsage("container time", is_billed_apart=True)


def _read_item(item: Any) -> Message:
    """An item of the input or the output."""
    if not isinstance(item, dict):
        return Message("user", (read_bare_part(item),))
    kind = as_text(item.get("type")) or ("item_reference" if item.keys() == {"id"} else "message")
    if kind == "message":
        return Message(read_role(item), read_content(item.get("content"), read_part))
    if kind in _RESULTS:
        parts = read_content(item.get("output"), read_part)
        return Message("tool", (ToolResult(parts=parts, call_id=as_name(item.get("call_id"))),))
    role: Role = read_role(item) if "role" in item or kind == "mcp_approval_response" else "assistant"
    return Message(role, (_read_other_item(kind, item),))


def _read_other_item(kind: str, item: Object) -> Part:
    """An item that is neither a message nor a tool's result."""
    call_id, name = as_name(item.get("call_id")), as_text(item.get("name"))
    if kind == "custom_tool_call" and name.startswith("x_") and (call_id or "").startswith("xs_"):
        return Other("x_search_call", item)  # xAI ran this search itself.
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


def _locate_item(item: JsonNode) -> RequestPart:
    if not isinstance(item.value, dict):
        return locate_message(item, "user", [locate_text(item)])
    message, kind, output = _read_item(item.value), as_text(item["type"].value), item["output"]
    call_id = as_name(item["call_id"].value or item["approval_request_id"].value)
    if kind in ("", "message") and item["content"]:
        parts = locate_parts(item["content"]) or [RequestPart("other", item)]
        for part in parts:
            part.wrapper = item
    elif kind in ("function_call_output", "custom_tool_call_output"):
        parts = [RequestPart("tool_result", item, locate_parts(output), call_id=call_id, when_empty={output: ""})]
    elif kind.endswith("_output") or kind == "mcp_approval_response":
        parts = [RequestPart("tool_result", item, content=output, call_id=call_id)]
    elif item["call_id"] or kind == "mcp_approval_request":
        name, content = as_name(item["name"].value) or kind.removesuffix("_call"), item["arguments"] or item["input"]
        parts = [RequestPart("tool_call", item, content=content, name=name, call_id=call_id or item["id"].value)]
    else:
        content = output or item["results"]  # What a tool that OpenAI runs has found.
        parts = [RequestPart("reasoning" if kind == "reasoning" else "other", item, content=content)]
    return locate_message(item, message.role, parts)


# Writing a request


def _write_items(turn: HistoryTurn, losses: Losses) -> Iterator[Object]:
    if turn.role != "assistant":
        yield {"role": turn.role, "content": write_content(turn.content, _write_part, losses)}
        return
    for part in turn.parts:
        if isinstance(part, HistoryToolCall):
            yield {"type": "function_call", "call_id": part.id} | write_called_function(part)
        elif isinstance(part, Reasoning):
            summary = [{"type": "summary_text", "text": part.text}] if part.text else []
            yield {"type": "reasoning", "summary": summary, "encrypted_content": part.signature}
        else:
            yield {"role": "assistant", "content": write_content([part], _write_part, losses)}
    for call in turn.answered:
        output = write_content(call.result or [], _write_part, losses) if call.result_media else call.result_text
        yield {"type": "function_call_output", "call_id": call.id, "output": output}


def _write_part(part: Content, losses: Losses) -> Object:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if is_common_image(part):
        return {"type": "input_image", "image_url": write_url(part), "detail": "auto"}
    if part.kind != "document":
        raise refuse_media(part, losses)
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": make_file_name(part), "file_data": write_url(part)}


# Writing a reply


def _write_item(piece: ReplyPiece, key: str) -> Object:
    if isinstance(piece, Reasoning):
        return {"id": f"rs_{MARK}{key}", "type": "reasoning", "summary": [{"type": "summary_text", "text": piece.text}]}
    if isinstance(piece, ReplyToolCall):
        call = {"call_id": piece.id_with_state} | write_called_function(piece)
        return {"id": f"fc_{key}", "type": "function_call", "status": "completed"} | call
    part: Object = {"type": "output_text", "text": piece.text, "annotations": [], "logprobs": []}
    if isinstance(piece, Refusal):
        part = {"type": "refusal", "refusal": piece.text}
    return {"id": f"msg_{key}", "type": "message", "status": "completed", "role": "assistant", "content": [part]}


class _EventWriter(StreamWriter):
    def __init__(self, reply: NeutralReply, write_response: Callable[[NeutralReply, list[ReplyPiece]], Object]) -> None:
        super().__init__(reply)
        self._write_response, self._numbers = write_response, count()
        self._closed: list[ReplyPiece] = []
        self._item: Object = {}

    def spell_arguments(self, call: ReplyToolCall) -> str:
        return arguments_text(call.arguments)

    def begin(self) -> Iterator[bytes]:
        begun = self._write_unfinished("in_progress")
        yield self._write_event("response.created", response=begun)
        yield self._write_event("response.in_progress", response=begun)

    def _open(self) -> Iterator[bytes]:
        item = self._item = _write_item(self.piece, f"{self.reply.key}{self.index}")
        empty = {field: type(item[field])() for field in ("arguments", "content", "summary") if field in item}
        begun = item | empty | {"status": "in_progress"}
        yield self._write_event("response.output_item.added", output_index=self.index, item=begun)
        if part := self._find_part():
            part_event, _, field = _PART_EVENTS[part["type"]]
            yield self._write_item_event(f"{part_event}.added", part=part | {field: ""})

    def add(self, text: str) -> Iterator[bytes]:
        name = _PART_EVENTS[part["type"]][1] if (part := self._find_part()) else "function_call_arguments"
        yield self._write_item_event(f"{name}.delta", delta=text)

    def close(self, piece: ReplyPiece) -> Iterator[bytes]:
        self._closed.append(piece)
        item = self._item = _write_item(piece, f"{self.reply.key}{self.index}")
        if part := self._find_part():
            part_event, text_event, field = _PART_EVENTS[part["type"]]
            yield self._write_item_event(f"{text_event}.done", **{field: part[field]})
            yield self._write_item_event(f"{part_event}.done", part=part)
        else:
            yield self._write_item_event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        yield self._write_event("response.output_item.done", output_index=self.index, item=item)

    def finish(self, reply: NeutralReply) -> Iterator[bytes]:
        response = self._write_response(reply, self._closed)
        yield self._write_event(f"response.{response['status']}", response=response)

    def fail(self, error: Object) -> Iterator[bytes]:
        # OpenAI's SDKs raise at the first of these, and Codex reads only the second.
        said = {name: error["error"][name] for name in ("code", "message")}
        yield self._write_event("error", **said, param=None, **error)
        yield self._write_event("response.failed", response=self._write_unfinished("failed") | {"error": said})

    def _write_unfinished(self, status: str) -> Object:
        unknown = {"status": status, "incomplete_details": None, "usage": None}
        return self._write_response(self.reply, self._closed) | unknown

    def _find_part(self) -> Object | None:
        """The open item's one part. A tool call has none."""
        return next(iter(self._item.get("summary") or self._item.get("content") or ()), None)

    def _write_item_event(self, name: str, /, **fields: Any) -> bytes:
        place: Object = {"output_index": self.index, "item_id": self._item["id"]}
        place |= {f"{holder}_index": 0 for holder in ("summary", "content") if holder in self._item}
        place |= {"logprobs": []} if name.startswith("output_text") else {}
        return self._write_event(f"response.{name}", **place, **fields)

    def _write_event(self, kind: str, /, **fields: Any) -> bytes:
        return write_event({"type": kind, "sequence_number": next(self._numbers)} | fields)

"""Anthropic's Messages API."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from playhead.conversation import (
    Answer,
    ExtraUsage,
    Media,
    Message,
    Other,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from playhead.exchange import Headers
from playhead.record import Api, Usage
from playhead.settings import Family
from playhead.wire.apis.base import (
    NOT_UNDERSTOOD,
    SYSTEM_ROLES,
    MediaKind,
    Stop,
    WireApi,
    choose_version,
    make_message,
    read_arguments,
    read_bare_part,
    read_content,
    read_function_tool,
    read_native_tool,
    read_other_part,
    read_role,
    read_stop,
    total,
)
from playhead.wire.failures import find_error
from playhead.wire.inline_reasoning import InlineThinking, is_closed_model, split_inline_reasoning
from playhead.wire.json_source import JsonNode
from playhead.wire.json_values import (
    Object,
    as_count,
    as_index,
    as_list,
    as_name,
    as_object,
    as_text,
    clean,
    dump,
    given,
    objects,
    parse_object,
)
from playhead.wire.request_parts import RequestPart, locate_block, locate_content, locate_message, locate_text
from playhead.wire.side_effects import hazards_of
from playhead.wire.translate.neutral import (
    HistoryToolCall,
    HistoryTurn,
    NeutralReply,
    NeutralRequest,
    ReplyPiece,
    ReplyToolCall,
    RequestPiece,
)
from playhead.wire.translate.params import Losses, NeutralParams, UnreadParams, read_format, read_tool_choice
from playhead.wire.translate.requests import (
    PDF,
    ask_for_json,
    is_common_image,
    merge_by_role,
    refuse_media,
    split_system,
)
from playhead.wire.translate.schemas import fit_to_anthropic, is_strict_at_anthropic
from playhead.wire.translate.signatures import MARK, has_packed, unpack_messages, without_packed
from playhead.wire.translate.stream_writer import Delta, DeltaReader, StreamWriter, write_event

_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "filtered",
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
"""The field that each kind of delta carries."""

_AT_EVERY_HOST = frozenset(
    {"messages", "system", "max_tokens", "tools", "tool_choice", "thinking", "output_config", "metadata"}
    | {"temperature", "top_p", "top_k", "stop_sequences"}
)
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
"""The categories in which an attempt that is declined before any output costs nothing."""

_MIN_BUDGET = 1024
_STOP_REASONS = {"end": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "filtered": "refusal"}


class AnthropicMessages(WireApi):
    name: Api = "anthropic-messages"
    family: Family = "anthropic"
    body_format = "messages"
    # OpenAI keeps lists of messages under threads and stored completions.
    endpoint = re.compile(r"^(?!.*/(?:threads|completions)/[^/]+/messages$).*/messages$")
    public_path = "/v1/messages"
    sdk_path = r"/(?:v1/)?messages/?$"
    key_header = "x-api-key"
    header_prefix = "anthropic-"
    sdk_header: str | None = "anthropic-version"
    portable_headers: tuple[str, ...] = ("anthropic-beta", "anthropic-version")
    # Later versions refuse `temperature`, `top_p` and `top_k`.
    required_headers: Headers = (("anthropic-version", "2023-06-01"),)
    request_id_header = "request-id"
    default_output_limit: int = 4096
    tool_names = (r"[A-Za-z0-9_-]{1,128}", "up to 128 letters, digits, _ and -")
    schema_places = (("output_config", "format", "schema"), ("output_format", "schema"))
    history_key = "messages"
    system_keys = ("system",)
    roles_kept_apart = SYSTEM_ROLES
    blocks_key = "content"
    joined_roles = (("user", "user"), ("assistant", "assistant"), ("tool", "user"))
    terminal = re.compile(rb'"type": ?"(?:message_stop|error)"')
    spellings = {"max_tokens": ("max_tokens",), "stop": ("stop_sequences",), "top_p": ("top_p",), "top_k": ("top_k",)}

    def path_at(self, base_url: str = "", like: str = "", key_header: str | None = None) -> str:
        return f"{choose_version(base_url, like, '/v1')}/messages"

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return dump({"type": "error", "error": {"type": kind, "code": code, "message": message}})

    def read_own_params(self, params: UnreadParams, options: NeutralParams) -> None:
        output, thinking, choice = params.group("output_config"), params.group("thinking"), params.group("tool_choice")
        read_format(output.take(dict, "format") or params.take(dict, "output_format"), options, params.losses)
        options.strict = True
        kind = thinking.take(str, "type")
        options.budget = 0 if kind == "disabled" else thinking.take(int, "budget_tokens")
        options.effort = output.take(str, "effort") or ("medium" if kind == "adaptive" else None)
        mode, names = choice.take(str, "type"), as_list(choice.take(str, "name"))
        read_tool_choice("required" if mode == "tool" else mode, names, options, params.losses)
        if choice.take(bool, "disable_parallel_tool_use"):
            options.parallel_tool_calls = False

    def write_request(self, request: NeutralRequest, losses: Losses) -> Object:
        options = request.options
        schema = options.schema and fit_to_anthropic(options.schema, losses)
        if options.wants_json and not schema:
            ask_for_json(request, losses)
        losses.drop_given(
            seed=options.seed, frequency_penalty=options.frequency_penalty, presence_penalty=options.presence_penalty
        )
        system, turns = split_system(request.turns, losses)
        messages = merge_by_role((message for turn in turns for message in _write_messages(turn, losses)), "content")
        if not messages:
            raise losses.refusal("its messages are all blank")
        if request.is_prefilled and (last := messages[-1]["content"][-1])["type"] == "text":
            last["text"] = last["text"].rstrip()  # Anthropic refuses a prefill that ends in white space.
        budget = choose_budget(request, losses)
        default_limit = None if request.is_rebuilt else self.default_output_limit + (budget or 0)
        body = given(
            max_tokens=default_limit if options.max_tokens is None else options.max_tokens,
            system=_write_blocks([Text(text) for text in system], losses),
            messages=messages,
            tools=[_write_tool(tool, losses) for tool in request.tools],
            tool_choice=_write_tool_choice(options),
            output_config={"format": {"type": "json_schema", "schema": schema}} if schema else None,
            temperature=losses.clamp("temperature", options.temperature, 0, 1),
            top_p=losses.clamp("top_p", options.top_p, 0, 1),
            top_k=options.top_k,
            stop_sequences=write_stops(options, losses),
            thinking=budget and {"type": "enabled", "budget_tokens": budget},
            metadata=given(user_id=request.user),
        )
        return self.address_body(body, request.model)

    def carry_request(self, body: Object, model: str, losses: Losses) -> Object | None:
        conversation = self.read_request("", body)
        parts = [part for message in conversation.messages for part in message.parts]
        parts += [inner for part in parts if isinstance(part, ToolResult) for inner in part.parts]
        # Hosts differ in the tools that they run, in what they fetch, and in their trial features.
        is_special = any(isinstance(part, Other) or (isinstance(part, Media) and not part.data) for part in parts)
        if is_special or not parts or hazards_of(conversation) or any(tool.native for tool in conversation.tools):
            return None
        for name in body:
            if name not in _AT_EVERY_HOST and name not in ("model", "stream", "anthropic_version"):
                losses.drop(name)
        carried = {name: value for name, value in body.items() if name in _AT_EVERY_HOST}
        if has_packed(dump(carried)):
            carried["messages"] = [self._restore_thinking(message) for message in objects(body.get("messages"))]
            carried = parse_object(without_packed(dump(carried))) or carried
        return self.address_body(carried, model)

    def _restore_thinking(self, message: Object) -> Object:
        """A message with the signed thinking that a translated reply packed into its tool calls' ids."""
        [unpacked] = unpack_messages(tuple(self._read_messages({"messages": [message]})), self.name)
        signed = [_write_thinking(part) for part in unpacked.parts if isinstance(part, Reasoning) and part.signature]
        return message | {"content": signed + as_list(message.get("content"))} if signed else message

    def address_body(self, body: Object, model: str) -> Object:
        return {"model": model} | {name: body[name] for name in body if name not in ("model", "anthropic_version")}

    def asks_for_reasoning(self, body: Object) -> bool:
        return as_object(body.get("thinking")).get("type") not in (None, "disabled")

    def make_delta_reader(self) -> DeltaReader:
        return InlineThinking(_read_deltas, only_open_models=True).read

    def make_stream_writer(self, reply: NeutralReply) -> StreamWriter:
        return MessageStreamWriter(reply)

    def _write_document(self, reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
        return _write_message(reply, pieces)

    def locate_messages(self, body: JsonNode) -> Iterator[RequestPart]:
        if system := locate_content(body["system"], _locate_block):
            yield locate_message(body["system"], "system", system)
        for message in body["messages"].items:
            parts = locate_content(message["content"] if isinstance(message.value, dict) else message, _locate_block)
            yield locate_message(message, read_role(as_object(message.value)), parts)

    def _must_be_json(self, name: str, data: str) -> bool:
        return bool(data) and name not in ("", "ping")

    def _read_messages(self, body: Object) -> Iterator[Message]:
        for part in read_content(body.get("system"), _read_block):
            yield Message("system", (part,))
        for message in as_list(body.get("messages")):
            if isinstance(message, dict):
                yield make_message(read_role(message), read_content(message.get("content"), _read_block))
            else:
                yield Message("user", (read_bare_part(message),))

    def _read_tools(self, body: Object) -> Iterable[Tool]:
        return [
            read_function_tool(tool, tool.get("input_schema"))
            if tool.get("type") in (None, "custom")
            else read_native_tool(tool)
            for tool in objects(body.get("tools"))
        ]

    def _read_document(self, document: Object) -> Answer:
        return _read_answer(document, final=True) if document.keys() & {"content", "error"} else NOT_UNDERSTOOD

    def _read_events(self, events: Iterable[Object]) -> Answer:
        message: Object = {}
        usage: Object = {}
        blocks: dict[int | None, Object] = {}
        deltas: defaultdict[tuple[int | None, str], list[str]] = defaultdict(list)
        stopped = counted = False
        for event in events:
            match event.get("type"):
                case "content_block_delta":
                    delta = as_object(event.get("delta"))
                    if field := _DELTAS.get(as_text(delta.get("type"))):
                        deltas[as_index(event.get("index")), field].append(as_text(delta.get(field)))
                case "content_block_start":
                    blocks[as_index(event.get("index"))] = as_object(event.get("content_block"))
                case "message_start":
                    message |= as_object(event.get("message"))
                    usage |= as_object(message.get("usage"))
                    blocks.update(enumerate(objects(message.get("content"))))
                case "message_delta":
                    message |= as_object(event.get("delta"))
                    restated = as_object(event.get("usage"))
                    usage |= {name: value for name, value in restated.items() if value is not None}
                    counted = counted or "output_tokens" in restated
                case "message_stop":
                    stopped = True
                case _ if event.get("error"):
                    message["error"] = event["error"]
        for (index, field), pieces in deltas.items():
            block, text = blocks.setdefault(index, {"type": field}), "".join(pieces)
            if field != "partial_json":
                block[field] = as_text(block.get(field)) + text
            elif text:
                block["input"] = read_arguments(text)
        whole = stopped or as_name(message.get("stop_reason")) is not None
        message |= {"content": list(blocks.values()), "usage": usage or None}
        return replace(_read_answer(message, final=whole and counted), whole=whole, terminated=stopped)


def _read_deltas(event: Object) -> Iterator[Delta]:
    place, delta = as_index(event.get("index")), as_object(event.get("delta"))
    match event.get("type"), delta.get("type"):
        case "message_start", _:
            blocks = objects(as_object(event.get("message")).get("content"))
            yield from (Delta(index, _read_block(block)) for index, block in enumerate(blocks))
        case "content_block_start", _:
            part = _read_block(as_object(event.get("content_block")))
            yield Delta(place, replace(part, arguments=part.arguments or "") if isinstance(part, ToolCall) else part)
        case "content_block_delta", "text_delta":
            yield Delta(place, Text(as_text(delta.get("text"))))
        case "content_block_delta", "thinking_delta" | "signature_delta":
            yield Delta(place, Reasoning(as_text(delta.get("thinking")), as_name(delta.get("signature"))))
        case "content_block_delta", "input_json_delta":
            yield Delta(place, ToolCall(name="", arguments=as_text(delta.get("partial_json"))))
        case "content_block_stop", _:
            yield Delta(place, None)


def _read_answer(message: Object, *, final: bool) -> Answer:
    parts = read_content(message.get("content"), _read_block)
    finish_reason, usage = as_name(message.get("stop_reason")), as_object(message.get("usage"))
    model, steps = as_name(message.get("model")), objects(usage.get("iterations"))
    for step in steps:
        if step.get("type") == "fallback_message":  # A stream may have begun in another model's name.
            model = as_name(step.get("model")) or model
    return Answer(
        id=as_name(message.get("id")),
        model=model,
        parts=parts if is_closed_model(model) else split_inline_reasoning(parts, model),
        finish_reason=finish_reason,
        stop=read_stop(finish_reason, _STOPS, parts),
        usage=_read_usage(usage, final=final),
        raw_usage=message.get("usage"),
        extra_usage=tuple(_read_extra_usage(steps, objects(message.get("content")))) if steps else (),
        service_tier=as_name(usage.get("service_tier")),
        error=find_error(message),
    )


def _read_extra_usage(steps: list[Object], blocks: list[Object]) -> Iterator[ExtraUsage]:
    """The work of other models than the one that answered: advisors, and those that declined before a fallback."""
    attempts = [step for step in steps if step.get("type") in ("message", "fallback_message")]
    unbilled = [
        as_object(block.get("from")).get("model")
        for block in blocks
        if isinstance(trigger := block.get("trigger"), dict) and trigger.get("category") in _FREE_REFUSALS
    ]
    for step in steps:
        model, usage = as_name(step.get("model")), _read_usage(step, final=True)
        if step.get("type") == "advisor_message":
            yield ExtraUsage("advisor", model, None if usage.estimated else usage, step)
        is_declined = step.get("type") == "message" and model and model != (attempts[-1].get("model") or model)
        if is_declined and (usage.output_tokens or model not in unbilled):
            yield ExtraUsage("declined attempt", model, None if usage.estimated else usage, step)


def _read_usage(usage: Object, *, final: bool) -> Usage:
    # Compaction is billed, but is left out of the totals.
    billed = [usage, *[step for step in objects(usage.get("iterations")) if step.get("type") == "compaction"]]
    fresh, cache_read, cache_write, written = [
        total(*[as_count(counts.get(name)) for counts in billed])
        for name in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    ]
    return Usage(
        # Anthropic counts cached tokens apart from input; a record's total includes them.
        input_tokens=total(fresh, cache_read, cache_write),
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
        estimated=not final or fresh is None or written is None,
    )


def _read_block(block: Object) -> Part:
    match block.get("type"):
        case "text":
            return Text(as_text(block.get("text")))
        case "thinking":
            return Reasoning(as_text(block.get("thinking")), as_name(block.get("signature")))
        case "redacted_thinking":
            return Reasoning("", as_name(block.get("data")), redacted=True)
        case "tool_use":
            arguments = {} if block.get("input") is None else block["input"]
            return ToolCall(name=as_text(block.get("name")), arguments=arguments, id=as_name(block.get("id")))
        case "tool_result":
            parts, call_id = read_content(block.get("content"), _read_block), as_name(block.get("tool_use_id"))
            return ToolResult(parts=parts, call_id=call_id, is_error=block.get("is_error") is True)
        case "image" | "document":
            return _read_media(block["type"], block)
        case _:
            return read_other_part(block)


def _read_media(kind: MediaKind, block: Object) -> Part:
    source = as_object(block.get("source"))
    data = as_name(source.get("data"))
    if source.get("type") == "text" and data:
        data = b64encode(clean(data).encode()).decode()
    elif source.get("type") not in ("base64", "url", "file"):
        return read_other_part(block)
    return Media(
        kind=kind,
        media_type=as_name(source.get("media_type")),
        data=data,
        url=as_name(source.get("url")),
        file_id=as_name(source.get("file_id")),
        name=as_name(block.get("title")),
    )


def _locate_block(block: JsonNode) -> RequestPart:
    kind, content, source = as_text(block["type"].value), block["content"], block["source"]
    if kind.endswith("tool_use"):  # The tools that Anthropic runs have calls and results too.
        name, call_id = as_text(block["name"].value), as_name(block["id"].value)
        return RequestPart("tool_call", block, content=block["input"], name=name, call_id=call_id)
    if kind.endswith("tool_result"):
        parts = locate_content(content, _locate_block) if kind in ("tool_result", "mcp_tool_result") else []
        # A result that reports an error cannot be empty.
        when_empty = {content: "Error"} if block["is_error"].value else {}
        call_id = as_name(block["tool_use_id"].value)
        return RequestPart("tool_result", block, parts, call_id=call_id, when_empty=when_empty)
    if kind == "document" and source["type"].value == "text" and source["data"]:
        return RequestPart("media", block, [locate_text(source["data"])], name=kind)
    if kind == "search_result" or (kind == "document" and source["content"]):
        return RequestPart("media", block, locate_content(content or source["content"], _locate_block), name="document")
    return locate_block(block, _read_block)


# Writing a request


def write_stops(options: NeutralParams, losses: Losses) -> list[str]:
    if any(stop.isspace() for stop in options.stop):
        losses.drop("stop sequences that are only white space")
    return [stop for stop in options.stop if not stop.isspace()]


def choose_budget(request: NeutralRequest, losses: Losses) -> int | None:
    """Tokens to think with, unless Anthropic would refuse thinking beside something else in the request."""
    options = request.options
    if not options.budget:
        return None
    budget = max(options.budget, _MIN_BUDGET)
    if options.max_tokens is not None and budget >= options.max_tokens:
        budget = max(options.max_tokens // 2, _MIN_BUDGET)  # The limit covers the answer too.
    conflicts = {
        "so low an output limit": options.max_tokens is not None and budget >= options.max_tokens,
        "sampling parameters": options.temperature not in (None, 1) or options.top_p not in (None, 1) or options.top_k,
        "a required tool call": options.tool_mode == "required",
        "assistant prefill": request.is_prefilled,
        "tool calls that another provider began": _continues_unsigned(request.turns),
    }
    if conflict := next((what for what, found in conflicts.items() if found), None):
        losses.drop(f"reasoning effort, which cannot go with {conflict}")
        return None
    return budget


def _continues_unsigned(turns: list[HistoryTurn]) -> bool:
    """Whether the model's turn under way began without the signed thinking that Anthropic wants back."""
    opening = None
    for each in reversed(turns):
        if each.role == "user" or (each.role == "assistant" and not each.calls):
            break
        opening = each if each.calls else opening
    return opening is not None and not isinstance(opening.parts[0], Reasoning)


def _write_tool(tool: Tool, losses: Losses) -> Object:
    strict = True if tool.strict and is_strict_at_anthropic(tool.parameters) else None
    if tool.strict and not strict:
        losses.drop(f"strict on the tool {tool.name}")
    return given(name=tool.name, description=tool.description, input_schema=tool.parameters, strict=strict)


def _write_tool_choice(options: NeutralParams) -> Object:
    mode = "tool" if options.forced_tool else "any" if options.tool_mode == "required" else options.tool_mode
    choice = given(type=mode, name=options.forced_tool)
    if options.parallel_tool_calls is False and mode != "none":
        return {"type": "auto"} | choice | {"disable_parallel_tool_use": True}
    return choice


def _write_messages(turn: HistoryTurn, losses: Losses) -> Iterator[tuple[str, list[Object]]]:
    yield turn.role, _write_blocks(turn.parts, losses)
    yield "user", [_write_result(call, losses) for call in turn.answered]


def _write_result(call: HistoryToolCall, losses: Losses) -> Object:
    content = _write_blocks(call.result or [], losses) if call.result_media else call.result_text
    return given(type="tool_result", tool_use_id=call.id, content=content, is_error=call.is_error or None)


def _write_blocks(parts: Sequence[RequestPiece], losses: Losses) -> list[Object]:
    # Anthropic refuses a block of text that is blank.
    return [_write_block(part, losses) for part in parts if not (isinstance(part, Text) and part.text.isspace())]


def _write_block(part: RequestPiece, losses: Losses) -> Object:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Reasoning():
            return _write_thinking(part)
        case HistoryToolCall():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments_object(losses)}
        case _:
            return _write_media(part, losses)


def _write_thinking(part: Reasoning) -> Object:
    if part.redacted:
        return {"type": "redacted_thinking", "data": part.signature}
    return {"type": "thinking", "thinking": part.text, "signature": part.signature}


def _write_media(media: Media, losses: Losses) -> Object:
    inline = {"type": "base64", "media_type": media.media_type, "data": media.data}
    source = inline if media.data else {"type": "url", "url": media.url}
    if is_common_image(media):
        return {"type": "image", "source": source}
    if media.kind == "document" and media.media_type in (None, PDF):
        return given(type="document", source=source, title=media.name)
    raise refuse_media(media, losses)


# Writing a reply


def _write_reply_block(reply: NeutralReply, piece: ReplyPiece) -> Object:
    if isinstance(piece, Reasoning):
        return {"type": "thinking", "thinking": piece.text, "signature": MARK}
    if isinstance(piece, ReplyToolCall):
        arguments = reply.arguments_object(piece)
        return {"type": "tool_use", "id": piece.id_with_state, "name": piece.name, "input": arguments}
    return {"type": "text", "text": piece.text}


def _write_message(reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
    return {
        "id": reply.id,
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": [_write_reply_block(reply, piece) for piece in pieces],
        "stop_reason": reply.spell_stop(_STOP_REASONS),
        "stop_sequence": None,
        "usage": _write_usage(reply),
    }


class MessageStreamWriter(StreamWriter):
    def begin(self) -> Iterator[bytes]:
        message = _write_message(self.reply, [])
        message |= {"stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
        yield self._encode({"type": "message_start", "message": message})

    def _open(self) -> Iterator[bytes]:
        block = _write_reply_block(self.reply, self.piece)
        empty = {field: type(block[field])() for field in ("text", "thinking", "signature", "input") if field in block}
        yield self._write_block_event("start", content_block=block | empty)

    def add(self, text: str) -> Iterator[bytes]:
        field = "thinking" if isinstance(self.piece, Reasoning) else "text"
        delta = {"type": f"{field}_delta", field: text}
        if isinstance(self.piece, ReplyToolCall):
            delta = {"type": "input_json_delta", "partial_json": text}
        yield self._write_block_event("delta", delta=delta)

    def close(self, piece: ReplyPiece) -> Iterator[bytes]:
        if isinstance(piece, Reasoning):
            yield self._write_block_event("delta", delta={"type": "signature_delta", "signature": MARK})
        yield self._write_block_event("stop")

    def finish(self, reply: NeutralReply) -> Iterator[bytes]:
        ending = {"stop_reason": reply.spell_stop(_STOP_REASONS), "stop_sequence": None}
        yield self._encode({"type": "message_delta", "delta": ending, "usage": _write_usage(reply)})
        yield self._encode({"type": "message_stop"})

    def fail(self, error: Object) -> Iterable[bytes]:
        yield self._encode(error)

    def _write_block_event(self, name: str, **fields: Object) -> bytes:
        return self._encode({"type": f"content_block_{name}", "index": self.index, **fields})

    def _encode(self, event: Object) -> bytes:
        return write_event(event)


def _write_usage(reply: NeutralReply) -> Object:
    usage = reply.fill_usage("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    cached = total(usage.cache_read_tokens, usage.cache_write_tokens) or 0
    return given(
        # Anthropic counts cached tokens apart from input.
        input_tokens=usage.input_tokens and max(0, usage.input_tokens - cached),
        cache_read_input_tokens=usage.cache_read_tokens,
        cache_creation_input_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        output_tokens_details=given(thinking_tokens=usage.reasoning_tokens),
        service_tier=reply.service_tier,
    )

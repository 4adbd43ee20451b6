"""Amazon Bedrock's Converse and ConverseStream. A block is an object whose one key says what it is."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from playhead.conversation import (
    Answer,
    Conversation,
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
from playhead.record import Usage
from playhead.wire.apis.anthropic import choose_budget, write_stops
from playhead.wire.apis.base import (
    NOT_UNDERSTOOD,
    SYSTEM_ROLES,
    MediaKind,
    Stop,
    make_message,
    read_arguments,
    read_bare_part,
    read_function_tool,
    read_role,
    read_stop,
    total,
)
from playhead.wire.apis.bedrock_common import BedrockApi, write_stream_error
from playhead.wire.failures import find_error
from playhead.wire.frames import CONTENT_TYPE, FAILURE, write_event_frame
from playhead.wire.json_source import ABSENT, JsonNode
from playhead.wire.json_values import (
    Object,
    as_count,
    as_index,
    as_list,
    as_name,
    as_object,
    as_text,
    clean,
    decode_media,
    dump,
    given,
    objects,
    parse,
)
from playhead.wire.request_parts import RequestPart, locate_block, locate_message, locate_text, locate_tool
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
from playhead.wire.translate.requests import ask_for_json, merge_by_role, refuse_media, split_system
from playhead.wire.translate.schemas import fit_to_anthropic, is_strict_at_anthropic
from playhead.wire.translate.signatures import MARK
from playhead.wire.translate.stream_writer import Delta, DeltaReader, StreamWriter

_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "guardrail_intervened": "filtered",
    "content_filtered": "filtered",
    "refusal": "filtered",
}
_STOP_REASONS = {"end": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "filtered": "content_filtered"}

_INFERENCE, _ADDITIONAL = "inferenceConfig", "additionalModelRequestFields"
_INFERENCE_PARAMS = frozenset({"maxTokens", "temperature", "topP", "stopSequences"})
_NOT_PARAMS = frozenset({"modelId", "messages", "system", "toolConfig", "requestMetadata", _INFERENCE, _ADDITIONAL})
_TOP_LEVEL = _NOT_PARAMS | frozenset(
    {"guardrailConfig", "projectIdentifier", "promptVariables", "additionalModelResponseFieldPaths"}
    | {"performanceConfig", "serviceTier", "outputConfig"}
)
_OWN_PARAMS = _TOP_LEVEL | _INFERENCE_PARAMS | {"toolChoice"}

_OFFICE = "application/vnd.openxmlformats-officedocument"
_MEDIA_TYPES: dict[MediaKind, dict[str, str]] = {
    "image": {name: f"image/{name}" for name in ("png", "jpeg", "gif", "webp")},
    "document": {
        "pdf": "application/pdf",
        "csv": "text/csv",
        "html": "text/html",
        "txt": "text/plain",
        "md": "text/markdown",
        "doc": "application/msword",
        "xls": "application/vnd.ms-excel",
        "docx": f"{_OFFICE}.wordprocessingml.document",
        "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    },
    "video": {
        "mp4": "video/mp4",
        "webm": "video/webm",
        "mpeg": "video/mpeg",
        "mpg": "video/mpeg",
        "flv": "video/x-flv",
        "mkv": "video/x-matroska",
        "mov": "video/quicktime",
        "wmv": "video/x-ms-wmv",
        "three_gp": "video/3gpp",
    },
    "audio": {
        **dict.fromkeys(("mp3", "mpeg", "mpga"), "audio/mpeg"),
        **{name: f"audio/{name}" for name in ("opus", "wav", "aac", "flac", "mp4", "ogg", "x-aac", "pcm", "webm")},
        "m4a": "audio/mp4",
        "mka": "audio/x-matroska",
        "mkv": "audio/x-matroska",
    },
}
"""The media type that each `format` stands for. Of several formats with one type, the first is written."""
_CARRIED_BLOCKS = frozenset({*_MEDIA_TYPES, "toolUse", "toolResult", "reasoningContent", "toolSpec"})
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9()\[\]-]+")
_LONGEST_NAME = 190
NO_TEXT = "..."
"""Stands where Bedrock requires a text, and refuses a blank one."""
_WHOLE_WITH_TOOLS = re.compile(r"\b(?:meta|mistral|cohere|writer)\.")
"""The makers of models that Bedrock refuses to stream when tools are on offer."""
_NO_TOOL = {
    "toolSpec": {
        "name": "no_tool",
        "description": "No tool is available now. Never call this.",
        "inputSchema": {"json": {"type": "object", "properties": {}}},
    }
}
"""Bedrock refuses a history with tool calls unless some tool is on offer."""


class BedrockConverse(BedrockApi):
    name = "bedrock-converse"
    endpoint = re.compile(r"/model/.{1,2100}/converse(?:-stream)?$")
    public_path = "/model/{model}/converse"
    verbs = ("/converse", "/converse-stream")
    tool_names = (r"[A-Za-z0-9_-]{1,64}", "up to 64 letters, digits, _ and -")
    schema_places = (("outputConfig", "textFormat", "structure", "jsonSchema", "schema"),)
    history_key = "messages"
    system_keys = ("system",)
    roles_kept_apart = SYSTEM_ROLES
    blocks_key = "content"
    joined_roles = (("user", "user"), ("assistant", "assistant"), ("tool", "user"))
    terminal = re.compile(rb":event-type\x07\x00\x0bmessageStop|" + FAILURE)
    spellings = {"max_tokens": ("maxTokens",), "stop": ("stopSequences",), "top_p": ("topP",), "top_k": ("top_k",)}

    def read_request(self, path: str, body: Object) -> Conversation:
        return replace(super().read_request(path, body), metadata=as_object(body.get("requestMetadata")))

    def normalize_fields(self, holder: Object) -> Object:
        """Leaves out the blocks that a translation carries, so that only the others are listed as lost."""
        fields = {name: value for name, value in holder.items() if name not in _CARRIED_BLOCKS}
        return fields | given(metadata=holder.get("requestMetadata"), tools=_list_tools(holder))

    def read_own_params(self, params: UnreadParams, options: NeutralParams) -> None:
        losses = params.losses
        if params.take(dict, "guardrailConfig"):
            raise losses.refusal("`guardrailConfig` asks for a guardrail that only Bedrock applies")
        if params.take(dict, "promptVariables"):
            raise losses.refusal("`promptVariables` fills in a prompt that only Bedrock holds")
        if (limit := params.take(int, "maxTokens")) is not None:
            options.max_tokens = limit
        output, thinking = params.group("outputConfig"), params.group("thinking")
        if form := output.take(dict, "textFormat"):
            definition = as_object(as_object(form.get("structure")).get("jsonSchema"))
            schema = parse(as_text(definition.get("schema")))
            read_format(definition | {"type": form.get("type"), "schema": schema, "strict": True}, options, losses)
        kind = thinking.take(str, "type")
        options.budget = 0 if kind == "disabled" else thinking.take(int, "budget_tokens")
        options.effort = (
            output.take(str, "effort")
            or params.group("output_config").take(str, "effort")
            or params.take(str, "reasoning_effort")
            or ("medium" if kind == "adaptive" else None)
        )
        for mode, choice in (params.take(dict, "toolChoice") or {}).items():
            names = as_list(as_name(as_object(choice).get("name")))
            read_tool_choice("required" if mode == "tool" else mode, names, options, losses)

    def write_request(self, request: NeutralRequest, losses: Losses) -> Object:
        options = request.options
        schema = options.schema and fit_to_anthropic(options.schema, losses)
        if options.wants_json and not schema:
            ask_for_json(request, losses)
        losses.drop_given(
            seed=options.seed,
            frequency_penalty=options.frequency_penalty,
            presence_penalty=options.presence_penalty,
            user=request.user,
            parallel_tool_calls=False if options.parallel_tool_calls is False else None,
        )
        system, turns = split_system(request.turns, losses)
        messages = _write_history(turns, request, losses)
        additional = _write_additional(request, losses)
        limit = options.max_tokens
        if limit is None and "thinking" in additional:  # The limit must be above the budget.
            limit = additional["thinking"]["budget_tokens"] + 4096
        definition = given(schema=schema and dump(schema).decode(), name=options.schema_name)
        return given(
            system=_write_blocks([Text(text) for text in system], losses),
            messages=messages,
            inferenceConfig=given(
                maxTokens=limit,
                temperature=losses.clamp("temperature", options.temperature, 0, 1),
                topP=losses.clamp("top_p", options.top_p, 0, 1),
                stopSequences=write_stops(options, losses),
            ),
            toolConfig=_write_tool_config(request, losses),
            outputConfig=schema and {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": definition}}},
            additionalModelRequestFields=additional,
        )

    def can_stream(self, model: str, body: Object) -> bool:
        return not ("toolConfig" in body and _WHOLE_WITH_TOOLS.search(model))

    def asks_for_reasoning(self, body: Object) -> bool:
        params = self._read_params(body)
        settings = [as_object(params.get(name)) for name in ("thinking", "reasoningConfig", "reasoning_config")]
        return any(each.get("type") not in (None, "disabled") for each in settings) or "reasoning_effort" in params

    def make_delta_reader(self) -> DeltaReader:
        return _read_deltas

    def make_stream_writer(self, reply: NeutralReply) -> StreamWriter:
        return _FrameWriter(reply)

    def _write_document(self, reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
        message = {"role": "assistant", "content": [_write_reply_block(reply, piece) for piece in pieces]}
        return {"output": {"message": message}, "stopReason": reply.spell_stop(_STOP_REASONS)} | _write_metadata(reply)

    def with_tool(self, body: Object, tool: JsonNode) -> Object:
        return body | {"toolConfig": as_object(body.get("toolConfig")) | {"tools": [*_list_tools(body), tool]}}

    def without_tool_choice(self, body: Object, missing: Collection[str]) -> Object:
        config = as_object(body.get("toolConfig"))
        if not any(self._read_tools(body)):
            blocks = (block for message in objects(body.get("messages")) for block in objects(message.get("content")))
            rest = {name: value for name, value in body.items() if name != "toolConfig"}
            return rest | {"toolConfig": {"tools": [_NO_TOOL]}} if any("toolUse" in each for each in blocks) else rest
        if as_text(as_object(as_object(config.get("toolChoice")).get("tool")).get("name")) in missing:
            return body | {"toolConfig": {name: value for name, value in config.items() if name != "toolChoice"}}
        return body

    def text_message(self, role: str, text: str) -> Object:
        return {"role": role, "content": [{"text": text}]}

    def text_block(self, text: str) -> Object:
        return {"text": text}

    def locate_messages(self, body: JsonNode) -> Iterator[RequestPart]:
        if system := _locate_blocks(body["system"]):
            yield locate_message(body["system"], "system", system)
        for message in body["messages"].items:
            parts = _locate_blocks(message["content"] if isinstance(message.value, dict) else message)
            yield locate_message(message, read_role(as_object(message.value)), parts)

    def locate_tools(self, body: JsonNode) -> Iterator[RequestPart]:
        for nodes, cache_point in _split_at_cache_points(body["toolConfig"]["tools"]):
            for node in nodes:
                if isinstance(node.value, dict) and node.value != _NO_TOOL:
                    yield locate_tool(node, _read_tool(node.value).name, cache_point)

    def _prepend_system(self, text: str, own: Any) -> Any:
        return [{"text": text}, *as_list(own or None)]

    def _find_place(self, body: Object, name: str) -> list[str]:
        keys = name.split(".")
        if keys[0] in _INFERENCE_PARAMS or keys[0] in as_object(body.get(_INFERENCE)):
            return [_INFERENCE, *keys]
        if keys[0] == "toolChoice":
            return ["toolConfig", *keys]
        return keys if keys[0] in _TOP_LEVEL or keys[0] in body else [_ADDITIONAL, *keys]

    def _read_params(self, body: Object) -> Object:
        params = {name: value for name, value in body.items() if name not in _NOT_PARAMS}
        params |= as_object(body.get(_INFERENCE)) | given(
            toolChoice=as_object(body.get("toolConfig")).get("toolChoice")
        )
        for name, value in as_object(body.get(_ADDITIONAL)).items():
            params[f"{_ADDITIONAL}.{name}" if name in _OWN_PARAMS or name in params else name] = value
        return params

    def _read_messages(self, body: Object) -> Iterator[Message]:
        for part in _read_blocks(body.get("system")):
            yield Message("system", (part,))
        for message in as_list(body.get("messages")):
            if isinstance(message, dict):
                yield make_message(read_role(message), _read_blocks(message.get("content")))
            else:
                yield Message("user", (read_bare_part(message),))

    def _read_tools(self, body: Object) -> Iterable[Tool]:
        return [_read_tool(tool) for tool in objects(_list_tools(body)) if "cachePoint" not in tool]

    def _read_document(self, document: Object) -> Answer:
        if "message" not in as_object(document.get("output")) and not document.keys() & {"stopReason", "error"}:
            return NOT_UNDERSTOOD
        return _read_answer(document, as_object(as_object(document.get("output")).get("message")).get("content"))

    def _read_events(self, events: Iterable[Object]) -> Answer:
        response: Object = {}
        starts: dict[int | None, Object] = {}
        deltas: defaultdict[int | None, list[Object]] = defaultdict(list)
        stopped = False
        for name, value in (item for event in events for item in event.items()):
            fields = as_object(value)
            if name == "contentBlockDelta":
                deltas[as_index(fields.get("contentBlockIndex"))].append(as_object(fields.get("delta")))
            elif name == "contentBlockStart":
                starts[index := as_index(fields.get("contentBlockIndex"))] = as_object(fields.get("start"))
                deltas.setdefault(index, [])
            elif name in ("messageStop", "metadata"):
                response, stopped = response | fields, stopped or name == "messageStop"
            elif name == "error":
                response["error"] = value
        blocks = [block for index, own in deltas.items() for block in _join_deltas(starts.get(index, {}), own)]
        return replace(_read_answer(response, blocks), whole=stopped, terminated=stopped)


def _list_tools(body: Object) -> list[Any]:
    return [tool for tool in as_list(as_object(body.get("toolConfig")).get("tools")) if tool != _NO_TOOL]


def _read_tool(tool: Object) -> Tool:
    if spec := as_object(tool.get("toolSpec")):
        return read_function_tool(spec, as_object(spec.get("inputSchema")).get("json"))
    return Tool(name=as_name(as_object(tool.get("systemTool")).get("name")) or next(iter(tool), ""), native=tool)


def _read_deltas(event: Object) -> Iterator[Delta]:
    for name, value in event.items():
        fields = as_object(value)
        place = as_index(fields.get("contentBlockIndex"))
        block = as_object(fields.get("delta") or fields.get("start"))
        if name == "contentBlockStop":
            yield Delta(place, None)
        elif reasoning := as_object(block.get("reasoningContent")):
            fields = reasoning if "redactedContent" in reasoning else {"reasoningText": reasoning}
            yield Delta(place, _read_block({"reasoningContent": fields}))
        elif "toolUse" in block:
            yield Delta(place, _read_block({"toolUse": {"input": ""} | as_object(block["toolUse"])}))
        elif "text" in block:
            yield Delta(place, Text(as_text(block["text"])))


def _read_answer(response: Object, content: Any) -> Answer:
    parts, finish_reason = _read_blocks(content), as_name(response.get("stopReason"))
    is_optimized = as_object(response.get("performanceConfig")).get("latency") == "optimized"
    return Answer(
        model=as_name(as_object(as_object(response.get("trace")).get("promptRouter")).get("invokedModelId")),
        parts=parts,
        finish_reason=finish_reason,
        stop=read_stop(finish_reason, _STOPS, parts),
        usage=_read_usage(as_object(response.get("usage"))),
        raw_usage=response.get("usage"),
        service_tier="optimized" if is_optimized else as_name(as_object(response.get("serviceTier")).get("type")),
        error=find_error(response),
    )


def _read_usage(usage: Object) -> Usage:
    fresh, cache_read, cache_write, written = [
        as_count(usage.get(f"{name}Tokens")) for name in ("input", "cacheReadInput", "cacheWriteInput", "output")
    ]
    # Bedrock counts cached tokens apart from input, unless its own total shows that it did not.
    is_included = fresh is not None and usage.get("totalTokens") == total(fresh, written)
    is_included = is_included and (fresh or 0) >= (total(cache_read, cache_write) or 0)
    return Usage(
        input_tokens=fresh if is_included else total(fresh, cache_read, cache_write),
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        estimated=fresh is None or written is None,
    )


def _is_cache_point(block: Any) -> bool:
    return isinstance(block, dict) and "cachePoint" in block and len(block) == 1


def _read_blocks(content: Any) -> tuple[Part, ...]:
    """Cache points are left out: they say nothing to the model, and applications move them on every turn."""
    blocks = [block for block in as_list(content or None) if not _is_cache_point(block)]
    return tuple([_read_block(block) if isinstance(block, dict) else read_bare_part(block) for block in blocks])


def _read_block(block: Object) -> Part:
    kind = next((name for name, value in block.items() if value is not None and name != "type"), "unknown")
    value = block.get(kind)
    fields = as_object(value)
    match kind:
        case "text":
            return Text(as_text(value))
        case "json":
            return Text(dump(value).decode())
        case "toolUse" if fields.get("type") != "server_tool_use":
            arguments = {} if fields.get("input") is None else fields["input"]
            return ToolCall(name=as_text(fields.get("name")), arguments=arguments, id=as_name(fields.get("toolUseId")))
        # Only the result of a tool that Bedrock ran has a type.
        case "toolResult" if not fields.get("type"):
            parts, call_id = _read_blocks(fields.get("content")), as_name(fields.get("toolUseId"))
            return ToolResult(parts=parts, call_id=call_id, is_error=fields.get("status") == "error")
        case "reasoningContent" if "redactedContent" in fields:
            return Reasoning("", as_name(fields["redactedContent"]), redacted=True)
        case "reasoningContent":
            reasoning = as_object(fields.get("reasoningText"))
            return Reasoning(as_text(reasoning.get("text")), as_name(reasoning.get("signature")))
        case "citationsContent":
            return Text(_join(objects(fields.get("content")), "text"))
        case "guardContent" if "text" in fields:
            return Text(as_text(as_object(fields["text"]).get("text")))
        case "guardContent" if "image" in fields:
            return _read_media("image", as_object(fields["image"])) or Other(kind, block)
        case "image" | "document" | "video" | "audio":
            return _read_media(kind, fields) or Other(kind, block)
        case _:
            return Other(kind, block)


def _read_media(kind: MediaKind, fields: Object) -> Media | None:
    source, media_type = as_object(fields.get("source")), _MEDIA_TYPES[kind].get(as_text(fields.get("format")))
    data, location = as_name(source.get("bytes")), as_name(as_object(source.get("s3Location")).get("uri"))
    if text := as_name(source.get("text")) or _join(objects(source.get("content")), "text", "\n"):
        data = b64encode(clean(text).encode()).decode()
        media_type = media_type if media_type and media_type.startswith("text/") else "text/plain"
    if not (data or location):
        return None
    return Media(kind=kind, media_type=media_type, data=data, file_id=location, name=as_name(fields.get("name")))


def _join(holders: Iterable[Object], field: str, gap: str = "") -> str:
    return gap.join([as_text(holder.get(field)) for holder in holders])


def _join_bytes(holders: Iterable[Object], field: str) -> str:
    """Each piece of a blob is base64 by itself."""
    return b64encode(b"".join([decode_media(as_text(holder.get(field))) or b"" for holder in holders])).decode()


def _join_deltas(start: Object, deltas: list[Object]) -> Iterator[Object]:
    """The block that a stream has spelled out, as a whole reply has it. Some models give several the same index."""
    kinds: defaultdict[str, list[Any]] = defaultdict(list)
    for delta in deltas:
        for kind, value in delta.items():
            kinds[kind].append(value)
    for kind in dict.fromkeys([*kinds, *start]):
        begun, pieces = as_object(start.get(kind)), objects(kinds[kind])
        match kind:
            case "text":
                if text := "".join(map(as_text, kinds[kind])):
                    yield {kind: text}
            case "toolUse":
                yield {kind: begun | {"input": read_arguments(_join(pieces, "input"))}}
            case "toolResult":
                yield {kind: begun | {"content": [block for blocks in kinds[kind] for block in as_list(blocks)]}}
            case "reasoningContent":
                if reasoning := given(text=_join(pieces, "text") or None, signature=_join(pieces, "signature") or None):
                    yield {kind: {"reasoningText": reasoning}}
                for piece in pieces:
                    if "redactedContent" in piece:
                        yield {kind: {"redactedContent": piece["redactedContent"]}}
            case "image":
                sources = [as_object(piece.get("source")) for piece in pieces]
                data = _join_bytes(sources, "bytes")
                yield {kind: begun | {"source": {"bytes": data} if data else next(filter(None, sources), {})}}
            case "citation":  # The text that it supports has deltas of its own.
                pass
            case _:
                yield {kind: begun | given(deltas=kinds[kind])}


# Locating


def _split_at_cache_points(blocks: JsonNode) -> Iterator[tuple[list[JsonNode], JsonNode]]:
    """Each run of blocks with the cache point after it. Bedrock refuses one that has nothing to cache."""
    run: list[JsonNode] = []
    for node in blocks.items if blocks.value else ():
        if _is_cache_point(node.value):
            yield run, node
            run = []
        else:
            run.append(node)
    yield run, ABSENT


def _locate_blocks(content: JsonNode) -> list[RequestPart]:
    parts = []
    for nodes, cache_point in _split_at_cache_points(content):
        for node in nodes:
            parts.append(_locate_block(node) if isinstance(node.value, dict) else locate_text(node))
            parts[-1].wrapper = cache_point
    return parts


def _locate_block(block: JsonNode) -> RequestPart:
    if call := block["toolUse"]:
        name, call_id = as_text(call["name"].value), as_name(call["toolUseId"].value)
        return RequestPart("tool_call", block, content=call["input"], name=name, call_id=call_id)
    if result := block["toolResult"]:
        content, call_id = result["content"], as_name(result["toolUseId"].value)
        when_empty = {content: [{"text": NO_TEXT}]}
        return RequestPart("tool_result", block, _locate_blocks(content), call_id=call_id, when_empty=when_empty)
    if block["json"].value is not None:
        return RequestPart("text", block, content=block["json"])
    if isinstance((guarded := block["guardContent"]["text"]["text"]).value, str):
        return RequestPart("text", block, content=guarded)
    source = block["document"]["source"]
    if isinstance(source["text"].value, str):
        return RequestPart("media", block, [locate_text(source["text"])], name="document")
    if passages := source["content"] or block["searchResult"]["content"]:
        return RequestPart("media", block, _locate_blocks(passages), name="document")
    if len(cited := block["citationsContent"]["content"].items) == 1 and isinstance(cited[0]["text"].value, str):
        return RequestPart("text", block, content=cited[0]["text"])
    if cited:
        return RequestPart("media", block, _locate_blocks(block["citationsContent"]["content"]), name="citations")
    return locate_block(block, _read_block)


# Writing a request


def _write_history(turns: list[HistoryTurn], request: NeutralRequest, losses: Losses) -> list[Object]:
    marks_errors = any(name in request.model for name in ("anthropic.", "nova"))
    written = (message for turn in turns for message in _write_messages(turn, losses, marks_errors=marks_errors))
    if not (messages := merge_by_role(written, "content")):
        raise losses.refusal("its messages are all blank")
    if messages[0]["role"] != "user":
        losses.drop("the model's speaking first (the user says: Begin.)")
        messages.insert(0, {"role": "user", "content": [{"text": "Begin."}]})
    if request.is_prefilled and "text" in (last := messages[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # Claude refuses a prefill that ends in white space.
    if any(maker in request.model for maker in ("meta.", "mistral.")):
        messages = [each for message in messages for each in _separate_tool_blocks(message, losses)]
    names: set[str] = set()
    for message in messages:
        blocks = message["content"]
        if any("document" in block for block in blocks) and not any("text" in block for block in blocks):
            losses.drop("a document's standing alone (a text must go with it)")
            blocks.append({"text": "See the document."})
        inner = [each for block in blocks for each in block.get("toolResult", {}).get("content", ())]
        for document in [block["document"] for block in blocks + inner if "document" in block]:
            while document["name"] in names:  # No two may share a name.
                document["name"] += f" ({len(names) + 1})"
            names.add(document["name"])
    return messages


def _separate_tool_blocks(message: Object, losses: Losses) -> list[Object]:
    """The messages to send in place of one, for models that refuse tool calls or results beside anything else."""
    tools = [block for block in message["content"] if block.keys() & {"toolUse", "toolResult"}]
    rest = [block for block in message["content"] if not block.keys() & {"toolUse", "toolResult"}]
    if not (tools and rest):
        return [message]
    if message["role"] == "assistant":
        losses.drop("the model's words beside its tool calls")
        return [message | {"content": tools}]
    losses.drop(f"the user's speaking straight after a tool's result (the model says: {NO_TEXT})")
    pause = {"role": "assistant", "content": [{"text": NO_TEXT}]}
    return [message | {"content": tools}, pause, message | {"content": rest}]


def _write_additional(request: NeutralRequest, losses: Losses) -> Object:
    """The parameters that Converse leaves to each model's own format."""
    options = request.options
    if "anthropic." in request.model:
        budget = choose_budget(request, losses)
        return given(top_k=options.top_k, thinking=budget and {"type": "enabled", "budget_tokens": budget})
    losses.drop_given(top_k=options.top_k)
    if "gpt-oss" in request.model and options.effort in ("low", "medium", "high"):
        return {"reasoning_effort": options.effort}
    if options.budget:
        losses.drop("reasoning effort")
    return {}


def _write_tool_config(request: NeutralRequest, losses: Losses) -> Object:
    options = request.options
    if request.tools and options.tool_mode != "none":
        choice = {"tool": {"name": options.forced_tool}} if options.forced_tool else {"any": {}}
        # `auto` is the default, and several models refuse any choice.
        tools = [_write_tool(tool, losses) for tool in request.tools]
        return given(tools=tools, toolChoice=choice if options.tool_mode == "required" else None)
    if request.tools:
        losses.drop("the tools, since the tool choice none cannot be stated")
    if not any(turn.calls for turn in request.turns):
        return {}
    losses.drop("the lack of tools (one that is not to be called is offered, as tool calls in the history need one)")
    return {"tools": [_NO_TOOL]}


def _write_tool(tool: Tool, losses: Losses) -> Object:
    strict = True if tool.strict and is_strict_at_anthropic(tool.parameters) else None
    if tool.strict and not strict:
        losses.drop(f"strict on the tool {tool.name}")
    schema = {"json": tool.parameters}
    return {"toolSpec": given(name=tool.name, description=tool.description, inputSchema=schema, strict=strict)}


def _write_messages(turn: HistoryTurn, losses: Losses, *, marks_errors: bool) -> Iterator[tuple[str, list[Object]]]:
    yield turn.role, _write_blocks(turn.parts, losses)
    results = []
    for call in turn.answered:
        if not (content := _write_blocks(call.result or [], losses)):
            losses.drop(f"the emptiness of a tool's result (sent as {NO_TEXT})")
        result: Object = {"toolUseId": call.id, "content": content or [{"text": NO_TEXT}]}
        if call.is_error and not marks_errors:
            losses.drop("the mark of a failed tool call, which only Claude and Nova take")
        results.append({"toolResult": result | given(status="error" if call.is_error and marks_errors else None)})
    yield "user", results


def _write_blocks(parts: Sequence[RequestPiece], losses: Losses) -> list[Object]:
    # Bedrock refuses a block of text that is blank.
    return [_write_block(part, losses) for part in parts if not (isinstance(part, Text) and part.text.isspace())]


def _write_block(part: RequestPiece, losses: Losses) -> Object:
    match part:
        case Text(text):
            return {"text": text}
        case Reasoning():
            return write_reasoning(part)
        case HistoryToolCall():
            return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments_object(losses)}}
        case _:
            return _write_media(part, losses)


def write_reasoning(part: Reasoning) -> Object:
    signed = {"reasoningText": given(text=part.text, signature=part.signature)}
    return {"reasoningContent": {"redactedContent": part.signature} if part.redacted else signed}


def _write_media(media: Media, losses: Losses) -> Object:
    form = next((name for name, known in _MEDIA_TYPES[media.kind].items() if known == media.media_type), None)
    if not (form and media.data):
        raise refuse_media(media, losses)
    name = _NOT_IN_NAMES.sub(" ", media.name or "")[:_LONGEST_NAME].strip() or "document"
    return {
        media.kind: given(format=form, name=name if media.kind == "document" else None, source={"bytes": media.data})
    }


# Writing a reply


def _write_reply_block(reply: NeutralReply, piece: ReplyPiece) -> Object:
    if isinstance(piece, Reasoning):
        return write_reasoning(Reasoning(piece.text, MARK))
    if isinstance(piece, ReplyToolCall):
        arguments = reply.arguments_object(piece)
        return {"toolUse": {"toolUseId": piece.id_with_state, "name": piece.name, "input": arguments}}
    return {"text": piece.text}


class _FrameWriter(StreamWriter):
    content_type = CONTENT_TYPE

    def begin(self) -> Iterator[bytes]:
        yield write_event_frame("messageStart", {"role": "assistant"})

    def _open(self) -> Iterator[bytes]:
        if isinstance(call := self.piece, ReplyToolCall):
            start = {"toolUse": {"toolUseId": call.id_with_state, "name": call.name}}
            yield self._write_block_event("Start", start=start)

    def add(self, text: str) -> Iterator[bytes]:
        delta: Object = {"toolUse": {"input": text}} if isinstance(self.piece, ReplyToolCall) else {"text": text}
        is_reasoning = isinstance(self.piece, Reasoning)
        yield self._write_block_event("Delta", delta={"reasoningContent": delta} if is_reasoning else delta)

    def close(self, piece: ReplyPiece) -> Iterator[bytes]:
        if isinstance(piece, Reasoning):
            yield self._write_block_event("Delta", delta={"reasoningContent": {"signature": MARK}})
        yield self._write_block_event("Stop")

    def finish(self, reply: NeutralReply) -> Iterator[bytes]:
        yield write_event_frame("messageStop", {"stopReason": reply.spell_stop(_STOP_REASONS)})
        yield write_event_frame("metadata", _write_metadata(reply))

    def fail(self, error: Object) -> Iterator[bytes]:
        yield write_stream_error(error)

    def _write_block_event(self, name: str, **fields: Object) -> bytes:
        return write_event_frame(f"contentBlock{name}", {"contentBlockIndex": self.index, **fields})


def _write_metadata(reply: NeutralReply) -> Object:
    metadata = given(usage=_write_usage(reply), serviceTier=given(type=reply.service_tier))
    return metadata if reply.rebuilt_from else metadata | {"metrics": {"latencyMs": 0}}


def _write_usage(reply: NeutralReply) -> Object:
    usage = reply.fill_usage("input_tokens", "output_tokens")
    cached = total(usage.cache_read_tokens, usage.cache_write_tokens) or 0
    return given(
        inputTokens=usage.input_tokens and max(0, usage.input_tokens - cached),
        outputTokens=usage.output_tokens,
        totalTokens=total(usage.input_tokens, usage.output_tokens),
        cacheReadInputTokens=usage.cache_read_tokens,
        cacheWriteInputTokens=usage.cache_write_tokens,
    )

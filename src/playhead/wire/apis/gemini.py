"""Google's generateContent, on the Gemini API and on Vertex AI. Both take every field in snake_case as well."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any
from urllib.parse import parse_qs, parse_qsl, quote, unquote

from playhead.conversation import (
    Answer,
    ExtraUsage,
    Media,
    Message,
    Other,
    Part,
    Reasoning,
    Refusal,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    text_of,
)
from playhead.record import Usage
from playhead.wire.apis.base import (
    NOT_UNDERSTOOD,
    SYSTEM_ROLES,
    Stop,
    WireApi,
    choose_version,
    make_message,
    media_kind,
    read_arguments,
    read_content,
    read_function_tool,
    read_role,
    read_stop,
    total,
    with_value,
)
from playhead.wire.apis.gemini_arguments import is_fragment, join_streamed_calls
from playhead.wire.failures import find_error, find_finish_error
from playhead.wire.json_source import ABSENT, JsonNode
from playhead.wire.json_values import (
    Object,
    as_count,
    as_index,
    as_list,
    as_name,
    as_object,
    as_text,
    camel_case,
    camel_fields,
    dump,
    given,
    objects,
    parse,
)
from playhead.wire.request_parts import RequestPart, locate_block, locate_content, locate_message, locate_tool
from playhead.wire.sse import TORN
from playhead.wire.translate.neutral import (
    HistoryToolCall,
    HistoryTurn,
    NeutralReply,
    NeutralRequest,
    ReplyPiece,
    ReplyToolCall,
    RequestPiece,
)
from playhead.wire.translate.params import Losses, NeutralParams, UnreadParams, read_tool_choice
from playhead.wire.translate.requests import merge_by_role, split_system
from playhead.wire.translate.schemas import read_gemini_schema
from playhead.wire.translate.signatures import STAND_IN, pack_signature
from playhead.wire.translate.stream_writer import JSON, Delta, DeltaReader, StreamWriter, write_event

_MODEL = re.compile(r"/(models|tunedModels|endpoints)/([^/?]+)(?=(?::|%3[Aa])(?:streamG|g)enerateContent)")
_FILTERS = (
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE", "ESCALATION", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_STOPS: dict[str, Stop] = {"STOP": "end", "MAX_TOKENS": "length", **dict.fromkeys(_FILTERS, "filtered")}
_NUMBERED_FINISHES = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
"""Google's gRPC-style clients ask for enums as numbers. Past these, the two services number them differently."""
_TRAFFIC_TIERS = {
    "ON_DEMAND_PRIORITY": "priority",
    "ON_DEMAND_FLEX": "flex",
    "ON_DEMAND_OFFPEAK": "offpeak",
    "PROVISIONED_THROUGHPUT": "provisioned",
}
"""The service tier that each of Vertex AI's values of `trafficType` stands for."""
_STATUS_WORDS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}
_NOT_PARAMS = frozenset({"model", "contents", "systemInstruction", "tools", "labels", "generationConfig"})
_TOP_LEVEL = _NOT_PARAMS | {"toolConfig", "safetySettings", "cachedContent", "serviceTier", "store"}
_FILE_API = "https://generativelanguage.googleapis.com/"

_NUMBERED_MODES = {1: "auto", 2: "any", 3: "none", 4: "validated"}
_MAX_STOPS = 5
_MAX_BUDGET = 24576
_MODES = {None: None, "auto": "AUTO", "none": "NONE", "required": "ANY"}
_FINISHES = {"end": "STOP", "length": "MAX_TOKENS", "tool_calls": "STOP", "filtered": "SAFETY"}


class Gemini(WireApi):
    name = "gemini"
    family = "gemini"
    endpoint = re.compile(r":(?:streamG|g)enerateContent$")
    operation = "generate_content"
    public_path = "/v1beta/models/{model}:generateContent"
    sdk_path = r"/v\d\w{0,8}/(?:models|tunedModels|projects|publishers)/"
    has_distinct_path = True
    key_header = "x-goog-api-key"
    header_prefix = "x-goog-"
    sdk_header = "x-goog-api-client"
    error_type_key = "status"
    tool_names = (r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}", "a letter or _, then up to 127 of those, digits and .:-")
    overloaded_status = 503
    streams_arrays = True
    requires_utf8 = False
    schema_places = (("responseJsonSchema",), ("responseSchema",))
    history_key = "contents"
    choices_key = "candidates"
    system_keys = ("systemInstruction", "system_instruction")
    roles_kept_apart = SYSTEM_ROLES
    blocks_key = "parts"
    joined_roles = (("user", "user"), ("assistant", "assistant"))
    terminal = re.compile(rb'"(?:finishReason|blockReason)": ?["\d]|data:(?<![^\r\n]data:) ?\{ ?"error"')
    ends_at_terminal = False
    spellings = {"max_tokens": ("maxOutputTokens",), "stop": ("stopSequences",), "n": ("candidateCount",)}

    def model_of(self, path: str, body: Object) -> str | None:
        found = _MODEL.search(path)
        return (unquote(found[2]) if found else as_text(body.get("model"))).removeprefix("models/") or None

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        model = model.removeprefix("models/")
        # At Vertex AI a tuned model stands right below its location, and Google's own do not.
        publisher = "/publishers/google" if "/locations/" in path and "/publishers/" not in path else ""
        path = _MODEL.sub(f"{publisher}/models/{quote(model, safe='@')}", path, count=1)
        return path, body | {"model": f"models/{model}"} if "model" in body else body

    def with_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return path.partition("?")[0].replace(":generate", ":streamGenerate") + "?alt=sse", body

    def without_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return path.partition("?")[0].replace(":streamGenerate", ":generate"), body

    def path_at(self, base_url: str = "", like: str = "", key_header: str | None = None) -> str:
        old_path, _, old_query = like.partition("?")
        query = "?alt=sse" if "sse" in parse_qs(old_query).get("alt", ()) else ""
        ending = old_path.rpartition("/")[2] or "-:generateContent"
        return f"{choose_version(base_url, like, '/v1beta')}/models/{ending}{query}"

    def error_body(self, status: int, code: str, message: str) -> bytes:
        word = _STATUS_WORDS.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
        detail = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "playhead"}
        return dump({"error": {"code": status, "message": message, "status": word, "details": [detail]}})

    def normalize_fields(self, holder: Object) -> Object:
        return camel_fields(holder)

    def read_schema(self, schema: Any) -> Any:
        return read_gemini_schema(schema)

    def read_own_params(self, params: UnreadParams, options: NeutralParams) -> None:
        media_type = params.take(str, "responseMimeType")
        if media_type not in (None, "text/plain", "application/json"):
            raise params.losses.refusal(f"it asks for an answer of type {media_type}")
        options.schema = read_gemini_schema(params.take(dict, "responseJsonSchema", "responseSchema"))
        options.wants_json = media_type == "application/json" or options.schema is not None
        options.strict = True
        thinking, calling = params.group("thinkingConfig"), params.group("toolConfig").group("functionCallingConfig")
        options.effort = as_text(thinking.take(str, "thinkingLevel")).lower() or None
        budget = thinking.take(int, "thinkingBudget")
        options.budget = as_count(budget)
        if budget == -1:  # The model decides.
            options.effort = options.effort or "medium"
        mode, names = calling.take(str | int, "mode"), calling.take(list, "allowedFunctionNames") or []
        read_tool_choice(_NUMBERED_MODES.get(mode, mode), list(map(as_text, names)), options, params.losses)

    def write_request(self, request: NeutralRequest, losses: Losses) -> Object:
        options = request.options
        system, turns = split_system(request.turns, losses)
        if turns[0].calls:  # Gemini refuses a call that follows nothing.
            turns.insert(0, HistoryTurn("user", [Text("Begin.")]))
        losses.drop_given(
            user=request.user, parallel_tool_calls=False if options.parallel_tool_calls is False else None
        )
        declarations = [_write_declaration(tool, losses) for tool in request.tools]
        calling = given(
            mode=_MODES[options.tool_mode], allowedFunctionNames=options.forced_tool and [options.forced_tool]
        )
        return given(
            systemInstruction=given(parts=[{"text": text} for text in system]),
            contents=merge_by_role((content for turn in turns for content in _write_contents(turn, losses)), "parts"),
            tools=declarations and [{"functionDeclarations": declarations}],
            toolConfig=given(functionCallingConfig=calling),
            generationConfig=_write_generation(options, losses),
        )

    def asks_for_reasoning(self, body: Object) -> bool:
        return bool(camel_fields(self._read_params(body).get("thinkingConfig")).get("includeThoughts"))

    def make_delta_reader(self) -> DeltaReader:
        return _ChunkReader().read

    def make_stream_writer(self, reply: NeutralReply) -> StreamWriter:
        return _ResponseWriter(reply)

    def _write_document(self, reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
        return _write_last_response(reply, pieces)

    def with_tool(self, body: Object, tool: JsonNode) -> Object:
        tools = as_list(body.get("tools"))
        if isinstance(tool.key, str) and camel_case(tool.key) != "functionDeclarations":
            return body | {"tools": [*tools, {tool.key: tool}]}
        for at, entry in enumerate(map(as_object, tools)):
            if key := next((key for key in entry if camel_case(key) == "functionDeclarations"), None):
                return body | {"tools": with_value(tools, [str(at), key], [*as_list(entry[key]), tool])}
        return body | {"tools": [{"functionDeclarations": [tool]}, *tools]}

    def text_message(self, role: str, text: str) -> Object:
        return {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]}

    def text_block(self, text: str) -> Object:
        return {"text": text}

    def locate_messages(self, body: JsonNode) -> Iterator[RequestPart]:
        system = _get_member(body, "systemInstruction")
        if parts := _locate_parts(system):
            yield locate_message(system, "system", parts)
        for content in body["contents"].items:
            yield locate_message(content, read_role(as_object(content.value)), _locate_parts(content))

    def locate_tools(self, body: JsonNode) -> Iterator[RequestPart]:
        for member in (member for tool in body["tools"].items for member in tool.fields):
            if (kind := camel_case(str(member.key))) == "functionDeclarations":
                yield from (locate_tool(function, as_text(function["name"].value)) for function in member.items)
            elif member.value is not None:
                yield locate_tool(member, kind)

    def _prepend_system(self, text: str, own: Any) -> Any:
        parts = [{"text": own}] if own and isinstance(own, str) else as_list(as_object(own).get("parts"))
        return as_object(own) | {"parts": [{"text": text}, *parts]}

    def _read_messages(self, body: Object) -> Iterator[Message]:
        for part in _read_content(camel_fields(body).get("systemInstruction")).parts:
            yield Message("system", (part,))
        yield from map(_read_content, as_list(body.get("contents")))

    def _read_tools(self, body: Object) -> Iterator[Tool]:
        for tool in objects(body.get("tools")):
            for kind, definition in camel_fields(tool).items():
                if kind == "functionDeclarations":
                    for function in map(camel_fields, objects(definition)):
                        yield read_function_tool(
                            function, function.get("parametersJsonSchema", function.get("parameters"))
                        )
                elif definition is not None:
                    yield Tool(name=kind, native={kind: definition})

    def _read_params(self, body: Object) -> Object:
        fields = camel_fields(body)
        settings = {name: value for name, value in fields.items() if name not in _NOT_PARAMS}
        return camel_fields(fields.get("generationConfig")) | settings

    def _asks_for_stream(self, path: str, body: Object) -> bool:
        return "streamGenerateContent" in path

    def _find_place(self, body: Object, name: str) -> list[str]:
        keys = name.split(".")
        if camel_case(keys[0]) not in _TOP_LEVEL | camel_fields(body).keys():
            keys.insert(0, "generationConfig")
        place: list[str] = []
        holder = body
        for depth, key in enumerate(keys):
            # Deeper keys may be the caller's own, such as a schema's properties, so those are added as typed.
            new = camel_case(key) if depth == 0 or (depth == 1 and place[0] != "labels") else key
            place.append(next((known for known in holder if camel_case(known) == camel_case(key)), new))
            holder = as_object(holder.get(place[-1]))
        return place

    def _read_document(self, document: Object) -> Answer:
        if not camel_fields(document).keys() & {"candidates", "promptFeedback", "usageMetadata", "error"}:
            return NOT_UNDERSTOOD
        return _read_answer([document], complete=True)

    def _read_events(self, events: Iterable[Object]) -> Answer:
        return _read_answer(events, complete=False)


class _ChunkReader:
    """Tells what each chunk adds to the answer."""

    def __init__(self) -> None:
        self._holds_calls = False

    def read(self, event: Object) -> Iterator[Delta]:
        candidate = next((each for each in objects(event.get("candidates")) if not as_index(each.get("index"))), {})
        for raw in as_list(as_object(candidate.get("content")).get("parts")):
            call = as_object(raw).get("functionCall")
            # A call that comes in fragments waits for the whole reply, and so do those after it.
            self._holds_calls = self._holds_calls or is_fragment(as_object(call))
            if call is None or not self._holds_calls:
                for part in read_content([raw], _read_part):
                    yield Delta(object() if isinstance(part, ToolCall) else None, part)


def _read_answer(chunks: Iterable[Object], *, complete: bool) -> Answer:
    reply: Object = {}
    usage: Object = {}
    raw_parts: list[Any] = []
    finish_reason = finish_message = error = None
    queries: set[str] = set()
    extras: set[ExtraUsage] = set()
    is_torn = False
    for chunk in chunks:
        is_torn = chunk is TORN
        reply |= chunk
        error = error or find_error(chunk)
        counts = as_object(chunk.get("usageMetadata"))
        if "promptTokenCount" in counts:  # Running totals, restated whole.
            usage.clear()
        usage |= counts
        for candidate in objects(chunk.get("candidates")):
            if not as_index(candidate.get("index")):
                raw_parts += as_list(as_object(candidate.get("content")).get("parts"))
                finish_reason = _read_word(candidate.get("finishReason"), _NUMBERED_FINISHES) or finish_reason
                finish_message = as_name(candidate.get("finishMessage")) or finish_message
                if grounding := as_object(candidate.get("groundingMetadata")):
                    for key in ("webSearchQueries", "imageSearchQueries"):
                        queries.update(map(as_text, as_list(grounding.get(key))))
                    if any("maps" in source for source in objects(grounding.get("groundingChunks"))):
                        extras.add(ExtraUsage("Google Maps grounding"))
                break
    pieces = list(read_content(join_streamed_calls(raw_parts), _read_part))
    feedback = as_object(reply.get("promptFeedback"))
    if blocked := _read_word(feedback.get("blockReason"), {}):
        pieces.append(Refusal(as_name(feedback.get("blockReasonMessage")) or f"The prompt was blocked: {blocked}."))
    parts, finish_reason = tuple(_join_parts(pieces)), finish_reason or blocked
    whole = complete or (finish_reason is not None and not is_torn)
    stop = "filtered" if blocked else read_stop(finish_reason, _STOPS, parts)
    if finish_reason == "UNEXPECTED_TOOL_CALL" and ToolCall in map(type, parts):
        # The call is whole, though its tool was not declared, and the SDK hands it to the application.
        stop = "tool_calls"
    elif stop == "other":
        error = error or find_finish_error(finish_reason, finish_message)
    return Answer(
        id=as_name(reply.get("responseId")),
        model=as_name(reply.get("modelVersion")),
        parts=parts,
        finish_reason=finish_reason,
        stop=stop,
        usage=_read_usage(usage, final=whole),
        raw_usage=usage or None,
        billed_searches=count_billed_searches(len(queries - {""}), as_text(reply.get("modelVersion"))),
        service_tier=as_name(usage.get("serviceTier")) or _TRAFFIC_TIERS.get(as_text(usage.get("trafficType"))),
        extra_usage=tuple(extras),
        error=error,
        whole=whole,
    )


def count_billed_searches(count: int, model: str) -> int:
    """Models before Gemini 3 charge once for a grounded prompt. Later ones charge for each different query."""
    return min(count, 1) if "gemini-1." in model or "gemini-2." in model else count


def _read_word(value: Any, names: dict[int, str]) -> str | None:
    """An enum's value, which may come as a number."""
    if number := as_count(value):
        return names.get(number, str(number))
    return None if as_text(value).endswith("_UNSPECIFIED") else as_name(value)


def _join_parts(pieces: list[Part]) -> Iterator[Part]:
    """A stream's parts, with each run of text or of thought made one."""
    for kind, run in groupby(pieces, key=type):
        if kind is Text:
            yield Text(text_of(tuple(run)))
        elif kind is Reasoning:
            thoughts = [piece for piece in run if isinstance(piece, Reasoning)]
            signature = next((thought.signature for thought in thoughts if thought.signature), None)
            yield Reasoning("".join([thought.text for thought in thoughts]), signature)
        else:
            yield from run


def _read_usage(usage: Object, *, final: bool) -> Usage:
    sent = total(as_count(usage.get("promptTokenCount")), as_count(usage.get("toolUsePromptTokenCount")))
    thoughts = as_count(usage.get("thoughtsTokenCount"))
    written = total(as_count(usage.get("candidatesTokenCount")), thoughts)
    final = final and sent is not None
    return Usage(
        input_tokens=sent,
        # Gemini leaves out a count that is zero.
        output_tokens=0 if written is None and final else written,
        cache_read_tokens=as_count(usage.get("cachedContentTokenCount")),
        reasoning_tokens=thoughts,
        estimated=not final,
    )


def _read_content(content: Any) -> Message:
    if isinstance(content, dict) and content.keys() & {"parts", "role"}:
        return make_message(read_role(content), read_content(content.get("parts"), _read_part))
    return Message("user", read_content(content, _read_part))


def _read_part(raw: Object) -> Part:
    if len(raw) == 1 and isinstance(text := raw.get("text"), str):
        return Text(text)
    part = camel_fields(raw)
    signature = as_name(part.get("thoughtSignature"))
    if name := as_name((call := as_object(part.get("functionCall"))).get("name")):
        arguments = read_arguments(call.get("args"))
        return ToolCall(name=name, arguments=arguments, id=as_name(call.get("id")), signature=signature)
    if result := as_object(part.get("functionResponse")):
        response = result.get("response")
        return ToolResult(
            parts=(Text(dump(response).decode()), *read_content(result.get("parts"), _read_part)),
            call_id=as_name(result.get("id")),
            name=as_name(result.get("name")),
            is_error=as_object(response).keys() == {"error"},
        )
    if media := camel_fields(part.get("inlineData") or part.get("fileData")):
        return _read_media(media)
    if isinstance(text := part.get("text"), str):
        return Reasoning(text, signature) if part.get("thought") else Text(text)
    kind = next((key for key in part if key not in ("thought", "thoughtSignature")), None)
    return Other(kind, raw) if kind else Reasoning("", signature)


def is_held_file(uri: str | None) -> bool:
    """Whether only Google can read what an address names."""
    return uri is not None and uri.startswith((_FILE_API, "gs://", "files/"))


def _read_media(media: Object) -> Media:
    media_type, uri = as_name(media.get("mimeType")), as_name(media.get("fileUri"))
    is_held = is_held_file(uri)
    return Media(
        kind=media_kind(media_type),
        media_type=media_type,
        data=as_name(media.get("data")),
        url=None if is_held else uri,
        file_id=uri if is_held else None,
        name=as_name(media.get("displayName")),
    )


def _locate_parts(content: JsonNode) -> list[RequestPart]:
    return locate_content(content["parts"] if content["parts"] or content["role"] else content, _locate_part)


def _locate_part(node: JsonNode) -> RequestPart:
    if call := _get_member(node, "functionCall") or _get_member(node, "toolCall"):
        name, call_id = as_text(call["name"].value), as_name(call["id"].value)
        signature = _get_member(node, "thoughtSignature")
        return RequestPart("tool_call", node, content=call["args"], name=name, call_id=call_id, signature=signature)
    if result := _get_member(node, "functionResponse") or _get_member(node, "toolResponse"):
        name, call_id, response = as_text(result["name"].value), as_name(result["id"].value), result["response"]
        parts = [RequestPart("text", response, content=response)] if response else []
        parts += locate_content(result["parts"], _locate_part)
        return RequestPart("tool_result", node, parts, name=name, call_id=call_id, when_empty={response: {}})
    if code := _get_member(node, "executableCode"):
        return RequestPart("tool_call", node, content=code["code"], name="code execution")
    if outcome := _get_member(node, "codeExecutionResult"):
        return RequestPart("tool_result", node, content=outcome["output"], name="code execution")
    return locate_block(node, _read_part)


def _get_member(node: JsonNode, name: str) -> JsonNode:
    """The member that has this camelCase name in either spelling, unless it is null."""
    return next((each for each in node.fields if camel_case(str(each.key)) == name and each.value is not None), ABSENT)


# Writing a request


def _write_generation(options: NeutralParams, losses: Losses) -> Object:
    if len(options.stop) > _MAX_STOPS:
        losses.drop(f"stop sequences after the first {_MAX_STOPS}")
    return given(
        maxOutputTokens=options.max_tokens,
        temperature=losses.clamp("temperature", options.temperature, 0, 2),
        topP=losses.clamp("top_p", options.top_p, 0, 1),
        topK=options.top_k,
        seed=losses.clamp("seed", options.seed, -(2**31), 2**31 - 1),
        frequencyPenalty=options.frequency_penalty,
        presencePenalty=options.presence_penalty,
        stopSequences=options.stop[:_MAX_STOPS],
        responseMimeType="application/json" if options.wants_json else None,
        responseJsonSchema=options.schema,
        thinkingConfig=given(thinkingBudget=losses.clamp("the thinking budget", options.budget, 0, _MAX_BUDGET)),
    )


def _write_declaration(tool: Tool, losses: Losses) -> Object:
    if tool.strict:
        losses.drop("strict on tools")
    return given(name=tool.name, description=tool.description, parametersJsonSchema=tool.parameters)


def _write_contents(turn: HistoryTurn, losses: Losses) -> Iterator[tuple[str, list[Object]]]:
    parts = [_write_part(part, losses) for part in turn.parts]
    # Gemini signs the first call of each step, and refuses a step with no signature.
    if first_call := next((part for part in parts if "functionCall" in part), None):
        first_call.setdefault("thoughtSignature", STAND_IN)
    yield "model" if turn.role == "assistant" else "user", parts
    answered = turn.answered
    # Only the newest models take media inside a response; all take it alongside.
    attached = [_write_media(media) for call in answered for media in call.result_media]
    yield "user", [*map(_write_response, answered), *attached]


def _write_part(part: RequestPiece, losses: Losses) -> Object:
    match part:
        case Text(text):
            return {"text": text}
        case Reasoning(text, signature):
            return {"text": text, "thought": True, "thoughtSignature": signature}
        case HistoryToolCall():
            call = {"id": part.id, "name": part.name, "args": part.arguments_object(losses)}
            return given(functionCall=call, thoughtSignature=part.signature)
        case _:
            return _write_media(part)


def _write_response(call: HistoryToolCall) -> Object:
    text = call.result_text
    # Python writes and reads these two words as numbers, which no provider does.
    response = None if "NaN" in text or "Infinity" in text else parse(text)
    if call.is_error or not isinstance(response, dict):
        response = {"error" if call.is_error else "output": text}
    return {"functionResponse": {"id": call.id, "name": call.name, "response": response}}


def _write_media(media: Media) -> Object:
    if media.data:
        return {"inlineData": {"mimeType": media.media_type, "data": media.data}}
    return {"fileData": given(mimeType=media.media_type, fileUri=media.url)}


# Writing a reply


def _write_chunk(reply: NeutralReply, pieces: list[ReplyPiece], finish: str | None = None) -> Object:
    parts = [_write_reply_part(reply, piece) for piece in pieces] or [{"text": ""}]
    candidate = given(content={"role": "model", "parts": parts}, finishReason=finish, index=0)
    return {"candidates": [candidate], "modelVersion": reply.model, "responseId": reply.id}


def _write_last_response(reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
    response = _write_chunk(reply, pieces, reply.spell_stop(_FINISHES))
    return response | {"usageMetadata": _write_usage(reply)} if reply.is_counted or reply.rebuilt_from else response


class _ResponseWriter(StreamWriter):
    """Gemini's stream is a sequence of responses, as server-sent events or in a JSON array."""

    streams_arguments = False

    def __init__(self, reply: NeutralReply) -> None:
        super().__init__(reply)
        self._is_array, self._separator = ("alt", "sse") not in parse_qsl(reply.path.partition("?")[2]), b"["
        if self._is_array:
            self.content_type = JSON

    def add(self, text: str) -> Iterator[bytes]:
        if not isinstance(self.piece, ReplyToolCall):
            yield self._encode(_write_chunk(self.reply, [type(self.piece)(text)]))

    def close(self, piece: ReplyPiece) -> Iterator[bytes]:
        if isinstance(piece, ReplyToolCall):
            yield self._encode(_write_chunk(self.reply, [piece]))

    def finish(self, reply: NeutralReply) -> Iterator[bytes]:
        yield self._encode(_write_last_response(reply, [])) + (b"]" if self._is_array else b"")

    def fail(self, error: Object) -> Iterator[bytes]:
        # Gemini breaks into server-sent events with bare JSON, which is the form that its SDKs look for.
        yield self._encode(error) + b"]" if self._is_array else dump(error) + b"\n"

    def _encode(self, response: Object) -> bytes:
        separator, self._separator = self._separator, b",\r\n"
        return separator + dump(response) if self._is_array else write_event(response)


def _write_reply_part(reply: NeutralReply, piece: ReplyPiece) -> Object:
    if isinstance(piece, Reasoning):
        return {"text": piece.text, "thought": True}
    if not isinstance(piece, ReplyToolCall):
        return {"text": piece.text}
    part: Object = {"functionCall": {"id": piece.id, "name": piece.name, "args": reply.arguments_object(piece)}}
    return part | {"thoughtSignature": pack_signature(piece.state)} if piece.state else part


def split_thoughts(usage: Usage) -> tuple[int | None, int | None]:
    """The tokens of the answer and those of its thoughts, which Gemini counts apart."""
    written, thoughts = usage.output_tokens, usage.reasoning_tokens
    if thoughts and written is not None:
        thoughts = min(thoughts, written) or None
    return written and written - (thoughts or 0), thoughts


def _write_usage(reply: NeutralReply) -> Object:
    usage = reply.fill_usage("input_tokens", "output_tokens")
    written, thoughts = split_thoughts(usage)
    return given(
        promptTokenCount=usage.input_tokens,
        candidatesTokenCount=written,
        totalTokenCount=None if reply.rebuilt_from else total(usage.input_tokens, usage.output_tokens),
        cachedContentTokenCount=usage.cache_read_tokens,
        thoughtsTokenCount=thoughts,
    )

"""Google's Interactions API, on the Gemini API and on Vertex AI.

A history and an answer are both lists of steps. Before May 2026 they were turns with roles and a flat list of
`outputs`, which recordings of that time hold and Lyria's models still send. Those are read too.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from playhead.conversation import (
    Answer,
    ApiError,
    ExtraUsage,
    Media,
    Message,
    Part,
    Reasoning,
    Refusal,
    Role,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from playhead.record import Usage
from playhead.wire.apis.base import (
    GAP,
    NOT_UNDERSTOOD,
    SYSTEM_ROLES,
    Stop,
    WireApi,
    choose_version,
    make_message,
    read_arguments,
    read_content,
    read_function_tool,
    read_native_tool,
    read_other_part,
    read_role,
    read_stop,
    total,
    with_value,
)
from playhead.wire.apis.gemini import Gemini, count_billed_searches, is_held_file, split_thoughts
from playhead.wire.failures import find_error, read_error
from playhead.wire.json_source import JsonNode
from playhead.wire.json_values import (
    Object,
    as_count,
    as_index,
    as_list,
    as_name,
    as_object,
    as_text,
    dump,
    given,
    objects,
    parse_object,
)
from playhead.wire.provenance import HISTORY_PARAMS
from playhead.wire.request_parts import RequestPart, locate_block, locate_content, locate_message, locate_tool
from playhead.wire.side_effects import Hazard
from playhead.wire.sse import DONE, is_event_stream, read_events
from playhead.wire.translate.neutral import (
    Content,
    HistoryToolCall,
    HistoryTurn,
    NeutralReply,
    NeutralRequest,
    ReplyPiece,
    ReplyToolCall,
)
from playhead.wire.translate.params import Losses, NeutralParams, UnreadParams, read_tool_choice
from playhead.wire.translate.requests import split_system
from playhead.wire.translate.signatures import MARK, STAND_IN
from playhead.wire.translate.stream_writer import Delta, DeltaReader, StreamWriter

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("completed", "requires_action"), "end"),
    **dict.fromkeys(("incomplete", "budget_exceeded", "requires_continuation"), "length"),
}
_STATUSES = {"end": "completed", "tool_calls": "requires_action", "length": "incomplete", "filtered": "incomplete"}
_LAST_EVENTS = ("interaction.completed", "interaction.complete", "interaction.failed")
_MEDIA = ("image", "audio", "video", "document")
_CONTENT = ("text", *_MEDIA)
_SPEAKERS: dict[str, Role] = {"user_input": "user", "system_input": "system", "model_output": "assistant"}

_NOT_PARAMS = frozenset({"model", "input", "system_instruction", "tools", "labels", "stream", "generation_config"})
_TOP_LEVEL = _NOT_PARAMS | {
    *("agent", "agent_config", "background", "cache_control", "cached_content", "continuation_token", "environment"),
    *("input_mode", "previous_interaction_id", "response_format", "response_mime_type", "response_modalities"),
    *("safety_settings", "service_tier", "store", "webhook_config"),
}
_MODES = {None: None, "auto": "auto", "none": "none", "required": "any"}
_LEVELS = {"none": "minimal", "xhigh": "high", "max": "high"}
_HAZARDS = {
    "agent": Hazard(True, "The provider would run its agent again, with the agent's own tools."),
    "environment": Hazard(True, "The call would work in a hosted environment again, and may change its files."),
    "webhook_config": Hazard(True, "The provider would call the request's webhooks again."),
}


class GeminiInteractions(WireApi):
    name = "gemini-interactions"
    family = "gemini"
    endpoint = re.compile(r"/interactions$")
    operation = "generate_content"
    public_path = "/v1beta/interactions"
    sdk_path = r"(?:/v\d\w{0,8})?/interactions/?$"
    relayed_path = "/interactions/"
    key_header = Gemini.key_header
    header_prefix = Gemini.header_prefix
    sdk_header = Gemini.sdk_header
    portable_headers = ("api-revision",)
    error_type_key = "code"
    tool_names = Gemini.tool_names
    overloaded_status = 503
    schema_places = (("response_format", "schema"),)
    echoes_tools = True
    holds_history = True
    history_key = "input"
    merged_roles = ("assistant", "user")
    system_keys = ("system_instruction",)
    roles_kept_apart = SYSTEM_ROLES
    terminal = re.compile(rb'"event_type": ?"(?:interaction\.(?:completed?|failed)|error)"')
    spellings = {
        "max_tokens": ("max_output_tokens",),
        "stop": ("stop_sequences",),
        "top_p": ("top_p",),
        "reasoning_effort": ("thinking_level",),
    }

    def model_of(self, path: str, body: Object) -> str | None:
        return as_text(body.get("model") or body.get("agent")).removeprefix("models/") or None

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        if "agent" in body and not model.removeprefix("models/").startswith(("gemini-", "gemma-")):
            return path, body | {"agent": model}
        return path, _omit(body, "agent", "agent_config") | {"model": model}

    def path_at(self, base_url: str = "", like: str = "", key_header: str | None = None) -> str:
        return f"{choose_version(base_url, like, '/v1beta')}/interactions"

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return dump({"error": {"code": code, "message": message}})

    def hazards(self, body: Object) -> list[Hazard]:
        return [hazard for name, hazard in _HAZARDS.items() if body.get(name)] + super().hazards(body)

    def read_own_params(self, params: UnreadParams, options: NeutralParams) -> None:
        if params.take(object, "agent") or params.take(object, "environment"):
            raise params.losses.refusal("it asks for an agent or an environment that the original provider runs")
        media_type = params.take(str, "response_mime_type")
        for form in objects(params.take(dict | list, "response_format")):
            if form.get("type") in _MEDIA:
                raise params.losses.refusal(f"it asks for {form['type']} output, and a translated reply holds text")
            is_schema = form.get("type") != "text"
            options.schema = (form if is_schema else as_object(form.get("schema"))) or None
            media_type = as_name(form.get("mime_type")) or media_type
        if media_type not in (None, "text/plain", "application/json"):
            raise params.losses.refusal(f"it asks for an answer of type {media_type}")
        options.wants_json = media_type == "application/json" or options.schema is not None
        options.strict = True
        options.effort = as_text(params.take(str, "thinking_level")).lower() or None
        params.take(str, "thinking_summaries")  # It decides only what the reply shows.
        if params.take(bool, "store"):
            params.losses.drop("store")
        choice = params.take(str | dict, "tool_choice")
        allowed = as_object(as_object(choice).get("allowed_tools"))
        mode, names = as_name(choice) or allowed.get("mode"), list(map(as_text, as_list(allowed.get("tools"))))
        read_tool_choice(mode, names, options, params.losses)

    def write_request(self, request: NeutralRequest, losses: Losses) -> Object:
        options = request.options
        system, turns = split_system(request.turns, losses)
        if turns[0].calls:  # Gemini refuses a call that follows nothing.
            turns.insert(0, HistoryTurn("user", [Text("Begin.")]))
        losses.drop_given(
            user=request.user,
            top_k=options.top_k,
            frequency_penalty=options.frequency_penalty,
            presence_penalty=options.presence_penalty,
            parallel_tool_calls=False if options.parallel_tool_calls is False else None,
        )
        if any(tool.strict for tool in request.tools):
            losses.drop("strict on tools")
        if level := _LEVELS.get(options.effort or ""):
            losses.drop(f"reasoning effort {options.effort} (sent as {level})")
        forced = options.forced_tool and {"allowed_tools": {"mode": "any", "tools": [options.forced_tool]}}
        steps = [step for turn in turns for step in _write_steps(turn, losses)]
        form = given(type="text", mime_type="application/json", schema=options.schema)
        return given(
            model=request.model,
            system_instruction=GAP.join(system) or None,
            input=steps if request.is_rebuilt else sign_steps(steps),
            tools=[
                given(type="function", name=tool.name, description=tool.description, parameters=tool.parameters)
                for tool in request.tools
            ],
            response_format=form if options.wants_json else None,
            generation_config=given(
                max_output_tokens=options.max_tokens,
                temperature=losses.clamp("temperature", options.temperature, 0, 2),
                top_p=losses.clamp("top_p", options.top_p, 0, 1),
                seed=losses.clamp("seed", options.seed, -(2**31), 2**31 - 1),
                stop_sequences=options.stop,
                thinking_level=level or options.effort,
                tool_choice=forced or _MODES[options.tool_mode],
            ),
            # This API stores a call unless it is told not to.
            store=None if request.is_rebuilt else False,
        )

    def asks_for_reasoning(self, body: Object) -> bool:
        return self._read_params(body).get("thinking_summaries") == "auto"

    def make_delta_reader(self) -> DeltaReader:
        return _read_deltas

    def make_stream_writer(self, reply: NeutralReply) -> StreamWriter:
        return _EventWriter(reply)

    def _write_document(self, reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
        return _write_ending(reply) | {"steps": [_write_reply_step(reply, piece) for piece in pieces]}

    def read_output(self, reply: bytes) -> list[Object]:
        text = reply.decode("utf-8-sig", errors="replace").lstrip()
        return _list_output(_join_events(read_events(text))[0] if is_event_stream(text) else parse_object(reply) or {})

    def with_history(self, body: Object, earlier: Sequence[tuple[Object, list[Object]]]) -> Object:
        # The provider carries over neither the system instruction nor the tools.
        steps = _list_steps(body.get("input"))
        is_resumed = bool(body.get("continuation_token"))
        blocks = [steps]
        for request, output in reversed(earlier):
            # A continuation token stands for the answer so far, and the provider refuses a thought with no signature.
            kept = [] if is_resumed else [it for it in output if it.get("type") != "thought" or it.get("signature")]
            is_resumed = is_resumed and bool(request.get("continuation_token"))
            blocks.append(_list_steps(request.get("input")) + kept)
        return _omit(body, *HISTORY_PARAMS) | {"input": [step for block in reversed(blocks) for step in block]}

    def with_messages(self, body: Object, messages: Sequence[tuple[str, str]]) -> Object:
        if any(role not in SYSTEM_ROLES for role, _ in messages):  # Steps cannot stand beside bare content.
            body = body | {"input": _list_steps(body.get("input"))}
        return super().with_messages(body, messages)

    def without_tool_choice(self, body: Object, missing: Collection[str]) -> Object:
        choice = dump(self._read_params(body).get("tool_choice"))
        if any(self._read_tools(body)) and not any(dump(tool) in choice for tool in missing):
            return body
        changed: Object = with_value(body, ["generation_config", "tool_choice"], None)
        return changed

    def text_message(self, role: str, text: str) -> Object:
        kind = "model_output" if role == "assistant" else "system_input" if role in SYSTEM_ROLES else "user_input"
        return {"type": kind, "content": [self.text_block(text)]}

    def locate_messages(self, body: JsonNode) -> Iterator[RequestPart]:
        if parts := locate_content(body["system_instruction"], _locate_part):
            yield locate_message(body["system_instruction"], "system", parts)
        for group, nodes in groupby(body["input"].items, key=lambda node: _find_group(node.value)):
            messages = map(_locate_step, nodes)
            if group:
                yield RequestPart("message", children=[part for each in messages for part in each.children], role=group)
            else:
                yield from messages

    def locate_tools(self, body: JsonNode) -> Iterator[RequestPart]:
        yield from super().locate_tools(body)
        for step in body["input"].items:
            yield from (locate_tool(it, _read_tool(as_object(it.value)).name) for it in step["added_tools"].items)

    def _read_messages(self, body: Object) -> Iterator[Message]:
        if system := read_content(body.get("system_instruction"), _read_part):
            yield Message("system", system)
        for group, steps in groupby(as_list(body.get("input")), key=_find_group):
            if group:
                yield Message(group, tuple([part for step in steps for part in _read_step(step).parts]))
            else:
                yield from map(_read_step, steps)

    def _read_tools(self, body: Object) -> Iterable[Tool]:
        added = [tool for step in objects(body.get("input")) for tool in objects(step.get("added_tools"))]
        return map(_read_tool, [*objects(body.get("tools")), *added])

    def _read_params(self, body: Object) -> Object:
        return as_object(body.get("generation_config")) | _omit(body, *_NOT_PARAMS)

    def _find_place(self, body: Object, name: str) -> list[str]:
        keys = name.split(".")
        return keys if keys[0] in _TOP_LEVEL or keys[0] in body else ["generation_config", *keys]

    def _read_document(self, document: Object) -> Answer:
        is_interaction = document.keys() & {"steps", "outputs", "error"} or document.keys() >= {"id", "status"}
        return _read_answer(document, final=True) if is_interaction else NOT_UNDERSTOOD

    def _read_events(self, events: Iterable[Object]) -> Answer:
        interaction, error, whole = _join_events(events)
        answer = _read_answer(interaction if whole else interaction | {"status": None}, final=whole)
        return replace(answer, error=error or answer.error, whole=whole, terminated=whole)


def _omit(fields: Object, *names: str) -> Object:
    return {name: value for name, value in fields.items() if name not in names}


# Reading steps


def _is_content(item: Any) -> bool:
    return not isinstance(item, dict) or item.get("type") in _CONTENT


def _is_turn(item: Any) -> bool:
    """Whether it is a step or an older turn whose parts are in `content`."""
    return isinstance(item, dict) and (as_text(item.get("type")) in _SPEAKERS or "type" not in item)


def _find_role(item: Any) -> Role:
    if _is_content(item):
        return "user"
    if _is_turn(item):
        return _SPEAKERS.get(item.get("type")) or read_role(item)
    return "tool" if item["type"] == "function_result" else "assistant"


def _find_group(item: Any) -> Role | None:
    """The role of the one message that a run of such items makes: the model's steps, or the user's bare content."""
    return "user" if _is_content(item) else "assistant" if _find_role(item) == "assistant" else None


def _read_step(item: Any) -> Message:
    return make_message(_find_role(item), read_content(item.get("content") if _is_turn(item) else [item], _read_part))


def _read_part(raw: Object) -> Part:
    kind, signature = raw.get("type"), as_name(raw.get("signature"))
    if kind == "text" or (kind is None and "text" in raw):
        return Text(as_text(raw.get("text")))
    if kind in _MEDIA:
        uri, media_type = as_name(raw.get("uri")), as_name(raw.get("mime_type"))
        url, file_id = (None, uri) if is_held_file(uri) else (uri, None)
        return Media(kind=raw["type"], media_type=media_type, data=as_name(raw.get("data")), url=url, file_id=file_id)
    if kind == "thought":
        passages = as_list(raw.get("summary"))
        return Reasoning("".join([as_text(it) or as_text(as_object(it).get("text")) for it in passages]), signature)
    if kind == "function_call":
        name, arguments = as_text(raw.get("name")), read_arguments(raw.get("arguments"))
        return ToolCall(name=name, arguments=arguments, id=as_name(raw.get("id")), signature=signature)
    if kind == "function_result":
        result = raw.get("result")
        return ToolResult(
            parts=read_content(result, _read_part) if _holds_content(result) else (Text(dump(result).decode()),),
            call_id=as_name(raw.get("call_id")),
            name=as_name(raw.get("name")),
            is_error=raw.get("is_error") is True,
        )
    return read_other_part(raw)


def _holds_content(result: Any) -> bool:
    """Whether a function's result is text or content, and not the function's own JSON."""
    if isinstance(result, list):
        return all(isinstance(item, dict) and _is_content(item) for item in result)
    return result is None or isinstance(result, str)


def _read_tool(tool: Object) -> Tool:
    if tool.get("type") == "function":
        return read_function_tool(tool, tool.get("parameters"))
    return read_native_tool(tool)


def _list_steps(items: Any, speaker: str = "user_input") -> list[Any]:
    """Input or output of any form, as steps. Bare content is the `speaker`'s."""
    steps: list[Any] = []
    for are_content, run in groupby(as_list(items), key=_is_content):
        if are_content:
            content = [{"type": "text", "text": it} if isinstance(it, str) else it for it in run]
            steps.append({"type": speaker, "content": content})
            continue
        for item in run:
            if "type" in item:
                steps.append(item)
            else:
                content = [{"type": "text"} | it if isinstance(it, dict) else it for it in as_list(item.get("content"))]
                steps += _list_steps(content, "model_output" if read_role(item) == "assistant" else "user_input")
    return steps


def _list_output(interaction: Object) -> list[Object]:
    """The steps that the model added. A reply may repeat the input before them."""
    steps = _list_steps(objects(interaction.get("steps") or interaction.get("outputs")), "model_output")
    # An agent runs functions of its own, and their results are among its steps.
    start = max((at + 1 for at, step in enumerate(steps) if _find_role(step) in ("user", "system")), default=0)
    while start < len(steps) and _find_role(steps[start]) == "tool":
        start += 1
    return steps[start:]


def _locate_step(node: JsonNode) -> RequestPart:
    if not _is_turn(node.value):
        parts = [_locate_part(node)] if isinstance(node.value, dict) else locate_content(node, _locate_part)
        return locate_message(node, _find_role(node.value), parts)
    parts = locate_content(node["content"], _locate_part)
    for part in parts:
        part.wrapper = node
    return locate_message(node, _find_role(node.value), parts)


def _locate_part(node: JsonNode) -> RequestPart:
    kind, result = as_text(node["type"].value), node["result"]
    name = as_name(node["name"].value) or kind.rpartition("_")[0].replace("_", " ")
    if kind.endswith("_call"):
        return RequestPart("tool_call", node, content=node["arguments"], name=name, call_id=as_name(node["id"].value))
    if not kind.endswith("_result"):
        return locate_block(node, _read_part)
    call_id = as_name(node["call_id"].value)
    if kind != "function_result":
        return RequestPart("tool_result", node, content=result, name=name, call_id=call_id)
    is_content = _holds_content(result.value)
    parts = locate_content(result, _locate_part) if is_content else [RequestPart("text", result, content=result)]
    name = as_text(node["name"].value)
    return RequestPart("tool_result", node, parts, name=name, call_id=call_id, when_empty={result: ""})


# Reading a reply


def _read_answer(interaction: Object, *, final: bool) -> Answer:
    steps, usage = _list_output(interaction), as_object(interaction.get("usage"))
    status, model = as_name(interaction.get("status")), as_name(interaction.get("model") or interaction.get("agent"))
    parts = tuple(_read_output_parts(steps))
    error = find_error(interaction)
    if status == "failed" and not error:
        causes = [*objects(interaction.get("errors")), *filter(None, [step.get("error") for step in steps])]
        error = read_error(causes[0] if causes else {"code": status})
    counts = {as_text(it.get("type")): as_count(it.get("count")) for it in objects(usage.get("grounding_tool_count"))}
    searches = [as_object(step.get("arguments")) for step in steps if step.get("type") == "google_search_call"]
    queries = {as_text(query) for search in searches for query in as_list(search.get("queries"))} - {""}
    uses_maps = counts.get("google_maps") or any(step.get("type") == "google_maps_call" for step in steps)
    return Answer(
        id=as_name(interaction.get("id")),
        model=model and model.removeprefix("models/"),
        parts=parts,
        finish_reason=status,
        stop=read_stop(status, _STOPS, parts),
        usage=_read_usage(usage, final=final),
        raw_usage=usage or None,
        billed_searches=count_billed_searches(counts.get("google_search") or len(queries), model or ""),
        extra_usage=(ExtraUsage("Google Maps grounding"),) if uses_maps else (),
        service_tier=as_name(interaction.get("service_tier")),
        error=error,
    )


def _read_output_parts(steps: list[Object]) -> Iterator[Part]:
    """An answer's parts. A function call that has its result was run by the provider, and is not the caller's."""
    answered = {as_name(step.get("call_id")) for step in steps if step.get("type") == "function_result"} - {None}
    for step in steps:
        kind = step.get("type")
        if kind == "function_result" or (kind == "function_call" and as_name(step.get("id")) in answered):
            yield read_other_part(step)
        else:
            yield from _read_step(step).parts


def _read_usage(usage: Object, *, final: bool) -> Usage:
    sent = total(as_count(usage.get("total_input_tokens")), as_count(usage.get("total_tool_use_tokens")))
    thoughts = as_count(usage.get("total_thought_tokens", usage.get("total_reasoning_tokens")))
    written = total(as_count(usage.get("total_output_tokens")), thoughts)
    final = final and sent is not None
    return Usage(
        input_tokens=sent,
        output_tokens=0 if written is None and final else written,
        cache_read_tokens=as_count(usage.get("total_cached_tokens")),
        reasoning_tokens=thoughts,
        estimated=not final,
    )


def _read_event_type(event: Object) -> str:
    return as_text(event.get("event_type") or event.get("type")).replace("content.", "step.")


def _join_events(events: Iterable[Object]) -> tuple[Object, ApiError | None, bool]:
    """The interaction that a stream adds up to, any error, and whether it had its last event."""
    interaction: Object = {}
    heads: dict[int | None, Object] = {}
    deltas: defaultdict[int | None, list[Object]] = defaultdict(list)
    error, whole = None, False
    for event in events:
        if event is DONE:
            whole = whole or as_text(interaction.get("status")) in _STOPS
            break
        kind, index = _read_event_type(event), as_index(event.get("index"))
        if kind == "step.start":
            heads[index] = as_object(event.get("step") or event.get("content"))
        elif kind == "step.delta":
            heads.setdefault(index, {})
            deltas[index].append(as_object(event.get("delta")))
        elif kind.startswith("interaction."):
            interaction |= given(status=event.get("status")) | given(**as_object(event.get("interaction")))
            whole = whole or kind in _LAST_EVENTS
        error = error or find_error(event)
        usage = event.get("usage") or as_object(event.get("metadata")).get("total_usage")
        if usage and not (whole and interaction.get("usage")):
            interaction["usage"] = usage
    # The last event seldom repeats the steps.
    if heads and not (whole and interaction.get("steps")):
        interaction["steps"] = [_join_step(head, deltas[index]) for index, head in heads.items()]
    return interaction, error, whole


def _join_step(head: Object, deltas: list[Object]) -> Object:
    step: Object = {"type": "model_output"} if _is_content(head) or not head else dict(head)
    content = objects(head.get("content")) if _is_turn(head) else [head] if head.get("text") else []
    summary, arguments = objects(head.get("summary")), []
    for delta in deltas:
        match delta.get("type"):
            case "thought_summary":
                summary += objects(delta.get("content"))
            case "thought_signature":
                step["signature"] = delta.get("signature")
            case "arguments_delta":
                arguments.append(as_text(delta.get("arguments")))
            case "text_annotation_delta" | "text_annotation":
                content.append({"type": "text", "annotations": delta.get("annotations")})
            case kind if kind in _CONTENT or "text" in delta:
                content.append({"type": "text"} | delta)
            case str(kind) if kind.endswith(("_call", "_result")):
                step |= delta
    if "".join(arguments):
        step["arguments"] = read_arguments("".join(arguments))
    return step | given(content=_join_texts(content), summary=_join_texts(summary))


def _join_texts(content: list[Object]) -> list[Object]:
    joined: list[Object] = []
    for are_texts, run in groupby(content, key=lambda item: item.get("type", "text") == "text"):
        items = list(run)
        if are_texts:
            notes = [note for item in items for note in as_list(item.get("annotations"))]
            items = [given(type="text", text="".join([as_text(it.get("text")) for it in items]), annotations=notes)]
        joined += items
    return joined


def _read_deltas(event: Object) -> Iterator[Delta]:
    kind, place = _read_event_type(event), as_index(event.get("index"))
    delta = as_object(event.get("delta"))
    if kind == "step.stop":
        yield Delta(place, None)
    elif kind == "step.start" and _find_role(step := as_object(event.get("step"))) == "assistant":
        for part in _read_step(step).parts:
            is_begun = isinstance(part, ToolCall) and not part.arguments
            yield Delta(place, replace(part, arguments="") if is_begun else part)
    elif delta.get("type") == "arguments_delta":
        yield Delta(place, ToolCall(name="", arguments=as_text(delta.get("arguments"))))
    elif delta.get("type") == "thought_summary":
        yield Delta(place, Reasoning(as_text(as_object(delta.get("content")).get("text"))))
    elif delta.get("type") == "thought_signature":
        yield Delta(place, Reasoning("", as_name(delta.get("signature"))))
    elif delta.get("type") == "text":
        yield Delta(place, Text(as_text(delta.get("text"))))


# Writing a request


def sign_steps(steps: list[Any]) -> list[Any]:
    """The steps with a signed thought before the calls of each of the model's turns, without which Gemini refuses."""
    signed: list[Any] = []
    for group, run in groupby(steps, key=_find_group):
        turn = list(run)
        kinds = [as_object(step).get("type") for step in turn]
        if group == "assistant" and "function_call" in kinds and not any(step.get("signature") for step in turn):
            turn = [{"type": "thought", "signature": STAND_IN}, *[it for it in turn if it.get("type") != "thought"]]
        signed += turn
    return signed


def _write_steps(turn: HistoryTurn, losses: Losses) -> Iterator[Object]:
    if turn.role != "assistant":
        yield {"type": "user_input", "content": list(map(_write_content, turn.content))}
        return
    for part in turn.parts:
        if isinstance(part, HistoryToolCall):
            call = given(type="function_call", id=part.id, name=part.name, signature=part.signature)
            yield call | {"arguments": part.arguments_object(losses)}
        elif isinstance(part, Reasoning):
            yield _write_thought(part.text, part.signature)
        else:
            yield {"type": "model_output", "content": [_write_content(part)]}
    for asked in turn.answered:
        result = list(map(_write_content, asked.result or ())) if asked.result_media else asked.result_text
        yield given(
            type="function_result", call_id=asked.id, name=asked.name, result=result, is_error=asked.is_error or None
        )


def _write_content(part: Content) -> Object:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return given(type=part.kind, mime_type=part.media_type, data=part.data, uri=None if part.data else part.url)


def _write_thought(text: str, signature: str | None) -> Object:
    return given(type="thought", signature=signature, summary=[{"type": "text", "text": text}] if text else None)


# Writing a reply


def _write_head(reply: NeutralReply) -> Object:
    at = datetime.fromtimestamp(reply.created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if reply.created else None
    return given(id=reply.id, object="interaction", model=reply.model, created=at, updated=at)


def _write_ending(reply: NeutralReply) -> Object:
    if reply.stop == "filtered" or Refusal in map(type, reply.pieces):
        reply.dropped.append("reply: the mark of a refused or filtered answer (sent as incomplete)")
    usage = reply.fill_usage("input_tokens", "output_tokens")
    written, thoughts = split_thoughts(usage)
    counts = given(
        total_input_tokens=usage.input_tokens,
        total_output_tokens=written,
        total_thought_tokens=thoughts,
        total_cached_tokens=usage.cache_read_tokens,
        total_tokens=None if reply.rebuilt_from else total(usage.input_tokens, usage.output_tokens),
    )
    return _write_head(reply) | given(
        status=reply.spell_stop(_STATUSES), usage=counts if reply.is_counted else None, service_tier=reply.service_tier
    )


def _write_reply_step(reply: NeutralReply, piece: ReplyPiece) -> Object:
    if isinstance(piece, ReplyToolCall):
        call = {"type": "function_call", "id": piece.id_with_state, "name": piece.name}
        return call | {"arguments": reply.arguments_object(piece)}
    if isinstance(piece, Reasoning):
        return _write_thought(piece.text, None if reply.rebuilt_from else MARK)
    return {"type": "model_output", "content": [{"type": "text", "text": piece.text}]}


class _EventWriter(StreamWriter):
    raises_at_error = False

    def begin(self) -> Iterator[bytes]:
        yield _write_event("interaction.created", interaction=_write_head(self.reply) | {"status": "in_progress"})

    def _open(self) -> Iterator[bytes]:
        if isinstance(piece := self.piece, ReplyToolCall):
            step: Object = {"type": "function_call", "id": piece.id_with_state, "name": piece.name, "arguments": {}}
        else:
            step = {"type": "thought" if isinstance(piece, Reasoning) else "model_output"}
        yield _write_event("step.start", index=self.index, step=step)

    def add(self, text: str) -> Iterator[bytes]:
        delta: Object = {"type": "text", "text": text}
        if isinstance(self.piece, ReplyToolCall):
            delta = {"type": "arguments_delta", "arguments": text}
        elif isinstance(self.piece, Reasoning):
            delta = {"type": "thought_summary", "content": delta}
        yield _write_event("step.delta", index=self.index, delta=delta)

    def close(self, piece: ReplyPiece) -> Iterator[bytes]:
        if isinstance(piece, Reasoning):
            yield _write_event("step.delta", index=self.index, delta={"type": "thought_signature", "signature": MARK})
        yield _write_event("step.stop", index=self.index)

    def finish(self, reply: NeutralReply) -> Iterator[bytes]:
        yield _write_event("interaction.completed", interaction=_write_ending(reply))
        yield b"event: done\ndata: [DONE]\n\n"

    def fail(self, error: Object) -> Iterator[bytes]:
        yield _write_event("error", **error)


def _write_event(kind: str, /, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), dump(fields | {"event_type": kind}))

"""Write a request for OpenAI's chat completions or Responses API."""

from collections.abc import Callable, Iterator
from hashlib import sha256

from playhead.conversation import Reasoning, Text, Tool
from playhead.wire.json_values import Object, dump
from playhead.wire.translate.calls import arguments_text
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.media import PDF, file_name, is_common_image, unsupported, url_of
from playhead.wire.translate.requests.neutral import (
    Content,
    HistoryToolCall,
    HistoryTurn,
    NeutralRequest,
    ask_for_json,
    given,
    mention_json,
)
from playhead.wire.translate.requests.schemas import strict_at_openai

_MAX_USER_LENGTH = 64


def shared_fields(request: NeutralRequest, losses: Losses) -> Object:
    """The fields that both APIs spell alike."""
    options, user = request.options, request.user
    losses.drop_given(top_k=options.top_k)
    if request.is_prefilled and losses.source.family != "openai":
        losses.drop("assistant prefill (sent as a finished turn, which the model may not continue)")
    if any(call.is_error for turn in request.turns for call in turn.calls):
        losses.drop("the error flag of a tool result (its text is sent)")
    if user and len(user) > _MAX_USER_LENGTH:
        losses.drop("a long user id (sent as its hash)")
        user = sha256(dump(user)).hexdigest()
    return given(
        model=request.model,
        temperature=losses.clamp("temperature", options.temperature, 0, 2),
        top_p=losses.clamp("top_p", options.top_p, 0, 1),
        parallel_tool_calls=options.parallel_tool_calls,
        user=user,
        metadata=request.metadata,
        **options.openai_only,
    )


def content(parts: list[Content], write: Callable[[Content, Losses], Object], losses: Losses) -> str | list[Object]:
    """A lone text as a bare string, and anything else as parts, each in the form that `write` gives it."""
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return [write(part, losses) for part in parts]


def effort(request: NeutralRequest, losses: Losses) -> str | None:
    """The reasoning effort to send."""
    if request.options.effort == "none" and losses.source.family != "openai":
        # Models that do not reason refuse the parameter, even as "none".
        losses.drop("thinking turned off")
        return None
    return request.options.effort


def function(tool: Tool, losses: Losses) -> Object:
    """A function's definition."""
    strict = tool.strict and strict_at_openai(tool.parameters)
    if tool.strict and not strict:
        losses.drop(f"strict on the tool {tool.name}")
    return given(name=tool.name, description=tool.description, parameters=tool.parameters, strict=strict)


def answer_format(request: NeutralRequest, losses: Losses) -> Object | None:
    """The answer's format, flat as Responses has it. It may add a system prompt, so it comes before the messages."""
    options = request.options
    if not options.wants_json:
        return None
    if options.schema is None:
        # OpenAI refuses JSON mode unless a message has the word.
        texts = (part.text for turn in request.turns for part in turn.parts if isinstance(part, Text))
        if not any("json" in text.lower() for text in texts):
            mention_json(request)
        return {"type": "json_object"}
    if options.schema.get("type", "object") != "object":
        ask_for_json(request, losses)
        return None
    strict = options.strict and strict_at_openai(options.schema)
    if options.strict and not strict:
        losses.drop("strict enforcement of the JSON schema")
    return given(
        type="json_schema",
        name=options.schema_name or "answer",
        description=options.schema_description,
        schema=options.schema,
        strict=strict,
    )


_MAX_STOPS = 4
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}


def write_chat(request: NeutralRequest, losses: Losses) -> Object:
    options = request.options
    form = answer_format(request, losses)
    if form and "schema" in form:
        form = {"type": form.pop("type"), "json_schema": form}
    if len(options.stop) > _MAX_STOPS:
        losses.drop(f"stop sequences after the first {_MAX_STOPS}")
    forced = options.forced_tool
    return shared_fields(request, losses) | given(
        messages=[message for turn in request.turns for message in _messages(turn, losses)],
        tools=[{"type": "function", "function": function(tool, losses)} for tool in request.tools],
        tool_choice={"type": "function", "function": {"name": forced}} if forced else options.tool_mode,
        response_format=form,
        max_completion_tokens=options.max_tokens,
        stop=options.stop[:_MAX_STOPS],
        seed=options.seed,
        frequency_penalty=options.frequency_penalty,
        presence_penalty=options.presence_penalty,
        reasoning_effort=effort(request, losses),
        verbosity=options.verbosity,
    )


def _messages(turn: HistoryTurn, losses: Losses) -> Iterator[Object]:
    if turn.role != "assistant":
        yield {"role": turn.role, "content": content(turn.content, _chat_part, losses)}
        return
    text = "".join([part.text for part in turn.parts if isinstance(part, Text)])
    yield {"role": "assistant", "content": text or None} | given(
        tool_calls=list(map(_call, turn.calls)),
        reasoning_details=[_reasoning(part) for part in turn.parts if isinstance(part, Reasoning)],
    )
    attached: list[Content] = []
    for call in turn.answered:
        yield {"role": "tool", "tool_call_id": call.id, "content": call.result_text}
        if media := call.result_media:
            attached += [Text(f"Attached to the result of {call.name} ({call.id}):"), *media]
    if attached:  # A tool's message holds only text.
        yield {"role": "user", "content": content(attached, _chat_part, losses)}


def _call(call: HistoryToolCall) -> Object:
    return given(
        id=call.id,
        type="function",
        function={"name": call.name, "arguments": arguments_text(call.arguments)},
        extra_content=call.signature and {"google": {"thought_signature": call.signature}},
    )


def _reasoning(thought: Reasoning) -> Object:
    if thought.text:
        return {"type": "reasoning.text", "text": thought.text, "signature": thought.signature}
    return {"type": "reasoning.encrypted", "data": thought.signature}


def _chat_part(part: Content, losses: Losses) -> Object:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if is_common_image(part):
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    if part.data and part.media_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": _AUDIO_FORMATS[part.media_type]}}
    if part.data and part.media_type == PDF:
        return {"type": "file", "file": {"filename": file_name(part), "file_data": url_of(part)}}
    raise unsupported(part, losses)


_MIN_OUTPUT_TOKENS = 16


def write_responses(request: NeutralRequest, losses: Losses) -> Object:
    options = request.options
    form, level, forced = answer_format(request, losses), effort(request, losses), options.forced_tool
    losses.drop_given(
        stop=options.stop or None,
        seed=options.seed,
        frequency_penalty=options.frequency_penalty,
        presence_penalty=options.presence_penalty,
    )
    own = given(
        input=[item for turn in request.turns for item in _items(turn, losses)],
        tools=[{"type": "function", "strict": False} | function(tool, losses) for tool in request.tools],
        tool_choice={"type": "function", "name": forced} if forced else options.tool_mode,
        text=given(format=form, verbosity=options.verbosity),
        max_output_tokens=losses.clamp("the output limit", options.max_tokens, _MIN_OUTPUT_TOKENS, float("inf")),
        reasoning=given(effort=level),
        include=["reasoning.encrypted_content"] if request.tools and level not in (None, "none") else None,
    )
    # Only this API stores a call, and makes tools strict, unless it is told not to.
    return {"store": False} | shared_fields(request, losses) | own


def _items(turn: HistoryTurn, losses: Losses) -> Iterator[Object]:
    if turn.role != "assistant":
        yield {"role": turn.role, "content": content(turn.content, _responses_part, losses)}
        return
    for part in turn.parts:
        if isinstance(part, HistoryToolCall):
            yield {
                "type": "function_call",
                "call_id": part.id,
                "name": part.name,
                "arguments": arguments_text(part.arguments),
            }
        elif isinstance(part, Reasoning):
            summary = [{"type": "summary_text", "text": part.text}] if part.text else []
            yield {"type": "reasoning", "summary": summary, "encrypted_content": part.signature}
        else:
            yield {"role": "assistant", "content": content([part], _responses_part, losses)}
    for call in turn.answered:
        output = content(call.result or [], _responses_part, losses) if call.result_media else call.result_text
        yield {"type": "function_call_output", "call_id": call.id, "output": output}


def _responses_part(part: Content, losses: Losses) -> Object:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if is_common_image(part):
        return {"type": "input_image", "image_url": url_of(part), "detail": "auto"}
    if part.kind != "document":
        raise unsupported(part, losses)
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": file_name(part), "file_data": url_of(part)}

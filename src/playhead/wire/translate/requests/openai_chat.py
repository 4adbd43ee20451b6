"""Write a request for OpenAI's chat completions."""

from collections.abc import Iterator

from playhead.conversation import Reasoning, Text
from playhead.wire.documents import Object
from playhead.wire.translate.calls import arguments_text
from playhead.wire.translate.requests.history import Content, HistoryToolCall, HistoryTurn
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.media import PDF, file_name, is_common_image, unsupported, url_of
from playhead.wire.translate.requests.openai import answer_format, content, effort, function, shared_fields
from playhead.wire.translate.requests.request import NeutralRequest, given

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

"""Write a request for OpenAI's Responses API."""

from collections.abc import Iterator

from playhead.conversation import Reasoning, Text
from playhead.wire.documents import Object
from playhead.wire.translate.calls import arguments_text
from playhead.wire.translate.requests.history import Content, HistoryToolCall, HistoryTurn
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.media import file_name, is_common_image, unsupported, url_of
from playhead.wire.translate.requests.openai import answer_format, content, effort, function, shared_fields
from playhead.wire.translate.requests.request import NeutralRequest, given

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

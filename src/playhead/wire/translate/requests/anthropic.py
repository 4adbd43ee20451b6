"""Write a request for Anthropic's Messages API."""

from collections.abc import Iterator, Sequence

from playhead.conversation import Media, Reasoning, Text, Tool
from playhead.wire.json_values import Object
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.media import PDF, is_common_image, unsupported
from playhead.wire.translate.requests.neutral import (
    HistoryToolCall,
    HistoryTurn,
    NeutralRequest,
    Piece,
    alternating,
    ask_for_json,
    given,
    split_system,
)
from playhead.wire.translate.requests.options import NeutralParams
from playhead.wire.translate.requests.schemas import fitted_to_anthropic, strict_at_anthropic

HEADERS = (("anthropic-version", "2023-06-01"),)
"""Later versions refuse `temperature`, `top_p` and `top_k`."""

DEFAULT_MAX_TOKENS = 4096
_MIN_BUDGET = 1024


def write(request: NeutralRequest, losses: Losses) -> Object:
    options = request.options
    schema = options.schema and fitted_to_anthropic(options.schema, losses)
    if options.wants_json and not schema:
        ask_for_json(request, losses)
    losses.drop_given(
        seed=options.seed, frequency_penalty=options.frequency_penalty, presence_penalty=options.presence_penalty
    )
    system, turns = split_system(request.turns, losses)
    messages = alternating((message for turn in turns for message in _messages(turn, losses)), "content")
    if not messages:
        raise losses.refusal("its messages are all blank")
    if request.is_prefilled and (last := messages[-1]["content"][-1])["type"] == "text":
        last["text"] = last["text"].rstrip()  # Anthropic refuses a prefill that ends in white space.
    budget = _budget(request, losses)
    return given(
        model=request.model,
        max_tokens=DEFAULT_MAX_TOKENS + (budget or 0) if options.max_tokens is None else options.max_tokens,
        system=_blocks([Text(text) for text in system], losses),
        messages=messages,
        tools=[_tool(tool, losses) for tool in request.tools],
        tool_choice=_tool_choice(options),
        output_config={"format": {"type": "json_schema", "schema": schema}} if schema else None,
        temperature=losses.clamp("temperature", options.temperature, 0, 1),
        top_p=_top_p(options, losses),
        top_k=options.top_k,
        stop_sequences=_stops(options, losses),
        thinking=budget and {"type": "enabled", "budget_tokens": budget},
        metadata=given(user_id=request.user),
    )


def _top_p(options: NeutralParams, losses: Losses) -> float | None:
    # Current models refuse a request with both. A top_p of 1 does nothing, so that one can go.
    if options.top_p == 1 and options.temperature is not None:
        losses.drop("top_p 1, beside a temperature")
        return None
    return losses.clamp("top_p", options.top_p, 0, 1)


def _stops(options: NeutralParams, losses: Losses) -> list[str]:
    if any(stop.isspace() for stop in options.stop):
        losses.drop("stop sequences that are only white space")
    return [stop for stop in options.stop if not stop.isspace()]


def _budget(request: NeutralRequest, losses: Losses) -> int | None:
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
    for turn in reversed(turns):
        if turn.role == "user" or (turn.role == "assistant" and not turn.calls):
            break
        opening = turn if turn.calls else opening
    return opening is not None and not isinstance(opening.parts[0], Reasoning)


def _tool(tool: Tool, losses: Losses) -> Object:
    strict = True if tool.strict and strict_at_anthropic(tool.parameters) else None
    if tool.strict and not strict:
        losses.drop(f"strict on the tool {tool.name}")
    return given(name=tool.name, description=tool.description, input_schema=tool.parameters, strict=strict)


def _tool_choice(options: NeutralParams) -> Object:
    mode = "tool" if options.forced_tool else "any" if options.tool_mode == "required" else options.tool_mode
    choice = given(type=mode, name=options.forced_tool)
    if options.parallel_tool_calls is False and mode != "none":
        return {"type": "auto"} | choice | {"disable_parallel_tool_use": True}
    return choice


def _messages(turn: HistoryTurn, losses: Losses) -> Iterator[tuple[str, list[Object]]]:
    yield turn.role, _blocks(turn.parts, losses)
    yield "user", [_result(call, losses) for call in turn.answered]


def _result(call: HistoryToolCall, losses: Losses) -> Object:
    content = _blocks(call.result or [], losses) if call.result_media else call.result_text
    return given(type="tool_result", tool_use_id=call.id, content=content, is_error=call.is_error or None)


def _blocks(parts: Sequence[Piece], losses: Losses) -> list[Object]:
    # Anthropic refuses a block of text that is blank.
    return [_block(part, losses) for part in parts if not (isinstance(part, Text) and part.text.isspace())]


def _block(part: Piece, losses: Losses) -> Object:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Reasoning(_, signature, redacted=True):
            return {"type": "redacted_thinking", "data": signature}
        case Reasoning(text, signature):
            return {"type": "thinking", "thinking": text, "signature": signature}
        case HistoryToolCall():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments_object(losses)}
        case _:
            return _media(part, losses)


def _media(media: Media, losses: Losses) -> Object:
    inline = {"type": "base64", "media_type": media.media_type, "data": media.data}
    source = inline if media.data else {"type": "url", "url": media.url}
    if is_common_image(media):
        return {"type": "image", "source": source}
    if media.kind == "document" and media.media_type in (None, PDF):
        return given(type="document", source=source, title=media.name)
    raise unsupported(media, losses)

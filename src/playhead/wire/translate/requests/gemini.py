"""Write a request for Google's generateContent."""

from collections.abc import Iterator

from playhead.conversation import Media, Reasoning, Text, Tool
from playhead.wire.json_values import Object, parse
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.neutral import (
    HistoryToolCall,
    HistoryTurn,
    NeutralRequest,
    Piece,
    alternating,
    given,
    split_system,
)
from playhead.wire.translate.requests.options import NeutralParams
from playhead.wire.translate.signatures import STAND_IN

_MAX_STOPS = 5
_MAX_BUDGET = 24576
_MODES = {None: None, "auto": "AUTO", "none": "NONE", "required": "ANY"}


def write(request: NeutralRequest, losses: Losses) -> Object:
    options = request.options
    system, turns = split_system(request.turns, losses)
    if turns[0].calls:  # Gemini refuses a call that follows nothing.
        turns.insert(0, HistoryTurn("user", [Text("Begin.")]))
    losses.drop_given(user=request.user, parallel_tool_calls=False if options.parallel_tool_calls is False else None)
    declarations = [_declaration(tool, losses) for tool in request.tools]
    calling = given(mode=_MODES[options.tool_mode], allowedFunctionNames=options.forced_tool and [options.forced_tool])
    return given(
        systemInstruction=given(parts=[{"text": text} for text in system]),
        contents=alternating((content for turn in turns for content in _contents(turn, losses)), "parts"),
        tools=declarations and [{"functionDeclarations": declarations}],
        toolConfig=given(functionCallingConfig=calling),
        generationConfig=_generation(options, losses),
    )


def _generation(options: NeutralParams, losses: Losses) -> Object:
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


def _declaration(tool: Tool, losses: Losses) -> Object:
    if tool.strict:
        losses.drop("strict on tools")
    return given(name=tool.name, description=tool.description, parametersJsonSchema=tool.parameters)


def _contents(turn: HistoryTurn, losses: Losses) -> Iterator[tuple[str, list[Object]]]:
    parts = [_part(part, losses) for part in turn.parts]
    # Gemini signs the first call of each step, and refuses a step with no signature.
    if first_call := next((part for part in parts if "functionCall" in part), None):
        first_call.setdefault("thoughtSignature", STAND_IN)
    yield "model" if turn.role == "assistant" else "user", parts
    answered = turn.answered
    # Only the newest models take media inside a response; all take it alongside.
    attached = [_media(media) for call in answered for media in call.result_media]
    yield "user", [*map(_response, answered), *attached]


def _part(part: Piece, losses: Losses) -> Object:
    match part:
        case Text(text):
            return {"text": text}
        case Reasoning(text, signature):
            return {"text": text, "thought": True, "thoughtSignature": signature}
        case HistoryToolCall():
            call = {"id": part.id, "name": part.name, "args": part.arguments_object(losses)}
            return given(functionCall=call, thoughtSignature=part.signature)
        case _:
            return _media(part)


def _response(call: HistoryToolCall) -> Object:
    text = call.result_text
    # Python writes and reads these two words as numbers, which no provider does.
    response = None if "NaN" in text or "Infinity" in text else parse(text)
    if call.is_error or not isinstance(response, dict):
        response = {"error" if call.is_error else "output": text}
    return {"functionResponse": {"id": call.id, "name": call.name, "response": response}}


def _media(media: Media) -> Object:
    if media.data:
        return {"inlineData": {"mimeType": media.media_type, "data": media.data}}
    return {"fileData": given(mimeType=media.media_type, fileUri=media.url)}

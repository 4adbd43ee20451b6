"""Read a request's history item by item, and write an answer and its tools' results as an application sends them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from playhead.conversation import Answer, Message, Other, Reasoning, Refusal, Text, ToolCall, ToolResult
from playhead.wire.apis.base import WireApi
from playhead.wire.apis.bedrock_converse import NO_TEXT, write_reasoning
from playhead.wire.json_values import Object, arguments_text, as_list, as_object, given, parse
from playhead.wire.translate.replies import translate_reply

_CALL_IDS = ("tool_call_id", "call_id", "tool_use_id")
_GEMINI_RESULTS = ("functionResponse", "function_response")


def list_items(api: WireApi, body: Object) -> list[Any]:
    """The elements of a request's history."""
    items = as_list((api.with_history(body, []) if api.holds_history else body).get(api.history_key))
    return [api.text_message("user", item) if isinstance(item, str) else item for item in items]


def read_item(api: WireApi, item: Any) -> Message:
    messages = api.read_request("", {api.history_key: [item]}).messages
    return messages[0] if messages else Message("user", ())


def split_results(api: WireApi, item: Any) -> tuple[list[tuple[ToolResult, Object]], Object | None]:
    """The results in an item, each beside its own JSON, and the item with whatever else it holds."""
    if not api.blocks_key:
        results = [(part, item) for part in read_item(api, item).parts if isinstance(part, ToolResult)]
        return results, None if results else item
    results, rest = [], []
    for block in as_list(as_object(item).get(api.blocks_key)):
        match read_item(api, item | {api.blocks_key: [block]}).parts:
            case [ToolResult() as result]:
                results.append((result, block))
            case [] if results:  # A cache point, which cannot stand alone.
                pass
            case _:
                rest.append(block)
    return results, (item | {api.blocks_key: rest} if rest else None) if results else item


def write_results(api: WireApi, results: Iterable[Object]) -> list[Object]:
    """The items that hold these results of one answer's calls."""
    results = list(results)
    return [{"role": "user", api.blocks_key: results}] if api.blocks_key and results else results


def write_result(api: WireApi, call: ToolCall, text: str) -> Object:
    return _WRITERS[api.body_format or api.name].result(call, text)


def readdress(result: Object, call: ToolCall) -> Object:
    """A result as the reply to another call. Its own id goes, and so does its cache marker, as few are allowed."""
    result = {name: value for name, value in result.items() if name not in ("id", "cache_control")}
    if "toolResult" in result:
        return {"toolResult": as_object(result["toolResult"]) | {"toolUseId": call.id}}
    for key in _GEMINI_RESULTS:
        if key in result:
            own = {name: value for name, value in as_object(result[key]).items() if name != "id"}
            return result | {key: own | given(id=call.id)}
    return result | {name: call.id for name in _CALL_IDS if name in result}


def write_answer(api: WireApi, answer: Answer, reply: bytes) -> list[Object]:
    """The items that add an answer to a history. `reply` is the body that it was read from."""
    if api.holds_history:
        return list_items(api, api.with_history({}, [({}, api.read_output(reply))]))
    return _WRITERS[api.body_format or api.name].answer(answer)


def as_reply(answer: Answer, source: WireApi, target: WireApi, path: str, body: Object) -> tuple[str, bytes]:
    """The content type and the body with which a request of `target` gets this answer."""
    reply = translate_reply(answer, 200, source, target, path, body)
    return reply.content_type, b"".join(reply.chunks)


def _write_chat_answer(answer: Answer) -> list[Object]:
    calls = [
        given(id=call.id, type="function", extra_content=call.signature and {"google": _sign(call.signature)})
        | {"function": {"name": call.name, "arguments": arguments_text(call.arguments)}}
        for call in answer.parts
        if isinstance(call, ToolCall)
    ]
    response = answer.as_response()
    message = {"role": "assistant", "content": answer.text or response.refusal or (None if calls else "")}
    # The hosts that send reasoning want it back for as long as tools are being called.
    return [message | given(tool_calls=calls, reasoning_content=response.reasoning if calls else None)]


def _sign(signature: str) -> Object:
    return {"thought_signature": signature}


def _write_anthropic_answer(answer: Answer) -> list[Object]:
    def write() -> Iterator[Any]:
        for part in answer.parts:
            match part:
                case Text(text) | Refusal(text) if text.strip():
                    yield {"type": "text", "text": text}
                case Reasoning(_, signature, True):
                    yield {"type": "redacted_thinking", "data": signature}
                case Reasoning(text, signature) if signature:
                    yield {"type": "thinking", "thinking": text, "signature": signature}
                case ToolCall():
                    yield {"type": "tool_use", "id": part.id, "name": part.name, "input": as_object(part.arguments)}
                case Other(_, value):
                    yield value

    return [{"role": "assistant", "content": list(write())}]


def _write_converse_answer(answer: Answer) -> list[Object]:
    def write() -> Iterator[Any]:
        for part in answer.parts:
            match part:
                case Text(text) | Refusal(text) if text.strip():
                    yield {"text": text}
                case Reasoning(_, signature) if signature:
                    yield write_reasoning(part)
                case ToolCall():
                    yield {"toolUse": {"toolUseId": part.id, "name": part.name, "input": as_object(part.arguments)}}
                case Other(_, value):
                    yield value

    return [{"role": "assistant", "content": list(write())}]


def _write_converse_result(call: ToolCall, text: str) -> Object:
    return {"toolResult": {"toolUseId": call.id, "content": [{"text": text if text.strip() else NO_TEXT}]}}


def _write_gemini_answer(answer: Answer) -> list[Object]:
    def write() -> Iterator[Any]:
        for part in answer.parts:
            match part:
                case Text(text) | Refusal(text) if text:
                    yield {"text": text}
                case ToolCall():
                    call = given(id=part.id, name=part.name) | {"args": as_object(part.arguments)}
                    yield given(functionCall=call, thoughtSignature=part.signature)
                case Other(_, value):
                    yield value

    return [{"role": "model", "parts": list(write())}]


def _write_gemini_result(call: ToolCall, text: str) -> Object:
    value = parse(text, default=text)
    response = value if isinstance(value, dict) else {"result": text}
    return {"functionResponse": given(id=call.id, name=call.name) | {"response": response}}


def _write_chat_result(call: ToolCall, text: str) -> Object:
    names = {"role": "tool", "tool_call_id": call.id} if call.id else {"role": "function", "name": call.name}
    return names | {"content": text}


def _write_responses_result(call: ToolCall, text: str) -> Object:
    kind = "custom_tool_call" if isinstance(call.arguments, str) else "function_call"
    return {"type": f"{kind}_output", "call_id": call.id, "output": text}


class _Writers(NamedTuple):
    result: Callable[[ToolCall, str], Object]
    answer: Callable[[Answer], list[Object]] = _write_chat_answer


_WRITERS = {
    "openai-chat": _Writers(_write_chat_result),
    "openai-responses": _Writers(_write_responses_result),
    "messages": _Writers(
        lambda call, text: {"type": "tool_result", "tool_use_id": call.id, "content": text}, _write_anthropic_answer
    ),
    "gemini": _Writers(_write_gemini_result, _write_gemini_answer),
    "gemini-interactions": _Writers(
        lambda call, text: {"type": "function_result", "call_id": call.id, "name": call.name, "result": text}
    ),
    "bedrock-converse": _Writers(_write_converse_result, _write_converse_answer),
}

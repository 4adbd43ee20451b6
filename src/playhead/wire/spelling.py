"""A call's values as they were sent, for people to read. Parsing turns `1.10` into `1.1`, and drops a repeated key."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from playhead.conversation import Conversation, Message, Other, Part, Text, ToolCall, ToolResult
from playhead.exchange import Exchange
from playhead.wire import APIS
from playhead.wire.json_source import JsonNode, read_json
from playhead.wire.json_values import Object, as_index, as_object, clean, decode_prefix, dump, parse
from playhead.wire.parse import ParsedCall

_ARGUMENT_KEYS = ("arguments", "args", "input", "partial_json", "delta")
_IN_REPLIES = r'"(?:arguments|args|input|action|operation)"\s*+:\s*+(?=\{)|"(?:json|result)"\s*+:\s*+(?=[\[{])'
_REPLY_VALUES = re.compile(_IN_REPLIES)
_REQUEST_VALUES = re.compile(_IN_REPLIES + r'|"response"\s*+:\s*+(?=\{)')
_NOT_JSON = object()

StreamPlace = tuple[str | int, ...]


def as_sent(call: ParsedCall, exchange: Exchange) -> ParsedCall:
    """The call with each tool's arguments as the text that was sent, which is empty if none were.

    Every part keeps its place. Results that were JSON values, and hosted tools' arguments, get their spelling too.
    """
    api, conversation, answer = APIS[exchange.api], call.conversation, call.answer
    if asked := _list_tool_parts(conversation.messages):
        text = exchange.request.decode(errors="replace")
        strings = (each for _, each in _find_argument_strings(parse(text), ()))
        speller = _Speller([*_find_values(text, _REQUEST_VALUES), *strings], asked)
        messages = [replace(each, parts=speller.respell(each.parts)) for each in conversation.messages]
        conversation = replace(conversation, messages=tuple(messages))
    if answered := _list_tool_parts([Message("assistant", answer.parts)]):
        values = list(_find_values(exchange.response.decode(errors="replace"), _REPLY_VALUES))
        if answer.streamed and not answer.whole:  # A stream may open a call with `{}`, before any arguments.
            values = [each for each in values if parse(each) != {}]
        speller = _Speller([*values, *_join_arguments(api.split_reply(exchange.response))], answered)
        answer = replace(answer, parts=speller.respell(answer.parts))
    return call._replace(conversation=conversation, answer=answer)


def spell_settings(conversation: Conversation, exchange: Exchange) -> tuple[str, str]:
    """A request's parameters and its tools, each as JSON text in the request's own spelling."""
    api, root = APIS[exchange.api], read_json(exchange.request.decode(errors="replace"))
    is_readable = isinstance(root.value, dict)
    nodes = {each.name: each.node for each in api.locate_params(root)} if is_readable else {}
    params = [
        f"{_write(name)}:{nodes[name].source if name in nodes and nodes[name].value == value else _write(value)}"
        for name, value in conversation.params.items()
    ]
    located = [_write_member(each.node) for each in api.locate_tools(root)] if is_readable else []
    tools = located or [
        _write(tool.native or {"name": tool.name, "description": tool.description, "parameters": tool.parameters})
        for tool in conversation.tools
    ]
    return "{" + ",".join(params) + "}", "[" + ",".join(tools) + "]"


def name_element(element: Any, position: int) -> int:
    """An array element's number. In a stream, one that states its index may stand anywhere."""
    index = as_index(as_object(element).get("index"))
    return position if index is None else index


def name_event(event: Object) -> StreamPlace:
    """What the events share that add to the same part of a reply."""
    return tuple([str(value) for key, value in event.items() if key.lower().endswith("index")])


class _Speller:
    """Gives each parsed value the text that it came from."""

    def __init__(self, texts: Iterable[str], parts: Sequence[Part]) -> None:
        self._texts = defaultdict[bytes, list[str]](list)
        for text in texts:
            if (value := parse(text, _NOT_JSON) if text.strip() else {}) is not _NOT_JSON:
                self._texts[dump(clean(value))].append(clean(text))
        self._left = Counter(dump(part.arguments) for part in parts if isinstance(part, ToolCall))

    def respell(self, parts: tuple[Part, ...]) -> tuple[Part, ...]:
        return tuple(map(self._respell_part, parts))

    def _respell_part(self, part: Part) -> Part:
        match part:
            case ToolCall(arguments=value) if not isinstance(value, str):
                if not (texts := self._texts.get(key := dump(value))):
                    return replace(part, arguments="") if value == {} else part
                # Calls with equal values take their texts in order. A stream's last event repeats them all.
                left, self._left[key] = self._left[key], self._left[key] - 1
                return replace(part, arguments=texts[max(len(texts) - left, 0)])
            case ToolResult():
                return replace(part, parts=tuple(map(self._respell_result, part.parts)))
            case Other(value=dict() as value) if (text := self._write(value)) != _write(value):
                return replace(part, value=text)
        return part

    def _respell_result(self, part: Part) -> Part:
        texts = set(self._texts.get(part.text.encode(), ())) if isinstance(part, Text) else set()
        return Text(texts.pop()) if len(texts) == 1 else part

    def _write(self, value: Any) -> str:
        if not isinstance(value, dict):
            return _write(value)
        members = []
        for key, member in value.items():
            texts = self._texts.get(dump(member), []) if key in _ARGUMENT_KEYS and member else []
            is_object = texts and isinstance(member, dict)
            members.append(f"{_write(key)}:{texts[-1] if is_object else self._write(member)}")
        return "{" + ",".join(members) + "}"


def _list_tool_parts(messages: Iterable[Message]) -> list[Part]:
    return [part for message in messages for part in message.parts if isinstance(part, ToolCall | ToolResult | Other)]


def _find_values(text: str, keys: re.Pattern[str]) -> Iterator[str]:
    """The source of each object or array under one of the keys, however the text around it is framed."""
    at = 0
    while found := keys.search(text, at):
        try:
            at = decode_prefix(text, found.end())[1]
        except (ValueError, RecursionError):
            return
        yield text[found.end() : at]


def _find_argument_strings(value: Any, place: StreamPlace) -> Iterator[tuple[StreamPlace, str]]:
    if isinstance(value, list):
        for position, element in enumerate(value):
            yield from _find_argument_strings(element, (*place, name_element(element, position)))
    elif isinstance(value, dict):
        place += name_event(value)
        for key, member in value.items():
            if not isinstance(member, str):
                yield from _find_argument_strings(member, (*place, key))
            elif key in _ARGUMENT_KEYS:
                yield (*place, key), member


def _join_arguments(events: Iterable[Object]) -> Iterator[str]:
    """The arguments that a reply spells out as text. Where pieces add up to no value, each may be one itself."""
    pieces = defaultdict[StreamPlace, list[str]](list)
    for event in events:
        for place, text in _find_argument_strings(event, ()):
            pieces[place].append(text)
    for own in pieces.values():
        rest = "".join(own).strip()
        # Some hosts give several calls the same index, and some APIs repeat a call's arguments whole.
        while rest.startswith(("{", "[")):
            try:
                end = decode_prefix(rest)[1]
            except (ValueError, RecursionError):
                break
            yield rest[:end]
            rest = rest[end:].lstrip()


def _write_member(node: JsonNode) -> str:
    return node.source if isinstance(node.key, int) else "{" + node.document[node.key_start : node.end] + "}"


def _write(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

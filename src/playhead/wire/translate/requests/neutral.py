"""A request in the form that every writer starts from."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, Literal

import msgspec

from playhead.conversation import Media, Message, Other, Part, Reasoning, Refusal, Text, Tool, ToolCall, ToolResult
from playhead.wire.apis.gemini import camel_fields
from playhead.wire.json_values import Object, as_object, dump, objects
from playhead.wire.translate.calls import PORTABLE_ID
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.media import portable
from playhead.wire.translate.requests.options import NeutralParams, read_options
from playhead.wire.translate.requests.schemas import from_gemini
from playhead.wire.translate.signatures import MARK, unpacked

_HOLDERS = frozenset(
    {"content", "parts", "output", "tool_calls", "function", "image_url", "file", "source"}
    | {"functionDeclarations", "functionResponse"}
)
_READ = _HOLDERS | frozenset(
    {"type", "role", "id", "status", "index", "text", "refusal", "name", "description", "strict"}
    | {"parameters", "input_schema", "parametersJsonSchema", "arguments", "input", "function_call", "functionCall"}
    | {"call_id", "tool_call_id", "tool_use_id", "is_error", "response", "tools"}
    | {"url", "data", "media_type", "title", "filename", "file_data", "file_url", "input_audio", "inlineData"}
    | {"fileData", "audio_url", "video_url", "document_url", "images"}
    | {"thinking", "signature", "thought", "summary", "encrypted_content", "extra_content"}
    | {"reasoning", "reasoning_content", "reasoning_details"}
)


def list_extras(body: Object, losses: Losses) -> None:
    """List such fields as `cache_control` and `citations`, by name."""
    fields = _fields(body, losses)
    metadata = as_object(fields.get("metadata"))
    if metadata.keys() - {"user_id"} and not losses.source.family == losses.target.family == "openai":
        losses.drop("metadata")
    losses.drop_given(prediction=fields.get("prediction"), labels=fields.get("labels"))
    for key in ("system", "systemInstruction", "instructions", losses.source.history_key, "tools", "functions"):
        _list_inside(fields.get(key), losses)


def _list_inside(holders: Any, losses: Losses) -> None:
    for holder in objects(holders):
        fields = _fields(holder, losses)
        for name, value in fields.items():
            if name in _HOLDERS:
                _list_inside(value, losses)
            elif name == "thoughtSignature" and "functionCall" in fields:
                continue
            elif name not in _READ and value and value != "auto":
                losses.drop(name)
        if fields.get("name") and fields.get("role") in ("system", "developer", "user", "assistant"):
            losses.drop("the names of speakers")


def _fields(holder: Object, losses: Losses) -> Object:
    return camel_fields(holder) if losses.source.family == "gemini" else holder


Content = Text | Media


class HistoryToolCall(msgspec.Struct):
    """A tool call with an id that is unique and valid everywhere. `result` is None until it is answered."""

    id: str
    name: str
    arguments: object
    signature: str | None
    result: list[Content] | None = None
    is_error: bool = False

    def arguments_object(self, losses: Losses) -> Object:
        if isinstance(self.arguments, dict):
            return self.arguments
        losses.drop(f'the form of arguments to {self.name} that are not a JSON object (sent under "input")')
        return {"input": self.arguments}

    @property
    def result_text(self) -> str:
        return "\n".join([part.text for part in self.result or () if isinstance(part, Text)])

    @property
    def result_media(self) -> list[Media]:
        return [part for part in self.result or () if isinstance(part, Media)]


Piece = Content | Reasoning | HistoryToolCall


class HistoryTurn(msgspec.Struct):
    """Never empty. Only the assistant's holds calls and reasoning, and only the user's holds media."""

    role: Literal["system", "user", "assistant"]
    parts: list[Piece]

    @property
    def calls(self) -> list[HistoryToolCall]:
        return [part for part in self.parts if isinstance(part, HistoryToolCall)]

    @property
    def answered(self) -> list[HistoryToolCall]:
        return [call for call in self.calls if call.result is not None]

    @property
    def content(self) -> list[Content]:
        return [part for part in self.parts if isinstance(part, Content)]


def read_turns(messages: tuple[Message, ...], losses: Losses) -> list[HistoryTurn]:
    """The turns, in order. Results are not turns: a writer puts them straight after their calls."""
    history = _HistoryBuilder(losses)
    for sent, message in zip(messages, unpacked(messages, losses.target.name), strict=True):
        if _is_signed(sent) and not _is_signed(message):
            losses.drop("reasoning from another provider")
        history.add(message)
    return history.turns


def split_system(turns: list[HistoryTurn], losses: Losses) -> tuple[list[str], list[HistoryTurn]]:
    """The system prompts and the rest, for an API that keeps them apart and needs at least one turn."""
    system = [part.text for turn in turns if turn.role == "system" for part in turn.parts if isinstance(part, Text)]
    rest = [turn for turn in turns if turn.role != "system"]
    if not rest:
        losses.drop("the system role (its text is the only message, so it is sent as the user's)")
        return [], [HistoryTurn("user", [Text(text) for text in system])]
    if any(turn.role != "system" for turn in turns[: len(turns) - len(rest)]):
        losses.drop("the place of a later system message (sent with the system prompt)")
    return system, rest


def alternating(messages: Iterable[tuple[str, list[Object]]], key: str) -> list[Object]:
    """Messages with their blocks under `key`: none empty, and no two in a row with one role."""
    merged: list[Object] = []
    for role, blocks in messages:
        if merged and merged[-1]["role"] == role:
            merged[-1][key] += blocks
        elif blocks:
            merged.append({"role": role, key: blocks})
    return merged


def _is_signed(message: Message) -> bool:
    return any(
        part.signature or (isinstance(part, ToolCall) and MARK in (part.id or ""))
        for part in message.parts
        if isinstance(part, Reasoning | ToolCall)
    )


class _HistoryBuilder:
    def __init__(self, losses: Losses) -> None:
        self.losses = losses
        self.turns: list[HistoryTurn] = []
        self.ids: set[str] = set()
        self.waiting: defaultdict[tuple[str, str | None], deque[HistoryToolCall]] = defaultdict(deque)
        """Calls by the caller's id, and by name."""
        self.is_answered = False
        """Whether a result has ended the last turn."""

    def add(self, message: Message) -> None:
        role = "user" if message.role == "tool" else message.role
        pieces: list[Piece] = []
        for part in message.parts:
            if isinstance(part, ToolResult):
                self._answer(part)
            elif isinstance(part, ToolCall) and role == "assistant":
                pieces.append(self._call(part))
            elif isinstance(part, Reasoning) and part.signature and role == "assistant":
                pieces.append(part)
            else:
                pieces += self._content(part)
        if role != "user" and any(isinstance(piece, Media) for piece in pieces):
            raise self.losses.refusal(f"a message with the role {role} holds media")
        if not pieces:
            return
        if role == "assistant" and self.turns and self.turns[-1].role == role and not self.is_answered:
            self.turns[-1].parts += pieces
        else:
            self.turns.append(HistoryTurn(role, pieces))
            self.is_answered = False

    def _content(self, part: Part) -> Iterator[Content]:
        match part:
            case Text(text) | Refusal(text) | Other("transcript", str(text)):
                if text:
                    yield Text(text)
            case Media():
                yield portable(part, self.losses)
            case Reasoning():
                self.losses.drop("reasoning from another provider")
            case Other("additional_tools"):  # These are among the conversation's tools.
                pass
            case Other(kind):
                raise self.losses.refusal(
                    f"it holds a part of type {kind}, which only the original provider understands"
                )
            case _:
                raise self.losses.refusal("it holds a tool call or result in a place where none can be")

    def _call(self, part: ToolCall) -> HistoryToolCall:
        call_id = part.id or ""
        while call_id in self.ids or not PORTABLE_ID.fullmatch(call_id):
            # From the call's place, so that each turn of a conversation repeats the ids and provider caches still hit.
            call_id = "call_" + sha256(dump([len(self.ids), call_id])).hexdigest()[:24]
        self.ids.add(call_id)
        call = HistoryToolCall(call_id, part.name, part.arguments, part.signature)
        self.waiting["id", part.id].append(call)
        self.waiting["name", part.name].append(call)
        return call

    def _answer(self, result: ToolResult) -> None:
        by_id, by_name = self.waiting["id", result.call_id], self.waiting["name", result.name]
        for calls in (by_id, by_name) if result.call_id else (by_name, by_id):
            while calls:
                if (call := calls.popleft()).result is None:
                    call.result = [content for part in result.parts for content in self._content(part)]
                    call.is_error, self.is_answered = result.is_error, True
                    return
        raise self.losses.refusal(f"the tool result {result.call_id or result.name or 'without an id'} answers no call")


_TOOL_NAMES = {
    "openai": (re.compile(r"[A-Za-z0-9_-]{1,64}"), "up to 64 letters, digits, _ and -"),
    "anthropic": (re.compile(r"[A-Za-z0-9_-]{1,128}"), "up to 128 letters, digits, _ and -"),
    "gemini": (
        re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"),
        "a letter or _, then up to 127 of those, digits and .:-",
    ),
}


class NeutralRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Its tools are plain functions, each with a JSON Schema for an object."""

    model: str
    turns: list[HistoryTurn]
    tools: list[Tool]
    options: NeutralParams
    user: str | None
    metadata: Object

    @property
    def is_prefilled(self) -> bool:
        """Whether it ends with the start of the model's answer."""
        last = next((turn for turn in reversed(self.turns) if turn.role != "system"), None)
        return last is not None and last.role == "assistant" and not last.calls


def read(path: str, body: Object, model: str, losses: Losses) -> NeutralRequest:
    """All of a request that can be carried. The rest is listed, or refused."""
    conversation = losses.source.read_request(path, body)
    options = read_options(conversation, losses)
    tools = _offered([_function(tool, losses) for tool in conversation.tools], options, losses)
    turns = read_turns(conversation.messages, losses)
    if not turns:
        raise losses.refusal("it has no message with anything in it")
    list_extras(body, losses)
    metadata = as_object(body.get("metadata")) if losses.source.family == "openai" else {}
    return NeutralRequest(
        model=model, turns=turns, tools=tools, options=options, user=conversation.user, metadata=metadata
    )


def ask_for_json(request: NeutralRequest, losses: Losses) -> None:
    """Ask in words, after the system prompts, for JSON that the target cannot be made to give."""
    schema = request.options.schema
    losses.drop(f"enforcement of {'the JSON schema' if schema else 'JSON mode'} (asked for in the system prompt)")
    mention_json(request, f"The JSON must match this schema: {dump(schema).decode()}" if schema else "")


def mention_json(request: NeutralRequest, detail: str = "") -> None:
    """Add a system prompt, after those that open the conversation, that asks for JSON."""
    turns = request.turns
    place = next((index for index, turn in enumerate(turns) if turn.role != "system"), len(turns))
    turns.insert(place, HistoryTurn("system", [Text(f"Answer with JSON only, and no code fence. {detail}".strip())]))


def given(**fields: object) -> Object:
    """The fields that are set. Zero and false are set."""
    return {name: value for name, value in fields.items() if value is not None and value not in ([], {})}


def _function(tool: Tool, losses: Losses) -> Tool:
    if tool.native is not None:
        raise losses.refusal(f"the tool {tool.name} is not a plain function, and only the original provider knows it")
    pattern, rule = _TOOL_NAMES[losses.target.family]
    if not pattern.fullmatch(tool.name):
        raise losses.refusal(f"the tool name {tool.name[:140]!r} is not allowed there (a name is {rule})")
    schema = as_object(from_gemini(tool.parameters) if losses.source.family == "gemini" else tool.parameters)
    # OpenAI refuses an object with no `properties`, and Anthropic a schema with no `type`.
    return msgspec.structs.replace(tool, parameters={"type": "object", "properties": {}} | schema)


def _offered(tools: list[Tool], options: NeutralParams, losses: Losses) -> list[Tool]:
    """The tools that the model may call. Not every API can offer a tool and forbid it."""
    allowed = set(options.allowed_tools)
    if missing := allowed - {tool.name for tool in tools}:
        raise losses.refusal(f"its tool choice names {min(missing)!r}, which is not a function on offer")
    if not tools:
        if options.tool_mode == "required":
            raise losses.refusal("it requires a tool call and offers no tool")
        options.tool_mode = options.parallel_tool_calls = None
    if not allowed or options.forced_tool:
        return tools
    for tool in tools:
        if tool.name not in allowed:
            losses.drop(f"the tool {tool.name}, which the tool choice rules out")
    return [tool for tool in tools if tool.name in allowed]

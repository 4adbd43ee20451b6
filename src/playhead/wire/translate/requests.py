"""Translate a request: read it into one neutral form, from which the target API writes its own."""

import mimetypes
import re
from base64 import b64decode
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec.structs import replace

from playhead.conversation import Media, Message, Other, Part, Reasoning, Refusal, Text, Tool, ToolCall, ToolResult
from playhead.errors import Untranslatable
from playhead.exchange import Headers
from playhead.wire.apis.base import WireApi, media_kind
from playhead.wire.json_values import Object, as_object, dump, objects
from playhead.wire.translate.neutral import Content, HistoryToolCall, HistoryTurn, NeutralRequest, RequestPiece
from playhead.wire.translate.params import Losses, NeutralParams, read_params
from playhead.wire.translate.signatures import MARK, PORTABLE_ID, unpack_messages

_HOLDERS = frozenset(
    {"content", "parts", "output", "tool_calls", "function", "image_url", "file", "source"}
    | {"functionDeclarations", "functionResponse"}
)
_READ = _HOLDERS | frozenset(
    {"type", "role", "id", "status", "index", "text", "refusal", "name", "description", "strict"}
    | {"parameters", "input_schema", "parametersJsonSchema", "arguments", "input", "function_call", "functionCall"}
    | {"call_id", "tool_call_id", "tool_use_id", "is_error", "response", "tools"}
    | {"url", "data", "media_type", "title", "filename", "file_data", "file_url", "input_audio", "inlineData"}
    | {"fileData", "audio_url", "video_url", "document_url", "images", "mime_type", "uri", "result", "added_tools"}
    | {"thinking", "signature", "thought", "summary", "encrypted_content", "extra_content"}
    | {"reasoning", "reasoning_content", "reasoning_details"}
)

PDF = "application/pdf"
_COMMON_IMAGES = (None, "image/png", "image/jpeg", "image/gif", "image/webp")
_ALIASES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}
_STANDARD_ALPHABET = str.maketrans("-_", "+/", "\r\n =")


class Translated(NamedTuple):
    """A request for the target, the headers that it must go with, and what could not be carried."""

    body: Object
    headers: Headers
    dropped: tuple[str, ...]


def translate_request(
    source: WireApi, path: str, body: Object, target: WireApi, model: str, *, is_rebuilt: bool = False
) -> Translated:
    """The same request for `model` in the target's API, never streamed. Use `with_model` for the path.

    Raises `Untranslatable` where leaving something out would change the meaning.
    """
    losses = Losses(source, target)
    if source.is_embedding or target.is_embedding:
        raise losses.refusal("only chat requests are translated, and embeddings are not")
    if source.body_format == target.body_format and (carried := target.carry_request(body, model, losses)):
        return Translated(carried, target.required_headers, losses.dropped)
    conversation = source.read_request(path, body)
    options = read_params(conversation, source.read_own_params, losses)
    tools = _select_tools([_read_function(it, source, target, losses) for it in conversation.tools], options, losses)
    if not (turns := _read_turns(conversation.messages, losses)):
        raise losses.refusal("it has no message with anything in it")
    _list_extras(body, source.history_key, losses)
    request = NeutralRequest(
        model=model,
        turns=turns,
        tools=tools,
        options=options,
        user=conversation.user,
        metadata=as_object(body.get("metadata")) if source.family == "openai" else {},
        is_rebuilt=is_rebuilt,
    )
    written = target.write_request(request, losses)
    return Translated(written, target.required_headers, losses.dropped)


def _read_turns(messages: tuple[Message, ...], losses: Losses) -> list[HistoryTurn]:
    """The turns, in order. Results are not turns: a writer puts them straight after their calls."""
    history = _HistoryBuilder(losses)
    for sent, message in zip(messages, unpack_messages(messages, losses.target.name), strict=True):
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


def merge_by_role(messages: Iterable[tuple[str, list[Object]]], key: str) -> list[Object]:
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
    """Builds turns from messages, and attaches each tool result to its call."""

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
        pieces: list[RequestPiece] = []
        for part in message.parts:
            if isinstance(part, ToolResult):
                self._add_result(part)
            elif isinstance(part, ToolCall) and role == "assistant":
                pieces.append(self._add_call(part))
            elif isinstance(part, Reasoning) and part.signature and role == "assistant":
                pieces.append(part)
            else:
                pieces += self._read_content(part)
        if role != "user" and any(isinstance(piece, Media) for piece in pieces):
            raise self.losses.refusal(f"a message with the role {role} holds media")
        if not pieces:
            return
        if role == "assistant" and self.turns and self.turns[-1].role == role and not self.is_answered:
            self.turns[-1].parts += pieces
        else:
            self.turns.append(HistoryTurn(role, pieces))
            self.is_answered = False

    def _read_content(self, part: Part) -> Iterator[Content]:
        match part:
            case Text(text) | Refusal(text) | Other("transcript", str(text)):
                if text:
                    yield Text(text)
            case Media():
                yield _make_portable(part, self.losses)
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

    def _add_call(self, part: ToolCall) -> HistoryToolCall:
        call_id = part.id or ""
        while call_id in self.ids or not PORTABLE_ID.fullmatch(call_id):
            # From the call's place, so that each turn of a conversation repeats the ids and provider caches still hit.
            call_id = "call_" + sha256(dump([len(self.ids), call_id])).hexdigest()[:24]
        self.ids.add(call_id)
        call = HistoryToolCall(call_id, part.name, part.arguments, part.signature)
        self.waiting["id", part.id].append(call)
        self.waiting["name", part.name].append(call)
        return call

    def _add_result(self, result: ToolResult) -> None:
        by_id, by_name = self.waiting["id", result.call_id], self.waiting["name", result.name]
        for calls in (by_id, by_name) if result.call_id else (by_name, by_id):
            while calls:
                if (call := calls.popleft()).result is None:
                    call.result = [content for part in result.parts for content in self._read_content(part)]
                    call.is_error, self.is_answered = result.is_error, True
                    return
        raise self.losses.refusal(f"the tool result {result.call_id or result.name or 'without an id'} answers no call")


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


def _read_function(tool: Tool, source: WireApi, target: WireApi, losses: Losses) -> Tool:
    if tool.native is not None:
        raise losses.refusal(f"the tool {tool.name} is not a plain function, and only the original provider knows it")
    pattern, rule = target.tool_names
    if not re.fullmatch(pattern, tool.name):
        raise losses.refusal(f"the tool name {tool.name[:140]!r} is not allowed there (a name is {rule})")
    schema = as_object(source.read_schema(tool.parameters))
    # OpenAI refuses an object with no `properties`, and Anthropic a schema with no `type`.
    return replace(tool, parameters={"type": "object", "properties": {}} | schema)


def _select_tools(tools: list[Tool], options: NeutralParams, losses: Losses) -> list[Tool]:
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


def _list_extras(body: Object, history_key: str, losses: Losses) -> None:
    """List such fields as `cache_control` and `citations`, by name."""
    fields = losses.source.normalize_fields(body)
    metadata = as_object(fields.get("metadata"))
    if metadata.keys() - {"user_id"} and not losses.source.family == losses.target.family == "openai":
        losses.drop("metadata")
    losses.drop_given(prediction=fields.get("prediction"), labels=fields.get("labels"))
    for key in ("system", "systemInstruction", "instructions", history_key, "tools", "functions"):
        _list_inside(fields.get(key), losses)


def _list_inside(holders: Any, losses: Losses) -> None:
    for holder in objects(holders):
        fields = losses.source.normalize_fields(holder)
        for name, value in fields.items():
            if name in _HOLDERS:
                _list_inside(value, losses)
            elif name == "thoughtSignature" and "functionCall" in fields:
                continue
            elif name not in _READ and value and value != "auto":
                losses.drop(name)
        if fields.get("name") and fields.get("role") in ("system", "developer", "user", "assistant"):
            losses.drop("the names of speakers")


def _make_portable(media: Media, losses: Losses) -> Media | Text:
    """Media with a known type and standard base64. A text file becomes its text, which every API takes."""
    if media.file_id:
        raise losses.refusal(f"the file {media.file_id} is held by the original provider")
    if not (media.data or media.url):
        raise losses.refusal(f"a part of type {media.kind} has neither data nor a URL")
    media_type = media.media_type or _guess_type(media)
    if media_type:
        media_type = media_type.partition(";")[0].lower()
        media = replace(media, kind=media_kind(media_type), media_type=_ALIASES.get(media_type, media_type))
    if not media.data:
        return media
    if not media_type:
        raise losses.refusal(f"an inline {media.kind} has no media type")
    # Google's SDK writes the URL-safe alphabet, which the others refuse.
    data = media.data.translate(_STANDARD_ALPHABET)
    data += "=" * (-len(data) % 4)
    if not (media_type.startswith("text/") or media_type == "application/json"):
        return replace(media, data=data)
    try:
        text = b64decode(data).decode("utf-8-sig")
    except ValueError:
        raise losses.refusal(f"a {media_type} document is not UTF-8 text in base64") from None
    return Text(f"{media.name}\n\n{text}" if media.name else text)


def is_common_image(media: Media) -> bool:
    """Whether it is an image of a type that both OpenAI and Anthropic read."""
    return media.kind == "image" and media.media_type in _COMMON_IMAGES


def write_url(media: Media) -> str:
    """Its address, or a URL that holds the data."""
    return media.url or f"data:{media.media_type};base64,{media.data}"


def make_file_name(media: Media) -> str:
    """Give a file a name with the right extension, from which OpenAI tells its type."""
    extension = mimetypes.guess_extension(media.media_type or "") or ""
    name = media.name or "document"
    return name if name.lower().endswith(extension) else name + extension


def refuse_media(media: Media, losses: Losses) -> Untranslatable:
    return losses.refusal(f"that API takes no {media.media_type or media.kind} {'inline' if media.data else 'by URL'}")


def _guess_type(media: Media) -> str | None:
    if media.data:
        named = mimetypes.types_map.get(f".{(media.name or '').rpartition('.')[2].lower()}")
        return named or (PDF if media.kind == "document" else None)
    extension = (media.url or "").partition("?")[0].rpartition(".")[2].lower()
    guess = mimetypes.types_map.get(f".{extension}")
    # An address may end in anything, so it only counts where it agrees with the kind of part.
    return guess if guess and media_kind(guess) == media.kind and (media.kind != "document" or guess == PDF) else None

"""The interface of every wire API, and the reading that they all do alike."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8, getincrementaldecoder
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from playhead.conversation import (
    Answer,
    ApiError,
    Conversation,
    Media,
    Message,
    Other,
    Part,
    Role,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from playhead.exchange import Headers
from playhead.record import Api
from playhead.settings import Family
from playhead.wire.failures import UNFINISHED, find_finish_error, read_error
from playhead.wire.frames import is_framed, read_frame_events
from playhead.wire.json_source import JsonNode
from playhead.wire.json_values import (
    Object,
    as_index,
    as_list,
    as_name,
    as_object,
    as_text,
    clean,
    dump,
    is_cut_short,
    objects,
    parse,
)
from playhead.wire.request_parts import RequestPart, locate_tool
from playhead.wire.side_effects import Hazard, hazards_of
from playhead.wire.sse import drop_unended_event, is_event_stream, read_array_elements, read_events
from playhead.wire.translate.neutral import NeutralReply, NeutralRequest, ReplyPiece, Written
from playhead.wire.translate.params import Losses, NeutralParams, UnreadParams
from playhead.wire.translate.stream_writer import JSON, DeltaReader, StreamWriter, write_event

SYSTEM_ROLES = ("system", "developer")
GAP = "\n\n"
"""Stands between system prompts where an API has one text for them all."""

_TOOL_LISTS = ("tools", "functions")
_TOOL_CHOICES = ("tool_choice", "function_call", "toolConfig", "tool_config")
_COMMON_NAMES = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "maxOutputTokens": "max_tokens",
    "maxTokens": "max_tokens",
    "stop_sequences": "stop",
    "stopSequences": "stop",
    "topP": "top_p",
    "topK": "top_k",
    "candidateCount": "n",
}


NOT_UNDERSTOOD = Answer(understood=False, whole=True)

_NOT_PARAMS = frozenset(
    {"model", "stream", "tools", "functions", "system", "instructions", "prediction"}
    | {"user", "safety_identifier", "metadata"}
)
_ERROR_EXCERPT = 500
_VERSION = re.compile(r"/v\d\w*")
_MISENCODED = ApiError(code="unreadable_reply", message="The provider's reply is not valid UTF-8.")

MediaKind = Literal["image", "audio", "video", "document"]
Stop = Literal["end", "length", "tool_calls", "filtered", "other"]
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_MEDIA_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}


class WireApi(ABC):
    """One API's requests and replies. Nothing here does I/O, changes its arguments, or raises on a bad body."""

    name: Api
    family: Family
    """The value of a provider's `api` setting that says that it speaks this API."""
    is_embedding = False
    """True if the reply holds vectors, and no answer."""
    operation = "chat"
    """OpenTelemetry's name for a call."""

    public_path: str
    """The path at the maker's own host, with `{model}` where the model goes."""
    sdk_path: str
    """A pattern that finds where the part of a path that an SDK adds to its base URL begins."""
    has_distinct_path = False
    """True if only a model's host would have a path that `endpoint` matches."""
    endpoint: re.Pattern[str]
    """Finds the end of this API's paths."""
    relayed_path: str | None = None
    """A piece of the paths of its other endpoints, which a budget's `api:` filter covers too."""
    batch_path: str | None = None
    """Its `url` in a file for OpenAI's Batch API, if that takes this API."""

    key_header: str
    """The request header that usually holds the key."""
    header_prefix: str
    """How the names of this family's own headers begin."""
    sdk_header: str | None = None
    """A header that its SDK sends with every request."""
    portable_headers: tuple[str, ...] = ()
    """Its own request headers that suit any provider, because they name no account."""
    required_headers: Headers = ()
    """What a request that Playhead writes must be sent with."""
    request_id_header = "x-request-id"
    error_code_header: str | None = None
    """The response header that names an error, if its body does not."""
    tier_headers: tuple[str, ...] = ()
    """The response headers that name the service tier, where the body may not."""
    body_format: str | None = None
    """A name that the APIs share whose bodies differ only by `address_body`."""

    default_output_limit: int | None = None
    """The limit on output tokens that Playhead adds, for an API that refuses a request without one."""
    has_text_arguments = False
    """True if a tool call's arguments are JSON text, which can be missing or cut short."""
    error_type_key = "type"
    """The field of an error object that holds the provider's word for it."""
    tool_names: tuple[str, str]
    """The pattern of a valid tool name, and the same in words."""
    schema_places: tuple[tuple[str, ...], ...] = ()
    """The keys that lead through a conversation's `params` to the schema that the answer must fit."""
    echoes_tools = False
    """True if a reply repeats the request's tools, whose credentials must then be masked there too."""
    overloaded_status = 529
    """The status that makes its SDK retry when a provider of another API says that it is overloaded."""
    holds_history = False
    """True if a request may name earlier calls. `read_output`, `with_history` and `with_items` then write them out."""
    history_key: str
    """Where a request keeps its messages."""
    merged_roles: tuple[str, ...] = ("assistant",)
    """The roles for which a run of items there may be read as one message."""
    choices_key: str | None = None
    """Where a reply keeps its answers, if it may have several."""
    system_keys: tuple[str, ...] = ()
    """Where it keeps its system prompt, if that is not among the messages. The usual spelling is first."""
    roles_kept_apart: tuple[str, ...] = ()
    """The roles whose messages go there."""
    blocks_key: str | None = None
    """For an API in which the user and the model must take turns, where a message keeps its blocks."""
    joined_roles: tuple[tuple[Role, Role], ...] = ()
    """The roles of two messages that must become one if an edit makes them neighbours."""
    terminal: re.Pattern[bytes]
    """Finds what may be a stream's last event, or an error, in raw bytes. A match is at most 64 bytes long.

    A request's own metadata or schema can be echoed with the same marker, so only reading the stream settles it.
    """
    ends_at_terminal = True
    """False if more may follow that event."""
    streams_arrays = False
    """True if a stream may be a JSON array instead of server-sent events."""
    stream_type = "text/event-stream"
    """The content type of a stream."""
    streams_frames = False
    """True if a stream is AWS's binary frames."""
    requires_utf8 = True
    """False if its SDK replaces the bytes of a reply that it cannot decode, instead of raising."""
    spellings: dict[str, tuple[str, ...]]
    """This API's names for the parameters that others name differently, the usual one first."""

    def read_request(self, path: str, body: Object) -> Conversation:
        """A request in the neutral form."""
        metadata = as_object(body.get("metadata") or body.get("labels"))
        user = body.get("user") or body.get("safety_identifier") or as_object(body.get("metadata")).get("user_id")
        return Conversation(
            model=self.model_of(path, body),
            messages=tuple(self._read_messages(body)),
            tools=tuple(self._read_tools(body)),
            params=self._read_params(body),
            stream=self._asks_for_stream(path, body),
            user=str(user) if type(user) is int else as_name(user),
            metadata=metadata,
        )

    def read_response(self, body: bytes, status: int) -> Answer:
        """A reply in the neutral form, as far as it goes. The bytes tell whether it is a stream."""
        text = body.removeprefix(BOM_UTF8).decode(errors="replace").lstrip()
        if status >= 300:
            return clean(Answer(error=_read_error_reply(text), whole=True))
        if self.streams_frames and is_framed(body):
            answer, text = replace(self._read_events(read_frame_events(body)), streamed=True), ""
        elif is_event_stream(text):
            answer = replace(self._read_events(self.split_events(text)), streamed=True)
            if answer.terminated and len(ended := drop_unended_event(text)) < len(text):
                answer = replace(answer, terminated=self._read_events(read_events(ended)).terminated)
        elif text.startswith("[") and self.streams_arrays:
            answer = replace(self._read_events(read_array_elements(text)), streamed=True)
        elif isinstance(document := parse(text), dict):
            answer = replace(self._read_document(document), whole=True)
        else:
            answer = Answer() if text.startswith("{") and is_cut_short(body) else NOT_UNDERSTOOD
        is_suspect = answer.whole and answer.understood and self.requires_utf8 and "\ufffd" in text
        if is_suspect and answer.error is None and _is_misencoded(body):
            answer = replace(answer, error=_MISENCODED)
        if answer.stop == "other" and (reason := answer.finish_reason):
            if reason.lower() in UNFINISHED:
                answer = replace(answer, stop="length")
            elif answer.error is None and (error := find_finish_error(reason)):
                answer = replace(answer, error=error)
        return clean(answer)

    def split_reply(self, body: bytes) -> list[Object]:
        """The JSON objects in a reply, however it is framed: a stream's events, or else its one document."""
        if self.streams_frames and is_framed(body):
            return list(map(self.open_event, read_frame_events(body)))
        text = body.removeprefix(BOM_UTF8).decode(errors="replace").lstrip()
        if is_event_stream(text):
            return list(read_events(text))
        return list(read_array_elements(text)) if text.startswith("[") else objects(parse(text))

    def read_other_choices(self, events: Sequence[Object]) -> list[Answer]:
        """The answers after the first, in what `split_reply` gave."""
        key, choices = self.choices_key or "", dict[int, list[Object]]()
        for event in events if key else ():
            for position, choice in enumerate(objects(event.get(key))):
                # In a whole reply, applications take the first choice, whatever its index.
                index = as_index(choice.get("index")) if len(events) > 1 else position
                if index:
                    choices.setdefault(index, []).append(event | {key: [choice | {"index": 0}]})
        return [self._read_events(choices[index]) for index in sorted(choices)]

    def read_speakers(self, body: Object) -> dict[int, str]:
        """The names that messages carry beside their roles, by each message's number."""
        return {}

    def split_events(self, text: str) -> Iterable[Object]:
        """The server-sent events in a text, as this API's SDK sees them."""
        return read_events(text, self._must_be_json)

    def open_event(self, event: Object) -> Object:
        """The event that a frame carries."""
        return event

    def read_opening(self, events: Iterable[Object]) -> Answer:
        """What the first events of a stream tell."""
        return self._read_events(events)

    def make_delta_reader(self) -> DeltaReader:
        """A function that tells what each event of one stream adds. What it misses is passed on at the stream's end."""
        return lambda event: ()

    def ended_well(self, stream: bytes) -> bool:
        """Whether a stream has its terminal event and no error, so that its caller needs no more of it."""
        answer = self.read_response(stream, 200)
        return answer.terminated and answer.error is None

    def model_of(self, path: str, body: Object) -> str | None:
        """The model that a request asks for."""
        return as_name(body.get("model"))

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        """The path and body of the same request to another model."""
        return path, body | {"model": model}

    def takes_model(self, model: str) -> bool:
        """False if the model's name shows that it cannot be called through this API."""
        return True

    def address_body(self, body: Object, model: str) -> Object:
        """A body in this API's `body_format`, with the fields that name the model and the host as this API has them."""
        return body

    def with_stream(self, path: str, body: Object) -> tuple[str, Object]:
        """The path and body of the same request, asking for a stream that reports its usage."""
        return path, body | {"stream": True}

    def can_stream(self, model: str, body: Object) -> bool:
        """False if the model answers this request only whole."""
        return True

    def without_stream(self, path: str, body: Object) -> tuple[str, Object]:
        """The path and body of the same request, asking for a whole reply."""
        return path, {name: value for name, value in body.items() if name not in ("stream", "stream_options")}

    @abstractmethod
    def path_at(self, base_url: str = "", like: str = "", key_header: str | None = None) -> str:
        """The path that follows a provider's base URL. Where it names a model, `with_model` must still fill that in.

        `like` is the same call's path at another provider. Its version and verb carry over, but not its deployment
        or query. `key_header` is the provider's `api_key_header`.
        """

    def read_vectors(self, reply: bytes) -> list[Any]:
        """The embeddings in a reply."""
        return []

    def with_param(self, body: Object, name: str, value: Any) -> Object:
        """The body with one parameter set, or removed by None.

        Dotted names nest. Another API's name for a parameter is understood, and the body's own spelling is kept.
        """
        spellings = self.spellings.get(common_name(name), (name,))
        used = (spelling for spelling in (name, *spellings) if spelling in body and spelling in spellings)
        name = next(used, name if name in spellings else spellings[0])
        if name in ("stop_sequences", "stopSequences") and isinstance(value, str):
            value = [value]
        changed: Object = with_value(body, self._find_place(body, name), value)
        return changed

    def locate_param(self, body: Object, name: str) -> list[str]:
        """The keys that lead to a parameter, under this API's name for it if `name` is another's."""
        spellings = self.spellings.get(common_name(name), (name,))
        return self._find_place(body, name if name in spellings else spellings[0])

    def with_messages(self, body: Object, messages: Sequence[tuple[str, str]]) -> Object:
        """The body with these messages, each a role and a text, before its own."""
        if system := [text for role, text in messages if role in self.roles_kept_apart]:
            key = next((key for key in self.system_keys if key in body), self.system_keys[0])
            body = body | {key: self._prepend_system(GAP.join(system), body.get(key))}
        if turns := [self.text_message(role, text) for role, text in messages if role not in self.roles_kept_apart]:
            own = as_list(body.get(self.history_key) or None)
            turns += [self.text_message("user", item) if isinstance(item, str) else item for item in own]
            body = body | {self.history_key: turns}
        return body

    def read_output(self, reply: bytes) -> list[Object]:
        """The items that a reply adds to a history that the provider holds."""
        return []

    def with_history(self, body: Object, earlier: Sequence[tuple[Object, list[Object]]]) -> Object:
        """The request, holding the `earlier` calls in place of naming them. Each is a request and its output."""
        return body

    def list_references(self, body: Object) -> set[str]:
        """The ids of the items that a request names and does not hold."""
        return set()

    def with_items(self, body: Object, items: Object) -> Object:
        """The request with each reference replaced by the item that has its id."""
        return body

    def with_defaults(self, body: Object, params: Mapping[str, Any]) -> Object:
        """The body with each of `params` that it gives no value under any name. Zero is a value, and null is not."""
        given = {name: value for name, value in body.items() if value is not None}
        for name, value in params.items():
            if self.with_param(given, name, None) == given:
                body = self.with_param(body, name, value)
        return body

    def with_tool(self, body: Object, tool: JsonNode) -> Object:
        """The body with the node of a tool that was located in another request."""
        key = str(tool.parent.key) if tool.parent and isinstance(tool.key, int) else "tools"
        return body | {key: [*as_list(body.get(key)), tool]}

    def without_tool_choice(self, body: Object, missing: Collection[str]) -> Object:
        """The body without what a provider would refuse: the choice of a missing tool, or any choice among none."""
        if not any(self._read_tools(body)):
            return {name: value for name, value in body.items() if name not in (*_TOOL_CHOICES, "parallel_tool_calls")}
        return {
            name: value
            for name, value in body.items()
            if name not in _TOOL_CHOICES or not any(dump(tool) in dump(value) for tool in missing)
        }

    def text_message(self, role: str, text: str) -> Object:
        """A message that holds one text."""
        return {"role": role, "content": text}

    def text_block(self, text: str) -> Object:
        """A text as an element of a message's content."""
        return {"type": "text", "text": text}

    @abstractmethod
    def locate_messages(self, body: JsonNode) -> Iterable[RequestPart]:
        """Where each message stands, with its parts as children. `wire/editing.py` needs no more to edit them."""

    def locate_tools(self, body: JsonNode) -> Iterator[RequestPart]:
        """Where each tool's definition stands."""
        for key in _TOOL_LISTS:
            for node in body[key].items:
                yield from (locate_tool(node, tool.name) for tool in self._read_tools({key: [node.value]}))

    def locate_params(self, body: JsonNode) -> Iterator[RequestPart]:
        """Where each parameter stands."""
        for name in self._read_params(body.value):
            if node := body[name] or reduce(JsonNode.__getitem__, self._find_place(body.value, name), body):
                is_required = common_name(name) == "max_tokens" and self.default_output_limit is not None
                yield RequestPart("parameter", node, name=name, where=f"the parameter {name}", is_required=is_required)

    def hazards(self, body: Object) -> list[Hazard]:
        """What makes this request unsafe to send again, or unlike the first time."""
        return hazards_of(self.read_request("", body))

    def normalize_fields(self, holder: Object) -> Object:
        """An object's fields under their usual names, for an API that accepts several spellings."""
        return holder

    def read_schema(self, schema: Any) -> Any:
        """A schema in this API's dialect, as JSON Schema."""
        return schema

    @abstractmethod
    def read_own_params(self, params: UnreadParams, options: NeutralParams) -> None:
        """Move the parameters that only this API spells its way into `options`, to translate a request from it."""

    def carry_request(self, body: Object, model: str, losses: Losses) -> Object | None:
        """A body in the same `body_format` for this API's host, or None if it must be translated after all."""
        return None

    def write_request(self, request: NeutralRequest, losses: Losses) -> Object:
        """A request's body, listing in `losses` what it cannot hold. Every API but an embedding one has this."""
        raise NotImplementedError

    def write_reply(self, reply: NeutralReply) -> Written:
        """A whole reply, as a stream if its request asks for that."""
        pieces = reply.select_pieces(with_reasoning=self.asks_for_reasoning(reply.body))
        if not self._asks_for_stream(reply.path, reply.body):
            return JSON, [dump(self._write_document(reply, pieces))]
        writer = self.make_stream_writer(reply)
        return writer.content_type, writer.write_whole(pieces)

    def asks_for_reasoning(self, body: Object) -> bool:
        """Whether the sender of a request can tell reasoning from the answer."""
        return True

    def make_stream_writer(self, reply: NeutralReply) -> StreamWriter:
        """A writer of one reply's events. Every API but an embedding one has this."""
        raise NotImplementedError

    def _write_document(self, reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
        """A reply that is not streamed. Every API but an embedding one has this."""
        raise NotImplementedError

    def write_vectors(self, answer: Answer, vectors: list[list[float]]) -> Object:
        """A reply with these vectors and the answer's id, model and usage. Only an embedding API has this."""
        raise NotImplementedError

    def write_error_event(self, error: Object) -> bytes:
        """An error that `error_body` wrote, as the event that ends a stream."""
        return write_event(error)

    def cut_stream(self, events: list[bytes]) -> list[bytes]:
        """The events that `write_reply` gave, up to the first that tells how the answer ended."""
        while self.read_response(b"".join(events), 200).whole:
            events = events[:-1]
        return events

    @abstractmethod
    def error_body(self, status: int, code: str, message: str) -> bytes:
        """One of Playhead's own errors, in this API's shape."""

    @abstractmethod
    def _read_messages(self, body: Object) -> Iterable[Message]: ...

    @abstractmethod
    def _read_tools(self, body: Object) -> Iterable[Tool]: ...

    @abstractmethod
    def _read_document(self, document: Object) -> Answer: ...

    @abstractmethod
    def _read_events(self, events: Iterable[Object]) -> Answer: ...

    def _prepend_system(self, text: str, own: Any) -> Any:
        """The value of the system prompt's key, with a text before what it holds."""
        if not own:
            return text
        return text + GAP + own if isinstance(own, str) else [self.text_block(text), *as_list(own)]

    def _must_be_json(self, name: str, data: str) -> bool:
        """Whether this API's SDK parses an event, and so raises if it is not JSON."""
        return bool(data)

    def _read_params(self, body: Object) -> Object:
        return {name: value for name, value in body.items() if name not in _NOT_PARAMS and name != self.history_key}

    def _asks_for_stream(self, path: str, body: Object) -> bool:
        return body.get("stream") is True

    def _find_place(self, body: Object, name: str) -> list[str]:
        """The keys that lead to a parameter."""
        return name.split(".")


def common_name(name: str) -> str:
    """The one name for a parameter that the APIs name differently."""
    return _COMMON_NAMES.get(name, name)


def with_value(holder: Any, keys: list[str], value: Any) -> Any:
    """A copy with the value at `keys` set, or removed by None. A number picks an element of a list."""
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    removing = value is None and not rest
    if isinstance(holder, list) and key.isdecimal() and (index := int(key)) < len(holder):
        element = [] if removing else [with_value(holder[index], rest, value)]
        return [*holder[:index], *element, *holder[index + 1 :]]
    fields = as_object(holder)
    if value is None and key not in fields:
        return holder
    if removing:
        return {name: kept for name, kept in fields.items() if name != key}
    return fields | {key: with_value(fields.get(key), rest, value)}


def choose_version(base_url: str, like: str, usual: str) -> str:
    """The version that a path begins with: none if the base URL has one, else that of the path `like`, or `usual`."""
    if _VERSION.search(urlsplit(base_url).path):
        return ""
    found = _VERSION.search(like.partition("?")[0])
    return found[0] if found else usual


def _is_misencoded(body: bytes) -> bool:
    """Whether an SDK would raise on decoding it. A last character may merely have been cut short."""
    try:
        getincrementaldecoder("utf-8")("surrogatepass").decode(body)
    except UnicodeDecodeError:
        return True
    return False


def _read_error_reply(text: str) -> ApiError:
    """The error in a reply with an error status, which a proxy on the way may have written in any form."""
    if is_event_stream(text):
        document = next(read_events(text), None)
    else:
        document = next(read_array_elements(text), None) if text.startswith("[") else parse(text)
    error = read_error(as_object(document).get("error") or document)
    return error if error.message else replace(error, message=text[:_ERROR_EXCERPT].strip() or None)


def read_role(message: Object) -> Role:
    """A message's role. One that is missing or unknown is the user's."""
    return _ROLES.get(as_text(message.get("role")), "user")


def make_message(role: Role, parts: tuple[Part, ...]) -> Message:
    """A message, which is the tool's if it holds only results, as some APIs send those in the user's name."""
    only_results = parts and isinstance(parts[0], ToolResult) and all(isinstance(part, ToolResult) for part in parts)
    return Message("tool" if only_results else role, parts)


def read_content(content: Any, read_part: Callable[[Object], Part]) -> tuple[Part, ...]:
    """Content that is a string, or a list of an API's parts."""
    if isinstance(content, str):
        return (Text(content),) if content else ()
    return tuple([read_part(item) if isinstance(item, dict) else read_bare_part(item) for item in as_list(content)])


def read_bare_part(value: Any) -> Part:
    """A value that stands where a part should."""
    return Text(value) if isinstance(value, str) else read_other_part(value)


def read_other_part(value: Any) -> Other:
    """A part with no neutral form."""
    return Other(as_name(as_object(value).get("type")) or "unknown", value)


def media_kind(media_type: str | None) -> MediaKind:
    """The kind of thing that a media type names."""
    return _MEDIA_KINDS.get((media_type or "").partition("/")[0].lower(), "document")


def read_media_url(kind: MediaKind, url: str | None, *, file_id: str | None = None, name: str | None = None) -> Media:
    """Media given by a URL, which may hold the data itself."""
    if url and url.startswith("data:"):
        head, _, data = url.partition(",")
        if head.endswith(";base64"):
            return Media(kind=kind, media_type=head[5:].partition(";")[0] or None, data=data, name=name)
    return Media(kind=kind, url=url, file_id=file_id, name=name)


def read_arguments(value: Any) -> Any:
    """A tool call's arguments: parsed if they are JSON text, and an empty object if there are none."""
    if isinstance(value, str):
        return parse(value, default=value) if value.strip() else {}
    return {} if value is None else value


def read_function_tool(definition: Object, parameters: Any) -> Tool:
    """A plain function on offer."""
    strict = definition.get("strict")
    return Tool(
        name=as_text(definition.get("name")),
        description=as_name(definition.get("description")),
        parameters=parameters,
        strict=strict if isinstance(strict, bool) else None,
    )


def read_native_tool(definition: Object) -> Tool:
    """A tool of a type that only its own API knows."""
    kind = as_text(definition.get("type"))
    name = as_name(definition.get("name")) or as_name(as_object(definition.get(kind)).get("name"))
    return Tool(name=name or kind, description=as_name(definition.get("description")), native=definition)


def read_stop(finish_reason: str | None, meanings: dict[str, Stop], parts: tuple[Part, ...]) -> Stop | None:
    """What a finish reason means. Some APIs end a turn that calls tools with their usual word."""
    if finish_reason is None:
        return None
    stop = meanings.get(finish_reason, "other")
    return "tool_calls" if stop == "end" and ToolCall in map(type, parts) else stop


def total(*counts: int | None) -> int | None:
    """The sum of the counts that are known, if any is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None

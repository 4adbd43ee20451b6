"""OpenAI's chat completions, and the many hosts that copy them."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from playhead.conversation import Answer, Media, Message, Other, Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from playhead.record import FINISHES
from playhead.wire.apis.base import (
    NOT_UNDERSTOOD,
    Stop,
    read_arguments,
    read_bare_part,
    read_content,
    read_role,
    read_stop,
)
from playhead.wire.apis.openai_common import (
    OpenAIApi,
    choose_effort,
    doubt_zeros,
    locate_parts,
    read_part,
    read_usage,
    write_answer_format,
    write_called_function,
    write_content,
    write_function,
    write_shared_fields,
)
from playhead.wire.failures import find_error
from playhead.wire.inline_reasoning import InlineThinking, split_inline_reasoning
from playhead.wire.json_source import JsonNode
from playhead.wire.json_values import (
    Object,
    arguments_text,
    as_index,
    as_list,
    as_name,
    as_object,
    as_text,
    given,
    objects,
    parse,
)
from playhead.wire.request_parts import RequestPart, locate_message, locate_text
from playhead.wire.sse import DONE
from playhead.wire.translate.neutral import (
    COUNTS,
    Content,
    HistoryToolCall,
    HistoryTurn,
    NeutralReply,
    NeutralRequest,
    ReplyPiece,
    ReplyToolCall,
)
from playhead.wire.translate.params import Losses
from playhead.wire.translate.requests import PDF, is_common_image, make_file_name, refuse_media, write_url
from playhead.wire.translate.signatures import UNSIGNED
from playhead.wire.translate.stream_writer import Delta, DeltaReader, StreamWriter, write_event

_STOPS: dict[str, Stop] = {
    "stop": "end",
    "eos": "end",
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    **dict.fromkeys(("content_filter", "sensitive", "safety", "recitation", "refusal"), "filtered"),
}
_SEARCH_MODEL = re.compile(r"-search-(?:preview|api)")
"""OpenAI's models that search the web once in every call, for a fee."""

_MAX_STOPS = 4
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}


class OpenAIChat(OpenAIApi):
    name = "openai-chat"
    public_path = "/v1/chat/completions"
    has_distinct_path = True
    schema_places = (("response_format", "json_schema", "schema"),)
    history_key = "messages"
    choices_key = "choices"
    spellings = {"max_tokens": ("max_completion_tokens", "max_tokens"), "stop": ("stop",), "top_p": ("top_p",)}

    def with_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return path, body | {"stream": True, "stream_options": {"include_usage": True}}

    def write_request(self, request: NeutralRequest, losses: Losses) -> Object:
        options = request.options
        form = write_answer_format(request, losses)
        if form and "schema" in form:
            form = {"type": form.pop("type"), "json_schema": form}
        if len(options.stop) > _MAX_STOPS:
            losses.drop(f"stop sequences after the first {_MAX_STOPS}")
        forced = options.forced_tool
        return write_shared_fields(request, losses) | given(
            messages=[message for turn in request.turns for message in _write_messages(turn, losses)],
            tools=[{"type": "function", "function": write_function(tool, losses)} for tool in request.tools],
            tool_choice={"type": "function", "function": {"name": forced}} if forced else options.tool_mode,
            response_format=form,
            max_completion_tokens=options.max_tokens,
            stop=options.stop[:_MAX_STOPS],
            seed=options.seed,
            frequency_penalty=options.frequency_penalty,
            presence_penalty=options.presence_penalty,
            reasoning_effort=choose_effort(request, losses),
            verbosity=options.verbosity,
        )

    def make_delta_reader(self) -> DeltaReader:
        return InlineThinking(_ChunkReader().read, only_open_models=False).read

    def make_stream_writer(self, reply: NeutralReply) -> StreamWriter:
        return _ChunkWriter(reply, self._write_counts)

    def _write_document(self, reply: NeutralReply, pieces: list[ReplyPiece]) -> Object:
        choices = _write_choices("message", _write_message(reply), _write_finish(reply))
        return _write_head(reply, "chat.completion") | {"choices": choices, "usage": self._write_counts(reply)}

    def _write_counts(self, reply: NeutralReply) -> Object | None:
        return self.write_usage(reply.fill_usage(*COUNTS)) if reply.is_counted else None

    def locate_messages(self, body: JsonNode) -> Iterable[RequestPart]:
        return map(_locate_message, body["messages"].items)

    def read_speakers(self, body: Object) -> dict[int, str]:
        messages = enumerate(map(as_object, as_list(body.get("messages"))))
        return {at: name for at, each in messages if (name := as_name(each.get("name"))) and read_role(each) != "tool"}

    def _read_messages(self, body: Object) -> Iterable[Message]:
        return map(_read_message, as_list(body.get("messages")))

    def _read_document(self, document: Object) -> Answer:
        choices = objects(document.get("choices"))
        if not (choices or document.get("error") or document.get("usage")):
            return NOT_UNDERSTOOD
        if not choices and not document.get("error"):
            document = document | {"error": {"code": "empty_reply", "message": "The provider's reply has no choices."}}
        # A whole reply reads as a stream of one chunk. Applications take the first choice, whatever its index.
        first = [choice | {"index": 0, "delta": choice.get("message") or choice.get("delta")} for choice in choices[:1]]
        return replace(self._read_events([document | {"choices": first}, DONE]), terminated=False)

    def _read_events(self, events: Iterable[Object]) -> Answer:
        message = _PartialAnswer()
        reply_id = model = tier = usage = finish_reason = error = None
        done = False
        for chunk in events:
            if chunk is DONE:
                done = True
                continue
            reply_id = reply_id or chunk.get("id")
            model = model or chunk.get("model")
            if "service_tier" in chunk:
                tier = chunk["service_tier"] or tier
            if "usage" in chunk:
                usage = chunk["usage"] or usage
            if "x_groq" in chunk:
                groq = as_object(chunk["x_groq"])
                usage, error = usage or groq.get("usage"), error or find_error(groq)
            if done:  # SDKs read no further, but what is counted later is billed all the same.
                continue
            if "error" in chunk:
                error = error or find_error(chunk)
            choices = chunk.get("choices")
            for choice in choices if isinstance(choices, list) else (choices,):
                if isinstance(choice, dict) and (choice.get("index") or "0") == "0":
                    # Beside its deltas, Perplexity repeats the whole message so far.
                    delta = choice.get("delta")
                    if isinstance(delta := choice.get("message") if delta is None else delta, dict):
                        message.add(delta)
                    finish_reason = choice.get("finish_reason") or finish_reason
                    if "error" in choice:
                        error = error or find_error(choice)
                    if "usage" in choice:  # Moonshot
                        usage = chunk.get("usage") or choice["usage"] or usage
                    break
        model, finish_reason = as_name(model), as_name(finish_reason)
        parts, whole = split_inline_reasoning(message.to_parts(), model), done or finish_reason is not None
        return Answer(
            id=as_name(reply_id),
            model=model,
            parts=parts,
            finish_reason=finish_reason,
            stop=read_stop(finish_reason, _STOPS, parts),
            usage=doubt_zeros(read_usage(as_object(usage), *self.usage_keys, final=whole), parts),
            raw_usage=usage,
            billed_searches=1 if model and _SEARCH_MODEL.search(model) else len(message.searches),
            service_tier=as_name(tier),
            error=error,
            whole=whole,
            terminated=done,
        )


def _read_message(message: Any) -> Message:
    if not isinstance(message, dict):
        return Message("user", (read_bare_part(message),))
    role, content = read_role(message), message.get("content")
    if role == "assistant" and message.keys() - {"role", "content"}:
        assembly = _PartialAnswer()
        assembly.add(message)
        return Message(role, assembly.to_parts())
    parts = read_content(content, read_part)
    if role == "tool":
        call_id, name = as_name(message.get("tool_call_id")), as_name(message.get("name"))
        parts = (ToolResult(parts=parts, call_id=call_id, name=name),)
    return Message(role, parts)


def _locate_message(message: JsonNode) -> RequestPart:
    if not isinstance(message.value, dict):
        return locate_message(message, "user", [locate_text(message)])
    role, content = read_role(message.value), message["content"]
    parts = locate_parts(content)
    if role == "tool":
        call_id, name = as_name(message["tool_call_id"].value), as_text(message["name"].value)
        parts = [RequestPart("tool_result", children=parts, call_id=call_id, name=name, when_empty={content: ""})]
    for call in (*message["tool_calls"].items, *message["function_call"].items):
        function = call["function"] or call["custom"] or call
        parts.append(
            RequestPart(
                "tool_call",
                call,
                content=function["arguments"] or function["input"],
                name=as_text(function["name"].value),
                call_id=as_name(call["id"].value),
                signature=call["extra_content"],
            )
        )
    return locate_message(message, role, parts)


class _PartialToolCall:
    """A tool call, put together from its fragments."""

    def __init__(self) -> None:
        self.id: str | None = None
        self.signature: str | None = None
        self.name: list[str] = []
        self.arguments: list[str] = []
        self.is_free_text = False

    def add(self, fragment: Object) -> None:
        self.id = self.id or as_name(fragment.get("id"))
        if extra := as_object(fragment.get("extra_content")):
            self.signature = as_name(as_object(extra.get("google")).get("thought_signature"))
        custom = as_object(fragment.get("custom"))
        function = custom or as_object(fragment.get("function"))
        self.is_free_text = self.is_free_text or bool(custom)
        # Some hosts repeat the name in every fragment.
        if (name := as_name(function.get("name"))) and self.name != [name]:
            self.name.append(name)
        if (arguments := function.get("input" if custom else "arguments")) is not None:
            self.arguments.append(arguments_text(arguments))

    def is_followed_by(self, fragment: Object) -> bool:
        """Whether a fragment with a name starts another call, though it has this one's index."""
        if self.id and (call_id := as_name(fragment.get("id"))) and call_id != "null":
            return call_id != self.id
        arguments = arguments_text(as_object(fragment.get("function")).get("arguments") or "")
        is_sent_whole = len(self.arguments) == 1 and arguments.startswith("{")
        return is_sent_whole and isinstance(parse(self.arguments[0]), dict)

    def to_part(self) -> ToolCall:
        text = "".join(self.arguments)
        arguments = text if self.is_free_text else read_arguments(text)
        return ToolCall(name="".join(self.name), arguments=arguments, id=self.id, signature=self.signature)


class _PartialAnswer:
    """An assistant's message, put together from its deltas."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.refusal: list[str] = []
        self.transcript: list[str] = []
        self.signature: str | None = None
        self.others: list[Part] = []
        self.calls: list[_PartialToolCall] = []
        self.call_at: dict[int | None, _PartialToolCall] = {}
        self.searches: set[int | None] = set()

    def add(self, delta: Object) -> None:
        content = delta.get("content")
        if isinstance(content, str):
            self.text.append(content)
            if len(delta) == 1 + ("role" in delta):
                return
        elif content:
            self._add_parts(read_content(content, read_part))
        self._add_reasoning(delta)
        if refusal := as_text(delta.get("refusal")):
            self.refusal.append(refusal)
        if audio := as_object(delta.get("audio")):
            self._add_audio(audio)
        if images := delta.get("images"):
            self._add_parts(read_content(images, read_part))
        for position, fragment in enumerate(objects(delta.get("tool_calls"))):
            self._add_call(fragment, follows_another=position > 0)
        for tool in objects(delta.get("executed_tools")):  # Groq sends each twice, the second time with its result.
            if "search" in f"{as_text(tool.get('type'))} {as_text(tool.get('name'))}":
                self.searches.add(as_index(tool.get("index")))
        if legacy := delta.get("function_call"):
            self._add_call({"function": legacy}, follows_another=False)

    def to_parts(self) -> tuple[Part, ...]:
        parts: list[Part] = []
        if self.reasoning or self.signature:
            parts.append(Reasoning("".join(self.reasoning), self.signature))
        if text := "".join(self.text):
            parts.append(Text(text))
        if self.refusal:
            parts.append(Refusal("".join(self.refusal)))
        if self.transcript:
            parts.append(Other("transcript", "".join(self.transcript)))
        return (*parts, *self.others, *map(_PartialToolCall.to_part, self.calls))

    def _add_parts(self, parts: tuple[Part, ...]) -> None:
        for part in parts:
            if isinstance(part, Text):
                self.text.append(part.text)
            elif isinstance(part, Reasoning):
                self.reasoning.append(part.text)
                self.signature = part.signature or self.signature
            else:
                self.others.append(part)

    def _add_reasoning(self, delta: Object) -> None:
        text = as_text(delta.get("reasoning_content") or delta.get("reasoning"))
        if text:
            self.reasoning.append(text)
        for detail in objects(delta.get("reasoning_details")):
            self.signature = as_name(detail.get("signature") or detail.get("data")) or self.signature
            # The details repeat the plain field, where there is one.
            if not text and (detailed := as_text(detail.get("text") or detail.get("summary"))):
                self.reasoning.append(detailed)

    def _add_audio(self, audio: Object) -> None:
        if transcript := as_text(audio.get("transcript")):
            self.transcript.append(transcript)
        data, held_as = as_name(audio.get("data")), as_name(audio.get("id"))
        if data or audio.keys() == {"id"}:
            self.others.append(Media(kind="audio", data=data, file_id=None if data else held_as))

    def _add_call(self, fragment: Object, *, follows_another: bool) -> None:
        index = as_index(fragment.get("index"))
        call = self.call_at.get(index)
        # Some hosts give every call the same index, or none: then a named fragment with a new id starts the next.
        is_named = as_object(fragment.get("function") or fragment.get("custom")).get("name")
        if index is None and not is_named and self.calls:
            call = self.calls[-1]
        if call is None or (is_named and (follows_another or call.is_followed_by(fragment))):
            call = self.call_at[index] = _PartialToolCall()
            self.calls.append(call)
        call.add(fragment)


class _ChunkReader:
    """Tells what each chunk adds to the answer."""

    def __init__(self) -> None:
        self._answer, self._is_done = _PartialAnswer(), False
        self._fragments_read: dict[_PartialToolCall, int] = {}

    def read(self, chunk: Object) -> Iterator[Delta]:
        self._is_done = self._is_done or chunk is DONE
        choice = next((each for each in objects(chunk.get("choices")) if (each.get("index") or "0") == "0"), {})
        if self._is_done or not choice:
            return
        answer, delta, known = self._answer, as_object(choice.get("delta")), len(self._answer.calls)
        answer.add(delta)
        if answer.reasoning or answer.signature:
            yield Delta(None, Reasoning("".join(answer.reasoning), answer.signature))
        yield from (Delta(None, Text(text)) for text in answer.text)
        yield from (Delta(None, Refusal(text)) for text in answer.refusal)
        answer.reasoning, answer.text, answer.refusal, answer.signature = [], [], [], None
        # Only the latest call is passed on as it grows.
        for call in answer.calls[max(known - 1, 0) :] if delta.get("tool_calls") or delta.get("function_call") else ():
            text = "".join(call.arguments[self._fragments_read.get(call, 0) :])
            self._fragments_read[call] = len(call.arguments)
            yield Delta(call, ToolCall(name="".join(call.name), arguments=text, id=call.id, signature=call.signature))


# Writing a request


def _write_messages(turn: HistoryTurn, losses: Losses) -> Iterator[Object]:
    if turn.role != "assistant":
        yield {"role": turn.role, "content": write_content(turn.content, _write_part, losses)}
        return
    text = "".join([part.text for part in turn.parts if isinstance(part, Text)])
    thoughts = [part for part in turn.parts if isinstance(part, Reasoning)]
    yield {"role": "assistant", "content": text or None} | given(
        tool_calls=list(map(_write_call, turn.calls)),
        reasoning_content="".join([part.text for part in thoughts if part.signature == UNSIGNED]) or None,
        reasoning_details=[_write_reasoning(part) for part in thoughts if part.signature != UNSIGNED],
    )
    attached: list[Content] = []
    for call in turn.answered:
        yield {"role": "tool", "tool_call_id": call.id, "content": call.result_text}
        if media := call.result_media:
            attached += [Text(f"Attached to the result of {call.name} ({call.id}):"), *media]
    if attached:  # A tool's message holds only text.
        yield {"role": "user", "content": write_content(attached, _write_part, losses)}


def _write_call(call: HistoryToolCall) -> Object:
    return given(
        id=call.id,
        type="function",
        function=write_called_function(call),
        extra_content=call.signature and {"google": {"thought_signature": call.signature}},
    )


def _write_reasoning(thought: Reasoning) -> Object:
    if thought.text:
        return {"type": "reasoning.text", "text": thought.text, "signature": thought.signature}
    return {"type": "reasoning.encrypted", "data": thought.signature}


def _write_part(part: Content, losses: Losses) -> Object:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if is_common_image(part):
        return {"type": "image_url", "image_url": {"url": write_url(part)}}
    if part.data and part.media_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": _AUDIO_FORMATS[part.media_type]}}
    if part.data and part.media_type == PDF:
        return {"type": "file", "file": {"filename": make_file_name(part), "file_data": write_url(part)}}
    raise refuse_media(part, losses)


# Writing a reply


def _write_head(reply: NeutralReply, kind: str) -> Object:
    return {"id": reply.id, "object": kind, "created": reply.created, "model": reply.model}


def _write_finish(reply: NeutralReply) -> str:
    return "function_call" if reply.stop == "tool_calls" and _is_legacy(reply) else FINISHES[reply.stop]


def _is_legacy(reply: NeutralReply) -> bool:
    return bool(reply.body.get("functions") and not reply.body.get("tools"))


def _write_choices(key: str, message: Object, finish: str | None) -> list[Object]:
    return [{"index": 0, key: message, "logprobs": None, "finish_reason": finish}]


def _write_message(reply: NeutralReply) -> Object:
    pieces = reply.pieces
    calls = [piece for piece in pieces if isinstance(piece, ReplyToolCall)]
    text = "".join([piece.text for piece in pieces if isinstance(piece, Text)])
    refusal = "".join([piece.text for piece in pieces if isinstance(piece, Refusal)])
    message: Object = {"role": "assistant", "content": text or (None if calls or refusal else "")}
    message["refusal"] = refusal or None
    if reasoning := "\n".join([piece.text for piece in pieces if isinstance(piece, Reasoning)]):
        message["reasoning_content"] = reasoning
    if calls and _is_legacy(reply):
        message["function_call"] = _write_legacy_call(reply, calls)
    elif calls:
        message["tool_calls"] = [
            {"id": call.id_with_state, "type": "function", "function": write_called_function(call)} for call in calls
        ]
    return message


def _write_legacy_call(reply: NeutralReply, calls: list[ReplyToolCall]) -> Object:
    """A caller that offers `functions` takes one call, with no id."""
    if len(calls) > 1:
        reply.dropped.append("reply: tool calls after the first")
    if calls[0].state:
        reply.dropped.append("reply: the tool call's signature")
    return write_called_function(calls[0])


class _ChunkWriter(StreamWriter):
    def __init__(self, reply: NeutralReply, write_counts: Callable[[NeutralReply], Object | None]) -> None:
        super().__init__(reply)
        self._write_counts, self._head = write_counts, _write_head(reply, "chat.completion.chunk")
        self._calls: list[ReplyToolCall] = []
        self._has_reasoned = False

    def spell_arguments(self, call: ReplyToolCall) -> str:
        return arguments_text(call.arguments)

    def begin(self) -> Iterator[bytes]:
        yield self._write_chunk({"role": "assistant", "content": ""})

    def _open(self) -> Iterator[bytes]:
        if isinstance(call := self.piece, ReplyToolCall):
            self._calls.append(call)
            yield from self._write_call({"name": call.name, "arguments": ""}, id=call.id_with_state, type="function")
        elif isinstance(self.piece, Reasoning):
            yield from self.add("\n") if self._has_reasoned else ()
            self._has_reasoned = True

    def add(self, text: str) -> Iterable[bytes]:
        if isinstance(self.piece, ReplyToolCall):
            return self._write_call({"arguments": text})
        field = {Reasoning: "reasoning_content", Refusal: "refusal", Text: "content"}[type(self.piece)]
        return [self._write_chunk({field: text})]

    def finish(self, reply: NeutralReply) -> Iterator[bytes]:
        if self._calls and _is_legacy(reply):
            _write_legacy_call(reply, self._calls)  # This lists what was lost.
        yield self._write_chunk({}, _write_finish(reply))
        if as_object(reply.body.get("stream_options")).get("include_usage") and (usage := self._write_counts(reply)):
            yield write_event(self._head | {"choices": [], "usage": usage})
        yield b"data: [DONE]\n\n"

    def fail(self, error: Object) -> Iterator[bytes]:
        yield write_event(error)

    def _write_call(self, function: Object, **fields: str) -> Iterator[bytes]:
        if not _is_legacy(self.reply):
            yield self._write_chunk({"tool_calls": [{"index": len(self._calls) - 1, **fields, "function": function}]})
        elif len(self._calls) == 1:
            yield self._write_chunk({"function_call": function})

    def _write_chunk(self, delta: Object, finish: str | None = None) -> bytes:
        return write_event(self._head | {"choices": _write_choices("delta", delta, finish)})

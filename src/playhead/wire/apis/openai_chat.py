"""OpenAI's chat completions, and the many hosts that copy them."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from playhead.conversation import Answer, Media, Message, Other, Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from playhead.settings import ProviderSettings
from playhead.wire.apis.base import NOT_UNDERSTOOD, Stop, bare, read_arguments, read_content, role_of, stop_of
from playhead.wire.apis.openai_common import AZURE_KEY_HEADER, OpenAIApi, read_part, read_usage
from playhead.wire.failures import error_in
from playhead.wire.json_values import Object, as_index, as_list, as_name, as_object, as_text, dump, objects
from playhead.wire.sse import DONE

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
_OWN_HOSTS = (".openai.com", ".azure.com")
_OWN_MODEL = re.compile(r"\b(gpt-|o)\d")
_INLINE_REASONING = re.compile(r"\s*<(think|thought)>")


class OpenAIChat(OpenAIApi):
    name = "openai-chat"
    public_path = "/v1/chat/completions"
    has_distinct_path = True
    history_key = "messages"
    spellings = {
        "max_tokens": ("max_completion_tokens", "max_tokens"),
        "stop": ("stop",),
        "top_p": ("top_p",),
    }

    def with_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return path, body | {"stream": True, "stream_options": {"include_usage": True}}

    def fit_to_provider(self, body: Object, provider: ProviderSettings, model: str) -> Object:
        # OpenAI's reasoning models refuse `max_tokens`, while many compatible hosts ignore `max_completion_tokens`.
        is_own_host = (urlsplit(provider.base_url).hostname or "").endswith(_OWN_HOSTS)
        if is_own_host or provider.api_key_header == AZURE_KEY_HEADER or _OWN_MODEL.search(model):
            return body
        return {"max_tokens" if name == "max_completion_tokens" else name: value for name, value in body.items()}

    def _messages(self, body: Object) -> Iterable[Message]:
        return map(_message, as_list(body.get("messages")))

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
                usage = usage or as_object(chunk["x_groq"]).get("usage")
            if done:  # SDKs read no further, but what is counted later is billed all the same.
                continue
            if "error" in chunk:
                error = error or error_in(chunk)
            choices = chunk.get("choices")
            for choice in choices if isinstance(choices, list) else (choices,):
                if isinstance(choice, dict) and (choice.get("index") or "0") == "0":
                    # Beside its deltas, Perplexity repeats the whole message so far.
                    delta = choice.get("delta")
                    if isinstance(delta := choice.get("message") if delta is None else delta, dict):
                        message.add(delta)
                    finish_reason = choice.get("finish_reason") or finish_reason
                    if "error" in choice:
                        error = error or error_in(choice)
                    break
        parts, finish_reason = _without_inline_reasoning(message.parts()), as_name(finish_reason)
        whole = done or finish_reason is not None
        return Answer(
            id=as_name(reply_id),
            model=as_name(model),
            parts=parts,
            finish_reason=finish_reason,
            stop=stop_of(finish_reason, _STOPS, parts),
            usage=read_usage(as_object(usage), "prompt_tokens", "completion_tokens", final=whole),
            raw_usage=usage,
            service_tier=as_name(tier),
            error=error,
            whole=whole,
            terminated=done,
        )


def _message(message: Any) -> Message:
    if not isinstance(message, dict):
        return Message("user", (bare(message),))
    role, content = role_of(message), message.get("content")
    if role == "assistant" and message.keys() - {"role", "content"}:
        assembly = _PartialAnswer()
        assembly.add(message)
        return Message(role, assembly.parts())
    parts = read_content(content, read_part)
    if role == "tool":
        call_id, name = as_name(message.get("tool_call_id")), as_name(message.get("name"))
        parts = (ToolResult(parts=parts, call_id=call_id, name=name),)
    return Message(role, parts)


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
            self.arguments.append(arguments if isinstance(arguments, str) else dump(arguments).decode())

    def part(self) -> ToolCall:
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
        if legacy := delta.get("function_call"):
            self._add_call({"function": legacy}, follows_another=False)

    def parts(self) -> tuple[Part, ...]:
        parts: list[Part] = []
        if self.reasoning or self.signature:
            parts.append(Reasoning("".join(self.reasoning), self.signature))
        if text := "".join(self.text):
            parts.append(Text(text))
        if self.refusal:
            parts.append(Refusal("".join(self.refusal)))
        if self.transcript:
            parts.append(Other("transcript", "".join(self.transcript)))
        return (*parts, *self.others, *map(_PartialToolCall.part, self.calls))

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
        index, call_id = as_index(fragment.get("index")), as_name(fragment.get("id"))
        call = self.call_at.get(index)
        # Some hosts give every call the same index, or none: then a named fragment with a new id starts the next.
        is_named = as_object(fragment.get("function") or fragment.get("custom")).get("name")
        if call is None or (is_named and (follows_another or (call_id and call.id and call_id != call.id))):
            call = self.call_at[index] = _PartialToolCall()
            self.calls.append(call)
        call.add(fragment)


def _without_inline_reasoning(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """Open models, on hosts that do not part it from the answer, begin their text with their thinking in tags."""
    if not (parts and isinstance(first := parts[0], Text) and (opening := _INLINE_REASONING.match(first.text))):
        return parts
    thinking, _, text = first.text[opening.end() :].partition(f"</{opening[1]}>")
    return (Reasoning(thinking.strip()), Text(text.lstrip()), *parts[1:])

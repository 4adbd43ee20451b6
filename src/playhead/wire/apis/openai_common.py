"""What OpenAI's three APIs share: models, errors, content parts, tools and usage."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256
from urllib.parse import quote, unquote, urlsplit

from playhead.conversation import Media, Part, Reasoning, Refusal, Text, Tool, text_of
from playhead.record import Usage
from playhead.wire.apis.base import (
    MediaKind,
    WireApi,
    read_content,
    read_function_tool,
    read_media_url,
    read_native_tool,
    read_other_part,
    total,
)
from playhead.wire.json_source import JsonNode
from playhead.wire.json_values import (
    Object,
    arguments_text,
    as_count,
    as_name,
    as_object,
    as_text,
    dump,
    given,
    objects,
)
from playhead.wire.request_parts import RequestPart, locate_block, locate_content
from playhead.wire.translate.neutral import Content, HistoryToolCall, NeutralRequest, ReplyToolCall
from playhead.wire.translate.params import Losses, NeutralParams, UnreadParams, read_format, read_tool_choice
from playhead.wire.translate.requests import ask_for_json, mention_json
from playhead.wire.translate.schemas import is_strict_at_openai

AZURE_KEY_HEADER = "api-key"

_DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/?]+")
_OTHER_CACHE_COUNTS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")
"""What DeepSeek, Mistral, Together and proxies for Claude call cache reads."""
_LINKED_MEDIA: dict[str, tuple[MediaKind, str]] = {
    "image_url": ("image", "image_url"),
    "input_image": ("image", "image_url"),
    "audio_url": ("audio", "audio_url"),
    "video_url": ("video", "video_url"),
    "document_url": ("document", "document_url"),
}

_MAX_USER_LENGTH = 64
_OPENAI_ONLY = ("store", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")


class OpenAIApi(WireApi):
    """An API of OpenAI's, or of a host that copies it. Azure names the model in the path, as a deployment."""

    family = "openai"
    key_header = "authorization"
    header_prefix = "openai-"
    portable_headers = ("openai-beta",)
    has_text_arguments = True
    tool_names = (r"[A-Za-z0-9_-]{1,64}", "up to 64 letters, digits, _ and -")
    usage_keys = ("prompt_tokens", "completion_tokens")
    # The look-behind follows the literal, so that the search can skip ahead to it.
    terminal = re.compile(rb'data:(?<![^\r\n]data:) ?(?:\[DONE\]|\{ ?"error": ?[{"])')

    def __init__(self) -> None:
        self._ending = self.public_path.removeprefix("/v1")
        self.endpoint = re.compile(f"{self._ending}$")
        self.sdk_path = f"/openai/deployments/|{self._ending}/?$"
        self.batch_path = self.public_path

    def path_at(self, base_url: str = "", like: str = "", key_header: str | None = None) -> str:
        if urlsplit(base_url).path:
            return self._ending
        if key_header == AZURE_KEY_HEADER:  # Azure's base URL, unlike the others, is the bare host.
            return f"/openai{self.public_path}"
        return self.public_path if like.startswith("/v1/") else self._ending

    def model_of(self, path: str, body: Object) -> str | None:
        if model := super().model_of(path, body):
            return model
        deployment = _DEPLOYMENT.search(path)
        return unquote(deployment[0]) if deployment else None

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        path, is_deployment = _DEPLOYMENT.subn(quote(model, safe=""), path, count=1)
        return (path, body) if is_deployment and "model" not in body else super().with_model(path, body, model)

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return dump({"error": {"message": message, "type": kind, "param": None, "code": code}})

    def read_own_params(self, params: UnreadParams, options: NeutralParams) -> None:
        params.take(dict, "stream_options")  # The reply's translation honours these.
        text, reasoning = params.group("text"), params.group("reasoning")
        options.effort = params.take(str, "reasoning_effort") or reasoning.take(str, "effort")
        options.budget = reasoning.take(int, "max_tokens")
        options.parallel_tool_calls = params.take(bool, "parallel_tool_calls")
        if params.losses.target.family == "openai":
            options.verbosity = params.take(str, "verbosity") or text.take(str, "verbosity")
            options.openai_only = {name: params.take(object, name) for name in _OPENAI_ONLY}
        read_format(params.take(dict, "response_format") or text.take(dict, "format"), options, params.losses)
        choice = params.take(str | dict, "tool_choice", "function_call")
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            allowed = as_object(choice.get("allowed_tools")) or choice
            names = list(map(_read_function_name, objects(allowed.get("tools"))))
            read_tool_choice(allowed.get("mode"), names, options, params.losses)
        elif isinstance(choice, dict):
            read_tool_choice("required", [_read_function_name(choice)], options, params.losses)
        else:
            read_tool_choice(choice, [], options, params.losses)

    def write_usage(self, usage: Usage) -> Object:
        """The counts that are known."""
        (input_key, output_key), sent, written = self.usage_keys, usage.input_tokens, usage.output_tokens
        cache = given(cached_tokens=usage.cache_read_tokens, cache_write_tokens=usage.cache_write_tokens)
        counts = {
            input_key: sent,
            output_key: written,
            "total_tokens": None if sent is None or written is None else sent + written,
            f"{input_key}_details": cache,
            f"{output_key}_details": given(reasoning_tokens=usage.reasoning_tokens),
        }
        return given(**counts)

    def _must_be_json(self, name: str, data: str) -> bool:
        return True

    def _read_tools(self, body: Object) -> Iterable[Tool]:
        return map(read_tool, objects(body.get("tools")) + objects(body.get("functions")))


def read_tool(tool: Object) -> Tool:
    """A tool definition. Chat nests a function's fields, unlike Responses and the legacy `functions`."""
    if tool.get("type", "function") != "function":
        return read_native_tool(tool)
    function = as_object(tool.get("function")) or tool
    return read_function_tool(function, function.get("parameters"))


def read_part(part: Object) -> Part:
    """One element of a content list."""
    kind = as_text(part.get("type"))
    if kind in ("text", "input_text", "output_text", "") and isinstance(text := part.get("text"), str):
        return Text(text)
    if kind in _LINKED_MEDIA:
        media, key = _LINKED_MEDIA[kind]
        url = as_name(part.get(key)) or as_name(as_object(part.get(key)).get("url"))
        return read_media_url(media, url, file_id=as_name(part.get("file_id")))
    match kind:
        case "input_audio":
            audio = as_object(part.get(kind))
            encoding = as_name(audio.get("format"))
            media_type = encoding and f"audio/{'mpeg' if encoding == 'mp3' else encoding}"
            return Media(kind="audio", media_type=media_type, data=as_name(audio.get("data")))
        case "file" | "input_file":
            return _read_file(as_object(part.get("file")) or part)
        case "refusal":
            return Refusal(as_text(part.get("refusal")))
        case "thinking":
            return Reasoning(text_of(read_content(part.get("thinking"), read_part)), as_name(part.get("signature")))
        case _:
            return read_other_part(part)


def locate_parts(content: JsonNode) -> list[RequestPart]:
    """Where the parts of a message's content, or of a tool's result, stand."""
    return locate_content(content, lambda block: locate_block(block, read_part))


def read_usage(usage: Object, input_key: str, output_key: str, *, final: bool) -> Usage:
    """Token counts, which chat and Responses give alike under different names."""
    sent, written = as_count(usage.get(input_key)), as_count(usage.get(output_key))
    input_details = as_object(usage.get(f"{input_key}_details"))
    cached = input_details.get("cached_tokens")
    for name in _OTHER_CACHE_COUNTS:
        if cached is None:
            cached = usage.get(name)
    cache_read, cache_write = as_count(cached), _read_cache_writes(usage, input_details)
    reasoning = as_count(as_object(usage.get(f"{output_key}_details")).get("reasoning_tokens"))
    if reasoning is None:
        reasoning = as_count(usage.get("reasoning_tokens"))
    # Some hosts count reasoning, or cached input, in the total alone. It is billed all the same.
    if sent is not None and written is not None:
        uncounted = (as_count(usage.get("total_tokens")) or 0) - sent - written
        if uncounted and uncounted == total(cache_read, cache_write):
            sent += uncounted
        elif uncounted > 0:
            written += uncounted
        elif reasoning and reasoning > written and "total_tokens" not in usage:
            written += reasoning
    return Usage(
        input_tokens=sent,
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=reasoning,
        estimated=not final or sent is None or written is None,
    )


def doubt_zeros(usage: Usage, parts: tuple[Part, ...]) -> Usage:
    """Local servers and proxies write zeros where they did not count, and no answer is made of no tokens."""
    return Usage() if parts and usage.input_tokens == 0 == usage.output_tokens else usage


def _read_cache_writes(usage: Object, details: Object) -> int | None:
    if "cache_write_tokens" in details:
        return as_count(details["cache_write_tokens"])
    # Qwen has Anthropic's name for them in two places, and proxies for Claude in a third.
    for holder in (details, as_object(details.get("cache_creation")), usage):
        if "cache_creation_input_tokens" in holder:
            return as_count(holder["cache_creation_input_tokens"])
    return None


def _read_file(file: Object) -> Media:
    name, data = as_name(file.get("filename")), as_name(file.get("file_data"))
    if data and not data.startswith(("data:", "http://", "https://")):
        return Media(kind="document", data=data, name=name)
    return read_media_url(
        "document", data or as_name(file.get("file_url")), file_id=as_name(file.get("file_id")), name=name
    )


# Writing a request


def write_shared_fields(request: NeutralRequest, losses: Losses) -> Object:
    """The fields that both APIs spell alike."""
    options, user = request.options, request.user
    losses.drop_given(top_k=options.top_k)
    if request.is_prefilled and losses.source.family != "openai":
        losses.drop("assistant prefill (sent as a finished turn, which the model may not continue)")
    if any(call.is_error for turn in request.turns for call in turn.calls):
        losses.drop("the error flag of a tool result (its text is sent)")
    if user and len(user) > _MAX_USER_LENGTH:
        losses.drop("a long user id (sent as its hash)")
        user = sha256(dump(user)).hexdigest()
    return given(
        model=request.model,
        temperature=losses.clamp("temperature", options.temperature, 0, 2),
        top_p=losses.clamp("top_p", options.top_p, 0, 1),
        parallel_tool_calls=options.parallel_tool_calls,
        user=user,
        metadata=request.metadata,
        **options.openai_only,
    )


def write_content(
    parts: list[Content], write: Callable[[Content, Losses], Object], losses: Losses
) -> str | list[Object]:
    """A lone text as a bare string, and anything else as parts, each in the form that `write` gives it."""
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return [write(part, losses) for part in parts]


def choose_effort(request: NeutralRequest, losses: Losses) -> str | None:
    """The reasoning effort to send."""
    if request.options.effort == "none" and losses.source.family != "openai":
        # Models that do not reason refuse the parameter, even as "none".
        losses.drop("thinking turned off")
        return None
    return request.options.effort


def write_function(tool: Tool, losses: Losses) -> Object:
    """A function's definition."""
    strict = tool.strict and is_strict_at_openai(tool.parameters)
    if tool.strict and not strict:
        losses.drop(f"strict on the tool {tool.name}")
    return given(name=tool.name, description=tool.description, parameters=tool.parameters, strict=strict)


def write_called_function(call: HistoryToolCall | ReplyToolCall) -> Object:
    return {"name": call.name, "arguments": arguments_text(call.arguments)}


def write_answer_format(request: NeutralRequest, losses: Losses) -> Object | None:
    """The answer's format, flat as Responses has it. It may add a system prompt, so it comes before the messages."""
    options = request.options
    if not options.wants_json:
        return None
    if options.schema is None:
        # OpenAI refuses JSON mode unless a message has the word.
        texts = (part.text for turn in request.turns for part in turn.parts if isinstance(part, Text))
        if not any("json" in text.lower() for text in texts):
            mention_json(request)
        return {"type": "json_object"}
    if options.schema.get("type", "object") != "object":
        ask_for_json(request, losses)
        return None
    strict = options.strict and is_strict_at_openai(options.schema)
    if options.strict and not strict:
        losses.drop("strict enforcement of the JSON schema")
    return given(
        type="json_schema",
        name=options.schema_name or "answer",
        description=options.schema_description,
        schema=options.schema,
        strict=strict,
    )


def _read_function_name(choice: Object) -> str:
    return as_text((as_object(choice.get("function")) or choice).get("name") or choice.get("type"))

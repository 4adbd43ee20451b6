"""Anthropic's Messages API."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from playhead.conversation import Answer, Media, Message, Part, Reasoning, Text, Tool, ToolCall, ToolResult
from playhead.record import Usage
from playhead.wire.apis.base import (
    NOT_UNDERSTOOD,
    MediaKind,
    Stop,
    WireApi,
    bare,
    choose_version,
    function_tool,
    native_tool,
    other,
    read_arguments,
    read_content,
    role_of,
    stop_of,
    total,
    turn,
)
from playhead.wire.failures import error_in
from playhead.wire.json_values import (
    Object,
    as_count,
    as_index,
    as_list,
    as_name,
    as_object,
    as_text,
    clean,
    dump,
    objects,
)

_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "filtered",
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
"""The field that each kind of delta carries."""


class AnthropicMessages(WireApi):
    name = "anthropic-messages"
    family = "anthropic"
    # OpenAI keeps lists of messages under threads and stored completions.
    endpoint = re.compile(r"^(?!.*/(?:threads|completions)/[^/]+/messages$).*/messages$")
    public_path = "/v1/messages"
    sdk_path = r"/(?:v1/)?messages/?$"
    key_header = "x-api-key"
    header_prefix = "anthropic-"
    sdk_header = "anthropic-version"
    portable_headers = ("anthropic-beta", "anthropic-version")
    # Later versions refuse `temperature`, `top_p` and `top_k`.
    required_headers = (("anthropic-version", "2023-06-01"),)
    request_id_header = "request-id"
    default_output_limit = 4096
    history_key = "messages"
    terminal = re.compile(rb'"type": ?"(?:message_stop|error)"')
    spellings = {
        "max_tokens": ("max_tokens",),
        "stop": ("stop_sequences",),
        "top_p": ("top_p",),
        "top_k": ("top_k",),
    }

    def path_at(self, base_url: str = "", like: str = "", key_header: str | None = None) -> str:
        return f"{choose_version(base_url, like, '/v1')}/messages"

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return dump({"type": "error", "error": {"type": kind, "code": code, "message": message}})

    def _must_be_json(self, name: str, data: str) -> bool:
        return bool(data) and name not in ("", "ping")

    def _messages(self, body: Object) -> Iterator[Message]:
        for part in read_content(body.get("system"), _block):
            yield Message("system", (part,))
        for message in as_list(body.get("messages")):
            if isinstance(message, dict):
                yield turn(role_of(message), read_content(message.get("content"), _block))
            else:
                yield Message("user", (bare(message),))

    def _tools(self, body: Object) -> Iterable[Tool]:
        return [
            function_tool(tool, tool.get("input_schema")) if tool.get("type") in (None, "custom") else native_tool(tool)
            for tool in objects(body.get("tools"))
        ]

    def _read_document(self, document: Object) -> Answer:
        return _answer(document, final=True) if document.keys() & {"content", "error"} else NOT_UNDERSTOOD

    def _read_events(self, events: Iterable[Object]) -> Answer:
        message: Object = {}
        usage: Object = {}
        content = _Content()
        stopped = counted = False
        for event in events:
            match event.get("type"):
                case "content_block_delta":
                    content.extend(event)
                case "content_block_start":
                    content.blocks[as_index(event.get("index"))] = as_object(event.get("content_block"))
                case "message_start":
                    message |= as_object(event.get("message"))
                    usage |= as_object(message.get("usage"))
                    content.blocks.update(enumerate(objects(message.get("content"))))
                case "message_delta":
                    message |= as_object(event.get("delta"))
                    restated = as_object(event.get("usage"))
                    usage |= {name: value for name, value in restated.items() if value is not None}
                    counted = counted or "output_tokens" in restated
                case "message_stop":
                    stopped = True
                case _ if event.get("error"):
                    message["error"] = event["error"]
        whole = stopped or as_name(message.get("stop_reason")) is not None
        message |= {"content": content.assembled(), "usage": usage or None}
        return replace(_answer(message, final=whole and counted), whole=whole, terminated=stopped)


class _Content:
    """A stream's content blocks so far."""

    def __init__(self) -> None:
        self.blocks: dict[int | None, Object] = {}
        self.growth: defaultdict[tuple[int | None, str], list[str]] = defaultdict(list)

    def extend(self, event: Object) -> None:
        delta = as_object(event.get("delta"))
        if field := _DELTAS.get(as_text(delta.get("type"))):
            self.growth[as_index(event.get("index")), field].append(as_text(delta.get(field)))

    def assembled(self) -> list[Object]:
        for (index, field), pieces in self.growth.items():
            block, text = self.blocks.setdefault(index, {"type": field}), "".join(pieces)
            if field != "partial_json":
                block[field] = as_text(block.get(field)) + text
            elif text:
                block["input"] = read_arguments(text)
        return list(self.blocks.values())


def _answer(message: Object, *, final: bool) -> Answer:
    parts = read_content(message.get("content"), _block)
    finish_reason, usage = as_name(message.get("stop_reason")), as_object(message.get("usage"))
    return Answer(
        id=as_name(message.get("id")),
        model=as_name(message.get("model")),
        parts=parts,
        finish_reason=finish_reason,
        stop=stop_of(finish_reason, _STOPS, parts),
        usage=_usage(usage, final=final),
        raw_usage=message.get("usage"),
        service_tier=as_name(usage.get("service_tier")),
        error=error_in(message),
    )


def _usage(usage: Object, *, final: bool) -> Usage:
    # Compaction is billed, but is left out of the totals.
    billed = [usage, *[step for step in objects(usage.get("iterations")) if step.get("type") == "compaction"]]
    fresh, cache_read, cache_write, written = [
        total(*[as_count(counts.get(name)) for counts in billed])
        for name in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    ]
    return Usage(
        # Anthropic counts cached tokens apart from input; a record's total includes them.
        input_tokens=total(fresh, cache_read, cache_write),
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
        estimated=not final or fresh is None or written is None,
    )


def _block(block: Object) -> Part:
    match block.get("type"):
        case "text":
            return Text(as_text(block.get("text")))
        case "thinking":
            return Reasoning(as_text(block.get("thinking")), as_name(block.get("signature")))
        case "redacted_thinking":
            return Reasoning("", as_name(block.get("data")), redacted=True)
        case "tool_use":
            arguments = {} if block.get("input") is None else block["input"]
            return ToolCall(name=as_text(block.get("name")), arguments=arguments, id=as_name(block.get("id")))
        case "tool_result":
            parts, call_id = read_content(block.get("content"), _block), as_name(block.get("tool_use_id"))
            return ToolResult(parts=parts, call_id=call_id, is_error=block.get("is_error") is True)
        case "image":
            return _media("image", block)
        case "document":
            return _media("document", block)
        case _:
            return other(block)


def _media(kind: MediaKind, block: Object) -> Part:
    source = as_object(block.get("source"))
    data = as_name(source.get("data"))
    if source.get("type") == "text" and data:
        data = b64encode(clean(data).encode()).decode()
    elif source.get("type") not in ("base64", "url", "file"):
        return other(block)
    return Media(
        kind=kind,
        media_type=as_name(source.get("media_type")),
        data=data,
        url=as_name(source.get("url")),
        file_id=as_name(source.get("file_id")),
        name=as_name(block.get("title")),
    )

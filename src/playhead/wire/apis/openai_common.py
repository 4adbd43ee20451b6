"""What OpenAI's three APIs share: models, errors, content parts, tools and usage."""

import re
from collections.abc import Iterable
from urllib.parse import quote, unquote, urlsplit

from playhead.conversation import Media, Part, Reasoning, Refusal, Text, Tool, text_of
from playhead.record import Usage
from playhead.wire.apis.base import MediaKind, WireApi, function_tool, media_at, native_tool, other, read_content, total
from playhead.wire.json_values import Object, as_count, as_name, as_object, as_text, dump, objects

AZURE_KEY_HEADER = "api-key"

_DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/?]+")
_OTHER_CACHE_COUNTS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
"""What DeepSeek, Mistral and Together call cache reads."""
_LINKED_MEDIA: dict[str, tuple[MediaKind, str]] = {
    "image_url": ("image", "image_url"),
    "input_image": ("image", "image_url"),
    "audio_url": ("audio", "audio_url"),
    "video_url": ("video", "video_url"),
    "document_url": ("document", "document_url"),
}


class OpenAIApi(WireApi):
    """An API of OpenAI's, or of a host that copies it. Azure names the model in the path, as a deployment."""

    family = "openai"
    key_header = "authorization"
    header_prefix = "openai-"
    portable_headers = ("openai-beta",)
    has_text_arguments = True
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

    def _must_be_json(self, name: str, data: str) -> bool:
        return True

    def _tools(self, body: Object) -> Iterable[Tool]:
        return map(read_tool, objects(body.get("tools")) + objects(body.get("functions")))


def read_tool(tool: Object) -> Tool:
    """A tool definition. Chat nests a function's fields, unlike Responses and the legacy `functions`."""
    if tool.get("type", "function") != "function":
        return native_tool(tool)
    function = as_object(tool.get("function")) or tool
    return function_tool(function, function.get("parameters"))


def read_part(part: Object) -> Part:
    """One element of a content list."""
    kind = as_text(part.get("type"))
    if kind in ("text", "input_text", "output_text", "") and isinstance(text := part.get("text"), str):
        return Text(text)
    if kind in _LINKED_MEDIA:
        media, key = _LINKED_MEDIA[kind]
        url = as_name(part.get(key)) or as_name(as_object(part.get(key)).get("url"))
        return media_at(media, url, file_id=as_name(part.get("file_id")))
    match kind:
        case "input_audio":
            audio = as_object(part.get(kind))
            encoding = as_name(audio.get("format"))
            media_type = encoding and f"audio/{'mpeg' if encoding == 'mp3' else encoding}"
            return Media(kind="audio", media_type=media_type, data=as_name(audio.get("data")))
        case "file" | "input_file":
            return _file(as_object(part.get("file")) or part)
        case "refusal":
            return Refusal(as_text(part.get("refusal")))
        case "thinking":
            return Reasoning(text_of(read_content(part.get("thinking"), read_part)), as_name(part.get("signature")))
        case _:
            return other(part)


def read_usage(usage: Object, input_key: str, output_key: str, *, final: bool) -> Usage:
    """Token counts, which chat and Responses give alike under different names."""
    sent, written = as_count(usage.get(input_key)), as_count(usage.get(output_key))
    input_details = as_object(usage.get(f"{input_key}_details"))
    cached = input_details.get("cached_tokens")
    for name in _OTHER_CACHE_COUNTS:
        if cached is None:
            cached = usage.get(name)
    cache_read, cache_write = as_count(cached), as_count(input_details.get("cache_write_tokens"))
    # Some hosts count reasoning, or cached input, in the total alone. It is billed all the same.
    if sent is not None and written is not None:
        uncounted = (as_count(usage.get("total_tokens")) or 0) - sent - written
        if uncounted and uncounted == total(cache_read, cache_write):
            sent += uncounted
        elif uncounted > 0:
            written += uncounted
    return Usage(
        input_tokens=sent,
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=as_count(as_object(usage.get(f"{output_key}_details")).get("reasoning_tokens")),
        estimated=not final or sent is None or written is None,
    )


def _file(file: Object) -> Media:
    name, data = as_name(file.get("filename")), as_name(file.get("file_data"))
    if data and not data.startswith(("data:", "http://", "https://")):
        return Media(kind="document", data=data, name=name)
    return media_at("document", data or as_name(file.get("file_url")), file_id=as_name(file.get("file_id")), name=name)

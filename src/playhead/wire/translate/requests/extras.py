"""Fields of messages and tools that the neutral form has no place for."""

from typing import Any

from playhead.wire.documents import Object, as_object, objects
from playhead.wire.gemini import camel_fields
from playhead.wire.translate.requests.losses import Losses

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

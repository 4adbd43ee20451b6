"""A call's recipe and messages in the form in which they are compared."""

import hashlib
import json
from typing import Any

import msgspec

from playhead.conversation import Conversation, Media, Other, Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from playhead.record import Record


def describe_recipe(record: Record, request: Conversation) -> dict[str, Any]:
    execution, prompt = record.execution, record.prompt
    return {
        "api": record.api,
        "provider": execution.provider,
        "base_url": execution.base_url,
        "route": execution.route,
        "model": execution.resolved_model,
        "prompt": {"name": prompt.name, "version": prompt.version, "template_hash": prompt.template_hash},
        "stream": execution.stream,
        "params": request.params,
        "tools": {
            tool.name: {field: value for field, value in msgspec.structs.asdict(tool).items() if value is not None}
            for tool in request.tools
        },
    }


def describe_parts(parts: tuple[Part, ...]) -> str:
    return "\n".join(_part_text(part) for part in parts)


def _part_text(part: Part) -> str:
    """A part in words, without the ids and signatures that differ on every call."""
    match part:
        case Text(text):
            return text
        case Reasoning(text):
            return f"(reasoning) {text}"
        case Refusal(text):
            return f"(refusal) {text}"
        case ToolCall():
            return f"{part.name}({_json(part.arguments)})"
        case ToolResult():
            return ("(error) " if part.is_error else "") + describe_parts(part.parts)
        case Media():
            source = hashlib.sha256(part.data.encode()).hexdigest()[:12] if part.data else part.url or part.file_id
            return f"({part.kind} {source})"
        case Other(kind, value):
            return f"({kind}) {_json(value)}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)

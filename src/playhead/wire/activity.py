"""Reads what filters ask about a call's content: how it finished, its tools, their errors, and its metadata."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice, starmap
from typing import Any

from playhead.conversation import Answer, Conversation, ToolCall, ToolResult, text_of
from playhead.record import FINISHES, MAX_METADATA_KEY, Activity, ToolUse
from playhead.wire.json_values import as_object, parse

MAX_METADATA_VALUES = 500
"""Each is a row in the index, so one request must not bring millions."""

_UNNAMED = "unknown"

# Some APIs cannot mark a result as an error, so applications and frameworks say it in the text.
_ERROR_TEXT = re.compile(
    r"""\s*+(?:
        (?i: (?:tool\ )? (?:error|exception)
                (?: \s*+(?:[:!]|\Z) | \ [45]\d\d\b | \ (?:executing|calling|invoking|running|while)\b )
            | an\ error\ occurred\b | (?:tool\ )?(?:call|execution)\ failed\b
            | mcp\ error\b | \[error\] | <(?:tool_use_)?error> )
        | Traceback\ \(most\ recent
        | [\w.]{1,80}(?:Error|Exception)[:(]
    )""",
    re.VERBOSE,
)
_RETRY_PROMPT = "Fix the errors and try again."
_LONGEST_ERROR_OBJECT = 20_000


def read_activity(
    conversation: Conversation, answer: Answer, calls: tuple[ToolUse, ...], asked: Conversation
) -> Activity:
    """`calls` are the answer's tool calls. `asked` is the caller's own request, as translation can drop metadata."""
    errors, metadata = _find_tool_errors(conversation), _read_metadata(asked.metadata) if asked.metadata else ()
    if not (calls or errors or metadata):
        return _make_plain(answer.stop, answer.finish_reason)
    plain = _make_plain(answer.stop, answer.finish_reason)
    tools = tuple(dict.fromkeys([call.name or _UNNAMED for call in calls]))
    return Activity(plain.finish, plain.finish_reason, tools, errors, metadata)


@lru_cache(maxsize=256)
def _make_plain(stop: str | None, reason: str | None) -> Activity:
    spelled = reason.lower() if reason else None
    finish = FINISHES.get(stop or "", spelled)
    return Activity(finish, None if spelled == finish else spelled)


def _find_tool_errors(conversation: Conversation) -> tuple[str, ...]:
    """The tools that failed since the model last spoke. An error further back belongs to an earlier call."""
    failed: list[ToolResult] = []
    names: dict[str | None, str] = {}
    for message in reversed(conversation.messages):
        if message.role == "assistant":
            if not failed:
                return ()
            names |= {part.id: part.name for part in message.parts if type(part) is ToolCall}
        elif names:
            break
        else:
            for part in message.parts:
                if type(part) is ToolResult and _is_error(part):
                    failed.append(part)
    return tuple(sorted({each.name or names.get(each.call_id) or _UNNAMED for each in failed})) if failed else ()


def _is_error(result: ToolResult) -> bool:
    if result.is_error:
        return True
    text = text_of(result.parts)
    if _says_error(text):
        return True
    if len(text) > _LONGEST_ERROR_OBJECT or not text.lstrip().startswith("{"):
        return False
    if not ("rror" in text or "RROR" in text or "fail" in text or "false" in text):
        return False
    fields = as_object(parse(text))
    if len(fields) == 1 and isinstance(wrapped := fields.get("result") or fields.get("output"), str):
        return _says_error(wrapped)
    error = fields.get("error")
    return (
        (isinstance(error, str | dict | bool) and bool(error))
        or fields.get("isError") is True
        or fields.get("is_error") is True
        or fields.get("success") is False
        or fields.get("status") in ("error", "ERROR")
    )


def _says_error(text: str) -> bool:
    return bool(_ERROR_TEXT.match(text)) or text.endswith(_RETRY_PROMPT)


def _read_metadata(given: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys(islice(chain.from_iterable(starmap(_flatten, given.items())), MAX_METADATA_VALUES)))


def _flatten(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each plain value with its key. Nested keys are joined by dots, and a list gives each of its items."""
    if not key or len(key.encode()) > MAX_METADATA_KEY:
        return
    if isinstance(value, str):
        if value:
            yield key, value
    elif isinstance(value, dict):
        for inner, item in value.items():
            yield from _flatten(f"{key}.{inner}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _flatten(key, item)
    elif value is not None:
        yield key, json.dumps(value, default=str)

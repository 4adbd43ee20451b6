"""Where each chat API keeps a prompt's messages and parameters. Nothing here changes its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from playhead.prompts.template import PromptMessage
from playhead.wire import WireApi
from playhead.wire.documents import Object, as_list, as_object

SYSTEM_ROLES = ("system", "developer")
GAP = "\n\n"
"""Stands between system prompts where an API has one text for them all."""

_SYSTEM_KEYS = {
    "openai-responses": ("instructions",),
    "anthropic-messages": ("system",),
    "gemini": ("systemInstruction", "system_instruction"),
}


def is_chat(api: WireApi) -> bool:
    return api.name != "openai-embeddings"


def system_key(api: WireApi, body: Object) -> str | None:
    """Where a body keeps its system prompt, or would. None if that is among the messages."""
    keys = _SYSTEM_KEYS.get(api.name)
    return next((key for key in keys if key in body), keys[0]) if keys else None


def split_system(api: WireApi, messages: Sequence[PromptMessage]) -> tuple[list[PromptMessage], list[PromptMessage]]:
    """The messages that go in the API's own place for a system prompt, and those that go in its history."""
    apart = {"openai-chat": (), "openai-responses": ("system",)}.get(api.name, SYSTEM_ROLES)
    return [each for each in messages if each.role in apart], [each for each in messages if each.role not in apart]


def with_messages(api: WireApi, body: Object, messages: Sequence[PromptMessage]) -> Object:
    """The body with these messages before its own."""
    system, turns = split_system(api, messages)
    if system and (key := system_key(api, body)):
        body = body | {key: _system_before(api, GAP.join([message.text for message in system]), body.get(key))}
    if not turns:
        return body
    own = as_list(body.get(api.history_key) or None)
    own = [_turn(api, PromptMessage("user", item)) if isinstance(item, str) else item for item in own]
    return body | {api.history_key: [_turn(api, message) for message in turns] + own}


def with_defaults(api: WireApi, body: Object, params: Mapping[str, Any]) -> Object:
    """The body with each of `params` that it gives no value, under any of its names. Zero is a value; null is not."""
    given = {name: value for name, value in body.items() if value is not None}
    for name, value in params.items():
        if api.with_param(given, name, None) == given:
            body = api.with_param(body, name, value)
    return body


def _turn(api: WireApi, message: PromptMessage) -> Object:
    if api.name == "gemini":
        return {"role": "model" if message.role == "assistant" else "user", "parts": [{"text": message.text}]}
    return {"role": message.role, "content": message.text}


def _system_before(api: WireApi, text: str, own: Any) -> Any:
    if api.name == "gemini":
        parts = [{"text": own}] if own and isinstance(own, str) else as_list(as_object(own).get("parts"))
        return as_object(own) | {"parts": [{"text": text}, *parts]}
    if not own:
        return text
    return text + GAP + own if isinstance(own, str) else [{"type": "text", "text": text}, *as_list(own)]

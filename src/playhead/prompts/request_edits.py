"""Put a prompt's messages and parameters into a request, or change them there."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from playhead.errors import PromptError
from playhead.exchange import PromptUse
from playhead.prompts.template import PromptMessage, Template
from playhead.wire import WireApi
from playhead.wire.json_values import Object, as_list, as_object, parse_object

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


_Change = Callable[[str], str | None]
"""Gives a text's replacement, or None to remove it and whatever holds nothing else."""


def rerender(
    api: WireApi, path: str, body: Object, use: PromptUse, old: Template | None, new: Template
) -> tuple[str, Object, PromptUse]:
    """The request as `new` would have made it, with the same variables, model and messages of the caller's own."""
    variables = parse_object(use.variables)
    if variables is None:
        raise PromptError(
            f"This record lacks the variables of {use.name!r}, so it cannot be rendered.", code="not_renderable"
        )
    if old is None:
        raise PromptError(
            f"Version {use.version} of {use.name!r} is not in this store, so its messages cannot be told from the "
            "caller's own.",
            code="not_renderable",
        )
    body = _swapped(api, body, old.render(variables), new.render(variables))
    for name, value in old.params.items():
        if new.params.get(name) != value and api.with_param(body, name, value) == body:
            body = api.with_param(body, name, None)
    changed = {name: value for name, value in new.params.items() if old.params.get(name) != value}
    return path, with_defaults(api, body, changed), replace(new.use(variables), name=use.name)


def with_system(api: WireApi, body: Object, text: str) -> Object:
    """The body with this as its system prompt. System messages later in the conversation stay."""
    unplaced = [text]
    opening = len(list(takewhile(_is_system, as_list(body.get(api.history_key)))))
    body = _rewritten(api, body, lambda _: unplaced.pop() if unplaced else None, lambda index, _: index < opening)
    return with_messages(api, body, [PromptMessage("system", text)]) if unplaced else body


def with_edit(api: WireApi, body: Object, old: str, new: str) -> Object | None:
    """The body with each `old` in its system prompt replaced, or None if there is none."""
    found = False

    def edit(text: str) -> str | None:
        nonlocal found
        if not old or old not in text:
            return text
        found = True
        return text.replace(old, new) or None

    edited = _rewritten(api, body, edit, lambda _, message: _is_system(message))
    return edited if found else None


def _swapped(api: WireApi, body: Object, old: Sequence[PromptMessage], new: Sequence[PromptMessage]) -> Object:
    """Texts are swapped where they stand if the roles allow, which keeps their order and their cache marks."""
    before, after = ([message for group in split_system(api, side) for message in group] for side in (old, new))
    in_place = [message.role for message in before] == [message.role for message in after]
    swaps = deque((message.text, after[index].text if in_place else None) for index, message in enumerate(before))

    def swap(text: str) -> str | None:
        # Several messages may share one text, and the caller's own may follow them.
        done, rest = "", text
        while swaps and (start := f"\n{rest}\n".find(f"\n{swaps[0][0]}\n")) >= 0:
            found, replacement = swaps.popleft()
            done, rest = done + rest[:start] + (replacement or ""), rest[start + len(found) :]
            if replacement is None:
                rest = rest.removeprefix(GAP)
            if not rest:
                return None if replacement is None and not done else done
        return done + rest

    body = _rewritten(api, body, swap, lambda *_: bool(swaps))
    if swaps:
        raise PromptError(
            "This request does not hold its prompt's messages as they were rendered.", code="not_renderable"
        )
    return body if in_place else with_messages(api, body, new)


def _is_system(message: Any) -> bool:
    return as_object(message).get("role") in SYSTEM_ROLES


def _rewritten(api: WireApi, body: Object, change: _Change, chosen: Callable[[int, Any], bool]) -> Object:
    """The body with `change` applied, in order, to the texts of its system prompt and of the chosen messages."""
    body = dict(body)
    if (key := system_key(api, body)) and body.get(key):
        body[key] = _changed(body[key], change)
        if body[key] is None:
            del body[key]
    if isinstance(history := body.get(api.history_key), list):
        messages = [_changed(each, change) if chosen(index, each) else each for index, each in enumerate(history)]
        body[api.history_key] = [message for message in messages if message is not None]
    return body


def _changed(value: Any, change: _Change) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list) and value:
        return [changed for item in value if (changed := _changed(item, change)) is not None] or None
    for key in ("text", "content", "parts"):
        if as_object(value).get(key) is not None:
            changed = _changed(value[key], change)
            return None if changed is None else value | {key: changed}
    return value

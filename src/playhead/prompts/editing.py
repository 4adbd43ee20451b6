"""Changes to the prompt inside a recorded request, in any chat API. Nothing here changes its arguments."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from playhead.errors import PromptError
from playhead.exchange import PromptUse
from playhead.prompts.placing import GAP, SYSTEM_ROLES, split_system, system_key, with_defaults, with_messages
from playhead.prompts.template import PromptMessage, Template
from playhead.wire import WireApi
from playhead.wire.documents import Object, as_list, as_object, parse_object

_Change = Callable[[str], str | None]
"""Gives a text's replacement, or None to remove it and whatever holds nothing else."""


def rerender(
    api: WireApi, path: str, body: Object, use: PromptUse, old: Template | None, new: Template
) -> tuple[str, Object, PromptUse]:
    """The request as `new` would have made it, with the same variables, model and messages of the caller's own."""
    variables = parse_object(use.variables)
    if variables is None:
        raise PromptError(f"This record lacks the variables of {use.name!r}, so it cannot be rendered. Use --edit.")
    if old is None:
        raise PromptError(
            f"Version {use.version} of {use.name!r} is not in this store, so its messages cannot be told from the "
            "caller's own. Use --edit."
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
        raise PromptError("This request does not hold its prompt's messages as they were rendered. Use --edit.")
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

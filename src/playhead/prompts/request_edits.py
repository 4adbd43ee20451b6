"""Change the prompt in a request that has already been made."""

from collections import deque
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from playhead.errors import PromptError
from playhead.exchange import PromptUse
from playhead.prompts.template import PromptMessage, Template
from playhead.wire.apis.base import GAP
from playhead.wire.editing import InsertMessage, LocatedRequest, Remove, ReplaceText
from playhead.wire.json_values import parse_object


def rerender(
    request: LocatedRequest, use: PromptUse, old: Template | None, new: Template
) -> tuple[LocatedRequest, PromptUse]:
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
    request = _swap_messages(request, old.render(variables), new.render(variables))
    api, body = request.api, request.value
    for name, value in old.params.items():
        if new.params.get(name) != value and api.with_param(body, name, value) == body:
            body = api.with_param(body, name, None)
    changed = {name: value for name, value in new.params.items() if old.params.get(name) != value}
    return request.with_value(api.with_defaults(body, changed)), replace(new.use(variables), name=use.name)


def replace_system(request: LocatedRequest, text: str) -> LocatedRequest:
    """The request with this as its system prompt. System messages later in the conversation stay."""
    opening = takewhile(lambda message: message.role == "system", request.messages)
    parts = [part for message in opening for part in message.children if part.kind == "text"]
    if not parts:
        return request.apply([InsertMessage("system", text)])
    return request.apply([ReplaceText(parts[0], 0, len(parts[0].text), text), *map(Remove, parts[1:])])


def _swap_messages(
    request: LocatedRequest, old: Sequence[PromptMessage], new: Sequence[PromptMessage]
) -> LocatedRequest:
    """Replace the old messages with the new. If the roles match, in place, which keeps order and cache marks."""
    api = request.api
    before, after = (sorted(side, key=lambda message: message.role not in api.roles_kept_apart) for side in (old, new))
    in_place = [message.role for message in before] == [message.role for message in after]
    swaps = deque((message.text, after[index].text if in_place else "") for index, message in enumerate(before))
    edits = []
    for part in (part for message in request.messages for part in message.children if part.kind == "text"):
        # Several messages may share one text, and the caller's own may follow them.
        end = 0
        while swaps and (offset := f"\n{part.text[end:]}\n".find(f"\n{swaps[0][0]}\n")) >= 0:
            found, replacement = swaps.popleft()
            start, end = end + offset, end + offset + len(found)
            if not in_place and part.text.startswith(GAP, end):
                end += len(GAP)
            edits.append(ReplaceText(part, start, end, replacement))
    if swaps:
        raise PromptError(
            "This request does not hold its prompt's messages as they were rendered.", code="not_renderable"
        )
    request = request.apply(edits, is_complete=False)
    return request if in_place else request.with_value(api.with_messages(request.value, new))

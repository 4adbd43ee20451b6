"""A request's tool definitions, one by one, in its API's own form."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from playhead.wire import WireApi
from playhead.wire.documents import Object, dump, objects

_LISTS = ("tools", "functions")
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_CHOICES = ("tool_choice", "function_call", "toolConfig", "tool_config")


class ToolDefinition(NamedTuple):
    """An element of one of a request's lists of tools."""

    list_name: str
    entry: Object


def tools_of(api: WireApi, body: Object) -> dict[str, ToolDefinition]:
    return {
        tool.name: ToolDefinition(name, entry)
        for name in _LISTS
        for listed in objects(body.get(name))
        for entry in (_apart(listed) if api.name == "gemini" else [listed])
        for tool in api.read_request("", {name: [entry]}).tools
    }


def with_tools(body: Object, tools: Collection[ToolDefinition]) -> Object:
    """The body with these tools in place of its own."""
    body = {name: value for name, value in body.items() if name not in _LISTS}
    declared = [function for _, entry in tools for function in entry.get(_DECLARATIONS[0], ())]
    if declared:
        body["tools"] = [{_DECLARATIONS[0]: declared}]
    for name, entry in tools:
        if _DECLARATIONS[0] not in entry:
            body.setdefault(name, []).append(entry)
    return body


def with_valid_choice(body: Object, missing: Collection[str]) -> Object:
    """Without what a provider would refuse: the choice of a missing tool, or any choice among none."""
    if not any(body.get(name) for name in _LISTS):
        return {name: value for name, value in body.items() if name not in (*_CHOICES, "parallel_tool_calls")}
    return {
        name: value
        for name, value in body.items()
        if name not in _CHOICES or not any(dump(tool) in dump(value) for tool in missing)
    }


def _apart(listed: Object) -> Iterator[Object]:
    for kind, value in listed.items():
        if kind in _DECLARATIONS:
            yield from ({_DECLARATIONS[0]: [function]} for function in objects(value))
        else:
            yield {kind: value}

"""All that shapes an answer besides the input: the prompt, the tools, the parameters and the model."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from playhead.conversation import Text
from playhead.errors import Untranslatable
from playhead.exchange import Exchange
from playhead.experiments.explain.recipes.prompt_diff import Sentence
from playhead.prompts.request_edits import with_defaults
from playhead.prompts.template import Template
from playhead.record import Record
from playhead.wire import APIS, WireApi
from playhead.wire.json_values import Object, dump, objects, parse_object
from playhead.wire.translate.requests import translate_request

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


_OF_ONE_CALL = frozenset(
    {"stream_options", "store", "prompt_cache_key", "previous_response_id", "conversation", "container"}
    | {"cachedContent", "playhead"}
)


class RecipeRoute(NamedTuple):
    """Where a call goes."""

    provider: str
    model: str | None

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}" if self.model else self.provider


class Recipe(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """How `record` was made, or would be today. It is written in the subject's API."""

    record: Record
    api: WireApi
    options: Object | None
    """The request without its messages. None if it cannot be put into this API."""
    system: tuple[str, ...]
    place: RecipeRoute
    template: Template | None
    pieces: tuple[Sentence, ...] = ()
    """The system prompt with its input marked, where there is no template to go by."""

    @cached_property
    def params(self) -> Object:
        params = self.api.read_request("", self.options or {}).params
        return {name: value for name, value in params.items() if name not in _OF_ONE_CALL and value is not None}

    @cached_property
    def tools(self) -> dict[str, ToolDefinition]:
        return tools_of(self.api, self.options or {})

    def with_params(self, params: Object) -> "Recipe":
        options = self.options or {}
        for name, value in params.items():
            options = self.api.with_param(options, name, value)
        return replace(self, options=options)


def recipe_of(record: Record, exchange: Exchange, api: WireApi, template: Template | None) -> Recipe:
    body = parse_object(exchange.request) or {}
    messages = APIS[exchange.api].read_request(exchange.path, body).messages
    parts = [part for message in messages if message.role == "system" for part in message.parts]
    options = body if exchange.api == api.name else _in_api(api, exchange, body, template)
    return Recipe(
        record=record,
        api=api,
        options=options and {name: value for name, value in options.items() if name != api.history_key},
        system=tuple(part.text for part in parts if isinstance(part, Text) and part.text.strip()),
        place=RecipeRoute(exchange.provider, record.execution.resolved_model),
        template=template,
    )


def _in_api(api: WireApi, exchange: Exchange, body: Object, template: Template | None) -> Object | None:
    """What the caller wrote is preferred, since a translation adds and drops parameters."""
    if exchange.asked and exchange.asked.api == api.name:
        return with_defaults(api, parse_object(exchange.asked.body) or {}, template.params if template else {})
    source = APIS[exchange.api]
    try:
        return translate_request(source, exchange.path, body, api, source.model_of(exchange.path, body) or "").body
    except Untranslatable:
        return None

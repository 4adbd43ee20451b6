"""All that shapes an answer besides the input: the prompt, the tools, the parameters and the model."""

from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from playhead.conversation import Text
from playhead.errors import Untranslatable
from playhead.exchange import Exchange
from playhead.experiments.explain.recipes.message_edits import Fragments, Held, read_fragments
from playhead.experiments.explain.recipes.prompt_diff import Sentence
from playhead.experiments.explain.recipes.siblings import Task, read_task
from playhead.prompts.template import Template
from playhead.record import Record
from playhead.wire import APIS, WireApi
from playhead.wire.editing import LocatedRequest
from playhead.wire.json_values import Object, dump, parse_object
from playhead.wire.provenance import HISTORY_PARAMS
from playhead.wire.request_parts import RequestPart
from playhead.wire.translate.requests import translate_request

_OF_ONE_CALL = frozenset(
    {"stream_options", "store", "prompt_cache_key", *HISTORY_PARAMS, "container"}
    | {"cachedContent", "cached_content", "continuation_token", "playhead"}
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
    sentences: tuple[Sentence, ...] = ()
    """The system prompt with its input marked, where there is no template to go by."""
    fragments: Fragments
    held: Held | None = frozenset()
    """Which of the edited fragments of the other messages it holds. None if its messages do not show that."""
    task: Task

    @cached_property
    def params(self) -> Object:
        params = self.api.read_request("", self.options or {}).params
        return {name: value for name, value in params.items() if name not in _OF_ONE_CALL and value is not None}

    @cached_property
    def tool_parts(self) -> dict[str, RequestPart]:
        return {tool.name: tool for tool in LocatedRequest(self.api, dump(self.options or {})).tools}

    @cached_property
    def tools(self) -> Object:
        """Each tool's definition, by its name."""
        return {name: tool.node.value for name, tool in self.tool_parts.items()}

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
        fragments=read_fragments(messages),
        task=read_task(messages),
    )


def _in_api(api: WireApi, exchange: Exchange, body: Object, template: Template | None) -> Object | None:
    """What the caller wrote is preferred, since a translation adds and drops parameters."""
    if exchange.asked and exchange.asked.api == api.name:
        return api.with_defaults(parse_object(exchange.asked.body) or {}, template.params if template else {})
    source = APIS[exchange.api]
    try:
        return translate_request(source, exchange.path, body, api, source.model_of(exchange.path, body) or "").body
    except Untranslatable:
        return None

"""`render`: a prompt from the registry, as arguments for an official SDK."""

import json
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from playhead.errors import PromptError
from playhead.prompts.header import HEADER, encode_identity, expects_gateway
from playhead.prompts.registry import Registry
from playhead.prompts.template import PromptMessage, Template
from playhead.record import Api
from playhead.settings import Settings
from playhead.wire import APIS
from playhead.wire.apis.base import GAP
from playhead.wire.json_values import MAX_DEPTH, Object, parse

_EVERY_SDK = {"model", "tools", "tool_choice", "stream", "metadata", "service_tier"}
_OPENAI = _EVERY_SDK | {"temperature", "top_p", "parallel_tool_calls", "store", "user"}
_KEYWORDS = {
    "openai-chat": _OPENAI
    | {"messages", "max_tokens", "max_completion_tokens", "stop", "seed", "n", "response_format", "reasoning_effort"}
    | {"frequency_penalty", "presence_penalty"},
    "openai-responses": _OPENAI | {"input", "instructions", "max_output_tokens", "reasoning", "text"},
    "anthropic-messages": _EVERY_SDK | {"messages", "system", "max_tokens", "stop_sequences", "thinking"},
}
"""The keyword arguments of each SDK. It would refuse any other, so the rest goes in `extra_body`."""


@dataclass(frozen=True, eq=False)
class RenderedPrompt(Mapping[str, Any]):
    """A prompt with its variables filled in. As a mapping, it is the arguments of `chat.completions.create`.

    Each `for_` method gives one SDK's arguments. `history` follows the prompt's messages, and keywords are further
    arguments, which win over the file's. Where a gateway is in use, they include an encrypted header from which
    it records the prompt's identity.
    """

    name: str
    version: str
    template_hash: str
    _template: Template = field(repr=False)
    _variables: Object = field(repr=False)
    _messages: tuple[PromptMessage, ...] = field(repr=False)
    _settings: Settings = field(repr=False)

    @property
    def variables(self) -> dict[str, Any]:
        """The variables, as JSON holds them."""
        return deepcopy(self._variables)

    @property
    def messages(self) -> list[dict[str, str]]:
        """Each message's `role` and `content`."""
        return [{"role": role, "content": text} for role, text in self._messages]

    @property
    def text(self) -> str:
        """The messages' texts, with a blank line between them."""
        return GAP.join([text for _, text in self._messages])

    def for_chat(self, history: Iterable[Any] = (), **arguments: Any) -> dict[str, Any]:
        """The arguments of OpenAI's `chat.completions.create`."""
        return self._sdk_arguments("openai-chat", history, arguments)

    def for_responses(self, history: Iterable[Any] = (), **arguments: Any) -> dict[str, Any]:
        """The arguments of OpenAI's `responses.create`."""
        return self._sdk_arguments("openai-responses", history, arguments)

    def for_anthropic(self, history: Iterable[Any] = (), **arguments: Any) -> dict[str, Any]:
        """The arguments of Anthropic's `messages.create`."""
        return self._sdk_arguments("anthropic-messages", history, arguments)

    def for_gemini(self, history: Iterable[Any] = (), *, model: str | None = None, **config: Any) -> dict[str, Any]:
        """The arguments of Google's `models.generate_content`. Keywords other than `model` are fields of `config`."""
        own = {key: config.pop(key) for key in ("system_instruction", "tools") if key in config}
        options = config.pop("http_options", {})
        body, identity = self._request("gemini", history, own | {"generationConfig": config})
        body["http_options"] = options | {"headers": {**options.get("headers", {}), **identity}}
        body.pop("model", None)
        contents, generation = body.pop("contents"), body.pop("generationConfig")
        return {"model": model or self._template.model, "contents": contents, "config": body | generation}

    def __getitem__(self, key: str) -> Any:
        return deepcopy(self._chat_arguments[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._chat_arguments)

    def __len__(self) -> int:
        return len(self._chat_arguments)

    @cached_property
    def _chat_arguments(self) -> Object:
        return self.for_chat()

    def _sdk_arguments(self, api: Api, history: Iterable[Any], given: Object) -> Object:
        body, identity = self._request(api, history, given)
        named = {key: value for key, value in body.items() if key in given or key in _KEYWORDS[api]}
        if others := {key: value for key, value in body.items() if key not in named}:
            named["extra_body"] = others | given.get("extra_body", {})
        return named | {"extra_headers": {**given.get("extra_headers", {}), **identity}}

    def _request(self, name: Api, history: Iterable[Any], given: Object) -> tuple[Object, dict[str, str]]:
        """A request's body, and the header that goes with it."""
        api, template = APIS[name], self._template
        own = [history] if isinstance(history, str | dict) else list(history)
        body = api.with_messages({api.history_key: own} | given, self._messages)
        body = api.with_defaults(body, deepcopy(template.params))
        if template.model and not body.get("model"):
            body["model"] = template.model
        if not expects_gateway(self._settings):
            return body, {}
        use, texts = template.use(self._variables), self._texts_in(name, body)
        return body, {HEADER: encode_identity(template, use, texts, self._settings)}

    def _texts_in(self, name: Api, body: Object) -> list[str]:
        """The body's texts that hold the prompt. System prompts may have been joined, also with the caller's own."""
        api = APIS[name]
        turns = [message for message in self._messages if message.role not in api.roles_kept_apart]
        opening = api.read_request("", body | {api.history_key: []}).messages[:1]
        return [message.text for message in opening] + [message.text for message in turns]


def render_from(
    registry: Registry, settings: Settings, name: str, version: str | None, variables: Mapping[str, Any]
) -> RenderedPrompt:
    """Fill in a prompt for a live call."""
    template, values = registry.get(name, version), _as_json(variables)
    messages = template.render(values)
    registry.keep_live(template)
    return RenderedPrompt(template.name, template.version, template.hash, template, values, messages, settings)


def _as_json(variables: Mapping[str, Any]) -> Object:
    """The variables as a record will hold them, so that a replay renders the same text."""
    try:
        values: Object | None = parse(json.dumps(dict(variables), default=_to_builtins))
    except (TypeError, ValueError, RecursionError) as error:
        raise PromptError(f"The variables cannot be recorded as JSON ({error}). Pass plain values.") from None
    if values is None:
        raise PromptError(f"The variables nest deeper than the limit of {MAX_DEPTH} levels. Flatten them.")
    return values


def _to_builtins(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else msgspec.to_builtins(value)

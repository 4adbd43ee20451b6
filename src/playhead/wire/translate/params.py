"""A request's parameters in one neutral form, and the list of what a translation loses."""

from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from playhead.conversation import Conversation
from playhead.errors import Untranslatable
from playhead.record import Api
from playhead.settings import Family
from playhead.wire.json_values import Object, as_list, as_name, as_object, as_text, clean
from playhead.wire.provenance import HISTORY_PARAMS

_MAX_LISTED = 100
_MAX_LENGTH = 160
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
_STATE = "refers to state that only the original provider holds"
_HOSTED = "asks for tools that the original provider runs"
_REFUSED = {
    **dict.fromkeys((*HISTORY_PARAMS, "prompt", "thread", "container", "preset"), _STATE),
    **dict.fromkeys(("cachedContent", "cached_content", "continuationToken", "continuation_token"), _STATE),
    **dict.fromkeys(("mcp_servers", "web_search_options"), _HOSTED),
    "background": "asks for an answer that is fetched later from the original provider",
}
_MODES = {"auto": "auto", "validated": "auto", "none": "none", "any": "required", "required": "required"}


class NamedApi(Protocol):
    """The part of a `WireApi` that this module needs."""

    name: Api
    family: Family

    def normalize_fields(self, holder: Object) -> Object: ...


class Losses:
    """Lists what one translation leaves out or changes."""

    def __init__(self, source: NamedApi, target: NamedApi) -> None:
        self.source = source
        self.target = target
        self._dropped: dict[str, None] = {}

    @property
    def dropped(self) -> tuple[str, ...]:
        """Each loss, once, in the order found."""
        listed, more = list(self._dropped)[:_MAX_LISTED], len(self._dropped) - _MAX_LISTED
        return (*listed, f"and {more} more") if more > 0 else tuple(listed)

    def drop(self, what: str) -> None:
        self._dropped[clean(what[:_MAX_LENGTH])] = None

    def drop_given(self, **values: object) -> None:
        """List, by name, those of the values that the request set."""
        for name, value in values.items():
            if value is not None:
                self.drop(name)

    def clamp(self, name: str, value: float | None, low: float, high: float) -> float | None:
        """The nearest value that the target takes."""
        if value is None or low <= value <= high:
            return value
        nearest = low if value < low else high
        self.drop(f"{name} {value} (sent as {nearest})")
        return nearest

    def refusal(self, why: str) -> Untranslatable:
        return Untranslatable(
            f"This request cannot be translated to {self.target.name}: {clean(why[: 2 * _MAX_LENGTH])}. "
            f"Send it to a provider that speaks {self.source.name}, or change the request."
        )


class NeutralParams(msgspec.Struct, kw_only=True):
    """A request's parameters under one set of names. None means that the request did not set one."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    stop: list[str] = []
    tool_mode: str | None = None
    """auto, none or required."""
    allowed_tools: list[str] = []
    parallel_tool_calls: bool | None = None
    wants_json: bool = False
    schema: Object | None = None
    schema_name: str | None = None
    schema_description: str | None = None
    strict: bool = False
    effort: str | None = None
    budget: int | None = None
    """Tokens to think with. Each of `effort` and `budget` is filled in from the other."""
    verbosity: str | None = None
    openai_only: Object = {}
    """What chat and Responses spell alike, and no other API has."""

    @property
    def forced_tool(self) -> str | None:
        """The one tool that the model must call."""
        return self.allowed_tools[0] if self.tool_mode == "required" and len(self.allowed_tools) == 1 else None


class UnreadParams:
    """A request's parameters that have not been read yet. Those left at the end are listed as lost."""

    def __init__(self, values: Object, losses: Losses, prefix: str = "") -> None:
        self.values = {name: value for name, value in values.items() if value is not None}
        self.losses = losses
        self.prefix = prefix
        self.groups: list[UnreadParams] = []

    def take(self, kind: Any, *names: str) -> Any:
        """Remove a parameter and return its value, under any of its names. A value of the wrong type stays."""
        found = [
            self.values.pop(name) for name in names if name in self.values and _is_of_type(self.values[name], kind)
        ]
        return (int(found[0]) if kind is int else found[0]) if found else None

    def group(self, name: str) -> "UnreadParams":
        """The parameters inside the object `name`."""
        values = self.losses.source.normalize_fields(self.take(dict, name) or {})
        self.groups.append(UnreadParams(values, self.losses, f"{self.prefix}{name}."))
        return self.groups[-1]

    def list_the_rest(self) -> None:
        for name in self.values:
            self.losses.drop(self.prefix + name)
        for group in self.groups:
            group.list_the_rest()


def _is_of_type(value: Any, kind: Any) -> bool:
    if kind is int:
        return type(value) is int or (type(value) is float and value.is_integer())
    if kind is float:
        return type(value) in (int, float) and abs(value) < 2**53
    return isinstance(value, kind)


def read_params(
    conversation: Conversation, read_own: Callable[[UnreadParams, NeutralParams], None], losses: Losses
) -> NeutralParams:
    """The parameters that have a neutral form. The others are listed, or refused."""
    params = UnreadParams(conversation.params, losses)
    _refuse_untranslatable(params)
    stops = as_list(params.take(str | list, "stop", "stop_sequences", "stopSequences"))
    options = NeutralParams(
        max_tokens=params.take(int, "max_completion_tokens", "max_tokens", "max_output_tokens", "maxOutputTokens"),
        temperature=params.take(float, "temperature"),
        top_p=params.take(float, "top_p", "topP"),
        top_k=params.take(int, "top_k", "topK"),
        seed=params.take(int, "seed", "random_seed"),
        # No penalty is what every API applies anyway.
        frequency_penalty=params.take(float, "frequency_penalty", "frequencyPenalty") or None,
        presence_penalty=params.take(float, "presence_penalty", "presencePenalty") or None,
        stop=[stop for stop in stops if as_name(stop)],
    )
    read_own(params, options)
    if options.budget is not None:
        options.effort = options.effort or choose_effort_level(options.budget)
    elif options.effort in _BUDGETS:
        options.budget = _BUDGETS[options.effort]
    elif options.effort:
        losses.drop(f"reasoning effort {options.effort}")
        options.effort = None
    params.list_the_rest()
    return options


def choose_effort_level(budget: int) -> str:
    """The reasoning effort that is nearest to a number of tokens to think with."""
    return next((level for level, most in (("none", 0), ("low", 4095), ("medium", 12287)) if budget <= most), "high")


def _refuse_untranslatable(params: UnreadParams) -> None:
    for name, why in _REFUSED.items():
        if params.take(object, name) not in (None, False, "", []):
            raise params.losses.refusal(f"`{name}` {why}")
    if (choices := params.take(int, "n", "candidateCount") or 1) > 1:
        raise params.losses.refusal(f"it asks for {choices} answers, and a translated reply holds one")
    for value in params.take(list, "modalities", "responseModalities", "response_modalities") or ():
        if (modality := str(value).lower()) not in ("text", "1"):
            raise params.losses.refusal(f"it asks for {modality} output, and a translated reply holds text")


def read_format(form: Object | None, options: NeutralParams, losses: Losses) -> None:
    """Read the answer's format, which OpenAI and Anthropic spell alike."""
    if not form or form.get("type") == "text":
        return
    if form.get("type") not in ("json_object", "json_schema"):
        raise losses.refusal(f"it asks for an answer in the format {form.get('type')!r}")
    fields = as_object(form.get("json_schema")) or form
    options.wants_json = True
    options.schema = as_object(fields.get("schema")) or None
    options.schema_name = as_name(fields.get("name"))
    options.schema_description = as_name(fields.get("description"))
    if options.schema_description and losses.target.family != "openai":
        losses.drop("the description of the answer's format")
    options.strict = fields.get("strict") is True


def read_tool_choice(mode: Any, names: list[str], options: NeutralParams, losses: Losses) -> None:
    """Read whether the model may call a tool, and which ones."""
    options.tool_mode, options.allowed_tools = _MODES.get(as_text(mode).lower()), names
    if mode and not options.tool_mode:
        losses.drop(f"tool choice {mode}")

"""A request's parameters in one neutral form, read from each API's own."""

from typing import Any

import msgspec

from playhead.conversation import Conversation
from playhead.wire.apis.gemini import camel_fields
from playhead.wire.json_values import Object, as_count, as_list, as_name, as_object, as_text, objects
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.schemas import from_gemini

_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
_STATE = "refers to state that only the original provider holds"
_HOSTED = "asks for tools that the original provider runs"
_REFUSED = {
    **dict.fromkeys(("previous_response_id", "conversation", "prompt", "thread", "container", "preset"), _STATE),
    **dict.fromkeys(("cachedContent", "continuationToken"), _STATE),
    **dict.fromkeys(("mcp_servers", "web_search_options"), _HOSTED),
    "background": "asks for an answer that is fetched later from the original provider",
}
_OPENAI_ONLY = ("store", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")
_MODES = {"auto": "auto", "validated": "auto", "none": "none", "any": "required", "required": "required"}
_NUMBERED_MODES = {1: "auto", 2: "any", 3: "none", 4: "validated"}


class NeutralParams(msgspec.Struct, kw_only=True):
    """None is a parameter that the request did not set."""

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


class _Unread:
    """Parameters, each taken once, so that those left over can be listed."""

    def __init__(self, values: Object, losses: Losses, prefix: str = "") -> None:
        self.values = {name: value for name, value in values.items() if value is not None}
        self.losses = losses
        self.prefix = prefix
        self.groups: list[_Unread] = []

    def take(self, kind: Any, *names: str) -> Any:
        """The first of the spellings that is there. A value of the wrong type stays, to be listed."""
        found = [self.values.pop(name) for name in names if name in self.values and _is(self.values[name], kind)]
        return (int(found[0]) if kind is int else found[0]) if found else None

    def group(self, name: str) -> "_Unread":
        values = self.take(dict, name) or {}
        values = camel_fields(values) if self.losses.source.family == "gemini" else values
        self.groups.append(_Unread(values, self.losses, f"{self.prefix}{name}."))
        return self.groups[-1]

    def list_the_rest(self) -> None:
        for name in self.values:
            self.losses.drop(self.prefix + name)
        for group in self.groups:
            group.list_the_rest()


def _is(value: Any, kind: Any) -> bool:
    if kind is int:
        return type(value) is int or (type(value) is float and value.is_integer())
    if kind is float:
        return type(value) in (int, float) and abs(value) < 2**53
    return isinstance(value, kind)


def read_options(conversation: Conversation, losses: Losses) -> NeutralParams:
    """The parameters that have a neutral form. The others are listed, or refused."""
    params = _Unread(conversation.params, losses)
    _refuse_what_cannot_go(params)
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
    {"openai": _read_openai, "anthropic": _read_anthropic, "gemini": _read_gemini}[losses.source.family](
        params, options
    )
    if options.budget is not None:
        budget = options.budget
        levels = (level for level, most in (("none", 0), ("low", 4095), ("medium", 12287)) if budget <= most)
        options.effort = options.effort or next(levels, "high")
    elif options.effort in _BUDGETS:
        options.budget = _BUDGETS[options.effort]
    elif options.effort:
        losses.drop(f"reasoning effort {options.effort}")
        options.effort = None
    params.list_the_rest()
    return options


def _refuse_what_cannot_go(params: _Unread) -> None:
    for name, why in _REFUSED.items():
        if params.take(object, name) not in (None, False, "", []):
            raise params.losses.refusal(f"`{name}` {why}")
    if (choices := params.take(int, "n", "candidateCount") or 1) > 1:
        raise params.losses.refusal(f"it asks for {choices} answers, and a translated reply holds one")
    for modality in params.take(list, "modalities", "responseModalities") or ():
        if str(modality).lower() not in ("text", "1"):
            raise params.losses.refusal(
                f"it asks for {str(modality).lower()} output, and a translated reply holds text"
            )


def _read_openai(params: _Unread, options: NeutralParams) -> None:
    params.take(dict, "stream_options")  # The reply's translation honours these.
    text, reasoning = params.group("text"), params.group("reasoning")
    options.effort = params.take(str, "reasoning_effort") or reasoning.take(str, "effort")
    options.budget = reasoning.take(int, "max_tokens")
    options.parallel_tool_calls = params.take(bool, "parallel_tool_calls")
    if params.losses.target.family == "openai":
        options.verbosity = params.take(str, "verbosity") or text.take(str, "verbosity")
        options.openai_only = {name: params.take(object, name) for name in _OPENAI_ONLY}
    _read_format(params.take(dict, "response_format") or text.take(dict, "format"), options, params.losses)
    choice = params.take(str | dict, "tool_choice", "function_call")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = as_object(choice.get("allowed_tools")) or choice
        _choose(allowed.get("mode"), list(map(_function_name, objects(allowed.get("tools")))), options, params.losses)
    elif isinstance(choice, dict):
        _choose("required", [_function_name(choice)], options, params.losses)
    else:
        _choose(choice, [], options, params.losses)


def _read_anthropic(params: _Unread, options: NeutralParams) -> None:
    output, thinking, choice = params.group("output_config"), params.group("thinking"), params.group("tool_choice")
    _read_format(output.take(dict, "format") or params.take(dict, "output_format"), options, params.losses)
    options.strict = True
    kind = thinking.take(str, "type")
    options.budget = 0 if kind == "disabled" else thinking.take(int, "budget_tokens")
    options.effort = output.take(str, "effort") or ("medium" if kind == "adaptive" else None)
    mode = choice.take(str, "type")
    _choose("required" if mode == "tool" else mode, as_list(choice.take(str, "name")), options, params.losses)
    if choice.take(bool, "disable_parallel_tool_use"):
        options.parallel_tool_calls = False


def _read_gemini(params: _Unread, options: NeutralParams) -> None:
    media_type = params.take(str, "responseMimeType")
    if media_type not in (None, "text/plain", "application/json"):
        raise params.losses.refusal(f"it asks for an answer of type {media_type}")
    options.schema = from_gemini(params.take(dict, "responseJsonSchema", "responseSchema"))
    options.wants_json = media_type == "application/json" or options.schema is not None
    options.strict = True
    thinking, calling = params.group("thinkingConfig"), params.group("toolConfig").group("functionCallingConfig")
    options.effort = as_text(thinking.take(str, "thinkingLevel")).lower() or None
    budget = thinking.take(int, "thinkingBudget")
    options.budget = as_count(budget)
    if budget == -1:  # The model decides.
        options.effort = options.effort or "medium"
    mode, names = calling.take(str | int, "mode"), calling.take(list, "allowedFunctionNames") or []
    _choose(_NUMBERED_MODES.get(mode, mode), list(map(as_text, names)), options, params.losses)


def _read_format(form: Object | None, options: NeutralParams, losses: Losses) -> None:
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


def _function_name(choice: Object) -> str:
    return as_text((as_object(choice.get("function")) or choice).get("name") or choice.get("type"))


def _choose(mode: Any, names: list[str], options: NeutralParams, losses: Losses) -> None:
    options.tool_mode, options.allowed_tools = _MODES.get(as_text(mode).lower()), names
    if mode and not options.tool_mode:
        losses.drop(f"tool choice {mode}")

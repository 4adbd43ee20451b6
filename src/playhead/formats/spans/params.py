"""A call's parameters and tools, from among whatever else a tracer noted beside them."""

from math import isfinite
from typing import Any

from playhead.conversation import Tool
from playhead.formats.spans.span import decoded, first
from playhead.wire import APIS
from playhead.wire.documents import Object, as_list, as_name, as_object, objects
from playhead.wire.gemini import camel_fields
from playhead.wire.openai import read_tool
from playhead.wire.params import common_name
from playhead.wire.parts import function_tool

_SPELLINGS = {
    "choice.count": "n",
    "maxTokens": "max_tokens",
    "frequencyPenalty": "frequency_penalty",
    "presencePenalty": "presence_penalty",
    "max_completion_tokens": "max_completion_tokens",
}
_WHOLE = ("max_tokens", "max_completion_tokens", "top_k", "seed", "n", "dimensions")
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("temperature", "top_p", "frequency_penalty", "presence_penalty", *_WHOLE), (int, float)),
    "parallel_tool_calls": (bool,),
    "reasoning_effort": (str,),
    "tool_choice": (str, dict),
    "response_format": (dict,),
    "logit_bias": (dict,),
}
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


def read_params(noted: Any) -> Object:
    """Under the names of OpenAI's chat. Tracers write values as text, and mix in fields that no request takes."""
    fields = as_object(decoded(noted))
    params: Object = {}
    for spelling, written in fields.items():
        name = _SPELLINGS.get(spelling) or common_name(spelling)
        if name == "stop" and written:
            stops = decoded(written)
            params[name] = stops if isinstance(stops, list) else written
        elif name in _TYPES and type(value := decoded(written)) in _TYPES[name] and _is_finite(value):
            params[name] = int(value) if name in _WHOLE else value
    if effort := as_name(as_object(decoded(fields.get("reasoning"))).get("effort")):
        params["reasoning_effort"] = effort
    form = as_object(as_object(decoded(fields.get("text"))).get("format"))
    if form.get("type") == "json_schema":
        schema = {name: value for name, value in form.items() if name != "type"}
        params["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif form.get("type") == "json_object":
        params["response_format"] = form
    if isinstance(choice := params.get("tool_choice"), dict):
        params["tool_choice"] = _tool_choice(choice)
    return params


def read_tools(definitions: Any) -> tuple[Tool, ...] | None:
    tools: list[Tool] = []
    for tool in objects([decoded(item) for item in as_list(decoded(definitions))]):
        if "functionDeclarations" in camel_fields(tool):
            tools += APIS["gemini"].read_request("", {"tools": [tool]}).tools
        elif tool.get("type", "function") == "function" or "input_schema" in tool:
            function = as_object(tool.get("function")) or tool
            tools.append(function_tool(function, decoded(first(function, *_SCHEMAS))))
        else:
            tools.append(read_tool(tool))
    return tuple([tool for tool in tools if tool.name]) or None


def _tool_choice(choice: Object) -> Any:
    if name := choice.get("name"):
        return {"type": "function", "function": {"name": name}}
    return {"any": "required", "auto": "auto", "none": "none"}.get(str(choice.get("type")), choice)


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or isfinite(value)

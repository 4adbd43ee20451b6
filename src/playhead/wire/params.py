"""Changing one parameter of a request."""

from typing import Any

from playhead.wire.documents import as_object

_COMMON_NAMES = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "maxOutputTokens": "max_tokens",
    "stop_sequences": "stop",
    "stopSequences": "stop",
    "topP": "top_p",
    "topK": "top_k",
    "candidateCount": "n",
}


def common_name(name: str) -> str:
    """The one name for a parameter that the APIs name differently."""
    return _COMMON_NAMES.get(name, name)


def with_value(holder: Any, keys: list[str], value: Any) -> Any:
    """A copy with the value at `keys` set, or removed by None. A number picks an element of a list."""
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    removing = value is None and not rest
    if isinstance(holder, list) and key.isdecimal() and (index := int(key)) < len(holder):
        element = [] if removing else [with_value(holder[index], rest, value)]
        return [*holder[:index], *element, *holder[index + 1 :]]
    fields = as_object(holder)
    if value is None and key not in fields:
        return holder
    if removing:
        return {name: kept for name, kept in fields.items() if name != key}
    return fields | {key: with_value(fields.get(key), rest, value)}

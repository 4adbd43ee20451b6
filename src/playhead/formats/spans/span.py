"""A span, whichever tool exported it, and ways to read its attributes."""

from typing import Any, NamedTuple

from playhead.formats.entries import Entry
from playhead.wire.documents import MAX_DEPTH, Object, as_count, as_name, as_object, parse

_ENCODINGS = 3


class Span(NamedTuple):
    """`error` is the message of a span that failed, and may be empty. `resource` describes the program."""

    trace_id: str
    id: str
    parent_id: str | None
    started_us: int | None
    ended_us: int | None
    attributes: Object
    resource: Object
    entry: Entry
    events: tuple[tuple[str, Object], ...] = ()
    error: str | None = None
    dropped: bool = False
    """Some attributes or events were over the exporter's limit."""


def decoded(value: Any) -> Any:
    """The value that JSON text stands for, even if it was encoded more than once. Other text stays as it is."""
    for _ in range(_ENCODINGS):
        if isinstance(value, str):
            value = parse(value, default=value)
    return value


def first(attributes: Object, *names: str) -> Any:
    """The value of the first of these attributes that has one."""
    return next((value for name in names if (value := attributes.get(name)) not in (None, "")), None)


def word(attributes: Object, *names: str) -> str | None:
    value = first(attributes, *names)
    return str(value) if type(value) is int else as_name(value)


def count(attributes: Object, *names: str) -> int | None:
    return as_count(decoded(first(attributes, *names)))


def numbered(attributes: Object, prefix: str) -> list[Object]:
    """The objects that were flattened into attributes named `prefix.0.key`, in order."""
    items: dict[int, Object] = {}
    prefix += "."
    for name, value in attributes.items():
        if name.startswith(prefix):
            number, _, key = name.removeprefix(prefix).partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[key] = value
    return [items[number] for number in sorted(items)]


def under(attributes: Object, prefix: str) -> Object:
    """The attributes named `prefix.key`, by key."""
    prefix += "."
    return {name.removeprefix(prefix): value for name, value in attributes.items() if name.startswith(prefix)}


def flattened(value: Any, prefix: str = "", depth: int = 0) -> Object:
    """Nested objects, under dotted names."""
    fields: Object = {}
    for name, field in as_object(value).items():
        if isinstance(field, dict) and depth < MAX_DEPTH:
            fields |= flattened(field, f"{prefix}{name}.", depth + 1)
        else:
            fields[f"{prefix}{name}"] = field
    return fields

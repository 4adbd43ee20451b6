"""A marked tool's arguments and results as JSON, and a result rebuilt from that with its Python types.

Nothing is imported or unpickled, since a fixture may come from anyone. A class is looked for among those that are
loaded, and only values that hold plain data are built.
"""

import base64
import dataclasses
import enum
import math
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from hashlib import sha256
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

_TYPE = "$type"
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "Decimal": (Decimal, str, Decimal),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    "UUID": (UUID, str, UUID),
    "Path": (PurePath, PurePath.as_posix, Path),
}
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset, deque)}
_OS_ERROR_FIELDS = ("errno", "strerror", "filename")


class NotRebuilt(Exception):
    """A recorded value cannot be made again in this process."""


def describe(value: Any, *, typed: bool = False) -> Any:
    """A value as JSON. With `typed`, whatever JSON lacks is tagged, so that `rebuild` can make it again."""

    def tagged(name: str, content: Any) -> Any:
        return {_TYPE: name, "value": content} if typed else content

    def each(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: describe(item, typed=typed) for name, item in fields.items()}

    kind = type(value)
    name = f"{kind.__module__}:{kind.__qualname__}"
    if isinstance(value, enum.Enum):
        return tagged(name, describe(value.value, typed=typed))
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    for tag, (scalar, write, _) in _SCALARS.items():
        if isinstance(value, scalar):
            return tagged(tag, write(value))
    if (fields := _read_fields(value)) is not None:
        if typed and isinstance(value, BaseException):
            # An exception may hold a connection or a response, without which it can still be raised.
            return tagged(name, {key: item for key, item in each(fields).items() if not _is_opaque(item)})
        if typed and _is_model(kind):
            fields |= {"$set": sorted(value.model_fields_set), "$private": value.__pydantic_private__}
        return tagged(name, each(fields))
    if isinstance(value, Mapping):
        if all(type(key) is str for key in value) and _TYPE not in value:
            return tagged("OrderedDict", each(value)) if kind is OrderedDict else each(value)
        return tagged(
            "dict", [[describe(key, typed=typed), describe(item, typed=typed)] for key, item in value.items()]
        )
    if isinstance(value, list):
        return [describe(item, typed=typed) for item in value]
    for tag, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            items = [describe(item, typed=typed) for item in value]  # type: ignore[attr-defined]
            return tagged(tag, sorted(items, key=repr) if isinstance(value, set | frozenset) else items)
    return tagged("opaque", _describe_opaque(value))


def rebuild(data: Any) -> Any:
    """The value that `describe` gave with `typed`. Raises `NotRebuilt`, or whatever a class raises."""
    if isinstance(data, list):
        return [rebuild(item) for item in data]
    if not isinstance(data, dict):
        return data
    if _TYPE not in data:
        return {key: rebuild(item) for key, item in data.items()}
    tag, content = data[_TYPE], rebuild(data["value"])
    if tag in _SCALARS:
        return _SCALARS[tag][2](content)
    if tag == "opaque":
        raise NotRebuilt(f"it holds {content}, which is not plain data")
    make = {"dict": dict, "OrderedDict": OrderedDict, **_COLLECTIONS}.get(tag)
    return make(content) if make else _build(_find_class(tag), content)


def _is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_core_schema__") and hasattr(kind, "model_construct")


def _list_field_names(kind: type) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if attributes := getattr(kind, "__attrs_attrs__", None):
        return [attribute.name for attribute in attributes]
    return (
        getattr(kind, "__struct_fields__", None) or (issubclass(kind, tuple) and getattr(kind, "_fields", None)) or None
    )


def _read_fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseException):
        own = _OS_ERROR_FIELDS if isinstance(value, OSError) else ()
        given = {name: item for name in own if (item := getattr(value, name)) is not None}
        args = [str(item) if _is_opaque(describe(item, typed=True)) else item for item in value.args]
        return vars(value) | given | {"args": args}
    if _is_model(type(value)):
        return {**vars(value), **(value.__pydantic_extra__ or {})}
    if type(value) is SimpleNamespace:
        return dict(vars(value))
    names = _list_field_names(type(value))
    return None if names is None else {name: getattr(value, name) for name in names if hasattr(value, name)}


def _is_opaque(data: Any) -> bool:
    if isinstance(data, dict):
        return data.get(_TYPE) == "opaque" or any(map(_is_opaque, data.values()))
    return isinstance(data, list) and any(map(_is_opaque, data))


def _describe_opaque(value: Any) -> str:
    """Name an object's class, with a digest of its state so that two that differ are not taken for the same."""
    shown = repr(value)
    if " at 0x" in shown or shown.endswith(f"{id(value):#x}>"):
        fields = getattr(value, "__dict__", None) or {
            name: getattr(value, name, None) for name in getattr(value, "__slots__", ())
        }
        public = {name: repr(item) for name, item in fields.items() if not name.startswith("_")}
        shown = repr(sorted(pair for pair in public.items() if " at 0x" not in pair[1]))
    return f"<{type(value).__name__} {sha256(shown.encode(errors='replace')).hexdigest()[:12]}>"


def _find_class(tag: str) -> type:
    module, _, name = tag.partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type):
        return found
    # It was defined inside a function, or its module ran as a script on one of the two occasions.
    classes, seen = [object], set[int]()
    for kind in classes:
        classes += [each for each in type.__subclasses__(kind) if id(each) not in seen and not seen.add(id(each))]  # type: ignore[func-returns-value]
    named = [kind for kind in classes if kind.__qualname__ == name]
    same = [kind for kind in named if kind.__module__ == module]
    if not (matching := same or [kind for kind in named if "__main__" in (module, kind.__module__)]):
        raise NotRebuilt(f"its class {tag} is not loaded")
    return matching[-1]


def _build(kind: Any, content: Any) -> Any:
    """Make an instance with none of its `__init__`, which has already had its effects on the recorded fields."""
    if issubclass(kind, enum.Enum):
        return kind(content)
    if _is_model(kind):
        given, private = content.pop("$set", None), content.pop("$private", None)
        model = kind.model_construct(given and set(given), **content)
        object.__setattr__(model, "__pydantic_private__", private)
        return model
    if issubclass(kind, BaseException):
        base = next(each for each in kind.__mro__ if each.__module__ == "builtins" and each is not object)
        value = base.__new__(kind)
    elif kind is SimpleNamespace or (issubclass(kind, tuple | msgspec.Struct) and _list_field_names(kind)):
        return kind(**content)
    elif (names := _list_field_names(kind)) is None:
        raise NotRebuilt(f"{kind.__name__} is not a class of plain data")
    elif lacking := [name for name in names if name not in content and not hasattr(kind, name)]:
        raise NotRebuilt(f"it lacks {kind.__name__}.{lacking[0]}")
    else:
        value = object.__new__(kind)
    for name, item in content.items():
        object.__setattr__(value, name, item)
    return value

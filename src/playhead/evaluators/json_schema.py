"""JSON Schema validation that ends on time and fetches nothing, whoever wrote the schema."""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

from playhead.errors import SettingsError
from playhead.settings.evaluators import check_pattern
from playhead.wire.json_values import as_list, as_object, identity

_Errors = Iterator[ValidationError]
_Keyword = Callable[[Any, Any, Any, Any], Any]

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_PLAIN_VALUES = ("const", "enum", "default", "examples", "dependentRequired")
_LONGEST_MESSAGE = 160

_deadline: ContextVar[float] = ContextVar("deadline")
"""In processor time, so that a busy machine changes no score."""


def check_schema(schema: dict[str, Any], where: str) -> None:
    """Raise SettingsError for a schema that cannot be used."""
    try:
        _build_validator(json.dumps(schema))
    except (SettingsError, RecursionError) as error:
        raise SettingsError(f"{where}: {error}") from None


def first_fault(value: Any, schema: Any, timeout_s: float) -> str | None:
    """Where and how `value` breaks `schema`, if it does. Raises TimeoutError, or others for an unusable schema."""
    validator = _build_validator(json.dumps(schema))
    _deadline.set(time.thread_time() + timeout_s)
    if (error := next(validator.iter_errors(value), None)) is None:
        return None
    # A message starts with the value, which may be long, and ends with what is wrong.
    message = error.message if len(error.message) <= _LONGEST_MESSAGE else f"…{error.message[-_LONGEST_MESSAGE:]}"
    return f"at {error.json_path}: {message}"


@lru_cache(maxsize=256)
def _build_validator(text: str) -> Validator:
    given = json.loads(text)
    draft: Any = validators.validator_for({"$schema": str(as_object(given).get("$schema"))}, Draft202012Validator)
    schema = _standardize(given)
    try:
        draft.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise SettingsError(f"the schema is not valid at {error.json_path}: {error.message}. Fix it.") from None
    # The library matches this pair with `re`, which cannot be stopped.
    if '"unevaluatedProperties"' in text and '"patternProperties"' in text:
        raise SettingsError("patternProperties cannot go with unevaluatedProperties. Use additionalProperties.")
    validator: Validator = _timed_draft(draft)(schema, registry=Registry())
    return validator


def _standardize(schema: Any) -> Any:
    """A schema with Gemini's capital types and `nullable` in standard words, and its patterns checked."""
    if isinstance(schema, list):
        return [_standardize(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    # The library would go back to its own untimed validator wherever it met `$schema`.
    result = {key: _standardize_value(key, value) for key, value in schema.items() if key != "$schema"}
    for pattern in (*as_list(result.get("pattern")), *as_object(result.get("patternProperties"))):
        check_pattern(str(pattern), f"the pattern {pattern!r}")
    if isinstance(kind := result.get("type"), str):
        result["type"] = kind.lower()
    return {"anyOf": [{"type": "null"}, result]} if result.get("nullable") is True else result


def _standardize_value(key: str, value: Any) -> Any:
    if key in _NAMED_SCHEMAS and isinstance(value, dict):
        return {name: _standardize(each) for name, each in value.items()}
    return value if key in _PLAIN_VALUES else _standardize(value)


@cache
def _timed_draft(draft: Any) -> Any:
    own: dict[str, _Keyword] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    keywords = {name: _with_deadline(keyword) for name, keyword in (draft.VALIDATORS | own).items()}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _with_deadline(keyword: _Keyword) -> _Keyword:
    def run(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        _time_left()
        return keyword(validator, rule, value, schema)

    return run


def _time_left() -> float:
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def _search(pattern: str, text: str) -> bool:
    return regex.search(pattern, text, timeout=_time_left()) is not None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and not _search(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, rules: dict[str, Any], value: Any, schema: Any) -> _Errors:
    for pattern, rule in rules.items():
        for key, item in as_object(value).items():
            if _search(pattern, key):
                yield from validator.descend(item, rule, path=key)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> _Errors:
    named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    for key, item in as_object(value).items():
        if key in named or any(_search(pattern, key) for pattern in patterns):
            continue
        if rule is False:
            yield ValidationError(f"the key {key!r} is not allowed")
        else:
            yield from validator.descend(item, rule, path=key)


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> _Errors:
    """Check `uniqueItems` in linear time. The library's own check compares every pair of objects."""
    if wanted and isinstance(value, list) and len(set(map(identity, value))) < len(value):
        yield ValidationError("the items are not all different")

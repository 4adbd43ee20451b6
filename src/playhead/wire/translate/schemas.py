"""JSON Schema, as each API wants it."""

from collections.abc import Callable, Iterator
from typing import Any

from playhead.wire.json_values import Object, as_count, as_list, as_object, as_text, camel_fields, objects, parse
from playhead.wire.translate.params import Losses

_BY_NAME = frozenset({"properties", "patternProperties", "$defs", "definitions"})
_NESTED = frozenset({"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"})
_COMBINING = ("allOf", "anyOf", "oneOf")
_SIZES = frozenset({"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"})
_NUMBERED_TYPES = dict(enumerate(("string", "number", "integer", "boolean", "array", "object", "null"), start=1))
_NOT_STRICT = frozenset({"oneOf", "not", "if", "patternProperties", "dependentRequired", "dependentSchemas"})
_NOT_OPENAI = _NOT_STRICT | {"allOf", "uniqueItems", "minProperties", "maxProperties"}
_BOUNDS = _SIZES | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"}
"""What Anthropic's constrained output refuses."""


def read_gemini_schema(schema: Any) -> Any:
    """Gemini's subset of OpenAPI as JSON Schema. What is JSON Schema already stays as it is."""
    return _rewrite(schema, _standardize)


def is_strict_at_openai(schema: Any) -> bool:
    """Whether OpenAI's strict mode takes the schema."""
    return as_object(schema).get("type") == "object" and all(
        _is_closed(node)
        and not node.keys() & _NOT_OPENAI
        and as_object(node.get("properties")).keys() <= set(map(as_text, as_list(node.get("required"))))
        for node in _walk(schema)
    )


def is_strict_at_anthropic(schema: Any) -> bool:
    """Whether Anthropic's constrained output takes the schema."""
    return all(_is_closed(node) and not node.keys() & (_NOT_STRICT | _BOUNDS) for node in _walk(schema))


def fit_to_anthropic(schema: Object, losses: Losses) -> Object | None:
    """The schema with its objects closed and its bounds left out, if Anthropic then takes it."""

    def fit(node: Object) -> Object:
        kept = {key: value for key, value in node.items() if key not in _BOUNDS}
        return {"additionalProperties": False} | kept if "properties" in node else kept

    fitted: Object = _rewrite(schema, fit)
    if not is_strict_at_anthropic(fitted):
        return None
    for bound in sorted({key for node in _walk(schema) for key in node.keys() & _BOUNDS}):
        losses.drop(f"{bound} in the answer's schema")
    return fitted


def merge_alternatives(schema: Object) -> Object:
    """A tool's schema with no `anyOf`, `oneOf` or `allOf` at its top: one object that allows all that they did."""
    if not schema.keys() & _COMBINING:
        return schema
    forms: dict[str, list[Any]] = {}
    required = as_list(schema.get("required"))
    for key in _COMBINING:
        branches = [_resolve(branch, schema) for branch in objects(schema.get(key))]
        lists = [as_list(branch.get("required")) for branch in branches]
        needed = (name for names in lists for name in names if key == "allOf" or all(name in each for each in lists))
        required = [*required, *needed]
        for name, form in (item for branch in branches for item in as_object(branch.get("properties")).items()):
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    properties = {name: {"anyOf": each} if each[1:] else each[0] for name, each in forms.items()}
    return {key: value for key, value in schema.items() if key not in _COMBINING} | {
        "type": "object",
        "properties": properties | as_object(schema.get("properties")),
        "required": list(dict.fromkeys(map(as_text, required))),
    }


def with_array_items(schema: Object) -> Object:
    """The schema with `items` in every array, as OpenAI requires."""
    filled: Object = _rewrite(
        schema, lambda node: node | ({"items": node.get("items", {})} if "array" in as_list(node.get("type")) else {})
    )
    return filled


def _resolve(node: Object, root: Object) -> Object:
    """The definition that a node refers to, or else the node."""
    holder, _, name = as_text(node.get("$ref")).removeprefix("#/").partition("/")
    return as_object(as_object(root.get(holder)).get(name)) or node


def _is_closed(node: Object) -> bool:
    is_object = "properties" in node or "object" in as_list(node.get("type"))
    return not is_object or node.get("additionalProperties") is False


def _walk(schema: Any) -> Iterator[Object]:
    """A schema, and every schema inside it."""
    waiting = objects(schema)
    while waiting:
        yield (node := waiting.pop())
        for key in node.keys() & _BY_NAME:
            waiting += objects(list(as_object(node[key]).values()))
        for key in node.keys() & _NESTED:
            waiting += objects(node[key])


def _rewrite(schema: Any, rewrite: Callable[[Object], Object]) -> Any:
    """A copy with every schema in it rewritten. Property names and example values are not schemas."""
    if isinstance(schema, list):
        return [_rewrite(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = rewrite(schema)
    for key in node.keys() & _BY_NAME:
        node[key] = {name: _rewrite(each, rewrite) for name, each in as_object(node[key]).items()}
    for key in node.keys() & _NESTED:
        node[key] = _rewrite(node[key], rewrite)
    return node


def _standardize(schema: Object) -> Object:
    node = {
        key: value for key, value in camel_fields(schema).items() if value is not None or key in ("default", "const")
    }
    kind = node.pop("type", None)
    kind = kind.lower() if isinstance(kind, str) else _NUMBERED_TYPES.get(as_count(kind) or 0, kind)
    if kind and kind != "type_unspecified":
        node = {"type": kind} | node
    # Protobuf's JSON writes 64-bit numbers, and every enum's values, as strings.
    node |= {key: parse(node[key], node[key]) for key in node.keys() & _SIZES if isinstance(node[key], str)}
    if kind in ("integer", "number") and "enum" in node:
        node["enum"] = [parse(as_text(value), value) for value in as_list(node["enum"])]
    if node.get("format") == "enum":
        del node["format"]
    if order := as_list(node.pop("propertyOrdering", None)):
        properties = as_object(node.get("properties"))
        node["properties"] = {name: properties[name] for name in map(as_text, order) if name in properties} | properties
    if "example" in node:
        node["examples"] = [node.pop("example")]
    if "defs" in node:
        node["$defs"] = node.pop("defs")
    if "ref" in node:
        node["$ref"] = as_text(node.pop("ref")).replace("#/defs/", "#/$defs/")
    if node.pop("nullable", False):
        for key, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
            if key in node and null not in as_list(node[key]):
                node[key] = [*as_list(node[key]), null]
    return node

"""Replies in JSON, their place in the OpenAPI description, and the limits on what a request may name."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from fastapi import FastAPI, Response

from playhead.errors import PlayheadError, flag_style, is_styled
from playhead.json_output import to_json
from playhead.settings import Settings

_REFERENCE = "#/components/schemas/{name}"
_CODES = {403: "forbidden", 404: "not_found", 405: "method_not_allowed", 413: "too_large",
          415: "unsupported_media_type", 503: "unavailable"}  # fmt: skip
_described: list[Any] = []


_FIELDS = {"check": "checks", "edit": "edits", "evaluator": "evaluators", "prompt_file": "prompt_text", "set": "params"}
"""The options whose field in a request differs from their name in Python."""
_CONTROLS = {
    "against": "the record to compare with",
    "check": "a check",
    "edit": "an edit in the workbench",
    "evaluator": "an evaluator",
    "force": "“Force” in the workbench",
    "key": None,
    "max_calls": "the cap on calls",
    "max_cost": "the cap on cost",
    "model": "a model",
    "n": "the number of replays",
    "prompt_file": "a new prompt",
    "sample": "the size of the sample",
    "set": "a parameter",
}
"""Every option that requests have, by its name in Python, with what a page calls it."""
_LABELS = {
    "checks": "the checks",
    "edits": "the edits",
    "max_cost_usd": "the cap on cost",
    "n": "the number of runs",
    "params": "the parameters",
    "prompt_text": "the prompt",
    "ref": "the run",
    "says": "the words to ask about",
}
"""What a page calls the fields of requests that `_CONTROLS` lacks or words otherwise."""
_FAULTS = {
    "missing": "is missing. Give it.",
    "extra_forbidden": "is not known here. Leave it out.",
    "greater_than_equal": "must be at least {ge:,}.",
    "greater_than": "must be above {gt:,}.",
    "less_than_equal": "must be at most {le:,}.",
    "less_than": "must be below {lt:,}.",
    "string_too_long": "is too long. It may have {max_length:,} characters.",
    "string_too_short": "is too short. Its least length is {min_length:,}.",
    "too_long": "may have at most {max_length:,} entries.",
    "literal_error": "must be {expected}.",
    "string_pattern_mismatch": "does not have the right form. Check it.",
    "finite_number": "must be a number.",
}
_KINDS = {"int": "a whole number", "decimal": "a number", "float": "a number", "bool": "true or false",
          "string": "text", "list": "a list", "tuple": "a list", "dict": "an object", "model": "an object"}  # fmt: skip
_TOKEN_SCHEME = {
    "type": "apiKey",
    "in": "header",
    "name": "x-playhead-token",
    "description": "The owner's token, in `.playhead/owner-token`, or one from `playhead tokens create`.",
}
_REFUSALS = {"401": "No token, or one that is revoked", "403": "The token's role is too low", "4XX": "Refused"}


class ErrorDetail(msgspec.Struct):
    """`code` is for programs to test. `message` gives people the cause and the next step."""

    code: str
    message: str


class ErrorReply(msgspec.Struct):
    error: ErrorDetail


def json_reply(value: object, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


def error_reply(status: int, message: str, code: str | None = None) -> Response:
    return json_reply(ErrorReply(ErrorDetail(code or code_for_status(status), message)), status)


def code_for_status(status: int) -> str:
    """The code of an error that has no more exact one."""
    return _CODES.get(status, "invalid_request")


def api_style(name: str, value: str | bool | None) -> str:
    """Writes an option as the field of a request."""
    if name not in _CONTROLS:
        return f"the command line's {flag_style(name, value)}"
    field = _FIELDS.get(name, name)
    return f"`{field}`" if value is None else f'`"{field}": {to_json(value).decode()}`'


def page_style(name: str, value: str | bool | None) -> str:
    """Writes an option as the control of a page."""
    if not (control := _CONTROLS.get(name)):
        return f"the command line's {flag_style(name, value)}"
    return f"{control} ({value})" if isinstance(value, str) else control


def describe_fault(fault: Mapping[str, Any]) -> str:
    """One of pydantic's faults in a request, as a sentence that names a page's control or a program's field."""
    kind, path = (
        fault["type"],
        [str(part) for part in fault["loc"][1:] if str(part).isidentifier() or type(part) is int],
    )
    if not path:
        name = "the request"
    elif is_styled(page_style):
        name = _LABELS.get(path[0]) or _CONTROLS.get(path[0]) or f"the {path[0][:100].replace('_', ' ')}"
    else:
        name = f"`{'.'.join(part for part in path if part not in ('int', 'str'))[:100]}`"
    if kind in _FAULTS:
        problem = _FAULTS[kind].format(**fault.get("ctx", {}))
    elif wanted := _KINDS.get(kind.partition("_")[0]):
        problem = f"must be {wanted}."
    else:
        problem = f"cannot be used: {str(fault.get('ctx', {}).get('error', fault['msg'])).rstrip('.')}."
    return f"{name[0].upper()}{name[1:]} {problem}"


def gives(kind: Any, media_type: str = "application/json") -> dict[int | str, dict[str, Any]]:
    """A route's `responses`, for a Struct, which FastAPI cannot describe by itself."""
    _described.append(kind)
    return {200: {"content": {media_type: {"schema": {"x-described": len(_described) - 1}}}}}


def takes(kind: Any) -> dict[str, Any]:
    """A route's `openapi_extra`, for a body that it reads by itself."""
    return {"requestBody": {"required": True, **gives(kind)[200]}}


def add_struct_schemas(app: FastAPI) -> None:
    """Make the OpenAPI description include the schemas of the types that were passed to `gives` and `takes`."""
    describe = app.openapi

    def openapi() -> dict[str, Any]:
        if app.openapi_schema is None:
            document = describe()
            # All at once, so that two types of one name are told apart.
            schemas, components = msgspec.json.schema_components([*_described, ErrorReply], ref_template=_REFERENCE)
            named = document["components"]["schemas"]
            del named["HTTPValidationError"], named["ValidationError"]
            named.update(components)
            document["components"]["securitySchemes"] = {"token": _TOKEN_SCHEME}
            document["security"] = [{"token": []}]
            for operation in [each for path in document["paths"].values() for each in path.values()]:
                operation["summary"] = operation["summary"].capitalize()
                operation["responses"].pop("422", None)
                for status, meaning in _REFUSALS.items():
                    content = {"application/json": {"schema": schemas[-1]}}
                    operation["responses"][status] = {"description": meaning, "content": content}
                bodies = (operation["responses"].get("200", {}), operation.get("requestBody", {}))
                for content in [each for body in bodies for each in body.get("content", {}).values()]:
                    if (number := content.get("schema", {}).get("x-described")) is not None:
                        content["schema"] = schemas[number]
        return describe()

    app.openapi = openapi  # type: ignore[method-assign]


def require_inside(folder: Path, path: Path) -> Path:
    """Return `path`, or refuse it if it leads out of `folder`, through a link or otherwise."""
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise PlayheadError(f"{path} leads out of {folder}. Choose another name, or use the command line.")
    return path


def require_harmless(checks: Sequence[str], settings: Settings) -> list[str]:
    """Return `checks`, or refuse them if one would run code or read a file that the settings do not name."""
    from playhead.evaluators.checks import parse_check

    return [parse_check(check, settings, may_read_files=False).name for check in checks]

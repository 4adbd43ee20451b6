"""Replies in JSON, their place in the OpenAPI description, and the limits on what a request may name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from fastapi import FastAPI, Response

from playhead.errors import PlayheadError, flag_style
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
            for operation in [each for path in document["paths"].values() for each in path.values()]:
                operation["summary"] = operation["summary"].capitalize()
                operation["responses"].pop("422", None)
                operation["responses"]["4XX"] = {
                    "description": "Refused",
                    "content": {"application/json": {"schema": schemas[-1]}},
                }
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

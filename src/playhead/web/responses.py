"""Replies in JSON, their place in the OpenAPI description, and the limits on what a request may name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from fastapi import FastAPI, Response

from playhead.errors import PlayheadError, flag_style
from playhead.json_output import to_json
from playhead.settings import Settings

_REFERENCE = "#/components/schemas/{name}"
_CODES = {403: "forbidden", 404: "not_found", 405: "method_not_allowed", 413: "too_large",
          415: "unsupported_media_type", 503: "unavailable"}  # fmt: skip
_described: list[Any] = []


class _WebOption(NamedTuple):
    field: str
    control: str | None = None


_OPTIONS = {
    "against": _WebOption("against", "the record to compare with"),
    "check": _WebOption("checks", "a check"),
    "edit": _WebOption("edits", "an edit in the workbench"),
    "force": _WebOption("force", "“Force” in the workbench"),
    "key": _WebOption("key"),
    "max_calls": _WebOption("max_calls", "the cap on calls"),
    "max_cost": _WebOption("max_cost", "the cap on cost"),
    "model": _WebOption("model", "a model"),
    "n": _WebOption("n", "the number of replays"),
    "prompt_file": _WebOption("prompt_text", "a new prompt"),
    "sample": _WebOption("sample", "the size of the sample"),
    "set": _WebOption("params", "a parameter"),
}
"""The options that requests have, by their names in Python."""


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
    if name not in _OPTIONS:
        return _command_line_only(name, value)
    field = _OPTIONS[name].field
    return f"`{field}`" if value is None else f'`"{field}": {to_json(value).decode()}`'


def page_style(name: str, value: str | bool | None) -> str:
    """Writes an option as the control of a page."""
    if not (name in _OPTIONS and (control := _OPTIONS[name].control)):
        return _command_line_only(name, value)
    return f"{control} ({value})" if isinstance(value, str) else control


def _command_line_only(name: str, value: str | bool | None) -> str:
    return f"the command line's {flag_style(name, value)}"


def gives(kind: Any, media_type: str = "application/json") -> dict[int | str, dict[str, Any]]:
    """A route's `responses`, for a Struct, which FastAPI cannot describe by itself."""
    _described.append(kind)
    return {200: {"content": {media_type: {"schema": {"x-described": len(_described) - 1}}}}}


def takes(kind: Any) -> dict[str, Any]:
    """A route's `openapi_extra`, for a body that it reads by itself."""
    return {"requestBody": {"required": True, **gives(kind)[200]}}


def with_schemas(app: FastAPI) -> FastAPI:
    """Has the application's description hold the schemas that `gives` stands for."""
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
    return app


def inside(folder: Path, path: Path) -> Path:
    """`path`, unless it leads out of `folder`, by a link or otherwise."""
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise PlayheadError(f"{path} leads out of {folder}. Choose another name, or use the command line.")
    return path


def harmless_checks(checks: Sequence[str], settings: Settings) -> list[str]:
    """`checks`, unless one would run code or read a file that the settings do not name."""
    from playhead.evaluators.checks import parse_check

    return [parse_check(check, settings, may_read_files=False).name for check in checks]

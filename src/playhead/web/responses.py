"""Replies in JSON, and their place in the OpenAPI description."""

import os
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

import msgspec
from fastapi import FastAPI, Response

from playhead.errors import PlayheadError
from playhead.json_output import to_json
from playhead.wire.json_values import clean

_REFERENCE = "#/components/schemas/{name}"
_described: list[Any] = []


class ErrorDetail(msgspec.Struct):
    """The cause, and the next step."""

    message: str


class ErrorReply(msgspec.Struct):
    error: ErrorDetail


def json_reply(value: object, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


def error_reply(status: int, message: str) -> Response:
    return json_reply(ErrorReply(ErrorDetail(message)), status)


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


_COMMAND_LINE_ONLY = ("python", "json_schema")


def inside(folder: Path, path: Path) -> Path:
    """`path`, unless it leads out of `folder`, by a link or otherwise."""
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise PlayheadError(f"{path} leads out of {folder}. Choose another name, or use the command line.")
    return path


def harmless_checks(checks: Sequence[str]) -> Sequence[str]:
    """`checks`, unless one would run code or read a file that the settings do not name."""
    for check in checks:
        words = (word.strip().lower().replace("-", "_") for word in clean(check).split(":"))
        kind, *value = [*dropwhile("not".__eq__, words)] or [""]
        if value and kind in _COMMAND_LINE_ONLY:
            raise PlayheadError(
                f"A {kind} check reads a file, so it cannot be given here. "
                "Add it under [[evaluators]] in playhead.toml and give its name, or use the command line."
            )
    return checks

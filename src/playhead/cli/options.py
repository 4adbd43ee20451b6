"""The arguments and options that commands share. Every command ends with `as_json: Json, config: Config`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from playhead.errors import FilterError, PlayheadError


def _or_the_one_before_the_command(context: typer.Context, config: Path | None) -> Path | None:
    return config or context.find_root().params.get("config")


Json = Annotated[bool, typer.Option("--json", help="Write JSON alone to standard output.")]

Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="The settings file. By default PLAYHEAD_CONFIG, else the nearest playhead.toml.",
        callback=_or_the_one_before_the_command,
    ),
]

RecordId = Annotated[str, typer.Argument(metavar="ID", help="An id, a unique prefix of one, or `last`.")]


def in_local_zone(terms: list[str] | None) -> list[str] | None:
    """Commands show local times, so they read local times. The zone is added only where it changes the meaning."""
    if not terms:
        return terms
    from datetime import UTC, datetime

    from playhead.filters import parse_filter

    local, now = [*terms, "zone:local"], datetime.now(UTC)
    with contextlib.suppress(FilterError):  # It names its own zone, or the command will report its fault.
        before, after = (parse_filter(each, now=now, long_words=True).terms for each in (terms, local))
        if before != after:
            return local
    return terms


def where_in_local_zone(where: str | None) -> str | None:
    """`in_local_zone`, for an option that holds a whole filter."""
    return where and " ".join(in_local_zone([where]) or ())


FilterTerms = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILTER",
        callback=in_local_zone,
        help="Terms that must all hold, such as `model:gpt-5* outcome:error since:2h refund`.",
    ),
]

Model = Annotated[
    str | None,
    typer.Option("--model", metavar="M", help="A route, PROVIDER/MODEL, or another model at the same provider."),
]

PromptFile = Annotated[
    Path | None,
    typer.Option(
        "--prompt-file",
        metavar="F",
        help="A prompt file to render with the record's variables. Outside the registry, it is the system prompt.",
    ),
]

Edits = Annotated[
    list[Any] | None,
    typer.Option("--edit", metavar="OLD NEW", parser=tuple, help="Replace text in the system prompt; repeatable."),
]
"""Pairs of texts, in a command that is registered with `cls=EditingCommand`."""


class EditingCommand(TyperCommand):
    """Gives `--edit` its two values: Typer has no annotation for a repeatable option that takes several."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for parameter in self.params:
            if "--edit" in parameter.opts:
                parameter.nargs = 2


Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a parameter; repeatable. VALUE is JSON, else text; null removes. A dotted KEY nests.",
    ),
]

Checks = Annotated[
    list[str] | None,
    typer.Option(
        "--check",
        metavar="CHECK",
        help="An evaluator in place of the configured ones, such as contains:policy; repeatable.",
    ),
]

MaxCost = Annotated[
    str | None, typer.Option("--max-cost", metavar="USD", help="The most to spend, with judges, in US dollars.")
]


def parameters(assignments: list[str] | None) -> dict[str, Any]:
    """The values that `--set` gives."""
    return dict(map(_parameter, assignments or ()))


def _parameter(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise PlayheadError(f"--set {assignment} gives no value. Write KEY=VALUE, such as --set temperature=0.")
    try:
        return name.strip(), json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return name.strip(), value


ViaFunction = Annotated[
    str | None,
    typer.Option("--via", metavar="MODULE:FUNCTION", help="Send each recorded input through this function."),
]

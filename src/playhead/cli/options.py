"""The arguments and options that commands share. Every command ends with `as_json: Json, config: Config`."""

from pathlib import Path
from typing import Annotated

import typer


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

FilterTerms = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILTER",
        help="Terms that must all hold, such as `model:gpt-5* outcome:error since:2h refund`.",
    ),
]
